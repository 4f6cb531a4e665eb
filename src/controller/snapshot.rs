//! CreateSnapshot and DeleteSnapshot.

use std::sync::Arc;

use tokio::time::Instant;

use super::Controller;
use crate::{
    ec2::{Class, Failure},
    model::{
        Error, Kind, Map, Result, Snapshot, SnapshotId, SnapshotState, VolumeId, listed,
        parameters::SnapshotParameters, quoted, tags,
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
        let make = || async {
            Ok(self.ec2.create_snapshot(volume, parameters.outpost.as_ref(), &tags).await.map(|id| vec![id]))
        };
        let found = self.snapshots_once(key, || self.ec2.snapshots_named(name), make).await?;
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
        let (zones, lock) = (&parameters.fast_restore_zones, &parameters.lock);
        if (zones.is_empty() && lock.is_none()) || self.memory.finished_snapshots.get(id).is_some() {
            return Ok(());
        }
        let set = async {
            if !zones.is_empty() {
                self.ec2.enable_fast_restore(id, zones).await?;
            }
            if let Some(lock) = lock {
                self.ec2.lock_snapshot(id, lock).await?;
            }
            self.memory.finished_snapshots.set(id.clone(), ());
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
