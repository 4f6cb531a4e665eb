//! Groups the claims of a lost zone, and decides where each group goes. Nothing here does I/O.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use super::{Target, choice};
use crate::{
    model::{Error, Result, Zone, listed, sets::Set},
    orchestrator::{
        catalog::Nodes,
        workloads::{Holding, Room, Workload},
    },
};

/// Claims in the lost zone that go back together, and the workloads that use them.
pub(super) struct Stranded {
    pub target: Target,
    pub users: Vec<Workload>,
}

fn has(target: &Target, holding: &Holding) -> bool {
    let (namespace, name) = holding.claim.parts();
    target.namespace == namespace && target.claims.iter().any(|claim| claim == name)
}

/// A workload whose claims another has too, such as a pod and its successor, goes with that one.
pub(super) fn by_workload(mut workloads: Vec<Workload>) -> Vec<Stranded> {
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
pub(super) fn add_unused(groups: &mut Vec<Stranded>, there: &[Holding], sets: &[Set]) {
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

pub(super) fn check_unshared(group: &Stranded, all: &[Stranded]) -> Result<()> {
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
pub(super) fn still_reports(group: &Stranded, nodes: &Nodes, zone: &Zone) -> Option<String> {
    if group.users.iter().any(|user| nodes.of_workloads.contains_key(&user.name)) {
        return own_node_reports(group, nodes);
    }
    let (node, _) = nodes.reporting.iter().find(|(_, it)| it.as_ref() == Some(zone))?;
    Some(format!("node {node} in {zone} still reports"))
}

pub(super) fn own_node_reports(group: &Stranded, nodes: &Nodes) -> Option<String> {
    let mut own = group.users.iter().filter_map(|user| nodes.of_workloads.get(&user.name));
    own.find(|(_, reports)| *reports).map(|(node, _)| format!("its node {node} still reports"))
}

/// Prefers the zone with the fewest replicas of the same set, and then the one that is `used` least. If no node has
/// room, any zone will do, because an autoscaler may add one. Also returns a warning.
pub(super) fn destination(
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
