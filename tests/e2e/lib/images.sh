# shellcheck shell=bash
# Makes images as archives in $RIG/images.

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
