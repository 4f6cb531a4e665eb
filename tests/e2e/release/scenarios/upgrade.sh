# shellcheck shell=bash
# A cluster on the previous release is upgraded under a writer, to the chart and the image from the registry.

# install CHECKOUT CHART FLAG... takes the rig's values from CHECKOUT.
install() {
  helm upgrade --install zonal-csi "${@:2}" --namespace kube-system --values "$1/tests/e2e/kubernetes/overlay.yaml" >/dev/null
  eventually driver_is_ready
}
images() { kubectl -n kube-system get pods -o json | jq -r '[.items[].spec.containers[].image | select(test("zonal-csi"))] | unique[]'; }

echo previous >"$RIG/chart-changed"
helm uninstall zonal-csi --namespace kube-system --cascade foreground --wait >/dev/null
install "$RIG/previous" "$RIG/previous/deploy/chart" --set image.tag=previous
prints localhost/zonal-csi:previous images
start_in_zone_a db
mark=$(checkpoint db-0)
before=$(incarnation db-0)
make_class later '.metadata.annotations["storageclass.kubernetes.io/is-default-class"] = "true"'
step "a pod writes under the previous release"

install "$REPO" "$RIG/release/chart.tgz" --reset-values
wc -l <"$RIG/logs/audit.json" >"$RIG/audited"
prints "$(<"$RIG/release/image")" images
eventually has_data db-0 "$mark"
prints "$before" incarnation db-0
prints true query storageclass/zonal-gp3 '.metadata.annotations["storageclass.kubernetes.io/is-default-class"]'
step "the upgrade has kept the pod running, and the class as a default"

mark=$(checkpoint db-0)
node=$(machine_of db-0)
drain "$node"
eventually prints "$(spare_for "$node")" machine_of db-0
eventually has_data db-0 "$mark"
start_writer new
checkpoint new-0 >/dev/null
step "the release has taken the old volume to another node, and made a new one"
