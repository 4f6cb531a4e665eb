//! The real controller and the real SDK against the sandbox, on a paused clock. `docs/testing.md`
//! says how to run more seeds, or to replay one.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod api_wire;
mod caller;
mod cases;
mod claim_moves;
mod cluster;
mod faults;
mod fences;
mod late_writes;
mod moves;
mod nomad_fences;
mod process;
mod promises;
mod restores;
mod schedules;
mod seeds;
#[path = "../support/mod.rs"]
mod support;
mod trace;
mod weather;
mod workload;
