//! The state changes that happen some time after the call that started them.

use std::io;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::api::ApiError;
use super::disks::{Port, Removal};
use super::faults::Effect;
use super::model::Delay;
use super::resources::{
    Attachment, AttachmentState, InstanceState, ModificationState, SnapshotState, VolumeState,
};
use super::world::{HOUR, World, millis};

/// The delay before another attempt to add a disk to an instance or to remove it.
const RETRY: Delay = Delay::Fixed(Duration::from_millis(250));
/// At AWS's speed, where the delay is three minutes on average, a TiB of data then takes six hours.
const OPTIMIZED_IN_ONE_DELAY: f64 = (1_u64 << 40) as f64 / 120.0;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Event {
    Created(String),
    CreationFailed(String),
    Vanished(String),
    Initialized(String),
    Deleted(String),
    /// An attach or a detach is due to complete.
    AttachmentDue {
        volume_id: String,
        step: u64,
    },
    Modified(String),
    ModificationFailed(String),
    Optimized(String),
    FailedOver(String),
    SnapshotEnded {
        id: String,
        failed: bool,
    },
    CopyEnded(String),
}

fn report(result: io::Result<()>, id: &str) {
    if let Err(error) = result {
        tracing::error!(id, %error, "the sandbox could not change a disk");
    }
}

impl World {
    pub fn happen(&mut self, event: Event) {
        match event {
            Event::Created(id) => {
                self.update_volume(&id, |volume| volume.state = VolumeState::Available);
                if self.volume(&id).is_ok_and(|volume| volume.initializing) {
                    self.schedule(self.model.timing.initialize, Event::Initialized(id));
                }
            }
            Event::CreationFailed(id) => self.update_volume(&id, |volume| {
                (volume.state, volume.initializing) = (VolumeState::Error, false);
            }),
            Event::Vanished(id) => self.remove_volume(&id, Duration::ZERO),
            Event::Initialized(id) => self.update_volume(&id, |volume| volume.initializing = false),
            Event::Deleted(id) => self.remove_volume(&id, self.model.rules.deleted_stay_listed),
            Event::AttachmentDue { volume_id, step } => self.complete_attachment(&volume_id, step),
            Event::Modified(id) => {
                let Ok(size_gib) = self.volume(&id).map(|volume| volume.settings.size_gib) else { return };
                if let Err(error) = self.disks.grow(&id, size_gib) {
                    report(Err(error), &id);
                    return self.advance_modification(&id, ModificationState::Failed);
                }
                self.advance_modification(&id, ModificationState::Optimizing);
                let factor = (self.disks.data_bytes(&id) as f64 / OPTIMIZED_IN_ONE_DELAY).max(1.0);
                let optimizing = self.model.timing.optimize.draw(&mut self.rng).mul_f64(factor);
                self.schedule(Delay::Fixed(optimizing), Event::Optimized(id));
            }
            Event::ModificationFailed(id) => self.advance_modification(&id, ModificationState::Failed),
            Event::Optimized(id) => self.advance_modification(&id, ModificationState::Completed),
            Event::FailedOver(id) => self.update_volume(&id, |volume| {
                volume.failing_over = false;
                if let Some(standby) = &mut volume.standby_zone {
                    std::mem::swap(standby, &mut volume.zone);
                }
            }),
            Event::SnapshotEnded { ref id, .. } if self.is_cut_off(id) => {
                self.state.held.push(event);
                self.state.next_in_sequence();
            }
            Event::SnapshotEnded { id, failed } => self.end_snapshot(&id, failed),
            Event::CopyEnded(id) => self.end_copy(&id),
        }
    }

    pub fn end_snapshot(&mut self, id: &str, failed: bool) {
        let state = if failed { SnapshotState::Error } else { SnapshotState::Completed };
        self.update_snapshot(id, |snapshot| snapshot.state = state);
        if self.snapshot(id).is_ok_and(|snapshot| snapshot.doomed) {
            self.remove_snapshot(id);
        }
    }

    fn remove_volume(&mut self, id: &str, stays_listed: Duration) {
        let unlisted_at = Some(self.now + millis(stays_listed));
        self.update_volume(id, |volume| {
            (volume.state, volume.unlisted_at, volume.initializing) =
                (VolumeState::Deleted, unlisted_at, false);
        });
        report(self.disks.delete(id), id);
    }

    pub fn remove_snapshot(&mut self, id: &str) {
        self.update_snapshot(id, |snapshot| {
            snapshot.state = SnapshotState::Deleted;
            snapshot.fast_restore_zones.clear();
        });
        report(self.disks.delete(id), id);
    }

