//! The steward's rule for growth beside five other autoscalers', in a model of EBS's limits.
//! `docs/benchmarks.md` has the method and the figures.
//!
//! `cargo bench --bench growth -- --help`

mod ebs;
mod peers;
mod replay;
mod traces;

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::Result;
use clap::Parser;

use crate::{
    ebs::{Limit, Score},
    peers::PEERS,
};

/// Compares rules for growing volumes
#[derive(Parser)]
struct Args {
    /// The zonal-csi to measure
    #[arg(long, default_value = env!("CARGO_BIN_EXE_zonal-csi"))]
    binary: PathBuf,
    /// How many of each varied workload to draw
    #[arg(long, default_value_t = 100)]
    seeds: u64,
    #[arg(long, hide = true, overrides_with = "bench")]
    bench: bool,
}

fn main() -> Result<()> {
    // `cargo bench` passes this flag. `cargo test --all-targets` does not.
    if !std::env::args().any(|arg| arg == "--bench") {
        eprintln!("nothing measured: use `cargo bench`, or pass --bench");
        return Ok(());
    }
    let args = Args::parse();
    let names = PEERS.map(|(name, _)| name).join(" | ");
    for (limit, title) in [(Limit::FourPerDay, "Four a day"), (Limit::SixHours, "Six hours apart")] {
        println!("{title}: minutes full / mean unused GiB (modifications)\n| Trace | zonal-csi | {names} |");
        for trace in traces::standard() {
            let ours = replay::score(&args.binary, &trace, limit)?;
            let cell =
                |it: Score| format!("{} / {:.0} ({})", it.full_minutes, it.mean_unused_gib, it.modifications);
            println!(
                "| {} | {} | {} |",
                trace.name,
                cell(ours),
                peers::scores(&trace, limit).map(cell).join(" | ")
            );
        }
    }
    varied(&args, &names)
}

fn varied(args: &Args, names: &str) -> Result<()> {
    let mut by_workload = BTreeMap::<_, ([usize; 6], Vec<f64>)>::new();
    for trace in (0..args.seeds).flat_map(traces::varied) {
        let (ours, peers) = (
            replay::score(&args.binary, &trace, Limit::FourPerDay)?,
            peers::scores(&trace, Limit::FourPerDay),
        );
        let (ever_full, ratios) = by_workload.entry(trace.name).or_default();
        for (count, score) in ever_full.iter_mut().zip([&ours].into_iter().chain(&peers)) {
            *count += usize::from(score.full_minutes > 0);
        }
        ratios.extend(peers::leanest(&peers).map(|leanest| ours.mean_unused_gib / leanest));
    }
    println!("Varied: the runs that were ever full, and our unused space over the leanest such peer's");
    println!("| Workload | zonal-csi | {names} | Median | 90th percentile |");
    for (name, (ever_full, mut ratios)) in by_workload {
        ratios.sort_by(f64::total_cmp);
        let [median, high] =
            [50, 90].map(|percent| ratios.get(ratios.len() * percent / 100).copied().unwrap_or(f64::NAN));
        println!(
            "| {name} | {} | {median:.2} | {high:.2} |",
            ever_full.map(|count| count.to_string()).join(" | ")
        );
    }
    Ok(())
}
