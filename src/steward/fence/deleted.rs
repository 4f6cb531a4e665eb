//! Fences a node whose Node has been deleted, as a cloud controller does soon after an instance is terminated.
//!
//! Kubernetes goes on counting the volumes that such a Node last reported as mounted, for six minutes after
//! their pods are gone. It forgets them when it sees a Node of that name that reports none. So fencing deletes
//! the pods, creates a placeholder Node, and removes it at once, before a kubelet can adopt it.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    time::Duration,
};

use futures::future::try_join_all;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};

use super::{Fence, Shared, advise_if_unlisted, force_delete, retry_on_conflict};
use crate::{
    model::{Error, InstanceId, InstanceState, Kind, Result, listed},
    orchestrator::kubernetes::{deleted_nodes::Attachment, events::Notice},
    steward::{
        Cluster,
        off::{require_off, watch_it_stay_off},
    },
    telemetry::{LoopHealth, steward_metrics},
};

/// A scan notices a deletion within seconds. These listings catch what no scan saw.
const LIST_INTERVAL: Duration = Duration::from_secs(5 * 60);
/// The same, after a listing that found a deleted Node.
const LIST_INTERVAL_IF_FOUND: Duration = Duration::from_secs(30);
const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
/// How long Kubernetes gets to begin the detaches, before the VolumeAttachments are deleted for it.
const TO_BEGIN_DETACHES: Duration = Duration::from_secs(10);

/// A VolumeAttachment that outlasts its placeholder by this long is reported.
const IGNORED_AFTER: Duration = Duration::from_secs(60);

/// The deleted Nodes that still have VolumeAttachments, as of the last listing.
#[derive(Default)]
pub(super) struct DeletedNodes {
    by_name: Mutex<BTreeMap<String, Vec<Attachment>>>,
    /// When a placeholder was created for each of those VolumeAttachments, by uid and version.
    placeholders: Mutex<BTreeMap<(String, String), Instant>>,
    is_outdated: Notify,
    has_found_some: Notify,
}

impl DeletedNodes {
    pub async fn keep_listing(&self, cluster: &impl Cluster) -> Infallible {
        let mut health = LoopHealth::start("deleted-nodes");
        loop {
            let began = Instant::now();
            let listing = cluster.deleted_nodes().await;
            health.end_pass(listing.is_ok());
            let interval = match listing {
                Ok(found) => self.record(found),
                Err(error) => {
                    tracing::warn!(%error, "cannot tell which deleted Nodes still have volumes");
                    Duration::ZERO
                }
            };
            // A listing reads every VolumeAttachment, and a large cluster deletes Nodes all the time.
            sleep((began.elapsed() * 2).clamp(SHORTEST_PAUSE, LIST_INTERVAL_IF_FOUND)).await;
            drop(timeout(interval, self.is_outdated.notified()).await);
        }
    }

    /// Returns the time until the next listing.
    fn record(&self, found: BTreeMap<String, Vec<Attachment>>) -> Duration {
        let is_empty = found.is_empty();
        let remaining: BTreeSet<_> = found.values().flatten().map(identity).collect();
        self.placeholders.lock().retain(|attachment, _| remaining.contains(attachment));
        *self.by_name.lock() = found;
        if is_empty {
            return LIST_INTERVAL;
        }
        self.has_found_some.notify_one();
        LIST_INTERVAL_IF_FOUND
    }

    /// Returns the age of the latest placeholder for these, if each has had one.
    fn since_placeholder(&self, attachments: &[Attachment]) -> Option<Duration> {
        let placeholders = self.placeholders.lock();
        attachments.iter().map(|it| placeholders.get(&identity(it)).map(Instant::elapsed)).min().flatten()
    }

    pub fn list_again(&self) {
        self.is_outdated.notify_one();
    }

    pub async fn found_some(&self) {
        self.has_found_some.notified().await;
    }

    pub fn latest(&self) -> BTreeMap<String, Vec<Attachment>> {
        self.by_name.lock().clone()
    }
}

fn identity(attachment: &Attachment) -> (String, String) {
    (attachment.uid.clone(), attachment.version.clone())
}

impl<C: Cluster> Fence<C> {
    pub(super) async fn check_deleted_node(
        &self,
        name: &str,
        attachments: &[Attachment],
        shared: &Shared,
    ) -> Result<()> {
        let outcome = self.fence_deleted_node(name, attachments, &shared.deleted).await;
        if let Some(why) = shared.record_refusal(name, &outcome) {
            let message = format!("The Node is deleted, but its volumes have not been freed: {why}");
            self.cluster.report_deleted(name, Notice::warning("NotFenced", message)).await;
        } else if outcome.is_ok() {
            shared.deleted.by_name.lock().remove(name);
        } else {
            // The machine has come back, so an earlier placeholder has been undone.
            attachments.iter().for_each(|it| {
                shared.deleted.placeholders.lock().remove(&identity(it));
            });
            shared.deleted.list_again();
        }
        outcome
    }

