# shellcheck shell=bash
# Kubernetes: a control plane of plain processes in the rig, and a kubelet on each machine.

CONFIG=$E2E/kubernetes/config
# The API server listens on the `kubernetes` Service's own address, so pods need no kube-proxy.
API_ADDRESS=10.96.0.1
# Over WebSockets, `kubectl exec` can drop the output of a command that ends at once.
export KUBECTL_REMOTE_COMMAND_WEBSOCKETS=false

cluster_prepare() { make_images; }

make_credentials() {
  local token
  token=$(openssl rand -hex 16)
  (
    umask 077
    openssl req -x509 -newkey rsa:2048 -nodes -days 7 -subj /CN=rig -keyout "$RIG/ca.key" -out "$RIG/ca.crt"
    openssl req -x509 -newkey rsa:2048 -nodes -days 7 -subj /CN=kubernetes -CA "$RIG/ca.crt" -CAkey "$RIG/ca.key" \
      -addext basicConstraints=CA:false -addext "subjectAltName=IP:$API_ADDRESS" -keyout "$RIG/api.key" -out "$RIG/api.crt"
    echo "$token,admin,admin,system:masters" >"$RIG/tokens.csv"
  )
  kubectl config set-cluster rig --server "https://$API_ADDRESS" --certificate-authority "$RIG/ca.crt" --embed-certs
  kubectl config set-credentials admin --token "$token"
  kubectl config set-context rig --cluster rig --user admin
  kubectl config use-context rig
}

start_control_plane() {
  make_credentials >"$RIG/logs/credentials.log" 2>&1
  echo 0 >"$RIG/audited"
  ip address replace "$API_ADDRESS/32" dev rig
  # In memory, so that a busy disk does not stall the cluster.
  mkdir -p "$RIG/etcd"
  mount -t tmpfs -o mode=700 tmpfs "$RIG/etcd"
  daemon etcd etcd --data-dir "$RIG/etcd" --listen-client-urls http://127.0.0.1:2379 \
    --advertise-client-urls http://127.0.0.1:2379 --listen-peer-urls http://127.0.0.1:2380
  # The first gate needs a newer etcd. Without the second, every client falls back from WebSockets, as kubectl does here.
  daemon kube-apiserver kube-apiserver --etcd-servers http://127.0.0.1:2379 \
    --advertise-address "$RIG_ADDRESS" --secure-port 443 --service-cluster-ip-range "$API_ADDRESS/24" \
    --tls-cert-file "$RIG/api.crt" --tls-private-key-file "$RIG/api.key" \
    --token-auth-file "$RIG/tokens.csv" --authorization-mode RBAC \
    --service-account-issuer https://kubernetes.default.svc \
    --service-account-key-file "$RIG/api.key" --service-account-signing-key-file "$RIG/api.key" \
    --audit-policy-file "$CONFIG/audit.yaml" --audit-log-path "$RIG/logs/audit.json" \
    --allow-privileged --kubelet-preferred-address-types InternalIP \
    --feature-gates SizeBasedListCostEstimate=false,TranslateStreamCloseWebsocketRequests=false
  eventually kubectl get --raw /readyz
  daemon kube-controller-manager kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false \
    --secure-port 0 --root-ca-file "$RIG/ca.crt" --service-account-private-key-file "$RIG/api.key" \
    --flex-volume-plugin-dir "$RIG/volume-plugins"
  daemon kube-scheduler kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0
}

# install_snapshot_apis GROUP: `snapshot` or `groupsnapshot`. The controller looks for the latter only when it starts.
install_snapshot_apis() {
  cat "$XDG_CACHE_HOME/zonal-csi/snapshot-crds/$1".storage.*.yaml | kubectl create -f - >/dev/null
  eventually kubectl get "volume$1s,volume$1contents,volume$1classes"
  pkill --full '^snapshot-controller ' || true
  daemon snapshot-controller snapshot-controller --kubeconfig "$KUBECONFIG" --retry-interval-max 5s
}

# The provider id and labels are those that a cloud controller would set.
start_kubelet() {
  local n=$1 zone
  zone=$(machine_zone "$n")
  # A kubelet exits with 1 if containerd answers before its CRI is ready. On a real node, systemd starts it again.
  # shellcheck disable=SC2016 # The machine's shell expands these.
  machine_daemon "$n" kubelet sh -c 'while "$@"; [ $? = 1 ]; do sleep 1; done' sh \
    kubelet --config "$CONFIG/kubelet.yaml" --kubeconfig "$KUBECONFIG" \
    --node-ip "$(machine_address "$n")" --provider-id "aws:///$zone/$(machine_instance "$n")" \
    --node-labels "topology.kubernetes.io/region=${zone%?},topology.kubernetes.io/zone=$zone"
}

# Boots machine N and joins it to the cluster, for the first time or after machine_stop.
node_start() {
  local n=$1
  machine_start "$n"
  on_machine "$n" install -D "$CONFIG/pods.conflist" /run/cni/pods.conflist
  [[ -d $RIG/machines/$n/lib/containerd ]] || copy_image_store "$RIG/machines/$n/lib/containerd"
  machine_daemon "$n" containerd containerd --config "$CONFIG/containerd.toml"
  eventually on_machine "$n" ctr version
  start_kubelet "$n"
}

