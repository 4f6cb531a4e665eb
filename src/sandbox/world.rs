//! All the state that a region's lock protects.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::REGION;
use super::api::ApiError;
use super::calls::CallLog;
use super::copies::SnapshotCopy;
use super::disks::Disks;
use super::faults::Faults;
use super::hazards::{Hazards, Lateness};
use super::history::Table;
use super::model::{Delay, Model};
use super::resources::{Instance, Millis, Snapshot, SnapshotState, Volume, VolumeState};
use super::throttle::Buckets;
use super::transitions::Event;

pub const HOUR: Millis = 3_600_000;

/// The part of a region that is saved in `state.json`.
#[derive(Default, Serialize, Deserialize)]
pub struct State {
    pub volumes: Table<Volume>,
    pub snapshots: Table<Snapshot>,
    pub instances: Table<Instance>,
    /// The uses of each client token. A token has several only with `OtherZoneToken::SecondVolume`.
    pub tokens: BTreeMap<String, Vec<TokenUse>>,
    pub events: BTreeSet<(Millis, u64, Event)>,
    /// The ids of the Spot instances.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub spot_instances: BTreeSet<String>,
    /// The snapshots that were copied into this region, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub copies: Vec<SnapshotCopy>,
    /// The events that are overdue because their zone is lost.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub held: Vec<Event>,
    sequence: u64,
}

#[derive(Serialize, Deserialize)]
pub struct TokenUse {
    pub volume_id: String,
    pub zone: String,
    /// A hash of the other parameters, which must be the same when the token is used again.
    pub parameters: String,
    pub at: Millis,
}

impl State {
    fn revision(&self) -> u64 {
        self.volumes.writes() + self.snapshots.writes() + self.instances.writes() + self.sequence
    }

    pub fn next_in_sequence(&mut self) -> u64 {
        self.sequence += 1;
        self.sequence
    }
}

pub struct World {
    pub name: &'static str,
    /// The other region, if there are two. [`World::turn_to`] exchanges them.
    pub other: Option<Box<World>>,
    pub seed: u64,
    pub state: State,
    pub model: Model,
    pub now: Millis,
    pub rng: fastrand::Rng,
    /// The disks of both regions. Those of `other` are not used.
    pub disks: Box<dyn Disks>,
    pub faults: Faults,
    pub hazards: Hazards,
    pub lateness: Lateness,
    pub buckets: Buckets,
    pub calls: CallLog,
    /// The total time chosen for all creates, attaches and detaches.
    pub transition_time: Duration,
}

pub fn millis(duration: Duration) -> Millis {
    // The cap is far longer than any run, and small enough to add to a timestamp without overflow.
    duration.as_millis().min(1 << 50) as Millis
}

impl World {
    pub fn new(model: Model, seed: u64, state: State, disks: Box<dyn Disks>, now: Millis) -> Self {
        Self {
            name: REGION,
            other: None,
            seed,
            state,
            model,
            now,
            rng: fastrand::Rng::with_seed(seed),
            disks,
            faults: Faults::default(),
            hazards: Hazards::default(),
            lateness: Lateness::default(),
            buckets: Buckets::default(),
            calls: CallLog::default(),
            transition_time: Duration::ZERO,
        }
    }

    /// Applies the events that are due by `now` in either region, in order, each with the clock set to its own
    /// time. Afterwards `self` may be either region.
    pub fn advance(&mut self, now: Millis) {
        while let Some((_, region)) = self.next_event().filter(|(due, _)| *due <= now) {
            self.turn_to(region);
            let Some((due, _, event)) = self.state.events.pop_first() else { break };
            self.now = self.now.max(due);
            self.happen(event);
        }
        self.now = self.now.max(now);
        if let Some(other) = &mut self.other {
            other.now = self.now;
        }
    }

    /// When the next event is due, and in which region.
    pub fn next_event(&self) -> Option<(Millis, &'static str)> {
        self.both().filter_map(|world| Some((world.state.events.first()?.0, world.name))).min()
    }

    /// Changes whenever either region has something new to save.
    pub fn revision(&self) -> u64 {
        self.both().map(|world| world.state.revision()).sum()
    }

    pub fn schedule(&mut self, delay: Delay, event: Event) -> Duration {
        let delay = delay.draw(&mut self.rng);
        let order = self.state.next_in_sequence();
        self.state.events.insert((self.now + millis(delay), order, event));
        delay
    }

    pub fn new_id(&mut self, prefix: &str) -> String {
        // The sequence number keeps a restart with the same seed from repeating an id.
        format!("{prefix}-0{:016x}", self.rng.u64(..) ^ self.state.next_in_sequence())
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        probability > 0.0 && self.rng.f64() < probability
    }

    pub fn volume(&self, id: &str) -> Result<&Volume, ApiError> {
        let volume = self.state.volumes.get(id).filter(|volume| volume.state != VolumeState::Deleted);
        volume.ok_or_else(|| ApiError::not_found("vol", id))
    }

    pub fn snapshot(&self, id: &str) -> Result<&Snapshot, ApiError> {
        let snapshot =
            self.state.snapshots.get(id).filter(|snapshot| snapshot.state != SnapshotState::Deleted);
        snapshot.ok_or_else(|| ApiError::not_found("snap", id))
    }

    pub fn instance(&self, id: &str) -> Result<&Instance, ApiError> {
        let listed = |instance: &&Instance| instance.unlisted_at.is_none_or(|at| self.now < at);
        self.state.instances.get(id).filter(listed).ok_or_else(|| ApiError::not_found("i", id))
    }

    pub fn update_volume(&mut self, id: &str, change: impl FnOnce(&mut Volume)) {
        self.state.volumes.update(id, self.now, change);
    }

    pub fn update_snapshot(&mut self, id: &str, change: impl FnOnce(&mut Snapshot)) {
        self.state.snapshots.update(id, self.now, change);
    }

    pub fn update_instance(&mut self, id: &str, change: impl FnOnce(&mut Instance)) {
        self.state.instances.update(id, self.now, change);
    }
}
