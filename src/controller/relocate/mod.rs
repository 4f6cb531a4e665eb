//! Moving a volume to another zone, by snapshot. `docs/move.md` has the steps and the record.
//!
//! One write decides a move: the swap, which tags the source with the id of its copy. Until then a copy
//! is trusted only by the run that has watched the source ever since its snapshot, and any other run
//! discards it. From then on every run goes forward.

mod copy;
mod finish;
mod plan;
mod record;
mod turn;

use std::{collections::BTreeSet, time::Duration};

use futures::future::try_join_all;
use parking_lot::Mutex;
pub use plan::Plan;

use self::turn::{Stop, Turn};
use crate::{
    ec2::Ec2,
    model::{Error, Result, Volume, VolumeId, Zone},
    orchestrator::Binding,
};

/// How many copies a run makes before it gives up on a source that will not keep still.
const MOST_COPIES: u32 = 3;

/// One volume of a move.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub volume: &'a VolumeId,
    pub binding: &'a dyn Binding,
}

/// The stages of a move, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Start,
    FirstSnapshot,
    Detach,
    LastSnapshot,
    Copy,
    Swap,
    CleanUp,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub volume: VolumeId,
    pub stage: Stage,
    pub doing: String,
    /// Of this stage, where EC2 says.
    pub percent: Option<u8>,
}

pub struct Mover<'a> {
    pub ec2: &'a Ec2,
    /// How long to wait for a volume's users to leave, and for the orchestrator.
    pub patience: Duration,
    /// Called often, whether or not anything has changed.
    pub report: &'a (dyn Fn(Status) + Sync),
}

/// Volumes that move together. None is swapped until each has a copy.
struct Party {
    size: usize,
    ready: Mutex<BTreeSet<VolumeId>>,
}

impl Party {
    fn is_ready(&self) -> bool {
        self.ready.lock().len() == self.size
    }
}

/// One process's work on one volume.
struct Run<'a> {
    mover: &'a Mover<'a>,
    subject: Subject<'a>,
    turn: Turn<'a>,
}

impl Mover<'_> {
    /// Moves volumes, or resumes their move. Answers with the volume that now holds the data of each.
    pub async fn relocate(&self, subjects: &[Subject<'_>], to: &Zone) -> Result<Vec<Volume>> {
        let plans = try_join_all(subjects.iter().map(|subject| self.plan(subject.volume, to))).await?;
        let party = Party { size: subjects.len(), ready: Mutex::default() };
        let moves = subjects.iter().zip(plans).map(|(subject, plan)| self.carry_out(*subject, plan, &party));
        try_join_all(moves).await
    }

    /// Restores what was there before a move, unless one of the volumes has been swapped. Answers with
    /// anything that could not be put back.
    pub async fn abort(&self, subjects: &[Subject<'_>]) -> Result<Vec<String>> {
        try_join_all(subjects.iter().map(|subject| self.vetted(subject.volume, record::check_abort))).await?;
        let mut runs: Vec<_> = subjects.iter().map(|subject| self.run(*subject)).collect();
        let undo = async {
            try_join_all(runs.iter_mut().map(Run::begin_abort)).await?;
            try_join_all(runs.iter_mut().map(Run::undo))
                .await
                .map(|remarks| remarks.into_iter().flatten().collect())
        };
        let outcome = undo.await;
        if outcome.is_err() {
            for run in &runs {
                run.turn.leave_if_settled().await;
            }
        }
        outcome.map_err(Error::from)
    }

    async fn carry_out(&self, subject: Subject<'_>, plan: Plan, party: &Party) -> Result<Volume> {
        if plan.is_there_already() {
            party.ready.lock().insert(plan.source.id.clone());
            return Ok(plan.source);
        }
        subject.binding.check(&plan.to).await?;
        let mut run = self.run(subject);
        let outcome = run.go(&plan.to, party).await;
        if outcome.is_err() {
            run.turn.leave_if_settled().await;
        }
        outcome.map_err(Error::from)
    }

    fn run<'a>(&'a self, subject: Subject<'a>) -> Run<'a> {
        Run { mover: self, subject, turn: Turn::new(self.ec2, subject.volume) }
    }
}

impl Run<'_> {
    async fn go(&mut self, to: &Zone, party: &Party) -> Result<Volume, Stop> {
        self.begin().await?;
        let mut copies = 0;
        let copy = loop {
            // A swap whose reply was lost shows here, before anything is discarded.
            let source = self.turn.settled_source().await?;
            record::check_move(&source, to)?;
            if let Some(copy) = record::moved_to(&source)? {
                break copy;
            }
            self.discard_copies().await?;
            if copies == MOST_COPIES {
                return Err(Stop::Failed(Error::precondition(format!(
                    "{} did not stay detached and unchanged while it was copied, {MOST_COPIES} times over; stop \
                     whatever uses it and run the move again, or use --abort",
                    source.id
                ))));
            }
            copies += 1;
            let attempt = self.copy_and_swap(&source, to, party).await;
            self.turn.stop_watching();
            match attempt {
                Ok(copy) => break copy,
                Err(Stop::Disturbed(why)) => {
                    party.ready.lock().remove(&source.id);
                    self.report(Stage::Detach, format!("{why}, so this copy is discarded"));
                }
                Err(failed) => return Err(failed),
            }
        };
        party.ready.lock().insert(self.subject.volume.clone());
        self.finish(&copy, to).await
    }

    async fn begin(&mut self) -> Result<(), Stop> {
        self.report(Stage::Start, "making sure that no other move is running");
        if self.turn.take().await? {
            self.report(Stage::Start, "taking over from an earlier run, and waiting out its last calls");
        }
        Ok(())
    }

    async fn begin_abort(&mut self) -> Result<(), Stop> {
        self.begin().await?;
        Ok(record::check_abort(&self.turn.settled_source().await?)?)
    }

    fn report(&self, stage: Stage, doing: impl Into<String>) {
        self.report_percent(stage, doing, None);
    }

    fn report_percent(&self, stage: Stage, doing: impl Into<String>, percent: Option<u8>) {
        (self.mover.report)(Status {
            volume: self.subject.volume.clone(),
            stage,
            doing: doing.into(),
            percent,
        });
    }
}
