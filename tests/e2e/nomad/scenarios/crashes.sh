# shellcheck shell=bash
# The controllers die in mid-attach, then the node plugin under a writer: no lost write, no leak.

create_volume db b
volume=$(volume_of db)
sandbox fault stuck-attaching
start_writer db
eventually prints attaching attachment_state "$volume"
kill_controllers
sandbox clear >/dev/null
mark=$(checkpoint db)
is_attached_to "$volume" 2
prints 1 volume_count
step "the attach finished after the controllers were killed"

before=$(incarnation db)
for signal in KILL TERM; do
  restart_node_plugin 2 "$signal"
  eventually has_data db "$mark"
  mark=$(checkpoint db)
done
prints "$before" incarnation db
step "the writer ran on while the node plugin restarted"
