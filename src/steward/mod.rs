//! Loops that free stranded workloads. The elected steward runs them, but their safety does not rest on
//! the election: each may be dropped at any await, and two may run at once.

mod cluster;
mod fence;
mod follow;
mod heartbeats;

pub use cluster::Cluster;
pub use fence::Fence;
pub use follow::Follow;
