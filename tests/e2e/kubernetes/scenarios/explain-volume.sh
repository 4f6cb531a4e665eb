# shellcheck shell=bash
# `explain` finds a controller that is scaled to 0, a damaged filesystem and a full disk, and its fixes work.

make_class xfs '.parameters["csi.storage.k8s.io/fstype"] = "xfs" | .allowVolumeExpansion = false'
start_writer db 'in_zone("b") | claim.storageClassName = "xfs"'
mark=$(checkpoint db-0)
volume=$(volume_of db-0)
eventually kubectl -n kube-system exec deployment/zonal-csi-controller -- zonal-csi explain --all

stop_writer() {
  kubectl scale statefulset db --replicas 0 >/dev/null
  eventually prints '' kubectl get volumeattachments -o name
}

stop_writer
kubectl -n kube-system scale deployment zonal-csi-controller --replicas 0 >/dev/null
eventually prints '' kubectl -n kube-system get pods --selector app.kubernetes.io/component=controller -o name
kubectl scale statefulset db --replicas 1 >/dev/null
eventually finds no-controller --pod default/db-0
run_fix no-controller .
eventually has_data db-0 "$mark"
step "the controller was scaled to 0, and the printed command started it"

stop_writer
dd if=/dev/zero of="$(echo "$RIG/region/disks/$volume"*)" bs=512 count=1 conv=notrunc,fsync status=none
kubectl scale statefulset db --replicas 1 >/dev/null
eventually finds mount-failing --pod default/db-0
# shellcheck disable=SC2016 # The driver puts the command between backticks.
read -ra repair < <(found | sed -n 's/.*`\(xfs_repair [^`]*\)`.*/\1/p')
plugin=$(kubectl -n kube-system get pods --selector app.kubernetes.io/component=node \
  --field-selector "spec.nodeName=node-$(machine_of db-0)" -o name)
kubectl -n kube-system exec "$plugin" -- "${repair[@]}" >>"$RIG/logs/fixes.log" 2>&1
eventually has_data db-0 "$mark"
step "the filesystem was damaged, and the quoted command repaired it"

# A kubelet reports no statistics at all with the rig's setting, which is not Kubernetes' default.
restart_kubelet() { machine_signal 2 KILL '^kubelet ' && CONFIG=$1 start_kubelet 2; }
mkdir -p "$RIG/measuring"
sed '/^localStorageCapacityIsolation/d' "$CONFIG/kubelet.yaml" >"$RIG/measuring/kubelet.yaml"
restart_kubelet "$RIG/measuring"
eventually has_data db-0 "$mark"
fill_disk db-0
eventually finds full --pod default/db-0
run_fix full .
eventually exceeds 1900 filesystem_size db-0
eventually has_data db-0 "$mark"
eventually zonal-csi explain --pod default/db-0
step "the disk was full, and the printed commands grew it"
restart_kubelet "$CONFIG"

start_writer big 'claim.storageClassName = "xfs"
  | pod.containers[0].command = ["sh", "-c", "fallocate -l 1200M /data/table && exec writer"]'
eventually finds full --all
run_fix full .
checkpoint big-0 >/dev/null
step "a pod kept crashing for lack of space, and runs after the printed command"
