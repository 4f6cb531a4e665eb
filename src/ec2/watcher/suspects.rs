//! The volumes, instances, names and zones whose latest calls EC2 has failed or left unanswered.
//!
//! In a lost zone that happens to every call, and the orchestrators never stop retrying. Those calls must not
//! be merged with others, or use up their tokens. This only decides when a call is sent and with what: every
//! retry still asks EC2, and any answer clears its subject.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::ec2::{Class, Ec2, Failure, pacer::Pacer};

const MOST_SUSPECTS: usize = 10_000;
/// This is longer than the sidecars' longest gap between retries.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(900);
/// For this long, one subject's failure suggests that another's is no accident.
const OUTAGE_LASTS: Duration = Duration::from_secs(60);

/// How many calls in a row about a subject have had no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::ec2) enum Standing {
    Sound,
    /// One has, which can happen anywhere. It is kept apart from the failing ones too.
    Doubtful,
    Failing,
}

#[derive(Default)]
pub(in crate::ec2) struct Suspects {
    /// How many calls have failed, and when the last one did.
    strikes: Mutex<BTreeMap<String, (u32, Instant)>>,
    /// When the write that is awaiting its reply was sent.
    writes: Mutex<BTreeMap<String, Instant>>,
}

impl Suspects {
    pub fn strikes(&self, subject: &str) -> u32 {
        let strikes = self.strikes.lock();
        strikes
            .get(subject)
            .filter(|(_, last)| last.elapsed() < FORGOTTEN_AFTER)
            .map_or(0, |(count, _)| *count)
    }

    pub fn standing(&self, subject: &str) -> Standing {
        match self.strikes(subject) {
            0 => Standing::Sound,
            1 => Standing::Doubtful,
            _ => Standing::Failing,
        }
    }

    pub fn strike(&self, subject: &str) {
        let count = self.strikes(subject).saturating_add(1);
        let mut strikes = self.strikes.lock();
        strikes.retain(|_, (_, last)| last.elapsed() < FORGOTTEN_AFTER);
        if strikes.len() < MOST_SUSPECTS || count > 1 {
            strikes.insert(subject.to_owned(), (count, Instant::now()));
        }
    }

    /// Records how a call about `subject` ended.
    pub fn record(&self, subject: &str, failure: Option<&Failure>) {
        match failure.map(|failure| failure.class) {
            Some(Class::Unknown) => self.strike(subject),
            None | Some(Class::Refused | Class::Denied) => drop(self.strikes.lock().remove(subject)),
            Some(Class::NotSent | Class::Throttled) => {}
        }
    }

    /// Records that a write is awaiting its reply, until the result is dropped.
    pub fn writing<'a>(&'a self, subject: &'a str) -> Writing<'a> {
        self.writes.lock().insert(subject.to_owned(), Instant::now());
        Writing { suspects: self, subject }
    }

    fn is_outage_beside(&self, subject: &str) -> bool {
        self.standing(subject) == Standing::Failing
            || self
                .strikes
                .lock()
                .iter()
                .any(|(other, (_, last))| other != subject && last.elapsed() < OUTAGE_LASTS)
    }
}

pub(in crate::ec2) struct Writing<'a> {
    suspects: &'a Suspects,
    subject: &'a str,
}

impl Drop for Writing<'_> {
    fn drop(&mut self) {
        self.suspects.writes.lock().remove(self.subject);
    }
}

/// Lets the calls about suspects into one pacer's queue one at a time.
#[derive(Default)]
pub(in crate::ec2) struct Gates {
    doubtful: tokio::sync::Mutex<()>,
    failing: tokio::sync::Mutex<()>,
}

impl Gates {
    /// Returns when a call may join the queue. The caller keeps the result until it has its token.
    pub async fn pass(&self, pacer: &Pacer, standing: Standing) -> Option<tokio::sync::MutexGuard<'_, ()>> {
        match standing {
            Standing::Sound => None,
            Standing::Doubtful => Some(self.doubtful.lock().await),
            Standing::Failing => {
                let gate = self.failing.lock().await;
                pacer.until_spare().await;
                Some(gate)
            }
        }
    }
}

impl Ec2 {
    /// Whether the latest call about `subject` had no answer, in what looks like an outage.
    pub(crate) fn seems_cut_off(&self, subject: &str) -> bool {
        let suspects = &self.shared.lanes.suspects;
        suspects.strikes(subject) > 0 && suspects.is_outage_beside(subject)
    }

    /// Whether a write about `subject` has had no reply for `time`, in what looks like an outage.
    pub(crate) fn seems_to_hang(&self, subject: &str, time: Duration) -> bool {
        let suspects = &self.shared.lanes.suspects;
        let sent = suspects.writes.lock().get(subject).copied();
        sent.is_some_and(|sent| sent.elapsed() >= time) && suspects.is_outage_beside(subject)
    }
}
