//! Finding things that should exist. One that is new may not show yet, so "not found" needs a read
//! that cannot date from before the search began.

use tokio::time::Instant;

use super::Controller;
use crate::{
    ec2::Reading,
    model::{Error, Instance, InstanceId, Result, Snapshot, SnapshotId, Volume, VolumeId},
};

impl Controller {
    pub(super) async fn existing_volume(&self, id: &VolumeId) -> Result<Volume> {
        let volume = self.search(id.as_str(), || self.ec2.volume(id)).await?;
        volume.filter(|volume| !volume.is_deleted()).ok_or_else(|| absent("volume", id))
    }

    pub(super) async fn existing_instance(&self, id: &InstanceId) -> Result<Instance> {
        self.search(id.as_str(), || self.ec2.instance(id)).await?.ok_or_else(|| absent("instance", id))
    }

    pub(super) async fn existing_snapshot(&self, id: &SnapshotId) -> Result<Snapshot> {
        if !self.has_deleted(id)
            && let Some(snapshot) = self.search(id.as_str(), || self.ec2.snapshot(id)).await?
        {
            return Ok(snapshot);
        }
        Err(absent("snapshot", id))
    }

    pub(super) fn has_deleted(&self, id: &SnapshotId) -> bool {
        self.memory.deleted_snapshots.get(id).is_some()
    }

    pub(super) async fn search<T, F>(&self, what: &str, look: impl Fn() -> F) -> Result<Option<T>>
    where
        F: Future<Output = Result<Reading<Option<T>>>>,
    {
        let (began, mut poll) = (Instant::now(), self.ec2.poll());
        loop {
            let reading = look().await?;
            if reading.value.is_some() || reading.is_newer_than(began) {
                return Ok(reading.value);
            }
            poll.waiting(format!("EC2 does not list {what}: it is very new, or it does not exist")).await?;
        }
    }
}

pub(super) fn absent(kind: &str, id: &impl std::fmt::Display) -> Error {
    Error::not_found(format!(
        "{kind} {id} does not exist; check the id, and the controller's region and account"
    ))
}
