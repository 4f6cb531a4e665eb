# shellcheck shell=bash
# A job's disconnect block keeps its volume on a client that is cut off, even while Nomad releases other claims.

create_volume db b
start_patient_writer db
mark=$(checkpoint db)
before=$(incarnation db)
create_volume other a
start_writer other
other_mark=$(checkpoint other)
old=$(machine_of other)

machine_disconnect 2
eventually prints disconnected client_status 2
machine_stop "$old"
sandbox instance stop "$(machine_instance "$old")" >/dev/null
eventually prints "$(spare_for "$old")" machine_of other
eventually has_data other "$other_mark"
is_attached_to "$(volume_of db)" 2
step "node-$old has failed over, and node-2 has kept its volume"

machine_reconnect 2
eventually has_data db "$mark"
prints "$before" incarnation db
step "the same allocation has written all along"

machine_stop 2
sandbox instance stop "$(machine_instance 2)" >/dev/null
eventually mentions 'disconnect block makes Nomad keep its claims' steward_log
fix=$({ zonal-csi explain --nomad-volume db --output json || true; } | jq -r '.findings[0].fixes[0].command')
mentions 'steward +[0-9]+ +run +running' sh -c "$fix"
step "node-2 is stopped, and the steward says why it keeps its claim"
