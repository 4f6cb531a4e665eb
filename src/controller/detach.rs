//! ControllerUnpublishVolume: OK only once EC2 has shown that the instance has let go.

use std::{sync::Arc, time::Duration};

use jiff::SignedDuration;
use tokio::time::Instant;

use super::{Controller, stalls::Goal};
use crate::{
    ec2::{Class, Failure},
    model::{Attachment, Error, InstanceId, Kind, Result, VolumeId},
};

/// How far our clock may be from EC2's before EC2 refuses our signatures.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(15);
/// Asks whose outcome is unknown, each followed by a look, before the caller is told.
const UNKNOWN_ASKS: u32 = 3;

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
        let mut answer = self.ask_to_detach(volume, instance, false).await?;
        let (began, mut poll) = (Instant::now(), self.ec2.poll());
        let (mut asked, mut asks, mut is_forced) = (began, 1, false);
        let was_accepted = matches!(answer, Answer::Accepted { .. });
        if was_accepted {
            self.ec2.note(format!("{volume} is still detaching from {instance}; retry"));
            self.ec2.sleep(self.memory.detach_time.get()).await?;
        }
        loop {
            let reading = self.ec2.volume(volume).await?;
            let held = reading.value.as_ref().and_then(|volume| volume.attachment_to(instance));
            let mut force = false;
            let should_ask = match (held, &answer) {
                (None, Answer::Accepted { is_old: true } | Answer::NotAttached(_)) => break,
                (None, _) if reading.is_newer_than(began) => break,
                (_, Answer::Unknown(failure)) if asks >= UNKNOWN_ASKS => return Err(failure.clone().into()),
                (_, Answer::Unknown(_)) => true,
                // This "gone" may date from before the attach. EC2's refusal to detach will settle it.
                (None, Answer::Accepted { .. }) => {
                    answer = self.confirm_detached(volume, instance, &mut asks).await?;
                    if matches!(answer, Answer::NotAttached(_)) {
                        break;
                    }
                    false
                }
                (None, Answer::Refused(_)) => false,
                (Some(held), Answer::Refused(failure)) if !held.is_leaving() => {
                    return Err(refused(failure, held));
                }
                (Some(held), Answer::NotAttached(failure)) if reading.is_newer_than(asked) => {
                    return Err(refused(failure, held));
                }
                (Some(_), Answer::NotAttached(_)) => false,
                (Some(held), _) => {
                    let age = self.note_stall(volume, held);
                    let is_overdue = self.config.force_detach_after.is_some_and(|limit| age >= limit);
                    force = is_overdue && !is_forced && reading.is_newer_than(began);
                    force || (!held.is_leaving() && reading.is_newer_than(asked + Duration::from_secs(5)))
                }
            };
            if let Answer::NotAttached(failure) | Answer::Refused(failure) | Answer::Unknown(failure) =
                &answer
            {
                let state = held.map_or("gone".to_owned(), |held| held.state.to_string());
                self.ec2.note(format!("{failure}, and EC2 shows {volume} on {instance} as {state}; retry"));
            }
            poll.pause().await?;
            if should_ask {
                answer = self.ask_to_detach(volume, instance, force).await?;
                (asked, asks) = (Instant::now(), asks + 1);
                is_forced |= force && matches!(answer, Answer::Accepted { .. });
            }
        }
        if was_accepted {
            self.memory.detach_time.record(began.elapsed());
        }
        Ok(())
    }

    /// Asks again. Stale reads can prompt this many times, so all but the first repeat are spaced out.
    async fn confirm_detached(
        &self,
        volume: &VolumeId,
        instance: &InstanceId,
        asks: &mut u32,
    ) -> Result<Answer> {
        *asks += 1;
        if *asks > 2 {
            self.ec2.sleep(Duration::from_millis(500)).await?;
        }
        self.ask_to_detach(volume, instance, false).await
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

    fn note_stall(&self, volume: &VolumeId, held: &Attachment) -> Duration {
        let age = self.memory.stalls.observe(volume, held, Goal::Detach);
        self.ec2.note(format!(
            "{volume} is still {} on {}, {}s after the detach began; if that lasts, unmount it there or stop \
             the instance (see also --force-detach-after)",
            held.state,
            held.instance,
            age.as_secs()
        ));
        age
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
