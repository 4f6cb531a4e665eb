//! The rule about a volume whose zone answers neither the orchestrator nor EC2.

use crate::{
    diagnosis::Finding,
    model::{Zone, driver_flag, shell_word},
    orchestrator::inspection::ClaimFacts,
};

/// Returns the zone in which the orchestrator has the claim's volume, if it has nodes there and none of them reports.
pub fn silent_zone(claim: &ClaimFacts) -> Option<&Zone> {
    let nodes = &claim.usage.nodes;
    let holder = nodes.iter().find(|node| claim.holds.iter().any(|hold| hold.node == node.name));
    let zone =
        holder.and_then(|node| node.zone.as_ref()).or(claim.registered_zones.iter().flatten().next())?;
    let mut there = nodes.iter().filter(|node| node.zone.as_ref() == Some(zone)).peekable();
    (there.peek().is_some() && there.all(|node| !node.is_ready)).then_some(zone)
}

pub fn finding(claim: &ClaimFacts, zone: &Zone) -> Finding {
    let mut command = format!("zonal-csi recover --zone {} --dry-run", shell_word(zone.as_str()));
    command.extend(claim.driver.as_deref().map(driver_flag));
    Finding::problem(
        "zone-lost",
        format!("No node in {zone} reports, and EC2 does not answer about the volume."),
    )
    .fix("If that zone is down, see what can be restored elsewhere, and what it would lose:", command)
}
