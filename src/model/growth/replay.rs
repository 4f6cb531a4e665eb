//! Runs the rule over a history of usage, against a model of EBS.

use super::{HOUR, History, Modifications, Outlook, Sample, Step, next_step, pace};
use crate::model::GIB;

/// How old a sample is when the rule gets it, and how long after a modification begins its size is usable.
const SAMPLE_AGE: i64 = 120;
const UNTIL_USABLE: i64 = 120;
/// The steward sees that a modification has ended only at its next scan.
const UNTIL_NOTICED: i64 = 60;

/// The bytes that a workload had, or would have had if there had been room.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Demand {
    pub time: i64,
    pub bytes: u64,
}

pub(crate) struct Settings {
    pub size_gib: u32,
    pub limit_gib: u32,
    /// EBS also keeps modifications six hours apart, as it used to. A request waits for that.
    pub has_six_hour_rule: bool,
}

pub(crate) struct Request {
    pub time: i64,
    pub size_gib: u32,
    pub step: Step,
    /// The sample that the step was decided on.
    pub sample: Sample,
}

pub(crate) struct Replay {
    pub requests: Vec<Request>,
    /// The usable size at each row.
    pub sizes_gib: Vec<u32>,
}

/// The modification that is under way, or is waiting to begin.
#[derive(Clone, Copy)]
struct Change {
    usable_at: i64,
    size_gib: u32,
    /// This is known once the size is usable.
    ends_at: Option<i64>,
}

/// The times of `rows` must increase.
pub(crate) fn replay(rows: &[Demand], settings: &Settings) -> Replay {
    let (mut history, mut past) = (History::default(), Modifications::default());
    let (mut size_gib, mut change) = (settings.size_gib, None::<Change>);
    let mut outcome = Replay { requests: Vec::new(), sizes_gib: Vec::new() };
    for (index, row) in rows.iter().enumerate() {
        if let Some(change) = change.as_mut().filter(|it| it.ends_at.is_none() && row.time >= it.usable_at) {
            size_gib = change.size_gib;
            let optimizing = pace::optimizing(sample(row, size_gib).used_bytes as f64);
            change.ends_at = Some(change.usable_at + optimizing.ceil() as i64);
        }
        outcome.sizes_gib.push(size_gib);
        let (sample, now) = (sample(row, size_gib), row.time + SAMPLE_AGE);
        history.add(row.time, &sample);
        let is_changing = change.is_some_and(|it| it.ends_at.is_none_or(|end| now < end + UNTIL_NOTICED));
        if is_changing || past.wait(now) > 0.0 || size_gib >= settings.limit_gib {
            continue;
        }
        // One long gap is missing data, and says nothing about when the next row comes.
        let gaps = rows[index.saturating_sub(2)..=index].windows(2).map(|pair| pair[1].time - pair[0].time);
        let interval = gaps.min().unwrap_or(0) as f64;
        let Some(step) = next_step(&Outlook::new(&history, &sample), &past, now, interval) else { continue };
        let wait = if settings.has_six_hour_rule { 6.0 * HOUR - past.since_last(now) } else { 0.0 };
        let (begins, size_gib) = (now + wait.max(0.0) as i64, step.size_gib.min(settings.limit_gib));
        past.add(begins);
        change = Some(Change { usable_at: begins + UNTIL_USABLE, size_gib, ends_at: None });
        outcome.requests.push(Request { time: now, size_gib, step, sample });
    }
    outcome
}

fn sample(row: &Demand, size_gib: u32) -> Sample {
    let size = u64::from(size_gib) * GIB;
    let used_bytes = row.bytes.min(size);
    Sample {
        device_bytes: size,
        total_bytes: size,
        used_bytes,
        free_bytes: size - used_bytes,
        ..Sample::default()
    }
}
