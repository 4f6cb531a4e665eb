# shellcheck shell=bash
# A full disk is expanded under its workload, after EC2 has first refused.

# xfs grows online on any kernel.
spec() { volume_spec db a | sed 's/ext4/xfs/'; }
spec | apply_volume
start_writer db
mark=$(checkpoint db)
before=$(incarnation db)
volume=$(volume_of db)
fill_disk db

expand() { spec | sed 's/1GiB/2GiB/' | apply_volume; }
refuse ModifyVolume VolumeModificationRateExceeded
mentions VolumeModificationRateExceeded expand
prints 1 size_of "$volume"
step "the refusal reaches the operator"

# Nomad does not retry an expansion: the same command is run again, with nothing restarted.
sandbox clear >/dev/null
expand
prints 2 size_of "$volume"
eventually exceeds 1900 filesystem_size db
allocate db more 500M
eventually has_data db "$mark"
prints "$before" incarnation db
step "the running workload has the space"

eventually mentions "claim=\"db\",volume_id=\"$volume\"" steward_series volume_used_bytes
step "the steward reads its usage"
