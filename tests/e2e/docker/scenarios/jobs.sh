# shellcheck shell=bash
# The controller, the node plugin and the steward run from the image, and a container's volume follows it to another client.

create_volume 'redis[0]' a
run_job "$REPO/nomad/examples/first-file.nomad.hcl"
eventually prints hello nomad alloc logs -job first-file
step "the install page's job wrote its file"

create_volume db
start_writer db
mark=$(checkpoint db)
first=$(machine_of db)
nomad node drain -enable -ignore-system -detach "$(client_id "$first")" >/dev/null
eventually differs "$first" machine_of db
eventually has_data db "$mark"
is_attached_to "$(volume_of db)" "$(machine_of db)"
step "the writer has its data on the other client"

xfs_volume_spec full | apply_volume
start_writer full
checkpoint full >/dev/null
fill_disk full
nomad var put -namespace zonal-csi zonal-csi/volumes/default/full grow_up_to=2GiB >>"$RIG/logs/fixes.log" 2>&1
eventually exceeds 1900 filesystem_size full
step "the steward has seen a full disk, and the node plugin has grown it"
