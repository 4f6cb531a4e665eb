//! Keeps the steward from repeating itself at every scan.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use super::decide::{Cause, Warning};
use crate::orchestrator::{growth::Wish, kubernetes::events::Notice};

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
    pub fn news(&mut self, wish: &Wish, warning: Option<&Warning>) -> Option<Notice> {
        if let Wish::ManagedBy(other) = wish {
            let message = format!("{other} manages this claim, so the steward leaves its size alone");
            return self.is_new(Topic::Text(message.clone())).then(|| Notice::normal("NotGrowing", message));
        }
        let Warning { cause, message } = warning?;
        let (reason, topic) = match cause {
            Cause::Settings => ("NotGrowing", Topic::Text(message.clone())),
            Cause::NoUsage => ("NotGrowing", Topic::Forecast(*cause)),
            Cause::Refused => ("GrowthFailed", Topic::Forecast(*cause)),
            _ => ("GrowthLimited", Topic::Forecast(*cause)),
        };
        self.is_new(topic).then(|| Notice::warning(reason, message))
    }

    pub fn is_new_rehearsal(&mut self) -> bool {
        self.is_new(Topic::Rehearsal)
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
