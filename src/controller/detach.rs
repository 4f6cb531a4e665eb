//! ControllerUnpublishVolume: OK only once EC2 has shown that the instance has let go.

use std::{sync::Arc, time::Duration};

use jiff::SignedDuration;
use tokio::time::Instant;

use super::{Controller, stalls::Goal};
use crate::{
    ec2::{Class, Failure, Reading},
    model::{Attachment, Error, InstanceId, Kind, Result, VolumeId},
};

/// How far our clock may be from EC2's before EC2 refuses our signatures.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(15);
/// Asks whose outcome is unknown, each followed by a look, before the caller is told.
const UNKNOWN_ASKS: u32 = 3;
const ASK_GAP: Duration = Duration::from_millis(500);
/// How long past the read lag one call waits on a stalled detach. Nomad sends a plugin one detach at a
/// time, so waiting to the deadline would hold up every other volume.
const LONGEST_WAIT: Duration = Duration::from_secs(20);

#[derive(PartialEq)]
struct Unpublish {
    volume: VolumeId,
    instance: Option<InstanceId>,
}

/// What DetachVolume said.
enum Answer {
    /// If the attachment `is_old`, no read can date from before it, and "gone" is the detach's doing.
    Accepted {
        is_old: bool,
    },
    NotAttached(Failure),
    Refused(Failure),
    Unknown(Failure),
}

impl Answer {
    fn failure(&self) -> Option<&Failure> {
        match self {
            Self::Accepted { .. } => None,
            Self::NotAttached(failure) | Self::Refused(failure) | Self::Unknown(failure) => Some(failure),
        }
    }
}

/// What a read shows of the attachment.
type Seen = Reading<Option<Attachment>>;

enum Verdict<'a> {
    Detached,
    Unsure(Next),
    Stalled(&'a Attachment),
}

enum Next {
    Look,
    Ask { force: bool },
}

/// One call's dealings with DetachVolume.
struct Detach {
    answer: Answer,
    /// When the first and the latest answer came.
    began: Instant,
    asked: Instant,
    asks: u32,
    is_forced: bool,
}

impl Detach {
    /// What EC2's answer and a read prove together.
    fn judge<'a>(&self, reading: &'a Seen) -> Result<Verdict<'a>> {
        let (look, ask) = (Verdict::Unsure(Next::Look), Verdict::Unsure(Next::Ask { force: false }));
        match (&reading.value, &self.answer) {
            (None, Answer::Accepted { is_old: true } | Answer::NotAttached(_)) => Ok(Verdict::Detached),
            (None, _) if reading.is_newer_than(self.began) => Ok(Verdict::Detached),
            // This "gone" may date from before the attach. EC2's refusal to detach will settle it.
            (None, Answer::Accepted { .. }) => Ok(ask),
            (None, Answer::Refused(_)) => Ok(look),
            (_, Answer::Unknown(_)) if self.asks < UNKNOWN_ASKS => Ok(ask),
            (_, Answer::Unknown(failure)) => Err(failure.clone().into()),
            (Some(_), Answer::NotAttached(_)) if !reading.is_newer_than(self.asked) => Ok(look),
            (Some(held), Answer::NotAttached(failure)) => Err(refused(failure, held)),
            (Some(held), Answer::Refused(failure)) if !held.is_leaving() => Err(refused(failure, held)),
            (Some(held), Answer::Accepted { .. } | Answer::Refused(_)) => Ok(Verdict::Stalled(held)),
        }
    }
}

impl Controller {
    /// Without an instance, detaches from every one.
    pub async fn unpublish(
        &self,
        volume: &VolumeId,
        instance: Option<InstanceId>,
        deadline: Instant,
    ) -> Result<()> {
        let workflow = |this: Self, request: Arc<Unpublish>| async move {
            let this = Self { ec2: this.ec2.urgent(), ..this };
            match &request.instance {
                Some(instance) => this.detach(&request.volume, instance).await,
                None => this.detach_everywhere(&request.volume).await,
            }
        };
        self.run(volume.as_str(), Unpublish { volume: volume.clone(), instance }, deadline, workflow).await
    }

    pub(super) async fn detach(&self, volume: &VolumeId, instance: &InstanceId) -> Result<()> {
        self.memory.attachments.forget(&(volume.clone(), instance.clone()));
        self.detach_with_evidence(volume, instance).await.map_err(|error| {
            // Nomad would take NOT_FOUND for success.
            let kind = if error.kind == Kind::NotFound { Kind::Internal } else { error.kind };
            error.with_kind(kind).context(format!("{volume} is not known to be detached from {instance}"))
        })?;
        self.memory.stalls.clear(volume, instance);
        Ok(())
    }

