//! Many volumes on an hourly schedule, beside a controller that attaches others, on a paused clock.
//! `docs/benchmarks.md` has the method and the figures.
//!
//! `cargo bench --bench schedules -- --help`

// The simulation's cluster is used as it is, and only in part.
#![allow(dead_code, clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod attaches;
#[path = "../../tests/simulation/process.rs"]
mod process;
#[path = "../../tests/simulation/schedules/sets.rs"]
mod sets;
#[path = "../../tests/simulation/schedules/shop.rs"]
mod shop;
#[path = "../../tests/support/mod.rs"]
mod support;

use std::{
    cell::RefCell,
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use clap::Parser;
use serde_json::json;
use tokio::{task::LocalSet, time::sleep};
use zonal_csi::sandbox::{Calls, Millis, Model, Outage, RateLimits, Region};

use crate::{process::Process, shop::Shop};

const ZONES: [&str; 3] = ["us-east-1a", "us-east-1b", "us-east-1c"];
const HOUR: Millis = 3_600_000;
/// A new leader first reads every workload's history.
const WARM_UP: Duration = Duration::from_mins(4);

/// Measures an hourly schedule's calls and delays, and what it does to attaches
#[derive(Parser)]
struct Args {
    #[arg(long, default_value_t = 10_000)]
    volumes: usize,
    /// The volumes of each pod
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=10))]
    per_pod: u8,
    /// The sets that each pod has at the start, and keeps
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u64).range(1..=24))]
    kept: u64,
    /// How long to measure, on the simulated clock
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u64).range(2..=50))]
    minutes: u64,
    /// All the actions of a category share one rate limit
    #[arg(long)]
    shared_limits: bool,
    /// Every call about one of the three zones hangs
    #[arg(long)]
    lost_zone: bool,
    #[arg(long, hide = true, overrides_with = "bench")]
    bench: bool,
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() {
    // `cargo bench` passes this flag. `cargo test --all-targets` does not, and is spared the minutes.
    if !std::env::args().any(|arg| arg == "--bench") {
        return eprintln!("nothing measured: use `cargo bench`, or pass --bench");
    }
    let args = Args::parse();
    for has_schedule in [false, true] {
        println!("{} the schedule:", if has_schedule { "With" } else { "Without" });
        LocalSet::new().run_until(Box::pin(measure(&args, has_schedule))).await;
    }
}

async fn measure(args: &Args, has_schedule: bool) {
    let epoch = Some(SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000));
    let rate_limits = Some(RateLimits { shared: args.shared_limits, scale: 1.0 });
    let region =
        Region::new(Model { epoch, rate_limits, read_lag: Duration::from_secs(1), ..Model::aws() }, 1);
    let (shop, times, began) = (Shop::new(&region, "blue"), RefCell::default(), region.now());
    let pods = if has_schedule { populate(args, &region, &shop) } else { Vec::new() };
    let _steward = has_schedule.then(|| shop.start(Process::default(), "", 1));
    let watch = async {
        sleep(WARM_UP).await;
        if args.lost_zone {
            region.lose_zone(ZONES[2], Outage::Hangs);
        }
        let (before, since) = (region.calls(), region.now());
        times.take();
        sleep(Duration::from_mins(args.minutes)).await;
        (before, since)
    };
    let (before, since) = tokio::select! {
        biased;
        start = watch => start,
        never = attaches::run(&region, &times) => match never {},
    };
    println!("  attaches: {}", spread(times.take()));
    print_calls(&before, &region.calls(), args.minutes * 60);
    if has_schedule {
        print_sets(args, &region, &pods, began, since);
        println!("  {} Events", shop.events().len());
    }
}

/// Gives each pod the history that it would have after some hours. Returns the first claim of those whose zone stays.
fn populate(args: &Args, region: &Region, shop: &Shop) -> Vec<String> {
    let (mut pods, per_pod) = (Vec::new(), usize::from(args.per_pod));
    shop.set_page_size(args.volumes);
    for (pod, zone) in (0..args.volumes / per_pod).zip(ZONES.iter().cycle()) {
        let names = Vec::from_iter((0..per_pod).map(|number| format!("db-{pod}-{number}")));
        let claims = Vec::from_iter(names.iter().map(String::as_str));
        let instance = shop.workload(&claims, zone, &format!("every=1h, last={}", args.kept));
        let volumes = region.instance(&instance).unwrap().volume_ids;
        let owner = |id: &String| (region.volume(id).unwrap().tags["CSIVolumeName"].clone(), id.clone());
        let (members, slot) =
            (volumes.iter().map(owner).collect(), sets::slot(claims[0], HOUR, region.now()));
        for age in 0..args.kept {
            sets::plant_group(region, &members, slot - age * HOUR, json!({"origin": "blue"}));
        }
        pods.extend((!args.lost_zone || *zone != ZONES[2]).then(|| names[0].clone()));
    }
    region.forget_past();
    pods
}

fn print_calls(before: &Calls, after: &Calls, seconds: u64) {
    for action in after.0.keys() {
        let calls = after.count(action) - before.count(action);
        let throttled = |calls: &Calls| calls.count_outcome(action, "RequestLimitExceeded");
        let (rate, throttled) = (calls as f64 / seconds as f64, throttled(after) - throttled(before));
        println!("  {action}: {rate:.2} a second, {throttled} throttled");
    }
    println!("  while starting: {} throttled", before.throttled());
}

fn print_sets(args: &Args, region: &Region, pods: &[String], began: Millis, since: Millis) {
    let (mut histories, now) = (BTreeMap::<_, Vec<_>>::new(), region.now());
    for set in sets::sets(region) {
        histories.entry(set.claims()[0].to_owned()).or_default().push(set.taken);
    }
    let (mut starting, mut steady, mut missing, mut outdated) = (Vec::new(), Vec::new(), 0, 0);
    for pod in pods {
        let (history, slot) = (&histories[pod], sets::slot(pod, HOUR, now));
        match history.iter().find(|taken| **taken + 2000 >= slot) {
            _ if slot <= began => {}
            Some(taken) => {
                let delays = if slot < since { &mut starting } else { &mut steady };
                delays.push(Duration::from_millis(taken.saturating_sub(slot)));
            }
            None => missing += usize::from(slot + 60_000 < now),
        }
        outdated += usize::from(history.len() as u64 > args.kept && slot + 120_000 < now);
    }
    println!("  sets, after their slot: {}", spread(steady));
    println!("  the same while starting: {}", spread(starting));
    println!(
        "  {missing} pods lack a set a minute after their slot, and {outdated} have one too many after two"
    );
}

fn spread(mut times: Vec<Duration>) -> String {
    times.sort();
    let at = |percent: usize| {
        times.get(times.len().saturating_sub(1) * percent / 100).copied().unwrap_or_default()
    };
    format!("{}, median {:.2?}, 99th percentile {:.2?}, worst {:.2?}", times.len(), at(50), at(99), at(100))
}
