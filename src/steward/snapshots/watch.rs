//! What the leader carries from one visit of a workload to the next. A new leader can do without it.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::time::Instant;

use super::{Key, Snapshots, troubles::Troubles};
use crate::{
    model::{Result, SnapshotId, listed, sets::Schedule},
    orchestrator::catalog::Scheduled,
    telemetry::Labels,
};

const SOONEST: Duration = Duration::from_secs(4);
/// Somebody may delete the newest set, which the metric of its age has to show.
const LATEST: Duration = Duration::from_hours(1);

#[derive(PartialEq)]
pub(super) struct Workload {
    /// Its schedule has nothing that the steward's flags forbid.
    pub scheduled: Scheduled,
    pub origin: Result<Option<String>>,
    /// A claim's own schedule could not be read, and may ask for more to be kept.
    pub keeps_everything: bool,
}

#[derive(Clone)]
pub(super) struct Watch {
    pub workload: Arc<Workload>,
    pub is_busy: bool,
    next_visit: Instant,
    first_seen: Instant,
    /// When the calls that may have taken a set, and those that may have copied one, have taken effect or never will.
    pub settled: Instant,
    pub copies_settled: Instant,
    /// The slot in which the last visit began.
    slot: Option<Timestamp>,
    /// The slot that has its set, or in a dry run its report.
    pub served: Option<Timestamp>,
    /// A pending snapshot, with its region if that is another.
    pub pending: Option<(Option<String>, SnapshotId)>,
    /// The snapshot that was awaited last, and since when. The longer it takes, the less often it is read.
    pending_since: Option<(SnapshotId, Instant)>,
    /// When to do something that no snapshot's end will bring about.
    revisit: Option<Instant>,
    pub troubles: Troubles,
    /// When the last set that failed was taken, and how many copies have failed, since the newest complete ones.
    pub failed_set: Option<Timestamp>,
    pub failed_copies: u32,
    pub newest: Option<Timestamp>,
    pub newest_copy: Option<Timestamp>,
    pub is_read: bool,
}

impl Workload {
    pub fn new(mut scheduled: Scheduled, origin: Result<Option<String>>, steward: &Snapshots) -> Self {
        let (keeps_everything, asker) = (!scheduled.mistakes.is_empty(), scheduled.asker.clone());
        if let Some(too_many) = scheduled.schedule.take_if(|it| it.most_sets() > steward.most_kept) {
            let (asked, most) = (too_many.most_sets(), steward.most_kept);
            let mistake = format!(
                "its schedule keeps up to {asked} sets, and the steward's --max-kept-sets is {most}; keep fewer"
            );
            scheduled.mistakes.push((asker.clone(), mistake));
        }
        let is_forbidden = |(region, _): &mut (String, _)| !steward.destinations.contains_key(region);
        if let Some((region, _)) = scheduled.schedule.as_mut().and_then(|it| it.copy.take_if(is_forbidden)) {
            let why = match listed(steward.destinations.keys()) {
                _ if region == steward.ec2.region() => "that is this region".to_owned(),
                none if none.is_empty() => "the steward has no --copy-region".to_owned(),
                allowed => format!("the steward's --copy-region allows only {allowed}"),
            };
            scheduled
                .mistakes
                .push((asker, format!("its sets are taken, but not copied to {region}, because {why}")));
        }
        Self { scheduled, origin, keeps_everything }
    }

    /// Whether a visit of either does the same.
    pub fn is_like(&self, other: &Self) -> bool {
        (self.schedule(), self.origin.is_ok(), self.keeps_everything)
            == (other.schedule(), other.origin.is_ok(), other.keeps_everything)
    }

    pub fn key(&self) -> Key {
        (self.scheduled.namespace.clone(), self.scheduled.claims.clone())
    }

    pub fn schedule(&self) -> Option<&Schedule> {
        self.scheduled.schedule.as_ref()
    }

    pub fn region(&self) -> Option<&String> {
        Some(&self.schedule()?.copy.as_ref()?.0)
    }

    /// A pod's name may change with each restart, so the slot goes by a claim's.
    pub fn slot(&self, now: Timestamp) -> Option<Timestamp> {
        Some(self.schedule()?.slot(&format!("{}/{}", self.scheduled.namespace, self.scheduled.asker), now))
    }
}

