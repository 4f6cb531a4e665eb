//! Watches how full each volume is, and grows those that have opted in.
//!
//! A scan lists the claims, asks each node plugin for its usage, and reads the opted-in volumes' modifications. It
//! reads a volume itself only if that may need a step. Every scan decides afresh, so no refusal is remembered.

mod decide;
mod ledger;
mod nodes;
mod notices;
mod step;

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use futures::{StreamExt, stream};
use tokio::time::{Instant, sleep_until};

pub(crate) use self::nodes::Nodes;
use self::{
    decide::{Cause, Facts, Warning},
    ledger::Ledger,
    nodes::Seen,
    notices::Told,
};
use crate::{
    ec2::Ec2,
    model::{
        Modification, ModificationState, Result, VolumeId,
        growth::{Policy, Record},
    },
    orchestrator::growth::{Candidate, Growing, Wish},
    telemetry::{LoopHealth, VolumeUsage, steward_metrics},
};

/// As many as one Describe call can name.
const VOLUMES_AT_ONCE: usize = 200;
const STEPS_AT_ONCE: usize = 16;
/// For how many scans a volume may have no sample, or be resizing, before its claim gets a warning.
const SCANS_WITHOUT_SAMPLE: u32 = 5;
const SCANS_RESIZING: u32 = 10;

#[derive(Clone)]
pub(crate) struct Grow<C> {
    pub cluster: C,
    pub ec2: Ec2,
    pub nodes: Nodes,
    /// Zero turns the loop off.
    pub interval: Duration,
    /// No ceiling counts for more than this.
    pub cap_gib: Option<u32>,
}

/// What the leader knows of a claim that has opted in. A new leader can do without it.
#[derive(Default)]
struct Watch {
    scans_without_sample: u32,
    scans_resizing: u32,
    /// Until then, reads may not show the step that was last asked for.
    unsettled_until: Option<Instant>,
    told: Told,
}

/// One claim, in one scan.
struct Subject {
    candidate: Candidate,
    seen: Seen,
    watch: Watch,
    time_until_full: Option<f64>,
    is_being_modified: bool,
    warning: Option<Warning>,
}

impl Subject {
    fn policy(&self) -> Option<Policy> {
        if let Wish::Grow(policy) = self.candidate.wish { Some(policy) } else { None }
    }

    /// Only an opted-in claim with a sample from this scan may grow.
    fn may_grow(&self) -> bool {
        self.policy().is_some() && matches!(self.seen, Seen::Measured { is_read_only: false, .. })
    }
}

impl<C: Growing> Grow<C> {
    pub async fn run(&self) -> Infallible {
        if self.interval.is_zero() {
            return std::future::pending().await;
        }
        let (mut health, shown) = (LoopHealth::start("grow"), steward_metrics().volume_usage());
        let (mut ledger, mut watches) = (Ledger::default(), BTreeMap::new());
        loop {
            let began = Instant::now();
            let loaded = ledger.load(&self.cluster).await;
            let scanned = match self.measure(&mut ledger, &mut watches, &health).await {
                Ok(mut subjects) => {
                    let grown = self.grow_all(&mut subjects, &mut ledger, &health).await;
                    self.tell_all(&mut subjects, &mut ledger, &health).await;
                    shown.replace(subjects.iter().filter_map(|it| self.usage(it, &ledger)).collect());
                    let watched = subjects.into_iter().filter(|it| it.candidate.wish != Wish::None);
                    watches = watched.map(|it| (it.candidate.volume, it.watch)).collect();
                    grown
                }
                Err(error) => Err(error),
            };
            let stored = ledger.store(&self.cluster, &health).await;
            let errors: Vec<_> = [scanned, loaded, stored].into_iter().filter_map(Result::err).collect();
            errors.iter().for_each(|error| tracing::warn!(%error, "cannot tell which volumes should grow, or keep their history"));
            health.end_pass(errors.is_empty());
            sleep_until(began + self.interval).await;
        }
    }

    /// The claims are read before the nodes are asked, so a resize that they show as done is in the samples too.
    async fn measure(
        &self,
        ledger: &mut Ledger,
        watches: &mut BTreeMap<VolumeId, Watch>,
        health: &LoopHealth,
    ) -> Result<Vec<Subject>> {
        let mut candidates = self.cluster.candidates().await?;
        // Of two claims that stand for one volume, the one that is in use counts.
        candidates.sort_by(|a, b| (&a.volume, a.nodes.is_empty()).cmp(&(&b.volume, b.nodes.is_empty())));
        candidates.dedup_by(|a, b| a.volume == b.volume);
        ledger.keep_only(|id| candidates.binary_search_by(|it| it.volume.cmp(id)).is_ok());
        let seen = self.nodes.measure(&self.cluster, &candidates, &self.ec2, health).await?;
        let subject = |(candidate, seen): (Candidate, Seen)| {
            let mut watch = watches.remove(&candidate.volume).unwrap_or_default();
            let is_unknown = matches!(seen, Seen::Unknown(_));
            watch.scans_without_sample =
                if is_unknown { watch.scans_without_sample.saturating_add(1) } else { 0 };
            let mut time_until_full = None;
            if let Seen::Measured { time, sample, .. } = seen {
                time_until_full = ledger
                    .add_sample(&candidate.volume, time, sample)
                    .outlook()
                    .and_then(|it| it.time_until_full());
            }
            Subject { candidate, seen, watch, time_until_full, is_being_modified: false, warning: None }
        };
        Ok(candidates.into_iter().zip(seen).map(subject).collect())
    }

