# shellcheck shell=bash
# The command line of a suite. Its `run` sources this, defines what follows, and calls suite_main.
#
#   SUITE, ZONES, TOOLS, SHORT   its name, a zone letter per machine, its programs, and the scenarios for CI
#   cluster_prepare              work that needs the network, done before the rig exists
#   cluster_start                starts the orchestrator and installs the driver
#   cluster_reset                deletes all that a scenario made, and undoes what it did
#   cluster_report               prints what helps to explain a failure

E2E=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
REPO=$(cd "$E2E/../.." && pwd)
export XDG_CACHE_HOME=${XDG_CACHE_HOME:-$HOME/.cache}
export PATH=$PATH:$XDG_CACHE_HOME/zonal-csi/bin:/usr/sbin:/sbin

# shellcheck source=tests/e2e/lib/assert.sh
source "$E2E/lib/assert.sh"
# shellcheck source=tests/e2e/lib/rig.sh
source "$E2E/lib/rig.sh"
# shellcheck source=tests/e2e/lib/machine.sh
source "$E2E/lib/machine.sh"
# shellcheck source=tests/e2e/lib/region.sh
source "$E2E/lib/region.sh"
# shellcheck source=tests/e2e/lib/workload.sh
source "$E2E/lib/workload.sh"
# shellcheck source=tests/e2e/lib/postgres.sh
source "$E2E/lib/postgres.sh"
# shellcheck source=tests/e2e/lib/explain.sh
source "$E2E/lib/explain.sh"
# shellcheck source=tests/e2e/lib/moves.sh
source "$E2E/lib/moves.sh"
# shellcheck source=tests/e2e/lib/evacuation.sh
source "$E2E/lib/evacuation.sh"
# shellcheck source=tests/e2e/lib/growth.sh
source "$E2E/lib/growth.sh"
# shellcheck source=tests/e2e/lib/backups.sh
source "$E2E/lib/backups.sh"

usage() {
  cat <<END
usage: $0 [--short | SCENARIO...]     start a rig, run scenarios (default: all), take it down
       $0 --tools                     install the suite's programs, and start nothing
       $0 --up                        start a rig, leave it running, and print its folder
       $0 --rig DIR [SCENARIO...]     run scenarios on that rig
       $0 --rig DIR --exec COMMAND... run a program or one of the suite's helpers in it
       $0 --rig DIR --down            take it down

The driver is \$ZONAL_CSI (default: target/debug/zonal-csi). --short runs: ${SHORT[*]}. Scenarios:
END
  local name
  for name in $(all_scenarios); do
    printf '  %-18s %s\n' "$name" "$(sed -n '2s/^# //p' "$E2E/$SUITE/scenarios/$name.sh")"
  done
}

all_scenarios() { basename -s .sh "$E2E/$SUITE"/scenarios/*.sh; }

# Runs one of the suite's functions in the rig. In the background, so that a signal is handled at once.
inside() {
  env --default-signal=INT nsenter --target "$(<"$RIG/pid")" --all --wd="$RIG" \
    "$E2E/$SUITE/run" --inside "$RIG" "$@" <&0 &
  wait $!
}

play() {
  # shellcheck source=/dev/null
  source "$E2E/$SUITE/scenarios/$1.sh"
}

# Every scenario ends by deleting everything, and fails if that leaves a trace.
tidy() {
  sandbox clear >/dev/null
  cluster_reset
  eventually nothing_is_left
  step "deleted everything: no volume, mount or loop device is left"
}

run_scenarios() {
  local name started ok passed=0 failed=0
  for name in "$@"; do
    echo "--- $SUITE: $name"
    started=$SECONDS ok=true
    inside play "$name" && inside tidy || ok=false
    if $ok; then
      passed=$((passed + 1))
      echo "ok   $name ($((SECONDS - started))s)"
    else
      failed=$((failed + 1))
      inside report || true
      echo "FAIL $name ($((SECONDS - started))s)"
      inside tidy || break
    fi
  done
  # What a broken rig kept from running has not passed either.
  echo "$passed passed, $(($# - passed)) failed"
  ((failed == 0))
}

report() {
  set +e
  cluster_report
  clients_report
  echo "== the sandbox's volumes"
  region .volumes
}

start() {
  region_start
  cluster_start
}

bring_up() {
  RIG=$(mktemp -d --tmpdir "zonal-$SUITE.XXXXXX")
  trap rig_down EXIT
  trap 'exit 130' INT TERM HUP
  echo "--- $SUITE: starting a rig in $RIG"
  rig_up
  if ! inside start; then
    inside report || true
    if [[ $1 == up ]]; then trap - EXIT && echo "The rig is left in $RIG for you to look at."; fi
    echo "0 passed, 1 failed"
    exit 1
  fi
}

get_tools() { "$REPO/tests/tools/get" "${RIG_TOOLS[@]}" "${TOOLS[@]}"; }

become_root() {
  ((EUID == 0)) || exec sudo env PATH="$PATH" XDG_CACHE_HOME="$XDG_CACHE_HOME" ZONAL_CSI="$ZONAL_CSI" \
    DEFAULT_TIMING="${DEFAULT_TIMING:-}" "$0" "$@"
}

suite_main() {
  if [[ ${1:-} == --inside ]]; then
    RIG=$2
    rig_environment
    "${@:3}"
    return
  fi

  local arguments=("$@") action=run scenarios=() name
  RIG='' ZONAL_CSI=$(realpath -m "${ZONAL_CSI:-$REPO/target/debug/zonal-csi}")
  while (($#)); do
    case $1 in
      --short) scenarios+=("${SHORT[@]}") ;;
      --up | --down) action=${1#--} ;;
      --rig) RIG=$(realpath "${2:?--rig needs a folder}") && shift ;;
      --exec) action="exec" && shift && break ;;
      --tools) get_tools; exit ;;
      -h | --help) usage && exit ;;
      *) scenarios+=("$1") ;;
    esac
    shift
  done
  ((${#scenarios[@]})) || mapfile -t scenarios < <(all_scenarios)
  for name in "${scenarios[@]}"; do
    [[ -f $E2E/$SUITE/scenarios/$name.sh ]] || { echo "no scenario or option '$name'" && usage && exit 2; } >&2
  done

  if [[ -n $RIG || $action == down || $action == exec ]]; then
    [[ -f $RIG/pid ]] || fail "name a folder that --up printed, with --rig"
  else
    [[ -x $ZONAL_CSI ]] || fail "no driver at $ZONAL_CSI; run cargo build, or set ZONAL_CSI"
    get_tools
    get_postgres_for "${scenarios[@]}"
  fi
  become_root "${arguments[@]}"

  [[ -n $RIG ]] || bring_up "$action"
  case $action in
    run) run_scenarios "${scenarios[@]}" </dev/null ;;
    up) trap - EXIT && echo "The rig is up. Use it with: $0 --rig $RIG" ;;
    exec) inside "$@" ;;
    down) rig_down ;;
  esac
}
