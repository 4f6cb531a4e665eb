//! Keeps disks as sparse files. An attached disk is a loop device, with the entries in `dev` and `sys` that
//! it would have on an EC2 instance.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use super::copy::{copy_at_one_moment, copy_sparse};
use super::loop_device::LoopDevice;
use super::{Content, Disks, Port, Removal};

pub struct Files {
    disks: PathBuf,
    nodes: PathBuf,
    /// Whether attached disks get loop devices.
    devices: bool,
    plugged: BTreeMap<(String, usize), Plugged>,
}

struct Plugged {
    device: LoopDevice,
    /// The paths that were created for it under the node's device root.
    entries: Vec<PathBuf>,
}

fn bytes(gib: u32) -> u64 {
    u64::from(gib) << 30
}

fn remove(path: &Path) -> io::Result<()> {
    // If `path` is a symlink, this removes the link and not its target.
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

fn fill_with_noise(file: &mut File, size: u64) -> io::Result<()> {
    // The buffer is written repeatedly. Its length is odd, so that aligned blocks do not repeat.
    let mut noise = vec![0; (4 << 20) + 1];
    fastrand::fill(&mut noise);
    (0..size).step_by(noise.len()).try_for_each(|_| file.write_all(&noise))
}

/// Creates the entries in `dev` and `sys` by which a node finds a disk. The one in `sys` appears last.
fn show(root: &Path, id: &str, device: &LoopDevice, port: Port) -> io::Result<Vec<PathBuf>> {
    let (by_id, block) = (root.join("dev/disk/by-id"), root.join("sys/block"));
    fs::create_dir_all(&by_id)?;
    let is_free = |name: &String| fs::symlink_metadata(root.join("dev").join(name)).is_err();
    let name = match port {
        Port::Nvme => (1..).map(|index| format!("nvme{index}n1")).find(is_free).unwrap_or_default(),
        Port::Xen(path) => path.trim_start_matches("/dev/").replacen("sd", "xvd", 1),
    };
    let mut entries = vec![block.join(&name), root.join("dev").join(&name)];
    symlink(device.path(), root.join("dev").join(&name))?;
    let draft = root.join("sys/draft");
    remove(&draft)?;
    fs::create_dir_all(draft.join("device"))?;
    fs::write(draft.join("dev"), device.number()? + "\n")?;
    if matches!(port, Port::Nvme) {
        let serial = id.replace('-', "");
        fs::write(draft.join("device/serial"), format!("{serial:<20}\n"))?;
        fs::write(draft.join("device/model"), format!("{:<40}\n", "Amazon Elastic Block Store"))?;
        let link = by_id.join(format!("nvme-Amazon_Elastic_Block_Store_{serial}"));
        symlink(format!("../../{name}"), &link)?;
        entries.push(link);
    }
    fs::create_dir_all(&block)?;
    fs::rename(draft, block.join(&name))?;
    Ok(entries)
}

impl Files {
    /// `disks` must be a canonical path, because it is compared with the paths that the kernel
    /// reports for loop devices.
    pub fn new(disks: PathBuf, nodes: PathBuf, devices: bool) -> Self {
        Self { disks, nodes, devices, plugged: BTreeMap::new() }
    }

    /// Replaces the volume's file with a duplicate, so that a process that still has the old file open can no
    /// longer change the volume.
    fn cut_off_writers(&self, id: &str) -> io::Result<()> {
        let draft = self.disks.join("draft");
        copy_sparse(&self.disks.join(id), &draft)?;
        fs::rename(draft, self.disks.join(id))
    }

    fn fill(&self, disks: &[(&str, u32, Content)]) -> io::Result<()> {
        let mut in_use = Vec::new();
        for &(id, size_gib, content) in disks {
            let path = self.disks.join(id);
            match content {
                Content::Zeros => {}
                Content::Noise => fill_with_noise(&mut File::create(path)?, bytes(size_gib))?,
                Content::CopyOf(source) if self.plugged.keys().any(|(id, _)| id == source) => {
                    in_use.push((self.disks.join(source), path));
                }
                Content::CopyOf(source) => copy_sparse(&self.disks.join(source), &path)?,
            }
        }
        copy_at_one_moment(&in_use)?;
        disks.iter().try_for_each(|&(id, size_gib, _)| self.set_size(id, size_gib))
    }

    fn set_size(&self, id: &str, size_gib: u32) -> io::Result<()> {
        File::options().write(true).open(self.disks.join(id))?.set_len(bytes(size_gib))
    }

    fn release(&self, device: &LoopDevice, removal: Removal) -> io::Result<()> {
        if removal == Removal::PowerOff && device.is_backed_by(&self.disks) {
            device.unmount()?;
        }
        // A loop device that was detached while it was mounted disappears with its last mount.
        if !device.is_backed_by(&self.disks) {
            return Ok(());
        }
        match device.flush_unmounted() {
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy && removal != Removal::Graceful => {}
            flushed => flushed?,
        }
        let detached = device.detach();
        let Some(id) = device.file_name_in(&self.disks) else { return Ok(()) };
        detached?;
        // The device is still open somewhere, so replace the file. A Multi-Attach volume that another
        // instance has attached must keep its file.
        let shared = self.plugged.keys().filter(|(other, _)| *other == id).count() > 1;
        if shared || id.ends_with(" (deleted)") { Ok(()) } else { self.cut_off_writers(&id) }
    }
}

impl Disks for Files {
    fn create(&mut self, id: &str, size_gib: u32, content: Content) -> io::Result<()> {
        self.create_together(&[(id, size_gib, content)])
    }

    fn create_together(&mut self, disks: &[(&str, u32, Content)]) -> io::Result<()> {
        disks.iter().try_for_each(|(id, ..)| File::create_new(self.disks.join(id)).map(drop))?;
        self.fill(disks).inspect_err(|_| disks.iter().for_each(|(id, ..)| drop(self.delete(id))))
    }

    fn delete(&mut self, id: &str) -> io::Result<()> {
        fs::remove_file(self.disks.join(id))
    }

    fn grow(&mut self, id: &str, size_gib: u32) -> io::Result<()> {
        self.set_size(id, size_gib)?;
        let devices = self.plugged.iter().filter(|((other, _), _)| other == id).map(|(_, it)| &it.device);
        devices.filter(|device| device.is_backed_by(&self.disks)).try_for_each(LoopDevice::follow_file_size)
    }

    fn data_bytes(&self, id: &str) -> u64 {
        fs::metadata(self.disks.join(id)).map_or(0, |file| file.blocks() * 512)
    }

    fn plug(&mut self, id: &str, node: usize, port: Port) -> io::Result<()> {
        if !self.devices || self.plugged.contains_key(&(id.into(), node)) {
            return Ok(());
        }
        let device = LoopDevice::attach(&self.disks.join(id))?;
        let entries = show(&self.nodes.join(node.to_string()), id, &device, port);
        let entries = entries.inspect_err(|_| drop(device.detach()))?;
        self.plugged.insert((id.into(), node), Plugged { device, entries });
        Ok(())
    }

    fn unplug(&mut self, id: &str, node: usize, removal: Removal) -> io::Result<()> {
        let key = (id.to_owned(), node);
        let Some(Plugged { device, entries }) = self.plugged.get(&key) else { return Ok(()) };
        self.release(device, removal)?;
        let removed = entries.iter().try_for_each(|entry| remove(entry));
        self.plugged.remove(&key);
        removed
    }

    fn unplug_all(&mut self) -> io::Result<()> {
        self.plugged.clear();
        let mut outcome = Ok(());
        let devices = if self.devices { LoopDevice::all_backed_by(&self.disks)? } else { Vec::new() };
        for device in devices {
            outcome = outcome.and(self.release(&device, Removal::PowerOff));
        }
        for node in fs::read_dir(&self.nodes)? {
            let root = node?.path();
            for directory in ["dev", "sys/block"].map(|name| root.join(name)) {
                remove(&directory)?;
                fs::create_dir_all(directory)?;
            }
        }
        outcome
    }
}
