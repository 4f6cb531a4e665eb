//! Decides on the next step of growth.
//!
//! Modifications are scarce and growth cannot be undone, so the rule acts late, when it knows most, and then takes
//! a step that lasts until EBS allows the next.

use super::{
    HOUR, MINUTE, Modifications, Outlook, Resource,
    forecast::{Forecast, Trend},
    pace,
};

/// The share of a filesystem that is kept free for surges, at least.
const RESERVE: f64 = 0.10;
/// After a step, at least this many times the reserve is free.
const REFILL: f64 = 1.8;
/// A younger trend may be an import, so only an urgent step is sized for it.
const ESTABLISHED: f64 = 4.0 * HOUR;
/// The reserve must have been in use for this long, so that a surge has shown itself before a step is sized.
const SETTLING: f64 = 5.0 * MINUTE;
/// Steps this far apart never reach the daily limit. It is also what EBS used to require.
const SPACING: f64 = 6.0 * HOUR;
/// A step is urgent this long before the filesystem is full. The longer a trend has lasted, the earlier.
const LEAST_LEAD: f64 = 10.0 * MINUTE;
const MOST_LEAD: f64 = HOUR;
/// A forecast is multiplied by this.
const MARGIN: f64 = 1.2;
/// How much a filesystem grows at least once it is full, because it then hides its rate. The second is for one that
/// is full again within [`SPACING`].
const GROWTH_WHEN_FULL: [f64; 2] = [1.5, 2.0];
/// A younger trend may be a spill that is freed again, and would buy terabytes if it were believed for all the hours
/// that a large volume optimizes. It may double a volume, or add this many GiB.
const PROVEN: f64 = 30.0 * MINUTE;
const UNPROVEN_GIB: f64 = 512.0;
/// It may add this many times as much to a filesystem that is full again within [`SPACING`].
const UNPROVEN_AGAIN: f64 = 4.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Step {
    /// No ceiling has been applied to this.
    pub size_gib: u32,
    /// What is running out.
    pub resource: Resource,
    /// The filesystem is full, or is about to be. Otherwise the step only restores the reserve.
    pub is_urgent: bool,
    /// The rise each second that the step is sized for.
    pub rate: f64,
    /// How long EBS is expected to allow no further step.
    pub locked_for: f64,
}

/// Returns the step that the volume needs now, whether or not EBS would allow one. The next sample is expected
/// after `interval`.
pub(crate) fn next_step(outlook: &Outlook, past: &Modifications, now: i64, interval: f64) -> Option<Step> {
    let optimizing = pace::optimizing(outlook.sample.used_bytes as f64);
    let locked_for = optimizing.max(past.wait_after_another(now));
    let is_urgent = outlook.forecasts.iter().any(|forecast| forecast.is_urgent(interval));
    let is_too_soon = past.since_last(now) < SPACING;
    let is_due = !is_too_soon
        && outlook.forecasts.iter().any(Forecast::is_in_reserve)
        && !outlook.forecasts.iter().any(|forecast| forecast.is_surging(locked_for));
    if !is_urgent && !is_due {
        return None;
    }
    let size = outlook.sample.device_gib();
    let is_days_last = locked_for > optimizing;
    let step_for = |forecast: &Forecast| {
        let trust = match (is_days_last, is_too_soon && forecast.is_exhausted) {
            // Too small a step would leave the filesystem full until tomorrow.
            (true, _) => f64::INFINITY,
            (false, true) => UNPROVEN_AGAIN,
            (false, false) => 1.0,
        };
        let unproven_share = trust * (UNPROVEN_GIB / f64::from(size)).max(1.0);
        let (rise, rate) = forecast.greatest_rise(locked_for, interval, is_urgent.then_some(unproven_share));
        let refilled = forecast.used / (1.0 - REFILL * RESERVE);
        let mut needed = refilled.max(forecast.used + rise.max(REFILL * forecast.recurring_import()));
        if forecast.is_exhausted {
            needed = needed.max(forecast.capacity * GROWTH_WHEN_FULL[usize::from(is_too_soon)]);
        }
        let size_gib = (f64::from(size) * needed / forecast.capacity).ceil() as u32;
        Step { size_gib, resource: forecast.resource, is_urgent, rate, locked_for }
    };
    outlook.forecasts.iter().map(step_for).max_by_key(|step| step.size_gib).filter(|it| it.size_gib > size)
}

fn lead(trend: &Trend, interval: f64) -> f64 {
    MOST_LEAD.min(LEAST_LEAD + trend.window / 12.0) + interval
}

impl Outlook {
    /// Whether any of the reserve is in use.
    pub fn has_little_free(&self) -> bool {
        self.forecasts.iter().any(|it| it.capacity - it.used < it.reserve())
    }
}

impl Forecast {
    fn is_urgent(&self, interval: f64) -> bool {
        let fills = |trend: &Trend| self.used + trend.rate * lead(trend, interval) >= self.capacity;
        self.is_exhausted || self.trends.iter().any(fills)
    }

    fn reserve(&self) -> f64 {
        (RESERVE * self.capacity).max(MARGIN * self.recurring_import())
    }

    fn is_in_reserve(&self) -> bool {
        let lowest = self.used.min(self.used_at(SETTLING));
        self.span() >= SETTLING && self.capacity - lowest < self.reserve()
    }

    /// Whether a trend that is too young to be believed would call for a much larger step. If so, the rule waits
    /// until the surge has ended, has become believable, or has made the step urgent.
    fn is_surging(&self, locked_for: f64) -> bool {
        let [believed, feared] =
            [None, Some(f64::INFINITY)].map(|urgency| self.greatest_rise(locked_for, 0.0, urgency).0);
        feared > 1.5 * believed.max(REFILL * RESERVE * self.capacity)
    }

    /// Returns the most that usage is expected to rise before the next step, and the rate behind that. An urgent
    /// step has to last for `locked_for` at even the youngest trend. `urgency` is the share of the capacity that an
    /// unproven trend may add to one.
    fn greatest_rise(&self, locked_for: f64, interval: f64, urgency: Option<f64>) -> (f64, f64) {
        let wanted = locked_for.max(SPACING);
        let kept_up = |trend: &Trend| {
            let span = wanted.min(trend.trusted_for()).max(urgency.map_or(0.0, |_| locked_for));
            let most = urgency
                .filter(|_| trend.window < PROVEN)
                .map_or(f64::INFINITY, |share| share * self.capacity);
            (most.min(MARGIN * trend.rise_within(span + lead(trend, interval))), trend.rate)
        };
        let believed = self.trends.iter().filter(|trend| urgency.is_some() || trend.window >= ESTABLISHED);
        // Imports that recur are no trend, but they add up over a window that is long enough, or over all of a shorter
        // history that has two of them. That is less certain, so it may add no more than the capacity.
        let enough = if self.recurring_import() > 0.0 { wanted.min(self.span()) } else { wanted };
        let recurring = |trend: &Trend| {
            let most = if trend.window < wanted { self.capacity } else { f64::INFINITY };
            (most.min(MARGIN * trend.recurring_rate * wanted), trend.recurring_rate)
        };
        let long = self.trends.iter().filter(|trend| trend.window >= enough);
        let rises = believed.map(kept_up).chain(long.map(recurring));
        rises.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default()
    }
}
