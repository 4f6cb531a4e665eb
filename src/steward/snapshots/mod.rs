//! Takes the sets that schedules ask for, copies them to other regions, and deletes those that are not to be kept.
//!
//! A scan finds the workloads that have a schedule. Each is then visited when its slot begins and when its snapshots
//! have ended, so the calls grow with the sets that are taken, and not with those that are kept. A visit decides
//! everything from EC2's listing, so a new leader needs nothing from the last.

mod copies;
mod deleting;
mod history;
mod quota;
mod restores;
mod taking;
mod troubles;
mod visit;
mod watch;

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, future::join_all, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, MissedTickBehavior, interval, sleep, sleep_until, timeout},
};

use self::{
    history::History,
    restores::Restores,
    visit::Visit,
    watch::{Watch, Workload},
};
use crate::{
    ec2::Ec2,
    model::{Error, Result, SnapshotState},
    orchestrator::{
        catalog::{Catalog, Scheduled},
        kubernetes::events::Notice,
    },
    sets::Batches,
    telemetry::{LoopHealth, steward_metrics},
};

const TICK: Duration = Duration::from_secs(2);
const BETWEEN_REPORTS: Duration = Duration::from_secs(10);
/// Kubernetes deletes an Event after an hour.
const REPEAT: Duration = Duration::from_mins(30);
/// With more, a call would wait in the pacer's queue for so long that what it says would be out of date.
const VISITS_AT_ONCE: usize = 200;
/// These two limit the memory that replies take.
const WORKLOADS_IN_A_LISTING: usize = 25;
const LISTINGS_AT_ONCE: usize = 2;
const TO_LIST_COPIES: Duration = Duration::from_secs(50);

#[derive(Clone)]
pub(crate) struct Snapshots {
    pub catalog: Arc<dyn Catalog>,
    pub ec2: Ec2,
    /// The regions that sets may be copied to.
    pub destinations: Arc<BTreeMap<String, Destination>>,
    /// Zero turns the loop off.
    pub scan_interval: Duration,
    pub write_delay: Duration,
    pub most_kept: u32,
    pub quota: u32,
}

pub(crate) struct Destination {
    pub ec2: Ec2,
    pub key: Option<String>,
}

/// A namespace and some claims.
type Key = (String, Vec<String>);

struct Leader<'a> {
    steward: &'a Snapshots,
    /// When the calls of the last leader, and those for workloads that have lost their watch, have taken effect.
    settled: Mutex<Instant>,
    watches: Mutex<BTreeMap<Key, Watch>>,
    /// When the schedules were last read.
    scanned: Mutex<Instant>,
    places: Semaphore,
    listings: Semaphore,
    /// Each destination has its own, so one that hangs holds up no other.
    foreign_listings: BTreeMap<&'a String, Semaphore>,
    batches: Batches,
    /// The workload that has last worked on the copy of each set, and when.
    copiers: Mutex<BTreeMap<String, (Key, Instant)>>,
    /// What each claim has been warned of, and when.
    told: Mutex<BTreeMap<(String, String, String), Instant>>,
}

impl Snapshots {
    pub async fn run(&self) -> Infallible {
        if self.scan_interval.is_zero() {
            return std::future::pending().await;
        }
        let leader = Leader {
            steward: self,
            settled: Mutex::new(Instant::now() + self.write_delay),
            watches: Mutex::default(),
            scanned: Mutex::new(Instant::now()),
            places: Semaphore::new(VISITS_AT_ONCE),
            listings: Semaphore::new(LISTINGS_AT_ONCE),
            foreign_listings: self
                .destinations
                .keys()
                .map(|it| (it, Semaphore::new(LISTINGS_AT_ONCE)))
                .collect(),
            batches: Batches::default(),
            copiers: Mutex::default(),
            told: Mutex::default(),
        };
        let restores = Restores { steward: self };
        tokio::select! {
            biased;
            never = leader.keep_scanning() => never,
            never = leader.keep_visiting() => never,
            never = leader.keep_reporting() => never,
            never = leader.keep_counting() => never,
            never = restores.run() => never,
        }
    }

