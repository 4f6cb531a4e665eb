//! Getting a volume away from where it is, without taking it from a machine that may be writing.

use std::time::Duration;

use tokio::time::Instant;

use super::{Controller, look::absent};
use crate::{
    ec2::{Class, Reading},
    model::{Attachment, Error, Instance, InstanceState, Kind, Result, Volume, VolumeId, Zone},
};

const RECHECK_INSTANCE: Duration = Duration::from_secs(1);
/// How long a failover may take before it is asked for again.
const FAILOVER_PATIENCE: Duration = Duration::from_secs(10);

/// What a publish has learnt about the instance that holds its volume.
#[derive(Default)]
pub(super) struct Holder {
    instance: Option<(Instant, Reading<Option<Instance>>)>,
    /// An attachment once seen leaving. A later read that shows it attached has gone backwards.
    leaving: Option<Attachment>,
}

impl Controller {
    /// Answers OK if the volume is worth waiting for, and refuses if `held` is there to stay.
    /// `is_certain` is whether the read that showed `held` is enough to refuse on.
    pub(super) async fn await_release(
        &self,
        volume: &VolumeId,
        held: &Attachment,
        holder: &mut Holder,
        since: Instant,
        is_certain: bool,
    ) -> Result<()> {
        let id = &held.instance;
        let known = holder.instance.take().filter(|(looked, reading)| {
            looked.elapsed() < RECHECK_INSTANCE && reading.value.as_ref().is_some_and(|known| known.id == *id)
        });
        let (_, reading) = holder.instance.insert(match known {
            Some(known) => known,
            None => (Instant::now(), self.ec2.instance(id).await?),
        });
        let state = reading.value.as_ref().map_or(InstanceState::Unknown, |instance| instance.state);
        let is_fresh = reading.is_newer_than(since);
        let may_reclaim = self.config.reclaim_from_stopped && state.cannot_write();
        // An older "stopped" could be from before the machine was started again.
        if may_reclaim && is_fresh {
            tracing::warn!(instance = %id, %state, "taking the volume, as --reclaim-from-stopped allows");
            holder.leaving = Some(held.clone());
            holder.instance = None;
            return self.detach(volume, id).await;
        }
        if held.is_leaving() {
            holder.leaving = Some(held.clone());
        }
        let will_let_go = may_reclaim
            || matches!(state, InstanceState::ShuttingDown | InstanceState::Terminated)
            || holder.leaving.as_ref().is_some_and(|seen| seen.instance == *id && seen.since == held.since)
            || (!is_fresh && self.memory.stalls.is_detaching(volume, id));
        if will_let_go || !is_certain {
            self.ec2.note(format!("{volume} is still {} on {id}, which is {state}; retry", held.state));
            return Ok(());
        }
        let hint = if state == InstanceState::Stopped { " (see also --reclaim-from-stopped)" } else { "" };
        Err(Error::precondition(format!(
            "it is {} to {id}, which is {state}; unpublish it from that node first{hint}",
            held.state
        )))
    }

    /// Makes `zone` the active zone of a Multi-AZ volume, once no instance elsewhere holds it.
    pub(super) async fn fail_over(&self, id: &VolumeId, zone: &Zone) -> Result<Volume> {
        let (mut since, mut poll, mut holder) = (Instant::now(), self.ec2.poll(), Holder::default());
        let mut has_asked = false;
        loop {
            let reading = self.ec2.volume(id).await?;
            let is_fresh = reading.is_newer_than(since);
            let may_be_failing_over = has_asked && since.elapsed() < FAILOVER_PATIENCE;
            match reading.value {
                None if is_fresh => return Err(absent("volume", id)),
                None => {}
                Some(volume) if volume.location.zone == *zone && (is_fresh || has_asked) => {
                    return Ok(volume);
                }
                Some(volume) => match volume.attachments.first() {
                    Some(held) => self.await_release(id, held, &mut holder, since, is_fresh).await?,
                    // EC2 would fail over under a writer, so only a fresh read can say that there is none.
                    None if is_fresh && !may_be_failing_over => {
                        match self.ec2.fail_over(id, &volume.location.zone).await {
                            // An earlier call's failover may be under way, or may have just ended.
                            Err(failure)
                                if !has_asked && matches!(failure.class, Class::Unknown | Class::Refused) =>
                            {
                                self.ec2.note(failure.to_string())
                            }
                            Err(failure) => return Err(Error::from(failure).with_kind(Kind::Unavailable)),
                            Ok(()) => self.ec2.note(format!("{id} is failing over to {zone}; retry")),
                        }
                        (since, has_asked) = (Instant::now(), true);
                    }
                    None if has_asked => {}
                    None => {
                        self.ec2.note(format!("checking that nobody holds {id} before it fails over; retry"))
                    }
                },
            }
            poll.pause().await?;
        }
    }
}