    async fn fence_deleted_node(
        &self,
        name: &str,
        attachments: &[Attachment],
        deleted: &DeletedNodes,
    ) -> Result<()> {
        // A steward may have died between creating a placeholder and removing it.
        retry_on_conflict(|| self.cluster.remove_placeholder(name)).await?;
        if attachments.is_empty() {
            return Ok(());
        }
        self.require_deleted(name).await?;
        let instances = &BTreeSet::from_iter(attachments.iter().map(|attachment| &attachment.instance));
        let names = listed(attachments.iter().map(|attachment| &attachment.name));
        let states = try_join_all(instances.iter().map(|id| watch_it_stay_off(&self.ec2, id))).await;
        let states =
            states.map_err(|error| advise_if_unlisted(error, &format!("delete VolumeAttachment {names}")))?;
        let evidence = listed(instances.iter().zip(&states).map(|(id, state)| format!("{id} is {state}")));
        retry_on_conflict(|| self.delete_orphaned_pods(name, instances, &evidence)).await?;

        let is_final = states.iter().all(|state| *state == InstanceState::Terminated);
        let earlier = deleted.since_placeholder(attachments);
        let outcome =
            if earlier.is_some() { Ok(()) } else { self.show_placeholder(name, instances, &evidence).await };
        if earlier.is_none() && outcome.is_ok() {
            deleted.placeholders.lock().extend(attachments.iter().map(|it| (identity(it), Instant::now())));
            let state = if is_final { InstanceState::Terminated } else { InstanceState::Stopped };
            steward_metrics().fences_of(state).inc();
        }
        let setback = match outcome {
            Err(error) if error.kind == Kind::Aborted => return Err(error),
            Err(error) => error.to_string(),
            Ok(()) if is_final || earlier.is_some_and(|age| age > IGNORED_AFTER) => {
                sleep(TO_BEGIN_DETACHES.saturating_sub(earlier.unwrap_or_default())).await;
                "Kubernetes has ignored the placeholder".to_owned()
            }
            Ok(()) => return Ok(()),
        };
        // A stopped instance could come back and use a VolumeAttachment that has not changed, so no
        // precondition could make its deletion safe.
        if !is_final {
            return Err(Error::precondition(format!(
                "{setback}; {evidence}, so see that it stays stopped, and delete VolumeAttachment {names}"
            )));
        }
        self.delete_attachments(name, attachments, &format!("{setback}; {evidence}")).await
    }

    async fn require_deleted(&self, name: &str) -> Result<()> {
        match self.cluster.node(name).await? {
            Some(_) => Err(Error::aborted("a Node of that name exists again")),
            None => Ok(()),
        }
    }

    async fn require_all_off(&self, instances: &BTreeSet<&InstanceId>) -> Result<()> {
        try_join_all(instances.iter().map(|id| require_off(&self.ec2, id))).await.map(drop)
    }

    async fn delete_orphaned_pods(
        &self,
        name: &str,
        instances: &BTreeSet<&InstanceId>,
        evidence: &str,
    ) -> Result<()> {
        let pods = self.cluster.pods(name).await?;
        self.require_all_off(instances).await?;
        self.require_deleted(name).await?;
        let (deleted, outcome) = force_delete(&self.cluster, &pods).await;
        if let Some(deleted) = deleted {
            let notice = Notice::normal("PodsDeleted", format!("{evidence}, so {deleted}"));
            self.cluster.report_deleted(name, notice).await;
        }
        outcome
    }

    /// The creation fails if a kubelet has registered the Node again, so it needs no read of the Node.
    async fn show_placeholder(
        &self,
        name: &str,
        instances: &BTreeSet<&InstanceId>,
        evidence: &str,
    ) -> Result<()> {
        self.require_all_off(instances).await?;
        // The fallback takes a minute, so a failure that may pass gets a second try.
        match self.cluster.create_placeholder(name).await {
            Err(error) if error.kind == Kind::Unavailable => {
                self.require_all_off(instances).await?;
                self.cluster.create_placeholder(name).await?;
            }
            outcome => outcome?,
        }
        retry_on_conflict(|| self.cluster.remove_placeholder(name)).await?;
        let message = format!(
            "{evidence} and the Node is deleted, so a placeholder Node has told Kubernetes to free its volumes"
        );
        self.cluster.report_deleted(name, Notice::normal("Fenced", message)).await;
        Ok(())
    }

    /// The fallback, for when the placeholder is refused or has no effect. Kubernetes takes up to a minute to
    /// notice it.
    async fn delete_attachments(&self, name: &str, attachments: &[Attachment], evidence: &str) -> Result<()> {
        self.require_deleted(name).await?;
        let deleted = try_join_all(attachments.iter().map(|it| self.cluster.delete_attachment(it))).await?;
        if deleted.contains(&true) {
            let message =
                format!("{evidence} and the Node is deleted, so its VolumeAttachments were deleted");
            self.cluster.report_deleted(name, Notice::normal("AttachmentsDeleted", message)).await;
        }
        Ok(())
    }
}
