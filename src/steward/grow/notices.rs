//! Keeps the steward from repeating itself at every scan.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use crate::{
    model::growth::{Cause, Warning},
    orchestrator::kubernetes::events::Notice,
};

/// Kubernetes deletes an Event after an hour.
const REPEAT: Duration = Duration::from_mins(30);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Topic {
    /// A forecast changes at each scan, so it counts as news only by its cause.
    Forecast(Cause),
    Text(String),
    Rehearsal,
}

/// What a claim has been told lately, and when.
#[derive(Default)]
pub(super) struct Told(BTreeMap<Topic, Instant>);

impl Told {
    pub fn news(&mut self, Warning { cause, message }: &Warning) -> Option<Notice> {
        let (reason, topic) = match cause {
            Cause::DryRun => return None,
            Cause::Settings | Cause::OtherAutoscaler => ("NotGrowing", Topic::Text(message.clone())),
            Cause::NoUsage => ("NotGrowing", Topic::Forecast(*cause)),
            Cause::Refused => ("GrowthFailed", Topic::Forecast(*cause)),
            _ => ("GrowthLimited", Topic::Forecast(*cause)),
        };
        self.is_new(topic).then(|| Notice {
            is_warning: !cause.is_chosen(),
            reason,
            message: message.clone(),
        })
    }

    pub fn has_rehearsed(&self) -> bool {
        self.0.get(&Topic::Rehearsal).is_some_and(|told| told.elapsed() < REPEAT)
    }

    pub fn note_rehearsal(&mut self) {
        self.0.insert(Topic::Rehearsal, Instant::now());
    }

    /// After a step, whatever stands in the way of the next is news again.
    pub fn forget(&mut self) {
        self.0.clear();
    }

    fn is_new(&mut self, topic: Topic) -> bool {
        self.0.retain(|_, told| told.elapsed() < REPEAT);
        let is_new = !self.0.contains_key(&topic);
        self.0.entry(topic).or_insert_with(Instant::now);
        is_new
    }
}
