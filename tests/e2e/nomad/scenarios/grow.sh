# shellcheck shell=bash
# A writer fills its volume to over five times its first size, and the steward grows it in time, up to its ceiling.

run_job "$REPO/nomad/steward.nomad.hcl" -var 'extra_args=["--usage-interval=5s"]'
trap 'run_job "$REPO/nomad/steward.nomad.hcl"' EXIT
eventually prints successful query 'job/zonal-csi-steward/deployment?namespace=zonal-csi' 'select(.JobVersion > 0).Status'
xfs_volume_spec db | apply_volume
start_writer db
checkpoint db >/dev/null
registration=$(query volume/csi/db .ModifyIndex)

set_ceiling() { nomad var put -force -namespace zonal-csi zonal-csi/volumes/default/db "grow_up_to=$1GiB" >>"$RIG/logs/fixes.log" 2>&1; }

outgrows_its_volume db restart_steward
mentions 'from 1 to 4 GiB, because .* IOPS stay at 3000' steward_log
prints "$registration" query volume/csi/db .ModifyIndex

replace_allocation db
mentions 'xfs .*nodiratime' in_workload db grep ' /data ' /proc/mounts
step "its registration is untouched, and the next allocation has its mount flags"
