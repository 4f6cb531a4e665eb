//! Kills, hangs and slow tools.

use std::{fs, time::Duration};

use tonic::Code;

use crate::{
    refusals::assert_refused_untouched,
    rig::{MIB, Machine, Volume, assert_fails, eventually, run},
};

fn mkfs(volume: &Volume) -> String {
    if volume.fs_type.starts_with("ext") { "mke2fs".into() } else { format!("mkfs.{}", volume.fs_type) }
}

/// Stages with `script` in place of mkfs, and has the plugin killed as the script ends.
fn stage_and_die(machine: &Machine, volume: &Volume, script: &str) {
    machine.wrap_tool(&mkfs(volume), &format!("{script}\nkill -9 $PPID"));
    machine.plugin().stage(volume).expect_err("the plugin is killed");
    machine.unwrap_tool(&mkfs(volume));
}

/// Runs mkfs until it is about to make its `nth` write.
fn mkfs_killed_at(nth: usize) -> String {
    format!(
        r#"strace -o $here/writes -e trace=pwrite64 -e inject=pwrite64:signal=KILL:when={nth} $real "$@""#
    )
}

fn count_writes(machine: &Machine, fs_type: &'static str) -> usize {
    run("strace", ["-V"]);
    stage_and_die(machine, &machine.volume(fs_type), &mkfs_killed_at(65_535));
    fs::read_to_string(machine.path("writes")).unwrap().matches("pwrite64(").count()
}

fn assert_sound(volume: &Volume) {
    match volume.fs_type {
        "xfs" => run("xfs_repair", ["-n", &volume.device]),
        "btrfs" => run("btrfs", ["check", &volume.device]),
        _ => run("e2fsck", ["-fn", &volume.device]),
    };
}

fn survives_a_kill_at_each_step(fs_type: &'static str) {
    let machine = Machine::new();
    let writes = count_writes(&machine, fs_type);
    assert!(writes > 8, "strace saw {writes} writes");
    // One past the last write is a mkfs that finished just before the kill.
    for nth in (1..writes).step_by(writes / 5).chain(writes - 3..=writes + 1) {
        let volume = machine.volume(fs_type);
        stage_and_die(&machine, &volume, &mkfs_killed_at(nth));
        let plugin = machine.plugin();
        plugin.stage(&volume).unwrap_or_else(|status| panic!("after write {nth} of {writes}: {status}"));
        fs::write(volume.staging.join("ledger"), "42 accounts").unwrap();
        plugin.unstage(&volume).unwrap();
        assert_sound(&volume);

        // No licence to format is left behind.
        volume.write_at(0, &[0; 128 << 10]);
        assert_refused_untouched(&plugin, &volume, &[]);
        assert_ne!(&volume.read_at(3 * MIB + (724 << 10)), b"zonal-csi");
    }
}

#[test]
fn an_ext4_format_survives_a_kill_at_each_step() {
    survives_a_kill_at_each_step("ext4");
}

#[test]
fn an_xfs_format_survives_a_kill_at_each_step() {
    survives_a_kill_at_each_step("xfs");
}

#[test]
fn a_btrfs_format_survives_a_kill_at_each_step() {
    survives_a_kill_at_each_step("btrfs");
}

#[test]
fn a_format_of_noise_survives_several_kills_and_an_expansion() {
    let machine = Machine::new();
    let writes = count_writes(&machine, "ext3");
    let mut volume = machine.volume("ext3");
    volume.fill_with_noise();
    volume.mark_encrypted_and_new();
    for nth in [writes - 1, 3, writes / 2] {
        stage_and_die(&machine, &volume, &mkfs_killed_at(nth));
    }
    volume.resize(256 * MIB);
    let plugin = machine.plugin();
    plugin.stage(&volume).unwrap();
    plugin.unstage(&volume).unwrap();
    assert_sound(&volume);
}

