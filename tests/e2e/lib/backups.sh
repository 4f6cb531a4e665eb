# shellcheck shell=bash
# Sets of snapshots, and what PostgreSQL must be like after it has gone back to one. Each suite supplies `schedule
# WORKLOAD TEXT`, `unschedule WORKLOAD`, `naming_claims WORKLOAD`, `lose_claims WORKLOAD`, `revive WORKLOAD`, `has_drill`,
# `forget_replaced` and `is_silent N`.

# sets FILTER: applies a jq filter to the region's complete sets, with the newest first.
sets() { zonal-csi snapshots --output json | jq -r ".sets | map(select(.state == \"complete\")) | $1"; }

# set_after TIME: prints the id of the first complete set of two volumes that was taken after that time.
set_after() {
  sets "map(select((.volumes | length) == 2 and (.taken | sub(\"\\\\.[0-9]*\"; \"\") | fromdate) > $1)) | last.id // error(\"no set yet\")"
}

taken_at() { sets ".[] | select(.id == \"$1\") | .taken"; }

make_orders() { sql "$1" 'create extension amcheck; create table orders as select n from generate_series(1, 1000) n'; }

has_orders() { prints 1000 sql "$1" 'select count(*) from orders'; }

# Reading a page verifies its checksum, and amcheck compares every table with its indexes.
passes_its_own_checks() {
  prints 0 sql "$1" "select count(*) from pg_class, verify_heapam(pg_class.oid) where relkind = 'r'" &&
    sql "$1" "select bt_index_check(oid, true) from pg_class where relkind = 'i'" >/dev/null
}

# is_as_of WORKLOAD TIME: it has every commit that was acknowledged before that time, and takes new ones.
is_as_of() {
  local before missing
  before=$(commits_of "$1" | awk -v time="$(date --date "$2" +%s)" '$2 < time { print $1 }')
  [[ -n $before ]] || fail "$1 had no commit before $2" || return
  eventually sql "$1" 'select n from commits' || return
  missing=$(comm -23 <(sort <<<"$before") <(sort <<<"$EVENTUAL_OUTPUT") | xargs)
  [[ -z $missing ]] || fail "$1 lacks these commits from before $2: $missing" || return
  eventually exceeds "$(commit_count "$1")" commit_count "$1" && eventually has_orders "$1" && eventually passes_its_own_checks "$1"
}

# kill_when_it_says PATTERN COMMAND ARGUMENT...
kill_when_it_says() {
  zonal-csi "$2" --max-read-lag 2s "${@:3}" >"$RIG/said" 2>&1 &
  local command=$!
  until grep -qE "$1" "$RIG/said"; do
    kill -0 "$command" || fail "${*:2} ended"$'\n'"$(said)" || return
    sleep 0.1
  done
  kill -KILL "$command"
  wait "$command" 2>/dev/null || true
}

# Runs the command that the last one printed after PREFIX.
run_advice() {
  local advice
  advice=$(sed -n "s/.*$1//p" "$RIG/said" | head -n 1)
  [[ -n $advice ]] || fail "nothing follows '$1' in: $(said)" || return
  sh -c "$advice" >"$RIG/said" 2>&1 || fail "$advice"$'\n'"$(said)"
}

is_set_aside() { has_tag "$1" replaced-in && has_tag "$1" moved-to; }

# Deletes every set of the region with the commands that prune prints, and then every volume that is detached and replaced.
delete_backups() {
  local id
  eventually prints 0 sets 'map(select(.age_seconds < 3)) | length'
  succeeds prune
  grep ' zonal-csi snapshots delete ' "$RIG/said" | sh -e >/dev/null
  for id in $(region '.volumes[] | select(.tags["zonal.ebs.csi/replaced-in"]) | .id'); do
    sandbox_ec2 Action=DetachVolume "VolumeId=$id" 2>/dev/null || true
    eventually sandbox_ec2 Action=DeleteVolume "VolumeId=$id"
  done
  forget_replaced
}

