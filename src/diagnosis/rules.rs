//! Decides, from the facts about a volume, what is wrong with it. Nothing here does I/O.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::{Finding, advice};
use crate::{
    model::{
        Attachment, AttachmentState, GIB, Health, InstanceId, InstanceState, Modification, ModificationState,
        MoveState, Volume, VolumeId, VolumeState, Zone, listed, quoted,
    },
    orchestrator::usage::{ClaimName, Node, Transfer, Usage},
};

/// An attach or a detach takes seconds.
const STUCK_AFTER: Duration = Duration::from_secs(60);

pub struct Case<'a> {
    pub volume: &'a Volume,
    pub usage: Option<&'a Usage>,
    /// The state of each instance that the volume is attached to, if EC2 lists that instance.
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

pub fn unbound(usage: &Usage) -> Finding {
    let finding = if usage.workloads.is_empty() {
        Finding::warning("unbound", "It has no volume yet, and no workload. Most classes wait for the first.")
    } else {
        Finding::problem("unbound", "It has no volume yet.")
    };
    finding.fix("Its Events say what it waits for:", advice::describe(&usage.claim))
}

impl Case<'_> {
    pub fn findings(&self) -> Vec<Finding> {
        if let Some(finding) = self.unusable() {
            return vec![finding];
        }
        let mut findings: Vec<_> = self.volume.attachments.iter().map(|held| self.attachment(held)).collect();
        findings
            .extend([self.impaired(), self.controller(), self.zone(), self.resize()].into_iter().flatten());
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
        let MoveState { moved_to, moving_to, .. } = MoveState::of(self.volume);
        if let Some(copy) = moved_to {
            let look = copy.parse::<VolumeId>().ok().map(|copy| format!("zonal-csi explain {copy}"));
            let summary =
                format!("It was moved, and is kept only as a fallback. Its copy is {}.", quoted(copy));
            return Some(Finding::problem("moved", summary).fix("Use the copy:", look));
        }
        if let Some(zone) = moving_to {
            let resume = zone.parse::<Zone>().ok().map(|zone| format!("{} --to {zone}", self.move_command()));
            let mut summary =
                format!("It is being moved to {}, and cannot be attached meanwhile.", quoted(zone));
            if self.usage.is_none() {
                summary += " If the move began with --pvc or --nomad-volume, name it that way below.";
            }
            let finding =
                Finding::problem("moving", summary).fix("If the move was interrupted, finish it:", resume);
            return Some(finding.fix("Or abort it:", format!("{} --abort", self.move_command())));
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

    fn attachment(&self, held: &Attachment) -> Finding {
        let node = self.usage.and_then(|usage| usage.node_on(&held.instance));
        let state = self.holders.get(&held.instance).copied().unwrap_or(InstanceState::Unknown);
        let holder = match node {
            Some(node) => format!("{} ({}, {state})", node.name, held.instance),
            None => format!("{} ({state})", held.instance),
        };
        if held.is_leaving() {
            return self.leaving(held, node, state, &holder);
        }
        if held.state != AttachmentState::Attaching {
            return self.held(&held.instance, node, state, &holder);
        }
        match self.age(held.since).filter(|age| *age > STUCK_AFTER) {
            None => Finding::warning("attaching", format!("It is being attached to {holder}.")),
            Some(age) => Finding::problem(
                "attach-stuck",
                format!("It has been attaching to {holder} for {}. The instance may be full.", rounded(age)),
            )
            .fix(
                "Undo the attach, so that it is tried again:",
                advice::detach(&self.volume.id, &held.instance),
            ),
        }
    }

    fn leaving(&self, held: &Attachment, node: Option<&Node>, state: InstanceState, holder: &str) -> Finding {
        // EC2 does not say when a detach began.
        let asked = self.transfers().find(|it| it.is_detach && node.is_some_and(|node| node.name == it.node));
        let age = self.age(asked.and_then(|transfer| transfer.since));
        if held.state == AttachmentState::Detaching && age.is_some_and(|age| age <= STUCK_AFTER) {
            return Finding::warning("detaching", format!("It is being detached from {holder}."));
        }
        let since = age.map(|age| format!(" after {}", rounded(age))).unwrap_or_default();
        let summary = format!("Its detach from {holder} is still {}{since}.", held.state);
        let finding = Finding::problem("detach-stuck", summary);
        match state {
            InstanceState::Running => finding
                .fix("A detach takes seconds, unless the volume is mounted. Unmount it there.", None)
                .fix(
                    "If the instance does not answer, stop it:",
                    advice::on_instance("stop", &held.instance),
                ),
            _ if state.cannot_write() => finding.fix(
                "The instance is off, so a forced detach loses no data:",
                format!("{} --force", advice::detach(&self.volume.id, &held.instance)),
            ),
            _ => neither_running_nor_off(finding, &held.instance, state),
        }
    }

    fn held(
        &self,
        instance: &InstanceId,
        node: Option<&Node>,
        state: InstanceState,
        holder: &str,
    ) -> Finding {
        let problem = |more: &str| Finding::problem("held", format!("It is held by {holder}{more}."));
        let detach = advice::detach(&self.volume.id, instance);
        let (usage, node) = match (state, self.usage, node) {
            (InstanceState::Running, Some(usage), Some(node)) => (usage, node),
            (InstanceState::Running, None, _) => {
                return Finding::ok("attached", format!("It is attached to {holder}."));
            }
            (InstanceState::Running, Some(_), None) => {
                return problem(", which is none of the driver's nodes")
                    .fix(
                        "It may still be writing. If it is lost, stop it:",
                        advice::on_instance("stop", instance),
                    )
                    .fix("Otherwise unmount it there, and only then:", detach);
            }
            (_, Some(Usage { claim: ClaimName::Kubernetes { .. }, .. }), None) if state.cannot_write() => {
                return problem(", which has no Node")
                    .fix(
                        "If its Node was deleted, the steward frees the volume, or says why not:",
                        advice::REFUSALS.to_owned(),
                    )
                    .fix("Only if kubectl get volumeattachments lists none for the volume:", detach);
            }
            (_, Some(usage), Some(node)) if state.cannot_write() => {
                let advice = match usage.claim {
                    ClaimName::Kubernetes { .. } => {
                        "The instance is off, so it is safe to taint its node out of service, which frees the volume. \
                         When the instance is back, run the same command with - at the end to remove the taint:"
                    }
                    ClaimName::Nomad { .. } => {
                        "The instance is off, so the steward has Nomad release the claim, or logs why not. Without a \
                         steward, Nomad takes five to ten minutes. See that one is running:"
                    }
                };
                return problem("").fix(advice, advice::release(&usage.claim, node));
            }
            _ if state.cannot_write() => {
                return problem("").fix("The instance is off, so it is safe to detach:", detach);
            }
            _ => return neither_running_nor_off(problem(""), instance, state),
        };
        if !node.is_ready {
            let advice =
                "It may still be writing. If it is lost, stop it, which makes it safe to take the volume:";
            return problem(", which has stopped reporting")
                .fix(advice, advice::on_instance("stop", instance));
        }
        let (here, elsewhere): (Vec<_>, Vec<_>) =
            usage.workloads.iter().partition(|workload| workload.node.as_ref() == Some(&node.name));
        let users = listed(here.iter().map(|workload| &workload.name));
        let waiters = listed(elsewhere.iter().filter(|it| !it.has_started).map(|workload| &workload.name));
        match (users.is_empty(), waiters.is_empty() || self.volume.multi_attach) {
            (true, true) => Finding::ok("attached", format!("It is attached to {holder}.")),
            (false, true) => Finding::ok("attached", format!("It is attached to {holder} for {users}.")),
            (true, false) => problem(&format!(", where no workload uses it, and is wanted by {waiters}"))
                .fix("This is normal for a few seconds. If it lasts, unmount it there, and then:", detach),
            (false, false) => problem(&format!(" for {users}, and is wanted by {waiters}"))
                .fix("One node at a time can have it. Stop one of them:", advice::describe(&usage.claim)),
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

    fn controller(&self) -> Option<Finding> {
        let usage = self.usage.filter(|usage| usage.lacks_controller)?;
        let finding =
            Finding::problem("no-controller", "No controller plugin is healthy to attach or detach it.");
        Some(finding.fix("Start the controller job. This names the plugin:", advice::describe(&usage.claim)))
    }

    fn zone(&self) -> Option<Finding> {
        let zone = &self.volume.location.zone;
        let Some(usage) = self.usage else {
            let summary = format!("No instance is running in its zone, {zone}.");
            return (self.zone_has_instances == Some(false))
                .then(|| self.or_move(Finding::problem("zone-without-nodes", summary)));
        };
        let is_served = |node: &Node| {
            node.is_ready && usage.workloads.iter().any(|workload| workload.node.as_ref() == Some(&node.name))
        };
        if self.nodes_in_reach().any(is_served) {
            return None;
        }
        let open: Vec<_> = self.nodes_in_reach().filter(|node| node.takes_workloads()).collect();
        if open.iter().any(|node| !node.is_full()) {
            return None;
        }
        let mut finding = if open.is_empty() {
            let summary =
                format!("No node in its zone, {zone}, is ready, runs the driver and takes workloads.");
            Finding::problem("zone-without-nodes", summary)
        } else {
            let summary = format!("Every node in its zone, {zone}, has as many volumes as it can take.");
            Finding::problem("node-full", summary)
        };
        if let Some(node) =
            self.nodes_in_reach().find(|node| node.is_ready && node.is_cordoned && !node.is_full())
        {
            finding = finding.fix(
                format!("Let {} accept workloads again:", node.name),
                advice::uncordon(&usage.claim, node),
            );
        }
        Some(self.or_move(finding))
    }

    fn or_move(&self, finding: Finding) -> Finding {
        let nodes = self.usage.iter().flat_map(|usage| &usage.nodes);
        let roomy = nodes.filter(|node| node.takes_workloads() && !node.is_full() && node.zone.is_some());
        let zone = roomy.min_by_key(|node| node.other_volumes).and_then(|node| node.zone.as_ref());
        let command = format!("{} --to {}", self.move_command(), zone.map_or("ZONE", Zone::as_str));
        finding.fix("Add a node there, or move the volume:", command)
    }

    /// Reports each node that a workload has been placed on, but that has no room to attach its volume.
    fn full_nodes(&self) -> Vec<Finding> {
        let Some(usage) = self.usage else { return Vec::new() };
        let lacks_it =
            |node: &Node| node.instance.as_ref().is_none_or(|id| self.volume.attachment_to(id).is_none());
        let finding = |node: &Node| {
            let workload = usage.waiting().find(|workload| workload.node.as_ref() == Some(&node.name))?;
            let (workload, count) = (&workload.name, node.other_volumes);
            let summary =
                format!("{} is full: it has {count} volumes, and no room for {workload}'s.", node.name);
            let advice = format!("Keep new workloads off the node, and have {workload} replaced:");
            Some(Finding::problem("node-full", summary).fix(advice, advice::cordon(&usage.claim, node)))
        };
        usage.nodes.iter().filter(|node| node.is_full() && lacks_it(node)).filter_map(finding).collect()
    }

    fn resize(&self) -> Option<Finding> {
        use ModificationState::{Failed, Modifying, Optimizing};
        let watch = format!("aws ec2 describe-volumes-modifications --volume-ids {}", self.volume.id);
        let change = self.modification.as_ref();
        let waiting = |why: String| Finding::problem("resize-waiting", why);
        let Some((usage, resize)) = self.usage.and_then(|usage| Some((usage, usage.resize.as_ref()?))) else {
            let state = change.map(|it| it.state).filter(|state| matches!(state, Modifying | Optimizing))?;
            let summary =
                format!("Its last change is still {state}, and any further resize must wait for that.");
            return Some(Finding::warning("resize-waiting", summary).fix("Follow it:", watch));
        };
        let wanted = resize.bytes.div_ceil(GIB);
        let is_granted = u64::from(self.volume.shape.size_gib) >= wanted;
        let error =
            resize.error.as_ref().map(|error| format!(" The last attempt said: {error}")).unwrap_or_default();
        Some(match change.map(|change| (change.state, change)) {
            Some((Modifying, _)) if is_granted => {
                Finding::warning("resize-waiting", format!("EC2 is growing it to {wanted} GiB."))
            }
            _ if is_granted => {
                waiting(format!("It has grown to {wanted} GiB, but its filesystem has not.{error}"))
                    .fix("That follows while a workload has it mounted:", advice::describe(&usage.claim))
            }
            Some((state @ (Modifying | Optimizing), _)) => waiting(format!(
                "Its growth to {wanted} GiB waits for an earlier change, which is still {state}."
            ))
            .fix("That can take hours, and the resize then goes on by itself. Follow it:", watch),
            Some((Failed, change)) => {
                let cause = quoted(change.message.as_deref().unwrap_or("no reason given"));
                waiting(format!(
                    "It is to grow to {wanted} GiB, but EC2's last change to it failed: {cause}."
                ))
                .fix("The resize is retried. Follow it:", watch)
            }
            _ => waiting(format!("It is to grow to {wanted} GiB, and EC2 has not begun.{error}")).fix(
                "EC2 limits how often a volume may change, and the resize is retried. See each answer:",
                advice::describe(&usage.claim),
            ),
        })
    }

    fn nodes_in_reach(&self) -> impl Iterator<Item = &Node> {
        let reaches = |zone: &Zone| {
            *zone == self.volume.location.zone || Some(zone) == self.volume.standby_zone.as_ref()
        };
        self.usage
            .iter()
            .flat_map(|usage| &usage.nodes)
            .filter(move |node| node.zone.as_ref().is_some_and(reaches))
    }

    fn transfers(&self) -> impl Iterator<Item = &Transfer> {
        self.usage.iter().flat_map(|usage| &usage.transfers)
    }

    fn move_command(&self) -> String {
        advice::move_of(&self.volume.id, self.usage.map(|usage| &usage.claim))
    }

    fn age(&self, since: Option<Timestamp>) -> Option<Duration> {
        Some(self.now.duration_since(since?).try_into().unwrap_or_default())
    }
}

/// Advice for a holder that is neither running nor off.
fn neither_running_nor_off(finding: Finding, instance: &InstanceId, state: InstanceState) -> Finding {
    match state {
        InstanceState::Hibernated => finding.fix(
            "Its memory may hold writes for the volume. Start it, so that it can finish them:",
            advice::on_instance("start", instance),
        ),
        _ => finding.fix(
            "It may still be writing. Look again once it has settled:",
            format!("aws ec2 describe-instance-status --include-all-instances --instance-ids {instance}"),
        ),
    }
}

fn refusal(transfer: &Transfer) -> Option<Finding> {
    let (code, what) =
        if transfer.is_detach { ("detach-failing", "detach from") } else { ("attach-failing", "attach to") };
    let error = transfer.error.as_ref()?;
    // The sidecar puts a prefix on the driver's message, and only the message says what to do.
    let error = error.split_once(" desc = ").map_or(error.as_str(), |(_, words)| words);
    Some(Finding::problem(code, format!("The last {what} {} failed: {error}", transfer.node)))
}

fn rounded(age: Duration) -> impl std::fmt::Display {
    let seconds = age.as_secs();
    humantime::format_duration(Duration::from_secs(if seconds < 60 {
        seconds
    } else {
        seconds - seconds % 60
    }))
}
