//! ControllerPublishVolume. It succeeds only once EC2 has shown that this attachment is complete.

mod decide;

use std::{mem::take, sync::Arc, time::Duration};

pub use decide::Publish;
use tokio::time::Instant;

use self::decide::{Verdict, admit, judge};
use super::{
    Controller, create::key_advice, detach::Reason, device_names::Reservation, late_writes::Pair,
    lookup::absent, release::Holder, stalls::Goal,
};
use crate::{
    ec2::{Refusal, timing::TO_REPORT_INITIALIZATION},
    model::{Attachment, EbsLimits, Error, Instance, Kind, NOISE_TAG, Noise, PublishContext, Result, Volume},
};

/// How many times AttachVolume is sent, while its outcome stays unknown, before the caller gets the error.
const UNKNOWN_ATTEMPTS: u32 = 3;
/// With their pauses, these take about as long as a call may wait.
const IN_USE_ATTEMPTS: u32 = 18;
const DROPPED_ATTEMPTS: u32 = 2;
const ZONE_ATTEMPTS: u32 = 3;
const REFUSED_NAMES: u32 = 32;
/// DescribeVolumeStatus cannot be merged with other reads, and its answer changes slowly.
const INITIALIZATION_GAP: Duration = Duration::from_secs(2);

impl Controller {
    pub async fn publish(&self, request: Publish, deadline: Instant) -> Result<PublishContext> {
        // Two requests for one volume whose callers both have short deadlines keep abandoning each other's
        // operations. The time that each has waited for a fresh read must count all the same.
        let asked =
            self.memory.publishes_asked.forget_on_drop((request.volume.clone(), request.instance.clone()));
        let workflow = |this: Self, request: Arc<Publish>| async move {
            let context = format!("cannot attach {} to {}", request.volume, request.instance);
            this.attach(&request).await.map_err(|error| error.context(context))
        };
        let outcome = self.run(&request.volume.to_string(), request, deadline, workflow).await;
        if outcome.is_err() && Instant::now() >= deadline {
            asked.keep();
        }
        outcome
    }

    async fn attach(&self, request: &Publish) -> Result<PublishContext> {
        let since =
            self.memory.publishes_asked.first_time((request.volume.clone(), request.instance.clone()));
        let late = self.memory.late_writes.of(&request.volume, &request.instance);
        let (volume, instance) = loop {
            let began = Instant::now();
            let (volume, instance) = futures::try_join!(
                self.existing_volume(&request.volume),
                self.existing_instance(&request.instance)
            )?;
            late.record_publish(volume.attachment_to(&instance.id).is_some());
            match admit(request, &volume, &instance) {
                Ok(()) => break (volume, instance),
                Err(_) if self.ec2.was_resumed_after(began) => {}
                Err(refusal) => return Err(refusal),
            }
        };
        if request.wait_until_initialized {
            self.wait_until_initialized(&volume).await?;
        }
        let mut attach = Attach {
            controller: self,
            request,
            limits: self.ec2.ebs_limits(&instance.instance_type).await?,
            instance,
            late,
            since,
            made: None,
            name: None,
            is_under_way: false,
            is_in_other_zone: false,
            retries: Retries::default(),
        };
        let result = attach.run(volume).await;
        result.map_err(|error| if attach.is_under_way { error.with_kind(Kind::Unavailable) } else { error })
    }

    async fn wait_until_initialized(&self, volume: &Volume) -> Result<()> {
        let mut poll = self.ec2.poll().at_most_every(INITIALIZATION_GAP);
        while volume.source.is_some() {
            let health = self.ec2.health(Some(&volume.id)).await?;
            let is_old = self.ec2.now().duration_since(volume.created) > TO_REPORT_INITIALIZATION;
            if health.first().and_then(|health| health.is_initialized()).unwrap_or(is_old) {
                break;
            }
            let id = &volume.id;
            poll.waiting(format!("{id} is still initializing, which blockAttachUntilInitialized waits for"))
                .await?;
        }
        Ok(())
    }
}

/// One publish, from the first AttachVolume to the read that proves it.
struct Attach<'a> {
    controller: &'a Controller,
    request: &'a Publish,
    instance: Instance,
    limits: EbsLimits,
    late: Pair<'a>,
    /// A read is fresh if it cannot date from before this: the start of the call, or our last write that may
    /// have taken effect.
    since: Instant,
    /// The attachment in EC2's reply to this call's AttachVolume.
    made: Option<Attachment>,
    name: Option<Reservation<'a>>,
    /// The volume may be attaching, so every error must be UNAVAILABLE: another code would tell the caller
    /// that nothing happened.
    is_under_way: bool,
    /// EC2 has said that this Multi-AZ volume is active elsewhere, whatever the last read showed.
    is_in_other_zone: bool,
    retries: Retries,
}

#[derive(Default)]
struct Retries {
    unknown: u32,
    names: u32,
    dropped: u32,
    in_use: u32,
    zone: u32,
}

enum Seen {
    Attached(Volume, Attachment),
    Free(Volume),
}

