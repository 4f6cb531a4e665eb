# shellcheck shell=bash
# When a zone's only node is drained, the volume follows its pod to another zone with no human step.

install_chart --set 'steward.additionalArgs={--follow-after=5s}'
make_class follows '.metadata.annotations = {"zonal.ebs.csi/follow": "true"}'
kubectl cordon node-1 node-3 >/dev/null
start_writer db 'claim.storageClassName = "follows"'
mark=$(checkpoint db-0)
kubectl uncordon node-1 node-3 >/dev/null
source=$(volume_of db-0)
old=$(query pvc/data-db-0 .spec.volumeName)
prints us-east-1b zone_of "$source"

drain 2
step "drained the only node of zone b"
eventually has_data db-0 "$mark"
prints us-east-1a zone_of "$(volume_of db-0)"
is_attached_to "$(volume_of db-0)" "$(machine_of db-0)"
step "the pod runs in zone a with its data"

eventually mentions "moved data-db-0 to us-east-1a \($source to " events_of db-0
prints 2 volume_count
delete_moved_source "$old"
