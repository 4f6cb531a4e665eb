# shellcheck shell=bash
# A volume moves to another zone under the same id, with its mount flags and its data.

move() { zonal-csi move --max-read-lag 2s --nomad-volume db "$@"; }
spec=$RIG/db.hcl
volume_spec db a | sed 's/fs_type.*/mount_flags = ["noatime"]/' >"$spec"
apply_volume <"$spec"
start_writer db
mark=$(checkpoint db)
source=$(volume_of db)

mentions 'pass its specification with --spec' move --to us-east-1b
move --to us-east-1b --spec "$spec" >>"$RIG/logs/move.log" 2>&1 &
mover=$!
eventually prints us-east-1b volume "$source" '.tags["zonal.ebs.csi/moving"]'
eventually has_data db "$mark"
mark=$(checkpoint db)
sandbox fault error CreateVolume InsufficientVolumeCapacity >/dev/null
nomad job stop -detach db >/dev/null
wait "$mover" && fail "it moved a volume to a zone that had no capacity"
prints "$source" volume_of db
mentions 'InsufficientVolumeCapacity.*the move is undone' cat "$RIG/logs/move.log"
step "the move waited for the job, failed with the volume deregistered, and registered the source again"

sandbox clear >/dev/null
move --to us-east-1b --spec "$spec" >>"$RIG/logs/move.log" 2>&1
start_writer db
eventually has_data db "$mark"
prints us-east-1b zone_of "$(volume_of db)"
is_attached_to "$(volume_of db)" "$(machine_of db)"
mentions ' /data .*noatime' in_workload db cat /proc/mounts
prints 0 query vars length
step "the job runs in zone b with its data and its mount flags"

prune_sources 1
