# shellcheck shell=bash
# A drained workload restarts in its zone with its data, and nothing stays attached.

create_volume db a
start_writer db
mark=$(checkpoint db)
old=$(machine_of db)
new=$(spare_for "$old")

drain "$old"
eventually prints "$new" machine_of db
eventually has_data db "$mark"
is_attached_to "$(volume_of db)" "$new"
holds_nothing "$old"
step "moved from node-$old to node-$new with its data"
