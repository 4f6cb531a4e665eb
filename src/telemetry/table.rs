//! A gauge whose series come and go with what they describe.

use std::collections::BTreeSet;

use prometheus_client::metrics::{family::Family, gauge::Gauge};

pub(crate) type Labels = Vec<(&'static str, String)>;
pub(super) type Gauges = Family<Labels, Gauge>;

/// The series that one task has put in a family. They are removed when it is dropped, so a steward that has
/// stopped leading reports nothing that is out of date.
pub(crate) struct Table {
    family: Gauges,
    shown: BTreeSet<Labels>,
}

impl Table {
    pub(super) fn new(family: &Gauges) -> Self {
        Self { family: family.clone(), shown: BTreeSet::new() }
    }

    /// A series that stays is never missing from a scrape, which would restart an alert's `for`.
    pub fn replace(&mut self, rows: impl IntoIterator<Item = (Labels, i64)>) {
        let mut outdated = std::mem::take(&mut self.shown);
        for (labels, value) in rows {
            self.family.get_or_create(&labels).set(value);
            outdated.remove(&labels);
            self.shown.insert(labels);
        }
        for labels in &outdated {
            self.family.remove(labels);
        }
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        self.replace([]);
    }
}
