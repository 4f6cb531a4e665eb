# shellcheck shell=bash
# The specs of test/e2e/storage/external. FOCUS=PATTERN runs only some, and then checks no count.

PASSING=100
report=$RIG/logs/conformance.json

# xfs, because a rig may be unable to grow a mounted ext4.
make_class conformance '.parameters["csi.storage.k8s.io/fstype"] = "xfs"'
printf '%s: localhost\n' promoterE2eRegistry gcRegistry >"$RIG/registries.yaml"

KUBE_TEST_REPO_LIST=$RIG/registries.yaml ginkgo --procs "${PROCS:-6}" --timeout 3h --no-color --silence-skips \
  --json-report "$report" --focus "External.Storage.*${FOCUS:-}" --label-filter '!Disruptive && !Serial && !Flaky' \
  "$(type -P e2e.test)" -- --kubeconfig "$KUBECONFIG" --storage.testdriver "$E2E/conformance/driver.yaml" \
  --disable-log-dump >"$RIG/logs/conformance.log" 2>&1 || true

specs() { jq -r "[.[].SpecReports[] | select(.LeafNodeType == \"It\")] | $1" "$report"; }
specs 'map(select(.State == "skipped").Failure.Message // empty) | group_by(.)[] | "\(length) skipped: \(.[0])"'
prints '' specs '.[] | select(.State | IN("passed", "skipped", "pending") | not)
  | "\(.ContainerHierarchyTexts[1:] | join(" ")) \(.LeafNodeText)\n  \(.Failure.Message)"'
prints true jq '.[].SuiteSucceeded' "$report"
[[ -n ${FOCUS:-} ]] || prints "$PASSING" specs 'map(select(.State == "passed")) | length'
step "$(specs 'map(select(.State == "passed")) | length') specs passed, and none failed"
