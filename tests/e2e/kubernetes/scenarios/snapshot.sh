# shellcheck shell=bash
# A snapshot restored in another zone has the same bytes.

start_writer source 'in_zone("a")'
mark=$(checkpoint source-0)
checksum=$(write_blob source-0)

kubectl create -f - >/dev/null <<END
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshot
metadata: {name: backup}
spec:
  volumeSnapshotClassName: zonal-snapshot
  source: {persistentVolumeClaimName: data-source-0}
END
eventually prints true query volumesnapshot/backup .status.readyToUse
start_writer copy 'in_zone("b")
  | claim.dataSource = {apiGroup: "snapshot.storage.k8s.io", kind: "VolumeSnapshot", name: "backup"}'

eventually has_data copy-0 "$mark"
prints "$checksum" blob_checksum copy-0
prints us-east-1b zone_of "$(volume_of copy-0)"
step "restored in us-east-1b"
