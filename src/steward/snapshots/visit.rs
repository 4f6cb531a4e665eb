//! One visit of a workload: it takes the slot's set if there is none, copies one, and deletes those that are outdated.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::{
    sync::SemaphorePermit,
    time::{Instant, timeout},
};

use super::{
    Leader, Snapshots,
    history::History,
    troubles::Trouble,
    watch::{Watch, Workload},
};
use crate::{
    model::{
        Error, Result, listed,
        sets::{Schedule, Set, outdated},
    },
    orchestrator::kubernetes::events::Notice,
};

/// Copying and deleting may go on for this long into the next slot. Then its set goes first.
const INTO_THE_NEXT_SLOT: Duration = Duration::from_secs(15);

pub(super) struct Visit<'a> {
    pub leader: &'a Leader<'a>,
    pub steward: &'a Snapshots,
    pub workload: Arc<Workload>,
    pub watch: &'a mut Watch,
    /// It is held until the set has been taken.
    place: Option<SemaphorePermit<'a>>,
}

impl<'a> Visit<'a> {
    pub fn new(leader: &'a Leader<'a>, watch: &'a mut Watch, place: SemaphorePermit<'a>) -> Self {
        Self { leader, steward: leader.steward, workload: watch.workload.clone(), watch, place: Some(place) }
    }

    pub async fn run(
        mut self,
        local: &Result<History>,
        copies: Option<impl Future<Output = Arc<Result<History>>>>,
    ) {
        let (workload, ec2) = (self.workload.clone(), &self.steward.ec2);
        let Some((schedule, slot)) = workload.schedule().zip(workload.slot(ec2.now())) else { return };
        self.watch.enter(slot);
        match (local, self.origin().await) {
            (Ok(history), Ok(origin)) => self.with_history(schedule, slot, history, &origin, copies).await,
            (Err(error), _) => self.fail(Trouble::Take, error.clone()).await,
            (_, Err(error)) => self.fail(Trouble::Take, error).await,
        }
        self.watch.plan_next_visit(ec2.now());
    }

    async fn origin(&self) -> Result<String> {
        let Workload { origin, scheduled, .. } = &*self.workload;
        match origin.clone()? {
            Some(origin) => Ok(origin),
            None if self.workload.schedule().is_some_and(|schedule| schedule.is_dry_run) => Ok(String::new()),
            None => self.steward.catalog.settled_origin(&scheduled.namespace).await,
        }
    }

    async fn with_history(
        &mut self,
        schedule: &Schedule,
        slot: Timestamp,
        history: &History,
        origin: &str,
        copies: Option<impl Future<Output = Arc<Result<History>>>>,
    ) {
        let (workload, ec2) = (self.workload.clone(), &self.steward.ec2);
        let mut sets = history.of(&workload, origin, None);
        (self.watch.newest, self.watch.is_read) = (self.newest(&sets).map(|set| set.taken), true);
        sets.retain(|set| set.manifest.is_scheduled);
        if schedule.is_dry_run {
            return self.rehearse(schedule, slot, &sets).await;
        }
        self.await_any(None, &sets);
        if let Err(error) = self.serve(slot, &sets, history).await {
            self.fail(Trouble::Take, error).await;
        }
        self.place = None;
        let time_left = self.watch.until_next_slot(ec2.now()) + INTO_THE_NEXT_SLOT;
        if timeout(time_left, self.copy_and_delete(schedule, &sets, origin, copies)).await.is_err() {
            self.watch.revisit_at(Instant::now());
        }
    }

