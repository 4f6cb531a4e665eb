//! Where the content of volumes and snapshots is kept.

mod copy;
mod files;
mod hold;
mod loop_device;

use std::collections::BTreeMap;
use std::io;

pub use files::Files;
pub use loop_device::loop_devices_available;

#[derive(Clone, Copy)]
pub enum Content<'a> {
    Zeros,
    Noise,
    CopyOf(&'a str),
}

/// How a disk shows up in an instance.
#[derive(Clone, Copy)]
pub enum Port<'a> {
    /// Under any name, with the volume's id as its serial.
    Nvme,
    /// Under the attachment's device name, with no serial.
    Xen(&'a str),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Removal {
    /// Fails with `ResourceBusy` while the disk is mounted.
    Graceful,
    /// Leaves any mount in place, but its writes no longer reach the volume.
    Forced,
    /// Also removes the disk's mounts.
    PowerOff,
}

/// Stores a disk for each volume and each snapshot, under its id. An instance is given by its node number.
pub trait Disks: Send {
    fn create(&mut self, id: &str, size_gib: u32, content: Content) -> io::Result<()>;

    /// Creates several disks, whose sources are all copied at one moment.
    fn create_together(&mut self, disks: &[(&str, u32, Content)]) -> io::Result<()> {
        disks.iter().try_for_each(|&(id, size_gib, content)| self.create(id, size_gib, content))
    }

    fn delete(&mut self, id: &str) -> io::Result<()>;

    fn grow(&mut self, _id: &str, _size_gib: u32) -> io::Result<()> {
        Ok(())
    }

    /// How much has been written to a disk.
    fn data_bytes(&self, _id: &str) -> u64 {
        0
    }

    fn plug(&mut self, _id: &str, _node: usize, _port: Port) -> io::Result<()> {
        Ok(())
    }

    fn unplug(&mut self, _id: &str, _node: usize, _removal: Removal) -> io::Result<()> {
        Ok(())
    }

    /// Removes every mount and device, including those that an earlier process left.
    fn unplug_all(&mut self) -> io::Result<()> {
        Ok(())
    }

    /// Returns a disk's records. Only disks in memory have them, in place of bytes.
    fn records(&mut self, _id: &str) -> Option<&mut Vec<String>> {
        None
    }
}

/// Disks whose content is a list of records.
#[derive(Default)]
pub struct Memory(BTreeMap<String, Vec<String>>);

impl Disks for Memory {
    fn create(&mut self, id: &str, _size_gib: u32, content: Content) -> io::Result<()> {
        let records = match content {
            Content::CopyOf(source) => self.0.get(source).cloned().ok_or(io::ErrorKind::NotFound)?,
            Content::Zeros | Content::Noise => Vec::new(),
        };
        self.0.insert(id.into(), records);
        Ok(())
    }

    fn delete(&mut self, id: &str) -> io::Result<()> {
        self.0.remove(id);
        Ok(())
    }

    fn data_bytes(&self, id: &str) -> u64 {
        self.0.get(id).into_iter().flatten().map(|record| record.len() as u64).sum()
    }

    fn records(&mut self, id: &str) -> Option<&mut Vec<String>> {
        self.0.get_mut(id)
    }
}
