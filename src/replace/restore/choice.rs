//! Decides which set claims go back to. Nothing here does I/O.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::Target;
use crate::{
    model::{
        Error, Result, SnapshotId, listed,
        restore::{Record, Replacement, Stage},
        sets::{Member, Platform, Set},
        shell_word, tags,
    },
    orchestrator::{catalog::Stored, workloads::Holding},
};

#[derive(Clone, Debug, Default)]
pub(crate) enum Point {
    #[default]
    Latest,
    /// The newest set that was taken at or before this time.
    At(Timestamp),
    Set(String),
    Snapshot(SnapshotId),
}

impl Point {
    /// A set that is named is wanted whichever cluster took it.
    pub fn is_named(&self) -> bool {
        matches!(self, Self::Set(_) | Self::Snapshot(_))
    }

    pub(super) fn admits(&self, set: &Set) -> bool {
        match self {
            Self::Latest => true,
            // Times are printed without their fractions.
            Self::At(time) => set.taken.as_second() <= time.as_second(),
            Self::Set(id) => set.id == *id,
            Self::Snapshot(id) => set.pieces.iter().any(|piece| piece.id == *id),
        }
    }
}

/// Returns the newest complete set that has all of the target's claims. `sets` have the newest first.
pub(super) fn choose<'a>(
    sets: impl IntoIterator<Item = &'a Set>,
    target: &Target,
    origin: Option<&str>,
    point: &Point,
) -> Result<&'a Set> {
    let has_any = |set: &&Set| {
        set.manifest.namespace == target.namespace && target.claims.iter().any(|it| set.member(it).is_some())
    };
    let (own, foreign): (Vec<_>, Vec<_>) = sets
        .into_iter()
        .filter(has_any)
        .partition(|set| point.is_named() || Some(&*set.manifest.origin) == origin);
    let covering = || own.iter().copied().filter(|set| set.covers(&target.claims));
    if let Some(set) = covering().find(|set| set.is_complete() && point.admits(set)) {
        return Ok(set);
    }
    let oldest = covering().rfind(|set| set.is_complete());
    Err(Error::not_found(match (point, oldest) {
        _ if own.is_empty() && foreign.is_empty() => "it has no snapshot in this region".to_owned(),
        _ if own.is_empty() => {
            format!(
                "only other clusters have taken sets of that name; choose one with {}",
                origins(foreign, None)
            )
        }
        _ if covering().any(|set| point.admits(set)) => {
            "its set is not complete; see zonal-csi snapshots".to_owned()
        }
        (Point::At(_), Some(oldest)) => {
            format!("its oldest set is from {}", oldest.taken.strftime("%F %T UTC"))
        }
        _ if point.is_named() => "there is no such set of all its claims; see zonal-csi snapshots".to_owned(),
        _ => format!(
            "no one set has all of {}; restore each by itself, from a different moment",
            listed(&target.claims)
        ),
    }))
}

/// Whether a set has writes that somebody has discarded since, with a restore or by undoing one. A set of one of the
/// `present` volumes never has.
pub(super) fn is_abandoned(set: &Set, target: &Target, earlier: &[Stored], present: &[Holding]) -> bool {
    let records = earlier.iter().map(|stored| &stored.record).filter(|it| it.namespace == target.namespace);
    let is_swapped =
        |record: &Record| matches!(record.stage, Stage::Swapping | Stage::Starting | Stage::Done);
    let is_discarded = |member: &Member| {
        let own = records
            .clone()
            .filter_map(|it| Some((it, it.claims.iter().find(|claim| claim.name == member.claim)?)));
        let (undone, standing): (Vec<_>, Vec<_>) = own
            .filter(|(record, _)| is_swapped(record) || record.is_undoing)
            .partition(|(record, _)| is_swapped(record) && record.is_undoing);
        let went_back = |(record, claim): &(&Record, &Replacement)| {
            let is_of_old = claim.old.as_ref().is_some_and(|old| old.volume == member.volume);
            set.taken > record.taken && (set.taken <= record.began || is_of_old)
        };
        let last = standing.iter().map(|(record, _)| record).max_by_key(|record| record.serial);
        last.is_none_or(|record| record.set != set.id)
            && (standing.iter().any(went_back)
                || undone.iter().any(|(_, claim)| claim.new.as_ref() == Some(&member.volume)))
    };
    let members = target.claims.iter().filter_map(|claim| set.member(claim));
    members.filter(|member| present.iter().all(|it| it.volume != member.volume)).any(is_discarded)
}

