//! Decides whether a volume may take the step that it needs, and what to warn of. Nothing here does I/O.

use std::time::Duration;

use crate::{
    model::{
        MoveState, Volume,
        growth::{DAY, Outlook, Policy, Record, Sample, Step, next_step},
        size::roughly,
    },
    orchestrator::growth::Candidate,
};

/// A limit is announced this long before the volume would be full at that size.
const WARN_AHEAD: f64 = DAY;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cause {
    Ceiling,
    Quota,
    VolumeType,
    ModificationLimit,
    Resize,
    Move,
    Refused,
    NoUsage,
    Settings,
}

#[derive(Debug)]
pub(super) struct Warning {
    pub cause: Cause,
    pub message: String,
}

#[derive(Debug)]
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

#[derive(Debug, Default)]
pub(super) struct Verdict {
    pub plan: Option<Plan>,
    pub warning: Option<Warning>,
}

pub(super) struct Facts<'a> {
    pub candidate: &'a Candidate,
    pub policy: Policy,
    pub cap_gib: Option<u32>,
    pub record: &'a Record,
    pub volume: &'a Volume,
    /// Its latest modification has not ended.
    pub is_being_modified: bool,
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
    advice: &'static str,
}

impl Cause {
    /// The value of the metric's label.
    pub fn word(self) -> &'static str {
        match self {
            Self::Ceiling => "ceiling",
            Self::Quota => "quota",
            Self::VolumeType => "volume-type",
            Self::ModificationLimit => "modification-limit",
            Self::Resize => "resize",
            Self::Move => "move",
            Self::Refused => "refused",
            Self::NoUsage => "no-usage",
            Self::Settings => "settings",
        }
    }
}

pub(super) fn is_near(time_until_full: Option<f64>) -> bool {
    time_until_full.is_some_and(|time| time < WARN_AHEAD)
}

/// If this is false, [`Facts::judge`] would neither plan a step nor warn.
pub(super) fn needs_attention(record: &Record, now: i64, interval: Duration) -> bool {
    record.outlook().is_some_and(|outlook| {
        is_near(outlook.time_until_full())
            || next_step(&outlook, &record.modifications, now, interval.as_secs_f64()).is_some()
    })
}

/// Completes "it is ...".
fn fullness(sample: &Sample, time_until_full: Option<f64>) -> String {
    match time_until_full.filter(|time| *time < WARN_AHEAD) {
        _ if sample.is_full() => "full".to_owned(),
        Some(time) => format!("expected to be full in {}", roughly(time)),
        None => "nearly full".to_owned(),
    }
}

impl Facts<'_> {
    pub fn judge(&self) -> Verdict {
        let (Some(sample), Some(outlook)) = (self.record.sample, self.record.outlook()) else {
            return Verdict::default();
        };
        let step = next_step(&outlook, &self.record.modifications, self.now, self.interval.as_secs_f64());
        let (time_until_full, limit) = (outlook.time_until_full(), self.limit());
        let state = fullness(&sample, time_until_full);
        let only_warn = |cause, message| Verdict { plan: None, warning: Some(Warning { cause, message }) };
        if self.candidate.is_moving || MoveState::of(self.volume).is_blocked() {
            return only_warn(
                Cause::Move,
                format!("it is {state}, and cannot grow until its move is finished or aborted"),
            );
        }
        let (size, id) = (self.volume.shape.size_gib, &self.volume.id);
        let sizes = [sample.device_gib(), self.record.filesystem_gib];
        if self.is_unsettled || self.candidate.is_resizing || sizes != [size; 2] {
            let cause = self
                .node_trouble
                .map(|trouble| format!(" (the node plugin says {trouble})"))
                .unwrap_or_default();
            return only_warn(
                Cause::Resize,
                format!(
                    "it is {state}, and an earlier resize has not reached its filesystem{cause}; run: zonal-csi explain {id}"
                ),
            );
        }
        let at_limit = self.limit_warning(&limit, &outlook, &sample, step.is_some());
        if size >= limit.size_gib {
            return Verdict { plan: None, warning: at_limit };
        }
        if let Some((wait, why)) = self.wait_for_ebs(&sample) {
            let is_too_late =
                step.is_some_and(|it| it.is_urgent) || time_until_full.is_some_and(|time| time < wait);
            let message = format!(
                "it is {state}, and EBS allows no change for about {}, because {why}; free some space",
                roughly(wait)
            );
            return if is_too_late {
                only_warn(Cause::ModificationLimit, message)
            } else {
                Verdict { plan: None, warning: at_limit }
            };
        }
        let plan = step.map(|step| Plan {
            step,
            size_gib: step.size_gib.min(limit.size_gib),
            cut_by: (step.size_gib > limit.size_gib).then_some(limit.name),
            is_dry_run: self.policy.is_dry_run,
            sample,
            sampled_at: self.record.time,
            time_until_full,
        });
        Verdict { plan, warning: at_limit }
    }

    fn limit(&self) -> Limit {
        let limit =
            |size_gib, cause, name: &str, advice| Limit { size_gib, cause, name: name.to_owned(), advice };
        let kind = &self.volume.shape.volume_type;
        let others = [
            self.cap_gib.map(|cap| {
                limit(cap, Cause::Ceiling, "the steward's --max-grow-up-to", "have the operator raise that")
            }),
            Some(limit(
                *kind.sizes_gib().end(),
                Cause::VolumeType,
                &format!("EBS's limit for {kind}"),
                "use a type that can be larger",
            )),
            self.candidate
                .quota
                .as_ref()
                .map(|quota| limit(quota.size_gib, Cause::Quota, &quota.name, "raise that")),
        ];
        let ceiling = limit(self.policy.ceiling_gib, Cause::Ceiling, "its ceiling", "raise that");
        others
            .into_iter()
            .flatten()
            .fold(ceiling, |least, it| if it.size_gib < least.size_gib { it } else { least })
    }

    fn limit_warning(
        &self,
        limit: &Limit,
        outlook: &Outlook,
        sample: &Sample,
        needs_step: bool,
    ) -> Option<Warning> {
        let Limit { size_gib, cause, name, advice } = limit;
        let has_reached = sample.device_gib() >= *size_gib;
        let time =
            if has_reached { outlook.time_until_full() } else { outlook.time_until_full_at(*size_gib) };
        let message = match time {
            _ if has_reached && (needs_step || is_near(time)) => {
                format!("it is {}, and {name}, {size_gib} GiB, keeps it from growing", fullness(sample, time))
            }
            Some(time) if time < WARN_AHEAD => {
                format!(
                    "{name} will stop it at {size_gib} GiB, which is expected to be full in {}",
                    roughly(time)
                )
            }
            _ => return None,
        };
        Some(Warning { cause: *cause, message: format!("{message}; {advice}, or free some space") })
    }

    /// Returns how long EBS is expected to allow no modification, and why.
    fn wait_for_ebs(&self, sample: &Sample) -> Option<(f64, &'static str)> {
        let past = &self.record.modifications;
        let optimizing = self.is_being_modified.then(|| past.rest_of_optimizing(self.now, sample.used_bytes));
        match past.wait(self.now) {
            wait if wait > optimizing.unwrap_or(0.0) => Some((wait, "it has had four in 24 hours")),
            _ => optimizing.map(|wait| (wait, "the last one is still optimizing")),
        }
    }
}
