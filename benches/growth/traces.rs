//! A week of demand for each workload, in GiB by the minute.

use std::f64::consts::TAU;

pub const MINUTES: usize = 7 * 24 * 60;

pub struct Trace {
    pub name: &'static str,
    pub size_gib: u32,
    pub demand: Vec<f64>,
}

/// `added` gives the GiB that have been added after so many hours.
fn trace(name: &'static str, size_gib: u32, used: f64, mut added: impl FnMut(f64) -> f64) -> Trace {
    let demand = (0..MINUTES).map(|minute| (used + added(minute as f64 / 60.0)).max(0.0)).collect();
    Trace { name, size_gib, demand }
}

/// How much of something that begins at `start` and lasts for `hours` is done.
fn done(hour: f64, start: f64, hours: f64) -> f64 {
    ((hour - start) / hours).clamp(0.0, 1.0)
}

fn imports(hour: f64, every: f64, hours: f64) -> f64 {
    (hour / every).floor() + done(hour % every, every / 2.0, hours)
}

fn doubling(hour: f64, every: f64) -> f64 {
    every / 2_f64.ln() * ((hour / every).exp2() - 1.0)
}

pub fn standard() -> Vec<Trace> {
    vec![
        trace("Creep", 100, 50.0, |hour| hour),
        trace("Ingest", 100, 50.0, |hour| 20.0 * hour.min(48.0)),
        trace("Burst", 100, 60.0, |hour| 200.0 * done(hour, 24.0, 1.0)),
        trace("Sawtooth", 500, 250.0, |hour| Some(hour % 6.0).filter(|it| *it <= 0.5).unwrap_or(0.0) * 200.0),
        trace("Large", 4096, 3400.0, |hour| 30.0 * hour),
        trace("Runaway", 20, 10.0, |hour| doubling(hour.min(48.0), 6.0)),
    ]
}

/// Workloads whose sizes, rates and times are drawn from `seed`, with noise on top.
pub fn varied(seed: u64) -> Vec<Trace> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut between = |low: f64, high: f64| low * (high / low).powf(random.f64());
    let size = between(50.0, 2000.0).round();
    let (gib, used) = (size as u32, size * between(0.4, 0.75));
    let (slow, fast) = (size * between(0.002, 0.01), size * between(0.02, 0.06));
    let (lump, hours, start) = (size * between(0.08, 0.3), between(0.5, 3.0), between(12.0, 72.0));
    let (period, noise) = (between(6.0, 12.0), size * between(0.0005, 0.005));
    let mut traces = vec![
        trace("Creep", gib, used, |hour| slow * hour),
        trace("Ingest", gib, used, |hour| fast * hour.min(start)),
        trace("Daily cycle", gib, used, |hour| slow * hour + lump / 2.0 * (TAU * hour / 24.0).sin()),
        trace("Office hours", gib, used, |hour| lump * imports(hour, 24.0, 9.0)),
        trace("Nightly import", gib, used, |hour| lump * imports(hour, 24.0, hours)),
        trace("Preallocation", gib, used, |hour| size * 0.04 * (hour / period).floor()),
        trace("Creep and a burst", gib, used, |hour| slow * hour + 2.0 * lump * done(hour, start, hours)),
        trace("Compaction", gib, used * 0.8, |hour| lump * (hour % period / period) + slow * hour / 4.0),
        trace("Scratch space", gib, used * 0.6, |hour| {
            lump * (done(hour % 24.0, 2.0, hours) - done(hour % 24.0, period + 6.0, 0.01))
        }),
        trace("Runaway", gib, used, |hour| slow / 4.0 * doubling(hour.min(6.0 * period), period)),
        trace("Hourly import", gib, used * 0.5, |hour| lump * imports(hour.min(12.0), 1.0, hours / 15.0)),
    ];
    for demand in traces.iter_mut().flat_map(|trace| &mut trace.demand) {
        *demand += noise * (random.f64() + random.f64() + random.f64() - 1.5) * 2.0;
    }
    traces
}
