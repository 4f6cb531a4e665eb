//! The node plugin's work: find a volume's device, check what it holds, and format, mount and grow it.
//!
//! These functions block, because devices and tools do. `csi` runs each call on its own thread under the
//! volume's lock, so a hung device delays no other volume. They depend only on the mount table and the device
//! itself, so the retry of an interrupted call continues where that call stopped.

mod content;
mod devices;
mod disk;
mod expand;
mod filesystem;
pub mod host;
mod ioctl;
pub mod lifecycle;
mod mount;
mod nvme_metrics;
mod probe;
mod publish;
mod repair;
mod self_growth;
mod stage;
mod stats;
pub mod tools;
mod usage;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    path::PathBuf,
};

pub use devices::Naming;
pub use nvme_metrics::NvmeMetrics;
use parking_lot::Mutex;
pub use stats::{Stats, Usage};

use crate::model::{Capability, Error, PublishContext, Result, VolumeContext, VolumeId};

/// A volume, and how a workload asks to use it.
#[derive(Clone, PartialEq)]
pub struct Volume {
    pub id: VolumeId,
    pub capability: Capability,
    pub attachment: PublishContext,
    pub context: VolumeContext,
    pub staging_path: PathBuf,
}

pub struct Node {
    devices: devices::Devices,
    legacy_xfs: bool,
    /// The volumes that are still staged. This is used only to decide whether the plugin may exit in a drain.
    staged: Mutex<BTreeSet<VolumeId>>,
    stats_under_way: stats::UnderWay,
    /// The volume that each device was last staged or measured for.
    volumes_by_device: Mutex<BTreeMap<devices::DeviceNumber, VolumeId>>,
    /// Why a filesystem has not grown by itself.
    growth_failures: Mutex<BTreeMap<VolumeId, String>>,
}

impl Node {
    /// Devices are looked up in the `sys` and `dev` directories under `device_root`.
    pub fn new(device_root: PathBuf, legacy_xfs: bool) -> Self {
        Self {
            devices: devices::Devices::new(device_root),
            legacy_xfs,
            staged: Mutex::default(),
            stats_under_way: stats::UnderWay::default(),
            volumes_by_device: Mutex::default(),
            growth_failures: Mutex::default(),
        }
    }

    /// Whether some NVMe device has the volume's serial number.
    pub fn sees_serial_of(&self, volume: &VolumeId) -> bool {
        self.devices.has_serial_of(volume)
    }
}

/// Names the lock under which a volume is changed on this node. It differs from the controller's lock of the volume,
/// because the controller may run in the same process, and holds its own while it waits for EC2.
pub(crate) fn lock_name(volume: &VolumeId) -> String {
    format!("{volume} on this node")
}

/// Turns a system error into an UNAVAILABLE error, which callers retry, and adds what was being done.
trait OrRetry<T> {
    fn or_retry(self, doing: impl Display) -> Result<T>;
}

impl<T, E: Display> OrRetry<T> for Result<T, E> {
    fn or_retry(self, doing: impl Display) -> Result<T> {
        self.map_err(|error| Error::unavailable(format!("cannot {doing}: {error}")))
    }
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(0xeb5),
        failure_persistence: None,
        ..Default::default()
    }
}
