# shellcheck shell=bash
# What scenarios say to Nomad. A workload is named as its allocation (redis.redis[1]), or as its job if
# that has one allocation. Clients are given by their machine's number.

# query PATH FILTER: reads /v1/PATH.
query() {
  curl --silent --show-error --fail --globoff --max-time 30 --header "X-Nomad-Token: $NOMAD_TOKEN" \
    --cacert "$NOMAD_CAPATH/ca.pem" --cert "$NOMAD_CLIENT_CERT" --key "$NOMAD_CLIENT_KEY" \
    "https://127.0.0.1:4646/v1/$1" | jq -r "$2"
}

client_id() { query nodes "map(select(.Name == \"node-$1\")) | max_by(.CreateIndex).ID"; }

client_status() { query "node/$(client_id "$1")" .Status; }

# run_job FILE [-var NAME=VALUE]...
run_job() {
  nomad job run -output "${@:2}" "$1" | jq --arg binary "$RIG/bin/zonal-csi" \
    --argjson has_default_timing "$(<"$RIG/has-default-timing")" --from-file "$OVERLAY" |
    mentions "Evaluation ID" nomad job run -detach -json -
}

# volume_spec ID [ZONE LETTER]: prints the shipped example, with a topology if a zone is given.
volume_spec() {
  local example=volume${2:+-in-zone}.hcl
  sed -E "s/\"(scratch|redis\[0\])\"/\"$1\"/; s/us-east-1a/us-east-1${2:-}/; s/10GiB/1GiB/" "$REPO/nomad/examples/$example"
}

# Like volume_spec, for zone a, with a mount flag and a secret. xfs grows while it is mounted on any machine.
xfs_volume_spec() {
  volume_spec "$1" a | sed '/mount_flags/d; s/"ext4"/"xfs"\n  mount_flags = ["nodiratime"]/'
  echo 'secrets { key = "value" }'
}

# Creates or updates the volume whose specification is on standard input.
apply_volume() { nomad volume create - >/dev/null; }

create_volume() { volume_spec "$@" | apply_volume; }

# Prints the EBS volume behind a Nomad volume.
volume_of() { query 'volumes?type=csi' ".[] | select(.ID == \"$1\") | .ExternalID"; }

# start_writer NAME [VOLUME]: the volume's default is NAME.
start_writer() { run_job "$E2E/nomad/writer.nomad.hcl" -var "name=$1" -var "volume=${2:-$1}"; }

# start_changed_writer NAME SED-SCRIPT: like start_writer, with the job changed by the script.
start_changed_writer() {
  sed "$2" "$E2E/nomad/writer.nomad.hcl" >"$RIG/changed.nomad.hcl"
  run_job "$RIG/changed.nomad.hcl" -var "name=$1" -var "volume=$1"
}

# Like start_writer, with a disconnect block that keeps the allocation for an hour.
start_patient_writer() {
  start_changed_writer "$1" 's/^  group "writer" {/&\n    disconnect {\n      lost_after = "1h"\n      replace = false\n    }/'
}

# allocation NAME FIELD: prints that field of the workload's running allocation.
allocation() {
  query allocations "map(select(.DesiredStatus == \"run\" and .ClientStatus == \"running\")
    | select(.JobID == \"$1\" or .Name == \"$1\")) | .[0].$2 // error(\"$1 is not running\")"
}

machine_of() { allocation "$1" NodeName | sed 's/^node-//'; }

# Changes whenever the workload is replaced.
incarnation() { allocation "$1" ID; }

# Stops the workload's allocation, and waits until the next one writes.
replace_allocation() {
  local old
  old=$(incarnation "$1")
  nomad alloc stop -detach "$old" >/dev/null
  eventually differs "$old" incarnation "$1"
  checkpoint "$1" >/dev/null
}

in_workload() {
  local id
  id=$(allocation "$1" ID) && nomad alloc exec -i=false -t=false "$id" "${@:2}"
}

acknowledged_on() { cat "$RIG/machines/$1"/lib/nomad/alloc/*/*/tmp/acknowledged; }

# replica NAME N: prints the name of that workload of start_postgres.
replica() { echo "$1.postgres[$2]"; }

# Prints the allocation's name, for a workload of start_postgres that may be named as its job.
replica_name() { if [[ $1 == *']' ]]; then echo "$1"; else replica "$1" 0; fi; }

# Prints the flag by which move names a workload.
naming() { echo "--alloc $(incarnation "$1")"; }

# launch_postgres NAME REPLICAS VOLUME...: replica N has the volumes NAME-VOLUME[N].
launch_postgres() {
  local n volume
  for ((n = 0; n < $2; n++)); do
    for volume in "${@:3}"; do create_volume "$1-${volume}[$n]" a; done
  done
  run_job "$E2E/nomad/postgres.nomad.hcl" -var "name=$1" -var "count=$2" \
    -var "volumes=$(jq -cn '$ARGS.positional' --args "${@:3}")"
}

# Prints the EBS volumes of a workload of start_postgres, in the order in which it was given them.
volumes_of() {
  local name volumes volume
  name=$(replica_name "$1")
  volumes=$(query "job/${name%.*}" '.TaskGroups[0].Tasks[0].Config.args[]') || return
  for volume in $volumes; do volume_of "${name%.*}-${volume}[${name##*[}"; done
}

postgres_sockets() { printf '%s\n' "$RIG"/machines/*/lib/nomad/alloc/*/postgres/tmp/"$(replica_name "$1")"/.s.PGSQL.5432; }

# The other client of zone a.
spare_for() { echo $((5 - $1)); }

# The node plugin stays, since the volumes need it to leave.
drain() { nomad node drain -enable -yes -detach -ignore-system "$(client_id "$1")" >/dev/null; }

# Prints what the stewards have logged, those on stopped machines included.
steward_log() { cat "$RIG"/machines/*/lib/nomad/alloc/*/alloc/logs/steward.stderr.* | tr -d '\0'; }

# Prints the series that match PATTERN, of the stewards that answer.
steward_series() {
  local address
  for address in $(query 'service/zonal-csi-steward?namespace=zonal-csi' '.[] | "\(.Address):\(.Port)"'); do
    curl --silent --max-time 2 "http://$address/metrics" || true
  done | { grep -E "^zonal_csi_steward_$1" || true; }
}

# A new leader runs each loop at once.
restart_steward() {
  nomad job restart -namespace zonal-csi -yes zonal-csi-steward >/dev/null
  eventually steward_is_ready
}

# What lib/backups.sh needs, for a workload of start_postgres that is named as its job.

schedule() { nomad var put -force -namespace zonal-csi "zonal-csi/volumes/default/$1-data" "snapshots=$2" >/dev/null 2>&1; }
unschedule() { nomad var purge -namespace zonal-csi "zonal-csi/volumes/default/$1-data" >/dev/null; }
naming_claims() { echo "--nomad-volume $1-data[0] --nomad-volume $1-wal[0]"; }
revive() { run_job "$E2E/nomad/postgres.nomad.hcl" -var "name=$1" -var count=1 -var 'volumes=["data", "wal"]'; }
is_silent() { mentions 'down|disconnected' client_status "$1"; }
# Nomad keeps nothing of a volume that has lost its id.
forget_replaced() { :; }

lose_claims() {
  nomad job stop -detach "$1" >/dev/null
  eventually nomad volume delete "$1-data[0]"
  eventually nomad volume delete "$1-wal[0]"
}

has_drill() {
  start_writer reader drill
  eventually in_workload reader test -d /data/postgres
}
