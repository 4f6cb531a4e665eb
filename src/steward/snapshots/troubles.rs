//! What keeps failing for a workload, and when it is tried again.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

const FIRST_RETRY: Duration = Duration::from_secs(15);
const LONGEST_RETRY: Duration = Duration::from_mins(10);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Trouble {
    Take,
    Copy,
    Retention,
}

/// Each has a count of failures in a row, and the time of the next attempt. It lasts until that step has succeeded,
/// so a mere attempt ends no alert.
#[derive(Clone, Default)]
pub(super) struct Troubles(BTreeMap<Trouble, (u32, Instant)>);

impl Troubles {
    /// Returns the count, and the time of the next attempt.
    pub fn add(&mut self, trouble: Trouble) -> (u32, Instant) {
        let (failures, retry) = self.0.entry(trouble).or_insert((0, Instant::now()));
        *retry = Instant::now() + FIRST_RETRY.saturating_mul(1 << (*failures).min(8)).min(LONGEST_RETRY);
        *failures = failures.saturating_add(1);
        (*failures, *retry)
    }

    pub fn end(&mut self, trouble: Trouble) {
        self.0.remove(&trouble);
    }

    pub fn paused_until(&self, trouble: Trouble) -> Option<Instant> {
        self.0.get(&trouble).map(|(_, retry)| *retry).filter(|retry| *retry > Instant::now())
    }

    pub fn end_pauses(&mut self) {
        self.0.values_mut().for_each(|(_, retry)| *retry = Instant::now());
    }

    /// As the metric has them.
    pub fn causes(&self) -> impl Iterator<Item = &'static str> {
        self.0.keys().map(|trouble| match trouble {
            Trouble::Take => "take",
            Trouble::Copy => "copy",
            Trouble::Retention => "retention",
        })
    }
}
