//! How fast a filesystem is filling.
//!
//! No one rate describes a database, so a forecast has a trend for each of a series of windows, from the last
//! three minutes to the last three days. A trend counts only if usage rose in each third of its window, and by
//! more than it often falls. The thirds end at real samples, so a preallocated file lies in only one of them, even if
//! samples were missed.

use super::{DAY, HOUR, History, MINUTE, Resource, Sample};

const SHORTEST_WINDOW: f64 = 3.0 * MINUTE;
/// Noise is measured over this much of the history.
const NOISY_AGES: f64 = 2.0 * HOUR;
/// A new volume's first load is expected to lie within this much of its history.
const FIRST_HOURS: f64 = 6.0 * HOUR;
/// A trend is expected to go on for this many times its window, and for at least [`LEAST_TRUST`].
const TRUST: f64 = 3.0;
const LEAST_TRUST: f64 = 75.0 * MINUTE;
/// A rate that rises within a shorter window is more likely a surge that is beginning.
const SHORTEST_ACCELERATING_WINDOW: f64 = 3.0 * HOUR;
/// Acceleration may multiply a forecast by at most this.
const MOST_ACCELERATION: f64 = 2.5;

#[derive(Clone, Copy, Debug)]
pub(super) struct Trend {
    pub window: f64,
    /// The rise each second that has been kept up, or 0.
    pub rate: f64,
    /// The rise each second over the whole window, jumps included, as far as both its halves bear that out.
    pub recurring_rate: f64,
    /// The rate's own growth each second, as an exponent.
    acceleration: f64,
}

/// What lies between two points of a history.
struct Piece {
    rise: f64,
    span: f64,
    is_busy: bool,
}

pub(super) struct Forecast {
    pub resource: Resource,
    pub used: f64,
    pub capacity: f64,
    pub is_exhausted: bool,
    /// The shortest window is first.
    pub trends: Vec<Trend>,
    curve: Vec<(f64, f64)>,
}

/// The forecasts for all that a filesystem can run out of.
pub(crate) struct Outlook {
    pub sample: Sample,
    pub(super) forecasts: Vec<Forecast>,
}

impl Trend {
    /// How far ahead this trend is believed.
    pub fn trusted_for(&self) -> f64 {
        LEAST_TRUST.max(TRUST * self.window)
    }

    pub fn rise_within(&self, span: f64) -> f64 {
        // The rate is that of the middle of the window, and the span's mean rate is about that of its middle.
        let factor = (self.acceleration * (self.window + span) / 2.0).exp();
        self.rate * span * factor.min(MOST_ACCELERATION)
    }
}

impl Forecast {
    fn new(history: &History, sample: &Sample, resource: Resource) -> Self {
        let (used, capacity) = sample.level(resource);
        let is_exhausted = match resource {
            Resource::Bytes if !sample.lacks(Resource::Inodes) => sample.is_all_but_full(),
            _ => sample.lacks(resource),
        };
        let curve = history.curve(resource);
        let mut forecast = Self { resource, used, capacity, is_exhausted, trends: Vec::new(), curve };
        let span = forecast.span();
        if span >= SHORTEST_WINDOW || forecast.curve.len() > 3 {
            let windows = std::iter::successors(Some(SHORTEST_WINDOW), |window| Some(window * 1.5));
            let windows = windows.take_while(|window| *window < span).chain([span]);
            let noise = forecast.noise();
            forecast.trends = windows.map(|window| forecast.trend(window, noise)).collect();
        }
        forecast
    }

    /// How far back the history reaches.
    pub fn span(&self) -> f64 {
        self.curve.last().map_or(0.0, |(age, _)| *age)
    }

    pub fn used_at(&self, age: f64) -> f64 {
        let older = self.curve.partition_point(|(own, _)| *own < age);
        match (self.curve.get(older.saturating_sub(1)), self.curve.get(older)) {
            (Some(&(near, a)), Some(&(far, b))) if far > near => a + (b - a) * (age - near) / (far - near),
            (point, _) => point.map_or(self.used, |(_, used)| *used),
        }
    }

    /// Returns the second largest fall of the last hours. The largest may be a clean-up.
    fn noise(&self) -> f64 {
        let recent = self.curve.windows(2).take_while(|pair| pair[0].0 < NOISY_AGES);
        second_largest(recent.map(|pair| pair[1].1 - pair[0].1))
    }

