//! Finds the sources that moves have left behind, and decides which of them may be deleted.

use std::{collections::BTreeSet, time::Duration};

use futures::future::try_join_all;
use jiff::Timestamp;
use serde::Serialize;

use crate::{
    ec2::Ec2,
    model::{Error, MoveState, Result, Volume, VolumeId, Zone, listed, tags},
    orchestrator::usage::Registration,
};

/// Ends a chain of copies whose tags lead in a circle.
const LONGEST_CHAIN: usize = 100;

pub(crate) struct Pruning<'a> {
    pub ec2: &'a Ec2,
    /// If this is not empty, only these sources count.
    pub named: &'a [VolumeId],
    pub older_than: Duration,
}

#[derive(Debug, Serialize)]
pub(crate) struct Source {
    pub id: VolumeId,
    pub zone: Zone,
    pub size_gib: u32,
    #[serde(rename = "type")]
    pub volume_type: String,
    /// The volume that has its data now, after any number of moves.
    pub copy: Option<VolumeId>,
    /// The claim of that copy.
    pub claim: Option<String>,
    /// When the volume that took its place was created.
    pub moved_at: Option<Timestamp>,
    /// `None` if it may be deleted.
    pub kept_because: Option<String>,
}

impl Pruning<'_> {
    /// Returns the oldest first, so that no source is deleted before one that leads to it. Without
    /// `registrations`, it goes by EC2 alone.
    pub async fn sources(&self, registrations: Option<&[Registration]>) -> Result<Vec<Source>> {
        let mut sources = self.ec2.list_volumes(Some(("tag-key", tags::MOVED_TO))).await?.value;
        sources.retain(|source| !source.is_deleted());
        if let Some(other) = self.named.iter().find(|id| sources.iter().all(|source| source.id != **id)) {
            return Err(Error::invalid(format!("{other} is not the source of a move, or does not exist")));
        }
        sources.sort_by_key(|source| source.created);
        let snapshots = self.ec2.list_snapshots(Some(("tag-key", tags::MOVE_HELPER))).await?.value;
        let unfinished: BTreeSet<_> = snapshots.into_iter().filter_map(|snapshot| snapshot.volume).collect();
        let chains = try_join_all(sources.iter().map(|source| self.copies(source))).await?;
        let describe = |(source, copies): (&Volume, Vec<Volume>)| {
            let last = copies.last().filter(|copy| MoveState::of(copy).moved_to.is_none());
            let claim_of = |copy: &Volume| {
                registrations?.iter().find_map(|it| it.claim.as_ref().filter(|_| it.volume == copy.id))
            };
            let case = Case {
                source,
                copies: &copies,
                registrations,
                has_snapshots: unfinished.contains(&source.id),
                is_named: self.named.contains(&source.id),
                is_old: self.ec2.least_age(copies.first().map(|copy| copy.created)).unwrap_or_default()
                    >= self.older_than,
            };
            Source {
                id: source.id.clone(),
                zone: source.location.zone.clone(),
                size_gib: source.shape.size_gib,
                volume_type: source.shape.volume_type.as_str().to_owned(),
                copy: last.map(|copy| copy.id.clone()),
                claim: last.and_then(claim_of).map(ToString::to_string),
                // An undo gives a name back to a volume that is older.
                moved_at: copies
                    .first()
                    .map(|copy| copy.created)
                    .filter(|made| !MoveState::of(source).is_replaced() || *made > source.created),
                kept_because: case.reason_to_keep(),
            }
        };
        let mut all: Vec<_> = sources.iter().zip(chains.clone()).map(describe).collect();
        let is_chosen = |source: &Source| self.named.is_empty() || self.named.contains(&source.id);
        // The tags of the sources in between are all that leads from an earlier source to the live copy.
        for (index, chain) in chains.iter().enumerate() {
            let earlier = &all[index];
            if earlier.copy.is_some() && (earlier.kept_because.is_some() || !is_chosen(earlier)) {
                let reason =
                    format!("the earlier source {} needs it to find its copy; delete that first", earlier.id);
                for later in all.iter_mut().filter(|later| chain.iter().any(|copy| copy.id == later.id)) {
                    later.kept_because.get_or_insert_with(|| reason.clone());
                }
            }
        }
        all.retain(is_chosen);
        Ok(all)
    }

    /// The source's copy, that copy's copy and so on, as far as they exist.
    async fn copies(&self, source: &Volume) -> Result<Vec<Volume>> {
        let mut copies = Vec::<Volume>::new();
        while let Ok(Some(next)) = MoveState::of(copies.last().unwrap_or(source)).swapped_for()
            && copies.len() < LONGEST_CHAIN
            && let Some(copy) = self.ec2.volume(&next).await?.value.filter(|copy| !copy.is_deleted())
        {
            copies.push(copy);
        }
        Ok(copies)
    }
}

struct Case<'a> {
    source: &'a Volume,
    copies: &'a [Volume],
    registrations: Option<&'a [Registration]>,
    has_snapshots: bool,
    is_named: bool,
    is_old: bool,
}

impl Case<'_> {
    fn reason_to_keep(&self) -> Option<String> {
        let (source, state) = (self.source, MoveState::of(self.source));
        let is_alive = |copy: &&Volume| copy.is_ready() && MoveState::of(copy).moved_to.is_none();
        let Some((first, last)) = self.copies.first().zip(self.copies.last().filter(is_alive)) else {
            return Some("its copy is gone, so it may be all that is left of the data".to_owned());
        };
        let is_bound = |volume: &Volume| {
            Some(self.registrations?.iter().any(|it| it.volume == volume.id && !it.is_released))
        };
        let is_unfinished = self.has_snapshots
            || state.is_moving()
            || state.locks().next().is_some()
            || MoveState::of(first).unfinished_copy_of.is_some();
        let reason = if !source.attachments.is_empty() {
            return Some(format!(
                "it is attached to {}",
                listed(source.attachments.iter().map(|it| &it.instance))
            ));
        } else if is_bound(source) == Some(true) {
            "the orchestrator still uses it"
        } else if is_unfinished {
            "its move is unfinished"
        } else if !self.is_old {
            "it was moved too recently"
        } else if self.is_named {
            return None;
        } else if state.is_replaced() {
            "a restore replaced it, so it has writes that no other volume has; name it to delete it"
        } else if MoveState::of(first).moved_from != Some(source.id.as_str()) {
            // Only a move is known to have copied every write.
            "what replaced it is not a move's copy; name it to delete it"
        } else if is_bound(last) == Some(false) {
            "this cluster has no claim for its copy; name it to delete it"
        } else {
            return None;
        };
        Some(reason.to_owned())
    }
}
