# shellcheck shell=bash
# The images that each node is given, as archives in $RIG/images.

# pack_image NAME TREE ENTRYPOINT...: makes localhost/NAME:e2e, whose one layer is TREE. If they are set, its tag
# is TAG, and it is stopped with STOP_SIGNAL.
pack_image() {
  local name=$1 tree=$2 work=$RIG/images/$1.work digest
  mkdir "$work"
  tar -C "$tree" -cf "$work/layer.tar" .
  digest=$(openssl sha256 -r "$work/layer.tar" | cut -c1-64)
  jq -n --arg arch "$(dpkg --print-architecture)" --arg layer "sha256:$digest" --arg signal "${STOP_SIGNAL:-SIGTERM}" '{
    os: "linux", architecture: $arch, rootfs: {type: "layers", diff_ids: [$layer]},
    config: {Entrypoint: $ARGS.positional, Env: ["PATH=/bin"], StopSignal: $signal}}' --args "${@:3}" >"$work/config.json"
  jq -n --arg tag "localhost/$name:${TAG:-e2e}" \
    '[{Config: "config.json", RepoTags: [$tag], Layers: ["layer.tar"]}]' >"$work/manifest.json"
  tar -C "$work" -cf "$RIG/images/$name-${TAG:-e2e}.tar" manifest.json config.json layer.tar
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
  if has_postgres; then make_postgres_image; fi
}

make_postgres_image() {
  local tree=$RIG/images/tree
  cp -al "$RIG/postgres" "$tree"
  cp -al "$RIG/workload/bin" "$tree/"
  # initdb wants its user to have a name.
  mkdir "$tree/etc"
  echo 'postgres:x:1000:1000::/:/bin/sh' >"$tree/etc/passwd"
  STOP_SIGNAL=SIGINT pack_image postgres "$tree" /usr/bin/postgres-server
  rm -r "$tree"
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
