# shellcheck shell=bash
# A full disk is expanded under its pod; the expansion is refused, then succeeds by itself.

# xfs grows online on any kernel; ext4 needs CAP_SYS_RESOURCE, which a rig may lack.
make_class xfs '.parameters["csi.storage.k8s.io/fstype"] = "xfs"'
start_writer db 'claim.storageClassName = "xfs"'
mark=$(checkpoint db-0)
before=$(incarnation db-0)
volume=$(volume_of db-0)
fill_disk db-0

refuse ModifyVolume VolumeModificationRateExceeded
resize db-0 2Gi
eventually mentions VolumeModificationRateExceeded events_of data-db-0
prints 1 size_of "$volume"
step "the claim shows the refusal"

sandbox clear >/dev/null
eventually prints 2Gi query pvc/data-db-0 .status.capacity.storage
prints 2 size_of "$volume"
exceeds 1900 filesystem_size db-0
allocate db-0 more 500M
eventually has_data db-0 "$mark"
prints "$before" incarnation db-0
step "the running pod has the space"
