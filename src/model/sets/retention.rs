//! Decides which sets a schedule no longer keeps. It goes by counts and by EC2's times, so no clock has a say.

use std::collections::BTreeSet;

use jiff::{Timestamp, tz::TimeZone};

use super::{Keep, Set, State};

/// Returns the sets that may be deleted. `sets` are all that one cluster's schedules have taken of any of a
/// workload's `claims`, with the newest first.
pub(crate) fn outdated<'a>(sets: &[&'a Set], claims: &[String], keep: Keep) -> Vec<&'a Set> {
    let mut kept = BTreeSet::new();
    // The workload has a history, and so has each claim, which a set of fewer claims may be part of.
    for wanted in claims.chunks(1).chain([claims]) {
        let history = || sets.iter().copied().filter(|set| set.covers(wanted));
        kept.extend(chosen(history().filter(|set| set.is_complete()), keep));
        // A listing may have left a member out, so such a set stays for as long as it would if it were complete.
        let unfailed = chosen(history().filter(|set| set.state() != State::Failed), keep);
        kept.extend(
            history().filter(|it| !it.is_complete()).map(|it| &*it.id).filter(|id| unfailed.contains(id)),
        );
    }
    let is_outdated = |set: &&Set| {
        // Newer sets of its single claims are no substitute, because they are not from one moment.
        let supersedes = |other: &&Set| {
            other.taken > set.taken
                && other.is_complete()
                && set.claims().all(|it| other.member(it).is_some())
        };
        // A copy that has failed can still be mended, and another steward may be doing that.
        let is_useless = set.state() == State::Failed && set.copied_from.is_none();
        // Any other claim may have lost its schedule, which deletes nothing.
        set.claims().all(|claim| claims.iter().any(|own| own == claim))
            && set.pending().next().is_none()
            && !kept.contains(set.id.as_str())
            && (is_useless || sets.iter().any(supersedes))
    };
    sets.iter().copied().filter(is_outdated).collect()
}

/// Each rule keeps the newest set of each of the last periods that have one, and any one rule suffices.
fn chosen<'a>(sets: impl Iterator<Item = &'a Set> + Clone, Keep(counts): Keep) -> BTreeSet<&'a str> {
    let mut kept = BTreeSet::new();
    for (rule, count) in counts.into_iter().enumerate() {
        let mut periods = BTreeSet::new();
        let newest_of_each = sets.clone().filter(|set| periods.insert(periods_of(set.taken)[rule]));
        kept.extend(newest_of_each.take(count as usize).map(|set| set.id.as_str()));
    }
    kept
}

/// Numbers the moment itself, and its hour, day, week and month in UTC. Weeks begin on Monday.
fn periods_of(time: Timestamp) -> [i64; 5] {
    let (day, date) = (time.as_second().div_euclid(86_400), TimeZone::UTC.to_datetime(time));
    let month = i64::from(date.year()) * 12 + i64::from(date.month());
    [time.as_millisecond(), time.as_second().div_euclid(3600), day, (day + 3).div_euclid(7), month]
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::model::{
        Snapshot, SnapshotState, VolumeState,
        examples::{snapshot, volume},
        sets::{Manifest, Member, Platform},
    };

    /// Each set is its hour and its claims. A claim is followed by `?` if its snapshot is pending, `!` if that has
    /// failed, and `-` if it is missing. Returns the hours of those that are outdated.
    fn outdated_of(history: &[(i64, &str)], claims: &str, keep: [u32; 5]) -> Vec<i64> {
        let mut sets = BTreeMap::new();
        for (hour, members) in history {
            let source = |word: &str| volume(&format!("vol-{}", &word[..1]), VolumeState::InUse);
            let member = |word: &str| Member::of(&word[..1], &source(word), ().into());
            let all = members.split(' ').map(member).collect();
            let manifest = Manifest::new(Platform::Nomad, "blue".into(), "shop".into(), all);
            for word in members.split(' ').filter(|word| !word.ends_with('-')) {
                let state = match &word[1..] {
                    "?" => SnapshotState::Pending,
                    "!" => SnapshotState::Error,
                    _ => SnapshotState::Completed,
                };
                let piece = Snapshot {
                    volume: Some(source(word).id),
                    state,
                    started: Timestamp::from_second(hour * 3600).unwrap(),
                    tags: manifest.clone().into_tags(&hour.to_string()).unwrap(),
                    ..snapshot(&format!("snap-{hour}{}", &word[..1]), 0)
                };
                Set::collect(&mut sets, piece);
            }
        }
        let (sets, claims) = (Set::sorted(sets), Vec::from_iter(claims.split(' ').map(str::to_owned)));
        let outdated = outdated(&Vec::from_iter(&sets), &claims, Keep(keep));
        outdated.iter().rev().map(|set| set.id.parse().unwrap()).collect()
    }

    #[test]
    fn each_rule_keeps_the_newest_set_of_its_periods() {
        // Hour 0 is on a Thursday, so the first week ends with hour 95.
        let history: Vec<_> = (0..150).map(|hour| (hour, "a")).collect();
        let gone = outdated_of(&history, "a", [0, 2, 3, 2, 0]);
        assert_eq!(Vec::from_iter((0..150).filter(|hour| !gone.contains(hour))), [95, 119, 143, 148, 149]);
    }

    #[test]
    fn only_complete_sets_count() {
        let history = [(1, "a b"), (2, "a b"), (3, "a b-"), (4, "a b!"), (5, "a b?"), (6, "a- b")];
        assert_eq!(outdated_of(&history, "a b", [1, 0, 0, 0, 0]), [1, 4]);
    }

    #[test]
    fn a_set_stays_for_a_claim_that_has_left_or_for_the_whole_workload() {
        let history = [(1, "a b"), (2, "a b"), (3, "a"), (4, "a"), (5, "b")];
        assert_eq!(outdated_of(&history[..4], "a", [1, 0, 0, 0, 0]), [3]);
        assert_eq!(outdated_of(&history, "a b", [1, 0, 0, 0, 0]), [1, 3]);
        assert_eq!(outdated_of(&history, "a b c", [1, 0, 0, 0, 0]), [1, 3]);
    }
}
