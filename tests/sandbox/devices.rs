//! Real bytes on loop devices. These need root.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use aws_sdk_ec2::types::InstanceSpecification;
use tempfile::TempDir;
use zonal_csi::sandbox::{InstanceState, Model, Node, Options, Sandbox};

use crate::rig::{A, B, Rig, eventually, id};

/// The sandbox comes first, so that it is dropped before its directory.
async fn start() -> (Sandbox, Rig, TempDir) {
    let dir = tempfile::Builder::new().prefix("sand box").tempdir().unwrap();
    let options = Options { model: Model::instant(), ..Options::new(dir.path(), &[A, A, B]) };
    let sandbox = Sandbox::start(options).await.unwrap();
    assert!(sandbox.has_devices, "this test needs root and loop devices");
    let rig = Rig::in_process(sandbox.region.clone());
    (sandbox, rig, dir)
}

/// Finds a volume's device by its serial, as a node does.
pub fn find_device(root: &Path, volume: &str) -> Option<PathBuf> {
    let has_serial = |disk: &fs::DirEntry| {
        fs::read_to_string(disk.path().join("device/serial"))
            .is_ok_and(|it| it.trim() == volume.replace('-', ""))
    };
    let disk = fs::read_dir(root.join("sys/block")).unwrap().flatten().find(has_serial)?;
    Some(root.join("dev").join(disk.file_name()))
}

async fn attach(rig: &Rig, volume: &str, node: &Node, name: &str) -> PathBuf {
    assert_eq!(rig.attach(volume, &node.instance_id, name).await, "ok");
    eventually("the device appears", || find_device(&node.device_root, volume).is_some()).await;
    find_device(&node.device_root, volume).unwrap()
}

pub fn run(command: &mut Command) {
    assert!(command.status().unwrap().success(), "{command:?}");
}

pub fn format(device: &Path) {
    run(Command::new("mkfs.ext4").arg("-q").arg(device));
}

pub fn mount(device: &Path, target: &Path) {
    fs::create_dir_all(target).unwrap();
    run(Command::new("mount").arg(device).arg(target));
}

/// The mounts and loop devices that have to do with a directory.
pub fn leftovers(dir: &Path) -> Vec<String> {
    let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap().replace(r"\040", " ");
    let disks = fs::read_dir("/sys/block").unwrap().flatten();
    let files = disks.filter_map(|disk| fs::read_to_string(disk.path().join("loop/backing_file")).ok());
    mounts
        .lines()
        .map(String::from)
        .chain(files)
        .filter(|line| line.contains(dir.to_str().unwrap()))
        .collect()
}

#[tokio::test]
async fn bytes_survive_growth_a_snapshot_into_another_zone_and_a_clone() {
    let (sandbox, rig, dir) = start().await;
    let volume = rig.volume().await;
    let device = attach(&rig, &volume, &sandbox.nodes[0], "/dev/sdf").await;
    let mut disk = File::options().read(true).write(true).open(device).unwrap();
    rig.ec2.modify_volume().volume_id(&volume).size(2).send().await.unwrap();
    rig.describe(&volume).await;
    assert_eq!(disk.seek(SeekFrom::End(0)).unwrap(), 2 << 30);
    disk.write_all_at(b"far out", 3 << 29).unwrap();
    disk.sync_all().unwrap();
    drop(disk);

    let snapshot = rig.ec2.create_snapshot().volume_id(&volume).send().await.unwrap().snapshot_id.unwrap();
    let restored = id(rig.create().availability_zone(B).size(3).snapshot_id(snapshot)).await;
    let clone = rig.ec2.copy_volumes().source_volume_id(&volume).send().await.unwrap();
    for (copy, node) in [(restored.as_str(), 2), (clone.volumes()[0].volume_id().unwrap(), 1)] {
        let mut read = [0; 7];
        let device = attach(&rig, copy, &sandbox.nodes[node], "/dev/sdf").await;
        File::open(device).unwrap().read_exact_at(&mut read, 3 << 29).unwrap();
        assert_eq!(&read, b"far out");
    }
    sandbox.stop().await.unwrap();
    eventually("nothing is left", || leftovers(dir.path()).is_empty()).await;
}

#[tokio::test]
async fn a_plain_detach_takes_a_mounted_volume_from_a_nitro_instance() {
    let (sandbox, rig, dir) = start().await;
    let (volume, [first, second]) = (rig.volume().await, [0, 1].map(|index| &sandbox.nodes[index]));
    let (old, new) = (sandbox.dir().join("old"), sandbox.dir().join("new"));
    let device = attach(&rig, &volume, first, "/dev/sdf").await;
    format(&device);
    mount(&device, &old);
    let write = |text| {
        fs::write(old.join("file"), text).unwrap();
        File::open(old.join("file")).unwrap().sync_all().unwrap();
    };
    write("kept");
    rig.detach(&volume, &first.instance_id).await;
    assert_eq!(rig.states(&volume).await, "available");
    write("lost");
    mount(&attach(&rig, &volume, second, "/dev/sdf").await, &new);
    assert_eq!(fs::read_to_string(new.join("file")).unwrap(), "kept");
    sandbox.stop().await.unwrap();
    eventually("nothing is left", || leftovers(dir.path()).is_empty()).await;
}

