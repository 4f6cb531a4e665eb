//! ControllerUnpublishVolume. It succeeds only once EC2 has shown that the volume is detached from the
//! instance, and no late AttachVolume can undo that.

mod decide;
mod outage;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::time::Instant;

use self::decide::{Answer, Detach, Next, Seen, Verdict};
use super::{Controller, stalls::Goal};
use crate::{
    ec2::{Evidence, Reading, Resource, timing::LONGEST_WAIT},
    model::{Attachment, Error, InstanceId, InstanceState, Kind, Result, Volume, VolumeId},
};

/// The pause between repeats of DetachVolume.
const ASK_GAP: Duration = Duration::from_millis(500);
/// How long a call waits for a detach that an earlier call has already waited for in vain.
const WAIT_IF_STUCK: Duration = Duration::from_secs(2);

#[derive(PartialEq)]
struct Unpublish {
    volume: VolumeId,
    instance: Option<InstanceId>,
}

/// On whose account a volume is detached.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reason {
    /// Only this may be forced: the orchestrator has said that the workload is gone.
    Unpublish,
    /// A publish is undoing an attach that it has not reported to any caller.
    BackOut,
}

impl Controller {
    /// Detaches the volume from `instance`, or from every instance if none is given.
    pub async fn unpublish(
        &self,
        volume: &VolumeId,
        instance: Option<InstanceId>,
        deadline: Instant,
    ) -> Result<()> {
        let workflow = |this: Self, request: Arc<Unpublish>| async move {
            let this = Self { ec2: this.ec2.urgent(), ..this };
            match &request.instance {
                Some(instance) => this.detach_for_good(&request.volume, instance).await,
                None => this.detach_everywhere(&request.volume).await,
            }
        };
        let (request, patience) =
            (Unpublish { volume: volume.clone(), instance }, outage::until_write_hangs(&self.ec2, volume));
        self.run_until(volume.as_str(), request, deadline, patience, workflow).await
    }

    async fn detach_for_good(&self, volume: &VolumeId, instance: &InstanceId) -> Result<()> {
        let late = self.memory.late_writes.of(volume, instance);
        late.record_unpublish();
        loop {
            let began = Instant::now();
            self.detach(volume, instance, Reason::Unpublish).await?;
            let attach = late.may_attach_until().filter(|end| *end > began);
            // After an OK, a new controller would publish the volume here again without knowing of this call.
            let detach = late.unexpected_detach_until().filter(|end| *end > Instant::now());
            let Some(end) = attach.max(detach) else { return Ok(()) };
            let write = match attach {
                Some(_) => format!("{volume} is not known to stay detached from {instance}: an AttachVolume"),
                None => format!("{volume} is detached from {instance}, but an earlier DetachVolume"),
            };
            tokio::select! {
                biased;
                waited = self.outlast(&write, end) => waited?,
                true = self.is_either_gone(volume, instance) => return Ok(()),
            }
            if attach.is_none() && !self.was_attached_meanwhile(volume, instance).await? {
                return Ok(());
            }
        }
    }

    /// Another controller may have published the volume while this operation was suspended. A read settles
    /// that, whereas one more DetachVolume could get no reply and begin the wait again.
    async fn was_attached_meanwhile(&self, volume: &VolumeId, instance: &InstanceId) -> Result<bool> {
        if !self.ec2.was_resumed() {
            return Ok(false);
        }
        let seen = self.ec2.volume(volume).await.map_err(|error| error.with_kind(Kind::Unavailable))?;
        Ok(seen.value.is_some_and(|volume| volume.attachment_to(instance).is_some()))
    }

    /// Whether the volume is deleted or the instance has ended, so that no attach can succeed. If EC2 cannot
    /// say, as while a zone is disrupted, the answer is no.
    async fn is_either_gone(&self, volume: &VolumeId, instance: &InstanceId) -> bool {
        let volume_is_gone =
            async { self.existing_volume(volume).await.is_err_and(|error| error.kind == Kind::NotFound) };
        let instance_is_gone = async {
            match self.existing_instance(instance).await {
                Ok(found) => matches!(found.state, InstanceState::ShuttingDown | InstanceState::Terminated),
                Err(error) => error.kind == Kind::NotFound,
            }
        };
        tokio::select! {
            biased;
            true = volume_is_gone => true,
            true = instance_is_gone => true,
            else => false,
        }
    }

