//! Watches both regions' true state, and checks what must hold at every moment.

use std::collections::{BTreeMap, BTreeSet};

use zonal_csi::sandbox::{Millis, Region, Snapshot, SnapshotState};

use super::sets::{Piece, SET, Set};

/// The steward trusts the schedules for two minutes, a deletion is tried for a minute, and may then land late.
const TO_NOTICE: Millis = 210_000;

/// An origin and a claim's name.
type Claim = (String, String);

#[derive(Debug, Default)]
pub struct Ledger {
    /// The claim that each volume has been bound to.
    pub owners: BTreeMap<String, Claim>,
    /// The last time at which a schedule covered each claim, and its cluster had a steward.
    pub covered: BTreeMap<Claim, Millis>,
    /// Whether two stewards have never run at once in one cluster.
    pub has_one_steward: bool,
    /// The first is for the cluster's own region.
    pub books: [Book; 2],
}

#[derive(Debug, Default)]
pub struct Book {
    /// Every set that there has been, with the pieces that are left.
    pub sets: BTreeMap<String, Set>,
    pub once_complete: BTreeSet<String>,
    /// The snapshots at the last look, each with its set if it has one.
    snapshots: BTreeMap<String, Option<String>>,
    /// The last write that each set has.
    moments: BTreeMap<String, String>,
}

impl Ledger {
    pub fn check(&mut self, regions: [&Region; 2]) {
        for (index, region) in regions.into_iter().enumerate() {
            let mut earlier = std::mem::take(&mut self.books[index].snapshots);
            self.books[index].sets.values_mut().for_each(|set| set.pieces.clear());
            for snapshot in region.snapshots().iter().filter(|it| !it.doomed) {
                let id = earlier.remove(&snapshot.id).unwrap_or_else(|| self.admit(index, region, snapshot));
                let book = &mut self.books[index];
                id.iter().for_each(|id| book.sets.get_mut(id).unwrap().pieces.push(Piece::of(snapshot)));
                book.snapshots.insert(snapshot.id.clone(), id);
            }
            let book = &mut self.books[index];
            book.once_complete
                .extend(book.sets.values().filter(|it| it.is_complete()).map(|it| it.id.clone()));
            for (snapshot, set) in earlier {
                self.check_deletion(index, region, &snapshot, set);
            }
            if self.has_one_steward {
                self.books[index].check_nothing_is_copied_twice();
            }
        }
    }

    /// Checks a new snapshot's bytes, and returns its set's id.
    fn admit(&mut self, index: usize, region: &Region, snapshot: &Snapshot) -> Option<String> {
        snapshot.tags.get(SET)?;
        let (set, piece) = (Set::described_by(snapshot).expect("its tags are damaged"), Piece::of(snapshot));
        if let Some((claim, _)) = set.members.iter().find(|(_, volume)| **volume == piece.volume) {
            assert_eq!(self.owners[&piece.volume], (set.origin.clone(), claim.clone()), "{set:?}");
            let last_write = region.content(&snapshot.id).unwrap().pop().unwrap();
            let (volume, moment) = last_write.split_once(' ').unwrap();
            assert_eq!(volume, piece.volume, "{} has another volume's bytes", snapshot.id);
            // A copy has to show the same moment as its source.
            let first = self.books[0].moments.entry(set.id.clone()).or_insert(moment.to_owned());
            assert_eq!(first, moment, "{} mixes two moments in {}", set.id, region.name());
        }
        let known = self.books[index].sets.entry(set.id.clone()).or_insert(set.clone());
        assert_eq!(known.taken, set.taken, "{} has two times", set.id);
        Some(set.id)
    }

    fn check_deletion(&self, index: usize, region: &Region, snapshot: &str, set: Option<String>) {
        let (book, name) = (&self.books[index], region.name());
        let set = set.map(|id| &book.sets[&id]).filter(|set| set.is_scheduled);
        let set = set.unwrap_or_else(|| panic!("{snapshot} was deleted, which no schedule made"));
        let has_lost_its_schedule = |claim: &&String| {
            self.covered[&(set.origin.clone(), (*claim).clone())] + TO_NOTICE <= region.now()
        };
        let unscheduled = Vec::from_iter(set.members.keys().filter(has_lost_its_schedule));
        // A copy that has failed holds no data, and is made again for any claim that still has a schedule.
        let is_mended = unscheduled.len() < set.members.len()
            && region.snapshot_copies().iter().any(|copy| copy.id == snapshot && !copy.completed);
        assert!(
            unscheduled.is_empty() || is_mended,
            "{} was deleted, and {unscheduled:?} have no schedule",
            set.id
        );
        let replaces = |other: &Set| {
            (other.origin == set.origin && other.is_scheduled && other.taken >= set.taken)
                && (other.is_complete() && other.covers(&set.claims()))
        };
        assert!(
            !book.once_complete.contains(&set.id) || book.sets.values().any(replaces),
            "the last good set of {:?} in {name} was deleted: {}",
            set.claims(),
            set.id
        );
    }
}

impl Book {
    fn check_nothing_is_copied_twice(&self) {
        for set in self.sets.values() {
            let good = Vec::from_iter(set.pieces.iter().filter(|it| it.state != SnapshotState::Error));
            let volumes = BTreeSet::from_iter(good.iter().map(|piece| &piece.volume));
            assert_eq!(volumes.len(), good.len(), "a snapshot was copied twice: {set:?}");
        }
    }
}
