//! Raw block volumes.

use std::{fs, io::Write, path::Path};

use tonic::Code;
use zonal_csi::csi::pb::volume_capability::access_mode::Mode;

use crate::{
    refusals::assert_refused_untouched,
    rig::{MIB, Machine, assert_fails, run},
};

fn write(path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    let mut device = fs::File::options().write(true).open(path)?;
    device.write_all(bytes).and_then(|()| device.sync_all())
}

#[test]
fn a_block_volume_is_published_as_its_device_and_never_formatted() {
    let machine = Machine::new();
    let (plugin, mut volume) = (machine.plugin(), machine.volume("block"));
    volume.mode = Mode::MultiNodeMultiWriter;
    let blank = volume.fingerprint();
    plugin.set_up(&volume);
    plugin.set_up(&volume);
    assert_eq!((volume.fingerprint(), machine.mounts_at(&volume.target).len()), (blank, 1));

    write(&volume.target, b"raw database").unwrap();
    plugin.tear_down(&volume);
    assert!(!volume.target.exists());
    assert_eq!(&volume.read_at(0), b"raw database");

    volume.volume_context.insert("blocksize".into(), "4096".into());
    assert_fails(plugin.stage(&volume), Code::InvalidArgument, &["raw block"]);
}

#[test]
fn a_read_only_block_volume_takes_no_writes() {
    let machine = Machine::new();
    let (plugin, mut volume) = (machine.plugin(), machine.volume("block"));
    volume.readonly = true;
    plugin.set_up(&volume);
    write(&volume.target, b"stray write").unwrap_err();

    volume.readonly = false;
    assert_fails(plugin.publish(&volume), Code::AlreadyExists, &["ro"]);
    let reader = std::mem::replace(&mut volume.target, machine.path("writer"));
    assert_fails(plugin.publish(&volume), Code::FailedPrecondition, &["read-only and writable"]);

    volume.target = reader;
    plugin.unpublish(&volume).unwrap();
    write(volume.device.as_ref(), b"raw database").unwrap();
}

#[test]
fn an_unpublish_that_was_interrupted_still_makes_the_device_writable_again() {
    let machine = Machine::new();
    let (plugin, mut volume) = (machine.plugin(), machine.volume("block"));
    volume.readonly = true;
    plugin.set_up(&volume);
    run("umount", [&volume.target]);
    plugin.unpublish(&volume).unwrap();
    write(volume.device.as_ref(), b"raw database").unwrap();
}

#[test]
fn a_device_that_a_workload_has_raw_is_not_formatted_under_it() {
    let machine = Machine::new();
    let (plugin, mut volume) = (machine.plugin(), machine.volume("block"));
    plugin.set_up(&volume);
    volume.fs_type = "ext4";
    assert_refused_untouched(&plugin, &volume, &["raw", volume.target.to_str().unwrap()]);
    plugin.unpublish(&volume).unwrap();
    plugin.stage(&volume).unwrap();
}

#[test]
fn a_device_is_not_made_read_only_under_its_mounted_filesystem() {
    let machine = Machine::new();
    let (plugin, mut volume) = (machine.plugin(), machine.volume("ext4"));
    plugin.stage(&volume).unwrap();
    (volume.fs_type, volume.readonly) = ("block", true);
    assert_fails(plugin.publish(&volume), Code::FailedPrecondition, &["in use"]);
    assert_eq!(run("blockdev", ["--getro", &volume.device]), "0");
}

#[test]
fn a_block_volume_reports_its_size_as_it_grows() {
    let machine = Machine::new();
    let (plugin, volume) = (machine.plugin(), machine.volume("block"));
    plugin.set_up(&volume);
    assert_fails(plugin.expand(&volume, 128 * MIB), Code::Unavailable, &["not yet"]);
    volume.resize(128 * MIB);
    assert_eq!(plugin.expand(&volume, 128 * MIB).unwrap(), 128 * MIB);
    let totals: Vec<_> =
        plugin.stats(&volume).unwrap().usage.iter().map(|usage| usage.total as u64).collect();
    assert_eq!(totals, [128 * MIB]);
}

#[test]
fn a_device_that_the_incumbent_bound_is_taken_over_and_removed_once_it_is_gone() {
    let machine = Machine::new();
    let (plugin, mut volume) = (machine.plugin(), machine.volume("block"));
    volume.target = machine.path("bound");
    fs::write(&volume.target, "").unwrap();
    run("mount", ["--bind".as_ref(), volume.device.as_ref(), volume.target.as_path()]);
    plugin.set_up(&volume);
    assert_eq!(machine.mounts_at(&volume.target).len(), 1);

    volume.unplug();
    assert!(plugin.stats(&volume).unwrap().volume_condition.unwrap().abnormal);
    plugin.tear_down(&volume);
    assert!(!volume.target.exists());
}
