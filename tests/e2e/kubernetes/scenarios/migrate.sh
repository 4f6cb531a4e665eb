# shellcheck shell=bash
# The steps that migrate prints put the chart in the place of aws-ebs-csi-driver's, and take it out again.

# take STEPS PATTERN: runs the one command of those steps that matches, as printed.
take() {
  local command
  command=$(jq -r ".$1[].command // empty" "$RIG/migration.json" | grep -E -- "$2") || return
  sh -ec "$command" >>"$RIG/logs/migrate.log" 2>&1
}

echo removed >"$RIG/chart-changed"
helm uninstall zonal-csi --namespace kube-system --cascade foreground --wait >/dev/null
helm install old "$E2E/kubernetes/incumbent-chart" --namespace kube-system --values "$E2E/kubernetes/overlay.yaml" >/dev/null
zonal-csi migrate --image localhost/zonal-csi --chart "$REPO/deploy/chart" --output json >"$RIG/migration.json"

take steps '^zonal-csi migrate'
# The rig's sidecars stand for a mirror's.
sed -n '/^sidecars:/,$p' "$E2E/kubernetes/overlay.yaml" >>zonal-csi-values.yaml
take steps '^helm upgrade' && fail "it was installed beside the old driver"
mentions 'aws-ebs-csi-driver is still installed' cat "$RIG/logs/migrate.log"
take steps '^helm template'
take steps '^helm get values'
take steps 'helm uninstall'
take steps '^zonal-csi migrate' && fail "it found a driver that is gone"
take steps '^helm upgrade'
take steps '^kubectl'
step "the steps work, and those that were out of order did no harm"

prints arn:aws:iam::111122223333:role/ebs kubectl -n kube-system get serviceaccount ebs-csi-controller-sa \
  -o 'jsonpath={.metadata.annotations.eks\.amazonaws\.com/role-arn}'
start_writer db
checkpoint db-0 >/dev/null
prints 'ebs ebs.csi.aws.com' query pv '.items[].spec | "\(.storageClassName) \(.csi.driver)"'
step "the role and the default class have been carried over"

kubectl delete statefulsets,pvc --all >/dev/null
eventually prints '' kubectl get pv -o name
take steps_back '^helm uninstall'
helm install old "$E2E/kubernetes/incumbent-chart" --namespace kube-system --values aws-ebs-csi-driver-values.yaml >/dev/null
helm uninstall old --namespace kube-system --cascade foreground --wait >/dev/null
# The pods of both releases lost their rights before they had stopped.
wc -l <"$RIG/logs/audit.json" >"$RIG/audited"
