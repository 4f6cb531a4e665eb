//! Undoes a move that has not reached its first swap.

use std::sync::atomic::Ordering::SeqCst;

use futures::future::{join_all, try_join_all};

use super::{
    group::Group,
    lock::{Stop, retry_while_unavailable},
    mover::{Mover, Options, Stage, Subject},
    record,
    run::Run,
};
use crate::model::{Error, Kind, MoveState, Result, Volume, tags};

impl Mover<'_> {
    /// Undoes a move, unless one of the volumes has been swapped. Returns a remark on anything that could not
    /// be put back.
    pub async fn abort(&self, subjects: &[Subject<'_>]) -> Result<Vec<String>> {
        let checks: Vec<_> =
            subjects.iter().map(|it| self.checked_volume(it.volume, record::check_abort)).collect();
        let (mut present, mut deleted) = (Vec::new(), Vec::new());
        for (subject, checked) in subjects.iter().zip(join_all(checks).await) {
            match checked {
                Err(error) if error.kind == Kind::NotFound && self.has_left_a_trace(*subject).await? => {
                    deleted.push(self.abandon(*subject));
                }
                checked => present.push(checked.map(|_| *subject)?),
            }
        }
        let mut group = Group::new(self, &present, Options::default());
        let undo = async {
            group.begin().await?;
            group.undo().await
        };
        let outcome = undo.await;
        if outcome.is_err() {
            group.release_if_settled().await;
        }
        Ok([outcome?, try_join_all(deleted).await?].concat())
    }

    pub(crate) async fn has_left_a_trace(&self, subject: Subject<'_>) -> Result<bool> {
        Ok(subject.binding.recorded_zone().await?.is_some()
            || !self.leftovers(subject.volume).await?.is_empty())
    }

    /// Ends the move of a source that somebody has deleted. What the move made may be all that is left of its
    /// data, so only a person deletes that.
    async fn abandon(&self, subject: Subject<'_>) -> Result<String> {
        let note = retry_while_unavailable(self.ec2, || subject.binding.restore()).await?;
        let mut remark = format!("{} has been deleted", subject.volume);
        remark.extend(note.map(|note| format!(", and {note}")));
        let commands = self.leftovers(subject.volume).await?;
        if !commands.is_empty() {
            remark += "; what the move made of it is kept and billed, and this deletes that data for good: ";
            remark += &commands.join(" && ");
        }
        Ok(remark)
    }
}

impl Group<'_> {
    /// The run must hold every lock. It is refused if a volume turns out to be swapped.
    pub async fn undo(&mut self) -> Result<Vec<String>, Stop> {
        let sources = self.halt.all(self.runs.iter().map(Run::source_unless_deleted)).await?;
        let is_swapped = sources.iter().flatten().any(|source| MoveState::of(source).moved_to.is_some());
        self.shared.may_be_swapped.store(is_swapped, SeqCst);
        sources.iter().flatten().try_for_each(record::check_abort)?;

        // The workload gets its volumes back first, so that nothing which fails after that keeps it down.
        let runs: Vec<_> =
            self.runs.iter_mut().zip(&sources).map(|(run, it)| run.unblock(it.is_some())).collect();
        let remarks: Vec<_> =
            join_all(runs).await.into_iter().filter_map(Result::transpose).collect::<Result<_, _>>()?;
        let present = self.runs.iter_mut().zip(&sources).filter(|(_, source)| source.is_some());
        let runs: Vec<_> = present.map(|(run, _)| run.remove_the_rest()).collect();
        join_all(runs).await.into_iter().collect::<Result<(), _>>()?;
        Ok(remarks)
    }
}

impl Run<'_> {
    async fn source_unless_deleted(&self) -> Result<Option<Volume>, Stop> {
        match self.lock.settled_source().await {
            Err(Stop::Failed(Error { kind: Kind::NotFound, .. })) => Ok(None),
            source => source.map(Some),
        }
    }

    async fn unblock(&mut self, has_source: bool) -> Result<Option<String>, Stop> {
        if !has_source {
            return Ok(Some(self.mover.abandon(self.subject).await?));
        }
        let binding = self.subject.binding;
        self.report(Stage::CleanUp, "undoing the move, so that workloads can use the volume again");
        self.untag(self.subject.volume, &[tags::MOVING]).await?;
        let remark = self.lock.write(|| binding.restore()).await?;
        self.is_lock_the_last_sign = true;
        Ok(remark)
    }

    async fn remove_the_rest(&mut self) -> Result<(), Stop> {
        self.discard_copies(Stage::CleanUp).await?;
        self.leave().await
    }
}
