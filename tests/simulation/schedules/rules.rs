//! What a workload's sets come to once nothing goes wrong any more.

use std::collections::BTreeSet;

use zonal_csi::sandbox::{Millis, SnapshotState};

use super::{ledger::Book, sets::Set};

#[derive(Clone, Copy, Debug)]
pub struct Keep {
    pub last: usize,
    pub hourly: usize,
}

impl Keep {
    /// `history` has the newest first.
    fn of<'a>(self, history: impl Iterator<Item = &'a Set> + Clone) -> BTreeSet<&'a str> {
        let mut hours = BTreeSet::new();
        let hourly = history.clone().filter(|set| hours.insert(set.taken / 3_600_000)).take(self.hourly);
        hourly.chain(history.take(self.last)).map(|set| set.id.as_str()).collect()
    }

    /// Says how a region's sets of a workload differ from what the rules keep, with a newest one from after `since`.
    pub fn check(self, book: &Book, origin: &str, claims: &[String], since: Millis) -> Result<(), String> {
        let mut all = Vec::from_iter(book.sets.values().filter(|it| it.origin == origin && it.is_scheduled));
        // Two stewards can take sets in the same millisecond. The one with the higher id then counts as the newer.
        all.sort_by_key(|set| std::cmp::Reverse((set.taken, &set.id)));
        let all = || all.iter().copied();
        let good = all().filter(|set| set.covers(claims) && book.once_complete.contains(&set.id));
        if good.clone().next().is_none_or(|newest| newest.taken < since) {
            return Err("it has no new set".into());
        }
        if let Some(id) = self.of(good).into_iter().find(|id| !book.sets[*id].is_complete()) {
            panic!("{id} of {claims:?} was deleted, which {self:?} keeps");
        }
        let mut kept = BTreeSet::new();
        for wanted in claims.chunks(1).chain([claims]) {
            let left = all().filter(|set| set.covers(wanted) && !set.pieces.is_empty());
            kept.extend(self.of(left.clone().filter(|set| set.is_complete())));
            // One that lacks a snapshot stays for as long as it would if it were complete.
            let unfailed = self.of(left.filter(|set| !set.has(SnapshotState::Error)));
            kept.extend(unfailed.into_iter().filter(|id| !book.sets[*id].is_complete()));
        }
        let is_own = |set: &&Set| !set.pieces.is_empty() && set.members.keys().all(|it| claims.contains(it));
        let leaked = all().filter(is_own).find(|set| !kept.contains(&*set.id));
        leaked.map_or(Ok(()), |set| Err(format!("no rule keeps {set:?}")))
    }
}
