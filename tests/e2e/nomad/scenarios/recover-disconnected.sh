# shellcheck shell=bash
# A zone is only cut off, and a disconnect block keeps the old writer alive in it. It is recovered, and the zone returns.

create_volume db b
start_patient_writer db
mark=$(checkpoint db) old=$(volume_of db)
succeeds snapshots take --nomad-volume db
sandbox hazard zone-lost us-east-1b >/dev/null
machine_disconnect 2
eventually prints disconnected client_status 2
eventually prints unknown query job/db/allocations '.[0].ClientStatus'

operate recover --zone us-east-1b --yes &
recovery=$!
eventually mentions 'waiting for the allocation .* to end' said
purge=$(sed -n 's/.*note: its disconnect block .* on it: //p' "$RIG/said")
sh -c "${purge:?}" >/dev/null
wait "$recovery" || fail "$(said)"
eventually has_data db "$mark"
differs "$old" volume_of db
step "the command that the plan printed has let the recovery go on"

new=$(incarnation db) mark=$(checkpoint db)
has_old_writer() { on_machine 2 pgrep --full /bin/writer >/dev/null && echo yes || echo no; }
prints yes has_old_writer
sandbox clear >/dev/null
machine_reconnect 2
eventually prints ready client_status 2
eventually is_set_aside "$old"
eventually prints no has_old_writer
# Nomad tries just once to unmount, while it is replacing the node plugin, so the docs say to restart the instance.
machine_stop 2
node_start 2
eventually prints ready client_status 2
eventually has_data db "$mark"
prints "$new" incarnation db
step "the client is back and has stopped the old writer, and the new one has not noticed"
delete_backups
