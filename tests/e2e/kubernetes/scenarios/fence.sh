# shellcheck shell=bash
# A silent node keeps its pod until its instance has stopped. Then the pod moves, and the node is given back.

start_in_zone_a db
mark=$(checkpoint db-0)
old=$(machine_of db-0)
new=$(spare_for "$old")
instance=$(machine_instance "$old")
volume=$(volume_of db-0)
pod=$(query pod/db-0 .metadata.uid)

fences() { query "node/node-$old" '.spec.taints[]? | select(.key == "node.kubernetes.io/out-of-service") | .value'; }
explain() { zonal-csi explain --pvc default/data-db-0; }
is_left_alone() { prints '' fences && prints "$pod" query pod/db-0 .metadata.uid && is_attached_to "$volume" "$old"; }

eventually mentions "attached to node-$old .* for pod db-0" explain
eventually mentions "$volume .* $instance +default/data-db-0" zonal-csi volumes

machine_disconnect "$old"
eventually mentions "$instance is running.* $instance --region us-east-1" events_of "node-$old"
eventually mentions "stop-instances --instance-ids $instance" explain
is_left_alone
step "node-$old is unreachable but running, and is left alone"

sandbox instance hibernate "$instance" >/dev/null
eventually mentions "$instance is hibernated" events_of "node-$old"
is_left_alone
step "it is hibernated, and is left alone"

machine_stop "$old"
mark=$(last_checkpoint "$old" "$mark")
sandbox instance stop "$instance" >/dev/null
eventually prints "$new" machine_of db-0
eventually has_data db-0 "$mark"
is_attached_to "$volume" "$new"
prints zonal.ebs.csi fences
mentions 'is stopped, so the node is tainted' kubectl describe "node/node-$old"
step "it is stopped and fenced, and db-0 has its data on node-$new"

sandbox instance start "$instance" >/dev/null
node_start "$old"
eventually prints '' fences
eventually holds_nothing "$old"
has_data db-0 "$mark"
step "it runs again, and the taint is lifted"