    fn trend(&self, window: f64, noise: f64) -> Trend {
        let nearest = |n: f64| {
            let distance = |point: &&(f64, f64)| (point.0 - n * window / 3.0).abs();
            self.curve.iter().min_by(|a, b| distance(a).total_cmp(&distance(b))).copied().unwrap_or_default()
        };
        let ends = [0.0, 1.0, 2.0, 3.0].map(nearest);
        let thirds = [0, 1, 2].map(|n| (ends[n].1 - ends[n + 1].1, ends[n + 1].0 - ends[n].0));
        let (half, rate) =
            (nearest(1.5), |new: (f64, f64), old: (f64, f64)| (new.1 - old.1) / (old.0 - new.0).max(1.0));
        let recurring_rate =
            rate(ends[0], ends[3]).min(2.0 * rate(ends[0], half).min(rate(half, ends[3]))).max(0.0);
        if thirds.iter().any(|(rise, _)| *rise <= noise) {
            return Trend { window, rate: 0.0, recurring_rate, acceleration: 0.0 };
        }
        let [newest, middle, oldest] = thirds.map(|(rise, span)| rise / span);
        let growth = (newest / middle).min(middle / oldest).max(1.0);
        Trend {
            window,
            rate: ((newest + middle + oldest) / 3.0).min(1.5 * newest.min(middle).min(oldest)),
            recurring_rate,
            acceleration: if window < SHORTEST_ACCELERATING_WINDOW {
                0.0
            } else {
                growth.ln() / (window / 3.0)
            },
        }
    }

    /// Returns the size of the imports that keep adding to the data, or 0 unless there have been two.
    pub fn recurring_import(&self) -> f64 {
        let mean_rate = (self.used_at(0.0) - self.used_at(self.span())) / self.span().max(1.0);
        let noise = self.noise();
        let piece = |ends: &[(f64, f64)]| {
            let (rise, span) = (ends[0].1 - ends[1].1, ends[1].0 - ends[0].0);
            // Over the shortest spans, noise would look like a pause.
            let doubt = if ends[0].0 < NOISY_AGES { 2.0 * noise } else { 0.0 };
            Piece { rise, span, is_busy: rise + doubt > mean_rate * span / 3.0 }
        };
        let pieces: Vec<_> = self.curve.windows(2).map(piece).collect();
        let busy_for: f64 = pieces.iter().filter(|it| it.is_busy).map(|it| it.span).sum();
        // Early in a history, rises with little time between them are more likely parts of one load.
        if self.span() < HOUR || (self.span() < FIRST_HOURS && busy_for > self.span() / 3.0) {
            return 0.0;
        }
        let runs = pieces.chunk_by(|a, b| a.is_busy && b.is_busy);
        let imports = runs.map(|run| run.iter().map(|it| it.rise).sum());
        // What is freed again needs no more room next time.
        let (_, freed) =
            self.curve.iter().fold((f64::INFINITY, 0.0_f64), |(lowest_later, freed), (_, used)| {
                (lowest_later.min(*used), freed.max(used - lowest_later))
            });
        (second_largest(imports) - freed).min(mean_rate * DAY).max(0.0)
    }

    /// Goes by the trends that are believed that far ahead, and by the whole history once that has a day.
    fn time_to_reach(&self, capacity: f64) -> Option<f64> {
        let room = (capacity - self.used).max(0.0);
        let believed = |trend: &Trend| Some(room / trend.rate).filter(|time| *time <= trend.trusted_for());
        let overall = self.trends.last().filter(|all| all.window >= DAY && all.recurring_rate > 0.0);
        self.trends
            .iter()
            .filter_map(believed)
            .chain(overall.map(|all| room / all.recurring_rate))
            .reduce(f64::min)
    }

    /// Goes by the longest trend, however far ahead that is.
    fn time_to_fill_at_last_rate(&self) -> Option<f64> {
        self.trends
            .last()
            .filter(|all| all.rate > 0.0)
            .map(|all| (self.capacity - self.used).max(0.0) / all.rate)
    }
}

/// Returns 0 unless two of the values are above that.
fn second_largest(values: impl Iterator<Item = f64>) -> f64 {
    values.fold((0.0, 0.0), |(first, second): (f64, f64), it| (first.max(it), second.max(first.min(it)))).1
}

impl Outlook {
    pub fn new(history: &History, sample: &Sample) -> Self {
        let forecasts = [Resource::Bytes, Resource::Inodes].map(|it| Forecast::new(history, sample, it));
        Self { sample: *sample, forecasts: forecasts.into_iter().filter(|it| it.capacity > 0.0).collect() }
    }

    /// Returns `None` if the filesystem is not filling.
    pub fn time_until_full(&self) -> Option<f64> {
        if self.sample.is_full() {
            return Some(0.0);
        }
        let at_last_rate = self.forecasts.iter().filter_map(Forecast::time_to_fill_at_last_rate);
        at_last_rate.chain(self.time_until_full_at(self.sample.device_gib())).reduce(f64::min)
    }

    /// The same if the volume had this size, but only as far ahead as its trends are believed.
    pub fn time_until_full_at(&self, size_gib: u32) -> Option<f64> {
        let factor = f64::from(size_gib) / f64::from(self.sample.device_gib().max(1));
        self.forecasts.iter().filter_map(|it| it.time_to_reach(it.capacity * factor)).reduce(f64::min)
    }
}
