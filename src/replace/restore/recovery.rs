//! Works out what `recover` would do. It changes nothing, and asks EC2 for snapshots alone.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use futures::{StreamExt, stream};

use super::{
    Action, Request, Restorer, Target, Task, choice,
    draft::{Draft, Source},
    plan::CHECKS_AT_ONCE,
    rivals::goes_on,
};
use crate::{
    model::{Error, Result, Zone, listed, sets::Set},
    orchestrator::{
        catalog::{Held, Nodes, Stored},
        workloads::{Holding, Room, Scope, Workload},
    },
    sets,
};

pub(crate) struct LostZone {
    pub zone: Zone,
    pub scope: Scope,
    pub includes_reporting: bool,
}

/// Claims in the lost zone that go back together, and the workloads that use them.
struct Stranded {
    target: Target,
    users: Vec<Workload>,
}

impl Restorer<'_> {
    pub async fn plan_recovery(&self, lost: &LostZone, request: &Request) -> Result<Vec<Task>> {
        let mut records = self.names.restores(None).await?;
        records.retain(|stored| lost.scope.includes(&stored.record.namespace));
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
        let there = Vec::from_iter(there.map(|(holding, _)| holding.clone()));

        let mut tasks = earlier_recoveries(&records, &lost.zone);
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
        let (mut used, mut drafts) = (BTreeMap::new(), Vec::new());
        for group @ Stranded { target, .. } in &stranded {
            let is_rival = |it: &&Stored| {
                it.record.is_unfinished() && it.record.has_any(&target.namespace, &target.claims)
            };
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
                self.finish_first(target, rival, &lost.zone, &mut tasks);
                continue;
            }
            let planned = check_unshared(group, &stranded).and_then(|()| {
                let set = choice::choose(&sets, target, origin(&target.namespace), &request.point)?;
                let source = self.source(set, &target.claims, &request.point)?;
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

/// Resumes what is unfinished, and tries again to tag the old volumes of what is finished.
fn earlier_recoveries(records: &[Stored], zone: &Zone) -> Vec<Task> {
    let is_open =
        |it: &&Stored| goes_on(&it.record, zone) && (it.record.is_unfinished() || !it.record.is_set_aside);
    let resume = |it: &Stored| Task::new(Target::of(&it.record), Action::Resume(it.clone()));
    records.iter().filter(is_open).map(resume).collect()
}

fn has(target: &Target, holding: &Holding) -> bool {
    let (namespace, name) = holding.claim.parts();
    target.namespace == namespace && target.claims.iter().any(|claim| claim == name)
}

/// A workload whose claims another has too, such as a pod and its successor, goes with that one.
fn by_workload(mut workloads: Vec<Workload>) -> Vec<Stranded> {
    workloads.sort_by_key(|workload| (Reverse(workload.volumes.len()), workload.is_leaving));
    let mut groups = Vec::<Stranded>::new();
    for workload in workloads {
        match groups.iter_mut().find(|group| workload.volumes.iter().all(|it| has(&group.target, it))) {
            Some(group) => group.users.push(workload),
            None => {
                let claims =
                    BTreeSet::from_iter(workload.volumes.iter().map(|it| it.claim.parts().1.to_owned()));
                let (namespace, name) = (workload.namespace.clone(), Some(workload.name.clone()));
                let target = Target { namespace, claims: Vec::from_iter(claims), workload: name };
                groups.push(Stranded { target, users: vec![workload] });
            }
        }
    }
    groups
}

/// Claims that nothing uses go together if they have been in a set together.
fn add_unused(groups: &mut Vec<Stranded>, there: &[Holding], sets: &[Set]) {
    let mut unused = BTreeMap::<_, Vec<_>>::new();
    for holding in there.iter().filter(|holding| groups.iter().all(|group| !has(&group.target, holding))) {
        let (namespace, name) = holding.claim.parts();
        unused.entry(namespace).or_default().push(name.to_owned());
    }
    for (namespace, claims) in unused {
        for claims in
            choice::companions(sets.iter().filter(|set| set.manifest.namespace == namespace), &claims)
        {
            let target = Target { namespace: namespace.to_owned(), claims, workload: None };
            groups.push(Stranded { target, users: Vec::new() });
        }
    }
}

fn check_unshared(group: &Stranded, all: &[Stranded]) -> Result<()> {
    let shares = |other: &&Stranded| {
        let Target { namespace, claims, .. } = &other.target;
        *namespace == group.target.namespace
            && *claims != group.target.claims
            && claims.iter().any(|claim| group.target.claims.contains(claim))
    };
    all.iter().find(shares).map_or(Ok(()), |other| {
        Err(Error::precondition(format!(
            "it shares a volume with {}; restore their claims by name",
            other.target.name()
        )))
    })
}

/// Says why the zone may not be lost for these claims. Those that are on no node go by any node of the zone.
fn still_reports(group: &Stranded, nodes: &Nodes, zone: &Zone) -> Option<String> {
    let own = Vec::from_iter(group.users.iter().filter_map(|user| nodes.of_workloads.get(&user.name)));
    let which = match &own[..] {
        [] => {
            format!("node {} in {zone}", nodes.reporting.iter().find(|(_, it)| it.as_ref() == Some(zone))?.0)
        }
        own => format!("its node {}", own.iter().find(|(_, reports)| *reports)?.0),
    };
    Some(format!("{which} still reports"))
}

/// Prefers the zone with the fewest replicas of the same set, and then the one that is `used` least. If no node has
/// room, any zone will do, because an autoscaler may add one. Also returns a warning.
fn destination(
    group: &Stranded,
    room: &mut dyn Room,
    nodes: &Nodes,
    lost: &Zone,
    allowed: &[Zone],
    used: &mut BTreeMap<Zone, usize>,
) -> Result<(Zone, Option<String>)> {
    let is_open = |zone: &Zone| zone != lost && (allowed.is_empty() || allowed.contains(zone));
    let uses = |zone: &Zone| used.get(zone).copied().unwrap_or(0);
    let fits = group.users.first().and_then(|user| room.zones_for(user)).unwrap_or_default();
    let fits = fits.into_iter().filter(|(zone, _)| is_open(zone));
    let best =
        fits.min_by_key(|(zone, fit)| (fit.replicas, uses(zone), Reverse(fit.nodes))).map(|(zone, _)| zone);
    let others =
        BTreeSet::from_iter(nodes.reporting.values().flatten().chain(allowed).filter(|zone| is_open(zone)));
    let note = (best.is_none() && !group.users.is_empty())
        .then(|| format!("no node in {} has room for it and suits its constraints yet", listed(&others)));
    let zone = best.or_else(|| others.into_iter().min_by_key(|zone| uses(zone)).cloned());
    let zone =
        zone.ok_or_else(|| Error::precondition("no node of another zone reports; choose one with --to"))?;
    group.users.first().into_iter().for_each(|user| room.expect(user, &zone));
    *used.entry(zone.clone()).or_default() += 1;
    Ok((zone, note))
}