    pub(super) async fn detach(
        &self,
        volume: &VolumeId,
        instance: &InstanceId,
        reason: Reason,
    ) -> Result<()> {
        self.detach_with_evidence(volume, instance, reason).await.map_err(|error| {
            let kind = match error.kind {
                // EC2's refusal may be of an earlier call, and no longer true.
                _ if self.ec2.was_resumed() => Kind::Unavailable,
                // Nomad would take NOT_FOUND for success.
                Kind::NotFound => Kind::Internal,
                kind => kind,
            };
            error.with_kind(kind).context(format!("{volume} is not known to be detached from {instance}"))
        })?;
        self.memory.stalls.clear(volume, instance);
        Ok(())
    }

    /// Sends DetachVolume before any read, because EC2 checks it against its current state, whereas an
    /// earlier read could prove nothing.
    async fn detach_with_evidence(
        &self,
        volume: &VolumeId,
        instance: &InstanceId,
        reason: Reason,
    ) -> Result<()> {
        let answer = self.ask_to_detach(volume, instance, false).await?;
        let (began, mut poll) = (Instant::now(), self.ec2.poll());
        let was_accepted = matches!(answer, Answer::Accepted { .. });
        // A back-out must not take an attachment that somebody has made since EC2 refused it.
        let is_refusal_final = reason == Reason::BackOut;
        let mut detach = Detach { answer, began, asked: began, asks: 1, is_forced: false, is_refusal_final };
        if was_accepted {
            self.ec2.note(format!("{volume} is still detaching from {instance}; retry"));
            let usual = &self.memory.detach_time;
            poll = poll.at_most_every(usual.gap()).after(usual.first_wait()).await?;
        }
        loop {
            let reading = self.read_after(&detach.answer, volume, reason).await?;
            let reading = reading.map(|seen| seen?.attachment_to(instance).cloned());
            // An older read may show an attachment that has ended, and hide a newer AttachVolume.
            if reading.is_newer_than(detach.began) {
                self.record_age(volume, instance, reading.value.as_ref().and_then(|held| held.since));
            }
            if let Some(failure) = detach.answer.failure() {
                let state = reading.value.as_ref().map_or("gone".to_owned(), |held| held.state.to_string());
                self.ec2.note(format!("{failure}, and EC2 shows {volume} on {instance} as {state}; retry"));
            }
            let next = match detach.judge(&reading)? {
                Verdict::Detached => break,
                Verdict::Unsure(next) => next,
                Verdict::Stalled(held) => self.stalled(volume, held, &detach, &reading, reason)?,
            };
            match next {
                Next::Read => poll.pause().await?,
                // A repeat could land late, and the retry of a publish would not expect that of a free volume.
                Next::Ask { .. } if reason == Reason::BackOut && reading.value.is_none() => {
                    poll.pause().await?
                }
                Next::Ask { force } => {
                    if let (Reason::BackOut, Answer::Unknown(failure)) = (reason, &detach.answer) {
                        return Err(failure.clone().into());
                    }
                    // Stale reads can cause many repeats, so all but the first are spaced out.
                    poll.pause_for(if detach.asks > 1 { ASK_GAP } else { Duration::ZERO }).await?;
                    if reason == Reason::BackOut && self.ec2.was_resumed() {
                        return Err(Error::unavailable(
                            "another controller may have attached it again; retry",
                        ));
                    }
                    detach.is_refusal_final |= reading.value.is_some() && reading.is_newer_than(detach.asked);
                    let was_unanswered = matches!(detach.answer, Answer::Unknown(_));
                    detach.record(self.ask_to_detach(volume, instance, force).await?, force);
                    // The time spent suspended during an outage was no wait for this detach.
                    if was_unanswered && self.ec2.was_resumed() {
                        poll = self.ec2.poll();
                    }
                    if reading.value.is_none() && matches!(detach.answer, Answer::NotAttached(_)) {
                        break;
                    }
                }
            }
        }
        if was_accepted && !self.ec2.was_resumed() {
            self.memory.detach_time.record(began.elapsed());
        }
        Ok(())
    }

    /// Reads the volume. In an outage it soon gives up, and leaves the next look to the retry's DetachVolume.
    async fn read_after(
        &self,
        answer: &Answer,
        volume: &VolumeId,
        reason: Reason,
    ) -> Result<Reading<Option<Volume>>> {
        let read = self.ec2.volume(volume);
        let (Answer::Unknown(failure), Reason::Unpublish) = (answer, reason) else { return read.await };
        tokio::select! {
            biased;
            reading = read => reading,
            () = outage::until_read_fails(&self.ec2, volume) => Err(failure.clone().into()),
        }
    }

