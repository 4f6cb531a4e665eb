//! What the steward remembers of a volume. `docs/stored-formats.md` describes how it is stored.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{DAY, History, MINUTE, Modifications, Outlook, Sample, Warning};
use crate::model::{GIB, VolumeId};

const FORMAT: u32 = 1;
/// In a large cluster, the stored copy of a record is some scans behind.
const CURRENT_FOR: f64 = 20.0 * MINUTE;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Record {
    /// When the sample was taken.
    pub time: i64,
    pub sample: Option<Sample>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_read_only: bool,
    /// The size that the device had when the filesystem last grew.
    pub filesystem_gib: u32,
    pub history: History,
    pub modifications: Modifications,
    /// The size up to which the steward grows it, if it does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ceiling_gib: Option<u32>,
    /// When the steward last found that something keeps it from growing as it should, and what that is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<(i64, Warning)>,
}

pub(crate) type Records = BTreeMap<VolumeId, Record>;

#[derive(Serialize, Deserialize)]
struct Page<V> {
    format: u32,
    volumes: V,
}

impl Record {
    pub fn add(&mut self, time: i64, sample: Sample) {
        if self.sample.is_none_or(|last| last.total_bytes != sample.total_bytes) {
            // Even the densest inode tables take less than two fifths of a device.
            let is_far_smaller = sample.total_bytes < sample.device_bytes / 5 * 3;
            let device_bytes = if is_far_smaller { sample.total_bytes } else { sample.device_bytes };
            self.filesystem_gib = u32::try_from(device_bytes.div_ceil(GIB)).unwrap_or(u32::MAX);
        }
        self.history.add(time, &sample);
        (self.time, self.sample) = (time, Some(sample));
    }

    pub fn age(&self, now: Timestamp) -> f64 {
        now.as_second().saturating_sub(self.time).max(0) as f64
    }

    /// Whether the steward still seems to measure it.
    pub fn is_current(&self, now: Timestamp) -> bool {
        self.age(now) <= CURRENT_FOR
    }

    /// Whether its last sample, within a day, showed no room for writes. If it has a ceiling, next to none counts too.
    pub fn was_left_full(&self, now: Timestamp) -> bool {
        let lacks_room = |it: Sample| it.is_full() || (self.ceiling_gib.is_some() && it.is_all_but_full());
        self.sample.is_some_and(lacks_room) && !self.is_read_only && self.age(now) < DAY
    }

    pub fn current_warning(&self, now: Timestamp) -> Option<&Warning> {
        let (time, warning) = self.warning.as_ref()?;
        (now.as_second().saturating_sub(*time) as f64 <= CURRENT_FOR).then_some(warning)
    }

    /// Returns `None` if it is not filling, or the record is not current.
    pub fn time_until_full(&self, now: Timestamp) -> Option<f64> {
        let time =
            self.outlook().filter(|_| self.is_current(now) && !self.is_read_only)?.time_until_full()?;
        Some((time - self.age(now)).max(0.0))
    }

    pub fn outlook(&self) -> Option<Outlook> {
        self.sample.map(|sample| Outlook::new(&self.history, &sample))
    }
}

pub(crate) fn write_page(volumes: &BTreeMap<&VolumeId, &Record>) -> serde_json::Result<String> {
    serde_json::to_string(&Page { format: FORMAT, volumes })
}

/// A volume is on two pages for a moment when the pages are split, and its newer record counts. A page that cannot
/// be read is passed over, because the history builds up again.
pub(crate) fn read_pages(pages: impl IntoIterator<Item = String>) -> Records {
    let mut all = Records::new();
    let pages = pages.into_iter().filter_map(|text| serde_json::from_str::<Page<Records>>(&text).ok());
    for (id, record) in pages.filter(|page| page.format == FORMAT).flat_map(|page| page.volumes) {
        if all.get(&id).is_none_or(|other| other.time < record.time) {
            all.insert(id, record);
        }
    }
    all
}
