# shellcheck shell=bash
# Nomad: a server in the rig, and a client on each machine.

AGENT_CONFIG=$E2E/nomad/config/agent.hcl
# shellcheck disable=SC2034 # helpers.sh reads it.
OVERLAY=$E2E/nomad/overlay.jq
MORE_CLIENT_CONFIG=

# Tasks run in a chroot, so there are no images to make, and a client needs nothing but its agent.
cluster_prepare() { :; }
prepare_client() { :; }

# The agents use mutual TLS and ACLs. The server's address is not in its certificate, as is usual.
make_credentials() {
  local role
  mkdir -p "$RIG/tls/trusted"
  (cd "$RIG/tls" && nomad tls ca create && for role in server client cli; do nomad tls cert create "-$role"; done) \
    >"$RIG/logs/credentials.log" 2>&1
  cp "$RIG/tls/nomad-agent-ca.pem" "$RIG/tls/trusted/ca.pem"
  for role in server client; do
    cat >"$RIG/tls/$role.hcl" <<END
tls {
  http                   = true
  rpc                    = true
  verify_server_hostname = true
  verify_https_client    = true
  ca_file                = "$RIG/tls/nomad-agent-ca.pem"
  cert_file              = "$RIG/tls/global-$role-nomad.pem"
  key_file               = "$RIG/tls/global-$role-nomad-key.pem"
}
END
  done
  cat >"$RIG/cluster.env" <<END
export NOMAD_ADDR=https://$RIG_ADDRESS:4646 NOMAD_TLS_SERVER_NAME=server.global.nomad NOMAD_CAPATH=$RIG/tls/trusted
export NOMAD_CLIENT_CERT=$RIG/tls/global-cli-nomad.pem NOMAD_CLIENT_KEY=$RIG/tls/global-cli-nomad-key.pem
export NOMAD_TOKEN=$(</proc/sys/kernel/random/uuid)
END
  rig_environment
}

bootstrap_acls() { nomad acl bootstrap - <<<"$NOMAD_TOKEN" >/dev/null; }

# Boots machine N and joins it to the cluster, for the first time or after machine_stop.
node_start() {
  local n=$1 tree=$RIG/machines/$1/lib/postgres-tree
  machine_start "$n"
  on_machine "$n" cp -a "$RIG/workload" /run/workload
  # On the machine's disk, so that Nomad links these files into each chroot and does not copy them.
  if has_postgres && [[ ! -d $tree ]]; then cp -al "$RIG/postgres" "$tree"; fi
  prepare_client "$n"
  # No credentials or endpoints of the rig's may reach a task through the agent's environment.
  machine_daemon "$n" nomad env -i PATH="$PATH" nomad agent -client -config "$AGENT_CONFIG" \
    -config "$RIG/tls/client.hcl" -data-dir /var/lib/nomad -bind "$(machine_address "$n")" -servers "$RIG_ADDRESS" \
    -meta "zone=$(machine_zone "$n")" ${MORE_CLIENT_CONFIG:+-config "$MORE_CLIENT_CONFIG"}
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

# Runs the set-up commands as the top of the job's file gives them.
install_steward() {
  (cd "$REPO/nomad" && sed -n 's/^# \(nomad \(namespace\|acl\) .*\)/\1/p' steward.nomad.hcl | sh -e >/dev/null)
  run_job "$REPO/nomad/steward.nomad.hcl"
}

steward_is_ready() { prints $'zonal_csi_steward_leader 0\nzonal_csi_steward_leader 1' sort <(steward_series leader); }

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
  local n patience=(-config "$E2E/nomad/config/patient.hcl")
  if "$(<"$RIG/has-default-timing")"; then patience=(); fi
  make_credentials
  printf 'advertise {\n  http = "%s"\n  rpc = "%s"\n  serf = "%s"\n}\n' "$RIG_ADDRESS"{,,} >"$RIG/advertise.hcl"
  daemon nomad-server nomad agent -server -bootstrap-expect 1 -config "$AGENT_CONFIG" -config "$RIG/advertise.hcl" \
    -config "$E2E/nomad/config/server.hcl" -config "$RIG/tls/server.hcl" "${patience[@]}" -data-dir "$RIG/server" -node server
  for n in $(machines); do node_start "$n"; done
  eventually bootstrap_acls
  eventually clients_are_ready
  step "the clients are ready"
  install_plugin
  install_steward
  eventually driver_is_ready
  eventually steward_is_ready
  step "the plugin and the steward are healthy"
}

cluster_reset() {
  local n id
  forget_clients
  for n in $(machines); do
    if machine_is_up "$n"; then
      machine_reconnect "$n"
    elif [[ $(instance_state "$(machine_instance "$n")") == terminated ]]; then
      nomad operator api -X POST "/v1/node/$(client_id "$n")/purge" </dev/null >/dev/null
      machine_replace "$n"
      node_start "$n"
    else
      sandbox instance start "$(machine_instance "$n")" >/dev/null
      node_start "$n"
    fi
    eventually prints ready client_status "$n"
    nomad node drain -disable "$(client_id "$n")" >/dev/null
  done
  for id in $(query jobs '.[] | select(.Stop | not) | .ID | select(startswith("zonal-csi") | not)'); do
    nomad job stop -detach "$id" >/dev/null
  done
  eventually driver_is_ready
  # A scenario must not find the last one's lines in the stewards' logs.
  truncate --size 0 "$RIG"/machines/*/lib/nomad/alloc/*/alloc/logs/steward.stderr.*
  query 'volumes?type=csi' '.[].ID' | while read -r id; do eventually nomad volume delete "$id"; done
  query 'vars?namespace=zonal-csi' '.[].Path | select(startswith("zonal-csi/steward/") | not)' |
    while read -r id; do nomad var purge -namespace zonal-csi "$id" >/dev/null; done
  for id in $(query 'vars?prefix=zonal-csi/restores/&namespace=zonal-csi' '.[].Path'); do nomad var purge -namespace zonal-csi "$id" >/dev/null; done
  for id in $(query jobs '.[].ID | select(IN("zonal-csi-controller", "zonal-csi-node") | not)'); do
    nomad job stop -detach -purge "$id" >/dev/null
  done
}

cluster_report() {
  query allocations '.[] | "\(.Name) \(.NodeName) \(.DesiredStatus) \(.ClientStatus)",
    ((.TaskStates // {})[].Events[-4:][] | "    \(.Type): \(.DisplayMessage)")'
  nomad volume status -type csi
  nomad plugin status -type csi
  tail -n 10 "$RIG"/machines/*/lib/nomad/alloc/*/alloc/logs/{controller,node,steward}.std* | cut -c1-400
  tail -n 10 "$RIG"/logs/{sandbox,*nomad*}.log | cut -c1-400
}
