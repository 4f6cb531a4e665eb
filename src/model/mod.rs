//! Plain types and pure rules. Nothing here does I/O.

mod access;
pub mod capacity;
mod context;
mod driver_name;
mod error;
#[cfg(test)]
pub(crate) mod examples;
pub(crate) mod growth;
mod ids;
pub(crate) mod json;
mod move_state;
pub mod parameters;
pub mod placement;
mod resources;
pub(crate) mod restore;
pub(crate) mod sets;
mod shape;
mod shell;
pub(crate) mod size;
pub mod tags;
mod template;
pub mod topology;
pub mod typed;
mod volume_type;

pub use access::{Access, AccessMode, Capability, FsType};
pub use capacity::{CapacityRange, GIB};
pub use context::{FormatOptions, Map, NOISE_TAG, Noise, PublishContext, VolumeContext};
pub(crate) use driver_name::{DEFAULT_DRIVER_NAME, dashed, driver_flag};
pub use error::{Error, Kind, Result, listed, quoted};
pub use ids::{InstanceId, SnapshotId, VolumeId, Zone, ZoneId};
pub(crate) use move_state::MoveState;
pub use resources::{
    Attachment, AttachmentState, Disk, EbsLimits, Health, Instance, InstanceState, Modification,
    ModificationState, Shape, Snapshot, SnapshotState, Source, Volume, VolumeState,
};
pub(crate) use shell::shell_word;
pub use topology::{Location, Outpost, TopologyKeys};
pub use volume_type::{Iops, VolumeType};

/// The id of the volume that the steward registers with Nomad for a moment, to make it release lost claims.
pub(crate) const NUDGE_VOLUME: &str = "zonal-csi-nudge";

/// The name of aws-ebs-csi-driver, under which this driver takes over its volumes.
pub(crate) const INCUMBENT_DRIVER_NAME: &str = "ebs.csi.aws.com";
