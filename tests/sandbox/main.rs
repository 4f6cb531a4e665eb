//! The sandbox behaves as EC2 does, seen through the real SDK. The driver plays no part here.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod attachments;
mod demo;
mod devices;
mod hazards;
mod outages;
mod permissions;
mod process;
mod reads;
mod regions;
mod rig;
mod snapshots;
mod volumes;
