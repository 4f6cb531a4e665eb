//! CreateSnapshot and DeleteSnapshot.
//!
//! A snapshot has no client token, so only its name tag prevents a twin. After a create whose
//! result may not show yet, ours or a predecessor's, "there is none" needs a fresh read.

use std::sync::Arc;

use tokio::time::Instant;

use super::Controller;
use crate::{
    ec2::{Class, Failure, Reading},
    model::{
        Error, Kind, Map, Result, Snapshot, SnapshotId, SnapshotState, VolumeId, listed,
        parameters::SnapshotParameters,
        quoted,
        tags::{self, Owner},
    },
};

#[derive(Clone, Debug, PartialEq)]
pub struct CreateSnapshot {
    pub name: String,
    pub volume: VolumeId,
    pub parameters: SnapshotParameters,
}

#[derive(PartialEq)]
struct DeleteSnapshot(SnapshotId);

impl Controller {
    /// Answers as soon as the content is fixed. The caller asks again until it is complete.
    pub async fn create_snapshot(&self, request: CreateSnapshot, deadline: Instant) -> Result<Snapshot> {
        let key = format!("snapshot {}", request.name);
        let workflow = |this: Self, request: Arc<CreateSnapshot>| {
            let (key, context) = (key.clone(), format!("cannot create snapshot {}", quoted(&request.name)));
            async move { this.snapshot(&key, &request).await.map_err(|error| error.context(context)) }
        };
        self.run(&key, request, deadline, workflow).await
    }

    pub async fn delete_snapshot(&self, id: &SnapshotId, deadline: Instant) -> Result<()> {
        let workflow =
            |this: Self, request: Arc<DeleteSnapshot>| async move { this.remove_snapshot(&request.0).await };
        self.run(id.as_str(), DeleteSnapshot(id.clone()), deadline, workflow).await
    }

    async fn snapshot(&self, key: &str, request: &CreateSnapshot) -> Result<Snapshot> {
        let CreateSnapshot { name, volume, parameters } = request;
        let own_tags = Map::from([(tags::SNAPSHOT_NAME.to_owned(), name.clone())]);
        let tags = self.config.tagging.for_snapshot(name, own_tags, &parameters.user_tags)?;
        self.check_fast_restore_zones(parameters).await?;
        self.ec2.sleep(self.memory.pause_for(key)).await?;

        let look = || self.ec2.snapshots_named(name);
        let mut found = self.find_snapshots(key, look).await?;
        if found.is_empty() {
            let reply = self.ec2.create_snapshot(volume, parameters.outpost.as_ref(), &tags).await;
            found = self.settle_snapshots(key, reply.map(|id| vec![id]), look).await?;
        }
        match &found[..] {
            [snapshot] if snapshot.volume.as_ref() == Some(volume) => {
                self.finish_snapshot(key, snapshot, parameters).await?;
                Ok(snapshot.clone())
            }
            [other] => Err(Error::already_exists(format!(
                "{} has that name, but is of {}; use another name",
                other.id,
                listed(&other.volume)
            ))),
            twins => Err(several(twins)),
        }
    }

    pub(super) async fn check_fast_restore_zones(&self, parameters: &SnapshotParameters) -> Result<()> {
        let wanted = &parameters.fast_restore_zones;
        let zones =
            self.ec2.zones(|known| wanted.iter().all(|zone| known.values().any(|z| z == zone))).await?;
        match wanted.iter().find(|zone| !zones.values().any(|known| known == *zone)) {
            Some(zone) => Err(Error::invalid(format!(
                "fastSnapshotRestoreAvailabilityZones has {zone}, but the region's zones are {}",
                listed(zones.values())
            ))),
            None => Ok(()),
        }
    }

    /// This cluster's snapshots among those that `look` finds. None means that it is safe to make one.
    pub(super) async fn find_snapshots<F>(&self, key: &str, look: impl Fn() -> F) -> Result<Vec<Snapshot>>
    where
        F: Future<Output = Result<Reading<Vec<Snapshot>>>>,
    {
        let mut poll = self.ec2.poll();
        let made = self.memory.made_snapshots.get(key).unwrap_or_default();
        let was_undone = !made.is_empty() && made.iter().all(|id| self.has_deleted(id));
        let unseen = self.memory.unseen_writes.get(key).filter(|_| !was_undone);
        loop {
            let reading = look().await?;
            let found = self.own_snapshots(&reading.value)?;
            let is_known = |snapshot: &Snapshot| made.contains(&snapshot.id);
            if (!found.is_empty() && found.len() == made.len() && found.iter().all(is_known))
                || reading.is_newer_than(unseen.unwrap_or(self.ec2.started()))
            {
                return Ok(found);
            }
            poll.waiting(format!(
                "an earlier attempt may have made {key}, and reads may not show it yet; retry"
            ))
            .await?;
        }
    }

