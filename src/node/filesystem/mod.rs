//! Making, checking and growing filesystems.

mod check;
mod format;

use std::{fs, path::Path};

use check::{Depth, check};
pub use format::format;

use super::{
    content::superblock::{self, Ext, LENGTH, Summary, Xfs},
    disk::Disk,
    tools::{self, Outcome, Permit},
};
use crate::model::{Error, FsType, Kind, Result};

/// A fully grown filesystem may be this much smaller than its device, because another group would not fit.
const UNUSABLE_TAIL: u64 = 32 << 20;

fn summary(disk: &Disk, fs_type: FsType) -> Result<Summary> {
    let summary = match fs_type {
        FsType::Ext4 | FsType::Ext3 => Some(ext_superblock(disk)?.summary),
        FsType::Xfs => Xfs::parse(&disk.read(0, LENGTH)?).map(|xfs| xfs.summary),
        FsType::Btrfs => superblock::btrfs(&disk.read(superblock::BTRFS_OFFSET, LENGTH)?),
    };
    summary.ok_or_else(|| no_superblock(disk, fs_type.as_str()))
}

pub(super) fn has_ext(disk: &Disk) -> Result<bool> {
    Ok(Ext::parse(&disk.read(superblock::EXT_OFFSET, LENGTH)?).is_some())
}

fn ext_superblock(disk: &Disk) -> Result<Ext> {
    Ext::parse(&disk.read(superblock::EXT_OFFSET, LENGTH)?).ok_or_else(|| no_superblock(disk, "ext"))
}

fn no_superblock(disk: &Disk, name: &str) -> Error {
    Error::internal(format!("{disk} has no valid {name} superblock; check it by hand"))
}

fn is_ext(fs_type: FsType) -> bool {
    matches!(fs_type, FsType::Ext4 | FsType::Ext3)
}

/// Checks an unmounted ext filesystem before a read-write mount, and grows it if that cannot be done later.
/// xfs and btrfs need no check, because they recover when they are mounted.
pub fn prepare(disk: &Disk, fs_type: FsType) -> Result<()> {
    if !is_ext(fs_type) {
        return Ok(());
    }
    // If the superblock cannot be parsed, e2fsck says what is wrong with it.
    if ext_superblock(disk).is_ok_and(|ext| ext.is_marked_read_only()) {
        return Err(Error::precondition(format!(
            "the filesystem on {disk} has the read-only feature, and so takes no writes; \
             use the volume read-only, or run `tune2fs -O ^read-only {disk}` on the instance"
        )));
    }
    // Growing is journalled only while the filesystem is mounted, so grow it unmounted only as a last resort.
    let grow_now = !can_grow_mounted(fs_type) && needs_growing(disk, fs_type) == Ok(true);
    let _permit = Permit::wait();
    let is_checked = match check(disk, if grow_now { Depth::Full } else { Depth::IfDue }) {
        // Only the growth needs the full check, which may be killed for lack of memory.
        Err(error) if grow_now && error.kind == Kind::Unavailable => {
            warn_not_grown(disk, &error);
            return check(disk, Depth::IfDue).map(drop);
        }
        checked => checked?,
    };
    if grow_now
        && is_checked
        && let Err(error) = tools::run("resize2fs", [disk.path()], disk).and_then(Outcome::succeeded)
    {
        warn_not_grown(disk, &error);
        // resize2fs may have stopped halfway.
        check(disk, Depth::Full)?;
    }
    Ok(())
}

/// Grows a filesystem that has been staged for writing at `point`, if its device is larger. A failure is only
/// logged, because the workload can still use the filesystem, and NodeExpandVolume reports it. Returns false
/// after a failure.
pub fn try_to_grow(disk: &Disk, fs_type: FsType, point: &Path) -> bool {
    let grow_if_needed = || if needs_growing(disk, fs_type)? { grow(disk, fs_type, point) } else { Ok(()) };
    !can_grow_mounted(fs_type) || grow_if_needed().inspect_err(|error| warn_not_grown(disk, error)).is_ok()
}

fn warn_not_grown(disk: &Disk, error: &Error) {
    tracing::warn!(device = %disk, %error, "staging the filesystem at its old size");
}

/// Whether the device is large enough for the filesystem to grow.
pub fn needs_growing(disk: &Disk, fs_type: FsType) -> Result<bool> {
    Ok(disk.size().saturating_sub(summary(disk, fs_type)?.bytes) > UNUSABLE_TAIL)
}

/// The kernel grows a mounted ext filesystem only for a process with CAP_SYS_RESOURCE.
pub fn can_grow_mounted(fs_type: FsType) -> bool {
    const CAP_SYS_RESOURCE: u64 = 1 << 24;
    let capabilities = || {
        let status = fs::read_to_string("/proc/self/status").ok()?;
        u64::from_str_radix(status.lines().find_map(|line| line.strip_prefix("CapEff:"))?.trim(), 16).ok()
    };
    !is_ext(fs_type) || capabilities().is_none_or(|held| held & CAP_SYS_RESOURCE != 0)
}

/// Grows the filesystem that is mounted for writing at `point` to the size of its device.
pub fn grow(disk: &Disk, fs_type: FsType, point: &Path) -> Result<()> {
    if !can_grow_mounted(fs_type) {
        return Err(Error::precondition(format!(
            "growing a mounted {fs_type} needs CAP_SYS_RESOURCE; run the plugin privileged, \
             or restart the workload so that staging grows it"
        )));
    }
    let outcome = match fs_type {
        FsType::Ext4 | FsType::Ext3 => tools::run("resize2fs", [disk.path()], disk),
        FsType::Xfs => tools::run("xfs_growfs", ["-d".as_ref(), point], disk),
        FsType::Btrfs => {
            tools::run("btrfs", ["filesystem".as_ref(), "resize".as_ref(), "max".as_ref(), point], disk)
        }
    };
    outcome.and_then(Outcome::succeeded).map_err(|error| {
        Error::new(error.kind, format!("cannot grow the filesystem on {disk}: {error}; see the node's dmesg"))
    })?;
    tracing::info!(device = %disk, bytes = disk.size(), "grew the filesystem");
    Ok(())
}
