//! Decides why a workload is not running, once each of its volumes has been looked at.

use std::collections::BTreeSet;

use super::{own_words, size::with_growth};
use crate::{
    diagnosis::{Finding, advice, has_problem},
    model::{Volume, Zone, listed},
    orchestrator::{
        inspection::{Absence, ClaimFacts, Obstacle, Owner, Phase, VolumeError, WorkloadFacts},
        nomad::{STEWARD_NAMESPACE, jobs::TEMPLATE_KEY},
        usage::ClaimName,
    },
};

pub struct Case<'a> {
    pub workload: &'a WorkloadFacts,
    /// Its claims that have a volume in EC2.
    pub volumes: Vec<(&'a ClaimFacts, &'a Volume)>,
    pub absent: &'a [(ClaimName, Absence)],
    /// What was found about its claims, and what could not be read.
    pub found: Vec<Finding>,
}

impl Case<'_> {
    pub fn findings(&self) -> Vec<Finding> {
        let mut findings: Vec<_> = self.absent.iter().map(|(claim, why)| self.no_claim(claim, why)).collect();
        findings.extend(self.zones().into_iter().chain(self.full()));
        findings.extend(self.workload.volume_errors.iter().filter_map(|error| self.volume_error(error)));
        let has_cause = has_problem(&findings) || has_problem(&self.found);
        let WorkloadFacts { name, phase, said, node, .. } = self.workload;
        match phase {
            Phase::Running if has_cause => {}
            Phase::Running => {
                let node = node.as_deref().unwrap_or_default();
                findings
                    .push(Finding::ok("running", format!("The {name} is reported as running on {node}.")));
            }
            Phase::Ended => findings.push(Finding::problem("ended", self.not_running("has ended"))),
            Phase::Lost if has_cause => {}
            _ if has_cause && said.is_none() => {}
            _ => findings.push(self.in_the_orchestrators_words(has_cause)),
        }
        findings
    }

    fn not_running(&self, state: &str) -> String {
        let WorkloadFacts { name, said, owner, .. } = self.workload;
        let orchestrator = if matches!(owner, Owner::Pod { .. }) { "Kubernetes" } else { "Nomad" };
        let said =
            said.as_ref().map(|said| format!(" {orchestrator} says: {}.", said.trim().trim_end_matches('.')));
        format!("The {name} {state}.{}", said.unwrap_or_default())
    }

    fn in_the_orchestrators_words(&self, has_cause: bool) -> Finding {
        let WorkloadFacts { phase, said, owner, .. } = self.workload;
        let mut summary = self.not_running(match phase {
            Phase::Unplaced(_) => "has no node",
            Phase::Mounting => "waits for its volumes to be mounted",
            Phase::Terminating => "has not stopped",
            _ => "is not running",
        });
        summary += match phase {
            _ if has_cause => "",
            _ if self.found.iter().any(|finding| matches!(finding, Finding { code: "not-checked", .. })) => {
                " Its volumes were not all checked."
            }
            Phase::Mounting if said.is_none() => " That takes seconds, and no error is reported yet.",
            Phase::Mounting => " No error names one of its EBS volumes.",
            Phase::Unplaced(_) if said.is_none() => " The scheduler gives no reason yet.",
            Phase::Unplaced(Obstacle::Zone | Obstacle::Volume) | Phase::Terminating => "",
            Phase::Failing if self.unmeasured().next().is_some() => {
                " Its EBS volumes are not the cause, unless one is full, which could not be measured."
            }
            _ => " Its EBS volumes are not the cause.",
        };
        let finding = Finding::problem("not-running", summary);
        match phase {
            _ if has_cause => finding,
            Phase::Unplaced(Obstacle::Volume) => self.with_evaluation(finding, "If that is out of date"),
            _ => finding.fix("See the rest:", advice::describe_workload(owner)),
        }
    }

    /// Before 2.0.5, Nomad does not look at a blocked job again when its volume is registered.
    fn with_evaluation(&self, finding: Finding, when: &str) -> Finding {
        match &self.workload.owner {
            owner @ Owner::Pod { .. } => finding.fix("See the rest:", advice::describe_workload(owner)),
            Owner::Job { namespace, id, .. } => finding.fix(
                format!("{when}, have Nomad look at the job again:"),
                advice::nomad(namespace, "job eval", id),
            ),
        }
    }

    /// A sample of the steward's that shows room proves nothing, because the disk may have filled since.
    fn unmeasured(&self) -> impl Iterator<Item = &(&ClaimFacts, &Volume)> {
        self.volumes.iter().filter(|(claim, _)| {
            claim.space.is_none_or(|space| space.device_gib.is_some() && !claim.is_full())
        })
    }

    /// The kubelet does not measure the volumes of a pod whose containers have all crashed.
    fn full(&self) -> Option<Finding> {
        let names = listed(self.unmeasured().map(|(claim, _)| &claim.usage.claim));
        let summary = format!(
            "The {} has logged \"No space left on device\", so this may be full: {names}.",
            self.workload.name
        );
        let Owner::Pod { namespace, name } = &self.workload.owner else { return None };
        let advice = "First see that the log does not mean another filesystem, such as an emptyDir:";
        let finding = Finding::problem("full", summary).fix(advice, advice::pod_log(namespace, name));
        (self.workload.has_logged_no_space && !names.is_empty()).then(|| {
            self.unmeasured().fold(finding, |finding, (claim, volume)| with_growth(finding, claim, volume))
        })
    }

    fn no_claim(&self, claim: &ClaimName, why: &Absence) -> Finding {
        let what = if matches!(claim, ClaimName::Kubernetes { .. }) { "claim" } else { "volume" };
        let summary =
            format!("The {} asks for the {what} {claim}, which does not exist.", self.workload.name);
        let finding = Finding::problem("no-claim", summary);
        if let Absence::Moving { driver, is_restore } = why {
            return super::moves::with_resumption(finding, claim, driver, *is_restore);
        }
        let Owner::Job { wants_volumes_on_demand, .. } = self.workload.owner else {
            return finding.fix("Create it, or correct the name.", None);
        };
        match why {
            Absence::Deregistered { volume, record } => {
                let advice = format!(
                    "It was registered before. If EC2 still has that volume, run nomad volume register on a \
                     specification with its zone and external_id = {volume:?}."
                );
                let finding = finding.fix(advice, None);
                let finding = self.with_evaluation(finding, "Then");
                if !wants_volumes_on_demand {
                    return finding;
                }
                finding.fix(
                    "Or let the steward create it again. The job may then start on an empty disk:",
                    format!("nomad var purge -namespace {STEWARD_NAMESPACE} {record}"),
                )
            }
            _ if wants_volumes_on_demand => finding.fix(
                "The steward creates it within seconds, or logs why not. If its log does not name the job, give it this \
                 namespace with on-demand.policy.hcl:",
                advice::steward_log(),
            ),
            _ => {
                let finding = self.with_evaluation(finding.fix("If it is new, and not being moved, create it with nomad volume create.", None), "Then");
                if !claim.parts().1.ends_with(']') {
                    return finding;
                }
                finding.fix(format!("Or name a template as {TEMPLATE_KEY} in the job's own meta."), None)
            }
        }
    }

    fn zones(&self) -> Option<Finding> {
        let WorkloadFacts { name, phase, .. } = self.workload;
        let Phase::Unplaced(obstacle) = phase else { return None };
        let reaches_all = |zone: &&Zone| self.volumes.iter().all(|(_, volume)| volume.is_usable_in(zone));
        let own = self
            .volumes
            .iter()
            .flat_map(|(_, it)| std::iter::once(&it.location.zone).chain(&it.standby_zone));
        let own: BTreeSet<_> = own.collect();
        let allowed: BTreeSet<_> = self.workload.zones.iter().flatten().collect();
        let shared: BTreeSet<_> = own.iter().copied().filter(reaches_all).collect();
        if own.is_empty() {
            return None;
        }
        if shared.is_empty() {
            let places = self
                .volumes
                .iter()
                .map(|(claim, it)| format!("{} is in {}", claim.usage.claim, it.location.zone));
            let summary = format!("The {name} needs all its volumes in one zone, but {}.", listed(places));
            let finding = Finding::problem("zones-differ", summary);
            return Some(self.with_moves(
                finding,
                "Bring them together:",
                if allowed.is_empty() { &own } else { &allowed },
            ));
        }
        let (zone, elsewhere) = (listed(&shared), &allowed - &shared);
        if has_problem(&self.found) || elsewhere.is_empty() {
            return None;
        }
        if allowed.is_disjoint(&shared) {
            let summary = format!(
                "The {name} has its volume in {zone}, but only nodes in {} suit it.",
                listed(&allowed)
            );
            let finding = Finding::problem("zone-not-allowed", summary).fix(
                format!("Change its selector, constraints or tolerations, so that it may run in {zone}."),
                None,
            );
            return Some(self.with_moves(finding, "Or move the volume:", &elsewhere));
        }
        let summary = format!("The {name} has its volume in {zone}, where no node can take it.");
        let mut finding = Finding::problem("zone-without-room", summary);
        if matches!(self.workload.owner, Owner::Job { .. }) {
            finding = self.with_evaluation(finding, "If the volume has just been moved or registered");
        }
        let finding = finding.fix("Make room there.", None);
        (*obstacle == Obstacle::Zone)
            .then(|| self.with_moves(finding, "Or, if that zone has room, move the volume:", &elsewhere))
    }

    /// Adds the moves that bring all the volumes to that one of `zones` which needs the least data copied.
    fn with_moves(&self, finding: Finding, advice: &str, zones: &BTreeSet<&Zone>) -> Finding {
        let outside = |zone| self.volumes.iter().filter(move |(_, volume)| !volume.is_usable_in(zone));
        let cost = |zone| outside(zone).map(|(_, volume)| u64::from(volume.shape.size_gib)).sum::<u64>();
        let Some(zone) = zones.iter().copied().min_by_key(|zone| cost(*zone)) else { return finding };
        let claims: Vec<_> = outside(zone).map(|(claim, _)| &claim.usage.claim).collect();
        let Some(((first, others), (facts, _))) = claims.split_first().zip(outside(zone).next()) else {
            return finding;
        };
        finding.fix(advice, format!("{} --to {zone}", first.move_command(others, facts.driver.as_deref())))
    }

    fn volume_error(&self, error: &VolumeError) -> Option<Finding> {
        // An attach that fails for a cause already found adds nothing.
        if !error.is_mount && has_problem(&self.found) {
            return None;
        }
        let (code, what) =
            if error.is_mount { ("mount-failing", "mount") } else { ("attach-failing", "attach") };
        let summary =
            format!("The last {what} for the {} failed: {}", self.workload.name, own_words(&error.message));
        let finding = Finding::problem(code, summary);
        Some(match &self.workload.owner {
            Owner::Pod { .. } => finding,
            Owner::Job { namespace, id, .. } => finding.fix(
                "Once that is fixed, have Nomad try again at once:",
                advice::nomad(namespace, "job eval -force-reschedule", id),
            ),
        })
    }
}
