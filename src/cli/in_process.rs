//! Runs a command line against connections that the caller has made, so that a simulation can.

use std::convert::Infallible;

use clap::Parser;

use super::{
    claims::Cluster,
    progress::Lines,
    restore::{RecoverArgs, RestoreArgs},
    steward::StewardArgs,
};
use crate::{ec2::Ec2, orchestrator::kubernetes::stranded::Stranded};

#[derive(Parser)]
#[command(no_binary_name = true)]
enum Line {
    Restore(RestoreArgs),
    Recover(RecoverArgs),
    Steward(StewardArgs),
}

/// Runs `restore` or `recover`, and returns what `--output json` would print. Given `steward`, it runs the loops for
/// schedules and restores, without an election, until it is dropped.
pub async fn run(line: &[&str], ec2: &Ec2, cluster: Stranded) -> anyhow::Result<serde_json::Value> {
    // Unlike a write to standard error, this is captured by a test.
    let lines = Lines::printing(|line| eprintln!("{line}"));
    let report = match Line::try_parse_from(line)? {
        Line::Restore(args) => args.carry_out(ec2, &Cluster::kubernetes(cluster), &lines).await?,
        Line::Recover(args) => args.carry_out(ec2, &Cluster::kubernetes(cluster), &lines).await?,
        Line::Steward(args) => {
            let never: Infallible = args.snapshots_on_kubernetes(cluster, ec2)?.run().await;
            match never {}
        }
    };
    Ok(serde_json::to_value(report)?)
}
