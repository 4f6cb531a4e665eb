# shellcheck shell=bash
# A drained pod restarts in its volume's zone with its data, and nothing stays attached.

start_in_zone_a db
mark=$(checkpoint db-0)
old=$(machine_of db-0)
new=$(spare_for "$old")

drain "$old"
eventually prints "$new" machine_of db-0
eventually has_data db-0 "$mark"
is_attached_to "$(volume_of db-0)" "$new"
holds_nothing "$old"
step "moved from node-$old to node-$new with its data"