# install_chart [HELM OPTION]...: installs or upgrades, and waits for the driver.
# shellcheck disable=SC2120 # scenarios pass options
install_chart() {
  local bounds=() loses_rights=false
  if "$(<"$RIG/has-default-timing")"; then bounds=(--set controller.maxReadLag= --set-json 'controller.additionalArgs=[]'); fi
  prints '' refused_requests
  # An upgrade cannot change the plugin's name.
  if [[ $* == *driverName* ]] || grep -qs driverName "$RIG/chart-changed"; then
    helm uninstall zonal-csi --namespace kube-system --cascade foreground --wait >/dev/null
    loses_rights=true
  fi
  helm upgrade --install zonal-csi "$REPO/deploy/chart" --namespace kube-system --reset-values \
    --values "$E2E/kubernetes/overlay.yaml" "${bounds[@]}" "$@" >/dev/null
  if (($#)); then echo "$*" >"$RIG/chart-changed"; else rm -f "$RIG/chart-changed"; fi
  eventually driver_is_ready
  # An upgrade may take a permission from pods that are still stopping.
  if (($#)) || $loses_rights; then wc -l <"$RIG/logs/audit.json" >"$RIG/audited"; fi
}

driver_is_ready() {
  kubectl -n kube-system rollout status --timeout 5s deployment/zonal-csi-controller &&
    kubectl -n kube-system rollout status --timeout 5s daemonset/zonal-csi-node &&
    prints "${#ZONES[@]}" query csinodes '[.items[].spec.drivers[]? | select(.allocatable.count > 0)] | length' &&
    prints '' kubectl -n kube-system get pods -o jsonpath='{.items[*].metadata.deletionTimestamp}' &&
    prints '' query nodes '.items[].spec.taints[]?.key'
}

cluster_start() {
  local n filling
  fill_image_store &
  filling=$!
  start_control_plane
  install_snapshot_apis snapshot
  step "the control plane is up"
  wait "$filling"
  for n in $(machines); do node_start "$n"; done
  eventually prints "${#ZONES[@]}" query nodes \
    '[.items[].status.conditions[] | select(.type == "Ready" and .status == "True")] | length'
  step "the nodes are ready"
  install_chart
  step "the chart is installed"
}

# Ends the cluster's machines and its control plane, with all that it knew. The rig sees no process but its own.
cluster_destroy() {
  local n plane='^(etcd|kube-apiserver|kube-controller-manager|kube-scheduler|snapshot-controller) '
  prints '' refused_requests
  for n in $(machines); do machine_stop "$n"; done
  pkill -KILL --full "$plane"
  eventually prints 0 sh -c "pgrep --count --full '$plane' || true"
  eventually umount "$RIG/etcd"
  rm -rf "$RIG/logs/audit.json" "$RIG/chart-changed" "$RIG/.kube"
}

# cluster_create SLOT...: starts a fresh cluster, whose machines are those instances of the sandbox.
cluster_create() {
  local n
  start_control_plane
  install_snapshot_apis snapshot
  for n in $(machines); do
    machine_reseat "$n" "${!n}"
    node_start "$n"
  done
  install_chart
}

refused_requests() {
  # Read as text, since the last line may be half written.
  tail -n "+$(($(<"$RIG/audited") + 1))" "$RIG/logs/audit.json" |
    jq -rR 'fromjson? | select(.responseStatus.code == 403) | "\(.user.username) \(.verb) \(.requestURI)"' | sort -u
}

cluster_reset() {
  local n
  forget_clients
  for n in $(machines); do
    if machine_is_up "$n"; then
      machine_reconnect "$n"
    elif [[ $(instance_state "$(machine_instance "$n")") == terminated ]]; then
      kubectl delete node "node-$n" --ignore-not-found >/dev/null
      machine_replace "$n"
      node_start "$n"
    else
      sandbox instance start "$(machine_instance "$n")" >/dev/null
      node_start "$n"
    fi
    eventually kubectl uncordon "node-$n"
  done
  if kubectl get crd volumegroupsnapshots.groupsnapshot.storage.k8s.io >/dev/null 2>&1; then
    kubectl delete volumegroupsnapshots --all --wait=false >/dev/null
  fi
  kubectl delete poddisruptionbudgets,statefulsets,pods,volumesnapshots,pvc --all --wait=false >/dev/null
  kubectl delete storageclasses,validatingadmissionpolicies,validatingadmissionpolicybindings --selector e2e >/dev/null
  eventually prints '' kubectl get pods,pvc,pv,volumeattachments,volumesnapshotcontents -o name
  kubectl delete leases --namespace kube-system --selector zonal.ebs.csi/restore >/dev/null
  kubectl delete --raw /api/v1/namespaces/default/events >/dev/null
  if [[ -e $RIG/chart-changed ]]; then install_chart; else eventually driver_is_ready; fi
  prints '' refused_requests
}

cluster_report() {
  local pod
  kubectl get nodes,pods,pvc,pv,volumeattachments --all-namespaces -o wide
  kubectl get events --all-namespaces --sort-by .lastTimestamp | tail -n 25
  for pod in $(kubectl -n kube-system get pods -o name); do
    echo "== $pod"
    kubectl -n kube-system logs "$pod" --all-containers --prefix --tail 8
  done
  tail -n 8 "$RIG"/logs/{sandbox,kube-apiserver,*kubelet}.log | cut -c1-400
}
