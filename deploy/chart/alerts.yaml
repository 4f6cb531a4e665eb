groups:
  - name: zonal-csi
    rules:
      - alert: ZonalCsiAttachmentStuck
        expr: max by (volume_id, instance_id, attachment_state) (zonal_csi_stuck_attachment_age_seconds) > 300
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.volume_id }} has been {{ $labels.attachment_state }} on {{ $labels.instance_id }} for over 5 minutes."
          description: "Run `zonal-csi explain {{ $labels.volume_id }}`."
          runbook: docs/troubleshooting.md#a-drain-is-stuck
      - alert: ZonalCsiThrottled
        expr: sum by (operation_name) (rate(aws_ebs_csi_api_request_throttles_total[5m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "EC2 has throttled {{ $labels.operation_name }} for 15 minutes."
          description: "Look for other heavy callers in the account, or ask AWS for a higher request rate."
          runbook: docs/troubleshooting.md#calls-to-the-driver-fail
      - alert: ZonalCsiCallsFailing
        expr: |
          sum by (method) (rate(zonal_csi_rpc_duration_seconds_count{code!="Ok"}[10m]))
            / sum by (method) (rate(zonal_csi_rpc_duration_seconds_count[10m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Most {{ $labels.method }} calls have failed for 15 minutes."
          description: "The driver's log and the claims' events give the cause."
          runbook: docs/troubleshooting.md#calls-to-the-driver-fail
      - alert: ZonalCsiControllerAbsent
        expr: absent(zonal_csi_controller_up)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No controller has been scraped for 5 minutes."
          description: "Without one, no volume is created, attached or detached."
          runbook: docs/troubleshooting.md#no-controller-or-steward-is-running
