//! The steward and the operator's commands, against the sandbox and a stand-in for the API server.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod doctor;
mod election;
mod explain;
mod fence;
mod grow;
mod migrate;
mod monitoring;
mod nomad;
mod on_demand;
mod restores;
mod snapshots;
#[path = "../support/mod.rs"]
mod support;
mod terminal;
mod volumes;
mod world;
