# shellcheck shell=bash
# The Helm chart and the manifests rendered from it.

"$REPO/tests/tools/get" helm kubectl jq promtool

CHART=$REPO/deploy/chart

render() { helm template zonal-csi "$CHART" --kube-version 1.34.0 "$@"; }

# rendered FILTER [HELM OPTION]...: applies a jq filter to the array of rendered objects.
rendered() {
  render "${@:2}" | KUBECONFIG=/dev/null kubectl patch --local --type merge --patch '{}' -o json -f - | jq -rs "
    def pod(\$kind): .[] | select(.kind == \$kind) | .spec.template.spec;
    def container(\$name): (pod(\"Deployment\"), pod(\"DaemonSet\")).containers[] | select(.name == \$name);
    $1"
}

refuses() {
  if render "${@:2}" >/dev/null 2>&1; then fail "the chart accepted ${*:2}"; fi
  mentions "$1" render "${@:2}"
}

the_chart_lints_with_default_values_and_with_every_option() {
  helm lint --strict "$CHART" --kube-version 1.34.0
  helm lint --strict "$CHART" --kube-version 1.34.0 --values "$REPO/tests/packaging/every-option.yaml"
}

the_manifests_are_in_step_with_the_chart() {
  "$REPO/deploy/render" | diff -u "$REPO/deploy/manifests/zonal-csi.yaml" - ||
    fail "run: deploy/render >deploy/manifests/zonal-csi.yaml"
  mentions 'kind: DaemonSet' kubectl kustomize "$REPO/deploy/manifests"
}

the_page_of_values_is_in_step_with_the_chart_and_has_every_key_of_the_schema() {
  local key page=$REPO/docs/chart-values.md
  "$REPO/deploy/render-values" | diff -u "$page" - || fail "run: deploy/render-values >docs/chart-values.md"
  jq -r '.definitions as $shared
    | def keys_of($path): (if ."$ref" then $shared[."$ref" | split("/") | last] else . end).properties as $inner
      | if $inner then $inner | to_entries[] | .key as $key | .value | keys_of($path + [$key]) else $path | join(".") end;
    keys_of([])' "$CHART/values.schema.json" >"$WORK/keys"
  grep -vE '^global$|serviceMonitor.forceEnable$' "$WORK/keys" | while read -r key; do
    # A row may describe a whole map, or only the switch of a foreign one.
    until grep -qE "^\| .$key(\.enabled)?. \|" "$page"; do
      [[ $key == *.*.* ]] || fail "$key is not on the page"
      key=${key%.*}
    done
  done
}

# `helm upgrade --reuse-values` renders with the old chart's defaults in place of the new ones.
the_released_values_give_the_same_objects_with_and_without_the_new_defaults() {
  local released=$REPO/tests/released/v1/chart-values.yaml options=(--set 'controller.enableMetrics=true,node.enableMetrics=true')
  cp -r "$CHART" "$WORK/reusing"
  cp "$released" "$WORK/reusing/values.yaml"
  diff -u <(render --values "$released" "${options[@]}") <(CHART=$WORK/reusing render "${options[@]}")
  CHART=$WORK/reusing render >/dev/null
}

the_incumbents_values_have_their_meaning() {
  local options=(--values "$REPO/tests/packaging/incumbent-values.yaml" --set driverName=ebs.csi.aws.com)
  has() { prints "$1" rendered "$2" "${options[@]}"; }
  has mirror.example/localhost/zonal-csi:20270101 'container("controller").image'
  has true 'container("csi-attacher").image | startswith("mirror.example/registry.k8s.io/")'
  has registry 'pod("Deployment").imagePullSecrets[].name'
  has '--extra-tags=cost-center=1234567' 'container("controller").args[] | select(contains("tags"))'
  has --cluster-id=zonal-csi 'container("steward").args[] | select(contains("cluster"))'
  has 'true http://proxy:3128' 'container("steward").env | from_entries | "\(.AWS_USE_FIPS_ENDPOINT) \(.HTTPS_PROXY)"'
  has true 'container("controller").env[] | select(.name == "AWS_ACCESS_KEY_ID").valueFrom.secretKeyRef.optional'
  has true '.[] | select(.kind == "Deployment").spec | .template.spec.topologySpreadConstraints[0].labelSelector == .selector'
  has ebs-csi-controller '.[] | select(.kind == "Deployment").spec.template.metadata.labels.app'
  has 'wait 2' 'pod("Deployment") | "\(.initContainers[0].name) \(.dnsConfig.options[0].value)"'
  has --leader-election-lease-duration=30s 'container("csi-resizer").args[] | select(contains("lease"))'
  has secrets '.[] | select(.metadata.name == "zonal-csi-provisioner").rules[-1]?.resources[0] // empty'
  has 'zonal-csi-node: zonal-csi-node-small:--volume-attach-limit=15' '[.[] | select(.kind == "DaemonSet")
    | "\(.metadata.name):\(.spec.template.spec.containers[0].args | map(select(contains("attach"))) | join(""))"] | join(" ")'
  has 2 '[.[] | select(.kind == "DaemonSet").spec.selector] | unique | length'
  has 4000 '.[] | select(.metadata.name == "fast").parameters.iops | strings'
  has ebs-csi-default-sc '.[] | select(.metadata.annotations["storageclass.kubernetes.io/is-default-class"]).metadata.name'
  has '3301 3303 3304 3305 3307' '[.[].metadata.annotations["prometheus.io/port"] // empty] | sort | join(" ")'
}

the_incumbents_values_without_a_meaning_are_refused_with_the_replacement() {
  refuses 'zonal-csi migrate' --set image.repository=public.ecr.aws/ebs-csi-driver/aws-ebs-csi-driver
  refuses controller.ports.metrics --set controller.httpEndpoint=:8080
  refuses VolumeAttributesClass --set controller.volumeModificationFeature.enabled=true
  refuses reservedVolumeAttachments --set sidecars.metadataLabeler.enabled=true
  refuses 'Use imds' --set node.metadataSources=metadata-labeler
}

what_migrate_prints_is_taken_by_the_chart() {
  "$ZONAL_CSI" migrate --values "$REPO/tests/packaging/incumbent-values.yaml" --only-values >"$WORK/migrated.yaml"
  prints ebs-csi-controller-sa rendered 'pod("Deployment").serviceAccountName' --values "$WORK/migrated.yaml"
}

group_snapshots_are_on_only_where_their_api_is_served() {
  local snapshots=(--api-versions snapshot.storage.k8s.io/v1) group_api=(--api-versions groupsnapshot.storage.k8s.io/v1)
  local state='[(container("csi-snapshotter").args[] | select(contains("Group"))),
    ([.[].rules[]?.apiGroups[], .[].apiVersion | select(startswith("groupsnapshot"))] | length)] | join(" ")'
  prints '--feature-gates=CSIVolumeGroupSnapshot=false 0' rendered "$state" "${snapshots[@]}"
  prints '--feature-gates=CSIVolumeGroupSnapshot=true 4' rendered "$state" "${snapshots[@]}" "${group_api[@]}"
  prints '--feature-gates=CSIVolumeGroupSnapshot=false 0' rendered "$state" "${snapshots[@]}" "${group_api[@]}" \
    --set sidecars.snapshotter.groupSnapshots=false
}

