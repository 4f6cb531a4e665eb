# shellcheck shell=bash
# A first install displaces no default class, an upgrade keeps the one that it had, and the docs' first pod writes.

defaults() {
  query storageclasses '[.items[] | select(.metadata.annotations["storageclass.kubernetes.io/is-default-class"] == "true").metadata.name] | join(" ")'
}
uninstall() {
  helm uninstall zonal-csi --namespace kube-system --cascade foreground --wait >/dev/null
  echo removed >"$RIG/chart-changed"
  wc -l <"$RIG/logs/audit.json" >"$RIG/audited"
}
# chart COMMAND CHART [OPTION]...
chart() { helm "$1" zonal-csi "$2" --namespace kube-system "${@:3}"; }
overlay=(--values "$E2E/kubernetes/overlay.yaml")

make_class kept '.reclaimPolicy = "Retain" | .metadata.annotations["storageclass.kubernetes.io/is-default-class"] = "true"'
install_chart
prints 'kept zonal-gp3' defaults
uninstall
install_chart
prints kept defaults
install_chart
prints kept defaults
step "an upgrade kept zonal-gp3 as a default, and a first install did not make it one"

revision() { helm list --namespace kube-system --output json | jq -r '.[0].revision'; }
before=$(revision)
mentions 'driverName is zonal.ebs.csi in this release' chart upgrade "$REPO/deploy/chart" "${overlay[@]}" --set driverName=other.csi
prints "$before" revision
step "an upgrade to another driver name was refused before it changed anything"

chart template "$REPO/deploy/chart" --show-only templates/classes.yaml | kubectl apply -f - >/dev/null 2>&1
prints 'kept zonal-gp3' defaults
kubectl -n kube-system exec deployment/zonal-csi-controller -- zonal-csi doctor --output json >"$RIG/explained.json"
run_fix classes '^kubectl annotate'
prints kept defaults
step "helm template cannot see the cluster; doctor found the displaced default, and its command mended that"

# shellcheck disable=SC2016 # The backticks are Markdown.
sed -n '/^## .*first file/,/^## /p' "$REPO/docs/install-kubernetes.md" | sed -n '/^```sh/,/^```/{/^```/!p}' |
  sed 's|image: .*busybox.*|image: localhost/workload:e2e|' >"$RIG/first-file.sh"
mentions '^hello$' sh -e "$RIG/first-file.sh"
step "the install page's pod wrote its file"

kubectl delete storageclass kept >/dev/null
eventually prints '' kubectl get pv -o name
uninstall
