# shellcheck shell=bash
# With the steward stopped, `explain` finds the stale claim of a terminated client, and its command frees it.

create_volume db a
start_writer db
mark=$(checkpoint db)
old=$(machine_of db)
nomad job stop -namespace zonal-csi zonal-csi-steward >/dev/null

machine_stop "$old"
sandbox instance terminate "$(machine_instance "$old")" >/dev/null
eventually prints down client_status "$old"
eventually finds stale-claim --job db
finds stale-claim --all
step "node-$old is terminated, and still has the claim"

run_fix stale-claim '^nomad job start'
eventually has_data db "$mark"
mentions 'is terminated, so Nomad was asked' steward_log
eventually zonal-csi explain --job db
step "db has its data on node-$(machine_of db)"
