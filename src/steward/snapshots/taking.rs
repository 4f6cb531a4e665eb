//! Gives a slot its set.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::{Leader, history::History, troubles::Trouble, visit::Visit, watch::Workload};
use crate::{
    ec2::{Refusal, timing::CLOCK_ERROR},
    model::{
        Error, Result,
        sets::{Set, State},
    },
    sets::Order,
};

/// How many times in a row a cause that usually passes gets no Event.
const EXCUSED: u32 = 2;

impl Visit<'_> {
    /// Takes a set unless one has been since the slot began. So after any downtime, just one is taken.
    pub async fn serve(&mut self, slot: Timestamp, sets: &[&Set], history: &History) -> Result<()> {
        let workload = self.workload.clone();
        let own = || sets.iter().copied().filter(|set| set.covers(&workload.scheduled.claims));
        let is_of_slot = |set: &Set| set.taken >= slot - CLOCK_ERROR;
        let newest = self.newest(sets).map(|set| set.taken);
        self.watch.failed_set.take_if(|failed| Some(*failed) <= newest);
        if own().any(|set| is_of_slot(set) && matches!(set.state(), State::Complete | State::Pending)) {
            self.end_slot(slot);
            return Ok(());
        }
        if history.shows < self.watch.settled {
            self.watch.revisit_at(self.watch.settled + self.steward.ec2.max_read_lag());
            return Ok(());
        }
        let was_served = self.watch.served.take() == Some(slot);
        let is_news = |set: &&Set| {
            Some(set.taken) > newest.max(self.watch.failed_set)
                && (set.state() == State::Failed || is_of_slot(set))
        };
        if let Some(set) = own().find(is_news) {
            self.watch.failed_set = Some(set.taken);
            // A read may show only a part of a set that another steward has just taken.
            let excused = if set.state() == State::Failed { 0 } else { EXCUSED };
            self.fail_quietly(Trouble::Take, failure_of(set), excused).await;
            if is_of_slot(set) {
                return Ok(());
            }
        } else if was_served {
            self.watch.failed_set = self.watch.failed_set.max(Some(slot));
            let error =
                Error::internal("its sets keep disappearing; find out what deletes them, or their tags");
            self.fail_quietly(Trouble::Take, error, EXCUSED).await;
            return Ok(());
        } else if self.is_paused(Trouble::Take) {
            return Ok(());
        }
        self.take(slot).await
    }

    async fn take(&mut self, slot: Timestamp) -> Result<()> {
        let workload = self.workload.clone();
        let prepared = self.leader.order(&workload).prepare().await?;
        if !self.leader.still_has(&workload) {
            return Ok(());
        }
        let reply = prepared.send().await;
        let is_unknown = reply.as_ref().is_err_and(|failure| failure.may_have_taken_effect());
        self.watch.settled =
            Instant::now() + if is_unknown { self.steward.write_delay } else { Duration::ZERO };
        match reply {
            Ok(ids) => {
                let (namespace, claim) = (&workload.scheduled.namespace, &workload.scheduled.asker);
                tracing::info!(set = prepared.id, namespace, claim, "taking a set");
                self.watch.pending =
                    self.watch.pending.take().or(ids.into_iter().next().map(|id| (None, id)));
                self.end_slot(slot);
            }
            // A move or a person has just taken one, or the last slot's set was taken at its very end.
            Err(failure) if failure.refusal() == Some(Refusal::SnapshotTooSoon) => {
                self.fail_quietly(Trouble::Take, failure.into(), EXCUSED).await;
            }
            Err(failure) => return Err(failure.into()),
        }
        Ok(())
    }

    /// After a set has failed, only a complete one shows that the trouble is over.
    fn end_slot(&mut self, slot: Timestamp) {
        self.watch.served = Some(slot);
        if self.watch.failed_set.is_none() {
            self.watch.troubles.end(Trouble::Take);
        }
    }
}

impl Leader<'_> {
    pub(super) fn order<'a>(&'a self, workload: &'a Workload) -> Order<'a> {
        Order {
            ec2: &self.steward.ec2,
            catalog: &*self.steward.catalog,
            batches: &self.batches,
            namespace: &workload.scheduled.namespace,
            claims: &workload.scheduled.claims,
            workload: workload.scheduled.workload.as_deref(),
            is_scheduled: true,
            is_dry_run: workload.schedule().is_some_and(|schedule| schedule.is_dry_run),
        }
    }
}

fn failure_of(set: &Set) -> Error {
    let failed = set.pieces.iter().find_map(|piece| Some((&piece.id, piece.state_message.as_ref()?)));
    Error::internal(match failed {
        Some((id, why)) => format!("{id} has failed with {why:?}"),
        None => format!("{} has failed, or lacks a volume that was detached meanwhile", set.id),
    })
}
