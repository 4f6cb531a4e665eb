//! Works out what `recover` would do. It changes nothing, and asks EC2 for snapshots alone.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};

use super::{
    Action, Point, Request, Restorer, Target, Task, choice,
    draft::{Draft, Source},
    plan::CHECKS_AT_ONCE,
    rivals::goes_on,
    stranded::{
        Stranded, add_unused, by_workload, check_unshared, destination, own_node_reports, still_reports,
    },
};
use crate::{
    model::{Result, Zone, restore::Record, sets::Set},
    orchestrator::{
        catalog::{Held, Nodes, Stored},
        workloads::{Holding, Scope},
    },
    sets,
};

pub(crate) struct LostZone {
    pub zone: Zone,
    pub scope: Scope,
    pub includes_reporting: bool,
}

impl Restorer<'_> {
    pub async fn plan_recovery(&self, lost: &LostZone, request: &Request) -> Result<Vec<Task>> {
        let mut records = self.names.restores(None).await?;
        records.retain(|stored| lost.scope.includes(&stored.record.namespace));
        let (there, sets) = self.claims_in(lost).await?;
        let mut origins = BTreeMap::new();
        for namespace in BTreeSet::from_iter(there.iter().map(|holding| holding.claim.parts().0)) {
            origins.insert(namespace, self.origin(namespace, request).await?);
        }
        let origin = |namespace: &str| origins.get(namespace).and_then(Option::as_deref);
        let cluster = self.names.workloads();
        let mut stranded = by_workload(cluster.workloads(&lost.scope, &there).await?);
        if lost.scope.selector.is_none() {
            add_unused(&mut stranded, &there, &sets);
        }

        let (nodes, mut room) = (self.names.nodes().await?, cluster.room().await?);
        let mut tasks = self.earlier_recoveries(&records, &stranded, &nodes, (lost, request));
        let (mut used, mut drafts) = (BTreeMap::new(), Vec::new());
        for group @ Stranded { target, .. } in &stranded {
            let is_rival = |it: &&Stored| it.record.occupies(&target.namespace, &target.claims);
            let rivals = Vec::from_iter(records.iter().filter(is_rival));
            let is_covered =
                |it: &&Stored| target.claims.iter().all(|claim| it.record.names().any(|own| own == claim));
            if rivals.iter().any(|it| goes_on(&it.record, &lost.zone) && is_covered(it)) {
                continue;
            }
            if let Some(reason) =
                still_reports(group, &nodes, &lost.zone).filter(|_| !lost.includes_reporting)
            {
                tasks.push(Task::new(target.clone(), Action::Skip(reason)));
                continue;
            }
            if let Some(rival) = rivals.iter().find(|it| !self.can_supersede(target, &it.record, &lost.zone))
            {
                self.finish_first(target, rival, &lost.zone, request, &mut tasks);
                continue;
            }
            let planned = check_unshared(group, &stranded).and_then(|()| {
                let source = self.source_of_recovery(
                    &sets,
                    target,
                    origin(&target.namespace),
                    &request.point,
                    (&records, &there),
                )?;
                Ok((source, destination(group, &mut *room, &nodes, &lost.zone, &request.to, &mut used)?))
            });
            match planned {
                Ok((source, place)) => {
                    drafts.push(self.recovery_of(group, source, place, &there, (lost, request, &records)))
                }
                Err(error) => tasks.push(Task::new(target.clone(), Action::Refuse(error))),
            }
        }
        tasks.extend(stream::iter(drafts).buffered(CHECKS_AT_ONCE).collect::<Vec<_>>().await);
        for task in tasks.iter_mut().filter(|task| task.has_work()) {
            task.notes.extend(nodes.delays.get(&task.target.name()).cloned());
        }
        tasks.sort_by_key(|task| task.target.name());
        Ok(tasks)
    }

    /// Resumes what is unfinished, and tries again to tag the old volumes of what is finished.
    fn earlier_recoveries(
        &self,
        records: &[Stored],
        stranded: &[Stranded],
        nodes: &Nodes,
        (lost, request): (&LostZone, &Request),
    ) -> Vec<Task> {
        // The zone may have come back since, and the workload have gone on with its old volumes.
        let objection = |record: &Record| {
            let own = stranded.iter().find(|it| record.has_any(&it.target.namespace, &it.target.claims));
            match own {
                None => lost.scope.selector.as_ref().map(|_| "--selector does not match it".to_owned()),
                Some(group) => own_node_reports(group, nodes).filter(|_| !lost.includes_reporting),
            }
        };
        let task = |stored @ Stored { record, .. }: &Stored| {
            let skip = |reason| {
                let command = self.command(record);
                Action::Skip(format!(
                    "{reason}; its recovery is unfinished, so finish that with: {command} --resume; or give it up with: {command} --undo"
                ))
            };
            let objection = objection(record).filter(|_| record.is_before_swap());
            Task::new(Target::of(record), objection.map_or_else(|| request.resumption(stored), skip))
        };
        let is_open = |it: &&Stored| {
            goes_on(&it.record, &lost.zone) && (it.record.is_unfinished() || !it.record.is_set_aside)
        };
        records.iter().filter(is_open).map(task).collect()
    }

    /// Returns the selected namespaces' claims in the zone, and their sets.
    async fn claims_in(&self, lost: &LostZone) -> Result<(Vec<Holding>, Vec<Set>)> {
        let residents = self.names.residents().await?;
        // A volume that may be used in another zone too is a Multi-AZ one, which fails over by itself.
        let may_be_there = |(holding, zones): &&(Holding, Vec<Zone>)| {
            lost.scope.includes(holding.claim.parts().0) && zones.iter().all(|zone| *zone == lost.zone)
        };
        let sets =
            sets::of_claims(self.ec2, residents.iter().filter(may_be_there).map(|it| it.0.claim.parts()))
                .await?;
        let was_there = |holding: &Holding| {
            let mut members = sets.iter().flat_map(|set| &set.manifest.members);
            members.any(|member| member.volume == holding.volume && member.zone == lost.zone)
        };
        let there =
            residents.iter().filter(may_be_there).filter(|(it, zones)| !zones.is_empty() || was_there(it));
        Ok((there.map(|(holding, _)| holding.clone()).collect(), sets))
    }

    /// Unless a time is asked for, a recovery does not bring back what an earlier restore or undo went back from.
    fn source_of_recovery(
        &self,
        sets: &[Set],
        target: &Target,
        origin: Option<&str>,
        point: &Point,
        (earlier, there): (&[Stored], &[Holding]),
    ) -> Result<Source> {
        let newest = choice::choose(sets, target, origin, point)?;
        if !matches!(point, Point::Latest) || !choice::is_abandoned(newest, target, earlier, there) {
            return self.source(newest, &target.claims, point);
        }
        let is_current = |set: &&Set| !choice::is_abandoned(set, target, earlier, there);
        let (set, note) = match choice::choose(sets.iter().filter(is_current), target, origin, point) {
            Ok(set) => (
                set,
                format!(
                    "the newer {} is passed over, because a restore or an undo has gone back from it",
                    newest.id
                ),
            ),
            Err(_) => {
                (newest, "a restore or an undo has gone back from this set, but there is no other".to_owned())
            }
        };
        let mut source = self.source(set, &target.claims, point)?;
        source.notes.push(note);
        Ok(source)
    }

    async fn recovery_of(
        &self,
        Stranded { target, users }: &Stranded,
        source: Source,
        (zone, note): (Zone, Option<String>),
        there: &[Holding],
        (lost, request, earlier): (&LostZone, &Request, &[Stored]),
    ) -> Task {
        // A claim that an interrupted move has deleted still stands for that move's source.
        let recorded = |claim: &String| {
            let holding = there.iter().find(|holding| holding.claim.parts() == (&target.namespace, claim))?;
            Some(Held {
                volume: holding.volume.clone(),
                zones: vec![lost.zone.clone()],
                gib: 0,
                description: ().into(),
            })
        };
        let found = match self.holders(target).await {
            Ok(found) => found,
            Err(error) => return Task::new(target.clone(), Action::Refuse(error)),
        };
        let mut holders = Vec::new();
        for (claim, held) in target.claims.iter().zip(found) {
            match (held, recorded(claim)) {
                (Some(held), Some(recorded)) if held.volume != recorded.volume => {
                    let reason = format!("{claim} has just been given {}", held.volume);
                    return Task::new(target.clone(), Action::Skip(reason));
                }
                (held, recorded) => holders.push(held.or(recorded)),
            }
        }
        let lost_zone = Some(lost.zone.clone());
        let mut task = self
            .task_of(Draft { target: target.clone(), source, holders, zone, lost_zone, request, earlier })
            .await;
        task.notes.extend(note.into_iter().chain(users.iter().find_map(|user| user.obstacle.clone())));
        self.supersede(&mut task, earlier);
        task
    }
}
