//! ControllerPublishVolume: OK only once EC2 has shown this attachment complete.

use std::{sync::Arc, time::Duration};

use jiff::SignedDuration;
use tokio::time::Instant;

use super::{
    Controller, create::key_advice, device_names::Reservation, look::absent, release::Holder, stalls::Goal,
};
use crate::{
    ec2::Failure,
    model::{
        Attachment, AttachmentState, EbsLimits, Error, Instance, InstanceId, InstanceState, Kind, NOISE_TAG,
        Noise, PublishContext, Result, Volume, VolumeId, quoted, tags,
    },
};

/// Attaches whose outcome is unknown, each followed by a look, before the caller is told.
const UNKNOWN_ATTEMPTS: u32 = 3;
const DROPPED_ATTEMPTS: u32 = 2;
const REFUSED_NAMES: u32 = 32;

#[derive(Clone, Debug, PartialEq)]
pub struct Publish {
    pub volume: VolumeId,
    pub instance: InstanceId,
    /// Other instances may hold the volume at the same time.
    pub is_shared: bool,
    pub wait_until_initialized: bool,
}

impl Controller {
    pub async fn publish(&self, request: Publish, deadline: Instant) -> Result<PublishContext> {
        let workflow = |this: Self, request: Arc<Publish>| async move {
            let context = format!("cannot attach {} to {}", request.volume, request.instance);
            this.attach(&request).await.map_err(|error| error.context(context))
        };
        self.run(&request.volume.to_string(), request, deadline, workflow).await
    }

    async fn attach(&self, request: &Publish) -> Result<PublishContext> {
        let since = Instant::now();
        let (volume, instance) = futures::try_join!(
            self.existing_volume(&request.volume),
            self.existing_instance(&request.instance)
        )?;
        admit(request, &volume, &instance)?;
        if request.wait_until_initialized {
            self.wait_until_initialized(&volume).await?;
        }
        let mut attach = Attach {
            controller: self,
            request,
            limits: self.ec2.ebs_limits(&instance.instance_type).await?,
            instance,
            since,
            made: None,
            name: None,
            is_under_way: false,
            was_refused: false,
            setbacks: Setbacks::default(),
        };
        let result = attach.run(volume).await;
        result.map_err(|error| if attach.is_under_way { error.with_kind(Kind::Unavailable) } else { error })
    }

    async fn wait_until_initialized(&self, volume: &Volume) -> Result<()> {
        let began = Instant::now();
        while volume.source.is_some() {
            let health = self.ec2.health(Some(&volume.id)).await?;
            // EC2 reports on initialisation within five minutes, if there is any to report on.
            let is_old = self.ec2.now().duration_since(volume.created) > SignedDuration::from_mins(20);
            if health.first().and_then(|health| health.is_initialized()).unwrap_or(is_old) {
                break;
            }
            self.ec2.note(format!(
                "{} is still initializing, which blockAttachUntilInitialized waits for",
                volume.id
            ));
            self.ec2
                .sleep((began.elapsed() / 4).clamp(Duration::from_secs(1), Duration::from_secs(30)))
                .await?;
        }
        Ok(())
    }
}

/// Refuses what no waiting will cure.
fn admit(request: &Publish, volume: &Volume, instance: &Instance) -> Result<()> {
    if let Some(copy) = volume.tags.get(tags::MOVED_TO) {
        return Err(Error::precondition(format!(
            "it has moved, and its data is now on {}; use that",
            quoted(copy)
        )));
    }
    if let Some(zone) = volume.tags.get(tags::MOVING) {
        return Err(Error::precondition(format!(
            "it is being moved to {}; let `zonal-csi move` finish, or undo it with --abort",
            quoted(zone)
        )));
    }
    if instance.state == InstanceState::Terminated {
        return Err(Error::not_found("the instance is terminated; run the workload on another node"));
    }
    let is_standby = volume.standby_zone.as_ref() == Some(&instance.location.zone);
    if !volume.location.is_same_place(&instance.location) && !is_standby {
        return Err(Error::precondition(format!(
            "the volume is in {} and the instance in {}; run the workload in {}, or use `zonal-csi move {} --to {}`",
            volume.location, instance.location, volume.location.zone, volume.id, instance.location.zone
        )));
    }
    if request.is_shared && !volume.multi_attach {
        return Err(Error::invalid("a multi-node access mode needs an io2 volume with Multi-Attach enabled"));
    }
    Ok(())
}