    /// The volumes that will be full soonest go first.
    async fn grow_all(
        &self,
        subjects: &mut [Subject],
        ledger: &mut Ledger,
        health: &LoopHealth,
    ) -> Result<()> {
        let mut opted_in: Vec<_> = subjects.iter_mut().filter(|it| it.policy().is_some()).collect();
        let urgency = |subject: &Subject| subject.time_until_full.unwrap_or(f64::INFINITY);
        opted_in.sort_by(|a, b| urgency(a).total_cmp(&urgency(b)));
        let mut outcome = Ok(());
        for some in opted_in.chunks_mut(VOLUMES_AT_ONCE) {
            // Waiting out an outage of EC2 for each batch would hold up the next samples.
            if outcome.is_ok() {
                outcome = self.grow_some(some, ledger).await;
                health.advance();
            }
            if let Err(error) = &outcome {
                for subject in some.iter_mut().filter(|it| decide::is_near(it.time_until_full)) {
                    let message = format!("it cannot grow while EC2 cannot be read: {error}");
                    subject.warning = Some(Warning { cause: Cause::Refused, message });
                }
            }
        }
        outcome
    }

    async fn grow_some(&self, subjects: &mut [&mut Subject], ledger: &mut Ledger) -> Result<()> {
        let ids: Vec<_> = subjects.iter().map(|it| &it.candidate.volume).collect();
        let modifications = self.ec2.modifications_of(&ids).await?;
        for subject in subjects.iter_mut() {
            let Some(Modification { volume, state, started, .. }) =
                modifications.get(&subject.candidate.volume)
            else {
                continue;
            };
            subject.is_being_modified =
                !matches!(state, ModificationState::Completed | ModificationState::Failed);
            ledger.note_modification(volume, started.as_second(), *state == ModificationState::Failed);
        }
        let (now, ledger) = (self.ec2.now().as_second(), &*ledger);
        let mut concerns = Vec::new();
        for subject in subjects.iter_mut().filter(|it| it.may_grow()) {
            let record = ledger.get(&subject.candidate.volume);
            match record.filter(|record| decide::needs_attention(record, now, self.interval)) {
                Some(record) => concerns.push((&mut **subject, record)),
                None => subject.watch.scans_resizing = 0,
            }
        }
        let ids: Vec<_> = concerns.iter().map(|(subject, _)| &subject.candidate.volume).collect();
        let volumes = self.ec2.volumes_of(&ids).await?;
        let mut steps = Vec::new();
        for (subject, record) in concerns {
            let (Some(volume), Some(policy)) = (volumes.get(&subject.candidate.volume), subject.policy())
            else {
                continue;
            };
            let facts = Facts {
                candidate: &subject.candidate,
                policy,
                cap_gib: self.cap_gib,
                record,
                volume,
                is_being_modified: subject.is_being_modified,
                is_unsettled: subject.watch.unsettled_until.is_some_and(|end| Instant::now() < end),
                node_trouble: subject.seen.trouble(),
                now,
                interval: self.interval,
            };
            let verdict = facts.judge();
            let is_resizing = verdict.warning.as_ref().is_some_and(|it| it.cause == Cause::Resize);
            subject.watch.scans_resizing =
                if is_resizing { subject.watch.scans_resizing.saturating_add(1) } else { 0 };
            subject.warning =
                verdict.warning.filter(|_| !is_resizing || subject.watch.scans_resizing >= SCANS_RESIZING);
            steps.extend(verdict.plan.map(|plan| self.take_step(subject, volume, plan)));
        }
        stream::iter(steps).buffer_unordered(STEPS_AT_ONCE).collect::<()>().await;
        Ok(())
    }

    async fn tell_all(&self, subjects: &mut [Subject], ledger: &mut Ledger, health: &LoopHealth) {
        let mut reports = Vec::new();
        for subject in subjects {
            let message = |cause, message: &str| Some(Warning { cause, message: message.to_owned() });
            subject.warning = match (&subject.candidate.wish, &subject.seen) {
                (Wish::Mistaken(mistake), _) => message(Cause::Settings, mistake),
                (Wish::Grow(_), Seen::Unknown(why))
                    if subject.watch.scans_without_sample >= SCANS_WITHOUT_SAMPLE =>
                {
                    message(Cause::NoUsage, &format!("it cannot grow while its usage is unknown: {why}"))
                }
                _ => subject.warning.take(),
            };
            let warning = subject.warning.as_ref();
            ledger.set_standing(
                &subject.candidate.volume,
                self.ceiling(subject),
                warning.map(|it| &it.message),
            );
            let notice = subject.watch.told.news(&subject.candidate.wish, warning);
            let claim = &subject.candidate.claim;
            reports.extend(notice.map(|notice| async move {
                self.cluster.report(claim, notice).await;
                health.advance();
            }));
        }
        stream::iter(reports).buffer_unordered(STEPS_AT_ONCE).collect::<()>().await;
    }

    /// Returns `None` unless the steward really grows the volume.
    fn ceiling(&self, subject: &Subject) -> Option<u32> {
        let policy = subject.policy().filter(|policy| !policy.is_dry_run)?;
        Some(policy.ceiling_gib.min(self.cap_gib.unwrap_or(u32::MAX)))
    }

    fn usage(&self, subject: &Subject, ledger: &Ledger) -> Option<VolumeUsage> {
        let Candidate { claim, volume, .. } = &subject.candidate;
        let record = ledger.get(volume).filter(|_| matches!(subject.seen, Seen::Measured { .. }));
        let sample = record.and_then(|record: &Record| record.sample);
        (sample.is_some() || subject.warning.is_some()).then(|| VolumeUsage {
            namespace: claim.namespace.clone(),
            claim: claim.name.clone(),
            volume: volume.clone(),
            sample,
            time_until_full: subject.time_until_full,
            grows: self.ceiling(subject).is_some(),
            limited_by: subject.warning.as_ref().map(|warning| warning.cause.word()),
        })
    }
}
