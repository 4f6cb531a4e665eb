//! Tracks the writes that may still take effect, although nobody is waiting for their replies.
//!
//! These are this process's own calls with an unknown outcome, and whatever another controller sent just
//! before this one took over. Each holds up only the call that it could undo.

use std::{sync::OnceLock, time::Duration};

use tokio::time::Instant;

use super::{Controller, memory::Recent};
use crate::{
    ec2::timing::TO_SEND_ATTACH,
    model::{InstanceId, Result, VolumeId, parameters::Attributes},
};

/// This is longer than the sidecars' longest gap between retries.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(900);

pub(super) struct LateWrites {
    /// `--max-write-delay`.
    pub delay: Duration,
    started: Instant,
    /// When the first publish or unpublish came. A standby runs for a long time before that.
    took_over: OnceLock<Instant>,
    by_attachment: Recent<(VolumeId, InstanceId), Until>,
    failovers: Recent<VolumeId, Instant>,
    /// No earlier controller can have been asked about the volumes that this process has created.
    created: Recent<VolumeId, ()>,
    /// When the first change of performance came. Another sidecar sends those, under a lease of its own.
    took_over_changes: OnceLock<Instant>,
    first_changes: Recent<VolumeId, Attributes>,
}

/// The moments until which each kind of write may take effect.
#[derive(Clone, Copy, Default)]
struct Until {
    own_attach: Option<Instant>,
    others_attach: Option<Instant>,
    own_detach: Option<Instant>,
    others_detach: Option<Instant>,
}

/// A volume and an instance, whether or not they are attached.
pub(super) struct Pair<'a> {
    writes: &'a LateWrites,
    key: (VolumeId, InstanceId),
}

impl LateWrites {
    pub fn new(delay: Duration, started: Instant) -> Self {
        let lifetime = FORGOTTEN_AFTER.saturating_add(delay);
        Self {
            delay,
            started,
            took_over: OnceLock::new(),
            by_attachment: Recent::new(lifetime, 10_000),
            failovers: Recent::new(delay, 10_000),
            created: Recent::new(lifetime, 10_000),
            took_over_changes: OnceLock::new(),
            first_changes: Recent::new(lifetime, 10_000),
        }
    }

    pub fn of(&self, volume: &VolumeId, instance: &InstanceId) -> Pair<'_> {
        Pair { writes: self, key: (volume.clone(), instance.clone()) }
    }

    pub fn record_create(&self, volume: &VolumeId) {
        if self.took_over.get().is_none_or(|moment| moment.elapsed() < self.delay) {
            self.created.set(volume.clone(), ());
        }
    }

    pub fn record_unknown_failover(&self, volume: &VolumeId) {
        self.failovers.set(volume.clone(), self.if_sent_now());
    }

    /// A volume's first change may be the retry of one for which the previous controller sent ModifyVolume.
    /// Returns until when that call could undo `change`.
    pub fn record_change(&self, volume: &VolumeId, change: &Attributes, arrived: Instant) -> Option<Instant> {
        let end = self.predecessors_change_until(arrived)?;
        match self.first_changes.get(volume) {
            Some(first) if first != *change => return Some(end),
            Some(_) => {}
            None => self.first_changes.set(volume.clone(), change.clone()),
        }
        self.before_start_until(volume).filter(|end| *end > arrived)
    }

    /// Returns until when the previous controller's ModifyVolume may take effect, if that is after `arrived`.
    pub fn predecessors_change_until(&self, arrived: Instant) -> Option<Instant> {
        Some(*self.took_over_changes.get_or_init(Instant::now) + self.delay).filter(|end| *end > arrived)
    }

    /// Returns until when the volume may be attached to any instance at all.
    pub fn any_attach_until(&self, volume: &VolumeId) -> Option<Instant> {
        let records = self.by_attachment.all().into_iter().filter(|((id, _), _)| id == volume);
        let ends = records.map(|(_, until)| until.own_attach.max(until.others_attach));
        ends.fold(self.predecessor_until(volume), Option::max)
    }

    fn predecessor_until(&self, volume: &VolumeId) -> Option<Instant> {
        let end = *self.took_over.get_or_init(Instant::now) + self.delay;
        (end > Instant::now() && self.created.get(volume).is_none()).then_some(end)
    }

    /// Returns until when a write from before this process started may take effect. A process that has just
    /// restarted may well do so again, and the next one could not tell which volumes that write concerns.
    fn before_start_until(&self, volume: &VolumeId) -> Option<Instant> {
        self.created.get(volume).is_none().then_some(self.started + self.delay)
    }

    fn if_sent_now(&self) -> Instant {
        Instant::now() + self.delay
    }
}

