//! Up to the swap: still the source, copy it, and watch it all the while.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    Party, Run, Stage, record,
    turn::{RETRY_PAUSE, Stop, patiently},
};
use crate::{
    ec2::Failure,
    model::{Error, SnapshotId, SnapshotState, Volume, VolumeId, VolumeState, Zone, listed, quoted, tags},
    orchestrator::Step,
};

/// Refusals of a snapshot that pass when the volume's earlier ones are older, or complete.
const TOO_SOON: [&str; 2] = ["SnapshotCreationPerVolumeRateExceeded", "ConcurrentSnapshotLimitExceeded"];
const TOO_SOON_PAUSE: Duration = Duration::from_secs(3);

impl Run<'_> {
    /// Answers with the copy, once the source names it.
    pub(super) async fn copy_and_swap(
        &mut self,
        source: &Volume,
        to: &Zone,
        party: &Party,
    ) -> Result<VolumeId, Stop> {
        if !record::is_detached(source) && !source.tags.contains_key(tags::MOVING) {
            self.snapshot(source, Stage::FirstSnapshot).await?;
        }
        let source = self.still(to).await?;
        self.turn.start_watching(&source);
        let snapshot = self.snapshot(&source, Stage::LastSnapshot).await?;
        let copy = self.restore(&source, &snapshot, to).await?;

        self.report(Stage::Copy, format!("making sure that nothing attached while {copy} was made"));
        self.turn.source_after(Instant::now()).await?;
        party.ready.lock().insert(source.id.clone());
        while !party.is_ready() {
            self.report(Stage::Copy, "waiting for the copies of the volumes that move with it");
            self.mover.ec2.sleep(RETRY_PAUSE).await?;
            self.turn.look().await?;
        }
        let (ec2, swap) = (self.mover.ec2, record::tag(tags::MOVED_TO, &copy));
        self.turn.write(|| ec2.create_tags(source.id.as_str(), &swap)).await?;
        Ok(copy)
    }

    /// Keeps new users away, and waits until the source has had none for longer than the read lag. Any
    /// publish from then on sees the tag on the read that would confirm its attach.
    async fn still(&mut self, to: &Zone) -> Result<Volume, Stop> {
        let (ec2, id, binding) = (self.mover.ec2, self.subject.volume, self.subject.binding);
        // The orchestrator first: a workload that it started now would be stuck on a refused publish.
        self.turn.write(|| binding.hold(to)).await?;
        let moving = record::tag(tags::MOVING, to);
        self.turn.write(|| ec2.create_tags(id.as_str(), &moving)).await?;

        let (began, mut detached_since) = (Instant::now(), None);
        loop {
            let held = self.turn.write(|| binding.hold(to)).await?;
            let (source, reading) = self.turn.look().await?;
            let holders = listed(source.attachments.iter().map(|attachment| &attachment.instance));
            let awaited = match held {
                Step::Waiting(awaited) => awaited,
                Step::Done if !holders.is_empty() => format!("it to be detached from {holders}"),
                Step::Done if !record::is_detached(&source) => {
                    format!("it to leave the state {}", source.state)
                }
                Step::Done if reading.is_newer_than(*detached_since.get_or_insert_with(Instant::now)) => {
                    return Ok(source);
                }
                Step::Done => {
                    self.report(Stage::Detach, "making sure that it stays detached");
                    ec2.sleep(RETRY_PAUSE.min(ec2.max_read_lag())).await?;
                    continue;
                }
            };
            detached_since = None;
            self.wait_for(Stage::Detach, &awaited, began).await?;
        }
    }

    /// Pauses, unless the mover's patience has run out.
    pub(super) async fn wait_for(&self, stage: Stage, awaited: &str, began: Instant) -> Result<(), Stop> {
        if began.elapsed() > self.mover.patience {
            let or_abort = if stage < Stage::Swap { ", or use --abort" } else { "" };
            return Err(Stop::Failed(Error::precondition(format!(
                "the move of {} waited {} for {awaited}; run it again to go on{or_abort}",
                self.subject.volume,
                humantime::format_duration(self.mover.patience)
            ))));
        }
        self.report(stage, format!("waiting for {awaited}"));
        Ok(self.mover.ec2.sleep(RETRY_PAUSE).await?)
    }

    /// Takes a snapshot and sees it complete. The twin that a lost reply leaves is removed with the rest.
    async fn snapshot(&mut self, source: &Volume, stage: Stage) -> Result<SnapshotId, Stop> {
        let (ec2, tags) = (self.mover.ec2, record::snapshot_tags(source));
        let id = loop {
            match self.turn.try_write(|| ec2.create_snapshot(&source.id, None, &tags)).await? {
                Ok(id) => break id,
                Err(failure) if TOO_SOON.iter().any(|code| failure.is(code)) => {
                    self.report(stage, "waiting until EC2 allows another snapshot of it");
                    ec2.sleep(TOO_SOON_PAUSE).await?;
                }
                Err(failure) => return Err(refused(&format!("take a snapshot of {}", source.id), &failure)),
            }
        };
        let which = if stage == Stage::FirstSnapshot {
            "a first snapshot while it is in use"
        } else {
            "the last snapshot"
        };
        let (taken, mut poll, mut percent) = (Instant::now(), ec2.poll(), None);
        loop {
            self.report_percent(stage, format!("taking {which}, {id}"), percent);
            let reading = patiently(ec2, || ec2.snapshot(&id)).await?;
            let cause = match &reading.value {
                Some(snapshot) if snapshot.state == SnapshotState::Completed => return Ok(id),
                Some(snapshot) if snapshot.state == SnapshotState::Error => {
                    format!("failed with {}", quoted(snapshot.state_message.as_deref().unwrap_or_default()))
                }
                None if reading.is_newer_than(taken) => "was deleted before it was complete".to_owned(),
                pending => {
                    percent = percent.max(pending.as_ref().and_then(|snapshot| snapshot.percent_done));
                    poll.pause().await?;
                    self.turn.look().await?;
                    continue;
                }
            };
            let message =
                format!("snapshot {id} of {} {cause}; run the move again, or use --abort", source.id);
            return Err(Error::internal(message).into());
        }
    }

    /// Makes the copy and sees it available.
    async fn restore(&mut self, source: &Volume, snapshot: &SnapshotId, to: &Zone) -> Result<VolumeId, Stop> {
        let (ec2, new) = (self.mover.ec2, record::copy_of(source, snapshot, to));
        let failed = |cause: String| {
            let key = source.kms_key_id.as_ref().map(|key| {
                format!("check that {key} is enabled and allows kms:CreateGrant and kms:Decrypt, then ")
            });
            Stop::Failed(Error::precondition(format!(
                "the copy of {} in {to} {cause}; {}run the move again, or use --abort",
                source.id,
                key.unwrap_or_default()
            )))
        };
        self.report(Stage::Copy, format!("making the copy in {to}"));
        let id = match self.turn.try_write(|| ec2.create_volume(&new)).await? {
            Ok(copy) => copy.id,
            // The token is this attempt's alone, so its volume was made and has gone.
            Err(failure) if failure.is("IdempotentParameterMismatch") => {
                return Err(failed("vanished".to_owned()));
            }
            Err(failure) => return Err(refused(&format!("copy {} to {to}", source.id), &failure)),
        };
        let (made, mut poll) = (Instant::now(), ec2.poll());
        loop {
            let reading = patiently(ec2, || ec2.volume(&id)).await?;
            match &reading.value {
                Some(copy) if copy.is_ready() => return Ok(id),
                Some(copy) if copy.is_deleted() || copy.state == VolumeState::Error => {
                    return Err(failed(format!("ended in the state {}", copy.state)));
                }
                None if reading.is_newer_than(made) => return Err(failed("vanished".to_owned())),
                _ => poll.pause().await?,
            }
            self.turn.look().await?;
        }
    }
}

fn refused(doing: &str, failure: &Failure) -> Stop {
    Error::new(failure.kind(), format!("cannot {doing}: {failure}; run the move again, or use --abort"))
        .into()
}
