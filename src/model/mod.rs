//! Plain types and pure rules. Nothing here does I/O.

mod access;
pub mod capacity;
mod context;
mod error;
mod ids;
pub mod topology;
pub mod typed;

pub use access::{Access, AccessMode, Capability, FsType};
pub use capacity::{CapacityRange, GIB};
pub use context::{FormatOptions, Map, NOISE_TAG, Noise, PublishContext, VolumeContext};
pub use error::{Error, Kind, Result, listed, quoted};
pub use ids::{InstanceId, SnapshotId, VolumeId, Zone, ZoneId};
pub use topology::{Location, Outpost, TopologyKeys};