# On its node's network, the controller's pod shares its ports with the node plugin, and with the EFS driver's 9809.
no_two_containers_have_one_port_and_each_port_can_be_moved() {
  local options=(--values "$REPO/tests/packaging/every-option.yaml") moved=controller.ports.health=1,controller.ports.metrics=2
  local all='[(pod("Deployment"), pod("DaemonSet")).containers[].ports[].containerPort]'
  prints true rendered "$all + [9809] | length == (unique | length)" "${options[@]}"
  moved+=,steward.ports.health=3,steward.ports.metrics=4,node.ports.health=5,node.ports.metrics=6
  moved+=,sidecars.provisioner.ports.metrics=7,sidecars.attacher.ports.metrics=8
  moved+=,sidecars.resizer.ports.metrics=9,sidecars.snapshotter.ports.metrics=10
  prints '' rendered '.. | scalars | tostring | select(test("(^|:)(330|98[01])[0-9]$"))' "${options[@]}" --set "$moved"
}

the_chart_and_the_jobs_name_the_version_of_the_crate() {
  local version
  version=$(sed -n 's/^version = "\(.*\)"/\1/p' "$REPO/Cargo.toml")
  prints "localhost/zonal-csi:$version" rendered 'container("node").image'
  grep -qF "zonal-csi:$version\"" "$REPO/nomad/controller.nomad.hcl"
  grep -qF "zonal-csi:$version\"" "$REPO/nomad/node.nomad.hcl"
  grep -qF "zonal-csi:$version\"" "$REPO/nomad/steward.nomad.hcl"
}