/// Returns what to say of a set that was chosen only because it is the newest.
pub(super) fn doubts(sets: &[Set], chosen: &Set, target: &Target, earlier: &[Stored]) -> Vec<String> {
    let abandoned = is_abandoned(chosen, target, earlier, &[])
        .then(|| "a restore or an undo has gone back from this set; --at chooses an earlier one".to_owned());
    abandoned.into_iter().chain(earlier_life(sets, chosen, &target.claims, earlier)).collect()
}

/// The sets of a claim that was deleted and made again may be of an empty volume. Returns a note about that.
fn earlier_life(sets: &[Set], chosen: &Set, claims: &[String], earlier: &[Stored]) -> Option<String> {
    let is_by_a_restore = |then: &Member, now: &Member| {
        earlier.iter().flat_map(|it| &it.record.claims).any(|Replacement { old, new, .. }| {
            let is_undo =
                new.as_ref() == Some(&then.volume) && old.as_ref().is_some_and(|it| it.volume == now.volume);
            is_undo || new.as_ref() == Some(&now.volume)
        })
    };
    // A move and a restore keep the CSI name, which on Kubernetes is new for each claim.
    let is_another = |then: &Member, now: &Member| {
        let name = |member: &Member| member.tags.get(tags::VOLUME_NAME).cloned();
        match chosen.manifest.platform {
            _ if then.volume == now.volume => false,
            Platform::Kubernetes => name(then) != name(now),
            Platform::Nomad => !is_by_a_restore(then, now),
        }
    };
    let is_earlier = |set: &&Set| {
        set.manifest.origin == chosen.manifest.origin
            && set.taken < chosen.taken
            && set.is_complete()
            && set.covers(claims)
    };
    let differs = |set: &&Set| {
        claims
            .iter()
            .filter_map(|claim| set.member(claim).zip(chosen.member(claim)))
            .any(|(then, now)| is_another(then, now))
    };
    sets.iter().filter(is_earlier).find(differs).map(|set| {
        format!(
            "it had other volumes at {}; if it was deleted and made again since, its old data is in: --snapshot {}",
            set.taken.strftime("%F %T UTC"),
            set.id
        )
    })
}

/// Describes the clusters that have taken these sets, as the flags that choose them.
pub(super) fn origins<'a>(sets: impl IntoIterator<Item = &'a Set>, own: Option<&str>) -> String {
    let mut newest = BTreeMap::new();
    for set in sets {
        newest.entry(&set.manifest.origin).or_insert(set.taken);
    }
    let describe = |(origin, taken): (&String, Timestamp)| {
        let which = if own == Some(origin) { "this cluster, " } else { "" };
        format!("--origin {} ({which}last at {})", shell_word(origin), taken.strftime("%F %T UTC"))
    };
    Vec::from_iter(newest.into_iter().map(describe)).join(" or ")
}

/// Splits claims into those that have been in a set together.
pub(super) fn companions<'a>(sets: impl IntoIterator<Item = &'a Set>, claims: &[String]) -> Vec<Vec<String>> {
    let mut groups: Vec<_> = claims.iter().map(|claim| vec![claim.clone()]).collect();
    for set in sets {
        let together = groups.extract_if(.., |group| group.iter().any(|claim| set.member(claim).is_some()));
        let mut joined: Vec<_> = together.flatten().collect();
        joined.sort();
        groups.extend((!joined.is_empty()).then_some(joined));
    }
    groups.sort();
    groups
}

/// Gives each claim that `is_wanted` the newest complete set that has it. A claim is refused if a newer set was taken
/// of its companions without it, because it would come back from another moment than they do.
pub(super) fn newest_of_each<'a>(
    sets: impl Iterator<Item = &'a Set>,
    is_wanted: impl Fn(&str) -> bool,
) -> Vec<(Vec<String>, Result<&'a Set>)> {
    let mut chosen = Vec::<(Vec<String>, _)>::new();
    for set in sets.filter(|set| set.is_complete()) {
        let is_taken = |claim: &String| chosen.iter().any(|(claims, _)| claims.contains(claim));
        let (taken, free): (Vec<_>, Vec<_>) =
            set.claims().filter(|it| is_wanted(it)).map(str::to_owned).partition(is_taken);
        if free.is_empty() {
            continue;
        }
        let refusal = Error::precondition(format!(
            "its last set, from {}, is older than that of {}, which it was taken with; to restore it, name it",
            set.taken.strftime("%F %T UTC"),
            listed(&taken)
        ));
        chosen.push((free, if taken.is_empty() { Ok(set) } else { Err(refusal) }));
    }
    chosen.sort_by(|a, b| a.0.cmp(&b.0));
    chosen
}
