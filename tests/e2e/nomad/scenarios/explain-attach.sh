# shellcheck shell=bash
# `explain` finds a denied attach, a wrong or missing topology and a filesystem that has not grown. Its fixes work.

create_volume db a
volume=$(volume_of db)
refuse AttachVolume UnauthorizedOperation >/dev/null
start_writer db
eventually finds attach-failing --job db
mentions UnauthorizedOperation found
sandbox clear >/dev/null
run_fix attach-failing .
mark=$(checkpoint db)
step "every attach was denied, and the job runs now that it is not"

# register [ZONE LETTER]
register() { { volume_spec db "$@" | sed '/fs_type/d' && echo "external_id = \"$volume\""; } | nomad volume register - >/dev/null; }
stop_writer() { nomad job stop -detach -purge db >/dev/null && eventually prints '' query volume/csi/db '.Allocations[]'; }

stop_writer
eventually nomad volume deregister db
for registered in b ''; do
  register ${registered:+"$registered"}
  for n in 1 4; do nomad node eligibility -disable "$(client_id "$n")" >/dev/null; done
  start_writer db
  eventually finds wrong-topology --job db
  mentions "is registered (in us-east-1b|with no topology)" found
  stop_writer
  eventually run_fix wrong-topology 'nomad volume deregister'
  for n in 1 4; do nomad node eligibility -enable "$(client_id "$n")" >/dev/null; done
done
register a
start_writer db
eventually has_data db "$mark"
step "it was registered in the wrong zone, and then in none, and runs now that it is registered as advised"

# Otherwise the node plugin may grow the filesystem by itself.
run_job "$REPO/nomad/node.nomad.hcl" -var 'extra_args=["--grow-filesystems=false"]'
trap 'run_job "$REPO/nomad/node.nomad.hcl"' EXIT
# shellcheck disable=SC2016 # The variable is jq's.
eventually prints "${#ZONES[@]}" query job/zonal-csi-node/allocations \
  '(map(.JobVersion) | max) as $latest | map(select(.JobVersion == $latest and .ClientStatus == "running")) | length'
eventually driver_is_ready
start_writer small
eventually finds no-claim --job small
create_volume small
run_fix no-claim 'nomad job eval'
mark=$(checkpoint small)
sandbox_ec2 Action=ModifyVolume "VolumeId=$(volume_of small)" Size=2
eventually finds not-grown --job small
run_fix not-grown 'nomad alloc stop'
eventually exceeds 1900 filesystem_size small
eventually has_data small "$mark"
eventually zonal-csi explain --job small
step "a volume was grown behind Nomad's back, and the printed command grew its filesystem"