the_sidecars_that_ship_are_the_versions_that_are_tested() {
  local name tag
  for name in provisioner attacher resizer snapshotter; do
    tag=$(rendered "container(\"csi-$name\").image | split(\":\")[1]" --set sidecars.snapshotter.forceEnable=true)
    mentions "external-$name/v[0-9]+ $tag" cat "$REPO/tests/tools/go.mod"
  done
}

# Of a repeated flag, the attacher takes the last.
the_attacher_lists_the_region_twice_an_hour_unless_told_otherwise() {
  local interval='container("csi-attacher").args | map(select(startswith("--reconcile-sync="))) | last'
  prints --reconcile-sync=30m rendered "$interval"
  prints --reconcile-sync=5m rendered "$interval" --set 'sidecars.attacher.additionalArgs={--reconcile-sync=5m}'
}

mistaken_values_are_refused_by_name() {
  refuses replicas --set controller.replicas=3
  refuses loggingFormat --set node.loggingFormat=xml
  refuses driverName --set driverName=Not/A/Name
  refuses volumeBindingMode --set 'storageClasses[0].name=x,storageClasses[0].volumeBindingMode=Later'
  refuses 'not both' --set node.volumeAttachLimit=5,node.reservedVolumeAttachments=0
  refuses enableMetrics --set controller.serviceMonitor.enabled=true
  refuses image.tag --set image.repository=r.example:5000/zonal-csi:1.0
  refuses 'Port 3305' --set controller.enableMetrics=true,controller.ports.metrics=3305
  refuses 'Port 9808' --set controller.hostNetwork=true,node.hostNetwork=true,node.ports.health=9808
}

the_default_class_is_encrypted_expandable_gp3_that_waits_for_its_pod() {
  prints 'true gp3 true true WaitForFirstConsumer' rendered '.[] | select(.kind == "StorageClass")
    | [.metadata.annotations["storageclass.kubernetes.io/is-default-class"], .parameters.type,
       .parameters.encrypted, .allowVolumeExpansion, .volumeBindingMode] | join(" ")'
}

the_controller_is_unprivileged_and_the_node_pod_is_one_container() {
  prints true rendered 'pod("Deployment") | .securityContext.runAsNonRoot and all(.containers[].securityContext;
    .readOnlyRootFilesystem and .allowPrivilegeEscalation == false and .capabilities.drop == ["ALL"])'
  prints 1 rendered 'pod("DaemonSet").containers | length'
}

no_role_reads_secrets_or_uses_a_wildcard() {
  prints '' rendered '.[].rules[]? | .[][] | select(. == "*" or . == "secrets")' \
    --values "$REPO/tests/packaging/every-option.yaml"
}

the_steward_and_its_permissions_go_together() {
  prints steward rendered 'container("steward").args[0]'
  prints '' rendered '.. | strings | select(test("steward"))' --set steward.enabled=false
}

an_older_cluster_gets_no_object_that_it_lacks_the_api_for() {
  prints StorageClass rendered '.[].kind | select(endswith("Class"))' --kube-version 1.30.0
}

another_driver_name_replaces_ours_everywhere() {
  prints '' rendered '.. | strings | select(contains("zonal.ebs.csi"))' \
    --values "$REPO/tests/packaging/every-option.yaml"
}

