//! The steward's loops, which get a workload running again when its volume keeps it from running.
//!
//! Each loop has a file or a folder of its own, with a type whose `run` method never returns. This file
//! spawns each loop as a named task, so that a busy loop holds up neither the other loops nor the task
//! that renews the leader's lock. To add a loop, spawn it here, and have it report each pass to a
//! `LoopHealth`.
//!
//! All the tasks are aborted when this process loses the lock or is told to end, and a loop that panics
//! ends the process. A loop's safety must not depend on the election: the loop may be aborted at any
//! await, and two stewards may run it at once.

mod cluster;
mod fence;
mod fence_nomad;
mod follow;
mod grow;
mod moves;
mod off;
mod on_demand;
mod registrations;
mod snapshots;
mod tasks;
mod volume_health;

use std::convert::Infallible;

pub use cluster::Cluster;
pub use fence::Fence;
#[doc(hidden)]
pub use fence_nomad::{NomadFence, Servers};
pub use follow::Follow;
pub(crate) use grow::{Grow, Nodes};
use moves::Moves;
pub(crate) use on_demand::OnDemand;
use registrations::Registrations;
pub(crate) use snapshots::{Destination, Snapshots};
use tasks::LoopTasks;
pub(crate) use volume_health::VolumeHealth;

use crate::{
    orchestrator::{claims::Claims, growth::Growing},
    telemetry::steward_metrics,
};

/// Runs every loop that Kubernetes has, until this future is dropped.
pub(crate) async fn run_on_kubernetes(
    fence: Fence<impl Cluster>,
    follow: Follow,
    grow: Grow<impl Growing>,
    snapshots: Snapshots,
    health: VolumeHealth<impl Claims>,
) -> Infallible {
    let _leading = steward_metrics().lead();
    let mut tasks = LoopTasks::default();
    tasks.spawn("fence", async move { fence.run().await });
    tasks.spawn("follow", async move { follow.run().await });
    tasks.spawn("grow", async move { grow.run().await });
    tasks.spawn("snapshots", async move { snapshots.run().await });
    spawn_reporters(&mut tasks, health);
    tasks.supervise().await
}

/// Runs every loop that Nomad has, until this future is dropped.
pub(crate) async fn run_on_nomad(
    fence: NomadFence<impl Servers>,
    on_demand: OnDemand,
    grow: Grow<impl Growing>,
    snapshots: Snapshots,
    health: VolumeHealth<impl Claims>,
) -> Infallible {
    let _leading = steward_metrics().lead();
    let mut tasks = LoopTasks::default();
    tasks.spawn("fence", async move { fence.run().await });
    tasks.spawn("on-demand", async move { on_demand.run().await });
    tasks.spawn("grow", async move { grow.run().await });
    tasks.spawn("snapshots", async move { snapshots.run().await });
    spawn_reporters(&mut tasks, health);
    tasks.supervise().await
}

/// These loops only report, and are the same on both orchestrators.
fn spawn_reporters(tasks: &mut LoopTasks, health: VolumeHealth<impl Claims>) {
    let registrations = Registrations { claims: health.claims.clone() };
    tasks.spawn("registrations", async move { registrations.run().await });
    let moves = Moves { claims: health.claims.clone(), ec2: health.ec2.clone() };
    tasks.spawn("moves", async move { moves.run().await });
    tasks.spawn("volume-health", async move { health.run().await });
}
