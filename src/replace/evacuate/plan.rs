//! Works out which workloads can leave a zone, and for where. It changes nothing.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{Departure, Evacuation, Remainder, Schedule};
use crate::{
    model::{Error, MoveState, Result, Volume, Zone, listed},
    orchestrator::workloads::{Holding, Movable, Room, Scope, Workload},
    replace::{GroupMove, Subject},
};

impl Evacuation<'_> {
    pub async fn plan(&self) -> Result<Schedule> {
        let there = self.mover.ec2.list_volumes(Some(("availability-zone", self.zone.as_str()))).await?.value;
        let there: BTreeMap<_, _> =
            there.iter().filter(|it| !it.is_deleted()).map(|it| (&it.id, it)).collect();
        let holdings = self.cluster.holdings().await?;
        self.check_namespaces(&holdings).await?;
        let all = self.cluster.workloads(&Scope { selector: None, ..self.scope.clone() }, &holdings).await?;
        let mut selected = match self.scope.selector {
            Some(_) => self.cluster.workloads(&self.scope, &holdings).await?,
            None => all.clone(),
        };
        let sharer = |workload: &Workload| {
            let shares = |other: &&Workload| workload.volumes.iter().any(|own| other.has(&own.claim));
            all.iter().filter(|other| other.name != workload.name && !other.is_leaving).find(shares)
        };
        selected.retain(|workload| {
            workload.volumes.iter().any(|it| there.contains_key(&it.volume))
                && !(workload.is_leaving && sharer(workload).is_some())
        });
        let gib = |volumes: &[Holding]| size(volumes.iter().filter_map(|it| there.get(&it.volume).copied()));

        let (mut schedule, mut room) = (Schedule::default(), self.cluster.room().await?);
        let is_foreign = |it: &&Holding| {
            !it.is_ours && there.contains_key(&it.volume) && self.scope.includes(it.claim.parts().0)
        };
        if let Some(Holding { claim, .. }) = holdings.iter().find(is_foreign) {
            let note = format!("volumes of another driver, such as {claim}, stay in {}", self.zone);
            if !holdings.iter().any(|it| it.is_ours) {
                return Err(Error::precondition(format!(
                    "this driver has no volume, and {note}; check --driver-name"
                )));
            }
            schedule.notes.insert(note);
        }
        for workload in selected {
            let planned = match sharer(&workload) {
                Some(other) => Err(Error::precondition(format!("it shares a volume with {}", other.name))),
                None => {
                    self.departure(&workload.name, &workload.volumes, Some(&workload), &*room, &schedule)
                        .await
                }
            };
            if let Ok(departure) = &planned {
                room.expect(&workload, &departure.to);
                schedule.notes.extend(Movable::delays_of_a_restart(&departure.volumes).await);
            }
            schedule.add(&workload.name, gib(&workload.volumes), planned);
        }

        // Unused volumes are listed one by one, and those of an unfinished move together.
        let mut unused = BTreeMap::<_, Vec<_>>::new();
        for holding in holdings.iter().filter(|it| it.is_ours && self.scope.includes(it.claim.parts().0)) {
            let Some(volume) = there.get(&holding.volume) else { continue };
            if !all.iter().any(|workload| workload.has(&holding.claim))
                && (self.scope.selector.is_none() || MoveState::of(volume).is_blocked())
            {
                unused
                    .entry(MoveState::of(volume).group.unwrap_or(volume.id.as_str()))
                    .or_default()
                    .push(holding.clone());
            }
        }
        for volumes in unused.into_values() {
            let name = listed(volumes.iter().map(|it| format!("volume {}", it.claim)));
            let planned = self.departure(&name, &volumes, None, &*room, &schedule).await;
            schedule.add(&name, gib(&volumes), planned);
        }
        Ok(schedule)
    }

    /// A mistyped namespace would otherwise look like one that has left the zone.
    async fn check_namespaces(&self, holdings: &[Holding]) -> Result<()> {
        for namespace in &self.scope.namespaces {
            let has_volumes = holdings.iter().any(|it| it.claim.parts().0 == namespace);
            if !has_volumes && self.cluster.lacks_namespace(namespace).await {
                return Err(Error::not_found(format!(
                    "there is no namespace {namespace}; check --namespace"
                )));
            }
        }
        Ok(())
    }

    /// Fails with the reason why these volumes stay.
    async fn departure(
        &self,
        name: &str,
        holdings: &[Holding],
        workload: Option<&Workload>,
        room: &dyn Room,
        so_far: &Schedule,
    ) -> Result<Departure> {
        let (mut volumes, mut sources, mut resumed) = (Vec::new(), Vec::new(), None);
        for holding in holdings {
            let source = self.mover.existing_volume(&holding.volume).await?;
            let is_blocked = MoveState::of(&source).is_blocked();
            if workload.is_none() && !is_blocked {
                return Err(Error::precondition(
                    "no workload uses it, so it is not known where it should go",
                ));
            }
            let movable = self.cluster.movable(&holding.claim).await?;
            if is_blocked {
                resumed = self.mover.destination(Subject::from(&movable), &source).await?;
            }
            volumes.push(movable);
            sources.push(source);
        }
        let is_swapped = sources.iter().any(|source| MoveState::of(source).moved_to.is_some());
        if let Some(obstacle) = workload.and_then(|it| it.obstacle.as_ref()).filter(|_| !is_swapped) {
            return Err(Error::precondition(obstacle));
        }
        let is_resumed = resumed.is_some();
        let to = match (resumed, workload) {
            (Some(zone), _) => zone,
            (None, Some(workload)) => self.target(workload, &sources, room, so_far)?,
            (None, None) => return Err(Error::precondition("no workload uses it")),
        };
        let subjects = Vec::from_iter(volumes.iter().map(Subject::from));
        let (plans, is_iam_checked) = self.mover.plan_all(&subjects, &to).await?;
        GroupMove { mover: self.mover, subjects: &subjects, to: &to, options: self.options, gate: None }
            .check(&plans)
            .await?;
        let gib = size(sources.iter().filter(|source| source.location.zone != to));
        Ok(Departure {
            name: name.to_owned(),
            workload: workload.cloned(),
            volumes,
            to,
            gib,
            is_resumed,
            is_iam_checked,
        })
    }

    /// Prefers the zone that needs the least data copied, then the one with the fewest replicas of the same set,
    /// then the one that this plan has used least, and then the one with the most suitable nodes.
    fn target(
        &self,
        workload: &Workload,
        sources: &[Volume],
        room: &dyn Room,
        so_far: &Schedule,
    ) -> Result<Zone> {
        let mut zones = room.zones_for(workload).unwrap_or_default();
        zones
            .retain(|zone, _| *zone != self.zone && (self.targets.is_empty() || self.targets.contains(zone)));
        let best = zones.into_iter().min_by_key(|(zone, fit)| {
            let to_copy = size(sources.iter().filter(|source| source.location.zone != *zone));
            let used = so_far.leaving.iter().filter(|other| other.to == *zone).count();
            (to_copy, fit.replicas, used, Reverse(fit.nodes))
        });
        best.map(|(zone, _)| zone).ok_or_else(|| {
            let place =
                if self.targets.is_empty() { "another zone".to_owned() } else { listed(&self.targets) };
            Error::precondition(format!(
                "no node in {place} has room for it, suits its constraints, and could use all its volumes"
            ))
        })
    }
}

impl Schedule {
    fn add(&mut self, name: &str, gib: u64, planned: Result<Departure>) {
        match planned {
            Ok(departure) => self.leaving.push(departure),
            Err(error) => self.staying.push(Remainder { name: name.to_owned(), gib, reason: error.message }),
        }
    }
}

fn size<'a>(volumes: impl Iterator<Item = &'a Volume>) -> u64 {
    volumes.map(|volume| u64::from(volume.shape.size_gib)).sum()
}
