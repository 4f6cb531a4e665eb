//! NodeStageVolume and NodeUnstageVolume.

use std::path::Path;

use super::{
    Naming, Node, Volume,
    content::{self, Content, Marker},
    devices::{Device, Owner},
    disk::Disk,
    filesystem,
    mount::{self, Backing, Mount, Options, Table},
};
use crate::model::{Access, Error, FsType, Result, VolumeId};

impl Node {
    pub fn stage(&self, volume: &Volume, naming: Naming) -> Result<()> {
        let device = self.devices.find(volume, naming)?;
        match &volume.capability.access {
            Access::Block => stage_block(volume, &device)?,
            Access::Mount { fs_type, .. } => self.stage_filesystem(volume, &device, *fs_type)?,
        }
        self.note_device(device.number, &volume.id);
        self.staged.lock().insert(volume.id.clone());
        Ok(())
    }

    /// Returns the volume with the filesystem that its `fsType` parameter asks for. A volume that has ext keeps it,
    /// because aws-ebs-csi-driver and zonal-csi 0.1.0 ignored that parameter.
    pub(crate) fn preferring(
        &self,
        preferred: Option<FsType>,
        volume: &Volume,
        naming: Naming,
    ) -> Result<Volume> {
        let mut chosen = volume.clone();
        if let Some(preferred) = preferred
            && let Access::Mount { fs_type, .. } = &mut chosen.capability.access
            && !filesystem::has_ext(&Disk::open(&self.devices.find(volume, naming)?)?)?
        {
            *fs_type = preferred;
        }
        Ok(chosen)
    }

    pub fn unstage(&self, volume: &VolumeId, path: &Path) -> Result<()> {
        let (point, table) = (mount::resolve(path), Table::read()?);
        // Refuse while the volume is still published. The unmount would succeed, and the orchestrator would
        // then detach a volume that is in use.
        if let Some(staging) = table.at(&point)
            && let Some(published) = table.bind_of(staging)
            && let owner = self.devices.owner(staging.backing())?
            && owner != Owner::Gone
            && owner.may_be(volume)
        {
            let point = &published.point;
            return Err(Error::precondition(format!(
                "it is still mounted at {point:?}; unpublish it there first"
            )));
        }
        self.unmount_volume(volume, &point)?;
        self.staged.lock().remove(volume);
        Ok(())
    }

    fn stage_filesystem(&self, volume: &Volume, device: &Device, fs_type: FsType) -> Result<()> {
        let point = mount::resolve(&volume.staging_path);
        let options = volume.mount_options()?;
        let read_only = options.is_read_only();
        let earlier = self.earlier_staging(&point, device, fs_type, &options)?;
        let disk = Disk::open(device)?.lock()?;
        let mount_afresh = || {
            require_no_conflicting_mount(device, read_only)?;
            let mount_as = self.prepare(&disk, volume, fs_type, read_only)?;
            mount::create_point(&point, true)?;
            mount::filesystem(disk.path(), &point, mount_as, &options)?;
            require_device(&point, device)
        };
        let mut mount = earlier.clone().map_or_else(mount_afresh, Ok)?;
        // The device may be larger than the filesystem: a restored volume can be larger than its snapshot,
        // and Nomad does not call NodeExpandVolume for a volume that is not in use.
        let has_failed_to_grow = !read_only && !filesystem::try_to_grow(&disk, fs_type, &point);
        if has_failed_to_grow && earlier.is_none() && mount.fault(read_only)?.is_some() {
            // The growth has stopped the filesystem, which may still work at its old size.
            mount::unmount(&point)?;
            mount = mount_afresh()?;
        }
        match mount.fault(read_only)? {
            None => Ok(()),
            Some(fault) if earlier.is_some() => Err(fault.while_staged()),
            Some(fault) => {
                mount::unmount(&point)?;
                Err(Error::precondition(format!(
                    "the filesystem on {disk} {}; see the node's dmesg for the cause",
                    fault.0
                )))
            }
        }
    }

    /// Returns the mount that an earlier call left at `point`. If its filesystem has stopped and no workload
    /// has it, it is unmounted instead, so that it can be checked and mounted afresh.
    fn earlier_staging(
        &self,
        point: &Path,
        device: &Device,
        fs_type: FsType,
        options: &Options,
    ) -> Result<Option<Mount>> {
        let Some(mount) = self.live_mount_at(point)? else { return Ok(None) };
        require_same(&mount, device, fs_type, options)?;
        let Some(fault) = mount.fault(options.is_read_only())? else { return Ok(Some(mount)) };
        if !Table::read()?.others(mount.backing(), &[&mount]).is_empty() {
            return Err(fault.while_staged());
        }
        tracing::warn!(?point, "the staged filesystem {}; mounting it afresh", fault.0);
        mount::unmount(point).map(|()| None)
    }