    /// `region` is a destination, or else this one.
    fn ec2_in(&self, region: &str) -> &Ec2 {
        self.destinations.get(region).map_or(&self.ec2, |destination| &destination.ec2)
    }
}

impl Leader<'_> {
    async fn keep_scanning(&self) -> Infallible {
        let mut health = LoopHealth::start("snapshots");
        loop {
            let began = Instant::now();
            let outcome = self.scan(&health).await;
            match &outcome {
                Ok(()) => *self.scanned.lock() = began,
                Err(error) => tracing::warn!(%error, "cannot tell which workloads have a schedule"),
            }
            health.end_pass(outcome.is_ok());
            self.copiers.lock().retain(|_, (_, last)| last.elapsed() <= copies::TO_SHOW);
            self.told.lock().retain(|_, told| told.elapsed() < REPEAT);
            sleep_until(began + self.steward.scan_interval).await;
        }
    }

    async fn scan(&self, health: &LoopHealth) -> Result<()> {
        let (mut workloads, mut origins) = (Vec::new(), BTreeMap::new());
        for scheduled in self.steward.catalog.scheduled().await? {
            let namespace = &scheduled.namespace;
            if !origins.contains_key(namespace) {
                origins.insert(namespace.clone(), self.steward.catalog.origin(namespace).await);
            }
            let origin = origins.get(namespace).cloned().unwrap_or(Ok(None));
            workloads.push(Arc::new(Workload::new(scheduled, origin, self.steward)));
        }
        self.watch(&workloads);
        for Scheduled { namespace, mistakes, .. } in workloads.iter().map(|workload| &workload.scheduled) {
            for (claim, mistake) in mistakes {
                self.warn(namespace, claim, Notice::warning("SnapshotScheduleInvalid", mistake)).await;
                health.advance();
            }
        }
        Ok(())
    }

    fn watch(&self, workloads: &[Arc<Workload>]) {
        let (mut watches, mut settled) = (self.watches.lock(), self.settled.lock());
        let mut earlier = std::mem::take(&mut *watches);
        let carried = Vec::from_iter(workloads.iter().map(|workload| earlier.remove(&workload.key())));
        // A pod that has gained or lost a claim gets a new watch, which knows nothing of the old one's calls.
        for gone in earlier.values() {
            let busy_until = gone.is_busy.then(|| Instant::now() + self.steward.write_delay);
            *settled = busy_until
                .into_iter()
                .fold(gone.settled.max(gone.copies_settled), Instant::max)
                .max(*settled);
        }
        for (workload, watch) in workloads.iter().zip(carried) {
            watches.insert(
                workload.key(),
                watch.map_or_else(|| Watch::new(workload, *settled), |it| it.of(workload)),
            );
        }
    }

    /// Whether the latest scan agrees with the one that a visit began with.
    fn still_has(&self, workload: &Workload) -> bool {
        self.watches.lock().get(&workload.key()).is_some_and(|it| it.is_busy && it.workload.is_like(workload))
    }

    async fn warn(&self, namespace: &str, claim: &str, notice: Notice) {
        let key = (namespace.to_owned(), claim.to_owned(), notice.message.clone());
        let now = Instant::now();
        if *self.told.lock().entry(key).or_insert(now) == now {
            self.steward.catalog.report(namespace, claim, notice).await;
        }
    }

    /// No visit waits for another, so a zone that is down holds up none of the other zones' sets.
    async fn keep_visiting(&self) -> Infallible {
        let (mut running, mut ticks) = (FuturesUnordered::new(), interval(TICK));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                _ = ticks.tick() => {
                    let mut due = self.take_due();
                    while !due.is_empty() {
                        running.push(self.visit_all(due.drain(..due.len().min(WORKLOADS_IN_A_LISTING)).collect()));
                    }
                }
                Some(()) = running.next() => {}
            }
        }
    }

    /// Those whose slots have just begun go first, because a backlog is late in any case.
    fn take_due(&self) -> Vec<(Watch, SemaphorePermit<'_>)> {
        let (mut watches, now) = (self.watches.lock(), self.steward.ec2.now());
        let mut due: Vec<_> = watches.values_mut().filter(|watch| watch.is_due()).collect();
        due.sort_by_cached_key(|watch| std::cmp::Reverse(watch.workload.slot(now)));
        due.into_iter()
            .map_while(|watch| self.places.try_acquire().ok().map(|place| (watch.begin_visit(), place)))
            .collect()
    }

    async fn visit_all(&self, due: Vec<(Watch, SemaphorePermit<'_>)>) {
        let waits = join_all(Vec::from_iter(due.iter().map(|(watch, _)| self.is_still_pending(watch)))).await;
        let mut ready = Vec::new();
        for ((mut watch, place), waits) in due.into_iter().zip(waits) {
            if waits {
                watch.plan_next_visit(self.steward.ec2.now());
                self.end_visit(watch);
            } else {
                ready.push((watch, place));
            }
        }
        let workloads = Vec::from_iter(ready.iter().map(|(watch, _)| watch.workload.clone()));
        let local = &History::read(&self.steward.ec2, &workloads, &self.listings).await;
        let mut regions = BTreeMap::new();
        for ((region, destination), turns) in
            self.steward.destinations.iter().zip(self.foreign_listings.values())
        {
            let copying = Vec::from_iter(workloads.iter().filter(|it| it.region() == Some(region)).cloned());
            // This is read only after the sets have been taken, which a region that does not answer must not delay.
            let read = async move {
                let found = timeout(TO_LIST_COPIES, History::read(&destination.ec2, &copying, turns)).await;
                Arc::new(
                    found.unwrap_or_else(|_| Err(Error::unavailable(format!("{region} does not answer")))),
                )
            };
            regions.insert(region, read.shared());
        }
        let mut visits = Vec::new();
        for (mut watch, place) in ready {
            let copies = watch.workload.region().and_then(|region| regions.get(region)).cloned();
            visits.push(async move {
                Visit::new(self, &mut watch, place).run(local, copies).await;
                self.end_visit(watch);
            });
        }
        join_all(visits).await;
    }

    /// A read by id costs far less than a listing of a workload's history.
    async fn is_still_pending(&self, watch: &Watch) -> bool {
        let Some((region, id)) = watch.awaited(self.steward.ec2.now()) else { return false };
        let read = region.map_or(&self.steward.ec2, |region| self.steward.ec2_in(region)).snapshot(id);
        let found = timeout(TICK * 2, read).await;
        matches!(found, Ok(Ok(reading)) if reading.value.as_ref().is_some_and(|it| it.state == SnapshotState::Pending))
    }

    fn end_visit(&self, visited: Watch) {
        // A watch that is not busy has replaced the visited one, whose workload was gone for a while.
        if let Some(watch) = self.watches.lock().get_mut(&visited.workload.key()).filter(|it| it.is_busy) {
            *watch = visited.of(&watch.workload);
            watch.is_busy = false;
        }
    }

    async fn keep_reporting(&self) -> Infallible {
        let (mut ages, mut intervals, mut troubles) = steward_metrics().snapshot_tables();
        loop {
            {
                let (watches, ec2) = (self.watches.lock(), &self.steward.ec2);
                ages.replace(watches.values().flat_map(|watch| watch.ages(ec2.region(), ec2.now())));
                intervals.replace(watches.values().filter_map(Watch::interval));
                troubles.replace(watches.values().flat_map(Watch::troubles));
            }
            sleep(BETWEEN_REPORTS.min(self.steward.scan_interval)).await;
        }
    }
}
