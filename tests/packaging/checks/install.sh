# shellcheck shell=bash
# Installing the crate as a user would, outside the checkout. The git check sees only what is committed.

# Built unoptimised, and on the checkout's compiled dependencies, which saves many minutes.
install_and_run_demo() {
  local root=$WORK/$1
  cargo install --locked --debug --root "$root" --target-dir "$WORK/target" "${@:2}"
  mkdir "$root/elsewhere"
  (cd "$root/elsewhere" && "$root/bin/zonal-csi" demo)
}

# A copy, because building in the checkout's own folder would replace the binary under other tests.
borrow_dependencies() {
  local built=${CARGO_TARGET_DIR:-$REPO/target}/debug part
  for part in .fingerprint build deps; do
    [[ -d $built/$part ]] || continue
    mkdir -p "$WORK/target/debug/$part"
    find "$built/$part" -mindepth 1 -maxdepth 1 \( -type d -o -name 'lib*' -o -name '*.d' \) ! -name '*zonal[-_]csi*' -print0 |
      xargs -0 --no-run-if-empty cp -a --reflink=auto -t "$WORK/target/debug/$part"
  done
}

the_packaged_crate_installs_and_runs_the_demo() {
  cargo package --manifest-path "$REPO/Cargo.toml" --locked --no-verify --allow-dirty --target-dir "$WORK/packed"
  tar -xzf "$WORK"/packed/package/zonal-csi-*.crate -C "$WORK"
  install_and_run_demo from-crate --path "$WORK"/zonal-csi-*/
}

the_repository_installs_by_url_and_runs_the_demo() {
  git clone --quiet --bare "$REPO" "$WORK/zonal-csi.git"
  install_and_run_demo from-git --git "file://$WORK/zonal-csi.git"
}

borrow_dependencies
check the_packaged_crate_installs_and_runs_the_demo
check the_repository_installs_by_url_and_runs_the_demo
