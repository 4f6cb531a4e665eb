//! Frees the pods of a node whose machine is off, and gives the node back when it returns.
//!
//! EC2 cannot say that an instance is off now, only that it was off a moment ago. That is enough if the
//! moment came after the kubelet last spoke: whatever has booted since has mounted nothing, because a
//! kubelet must hear from the API server to start a pod. So each act follows a fresh look at EC2 and then
//! at the kubelet, and names the version of what it changes, which a returning kubelet would have moved.

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use futures::future::join_all;
use tokio::{
    task::{AbortHandle, JoinSet},
    time::{Instant, sleep},
};

use super::{Cluster, heartbeats::Heartbeats};
use crate::{
    ec2::{Ec2, Reading},
    model::{Error, Instance, InstanceId, InstanceState, Kind, Result, listed},
    orchestrator::kubernetes::{
        events::Notice,
        fencing::{Node, OUT_OF_SERVICE, Pod, Taint},
    },
};

const SURVEY_GAP: Duration = Duration::from_secs(3);
/// Between looks at an instance that reads as off.
const LOOK_GAP: Duration = Duration::from_secs(1);
/// Between one visit to a node and the next.
const REST: Duration = Duration::from_secs(4);
const REST_WHEN_SETTLED: Duration = Duration::from_secs(15);
/// Other controllers edit a dead node and its pods too, so a write may lose a race or two.
const ATTEMPTS: u32 = 4;
const MOST_PODS_NAMED: usize = 10;

#[derive(Clone)]
pub struct Fence<C> {
    pub cluster: C,
    pub ec2: Ec2,
}

impl<C: Cluster> Fence<C> {
    /// Dropping this ends every visit that it began.
    pub async fn run(&self) -> Infallible {
        let mut heartbeats = Heartbeats::default();
        // A task for each node, so that a slow call about one delays no other.
        let (mut tasks, mut visits) = (JoinSet::new(), BTreeMap::<String, AbortHandle>::new());
        loop {
            while tasks.try_join_next().is_some() {}
            visits.retain(|_, visit| !visit.is_finished());
            match self.survey(&mut heartbeats).await {
                Ok(due) => due.into_iter().for_each(|(name, is_silent)| {
                    let visit = || tasks.spawn(self.clone().visit(name.clone(), is_silent));
                    visits.entry(name.clone()).or_insert_with(visit);
                }),
                Err(error) => tracing::warn!(%error, "cannot tell which nodes are silent"),
            }
            sleep(SURVEY_GAP).await;
        }
    }

    /// The nodes that are silent, or that speak while fenced, and which of the two.
    async fn survey(&self, heartbeats: &mut Heartbeats) -> Result<Vec<(String, bool)>> {
        let fenced = self.cluster.fenced_nodes().await?;
        heartbeats.record(self.cluster.heartbeats().await?, self.ec2.now());
        let due = heartbeats.silences().filter(|(name, is_silent)| *is_silent || fenced.contains(name));
        Ok(due.map(|(name, is_silent)| (name.clone(), is_silent)).collect())
    }

    async fn visit(self, name: String, is_silent: bool) {
        let outcome = self.attend(&name, is_silent).await;
        if let Err(error) = &outcome {
            tracing::debug!(node = name, %error, "will look again");
        }
        sleep(if outcome.is_ok() { REST_WHEN_SETTLED } else { REST }).await;
    }

    async fn attend(&self, name: &str, is_silent: bool) -> Result<()> {
        let found = self.cluster.node(name).await.inspect_err(|error| tracing::warn!(node = name, %error));
        let Some(node) = found? else { return Ok(()) };
        let (outcome, reason, words) = if is_silent {
            (self.fence(&node).await, "NotFenced", "The node is silent, but its pods stay")
        } else {
            (self.lift(&node).await, "StillFenced", "The node is back, but stays out of service")
        };
        // What was aborted had only changed under us. The next visit starts from what is true then.
        if let Some(why) = outcome.as_ref().err().filter(|error| error.kind != Kind::Aborted) {
            self.cluster.report(&node, Notice::warning(reason, format!("{words}: {why}"))).await;
        }
        outcome
    }

    async fn fence(&self, node: &Node) -> Result<()> {
        let needs_taint = node.has_volumes && node.taint == Taint::None;
        if !needs_taint && self.cluster.pods(&node.name).await?.is_empty() {
            return Ok(());
        }
        let instance = &node.instance.clone()?;
        self.watch_it_stay_off(instance).await?;
        retrying(|| self.taint(node, instance)).await?;
        retrying(|| self.delete_pods(node, instance)).await
    }

