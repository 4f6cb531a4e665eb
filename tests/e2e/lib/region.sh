# shellcheck shell=bash
# The sandbox, which stands in for the AWS region, and assertions on what is true in it.

# sandbox SUBCOMMAND...
sandbox() { zonal-csi sandbox "$@" --dir "$RIG/region"; }

# region FILTER: applies a jq filter to the region's true state.
region() { sandbox state | jq -r "$1"; }
western_region() { sandbox state --region us-west-2 | jq -r "$1"; }

# Lets the machines reach the loopback endpoint URL through the socket $RIG/links/NAME.
share_endpoint() {
  local address=${2#http://}
  daemon links socat "UNIX-LISTEN:$RIG/links/$1,fork" "TCP:${address%/},nodelay"
}

share_metadata() {
  share_endpoint "metadata-$(machine_slot "$1")" "$(machine_variable "$1" AWS_EC2_METADATA_SERVICE_ENDPOINT)"
}

# A terminated instance never runs again, so each machine has spare ones.
SPARES=12

# After those, each machine has one in the second region.
first_western_slot() { echo $((${#ZONES[@]} * (SPARES + 1) + 1)); }

region_start() {
  local n letters one_each
  one_each=$(IFS=, && echo "${ZONES[*]}")
  letters=$one_each
  for _ in $(seq "$SPARES"); do letters+=,$one_each; done
  for n in "${ZONES[@]}"; do letters+=,us-west-2$n; done
  daemon sandbox zonal-csi sandbox --dir "$RIG/region" --node-zones "$letters" --no-driver --read-lag 1s \
    --policy "$REPO/deploy/iam-policy.json"
  eventually test -s "$RIG/region/env" -a -s "$RIG/region/nodes/${#ZONES[@]}/env"
  rig_environment
  share_endpoint ec2 "$AWS_ENDPOINT_URL_EC2"
  for n in $(machines); do share_metadata "$n"; done
}

# refuse ACTION CODE: EC2 fails that action until `sandbox clear`.
refuse() { sandbox fault error "$1" "$2"; }

# sandbox_ec2 NAME=VALUE...: calls EC2 as somebody other than the driver would.
sandbox_ec2() { (IFS='&' && curl --silent --show-error --fail-with-body --data "$*&Version=2016-11-15" "$AWS_ENDPOINT_URL_EC2"); } >/dev/null

instance_state() { region ".instances[] | select(.id == \"$1\") | .state"; }

# volume ID FILTER
volume() { region "first(.volumes[] | select(.id == \"$1\")) // error(\"no volume '$1'\") | $2"; }

zone_of() { volume "$1" .zone; }
size_of() { volume "$1" .size_gib; }
attachment_state() { volume "$1" '.attachments[].state'; }
volume_count() { region '.volumes | length'; }

# is_attached_to VOLUME N: to machine N, and to no other.
is_attached_to() {
  prints "$(machine_instance "$2") attached" volume "$1" '.attachments[] | "\(.instance_id) \(.state)"'
}

# Prints machine N's mounts of volumes, and of their devices.
volume_mounts() {
  on_machine "$1" findmnt --raw --noheadings --output SOURCE,TARGET | awk '$1 ~ /\/loop[0-9]/ && $2 ~ "^/var/lib/"'
}

holds_nothing() {
  prints '' region ".volumes[] | select(.attachments[].instance_id == \"$(machine_instance "$1")\") | .id" &&
    prints '' volume_mounts "$1"
}

nothing_is_left() {
  local n
  for n in $(machines); do holds_nothing "$n" || return; done
  prints '' region '.volumes[].id, .snapshots[].id' && prints '' western_region '.volumes[].id, .snapshots[].id' &&
    prints '' rig_loop_devices
}
