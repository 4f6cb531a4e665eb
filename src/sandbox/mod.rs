//! A simulated EC2 region, for trying the driver and for testing it. `docs/sandbox.md` is its manual.
//!
//! It shares no type or rule with the driver, so that a mistake in one is not repeated in the other.
//!
//! - [`Region`] is the simulation itself. It needs no socket, thread or file, takes its time from
//!   `tokio::time` and its randomness from a seed. [`Model`] says how it behaves, [`Fault`] how it fails,
//!   and [`Hazards`] which of EC2's rarer habits it has.
//! - [`Server`] serves a region on loopback, with instance metadata.
//! - [`Sandbox`] keeps a region in a directory, with loop devices and the driver's processes.

mod api;
mod calls;
mod copies;
mod directory;
mod disks;
mod faults;
mod hazards;
mod history;
mod iam;
mod model;
mod net;
mod processes;
mod region;
mod resources;
mod running;
mod second_region;
mod setup;
mod throttle;
mod transitions;
mod world;

pub use api::ApiError;
pub use calls::{Call, Calls};
pub use copies::SnapshotCopy;
pub use disks::loop_devices_available;
pub use faults::{Effect, Fault};
pub use hazards::{Hazards, Outage};
pub use iam::Policy;
pub use model::{
    Chaos, Delay, InstanceType, Model, ModifyRule, OtherZoneToken, Quotas, RateLimits, Rules, Timing, Zone,
};
pub(crate) use net::{Addressed, HazardCommand, Order};
pub use net::{Command, Server};
pub use region::{Region, Truth};
pub use resources::{
    Attachment, AttachmentState, Instance, InstanceState, Lock, Millis, Modification, ModificationState,
    Settings, Snapshot, SnapshotState, Tags, Volume, VolumeState,
};
pub use running::{Node, Options, Sandbox, Storage};
pub use setup::{NewInstance, NewVolume};

/// The name of the simulated region.
pub const REGION: &str = "us-east-1";
/// The name of the region that [`Region::add_second_region`] adds.
pub const SECOND_REGION: &str = "us-west-2";
/// The account that owns everything in it.
pub const ACCOUNT: &str = "123456789012";
