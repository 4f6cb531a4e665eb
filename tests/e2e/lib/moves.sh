# shellcheck shell=bash
# The commands that move volumes, and assertions on what they leave.

# operate COMMAND ARGUMENT...: runs a command such as move with the same bound on the read lag as the driver.
# All that it prints is then in $RIG/said.
operate() {
  local lag=(--max-read-lag 2s) status=0
  if "$(<"$RIG/has-default-timing")"; then lag=(); fi
  zonal-csi "$@" "${lag[@]}" >"$RIG/said" 2>&1 || status=$?
  { echo "== $*" && cat "$RIG/said"; } >>"$RIG/logs/moves.log"
  return $status
}

said() { cat "$RIG/said"; }

# succeeds COMMAND ARGUMENT...
succeeds() { operate "$@" || fail "$*"$'\n'"$(said)"; }

# is_refused PATTERN COMMAND ARGUMENT...: it fails, and says why.
is_refused() {
  if operate "${@:2}"; then fail "${*:2} succeeded"$'\n'"$(said)" || return; fi
  mentions "$1" said
}

# kill_when_tagged VOLUME TAG COMMAND ARGUMENT...: kills the command once it has given the volume that tag.
kill_when_tagged() {
  zonal-csi "$3" --max-read-lag 2s "${@:4}" >>"$RIG/logs/moves.log" 2>&1 &
  local command=$!
  eventually has_tag "$1" "$2"
  kill -KILL "$command"
  wait "$command" 2>/dev/null || true
}

has_tag() { prints true volume "$1" ".tags | has(\"zonal.ebs.csi/$2\")"; }

# Runs the commands that the last move printed for finishing it by hand.
finish_by_hand() {
  local commands
  commands=$(sed '1,/^Or point .* by hand/d' "$RIG/said")
  [[ -n $commands ]] || fail "no commands were printed: $(said)" || return
  sh -ec "$commands" >>"$RIG/logs/moves.log" 2>&1 || fail "$commands"$'\n'"$(tail -n 5 "$RIG/logs/moves.log")"
}

# are_in ZONE WORKLOAD: every volume of that workload of start_postgres is in the zone.
are_in() {
  local id ids
  ids=$(volumes_of "$2") || return
  for id in $ids; do prints "$1" zone_of "$id" || return; done
}

no_move_is_left() {
  prints '' region '.snapshots[].id, (.volumes[].tags | keys[] | select(test("^zonal.ebs.csi/(moving|move-group|mover-|unfinished)")))'
}

# Deletes the sources of all moves, and checks that there were COUNT.
prune_sources() {
  succeeds prune --older-than 0s --delete
  prints "$1" grep -c ': deleted$' "$RIG/said"
}
