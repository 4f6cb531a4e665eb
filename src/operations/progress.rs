//! What an operation and its callers know of each other.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};

use crate::model::{Error, Result, quoted};

/// Lets an operation report its progress to its callers, and check whether any of them is still waiting. The
/// default value is never abandoned.
#[derive(Clone, Default)]
pub struct Progress {
    demand: watch::Sender<Demand>,
    notes: Arc<Mutex<Notes>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Demand {
    #[default]
    Wanted,
    /// The last caller waited for all of its `timeout`, so a retry may want to go on from here.
    Suspended {
        timeout: Duration,
    },
    Abandoned,
}

#[derive(Default)]
struct Notes {
    state: Option<String>,
    delay: Option<String>,
    resumed_at: Option<Instant>,
}

impl Progress {
    /// Sets the error message that a caller gets if its deadline passes before the operation ends.
    pub fn note(&self, state: impl Into<String>) {
        self.notes.lock().state = Some(state.into());
    }

    /// Sets the message to use if [`Self::note`] has set none. It says which call to EC2 is slow.
    pub fn note_delay(&self, delay: String) {
        self.notes.lock().delay = Some(delay);
    }

    /// Whether no caller is waiting.
    pub fn is_abandoned(&self) -> bool {
        *self.demand.borrow() != Demand::Wanted
    }

    /// When the latest time at which no caller was waiting came to an end.
    pub(crate) fn resumed_at(&self) -> Option<Instant> {
        self.notes.lock().resumed_at
    }

    /// Waits for `wait`, or drops it and fails if the callers leave first. It must be safe to cancel.
    pub async fn while_wanted<T>(&self, wait: impl Future<Output = T>) -> Result<T> {
        self.unless(|demand| demand != Demand::Wanted, wait).await
    }

    /// Like [`Self::while_wanted`], but `wait` goes on while the operation is suspended.
    pub(crate) async fn even_if_suspended<T>(&self, wait: impl Future<Output = T>) -> Result<T> {
        self.unless(|demand| demand == Demand::Abandoned, wait).await
    }

    /// Waits for as long as the operation is suspended, and returns whether it was.
    pub(crate) async fn until_wanted(&self) -> Result<bool> {
        let was_suspended = self.is_abandoned();
        self.even_if_suspended(self.until(|demand| demand == Demand::Wanted)).await?;
        Ok(was_suspended)
    }

    /// Returns the error for a caller whose deadline has passed.
    pub fn unfinished(&self, key: &str) -> Error {
        let notes = self.notes.lock();
        let note = notes.state.clone().or_else(|| notes.delay.clone());
        Error::unavailable(
            note.unwrap_or_else(|| format!("work on {} is still under way; retry", quoted(key))),
        )
    }

    /// Records that the last caller has left.
    pub(super) fn leave(&self, demand: Demand) {
        self.demand.send_replace(demand);
    }

    /// Ends a suspension, and returns whether there was one that `may_resume`. Any other is abandoned.
    pub(super) fn resume_if(&self, may_resume: impl FnOnce(Duration) -> bool) -> bool {
        let mut is_resumed = false;
        self.demand.send_if_modified(|demand| {
            let Demand::Suspended { timeout } = *demand else { return false };
            is_resumed = may_resume(timeout);
            if is_resumed {
                self.notes.lock().resumed_at = Some(Instant::now());
            }
            *demand = if is_resumed { Demand::Wanted } else { Demand::Abandoned };
            true
        });
        is_resumed
    }

    pub(super) async fn until_suspended(&self) {
        self.until(|demand| matches!(demand, Demand::Suspended { .. })).await;
    }

    pub(super) async fn until_changed(&self) {
        // `self` keeps the channel open.
        self.demand.subscribe().changed().await.ok();
    }

    async fn until(&self, holds: impl Fn(Demand) -> bool) {
        self.demand.subscribe().wait_for(|demand| holds(*demand)).await.ok();
    }

    async fn unless<T>(&self, ends: impl Fn(Demand) -> bool, wait: impl Future<Output = T>) -> Result<T> {
        tokio::select! {
            biased;
            () = self.until(ends) => Err(Error::unavailable("no caller is waiting any more")),
            value = wait => Ok(value),
        }
    }
}
