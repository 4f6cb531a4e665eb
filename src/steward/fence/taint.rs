//! Fences a node whose Node exists: taints it out of service and deletes its pods. Removes the taint when the
//! node is running again.

use super::{Fence, Shared, advise_if_unlisted, force_delete, heartbeats::Pulse, retry_on_conflict};
use crate::{
    model::{Error, InstanceId, InstanceState, Kind, Result},
    orchestrator::kubernetes::{
        events::Notice,
        fencing::{Node, OUT_OF_SERVICE, Taint},
    },
    steward::{
        Cluster,
        off::{require_off, watch_it_stay_off},
    },
    telemetry::steward_metrics,
};

impl<C: Cluster> Fence<C> {
    pub(super) async fn check_node(&self, name: &str, pulse: Pulse, shared: &Shared) -> Result<()> {
        let turn = shared.first_reads.acquire().await;
        let found = self.cluster.node(name).await.inspect_err(|error| tracing::warn!(node = name, %error));
        drop(turn);
        let Some(node) = found? else {
            if shared.leaked_leases.lock().insert(name.to_owned()) {
                shared.deleted.list_again();
            }
            return Ok(());
        };
        if pulse == Pulse::Regular {
            shared.refused.lock().remove(name);
            let outcome = self.unfence(&node).await;
            if let Some(why) = outcome.as_ref().err().filter(|error| error.kind != Kind::Aborted) {
                let message = format!(
                    "The node is renewing its Lease again, but keeps its out-of-service taint: {why}"
                );
                self.cluster.report(&node, Notice::warning("StillFenced", message)).await;
            }
            return outcome;
        }
        let outcome = self.fence(&node).await;
        // One missed renewal is common, and is not worth a warning.
        if pulse == Pulse::Overdue
            && let Some(why) = shared.record_refusal(name, &outcome)
        {
            let message =
                format!("The node has stopped renewing its Lease, but its pods have not been deleted: {why}");
            self.cluster.report(&node, Notice::warning("NotFenced", message)).await;
        }
        outcome
    }

    async fn fence(&self, node: &Node) -> Result<()> {
        let needs_taint = node.has_volumes && node.taint == Taint::None;
        if !needs_taint && self.cluster.pods(&node.name).await?.is_empty() {
            return Ok(());
        }
        let instance = &node.instance.clone()?;
        watch_it_stay_off(&self.ec2, instance)
            .await
            .map_err(|error| advise_if_unlisted(error, "delete the Node"))?;
        retry_on_conflict(|| self.taint(node, instance)).await?;
        retry_on_conflict(|| self.delete_pods(node, instance)).await
    }

    /// Checks, just before a write, that the instance is still off and that its kubelet has not come back.
    /// Returns the Node as it is now, and the instance's state.
    async fn check_again(&self, before: &Node, instance: &InstanceId) -> Result<(Node, InstanceState)> {
        let state = require_off(&self.ec2, instance).await?.value;
        let is_unchanged = |now: &Node| {
            (&now.uid, &now.instance, &now.boot_id, &now.heartbeat)
                == (&before.uid, &before.instance, &before.boot_id, &before.heartbeat)
        };
        let now = self.cluster.node(&before.name).await?.filter(is_unchanged);
        let changed =
            || Error::aborted("the node has renewed its Lease, rebooted, or been replaced or deleted");
        Ok((now.ok_or_else(changed)?, state))
    }

    async fn taint(&self, before: &Node, instance: &InstanceId) -> Result<()> {
        let (node, state) = self.check_again(before, instance).await?;
        if node.taint == Taint::None {
            self.cluster.set_fenced(&node, true).await?;
            steward_metrics().fences_of(state).inc();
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
        let (deleted, outcome) = force_delete(&self.cluster, &pods).await;
        if let Some(deleted) = deleted {
            let message = format!("{instance} is {state}, so {deleted}");
            self.cluster.report(&node, Notice::normal("PodsDeleted", message)).await;
        }
        outcome
    }

    async fn unfence(&self, node: &Node) -> Result<()> {
        if node.taint != Taint::Ours {
            // Somebody has removed our taint or replaced it with their own, so only our label is left to
            // remove.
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
        let message = format!("{id} is running again and its volumes are detached, so the taint is removed");
        self.cluster.report(node, Notice::normal("Unfenced", message)).await;
        Ok(())
    }
}