each_alert_fires_on_its_trouble_and_not_on_a_blip() {
  local groups='.[] | select(.kind == "PrometheusRule").spec.groups | map("\(.name) \(.rules | length)") | join(", ")'
  promtool test rules "$REPO"/tests/packaging/{,steward-}alerts.yaml
  prints 'zonal-csi 4, zonal-csi-steward 16' rendered "$groups" --values "$REPO/tests/packaging/every-option.yaml"
  prints 'zonal-csi 4' rendered "$groups" --values "$REPO/tests/packaging/every-option.yaml" --set steward.enabled=false
}

each_alert_links_to_a_heading_of_the_troubleshooting_page() {
  local link
  sed -n 's/^## //p' "$REPO/docs/troubleshooting.md" | tr '[:upper:] ' '[:lower:]-' | tr -d "\"'." |
    sed 's|^|docs/troubleshooting.md#|' >"$WORK/links"
  rendered '.[] | select(.kind == "PrometheusRule").spec.groups[].rules[].annotations.runbook' \
    --values "$REPO/tests/packaging/every-option.yaml" >"$WORK/runbooks"
  while read -r link; do
    grep -qxF "$link" "$WORK/links" || fail "an alert links to $link"
  done <"$WORK/runbooks"
}

each_port_that_is_scraped_is_served() {
  local served='3301 3302 3303 3304 3305 3306 3307'
  local options=(--values "$REPO/tests/packaging/every-option.yaml")
  prints 'attacher metrics provisioner resizer snapshotter steward-metrics metrics' rendered \
    '[.[] | select(.kind == "ServiceMonitor").spec.endpoints[].port] | join(" ")' "${options[@]}"
  prints "$served" rendered '[.[] | select(.kind == "Service").spec.ports[].port] | sort | join(" ")' "${options[@]}"
  prints "$served" rendered \
    '[.. | strings | capture("^--http-endpoint=:(?<port>.*)").port] | sort | join(" ")' "${options[@]}"
}

the_driver_accepts_every_flag_that_the_chart_can_pass() {
  local name args
  for name in controller steward node; do
    rendered "container(\"$name\").args[]" --values "$REPO/tests/packaging/every-option.yaml" >"$WORK/args"
    mapfile -t args <"$WORK/args"
    # Arguments are parsed in order, so --help is reached only if all before it are known.
    mentions "Usage: zonal-csi $name" "$ZONAL_CSI" "${args[@]}" --help
    "$ZONAL_CSI" "${args[@]}" --help >/dev/null
  done
}

check the_chart_lints_with_default_values_and_with_every_option
check the_manifests_are_in_step_with_the_chart
check the_page_of_values_is_in_step_with_the_chart_and_has_every_key_of_the_schema
check the_released_values_give_the_same_objects_with_and_without_the_new_defaults
check the_incumbents_values_have_their_meaning
check the_incumbents_values_without_a_meaning_are_refused_with_the_replacement
check what_migrate_prints_is_taken_by_the_chart
check group_snapshots_are_on_only_where_their_api_is_served
check no_two_containers_have_one_port_and_each_port_can_be_moved
check the_chart_and_the_jobs_name_the_version_of_the_crate
check the_sidecars_that_ship_are_the_versions_that_are_tested
check the_attacher_lists_the_region_twice_an_hour_unless_told_otherwise
check mistaken_values_are_refused_by_name
check the_default_class_is_encrypted_expandable_gp3_that_waits_for_its_pod
check the_controller_is_unprivileged_and_the_node_pod_is_one_container
check no_role_reads_secrets_or_uses_a_wildcard
check the_steward_and_its_permissions_go_together
check an_older_cluster_gets_no_object_that_it_lacks_the_api_for
check another_driver_name_replaces_ours_everywhere
check each_alert_fires_on_its_trouble_and_not_on_a_blip
check each_alert_links_to_a_heading_of_the_troubleshooting_page
check each_port_that_is_scraped_is_served
check the_driver_accepts_every_flag_that_the_chart_can_pass
