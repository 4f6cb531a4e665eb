//! The steward's memory and Describe calls with many volumes that have opted into growth, against mocks of both
//! orchestrators. `docs/benchmarks.md` has the method and the figures.
//!
//! `cargo bench --bench usage -- --help`

mod fleet;
mod kubernetes;
mod nomad;
#[path = "../steward/process.rs"]
mod process;

use std::{net::TcpListener, path::PathBuf, sync::atomic::Ordering::Relaxed, time::Duration};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use tokio::time::{Instant, sleep};
use zonal_csi::sandbox::{Model, Region, Server};

use crate::fleet::Fleet;

const MEMORY_MIB: f64 = 256.0;
const DESCRIBE_RATE: f64 = 5.0;
const SCANS: u32 = 3;
const SCAN_INTERVAL: Duration = Duration::from_secs(60);
const SCRAPE_INTERVAL: Duration = Duration::from_secs(15);

/// Measures the steward while it grows many volumes
#[derive(Parser)]
struct Args {
    /// The zonal-csi to measure
    #[arg(long, default_value = env!("CARGO_BIN_EXE_zonal-csi"))]
    binary: PathBuf,
    /// How many volumes have opted in. Each node has 20
    #[arg(long, default_value_t = 10_000)]
    volumes: usize,
    /// Each volume also has an hourly schedule
    #[arg(long)]
    schedule: bool,
    #[arg(long, hide = true, overrides_with = "bench")]
    bench: bool,
}

#[tokio::main]
async fn main() -> Result<()> {
    // `cargo bench` passes this flag. `cargo test --all-targets` does not, and is spared the minutes.
    if !std::env::args().any(|arg| arg == "--bench") {
        eprintln!("nothing measured: use `cargo bench`, or pass --bench");
        return Ok(());
    }
    let args = Args::parse();
    for orchestrator in ["kubernetes", "nomad"] {
        println!("{orchestrator}: {}", measure(&args, orchestrator).await?);
    }
    Ok(())
}

async fn measure(args: &Args, orchestrator: &str) -> Result<String> {
    let region = Region::new(Model::aws(), 1);
    let (ec2, fleet, directory) = (
        Server::start(&region).await?,
        Fleet::start(args.volumes, args.schedule, &region).await?,
        tempfile::tempdir()?,
    );
    let api = if orchestrator == "nomad" { nomad::router(&fleet) } else { kubernetes::router(&fleet) };
    let metrics = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let mut command = process::steward(&args.binary, api, &ec2, directory.path()).await?;
    let steward = command
        .args([format!("--orchestrator={orchestrator}"), format!("--http-endpoint={metrics}")])
        .spawn()?;
    let (pid, began) = (steward.id().context("the steward has ended")?, Instant::now());
    let (http, mut scraped) = (reqwest::Client::builder().no_proxy().build()?, String::new());
    while began.elapsed() + SCRAPE_INTERVAL < SCAN_INTERVAL * SCANS {
        sleep(SCRAPE_INTERVAL).await;
        scraped = http.get(format!("http://{metrics}/metrics")).send().await?.text().await?;
    }
    let series = |name: &str| {
        scraped.lines().filter(|line| line.starts_with(&format!("zonal_csi_steward_{name}{{"))).count()
    };
    let forecasts = series("volume_full_in_seconds");
    ensure!(
        forecasts == args.volumes,
        "{forecasts} forecasts; the log ends: {}",
        process::last_logged(directory.path())
    );
    let calls = region.calls();
    let (schedules, sets) = (series("snapshot_interval_seconds"), calls.count("CreateSnapshot"));
    ensure!(
        !args.schedule || (schedules == args.volumes && sets > 0),
        "{schedules} schedules and {sets} sets; the log ends: {}",
        process::last_logged(directory.path())
    );
    let steps = fleet.raised.lock().len() as u64 + calls.count("ModifyVolume");
    ensure!(
        steps == fleet.needing_a_step() as u64,
        "{steps} steps; the log ends: {}",
        process::last_logged(directory.path())
    );
    let (scans, peak) = (f64::from(SCANS), process::peak_mib(pid)?);
    ensure!(peak < MEMORY_MIB, "it took {peak:.0} MiB, and the Nomad job gives it {MEMORY_MIB}");
    let describes = calls.count("Describe*") as f64;
    ensure!(describes < DESCRIBE_RATE * began.elapsed().as_secs_f64(), "it made {describes} Describe calls");
    Ok(format!(
        "{steps} steps and {sets} sets; for each scan {:.0} Describe calls ({} throttled), {:.1} s of processor time and {:.1} MiB of \
         records written; {:.0} MiB at the peak",
        describes / scans,
        calls.throttled(),
        process::processor_seconds(pid)? / scans,
        fleet.written_bytes.load(Relaxed) as f64 / scans / f64::from(1 << 20),
        peak
    ))
}