impl Pair<'_> {
    /// A publish may be the retry of one for which the previous controller sent AttachVolume. If the volume
    /// `is_attached` already, that controller may also have been asked to detach it.
    pub fn record_publish(&self, is_attached: bool) {
        let predecessor = self.writes.predecessor_until(&self.key.0);
        self.update(|until, is_first| {
            if is_first {
                until.others_attach = predecessor;
                until.others_detach = predecessor.filter(|_| is_attached);
            }
        });
    }

    /// An unpublish may be the retry of one for which the previous controller sent DetachVolume. If this
    /// process saw no publish before it, then another did, perhaps a moment ago.
    pub fn record_unpublish(&self) {
        let predecessor = self.writes.predecessor_until(&self.key.0);
        self.update(|until, is_first| {
            until.others_detach = predecessor;
            if is_first {
                until.others_attach = Some(self.writes.if_sent_now());
            }
        });
    }

    /// Every read has shown the attachment for this long, and a controller sends AttachVolume only on a read
    /// that does not. Nothing enforces [`TO_SEND_ATTACH`], so a wait is never merely shortened on its account.
    pub fn record_shown_attached(&self, shown_for: Duration) {
        let Some(over_for) = shown_for.checked_sub(self.writes.delay + TO_SEND_ATTACH) else { return };
        // The end is kept although it is past, because it may be later than the start of the detach.
        let end = Instant::now().checked_sub(over_for);
        self.update(|until, _| until.others_attach = until.others_attach.min(end));
    }

    pub fn record_unknown_attach(&self) {
        self.update(|until, _| until.own_attach = Some(self.writes.if_sent_now()));
    }

    pub fn record_unknown_detach(&self) {
        self.update(|until, _| until.own_detach = Some(self.writes.if_sent_now()));
    }

    /// Returns until when a late write could undo an unpublish.
    pub fn may_attach_until(&self) -> Option<Instant> {
        self.writes.by_attachment.get(&self.key).and_then(|until| until.own_attach.max(until.others_attach))
    }

    /// Returns until when a late write could undo a publish.
    pub fn may_detach_until(&self) -> Option<Instant> {
        let others = self.writes.by_attachment.get(&self.key).and_then(|until| until.others_detach);
        others.max(self.own_detach_until()).max(self.writes.failovers.get(&self.key.0))
    }

    /// Returns until when a DetachVolume may take effect that the next controller would not expect.
    pub fn unexpected_detach_until(&self) -> Option<Instant> {
        self.own_detach_until().max(self.writes.before_start_until(&self.key.0))
    }

    fn own_detach_until(&self) -> Option<Instant> {
        self.writes.by_attachment.get(&self.key).and_then(|until| until.own_detach)
    }

    /// The volume's lock keeps two updates apart.
    fn update(&self, change: impl FnOnce(&mut Until, bool)) {
        let earlier = self.writes.by_attachment.get(&self.key);
        let mut until = earlier.unwrap_or_default();
        change(&mut until, earlier.is_none());
        self.writes.by_attachment.set(self.key.clone(), until);
    }
}

impl Controller {
    /// Waits until `end`, after which the late `write` can no longer take effect.
    pub(super) async fn outlast(&self, write: &str, end: Instant) -> Result<()> {
        while let Some(left) = end.checked_duration_since(Instant::now()).filter(|left| !left.is_zero()) {
            self.ec2.note(format!(
                "{write} that got no reply, here or in another controller, may take effect for {}s more (see \
                 --max-write-delay); retry",
                left.as_secs() + 1
            ));
            self.ec2.sleep(left.min(Duration::from_secs(1))).await?;
        }
        Ok(())
    }
}
