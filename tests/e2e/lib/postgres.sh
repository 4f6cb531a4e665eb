# shellcheck shell=bash
# PostgreSQL as a workload, a client for each server, and assertions on what the clients record.
# Each suite supplies `launch_postgres`, `replica`, `volumes_of`, and `postgres_sockets WORKLOAD` for where
# its server may be listening. Times are in seconds since 1970, with a fraction.

# A longer gap between commits is an outage. A busy disk can hold up a commit for a second or two.
OUTAGE_SECONDS=${OUTAGE_SECONDS:-3}
# A client sees each end of an outage up to one try away, so two that follow each other can seem to overlap.
OVERLAP_SECONDS=${OVERLAP_SECONDS:-0.5}

# Where PostgreSQL is unpacked, if the rig that is being started needs it.
POSTGRES_PACKAGES=

# get_postgres_for SCENARIO...: a rig has no network, so this is decided before it starts.
get_postgres_for() {
  local name
  for name in "$@"; do
    if grep -qw start_postgres "$E2E/$SUITE/scenarios/$name.sh"; then
      POSTGRES_PACKAGES=$XDG_CACHE_HOME/zonal-csi/postgresql-deb
      "$REPO/tests/tools/get" postgresql
      return
    fi
  done
}

# Makes $RIG/postgres, which has all that ./postgres-server needs except busybox.
make_postgres_tree() {
  local tree=$RIG/postgres
  mkdir "$tree"
  (cd "$POSTGRES_PACKAGES" && cp -r --parents usr/lib/postgresql/*/bin/{initdb,pg_isready,postgres,psql} \
    usr/lib/postgresql/*/lib/{amcheck,dict_snowball,plpgsql}.so usr/share/postgresql "$tree")
  ldd "$tree"/usr/lib/postgresql/*/*/* | awk '/\(0x/ && $(NF - 1) ~ /^\// { print $(NF - 1) }' | sort -u |
    xargs cp --dereference --parents --target-directory "$tree"
  install -D "$E2E/lib/postgres-server" "$tree/usr/bin/postgres-server"
  ln -sr "$tree"/usr/lib/postgresql/*/bin/pg_isready "$tree/usr/bin/"
  ln -s "$tree"/usr/lib/postgresql/*/bin/psql "$RIG/bin/"
}

has_postgres() { [[ -d $RIG/postgres ]]; }

# start_postgres NAME [REPLICAS [VOLUME]...]: starts independent servers, and waits until they answer. Each has
# the volumes data and wal, and any that are named. They are in zone a, with only their volumes to keep them there.
start_postgres() {
  local n replicas=${2:-1}
  has_postgres || fail "this rig has no PostgreSQL; start one with --up, or for a scenario that says start_postgres" || return
  launch_postgres "$1" "$replicas" data wal "${@:3}"
  for ((n = 0; n < replicas; n++)); do eventually sql "$(replica "$1" "$n")" 'select from commits'; done
}

# sql WORKLOAD STATEMENT: runs it as one transaction, on whichever machine the server is now.
sql() {
  local socket
  while read -r socket; do
    # A socket's whole path is too long to connect to. A server that was killed leaves its socket behind.
    [[ -S $socket ]] && timeout 10 env --ignore-environment --chdir "${socket%/*}" "$RIG/bin/psql" --no-psqlrc --quiet \
      --tuples-only --no-align --command "$2" 'host=/proc/self/cwd user=postgres connect_timeout=2' </dev/null && return
  done < <(postgres_sockets "$1")
  fail "no server of $1 did: $2"
}

# Prints "NUMBER TIME" for each commit that the workload's client has had acknowledged.
commits_of() { cat "$RIG/clients/$1"; }

commit_count() { wc -l <"$RIG/clients/$1"; }

