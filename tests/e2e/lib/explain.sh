# shellcheck shell=bash
# Assertions on what `explain` finds, and the commands that it prints.

EXPLAIN=(zonal-csi explain)

# finds CODE ARGUMENT...: `explain` reports that problem, and calls nothing ok about a workload that is not running.
finds() {
  local status=0
  "${EXPLAIN[@]}" "${@:2}" --output json >"$RIG/explained.json" || status=$?
  if ((status != 3)) || ! jq -e --arg code "$1" '
    any(.. | objects; .code == $code and .severity == "problem")
    and all(.workloads[]? | select(.is_running | not) | .. | objects; .severity != "ok")' "$RIG/explained.json" >/dev/null; then
    fail "explain ${*:2} exited with $status, and did not find $1: $(jq -c . "$RIG/explained.json")"
  fi
}

# Prints the summaries of what was last found.
found() { jq -r '.. | .summary? // empty' "$RIG/explained.json"; }

# printed_fix CODE PATTERN: prints the commands that match PATTERN among the fixes of what was last found.
printed_fix() {
  jq -r --arg code "$1" '.. | objects | select(.code == $code).fixes[].command // empty' "$RIG/explained.json" |
    grep -E -- "$2" || fail "no fix of $1 matches '$2': $(jq -c . "$RIG/explained.json")"
}

# run_fix CODE PATTERN: runs those commands as printed.
run_fix() {
  local commands
  commands=$(printed_fix "$@") || return
  sh -ec "$commands" >>"$RIG/logs/fixes.log" 2>&1 || fail "$commands"$'\n'"$(tail -n 5 "$RIG/logs/fixes.log")"
}

# shows EXPECTED CODE PATTERN: those commands succeed, and what they print matches EXPECTED.
shows() {
  local commands output
  commands=$(printed_fix "${@:2}") && output=$(sh -ec "$commands" 2>&1) && mentions "$1" echo "$output"
}
