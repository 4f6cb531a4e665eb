//! Runs the real commands, and the steward, as processes that can die.

use std::{convert::Infallible, time::Duration};

use serde_json::Value;
use tokio::time::{Instant, sleep};
use zonal_csi::{cli::in_process, orchestrator::kubernetes::stranded::Stranded, sandbox::SnapshotState};

use super::world::{World, text};
use crate::{cluster::Cluster, process::Process, support::cluster::DRIVER};

pub const POD: &str = "db-0";

pub struct Operator<'a> {
    pub cluster: &'a Cluster,
    pub world: &'a World<'a>,
}

pub async fn eventually(awaited: &str, is_so: impl Fn() -> bool) {
    let began = Instant::now();
    while !is_so() {
        assert!(began.elapsed() < Duration::from_mins(15), "promise 5: still waiting for {awaited}");
        sleep(Duration::from_secs(1)).await;
    }
}

impl Operator<'_> {
    /// The process dies after that many `writes` to Kubernetes, unless that is 0.
    pub async fn run_in(&self, process: &Process, writes: i64, line: &[&str]) -> anyhow::Result<Value> {
        let cluster = self.cluster;
        let client = cluster.connect(&self.world.api, process, writes);
        let ec2 = process.connect(&cluster.region, cluster.max_read_lag, cluster.draw_seed());
        in_process::run(line, &ec2, Stranded { client, driver: DRIVER.to_owned() }).await
    }

    pub async fn command_in(&self, process: &Process, writes: i64, line: &[&str]) -> anyhow::Result<Value> {
        self.run_in(process, writes, &[line, &["--yes", "--wait=5m"]].concat()).await
    }

    /// Returns the workloads of the command's JSON output.
    pub async fn command(&self, line: &[&str]) -> Vec<Value> {
        let report = self.command_in(&self.cluster.new_process(), 0, line).await.unwrap();
        report["workloads"].as_array().unwrap().clone()
    }

    /// Returns the state of each workload, followed by any reason.
    pub async fn states(&self, line: &[&str]) -> Vec<String> {
        let state =
            |row: &Value| format!("{} {}", text(&row["state"]), text(&row["reason"])).trim().to_owned();
        self.command(line).await.iter().map(state).collect()
    }

    pub fn records(&self) -> Vec<Value> {
        let record = |lease: &Value| {
            serde_json::from_str(text(&lease["metadata"]["annotations"]["zonal.ebs.csi/restore"]))
        };
        self.world.api.all("leases").iter().map(|lease| record(lease).unwrap()).collect()
    }

    pub async fn await_a_set(&self) {
        let complete = || {
            self.world
                .region
                .snapshots()
                .into_iter()
                .filter(|it| it.state == SnapshotState::Completed)
                .count()
        };
        eventually("a set", || complete() >= 2 * self.world.pods.len()).await;
        sleep(self.cluster.max_read_lag).await;
    }

    /// Plays a story while Kubernetes and some stewards run.
    pub async fn beside_stewards(&self, count: usize, story: impl Future<Output = ()>) {
        tokio::select! {
            biased;
            () = story => {}
            never = self.world.run() => match never {},
            _ = futures::future::join_all((0..count).map(|_| self.steward())) => unreachable!(),
        }
    }

    async fn steward(&self) -> Infallible {
        eventually("the pods to start", || self.world.started.borrow().len() == self.world.pods.len()).await;
        loop {
            let process = self.cluster.new_process();
            tokio::select! {
                biased;
                // A late write may kill its sender, which Kubernetes then starts again.
                ended = process.run(self.run_in(&process, 0, &["steward"])) => assert!(ended.is_none(), "{ended:?}"),
                () = sleep(Duration::from_secs(self.cluster.pick(&[50, 100, 3600]))) => process.kill(),
            }
        }
    }
}
