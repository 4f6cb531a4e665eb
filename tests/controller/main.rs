//! The controller, as the real binary behind its socket, against a simulated region on loopback.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod attach;
mod detach;
mod groups;
mod listings;
mod modify;
mod multi_az;
mod names;
mod places;
mod process;
mod rig;
mod sharing;
mod sizes;
mod snapshots;
mod sources;
mod zones;