impl<'a> Attach<'a> {
    async fn run(&mut self, mut volume: Volume) -> Result<PublishContext> {
        loop {
            admit(self.request, &volume, &self.instance)?;
            if take(&mut self.is_in_other_zone) || volume.location.zone != self.instance.location.zone {
                volume = self.controller.fail_over(&volume.id, &self.instance.location.zone).await?;
            }
            if let Some(end) = self.late.may_detach_until().filter(|end| *end > self.since) {
                let write = format!("a DetachVolume or FailoverVolumes of {}", volume.id);
                self.controller.outlast(&write, end).await?;
                self.since = end;
                volume = self.controller.existing_volume(&volume.id).await?;
                continue;
            }
            self.ask(&volume).await?;
            if self.is_in_other_zone {
                continue;
            }
            match self.watch().await? {
                Seen::Attached(volume, attachment) => return self.finish(&volume, attachment).await,
                Seen::Free(latest) => volume = latest,
            }
        }
    }

    /// Sends AttachVolume, unless `volume` shows that it would be wrong or would prove nothing.
    async fn ask(&mut self, volume: &Volume) -> Result<()> {
        let Controller { ec2, memory, .. } = self.controller;
        // EC2 gives the same refusal wherever the volume is attached, and while it is detaching.
        let is_shown = volume.attachment_to(&self.instance.id).is_some();
        // EC2 lets a second instance attach these volumes, so the driver has to refuse it.
        let is_unguarded = volume.multi_attach || volume.standby_zone.is_some();
        if is_shown || (is_unguarded && self.request.rival(volume).is_some()) {
            return Ok(());
        }
        ec2.sleep(Duration::from_millis(250) * self.retries.in_use.saturating_sub(1).min(8)).await?;
        loop {
            // After a clash, a random name keeps two controllers from clashing again.
            let pick = if self.retries.names == 0 { 0.0 } else { ec2.random() };
            let name = memory.device_names.reserve(&self.instance, self.limits.cards, pick);
            let name = name.ok_or_else(|| full("every device name is in use"))?;
            let attach = || ec2.attach_volume(&volume.id, &self.instance.id, &name.device, name.card);
            let failure = match self.controller.write_once_known(volume.id.as_str(), attach).await {
                Ok(made) => {
                    self.sent(name, Some(made));
                    return Ok(());
                }
                Err(failure) => failure,
            };
            if failure.may_have_taken_effect() {
                ec2.note(failure.to_string());
                self.late.record_unknown_attach();
                self.sent(name, None);
                self.retries.unknown += 1;
                return if self.retries.unknown < UNKNOWN_ATTEMPTS { Ok(()) } else { Err(failure.into()) };
            }
            match failure.refusal() {
                Some(Refusal::VolumeInUse) => {
                    ec2.note(failure.to_string());
                    self.retries.in_use += 1;
                    return if self.retries.in_use < IN_USE_ATTEMPTS {
                        Ok(())
                    } else {
                        Err(Error::unavailable(format!(
                            "{failure}, yet EC2 lists no instance that holds it; retry"
                        )))
                    };
                }
                Some(Refusal::DeviceNameTaken) if self.retries.names < REFUSED_NAMES => {
                    self.retries.names += 1;
                    let device = name.device.clone();
                    drop(name);
                    memory.device_names.avoid(&self.instance.id, &device);
                }
                Some(Refusal::DeviceNameTaken) => {
                    return Err(Error::from(failure).with_kind(Kind::Unavailable));
                }
                Some(Refusal::OtherZone) if volume.standby_zone.is_some() => {
                    self.retries.zone += 1;
                    self.is_in_other_zone = true;
                    let gives_up = self.retries.zone == ZONE_ATTEMPTS;
                    return if gives_up {
                        Err(Error::from(failure).with_kind(Kind::Unavailable))
                    } else {
                        Ok(())
                    };
                }
                Some(Refusal::Key) => return Err(dropped(&failure.to_string(), volume)),
                Some(Refusal::InstanceFull) => return Err(full(&failure.to_string())),
                _ => return Err(failure.into()),
            }
        }
    }

    /// Records an AttachVolume that took effect, or may have.
    fn sent(&mut self, mut name: Reservation<'a>, made: Option<Attachment>) {
        name.mark_used();
        (self.since, self.is_under_way, self.name, self.made) = (Instant::now(), true, Some(name), made);
    }

