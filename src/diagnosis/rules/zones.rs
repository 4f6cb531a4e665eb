//! The rules about the volume's zone, and the nodes there.

use super::Case;
use crate::{
    diagnosis::{Finding, advice},
    model::{Zone, listed},
    orchestrator::usage::Node,
};

impl Case<'_> {
    pub(super) fn zone(&self) -> Option<Finding> {
        let zone = &self.volume.location.zone;
        let Some(usage) = self.usage() else {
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
        let is_allowed = |zone: &Zone| self.allowed_zones.is_none_or(|allowed| allowed.contains(zone));
        let nodes = self.usage().into_iter().flat_map(|usage| &usage.nodes);
        let roomy: Vec<_> = nodes.filter(|node| node.takes_workloads() && !node.is_full()).collect();
        let suitable = roomy.iter().filter(|node| node.zone.as_ref().is_some_and(is_allowed));
        match suitable.min_by_key(|node| node.other_volumes).and_then(|node| node.zone.as_ref()) {
            None if !roomy.is_empty() => {
                finding.fix("Add a node there. Its workload may run in no other zone.", None)
            }
            zone => {
                let command = format!("{} --to {}", self.move_command(), zone.map_or("ZONE", Zone::as_str));
                finding.fix("Add a node there, or move the volume:", command)
            }
        }
    }

    /// Reports a Nomad volume whose registration lets its jobs be placed where it cannot be attached.
    pub(super) fn topology(&self) -> Option<Finding> {
        let (claim, zone) = (self.claim?, &self.volume.location.zone);
        let registered = claim.registered_zones.as_ref()?;
        let is_beyond = |zone: &Zone| !self.volume.is_usable_in(zone);
        let what = if registered.iter().any(is_beyond) {
            format!("in {}", listed(registered))
        } else if registered.is_empty()
            && claim.usage.nodes.iter().filter_map(|it| it.zone.as_ref()).any(is_beyond)
        {
            "with no topology".to_owned()
        } else {
            return None;
        };
        let summary = format!(
            "It is in {zone}, but is registered {what}, so Nomad may place its job in the wrong zone."
        );
        let is_in_use =
            !self.volume.attachments.is_empty() && claim.usage.workloads.iter().any(|it| it.has_started);
        let finding = if is_in_use { Finding::warning } else { Finding::problem };
        let register = format!(
            "Then register it again, with external_id = \"{}\" and a topology_request that requires {zone}.",
            self.volume.id
        );
        let advice = "Stop its job. Once Nomad has released the volume, deregister it, which keeps the data:";
        Some(
            finding("wrong-topology", summary)
                .fix(advice, advice::deregister(&claim.usage.claim))
                .fix(register, None),
        )
    }

    /// Reports each node that a workload has been placed on, but that has no room to attach its volume.
    pub(super) fn full_nodes(&self) -> Vec<Finding> {
        let Some(usage) = self.usage() else { return Vec::new() };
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

    fn nodes_in_reach(&self) -> impl Iterator<Item = &Node> {
        let nodes = self.usage().into_iter().flat_map(|usage| &usage.nodes);
        nodes.filter(|node| node.zone.as_ref().is_some_and(|zone| self.volume.is_usable_in(zone)))
    }
}
