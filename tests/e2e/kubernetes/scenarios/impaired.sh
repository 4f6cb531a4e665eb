# shellcheck shell=bash
# An impaired volume shows on its claim and in the steward's metrics, until it recovers.

install_chart --set controller.enableMetrics=true
start_writer db
checkpoint db-0 >/dev/null
volume=$(volume_of db-0)

# Prints the series of the controller's pods that match PATTERN.
series() {
  local address
  for address in $(kubectl -n kube-system get endpointslices --selector kubernetes.io/service-name=zonal-csi-controller \
    -o jsonpath='{.items[*].endpoints[*].addresses[0]}'); do
    curl --silent --fail "http://$address:3301/metrics" "http://$address:3303/metrics"
  done | { grep -E "^$1" || true; } | sort
}

eventually prints $'zonal_csi_controller_up 1\nzonal_csi_controller_up 1' series zonal_csi_controller_up
eventually prints $'zonal_csi_steward_leader 0\nzonal_csi_steward_leader 1' series zonal_csi_steward_leader

sandbox volume impair "$volume" >/dev/null
eventually mentions "VolumeImpaired .* EC2 reports $volume as impaired" kubectl describe pvc data-db-0
mentions "claim=\"data-db-0\",volume_id=\"$volume\"" series zonal_csi_steward_volume_impaired
step "the claim has an Event and a gauge"

sandbox volume repair "$volume" >/dev/null
eventually mentions VolumeRecovered kubectl describe pvc data-db-0
prints '' series zonal_csi_steward_volume_impaired
step "the volume has recovered"
