//! The QEMU suite's scenarios. `tests/qemu/run` runs this inside the guest, beside the plugin.

mod machine;

use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::FileExt,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use machine::{Guest, Volume, shell, wait_until};

const MIB: u64 = 1 << 20;

macro_rules! scenarios {
    ($($name:ident),*) => { [$((stringify!($name), $name as fn(&Guest) -> Result<()>)),*] };
}

fn main() -> Result<()> {
    let guest = Guest::connect()?;
    for (name, scenario) in scenarios![
        hot_plugged_disks_are_found_by_serial_in_any_order,
        ext4_grows_while_mounted_under_a_writer,
        a_partition_is_used_and_its_table_is_never_formatted,
        a_disk_pulled_from_under_its_mounts_is_abnormal_and_can_be_unstaged,
        a_btrfs_copy_is_never_confused_with_its_source,
        the_statistics_command_reaches_the_nvme_controller
    ] {
        scenario(&guest).with_context(|| format!("{name} FAILED"))?;
        println!("{name} ... ok");
    }
    Ok(())
}

fn hot_plugged_disks_are_found_by_serial_in_any_order(guest: &Guest) -> Result<()> {
    let volumes = [Volume::new(1, "ext4"), Volume::new(2, "xfs"), Volume::new(3, "btrfs")];
    let mut names_of_first = Vec::new();
    for (round, order) in [[0, 1, 2], [2, 1, 0], [1, 0, 2]].into_iter().enumerate() {
        for volume in order.map(|index| &volumes[index]) {
            // No wait for the device: the plugin does that.
            guest.plug(volume)?;
            guest.set_up(volume)?;
            let diary = volume.target().join("diary");
            ensure!(fs::read_to_string(&diary).unwrap_or_default() == volume.id.repeat(round), "wrong disk");
            fs::write(diary, volume.id.repeat(round + 1))?;
        }
        names_of_first.push(volumes[0].device()?);
        for volume in &volumes {
            guest.tear_down(volume)?;
            guest.unplug(volume)?;
        }
    }
    ensure!(names_of_first == ["/dev/nvme0n1", "/dev/nvme2n1", "/dev/nvme1n1"], "{names_of_first:?}");
    Ok(())
}

/// QEMU cannot resize an NVMe disk, so the filesystem starts smaller than its device.
fn ext4_grows_while_mounted_under_a_writer(guest: &Guest) -> Result<()> {
    let volume = Volume::new(4, "ext4");
    guest.plug(&volume)?;
    let (device, staging) = (volume.device()?, volume.staging());
    let make_small = format!("/usr/sbin/mke2fs -qF -t ext4 -b 4096 {device} 256M");
    let is_grown = || anyhow::Ok(guest.stats(&volume)?.usage[0].total.cast_unsigned() > 900 * MIB);
    shell(&format!("{make_small} && mkdir -p {staging} && mount {device} {staging}"))?;
    guest.publish(&volume)?;
    ensure!(!is_grown()?);

    let (path, written, stop) = (volume.target().join("log"), AtomicU64::new(0), AtomicBool::new(false));
    let record = |number: u64| number.to_le_bytes().repeat(512);
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let mut log = File::create(&path)?;
            while !stop.load(Relaxed) {
                log.write_all(&record(written.load(Relaxed))).and_then(|()| log.sync_data())?;
                written.fetch_add(1, Relaxed);
                std::thread::sleep(Duration::from_millis(2));
            }
            anyhow::Ok(())
        });
        let writes_go_on = || {
            let so_far = written.load(Relaxed);
            wait_until("the writer goes on", || (written.load(Relaxed) > so_far + 10).then_some(()))
        };
        let expanded =
            writes_go_on().and_then(|()| guest.expand(&volume, 1024 * MIB)).and_then(|()| writes_go_on());
        stop.store(true, Relaxed);
        writer.join().ok().context("the writer panicked")?.and(expanded)
    })?;
    ensure!(is_grown()?);
    guest.tear_down(&volume)?;
    shell(&format!("/usr/sbin/e2fsck -fn {device}"))?;
    guest.set_up(&volume)?;
    ensure!(
        fs::read(&path)? == (0..written.into_inner()).flat_map(record).collect::<Vec<_>>(),
        "lost a write"
    );
    guest.tear_down(&volume)?;

    shell(&make_small)?;
    guest.set_up(&volume)?;
    ensure!(is_grown()?, "staging did not grow it");
    guest.tear_down(&volume)?;
    guest.unplug(&volume)
}

