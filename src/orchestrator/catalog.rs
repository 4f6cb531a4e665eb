//! What sets and restores ask of either orchestrator. A claim is named by its namespace and its name, or on Nomad
//! its id.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::BoxFuture;
use serde_json::Value;

use super::{
    Step,
    kubernetes::events::Notice,
    usage::ClaimName,
    workloads::{Holding, Movable, Workloads},
};
use crate::model::{
    Error, Result, VolumeId, Zone,
    restore::{Place, Record, Replacement},
    sets::{Platform, Schedule},
};

pub(crate) type Answer<'a, T> = BoxFuture<'a, Result<T>>;

pub(crate) trait Catalog: Send + Sync {
    fn platform(&self) -> Platform;

    fn driver(&self) -> &str;

    /// Returns what tells this cluster's sets of a namespace from those of other clusters. It changes nothing.
    fn origin<'a>(&'a self, namespace: &'a str) -> Answer<'a, Option<String>>;

    /// Like [`Self::origin`], but it chooses one if there is none yet.
    fn settled_origin<'a>(&'a self, namespace: &'a str) -> Answer<'a, String>;

    /// The workloads that have a claim with a schedule, or with a mistake in one.
    fn scheduled(&self) -> Answer<'_, Vec<Scheduled>>;

    /// Returns `None` if the claim does not exist, or has no volume yet. Fails if it has one of another driver.
    fn holder<'a>(&'a self, namespace: &'a str, claim: &'a str) -> Answer<'a, Option<Held>>;

    /// Tells the claim's owner, as far as the orchestrator has a way to.
    fn report<'a>(&'a self, namespace: &'a str, claim: &'a str, notice: Notice) -> BoxFuture<'a, ()>;

    /// The records of the restores in a namespace, or in all.
    fn restores<'a>(&'a self, namespace: Option<&'a str>) -> Answer<'a, Vec<Stored>>;

    /// Reads the record that is stored in the same place as this one.
    fn restore<'a>(&'a self, like: &'a Record) -> Answer<'a, Option<Stored>>;

    /// Writes a record, and returns its new version. Returns `None` unless the stored one has `version`, or without
    /// a version, unless there is none.
    fn store<'a>(&'a self, record: &'a Record, version: Option<&'a str>) -> Answer<'a, Option<String>>;
}

/// What only a person's command does. Like those of a `Binding`, these calls may be cancelled or repeated.
pub(crate) trait Names: Catalog {
    fn workloads(&self) -> &dyn Workloads;

    /// Finds a pod or an allocation with its claims, even those that are missing. Nomad needs no
    /// namespace to find an allocation.
    fn claims_of<'a>(&'a self, namespace: &'a str, name: &'a str) -> Answer<'a, Option<User>>;

    /// This driver's claims, each with the zones that the orchestrator confines it to.
    fn residents(&self) -> Answer<'_, Vec<(Holding, Vec<Zone>)>>;

    fn nodes(&self) -> Answer<'_, Nodes>;

    /// Returns `None` if the name stands for no volume. Until a swap is forgotten, this has the volume that loses it.
    fn binding<'a>(
        &'a self,
        namespace: &'a str,
        claim: &'a str,
        purpose: Purpose,
    ) -> Answer<'a, Option<Movable>>;

    /// Refuses a restore that the orchestrator would not let finish. It changes nothing, and unless the old volume
    /// `is_reachable`, has no call made about it.
    fn check<'a>(&'a self, record: &'a Record, claim: &'a Replacement, is_reachable: bool) -> Answer<'a, ()>;

    /// Compares two descriptions of a claim, and returns this driver's settings that only the earlier one has.
    fn lost_settings(&self, _then: &Value, _now: &Value) -> Vec<String> {
        Vec::new()
    }

    fn ensure_namespace<'a>(&'a self, namespace: &'a str) -> Answer<'a, ()>;

    /// Makes a name that stands for no volume stand for `new`. It is also done once another volume has the name.
    fn create<'a>(&'a self, namespace: &'a str, claim: &'a Replacement, new: &'a Place) -> Answer<'a, Step>;

    /// Removes what is left of the time when `old` had a name, so that it can be given one again.
    fn clear_way<'a>(&'a self, old: &'a VolumeId) -> Answer<'a, Step>;
}

/// Why a name is being given to another volume.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Purpose {
    Move,
    Restore,
    /// A restore that waits for no node, and that no disruption budget holds up.
    Recovery,
}