    /// Formats the device or checks its filesystem, and returns the type to mount it as. If the device holds
    /// anything else, this fails without writing to it.
    fn prepare(&self, disk: &Disk, volume: &Volume, fs_type: FsType, read_only: bool) -> Result<FsType> {
        if !read_only {
            disk.require_writable()?;
        }
        let claimed = disk.is_claimed()?;
        let format = || filesystem::format(disk, volume, fs_type, self.legacy_xfs).map(|()| fs_type);
        match content::inspect(disk, volume, fs_type)? {
            Content::Filesystem(mount_as) if read_only || claimed => Ok(mount_as),
            Content::Filesystem(mount_as) => {
                Marker { disk, volume: &volume.id }.clear()?;
                filesystem::prepare(disk, mount_as).map(|()| mount_as)
            }
            Content::Blank | Content::Unfinished if read_only => Err(Error::precondition(format!(
                "{disk} has no filesystem, and a read-only mount never makes one; mount it for writing once"
            ))),
            Content::Blank | Content::Unfinished if claimed => Err(Error::precondition(format!(
                "{disk} has no filesystem but is in use, and was left untouched; \
                 `lsblk {disk}` shows what uses it"
            ))),
            Content::Blank => format(),
            Content::Unfinished => {
                tracing::warn!(device = %disk, "an earlier mkfs was interrupted; starting it again");
                content::erase_unfinished(disk)?;
                format()
            }
        }
    }

    /// Returns the mount at `point`, after unmounting any there whose device has been detached.
    pub(super) fn live_mount_at(&self, point: &Path) -> Result<Option<Mount>> {
        loop {
            match Table::read()?.at(point) {
                Some(mount) if self.devices.owner(mount.backing())? == Owner::Gone => mount::unmount(point)?,
                mount => return Ok(mount.cloned()),
            }
        }
    }

    /// Removes this volume's mounts at `point`, however many are stacked there, and no other mount. Returns
    /// what was behind the last one.
    pub(super) fn unmount_volume(&self, volume: &VolumeId, point: &Path) -> Result<Option<Backing>> {
        let mut unmounted = None;
        while let Some(backing) = Table::read()?.at(point).map(Mount::backing)
            && self.devices.owner(backing)?.may_be(volume)
        {
            mount::unmount(point)?;
            unmounted = Some(backing);
        }
        Ok(unmounted)
    }
}

impl Volume {
    pub(super) fn mount_options(&self) -> Result<Options> {
        let mut options = Options::requested(match &self.capability.access {
            Access::Mount { flags, .. } => flags,
            Access::Block => &[],
        })?;
        if self.capability.mode.is_read_only() {
            options.add("ro");
        }
        // A restored or cloned volume has its source's UUID, and xfs refuses to mount the same UUID twice.
        if let Access::Mount { fs_type: FsType::Xfs, .. } = self.capability.access {
            options.add("nouuid");
        }
        Ok(options)
    }
}

/// A raw block volume has nothing to mount. Any marker is cleared, because it would let a later stage format
/// over what the workload is about to write.
fn stage_block(volume: &Volume, device: &Device) -> Result<()> {
    let disk = Disk::open(device)?;
    if volume.capability.mode.is_read_only() || !(Marker { disk: &disk, volume: &volume.id }).is_present()? {
        return Ok(());
    }
    Marker { disk: &disk.lock()?, volume: &volume.id }.clear()
}

fn require_same(mount: &Mount, device: &Device, fs_type: FsType, options: &Options) -> Result<()> {
    let difference = if mount.backing() != Backing::Filesystem(device.number) {
        format!("another device's {}", mount.fs_type)
    } else if !content::satisfies(&mount.fs_type, fs_type) {
        format!("this volume as {}, not {fs_type}", mount.fs_type)
    } else if let Some(option) = options.conflict_with(mount) {
        format!("this volume with another setting of {option}")
    } else {
        if let Some(option) = options.differs_from(mount) {
            tracing::warn!(
                option,
                "the volume is staged with another setting, until it is next mounted afresh"
            );
        }
        return Ok(());
    };
    Err(Error::already_exists(format!(
        "{:?} already has {difference} mounted; unstage it first",
        mount.point
    )))
}

/// Nomad stages a volume once for each combination of access mode and attachment mode, and some of these
/// cannot be used together.
fn require_no_conflicting_mount(device: &Device, read_only: bool) -> Result<()> {
    let table = Table::read()?;
    // A workload need not open a raw device exclusively, so only this check keeps mkfs and fsck off it.
    let raw = table.others(Backing::Node(device.number), &[]);
    if let Some(Mount { point, .. }) = raw.into_iter().find(|mount| mount.point != device.path) {
        return Err(Error::precondition(format!(
            "it is published as a raw device at {point:?}, and was left untouched; stop that workload first"
        )));
    }
    // Only btrfs can be mounted read-only and read-write at once. For the others, the kernel would say only
    // that the device is busy.
    let conflicts = |mount: &&Mount| mount.fs_type != "btrfs" && mount.filesystem_is_read_only() != read_only;
    match table.others(Backing::Filesystem(device.number), &[]).into_iter().find(conflicts) {
        Some(Mount { point, .. }) => Err(Error::precondition(format!(
            "it cannot be staged read-only and writable at once, and is already mounted at {point:?}; \
             stop that workload first"
        ))),
        None => Ok(()),
    }
}

/// Before Linux 6.7, btrfs may confuse a clone with its mounted source, and mount the wrong one.
fn require_device(point: &Path, device: &Device) -> Result<Mount> {
    if let Some(mount) = Table::read()?.at(point)
        && mount.backing() == Backing::Filesystem(device.number)
    {
        return Ok(mount.clone());
    }
    mount::unmount(point)?;
    let device = device.path.display();
    Err(Error::precondition(format!(
        "the kernel mounted another device with the same UUID as {device}; \
         use a cloned or restored volume on a different node from its source"
    )))
}