    /// Waits until what a create call made shows. If an older twin shows with it, that one is kept:
    /// ours has been given to nobody, so it is the one that is safe to delete.
    pub(super) async fn settle_snapshots<F>(
        &self,
        key: &str,
        reply: Result<Vec<SnapshotId>, Failure>,
        look: impl Fn() -> F,
    ) -> Result<Vec<Snapshot>>
    where
        F: Future<Output = Result<Reading<Vec<Snapshot>>>>,
    {
        let (answered, mut poll) = (Instant::now(), self.ec2.poll());
        if reply.as_ref().map_or_else(Failure::may_have_taken_effect, |_| true) {
            self.memory.unseen_writes.set(key.to_owned(), answered);
            self.memory.made_snapshots.set(key.to_owned(), reply.clone().unwrap_or_default());
        }
        let made = reply.inspect_err(|failure| {
            if failure.kind() == Kind::ResourceExhausted {
                self.memory.slow_down(key);
            }
        })?;
        // Finish even if the caller leaves: a retry could no longer tell which twin is safe to delete.
        let this = Self { ec2: self.ec2.within(Default::default()), ..self.clone() };
        loop {
            let reading = look().await.map_err(|error| error.with_kind(Kind::Unavailable))?;
            let (own, twins): (Vec<_>, Vec<_>) = self
                .own_snapshots(&reading.value)?
                .into_iter()
                .partition(|snapshot| made.contains(&snapshot.id));
            if own.len() == made.len() {
                let first = own.iter().map(|snapshot| snapshot.started).min();
                if twins.iter().all(|twin| Some(twin.started) > first) {
                    return Ok(own);
                }
                tracing::warn!(
                    twins = listed(&made),
                    "an older snapshot has this name; deleting those just made"
                );
                for id in &made {
                    this.remove_snapshot(id).await.map_err(|error| error.with_kind(Kind::Unavailable))?;
                }
                return Err(Error::unavailable("another controller made it at the same moment; retry"));
            }
            if reading.is_newer_than(answered) {
                return Err(Error::unavailable(format!(
                    "EC2 made {}, but does not list it; retry",
                    listed(&made)
                )));
            }
            poll.waiting(format!("EC2 made {}, but does not list it yet; retry", listed(&made))).await?;
        }
    }

    fn own_snapshots(&self, snapshots: &[Snapshot]) -> Result<Vec<Snapshot>> {
        let mut own = Vec::new();
        for snapshot in snapshots.iter().filter(|snapshot| !self.has_deleted(&snapshot.id)) {
            match self.config.tagging.owner(&snapshot.tags) {
                Owner::Us => own.push(snapshot.clone()),
                Owner::OtherCluster => {}
                Owner::Unclear(why) => {
                    return Err(Error::already_exists(format!("{} has that name, but {why}", snapshot.id)));
                }
            }
        }
        Ok(own)
    }

    /// Sets fast restore and the lock. If EC2 refuses, the snapshot stays, and the retry asks again.
    pub(super) async fn finish_snapshot(
        &self,
        key: &str,
        snapshot: &Snapshot,
        parameters: &SnapshotParameters,
    ) -> Result<()> {
        let id = &snapshot.id;
        if snapshot.state == SnapshotState::Error {
            let reason = snapshot.state_message.as_deref().unwrap_or("no reason given");
            return Err(Error::internal(format!("{id} has failed in EC2 ({reason}); delete it, and retry")));
        }
        if self.memory.finished_snapshots.get(id).is_some() {
            return Ok(());
        }
        let set = async {
            if !parameters.fast_restore_zones.is_empty() {
                self.ec2.enable_fast_restore(id, &parameters.fast_restore_zones).await?;
            }
            if let Some(lock) = &parameters.lock {
                self.ec2.lock_snapshot(id, lock).await?;
                self.memory.finished_snapshots.set(id.clone(), ());
            } else if !parameters.fast_restore_zones.is_empty() {
                self.memory.finished_snapshots.set(id.clone(), ());
            }
            Ok::<_, Failure>(())
        };
        let Err(failure) = set.await else { return Ok(()) };
        self.memory.slow_down(key);
        if snapshot.state == SnapshotState::Pending && failure.code.starts_with("Incorrect") {
            return Ok(());
        }
        // With a final code, the snapshotter would forget a snapshot that exists.
        let kind = if failure.kind() == Kind::ResourceExhausted { failure.kind() } else { Kind::Unavailable };
        Err(Error::new(kind, format!("{id} exists, but {failure}")))
    }

    pub(super) async fn remove_snapshot(&self, id: &SnapshotId) -> Result<()> {
        let context = |error: Error| error.context(format!("cannot delete {id}"));
        if let Err(failure) = self.ec2.delete_snapshot(id).await {
            let says_gone =
                failure.is("InvalidSnapshot.NotFound") || failure.is("InvalidSnapshotID.Malformed");
            // A policy that tests tags denies calls on what no longer exists.
            if !says_gone && failure.class != Class::Denied {
                return Err(context(failure.into()));
            }
            let (refused, mut poll) = (Instant::now(), self.ec2.poll());
            loop {
                let reading = self.ec2.snapshot(id).await.map_err(context)?;
                let is_fresh = reading.is_newer_than(refused);
                match reading.value {
                    None if says_gone || is_fresh => break,
                    Some(_) if !says_gone => return Err(context(failure.into())),
                    Some(_) if is_fresh => {
                        return Err(Error::unavailable(format!("{failure}, yet EC2 lists {id}")));
                    }
                    _ => poll.waiting(format!("cannot tell yet whether {id} is deleted: {failure}")).await?,
                }
            }
        }
        self.memory.deleted_snapshots.set(id.clone(), ());
        Ok(())
    }
}

pub(super) fn several(twins: &[Snapshot]) -> Error {
    Error::precondition(format!(
        "several snapshots have that name ({}); delete all but the oldest",
        listed(twins.iter().map(|twin| &twin.id))
    ))
}
