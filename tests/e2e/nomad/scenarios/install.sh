# shellcheck shell=bash
# The install page's volume gets its first file in a namespace, and Nomad's own sample volume registers.

nomad namespace apply team >/dev/null
volume_spec 'redis[0]' a | NOMAD_NAMESPACE=team apply_volume
NOMAD_NAMESPACE=team run_job "$REPO/nomad/examples/first-file.nomad.hcl"
eventually prints hello nomad alloc logs -namespace team -job first-file
nomad job stop -purge -detach -namespace team first-file >/dev/null
step "the job wrote its file"

volume=$(query 'volumes?type=csi&namespace=team' '.[].ExternalID')
eventually nomad volume deregister -namespace team 'redis[0]'
nomad volume init -type csi "$RIG/sample.hcl" >/dev/null
sed -E "s/^(id|name) .*/\1 = \"sample\"/; s/^plugin_id.*/plugin_id = \"zonal-csi\"/; /^(snapshot|clone)_id|^capacity_/d
  s/^#? *external_id.*/external_id = \"$volume\"/; /^topology_request/,/^}/d" "$RIG/sample.hcl" >"$RIG/registered.hcl"
grep -q skuname "$RIG/registered.hcl"
nomad volume register "$RIG/registered.hcl" >/dev/null
prints "$volume" volume_of sample
step "the existing volume is registered, with parameters of another cloud"

volume_spec typed a | sed '/fs_type/d; s/^parameters {/&\n  fsType = "xfs"/' | apply_volume
start_writer typed
checkpoint typed >/dev/null
mentions ' /data xfs ' in_workload typed cat /proc/mounts
step "the parameter fsType gave xfs"
