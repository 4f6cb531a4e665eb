# shellcheck shell=bash
# A snapshot restored in another zone has the same bytes.

create_volume source a
start_writer source
mark=$(checkpoint source)
checksum=$(write_blob source)

nomad volume snapshot create source backup >/dev/null
eventually prints completed region '.snapshots[].state'
snapshot=$(region '.snapshots[].id')
{ volume_spec copy c && echo "snapshot_id = \"$snapshot\""; } | apply_volume
start_writer copy

eventually has_data copy "$mark"
prints "$checksum" blob_checksum copy
prints us-east-1c zone_of "$(volume_of copy)"
step "restored $snapshot in us-east-1c"

nomad volume snapshot delete zonal-csi "$snapshot" >/dev/null