fn a_partition_is_used_and_its_table_is_never_formatted(guest: &Guest) -> Result<()> {
    let mut volume = Volume::new(5, "ext4");
    guest.plug(&volume)?;
    let device = volume.device()?;
    let entry =
        |start: u32| [[0; 4], [0x83, 0, 0, 0], start.to_le_bytes(), 204_800u32.to_le_bytes()].concat();
    let table = [entry(2048), entry(206_848), vec![0; 32], vec![0x55, 0xaa]].concat();
    File::options().write(true).open(&device)?.write_all_at(&table, 446)?;
    shell(&format!("sync && blockdev --rereadpt {device}"))?;

    let refusal = guest.set_up(&volume).err().context("the whole disk was formatted")?;
    ensure!(refusal.to_string().contains("partition table"), refusal);
    volume.partition = 2;
    guest.set_up(&volume)?;
    shell(&format!("grep '^{device}p2 {} ext4' /proc/mounts", volume.staging()))?;
    guest.tear_down(&volume)?;
    shell(&format!("! grep {device} /proc/mounts"))?;
    guest.unplug(&volume)
}

fn a_disk_pulled_from_under_its_mounts_is_abnormal_and_can_be_unstaged(guest: &Guest) -> Result<()> {
    let successor = Volume::new(6, "block");
    for volume in
        [Volume::new(1, "ext4"), Volume::new(2, "xfs"), Volume::new(3, "btrfs"), Volume::new(4, "block")]
    {
        let is_abnormal = || anyhow::Ok(guest.stats(&volume)?.volume_condition.is_some_and(|it| it.abnormal));
        guest.plug(&volume)?;
        guest.set_up(&volume)?;
        ensure!(!is_abnormal()?);
        guest.unplug(&volume)?;
        // It may inherit the name and the number of the disk that has gone.
        guest.plug(&successor)?;
        successor.device()?;
        ensure!(is_abnormal()?, "{} looks healthy", volume.fs_type);
        guest.tear_down(&volume)?;
        shell(&format!("! grep {} /proc/mounts", volume.id))?;
        guest.unplug(&successor)?;
    }
    Ok(())
}

fn a_btrfs_copy_is_never_confused_with_its_source(guest: &Guest) -> Result<()> {
    let (source, copy) = (Volume::new(7, "btrfs"), Volume::new(8, "btrfs"));
    guest.plug(&source)?;
    guest.plug(&copy)?;
    let (from, to) = (source.device()?, copy.device()?);
    shell(&format!(
        "/usr/sbin/mkfs.btrfs -q -b 128M {from} && dd if={from} of={to} bs=1M count=128 conv=fsync"
    ))?;
    guest.set_up(&source)?;
    fs::write(source.target().join("only in the source"), "")?;
    // Kernels before 6.7 cannot mount both at once.
    let is_beside = guest.set_up(&copy).is_ok();
    ensure!(!copy.target().join("only in the source").exists());
    guest.tear_down(&source)?;
    if !is_beside {
        guest.set_up(&copy)?;
    }
    ensure!(fs::read_dir(copy.target())?.count() == 0, "the copy shows its source's files");
    guest.tear_down(&copy)
}

/// QEMU's controller has no EBS log page. Its refusal shows that the command was well formed.
fn the_statistics_command_reaches_the_nvme_controller(guest: &Guest) -> Result<()> {
    const INVALID_FIELD: &str = "NVMe status 0x4002";
    let volume = Volume::new(1, "ext4");
    guest.plug(&volume)?;
    guest.set_up(&volume)?;
    shell("wget -qO- http://127.0.0.1:3302/metrics | grep 'nvme_collector_errors_total.* 1$'")?;
    ensure!(fs::read_to_string("/run/plugin.log")?.contains(INVALID_FIELD));
    guest.tear_down(&volume)
}
