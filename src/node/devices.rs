//! Finds the block device of a volume. It reads sysfs, because udev's links can be missing or stale.

use std::{
    fmt, fs,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::{Component, Path, PathBuf},
    time::{Duration, Instant},
};

use nix::sys::stat::{major, makedev, minor};

use super::{OrRetry, Volume, mount::Backing};
use crate::model::{Error, Kind, Result, VolumeId, listed, quoted};

/// EC2 may report a volume as attached shortly before the kernel has its device.
const LATE_DEVICE_WAIT: Duration = Duration::from_secs(8);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DeviceNumber(u64);

impl DeviceNumber {
    pub fn parse(text: &str) -> Option<Self> {
        let (major, minor) = text.trim().split_once(':')?;
        Some(Self(makedev(major.parse::<u32>().ok()?.into(), minor.parse::<u32>().ok()?.into())))
    }

    pub fn of_node(metadata: &fs::Metadata) -> Option<Self> {
        metadata.file_type().is_block_device().then(|| Self(metadata.rdev()))
    }

    pub fn at(path: &Path) -> Option<Self> {
        Self::of_node(&fs::metadata(path).ok()?)
    }

    /// Asks the kernel, which does not touch the device for this, and so answers even if that hangs.
    pub fn size(self) -> Result<u64> {
        const SECTOR: u64 = 512;
        let sectors =
            fs::read_to_string(format!("/sys/dev/block/{self}/size")).or_retry("read the device's size")?;
        Ok(sectors.trim().parse::<u64>().or_retry("read the device's size")?.saturating_mul(SECTOR))
    }

    /// Whether the kernel made this number up, as it does for a filesystem that is not tied to one device.
    pub fn is_anonymous(self) -> bool {
        major(self.0) == 0
    }
}

impl fmt::Display for DeviceNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", major(self.0), minor(self.0))
    }
}

/// How a volume's device is identified on this instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Naming {
    /// Nitro: by NVMe serial number.
    Serial,
    /// Xen: by the name that the volume was attached under.
    DevicePath,
}

/// A disk or a partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device {
    /// The path of its device node, with symlinks resolved.
    pub path: PathBuf,
    pub number: DeviceNumber,
    /// Its disk's directory in `/sys/block`.
    disk: SysDisk,
    serial: Option<String>,
}

impl Device {
    /// False if the kernel has since given this device name to another volume.
    pub fn has_same_serial(&self) -> bool {
        self.disk.serial() == self.serial
    }
}

/// Which volume the device behind a mount belongs to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Owner {
    Volume(VolumeId),
    /// A disk that may be any volume: a Xen disk, or an NVMe one whose serial cannot be read.
    Unnamed,
    /// The device has been detached.
    Gone,
    NotEbs,
}

