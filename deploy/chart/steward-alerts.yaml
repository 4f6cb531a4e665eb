groups:
  - name: zonal-csi-steward
    rules:
      - alert: ZonalCsiStewardAbsent
        expr: absent(zonal_csi_steward_leader > 0)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No steward has been the leader for 5 minutes."
          description: "Without one, the pods of a dead node keep waiting for their volumes."
          runbook: docs/troubleshooting.md#no-controller-or-steward-is-running
      - alert: ZonalCsiStewardLoopFailing
        expr: time() - max by (loop) (zonal_csi_steward_loop_last_success_timestamp_seconds) > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The steward's {{ $labels.loop }} loop keeps failing."
          description: "The leading steward's log gives the cause."
          runbook: docs/troubleshooting.md#one-of-the-stewards-loops-fails
      - alert: ZonalCsiNodeNotFenced
        expr: max by (node_name) (zonal_csi_steward_node_not_fenced) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node_name }} has been silent for 5 minutes, and keeps its volumes."
          description: "Run `kubectl get events -n default --field-selector involvedObject.name={{ $labels.node_name }}`."
          runbook: docs/troubleshooting.md#multi-attach-error-for-volume
      - alert: ZonalCsiMoveStuck
        expr: max(avg_over_time(zonal_csi_steward_moving_volumes{state="waiting"}[10m])) > 0
        for: 30m
        labels: {severity: critical}
        annotations:
          summary: "A move that the steward began has kept stopping for 30 minutes."
          description: "Its volume cannot be used meanwhile. The pod's Events give the cause."
          runbook: docs/troubleshooting.md#a-move-is-stuck
      - alert: ZonalCsiMoveUnfinished
        expr: max by (claim_namespace, claim) (zonal_csi_steward_move_unfinished{stage!="copying"}) > 0
        for: 35m
        labels: {severity: warning}
        annotations:
          summary: "A move has kept new workloads from claim {{ $labels.claim_namespace }}/{{ $labels.claim }} for 35 minutes."
          description: "Unless its command is still running, resume it or abort it. `zonal-csi explain` gives the commands."
          runbook: docs/troubleshooting.md#a-move-is-stuck
      - alert: ZonalCsiMoveFailing
        expr: sum(increase(zonal_csi_steward_move_attempts_total{outcome="failed"}[6h])) > 1.5
        labels: {severity: warning}
        annotations:
          summary: "The steward has failed more than once in six hours to move a pod's volumes."
          description: "Run `kubectl get events -A --field-selector reason=MoveFailed`."
          runbook: docs/troubleshooting.md#volumes-do-not-follow-their-pod
      - alert: ZonalCsiVolumeImpaired
        expr: max by (claim_namespace, claim, volume_id) (zonal_csi_steward_volume_impaired{status="impaired"}) > 0
        labels: {severity: critical}
        annotations:
          summary: "EC2 reports {{ $labels.volume_id }}, of claim {{ $labels.claim_namespace }}/{{ $labels.claim }}, as impaired."
          description: "Run `zonal-csi explain --pvc {{ $labels.claim_namespace }}/{{ $labels.claim }}`."
          runbook: docs/troubleshooting.md#a-volume-is-impaired
      - alert: ZonalCsiVolumeRegisteredTwice
        expr: max by (volume_id) (zonal_csi_steward_volume_registered_twice) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "More than one claim stands for {{ $labels.volume_id }}."
          description: "Deleting one destroys the data of all. Run `zonal-csi explain {{ $labels.volume_id }}`."
          runbook: docs/troubleshooting.md#a-volume-is-registered-twice
      - alert: ZonalCsiVolumeFull
        expr: min by (claim_namespace, claim, volume_id) (zonal_csi_steward_volume_full_in_seconds) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The filesystem of claim {{ $labels.claim_namespace }}/{{ $labels.claim }} is full."
          description: "Run `zonal-csi explain {{ $labels.volume_id }}`."
          runbook: docs/troubleshooting.md#a-volume-is-full-or-filling
      - alert: ZonalCsiVolumeFilling
        expr: min by (claim_namespace, claim, volume_id) (zonal_csi_steward_volume_full_in_seconds{grows="false"} > 0) < 12 * 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Claim {{ $labels.claim_namespace }}/{{ $labels.claim }} will be full in {{ $value | humanizeDuration }}, and does not grow by itself."
          description: "Run `zonal-csi explain {{ $labels.volume_id }}`."
          runbook: docs/troubleshooting.md#a-volume-is-full-or-filling
      - alert: ZonalCsiGrowthLimited
        expr: max by (claim_namespace, claim, volume_id, cause) (zonal_csi_steward_volume_growth_limited) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Claim {{ $labels.claim_namespace }}/{{ $labels.claim }} cannot grow as it should. The cause is: {{ $labels.cause }}."
          description: "Run `zonal-csi explain {{ $labels.volume_id }}`."
          runbook: docs/troubleshooting.md#a-volume-is-full-or-filling
      - alert: ZonalCsiSnapshotsOverdue
        expr: >-
          max by (claim_namespace, claim, region) (zonal_csi_steward_snapshot_set_age_seconds)
          > on (claim_namespace, claim) group_left 2 * max by (claim_namespace, claim) (zonal_csi_steward_snapshot_interval_seconds) + 1800
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The newest complete set of snapshots of {{ $labels.claim_namespace }}/{{ $labels.claim }} in {{ $labels.region }} is {{ $value | humanizeDuration }} old."
          description: "A restore would lose that much. The claim's Events, or the leading steward's log, give the cause."
          runbook: docs/troubleshooting.md#snapshots-are-overdue-or-failing
      - alert: ZonalCsiSnapshotsFailing
        expr: max by (claim_namespace, claim, cause) (zonal_csi_steward_snapshot_trouble) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The schedule of {{ $labels.claim_namespace }}/{{ $labels.claim }} is not carried out in full. The cause is: {{ $labels.cause }}."
          description: "The claim's Events, or the leading steward's log, say what to do."
          runbook: docs/troubleshooting.md#snapshots-are-overdue-or-failing
      - alert: ZonalCsiSnapshotQuotaNear
        expr: max by (region) (zonal_csi_steward_region_snapshots{kind="expected"}) >= 0.8 * max by (region) (zonal_csi_steward_region_snapshot_quota)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.region }} will have {{ $value }} snapshots, which is near its quota."
          description: "At the quota, no snapshot is taken and no volume is moved. Keep fewer, or have it raised."
          runbook: docs/troubleshooting.md#the-snapshot-quota-is-near
      - alert: ZonalCsiRestoreUnfinished
        expr: max by (claim_namespace, claim) (zonal_csi_steward_restore_unfinished) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The restore of {{ $labels.claim_namespace }}/{{ $labels.claim }} was interrupted, and its workload may be down."
          description: "The claim's Events, or the leading steward's log, have the command that finishes it."
          runbook: docs/troubleshooting.md#a-restore-is-unfinished
      - alert: ZonalCsiVolumeNotCreated
        expr: max by (nomad_namespace, nomad_job) (zonal_csi_steward_allocations_without_volumes) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The steward has not created a volume that the Nomad job {{ $labels.nomad_job }} has lacked for 10 minutes."
          description: "The leading steward's log gives the cause."
          runbook: docs/troubleshooting.md#a-volume-is-not-created-on-demand
