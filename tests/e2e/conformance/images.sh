# shellcheck shell=bash
# Stand-ins for the images that Kubernetes' suite runs, under the tags that it asks for.

# copy_with_libraries TREE PROGRAM...
copy_with_libraries() {
  local program
  for program in "${@:2}"; do
    program=$(type -P "$program")
    cp --remove-destination "$program" "$1/bin/"
    ldd "$program" | grep -o '/[^ ]*' | xargs cp --dereference --parents --target-directory "$1"
  done
}

make_suite_images() {
  local tree=$RIG/images/tree
  cp -a "$RIG/workload" "$tree"
  mkdir -m 1777 "$tree/tmp"
  TAG=3.10.1 pack_image pause "$tree" sleep 2147483647
  TAG=1.37.0-1 pack_image busybox "$tree"
  # The storage specs run only a shell in it.
  TAG=1.14-4 pack_image nginx "$tree"

  cp "$(type -P agnhost)" "$tree/agnhost"
  TAG=2.56 pack_image agnhost "$tree" /agnhost
  rm "$tree/agnhost"

  # Its specs need GNU's dd and blockdev, and busybox's shell would prefer its own.
  ln -sf dash "$tree/bin/sh"
  copy_with_libraries "$tree" dash dd blockdev
  TAG=1.7 pack_image jessie-dnsutils "$tree"
  rm -r "$tree"
}