impl Owner {
    pub fn may_be(&self, volume: &VolumeId) -> bool {
        match self {
            Self::Volume(owner) => owner == volume,
            Self::Unnamed | Self::Gone => true,
            Self::NotEbs => false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct SysDisk(PathBuf);

impl SysDisk {
    fn name(&self) -> &str {
        self.0.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    fn serial(&self) -> Option<String> {
        attribute(&self.0, "device/serial")
    }

    fn owner(&self) -> Owner {
        let volume = |serial: String| format!("vol-{}", serial.strip_prefix("vol")?).parse().ok();
        match self.serial() {
            Some(serial) => volume(serial).map_or(Owner::NotEbs, Owner::Volume),
            None if ["nvme", "xvd", "sd"].iter().any(|kind| self.name().starts_with(kind)) => Owner::Unnamed,
            None => Owner::NotEbs,
        }
    }

    fn partition(&self, wanted: u32) -> Result<PathBuf> {
        self.partitions().find(|path| attribute(path, "partition") == Some(wanted.to_string())).ok_or_else(
            || {
                let name = self.name();
                Error::unavailable(format!("{name} has no partition {wanted}; check the volume's attributes"))
            },
        )
    }

    fn partitions(&self) -> impl Iterator<Item = PathBuf> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let is_partition =
            |entry: &fs::DirEntry| entry.file_name().to_string_lossy().starts_with(self.name());
        entries.filter(is_partition).map(|entry| entry.path())
    }
}

fn attribute(directory: &Path, name: &str) -> Option<String> {
    let text = fs::read_to_string(directory.join(name)).ok()?;
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

fn number(directory: &Path) -> Option<DeviceNumber> {
    DeviceNumber::parse(&attribute(directory, "dev")?)
}

#[derive(Clone, Debug)]
pub struct Devices {
    root: PathBuf,
}

impl Devices {
    pub fn new(root: PathBuf) -> Self {
        Self { root }
    }

    /// Returns the volume's device, or the partition that its volume context names. Waits a few seconds for
    /// the device to appear.
    pub fn find(&self, volume: &Volume, naming: Naming) -> Result<Device> {
        let deadline = Instant::now() + LATE_DEVICE_WAIT;
        loop {
            match self.look_up(volume, naming) {
                Err(error) if error.kind == Kind::Unavailable && Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_millis(50));
                }
                outcome => return outcome,
            }
        }
    }

    pub fn look_up(&self, volume: &Volume, naming: Naming) -> Result<Device> {
        let disk = match naming {
            Naming::Serial => self.by_serial(&volume.id)?,
            Naming::DevicePath => self.by_path(volume)?,
        };
        let directory =
            volume.context.partition.map_or(Ok(disk.0.clone()), |wanted| disk.partition(wanted))?;
        let device = self.device(&disk, &directory)?;
        // Keep the serial that was searched for. A second read of sysfs could already show another volume's.
        let serial = if naming == Naming::Serial { Some(volume.id.nvme_serial()) } else { device.serial };
        Ok(Device { serial, ..device })
    }

    pub fn has_serial_of(&self, volume: &VolumeId) -> bool {
        self.by_serial(volume).is_ok()
    }

    pub fn with_serial_of(&self, volume: &VolumeId) -> Result<Device> {
        let disk = self.by_serial(volume)?;
        Ok(Device { serial: Some(volume.nvme_serial()), ..self.device(&disk, &disk.0)? })
    }

    pub fn owner(&self, backing: Backing) -> Result<Owner> {
        Ok(match backing {
            Backing::Other => Owner::NotEbs,
            Backing::Removed => Owner::Gone,
            Backing::Filesystem(device) | Backing::Node(device) => {
                self.with_number(device)?.map_or(Owner::Gone, |(disk, _)| disk.owner())
            }
        })
    }

    /// Returns the device behind a mount, or `None` if there is none or it has been detached.
    pub fn behind(&self, backing: Backing) -> Result<Option<Device>> {
        let Some(number) = backing.device() else { return Ok(None) };
        self.with_number(number)?.map(|(disk, directory)| self.device(&disk, &directory)).transpose()
    }

    /// Returns the whole disk if `device` is a partition, and otherwise `device` itself.
    pub fn whole(&self, device: &Device) -> Result<Device> {
        self.device(&device.disk, &device.disk.0)
    }

    fn disks(&self) -> Result<Vec<SysDisk>> {
        let directory = self.root.join("sys/block");
        let disks =
            fs::read_dir(&directory).and_then(|all| all.map(|disk| Ok(SysDisk(disk?.path()))).collect());
        disks.or_retry(format_args!("list the disks in {}", directory.display()))
    }

    fn with_number(&self, wanted: DeviceNumber) -> Result<Option<(SysDisk, PathBuf)>> {
        let disks = self.disks()?;
        let whole = disks.iter().map(|disk| (disk, disk.0.clone()));
        let partitions = disks.iter().flat_map(|disk| disk.partitions().map(move |path| (disk, path)));
        let found = whole.chain(partitions).find(|(_, directory)| number(directory) == Some(wanted));
        Ok(found.map(|(disk, directory)| (disk.clone(), directory)))
    }

    fn by_serial(&self, volume: &VolumeId) -> Result<SysDisk> {
        let serial = volume.nvme_serial();
        let mut disks = self.disks()?;
        disks.retain(|disk| disk.serial().as_ref() == Some(&serial));
        // With NVMe multipath, sysfs also lists each path to a disk, as a hidden disk with no device node.
        disks.retain(|disk| attribute(&disk.0, "hidden").as_deref() != Some("1"));
        match &disks[..] {
            [disk] => Ok(disk.clone()),
            [] => Err(Error::unavailable(format!(
                "no NVMe device has the serial {serial}; check that the volume is attached to this instance"
            ))),
            _ => Err(Error::unavailable(format!(
                "{} all have the serial {serial}; retry once the stale one has gone, or reboot the node",
                listed(disks.iter().map(SysDisk::name))
            ))),
        }
    }

    fn by_path(&self, volume: &Volume) -> Result<SysDisk> {
        let given = volume.attachment.device_path.as_deref().unwrap_or_default();
        let is_plain = |name: &&str| Path::new(name).components().all(|c| matches!(c, Component::Normal(_)));
        let name = given.strip_prefix("/dev/").filter(is_plain).ok_or_else(|| {
            Error::invalid(format!("a Xen instance needs a devicePath under /dev, but got {}", quoted(given)))
        })?;
        // The kernel may rename sdX to xvdX, and the other way round.
        let alias = (name.strip_prefix("sd").map(|letters| format!("xvd{letters}")))
            .or_else(|| name.strip_prefix("xvd").map(|letters| format!("sd{letters}")));
        let mut names = [Some(name), alias.as_deref()].into_iter().flatten();
        let number = names.find_map(|name| DeviceNumber::at(&self.root.join("dev").join(name)));
        let found = number.map(|number| self.with_number(number)).transpose()?.flatten();
        match found.filter(|(disk, directory)| disk.0 == *directory) {
            Some((disk, _)) if disk.owner().may_be(&volume.id) => Ok(disk),
            Some((disk, _)) => Err(Error::precondition(format!(
                "{} leads to {}, which is another disk; remove the stale link",
                quoted(given),
                disk.name()
            ))),
            None => Err(Error::unavailable(format!(
                "there is no disk at {}; check that the volume is attached to this instance",
                quoted(given)
            ))),
        }
    }

    /// Fails unless the device node in `/dev` has the device number that sysfs gives.
    fn device(&self, disk: &SysDisk, directory: &Path) -> Result<Device> {
        let node = self.root.join("dev").join(directory.file_name().unwrap_or_default());
        match (fs::canonicalize(&node), number(directory)) {
            (Ok(path), Some(number)) if DeviceNumber::at(&path) == Some(number) => {
                Ok(Device { path, number, disk: disk.clone(), serial: disk.serial() })
            }
            _ => Err(Error::unavailable(format!(
                "{} is missing or is not the device that {} describes; give the plugin the host's /dev",
                node.display(),
                directory.display()
            ))),
        }
    }
}
