use std::{
    collections::BTreeMap,
    fs::{self, File},
    os::unix::fs::{FileExt, MetadataExt, symlink},
    path::{Path, PathBuf},
    process::Command,
};

use nix::{
    sys::stat::{major, minor},
    unistd::{Whence, lseek},
};
use sha2::{Digest, Sha256};
use zonal_csi::csi::pb::{
    self,
    volume_capability::{AccessMode, AccessType, BlockVolume, MountVolume, access_mode::Mode},
};

use super::{Machine, run};

pub const MIB: u64 = 1 << 20;

/// A loop device that looks like an EBS volume, and the arguments of the calls about it.
pub struct Volume {
    pub id: String,
    pub device: String,
    pub image: PathBuf,
    /// A filesystem type, or `block`.
    pub fs_type: &'static str,
    pub flags: Vec<String>,
    pub mode: Mode,
    pub readonly: bool,
    pub publish_context: BTreeMap<String, String>,
    pub volume_context: BTreeMap<String, String>,
    pub staging: PathBuf,
    pub target: PathBuf,
    /// Its directory in the machine's `sys/block`.
    pub sys: PathBuf,
    root: PathBuf,
    /// The loop device goes away with its last user, and this is one.
    handle: File,
}

impl Machine {
    /// A blank, attached volume of about the least size that `fs_type` takes.
    pub fn volume(&self, fs_type: &'static str) -> Volume {
        self.sized_volume(fs_type, if matches!(fs_type, "xfs" | "btrfs") { 320 * MIB } else { 64 * MIB })
    }

    pub fn sized_volume(&self, fs_type: &'static str, bytes: u64) -> Volume {
        let image = self.path(format!("images/{}", self.next_number()));
        File::create(&image).unwrap().set_len(bytes).unwrap();
        self.volume_on(fs_type, &image)
    }

    /// A byte-for-byte copy, as a restore from a snapshot is.
    pub fn copy_of(&self, source: &Volume, bytes: u64) -> Volume {
        let image = self.path(format!("images/{}", self.next_number()));
        source.handle.sync_all().unwrap();
        run("cp", ["--sparse=always".as_ref(), source.image.as_path(), &image]);
        File::options().write(true).open(&image).unwrap().set_len(bytes).unwrap();
        self.volume_on(source.fs_type, &image)
    }

    pub fn volume_on(&self, fs_type: &'static str, image: &Path) -> Volume {
        let number = self.next_number();
        let device = run("losetup", ["--find".as_ref(), "--show".as_ref(), image]);
        let handle = File::options().read(true).write(true).open(&device).unwrap();
        run("losetup", ["--detach", &device]);
        let volume = Volume {
            id: format!("vol-{number:017x}"),
            device,
            image: image.to_owned(),
            fs_type,
            flags: Vec::new(),
            mode: Mode::SingleNodeWriter,
            readonly: false,
            publish_context: [("devicePath".to_owned(), "/dev/xvdaa".to_owned())].into(),
            volume_context: BTreeMap::new(),
            staging: self.path(format!("staging/{number}")),
            target: self.path(format!("pods/{number}/mount")),
            sys: self.path(format!("root/sys/block/nvme{number}n1")),
            root: self.path("root"),
            handle,
        };
        volume.plug();
        volume
    }
}

impl Volume {
    /// Shows it as an NVMe disk with its id for a serial.
    pub fn plug(&self) {
        self.plug_as(&self.sys);
        self.set_serial(&self.id.replace('-', ""));
    }

    /// Shows it as the disk or partition whose sysfs directory is `sys`, with no serial.
    pub fn plug_as(&self, sys: &Path) {
        let number = self.handle.metadata().unwrap().rdev();
        fs::create_dir_all(sys.join("device")).unwrap();
        fs::write(sys.join("dev"), format!("{}:{}\n", major(number), minor(number))).unwrap();
        symlink(&self.device, self.root.join("dev").join(sys.file_name().unwrap())).unwrap();
    }

    pub fn set_serial(&self, serial: &str) {
        fs::write(self.sys.join("device/serial"), format!("{serial:<20}\n")).unwrap();
    }

