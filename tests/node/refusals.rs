//! What may be data is refused, and not a byte of it changes.

use std::{fs, os::unix::fs::OpenOptionsExt};

use tonic::Code;
use zonal_csi::csi::pb::volume_capability::access_mode::Mode;

use crate::{
    formatting::add_atari_table,
    rig::{MIB, Machine, Plugin, Volume, assert_fails, follow_advice, run},
};

#[track_caller]
pub fn assert_refused_untouched(plugin: &Plugin, volume: &Volume, words: &[&str]) {
    let before = volume.fingerprint();
    assert_fails(plugin.stage(volume), Code::FailedPrecondition, &[&[&volume.id[..]], words].concat());
    assert_eq!(volume.fingerprint(), before);
}

fn make_luks(volume: &Volume) {
    let key = volume.image.with_extension("key");
    fs::write(&key, "passphrase").unwrap();
    let options = "luksFormat -q --type luks2 --disable-locks --pbkdf pbkdf2 --pbkdf-force-iterations 1000";
    run("cryptsetup", options.split(' ').chain([&volume.device, key.to_str().unwrap()]));
}

#[test]
fn a_filesystem_without_its_primary_superblock_is_refused_with_the_repair_command() {
    let machine = Machine::new();
    let plugin = machine.plugin();
    for (fs_type, magic, repair) in
        [("ext4", 1024 + 56, "e2fsck -b"), ("xfs", 0, "xfs_repair"), ("btrfs", 65536 + 64, "btrfs rescue")]
    {
        let mut volume = machine.volume(fs_type);
        volume.format_with_data();
        volume.write_at(magic, &[0, 0]);
        assert_refused_untouched(&plugin, &volume, &["damaged", "superblock", repair]);

        let restored = machine.copy_of(&volume, 1024 * MIB);
        assert_refused_untouched(&plugin, &restored, &[]);

        // The context still says "new" on every later attach.
        volume.mark_encrypted_and_new();
        volume.write_at(0, &[0; 2 * MIB as usize]);
        assert_refused_untouched(&plugin, &volume, &[repair]);
    }
}

#[test]
fn a_luks_container_without_its_first_header_is_repaired_by_the_printed_command() {
    let machine = Machine::new();
    let (plugin, volume) = (machine.plugin(), machine.volume("ext4"));
    make_luks(&volume);
    let identity = volume.blkid("UUID");
    volume.write_at(0, &[0; 4096]);
    // An older blkid does not look for the second header.
    machine.wrap_tool("blkid", "exit 2");
    assert_refused_untouched(&plugin, &volume, &["damaged LUKS2"]);
    follow_advice(&plugin.stage(&volume).unwrap_err());
    assert_eq!((&volume.read_at::<4>(0), volume.blkid("UUID")), (b"LUKS", identity));
}

#[test]
fn a_damaged_xfs_is_recognised_after_it_has_grown() {
    let machine = Machine::new();
    let (plugin, volume) = (machine.plugin(), machine.sized_volume("xfs", 3 * 1024 * MIB));
    volume.format_with_data();
    volume.resize(10 * 1024 * MIB);
    volume.write_at(0, &[0; 512]);
    assert_refused_untouched(&plugin, &volume, &["xfs_repair"]);
}

#[test]
fn another_filesystem_is_refused_naming_both() {
    let machine = Machine::new();
    let plugin = machine.plugin();
    for (found, asked) in [("xfs", "ext4"), ("ext4", "xfs"), ("ext2", "btrfs")] {
        let mut volume = machine.volume(found);
        volume.format_with_data();
        volume.fs_type = asked;
        assert_refused_untouched(&plugin, &volume, &[found, asked]);
    }
}

#[test]
fn partition_tables_and_containers_are_refused_even_on_a_new_encrypted_volume() {
    let machine = Machine::new();
    let plugin = machine.plugin();
    let refused = |words: &[&str], prepare: &dyn Fn(&Volume)| {
        let mut volume = machine.sized_volume("ext4", 24 * MIB);
        volume.fill_with_noise();
        volume.mark_encrypted_and_new();
        prepare(&volume);
        assert_refused_untouched(&plugin, &volume, words);
    };
    for label in ["dos", "gpt"] {
        let script =
            |volume: &Volume| format!("echo , | sfdisk -q --no-tell-kernel -X {label} {}", volume.device);
        refused(&[label, "partition"], &|volume| drop(run("sh", ["-c", &script(volume)])));
    }
    refused(&["LVM2"], &|volume| drop(run("pvcreate", ["--devices", &volume.device, &volume.device])));
    refused(&["swap"], &|volume| drop(run("mkswap", [&volume.device])));
    refused(&["LUKS"], &make_luks);
    refused(&["LUKS"], &|volume| {
        make_luks(volume);
        volume.write_at(0, &volume.read_at::<16384>(20 * MIB));
    });
}

