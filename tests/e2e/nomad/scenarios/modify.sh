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

shape() { volume "$volume" '"\(.size_gib) \(.volume_type) \(.iops) \(.throughput)"'; }
is_refused 'cannot shrink' modify --nomad-volume db --size 1GiB
succeeds modify --nomad-volume db --size 10GiB --iops 4000 --throughput 500 --dry-run
prints '2 gp3 3000 125' shape
succeeds modify --nomad-volume db --size 10GiB --iops 4000 --throughput 500
prints '10 gp3 4000 500' shape
succeeds modify --nomad-volume default/db --type io2 --iops 1000
prints '10 io2 1000 null' shape
eventually exceeds 9900 filesystem_size db
prints "$registration" query volume/csi/db .ModifyIndex
prints "$before" incarnation db
step "its size, IOPS, throughput and type have changed"

# Nomad still knows of 1 GiB.
xfs_volume_spec db | apply_volume
xfs_volume_spec db | succeeds move --nomad-volume db --spec - --to us-east-1b --restart
eventually has_data db "$mark"
prints '10 io2' volume "$(volume_of db)" '"\(.size_gib) \(.volume_type)"'
prune_sources 1
step "its first specification still applies, and a move keeps the changes"
