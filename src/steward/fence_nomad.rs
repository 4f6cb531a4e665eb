//! Has Nomad release the claims of a client whose instance is stopped or terminated.
//!
//! Nomad would release them by itself within about five minutes. It cannot be asked to release one client's
//! claims, only those of every client that is down, so this asks only while all of those are known to be off.
//!
//! As on Kubernetes, an instance counts as off if it was so at some moment after its client last contacted the
//! servers. Nomad does not say when that was, but it marks a client down only after a silence of a known length.

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use futures::future::join_all;
use tokio::time::{Instant, sleep};

use super::off::require_off;
use crate::{
    ec2::Ec2,
    model::{Error, InstanceState, Result, listed},
    orchestrator::{
        kubernetes::events::Notice,
        nomad::{LostClient, NomadCluster},
    },
    telemetry::{LoopHealth, steward_metrics},
};

const SCAN_INTERVAL: Duration = Duration::from_secs(2);
/// The time for Nomad to detach the volumes, before it is asked again. This doubles while the claims stay.
const FIRST_PATIENCE: Duration = Duration::from_secs(5);
const LONGEST_PATIENCE: Duration = Duration::from_secs(60);
/// A claim that outlasts this after the first request is reported.
const OVERDUE_AFTER: Duration = Duration::from_secs(90);

/// The calls that this makes to Nomad, as a trait, so that a simulation can replace the servers.
pub trait Servers: Clone + Send + Sync + 'static {
    fn lost_clients(&self) -> impl Future<Output = Result<Vec<LostClient>>> + Send;
    fn nudge(&self, plugin_id: &str) -> impl Future<Output = Result<()>> + Send;
}

impl Servers for NomadCluster {
    async fn lost_clients(&self) -> Result<Vec<LostClient>> {
        self.lost_clients().await
    }

    async fn nudge(&self, plugin_id: &str) -> Result<()> {
        self.nudge(plugin_id).await
    }
}

#[derive(Clone)]
pub struct NomadFence<S> {
    pub servers: S,
    pub ec2: Ec2,
    /// The shortest silence after which Nomad marks a client down.
    pub heartbeat_timeout: Duration,
}

/// What is known of one lost client. A new steward can start without it.
struct Case {
    client: LostClient,
    first_seen: Instant,
    /// When Nomad was first asked to release its claims, and when it may be asked again.
    asked: Option<(Instant, Instant)>,
    /// Why it keeps its claims, as last logged.
    refusal: Option<String>,
}

/// The state of a client's instance, or `None` if the read may date from before its last heartbeat.
type Evidence = Result<Option<InstanceState>>;

impl<S: Servers> NomadFence<S> {
    pub async fn run(&self) -> Infallible {
        let (mut health, mut refused) = (LoopHealth::start("fence"), steward_metrics().unfenced_nodes());
        let mut cases = Vec::new();
        loop {
            let outcome = self.scan(&mut cases).await;
            if let Err(error) = &outcome {
                tracing::warn!(%error, "cannot tell which clients are down");
            }
            health.end_pass(outcome.is_ok());
            let names =
                cases.iter().filter(|case| case.refusal.is_some()).map(|case| case.client.name.clone());
            refused.replace(names.map(|name| (vec![("node_name", name)], 1)));
            sleep(SCAN_INTERVAL).await;
        }
    }

    async fn scan(&self, cases: &mut Vec<Case>) -> Result<()> {
        let lost = self.servers.lost_clients().await?;
        let mut known: BTreeMap<_, _> = cases.drain(..).map(|case| (case.client.id.clone(), case)).collect();
        cases.extend(lost.into_iter().map(|client| {
            let same = known.remove(&client.id).filter(|case| case.client == client);
            same.unwrap_or(Case { client, first_seen: Instant::now(), asked: None, refusal: None })
        }));
        if cases.iter().all(|case| case.client.plugin_id.is_none()) {
            return Ok(());
        }
        let evidence = join_all(cases.iter().map(|case| self.evidence(case))).await;
        let down = || cases.iter().zip(&evidence).filter(|(case, _)| !case.client.is_disconnected);
        let may_write: Vec<_> =
            down().filter(|(_, it)| it.is_err()).map(|(case, _)| &case.client.name).collect();
        let obstacle = if !may_write.is_empty() {
            Some(format!(
                "Nomad would also take the volumes of these clients, which are down and may still be writing: {}",
                listed(may_write)
            ))
        } else if down().all(|(_, it)| matches!(it, Ok(Some(_)))) {
            self.ask_if_due(cases, &evidence).await.err().map(|error| error.to_string())
        } else {
            None
        };
        for (case, evidence) in cases.iter_mut().zip(evidence) {
            case.record_refusal(evidence, obstacle.as_deref());
        }
        Ok(())
    }

