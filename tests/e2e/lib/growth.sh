# shellcheck shell=bash
# A workload that keeps adding data, and what both orchestrators must do about it. Each suite supplies
# `set_ceiling GIB` and `steward_series PATTERN`.

# How many MiB `ingest` has added.
INGESTED=0

# ingest NAME MIB-PER-SECOND TOTAL-MIB: adds files at that rate, whatever the size of the volume, and fails if one
# does not fit.
ingest() {
  local start=$SECONDS before=$INGESTED due
  while ((INGESTED < $3)); do
    sleep 1
    due=$((before + (SECONDS - start) * $2))
    if ((due > $3)); then due=$3; fi
    allocate "$1" "table-$due" "$((due - INGESTED))M"
    INGESTED=$due
  done
}

# alert_fires NAME: it does if the steward's present series stay for ten minutes.
alert_fires() {
  steward_series volume_ | jq --raw-input --slurp --arg alert "$1" --arg rules "$REPO/deploy/chart/steward-alerts.yaml" '{
    rule_files: [$rules],
    tests: [{
      interval: "1m",
      input_series: [splits("\n") | capture("(?<series>.*) (?<values>.*)") | .values += "x10"],
      promql_expr_test: [{
        expr: "count(ALERTS{alertname=\"\($alert)\", alertstate=\"firing\"})",
        eval_time: "10m",
        exp_samples: [{value: 1, labels: "{}"}]
      }]
    }]
  }' >"$RIG/alert.json" && promtool test rules "$RIG/alert.json"
}

# outgrows_its_volume NAME RESTART-COMMAND: the workload has 1 GiB of xfs, and the steward measures every 5 s.
outgrows_its_volume() {
  local mark before id
  mark=$(checkpoint "$1") before=$(incarnation "$1") id=$(volume_of "$1")
  set_ceiling 4
  eventually mentions "volume_id=\"$id\"" steward_series volume_used_bytes
  ingest "$1" 5 1100
  prints 4 size_of "$id"
  step "it has written more than its first size"

  "$2"
  ingest "$1" 40 3000
  set_ceiling 6
  ingest "$1" 6 4200
  prints 6 size_of "$id"
  step "a new leader has grown it to a higher ceiling"

  ingest "$1" 60 5600
  eventually mentions 'cause="ceiling"} 1' steward_series volume_growth_limited
  eventually alert_fires ZonalCsiGrowthLimited
  prints '6 2' volume "$id" '"\(.size_gib) \(.modifications | length)"'
  eventually mentions "$id .* 5\.[0-9] GiB +9[0-9]% .* growth hindered \(ceiling\)" zonal-csi volumes
  mentions 'its ceiling keeps it from growing beyond 6 GiB' zonal-csi explain "$id"
  eventually has_data "$1" "$mark"
  prints "$before" incarnation "$1"
  step "it has stopped at the ceiling, the alert fires, and no write has failed"
}
