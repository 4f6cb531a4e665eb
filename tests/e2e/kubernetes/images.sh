# shellcheck shell=bash
# The images that each node is given, as archives in $RIG/images.

# pack_image NAME TREE ENTRYPOINT...: makes localhost/NAME:e2e, whose one layer is TREE.
pack_image() {
  local name=$1 tree=$2 work=$RIG/images/$1.work digest
  mkdir "$work"
  tar -C "$tree" -cf "$work/layer.tar" .
  digest=$(openssl sha256 -r "$work/layer.tar" | cut -c1-64)
  jq -n --arg arch "$(dpkg --print-architecture)" --arg layer "sha256:$digest" '{
    os: "linux", architecture: $arch, rootfs: {type: "layers", diff_ids: [$layer]},
    config: {Entrypoint: $ARGS.positional, Env: ["PATH=/bin"]}}' --args "${@:3}" >"$work/config.json"
  jq -n --arg tag "localhost/$name:e2e" \
    '[{Config: "config.json", RepoTags: [$tag], Layers: ["layer.tar"]}]' >"$work/manifest.json"
  tar -C "$work" -cf "$RIG/images/$name.tar" manifest.json config.json layer.tar
  rm -r "$work"
}

make_images() {
  local sidecar
  mkdir "$RIG/images"
  "$REPO/tests/packaging/build-image" "$RIG/bin/zonal-csi" "$RIG/images/zonal-csi.tar"
  pack_image pause "$RIG/workload" sleep 2147483647
  pack_image workload "$RIG/workload" writer
  for sidecar in csi-provisioner csi-attacher csi-resizer csi-snapshotter; do
    install -D "$(type -P "$sidecar")" "$RIG/images/tree/$sidecar"
    pack_image "$sidecar" "$RIG/images/tree" "/$sidecar"
    rm -r "$RIG/images/tree"
  done
}

load_images() {
  local archive
  eventually on_machine "$1" ctr version
  for archive in "$RIG"/images/*.tar; do
    on_machine "$1" ctr --namespace k8s.io images import "$archive" >/dev/null
  done
}
