# shellcheck shell=bash
# Nomad: a server in the rig, and a client on each machine.

AGENT_CONFIG=$E2E/nomad/config/agent.hcl

cluster_prepare() { :; }

# Boots machine N and joins it to the cluster, for the first time or after machine_stop.
node_start() {
  local n=$1
  machine_start "$n"
  on_machine "$n" cp -a "$RIG/workload" /run/workload
  # No credentials or endpoints of the rig's may reach a task through the agent's environment.
  machine_daemon "$n" nomad env -i PATH="$PATH" nomad agent -client -config "$AGENT_CONFIG" \
    -data-dir /var/lib/nomad -bind "$(machine_address "$n")" -servers "$RIG_ADDRESS" -meta "zone=$(machine_zone "$n")"
}

clients_are_ready() {
  prints "${#ZONES[@]}" query nodes 'map(select(.Status == "ready" and .Drivers.exec.Healthy)) | length'
}

# install_plugin [-var NAME=VALUE]...: runs the two shipped jobs.
# shellcheck disable=SC2120 # scenarios pass variables
install_plugin() {
  run_job "$REPO/nomad/controller.nomad.hcl" -var cluster_id=e2e "$@"
  run_job "$REPO/nomad/node.nomad.hcl" "$@"
}

# plugin_is_healthy ID CONTROLLERS NODES
plugin_is_healthy() { prints "$2 $3" query "plugin/csi/$1" '"\(.ControllersHealthy) \(.NodesHealthy)"'; }

# The plugin's counts lag, so this also waits for any controller that a drain has set moving.
driver_is_ready() {
  prints 'run running run running' query job/zonal-csi-controller/allocations '
    map(select(.ClientStatus | IN("pending", "running"))
      | if .DesiredTransition.Migrate then "moving" else .DesiredStatus, .ClientStatus end) | join(" ")' &&
    plugin_is_healthy zonal-csi 2 "${#ZONES[@]}"
}

cluster_start() {
  local n
  printf 'advertise {\n  http = "%s"\n  rpc = "%s"\n  serf = "%s"\n}\n' "$RIG_ADDRESS"{,,} >"$RIG/advertise.hcl"
  daemon nomad-server nomad agent -server -bootstrap-expect 1 -config "$AGENT_CONFIG" -config "$RIG/advertise.hcl" \
    -config "$E2E/nomad/config/server.hcl" -data-dir "$RIG/server" -node server
  for n in $(machines); do node_start "$n"; done
  eventually clients_are_ready
  step "the clients are ready"
  install_plugin
  eventually driver_is_ready
  step "the plugin is healthy"
}

cluster_reset() {
  local n id
  for n in $(machines); do
    if machine_is_up "$n"; then
      machine_reconnect "$n"
    else
      sandbox instance start "$(machine_instance "$n")" >/dev/null
      node_start "$n"
    fi
    nomad node drain -disable "$(client_id "$n")" >/dev/null
  done
  for id in $(query jobs '.[] | select(.Stop | not) | .ID | select(startswith("zonal-csi") | not)'); do
    nomad job stop -detach "$id" >/dev/null
  done
  eventually driver_is_ready
  query 'volumes?type=csi' '.[].ID' | while read -r id; do eventually nomad volume delete "$id"; done
  for id in $(query jobs '.[].ID | select(IN("zonal-csi-controller", "zonal-csi-node") | not)'); do
    nomad job stop -detach -purge "$id" >/dev/null
  done
}

cluster_report() {
  query allocations '.[] | "\(.Name) \(.NodeName) \(.DesiredStatus) \(.ClientStatus)",
    ((.TaskStates // {})[].Events[-4:][] | "    \(.Type): \(.DisplayMessage)")'
  nomad volume status -type csi
  nomad plugin status -type csi
  tail -n 10 "$RIG"/machines/*/lib/nomad/alloc/*/alloc/logs/{controller,node}.std* | cut -c1-400
  tail -n 10 "$RIG"/logs/{sandbox,*nomad*}.log | cut -c1-400
}
