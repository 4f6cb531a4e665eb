# shellcheck shell=bash
# DescribeVolumes fails during a drain: Kubernetes shows the error, retries, and recovers by itself.

start_in_zone_a db
mark=$(checkpoint db-0)
old=$(machine_of db-0)
new=$(spare_for "$old")

detach_error() { query volumeattachments ".items[] | select(.spec.nodeName == \"node-$old\") | .status.detachError.$1 // empty"; }
refuse DescribeVolumes UnauthorizedOperation
drain "$old"
eventually mentions UnauthorizedOperation detach_error message
eventually differs "$(detach_error time)" detach_error time
step "the VolumeAttachment shows the error, and the detach is retried"

sandbox clear >/dev/null
eventually prints "$new" machine_of db-0
eventually has_data db-0 "$mark"
is_attached_to "$(volume_of db-0)" "$new"
holds_nothing "$old"
step "moved from node-$old to node-$new once EC2 answered again"
