# shellcheck shell=bash
# The API server accepts the plain manifests and every option of the chart, and doctor is content.

is_accepted() { kubectl apply --server-side --force-conflicts --dry-run=server "$@" >/dev/null; }

is_accepted -k "$REPO/deploy/manifests"
# The Prometheus operator's kinds do not exist here.
helm template other "$REPO/deploy/chart" --namespace kube-system --values "$REPO/tests/packaging/every-option.yaml" \
  --set controller.serviceMonitor.enabled=false,controller.prometheusRule.enabled=false | is_accepted -f -
helm template other "$REPO/deploy/chart" --namespace kube-system --values "$REPO/tests/packaging/incumbent-values.yaml" \
  --set fullnameOverride=other | is_accepted -f -
step "the API server accepts them"

kubectl -n kube-system exec deployment/zonal-csi-controller -- zonal-csi doctor
