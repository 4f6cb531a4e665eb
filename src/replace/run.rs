//! One process's work on one volume, and what all of its steps share.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    halt::Halt,
    lock::{MoveLock, RETRY_PAUSE, Stop},
    mover::{Mover, Options, Stage, Status, Subject},
};
use crate::model::{Error, VolumeId};

/// Most waits are short and keep a workload down, so for this long a step is repeated more often.
const EAGER_FOR: Duration = Duration::from_secs(30);

pub struct Run<'a> {
    pub mover: &'a Mover<'a>,
    pub subject: Subject<'a>,
    pub options: Options,
    pub lock: MoveLock<'a>,
    /// It holds the lock, and may change the source.
    pub has_begun: bool,
    pub has_first_snapshot: bool,
    /// An undo has removed every other sign of the move, but perhaps not its snapshots and copies.
    pub is_lock_the_last_sign: bool,
    /// When it last tagged the source as moving.
    pub blocked: Instant,
}

impl<'a> Run<'a> {
    pub fn new(mover: &'a Mover<'a>, subject: Subject<'a>, options: Options, halt: Halt) -> Self {
        let lock = MoveLock::new(mover.ec2, subject.volume, halt);
        Self {
            mover,
            subject,
            options,
            lock,
            has_begun: false,
            has_first_snapshot: false,
            is_lock_the_last_sign: false,
            blocked: Instant::now(),
        }
    }

    /// Takes the lock on the source, from an earlier run if need be.
    pub async fn begin(&mut self) -> Result<(), Stop> {
        self.report(Stage::Start, "making sure that no other move is running");
        if self.lock.take().await? {
            self.report(
                Stage::Start,
                "taking over from an earlier move, and waiting until its last calls have taken effect",
            );
        }
        self.has_begun = true;
        Ok(())
    }

    /// Pauses before a step is repeated, and fails if the wait that `began` has lasted longer than `--wait`.
    pub async fn pause_for(&self, stage: Stage, awaited: &str, began: Instant) -> Result<(), Stop> {
        self.note_wait(stage, awaited, began)?;
        let pause = if began.elapsed() < EAGER_FOR { RETRY_PAUSE / 4 } else { RETRY_PAUSE };
        Ok(self.mover.ec2.sleep(pause).await?)
    }

    /// Like [`Self::pause_for`], without the pause.
    pub fn note_wait(&self, stage: Stage, awaited: &str, began: Instant) -> Result<(), Stop> {
        if began.elapsed() > self.mover.patience {
            return Err(Stop::Failed(Error::precondition(format!(
                "the move of {} waited {} for {awaited}",
                self.subject.volume,
                humantime::format_duration(self.mover.patience)
            ))));
        }
        self.report(stage, format!("waiting for {awaited}"));
        Ok(())
    }

    pub async fn untag(&mut self, volume: &VolumeId, keys: &[&str]) -> Result<(), Stop> {
        let (ec2, keys) = (self.mover.ec2, keys.iter().map(ToString::to_string).collect::<Vec<_>>());
        self.lock.write(|| ec2.delete_tags(volume.as_str(), &keys)).await
    }

    pub fn report(&self, stage: Stage, doing: impl Into<String>) {
        self.report_percent(stage, doing, None);
    }

    pub fn report_percent(&self, stage: Stage, doing: impl Into<String>, percent: Option<u8>) {
        (self.mover.report)(Status {
            volume: self.subject.volume.clone(),
            stage,
            doing: doing.into(),
            percent,
        });
    }
}
