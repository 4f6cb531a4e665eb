# shellcheck shell=bash
# Machines: machine N stands for one of the sandbox's instances, and is called node-N. Each has its own
# processes, mounts, network and cgroups, so that agents and plugins use their standard paths and ports.
#
#   /var/lib, /var/log   its disk, which survives machine_stop
#   /run/instance        the instance's devices, for --device-root
#   127.0.0.1:1337       EC2 and STS
#   127.0.0.1:1338       the instance's metadata

machines() { seq "${#ZONES[@]}"; }
machine_address() { echo "10.240.0.1$1"; }
machine_zone() { machine_variable "$1" SANDBOX_ZONE; }
machine_is_up() { [[ -s $RIG/machines/$1/pid ]]; }

# Prints the sandbox's number for machine N's instance, which is N until the machine is replaced.
machine_slot() { cat "$RIG/machines/$1/slot" 2>/dev/null || echo "$1"; }

# Prints the value of VARIABLE in the environment that the sandbox gives machine N.
machine_variable() {
  # shellcheck source=/dev/null
  (source "$RIG/region/nodes/$(machine_slot "$1")/env" && echo "${!2}")
}

machine_instance() { machine_variable "$1" SANDBOX_INSTANCE_ID; }

# on_machine N COMMAND...
on_machine() { "$RIG/machines/$1/enter" "${@:2}"; }

# machine_daemon N NAME COMMAND...
machine_daemon() { daemon "node-$1-$2" "$RIG/machines/$1/enter" "${@:3}"; }

# Sends SIGNAL to the processes on machine N whose command line matches PATTERN. Fails if there is none.
machine_signal() {
  local n=$1 signal=$2 pattern=$3 pids
  mapfile -t pids < <(on_machine "$n" pgrep --full "$pattern")
  ((${#pids[@]})) && on_machine "$n" kill "-$signal" "${pids[@]}"
}

machine_start() {
  local n=$1 home=$RIG/machines/$1 pid
  mkdir -p "$home"/{lib,log}
  make_machine_cgroups "$n"
  start_init "$home/pid" "$E2E/lib/in-cgroups" "$home/cgroups" unshare --cgroup
  pid=$(<"$home/pid")
  printf '#!/bin/sh\nexec "%s" "%s" nsenter --target %s --all "$@"\n' \
    "$E2E/lib/in-cgroups" "$home/cgroups" "$pid" >"$home/enter"
  chmod +x "$home/enter"

  ip link add "node-$n" type veth peer name eth0 netns "$pid"
  ip link set "node-$n" master rig up
  on_machine "$n" "$E2E/lib/boot-machine" "node-$n" "$(machine_address "$n")" "$RIG_ADDRESS" \
    "$home" "$RIG/region/nodes/$(machine_slot "$n")"
  machine_daemon "$n" link socat TCP-LISTEN:1337,bind=127.0.0.1,fork,reuseaddr,nodelay "UNIX:$RIG/links/ec2"
  machine_daemon "$n" link socat TCP-LISTEN:1338,bind=127.0.0.1,fork,reuseaddr,nodelay \
    "UNIX:$RIG/links/metadata-$(machine_slot "$n")"
}

# Pulls the plug: no process of the machine gets to react.
machine_stop() {
  ip link delete "node-$1"
  stop_init "$RIG/machines/$1/pid"
  eventually remove_cgroups "/$1"
}

# Gives a stopped machine a new instance in its zone and an empty disk, as Auto Scaling would.
machine_replace() {
  local slot
  slot=$(($(machine_slot "$1") + ${#ZONES[@]}))
  ((slot < $(first_western_slot))) || fail "node-$1 has no spare instance left; start a new rig" || return
  machine_reseat "$1" "$slot"
}

# machine_reseat N SLOT: gives a stopped machine that instance, and an empty disk.
machine_reseat() {
  rm -rf --one-file-system "${RIG:?}/machines/$1/lib"
  echo "$2" >"$RIG/machines/$1/slot"
  share_metadata "$1"
}

# Cuts a running machine off from the cluster, and joins it again.
machine_disconnect() { ip link set "node-$1" down; }
machine_reconnect() { ip link set "node-$1" up; }

# $RIG/cgroups lists the rig's cgroup in each hierarchy. Version 1 lets it nest in the caller's own,
# and so under the caller's limits; version 2 gives controllers only to a cgroup with no processes.
make_rig_cgroups() {
  local controllers path
  if [[ -e /sys/fs/cgroup/cgroup.controllers ]]; then
    echo "/sys/fs/cgroup/${RIG##*/}"
  else
    while IFS=: read -r _ controllers path; do
      path=/sys/fs/cgroup/$(sed 's/^name=//; s/^$/unified/' <<<"$controllers")${path%/}
      [[ ! -d $path ]] || echo "$path/${RIG##*/}"
    done </proc/self/cgroup
  fi >"$RIG/cgroups"
  while read -r path; do make_cgroup "$path"; done <"$RIG/cgroups"
}

make_machine_cgroups() {
  local path
  sed "s|\$|/$1|" "$RIG/cgroups" >"$RIG/machines/$1/cgroups"
  while read -r path; do make_cgroup "$path"; done <"$RIG/machines/$1/cgroups"
}

make_cgroup() {
  local parent=${1%/*} setting
  mkdir -p "$1"
  if [[ -e /sys/fs/cgroup/cgroup.controllers ]]; then
    sed 's/[^ ]*/+&/g' "$parent/cgroup.controllers" >"$parent/cgroup.subtree_control"
  elif [[ -e $1/cpuset.cpus ]]; then
    for setting in cpuset.cpus cpuset.mems; do cat "$parent/$setting" >"$1/$setting"; done
  fi
}

# Removes the rig's cgroups at and below SUFFIX.
remove_cgroups() {
  local path
  while read -r path; do
    [[ ! -d $path$1 ]] || find "$path$1" -depth -type d -delete || return
  done <"$RIG/cgroups"
}

node_plugin_pid() { on_machine "$1" pgrep --full '^[^ ]*/zonal-csi node '; }

# Sends SIGNAL to machine N's node plugin, and waits for the orchestrator to start another.
restart_node_plugin() {
  local old
  old=$(node_plugin_pid "$1")
  on_machine "$1" kill "-$2" "$old"
  eventually differs "$old" node_plugin_pid "$1"
  eventually driver_is_ready
}

kill_controllers() {
  local n killed=0
  for n in $(machines); do
    if machine_signal "$n" KILL '^[^ ]*/zonal-csi controller '; then killed=$((killed + 1)); fi
  done
  ((killed == 2)) || fail "killed $killed controllers, not 2"
}
