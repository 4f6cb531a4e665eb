//! Takes a restore, or its undoing, from one stage of its record to the next.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Action, Outcome, Restorer, Task, journal::Journal, volumes::Volumes};
use crate::{
    model::{
        Error, Kind, Result, Volume, listed,
        restore::{Record, Stage},
        shell_word,
    },
    orchestrator::{Step, kubernetes::events::Notice, workloads::Movable},
    replace::lock::{RETRY_PAUSE, retry_while_unavailable},
};

pub(super) struct Run<'a> {
    pub restorer: &'a Restorer<'a>,
    pub journal: &'a Journal<'a>,
    name: String,
    /// The names that stand for the volumes which are to lose them. They remember which workloads were stopped.
    pub bindings: Vec<Movable>,
    pub notes: Vec<String>,
    has_tried_tags: bool,
    is_stranded: bool,
    /// What has gone wrong without keeping the record from being finished.
    pub failure: Option<Error>,
}

impl Restorer<'_> {
    /// If another process is doing the same, this waits for it and returns the same result.
    pub async fn carry_out(&self, task: &Task) -> Result<Outcome> {
        let (name, undoes) = (task.target.name(), matches!(task.action, Action::Undo(_)));
        let like = task.record().ok_or_else(|| Error::internal("there is nothing to carry out"))?;
        if matches!(task.action, Action::Begin(_)) && like.claims.iter().all(|claim| claim.old.is_none()) {
            retry_while_unavailable(self.ec2, || self.names.ensure_namespace(&like.namespace)).await?;
        }
        let needs_work = |record: &Record| match record.goes_back() {
            _ if undoes => Ok(record.is_unfinished() || record.has_leftovers || !record.goes_back()),
            true => Err(Error::aborted("another command has given its restore up, or undone it")),
            false if record.request != like.request => {
                Err(Error::aborted("another restore of it has begun meanwhile"))
            }
            false => Ok(record.is_unfinished() || (!record.is_set_aside && !like.is_unfinished())),
        };
        let waiting = || {
            (self.report)(
                &name,
                "waiting for another command that is doing this to finish, or to fall silent",
            )
        };
        let journal = match Journal::open(self.ec2, self.names, like, needs_work, waiting).await? {
            Ok(journal) => journal,
            Err(Record { failure: Some(failure), .. }) if undoes || like.is_unfinished() => {
                return Err(Error::precondition(failure));
            }
            Err(record) => return Ok(Outcome { record, notes: Vec::new() }),
        };
        let mut run = Run {
            restorer: self,
            journal: &journal,
            name,
            bindings: Vec::new(),
            notes: Vec::new(),
            has_tried_tags: false,
            is_stranded: task.is_stranded,
            failure: None,
        };
        let (outcome, record) = (journal.run(run.through_stages(undoes)).await, journal.record());
        let outcome = match outcome {
            Err(error) if error.kind == Kind::Aborted => return Err(error),
            Err(error) => {
                let flag = if undoes || record.goes_back() { "--undo" } else { "--resume" };
                Err(Error::new(
                    error.kind,
                    format!("{error}; to go on, run: {} {flag}", self.command(&record)),
                ))
            }
            Ok(()) => run.failure.map_or(Ok(()), |failure| {
                Err(Error::new(failure.kind, [vec![failure.message], run.notes.clone()].concat().join("; ")))
            }),
        };
        self.tell_owners(&record, &outcome).await;
        outcome.map(|()| Outcome { record, notes: run.notes })
    }

    async fn tell_owners(&self, record: &Record, outcome: &Result<()>) {
        for claim in &record.claims {
            let kept = claim.old.as_ref().map(|old| format!("; {} is kept", old.volume)).unwrap_or_default();
            let notice = match outcome {
                Err(error) => Notice::warning("RestoreFailed", &error.message),
                Ok(()) if record.goes_back() => {
                    Notice::normal("RestoreUndone", format!("the restore from {} is undone", record.set))
                }
                Ok(()) => Notice::normal(
                    "VolumeRestored",
                    format!("restored from {} in {}{kept}", record.set, claim.wanted.zone),
                ),
            };
            self.names.report(&record.namespace, &claim.name, notice).await;
        }
    }
}

