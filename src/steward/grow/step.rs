//! Takes one step of growth, and says why.

use std::time::Duration;

use tokio::time::Instant;

use super::{Grow, decide::Plan, subject::Subject};
use crate::{
    ec2::{
        VolumeChange,
        timing::{TO_LAND, TO_SEND},
    },
    model::{
        Error, Kind, MoveState, Result, Volume,
        growth::{Cause, HOUR, Resource},
        size::{self, roughly},
    },
    orchestrator::{
        growth::{Growing, Resizer},
        kubernetes::events::Notice,
    },
    telemetry::steward_metrics,
};

/// A step that has waited longer than this behind others is left to the next scan.
const OLDEST_SAMPLE: Duration = Duration::from_secs(120);

impl<C: Growing> Grow<C> {
    pub(super) async fn take_step(&self, subject: &mut Subject, volume: &Volume, plan: Plan) {
        if plan.is_dry_run && subject.watch.told.has_rehearsed() {
            return;
        }
        let iops = volume.shape.iops_at(plan.size_gib, &volume.tags);
        let change = VolumeChange { size_gib: Some(plan.size_gib), iops, ..Default::default() };
        let claim = &subject.candidate.claim;
        let outcome = async {
            let resizer = self.unless_stale(
                &plan,
                self.cluster.request(&subject.candidate, plan.size_gib, plan.is_dry_run),
            );
            match resizer.await? {
                _ if plan.is_dry_run => {
                    self.ec2.check_modification(&volume.id, &change).await.map_err(Error::from)
                }
                Resizer::Orchestrator => Ok(()),
                Resizer::Steward => {
                    let outcome = self.modify(volume, &change, &plan).await;
                    // A ModifyVolume whose outcome is unknown may still take effect.
                    if outcome.as_ref().err().is_none_or(|error| error.kind == Kind::Unavailable) {
                        let late = if outcome.is_ok() { Duration::ZERO } else { TO_LAND };
                        subject.watch.unsettled_until = Some(Instant::now() + late + self.ec2.max_read_lag());
                    }
                    outcome
                }
            }
        };
        match outcome.await {
            Ok(()) if plan.is_dry_run => {
                subject.watch.told.note_rehearsal();
                let message = format!("would grow {}", describe(&plan, volume, iops));
                self.cluster.report(claim, Notice::normal("WouldGrow", message)).await;
            }
            Ok(()) => {
                // A step that repeats a failed one brings no news.
                if subject.warning.as_ref().is_none_or(|it| it.cause != Cause::Refused) {
                    subject.watch.told.forget();
                }
                steward_metrics().growth_steps().inc();
                let message = format!("growing {}", describe(&plan, volume, iops));
                self.cluster.report(claim, Notice::normal("Growing", message)).await;
            }
            Err(error) if error.kind == Kind::Aborted => {
                tracing::info!(volume = %volume.id, %error, "not growing yet")
            }
            Err(error) => {
                let message = format!(
                    "cannot grow it to {} GiB, and will try again at each scan: {error}",
                    plan.size_gib
                );
                subject.warning = Some(Cause::Refused.with(message));
            }
        }
    }

    async fn unless_stale<T>(&self, plan: &Plan, write: impl Future<Output = Result<T>>) -> Result<T> {
        let age = self.ec2.now().as_second().saturating_sub(plan.sampled_at);
        if age.unsigned_abs() > OLDEST_SAMPLE.as_secs() {
            return Err(Error::aborted("its sample is out of date"));
        }
        write.await
    }

    /// A move copies the size that its source has while it is detached, and begins again if that changes. So a move
    /// that begins after this has read the volume loses nothing.
    async fn modify(&self, planned_on: &Volume, change: &VolumeChange, plan: &Plan) -> Result<()> {
        let id = &planned_on.id;
        let is_as_planned =
            |volume: &Volume| volume.shape == planned_on.shape && !MoveState::of(volume).is_blocked();
        if !self.ec2.volume(id).await?.value.is_some_and(|volume| is_as_planned(&volume)) {
            return Err(Error::aborted("it has changed meanwhile"));
        }
        let send = async {
            let sent = tokio::time::timeout(TO_SEND, self.ec2.modify_volume(id, change)).await;
            sent.map_err(|_| Error::unavailable("EC2 has not answered ModifyVolume"))?.map_err(Error::from)
        };
        self.unless_stale(plan, send).await.map(drop)
    }
}

fn describe(plan: &Plan, volume: &Volume, new_iops: Option<u32>) -> String {
    let Plan { step, sample, size_gib, .. } = plan;
    let (what, rate) = match step.resource {
        Resource::Bytes => ("space", size::shown((step.rate * HOUR) as u64)),
        Resource::Inodes => ("inodes", format!("{:.0}", step.rate * HOUR)),
    };
    let mut text = format!(
        "{} from {} to {size_gib} GiB, because {}% of its {what} ",
        volume.id,
        volume.shape.size_gib,
        sample.used_percent(step.resource)
    );
    text += if step.resource == Resource::Bytes { "is used" } else { "are used" };
    if step.rate > 0.0 {
        text += &format!(", rising by {rate} an hour");
    }
    if let Some(time) = plan.time_until_full.filter(|time| step.is_urgent && *time > 0.0) {
        text += &format!(", and it would be full in {}", roughly(time));
    }
    text += &format!(". EBS is expected to allow the next change in {}", roughly(step.locked_for));
    if let Some(limit) = &plan.cut_by {
        text +=
            &format!(", and the forecast calls for {} GiB, but {limit} does not allow that", step.size_gib);
    }
    let kind = &volume.shape.volume_type;
    text + &match (volume.shape.iops.filter(|_| kind.takes_iops()), new_iops) {
        (Some(old), Some(new)) => {
            format!(". Its provisioned IOPS rise from {old} to {new}, as its iopsPerGB asks")
        }
        (Some(old), None) => format!(". Its provisioned IOPS stay at {old}"),
        (None, _) => format!(". A {kind} volume has no provisioned IOPS"),
    }
}
