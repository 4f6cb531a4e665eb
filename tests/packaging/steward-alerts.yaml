# For `promtool test rules`. The first cluster has each trouble, and the second only blips.
rule_files: [../../deploy/chart/steward-alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - series: zonal_csi_steward_leader{pod="a"}
        values: 0x60
      - series: zonal_csi_steward_loop_last_success_timestamp_seconds{loop="follow"}
        values: 60x60
      - series: zonal_csi_steward_node_not_fenced{node_name="n1"}
        values: 1x60
      - series: zonal_csi_steward_moving_volumes{state="waiting"}
        values: 1x20 0 0 1x20 0 0 1x20
      - series: zonal_csi_steward_move_attempts_total{outcome="failed"}
        values: 0 1x40 2x20
      - series: zonal_csi_steward_move_unfinished{claim_namespace="shop", claim="data", volume_id="vol-1", stage="swapped"}
        values: 1x60
      - series: zonal_csi_steward_volume_impaired{claim_namespace="shop", claim="data", volume_id="vol-1", status="impaired"}
        values: 1x60
      - series: zonal_csi_steward_volume_registered_twice{claim_namespace="shop", claim="data", volume_id="vol-1"}
        values: 1x60
      - series: zonal_csi_steward_allocations_without_volumes{nomad_namespace="shop", nomad_job="db"}
        values: 0x5 2x55
      - series: zonal_csi_steward_volume_full_in_seconds{claim_namespace="shop", claim="full", volume_id="vol-2", grows="true"}
        values: 0x60
      - series: zonal_csi_steward_volume_full_in_seconds{claim_namespace="shop", claim="logs", volume_id="vol-3", grows="false"}
        values: 30000-60x60
      - series: zonal_csi_steward_volume_growth_limited{claim_namespace="shop", claim="data", volume_id="vol-1", cause="ceiling"}
        values: 1x60
      # The sets are on time here, and only their copies are overdue.
      - series: zonal_csi_steward_snapshot_set_age_seconds{claim_namespace="shop", claim="data", region="us-east-1"}
        values: 0+60x60
      - series: zonal_csi_steward_snapshot_set_age_seconds{claim_namespace="shop", claim="data", region="us-west-2"}
        values: 7200+60x60
      - series: zonal_csi_steward_snapshot_interval_seconds{claim_namespace="shop", claim="data"}
        values: 3600x60
      - series: zonal_csi_steward_snapshot_trouble{claim_namespace="shop", claim="data", cause="copy"}
        values: 1x60
      - series: zonal_csi_steward_region_snapshots{region="us-east-1", kind="present"}
        values: 100x60
      - series: zonal_csi_steward_region_snapshots{region="us-east-1", kind="expected"}
        values: 80000x60
      - series: zonal_csi_steward_region_snapshot_quota{region="us-east-1"}
        values: 100000x60
      - series: zonal_csi_steward_restore_unfinished{claim_namespace="shop", claim="data"}
        values: 1x60
    promql_expr_test:
      - expr: count by (alertname, loop, node_name, claim, region) (ALERTS{alertstate="firing"})
        eval_time: 50m
        exp_samples:
          - {value: 1, labels: '{alertname="ZonalCsiStewardAbsent"}'}
          - {value: 1, labels: '{alertname="ZonalCsiStewardLoopFailing", loop="follow"}'}
          - {value: 1, labels: '{alertname="ZonalCsiNodeNotFenced", node_name="n1"}'}
          - {value: 1, labels: '{alertname="ZonalCsiMoveStuck"}'}
          - {value: 1, labels: '{alertname="ZonalCsiMoveUnfinished", claim="data"}'}
          - {value: 1, labels: '{alertname="ZonalCsiMoveFailing"}'}
          - {value: 1, labels: '{alertname="ZonalCsiVolumeImpaired", claim="data"}'}
          - {value: 1, labels: '{alertname="ZonalCsiVolumeRegisteredTwice"}'}
          - {value: 1, labels: '{alertname="ZonalCsiVolumeNotCreated"}'}
          - {value: 1, labels: '{alertname="ZonalCsiVolumeFull", claim="full"}'}
          - {value: 1, labels: '{alertname="ZonalCsiVolumeFilling", claim="logs"}'}
          - {value: 1, labels: '{alertname="ZonalCsiGrowthLimited", claim="data"}'}
          - {value: 1, labels: '{alertname="ZonalCsiSnapshotsOverdue", claim="data", region="us-west-2"}'}
          - {value: 1, labels: '{alertname="ZonalCsiSnapshotsFailing", claim="data"}'}
          - {value: 1, labels: '{alertname="ZonalCsiSnapshotQuotaNear", region="us-east-1"}'}
          - {value: 1, labels: '{alertname="ZonalCsiRestoreUnfinished", claim="data"}'}
  - interval: 1m
    input_series:
      - series: zonal_csi_steward_volume_full_in_seconds{claim_namespace="shop", claim="data", volume_id="vol-1", grows="true"}
        values: 3600x60
      - series: zonal_csi_steward_volume_full_in_seconds{claim_namespace="shop", claim="logs", volume_id="vol-3", grows="false"}
        values: 900000x10 600x10 900000x40
      - series: zonal_csi_steward_volume_growth_limited{claim_namespace="shop", claim="data", volume_id="vol-1", cause="refused"}
        values: _x10 1 1 stale
      - series: zonal_csi_steward_leader{pod="a"}
        values: 1x20 0x40
      - series: zonal_csi_steward_leader{pod="b"}
        values: 0x22 1x38
      # A new leader reports 0 until its first pass ends.
      - series: zonal_csi_steward_loop_last_success_timestamp_seconds{loop="follow"}
        values: 0+60x20 0 0 1380+60x37
      - series: zonal_csi_steward_node_not_fenced{node_name="n1"}
        values: _x10 1 1 1 stale
      - series: zonal_csi_steward_moving_volumes{state="waiting"}
        values: 0x5 1 1 0x53
      - series: zonal_csi_steward_moving_volumes{state="running"}
        values: 2x60
      - series: zonal_csi_steward_move_attempts_total{outcome="failed"}
        values: 0x5 1x55
      - series: zonal_csi_steward_move_unfinished{claim_namespace="shop", claim="data", volume_id="vol-1", stage="copying"}
        values: 1x50 stale
      - series: zonal_csi_steward_move_unfinished{claim_namespace="shop", claim="data", volume_id="vol-1", stage="blocked"}
        values: _x51 1 1 1 stale
      - series: zonal_csi_steward_volume_impaired{claim_namespace="shop", claim="data", volume_id="vol-1", status="warning"}
        values: 1x60
      - series: zonal_csi_steward_volume_registered_twice{claim_namespace="shop", claim="data", volume_id="vol-1"}
        values: 1x5 stale
      - series: zonal_csi_steward_allocations_without_volumes{nomad_namespace="shop", nomad_job="db"}
        values: 0x5 2 2 0x53
      # A daily schedule, an hourly one that misses a slot, and one whose first set in days is being taken.
      - series: zonal_csi_steward_snapshot_set_age_seconds{claim_namespace="shop", claim="daily", region="us-east-1"}
        values: 84000+60x60
      - series: zonal_csi_steward_snapshot_interval_seconds{claim_namespace="shop", claim="daily"}
        values: 86400x60
      - series: zonal_csi_steward_snapshot_set_age_seconds{claim_namespace="shop", claim="data", region="us-east-1"}
        values: 4000+60x60
      - series: zonal_csi_steward_snapshot_interval_seconds{claim_namespace="shop", claim="data"}
        values: 3600x60
      - series: zonal_csi_steward_snapshot_set_age_seconds{claim_namespace="shop", claim="logs", region="us-east-1"}
        values: 500000x3 0+60x56
      - series: zonal_csi_steward_snapshot_interval_seconds{claim_namespace="shop", claim="logs"}
        values: 3600x60
      - series: zonal_csi_steward_snapshot_trouble{claim_namespace="shop", claim="data", cause="take"}
        values: _x10 1x7 stale
      - series: zonal_csi_steward_region_snapshots{region="us-east-1", kind="expected"}
        values: 79000x20 90000x5 79000x33
      - series: zonal_csi_steward_region_snapshot_quota{region="us-east-1"}
        values: 100000x60
      - series: zonal_csi_steward_restore_unfinished{claim_namespace="shop", claim="data"}
        values: _x10 1 1 1 stale
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[1h])
        eval_time: 60m
        exp_samples: []
