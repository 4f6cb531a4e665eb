//! Finds the sets that no schedule will ever delete.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;

use crate::{
    model::{Kind, Result, sets::Set},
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
    /// A schedule or a restore may still need them, so no command is given to delete them.
    pub is_needed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reason {
    InUse,
    ByHand,
    NotAsked,
    UnknownOrigin,
    Foreign,
    Mistake,
    Unscheduled,
}

impl Reason {
    fn text(self) -> &'static str {
        match self {
            Self::InUse => "an unfinished restore is using them",
            Self::ByHand => "they were taken by hand",
            Self::NotAsked => "no orchestrator was asked whether they still have a schedule",
            Self::UnknownOrigin => {
                "you may not read whether this cluster took them, so a schedule may still keep them"
            }
            Self::Foreign => "another cluster took them, which may still keep them",
            Self::Mistake => "their schedule has a mistake, and will look after them once that is corrected",
            Self::Unscheduled => "no schedule covers them any more",
        }
    }
}

/// `sets` are those of `region`.
pub(crate) async fn leftovers(
    sets: &[Set],
    region: &str,
    catalog: Option<&dyn Catalog>,
) -> Result<Vec<Leftover>> {
    let mut scheduled = Vec::new();
    let (mut origins, mut restores) = (BTreeMap::new(), Vec::new());
    if let Some(catalog) = catalog.filter(|_| !sets.is_empty()) {
        (scheduled, restores) = (catalog.scheduled().await?, catalog.restores(None).await?);
        for namespace in BTreeSet::from_iter(sets.iter().map(|set| &set.manifest.namespace)) {
            match catalog.origin(namespace).await {
                Err(error) if error.kind != Kind::PermissionDenied => return Err(error),
                // The caller's token may not cover the namespace.
                origin => origins.insert(namespace, origin),
            };
        }
    }
    let mut left = BTreeMap::new();
    for set @ Set { manifest, .. } in sets {
        let reason = match origins.get(&manifest.namespace) {
            _ if restores.iter().any(|it| it.record.is_unfinished() && it.record.set == set.id) => {
                Reason::InUse
            }
            _ if !manifest.is_scheduled => Reason::ByHand,
            None => Reason::NotAsked,
            Some(Err(_)) => Reason::UnknownOrigin,
            Some(Ok(own)) if own.as_ref() != Some(&manifest.origin) => Reason::Foreign,
            _ if scheduled.iter().any(|workload| keeps(workload, set, region)) => continue,
            _ if scheduled.iter().any(|workload| has_a_mistake(workload, set)) => Reason::Mistake,
            _ => Reason::Unscheduled,
        };
        let new = Leftover {
            namespace: manifest.namespace.clone(),
            claims: set.claims().map(str::to_owned).collect(),
            left_because: reason.text(),
            sets: Vec::new(),
            newest: set.taken,
            is_needed: matches!(reason, Reason::InUse | Reason::UnknownOrigin | Reason::Mistake),
        };
        left.entry((&manifest.namespace, new.claims.clone(), reason))
            .or_insert(new)
            .sets
            .push(set.id.clone());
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
