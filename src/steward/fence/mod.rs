//! Fences a node whose instance is stopped or terminated, so that its pods can run elsewhere. This file finds
//! the nodes to check. `taint.rs` has the steps for a node whose Node exists, and `deleted.rs` for one whose
//! Node has been deleted.
//!
//! EC2 cannot say that an instance is off now, only that it was off a moment ago. That is enough if the
//! moment came after the kubelet last contacted the API server: an instance that has booted since then has
//! mounted nothing, because a kubelet must reach the API server to start a pod. So before each write, fencing
//! reads the instance again, and then the Node. The write also carries the resource version of the object
//! that it changes, so it fails if a returning kubelet has updated that object.

mod deleted;
mod heartbeats;
mod taint;

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::Semaphore,
    task::{AbortHandle, JoinSet},
    time::{Instant, sleep},
};

use self::{
    deleted::DeletedNodes,
    heartbeats::{Heartbeats, Pulse},
};
use super::cluster::Cluster;
use crate::{
    ec2::Ec2,
    model::{Error, Kind, Result, listed},
    orchestrator::kubernetes::fencing::Pod,
    telemetry::{LoopHealth, steward_metrics},
};

const SCAN_INTERVAL: Duration = Duration::from_secs(3);
/// The delay before a node is checked again, after a check that failed or refused to act.
const RETRY_DELAY: Duration = Duration::from_secs(2);
/// The delay before a node is checked again, after a check that succeeded or found no such instance.
const RECHECK_DELAY: Duration = Duration::from_secs(15);
/// Other controllers also edit a dead node and its pods, so a write may meet a conflict more than once.
const ATTEMPTS: u32 = 4;
/// When the API server recovers from an outage, every Lease is late at once.
const MOST_FIRST_READS: usize = 32;
const MOST_PODS_NAMED: usize = 10;

#[derive(Clone)]
pub struct Fence<C> {
    pub cluster: C,
    pub ec2: Ec2,
}

/// What the scans and the checks of one run share.
struct Shared {
    deleted: DeletedNodes,
    first_reads: Semaphore,
    /// The nodes whose latest check ended in a `NotFenced` warning.
    refused: Mutex<BTreeSet<String>>,
    /// The names that have a Lease and no Node. Old kubelets left such Leases behind for good.
    leaked_leases: Mutex<BTreeSet<String>>,
}

/// The check of a deleted Node does not wait for the end of one that began before the deletion.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    Node(String),
    DeletedNode(String),
}

/// Each node is checked in its own task, so that a slow call about one node delays no other.
#[derive(Default)]
struct Checks {
    tasks: JoinSet<()>,
    running: BTreeMap<Subject, AbortHandle>,
}

impl<C: Cluster> Fence<C> {
    /// Dropping this future aborts every check of a node that it started.
    pub async fn run(&self) -> Infallible {
        let shared = Arc::new(Shared {
            deleted: DeletedNodes::default(),
            first_reads: Semaphore::new(MOST_FIRST_READS),
            refused: Mutex::default(),
            leaked_leases: Mutex::default(),
        });
        tokio::select! {
            biased;
            never = shared.deleted.keep_listing(&self.cluster) => never,
            never = self.keep_scanning(&shared) => never,
        }
    }

    async fn keep_scanning(&self, shared: &Arc<Shared>) -> Infallible {
        let (mut heartbeats, mut checks) = (Heartbeats::default(), Checks::default());
        let (mut health, mut refused) = (LoopHealth::start("fence"), steward_metrics().unfenced_nodes());
        loop {
            checks.forget_finished();
            for (name, attachments) in shared.deleted.latest() {
                let (this, shared) = (self.clone(), shared.clone());
                checks.start(Subject::DeletedNode(name.clone()), async move {
                    this.check_deleted_node(&name, &attachments, &shared).await
                });
            }
            let due = self.scan(&mut heartbeats, &shared.deleted).await.inspect_err(|error| {
                tracing::warn!(%error, "cannot tell which nodes have stopped renewing their Leases");
            });
            let is_scanned = due.is_ok();
            for (name, pulse) in due.unwrap_or_default() {
                let (this, shared) = (self.clone(), shared.clone());
                checks.start(Subject::Node(name.clone()), async move {
                    this.check_node(&name, pulse, &shared).await
                });
            }
            health.end_pass(is_scanned);
            if is_scanned {
                shared.leaked_leases.lock().retain(|name| checks.is_checking(name));
                let mut names = shared.refused.lock();
                names.retain(|name| checks.is_checking(name));
                refused.replace(names.iter().map(|name| (vec![("node_name", name.clone())], 1)));
            }
            tokio::select! {
                biased;
                () = shared.deleted.found_some() => {}
                () = sleep(SCAN_INTERVAL) => {}
            }
        }
    }