#[tokio::test]
async fn on_xen_a_mounted_volume_stays_busy_until_it_is_unmounted() {
    let (sandbox, rig, _dir) = start().await;
    let (volume, node, target) = (rig.volume().await, &sandbox.nodes[0], sandbox.dir().join("mount"));
    rig.region.edit_instance(&node.instance_id, |it| it.instance_type = "m4.large".into()).unwrap();
    rig.region.attach(&volume, &node.instance_id, "/dev/sdf").unwrap();
    let device = node.device_root.join("dev/xvdf");
    format(&device);
    mount(&device, &target);
    rig.detach(&volume, &node.instance_id).await;
    assert_eq!(rig.states(&volume).await, "in-use busy");
    run(Command::new("umount").arg(&target));
    eventually("the detach completes", || rig.region.volume(&volume).unwrap().attachments.is_empty()).await;
    assert!(!device.is_symlink());
    sandbox.stop().await.unwrap();
}

#[tokio::test]
async fn a_stop_takes_the_mounts_and_a_forced_detach_cuts_the_writer_off() {
    let (sandbox, rig, dir) = start().await;
    let (volume, [first, second]) = (rig.volume().await, [0, 1].map(|index| &sandbox.nodes[index]));
    let (old, new) = (sandbox.dir().join("old"), sandbox.dir().join("new"));
    let device = attach(&rig, &volume, first, "/dev/sdf").await;
    format(&device);
    mount(&device, &old);
    fs::write(old.join("file"), "kept").unwrap();
    rig.region.set_instance_state(&first.instance_id, InstanceState::Stopped).unwrap();
    assert!(!old.join("file").exists() && find_device(&first.device_root, &volume).is_none());
    rig.region.set_instance_state(&first.instance_id, InstanceState::Running).unwrap();
    mount(&find_device(&first.device_root, &volume).unwrap(), &old);

    rig.force_detach(&volume).await;
    assert_eq!(rig.states(&volume).await, "available");
    fs::write(old.join("file"), "lost").unwrap();
    File::open(old.join("file")).unwrap().sync_all().unwrap();
    mount(&attach(&rig, &volume, second, "/dev/sdf").await, &new);
    assert_eq!(fs::read_to_string(new.join("file")).unwrap(), "kept");
    sandbox.stop().await.unwrap();
    eventually("nothing is left", || leftovers(dir.path()).is_empty()).await;
}

#[tokio::test]
async fn a_raw_device_that_is_held_open_is_cut_off_by_a_detach() {
    let (sandbox, rig, _dir) = start().await;
    let (volume, node) = (rig.volume().await, &sandbox.nodes[0]);
    let held = File::options().write(true).open(attach(&rig, &volume, node, "/dev/sdf").await).unwrap();
    held.write_all_at(b"kept", 0).unwrap();
    rig.detach(&volume, &node.instance_id).await;
    assert_eq!(rig.states(&volume).await, "available");
    held.write_all_at(b"lost", 0).unwrap();
    held.sync_all().unwrap();
    let mut read = [0; 4];
    File::open(sandbox.dir().join("disks").join(volume)).unwrap().read_exact_at(&mut read, 0).unwrap();
    assert_eq!(&read, b"kept");
    sandbox.stop().await.unwrap();
}

#[tokio::test]
async fn a_group_snapshot_of_busy_disks_is_one_moment_and_has_no_dirty_page() {
    const FAR: u64 = 32 << 20;
    let (sandbox, rig, _dir) = start().await;
    let (node, volumes) = (&sandbox.nodes[0], [rig.volume().await, rig.volume().await]);
    let mut disks = Vec::new();
    for (volume, name) in volumes.iter().zip(["/dev/sdf", "/dev/sdg"]) {
        let disk = File::options().write(true).open(attach(&rig, volume, node, name).await).unwrap();
        disk.write_all_at(&vec![0; FAR as usize + 8], 0).unwrap();
        disk.sync_all().unwrap();
        disks.push(disk);
    }
    // Each count goes to the start and the end of one disk and then of the other, and each write waits for
    // the last.
    let places = [(0, 0), (0, FAR), (1, 0), (1, FAR)];
    let synchronous = ["nvme1n1", "nvme2n1"].map(|name| {
        let path = node.device_root.join("dev").join(name);
        File::options().write(true).custom_flags(nix::libc::O_DSYNC).open(path).unwrap()
    });
    let count = Arc::new(AtomicU64::new(0));
    let counted = Arc::downgrade(&count);
    let writer = std::thread::spawn(move || {
        while let Some(next) = counted.upgrade().map(|count| count.fetch_add(1, Relaxed) + 1) {
            for (disk, offset) in places {
                synchronous[disk].write_all_at(&next.to_le_bytes(), offset).unwrap();
            }
        }
    });
    let mut flushed = 0;
    for round in 1..=5 {
        let before = count.load(Relaxed);
        eventually("the writer goes on", || count.load(Relaxed) > before + 1).await;
        let dirty = 2 * FAR * round;
        disks[0].write_all_at(&[1], dirty).unwrap();
        let group = InstanceSpecification::builder().instance_id(&node.instance_id).exclude_boot_volume(true);
        let taken = rig.ec2.create_snapshots().instance_specification(group.build()).send().await.unwrap();
        let read = |(disk, offset): (usize, u64)| {
            let snapshot =
                taken.snapshots().iter().find(|it| it.volume_id() == Some(&volumes[disk])).unwrap();
            let file = File::open(sandbox.dir().join("disks").join(snapshot.snapshot_id().unwrap())).unwrap();
            let mut bytes = [0; 8];
            file.read_exact_at(&mut bytes, offset).unwrap();
            u64::from_le_bytes(bytes)
        };
        let counts = places.map(read);
        let is_one_moment = counts.is_sorted_by(|a, b| a >= b) && counts[0] - counts[3] <= 1;
        assert!(is_one_moment && counts[3] > before, "{counts:?}; this test needs its directory on ext4");
        flushed += read((0, dirty));
    }
    // The kernel may write one of them out by itself.
    assert!(flushed < 5);
    drop((count, disks));
    writer.join().unwrap();
    sandbox.stop().await.unwrap();
}
