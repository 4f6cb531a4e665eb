//! The pauses between an operation's reads.

use std::time::Duration;

use tokio::time::Instant;

use super::{Ec2, timing::LONGEST_WAIT};
use crate::model::Result;

/// The pause between reads while the Describe budget has calls to spare.
const QUICK: Duration = Duration::from_millis(120);
/// Polling leaves this many calls in the budget, so that a new operation's first reads are sent at once.
const RESERVE: f64 = 3.0;
const SLOWEST: Duration = Duration::from_secs(2);

pub struct Poll<'a> {
    ec2: &'a Ec2,
    started: Instant,
    last: Instant,
    least_gap: Duration,
}

impl Ec2 {
    pub fn poll(&self) -> Poll<'_> {
        Poll { ec2: self, started: Instant::now(), last: Instant::now(), least_gap: Duration::ZERO }
    }

    /// Sets what a caller is told if its deadline comes now.
    pub fn note(&self, state: impl Into<String>) {
        self.progress.note(state);
    }

    /// Sleeps, unless the callers leave first. A suspended operation sleeps on until it is resumed.
    pub async fn sleep(&self, duration: Duration) -> Result<()> {
        // The timer rounds up to a millisecond, even from nothing.
        let sleep = async {
            if !duration.is_zero() {
                tokio::time::sleep(duration).await;
            }
        };
        self.progress.even_if_suspended(sleep).await?;
        self.progress.until_wanted().await.map(drop)
    }

    /// Like [`Self::sleep`], but a suspended operation goes on too. A search that it sends is kept for the retry.
    pub(crate) async fn sleep_before_search(&self, duration: Duration) -> Result<()> {
        self.progress.even_if_suspended(tokio::time::sleep(duration)).await
    }
}

impl Poll<'_> {
    /// Reads no more often than once in `gap`.
    pub(crate) fn at_most_every(self, gap: Duration) -> Self {
        Self { least_gap: gap, ..self }
    }

    /// Waits for the first read. That time does not count towards the limit of a call's wait.
    pub(crate) async fn after(mut self, first_wait: Duration) -> Result<Self> {
        self.ec2.sleep(first_wait).await?;
        (self.started, self.last) = (Instant::now(), Instant::now());
        Ok(self)
    }

    /// Waits until the next read is due. The longer an operation has taken, the less often it reads.
    pub async fn pause(&mut self) -> Result<()> {
        let shared = &self.ec2.shared;
        let sustainable = Duration::from_secs_f64(1.1 / shared.options.describe_rate);
        let gap = if shared.watcher.budget.spare_tokens() >= RESERVE {
            QUICK.min(sustainable)
        } else {
            sustainable
        };
        let gap = gap.max(self.least_gap).max((self.started.elapsed() / 40).min(SLOWEST));
        self.pause_for(gap.saturating_sub(self.last.elapsed())).await
    }

    /// Sleeps. If a CSI call has waited for too long, this fails instead with the operation's last note.
    pub(crate) async fn pause_for(&mut self, duration: Duration) -> Result<()> {
        // This goes by when the last read began, so that a wait for a fresh read is never cut short.
        let end = self.ec2.patient_until.map(|moment| moment.max(self.started + LONGEST_WAIT));
        if end.is_some_and(|end| self.last >= end + self.ec2.max_read_lag()) {
            return Err(self.ec2.progress.unfinished("the call"));
        }
        self.ec2.sleep(duration).await?;
        self.last = Instant::now();
        Ok(())
    }

    /// Pauses, and sets the error for a caller whose deadline comes meanwhile.
    pub async fn waiting(&mut self, state: impl Into<String>) -> Result<()> {
        self.ec2.note(state);
        self.pause().await
    }
}
