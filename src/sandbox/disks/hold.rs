//! Holds up the writes to a disk's file, so that a copy of it is one moment.
//!
//! Linux cannot pause a loop device, and freezing its filesystem would flush the guest's dirty pages, which
//! EC2 does not do. But ext4 keeps writers out of a file for as long as a direct read of it lasts, and a read
//! into memory that userfaultfd manages lasts until the userfaultfd is closed.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use nix::errno::Errno;
use nix::libc;
use nix::sys::statfs::{EXT4_SUPER_MAGIC, fstatfs};

/// A multiple of every page size and block size.
const BUFFER: usize = 1 << 16;
const UFFD_API: u64 = 0xAA;
const UFFD_MODE_MISSING: u64 = 1;
const UFFD_MESSAGE: usize = 32;

nix::ioctl_readwrite!(uffd_api, 0xAA, 0x3F, [u64; 3]);
nix::ioctl_readwrite!(uffd_register, 0xAA, 0x00, [u64; 4]);

/// Memory that has never been touched, by its address.
struct Untouched(usize);

impl Untouched {
    fn new() -> io::Result<Self> {
        let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new anonymous mapping affects no existing memory.
        let address = unsafe { libc::mmap(std::ptr::null_mut(), BUFFER, access, kind, -1, 0) };
        Ok(Self(Errno::result(address)?.expose_provenance()))
    }

    /// Returns a userfaultfd. Whoever touches the memory waits until that is closed.
    fn trap(&self) -> io::Result<File> {
        // SAFETY: the descriptor is new, and each array has the layout of the structure that its request takes.
        unsafe {
            let fd = Errno::result(libc::syscall(libc::SYS_userfaultfd, libc::O_CLOEXEC | libc::O_NONBLOCK))?;
            let trap = File::from_raw_fd(fd as RawFd);
            uffd_api(trap.as_raw_fd(), &mut [UFFD_API, 0, 0])?;
            uffd_register(trap.as_raw_fd(), &mut [self.0 as u64, BUFFER as u64, UFFD_MODE_MISSING, 0])?;
            Ok(trap)
        }
    }

    fn fill_from(self, file: &File) {
        // SAFETY: `self` owns this many bytes, which read as zeros until they are written.
        let buffer =
            unsafe { std::slice::from_raw_parts_mut(std::ptr::with_exposed_provenance_mut(self.0), BUFFER) };
        let _ = file.read_at(buffer, 0);
    }
}

impl Drop for Untouched {
    fn drop(&mut self) {
        // SAFETY: `self` owns the mapping, and nothing refers to it any more.
        unsafe { libc::munmap(std::ptr::with_exposed_provenance_mut(self.0), BUFFER) };
    }
}

/// Writes to the file wait until this is dropped, or the process ends. So may a search for its holes.
pub struct Hold {
    trap: Option<File>,
    reader: Option<JoinHandle<()>>,
}

impl Hold {
    /// Needs root, and a file on ext4.
    pub fn new(path: &Path) -> io::Result<Self> {
        let file = File::options().read(true).custom_flags(libc::O_DIRECT).open(path)?;
        if fstatfs(&file)?.filesystem_type() != EXT4_SUPER_MAGIC {
            return Err(io::Error::other("the sandbox's directory is not on ext4"));
        }
        let memory = Untouched::new()?;
        let mut trap = memory.trap()?;
        let reader = thread::Builder::new().spawn(move || memory.fill_from(&file))?;
        while trap.read(&mut [0; UFFD_MESSAGE]).is_err() {
            if reader.is_finished() {
                return Err(io::Error::other("a direct read of the disk's file did not wait"));
            }
            thread::sleep(Duration::from_micros(100));
        }
        Ok(Self { trap: Some(trap), reader: Some(reader) })
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.trap = None;
        let _ = self.reader.take().map(JoinHandle::join);
    }
}
