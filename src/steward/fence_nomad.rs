//! Has Nomad release the claims of a client whose instance is stopped or terminated.
//!
//! Nomad would release them by itself within five to ten minutes. It cannot be asked to release one client's
//! claims, only those of every lost allocation, so this asks only while all of their clients are known to be off.
//!
//! As on Kubernetes, an instance counts as off if it was so at some moment after its client last contacted the
//! servers. Nomad does not say when that was, but it marks a client down only after a silence of a known length.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    time::Duration,
};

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
    /// When it was first seen with its present status.
    first_seen: Instant,
    nudges: Option<Nudges>,
    /// Why it keeps its claims, as last logged.
    refusal: Option<String>,
}

/// The attempts to nudge Nomad on a client's account.
struct Nudges {
    first: Instant,
    next: Instant,
    has_succeeded: bool,
    last_failure: Option<Error>,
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
        cases.extend(lost.into_iter().map(|client| match known.remove(&client.id) {
            Some(case) if case.client.version == client.version => Case { client, ..case },
            Some(case) => Case { client, first_seen: Instant::now(), ..case },
            None => Case { client, first_seen: Instant::now(), nudges: None, refusal: None },
        }));
        if !cases.iter().any(Case::is_ours) {
            cases.clear();
            return Ok(());
        }
        let evidence = join_all(cases.iter().map(|case| self.evidence(case))).await;
        let exposed = || cases.iter().zip(&evidence).filter(|(case, _)| case.client.is_exposed);
        let may_write = listed(exposed().filter(|(_, it)| it.is_err()).map(|(case, _)| &case.client.name));
        let outcome = match exposed().all(|(_, it)| matches!(it, Ok(Some(_)))) {
            true => self.nudge_if_due(cases, &evidence).await,
            false => Ok(()),
        };
        for (case, evidence) in cases.iter_mut().zip(evidence) {
            case.record_refusal(evidence, &may_write);
        }
        outcome
    }

    async fn evidence(&self, case: &Case) -> Evidence {
        if case.client.is_back {
            return Err(Error::precondition("it is sending heartbeats again"));
        }
        let unknown = || Error::precondition("Nomad does not say for certain which EC2 instance it runs on");
        let reading = require_off(&self.ec2, case.client.instance.as_ref().ok_or_else(unknown)?).await?;
        let last_heartbeat = case.first_seen.checked_sub(self.heartbeat_timeout).unwrap_or(case.first_seen);
        let is_enough = reading.value == InstanceState::Terminated || reading.is_newer_than(last_heartbeat);
        Ok(is_enough.then_some(reading.value))
    }

    /// Every exposed client must be known to be off.
    async fn nudge_if_due(&self, cases: &mut [Case], evidence: &[Evidence]) -> Result<()> {
        let is_due = |case: &Case| {
            !case.client.plugin_ids.is_empty()
                && case.nudges.as_ref().is_none_or(|it| it.next <= Instant::now())
        };
        if !cases.iter().any(is_due) {
            return Ok(());
        }
        // A client may have come back, or another gone down, while EC2 was read. The next scan sees to that.
        let is_checked = |now: &LostClient| !now.is_exposed || cases.iter().any(|case| case.client == *now);
        let mut outcome = Ok(());
        // One nudge serves all the plugins, but it needs a healthy controller, and a lost zone's may be gone.
        for plugin_id in BTreeSet::from_iter(cases.iter().flat_map(|case| &case.client.plugin_ids)) {
            if !self.servers.lost_clients().await?.iter().all(is_checked) {
                return Ok(());
            }
            outcome = self.servers.nudge(plugin_id).await;
            if outcome.is_ok() {
                break;
            }
        }
        for (case, evidence) in cases.iter_mut().zip(evidence) {
            if let (Ok(Some(state)), false) = (evidence, case.client.plugin_ids.is_empty()) {
                case.record_nudge(*state, outcome.clone());
            }
        }
        Ok(())
    }
}

impl Case {
    fn is_ours(&self) -> bool {
        !self.client.is_back && (self.client.has_kept_claim || !self.client.plugin_ids.is_empty())
    }

    fn record_nudge(&mut self, state: InstanceState, outcome: Result<()>) {
        let now = Instant::now();
        let nudges = self.nudges.get_or_insert(Nudges {
            first: now,
            next: now,
            has_succeeded: false,
            last_failure: None,
        });
        if let (Ok(()), false, Some(instance)) = (&outcome, nudges.has_succeeded, &self.client.instance) {
            steward_metrics().fences_of(state).inc();
            let message = format!("{instance} is {state}, so Nomad was asked to release the client's claims");
            Notice::normal("Fenced", message).log(&self.client.name);
        }
        nudges.next = now + nudges.first.elapsed().clamp(FIRST_PATIENCE, LONGEST_PATIENCE);
        nudges.has_succeeded |= outcome.is_ok();
        nudges.last_failure = outcome.err();
    }

    /// `may_write` lists the clients that keep Nomad from being nudged. Each new reason is logged once.
    fn record_refusal(&mut self, evidence: Evidence, may_write: &str) {
        let why = match (evidence, &self.nudges) {
            _ if !self.is_ours() => None,
            (Err(error), _) => Some(error.to_string()),
            _ if self.client.plugin_ids.is_empty() => Some(
                "it is off, but a job's disconnect block makes Nomad keep its claims until lost_after has passed"
                    .to_owned(),
            ),
            _ if !may_write.is_empty() => Some(format!(
                "Nomad would also take the volumes of these clients, which may still be writing: {may_write}"
            )),
            (_, Some(Nudges { last_failure: Some(error), .. })) => Some(error.to_string()),
            (_, Some(nudges)) if nudges.first.elapsed() > OVERDUE_AFTER => {
                Some("Nomad has not detached its volumes; see the controller's log".to_owned())
            }
            _ => None,
        };
        if let Some(why) = why.as_ref().filter(|_| why != self.refusal) {
            let message = format!("The client has stopped sending heartbeats, but keeps its claims: {why}");
            Notice::warning("NotFenced", message).log(&self.client.name);
        }
        self.refusal = why;
    }
}
