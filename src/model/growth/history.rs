//! Three days of a filesystem's usage, in a few dozen points.

use serde::{Deserialize, Serialize};

use super::{Resource, Sample};

const KEPT_SECONDS: u32 = 3 * 86_400;
/// Neighbouring points may be this fraction of their age apart.
const THINNING: u32 = 3;
const MIB: u64 = 1 << 20;

/// The oldest point is first. It is stored as the difference of each point from the one before.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "Vec<[i64; 3]>", try_from = "Vec<[i64; 3]>")]
pub(crate) struct History(Vec<Point>);

#[derive(Clone, Copy, Debug, PartialEq)]
struct Point {
    time: u32,
    mib: u32,
    inodes: u32,
}

impl History {
    /// A full filesystem does not show how fast it would fill, so the history pauses while it stays full.
    pub fn add(&mut self, time: i64, sample: &Sample) {
        let Ok(time) = u32::try_from(time) else { return };
        let narrow = |count: u64| u32::try_from(count).unwrap_or(u32::MAX);
        let new = Point { time, mib: narrow(sample.used_bytes / MIB), inodes: narrow(sample.used_inodes) };
        let points = &mut self.0;
        // The clock may have been set back.
        points.retain(|point| point.time < time);
        let is_level = |last: &Point| {
            new.mib.abs_diff(last.mib) <= last.mib / 100
                && new.inodes.abs_diff(last.inodes) <= last.inodes / 100 + 100
        };
        if sample.is_full() && points.last().is_some_and(is_level) {
            return;
        }
        points.reserve_exact(1);
        points.push(new);
        let expired = points.iter().skip(1).take_while(|point| time - point.time >= KEPT_SECONDS).count();
        points.drain(..expired);
        let mut index = 0;
        while let Some([before, point, after]) = points.get(index..index + 3) {
            let is_flat = [before, after].iter().all(|it| (it.mib, it.inodes) == (point.mib, point.inodes));
            if is_flat || after.time - before.time <= (time - after.time) / THINNING {
                points.remove(index + 1);
            } else {
                index += 1;
            }
        }
    }

    /// Returns each point's age and usage, with the newest first. Ages count from the newest point.
    pub(super) fn curve(&self, resource: Resource) -> Vec<(f64, f64)> {
        let newest = self.0.last().map_or(0, |point| point.time);
        let used = |point: &Point| match resource {
            Resource::Bytes => f64::from(point.mib) * MIB as f64,
            Resource::Inodes => f64::from(point.inodes),
        };
        self.0.iter().rev().map(|point| (f64::from(newest - point.time), used(point))).collect()
    }
}

impl From<History> for Vec<[i64; 3]> {
    fn from(history: History) -> Self {
        let mut previous = [0; 3];
        let difference = |point: Point| {
            let values = [point.time, point.mib, point.inodes].map(i64::from);
            let before = std::mem::replace(&mut previous, values);
            [0, 1, 2].map(|field| values[field] - before[field])
        };
        history.0.into_iter().map(difference).collect()
    }
}

impl TryFrom<Vec<[i64; 3]>> for History {
    type Error = &'static str;

    fn try_from(differences: Vec<[i64; 3]>) -> Result<Self, Self::Error> {
        let mut points = Vec::<Point>::with_capacity(differences.len());
        for [seconds, mib, inodes] in differences {
            let last = points.last().copied().unwrap_or(Point { time: 0, mib: 0, inodes: 0 });
            let sum = |value: u32, difference: i64| {
                u32::try_from(difference.saturating_add(value.into())).or(Err("a point is out of range"))
            };
            if seconds <= 0 && !points.is_empty() {
                return Err("the points are out of order");
            }
            let time = sum(last.time, seconds)?;
            points.push(Point { time, mib: sum(last.mib, mib)?, inodes: sum(last.inodes, inodes)? });
        }
        Ok(Self(points))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_month_of_samples_keeps_three_days_in_a_few_dozen_points_and_survives_storage() {
        let mut history = History::default();
        for minute in 0..30 * 24 * 60 {
            let sample = Sample { used_bytes: minute * MIB, free_bytes: 1 << 40, ..Sample::default() };
            history.add(1_800_000_000 + minute.cast_signed() * 60, &sample);
        }
        let ages: Vec<_> = history.curve(Resource::Bytes).iter().map(|(age, _)| *age as u32).collect();
        assert!(ages.len() < 60 && ages[..4] == [0, 60, 120, 180], "{ages:?}");
        assert!((KEPT_SECONDS..KEPT_SECONDS * 3 / 2).contains(&ages[ages.len() - 1]), "{ages:?}");
        assert_eq!(
            serde_json::from_str::<History>(&serde_json::to_string(&history).unwrap()).unwrap(),
            history
        );
        for damaged in ["[[5,1,1],[-1,0,0]]", "[[5,1,1],[1,-2,0]]", "[[9223372036854775807,0,0]]"] {
            assert!(serde_json::from_str::<History>(damaged).is_err(), "{damaged}");
        }
    }
}
