# shellcheck shell=bash
# migrate finds the jobs and the volumes of a plugin that has aws-ebs-csi-driver's name, and reads a job with variables.

plugin=(-var plugin_id=aws-ebs -var 'extra_args=["--driver-name=ebs.csi.aws.com", "--logtostderr", ""]')
install_plugin "${plugin[@]}"
eventually plugin_is_healthy aws-ebs 2 "${#ZONES[@]}"
volume_spec db a | sed 's/"zonal-csi"/"aws-ebs"/; s/^parameters {/&\n  iopsPerGB = "10"/' | apply_volume

zonal-csi migrate --image localhost/zonal-csi --output json >"$RIG/migration.json"
prints 'aws-ebs-controller aws-ebs-node' jq -r '[.tasks[].job] | join(" ")' "$RIG/migration.json"
mentions 'volume default/db has iopsPerGB' jq -r '.findings[] | select(.code == "cost").summary' "$RIG/migration.json"
step "it read the cluster"

advice=$(zonal-csi migrate --job "$REPO/nomad/node.nomad.hcl" 2>&1) && fail "it read args that need Nomad to evaluate them"
advice=$(grep -o 'nomad job run -output FILE.*' <<<"$advice")
mentions 'args += \["node","--endpoint=unix:///csi/csi.sock",.*,"--driver-name=ebs.csi.aws.com"\]' \
  sh -ec "${advice/FILE/$REPO/nomad/node.nomad.hcl}"
step "the command that it advised for a job with variables works"
nomad volume delete db >/dev/null