#[test]
fn a_filesystem_that_others_used_under_our_marker_is_kept_even_if_damaged() {
    let machine = Machine::new();
    for (fs_type, magic) in [("ext4", 1024 + 56), ("xfs", 0), ("btrfs", 65536 + 64)] {
        let volume = machine.volume(fs_type);
        stage_and_die(&machine, &volume, r#"$real "$@""#);
        volume.store_data();
        let (plugin, start) = (machine.plugin(), volume.read_at::<{ 68 << 10 }>(0));

        volume.write_at(magic, &[0, 0]);
        assert_refused_untouched(&plugin, &volume, &["damaged"]);
        volume.write_at(0, &[0; 68 << 10]);
        assert_refused_untouched(&plugin, &volume, &["damaged"]);

        volume.write_at(0, &start);
        plugin.stage(&volume).unwrap();
        assert!(volume.has_data(&volume.staging), "{fs_type}");
    }
}

#[test]
fn a_marker_licenses_nothing_on_a_copy_or_after_raw_use() {
    let machine = Machine::new();
    let mut volume = machine.volume("ext4");
    stage_and_die(&machine, &volume, "");
    let plugin = machine.plugin();
    let copy = machine.copy_of(&volume, volume.size());
    copy.write_at(0, b"raw database");
    assert_refused_untouched(&plugin, &copy, &["no known format"]);

    volume.fs_type = "block";
    plugin.stage(&volume).unwrap();
    volume.write_at(0, b"raw database");
    volume.fs_type = "ext4";
    assert_refused_untouched(&plugin, &volume, &["no known format"]);
}

#[test]
fn a_marker_licenses_nothing_once_another_program_has_written_to_the_start() {
    let machine = Machine::new();
    let (plugin, volume) = (machine.plugin(), machine.volume("ext4"));
    machine.wrap_tool("mke2fs", "exit 1");
    plugin.stage(&volume).unwrap_err();
    machine.unwrap_tool("mke2fs");

    volume.write_at(0, b"raw database");
    assert_refused_untouched(&plugin, &volume, &["no known format"]);
    let mut ciphertext = [0; 4096];
    fastrand::Rng::with_seed(1).fill(&mut ciphertext);
    volume.write_at(0, &ciphertext);
    assert_refused_untouched(&plugin, &volume, &["ciphertext"]);
}

#[test]
fn a_copy_of_a_half_made_xfs_is_refused_as_that() {
    let machine = Machine::new();
    let (writes, volume) = (count_writes(&machine, "xfs"), machine.volume("xfs"));
    stage_and_die(&machine, &volume, &mkfs_killed_at(writes));
    let copy = machine.copy_of(&volume, volume.size());
    assert_refused_untouched(&machine.plugin(), &copy, &["never finished"]);
}

const MKFS_THAT_WAITS: &str = r#"echo run >>$here/runs; until [ -e $here/go ] || [ ! -e $here/runs ]; do sleep 0.05; done; exec $real "$@""#;

#[test]
fn a_second_stage_during_mkfs_is_never_an_early_success() {
    let machine = Machine::new();
    let (mut plugin, volume) = (machine.plugin(), machine.volume("ext4"));
    machine.wrap_tool("mke2fs", MKFS_THAT_WAITS);
    plugin.timeout = Duration::from_secs(1);
    eventually("mkfs starts", || plugin.stage(&volume).is_err() && machine.path("runs").exists());
    plugin.stage(&volume).unwrap_err();
    plugin.unstage(&volume).unwrap_err();
    plugin.publish(&volume).unwrap_err();

    fs::write(machine.path("go"), "").unwrap();
    plugin.timeout = Duration::from_secs(60);
    plugin.stage(&volume).unwrap();
    assert!(machine.is_mounted(&volume.staging));
    assert_eq!(fs::read_to_string(machine.path("runs")).unwrap(), "run\n");
}

#[test]
fn a_mkfs_that_outlives_the_plugin_keeps_the_next_one_away() {
    let machine = Machine::new();
    let volume = machine.volume("ext4");
    machine.wrap_tool("mke2fs", &format!("kill -9 $PPID; {MKFS_THAT_WAITS}"));
    machine.plugin().stage(&volume).unwrap_err();
    let plugin = machine.plugin();
    assert_fails(plugin.stage(&volume), Code::Unavailable, &["earlier mkfs"]);

    fs::write(machine.path("go"), "").unwrap();
    eventually("the retry succeeds", || plugin.stage(&volume).is_ok());
    assert_eq!(fs::read_to_string(machine.path("runs")).unwrap(), "run\n");
}

/// A volume whose bytes are a file on another volume, through which a test can break it.
fn nested_volume(machine: &Machine, outer: &Volume) -> Volume {
    let image = outer.staging.join("image");
    fs::File::create(&image).unwrap().set_len(64 * MIB).unwrap();
    machine.volume_on("ext4", &image)
}

struct Frozen<'a>(&'a Volume);

impl Drop for Frozen<'_> {
    fn drop(&mut self) {
        run("fsfreeze", ["--unfreeze".as_ref(), self.0.staging.as_path()]);
    }
}

#[test]
fn a_hung_device_blocks_no_other_volume_and_no_probe() {
    let machine = Machine::new();
    let (mut plugin, outer, healthy) = (machine.plugin(), machine.volume("xfs"), machine.volume("ext4"));
    plugin.stage(&outer).unwrap();
    let hung = nested_volume(&machine, &outer);
    run("fsfreeze", ["--freeze".as_ref(), outer.staging.as_path()]);
    let frozen = Frozen(&outer);

    plugin.timeout = Duration::from_secs(1);
    plugin.stage(&hung).unwrap_err();
    plugin.timeout = Duration::from_secs(60);
    assert!(plugin.is_ready());
    plugin.set_up(&healthy);
    plugin.stats(&healthy).unwrap();
    plugin.tear_down(&healthy);

    drop(frozen);
    plugin.stage(&hung).unwrap();
}

#[test]
fn a_device_that_returns_errors_is_not_written_to() {
    let machine = Machine::new();
    let (plugin, outer) = (machine.plugin(), machine.volume("xfs"));
    plugin.stage(&outer).unwrap();
    let failing = nested_volume(&machine, &outer);
    run("xfs_io", ["-x", "-c", "shutdown", outer.staging.to_str().unwrap()]);

    let statistics = failing.device.replace("/dev/", "/sys/block/") + "/stat";
    let writes = || fs::read_to_string(&statistics).unwrap().split_whitespace().nth(4).unwrap().to_owned();
    let before = writes();
    assert_fails(plugin.stage(&failing), Code::Unavailable, &["Input/output error"]);
    assert_eq!(writes(), before);
}
