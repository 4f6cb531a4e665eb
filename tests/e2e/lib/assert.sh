# shellcheck shell=bash
# Assertions. A scenario runs under `set -e`, so the first that fails ends it.

# How many seconds `eventually` waits. Far beyond need: only a failing test waits it out.
PATIENCE=${PATIENCE:-300}

step() { printf '    %4ds  %s\n' "$SECONDS" "$*"; }

fail() {
  echo "FAILED: $*" >&2
  return 1
}

# eventually COMMAND...: retries until COMMAND succeeds, and leaves what it printed in EVENTUAL_OUTPUT.
# Bash suspends `set -e` inside it, so a function passed here must join its steps with &&.
eventually() {
  local deadline=$((SECONDS + PATIENCE)) tries=0
  until EVENTUAL_OUTPUT=$("$@" 2>&1); do
    ((SECONDS < deadline)) || fail "still not so after ${PATIENCE}s: $*"$'\n'"$EVENTUAL_OUTPUT" || return
    if ((++tries < 4)); then sleep 0.2; else sleep 1; fi
  done
}

# prints EXPECTED COMMAND...: COMMAND succeeds and prints exactly EXPECTED.
prints() {
  local expected=$1 actual
  shift
  actual=$("$@") || fail "$*" || return
  [[ $actual == "$expected" ]] || fail "$* printed '$actual', not '$expected'"
}

# mentions PATTERN COMMAND...: what COMMAND prints matches the extended regular expression.
mentions() {
  local pattern=$1 actual
  shift
  actual=$("$@" 2>&1) || true
  grep -qE -- "$pattern" <<<"$actual" || fail "$* did not mention '$pattern':"$'\n'"$actual"
}

# exceeds LEAST COMMAND...: COMMAND prints a number above LEAST.
exceeds() {
  local least=$1 actual
  shift
  actual=$("$@") || fail "$*" || return
  [[ $actual =~ ^[0-9]+$ ]] || fail "$* printed '$actual', not a number" || return
  ((actual > least)) || fail "$* printed $actual, not more than $least"
}

# differs UNWANTED COMMAND...: COMMAND prints something, and it is not UNWANTED.
differs() {
  local unwanted=$1 actual
  shift
  actual=$("$@") || fail "$*" || return
  [[ -n $actual && $actual != "$unwanted" ]] || fail "$* still printed '$actual'"
}
