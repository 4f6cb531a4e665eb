//! Creates the copy from a snapshot, and before that a trial of it.

use std::time::Duration;

use tokio::time::Instant;

use super::{lock::Stop, mover::Stage, record, run::Run};
use crate::{
    ec2::{Evidence, KEY_PERMISSIONS, NewVolume, Reading, Refusal, Resource},
    model::{Error, SnapshotId, Volume, VolumeId, VolumeState, Zone},
};

/// How long a volume may stay in the state `creating`, unless `--wait` is longer.
const LONGEST_CREATION: Duration = Duration::from_mins(10);

impl Run<'_> {
    /// Creates the copy and waits until it is available.
    pub(super) async fn restore(&mut self, new: NewVolume) -> Result<VolumeId, Stop> {
        let new = NewVolume { initialization_rate: self.options.initialization_rate, ..new };
        self.create(new, Stage::Copy, "the copy").await
    }

    /// Restores the first snapshot, so that what would fail the copy fails the move while the workload still
    /// runs. No dry run shows that a KMS key cannot re-encrypt.
    ///
    /// The trial has the tags of an unfinished copy, so any later run discards one that this run leaves. It has
    /// no initialization rate, which AWS would charge for in full.
    pub(super) async fn try_restore(
        &mut self,
        source: &Volume,
        snapshot: &SnapshotId,
        to: &Zone,
    ) -> Result<(), Stop> {
        self.create(record::copy_of(source, snapshot, to), Stage::FirstSnapshot, "a trial copy")
            .await
            .map(drop)
    }

    pub(super) async fn discard_trial(&mut self) -> Result<(), Stop> {
        // This waits until a listing shows the trial.
        record::check_abort(&self.lock.settled_source().await?)?;
        self.discard_copies(Stage::FirstSnapshot).await
    }

    async fn create(&mut self, mut new: NewVolume, stage: Stage, what: &str) -> Result<VolumeId, Stop> {
        let (ec2, source, to) = (self.mover.ec2, self.subject.volume, new.location.zone.clone());
        let key = new.kms_key_id.as_ref().map(|key| {
            format!(", so check that {key} is enabled and that you may use it ({KEY_PERMISSIONS})")
        });
        let key = key.unwrap_or_default();
        let failed =
            |cause: &str| Stop::Failed(Error::precondition(format!("{what} of {source} in {to} {cause}")));
        self.report(stage, format!("making {what} in {to}"));
        let mut reply = self.lock.try_write(|| ec2.create_volume(&new)).await?;
        // A write may not know a new snapshot yet, although a read has shown it.
        if reply.as_ref().is_err_and(|failure| failure.says_missing(Resource::Snapshot)) {
            self.lock.source_after(Instant::now()).await?;
            reply = self.lock.try_write(|| ec2.create_volume(&new)).await?;
        }
        // The rates of a region have a quota, and a copy that is slow at first is better than none.
        if let Err(failure) = &reply
            && new.initialization_rate.take().is_some()
        {
            self.report(stage, format!("{failure}; trying again without an initialization rate"));
            reply = self.lock.try_write(|| ec2.create_volume(&new)).await?;
        }
        let id = match reply {
            Ok(copy) => copy.id,
            // Only this attempt uses the token, so its volume was created and has since been deleted.
            Err(failure)
                if matches!(failure.refusal(), Some(Refusal::TokenSpent | Refusal::TokenMismatch)) =>
            {
                return Err(failed(&format!("vanished{key}")));
            }
            Err(failure) => {
                return Err(Error::from(failure)
                    .context(format!("cannot make {what} of {source} in {to}"))
                    .into());
            }
        };
        let (made, longest) = (Instant::now(), LONGEST_CREATION.max(self.mover.patience));
        let judge = |reading: Reading<Option<Volume>>| match &reading.value {
            Some(copy) if copy.is_ready() => Ok(Evidence::Enough(id.clone())),
            Some(copy) if copy.is_deleted() || copy.state == VolumeState::Error => {
                Err(failed(&format!("ended in the state {}{key}", copy.state)))
            }
            None if reading.is_newer_than(made) => Err(failed(&format!("vanished{key}"))),
            _ if made.elapsed() > longest => {
                Err(failed(&format!("is not available after {}", humantime::format_duration(longest))))
            }
            _ => Ok(Evidence::NotYet(None)),
        };
        self.lock.wait_for(|| ec2.volume(&id), judge).await
    }
}
