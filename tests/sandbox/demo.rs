//! `zonal-csi demo`, which checks its own story and fails if it differs.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::devices::{leftovers, run};

const BINARY: &str = env!("CARGO_BIN_EXE_zonal-csi");
const NOBODY: u32 = 65534;

/// Runs it from an empty directory. Returns whether it succeeded and what it printed.
fn demo(mut command: Command) -> (bool, String) {
    let dir = tempfile::tempdir().unwrap();
    fs::set_permissions(&dir, Permissions::from_mode(0o777)).unwrap();
    let output = command.arg("demo").current_dir(&dir).env("TMPDIR", dir.path()).output().unwrap();
    assert_eq!(leftovers(dir.path()), [""; 0]);
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 0, "it left files behind");
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn as_root_a_second_node_reads_what_the_first_wrote() {
    let (succeeded, story) = demo(Command::new(BINARY));
    assert!(succeeded, "{story}");
    for line in [
        "is in us-east-1c",
        "UnauthorizedOperation",
        "detached",
        "holds the same bytes",
        "it has moved",
        "lacks what was written later",
        "a restore has replaced it",
    ] {
        assert!(story.contains(line), "no '{line}' in:\n{story}");
    }
}

#[test]
fn without_root_it_does_all_but_the_mounts_and_says_so() {
    // The build directory may be closed to other users.
    let public = tempfile::tempdir().unwrap();
    fs::set_permissions(&public, Permissions::from_mode(0o755)).unwrap();
    let copy = public.path().join("zonal-csi");
    run(Command::new("install").arg(BINARY).arg(&copy));
    let mut command = Command::new(copy);
    if nix::unistd::geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    let (succeeded, story) = demo(command);
    assert!(
        succeeded
            && story.contains("everything but the mounts")
            && story.contains("detached")
            && story.contains("a restore has replaced it"),
        "{story}"
    );
    assert!(!story.contains("mounted"), "{story}");
}

#[test]
fn a_step_that_fails_fails_the_demo_and_leaves_nothing() {
    let tools = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink("/bin/false", tools.path().join("mke2fs")).unwrap();
    let mut command = Command::new(BINARY);
    command.env("PATH", format!("{}:{}", tools.path().display(), std::env::var("PATH").unwrap()));
    let (succeeded, story) = demo(command);
    assert!(!succeeded && story.contains("NodeStageVolume"), "{story}");
}
