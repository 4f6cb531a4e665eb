# shellcheck shell=bash
# Base images made from this machine's own packages, so that a build pulls no image. All of this needs root.

# open_store NAME: has buildah use that store, once no other build does.
open_store() {
  STORE=/var/cache/zonal-csi-$1
  export CONTAINERS_STORAGE_CONF=$STORE/storage.conf BUILDAH_ISOLATION=chroot
  mkdir -p "$STORE"
  exec 9>"$STORE/lock"
  flock 9
  printf '[storage]\ndriver = "overlay"\ngraphroot = "%s"\nrunroot = "%s"\n' "$STORE/images" "/run/zonal-csi-$1" >"$CONTAINERS_STORAGE_CONF"
}

has_image() { buildah inspect --type image "$1" >/dev/null 2>&1; }

# import PATH DESTINATION IMAGE [ARCHITECTURE]: commits what PATH holds, placed at DESTINATION, as the only layer of IMAGE.
import() {
  local container
  container=$(buildah from scratch)
  buildah add --quiet "$container" "$1" "$2"
  [[ -z ${4:-} ]] || buildah config --arch "$4" "$container"
  buildah commit --quiet --rm "$container" "$3" >/dev/null
}

# make_base IMAGE [ARCHITECTURE]: this machine's Debian release, so that the image has the C library that a binary
# from here was linked against.
make_base() {
  local release mirror
  read -r release mirror < <(apt-get indextargets --format "\$(CODENAME) \$(REPO_URI)" \
    'Origin: Debian' 'Label: Debian' 'Identifier: Packages') || {
    echo "apt knows no Debian mirror; run apt-get update on a Debian machine" >&2
    return 1
  }
  echo "making $1 from Debian $release, once" >&2
  rm -rf "$STORE/base"
  debootstrap --variant=minbase ${2:+--arch "$2"} "$release" "$STORE/base" "$mirror" >"$STORE/debootstrap.log"
  cp -r /etc/apt/apt.conf.d "$STORE/base/etc/apt/"
  import "$STORE/base" / "$1" "${2:-}"
  rm -rf "$STORE/base"
}
