# shellcheck shell=bash
# The image, built from local bases and run by chroot.

"$REPO/tests/tools/get" buildah debootstrap jq unshare

IMAGE=$WORK/image

image_file() { tar -xOf "$WORK/image.tar" "$1"; }
image_config() { image_file "$(image_file manifest.json | jq -r '.[0].Config')" | jq -r ".config | $1"; }

# in_image USER COMMAND...: with a read-only root and no network, and $WORK/disks as /tmp.
in_image() {
  # shellcheck disable=SC2016 # the inner shell expands these
  as_root unshare --mount --net sh -ec '
    root=$1 disks=$2 user=$3 path=$4
    shift 4
    mount --bind -o ro "$root" "$root"
    mount --bind "$disks" "$root/tmp"
    mount --rbind /dev "$root/dev"
    mount --rbind /sys "$root/sys"
    mount -t proc proc "$root/proc"
    exec env -i "$path" "$(command -v chroot)" --userspec "$user" "$root" "$@"
  ' - "$IMAGE" "$WORK/disks" "$1" "$(image_config '.Env[]')" "${@:2}"
}

the_image_builds_from_local_bases() {
  local layer
  as_root "$REPO/tests/packaging/build-image" "$ZONAL_CSI" "$WORK/image.tar"
  mkdir -p "$IMAGE"/{dev,proc,sys} "$WORK/disks"
  for layer in $(image_file manifest.json | jq -r '.[0].Layers[]'); do image_file "$layer" | tar -xC "$IMAGE"; done
}

the_driver_runs_in_it_as_the_default_user_who_is_not_root() {
  prints 65532:65532 image_config .User
  mentions 0.1.0 in_image 65532:65532 "$(image_config '.Entrypoint[0]')" --version
}

it_has_roots_of_trust_but_no_shell_or_package_manager() {
  grep -q 'BEGIN CERTIFICATE' "$IMAGE/etc/ssl/certs/ca-certificates.crt"
  prints '' find "$IMAGE" ! -type d '(' -name sh -o -name bash -o -name dash -o -name 'apt*' -o -name 'dpkg*' ')'
}

each_package_in_it_has_its_record_and_its_copyright_file() {
  local record
  grep -qx ID=debian "$IMAGE/etc/os-release"
  ls "$IMAGE"/var/lib/dpkg/status.d/{btrfs-progs,ca-certificates,e2fsprogs,libc6,util-linux,xfsprogs} "$IMAGE/usr/share/doc/zonal-csi/LICENSE"
  for record in "$IMAGE"/var/lib/dpkg/status.d/*; do
    grep -q '^Version: ' "$record"
    grep -qi copyright "$IMAGE/usr/share/doc/${record##*/}/copyright"
  done
}

collecting_the_tools_fails_if_a_library_is_missing_or_cannot_be_listed() {
  local script
  mkdir "$WORK/fakes"
  for script in 'echo "libblkid.so.1 => not found"' 'exit 1'; do
    printf '#!/bin/sh\n%s\n' "$script" >"$WORK/fakes/ldd"
    chmod +x "$WORK/fakes/ldd"
    PATH=$WORK/fakes:$PATH "$REPO/deploy/collect-tools" "$WORK/collected" 2>"$WORK/said" && fail "it passed although ldd does: $script"
    mentions 'librar(y|ies)' cat "$WORK/said"
  done
}

it_holds_exactly_the_tools_that_the_node_plugin_runs_or_advises() {
  local tools
  tools=$(sed -n '/^pub const ALL/,/\];/p' "$REPO/src/node/tools.rs" | grep -o '"[^"]*"' | tr -d '"')
  prints "$(sort <<<"$tools"$'\nxfs_repair\nzonal-csi')" ls "$IMAGE/bin"
}

it_formats_each_filesystem() {
  local type
  for type in ext4 ext3 xfs btrfs; do
    truncate --size 512M "$WORK/disks/$type"
    case $type in
      ext*) in_image 0:0 mke2fs -q -t "$type" "/tmp/$type" ;;
      *) in_image 0:0 "mkfs.$type" -q "/tmp/$type" ;;
    esac
    prints "$type" in_image 0:0 blkid -p -o value -s TYPE "/tmp/$type"
  done
}

it_checks_and_grows_ext4() {
  truncate --size 1G "$WORK/disks/ext4"
  in_image 0:0 e2fsck -f -p /tmp/ext4
  in_image 0:0 resize2fs /tmp/ext4
  mentions '/262144 blocks' in_image 0:0 e2fsck -f -n /tmp/ext4
}

it_repairs_an_xfs_that_has_lost_its_superblock() {
  dd if=/dev/zero of="$WORK/disks/xfs" bs=512 count=1 conv=notrunc
  in_image 0:0 xfs_repair /tmp/xfs
  prints xfs in_image 0:0 blkid -p -o value -s TYPE /tmp/xfs
}

check the_image_builds_from_local_bases
check the_driver_runs_in_it_as_the_default_user_who_is_not_root
check it_has_roots_of_trust_but_no_shell_or_package_manager
check each_package_in_it_has_its_record_and_its_copyright_file
check collecting_the_tools_fails_if_a_library_is_missing_or_cannot_be_listed
check it_holds_exactly_the_tools_that_the_node_plugin_runs_or_advises
check it_formats_each_filesystem
check it_checks_and_grows_ext4
check it_repairs_an_xfs_that_has_lost_its_superblock
