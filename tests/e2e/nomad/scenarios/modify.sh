# shellcheck shell=bash
# `explain` finds a full disk, and `modify` changes a volume under its workload and leaves its registration alone.

xfs_volume_spec db | apply_volume
start_writer db
mark=$(checkpoint db)
before=$(incarnation db)
volume=$(volume_of db)
registration=$(query volume/csi/db .ModifyIndex)
fill_disk db

eventually finds full --job db
run_fix full 'zonal-csi modify'
eventually exceeds 1900 filesystem_size db
eventually has_data db "$mark"
eventually zonal-csi explain --job db
step "the disk was full, and the printed command grew it"

# The advised size depends on how much of the filling the steward has seen.
advised=$(size_of "$volume")
size=$((advised + 8))
shape() { volume "$volume" '"\(.size_gib) \(.volume_type) \(.iops) \(.throughput)"'; }
is_refused 'cannot shrink' modify --nomad-volume db --size 1GiB
succeeds modify --nomad-volume db --size "${size}GiB" --iops 4000 --throughput 500 --dry-run
prints "$advised gp3 3000 125" shape
succeeds modify --nomad-volume db --size "${size}GiB" --iops 4000 --throughput 500
prints "$size gp3 4000 500" shape
succeeds modify --nomad-volume default/db --type io2 --iops 1000
prints "$size io2 1000 null" shape
eventually exceeds $((size * 990)) filesystem_size db
prints "$registration" query volume/csi/db .ModifyIndex
prints "$before" incarnation db
step "its size, IOPS, throughput and type have changed"

# Nomad still knows of 1 GiB.
xfs_volume_spec db | apply_volume
xfs_volume_spec db | succeeds move --nomad-volume db --spec - --to us-east-1b --restart
eventually has_data db "$mark"
prints "$size io2" volume "$(volume_of db)" '"\(.size_gib) \(.volume_type)"'
prune_sources 1
step "its first specification still applies, and a move keeps the changes"
