//! The steward's series for each volume's usage. There can be tens of thousands, so they are written at each scrape
//! from one row for each volume.

use std::{fmt, sync::Arc};

use parking_lot::Mutex;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{MetricType, gauge::ConstGauge},
};

use crate::model::{
    VolumeId,
    growth::{Resource, Sample},
};

#[derive(Debug)]
pub(crate) struct VolumeUsage {
    pub namespace: String,
    pub claim: String,
    pub volume: VolumeId,
    pub sample: Option<Sample>,
    pub time_until_full: Option<f64>,
    /// Whether the steward grows it.
    pub grows: bool,
    pub limited_by: Option<&'static str>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Rows(Arc<Mutex<Arc<Vec<VolumeUsage>>>>);

/// The rows are removed when this is dropped, so a steward that has stopped leading reports none.
pub(crate) struct ShownUsage(pub(super) Rows);

impl ShownUsage {
    pub fn replace(&self, rows: Vec<VolumeUsage>) {
        *self.0.0.lock() = Arc::new(rows);
    }
}

impl Drop for ShownUsage {
    fn drop(&mut self) {
        self.replace(Vec::new());
    }
}

/// A series' value, and the label that it has besides those of its volume.
type Point = Option<(f64, Option<(&'static str, &'static str)>)>;

impl Collector for Rows {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let rows = self.0.lock().clone();
        let mut family = |name: &str, help: &str, point: fn(&VolumeUsage) -> Point| {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (row, (value, label)) in rows.iter().filter_map(|row| Some((row, point(row)?))) {
                let own = [
                    ("claim_namespace", &*row.namespace),
                    ("claim", &row.claim),
                    ("volume_id", row.volume.as_str()),
                ];
                let labels: Vec<_> = own.into_iter().chain(label).collect();
                ConstGauge::new(value as i64).encode(family.encode_family(&labels)?)?;
            }
            Ok(())
        };
        family("volume_used_bytes", "What a filesystem holds.", |row| {
            Some((row.sample?.level(Resource::Bytes).0, None))
        })?;
        family("volume_capacity_bytes", "What a filesystem can hold.", |row| {
            Some((row.sample?.level(Resource::Bytes).1, None))
        })?;
        family(
            "volume_full_in_seconds",
            "How soon a filesystem is expected to be full at its present size.",
            |row| Some((row.time_until_full?, Some(("grows", if row.grows { "true" } else { "false" })))),
        )?;
        family("volume_growth_limited", "Something stands in the way of a volume's growth.", |row| {
            Some((1.0, Some(("cause", row.limited_by?))))
        })
    }
}
