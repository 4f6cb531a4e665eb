# shellcheck shell=bash
# PostgreSQL's two volumes are restored from one group snapshot, once the cluster serves that API.

kubectl get volumegroupsnapshots >/dev/null 2>&1 || install_snapshot_apis groupsnapshot
install_chart --set sidecars.snapshotter.groupSnapshots=auto
start_postgres db
start_client db-0
eventually exceeds 20 commit_count db-0

# The sandbox copies one disk after the other, whereas EBS takes one moment. So nothing may write meanwhile. The server
# is paused, and not shut down, so that the restored one has to recover from its WAL.
node=$(machine_of db-0)
machine_signal "$node" STOP '^postgres'
committed=$(commits_of db-0 | tail -n 1 | cut -d ' ' -f 1)
volume_mounts "$node" | cut -d ' ' -f 2 | while read -r path; do on_machine "$node" sync --file-system "$path"; done
kubectl create -f - >/dev/null <<END
apiVersion: groupsnapshot.storage.k8s.io/v1
kind: VolumeGroupSnapshot
metadata: {name: backup}
spec:
  volumeGroupSnapshotClassName: zonal-group-snapshot
  source: {selector: {matchLabels: {app: db}}}
END
eventually prints true query volumegroupsnapshot/backup .status.readyToUse
machine_signal "$node" CONT '^postgres'
prints '2 1' region '"\(.snapshots | length) \(.snapshots | map(.started_at) | unique | length)"'
sql db-0 'drop table commits'
step "one call took both snapshots, and the table has been dropped since"

snapshot_of() {
  query volumesnapshots ".items[] | select(.spec.source.persistentVolumeClaimName == \"$1\" and .status.readyToUse).metadata.name"
}
for volume in data wal; do
  eventually differs '' snapshot_of "$volume-db-0"
  kubectl create -f - >/dev/null <<END
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: $volume-restored-0}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Gi}}
  dataSource: {apiGroup: snapshot.storage.k8s.io, kind: VolumeSnapshot, name: $(snapshot_of "$volume-db-0")}
END
done
start_postgres restored
prints '' comm -23 <(commits_of db-0 | awk -v last="$committed" '$1 <= last { print $1 }' | sort) \
  <(sql restored-0 'select n from commits' | sort)
mentions 'automatic recovery in progress' server_log restored-0
step "the restored server recovered, and has every commit up to the snapshot"