    async fn watch(&mut self) -> Result<Seen> {
        let Controller { ec2, memory, config, .. } = self.controller;
        let (id, instance) = (self.request.volume.clone(), self.request.instance.clone());
        let (mut poll, mut holder) = (ec2.poll(), Holder::default());
        if self.made.is_some() {
            ec2.note(format!("{id} is still attaching to {instance}; retry"));
            poll =
                poll.at_most_every(memory.attach_time.gap()).after(memory.attach_time.first_wait()).await?;
        }
        loop {
            let reading = ec2.volume(&id).await?;
            let is_fresh = reading.is_newer_than(self.since);
            let has_ours =
                reading.value.as_ref().is_some_and(|volume| volume.attachment_to(&instance).is_some());
            self.is_under_way &= has_ours || !is_fresh;
            match judge(self.request, reading.value.as_ref(), is_fresh, self.made.as_ref()) {
                Verdict::Deleted => return Err(absent("volume", &id)),
                Verdict::Stale => {}
                Verdict::Attached(volume, ours) => return Ok(Seen::Attached(volume.clone(), ours.clone())),
                Verdict::MayBeAttached => {
                    ec2.note(format!(
                        "{id} shows as attached to {instance}, but that read may be stale; retry"
                    ));
                }
                Verdict::Changing { ours, may_be_stuck } => {
                    let goal = if ours.is_leaving() { Goal::Detach } else { Goal::Attach };
                    let age = memory.stalls.observe(&id, ours, goal);
                    self.is_under_way |= goal == Goal::Attach;
                    ec2.note(format!(
                        "{id} has been {} on {instance} for {}s; retry",
                        ours.state,
                        age.as_secs()
                    ));
                    if may_be_stuck && age >= config.stuck_attach_after {
                        return self.abandon_stuck(ours).await;
                    }
                }
                Verdict::NotAttached { volume, rival } => {
                    self.retries.dropped += u32::from(self.made.take().is_some());
                    if self.retries.dropped == DROPPED_ATTEMPTS {
                        return Err(dropped("EC2 accepts the attach and then drops it", volume));
                    }
                    memory.stalls.clear(&id, &instance);
                    let Some(rival) = rival else { return Ok(Seen::Free(volume.clone())) };
                    self.retries.in_use = 0;
                    self.controller
                        .await_release(&id, rival, &mut holder, &mut poll, self.since, is_fresh)
                        .await?;
                }
            }
            poll.pause().await?;
        }
    }

    /// Detaches an attachment that is stuck, so that the attach can be tried under another device name.
    async fn abandon_stuck(&mut self, stuck: &Attachment) -> Result<Seen> {
        tracing::warn!(instance = %stuck.instance, device = stuck.device, "backing out an attach that is stuck");
        self.back_out().await?;
        self.name = None;
        self.controller.memory.device_names.avoid(&stuck.instance, &stuck.device);
        self.instance = self.controller.existing_instance(&stuck.instance).await?;
        let others =
            self.instance.disks.iter().filter(|disk| disk.volume.as_ref() != Some(&self.request.volume));
        if self.limits.attachments.is_some_and(|limit| others.count() >= limit as usize) {
            return Err(full("the attach hung, and the instance has as many volumes as its type allows"));
        }
        let mut volume = self.controller.existing_volume(&self.request.volume).await?;
        volume.attachments.retain(|held| held.instance != stuck.instance);
        Ok(Seen::Free(volume))
    }

    async fn back_out(&mut self) -> Result<()> {
        self.is_under_way = true;
        self.controller.detach(&self.request.volume, &self.request.instance, Reason::BackOut).await?;
        (self.since, self.made, self.is_under_way) = (Instant::now(), None, false);
        Ok(())
    }

    /// Checks `volume` again, because it is as new as the attachment and may show what the first read missed.
    async fn finish(&mut self, volume: &Volume, attachment: Attachment) -> Result<PublishContext> {
        let Controller { ec2, memory, .. } = self.controller;
        // While this was suspended, another controller may have reported the attachment to a caller.
        let is_only_ours = self.made.is_some() && !ec2.was_resumed();
        memory.stalls.clear(&volume.id, &self.instance.id);
        if let Err(refusal) = self.check_attached(volume) {
            // Only an attachment that this call made is known to have no workload on it.
            if is_only_ours {
                self.back_out().await?;
            }
            return Err(refusal);
        }
        if is_only_ours {
            memory.attach_time.record(self.since.elapsed());
        }
        Ok(PublishContext {
            device_path: Some(attachment.device),
            encrypted: volume.encrypted,
            made_empty: volume.was_made_empty(),
            noise: volume.tags.get(NOISE_TAG).map(|value| Noise::from_tag(value)),
        })
    }

    fn check_attached(&self, volume: &Volume) -> Result<()> {
        admit(self.request, volume, &self.instance)?;
        if volume.location.zone != self.instance.location.zone {
            return Err(Error::unavailable(format!(
                "it failed over to {} meanwhile; retry",
                volume.location
            )));
        }
        self.request.rival(volume).map_or(Ok(()), |rival| {
            Err(Error::precondition(format!(
                "{} holds it too; stop the workload that uses it there first",
                rival.instance
            )))
        })
    }
}

fn dropped(cause: &str, volume: &Volume) -> Error {
    if volume.encrypted {
        Error::precondition(format!("{cause}; {}", key_advice(volume.kms_key_id.as_deref())))
    } else {
        Error::unavailable(format!("{cause}; check the instance's health, and retry"))
    }
}

fn full(cause: &str) -> Error {
    Error::exhausted(format!("the node is full: {cause}; run the workload on another node"))
}
