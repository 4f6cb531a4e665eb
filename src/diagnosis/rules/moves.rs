//! The rules about a volume that is being moved or restored, or has been.

use super::Case;
use crate::{
    diagnosis::Finding,
    model::{DEFAULT_DRIVER_NAME, MoveState, VolumeId, Zone, quoted},
    orchestrator::{inspection::ClaimFacts, usage::ClaimName},
};

const RESUME: &str = "If the move was interrupted, finish it, and add any --restart, --initialization-rate or --spec that it had:";
const RESUME_RESTORE: &str = "If the restore was interrupted, finish it, and add any --spec that it had:";

impl Case<'_> {
    pub(super) fn blocked_by_a_move(&self) -> Option<Finding> {
        let (state, command) = (MoveState::of(self.volume), self.move_command());
        if let Some(other) = state.moved_to.filter(|_| state.is_replaced()) {
            let summary =
                format!("A restore has replaced it with {}, and it is kept for an undo.", quoted(other));
            let finding = Finding::problem("replaced", summary);
            return Some(match self.claim.filter(|claim| claim.is_being_restored) {
                Some(claim) => finding.fix(RESUME_RESTORE, resume_restore(claim)),
                None => finding.fix(
                    "Use the volume that has its name:",
                    other.parse::<VolumeId>().ok().map(|other| format!("zonal-csi explain {other}")),
                ),
            });
        }
        if let Some(copy) = state.moved_to {
            let summary =
                format!("It was moved, and is kept only as a fallback. Its copy is {}.", quoted(copy));
            let finding = Finding::problem("moved", summary);
            return Some(match copy.parse::<VolumeId>() {
                Ok(_) if self.claim.is_some() || state.is_moving() => finding.fix(RESUME, command),
                copy => {
                    finding.fix("Use the copy:", copy.ok().map(|copy| format!("zonal-csi explain {copy}")))
                }
            });
        }
        let zone = state.moving_to?;
        let finding = Finding::problem(
            "moving",
            format!("It is being moved to {}, and cannot be attached meanwhile.", quoted(zone)),
        );
        if let Some(source) = state.unfinished_copy_of {
            let look = source.parse::<VolumeId>().ok().map(|source| format!("zonal-csi explain {source}"));
            return Some(finding.fix("It is the move's copy. See its source:", look));
        }
        let resume = zone.parse::<Zone>().ok().map(|zone| format!("{command} --to {zone}"));
        Some(
            finding
                .fix(RESUME, resume)
                .fix("Or abort it, with any --spec that it had:", format!("{command} --abort")),
        )
    }

    /// Reports a move that has not blocked the volume yet, or that has only its clean-up left.
    pub(super) fn early_or_late_in_a_move(&self) -> Option<Finding> {
        if let Some(claim) = self.claim.filter(|claim| claim.is_being_restored) {
            let summary =
                "A restore of it is unfinished, so a workload that stops may not start again until it ends.";
            let is_running = claim.usage.workloads.iter().any(|workload| workload.has_started);
            let finding = if is_running { Finding::warning } else { Finding::problem };
            return Some(finding("restoring", summary).fix(RESUME_RESTORE, resume_restore(claim)));
        }
        let state = MoveState::of(self.volume);
        if let Some(source) = self.claim.and_then(|claim| claim.source_of_move.as_ref())
            && *source != self.volume.id
            && state.moved_from != Some(source.as_str())
        {
            let summary = format!(
                "Its claim was made again during a move, so this volume lacks the data of {source}, which is kept."
            );
            let finding = Finding::problem("replaced-during-move", summary);
            return Some(finding.fix(
                "End the move, which says where that data is:",
                format!("{} --abort", self.move_command()),
            ));
        }
        let is_locked = state.locks().next().is_some();
        let has_record = self.claim.is_some_and(|claim| claim.has_move_record);
        let summary = "A move of it is unfinished. Its snapshots are billed, but it keeps nothing from using the volume.";
        let finding = Finding::warning("move-unfinished", summary);
        match (is_locked, has_record) {
            (false, false) => None,
            (false, true) => Some(finding.fix(RESUME, self.move_command())),
            (true, _) => {
                let finding = if has_record { finding.fix(RESUME, self.move_command()) } else { finding };
                Some(finding.fix(
                    "To abort the move, with any --spec that it had:",
                    format!("{} --abort", self.move_command()),
                ))
            }
        }
    }
}

fn resume_restore(claim: &ClaimFacts) -> String {
    claim.usage.claim.restore_command(claim.driver.as_deref().unwrap_or(DEFAULT_DRIVER_NAME))
}

/// For a claim that does not exist, because a move or a restore has yet to make it again.
pub fn missing(claim: &ClaimName, driver: &str, is_restore: bool) -> Finding {
    let code = if is_restore { "restoring" } else { "moving" };
    with_resumption(Finding::problem(code, "It does not exist at present."), claim, driver, is_restore)
}

pub(super) fn with_resumption(
    mut finding: Finding,
    claim: &ClaimName,
    driver: &str,
    is_restore: bool,
) -> Finding {
    if is_restore {
        finding.summary += " A restore of it is unfinished.";
        return finding.fix(RESUME_RESTORE, claim.restore_command(driver));
    }
    finding.summary += " A move of it is unfinished.";
    let command = claim.move_command(&[], Some(driver));
    let finding = finding.fix(RESUME, command.clone());
    // A Nomad volume is deregistered before the swap, whereas a claim is deleted after it.
    match claim {
        ClaimName::Nomad { .. } => finding.fix(
            "Or abort it, with any --spec that it had, unless it is past its swap:",
            format!("{command} --abort"),
        ),
        ClaimName::Kubernetes { .. } => finding,
    }
}
