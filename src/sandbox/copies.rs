//! Copies of snapshots, from their start to their end.

use serde::{Deserialize, Serialize};

use super::region::Region;
use super::resources::SnapshotState;
use super::transitions::Event;
use super::world::World;

/// What the sandbox knows of a snapshot that CopySnapshot made, and EC2's API does not show.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SnapshotCopy {
    /// The id of the new snapshot.
    pub id: String,
    pub source_region: String,
    pub source_snapshot_id: String,
    /// The volume that the data first came from.
    pub source_volume_id: String,
    /// Whether the volume's latest completed copy still existed, under the same key, when this one's turn
    /// came. It is false until then.
    pub incremental: bool,
    /// Whether it has completed, even if it has been deleted since.
    pub completed: bool,
    pub(super) fails: bool,
}

impl Region {
    /// Returns the copies that were made into this region, oldest first, including failed and deleted ones.
    pub fn snapshot_copies(&self) -> Vec<SnapshotCopy> {
        self.with(|world| world.state.copies.clone())
    }
}

impl World {
    /// The copies that are running or waiting, oldest first.
    pub fn pending_copies(&self) -> impl Iterator<Item = &SnapshotCopy> {
        let is_pending = |id| self.snapshot(id).is_ok_and(|it| it.state == SnapshotState::Pending);
        self.state.copies.iter().filter(move |copy| !copy.completed && is_pending(&copy.id))
    }

    pub fn copy(&self, id: &str) -> Option<&SnapshotCopy> {
        self.state.copies.iter().rfind(|copy| copy.id == id)
    }

    /// The copies of one volume run one at a time.
    pub fn queue_copy(&mut self, copy: SnapshotCopy) {
        let volume_id = copy.source_volume_id.clone();
        let must_wait = self.pending_copies().any(|earlier| earlier.source_volume_id == volume_id);
        self.state.copies.push(copy);
        if !must_wait {
            self.run_next_copy(&volume_id);
        }
    }

    fn run_next_copy(&mut self, volume_id: &str) {
        let Some(next) = self.pending_copies().find(|copy| copy.source_volume_id == volume_id) else {
            return;
        };
        let key = |copy: &SnapshotCopy| self.snapshot(&copy.id).ok().map(|snapshot| &snapshot.kms_key);
        let previous = self.state.copies.iter().rfind(|it| it.completed && it.source_volume_id == volume_id);
        let (id, incremental) = (next.id.clone(), previous.is_some_and(|it| key(it) == key(next)));
        self.update_copy(&id, |copy| copy.incremental = incremental);
        self.schedule(self.model.timing.snapshot, Event::CopyEnded(id));
    }

    pub fn end_copy(&mut self, id: &str) {
        let Some(copy) = self.copy(id).cloned() else { return };
        let has_source = self.region(&copy.source_region).is_some_and(|source| {
            source.hazards.region_lost.is_none() && source.snapshot(&copy.source_snapshot_id).is_ok()
        });
        let completed = has_source && !copy.fails;
        self.update_copy(id, |copy| copy.completed = completed);
        self.end_snapshot(id, !completed);
        self.run_next_copy(&copy.source_volume_id);
    }

    fn update_copy(&mut self, id: &str, change: impl FnOnce(&mut SnapshotCopy)) {
        self.state.copies.iter_mut().rfind(|copy| copy.id == id).map(change);
    }
}