    /// Records a detach that EC2 has begun and not finished, and returns the next step.
    fn stalled(
        &self,
        volume: &VolumeId,
        held: &Attachment,
        detach: &Detach,
        reading: &Seen,
        reason: Reason,
    ) -> Result<Next> {
        let age = self.memory.stalls.observe(volume, held, Goal::Detach);
        let mut state = format!(
            "{volume} is still {} on {}, {}s after the detach began",
            held.state,
            held.instance,
            age.as_secs()
        );
        if let Some(failure) = detach.answer.failure() {
            state += &format!(", and {failure}");
        }
        state += "; if that lasts, unmount it there or stop the instance (see also --force-detach-after)";
        let is_due = self.config.force_detach_after.is_some_and(|limit| age >= limit);
        let may_force = is_due && reason == Reason::Unpublish;
        // Nomad repeats this call at once, and every other attach and detach waits behind each repeat.
        let is_stuck = held.is_leaving() && age >= LONGEST_WAIT && detach.asked.elapsed() >= WAIT_IF_STUCK;
        if is_stuck && (!may_force || detach.is_forced) {
            return Err(Error::unavailable(state));
        }
        self.ec2.note(state);
        Ok(detach.judge_stall(held, reading, may_force))
    }

    /// Sends one DetachVolume, and fails unless EC2 accepts it or has nothing to detach.
    pub(super) async fn begin_detach(&self, volume: &VolumeId, instance: &InstanceId) -> Result<()> {
        match self.ask_to_detach(volume, instance, false).await? {
            Answer::Refused(failure) | Answer::Unknown(failure) => Err(failure.into()),
            Answer::Accepted { .. } | Answer::NotAttached(_) | Answer::UnknownId { .. } => Ok(()),
        }
    }

    async fn ask_to_detach(&self, volume: &VolumeId, instance: &InstanceId, force: bool) -> Result<Answer> {
        if force {
            tracing::warn!(%volume, %instance, "forcing a detach, as --force-detach-after allows");
        }
        self.memory.publishes_asked.forget(&(volume.clone(), instance.clone()));
        let (sent, lag) = (Instant::now(), self.ec2.max_read_lag());
        let failure = match self.ec2.detach_volume(volume, instance, force).await {
            Ok(attached) => {
                self.record_age(volume, instance, attached);
                return Ok(Answer::Accepted { is_old: self.ec2.is_older_than(attached, lag) });
            }
            Err(failure) => failure,
        };
        if failure.may_have_taken_effect() {
            self.memory.late_writes.of(volume, instance).record_unknown_detach();
        }
        let id = if failure.says_missing(Resource::Volume) { volume.as_str() } else { instance.as_str() };
        let may_be_too_new = failure.says_unknown_id() && sent < self.memory.missed(id) + lag;
        Answer::from_failure(failure, may_be_too_new)
    }

    pub(super) fn record_age(&self, volume: &VolumeId, instance: &InstanceId, attached: Option<Timestamp>) {
        let shown_for = self.ec2.least_age(attached).and_then(|age| age.checked_sub(self.ec2.max_read_lag()));
        if let Some(shown_for) = shown_for {
            self.memory.late_writes.of(volume, instance).record_shown_attached(shown_for);
        }
    }

    async fn detach_everywhere(&self, volume: &VolumeId) -> Result<()> {
        let now = Instant::now();
        let began = self.memory.late_writes.any_attach_until(volume).map_or(now, |end| end.max(now));
        let read_and_detach = || async {
            let reading = self.ec2.volume(volume).await?;
            for held in reading.value.iter().flat_map(|volume| &volume.attachments) {
                self.memory.late_writes.of(volume, &held.instance).record_unpublish();
                self.detach(volume, &held.instance, Reason::Unpublish).await?;
            }
            Ok(reading.is_newer_than(began))
        };
        let judge = |is_fresh| match is_fresh {
            true => Ok(Evidence::Enough(())),
            false => {
                Ok(Evidence::not_yet(format!("still confirming that no instance holds {volume}; retry")))
            }
        };
        self.ec2.patient_until(Some(began)).wait_for(read_and_detach, judge).await
    }
}