# comes_back_from_a_dropped_table WORKLOAD
comes_back_from_a_dropped_table() {
  local db=$1 made set time old name claims id
  make_orders "$db"
  made=$EPOCHSECONDS
  schedule "$db" 'every=1m, last=20'
  eventually set_after "$made"
  set=$EVENTUAL_OUTPUT time=$(taken_at "$EVENTUAL_OUTPUT")
  sql "$db" 'drop table orders'
  step "one volume's schedule has taken $set of both, and then the table was dropped"

  old=$(volumes_of "$db" | xargs)
  read -ra name <<<"$(naming "$db")"
  read -ra claims <<<"$(naming_claims "$db")"
  succeeds restore "${name[@]}" --at "$time" --dry-run
  mentions "is to be restored in us-east-1a from $set .* loses up to" said
  prints 2 volume_count
  kill_when_it_says 'waiting for (pod|the allocation)' restore "${name[@]}" --at "$time"
  mentions '"restoring"' sh -c "zonal-csi explain ${claims[*]:0:2} --output json || true"
  zonal-csi restore --max-read-lag 2s "${name[@]}" --at "$time" >>"$RIG/logs/moves.log" 2>&1 &
  succeeds restore "${name[@]}" --at "$time"
  wait $!
  is_as_of "$db" "$time"
  prints 4 volume_count
  for id in $old; do is_set_aside "$id" && finds replaced "$id"; done
  step "a restore was killed, two commands at once finished it, and the table is back"

  run_advice 'To undo it: '
  prints "$old" xargs <<<"$(volumes_of "$db")"
  eventually mentions 'relation "orders" does not exist' has_orders "$db"
  passes_its_own_checks "$db"
  step "the undo that it printed has brought back the old volumes"

  lose_claims "$db"
  succeeds restore "${claims[@]}" --snapshot "$set" --to us-east-1b
  revive "$db"
  is_as_of "$db" "$time"
  are_in us-east-1b "$db"
  eventually set_after "$EPOCHSECONDS"
  eventually mentions ^zonal_csi steward_series snapshot_interval_seconds
  unschedule "$db"
  step "its claims were deleted, and have come back in zone b, where their schedule goes on"

  succeeds restore "${claims[@]:0:2}" --snapshot "$set" --as drill
  succeeds restore "${claims[@]:0:2}" --snapshot "$set" --as drill
  mentions 'has been restored from .* already' said
  prints 5 volume_count
  has_drill
  step "a drill beside it has the data, and running that again made nothing"
  eventually prints '' steward_series snapshot_interval_seconds
  delete_backups
}

# Its machines die, and every call about it hangs, or with OUTAGE=fail, fails.
lose_zone_a() {
  local n hang=(--hang)
  [[ ${OUTAGE:-} != fail ]] || hang=()
  sandbox hazard zone-lost us-east-1a "${hang[@]}" >/dev/null
  for n in $(machines); do [[ $(machine_zone "$n") != us-east-1a ]] || machine_stop "$n"; done
  for n in $(machines); do machine_is_up "$n" || eventually is_silent "$n"; done
}

# comes_back_from_a_lost_zone WORKLOAD: a writer without snapshots must be running in zone a too.
comes_back_from_a_lost_zone() {
  local db=$1 name claims time old began status=0 id n
  make_orders "$db"
  read -ra name <<<"$(naming "$db")"
  succeeds snapshots take "${name[@]}"
  time=$(sets '.[0].taken') old=$(volumes_of "$db")
  operate recover --zone us-east-1a --yes || status=$?
  prints 3 echo "$status"
  mentions 'is left as it is, because its node node-. still reports' said
  sh -c "$(grep '^  zonal-csi evacuate ' "$RIG/said") --dry-run" >>"$RIG/logs/moves.log" 2>&1
  step "while the zone's nodes report, recover leaves it alone and points to evacuate"

  lose_zone_a
  read -ra claims <<<"$(naming_claims "$db")"
  finds zone-lost "${claims[@]:0:2}"
  mentions 'is to be restored in' sh -c "$(printed_fix zone-lost recover) || true"
  is_refused 'nothing was changed; .* add --yes' recover --zone us-east-1a
  mentions 'loses up to [0-9]+[sm] of writes' said
  mentions 'cannot be restored: it has no snapshot' said
  mentions 'old writers in us-east-1a may still be alive' said
  prints 3 volume_count
  step "zone a is lost, and without consent recover only shows its plan"

  began=$EPOCHREALTIME status=0
  operate recover --zone us-east-1a --yes || status=$?
  prints 3 echo "$status" || fail "$(said)"
  is_as_of "$db" "$time"
  step "it wrote again $(seconds_between "$began" "$(longest_outage "$db" "$began" | cut -d ' ' -f 2)") s after the command began"

  sandbox clear >/dev/null
  for n in $(machines); do machine_is_up "$n" || node_start "$n"; done
  for id in $old; do eventually is_set_aside "$id"; done
  is_as_of "$db" "$time"
  for id in $old; do
    sandbox_ec2 Action=DetachVolume "VolumeId=$id" 2>/dev/null || true
    eventually succeeds prune "$id" --delete
  done
  step "the zone is back, the steward has tagged the old volumes, and prune has deleted them"
  delete_backups
}