impl Purpose {
    /// Fails if a claim's unfinished swap is somebody else's. Only a recovery takes over from a move, which cannot be
    /// finished or aborted without its source.
    pub(super) fn may_go_on_from(self, is_restore: bool, claim: &ClaimName, driver: &str) -> Result<()> {
        let (what, command) = match self {
            Self::Move if is_restore => ("restored", claim.restore_command(driver)),
            Self::Restore if !is_restore => ("moved", claim.move_command(&[], Some(driver))),
            _ => return Ok(()),
        };
        Err(Error::precondition(format!(
            "{claim} is being {what}; unless that is still running, finish it first: {command}"
        )))
    }
}

/// The volume that a claim stands for.
pub(crate) struct Held {
    pub volume: VolumeId,
    pub zones: Vec<Zone>,
    /// The size that the orchestrator believes it has.
    pub gib: u32,
    pub description: Value,
}

/// A pod or an allocation.
pub(crate) struct User {
    pub namespace: String,
    pub name: String,
    pub claims: Vec<String>,
}

#[derive(Clone)]
pub(crate) struct Stored {
    pub record: Record,
    pub version: String,
}

#[derive(Default)]
pub(crate) struct Nodes {
    /// The zone of each node that still reports, by the node's name.
    pub reporting: BTreeMap<String, Option<Zone>>,
    /// The name of the node that each workload was last placed on, and whether that still reports.
    pub of_workloads: BTreeMap<String, (String, bool)>,
    /// Why the orchestrator will not let go of a workload on a silent node, and what a person can do about that.
    pub delays: BTreeMap<String, String>,
}

/// The claims that are taken in one set.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Scheduled {
    pub namespace: String,
    /// In order.
    pub claims: Vec<String>,
    pub workload: Option<String>,
    /// The first claim that asks for the schedule, which gets the Events.
    pub asker: String,
    pub schedule: Option<Schedule>,
    /// Each claim whose schedule cannot be used, and why.
    pub mistakes: Vec<(String, String)>,
}

/// What each of the driver's claims asks for, by its namespace and its name.
pub(super) type Wishes = BTreeMap<(String, String), Result<Option<Schedule>>>;

/// Groups claims by their `users`, each of which is a namespace, a name and some claims. A claim that nothing uses is
/// alone, and a user whose claims another has too is left out.
pub(super) fn group(wishes: &Wishes, users: Vec<(String, String, Vec<String>)>) -> Vec<Scheduled> {
    let mut groups = Vec::new();
    for (namespace, name, claims) in users {
        let is_ours = |claim: &String| wishes.contains_key(&(namespace.clone(), claim.clone()));
        let claims: BTreeSet<_> = claims.into_iter().filter(is_ours).collect();
        groups.push((namespace, Some(name), claims));
    }
    groups.extend(wishes.keys().map(|(namespace, claim)| (namespace.clone(), None, [claim.clone()].into())));
    groups.sort_by_key(|(.., claims)| std::cmp::Reverse(claims.len()));

    let (mut scheduled, mut seen) = (Vec::new(), BTreeMap::<_, Vec<&BTreeSet<_>>>::new());
    for (namespace, workload, claims) in &groups {
        let larger = claims.first().and_then(|first| seen.get(&(namespace, first)));
        if larger.is_none_or(|larger| larger.iter().all(|other| !claims.is_subset(other))) {
            claims.iter().for_each(|claim| seen.entry((namespace, claim)).or_default().push(claims));
            scheduled.extend(Scheduled::of(namespace, workload.as_ref(), claims, wishes));
        }
    }
    scheduled
}

impl Scheduled {
    fn of(
        namespace: &str,
        workload: Option<&String>,
        claims: &BTreeSet<String>,
        wishes: &Wishes,
    ) -> Option<Self> {
        let (mut schedule, mut asker, mut mistakes) = (None::<Schedule>, None, Vec::new());
        for claim in claims {
            let Some(wish) = wishes.get(&(namespace.to_owned(), claim.clone()))?.clone().transpose() else {
                continue;
            };
            asker.get_or_insert(claim);
            match wish.and_then(|wish| schedule.clone().map_or(Ok(wish.clone()), |others| others.and(wish))) {
                Ok(merged) => schedule = Some(merged),
                Err(mistake) => mistakes.push((claim.clone(), mistake.message)),
            }
        }
        Some(Self {
            asker: asker?.clone(),
            namespace: namespace.to_owned(),
            claims: claims.iter().cloned().collect(),
            workload: workload.cloned(),
            schedule,
            mistakes,
        })
    }
}
