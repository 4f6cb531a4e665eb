//! Behaviour that AWS documents or its users report, but that EC2 shows only rarely.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::api::ApiError;
use super::model::Delay;
use super::region::Region;
use super::resources::InstanceState;
use super::world::World;

/// All of these are off by default. They last until they are changed, even if the faults are cleared.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Hazards {
    /// The model's read lag is drawn for each row of a reply, and not once for the reply.
    pub row_lag: bool,
    /// For this long after a volume or snapshot is made, a write that names it answers "not found", even if a
    /// read has shown it.
    pub new_ids_unknown_for: Duration,
    /// A Describe call that filters by tag takes this much longer. Its rows date from when it arrived.
    pub search_time: Duration,
    /// The names of the zones that are down. Writes to their volumes and instances fail, and so does a
    /// DescribeInstances that names one of their instances or names none at all.
    pub zones_down: BTreeSet<String>,
    /// KMS keys whose policy lacks `kms:ReEncrypt*`. A restore under one is accepted, and then disappears.
    pub keys_without_re_encrypt: BTreeSet<String>,
    /// LockSnapshot is refused with `IncorrectState` until the snapshot is complete.
    pub refuse_locks_while_pending: bool,
    /// The zones that are lost, by name. No call works that names one, or one of its volumes or instances, or
    /// whose reply would include one. Pending snapshots of its volumes stay pending. Reads of snapshots and
    /// of zones work.
    pub zones_lost: BTreeMap<String, Outage>,
    /// No call to the region works, and neither does a copy of one of its snapshots.
    pub region_lost: Option<Outage>,
}

/// What happens to a call that needs a lost zone or region. Either way it has no effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outage {
    /// It fails with `Unavailable`.
    Fails,
    /// It gets no reply. Its connection breaks when the outage ends.
    Hangs,
}

/// The faults that a [`Fault`](super::Fault) cannot express. They are cleared with the others.
#[derive(Default)]
pub(super) struct Lateness {
    /// Each entry delays one write whose action matches its pattern.
    pub writes: Vec<(String, Duration)>,
    /// The age of the rows that have these ids.
    pub rows: BTreeMap<String, Duration>,
}

impl Lateness {
    /// Returns the oldest delay that is waiting for a write of this action, and uses it up.
    pub fn take_write(&mut self, action: &str) -> Option<Duration> {
        let index =
            self.writes.iter().position(|(pattern, _)| super::api::matches_pattern(pattern, action))?;
        Some(self.writes.remove(index).1)
    }
}

impl World {
    /// Lets the events that a lost zone held up happen, unless it is still lost.
    pub fn release_held_events(&mut self) {
        for event in std::mem::take(&mut self.state.held) {
            self.schedule(Delay::None, event);
        }
    }
}

impl Region {
    /// Changes the hazards from now on.
    pub fn hazards(&self, change: impl FnOnce(&mut Hazards)) {
        self.with(|world| {
            let before = world.hazards.clone();
            change(&mut world.hazards);
            let Hazards { zones_lost, region_lost, .. } = &world.hazards;
            if before.zones_lost.keys().any(|zone| !zones_lost.contains_key(zone))
                || (before.region_lost.is_some() && region_lost.is_none())
            {
                world.release_held_events();
                self.outage_ended().notify_waiters();
            }
        });
    }

    /// Adds a zone to [`Hazards::zones_lost`].
    pub fn lose_zone(&self, zone: &str, outage: Outage) {
        self.hazards(|hazards| hazards.zones_lost.extend([(zone.into(), outage)]));
    }

    /// Sets [`Hazards::region_lost`].
    pub fn lose_region(&self, outage: Outage) {
        self.hazards(|hazards| hazards.region_lost = Some(outage));
    }

    /// Brings back this region and its lost zones.
    pub fn end_outages(&self) {
        self.hazards(|hazards| (hazards.zones_lost, hazards.region_lost) = Default::default());
    }

    /// Breaks the connection of the next write of this action at once. The write lands `by` after it was
    /// sent, and is checked against the state at that time. In `action`, `*` is a wildcard.
    ///
    /// Clearing the faults cancels this only if the write has not been sent yet.
    pub fn delay_write(&self, action: &str, by: Duration) {
        self.with(|world| world.lateness.writes.push((action.into(), by)));
    }

    /// Until the faults are cleared, every read shows this volume, snapshot or instance as it was `age` ago.
    /// The other rows are not affected.
    pub fn stale_row(&self, id: &str, age: Duration) {
        self.with(|world| world.lateness.rows.insert(id.into(), age));
    }

    /// Makes this a Spot instance, and interrupts it by hibernating it. Nothing in EC2's description tells
    /// that from an interruption that stopped it.
    pub fn hibernate_spot(&self, instance_id: &str) -> Result<(), ApiError> {
        self.with(|world| {
            world.set_instance_state(instance_id, InstanceState::Hibernated)?;
            world.state.spot_instances.insert(instance_id.into());
            Ok(())
        })
    }
}
