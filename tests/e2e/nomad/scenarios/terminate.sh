# shellcheck shell=bash
# A terminated client's job waits while another client is cut off and still writing, and moves once that is back.

create_volume db a
create_volume other b
start_writer db
start_writer other
mark=$(checkpoint db)
other_mark=$(checkpoint other)
old=$(machine_of db)
new=$(spare_for "$old")

machine_disconnect 2
eventually prints down client_status 2
machine_stop "$old"
sandbox instance terminate "$(machine_instance "$old")" >/dev/null
eventually mentions 'which may still be writing: node-2' steward_log
is_attached_to "$(volume_of other)" 2
step "node-$old is terminated, and node-2 is cut off and keeps its volume"

machine_reconnect 2
eventually prints "$new" machine_of db
eventually has_data db "$mark"
eventually has_data other "$other_mark"
step "node-2 is back, and both jobs have their data"
