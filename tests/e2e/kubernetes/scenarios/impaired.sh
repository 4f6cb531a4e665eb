# shellcheck shell=bash
# An impaired volume shows on its claim and in the steward's metrics, until it recovers.

install_chart --set controller.enableMetrics=true
start_writer db
checkpoint db-0 >/dev/null
volume=$(volume_of db-0)

eventually prints $'zonal_csi_controller_up 1\nzonal_csi_controller_up 1' controller_series zonal_csi_controller_up
eventually prints $'zonal_csi_steward_leader 0\nzonal_csi_steward_leader 1' steward_series leader

sandbox volume impair "$volume" >/dev/null
eventually mentions "VolumeImpaired .* EC2 reports $volume as impaired" kubectl describe pvc data-db-0
mentions "claim=\"data-db-0\",volume_id=\"$volume\"" steward_series volume_impaired
step "the claim has an Event and a gauge"

sandbox volume repair "$volume" >/dev/null
eventually mentions VolumeRecovered kubectl describe pvc data-db-0
prints '' steward_series volume_impaired
step "the volume has recovered"
