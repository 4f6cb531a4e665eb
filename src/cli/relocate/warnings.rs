//! Tells the operator what a move would do to its workloads, and what cannot be known beforehand.

use std::collections::BTreeSet;

use super::selection::Selection;
use crate::{
    cli::progress::tell,
    model::{Error, MoveState, Result, Zone, listed},
    orchestrator::{
        usage::ClaimName,
        workloads::{Movable, Scope, Workload, Workloads},
    },
    replace::{Mover, Plan},
};

/// Prints the warnings, and returns what could not be checked. It refuses to restart several replicas of one set.
pub(super) async fn print(
    mover: &Mover<'_>,
    selection: &Selection,
    plans: &[Plan],
    restarts: bool,
) -> Result<Vec<String>> {
    let (Some(cluster), Some(Plan { to, .. })) = (selection.cluster.as_deref(), plans.first()) else {
        return Ok(Vec::new());
    };
    let mut notes = BTreeSet::new();
    for volume in &selection.volumes {
        if let Movable::Nomad(registration) = volume {
            notes.extend(registration.cautions(to).await);
        }
    }
    if restarts {
        notes.extend(Movable::delays_of_a_restart(&selection.volumes).await);
    }
    let claims: Vec<_> = selection.volumes.iter().filter_map(Movable::claim).collect();
    let workloads = users(cluster, &claims).await;
    let has_begun = plans.iter().any(|plan| MoveState::of(&plan.source).is_blocked());
    if let Ok(workloads) = workloads.as_ref().map(Vec::as_slice)
        && restarts
        && !has_begun
    {
        check_one_replica_each(workloads)?;
    }
    notes.iter().for_each(|note| tell(format_args!("note: {note}")));
    let warned = async { warn(mover, cluster, &claims, &workloads?, to).await }.await;
    Ok(Vec::from_iter(warned.err().map(|error| format!("whether the workloads can run in {to} ({error})"))))
}

async fn users(cluster: &dyn Workloads, claims: &[ClaimName]) -> Result<Vec<Workload>> {
    let namespaces: BTreeSet<_> = claims.iter().map(|claim| claim.parts().0.to_owned()).collect();
    if namespaces.is_empty() {
        return Ok(Vec::new());
    }
    let scope = Scope { namespaces: Vec::from_iter(namespaces), selector: None };
    let mut workloads = cluster.workloads(&scope, &cluster.holdings().await?).await?;
    workloads.retain(|workload| !workload.is_leaving && claims.iter().any(|claim| workload.has(claim)));
    Ok(workloads)
}

/// A group's workloads all stop before any starts again. Those that share a volume have no other way.
fn check_one_replica_each(workloads: &[Workload]) -> Result<()> {
    let is_rival = |one: &Workload, other: &Workload| {
        one.set == other.set && !one.volumes.iter().any(|it| other.has(&it.claim))
    };
    let pair =
        workloads.iter().find_map(|one| Some((one, workloads.iter().find(|other| is_rival(one, other))?)));
    pair.map_or(Ok(()), |(one, other)| {
        Err(Error::precondition(format!(
            "{} and {} are replicas of {}, and would be down at the same time; move one after the other, or use \
             zonal-csi evacuate",
            one.name, other.name, one.set
        )))
    })
}

async fn warn(
    mover: &Mover<'_>,
    cluster: &dyn Workloads,
    claims: &[ClaimName],
    workloads: &[Workload],
    to: &Zone,
) -> Result<()> {
    if workloads.is_empty() {
        return Ok(());
    }
    for Workload { name, volumes, .. } in workloads {
        let mut behind = Vec::new();
        for other in volumes.iter().filter(|other| !claims.contains(&other.claim)) {
            let volume = mover.ec2.volume(&other.volume).await?.value.filter(|it| !it.is_usable_in(to));
            behind.extend(volume.map(|volume| format!("{} in {}", other.claim, volume.location.zone)));
        }
        if !behind.is_empty() {
            tell(format_args!(
                "warning: {name} also uses {}, so it cannot start until that is in {to} too; --pod and --alloc move \
                 all of a workload's volumes together",
                listed(behind)
            ));
        }
    }
    let mut room = cluster.room().await?;
    for workload in workloads {
        if room.zones_for(workload).is_some_and(|zones| !zones.contains_key(to)) {
            tell(format_args!(
                "warning: no node in {to} can take {}, so it stays down until one can",
                workload.name
            ));
        }
        room.expect(workload, to);
    }
    Ok(())
}

pub(super) fn beyond_a_dry_run(plans: &[Plan], is_iam_checked: bool) -> Vec<String> {
    let real_run = if plans.iter().any(|plan| plan.swapped_for.is_some()) {
        "if one of them fails, the move has to be run again, because it is past its swap"
    } else if plans.iter().any(|plan| !plan.source.attachments.is_empty()) {
        "the real run tries them before the workload stops"
    } else {
        "if one of them fails, the real run undoes itself"
    };
    let iam = match is_iam_checked {
        true => "IAM for deleting the move's snapshots, which comes after the workload is back",
        false => "IAM, because EC2 did not answer a dry run",
    };
    vec![
        format!(
            "the KMS key, the account's quotas, the zone's capacity, and IAM for restoring a snapshot and deleting a volume; {real_run}"
        ),
        iam.to_owned(),
    ]
}
