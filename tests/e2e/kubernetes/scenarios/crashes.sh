# shellcheck shell=bash
# The controllers die in mid-attach, then the node plugin under a writer: no lost write, no leak.

sandbox fault stuck-attaching
start_writer db 'in_zone("b")'
eventually prints Bound query pvc/data-db-0 .status.phase
volume=$(volume_of db-0)
eventually prints attaching attachment_state "$volume"
kill_controllers
sandbox clear >/dev/null
mark=$(checkpoint db-0)
is_attached_to "$volume" 2
prints 1 volume_count
step "the attach finished after the controllers were killed"

before=$(incarnation db-0)
for signal in KILL TERM; do
  restart_node_plugin 2 "$signal"
  eventually has_data db-0 "$mark"
  mark=$(checkpoint db-0)
done
prints "$before" incarnation db-0
step "the writer ran on while the node plugin restarted"