    /// Its node in the machine's `dev`.
    pub fn node(&self) -> PathBuf {
        self.root.join("dev").join(self.sys.file_name().unwrap())
    }

    pub fn unplug(&self) {
        fs::remove_dir_all(&self.sys).unwrap();
        fs::remove_file(self.node()).unwrap();
    }

    pub fn resize(&self, bytes: u64) {
        File::options().write(true).open(&self.image).unwrap().set_len(bytes).unwrap();
        run("losetup", ["--set-capacity", &self.device]);
    }

    pub fn size(&self) -> u64 {
        fs::metadata(&self.image).unwrap().len()
    }

    pub fn write_at(&self, offset: u64, bytes: &[u8]) {
        run("blockdev", ["--flushbufs", &self.device]);
        self.handle.write_all_at(bytes, offset).unwrap();
        self.handle.sync_all().unwrap();
    }

    pub fn read_at<const N: usize>(&self, offset: u64) -> [u8; N] {
        let mut bytes = [0; N];
        self.handle.sync_all().unwrap();
        File::open(&self.image).unwrap().read_exact_at(&mut bytes, offset).unwrap();
        bytes
    }

    /// What a new encrypted volume may read as.
    pub fn fill_with_noise(&self) {
        let mut noise = vec![0; self.size() as usize];
        fastrand::Rng::with_seed(7).fill(&mut noise);
        self.write_at(0, &noise);
    }

    pub fn mark_encrypted_and_new(&mut self) {
        self.publish_context
            .extend(["encrypted", "madeEmpty"].map(|key| (key.to_owned(), "true".to_owned())));
    }

    /// A hash of every byte that has ever been written, with its place.
    pub fn fingerprint(&self) -> String {
        self.handle.sync_all().unwrap();
        let (image, mut hash, mut offset) = (File::open(&self.image).unwrap(), Sha256::new(), 0);
        while let Ok(start) = lseek(&image, offset, Whence::SeekData) {
            offset = lseek(&image, start, Whence::SeekHole).unwrap();
            let mut bytes = vec![0; (offset - start) as usize];
            image.read_exact_at(&mut bytes, start as u64).unwrap();
            hash.update(start.to_le_bytes());
            hash.update(bytes);
        }
        hex::encode(hash.finalize())
    }

    /// One of blkid's tags, such as `TYPE`; empty if it finds none.
    pub fn blkid(&self, tag: &str) -> String {
        let blkid = zonal_csi::node::tools::locate("blkid").unwrap();
        let output =
            Command::new(blkid).args(["-p", "-o", "value", "-s", tag, &self.device]).output().unwrap();
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    /// Formats it with the tools' defaults and stores a file, all without the plugin.
    pub fn format_with_data(&self) {
        run(&format!("mkfs.{}", self.fs_type), ["-q", &self.device]);
        self.store_data();
    }

    /// Mounts it without the plugin, to store the file that [`Self::has_data`] looks for.
    pub fn store_data(&self) {
        let (point, draft) = (self.image.with_extension("mount"), self.image.with_extension("ledger"));
        fs::create_dir_all(&point).unwrap();
        fs::write(&draft, "42 accounts").unwrap();
        run("mount", [self.device.as_ref(), point.as_path()]);
        // Another test's fork would inherit a file that we had open there, and keep the mount busy.
        run("cp", [draft, point.join("ledger")]);
        run("umount", [point]);
    }

    pub fn has_data(&self, point: &Path) -> bool {
        fs::read_to_string(point.join("ledger")).is_ok_and(|text| text == "42 accounts")
    }

    pub(super) fn capability(&self) -> Option<pb::VolumeCapability> {
        let access = match self.fs_type {
            "block" => AccessType::Block(BlockVolume {}),
            fs_type => AccessType::Mount(MountVolume {
                fs_type: fs_type.to_owned(),
                mount_flags: self.flags.clone(),
                ..Default::default()
            }),
        };
        Some(pb::VolumeCapability {
            access_type: Some(access),
            access_mode: Some(AccessMode { mode: self.mode.into() }),
        })
    }
}

impl Drop for Volume {
    /// A loop device would keep its read-only flag for its next user.
    fn drop(&mut self) {
        run("blockdev", ["--setrw", &self.device]);
    }
}
