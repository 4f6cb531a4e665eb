//! One visit of a workload: it takes the slot's set if there is none, and deletes the sets that are outdated.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::Instant,
};

use super::{
    Leader, Snapshots,
    watch::{Trouble, Watch, Workload},
};
use crate::{
    ec2::{Ec2, Refusal, timing::CLOCK_ERROR},
    model::{
        Error, Kind, Result, Source, listed,
        sets::{Keep, Schedule, Set, State, outdated},
    },
    orchestrator::kubernetes::events::Notice,
    sets::{self, Order},
};

/// A volume reads from its snapshot until it is initialized, which is assumed to take no longer than this.
const TO_INITIALIZE: Duration = Duration::from_hours(24);
/// Nothing is deleted on the word of schedules that could not be read for this many scans.
const SCANS_TO_TRUST: u32 = 3;
const LEAST_TRUST: Duration = Duration::from_mins(2);

/// The sets of some workloads in one region.
pub(super) struct History {
    sets: Vec<Set>,
    /// It shows every write that took effect before this.
    pub shows: Instant,
}

pub(super) struct Visit<'a> {
    pub leader: &'a Leader<'a>,
    pub steward: &'a Snapshots,
    pub workload: Arc<Workload>,
    pub watch: &'a mut Watch,
    /// It is held until the set has been taken.
    place: Option<SemaphorePermit<'a>>,
}

impl History {
    pub async fn read(ec2: &Ec2, workloads: &[Arc<Workload>], turns: &Semaphore) -> Result<Self> {
        let _turn = turns.acquire().await;
        let (mut claims, sent) = (Vec::new(), Instant::now());
        for Workload { scheduled, .. } in workloads.iter().map(Arc::as_ref) {
            claims
                .extend(scheduled.claims.iter().map(|claim| (scheduled.namespace.as_str(), claim.as_str())));
        }
        let sets = sets::of_claims(ec2, claims).await?;
        Ok(Self { sets, shows: sent.checked_sub(ec2.max_read_lag()).unwrap_or(sent) })
    }