/// One publish, from the first AttachVolume to the read that proves it.
struct Attach<'a> {
    controller: &'a Controller,
    request: &'a Publish,
    instance: Instance,
    limits: EbsLimits,
    /// A read is fresh if it is newer than this: the call's start, or our last write that may have counted.
    since: Instant,
    /// What EC2 said that it was attaching for this call.
    made: Option<Attachment>,
    name: Option<Reservation<'a>>,
    /// The volume may be attaching. No error may then tell the caller that nothing happened.
    is_under_way: bool,
    /// EC2 has said that the volume is in use, so a read that shows a holder agrees with a write.
    was_refused: bool,
    setbacks: Setbacks,
}

#[derive(Default)]
struct Setbacks {
    unknown: u32,
    names: u32,
    dropped: u32,
    in_use: u32,
}

enum Seen {
    Attached(Volume, Attachment),
    Free(Volume),
}

impl<'a> Attach<'a> {
    async fn run(&mut self, mut volume: Volume) -> Result<PublishContext> {
        loop {
            admit(self.request, &volume, &self.instance)?;
            if volume.location.zone != self.instance.location.zone {
                volume = self.controller.fail_over(&volume.id, &self.instance.location.zone).await?;
            }
            let proof = self.ask(&volume).await?;
            match self.watch(proof.as_ref()).await? {
                Seen::Attached(volume, attachment) => return self.finish(&volume, attachment).await,
                Seen::Free(latest) => volume = latest,
            }
        }
    }

    fn key(&self) -> (VolumeId, InstanceId) {
        (self.request.volume.clone(), self.request.instance.clone())
    }

