# shellcheck shell=bash
# What scenarios say to Nomad. A workload is named as its allocation (redis.redis[1]), or as its job if
# that has one allocation. Clients are given by their machine's number.

# query PATH FILTER: reads /v1/PATH.
query() { curl --silent --show-error --fail --globoff --max-time 30 "http://127.0.0.1:4646/v1/$1" | jq -r "$2"; }

client_id() { query nodes ".[] | select(.Name == \"node-$1\") | .ID"; }

# run_job FILE [-var NAME=VALUE]...
run_job() {
  nomad job run -output "${@:2}" "$1" | jq --arg binary "$RIG/bin/zonal-csi" --from-file "$E2E/nomad/overlay.jq" |
    mentions "Evaluation ID" nomad job run -detach -json -
}

# volume_spec ID [ZONE LETTER]: prints the shipped example, with a topology if a zone is given.
volume_spec() {
  local example=volume${2:+-in-zone}.hcl
  sed -E "s/\"(scratch|redis\[0\])\"/\"$1\"/; s/us-east-1a/us-east-1${2:-}/; s/10GiB/1GiB/" "$REPO/nomad/examples/$example"
}

# Creates or updates the volume whose specification is on standard input.
apply_volume() { nomad volume create - >/dev/null; }

create_volume() { volume_spec "$@" | apply_volume; }

# Prints the EBS volume behind a Nomad volume.
volume_of() { query 'volumes?type=csi' ".[] | select(.ID == \"$1\") | .ExternalID"; }

# start_writer NAME [VOLUME]: the volume's default is NAME.
start_writer() { run_job "$E2E/nomad/writer.nomad.hcl" -var "name=$1" -var "volume=${2:-$1}"; }

# allocation NAME FIELD: prints that field of the workload's running allocation.
allocation() {
  query allocations "map(select(.DesiredStatus == \"run\" and .ClientStatus == \"running\")
    | select(.JobID == \"$1\" or .Name == \"$1\")) | .[0].$2 // error(\"$1 is not running\")"
}

machine_of() { allocation "$1" NodeName | sed 's/^node-//'; }

# Changes whenever the workload is replaced.
incarnation() { allocation "$1" ID; }

in_workload() {
  local id
  id=$(allocation "$1" ID) && nomad alloc exec -i=false -t=false "$id" "${@:2}"
}

# The other client of zone a.
spare_for() { echo $((5 - $1)); }

# The node plugin stays, since the volumes need it to leave.
drain() { nomad node drain -enable -yes -detach -ignore-system "$(client_id "$1")" >/dev/null; }
