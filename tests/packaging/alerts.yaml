# For `promtool test rules`. Each alert has a series that should fire it and one that should not.
rule_files: [../../deploy/chart/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - series: zonal_csi_stuck_attachment_age_seconds{volume_id="vol-1", instance_id="i-1", attachment_state="busy"}
        values: 0+60x30
      - series: zonal_csi_stuck_attachment_age_seconds{volume_id="vol-2", instance_id="i-1", attachment_state="detaching"}
        values: 40x30
      - series: aws_ebs_csi_api_request_throttles_total{operation_name="AttachVolume"}
        values: 0+30x30
      - series: aws_ebs_csi_api_request_throttles_total{operation_name="CreateVolume"}
        values: 0+1x30
      - series: zonal_csi_rpc_duration_seconds_count{method="ControllerUnpublishVolume", code="PermissionDenied"}
        values: 0+2x30
      - series: zonal_csi_rpc_duration_seconds_count{method="CreateVolume", code="Unavailable"}
        values: 0+1x30
      - series: zonal_csi_rpc_duration_seconds_count{method="CreateVolume", code="Ok"}
        values: 0+9x30
      - series: zonal_csi_controller_up{pod="a"}
        values: 1x10 stale _ _ 1x15 stale
    promql_expr_test:
      - expr: count by (alertname, volume_id, operation_name, method) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {value: 1, labels: '{alertname="ZonalCsiAttachmentStuck", volume_id="vol-1"}'}
          - {value: 1, labels: '{alertname="ZonalCsiThrottled", operation_name="AttachVolume"}'}
          - {value: 1, labels: '{alertname="ZonalCsiCallsFailing", method="ControllerUnpublishVolume"}'}
      - expr: count by (alertname) (count_over_time(ALERTS{alertname="ZonalCsiControllerAbsent", alertstate="firing"}[1h]))
        eval_time: 30m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertname="ZonalCsiControllerAbsent", alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {value: 1, labels: '{alertname="ZonalCsiControllerAbsent"}'}
