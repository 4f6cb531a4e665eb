# shellcheck shell=bash
# A volume with a mount flag and a secret is restored and undone. Its zone is then lost during another restore.

spec=$RIG/db.hcl
xfs_volume_spec db | tee "$spec" | apply_volume
start_writer db
mark=$(checkpoint db) old=$(volume_of db)
succeeds snapshots take --nomad-volume db
is_refused 'pass its specification' restore --nomad-volume db --as drill
succeeds restore --nomad-volume db --as drill --spec "$spec"
start_writer reader drill
eventually has_data reader "$mark"
nomad job stop -detach reader >/dev/null
eventually nomad volume delete drill
step "a drill has taken the original's specification"

succeeds restore --nomad-volume db --spec "$spec"
undo=$(said)
mentions nodiratime in_workload db grep /data /proc/mounts
is_refused 'pass that again: --spec' restore --nomad-volume db --undo
echo "$undo" >"$RIG/said"
run_advice 'To undo it: '
prints "$old" volume_of db
eventually mentions nodiratime in_workload db grep /data /proc/mounts
step "the undo that a restore printed has kept the mount flag"

kill_when_it_says 'waiting for the allocation' restore --nomad-volume db --spec "$spec"
lose_zone_a
succeeds recover --zone us-east-1a --spec "$spec" --yes
mentions 'unfinished restore .* is given up' said
eventually has_data db "$mark"
sandbox clear >/dev/null
for n in $(machines); do machine_is_up "$n" || node_start "$n"; done
run_advice 'this deletes what that made: '
prints 3 volume_count
eventually is_set_aside "$old"
step "a recovery has taken over from a restore that needed the lost zone"
delete_backups
