//! One measurement of a filesystem.

use serde::{Deserialize, Serialize};

use crate::model::GIB;

/// A filesystem refuses writes a little before its last block is used.
const LEAST_FREE_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sample {
    pub device_bytes: u64,
    /// The size of the filesystem, less its own metadata.
    pub total_bytes: u64,
    pub used_bytes: u64,
    /// What a workload can still write.
    pub free_bytes: u64,
    /// This is 0 if space runs out before inodes do.
    pub total_inodes: u64,
    pub used_inodes: u64,
}

/// What a filesystem can run out of. Growth adds to both in proportion.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Resource {
    Bytes,
    Inodes,
}

impl Sample {
    pub fn device_gib(&self) -> u32 {
        u32::try_from(self.device_bytes.div_ceil(GIB)).unwrap_or(u32::MAX)
    }

    /// Figures that are unknown must not be taken for a filesystem with no room.
    pub fn is_possible(&self) -> bool {
        let capacity = self.used_bytes.saturating_add(self.free_bytes);
        capacity > 0 && capacity.max(self.total_bytes) <= self.device_bytes
    }

    /// Returns how much of a resource is used, and how much can be.
    pub fn level(&self, resource: Resource) -> (f64, f64) {
        let (used, capacity) = match resource {
            Resource::Bytes => (self.used_bytes, self.used_bytes.saturating_add(self.free_bytes)),
            Resource::Inodes => (self.used_inodes, self.total_inodes),
        };
        (used as f64, capacity as f64)
    }

    pub fn used_percent(&self, resource: Resource) -> u32 {
        let (used, capacity) = self.level(resource);
        (100.0 * used / capacity.max(1.0)).round() as u32
    }

    pub fn lacks(&self, resource: Resource) -> bool {
        match resource {
            Resource::Bytes => self.free_bytes < LEAST_FREE_BYTES.min(self.total_bytes / 100),
            Resource::Inodes => self.total_inodes > 0 && self.used_inodes >= self.total_inodes,
        }
    }

    /// A workload that writes large files fails before the last of the space is used.
    pub fn is_all_but_full(&self) -> bool {
        self.is_full() || self.free_bytes < (2 * GIB).min(self.total_bytes / 32)
    }

    pub fn is_full(&self) -> bool {
        self.lacks(Resource::Bytes) || self.lacks(Resource::Inodes)
    }
}
