//! What the steward knows of one claim during a scan.

use tokio::time::Instant;

use super::{nodes::Seen, notices::Told};
use crate::{
    model::{
        Modification,
        growth::{Cause, Policy, Warning},
    },
    orchestrator::growth::{Candidate, Wish},
    telemetry::VolumeUsage,
};

/// For how many scans a volume may have no sample, or be resizing, before its claim gets a warning.
pub(super) const SCANS_WITHOUT_SAMPLE: u32 = 5;
const SCANS_RESIZING: u32 = 10;

/// What the leader carries from one scan to the next. A new leader can do without it.
#[derive(Default)]
pub(super) struct Watch {
    scans_without_sample: u32,
    scans_resizing: u32,
    /// Until then, reads may not show the step that was last asked for.
    pub unsettled_until: Option<Instant>,
    pub told: Told,
}

pub(super) struct Subject {
    pub candidate: Candidate,
    pub seen: Seen,
    pub watch: Watch,
    pub time_until_full: Option<f64>,
    /// Its latest modification.
    pub modification: Option<Modification>,
    pub warning: Option<Warning>,
}

impl Subject {
    pub fn policy(&self) -> Option<Policy> {
        if let Wish::Grow(policy) = self.candidate.wish { Some(policy) } else { None }
    }

    /// Only an opted-in claim with a sample from this scan may grow.
    pub fn may_grow(&self) -> bool {
        self.policy().is_some() && matches!(self.seen, Seen::Measured { is_read_only: false, .. })
    }

    /// Returns `None` unless the steward really grows the volume.
    pub fn ceiling_gib(&self, cap_gib: Option<u32>) -> Option<u32> {
        let policy = self.policy().filter(|policy| !policy.is_dry_run)?;
        Some(policy.ceiling_gib.min(cap_gib.unwrap_or(u32::MAX)))
    }

    /// Adds the warnings that need nothing from EC2, and holds back those about what is usually over in a moment. Call
    /// this once in each scan.
    pub fn settle_warning(&mut self) {
        let count = |scans: &mut u32, holds: bool| *scans = if holds { scans.saturating_add(1) } else { 0 };
        let is_resizing = self.warning.as_ref().is_some_and(|it| it.cause == Cause::Resize);
        count(&mut self.watch.scans_resizing, is_resizing);
        count(&mut self.watch.scans_without_sample, matches!(self.seen, Seen::Unknown(_)));
        let is_early =
            is_resizing && self.watch.scans_resizing < SCANS_RESIZING && self.seen.trouble().is_none();
        self.warning = match (&self.candidate.wish, &self.seen) {
            (Wish::None, _) => None,
            (Wish::Mistaken(mistake), _) => Some(Cause::Settings.with(mistake)),
            (Wish::ManagedBy(other), _) => {
                Some(Cause::OtherAutoscaler.with(format!("{other} manages this claim, so the steward leaves its size alone")))
            }
            (_, Seen::Unknown(why)) if self.watch.scans_without_sample >= SCANS_WITHOUT_SAMPLE => {
                Some(Cause::NoUsage.with(format!("it cannot grow while its usage is unknown: {why}")))
            }
            (_, Seen::Detached) if self.time_until_full.is_some() => Some(Cause::NoUsage.with(format!(
                "it had no room left when it was last mounted, and grows only while it is; run: zonal-csi explain {}",
                self.candidate.volume
            ))),
            (Wish::Grow(policy), _) => {
                let dry_run = policy.is_dry_run.then(|| Cause::DryRun.with("it is set to a dry run, or inherits that, so no step is taken"));
                self.warning.take().filter(|_| !is_early).or(dry_run)
            }
        };
    }

    pub fn series(&self) -> Option<VolumeUsage> {
        let Candidate { claim, volume, .. } = &self.candidate;
        let sample = if let Seen::Measured { sample, .. } = self.seen { Some(sample) } else { None };
        let cause = self.warning.as_ref().map(|warning| warning.cause).filter(|cause| !cause.is_chosen());
        (sample.is_some() || self.time_until_full.is_some() || cause.is_some()).then(|| VolumeUsage {
            namespace: claim.namespace.clone(),
            claim: claim.name.clone(),
            volume: volume.clone(),
            sample,
            time_until_full: self.time_until_full,
            grows: self.ceiling_gib(None).is_some(),
            limited_by: cause.map(Cause::word),
        })
    }
}
