//! ControllerExpandVolume and ControllerModifyVolume.
//!
//! EC2 allows only a few modifications of a volume each day, so changes that arrive together share one. Each
//! call adds its change to the pending ones, and the first call to get the volume's lock sends them all. The
//! others then find nothing left to do.

mod decide;
mod pending;

use std::{sync::Arc, time::Duration};

pub use decide::Modify;
pub(super) use pending::PendingChanges;
use tokio::time::Instant;

use self::decide::{Seen, Verdict, judge};
use super::Controller;
use crate::{
    ec2::Failure,
    model::{
        CapacityRange, Error, Iops, Kind, Modification, ModificationState, MoveState, Result, Shape, Volume,
        VolumeId, parameters::Attributes, quoted, tags,
    },
};

impl Controller {
    /// Returns the volume's size in GiB once the change is usable.
    pub async fn modify_volume(&self, request: Modify, deadline: Instant) -> Result<u32> {
        let _pending = self.memory.pending_changes.add(&request);
        // A resize and a modification whose callers both have short deadlines keep abandoning each other's
        // operations, so neither is ever resumed.
        let (asked, text) = (&self.memory.changes_asked, format!("{request:?}"));
        let arrived = asked.get(&text).unwrap_or_else(Instant::now);
        asked.forget(&text);
        let workflow = |this: Self, request: Arc<Modify>| async move {
            let result = this.modify(&request, arrived).await;
            result.map_err(|error| error.context(format!("cannot modify {}", request.volume)))
        };
        let outcome = self.run(&request.volume.to_string(), request, deadline, workflow).await;
        if outcome.is_err() && Instant::now() >= deadline {
            asked.set(text, arrived);
        }
        outcome
    }

    /// Returns a volume that is not being moved, and the state of its latest modification. Neither read dates from
    /// before this call, so a change that was just made is not planned again.
    pub(crate) async fn state_to_modify(&self, id: &VolumeId) -> Result<(Volume, Option<ModificationState>)> {
        self.volume_at_rest(id).await?;
        self.ec2.sleep(self.ec2.max_read_lag()).await?;
        let latest = self.ec2.modification(id).await?.value;
        Ok((self.volume_at_rest(id).await?, latest.map(|latest| latest.state)))
    }

    /// Returns the modification that this process has just made of a volume.
    pub(crate) fn modification_made(&self, id: &VolumeId) -> Option<Modification> {
        self.memory.modifications.get(id)
    }

    async fn modify(&self, request: &Modify, arrived: Instant) -> Result<u32> {
        let Attributes { own_tags, user_tags, delete_tags, .. } = &request.attributes;
        let mut set_tags = user_tags.render()?;
        set_tags.extend(own_tags.clone());
        let volume = self.volume_at_rest(&request.volume).await?;
        let size_gib = if request.range == CapacityRange::default() && !request.is_about_performance() {
            volume.shape.size_gib
        } else {
            self.reshape(request, arrived).await?
        };
        let id = volume.id.as_str();
        if !set_tags.is_empty() {
            self.write_once_known(id, || self.ec2.create_tags(id, &set_tags)).await?;
        }
        let mut delete_tags = delete_tags.clone();
        // Otherwise the next growth would put the old ratio back.
        if matches!(request.attributes.iops, Some(Iops::Exactly(_)))
            && volume.tags.contains_key(tags::IOPS_PER_GIB)
        {
            delete_tags.push(tags::IOPS_PER_GIB.to_owned());
        }
        self.write_once_known(id, || self.ec2.delete_tags(id, &delete_tags)).await?;
        Ok(size_gib)
    }

    /// A move's copy would lack the change, while the orchestrator would record it as made.
    async fn volume_at_rest(&self, id: &VolumeId) -> Result<Volume> {
        let volume = self.existing_volume(id).await?;
        match MoveState::of(&volume) {
            state @ MoveState { moved_to: Some(other), .. } if state.is_replaced() => {
                Err(Error::unavailable(format!(
                    "a restore has replaced it with {}; change that, or undo the restore",
                    quoted(other)
                )))
            }
            MoveState { moved_to: Some(copy), .. } => Err(Error::unavailable(format!(
                "it has moved to {}; let `zonal-csi move` finish, and the change is then made to that volume",
                quoted(copy)
            ))),
            MoveState { moving_to: Some(zone), .. } => Err(Error::unavailable(format!(
                "it is being moved to {}; retry when the move has ended",
                quoted(zone)
            ))),
            _ => Ok(volume),
        }
    }