    /// This cluster's sets of any of a workload's claims. Those that a fresh cluster was restored from are not.
    pub fn of(&self, workload: &Workload, origin: &str, copied_from: Option<&str>) -> Vec<&Set> {
        let is_own = |set: &&Set| {
            (set.manifest.origin == origin && set.copied_from.as_deref() == copied_from)
                && set.manifest.namespace == workload.scheduled.namespace
                && workload.scheduled.claims.iter().any(|claim| set.member(claim).is_some())
        };
        self.sets.iter().filter(is_own).collect()
    }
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
        let workload = self.workload.clone();
        let Some(schedule) = workload.schedule() else { return };
        (self.watch.pending, self.watch.wants_retry) = (None, false);
        let earlier_troubles = std::mem::take(&mut self.watch.troubles);
        match (local, self.origin().await) {
            (Ok(history), Ok(origin)) => self.with_history(schedule, history, &origin, copies).await,
            (Err(error), _) => self.fail(Trouble::Take, error.clone()).await,
            (_, Err(error)) => self.fail(Trouble::Take, error).await,
        }
        if !self.watch.troubles.is_empty() {
            self.watch.failures = self.watch.failures.saturating_add(1);
        } else if self.watch.wants_retry || self.watch.pending.is_some() {
            // An attempt that has yet to succeed must not end an alert.
            self.watch.troubles = earlier_troubles;
        } else {
            self.watch.failures = 0;
        }
        self.watch.plan_next_visit(self.steward.ec2.now());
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
        history: &History,
        origin: &str,
        copies: Option<impl Future<Output = Arc<Result<History>>>>,
    ) {
        let (workload, ec2) = (self.workload.clone(), &self.steward.ec2);
        let mut sets = history.of(&workload, origin, None);
        (self.watch.newest, self.watch.is_read) = (self.newest(&sets).map(|set| set.taken), true);
        sets.retain(|set| set.manifest.is_scheduled);
        let Some(slot) = workload.slot(ec2.now()) else { return };
        if schedule.is_dry_run {
            return self.rehearse(schedule, slot, &sets).await;
        }
        self.await_any(None, &sets);
        if let Err(error) = self.serve(slot, &sets, history).await {
            self.fail(Trouble::Take, error).await;
        }
        self.place = None;
        let being_copied = match copies {
            Some(copies) => match self.copy(schedule, &sets, &*copies.await, origin).await {
                Ok(Some(ids)) => ids,
                Ok(None) => return,
                Err(error) => return self.fail(Trouble::Copy, error).await,
            },
            None => BTreeSet::new(),
        };
        if let Err(error) = self.delete_outdated(ec2, &sets, schedule.keep, being_copied).await {
            self.fail(Trouble::Retention, error).await;
        }
    }

    pub fn newest<'s>(&self, sets: &[&'s Set]) -> Option<&'s Set> {
        sets.iter().copied().find(|set| set.is_complete() && set.covers(&self.workload.scheduled.claims))
    }

    /// Has the next visit come when one of these sets' pending snapshots has ended, the oldest if there are several.
    pub fn await_any(&mut self, region: Option<&String>, sets: &[&Set]) {
        let newest = self.newest(sets).map(|set| set.taken);
        // An older one may never end, as when its zone was lost.
        let id =
            sets.iter().rev().filter(|set| Some(set.taken) >= newest).find_map(|set| set.pending().next());
        self.watch.pending = self.watch.pending.take().or(id.map(|id| (region.cloned(), id.clone())));
    }

    /// Takes a set unless one has been since the slot began. So after any downtime, just one is taken.
    async fn serve(&mut self, slot: Timestamp, sets: &[&Set], history: &History) -> Result<()> {
        let claims = &self.workload.scheduled.claims;
        let of_slot =
            Vec::from_iter(sets.iter().filter(|set| set.taken >= slot - CLOCK_ERROR && set.covers(claims)));
        if of_slot.iter().any(|set| matches!(set.state(), State::Complete | State::Pending)) {
            self.watch.served = Some(slot);
            return Ok(());
        }
        if history.shows < self.watch.settled {
            self.watch.wants_retry = true;
            return Ok(());
        }
        let mut pieces = of_slot.iter().flat_map(|set| &set.pieces);
        if let Some((id, why)) = pieces.find_map(|piece| Some((&piece.id, piece.state_message.as_ref()?))) {
            self.fail(Trouble::Take, Error::internal(format!("{id} has failed with {why:?}"))).await;
        } else if !of_slot.is_empty() {
            self.fail(Trouble::Take, Error::internal("its last set has failed, or lacks a volume")).await;
        }
        let workload = self.workload.clone();
        let prepared = order(self.steward, &workload).prepare().await?;
        let reply = prepared.send().await;
        let is_unknown = reply.as_ref().is_err_and(|failure| failure.may_have_taken_effect());
        self.watch.settled =
            Instant::now() + if is_unknown { self.steward.write_delay } else { Duration::ZERO };
        match reply {
            Ok(ids) => {
                tracing::info!(
                    set = prepared.id,
                    namespace = workload.scheduled.namespace,
                    claim = workload.scheduled.asker,
                    "taking a set"
                );
                (self.watch.served, self.watch.pending) =
                    (Some(slot), ids.into_iter().next().map(|id| (None, id)));
                Ok(())
            }
            // A move or a person has just taken one.
            Err(failure)
                if failure.refusal() == Some(Refusal::SnapshotTooSoon) && self.watch.pending.is_none() =>
            {
                self.watch.wants_retry = true;
                Ok(())
            }
            Err(failure) => Err(failure.into()),
        }
    }

    /// Deletes what `keep` does not keep, unless it is `busy` or a restore is using it.
    pub async fn delete_outdated(
        &self,
        ec2: &Ec2,
        sets: &[&Set],
        keep: Keep,
        mut busy: BTreeSet<String>,
    ) -> Result<()> {
        let Workload { scheduled, keeps_everything, .. } = &*self.workload;
        let mut outdated = outdated(sets, &scheduled.claims, keep);
        let trust = (self.steward.scan_interval * SCANS_TO_TRUST).max(LEAST_TRUST);
        if outdated.is_empty() || *keeps_everything || self.leader.scanned.lock().elapsed() > trust {
            return Ok(());
        }
        let restores = self.steward.catalog.restores(Some(&scheduled.namespace)).await?;
        busy.extend(restores.into_iter().filter(|it| it.record.is_unfinished()).map(|it| it.record.set));
        let snapshots = Vec::from_iter(outdated.iter().flat_map(|set| &set.pieces).map(|piece| &piece.id));
        let mut volumes = ec2.volumes_from(&snapshots).await?;
        volumes
            .retain(|volume| !volume.is_deleted() && !ec2.is_older_than(Some(volume.created), TO_INITIALIZE));
        let is_read_from =
            |id: &_| volumes.iter().any(|it| matches!(&it.source, Some(Source::Snapshot(own)) if own == id));
        outdated
            .retain(|set| !busy.contains(&set.id) && !set.pieces.iter().any(|piece| is_read_from(&piece.id)));
        // One that is locked must not keep the others.
        let mut outcome = Ok(());
        for set in outdated.into_iter().rev() {
            let deleted = sets::delete(ec2, set).await;
            match &deleted {
                Ok(()) => {
                    tracing::info!(set = set.id, region = ec2.region(), "deleted a set that is outdated")
                }
                Err(error) if error.kind == Kind::Unavailable => return deleted,
                Err(_) => outcome = deleted,
            }
        }
        outcome
    }

    /// Says once in each slot what would be done, and checks that IAM allows it.
    async fn rehearse(&mut self, schedule: &Schedule, slot: Timestamp, sets: &[&Set]) {
        let workload = self.workload.clone();
        let scheduled = &workload.scheduled;
        if self.watch.served == Some(slot) {
            return;
        }
        let checked = async { Ok(order(self.steward, &workload).prepare().await?.rehearse().await?) };
        if let Err(error) = checked.await {
            return self.fail(Trouble::Take, error).await;
        }
        if let Err(error) = self.rehearse_copy(sets).await {
            return self.fail(Trouble::Copy, error).await;
        }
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
        let (reason, doing) = match trouble {
            Trouble::Take => ("SnapshotFailed", "cannot take its set of snapshots"),
            Trouble::Copy => ("SnapshotCopyFailed", "cannot copy its set to the other region"),
            Trouble::Retention => ("SnapshotNotDeleted", "cannot delete its outdated sets"),
        };
        self.watch.troubles.insert(trouble);
        self.watch.wants_retry = true;
        let scheduled = &self.workload.scheduled;
        self.leader
            .warn(
                &scheduled.namespace,
                &scheduled.asker,
                Notice::warning(reason, format!("{doing}: {error}")),
            )
            .await;
    }
}

fn order<'a>(steward: &'a Snapshots, workload: &'a Workload) -> Order<'a> {
    Order {
        ec2: &steward.ec2,
        catalog: &*steward.catalog,
        namespace: &workload.scheduled.namespace,
        claims: &workload.scheduled.claims,
        workload: workload.scheduled.workload.as_deref(),
        is_scheduled: true,
        is_dry_run: workload.schedule().is_some_and(|schedule| schedule.is_dry_run),
    }
}