    async fn copy_and_delete(
        &mut self,
        schedule: &Schedule,
        sets: &[&Set],
        origin: &str,
        copies: Option<impl Future<Output = Arc<Result<History>>>>,
    ) {
        let (mut being_copied, mut outcome) = (BTreeSet::new(), Ok(()));
        let (steward, listing) = (self.steward, futures::future::OptionFuture::from(copies).await);
        if let Some(((region, keep), listing)) = schedule.copy.as_ref().zip(listing) {
            let Some(destination) = steward.destinations.get(region) else { return };
            let history = match &*listing {
                Ok(history) => history,
                Err(error) => return self.fail(Trouble::Copy, error.clone()).await,
            };
            let copies = history.of(&self.workload, origin, Some(steward.ec2.region()));
            let Some(busy) = self.copy(sets, &copies, history.shows, destination).await else { return };
            outcome = self.delete_outdated(&destination.ec2, &copies, *keep, busy.clone()).await;
            being_copied = busy;
        }
        match outcome.and(self.delete_outdated(&steward.ec2, sets, schedule.keep, being_copied).await) {
            Ok(()) => self.watch.troubles.end(Trouble::Retention),
            Err(error) => self.fail(Trouble::Retention, error).await,
        }
    }

    pub fn newest<'s>(&self, sets: &[&'s Set]) -> Option<&'s Set> {
        sets.iter().copied().find(|set| set.is_complete() && set.covers(&self.workload.scheduled.claims))
    }

    /// Has the next visit come when one of these sets' pending snapshots has ended, the oldest if there are several.
    pub fn await_any(&mut self, region: Option<&str>, sets: &[&Set]) {
        let newest = self.newest(sets).map(|set| set.taken);
        // An older one may never end, as when its zone was lost.
        let id =
            sets.iter().rev().filter(|set| Some(set.taken) >= newest).find_map(|set| set.pending().next());
        self.watch.pending =
            self.watch.pending.take().or(id.map(|id| (region.map(str::to_owned), id.clone())));
    }

    /// Whether a step has to wait after its last failure. The workload is visited when that is over.
    pub fn is_paused(&mut self, trouble: Trouble) -> bool {
        self.watch.troubles.paused_until(trouble).inspect(|end| self.watch.revisit_at(*end)).is_some()
    }

    /// Says once in each slot what would be done, and checks that IAM allows it.
    async fn rehearse(&mut self, schedule: &Schedule, slot: Timestamp, sets: &[&Set]) {
        let workload = self.workload.clone();
        let scheduled = &workload.scheduled;
        if self.watch.served == Some(slot) {
            return;
        }
        let checked = async { Ok(self.leader.order(&workload).prepare().await?.rehearse().await?) };
        if let Err(error) = checked.await {
            return self.fail(Trouble::Take, error).await;
        }
        self.watch.troubles.end(Trouble::Take);
        self.place = None;
        if let Err(error) = self.rehearse_copy(sets).await {
            return self.fail(Trouble::Copy, error).await;
        }
        self.watch.troubles.end(Trouble::Copy);
        let copy = workload.region().map(|region| format!(", copy it to {region}")).unwrap_or_default();
        let count = outdated(sets, &scheduled.claims, schedule.keep).len();
        let message = format!(
            "this is a dry run; the steward would take a set of {}{copy}, and delete {count} of its {} sets",
            listed(&scheduled.claims),
            sets.len()
        );
        self.watch.served = Some(slot);
        self.leader
            .warn(&scheduled.namespace, &scheduled.asker, Notice::normal("SnapshotDryRun", message))
            .await;
    }

    pub async fn fail(&mut self, trouble: Trouble, error: Error) {
        self.fail_quietly(trouble, error, 0).await;
    }

    /// The first `excused` failures in a row get no Event.
    pub async fn fail_quietly(&mut self, trouble: Trouble, error: Error, excused: u32) {
        let (reason, doing) = match trouble {
            Trouble::Take => ("SnapshotFailed", "cannot take its set of snapshots"),
            Trouble::Copy => ("SnapshotCopyFailed", "cannot copy its set to the other region"),
            Trouble::Retention => ("SnapshotNotDeleted", "cannot delete its outdated sets"),
        };
        let (failures, retry) = self.watch.troubles.add(trouble);
        self.watch.revisit_at(retry);
        if failures > excused {
            let (scheduled, notice) =
                (&self.workload.scheduled, Notice::warning(reason, format!("{doing}: {error}")));
            self.leader.warn(&scheduled.namespace, &scheduled.asker, notice).await;
        }
    }
}
