//! Decides whether a volume may take the step that it needs, and what to warn of. Nothing here does I/O.

use std::time::Duration;

use crate::{
    model::{
        GIB, Modification, ModificationState, MoveState, Volume,
        growth::{Cause, DAY, Outlook, Policy, Record, Sample, Step, Warning, next_step},
        quoted,
        size::roughly,
    },
    orchestrator::growth::Candidate,
};

/// A limit is announced this long before the volume would be full at that size.
const WARN_AHEAD: f64 = DAY;

pub(super) struct Plan {
    pub step: Step,
    /// The step's size, or the limit if that is less.
    pub size_gib: u32,
    /// The limit's name, if it has cut the step short.
    pub cut_by: Option<String>,
    pub is_dry_run: bool,
    pub sample: Sample,
    pub sampled_at: i64,
    pub time_until_full: Option<f64>,
}

pub(super) struct Facts<'a> {
    pub candidate: &'a Candidate,
    pub policy: Policy,
    pub cap_gib: Option<u32>,
    pub record: &'a Record,
    pub volume: &'a Volume,
    pub modification: Option<&'a Modification>,
    /// The reads may lack the last step.
    pub is_unsettled: bool,
    pub node_trouble: Option<&'a str>,
    pub now: i64,
    pub interval: Duration,
}

struct Limit {
    size_gib: u32,
    cause: Cause,
    name: String,
}

pub(super) fn is_near(time_until_full: Option<f64>) -> bool {
    time_until_full.is_some_and(|time| time < WARN_AHEAD)
}

/// Whether the volume is worth reading from EC2 and judging. That includes every volume that needs a step.
pub(super) fn needs_attention(outlook: &Outlook) -> bool {
    is_near(outlook.time_until_full()) || outlook.has_little_free()
}

/// Completes "it is ...".
fn fullness(outlook: &Outlook) -> String {
    match outlook.time_until_full().filter(|time| *time < WARN_AHEAD) {
        Some(0.0) => "full".to_owned(),
        Some(time) => format!("expected to be full in {}", roughly(time)),
        None => "nearly full".to_owned(),
    }
}

