# shellcheck shell=bash
# One job's disconnect block does not cover another job on the same client, so the steward waits for that client too.

create_volume patient b
create_volume plain b
create_volume db a
start_patient_writer patient
start_writer plain
start_writer db
for name in patient plain; do checkpoint "$name" >/dev/null; done
mark=$(checkpoint db)
old=$(machine_of db)

machine_disconnect 2
eventually prints disconnected client_status 2
machine_stop "$old"
sandbox instance stop "$(machine_instance "$old")" >/dev/null
eventually mentions 'which may still be writing: node-2' steward_log
is_attached_to "$(volume_of plain)" 2
step "node-2 is disconnected and running, and keeps both volumes"

machine_stop 2
sandbox instance stop "$(machine_instance 2)" >/dev/null
eventually prints "$(spare_for "$old")" machine_of db
eventually has_data db "$mark"
eventually prints '' attachment_state "$(volume_of plain)"
is_attached_to "$(volume_of patient)" 2
step "it is stopped, and keeps only the volume of the job with the disconnect block"