    /// The write goes first: it sees the truth, and a look before it could prove nothing.
    async fn detach_with_evidence(&self, volume: &VolumeId, instance: &InstanceId) -> Result<()> {
        let answer = self.ask_to_detach(volume, instance, false).await?;
        let (began, mut poll) = (Instant::now(), self.ec2.poll());
        let was_accepted = matches!(answer, Answer::Accepted { .. });
        let mut detach = Detach { answer, began, asked: began, asks: 1, is_forced: false };
        if was_accepted {
            self.ec2.note(format!("{volume} is still detaching from {instance}; retry"));
            self.ec2.sleep(self.memory.detach_time.get()).await?;
        }
        loop {
            let reading = self.ec2.volume(volume).await?.map(|seen| seen?.attachment_to(instance).cloned());
            if let Some(failure) = detach.answer.failure() {
                let state = reading.value.as_ref().map_or("gone".to_owned(), |held| held.state.to_string());
                self.ec2.note(format!("{failure}, and EC2 shows {volume} on {instance} as {state}; retry"));
            }
            let next = match detach.judge(&reading)? {
                Verdict::Detached => break,
                Verdict::Unsure(next) => next,
                Verdict::Stalled(held) => self.stalled(volume, held, &detach, &reading)?,
            };
            match next {
                Next::Look => poll.pause().await?,
                Next::Ask { force } => {
                    // Stale reads can prompt many asks, so all but the first repeat are spaced out.
                    self.ec2.sleep(if detach.asks > 1 { ASK_GAP } else { Duration::ZERO }).await?;
                    detach.answer = self.ask_to_detach(volume, instance, force).await?;
                    (detach.asked, detach.asks) = (Instant::now(), detach.asks + 1);
                    detach.is_forced |= force && matches!(detach.answer, Answer::Accepted { .. });
                    if reading.value.is_none() && matches!(detach.answer, Answer::NotAttached(_)) {
                        break;
                    }
                }
            }
        }
        if was_accepted {
            self.memory.detach_time.record(began.elapsed());
        }
        Ok(())
    }

    /// What to do about a detach that EC2 has begun and not finished.
    fn stalled(&self, volume: &VolumeId, held: &Attachment, detach: &Detach, reading: &Seen) -> Result<Next> {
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
        let is_fresh = reading.is_newer_than(detach.began);
        if reading.is_newer_than(detach.began + LONGEST_WAIT) {
            return Err(Error::unavailable(state));
        }
        self.ec2.note(state);
        if is_fresh && !detach.is_forced && self.config.force_detach_after.is_some_and(|limit| age >= limit) {
            return Ok(Next::Ask { force: true });
        }
        // It was attached again, or EC2 dropped the request.
        let is_ignored = !held.is_leaving() && reading.is_newer_than(detach.asked + Duration::from_secs(5));
        Ok(if is_ignored { Next::Ask { force: false } } else { Next::Look })
    }

    async fn ask_to_detach(&self, volume: &VolumeId, instance: &InstanceId, force: bool) -> Result<Answer> {
        if force {
            tracing::warn!(%volume, %instance, "forcing a detach, as --force-detach-after allows");
        }
        let failure = match self.ec2.detach_volume(volume, instance, force).await {
            Ok(attached) => {
                let age = attached.map(|attached| self.ec2.now().duration_since(attached) - CLOCK_SKEW);
                let age = age.and_then(|age| Duration::try_from(age).ok());
                return Ok(Answer::Accepted { is_old: age.is_some_and(|age| age > self.ec2.max_read_lag()) });
            }
            Err(failure) => failure,
        };
        match failure.class {
            Class::NotSent | Class::Throttled => Err(failure.into()),
            Class::Unknown => Ok(Answer::Unknown(failure)),
            Class::Refused if says_not_attached(&failure) => Ok(Answer::NotAttached(failure)),
            // A policy that tests tags denies calls on what no longer exists, so a denial needs a look too.
            Class::Refused | Class::Denied => Ok(Answer::Refused(failure)),
        }
    }

    async fn detach_everywhere(&self, volume: &VolumeId) -> Result<()> {
        let (began, mut poll) = (Instant::now(), self.ec2.poll());
        loop {
            let reading = self.ec2.volume(volume).await?;
            for held in reading.value.iter().flat_map(|volume| &volume.attachments) {
                self.detach(volume, &held.instance).await?;
            }
            if reading.is_newer_than(began) {
                return Ok(());
            }
            poll.waiting(format!("still confirming that no instance holds {volume}; retry")).await?;
        }
    }
}

fn says_not_attached(failure: &Failure) -> bool {
    match failure.code.as_str() {
        "InvalidAttachment.NotFound" | "InvalidVolume.NotFound" | "InvalidInstanceID.NotFound" => true,
        "InvalidVolumeID.Malformed" | "InvalidInstanceID.Malformed" => true,
        // This code has other causes too, such as that it is the root volume.
        "IncorrectState" => ["available", "creating", "deleting", "deleted"].iter().any(|s| failure.says(s)),
        _ => false,
    }
}

fn refused(failure: &Failure, held: &Attachment) -> Error {
    let kind = if failure.class == Class::Denied { Kind::PermissionDenied } else { Kind::Internal };
    Error::new(kind, format!("EC2 shows it {}, but {failure}", held.state))
}
