# shellcheck shell=bash
# A client that is down keeps its volume until its instance has stopped. Then the job moves, and the client returns.

create_volume db a
start_writer db
mark=$(checkpoint db)
old=$(machine_of db)
new=$(spare_for "$old")
instance=$(machine_instance "$old")
volume=$(volume_of db)

machine_disconnect "$old"
eventually mentions "keeps its claims: $instance is running" steward_log
eventually mentions "node_name=\"node-$old\"" steward_series node_not_fenced
is_attached_to "$volume" "$old"
step "node-$old is down but running, and is left alone"

sandbox instance hibernate "$instance" >/dev/null
eventually mentions "keeps its claims: $instance is hibernated" steward_log
is_attached_to "$volume" "$old"
step "it is hibernated, and is left alone"

machine_stop "$old"
mark=$(last_checkpoint "$old" "$mark")
sandbox instance stop "$instance" >/dev/null
eventually prints "$new" machine_of db
eventually has_data db "$mark"
is_attached_to "$volume" "$new"
mentions "$instance is stopped, so Nomad was asked" steward_log
prints '' query 'volumes?type=csi&namespace=zonal-csi' '.[].ID'
eventually prints '' steward_series node_not_fenced
step "it is stopped, and db has its data on node-$new"

sandbox instance start "$instance" >/dev/null
node_start "$old"
eventually prints ready client_status "$old"
eventually holds_nothing "$old"
has_data db "$mark"
step "it runs again, without the volume"