impl Facts<'_> {
    /// Returns the step to take now, and what to warn of.
    pub fn judge(&self, outlook: &Outlook) -> (Option<Plan>, Option<Warning>) {
        if let Some(obstacle) = self.obstacle(outlook) {
            return (None, Some(obstacle));
        }
        let step = next_step(outlook, &self.record.modifications, self.now, self.interval.as_secs_f64());
        let (time_until_full, limit) = (outlook.time_until_full(), self.limit());
        let at_limit = limit.warning(outlook);
        if self.volume.shape.size_gib >= limit.size_gib {
            return (None, at_limit);
        }
        if let Some((wait, why)) = self.wait_for_ebs(&outlook.sample) {
            let is_too_late =
                step.is_some_and(|it| it.is_urgent) || time_until_full.is_some_and(|time| time < wait);
            let (state, wait) = (fullness(outlook), roughly(wait));
            let message = format!(
                "it is {state}, and EBS allows no change for about {wait}, because {why}; free some space"
            );
            return (None, is_too_late.then(|| Cause::ModificationLimit.with(message)).or(at_limit));
        }
        let plan = step.map(|step| Plan {
            step,
            size_gib: step.size_gib.min(limit.size_gib),
            cut_by: (step.size_gib > limit.size_gib).then_some(limit.name),
            is_dry_run: self.policy.is_dry_run,
            sample: outlook.sample,
            sampled_at: self.record.time,
            time_until_full,
        });
        let failed = self.modification.filter(|it| it.state == ModificationState::Failed && plan.is_some());
        let failure = failed.map(|it| {
            let why = quoted(it.message.as_deref().unwrap_or("no reason given"));
            Cause::Refused.with(format!("EC2's last change to it has failed ({why}); trying again"))
        });
        (plan, failure.or(at_limit))
    }

    /// Returns what rules out a step of any size.
    fn obstacle(&self, outlook: &Outlook) -> Option<Warning> {
        let (size, id, state) = (self.volume.shape.size_gib, &self.volume.id, fullness(outlook));
        let (sample, resize) = (&outlook.sample, self.candidate.resize.as_ref());
        // After a modification to that size, a stale read can show one that is too small.
        let reaches = |it: &Modification, gib| it.target.as_ref().is_none_or(|target| target.size_gib >= gib);
        let overstated = self.candidate.recorded_gib.filter(|gib| *gib > size);
        let overstated = overstated.filter(|gib| !self.modification.is_some_and(|it| reaches(it, *gib)));
        Some(if self.candidate.is_moving || MoveState::of(self.volume).is_blocked() {
            Cause::Move.with(format!("it is {state}, and cannot grow until its move is finished or aborted"))
        } else if !sample.device_bytes.is_multiple_of(GIB) {
            Cause::Settings.with("its filesystem is on a partition, which the driver does not grow")
        } else if let Some(error) = resize.and_then(|resize| resize.error.as_ref()) {
            // The resizer leaves the last final error on the claim, and reports a passing one only in an Event.
            Cause::Refused.with(format!(
                "it is {state}, and its resize keeps being tried (the resizer's Events have the latest answer) after this: {error}"
            ))
        } else if let Some(gib) = overstated.filter(|_| resize.is_none()) {
            Cause::Settings.with(format!(
                "Kubernetes has it down as {gib} GiB, and so would not grow its {size} GiB; ask for more than {gib}Gi once"
            ))
        } else if self.is_unsettled
            || resize.is_some()
            || [sample.device_gib(), self.record.filesystem_gib] != [size; 2]
        {
            let why = self
                .node_trouble
                .map(|trouble| format!(" (the node plugin says {trouble})"))
                .unwrap_or_default();
            Cause::Resize.with(format!(
                "it is {state}, and an earlier resize has not reached its filesystem{why}; run: zonal-csi explain {id}"
            ))
        } else {
            return None;
        })
    }

    fn limit(&self) -> Limit {
        let limit = |size_gib, cause, name: &str| Limit { size_gib, cause, name: name.to_owned() };
        let kind = &self.volume.shape.volume_type;
        let others = [
            self.cap_gib.map(|cap| limit(cap, Cause::Ceiling, "the steward's --max-grow-up-to")),
            Some(limit(*kind.sizes_gib().end(), Cause::VolumeType, &format!("EBS's limit for {kind}"))),
            self.candidate.quota.as_ref().map(|quota| limit(quota.size_gib, Cause::Quota, &quota.name)),
        ];
        let lower = |least: Limit, other: Limit| if other.size_gib < least.size_gib { other } else { least };
        others
            .into_iter()
            .flatten()
            .fold(limit(self.policy.ceiling_gib, Cause::Ceiling, "its ceiling"), lower)
    }

    /// Returns how long EBS is expected to allow no modification, and why.
    fn wait_for_ebs(&self, sample: &Sample) -> Option<(f64, &'static str)> {
        use ModificationState::{Completed, Failed};
        let past = &self.record.modifications;
        let unfinished = self.modification.filter(|it| !matches!(it.state, Completed | Failed));
        let optimizing = unfinished.map(|_| past.rest_of_optimizing(self.now, sample.used_bytes));
        match past.wait(self.now) {
            wait if wait > optimizing.unwrap_or(0.0) => Some((wait, "it has had four in 24 hours")),
            _ => optimizing.map(|wait| (wait, "the last one is still optimizing")),
        }
    }
}

impl Limit {
    fn warning(&self, outlook: &Outlook) -> Option<Warning> {
        let Self { size_gib, cause, name } = self;
        let message = if outlook.sample.device_gib() >= *size_gib {
            format!("it is {}, and {name} keeps it from growing beyond {size_gib} GiB", fullness(outlook))
        } else {
            let time = roughly(outlook.time_until_full_at(*size_gib).filter(|time| *time < WARN_AHEAD)?);
            format!("{name} will stop it at {size_gib} GiB, which is expected to be full in {time}")
        };
        let advice = if *cause == Cause::VolumeType { "use a type that can be larger" } else { "raise that" };
        Some(cause.with(format!("{message}; {advice}, or free some space")))
    }
}
