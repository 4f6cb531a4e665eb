//! How long `zonal-csi recover` takes for many workloads, on a paused clock. `docs/benchmarks.md` has the method and
//! the figures.
//!
//! `cargo bench --bench recovery -- --help`

// It shares the simulation's cluster, which checks its promises as tests do, and does not use all of it.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, dead_code)]

#[path = "../tests/simulation/process.rs"]
mod process;
#[path = "../tests/support/mod.rs"]
mod support;
#[path = "../tests/simulation/restores/world.rs"]
mod world;

use std::time::Duration;

use anyhow::{Result, ensure};
use axum::{
    extract::Request,
    middleware::{Next, from_fn},
};
use clap::Parser;
use tokio::time::{Instant, sleep};
use zonal_csi::{
    cli::in_process,
    controller::{Config, Controller},
    csi::ControllerService,
    orchestrator::kubernetes::stranded::Stranded,
    sandbox::{Model, NewInstance, Outage, Region, SnapshotState},
};

use crate::{
    process::Process,
    support::cluster::DRIVER,
    world::{HOME, World},
};

const MAX_READ_LAG: Duration = Duration::from_secs(10);
const API_SERVER_DELAY: Duration = Duration::from_millis(20);
const GIVE_UP: Duration = Duration::from_hours(2);
const PODS_PER_NODE: usize = 5;

/// Measures the recovery of many workloads, each with two volumes, from a lost zone
#[derive(Parser)]
struct Args {
    #[arg(long, default_value_t = 100)]
    workloads: usize,
    /// Each seed is one run with calls that fail, and one with calls that hang
    #[arg(long, default_value_t = 3)]
    seeds: u64,
    #[arg(long, hide = true, overrides_with = "bench")]
    bench: bool,
}

fn main() -> Result<()> {
    let args = Args::parse();
    // AttachVolume has the smallest bucket: 50 calls, and 5 more a second.
    let limited = (2 * args.workloads).saturating_sub(50) as f64 / 5.0;
    println!("EC2's rate limits alone take {limited:.0} s, so the target is {:.1} s.", 60.0 + 1.25 * limited);
    for (name, outage) in [("fail", Outage::Fails), ("hang", Outage::Hangs)] {
        for seed in 0..args.seeds {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build()?;
            println!(
                "Calls {name}, seed {seed}: {}",
                runtime.block_on(measure(args.workloads, outage, seed))?
            );
        }
    }
    Ok(())
}

async fn measure(workloads: usize, outage: Outage, seed: u64) -> Result<String> {
    let region = Region::new(Model::aws(), seed);
    for zone in [HOME, "us-east-1b", "us-east-1c"] {
        (0..workloads.div_ceil(PODS_PER_NODE))
            .for_each(|_| _ = region.add_instance(NewInstance::in_zone(zone)));
    }
    let connect = || Process::default().connect(&region, MAX_READ_LAG, seed);
    let service = ControllerService {
        controller: Controller::new(connect(), Config::default(), Default::default()),
        topology_keys: Default::default(),
    };
    let controller = || service.clone();
    let world = World::new(&region, workloads, "every=1h, last=2", &controller, seed);
    let run = async |line: &[&str]| {
        let slowly = async |request: Request, next: Next| {
            sleep(API_SERVER_DELAY).await;
            next.run(request).await
        };
        let client = kube::Client::new(world.api.router().layer(from_fn(slowly)), "default");
        in_process::run(line, &connect(), Stranded { client, driver: DRIVER.to_owned() }).await
    };
    let story = async {
        until(|| world.started.borrow().len() == workloads).await?;
        let is_complete =
            |snapshot: &zonal_csi::sandbox::Snapshot| snapshot.state == SnapshotState::Completed;
        tokio::select! {
            taken = until(|| region.snapshots().into_iter().filter(is_complete).count() >= 2 * workloads) => taken?,
            ended = run(&["steward"]) => anyhow::bail!("the steward ended: {ended:?}"),
        }
        sleep(Duration::from_mins(1)).await;
        region.lose_zone(HOME, outage);
        world.cut_off(true);

        let (began, throttled) = (Instant::now(), region.calls().throttled());
        run(&["recover", "--zone", HOME, "--yes"]).await?;
        let ended = began.elapsed().as_secs_f64();
        let started = world.started.borrow();
        let mut times =
            Vec::from_iter(started.values().filter_map(|(at, _)| at.checked_duration_since(began)));
        ensure!(times.len() == workloads, "only {} workloads write again", times.len());
        times.sort();
        let [first, median, last] = [0, workloads / 2, workloads - 1].map(|index| times[index].as_secs_f64());
        Ok(format!(
            "the first workload wrote after {first:.0} s, half after {median:.0} s and the last after {last:.0} s; \
             the command took {ended:.0} s, and EC2 throttled {} calls",
            region.calls().throttled() - throttled
        ))
    };
    tokio::select! {
        biased;
        outcome = story => outcome,
        never = world.run() => match never {},
    }
}

async fn until(is_so: impl Fn() -> bool) -> Result<()> {
    let began = Instant::now();
    while !is_so() {
        ensure!(began.elapsed() < GIVE_UP, "the workloads did not start, or got no sets");
        sleep(Duration::from_secs(10)).await;
    }
    Ok(())
}
