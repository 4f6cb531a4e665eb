//! Adds to the inventory what is wrong with volumes that do have a claim.

use std::collections::BTreeMap;

use serde::Serialize;

use super::inventory::{Entry, Inventory};
use crate::{ec2::Ec2, orchestrator::usage::Registration};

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
}

impl<'a> Listing<'a> {
    pub async fn of(ec2: &Ec2, inventory: &'a Inventory, registrations: &[Registration]) -> Self {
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
