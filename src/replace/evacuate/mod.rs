//! Moves every workload out of a zone: several sets at once, and one replica of each set at a time.
//!
//! It keeps no record of its own. A second run plans anew, and finds the moves that the first left unfinished.

mod plan;

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, future::BoxFuture, stream};

use super::{Failed, Gate, GroupMove, Mover, Options, Subject};
use crate::{
    model::{Result, Volume, Zone},
    orchestrator::{
        Step,
        workloads::{Movable, Replicas, Scope, Workload, Workloads},
    },
};

pub(crate) struct Evacuation<'a> {
    pub mover: &'a Mover<'a>,
    pub cluster: &'a dyn Workloads,
    pub zone: Zone,
    /// If this is empty, any other zone will do.
    pub targets: Vec<Zone>,
    pub scope: Scope,
    pub options: Options,
}

#[derive(Default)]
pub(crate) struct Schedule {
    pub leaving: Vec<Departure>,
    pub staying: Vec<Remainder>,
    pub notes: BTreeSet<String>,
}

/// The move of one workload's volumes.
pub(crate) struct Departure {
    pub name: String,
    /// `None` for an unfinished move whose workload does not exist at present.
    pub workload: Option<Workload>,
    pub volumes: Vec<Movable>,
    pub to: Zone,
    pub gib: u64,
    /// An earlier run has blocked its volumes.
    pub is_resumed: bool,
    pub is_iam_checked: bool,
}

/// A workload that cannot move, or a volume that has none.
pub(crate) struct Remainder {
    pub name: String,
    pub gib: u64,
    pub reason: String,
}

pub(crate) enum Outcome {
    Moved(Vec<Volume>),
    Failed(Failed),
    /// The move of another replica has failed, and that replica may be down.
    Skipped,
}

impl Evacuation<'_> {
    /// Calls `ended` once for each departure. At most `most_at_once` are under way at a time.
    pub async fn carry_out(
        &self,
        departures: &[Departure],
        most_at_once: usize,
        ended: impl AsyncFn(&Departure, Outcome),
    ) {
        let mut sets = BTreeMap::<_, Vec<_>>::new();
        for departure in departures {
            sets.entry(departure.workload.as_ref().map_or(&departure.name, |it| &it.set))
                .or_default()
                .push(departure);
        }
        // A workload whose volumes are blocked may be down, so it waits for no other.
        let mut sets = Vec::from_iter(sets.into_values());
        sets.iter_mut().for_each(|replicas| replicas.sort_by_key(|it| !it.is_resumed));
        sets.sort_by_key(|replicas| !replicas.iter().any(|it| it.is_resumed));
        let one_by_one = async |replicas: Vec<&Departure>| {
            let mut has_failed = false;
            for departure in replicas {
                let outcome = match has_failed && !departure.is_resumed {
                    true => Outcome::Skipped,
                    false => self.depart(departure).await.map_or_else(Outcome::Failed, Outcome::Moved),
                };
                has_failed |= matches!(outcome, Outcome::Failed(_));
                ended(departure, outcome).await;
            }
        };
        stream::iter(sets).for_each_concurrent(most_at_once, one_by_one).await;
    }

    async fn depart(
        &self,
        Departure { workload, volumes, to, .. }: &Departure,
    ) -> Result<Vec<Volume>, Failed> {
        let subjects: Vec<_> = volumes.iter().map(Subject::from).collect();
        let turn = workload.as_ref().map(|workload| Turn { cluster: self.cluster, workload, to });
        let gate = turn.as_ref().map(|turn| turn as &dyn Gate);
        GroupMove { mover: self.mover, subjects: &subjects, to, options: self.options, gate }.run().await
    }
}

/// Lets a replica stop only while the others are ready, and its target zone still has room for it.
struct Turn<'a> {
    cluster: &'a dyn Workloads,
    workload: &'a Workload,
    to: &'a Zone,
}

impl Gate for Turn<'_> {
    fn may_block(&self) -> BoxFuture<'_, Result<Step>> {
        Box::pin(async {
            match self.cluster.replicas(self.workload).await? {
                Replicas::ThisOneIsDown => return Ok(Step::Done),
                Replicas::Waiting(awaited) => return Ok(Step::Waiting(awaited)),
                Replicas::Ready => {}
            }
            Ok(match self.cluster.room().await?.zones_for(self.workload) {
                Some(zones) if !zones.contains_key(self.to) => {
                    Step::Waiting(format!("a node in {} to have room for {}", self.to, self.workload.name))
                }
                _ => Step::Done,
            })
        })
    }
}
