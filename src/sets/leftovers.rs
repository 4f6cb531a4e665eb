//! Finds the sets that no schedule will ever delete.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use crate::{
    model::{Result, sets::Set},
    orchestrator::catalog::{Catalog, Scheduled},
};

/// The sets of some claims that are left for one reason.
#[derive(Serialize)]
pub(crate) struct Leftover {
    pub namespace: String,
    pub claims: Vec<String>,
    pub left_because: &'static str,
    /// Their ids, with the newest first.
    pub sets: Vec<String>,
    pub newest: Timestamp,
    /// A schedule or a restore still needs them, so no command is given to delete them.
    pub is_needed: bool,
}

const MISTAKE: &str = "their schedule has a mistake, and will look after them once that is corrected";
const IN_USE: &str = "an unfinished restore is using them";

/// `sets` are those of `region`.
pub(crate) async fn leftovers(
    sets: &[Set],
    region: &str,
    catalog: Option<&dyn Catalog>,
) -> Result<Vec<Leftover>> {
    let mut scheduled = Vec::new();
    let (mut origins, mut restores) = (BTreeMap::new(), Vec::new());
    if let Some(catalog) = catalog.filter(|_| !sets.is_empty()) {
        scheduled = catalog.scheduled().await?;
        // Somebody who only prunes may lack the right to read these.
        restores = catalog.restores(None).await.unwrap_or_default();
        for namespace in sets.iter().map(|set| &set.manifest.namespace) {
            if !origins.contains_key(namespace) {
                // The namespace may be one of another cluster, which the caller's token does not cover.
                origins.insert(namespace, catalog.origin(namespace).await.unwrap_or_default());
            }
        }
    }
    let mut left = BTreeMap::new();
    for set @ Set { manifest, .. } in sets {
        let left_because = match origins.get(&manifest.namespace) {
            _ if restores.iter().any(|it| it.record.is_unfinished() && it.record.set == set.id) => IN_USE,
            _ if !manifest.is_scheduled => "they were taken by hand",
            None => "no orchestrator was asked whether they still have a schedule",
            Some(own) if own.as_ref() != Some(&manifest.origin) => {
                "another cluster took them, which may still keep them"
            }
            _ if scheduled.iter().any(|workload| keeps(workload, set, region)) => continue,
            _ if scheduled.iter().any(|workload| has_a_mistake(workload, set)) => MISTAKE,
            _ => "no schedule covers them any more",
        };
        let (namespace, claims) =
            (manifest.namespace.clone(), Vec::from_iter(set.claims().map(str::to_owned)));
        let key = (namespace.clone(), claims.clone(), left_because);
        let is_needed = [MISTAKE, IN_USE].contains(&left_because);
        let new =
            Leftover { namespace, claims, left_because, is_needed, sets: Vec::new(), newest: set.taken };
        left.entry(key).or_insert(new).sets.push(set.id.clone());
    }
    Ok(left.into_values().collect())
}

fn covers(workload: &Scheduled, set: &Set) -> bool {
    workload.namespace == set.manifest.namespace
        && set.claims().all(|claim| workload.claims.iter().any(|own| own == claim))
}

fn has_a_mistake(workload: &Scheduled, set: &Set) -> bool {
    covers(workload, set) && !workload.mistakes.is_empty()
}

fn keeps(workload: &Scheduled, set: &Set, region: &str) -> bool {
    let is_here = |(to, _): &(String, _)| to == region;
    covers(workload, set)
        && workload.schedule.as_ref().is_some_and(|schedule| {
            !schedule.is_dry_run && (set.copied_from.is_none() || schedule.copy.as_ref().is_some_and(is_here))
        })
}
