//! A model of EBS's limits, by the minute. It shares no code with the driver's own.

use crate::traces::Trace;

pub const CEILING_GIB: u32 = 16 * 1024;
const SAMPLE_AGE: usize = 2;
const UNTIL_USABLE: usize = 2;

#[derive(Clone, Copy, PartialEq)]
pub enum Limit {
    FourPerDay,
    SixHours,
}

/// What an autoscaler can know at one minute.
pub struct View<'a> {
    pub minute: usize,
    /// The used GiB and the size at each minute, up to the latest sample.
    pub samples: &'a [(f64, f64)],
    /// A size has been asked for, and no sample shows it yet.
    pub is_resizing: bool,
    pub is_optimizing: bool,
    pub last_request: Option<usize>,
}

pub struct Score {
    pub full_minutes: usize,
    pub mean_unused_gib: f64,
    pub modifications: usize,
}

/// `ask` returns the size that the autoscaler requests. A request waits until EBS allows it, as it does in
/// Kubernetes' resizer.
pub fn run(trace: &Trace, limit: Limit, mut ask: impl FnMut(&View) -> Option<f64>) -> Score {
    let mut size = f64::from(trace.size_gib);
    let (mut requested, mut last_request) = (size, None);
    let (mut starts, mut target, mut completed) = (Vec::<usize>::new(), size, 0);
    let (mut samples, mut full_minutes, mut unused) = (Vec::new(), 0, 0.0);
    for (minute, demand) in trace.demand.iter().enumerate() {
        if starts.last().is_some_and(|start| minute == start + UNTIL_USABLE) {
            size = target;
            completed = minute + (360.0 * demand.min(size) / 1024.0).max(10.0).ceil() as usize;
        }
        samples.push((demand.min(size), size));
        full_minutes += usize::from(*demand > size);
        unused += (size - demand).max(0.0);

        let seen = &samples[..samples.len().saturating_sub(SAMPLE_AGE)];
        let Some((_, seen_size)) = seen.last() else { continue };
        let is_optimizing = target > size || minute < completed;
        let view =
            View { minute, samples: seen, is_resizing: requested > *seen_size, is_optimizing, last_request };
        if let Some(asked) =
            ask(&view).map(|gib| gib.ceil().min(CEILING_GIB.into())).filter(|it| *it > requested)
        {
            (requested, last_request) = (asked, Some(minute));
        }
        let within = |minutes| starts.iter().filter(|start| minute - **start < minutes).count();
        let is_allowed = match limit {
            Limit::FourPerDay => within(24 * 60) < 4,
            Limit::SixHours => within(6 * 60) == 0,
        };
        if requested > target && is_allowed && !is_optimizing {
            target = requested;
            starts.push(minute);
        }
    }
    Score { full_minutes, mean_unused_gib: unused / trace.demand.len() as f64, modifications: starts.len() }
}
