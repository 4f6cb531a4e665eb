# shellcheck shell=bash
# Runs specs of Kubernetes' test/e2e/storage/external, and judges their report.

specs() { jq -r "[.[].SpecReports[] | select(.LeafNodeType == \"It\")] | $1" "$REPORT"; }

# passes COUNT DEFINITION PATTERN: the specs that match all pass or skip themselves, and that many pass.
# FOCUS replaces the pattern, and then no count is checked.
passes() {
  local passed='map(select(.State == "passed")) | length'
  REPORT=$RIG/logs/$2.json
  printf '%s: localhost\n' promoterE2eRegistry gcRegistry >"$RIG/registries.yaml"
  KUBE_TEST_REPO_LIST=$RIG/registries.yaml ginkgo --procs 6 --timeout 2h --no-color --silence-skips --json-report "$REPORT" \
    --focus "External.Storage.*${FOCUS:-$3}" --label-filter '!Disruptive && !Serial && !Flaky' "$(type -P e2e.test)" -- \
    --kubeconfig "$KUBECONFIG" --storage.testdriver "$E2E/conformance/$2.yaml" --disable-log-dump >"$RIG/logs/$2.log" 2>&1 || true

  specs 'map(select(.State == "skipped").Failure.Message // empty) | group_by(.)[] | "\(length) skipped: \(.[0])"'
  prints '' specs '.[] | select(.State | IN("passed", "skipped", "pending") | not)
    | "\(.ContainerHierarchyTexts[1:] | join(" ")) \(.LeafNodeText)\n  \(.Failure.Message)"'
  prints true jq '.[].SuiteSucceeded' "$REPORT"
  [[ -n ${FOCUS:-} ]] || prints "$1" specs "$passed"
  step "$(specs "$passed") specs passed, and none failed"
}
