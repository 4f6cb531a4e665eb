//! The node plugin, as the real binary behind its socket, on real loop devices and mounts. Needs root.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod block;
mod checks;
mod devices;
mod formatting;
mod growth;
mod identity;
mod interruptions;
mod kubernetes;
mod mounts;
mod process;
mod refusals;
mod rig;
mod usage;
mod writes;
