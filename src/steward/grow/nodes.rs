//! Asks the node plugins how full their filesystems are.
//!
//! The steward asks, at an address that the orchestrator gives, so nobody can send it figures. It takes from an answer
//! only the volumes that the orchestrator has attached to that node.

use std::{collections::BTreeMap, net::SocketAddr, time::Duration};

use anyhow::ensure;
use futures::{StreamExt, stream};

use crate::{
    ec2::Ec2,
    model::{
        Error, Result, VolumeId,
        growth::{Report, Sample, USAGE_PATH},
    },
    orchestrator::growth::{Candidate, Growing},
    telemetry::LoopHealth,
};

const NODES_AT_ONCE: usize = 128;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// A plugin waits 5 s for a filesystem that hangs.
const TIMEOUT: Duration = Duration::from_secs(8);
/// This is enough for a thousand volumes.
const LARGEST_ANSWER: usize = 256 << 10;
const LONGEST_TROUBLE: usize = 300;

#[derive(Clone)]
pub(crate) struct Nodes {
    http: reqwest::Client,
    /// Where the node plugins run.
    namespaces: Vec<String>,
}

/// What one scan has found out about a volume.
pub(super) enum Seen {
    Detached,
    /// The text says why.
    Unknown(String),
    Measured {
        time: i64,
        sample: Sample,
        is_read_only: bool,
        trouble: Option<String>,
    },
}

impl Seen {
    /// Why the node plugin could not grow the filesystem.
    pub fn trouble(&self) -> Option<&str> {
        if let Self::Measured { trouble, .. } = self { trouble.as_deref() } else { None }
    }
}

impl Nodes {
    pub fn new(namespaces: Vec<String>) -> Result<Self> {
        let builder = reqwest::Client::builder().connect_timeout(CONNECT_TIMEOUT).timeout(TIMEOUT);
        // A connection that was kept for each node would take more memory than all the records.
        let builder =
            builder.pool_max_idle_per_host(0).no_proxy().redirect(reqwest::redirect::Policy::none());
        let http = builder.tls_certs_only([]).build();
        let http = http.map_err(|error| {
            Error::internal(format!("cannot set up a client for the node plugins: {error}"))
        })?;
        Ok(Self { http, namespaces })
    }

    /// Returns what is known of each candidate, in their order.
    pub(super) async fn measure(
        &self,
        cluster: &impl Growing,
        candidates: &[Candidate],
        ec2: &Ec2,
        health: &LoopHealth,
    ) -> Result<Vec<Seen>> {
        let mut by_node = BTreeMap::<&String, Vec<(usize, &VolumeId)>>::new();
        for (index, candidate) in candidates.iter().enumerate() {
            for node in candidate.known_nodes() {
                by_node.entry(node).or_default().push((index, &candidate.volume));
            }
        }
        let endpoints =
            if by_node.is_empty() { BTreeMap::new() } else { cluster.node_plugins(&self.namespaces).await? };
        let ask = |(node, volumes): (&String, Vec<(usize, &VolumeId)>)| {
            let (node, endpoint) = (node.clone(), endpoints.get(node).copied());
            let volumes: Vec<_> =
                volumes.into_iter().map(|(index, volume)| (index, volume.clone())).collect();
            async move {
                let mut report = self.report_of(&node, endpoint).await;
                let time = ec2.now().as_second();
                Vec::from_iter(
                    volumes.iter().map(|(index, volume)| (*index, seen(&node, &mut report, volume, time))),
                )
            }
        };
        let mut answers =
            stream::iter(Vec::from_iter(by_node.into_iter().map(ask))).buffer_unordered(NODES_AT_ONCE);
        let unasked = |it: &Candidate| it.nodes.as_ref().err().cloned().map_or(Seen::Detached, Seen::Unknown);
        let mut all: Vec<_> = candidates.iter().map(unasked).collect();
        while let Some(answer) = answers.next().await {
            for (index, seen) in answer {
                if !matches!(all[index], Seen::Measured { .. }) {
                    all[index] = seen;
                }
            }
            health.advance();
        }
        Ok(all)
    }

    async fn report_of(&self, node: &str, endpoint: Option<SocketAddr>) -> Result<Report, String> {
        let Some(endpoint) = endpoint else {
            return Err(format!(
                "no node plugin on {node} offers it; run this release's chart or node job, and check that \
                 --node-plugin-namespace ({}) is where that runs",
                self.namespaces.join(",")
            ));
        };
        self.fetch(endpoint).await.map_err(|error| {
            let cause = error.root_cause();
            format!("the node plugin on {node} gives none ({cause}); let the steward reach {endpoint}, and give the plugin that port as its --health-endpoint")
        })
    }

    async fn fetch(&self, endpoint: SocketAddr) -> anyhow::Result<Report> {
        let mut reply =
            self.http.get(format!("http://{endpoint}{USAGE_PATH}")).send().await?.error_for_status()?;
        let mut body = Vec::new();
        while let Some(chunk) = reply.chunk().await? {
            body.extend(chunk);
            ensure!(body.len() <= LARGEST_ANSWER, "its answer is too large");
        }
        // The parser's own message would quote what the node has sent.
        serde_json::from_slice(&body).map_err(|_| anyhow::anyhow!("its answer is no report of usage"))
    }
}

fn seen(node: &str, report: &mut Result<Report, String>, volume: &VolumeId, time: i64) -> Seen {
    let measurement = match report.as_mut().map(|report| report.volumes.remove(volume)) {
        Err(why) => return Seen::Unknown(why.clone()),
        Ok(None) => {
            return Seen::Unknown(format!(
                "the node plugin on {node} has not mounted it; run: zonal-csi explain {volume}"
            ));
        }
        Ok(Some(measurement)) => measurement,
    };
    let trouble = measurement
        .trouble
        .map(|text| format!("{:?}", String::from_iter(text.chars().take(LONGEST_TROUBLE))));
    match measurement.sample.filter(Sample::is_possible) {
        Some(sample) => Seen::Measured { time, sample, is_read_only: measurement.is_read_only, trouble },
        None => Seen::Unknown(format!(
            "the node plugin on {node} says {}",
            trouble.as_deref().unwrap_or("something that cannot be true")
        )),
    }
}
