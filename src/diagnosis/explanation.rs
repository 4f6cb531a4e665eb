//! Gathers the facts from which `rules` tells why a workload cannot have its volume.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::future::join_all;
use serde::Serialize;
use tokio::time::{Instant, timeout};

use super::{Finding, rules};
use crate::{
    ec2::{Ec2, Evidence},
    model::{Error, InstanceId, InstanceState, Kind, Result, Volume, VolumeId, Zone},
    orchestrator::{
        inspection::{ClaimFacts, WorkloadFacts},
        usage::Usage,
    },
};

/// How long EC2 gets to answer about a volume in a zone whose nodes are all silent.
const TO_ANSWER: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default, Serialize)]
pub struct Explanation {
    pub volume: Option<VolumeId>,
    pub claim: Option<String>,
    pub zone: Option<Zone>,
    pub size_gib: Option<u32>,
    #[serde(rename = "type")]
    pub volume_type: Option<String>,
    /// The most severe finding is first.
    pub findings: Vec<Finding>,
}

pub async fn of_claim(ec2: &Ec2, usage: &Usage) -> Result<Explanation> {
    Ok(examine_claim(ec2, &usage.clone().into(), None).await?.0)
}

/// Without `usage`, this goes by EC2 alone.
pub async fn of_volume(ec2: &Ec2, id: &VolumeId, usage: Option<&Usage>) -> Result<Explanation> {
    Ok(examine(ec2, id, usage.cloned().map(ClaimFacts::from).as_ref(), None).await?.0)
}

/// Returns the claim's volume too, if EC2 has it.
pub(super) async fn examine_claim(
    ec2: &Ec2,
    claim: &ClaimFacts,
    waiter: Option<&WorkloadFacts>,
) -> Result<(Explanation, Option<Volume>)> {
    let (mut explanation, volume) = match &claim.usage.volume {
        Some(id) => {
            let examined = examine(ec2, id, Some(claim), waiter.and_then(|it| it.zones.as_ref()));
            match rules::lost_zone::silent_zone(claim) {
                None => examined.await?,
                Some(zone) => match timeout(ec2.max_read_lag() + TO_ANSWER, examined).await {
                    Ok(Err(error)) if error.kind != Kind::Unavailable => return Err(error),
                    Ok(Ok(examined)) => examined,
                    _ => {
                        let (volume, findings) =
                            (Some(id.clone()), vec![rules::lost_zone::finding(claim, zone)]);
                        (
                            Explanation { volume, zone: Some(zone.clone()), findings, ..Default::default() },
                            None,
                        )
                    }
                },
            }
        }
        None => (Explanation { findings: rules::unbound(claim, waiter), ..Default::default() }, None),
    };
    explanation.claim = Some(claim.usage.claim.to_string());
    explanation.findings.extend(claim.unread.iter().map(rules::not_checked));
    explanation.findings.sort_by_key(|finding| finding.severity);
    Ok((explanation, volume))
}

async fn examine(
    ec2: &Ec2,
    id: &VolumeId,
    claim: Option<&ClaimFacts>,
    allowed_zones: Option<&BTreeSet<Zone>>,
) -> Result<(Explanation, Option<Volume>)> {
    let name = claim.map(|claim| claim.usage.claim.to_string());
    let named = Explanation { volume: Some(id.clone()), claim: name, ..Default::default() };
    let on_record = claim.iter().flat_map(|claim| &claim.holds).filter_map(|hold| hold.instance.as_ref());
    let (mut holders, mut unread) = (BTreeMap::new(), Vec::new());
    read_states(ec2, on_record.collect(), &mut holders, &mut unread).await;
    let Some(volume) = settled_volume(ec2, id, &holders).await? else {
        return Ok((Explanation { findings: vec![rules::missing(id)], ..named }, None));
    };
    let others = volume
        .attachments
        .iter()
        .map(|held| &held.instance)
        .filter(|id| !holders.contains_key(*id))
        .collect();
    let ((), modification, health, zone_has_instances) = tokio::join!(
        read_states(ec2, others, &mut holders, &mut unread),
        ec2.modification(id),
        ec2.health(Some(id)),
        zone_has_instances(ec2, &volume, claim)
    );
    // What is known is worth telling even if a policy, or a zone's outage, makes these reads fail.
    let case = rules::Case {
        volume: &volume,
        claim,
        allowed_zones,
        holders,
        modification: modification.map_err(|error| unread.push(error)).ok().and_then(|reading| reading.value),
        health: health.map_err(|error| unread.push(error)).ok().and_then(|all| all.into_iter().next()),
        zone_has_instances: zone_has_instances.map_err(|error| unread.push(error)).unwrap_or_default(),
        now: ec2.now(),
    };
    let mut findings = case.findings();
    findings.extend(unread.iter().map(rules::not_checked));
    findings.sort_by_key(|finding| finding.severity);
    let explanation = Explanation {
        zone: Some(volume.location.zone.clone()),
        size_gib: Some(volume.shape.size_gib),
        volume_type: Some(volume.shape.volume_type.as_str().to_owned()),
        findings,
        ..named
    };
    Ok((explanation, Some(volume)))
}

/// A stale read may lack a new volume or a new attachment, so their absence counts only after the read lag.
async fn settled_volume(
    ec2: &Ec2,
    id: &VolumeId,
    on_record: &BTreeMap<InstanceId, InstanceState>,
) -> Result<Option<Volume>> {
    let began = Instant::now();
    let agrees = |volume: &Volume| {
        on_record
            .iter()
            .all(|(id, state)| *state != InstanceState::Running || volume.attachment_to(id).is_some())
    };
    ec2.wait_for(
        || ec2.volume(id),
        |reading| {
            Ok(if reading.is_newer_than(began) || reading.value.as_ref().is_some_and(agrees) {
                Evidence::Enough(reading.value.filter(|volume| !volume.is_deleted()))
            } else {
                Evidence::NotYet(None)
            })
        },
    )
    .await
}

async fn read_states(
    ec2: &Ec2,
    instances: BTreeSet<&InstanceId>,
    states: &mut BTreeMap<InstanceId, InstanceState>,
    unread: &mut Vec<Error>,
) {
    for (id, reading) in instances.iter().zip(join_all(instances.iter().map(|id| ec2.instance(id))).await) {
        let instance = reading.map_err(|error| unread.push(error)).ok().and_then(|reading| reading.value);
        states.insert((*id).clone(), instance.map_or(InstanceState::Unknown, |instance| instance.state));
    }
}

/// Returns `None` if the question need not be asked, because the orchestrator lists the nodes or the volume
/// is attached.
async fn zone_has_instances(ec2: &Ec2, volume: &Volume, claim: Option<&ClaimFacts>) -> Result<Option<bool>> {
    if claim.is_some() || !volume.attachments.is_empty() {
        return Ok(None);
    }
    for zone in std::iter::once(&volume.location.zone).chain(&volume.standby_zone) {
        let there = ec2.list_instances(Some(("availability-zone", zone.as_str()))).await?.value;
        if there.iter().any(|instance| instance.state == InstanceState::Running) {
            return Ok(Some(true));
        }
    }
    Ok(Some(false))
}
