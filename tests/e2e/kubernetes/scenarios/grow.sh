# shellcheck shell=bash
# A writer fills its volume to over five times its first size, and the steward grows it in time, up to its ceiling.

install_chart --set controller.enableMetrics=true --set 'steward.additionalArgs={--usage-interval=5s}'
make_class xfs '.parameters["csi.storage.k8s.io/fstype"] = "xfs"'
start_writer db 'claim.storageClassName = "xfs"'

set_ceiling() { kubectl annotate --overwrite pvc data-db-0 "zonal.ebs.csi/grow-up-to=$1Gi" >/dev/null; }

restart_controller() {
  kubectl -n kube-system rollout restart deployment/zonal-csi-controller >/dev/null
  eventually driver_is_ready
}

outgrows_its_volume db-0 restart_controller
mentions 'from 1 to 4 GiB, because .* IOPS stay at 3000' events_of data-db-0
prints '6Gi 6Gi' query pvc/data-db-0 '"\(.spec.resources.requests.storage) \(.status.capacity.storage)"'

kubectl create quota storage --hard requests.storage=7Gi >/dev/null
trap 'kubectl delete quota storage >/dev/null' EXIT
eventually prints 6Gi query quota/storage '.status.used["requests.storage"]'
set_ceiling 100
eventually prints 7Gi query pvc/data-db-0 .status.capacity.storage
eventually mentions 'the ResourceQuota storage' events_of data-db-0
step "a quota has cut the next step short"