#[test]
fn a_filesystem_that_was_partitioned_over_is_neither_checked_nor_mounted() {
    let machine = Machine::new();
    let (plugin, volume) = (machine.plugin(), machine.volume("ext4"));
    volume.format_with_data();
    run("sh", ["-c", &format!("echo , | sfdisk -q --no-tell-kernel --wipe never {}", volume.device)]);
    assert_eq!(["TYPE", "PTTYPE"].map(|tag| volume.blkid(tag)), ["ext4", "dos"]);
    assert_refused_untouched(&plugin, &volume, &["ext4", "dos", "partition"]);
}

#[test]
fn bytes_of_no_known_format_are_refused_wherever_a_sample_falls() {
    let machine = Machine::new();
    let plugin = machine.plugin();
    for offset in [0, 700_000, 512 * MIB, 300 * MIB + 5, 1024 * MIB - 20] {
        let mut volume = machine.sized_volume("ext4", 1024 * MIB);
        volume.mark_encrypted_and_new();
        volume.write_at(offset, b"raw database");
        assert_refused_untouched(&plugin, &volume, &["no known format"]);
    }
}

#[test]
fn noise_is_data_unless_the_volume_is_both_encrypted_and_made_empty() {
    let machine = Machine::new();
    let (plugin, mut volume) = (machine.plugin(), machine.sized_volume("ext4", 16 * MIB));
    volume.fill_with_noise();
    for key in ["devicePath", "encrypted", "madeEmpty"] {
        volume.publish_context = [(key.into(), "true".into())].into();
        assert_refused_untouched(&plugin, &volume, &["zonal.ebs.csi/noise=blank"]);
    }
    add_atari_table(&volume);
    assert_refused_untouched(&plugin, &volume, &["atari", "zonal.ebs.csi/noise=blank"]);
}

#[test]
fn a_new_encrypted_volume_that_has_been_written_to_is_refused() {
    let machine = Machine::new();
    let (plugin, mut volume) = (machine.plugin(), machine.sized_volume("ext4", 16 * MIB));
    volume.mark_encrypted_and_new();
    volume.fill_with_noise();
    volume.resize(64 * MIB);
    assert_refused_untouched(&plugin, &volume, &["ciphertext"]);

    volume.fill_with_noise();
    volume.write_at(32 * MIB, "a page of a raw database. ".repeat(40).as_bytes());
    volume.publish_context.insert("noise".into(), "blank".into());
    assert_refused_untouched(&plugin, &volume, &["no known format"]);
}

#[test]
fn a_read_only_mount_never_formats() {
    let machine = Machine::new();
    let (plugin, mut volume) = (machine.plugin(), machine.volume("ext4"));
    volume.mode = Mode::SingleNodeReaderOnly;
    assert_refused_untouched(&plugin, &volume, &["read-only"]);
    (volume.mode, volume.flags) = (Mode::SingleNodeWriter, vec!["noatime,ro".into()]);
    assert_refused_untouched(&plugin, &volume, &["read-only"]);
}

#[test]
fn a_blank_device_that_something_else_holds_is_not_formatted() {
    let machine = Machine::new();
    let (plugin, volume) = (machine.plugin(), machine.volume("ext4"));
    let _holder =
        fs::File::options().read(true).custom_flags(nix::libc::O_EXCL).open(&volume.device).unwrap();
    assert_refused_untouched(&plugin, &volume, &["in use"]);
}

#[test]
fn a_probe_that_fails_is_not_taken_for_a_blank_device() {
    let machine = Machine::new();
    let (plugin, volume) = (machine.plugin(), machine.volume("ext4"));
    let blank = volume.fingerprint();
    for script in ["exit 4", "kill -9 $$"] {
        machine.wrap_tool("blkid", script);
        assert_fails(plugin.stage(&volume), Code::Unavailable, &["blkid"]);
        assert_eq!(volume.fingerprint(), blank);
    }
    // As blkid does when it cannot open the device.
    machine.wrap_tool("blkid", "exit 2");
    volume.format_with_data();
    assert_refused_untouched(&plugin, &volume, &[]);
}