impl Run<'_> {
    async fn through_stages(&mut self, mut undoes: bool) -> Result<()> {
        loop {
            let record = self.journal.record();
            let turns = undoes && !record.goes_back();
            let next = match record.stage {
                Stage::Proposed if turns && record.supersedes.is_empty() => Ok(Stage::Discarded),
                // It may have closed another restore already, whose holds nothing else would release.
                Stage::Proposed if turns => self.rule_out_others(&record).await.map(|()| Stage::Discarding),
                Stage::Preparing | Stage::Stopping if turns => Ok(Stage::Discarding),
                Stage::Starting | Stage::Done if turns => {
                    self.bindings.clear();
                    self.journal
                        .write(|it| {
                            (it.stage, it.is_undoing, it.is_set_aside) = (Stage::Preparing, true, false)
                        })
                        .await?;
                    continue;
                }
                Stage::Proposed => self.rule_out_others(&record).await.map(|()| Stage::Preparing),
                Stage::Preparing => self.prepare(&record).await.map(|()| Stage::Stopping),
                Stage::Stopping => self.stop_and_swap(&record, true).await.map(|()| Stage::Starting),
                Stage::Swapping => self.stop_and_swap(&record, false).await.map(|()| Stage::Starting),
                Stage::Starting => self.start(&record).await.map(|()| Stage::Done),
                Stage::Discarding => {
                    self.release(&record).await?;
                    return self.discard(&record).await;
                }
                Stage::Discarded if record.has_leftovers => return self.discard(&record).await,
                Stage::Done if !record.is_set_aside && !self.has_tried_tags => {
                    return self.set_aside(&record).await;
                }
                Stage::Done | Stage::Discarded => return Ok(()),
            };
            match next {
                Ok(stage) => {
                    let failure = self.failure.as_ref().map(|error| error.message.clone());
                    self.journal.write(|record| (record.stage, record.failure) = (stage, failure)).await?
                }
                Err(error) => {
                    undoes = false;
                    self.give_up(error).await?;
                }
            }
        }
    }

    /// Before the swap, a failure leaves the workload as it was. A recovery that has stopped one does not go back
    /// by itself, because that may need the lost zone.
    async fn give_up(&mut self, error: Error) -> Result<()> {
        let record = self.journal.record();
        let may_go_back = match record.stage {
            Stage::Proposed | Stage::Preparing => true,
            Stage::Stopping => record.lost_zone.is_none() || record.is_undoing,
            _ => false,
        };
        if !may_go_back || error.kind == Kind::Aborted {
            return Err(error);
        }
        self.say(&format!("giving up, because {error}"));
        self.failure = Some(Error::new(error.kind, format!("{error}; its volumes are as they were")));
        if record.is_undoing {
            if record.stage == Stage::Stopping {
                self.release(&record).await?;
            }
            self.journal.write(|record| (record.stage, record.is_undoing) = (Stage::Done, false)).await
        } else {
            let next = if record.stage == Stage::Proposed { Stage::Discarded } else { Stage::Discarding };
            self.journal.write(|record| record.stage = next).await
        }
    }

    async fn prepare(&mut self, record: &Record) -> Result<()> {
        let (ec2, names) = (self.restorer.ec2, self.restorer.names);
        if record.is_undoing {
            self.rule_out_others(record).await?;
            for (_, old) in record.replaced() {
                self.until(|| async { Ok(detached(ec2.region(), ec2.volume(&old.volume).await?.value)) })
                    .await?;
                self.until(|| names.clear_way(&old.volume)).await?;
            }
            self.say("making the old volumes usable again");
            return self.volumes().reinstate(record).await;
        }
        if record.lost_zone.is_some() {
            self.forget_earlier_swaps(record).await?;
        }
        self.bind(record).await?;
        self.announce(record).await?;
        self.say(&format!("making volumes from {}, while nothing else is touched", record.set));
        let made = self.volumes().make(record).await?;
        self.journal
            .write(|record| record.claims.iter_mut().zip(made).for_each(|(claim, id)| claim.new = Some(id)))
            .await
    }

    async fn start(&mut self, record: &Record) -> Result<()> {
        self.failure = record.failure.clone().map(Error::precondition);
        if self.bindings.is_empty() {
            // Nothing uses what is restored beside its original.
            for claim in record.claims.iter().filter(|claim| claim.name == claim.wanted.claim) {
                let found = self.binding(record, claim).await?;
                self.bindings.extend(found);
            }
        }
        let ready = async {
            for binding in self.bindings.iter().filter(|_| self.failure.is_none() && !self.is_stranded) {
                self.until(|| binding.binding().start_users()).await?;
            }
            Ok::<_, Error>(())
        };
        let volumes = self.volumes();
        let (ready, tagged) = futures::join!(ready, volumes.set_aside(self.restorer.names));
        self.note_tagging(record, tagged)?;
        if let Err(error) = ready {
            self.failure = Some(error.context("its volumes have been replaced, but it is not ready"));
        }
        Ok(())
    }

    async fn set_aside(&mut self, record: &Record) -> Result<()> {
        let tagged = self.volumes().set_aside(self.restorer.names).await;
        self.note_tagging(record, tagged)
    }

    fn note_tagging(&mut self, record: &Record, tagged: Result<()>) -> Result<()> {
        self.has_tried_tags = true;
        let Err(error) = tagged else { return Ok(()) };
        let replaced = listed(
            record.claims.iter().filter_map(|claim| Some(claim.exchange(record.is_undoing)?.0?.volume)),
        );
        let cause = match &record.lost_zone {
            _ if error.kind == Kind::Aborted => return Err(error),
            Some(zone) if error.kind == Kind::Unavailable => format!("once {zone} is back"),
            _ => format!("as soon as it can ({error})"),
        };
        self.notes.push(format!(
            "the steward will tag {replaced}, so that the driver refuses to attach it, {cause}"
        ));
        Ok(())
    }

    async fn discard(&mut self, record: &Record) -> Result<()> {
        self.say("deleting the volumes that were made");
        let failure = self.volumes().discard(record).await.err();
        self.notes.extend(failure.as_ref().map(|error| {
            let command = self.restorer.command(record);
            format!("the volumes that it made could not be deleted ({error}); to try again, run: {command} --resume")
        }));
        self.journal
            .write(|record| (record.stage, record.has_leftovers) = (Stage::Discarded, failure.is_some()))
            .await
    }

    /// Repeats a step until it is done, for at most `--wait`.
    pub async fn until<F: Future<Output = Result<Step>>>(&self, step: impl Fn() -> F) -> Result<()> {
        let (began, patience) = (Instant::now(), self.restorer.patience);
        while let Step::Waiting(awaited) = self.retrying(&step).await? {
            if began.elapsed() > patience {
                return Err(Error::precondition(format!(
                    "it waited {} for {awaited}",
                    humantime::format_duration(patience)
                )));
            }
            self.say(&format!("waiting for {awaited}"));
            sleep((began.elapsed() / 10).clamp(Duration::from_millis(250), RETRY_PAUSE * 2)).await;
        }
        Ok(())
    }

    pub async fn retrying<T, F: Future<Output = Result<T>>>(&self, call: impl Fn() -> F) -> Result<T> {
        retry_while_unavailable(self.restorer.ec2, call).await
    }

    fn volumes(&self) -> Volumes<'_> {
        Volumes { ec2: self.restorer.ec2, journal: self.journal }
    }

    fn say(&self, doing: &str) {
        (self.restorer.report)(&self.name, doing);
    }
}

/// After a recovery, the old volume may still be attached to its old writer, which no orchestrator knows of.
fn detached(region: &str, volume: Option<Volume>) -> Step {
    let Some((id, held)) = volume.as_ref().and_then(|volume| Some((&volume.id, volume.attachments.first()?)))
    else {
        return Step::Done;
    };
    Step::Waiting(format!(
        "{id} to be detached from {}; once nothing there writes to it, this does that: aws ec2 detach-volume --volume-id \
         {id} --region {}",
        held.instance,
        shell_word(region)
    ))
}
