# shellcheck shell=bash
# A Node is deleted while its instance shuts down. The pod moves once that is terminated, and the name is used again.

start_in_zone_a db
mark=$(checkpoint db-0)
old=$(machine_of db-0)
new=$(spare_for "$old")
instance=$(machine_instance "$old")
volume=$(volume_of db-0)
mentions "^$instance/" query "node/node-$old" '.metadata.annotations["zonal.ebs.csi/machine"]'

delete_nodes_of_terminated_instances
machine_disconnect "$old"
sandbox instance begin-terminate "$instance" >/dev/null
kubectl delete node "node-$old" >/dev/null
eventually mentions "$instance is shutting-down" events_of "node-$old"
is_attached_to "$volume" "$old"
step "node-$old is deleted while it can still write, and keeps its volume"

machine_stop "$old"
mark=$(last_checkpoint "$old" "$mark")
sandbox instance terminate "$instance" >/dev/null
eventually prints "$new" machine_of db-0
eventually has_data db-0 "$mark"
is_attached_to "$volume" "$new"
mentions 'a placeholder Node has told Kubernetes' events_of "node-$old"
prints '' kubectl get events --field-selector reason=AttachmentsDeleted -o name
prints '' kubectl get nodes --selector zonal.ebs.csi/fenced -o name
step "it is terminated, and db-0 has its data on node-$new"