# start_client WORKLOAD: inserts rows until the scenario's shell ends or the cluster is reset, and waits for the first.
start_client() {
  [[ ! -e $RIG/clients/$1 ]] || fail "$1 has had a client already" || return
  mkdir -p "$RIG/clients"
  : >"$RIG/clients/$1"
  run_client "$1" </dev/null >>"$RIG/clients/$1" 2>>"$RIG/logs/clients.log" &
  # So that a bare `wait` does not wait for it.
  disown
  eventually exceeds 0 commit_count "$1"
}

# No number is tried twice, so a later insert cannot make up for a lost one.
run_client() {
  local n=0
  while [[ -e /proc/$$ && $RIG/clients/$1 -ef /dev/stdout ]]; do
    n=$((n + 1))
    if sql "$1" "insert into commits values ($n)" >&2; then echo "$n $EPOCHREALTIME"; fi
    sleep 0.18
  done
}

forget_clients() { rm -rf "$RIG/clients"; }

clients_report() {
  [[ -d $RIG/clients ]] || return 0
  echo "== PostgreSQL's clients, at $EPOCHREALTIME"
  tail -n 4 "$RIG"/clients/* "$RIG/logs/clients.log"
}

# has_every_commit WORKLOAD: waits for its client to have a new commit acknowledged. The table must then have
# every one that ever was.
has_every_commit() {
  local count numbers missing
  count=$(commit_count "$1") && eventually exceeds "$count" commit_count "$1" || return
  numbers=$(commits_of "$1" | cut -d ' ' -f 1)
  eventually sql "$1" 'select n from commits' || return
  missing=$(comm -23 <(sort <<<"$numbers") <(sort <<<"$EVENTUAL_OUTPUT") | sort -n | xargs)
  [[ -z $missing ]] || fail "$1 has lost these acknowledged commits: $missing"
}

# longest_outage WORKLOAD [SINCE]: prints "START END" of the longest gap between commits that ended after that time.
longest_outage() {
  commits_of "$1" | awk -v since="${2:-0}" '
    NR > 1 && $2 > since && $2 - last > longest { longest = $2 - last; gap = last " " $2 }
    { last = $2 }
    END { if (gap) print gap; else exit 1 }' || fail "$1 has too few commits to have a gap"
}

# outages WORKLOAD: prints "START END" of each. One that is not over ends now.
outages() {
  { commits_of "$1" && echo "now $EPOCHREALTIME"; } |
    awk -v least="$OUTAGE_SECONDS" 'NR > 1 && $2 - last > least { print last, $2 } { last = $2 }'
}

# never_two_down WORKLOAD...: no two of them have had an outage at the same time.
never_two_down() {
  local name all='' overlaps
  for name in "$@"; do all+=$(outages "$name" | sed "s/\$/ $name/")$'\n' || return; done
  overlaps=$(sort -n <<<"$all" | awk -v allowed="$OVERLAP_SECONDS" 'NF {
    both = ($2 < end ? $2 : end) - $1
    if (both > allowed) printf "%s and %s were both down for %.1fs from %s\n", name, $3, both, $1
    if ($2 > end) { end = $2; name = $3 }
  }')
  [[ -z $overlaps ]] || fail "$overlaps"
}

server_log() { sql "$1" "select pg_read_file('/data/server.log')"; }

# restart_times WORKLOAD: prints "STOPPED STARTED", which are when the last server logged that it had shut down,
# and when the process of the one that runs now began. Fails unless that shutdown was clean.
restart_times() {
  server_log "$1" | awk '
    /database system is shut down$/ { stopped = $1 }
    /^[0-9.]+ process started$/ { times = stopped ? stopped " " $1 : ""; stopped = ""; was_clean = 0 }
    /database system was shut down at / { was_clean = 1 }
    END { if (times && was_clean) print times; else exit 1 }' || fail "the server of $1 does not follow a clean shutdown"
}

# seconds_between START END
seconds_between() { awk -v start="$1" -v end="$2" 'BEGIN { printf "%.1f\n", end - start }'; }
