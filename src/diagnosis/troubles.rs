//! Adds to the inventory how full the volumes that have a claim are, and what is wrong with them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use super::inventory::{Entry, Inventory};
use crate::{
    ec2::Ec2,
    model::growth::{Record, Records, Resource, Warning},
    orchestrator::usage::Registration,
};

#[derive(Serialize)]
pub(crate) struct Listing<'a> {
    pub orphans_checked: bool,
    pub health_checked: bool,
    pub volumes: Vec<Row<'a>>,
}

#[derive(Serialize)]
pub(crate) struct Row<'a> {
    #[serde(flatten)]
    pub entry: &'a Entry,
    /// The claims, besides the entry's own, that stand for the same EBS volume.
    pub other_claims: Vec<String>,
    /// `impaired` or `warning`, if it fails EC2's checks.
    pub health: Option<String>,
    pub usage: Option<Filling>,
}

/// What the steward last measured.
#[derive(Serialize)]
pub(crate) struct Filling {
    pub measured_at: Timestamp,
    pub used_bytes: u64,
    pub capacity_bytes: u64,
    pub used_percent: u32,
    pub is_full: bool,
    pub is_out_of_inodes: bool,
    /// `None` if it is not filling, or if the sample is out of date.
    pub full_in_seconds: Option<u64>,
    pub is_current: bool,
    pub grows_up_to_gib: Option<u32>,
    pub growth_warning: Option<Warning>,
}

impl Filling {
    fn of(record: &Record, entry: &Entry, now: Timestamp) -> Option<Self> {
        let sample = record.sample?;
        let is_current =
            record.is_current(now) && !entry.holders.is_empty() && sample.device_gib() >= entry.size_gib;
        Some(Self {
            measured_at: Timestamp::from_second(record.time).ok()?,
            used_bytes: sample.used_bytes,
            capacity_bytes: sample.used_bytes.saturating_add(sample.free_bytes),
            used_percent: sample.used_percent(Resource::Bytes),
            is_full: sample.is_full() && !record.is_read_only,
            full_in_seconds: record.time_until_full(now).filter(|_| is_current).map(|time| time as u64),
            is_out_of_inodes: sample.lacks(Resource::Inodes) && !record.is_read_only,
            is_current,
            grows_up_to_gib: record.ceiling_gib,
            growth_warning: record.current_warning(now).cloned(),
        })
    }
}

impl<'a> Listing<'a> {
    pub async fn of(
        ec2: &Ec2,
        inventory: &'a Inventory,
        registrations: &[Registration],
        records: &Records,
    ) -> Self {
        let mut claims = BTreeMap::<_, Vec<_>>::new();
        for registration in registrations {
            claims
                .entry(&registration.volume)
                .or_default()
                .extend(registration.claim.as_ref().map(ToString::to_string));
        }
        // The list is worth printing even if a policy forbids this read.
        let health = ec2.abnormal_volumes().await.ok();
        let row = |entry: &'a Entry| {
            let all = claims.get(&entry.id).into_iter().flatten();
            Row {
                entry,
                other_claims: all.filter(|claim| Some(*claim) != entry.claim.as_ref()).cloned().collect(),
                health: health.as_ref().and_then(|all| Some(all.get(&entry.id)?.status.clone())),
                usage: records.get(&entry.id).and_then(|record| Filling::of(record, entry, ec2.now())),
            }
        };
        let volumes = inventory.volumes.iter().map(row).collect();
        Self { orphans_checked: inventory.orphans_checked, health_checked: health.is_some(), volumes }
    }
}

impl Row<'_> {
    pub fn has_problem(&self) -> bool {
        !self.other_claims.is_empty() || self.health.as_deref() == Some("impaired")
    }
}