    fn advance_modification(&mut self, id: &str, state: ModificationState) {
        let ended_at = (state != ModificationState::Optimizing).then_some(self.now);
        self.update_volume(id, |volume| {
            let Some(modification) = volume.modifications.last_mut() else { return };
            (modification.state, modification.ended_at) = (state, ended_at);
            if state == ModificationState::Failed {
                volume.settings = modification.original.clone();
            }
        });
    }

    pub fn update_attachment(
        &mut self,
        volume_id: &str,
        instance_id: &str,
        change: impl FnOnce(&mut Attachment),
    ) {
        self.update_volume(volume_id, |volume| {
            volume
                .attachments
                .iter_mut()
                .find(|attachment| attachment.instance_id == instance_id)
                .map(change);
        });
    }

    /// Schedules the completion of the attach or detach, replacing any that was scheduled before.
    pub fn schedule_attachment(&mut self, volume_id: &str, instance_id: &str, delay: Delay) -> Duration {
        let step = self.state.next_in_sequence();
        self.update_attachment(volume_id, instance_id, |attachment| {
            (attachment.step, attachment.stuck) = (step, false);
        });
        self.schedule(delay, Event::AttachmentDue { volume_id: volume_id.into(), step })
    }

    fn complete_attachment(&mut self, volume_id: &str, step: u64) {
        let attachments =
            self.volume(volume_id).map(|volume| volume.attachments.as_slice()).unwrap_or_default();
        let Some(attachment) = attachments.iter().find(|attachment| attachment.step == step).cloned() else {
            return;
        };
        match attachment.state {
            AttachmentState::Attaching => self.complete_attach(volume_id, &attachment),
            AttachmentState::Detaching | AttachmentState::Busy => {
                self.complete_detach(volume_id, &attachment)
            }
            AttachmentState::Attached => {}
        }
    }

    fn complete_attach(&mut self, volume_id: &str, attachment: &Attachment) {
        let Attachment { instance_id, device, step, .. } = attachment;
        if self.faults.triggers(&Effect::StuckAttaching, "AttachVolume", &[volume_id, instance_id, device]) {
            return self.update_attachment(volume_id, instance_id, |attachment| attachment.stuck = true);
        }
        match self.plug(volume_id, attachment) {
            Ok(()) => {
                self.update_attachment(volume_id, instance_id, |it| it.state = AttachmentState::Attached)
            }
            Err(error) => {
                report(Err(error), volume_id);
                self.schedule(RETRY, Event::AttachmentDue { volume_id: volume_id.into(), step: *step });
            }
        }
    }

    /// Adds the disk to the instance, unless the instance is powered off.
    pub fn plug(&mut self, volume_id: &str, attachment: &Attachment) -> io::Result<()> {
        let instance = self.state.instances.get(&attachment.instance_id);
        let Some(instance) = instance.filter(|instance| instance.state.is_powered()) else { return Ok(()) };
        let nitro = self.model.instance_type(&instance.instance_type).nitro;
        let port = if nitro { Port::Nvme } else { Port::Xen(&attachment.device) };
        self.disks.plug(volume_id, instance.node, port)?;
        self.update_attachment(volume_id, &attachment.instance_id, |attachment| attachment.plugged = true);
        Ok(())
    }

    fn complete_detach(&mut self, volume_id: &str, attachment: &Attachment) {
        let Attachment { instance_id, device, step, forced, .. } = attachment;
        let Some(instance) = self.state.instances.get(instance_id) else { return };
        let (node, state) = (instance.node, instance.state);
        let nitro = self.model.instance_type(&instance.instance_type).nitro;
        let removal = match state {
            // The detach waits for the shutdown. `set_instance_state` schedules it again afterwards.
            InstanceState::Stopping | InstanceState::ShuttingDown if !forced => return,
            _ if !state.is_powered() => Removal::PowerOff,
            // Nitro removes an NVMe disk without waiting for the instance to unmount it.
            _ if *forced || nitro => Removal::Forced,
            _ => Removal::Graceful,
        };
        let holds = |effect: &Effect| !forced && matches!(effect, Effect::StuckDetaching | Effect::Busy);
        if let Some(effect) = self.faults.take("DetachVolume", &[volume_id, instance_id, device], holds) {
            let state = if effect == Effect::Busy { AttachmentState::Busy } else { attachment.state };
            return self.update_attachment(volume_id, instance_id, |it| (it.state, it.stuck) = (state, true));
        }
        match self.disks.unplug(volume_id, node, removal) {
            Ok(()) => return self.remove_attachment(volume_id, instance_id),
            Err(error) if error.kind() != io::ErrorKind::ResourceBusy => report(Err(error), volume_id),
            Err(_) if attachment.state == AttachmentState::Busy => {}
            Err(_) => self.update_attachment(volume_id, instance_id, |it| it.state = AttachmentState::Busy),
        }
        self.schedule(RETRY, Event::AttachmentDue { volume_id: volume_id.into(), step: *step });
    }