impl Watch {
    pub fn new(workload: &Arc<Workload>, settled: Instant) -> Self {
        Self {
            workload: workload.clone(),
            is_busy: false,
            next_visit: Instant::now(),
            first_seen: Instant::now(),
            settled,
            copies_settled: settled,
            slot: None,
            served: None,
            pending: None,
            pending_since: None,
            revisit: None,
            troubles: Troubles::default(),
            failed_set: None,
            failed_copies: 0,
            newest: None,
            newest_copy: None,
            is_read: false,
        }
    }

    /// A schedule that has changed takes effect at once.
    pub fn of(self, workload: &Arc<Workload>) -> Self {
        if self.workload.is_like(workload) {
            return Self { workload: workload.clone(), ..self };
        }
        let Self { is_busy, first_seen, copies_settled, newest, newest_copy, is_read, .. } = self;
        Self {
            is_busy,
            first_seen,
            copies_settled,
            newest,
            newest_copy,
            is_read,
            ..Self::new(workload, self.settled)
        }
    }

    pub fn is_due(&self) -> bool {
        !self.is_busy && self.workload.schedule().is_some() && self.next_visit <= Instant::now()
    }

    pub fn begin_visit(&mut self) -> Self {
        self.is_busy = true;
        self.clone()
    }

    /// Begins a visit that lists the sets. No earlier failure delays a new slot's attempts.
    pub fn enter(&mut self, slot: Timestamp) {
        (self.pending, self.revisit) = (None, None);
        if self.slot.replace(slot) != Some(slot) {
            self.troubles.end_pauses();
        }
    }

    pub fn revisit_at(&mut self, time: Instant) {
        self.revisit = Some(self.revisit.map_or(time, |other| other.min(time)));
    }

    /// Returns the snapshot whose end is all that a visit would be for.
    pub fn awaited(&self, now: Timestamp) -> Option<(Option<&String>, &SnapshotId)> {
        let is_idle =
            self.revisit.is_none_or(|time| time > Instant::now()) && self.slot == self.workload.slot(now);
        self.pending.as_ref().filter(|_| is_idle).map(|(region, id)| (region.as_ref(), id))
    }

    /// This is zero if that has begun during the visit.
    pub fn until_next_slot(&self, now: Timestamp) -> Duration {
        let next =
            self.slot.zip(self.workload.schedule()).and_then(|(slot, it)| slot.checked_add(it.every).ok());
        next.and_then(|slot| Duration::try_from(slot.duration_since(now)).ok()).unwrap_or_default()
    }

    pub fn plan_next_visit(&mut self, now: Timestamp) {
        let mut pause = self.until_next_slot(now).min(LATEST);
        if let Some((_, id)) = &self.pending {
            self.pending_since.take_if(|(earlier, _)| earlier != id);
            let (_, since) = self.pending_since.get_or_insert_with(|| (id.clone(), Instant::now()));
            pause = pause.min((since.elapsed() / 4).clamp(SOONEST, Duration::from_mins(2)));
        }
        self.next_visit = self.revisit.into_iter().fold(Instant::now() + pause, Instant::min);
    }

    /// Until there is a set, its age counts from when this leader first saw the schedule.
    pub fn ages(&self, region: &str, now: Timestamp) -> Vec<(Labels, i64)> {
        let age = |region: &str, newest: Option<Timestamp>| {
            let seconds = newest.map(|newest| now.as_second() - newest.as_second());
            (
                self.labels(Some(("region", region))),
                seconds.unwrap_or(self.first_seen.elapsed().as_secs().cast_signed()),
            )
        };
        let copy = self.workload.region().map(|region| age(region, self.newest_copy));
        let is_shown = self.interval().is_some() && (self.is_read || self.troubles.causes().next().is_some());
        [age(region, self.newest)].into_iter().chain(copy).filter(|_| is_shown).collect()
    }

    pub fn interval(&self) -> Option<(Labels, i64)> {
        let schedule = self.workload.schedule().filter(|schedule| !schedule.is_dry_run)?;
        Some((self.labels(None), schedule.every.as_secs().cast_signed()))
    }

    pub fn troubles(&self) -> Vec<(Labels, i64)> {
        let settings = (!self.workload.scheduled.mistakes.is_empty()).then_some("settings");
        self.troubles.causes().chain(settings).map(|cause| (self.labels(Some(("cause", cause))), 1)).collect()
    }

    fn labels(&self, more: Option<(&'static str, &str)>) -> Labels {
        let Scheduled { namespace, asker, .. } = &self.workload.scheduled;
        let own = [("claim_namespace", namespace.as_str()), ("claim", asker)];
        own.into_iter().chain(more).map(|(name, value)| (name, value.to_owned())).collect()
    }
}