    /// An attachment of another instance that ours may not exist beside.
    fn rival<'v>(&self, volume: &'v Volume) -> Option<&'v Attachment> {
        volume.attachments.iter().find(|held| held.instance != self.instance.id && !self.request.is_shared)
    }

    /// Sends AttachVolume. Answers with an attachment that even a stale read can confirm, if there is one.
    async fn ask(&mut self, volume: &Volume) -> Result<Option<Attachment>> {
        let Controller { ec2, memory, .. } = self.controller;
        let shown = volume.attachment_to(&self.instance.id);
        // EC2 would let these be attached twice, so only we can refuse.
        if (volume.multi_attach || volume.standby_zone.is_some())
            && shown.is_none()
            && self.rival(volume).is_some()
        {
            return Ok(None);
        }
        ec2.sleep(Duration::from_millis(250) * self.setbacks.in_use.saturating_sub(1).min(8)).await?;
        loop {
            // After a clash, a random name keeps two controllers from clashing again.
            let pick = if self.setbacks.names == 0 { 0.0 } else { ec2.random() };
            let name = memory.device_names.reserve(&self.instance, self.limits.cards, pick);
            let device = shown.map(|held| &held.device).or(name.as_ref().map(|name| &name.device));
            let device = device.ok_or_else(|| full("every device name is in use"))?;
            let card = name.as_ref().and_then(|name| name.card);
            let failure = match ec2.attach_volume(&volume.id, &self.instance.id, device, card).await {
                Ok(made) => return Ok(self.sent(name, Some(made))),
                Err(failure) => failure,
            };
            let is_full = failure.is("AttachmentLimitExceeded");
            if failure.may_have_taken_effect() {
                ec2.note(failure.to_string());
                self.sent(name, None);
                self.setbacks.unknown += 1;
                return if self.setbacks.unknown < UNKNOWN_ATTEMPTS { Ok(None) } else { Err(failure.into()) };
            } else if failure.is("VolumeInUse") || (shown.is_some() && (is_full || is_name_taken(&failure))) {
                ec2.note(failure.to_string());
                self.setbacks.in_use += 1;
                self.was_refused = true;
                return Ok(memory.attachments.get(&self.key()));
            } else if is_name_taken(&failure) && self.setbacks.names < REFUSED_NAMES {
                self.setbacks.names += 1;
                let device = device.clone();
                drop(name);
                memory.device_names.avoid(&self.instance.id, &device);
            } else if is_name_taken(&failure) {
                return Err(Error::from(failure).with_kind(Kind::Unavailable));
            } else if failure.code.contains("Key") || failure.code.contains("KMS") {
                return Err(undone(&failure.to_string(), volume));
            } else {
                return Err(if is_full { full(&failure.to_string()) } else { failure.into() });
            }
        }
    }

    /// Records an AttachVolume that took effect, or may have.
    fn sent(&mut self, mut name: Option<Reservation<'a>>, made: Option<Attachment>) -> Option<Attachment> {
        self.controller.memory.attachments.forget(&self.key());
        name.iter_mut().for_each(Reservation::mark_used);
        (self.since, self.is_under_way, self.name, self.made) = (Instant::now(), true, name, made);
        self.made.clone()
    }

    async fn watch(&mut self, proof: Option<&Attachment>) -> Result<Seen> {
        let Controller { ec2, memory, config, .. } = self.controller;
        let (id, instance) = self.key();
        let (mut poll, mut holder) = (ec2.poll(), Holder::default());
        if self.made.is_some() {
            ec2.note(format!("{id} is still attaching to {instance}; retry"));
            ec2.sleep(memory.attach_time.get()).await?;
        }
        loop {
            let reading = ec2.volume(&id).await?;
            let is_fresh = reading.is_newer_than(self.since);
            let ours = reading.value.as_ref().and_then(|volume| volume.attachment_to(&instance)).cloned();
            self.is_under_way &= ours.is_some() || !is_fresh;
            match (reading.value, ours) {
                (None, _) if is_fresh => return Err(absent("volume", &id)),
                (None, _) => {}
                (Some(volume), Some(ours)) if ours.state == AttachmentState::Attached => {
                    if is_fresh || proof.is_some_and(|proof| proof.is_same_as(&ours)) {
                        return Ok(Seen::Attached(volume, ours));
                    }
                    ec2.note(format!(
                        "{id} shows as attached to {instance}, but that read may be stale; retry"
                    ));
                }
                (Some(_), Some(ours)) => {
                    let goal = if ours.is_leaving() { Goal::Detach } else { Goal::Attach };
                    let age = memory.stalls.observe(&id, &ours, goal);
                    self.is_under_way |= goal == Goal::Attach;
                    ec2.note(format!(
                        "{id} has been {} on {instance} for {}s; retry",
                        ours.state,
                        age.as_secs()
                    ));
                    if ours.state == AttachmentState::Attaching
                        && is_fresh
                        && age >= config.stuck_attach_after
                    {
                        return self.abandon_stuck(&ours).await;
                    }
                }
                // EC2 said that it is attaching, so this read dates from before that.
                (Some(_), None) if self.made.is_some() && !is_fresh => {}
                (Some(volume), None) => {
                    self.setbacks.dropped += u32::from(self.made.take().is_some());
                    if self.setbacks.dropped == DROPPED_ATTEMPTS {
                        return Err(undone("EC2 accepts the attach and then drops it", &volume));
                    }
                    memory.stalls.clear(&id, &instance);
                    let Some(rival) = self.rival(&volume) else { return Ok(Seen::Free(volume)) };
                    let is_certain = is_fresh || (self.was_refused && !self.is_under_way);
                    self.setbacks.in_use = 0;
                    self.controller.await_release(&id, rival, &mut holder, self.since, is_certain).await?;
                }
            }
            poll.pause().await?;
        }
    }

    /// Detaches an attach that hangs, so that it can be tried under another name.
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
        self.controller.detach(&self.request.volume, &self.request.instance).await?;
        (self.since, self.made, self.is_under_way) = (Instant::now(), None, false);
        Ok(())
    }

    /// `volume` is as new as the attachment, so it shows whatever the first look was too old to.
    async fn finish(&mut self, volume: &Volume, attachment: Attachment) -> Result<PublishContext> {
        let memory = &self.controller.memory;
        memory.stalls.clear(&volume.id, &self.instance.id);
        if let Err(refusal) = self.check_attached(volume) {
            // Only an attachment that this call made is known to have no workload on it.
            if self.made.is_some() {
                self.back_out().await?;
            }
            return Err(refusal);
        }
        if self.made.is_some() {
            memory.attach_time.record(self.since.elapsed());
        }
        memory.attachments.set(self.key(), attachment.clone());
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
        self.rival(volume).map_or(Ok(()), |rival| {
            Err(Error::precondition(format!("{} holds it too; unpublish it there first", rival.instance)))
        })
    }
}

fn is_name_taken(failure: &Failure) -> bool {
    (failure.is("InvalidParameterValue") && failure.says("already in use"))
        || failure.is("InvalidDevice.InUse")
}

fn undone(cause: &str, volume: &Volume) -> Error {
    if volume.encrypted {
        Error::precondition(format!("{cause}; {}", key_advice(volume.kms_key_id.as_deref())))
    } else {
        Error::unavailable(format!("{cause}; check the instance's health, and retry"))
    }
}

fn full(cause: &str) -> Error {
    Error::exhausted(format!("the node is full: {cause}; run the workload on another node"))
}
