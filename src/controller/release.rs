//! Decides whether to wait for a volume that another instance holds. It never takes the volume from an
//! instance that may be writing.

use std::time::Duration;

use tokio::time::Instant;

use super::Controller;
use crate::{
    ec2::{Poll, Reading, timing::TO_BEGIN_DETACH},
    model::{Attachment, Error, Instance, InstanceState, Result, VolumeId},
};

const RECHECK_INSTANCE: Duration = Duration::from_secs(1);

/// What a publish has learnt about the instance that holds its volume.
#[derive(Default)]
pub(super) struct Holder {
    instance: Option<(Instant, Reading<Option<Instance>>)>,
    /// An attachment that a read showed leaving. A later read that shows it attached is out of date.
    leaving: Option<Attachment>,
    /// When this publish last sent DetachVolume, to take the volume from the holder.
    reclaimed: Option<Instant>,
}

impl Controller {
    /// Succeeds if the volume is worth waiting for, and fails if `held` is not going to end. `is_certain` is
    /// whether the read that showed `held` is reliable enough for a refusal.
    pub(super) async fn await_release<'a>(
        &'a self,
        volume: &VolumeId,
        held: &Attachment,
        holder: &mut Holder,
        poll: &mut Poll<'a>,
        since: Instant,
        is_certain: bool,
    ) -> Result<()> {
        let (id, began) = (&held.instance, Instant::now());
        let known = holder.instance.take().filter(|(read_at, reading)| {
            read_at.elapsed() < RECHECK_INSTANCE
                && reading.value.as_ref().is_some_and(|known| known.id == *id)
        });
        let (_, reading) = holder.instance.insert(match known {
            Some(known) => known,
            None => (Instant::now(), self.ec2.instance(id).await?),
        });
        let state = reading.value.as_ref().map_or(InstanceState::Unknown, |instance| instance.state);
        let is_fresh = reading.is_newer_than(since);
        let is_certain = is_certain && !self.ec2.was_resumed_after(began);
        let may_ask = !held.is_leaving()
            && holder.reclaimed.is_none_or(|asked| reading.is_newer_than(asked + TO_BEGIN_DETACH));
        if held.is_leaving() {
            holder.leaving = Some(held.clone());
        }
        let is_leaving =
            holder.leaving.as_ref().is_some_and(|seen| seen.instance == *id && seen.since == held.since)
                || (!is_fresh && self.memory.stalls.is_detaching(volume, id));
        let seen = Seen { state, is_fresh, is_leaving, is_certain };
        let verdict = judge(seen, self.config.reclaim_from_stopped);
        let late_attach = match verdict {
            Verdict::Reclaim | Verdict::Confirm if state != InstanceState::Terminated => {
                self.late_attach(volume, held, is_certain)
            }
            _ => None,
        };
        match verdict {
            // EC2 refuses a late AttachVolume for as long as the attachment lasts.
            Verdict::Reclaim if may_ask && late_attach.is_some() => {
                // Until then, a read may yet show that the attachment is too old for one.
                if let Some(end) = late_attach.filter(|_| is_certain) {
                    self.outlast(&format!("{id} is {state}, but an AttachVolume to it"), end).await?;
                    holder.instance = None;
                    *poll = self.ec2.poll();
                }
                Ok(())
            }
            // Any detach takes a mounted volume, so each one needs a read of the instance of its own.
            Verdict::Reclaim if may_ask => {
                tracing::warn!(instance = %id, %state, "taking the volume, as --reclaim-from-stopped allows");
                holder.leaving = Some(held.clone());
                holder.instance = None;
                self.begin_detach(volume, id).await?;
                holder.reclaimed = Some(Instant::now());
                Ok(())
            }
            Verdict::Reclaim | Verdict::Confirm | Verdict::Wait => {
                self.ec2.note(format!("{volume} is still {} on {id}, which is {state}; retry", held.state));
                Ok(())
            }
            Verdict::Refuse => {
                let hint =
                    if state == InstanceState::Stopped { " (see also --reclaim-from-stopped)" } else { "" };
                Err(Error::precondition(format!(
                    "it is {} to {id}, which is {state}; stop the workload that uses it there first{hint}",
                    held.state
                )))
            }
        }
    }

    /// Returns until when a late AttachVolume could undo a reclaim, if that is still to come.
    fn late_attach(&self, volume: &VolumeId, held: &Attachment, is_certain: bool) -> Option<Instant> {
        let late = self.memory.late_writes.of(volume, &held.instance);
        late.record_unpublish();
        if is_certain {
            self.record_age(volume, &held.instance, held.since);
        }
        late.may_attach_until().filter(|end| *end > Instant::now())
    }
}

/// What the reads show of a holder.
#[derive(Clone, Copy)]
struct Seen {
    state: InstanceState,
    /// The read of the instance is fresh.
    is_fresh: bool,
    /// The attachment is known to be detaching, whatever the latest read says.
    is_leaving: bool,
    /// The read of the attachment is reliable enough for a refusal.
    is_certain: bool,
}

#[derive(Debug, PartialEq)]
enum Verdict {
    Reclaim,
    /// The volume will be reclaimed if a fresh read of the instance agrees.
    Confirm,
    Wait,
    Refuse,
}

fn judge(seen: Seen, reclaim_from_stopped: bool) -> Verdict {
    match seen.state {
        // An older read of "stopped" could date from before the instance was started again.
        state if reclaim_from_stopped && state.cannot_write() => {
            if seen.is_fresh {
                Verdict::Reclaim
            } else {
                Verdict::Confirm
            }
        }
        InstanceState::ShuttingDown | InstanceState::Terminated => Verdict::Wait,
        _ if seen.is_leaving || !seen.is_certain => Verdict::Wait,
        _ => Verdict::Refuse,
    }
}

#[cfg(test)]
mod tests {
    use InstanceState::{Hibernated, Running, ShuttingDown, Stopped, Terminated};

    use super::{Verdict::*, *};

    #[test]
    fn a_volume_is_taken_only_with_the_flag_and_a_fresh_read_of_an_instance_that_is_off() {
        let fresh = |state| Seen { state, is_fresh: true, is_leaving: false, is_certain: true };
        // Each row has the reads, and whether --reclaim-from-stopped is set.
        let rows = [
            (fresh(Stopped), true, Reclaim),
            (fresh(Terminated), true, Reclaim),
            (Seen { is_fresh: false, ..fresh(Stopped) }, true, Confirm),
            (fresh(Stopped), false, Refuse),
            (fresh(Hibernated), true, Refuse),
            (fresh(Running), true, Refuse),
            (fresh(ShuttingDown), true, Wait),
            (fresh(Terminated), false, Wait),
            (Seen { is_leaving: true, ..fresh(Running) }, false, Wait),
            (Seen { is_certain: false, ..fresh(Running) }, false, Wait),
        ];
        for (row, (seen, reclaim_from_stopped, expected)) in rows.into_iter().enumerate() {
            assert_eq!(judge(seen, reclaim_from_stopped), expected, "row {row}");
        }
    }
}
