//! A CSI driver for Amazon EBS. `docs/architecture.md` is the map of this crate.

pub mod cli;
pub mod controller;
pub mod csi;
pub mod diagnosis;
pub mod ec2;
pub mod model;
pub mod node;
pub mod operations;
pub mod orchestrator;
mod replace;
pub mod sandbox;
mod selftest;
mod sets;
pub mod steward;
pub mod telemetry;
