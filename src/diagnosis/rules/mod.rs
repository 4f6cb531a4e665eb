//! Decides, from the facts about a volume, what is wrong with it. Nothing here does I/O.

mod holders;
pub mod lost_zone;
pub mod moves;
mod size;
pub mod workload;
mod zones;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{Finding, advice};
use crate::{
    model::{
        Error, Health, InstanceId, InstanceState, Modification, Volume, VolumeId, VolumeState, Zone, listed,
    },
    orchestrator::{
        inspection::{ClaimFacts, IdleController, Obstacle, Phase, WorkloadFacts},
        usage::{ClaimName, Transfer, Usage},
    },
};

pub struct Case<'a> {
    pub volume: &'a Volume,
    pub claim: Option<&'a ClaimFacts>,
    /// The zones in which a waiting workload may run, if those are known.
    pub allowed_zones: Option<&'a BTreeSet<Zone>>,
    /// The state of each instance that EC2 or the orchestrator says has the volume.
    pub holders: BTreeMap<InstanceId, InstanceState>,
    pub modification: Option<Modification>,
    pub health: Option<Health>,
    pub zone_has_instances: Option<bool>,
    pub now: Timestamp,
}

pub fn missing(id: &VolumeId) -> Finding {
    Finding::problem("missing", format!("EC2 has no {id} in this region and account."))
        .fix("Check AWS_REGION and the credentials.", None)
        .fix(
            "If it was deleted, look for a snapshot to restore:",
            format!("aws ec2 describe-snapshots --owner-ids self --filters Name=volume-id,Values={id}"),
        )
}

pub fn not_checked(error: &Error) -> Finding {
    Finding::warning("not-checked", format!("{error}."))
}

pub fn unbound(claim: &ClaimFacts, waiter: Option<&WorkloadFacts>) -> Vec<Finding> {
    let finding = match &claim.warning {
        Some(warning) => Finding::problem(
            "unbound",
            format!("It has no volume yet. Its last warning is: {}", own_words(warning)),
        ),
        None if claim.usage.workloads.is_empty() => Finding::warning(
            "unbound",
            "It has no volume yet, and no workload. Most classes wait for the first.",
        ),
        None if waiter
            .is_some_and(|it| it.phase == Phase::Unplaced(Obstacle::Other) && it.said.is_some()) =>
        {
            Finding::warning("unbound", "It has no volume yet. Most classes wait until its pod has a node.")
        }
        None => Finding::problem("unbound", "It has no volume yet."),
    };
    let finding = finding.fix("Its Events say what it waits for:", advice::describe(&claim.usage.claim));
    controller(claim).into_iter().chain([finding]).collect()
}

impl Case<'_> {
    pub fn findings(&self) -> Vec<Finding> {
        if let Some(finding) = self.unusable() {
            return vec![finding];
        }
        let (mut findings, room) = (self.attachments(), self.full().or_else(|| self.filling()));
        let others = [
            self.claim.and_then(registered_twice),
            self.impaired(),
            self.early_or_late_in_a_move(),
            self.claim.and_then(controller),
            self.topology(),
            self.zone(),
            self.resize().or_else(|| self.not_grown()),
            room.clone(),
            self.growth_warning(room.is_some()),
        ];
        findings.extend(others.into_iter().flatten());
        findings.extend(self.full_nodes());
        findings.extend(self.transfers().filter_map(refusal));
        if findings.is_empty() {
            findings.push(Finding::ok("free", "It is free, and nothing stands in the way of attaching it."));
        }
        findings
    }

    /// Returns a finding that makes all the others irrelevant, if there is one.
    fn unusable(&self) -> Option<Finding> {
        let Volume { id, state, .. } = self.volume;
        if let Some(finding) = self.blocked_by_a_move() {
            return Some(finding);
        }
        match state {
            VolumeState::Creating => Some(Finding::warning("creating", "EC2 is still creating it.")),
            VolumeState::Error => {
                Some(Finding::problem("failed", "EC2 has lost it: its state is error.").fix(
                    "Look for a snapshot to restore:",
                    format!(
                        "aws ec2 describe-snapshots --owner-ids self --filters Name=volume-id,Values={id}"
                    ),
                ))
            }
            _ => None,
        }
    }

    fn impaired(&self) -> Option<Finding> {
        let (health, id) = (self.health.as_ref().filter(|health| health.is_abnormal())?, &self.volume.id);
        let finding = if health.status == "impaired" { Finding::problem } else { Finding::warning };
        let finding = finding("impaired", format!("{health}."));
        Some(if health.checks.get("io-enabled").is_some_and(|result| result == "failed") {
            let advice = "EC2 stopped its I/O, as its data may be inconsistent. Stop the workload, enable I/O, and \
                          check the filesystem:";
            finding.fix(advice, format!("aws ec2 enable-volume-io --volume-id {id}"))
        } else {
            finding.fix("See what EC2 advises:", format!("aws ec2 describe-volume-status --volume-ids {id}"))
        })
    }

    fn usage(&self) -> Option<&Usage> {
        self.claim.map(|claim| &claim.usage)
    }

    fn transfers(&self) -> impl Iterator<Item = &Transfer> {
        self.usage().into_iter().flat_map(|usage| &usage.transfers)
    }

    fn move_command(&self) -> String {
        advice::move_of(&self.volume.id, self.claim)
    }
}

fn controller(claim: &ClaimFacts) -> Option<Finding> {
    let finding =
        Finding::problem("no-controller", "No controller is running to create, attach or detach it.");
    Some(match &claim.idle_controller {
        Some(idle @ IdleController { is_scaled_to_zero: true, .. }) => finding.fix(
            "Its Deployment is scaled to 0. Start it:",
            advice::on_controller("scale", idle) + " --replicas=2",
        ),
        Some(idle) => {
            finding.fix("None of its pods is available. See why:", advice::on_controller("describe", idle))
        }
        None if claim.usage.lacks_controller => finding
            .fix("Start the controller job. This names the plugin:", advice::describe(&claim.usage.claim)),
        None => return None,
    })
}

fn registered_twice(claim: &ClaimFacts) -> Option<Finding> {
    let other = claim.others.first()?;
    let summary = format!(
        "The same EBS volume is also behind {}. Deleting one of them destroys the data of all.",
        listed(&claim.others)
    );
    let advice = match other {
        ClaimName::Kubernetes { .. } => {
            "Set the reclaim policy of each PersistentVolume to Retain, and only then delete the claim that should \
             not have it. See what uses the other:"
        }
        ClaimName::Nomad { .. } => {
            "Remove the one that should not have it with nomad volume deregister, and not with nomad volume delete. \
             See what uses the other:"
        }
    };
    Some(Finding::problem("registered-twice", summary).fix(advice, advice::describe(other)))
}

fn refusal(transfer: &Transfer) -> Option<Finding> {
    let (code, what) =
        if transfer.is_detach { ("detach-failing", "detach from") } else { ("attach-failing", "attach to") };
    let error = own_words(transfer.error.as_ref()?);
    Some(Finding::problem(code, format!("The last {what} {} failed: {error}", transfer.node)))
}

/// Both orchestrators put a prefix on the driver's message, and only the message says what to do.
fn own_words(error: &str) -> &str {
    error.split_once(" desc = ").map_or(error, |(_, words)| words).trim()
}
