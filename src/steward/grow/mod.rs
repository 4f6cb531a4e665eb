//! Watches how full each volume is, and grows those that have opted in.
//!
//! A scan lists the claims, asks each node plugin for its usage, and reads the opted-in volumes' modifications. It
//! reads a volume itself only if that may need a step. Every scan decides afresh, so no refusal is remembered.

mod decide;
mod ledger;
mod nodes;
mod notices;
mod step;
mod subject;

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use futures::{StreamExt, stream};
use tokio::time::{Instant, sleep_until};

pub(crate) use self::nodes::Nodes;
use self::{
    decide::Facts,
    ledger::Ledger,
    nodes::Seen,
    subject::{SCANS_WITHOUT_SAMPLE, Subject, Watch},
};
use crate::{
    ec2::Ec2,
    model::{Result, VolumeId, growth::Cause},
    orchestrator::growth::{Candidate, Growing, Wish},
    telemetry::{LoopHealth, steward_metrics},
};

/// As many as one Describe call can name.
const VOLUMES_AT_ONCE: usize = 200;
const STEPS_AT_ONCE: usize = 16;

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

impl<C: Growing> Grow<C> {
    pub async fn run(&self) -> Infallible {
        if self.interval.is_zero() {
            return std::future::pending().await;
        }
        let (mut health, shown) = (LoopHealth::start("grow"), steward_metrics().volume_usage());
        let (mut ledger, mut watches, mut measured) = (Ledger::default(), BTreeMap::new(), Instant::now());
        loop {
            let began = Instant::now();
            let loaded = ledger.load(&self.cluster).await;
            let scanned = match self.measure(&mut ledger, &mut watches, &health).await {
                Ok(mut subjects) => {
                    measured = began;
                    let grown = self.grow_all(&mut subjects, &mut ledger, &health).await;
                    self.tell_all(&mut subjects, &mut ledger, &health).await;
                    shown.replace(subjects.iter().filter_map(Subject::series).collect());
                    let watched = subjects.into_iter().filter(|it| it.candidate.wish != Wish::None);
                    watches = watched.map(|it| (it.candidate.volume, it.watch)).collect();
                    grown
                }
                Err(error) => {
                    if measured.elapsed() > self.interval * SCANS_WITHOUT_SAMPLE {
                        shown.replace(Vec::new());
                    }
                    Err(error)
                }
            };
            let stored = ledger.store(&self.cluster, &health).await;
            let errors: Vec<_> = [scanned, loaded, stored].into_iter().filter_map(Result::err).collect();
            for error in &errors {
                tracing::warn!(%error, "cannot tell which volumes should grow, or keep their history");
            }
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
        candidates.sort_by(|a, b| {
            (&a.volume, a.known_nodes().is_empty()).cmp(&(&b.volume, b.known_nodes().is_empty()))
        });
        candidates.dedup_by(|a, b| a.volume == b.volume);
        ledger.keep_only(|id| candidates.binary_search_by(|it| it.volume.cmp(id)).is_ok());
        let seen = self.nodes.measure(&self.cluster, &candidates, &self.ec2, health).await?;
        let subject = |(candidate, seen): (Candidate, Seen)| {
            let watch = watches.remove(&candidate.volume).unwrap_or_default();
            let time_until_full = match seen {
                Seen::Measured { time, sample, is_read_only, .. } => {
                    let record = ledger.add_sample(&candidate.volume, time, sample, is_read_only);
                    record.outlook().filter(|_| !is_read_only).and_then(|it| it.time_until_full())
                }
                // A full disk can end its workload, which must not end the alert too.
                Seen::Detached => {
                    ledger.get(&candidate.volume).filter(|it| it.was_left_full(self.ec2.now())).map(|_| 0.0)
                }
                Seen::Unknown(_) => None,
            };
            Subject { candidate, seen, watch, time_until_full, modification: None, warning: None }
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
                    subject.warning = Some(Cause::Refused.with(message));
                }
            }
        }
        outcome
    }

    async fn grow_some(&self, subjects: &mut [&mut Subject], ledger: &mut Ledger) -> Result<()> {
        let ids: Vec<_> = subjects.iter().map(|it| &it.candidate.volume).collect();
        let mut modifications = self.ec2.modifications_of(&ids).await?;
        for subject in subjects.iter_mut() {
            subject.modification = modifications.remove(&subject.candidate.volume);
            subject.modification.iter().for_each(|modification| ledger.note_modification(modification));
        }
        let (now, ledger) = (self.ec2.now().as_second(), &*ledger);
        let mut concerns = Vec::new();
        for subject in subjects.iter_mut().filter(|it| it.may_grow()) {
            let Some(record) = ledger.get(&subject.candidate.volume) else { continue };
            concerns.extend(
                record.outlook().filter(decide::needs_attention).map(|it| (&mut **subject, record, it)),
            );
        }
        let ids: Vec<_> = concerns.iter().map(|(subject, ..)| &subject.candidate.volume).collect();
        let volumes = self.ec2.volumes_of(&ids).await?;
        let mut steps = Vec::new();
        for (subject, record, outlook) in concerns {
            let Some((volume, policy)) = volumes.get(&subject.candidate.volume).zip(subject.policy()) else {
                continue;
            };
            let facts = Facts {
                candidate: &subject.candidate,
                policy,
                cap_gib: self.cap_gib,
                record,
                volume,
                modification: subject.modification.as_ref(),
                is_unsettled: subject.watch.unsettled_until.is_some_and(|end| Instant::now() < end),
                node_trouble: subject.seen.trouble(),
                now,
                interval: self.interval,
            };
            let (plan, warning) = facts.judge(&outlook);
            subject.warning = warning;
            steps.extend(plan.map(|plan| self.take_step(subject, volume, plan)));
        }
        stream::iter(steps).buffer_unordered(STEPS_AT_ONCE).collect::<()>().await;
        Ok(())
    }

    async fn tell_all(&self, subjects: &mut [Subject], ledger: &mut Ledger, health: &LoopHealth) {
        let (mut reports, now) = (Vec::new(), self.ec2.now().as_second());
        for subject in subjects {
            subject.settle_warning();
            let dated = subject.warning.clone().map(|warning| (now, warning));
            ledger.set_standing(&subject.candidate.volume, subject.ceiling_gib(self.cap_gib), dated);
            let notice = subject.warning.as_ref().and_then(|warning| subject.watch.told.news(warning));
            let claim = &subject.candidate.claim;
            reports.extend(notice.map(|notice| async move {
                self.cluster.report(claim, notice).await;
                health.advance();
            }));
        }
        stream::iter(reports).buffer_unordered(STEPS_AT_ONCE).collect::<()>().await;
    }
}