    async fn evidence(&self, case: &Case) -> Evidence {
        let unknown = || Error::precondition("Nomad does not say for certain which EC2 instance it runs on");
        let reading = require_off(&self.ec2, case.client.instance.as_ref().ok_or_else(unknown)?).await?;
        let last_heartbeat = case.first_seen.checked_sub(self.heartbeat_timeout).unwrap_or(case.first_seen);
        let is_enough = reading.value == InstanceState::Terminated || reading.is_newer_than(last_heartbeat);
        Ok(is_enough.then_some(reading.value))
    }

    /// Every client that is down must be known to be off.
    async fn ask_if_due(&self, cases: &mut [Case], evidence: &[Evidence]) -> Result<()> {
        let is_due = |case: &&Case| {
            case.is_ours_and_down() && case.asked.is_none_or(|(_, next)| next <= Instant::now())
        };
        let Some(plugin_id) = cases.iter().find(is_due).and_then(|case| case.client.plugin_id.clone()) else {
            return Ok(());
        };
        // A client may have come back, or another gone down, while EC2 was read. The next scan sees to that.
        let is_checked =
            |now: &LostClient| now.is_disconnected || cases.iter().any(|case| case.client == *now);
        if !self.servers.lost_clients().await?.iter().all(is_checked) {
            return Ok(());
        }
        self.servers.nudge(&plugin_id).await?;
        for (case, evidence) in cases.iter_mut().zip(evidence).filter(|(case, _)| case.is_ours_and_down()) {
            if let (None, Ok(Some(state)), Some(instance)) = (case.asked, evidence, &case.client.instance) {
                steward_metrics().fences_of(*state).inc();
                let message =
                    format!("{instance} is {state}, so Nomad was asked to release the client's claims");
                Notice::normal("Fenced", message).log(&case.client.name);
            }
            let first = case.asked.map_or_else(Instant::now, |(first, _)| first);
            case.asked =
                Some((first, Instant::now() + first.elapsed().clamp(FIRST_PATIENCE, LONGEST_PATIENCE)));
        }
        Ok(())
    }
}

impl Case {
    fn is_ours_and_down(&self) -> bool {
        self.client.plugin_id.is_some() && !self.client.is_disconnected
    }

    /// `obstacle` is what keeps Nomad from being asked about any client. Each new reason is logged once.
    fn record_refusal(&mut self, evidence: Evidence, obstacle: Option<&str>) {
        let is_overdue = self.asked.is_some_and(|(first, _)| first.elapsed() > OVERDUE_AFTER);
        let why = match evidence {
            _ if self.client.plugin_id.is_none() => None,
            Err(error) => Some(error.to_string()),
            Ok(_) if self.client.is_disconnected => Some(
                "it is off, but a job's disconnect block makes Nomad keep its claims until lost_after has passed"
                    .to_owned(),
            ),
            Ok(_) if obstacle.is_some() => obstacle.map(str::to_owned),
            Ok(_) => is_overdue.then(|| "Nomad has not detached its volumes; see the controller's log".to_owned()),
        };
        if let Some(why) = why.as_ref().filter(|_| why != self.refusal) {
            let message = format!("The client has stopped sending heartbeats, but keeps its claims: {why}");
            Notice::warning("NotFenced", message).log(&self.client.name);
        }
        self.refusal = why;
    }
}