    /// Returns the nodes to check. Those whose Lease is late may need fencing. The others are fenced and
    /// renew their Lease again, so they may need unfencing.
    async fn scan(
        &self,
        heartbeats: &mut Heartbeats,
        deleted: &DeletedNodes,
    ) -> Result<Vec<(String, Pulse)>> {
        let fenced = self.cluster.fenced_nodes().await?;
        let (began, now) = (Instant::now(), self.ec2.now());
        let latest = self.cluster.heartbeats().await?;
        // Kubernetes deletes a Lease with its Node.
        if heartbeats.by_node().any(|(name, _)| !latest.contains_key(name)) {
            deleted.list_again();
        }
        heartbeats.record(latest, began, now);
        let due =
            heartbeats.by_node().filter(|(name, pulse)| *pulse != Pulse::Regular || fenced.contains(name));
        Ok(due.map(|(name, pulse)| (name.clone(), pulse)).collect())
    }
}

impl Shared {
    /// Returns the reason to warn about, if `outcome` is a refusal. `Aborted` means only that something changed
    /// during the check, and the next check reads everything again.
    fn record_refusal<'a>(&self, name: &str, outcome: &'a Result<()>) -> Option<&'a Error> {
        let why = outcome.as_ref().err().filter(|error| error.kind != Kind::Aborted);
        match why {
            Some(_) => self.refused.lock().insert(name.to_owned()),
            None => self.refused.lock().remove(name),
        };
        why
    }
}

impl Checks {
    fn is_checking(&self, name: &str) -> bool {
        [Subject::Node, Subject::DeletedNode]
            .iter()
            .any(|kind| self.running.contains_key(&kind(name.to_owned())))
    }

    fn forget_finished(&mut self) {
        while self.tasks.try_join_next().is_some() {}
        self.running.retain(|_, check| !check.is_finished());
    }

    /// Does nothing if the subject's last check, or the delay after it, is still going on.
    fn start(&mut self, subject: Subject, check: impl Future<Output = Result<()>> + Send + 'static) {
        let (Subject::Node(name) | Subject::DeletedNode(name)) = subject.clone();
        let check_and_pause = async move {
            let outcome = check.await;
            if let Err(error) = &outcome {
                tracing::debug!(node = name, %error, "the node will be checked again");
            }
            let may_change_soon = outcome.is_err_and(|error| error.kind != Kind::NotFound);
            sleep(if may_change_soon { RETRY_DELAY } else { RECHECK_DELAY }).await;
        };
        self.running.entry(subject).or_insert_with(|| self.tasks.spawn(check_and_pause));
    }
}

/// Says what to do about an instance that EC2 does not list.
fn advise_if_unlisted(mut error: Error, advice: &str) -> Error {
    if error.kind == Kind::NotFound {
        error.message += &format!("; if it is gone for good, {advice}");
    }
    error
}

/// Runs a step again, with its checks, if it fails as `Aborted`. Gives up after `ATTEMPTS` runs.
async fn retry_on_conflict<F: Future<Output = Result<()>>>(step: impl Fn() -> F) -> Result<()> {
    for _ in 1..ATTEMPTS {
        match step().await {
            Err(error) if error.kind == Kind::Aborted => {}
            outcome => return outcome,
        }
    }
    step().await
}

/// Force-deletes the pods. Returns the text of an Event about those that were deleted, if any were, and the
/// first failure.
async fn force_delete(cluster: &impl Cluster, pods: &[Pod]) -> (Option<String>, Result<()>) {
    let outcomes = futures::future::join_all(pods.iter().map(|pod| cluster.force_delete(pod))).await;
    let deleted: Vec<_> =
        pods.iter().zip(&outcomes).filter(|(_, it)| it.is_ok()).map(|(pod, _)| pod).collect();
    let names = deleted.iter().take(MOST_PODS_NAMED).map(|pod| format!("{}/{}", pod.namespace, pod.name));
    let rest = deleted.len().saturating_sub(MOST_PODS_NAMED);
    let names = listed(names.chain((rest > 0).then(|| format!("and {rest} more"))));
    let text = format!("these pods were deleted to let them run elsewhere: {names}");
    ((!deleted.is_empty()).then_some(text), outcomes.into_iter().collect())
}
