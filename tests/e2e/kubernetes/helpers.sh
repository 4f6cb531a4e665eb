# shellcheck shell=bash
# What scenarios say to Kubernetes. A workload is named as its pod (db-0), and its claim is
# data-POD. Nodes are given by their machine's number.

# query RESOURCE FILTER
query() { kubectl get "$1" -o json | jq -r "$2"; }

in_workload() { kubectl exec "$1" -- "${@:2}"; }

acknowledged_on() { cat "$RIG/machines/$1"/lib/kubelet/pods/*/volumes/*empty-dir/tmp/acknowledged; }

# start_writer NAME [FILTER]: applies writer.yaml under that name, changed by the jq FILTER. In it,
# `pod` and `claim` are the two specs, and in_zone("a") keeps the pods to a zone.
start_writer() {
  sed "s/NAME/$1/" "$E2E/kubernetes/writer.yaml" | kubectl create --dry-run=client -o json -f - | jq '
    def pod: .spec.template.spec;
    def claim: .spec.volumeClaimTemplates[0].spec;
    def in_zone($letter): pod.nodeSelector["topology.kubernetes.io/zone"] = "us-east-1" + $letter;
    '"${2:-.}" | kubectl create -f - >/dev/null
}

# Like start_writer, but the first pod runs in zone a with only its volume to keep it there.
start_in_zone_a() {
  kubectl cordon node-2 >/dev/null
  start_writer "$@"
  eventually prints Bound query "pvc/data-$1-0" .status.phase
  kubectl uncordon node-2 >/dev/null
}

# replica NAME N: prints the name of that workload of start_postgres.
replica() { echo "$1-$2"; }

# Prints the flag by which move names a workload.
naming() { echo "--pod default/$1"; }

# launch_postgres NAME REPLICAS VOLUME...: replica N has the claims VOLUME-NAME-N.
launch_postgres() {
  kubectl cordon node-2 >/dev/null
  sed "s/NAME/$1/" "$E2E/kubernetes/postgres.yaml" | kubectl create --dry-run=client -o json -f - |
    jq --argjson replicas "$2" '$ARGS.positional as $volumes
      | .spec.replicas = $replicas
      | .spec.volumeClaimTemplates |= [.[0] | .metadata.name = $volumes[]]
      | .spec.template.spec.containers[0] |= (.args = $volumes | .volumeMounts += [$volumes[] | {name: ., mountPath: "/\(.)"}])
    ' --args "${@:3}" | kubectl create -f - >/dev/null
  eventually prints "$2" query "statefulset/$1" .status.readyReplicas
  kubectl uncordon node-2 >/dev/null
}

# Prints the EBS volumes of a workload of start_postgres, in the order in which it was given them.
volumes_of() {
  local volumes volume
  volumes=$(query "statefulset/${1%-*}" '.spec.volumeClaimTemplates[].metadata.name') || return
  for volume in $volumes; do query "pv/$(query "pvc/$volume-$1" .spec.volumeName)" .spec.csi.volumeHandle || return; done
}

postgres_sockets() { printf '%s\n' "$RIG"/machines/*/lib/kubelet/pods/*/volumes/*empty-dir/tmp/"$1"/.s.PGSQL.5432; }

# make_class NAME FILTER: the chart's default StorageClass, changed by the jq FILTER.
make_class() {
  query storageclass/zonal-gp3 ".metadata = {name: \"$1\", labels: {e2e: \"\"}} | $2" | kubectl create -f - >/dev/null
}

# Prints the number of the machine that POD is on.
machine_of() { query "pod/$1" '.spec.nodeName // empty | ltrimstr("node-")'; }

# Prints the EBS volume behind POD's claim.
volume_of() { query "pv/$(query "pvc/data-$1" .spec.volumeName)" .spec.csi.volumeHandle; }

# The other node of zone a.
spare_for() { echo $((4 - $1)); }

events_of() { kubectl get events --field-selector "involvedObject.name=$1" -o jsonpath='{.items[*].message}'; }

# Prints the series of the controller's pods that match PATTERN. The chart must have its metrics on.
controller_series() {
  local address
  for address in $(kubectl -n kube-system get endpointslices --selector kubernetes.io/service-name=zonal-csi-controller \
    -o jsonpath='{.items[*].endpoints[*].addresses[0]}'); do
    curl --silent --fail "http://$address:3301/metrics" "http://$address:3303/metrics"
  done | { grep -E "^$1" || true; } | sort
}

steward_series() { controller_series "zonal_csi_steward_$1"; }

drain() {
  kubectl drain "node-$1" --ignore-daemonsets --delete-emptydir-data --timeout "${PATIENCE}s" >/dev/null 2>&1 ||
    fail "node-$1 did not drain"
}

resize() {
  kubectl patch pvc "data-$1" --patch "{\"spec\": {\"resources\": {\"requests\": {\"storage\": \"$2\"}}}}" >/dev/null
}

# Changes whenever the pod is replaced or its container restarts. A container runs before its status says so.
incarnation() {
  eventually prints Running query "pod/$1" .status.phase
  query "pod/$1" '.status.containerStatuses[0].containerID'
}

# Deletes a move's source as docs/move.md says to, by its PersistentVolume.
delete_moved_source() {
  kubectl patch pv "$1" --patch '{"spec": {"persistentVolumeReclaimPolicy": "Delete"}}' >/dev/null
}

# Stands in for the cloud controller until the caller's shell ends, or it kills $CLOUD_CONTROLLER. The real
# one also waits until the Node is not ready, so this one is never later.
delete_nodes_of_terminated_instances() {
  local n
  while sleep 5; do
    for n in $(machines); do
      if [[ $(instance_state "$(machine_instance "$n")") == terminated ]]; then
        kubectl delete node "node-$n" --ignore-not-found >/dev/null
      fi
    done
  done &
  CLOUD_CONTROLLER=$!
  trap 'kill "$CLOUD_CONTROLLER" 2>/dev/null || true' EXIT
}

# What lib/backups.sh needs, for a workload of start_postgres.

schedule() { kubectl annotate --overwrite pvc "data-$1" "zonal.ebs.csi/snapshots=$2" >/dev/null; }
unschedule() { kubectl annotate pvc "data-$1" zonal.ebs.csi/snapshots- >/dev/null; }
naming_claims() { echo "--pvc default/data-$1 --pvc default/wal-$1"; }
revive() { kubectl scale statefulset "${1%-*}" --replicas 1 >/dev/null; }
is_silent() { prints Unknown query "node/node-$1" '.status.conditions[] | select(.type == "Ready").status'; }

forget_replaced() {
  query pv '.items[] | select(.status.phase == "Released").metadata.name' | xargs --no-run-if-empty kubectl delete pv >/dev/null
}

lose_claims() {
  local id ids
  ids=$(volumes_of "$1")
  kubectl scale statefulset "${1%-*}" --replicas 0 >/dev/null
  kubectl delete pvc "data-$1" "wal-$1" >/dev/null
  for id in $ids; do eventually prints '' region ".volumes[] | select(.id == \"$id\") | .id"; done
}

has_drill() {
  start_writer reader 'del(.spec.volumeClaimTemplates) | pod.volumes += [{name: "data", persistentVolumeClaim: {claimName: "drill"}}]'
  eventually in_workload reader-0 test -d /data/postgres
}
