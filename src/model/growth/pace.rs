//! How often EBS lets a volume be modified.

use serde::{Deserialize, Serialize};

use super::{DAY, HOUR, MINUTE};

const PER_DAY: usize = 4;
/// Allows for the difference between EC2's clock and ours.
const CLOCK_MARGIN: f64 = MINUTE;
const LEAST_OPTIMIZING: f64 = 10.0 * MINUTE;
const OPTIMIZING_PER_TIB: f64 = 6.0 * HOUR;

/// When a volume's latest modifications began, whoever made them, with the oldest first. EC2 shows only the last.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Modifications(Vec<i64>);

/// How long a modification is expected to keep the next one waiting.
pub(super) fn optimizing(used_bytes: f64) -> f64 {
    LEAST_OPTIMIZING.max(OPTIMIZING_PER_TIB * used_bytes / (1_u64 << 40) as f64)
}

impl Modifications {
    pub fn add(&mut self, started: i64) {
        self.0.push(started);
        self.0.sort_unstable();
        self.0.dedup();
        self.0.drain(..self.0.len().saturating_sub(PER_DAY));
    }

    pub fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|started| self.add(started));
    }

    pub fn remove(&mut self, started: i64) {
        self.0.retain(|other| *other != started);
    }

    pub fn since_last(&self, now: i64) -> f64 {
        self.0.last().map_or(f64::INFINITY, |last| now.saturating_sub(*last) as f64)
    }

    /// How long it is until the daily limit allows a modification.
    pub fn wait(&self, now: i64) -> f64 {
        self.until_expiry_of(PER_DAY, now)
    }

    /// How long the daily limit would make the next one wait, if a modification began now.
    pub(super) fn wait_after_another(&self, now: i64) -> f64 {
        self.until_expiry_of(PER_DAY - 1, now)
    }

    /// How much longer the latest modification is expected to take, given that it has not ended.
    pub fn rest_of_optimizing(&self, now: i64, used_bytes: u64) -> f64 {
        (optimizing(used_bytes as f64) - self.since_last(now)).max(MINUTE)
    }

    fn until_expiry_of(&self, nth_latest: usize, now: i64) -> f64 {
        let age = self.0.iter().rev().nth(nth_latest - 1).map(|started| now.saturating_sub(*started));
        age.map_or(0.0, |age| (DAY + CLOCK_MARGIN - age as f64).max(0.0))
    }
}
