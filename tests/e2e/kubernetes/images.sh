# shellcheck shell=bash
# The images that each node is given, as archives in $RIG/images.

# shellcheck source=tests/e2e/lib/images.sh
source "$E2E/lib/images.sh"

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
