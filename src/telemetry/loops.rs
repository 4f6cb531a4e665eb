//! Tracks the steward's loops, for `/healthz` and for the metric of each one's last success.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{steward::steward_metrics, table::Table};

/// Every call that a loop makes has a time limit, and no loop pauses for more than six minutes.
const STALLED_AFTER: Duration = Duration::from_secs(10 * 60);

/// When a loop last got further.
type Advanced = Mutex<Instant>;

static RUNNING: Mutex<Vec<(&str, Weak<Advanced>)>> = Mutex::new(Vec::new());

/// A loop holds this for as long as it runs.
pub(crate) struct LoopHealth {
    name: &'static str,
    advanced: Arc<Advanced>,
    last_success: Table,
}

impl LoopHealth {
    pub fn start(name: &'static str) -> Self {
        let advanced = Arc::new(Mutex::new(Instant::now()));
        let mut running = RUNNING.lock();
        running.retain(|(_, advanced)| advanced.strong_count() > 0);
        running.push((name, Arc::downgrade(&advanced)));
        let mut health = Self { name, advanced, last_success: steward_metrics().last_successes() };
        health.show_success(Timestamp::UNIX_EPOCH);
        health
    }

    /// Records that the loop has got further within a long pass.
    pub fn advance(&self) {
        *self.advanced.lock() = Instant::now();
    }

    /// A pass that fails is no stall, because a restart would not mend the API server or EC2.
    pub fn end_pass(&mut self, is_success: bool) {
        self.advance();
        if is_success {
            self.show_success(Timestamp::now());
        }
    }

    fn show_success(&mut self, at: Timestamp) {
        self.last_success.replace([(vec![("loop", self.name.to_owned())], at.as_second())]);
    }
}

pub(super) fn stalled() -> Vec<&'static str> {
    let is_stalled = |advanced: Arc<Advanced>| advanced.lock().elapsed() > STALLED_AFTER;
    RUNNING
        .lock()
        .iter()
        .filter(|(_, it)| it.upgrade().is_some_and(is_stalled))
        .map(|(name, _)| *name)
        .collect()
}
