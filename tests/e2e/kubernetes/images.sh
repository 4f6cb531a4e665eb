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

# Unpacks the archives once, with a containerd that runs only for that.
fill_image_store() {
  local socket=$RIG/images/containerd.sock containerd archive
  containerd --config "$CONFIG/import.toml" --root "$RIG/image-store" --state "$RIG/images/state" \
    --address "$socket" >"$RIG/logs/import.log" 2>&1 &
  containerd=$!
  eventually ctr --address "$socket" version
  for archive in "$RIG"/images/*.tar; do
    ctr --address "$socket" --namespace k8s.io images import "$archive" >/dev/null
  done
  kill "$containerd"
  wait "$containerd"
  rm -r "$RIG/images"
}

# Layers never change, so nodes share them by hard link. Only the databases are copied.
copy_image_store() {
  cp -al "$RIG/image-store" "$1"
  (cd "$RIG/image-store" && cp --parents --remove-destination ./*/*.db "$1")
}
