# shellcheck shell=bash
# Changing a claim's VolumeAttributesClass changes the volume under its pod.

start_writer db 'claim.volumeAttributesClassName = "zonal-gp3-baseline" | claim.resources.requests.storage = "16Gi"'
mark=$(checkpoint db-0)
volume=$(volume_of db-0)
prints '3000 125' volume "$volume" '"\(.iops) \(.throughput)"'

kubectl patch pvc data-db-0 --patch '{"spec": {"volumeAttributesClassName": "zonal-gp3-fast"}}' >/dev/null
eventually prints zonal-gp3-fast query pvc/data-db-0 .status.currentVolumeAttributesClassName
prints '6000 500' volume "$volume" '"\(.iops) \(.throughput)"'
eventually has_data db-0 "$mark"
step "$volume has 6000 IOPS and 500 MiB/s"
