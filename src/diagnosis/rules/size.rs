//! The rules about the size of the volume and of its filesystem.

use jiff::Timestamp;

use super::Case;
use crate::{
    diagnosis::{Finding, advice},
    model::{
        GIB, ModificationState, Volume,
        growth::{DAY, MINUTE, Record, Warning, next_step},
        quoted,
        size::roughly,
    },
    orchestrator::{inspection::ClaimFacts, usage::ClaimName},
};

/// A node plugin that grows filesystems by itself has done so within this many seconds of a change.
const TO_GROW_FILESYSTEM: i64 = 30;

impl Case<'_> {
    pub(super) fn resize(&self) -> Option<Finding> {
        use ModificationState::{Failed, Modifying, Optimizing};
        let watch = format!("aws ec2 describe-volumes-modifications --volume-ids {}", self.volume.id);
        let change = self.modification.as_ref();
        let waiting = |why: String| Finding::problem("resize-waiting", why);
        let Some((usage, resize)) = self.usage().and_then(|usage| Some((usage, usage.resize.as_ref()?)))
        else {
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
                .fix("The resize is retried. See each answer:", advice::describe(&usage.claim))
            }
            _ => waiting(format!("It is to grow to {wanted} GiB, and EC2 has not begun.{error}")).fix(
                "The resize is retried, as EC2 may refuse it only for a time. See each answer:",
                advice::describe(&usage.claim),
            ),
        })
    }

    /// The node plugin grows a filesystem when it mounts it, so only a change since then can have been missed.
    pub(super) fn not_grown(&self) -> Option<Finding> {
        let (claim, size) = (self.claim?, self.volume.shape.size_gib);
        let recorded = claim.bytes?.div_ceil(GIB);
        let changed = self.modification.as_ref().filter(|_| u64::from(size) > recorded)?.started;
        let hold = claim.holds.iter().find(|hold| hold.since.is_some_and(|since| since < changed))?;
        // Nomad's figure stays behind when the steward or `modify` grows a volume, so the steward's counts.
        let measured = self.record().filter(|_| matches!(claim.usage.claim, ClaimName::Nomad { .. }));
        let may_have_grown =
            |it: &Record| it.filesystem_gib >= size || it.time < changed.as_second() + TO_GROW_FILESYSTEM;
        if measured.is_some_and(may_have_grown) {
            return None;
        }
        let summary = match measured {
            Some(_) => format!(
                "It has {size} GiB, but its filesystem has not grown. The node plugin lacks --grow-filesystems, or else its log says why."
            ),
            None => format!(
                "It has {size} GiB, but {} knows of {recorded}, so its filesystem has probably not grown.",
                advice::orchestrator(&claim.usage.claim)
            ),
        };
        let finding = Finding::problem("not-grown", summary);
        Some(match &claim.usage.claim {
            name @ ClaimName::Kubernetes { .. } => {
                allow_expansion(finding, claim).fix("Ask for that size:", advice::resize(name, size))
            }
            ClaimName::Nomad { namespace, .. } => finding
                .fix(format!("Run nomad volume create again, with capacity_min = \"{size}GiB\"."), None)
                .fix(
                    "Or have its allocation replaced, because the filesystem grows when it is mounted:",
                    advice::nomad(namespace, "alloc stop", &hold.id),
                ),
        })
    }

    pub(super) fn full(&self) -> Option<Finding> {
        let (claim, space) = (self.claim.filter(|it| it.is_full())?, self.claim?.space?);
        if claim.usage.resize.is_none()
            && space.device_gib.is_some_and(|gib| gib < self.volume.shape.size_gib)
        {
            return None;
        }
        let summary = if space.is_out_of_bytes {
            format!("Its filesystem is full: {} KiB are left.", space.free_bytes >> 10)
        } else if space.is_out_of_inodes {
            "Its filesystem has no inodes left, so no file can be created.".to_owned()
        } else {
            format!("Its filesystem had only {} MiB left when it was last mounted.", space.free_bytes >> 20)
        };
        let finding = Finding::problem("full", summary);
        Some(if self.not_grown().is_some() { finding } else { with_growth(finding, claim, self.volume) })
    }

    /// The steward's own warning covers a volume that it grows.
    pub(super) fn filling(&self) -> Option<Finding> {
        let size = self.volume.shape.size_gib;
        let record = self.record().filter(|it| it.ceiling_gib.is_none() && it.filesystem_gib >= size)?;
        let time = record.time_until_full(self.now).filter(|time| *time < DAY)?;
        let summary = format!("At its present rate, its filesystem will be full in {}.", roughly(time));
        Some(with_growth(Finding::warning("filling", summary), self.claim?, self.volume))
    }

    /// A dry run or another autoscaler is worth a word only if the volume `needs_room`.
    pub(super) fn growth_warning(&self, needs_room: bool) -> Option<Finding> {
        let Warning { cause, message } = self.claim?.record.as_ref()?.current_warning(self.now)?;
        // Its reader has just run that command.
        let message =
            message.strip_suffix(&format!("; run: zonal-csi explain {}", self.volume.id)).unwrap_or(message);
        (needs_room || !cause.is_chosen()).then(|| {
            Finding::warning("growth-hindered", format!("The steward says of its growth: {message}"))
        })
    }

    fn record(&self) -> Option<&Record> {
        self.claim?.record.as_ref().filter(|record| record.is_current(self.now))
    }
}

/// Adds the way to grow a claim's volume, unless it is growing already.
pub(super) fn with_growth(finding: Finding, claim: &ClaimFacts, volume: &Volume) -> Finding {
    if claim.usage.resize.is_some() {
        return finding;
    }
    let now = Timestamp::now();
    let warning = claim.record.as_ref().and_then(|record| record.current_warning(now));
    if warning.is_some_and(|it| !it.cause.spares_people()) {
        return finding.fix("Delete files. What keeps the steward from growing it may refuse you too.", None);
    }
    let (size, record) = (volume.shape.size_gib, claim.record.as_ref().filter(|it| it.is_current(now)));
    if record.is_some_and(|it| it.filesystem_gib < size) {
        return finding.fix(format!("It has {size} GiB, and its filesystem has yet to grow to that."), None);
    }
    let command = advice::resize(&claim.usage.claim, advised_gib(volume, record, now));
    let finding = allow_expansion(finding, claim)
        .fix("Delete files, or grow the volume. It cannot shrink again:", command);
    match claim.record.as_ref().filter(|record| record.ceiling_gib.is_none() && warning.is_none()) {
        Some(_) => finding.fix(
            format!(
                "It has no ceiling. To have it grow by itself, {}.",
                advice::opting_in(&claim.usage.claim)
            ),
            None,
        ),
        None => finding,
    }
}

/// Half as much again, or the step that the steward would take if that is more, because modifications are scarce.
fn advised_gib(volume: &Volume, record: Option<&Record>, now: Timestamp) -> u32 {
    let size = volume.shape.size_gib;
    let step = record.and_then(|it| next_step(&it.outlook()?, &it.modifications, now.as_second(), MINUTE));
    let forecast = step.map_or(0, |step| step.size_gib.min(*volume.shape.volume_type.sizes_gib().end()));
    size.saturating_add(size.div_ceil(2)).max(forecast)
}

fn allow_expansion(finding: Finding, claim: &ClaimFacts) -> Finding {
    match &claim.fixed_class {
        Some(class) => {
            finding.fix("First let its StorageClass expand volumes:", advice::allow_expansion(class))
        }
        None => finding,
    }
}