    /// Every reading must say off, for longer than one can lag.
    async fn watch_it_stay_off(&self, instance: &InstanceId) -> Result<()> {
        let mut reading = self.see_off(instance).await?;
        let first_seen = Instant::now();
        while !reading.is_newer_than(first_seen) {
            sleep(LOOK_GAP).await;
            reading = self.see_off(instance).await?;
        }
        Ok(())
    }

    async fn see_off(&self, id: &InstanceId) -> Result<Reading<Option<Instance>>> {
        let reading = self.ec2.instance(id).await?;
        let doubt = match reading.value.as_ref().map(|instance| instance.state) {
            Some(state) if state.cannot_write() => return Ok(reading),
            Some(InstanceState::Hibernated) => format!(
                "{id} is hibernated, and its memory may hold writes for its volumes; start it, or terminate \
                 it to give them up"
            ),
            Some(InstanceState::Running) => format!(
                "{id} is running, and may still be writing; if it is lost, run: aws ec2 stop-instances \
                 --instance-ids {id}"
            ),
            Some(state) => format!("{id} is {state}, and may still be writing; it is fenced once it is off"),
            None => format!(
                "EC2 does not list {id}, which may be in another account or region; if it is gone for good, \
                 delete the Node"
            ),
        };
        Err(Error::precondition(doubt))
    }

    /// The check just before an act. Answers with the Node as it is now, and the instance's state.
    async fn check_again(&self, before: &Node, instance: &InstanceId) -> Result<(Node, InstanceState)> {
        let state = self.see_off(instance).await?.value.map_or(InstanceState::Unknown, |seen| seen.state);
        let has_kept_silent = |now: &Node| {
            (&now.uid, &now.instance, &now.boot_id, &now.heartbeat)
                == (&before.uid, &before.instance, &before.boot_id, &before.heartbeat)
        };
        let now = self.cluster.node(&before.name).await?.filter(has_kept_silent);
        Ok((now.ok_or_else(|| Error::aborted("the node has spoken, or is gone"))?, state))
    }

    async fn taint(&self, before: &Node, instance: &InstanceId) -> Result<()> {
        let (node, state) = self.check_again(before, instance).await?;
        if node.taint == Taint::None {
            self.cluster.set_fenced(&node, true).await?;
            let message = format!("{instance} is {state}, so the node is tainted {OUT_OF_SERVICE}");
            self.cluster.report(&node, Notice::normal("Fenced", message)).await;
        }
        Ok(())
    }

    async fn delete_pods(&self, before: &Node, instance: &InstanceId) -> Result<()> {
        let pods = self.cluster.pods(&before.name).await?;
        let (node, state) = self.check_again(before, instance).await?;
        if node.taint == Taint::None {
            return Err(Error::aborted("the taint has been removed"));
        }
        let outcomes = join_all(pods.iter().map(|pod| self.cluster.force_delete(pod))).await;
        let deleted: Vec<_> =
            pods.iter().zip(&outcomes).filter(|(_, it)| it.is_ok()).map(|(pod, _)| pod).collect();
        if !deleted.is_empty() {
            let message =
                format!("{instance} is {state}, so these are free to run elsewhere: {}", named(&deleted));
            self.cluster.report(&node, Notice::normal("PodsDeleted", message)).await;
        }
        outcomes.into_iter().collect()
    }

    async fn lift(&self, node: &Node) -> Result<()> {
        if node.taint != Taint::Ours {
            // Somebody has lifted it or made it their own, which leaves only our label.
            return self.cluster.set_fenced(node, false).await;
        }
        let id = node.instance.clone()?;
        let state = self.ec2.instance(&id).await?.value.map(|instance| instance.state);
        if state != Some(InstanceState::Running) {
            return Err(Error::aborted(format!("EC2 does not show {id} running")));
        }
        if self.cluster.attachments(&node.name).await? > 0 {
            return Err(Error::precondition(
                "volumes are still attached to it; if they stay, delete the pods there that use them",
            ));
        }
        self.cluster.set_fenced(node, false).await?;
        let message = format!("{id} runs again and its volumes have left, so the taint is lifted");
        self.cluster.report(node, Notice::normal("Unfenced", message)).await;
        Ok(())
    }
}

/// Repeats an act, with its checks, for as long as it only loses races.
async fn retrying<F: Future<Output = Result<()>>>(act: impl Fn() -> F) -> Result<()> {
    for _ in 1..ATTEMPTS {
        match act().await {
            Err(error) if error.kind == Kind::Aborted => {}
            outcome => return outcome,
        }
    }
    act().await
}

fn named(pods: &[&Pod]) -> String {
    let names = pods.iter().take(MOST_PODS_NAMED).map(|pod| format!("{}/{}", pod.namespace, pod.name));
    let rest = pods.len().saturating_sub(MOST_PODS_NAMED);
    listed(names.chain((rest > 0).then(|| format!("and {rest} more"))))
}
