//! What a node plugin answers when it is asked for its filesystems' usage.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Sample;
use crate::model::VolumeId;

pub(crate) const USAGE_PATH: &str = "/usage";

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Report {
    pub volumes: BTreeMap<VolumeId, Measurement>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Measurement {
    pub sample: Option<Sample>,
    pub is_read_only: bool,
    /// Why there is no sample, or else why the filesystem has not grown with its device.
    pub trouble: Option<String>,
}
