//! The steward's speed, processor time and memory in a large cluster, against a mock of the API server.
//! `docs/benchmarks.md` has the method and the figures.
//!
//! `cargo bench --bench steward -- --help`

mod api;
mod objects;
mod process;

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use tokio::time::{Instant, sleep};
use zonal_csi::sandbox::{Model, Region, Server};

use crate::{
    api::Cluster,
    process::{peak_mib, processor_seconds},
};

const GIVE_UP: Duration = Duration::from_secs(300);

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
    let directory = tempfile::tempdir()?;
    let steward = process::steward(&args.binary, cluster.router(), &ec2, directory.path()).await?.spawn()?;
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
            process::last_logged(directory.path())
        );
    }
}
