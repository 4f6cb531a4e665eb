# shellcheck shell=bash
# The Node of a stopped instance is deleted. The pod moves, and the instance joins again as an ordinary node.

start_in_zone_a db
mark=$(checkpoint db-0)
old=$(machine_of db-0)
new=$(spare_for "$old")
instance=$(machine_instance "$old")

machine_stop "$old"
kubectl delete node "node-$old" >/dev/null
sandbox instance stop "$instance" >/dev/null
eventually prints "$new" machine_of db-0
eventually has_data db-0 "$mark"
mentions "$instance is stopped and the Node is deleted" events_of "node-$old"
step "db-0 has its data on node-$new"

sandbox instance start "$instance" >/dev/null
node_start "$old"
eventually driver_is_ready
prints "aws:///us-east-1a/$instance" query "node/node-$old" .spec.providerID
eventually holds_nothing "$old"
has_data db-0 "$mark"
step "node-$old is back, without the volume"
