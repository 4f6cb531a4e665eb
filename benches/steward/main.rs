//! The steward's speed, processor time and memory in a large cluster, against a mock of the API server.
//! `docs/benchmarks.md` has the method and the figures.
//!
//! `cargo bench --bench steward -- --help`

mod api;
mod objects;

use std::{fs, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use serde_json::json;
use tokio::{
    net::TcpListener,
    process::Command,
    time::{Instant, sleep},
};
use zonal_csi::sandbox::{Model, Region, Server};

use crate::api::Cluster;

const GIVE_UP: Duration = Duration::from_secs(300);
/// The unit of the times in `/proc/PID/stat`, on every architecture that the driver runs on.
const TICKS_PER_SECOND: f64 = 100.0;

/// Measures the steward in a large cluster
#[derive(Parser)]
struct Args {
    /// The zonal-csi to measure
    #[arg(long, default_value = env!("CARGO_BIN_EXE_zonal-csi"))]
    binary: PathBuf,
    /// The sizes of cluster to try. Each node has 30 pods
    #[arg(long, default_value = "1250,2500,5000", value_delimiter = ',')]
    nodes: Vec<usize>,
    /// Pods that cannot be scheduled, and have opted into follow
    #[arg(long, default_value_t = 500, value_parser = clap::value_parser!(u32).range(1..))]
    stranded: u32,
    #[arg(long, hide = true, overrides_with = "bench")]
    bench: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    // `cargo bench` passes this flag. `cargo test --all-targets` does not, and is spared the minutes.
    if !std::env::args().any(|arg| arg == "--bench") {
        eprintln!("nothing measured: use `cargo bench`, or pass --bench");
        return Ok(());
    }
    let args = Args::parse();
    for nodes in &args.nodes {
        println!("{nodes} nodes: {}", measure(&args, *nodes).await?);
    }
    Ok(())
}

async fn measure(args: &Args, nodes: usize) -> Result<String> {
    let (region, stranded) = (Region::new(Model::aws(), 1), args.stranded as usize);
    let (ec2, cluster) = (Server::start(&region).await?, Cluster::new(nodes, stranded, &region));
    let (listener, directory) = (TcpListener::bind("127.0.0.1:0").await?, tempfile::tempdir()?);
    let config = json!({
        "clusters": [{ "name": "mock", "cluster": { "server": format!("http://{}", listener.local_addr()?) } }],
        "contexts": [{ "name": "mock", "context": { "cluster": "mock" } }],
        "current-context": "mock",
    });
    let (kubeconfig, log) = (directory.path().join("kubeconfig"), directory.path().join("log"));
    fs::write(&kubeconfig, config.to_string())?;
    tokio::spawn(axum::serve(listener, cluster.router()).into_future());

    let mut command = Command::new(&args.binary);
    // Nothing of the user's real accounts, clusters or proxies reaches it.
    command.arg("steward").arg("--kubeconfig").arg(&kubeconfig).env_clear().envs(ec2.env());
    let steward = command.stderr(fs::File::create(&log)?).kill_on_drop(true).spawn()?;
    let (pid, began) = (steward.id().context("the steward has ended")?, Instant::now());
    let mut first_pass = None;
    loop {
        sleep(Duration::from_millis(100)).await;
        let seen = cluster.seen.lock();
        if first_pass.is_none() && seen.told.len() == stranded {
            first_pass = Some((began.elapsed(), processor_seconds(pid)?));
        }
        if let (Some((took, processor)), Some(stopped), Some(deleted)) =
            (first_pass, seen.to_fence_stopped, seen.to_fence_deleted)
        {
            return Ok(format!(
                "stopped node fenced in {stopped:.1?}, deleted Node in {deleted:.1?}; all stranded pods checked in \
                 {took:.1?} and {processor:.1} s of processor time; at most {:.1?} between renewals of the Lease; {:.0} \
                 MiB at the peak",
                seen.longest_renewal_gap,
                peak_mib(pid)?
            ));
        }
        ensure!(
            began.elapsed() < GIVE_UP,
            "the steward has not finished, and has checked {} pods; its log ends: {}",
            seen.told.len(),
            fs::read_to_string(&log)?.lines().last().unwrap_or_default()
        );
    }
}

fn processor_seconds(pid: u32) -> Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    // The 14th and 15th fields are the times in user and in kernel mode.
    let ticks: Result<f64, _> = stat.split(' ').skip(13).take(2).map(str::parse::<f64>).sum();
    Ok(ticks? / TICKS_PER_SECOND)
}

fn peak_mib(pid: u32) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("the steward has ended")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}