    async fn reshape(&self, request: &Modify, mut arrived: Instant) -> Result<u32> {
        let id = &request.volume;
        if request.is_about_performance()
            && let Some(end) = self.memory.late_writes.record_change(id, &request.attributes, arrived)
        {
            arrived = self.outlast_change(id, end).await?;
        }
        let ec2 = self.ec2.patient_until(self.memory.modified_by.get(id));
        let mut poll = ec2.poll();
        let mut has_sent = false;
        loop {
            // A volume shows its new values before they are usable, so its modification is read too.
            let read_at = Instant::now();
            let latest = self.ec2.modification(id).await?;
            let (is_fresh, volume) = (latest.is_newer_than(arrived), self.volume_at_rest(id).await?);
            let ours = self.memory.modifications.get(id);
            let is_ours = latest.value.as_ref().zip(ours.as_ref()).is_some_and(|(a, b)| a.is_same_as(b));
            let unseen = self.memory.modified_by.get(id);
            let seen = Seen {
                volume: &volume,
                latest: latest.value.as_ref(),
                is_fresh,
                is_volume_fresh: read_at >= arrived + self.ec2.max_read_lag(),
                is_ours,
                may_lack_our_write: unseen.is_some_and(|sent| !latest.is_newer_than(sent)),
            };
            let state = match judge(request, &seen, has_sent)? {
                // The request may take back a change that the previous controller sent, and that has yet to land.
                Verdict::Done { size_gib } if request.is_about_performance() && !has_sent && !is_ours => {
                    let Some(end) = self.memory.late_writes.predecessors_change_until(arrived) else {
                        return Ok(size_gib);
                    };
                    arrived = self.outlast_change(id, end).await?;
                    poll = ec2.poll();
                    continue;
                }
                Verdict::Done { size_gib } => return Ok(size_gib),
                Verdict::Wait(state) => state,
                Verdict::Send { from } => {
                    has_sent = true;
                    self.send(request, &volume, from, arrived).await?;
                    // The wait for a late write may have used up the time that one wait is allowed.
                    poll = ec2.poll();
                    "sent".to_owned()
                }
            };
            poll.waiting(format!("the modification of {id} is {state}; retry")).await?;
        }
    }

    /// Waits out a late ModifyVolume, and returns the moment after which a read counts as fresh. An older one
    /// could show the wanted performance, and lack the write that ended it.
    async fn outlast_change(&self, id: &VolumeId, end: Instant) -> Result<Instant> {
        self.memory.modifications.forget(id);
        self.outlast(&format!("a ModifyVolume of {id}"), end).await?;
        Ok(end)
    }

    /// Sends one ModifyVolume for all the pending changes of the volume.
    async fn send(&self, request: &Modify, volume: &Volume, now: &Shape, arrived: Instant) -> Result<()> {
        self.ec2.sleep(self.config.modify_window.saturating_sub(arrived.elapsed())).await?;
        let alone = request.change(now, &volume.tags)?.unwrap_or_default();
        // Another caller's invalid change must not fail this one.
        let merged = self.memory.pending_changes.merged(request).change(now, &volume.tags);
        let merged = merged.unwrap_or(None).unwrap_or_else(|| alone.clone());
        if let (Some(Iops::Exactly(asked)), Some(sent)) = (request.attributes.iops, merged.iops)
            && asked != sent
        {
            tracing::warn!(asked, sent, "iops is outside what this type and size allow, and was clamped");
        }
        let send = |change| {
            self.write_once_known(volume.id.as_str(), move || self.ec2.modify_volume(&volume.id, change))
        };
        let mut result = send(&merged).await;
        if merged != alone && result.as_ref().is_err_and(|failure| failure.kind() == Kind::InvalidArgument) {
            result = send(&alone).await;
        }
        if result.as_ref().map_or_else(Failure::may_have_taken_effect, |_| true) {
            let delay = if result.is_ok() { Duration::ZERO } else { self.memory.late_writes.delay };
            self.memory.modifications.forget(&volume.id);
            self.memory.modified_by.set(volume.id.clone(), Instant::now() + delay);
        }
        match result {
            Ok(made) => self.memory.modifications.set(volume.id.clone(), made),
            // To the resizer, FAILED_PRECONDITION means "wait until no pod uses the volume".
            Err(failure) if failure.kind() == Kind::FailedPrecondition => {
                return Err(Error::from(failure).with_kind(Kind::Unavailable));
            }
            Err(failure) => return Err(failure.into()),
        }
        Ok(())
    }
}