    fn remove_attachment(&mut self, volume_id: &str, instance_id: &str) {
        self.update_volume(volume_id, |volume| {
            volume.attachments.retain(|attachment| attachment.instance_id != instance_id);
            if volume.attachments.is_empty() {
                volume.state = VolumeState::Available;
            }
        });
        self.update_instance(instance_id, |instance| {
            instance.volume_ids.remove(volume_id);
        });
    }

    /// The attachments that meet a condition, each with its volume's id.
    pub fn attachments(&self, wanted: impl Fn(&Attachment) -> bool) -> Vec<(String, Attachment)> {
        let all =
            self.state.volumes.all().flat_map(|volume| volume.attachments.iter().map(|it| (&volume.id, it)));
        all.filter(|(_, it)| wanted(it)).map(|(id, it)| (id.clone(), it.clone())).collect()
    }

    pub fn release_stuck_attachments(&mut self) {
        for (volume_id, attachment) in self.attachments(|attachment| attachment.stuck) {
            self.schedule_attachment(&volume_id, &attachment.instance_id, Delay::None);
        }
    }

    pub fn set_instance_state(&mut self, id: &str, state: InstanceState) -> Result<(), ApiError> {
        let instance = self.instance(id)?;
        let (node, before) = (instance.node, instance.state);
        if before == InstanceState::Terminated && state != before {
            return Err(ApiError::new(
                "IncorrectInstanceState",
                format!("The instance '{id}' is terminated."),
            ));
        }
        let attachments = self.attachments(|attachment| attachment.instance_id == id);
        let unlisted_at = (state == InstanceState::Terminated).then_some(self.now + HOUR);
        self.update_instance(id, |instance| {
            (instance.state, instance.unlisted_at) = (state, unlisted_at);
            if before == InstanceState::Stopped && state.is_powered() {
                instance.devices_at_start = attachments.iter().map(|(_, it)| it.device.clone()).collect();
            }
        });
        for (volume_id, attachment) in &attachments {
            // A hibernated machine keeps its mounts in its saved memory.
            if matches!(state, InstanceState::Stopped | InstanceState::Terminated) {
                self.disks.unplug(volume_id, node, Removal::PowerOff)?;
                self.update_attachment(volume_id, id, |attachment| attachment.plugged = false);
            }
            match attachment.state {
                _ if state == InstanceState::Terminated => self.remove_attachment(volume_id, id),
                AttachmentState::Attached if !attachment.plugged => self.plug(volume_id, attachment)?,
                AttachmentState::Detaching | AttachmentState::Busy if !attachment.stuck => {
                    self.schedule_attachment(volume_id, id, self.model.timing.detach);
                }
                _ => {}
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sandbox::disks::{Content, Disks};
    use crate::sandbox::world::State;
    use crate::sandbox::{Model, Modification, NewVolume, Region};

    /// Each disk holds this many GiB.
    struct Holding(u64);

    impl Disks for Holding {
        fn create(&mut self, _: &str, _: u32, _: Content) -> io::Result<()> {
            Ok(())
        }

        fn delete(&mut self, _: &str) -> io::Result<()> {
            Ok(())
        }

        fn data_bytes(&self, _: &str) -> u64 {
            self.0 << 30
        }
    }

    #[tokio::test(start_paused = true)]
    async fn optimizing_lasts_in_proportion_to_the_data() {
        for (gib, minutes) in [(0, 3), (512, 180), (1024, 360)] {
            let mut model = Model::instant();
            model.timing.optimize = Delay::Fixed(Duration::from_mins(3));
            let region = Region::assemble(model, 1, State::default(), Box::new(Holding(gib)), None);
            let id = region.add_volume(NewVolume::in_zone("us-east-1a")).unwrap();
            let (settings, started_at) = (region.volume(&id).unwrap().settings, region.now());
            let (state, original) = (ModificationState::Modifying, settings.clone());
            let begun = Modification { state, original, target: settings, started_at, ended_at: None };
            region.edit_volume(&id, |volume| volume.modifications.push(begun)).unwrap();
            region.with(|world| world.schedule(Delay::None, Event::Modified(id.clone())));
            tokio::time::sleep(Duration::from_hours(24)).await;
            let ended_at = region.volume(&id).unwrap().modifications[0].ended_at.unwrap();
            assert_eq!((ended_at - started_at + 500) / 60_000, minutes);
        }
    }
}
