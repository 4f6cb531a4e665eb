//! Puts the snapshots of a listing together into sets.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use super::{Manifest, Member};
use crate::model::{Map, Snapshot, SnapshotId, SnapshotState, VolumeId, tags};

/// The snapshots that one call took, or their copies in another region.
#[derive(Clone, Debug)]
pub(crate) struct Set {
    pub id: String,
    /// The moment that it shows, by EC2's clock.
    pub taken: Timestamp,
    pub manifest: Manifest,
    /// The region that it was copied from.
    pub copied_from: Option<String>,
    pub pieces: Vec<Piece>,
    /// The tags of one of its snapshots.
    pub tags: Map,
}

#[derive(Clone, Debug)]
pub(crate) struct Piece {
    pub id: SnapshotId,
    /// This is no member's if the instance gained a volume just before the call.
    pub volume: VolumeId,
    pub state: SnapshotState,
    pub state_message: Option<String>,
    pub gib: u32,
    taken: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum State {
    Complete,
    Pending,
    /// A snapshot has ended in an error.
    Failed,
    /// The listing has no snapshot of a member.
    Incomplete,
}

impl Set {
    /// Adds a snapshot to its set. It leaves out any whose tags cannot be read, so nothing deletes those.
    pub fn collect(sets: &mut BTreeMap<String, Self>, snapshot: Snapshot) {
        let Some(id) = snapshot.tags.get(tags::SET).cloned() else { return };
        let Some((piece, copied_from)) = Piece::of(&snapshot) else { return };
        match sets.get_mut(&id) {
            Some(set) if set.pieces.iter().any(|other| other.id == piece.id) => {}
            Some(set) => set.pieces.push(piece),
            None => {
                let Some(manifest) = Manifest::read(&snapshot.tags) else { return };
                let (taken, tags) = (piece.taken, snapshot.tags);
                sets.insert(id.clone(), Self { id, taken, manifest, copied_from, pieces: vec![piece], tags });
            }
        }
    }

    /// Returns the collected sets, with the newest first.
    pub fn sorted(sets: BTreeMap<String, Self>) -> Vec<Self> {
        let mut sets: Vec<_> = sets.into_values().filter_map(Self::without_strangers).collect();
        sets.sort_by(|a, b| (b.taken, &b.id).cmp(&(a.taken, &a.id)));
        sets
    }

    /// Anybody can copy a snapshot with its tags, or give those to a new one. Such a snapshot began later than the
    /// set did, and must be neither restored with it nor deleted with it.
    fn without_strangers(mut self) -> Option<Self> {
        let is_of_a_member =
            |piece: &&Piece| self.manifest.members.iter().any(|it| it.volume == piece.volume);
        let began = self.pieces.iter().filter(is_of_a_member).map(|piece| piece.taken).min();
        // A set of which only a snapshot of another volume is left still has to be cleaned up.
        let is_real = |piece: &&Piece| piece.volume.as_str() != COPIED_VOLUME;
        self.taken = began.or(self.pieces.iter().filter(is_real).map(|piece| piece.taken).min())?;
        self.pieces.retain(|piece| piece.taken.duration_since(self.taken).as_secs().abs() < ONE_CALL_SECONDS);
        Some(self)
    }

    pub fn claims(&self) -> impl Iterator<Item = &str> {
        self.manifest.members.iter().map(|member| member.claim.as_str())
    }

    pub fn member(&self, claim: &str) -> Option<&Member> {
        self.manifest.members.iter().find(|member| member.claim == claim)
    }

    pub fn covers(&self, claims: &[String]) -> bool {
        claims.iter().all(|claim| self.member(claim).is_some())
    }

    /// Returns a member's best snapshot. It has several only if a copy was made twice.
    pub fn piece(&self, member: &Member) -> Option<&Piece> {
        let own = self.pieces.iter().filter(|piece| piece.volume == member.volume);
        own.min_by_key(|piece| (piece.state != SnapshotState::Completed, piece.state == SnapshotState::Error))
    }

    pub fn state(&self) -> State {
        let states = || self.manifest.members.iter().map(|member| self.piece(member).map(|it| it.state));
        if states().any(|state| state == Some(SnapshotState::Error)) {
            State::Failed
        } else if states().any(|state| state.is_none()) {
            State::Incomplete
        } else if states().all(|state| state == Some(SnapshotState::Completed)) {
            State::Complete
        } else {
            State::Pending
        }
    }

    pub fn is_complete(&self) -> bool {
        self.state() == State::Complete
    }

    pub fn pending(&self) -> impl Iterator<Item = &SnapshotId> {
        self.pieces.iter().filter(|piece| piece.state == SnapshotState::Pending).map(|piece| &piece.id)
    }

    /// Returns the tags for the copy of one of its snapshots, whose own volume and start time will mean nothing.
    pub fn tags_of_copy(&self, piece: &Piece, region: &str) -> Map {
        let mut tags = self.tags.clone();
        tags.retain(|key, _| !key.starts_with("aws:"));
        tags.insert(tags::SET_COPY_OF.to_owned(), format!("{region}/{}/{}", piece.volume, piece.id));
        tags.insert(tags::SET_TAKEN.to_owned(), self.taken.to_string());
        tags
    }
}

/// What EC2 gives as the volume of any copied snapshot.
const COPIED_VOLUME: &str = "vol-ffffffff";
/// The snapshots of one call begin within this long of each other, and a volume's next one no sooner than 15 s after.
const ONE_CALL_SECONDS: i64 = 5;

impl Piece {
    /// Also returns the region that it was copied from.
    fn of(snapshot: &Snapshot) -> Option<(Self, Option<String>)> {
        let (volume, taken, region) = match snapshot.tags.get(tags::SET_COPY_OF) {
            Some(source) => {
                let mut parts = source.split('/');
                let region = parts.next()?.to_owned();
                (parts.next()?.parse().ok()?, snapshot.tags.get(tags::SET_TAKEN)?.parse().ok()?, Some(region))
            }
            None => (snapshot.volume.clone()?, snapshot.started, None),
        };
        let Snapshot { id, state, state_message, size_gib, .. } = snapshot;
        let state_message = state_message.clone();
        Some((Self { id: id.clone(), volume, state: *state, state_message, gib: *size_gib, taken }, region))
    }
}
