# shellcheck shell=bash
# DescribeVolumes fails during a drain: Nomad shows the error, retries, and recovers by itself.

create_volume db a
start_writer db
mark=$(checkpoint db)
old=$(machine_of db)
new=$(spare_for "$old")

refuse DescribeVolumes UnauthorizedOperation
drain "$old"
eventually mentions 'UnauthorizedOperation' cat "$RIG/logs/node-$old-nomad.log"
step "the client reports the failed detach"

sandbox clear >/dev/null
eventually prints "$new" machine_of db
eventually has_data db "$mark"
is_attached_to "$(volume_of db)" "$new"
holds_nothing "$old"
step "moved from node-$old to node-$new once EC2 answered again"
