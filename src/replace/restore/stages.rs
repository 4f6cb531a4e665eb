//! Takes a restore, or its undoing, from one stage of its record to the next.
//!
//! Every name is held before any is given to another volume, so a workload never finds volumes of two moments.

use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, sleep};

use super::{Action, Outcome, Restorer, Target, Task, journal::Journal, volumes::Volumes};
use crate::{
    model::{
        Error, Kind, Result, Shape, Volume, VolumeState, Zone, listed,
        restore::{Place, Record, Replacement, Stage},
        shell_word,
    },
    orchestrator::{Step, catalog::Purpose, kubernetes::events::Notice, workloads::Movable},
    replace::lock::{RETRY_PAUSE, retry_while_unavailable},
};

struct Run<'a> {
    restorer: &'a Restorer<'a>,
    journal: &'a Journal<'a>,
    name: String,
    /// The names that stand for the volumes which are to lose them. They remember which workloads were stopped.
    bindings: Vec<Movable>,
    notes: Vec<String>,
    has_tried_tags: bool,
    /// What has gone wrong without keeping the record from being finished.
    failure: Option<Error>,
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
            _ if undoes => Ok(record.is_unfinished() || !record.goes_back()),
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
            Err(record) => return Ok(Outcome { record, notes: Vec::new() }),
        };
        let mut run = Run {
            restorer: self,
            journal: &journal,
            name,
            bindings: Vec::new(),
            notes: Vec::new(),
            has_tried_tags: false,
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
                Stage::Proposed if turns => Ok(Stage::Discarded),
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
                Stage::Discarding => self.discard(&record).await.map(|()| Stage::Discarded),
                Stage::Done if !record.is_set_aside && !self.has_tried_tags => {
                    return self.set_aside(&record).await;
                }
                Stage::Done | Stage::Discarded => return Ok(()),
            };
            match next {
                Ok(stage) => self.journal.write(|record| record.stage = stage).await?,
                Err(error) => {
                    undoes = false;
                    self.give_up(error).await?;
                }
            }
        }
    }

    /// Before the swap, a failure leaves the workload as it was. A recovery that has stopped one cannot go back,
    /// because that would need the lost zone.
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

    /// Each restore stores its record before it looks, so of two that share a claim, at least one sees the other.
    async fn rule_out_others(&self, record: &Record) -> Result<()> {
        let (names, claims) = (self.restorer.names, Target::of(record).claims);
        let all = self.retrying(|| names.restores(Some(&record.namespace))).await?;
        let is_rival = |other: &Record| {
            other.id != record.id && other.is_unfinished() && other.has_any(&record.namespace, &claims)
        };
        all.iter().find(|other| is_rival(&other.record)).map_or(Ok(()), |other| {
            Err(Error::precondition(format!(
                "a restore of {} has begun meanwhile",
                listed(other.record.names())
            )))
        })
    }

    async fn prepare(&mut self, record: &Record) -> Result<()> {
        let (ec2, names) = (self.restorer.ec2, self.restorer.names);
        if record.is_undoing {
            self.rule_out_others(record).await?;
            for old in record.claims.iter().filter_map(|claim| claim.old.as_ref()) {
                self.until(|| async { Ok(detached(ec2.region(), ec2.volume(&old.volume).await?.value)) })
                    .await?;
                self.until(|| names.clear_way(&old.volume)).await?;
            }
            self.say("making the old volumes usable again");
            return self.volumes().reinstate(record).await;
        }
        self.bind(record).await?;
        for (binding, to) in self.bindings.iter().zip(zones(record)) {
            self.retrying(|| binding.binding().announce(to)).await?;
        }
        self.say(&format!("making volumes from {}, while nothing else is touched", record.set));
        let made = self.volumes().make(record).await?;
        self.journal
            .write(|record| record.claims.iter_mut().zip(made).for_each(|(claim, id)| claim.new = Some(id)))
            .await
    }

    /// Fails unless every name stands for the volume that the record expects.
    async fn bind(&mut self, record: &Record) -> Result<()> {
        let mut bindings = Vec::new();
        for claim in record.claims.iter().filter(|claim| !record.is_undoing || claim.old.is_some()) {
            let expected = if record.is_undoing {
                claim.new.as_ref()
            } else {
                claim.old.as_ref().map(|old| &old.volume)
            };
            let found = self.binding(record, claim).await?;
            if found.as_ref().map(Movable::volume) != expected {
                return Err(Error::precondition(format!(
                    "{} has been deleted, or given another volume, meanwhile",
                    claim.name
                )));
            }
            bindings.extend(found);
        }
        self.bindings = bindings;
        Ok(())
    }

    async fn stop_and_swap(&mut self, record: &Record, stops: bool) -> Result<()> {
        let _turn = self.restorer.swaps.acquire().await;
        if stops {
            self.bind(record).await?;
            self.until(|| self.hold_all(record)).await?;
            self.journal.write(|record| record.stage = Stage::Swapping).await?;
        }
        let swaps = Vec::from_iter(record.claims.iter().map(|claim| self.swap(record, claim)));
        let (mut notes, mut strays) = (Vec::new(), Vec::new());
        for swapped in join_all(swaps).await {
            match swapped? {
                Ok(note) => notes.extend(note),
                Err(stray) => strays.push(stray),
            }
        }
        self.notes.extend(notes);
        self.failure = (!strays.is_empty()).then(|| Error::precondition(strays.join("; ")));
        Ok(())
    }

    async fn hold_all(&self, record: &Record) -> Result<Step> {
        let mut step = Step::Done;
        for (binding, to) in self.bindings.iter().zip(zones(record)) {
            if let waiting @ Step::Waiting(_) = binding.binding().hold(to).await? {
                step = waiting;
            }
        }
        for binding in &self.bindings {
            if let waiting @ Step::Waiting(_) = binding.binding().stop_users().await? {
                step = waiting;
            }
        }
        Ok(step)
    }

    /// Returns what the operator has to change in files of their own, or else what became of the name.
    async fn swap(&self, record: &Record, claim: &Replacement) -> Result<Result<Option<String>, String>> {
        let (names, namespace) = (self.restorer.names, &record.namespace);
        let Some((from, to)) = claim.exchange(record.is_undoing) else { return Ok(Ok(None)) };
        let mut note = None;
        if let Some(from) = from {
            let is_on_it = |binding: &&Movable| *binding.volume() == from.volume;
            let found = if self.bindings.is_empty() { self.binding(record, claim).await? } else { None };
            if let Some(bound) = self.bindings.iter().chain(&found).find(is_on_it) {
                let (binding, volume) = (bound.binding(), self.stand_in(claim, &to)?);
                let repoint = || async {
                    binding.stop_users().await?;
                    binding.repoint(&volume).await
                };
                self.until(repoint).await?;
                self.retrying(|| binding.forget(&volume)).await?;
                note = bound.afterwards(&volume);
            }
        } else {
            self.until(|| names.create(namespace, claim, &to)).await?;
        }
        let now = self.binding(record, claim).await?;
        Ok(match now.filter(|now| *now.volume() == to.volume) {
            Some(_) => Ok(note),
            None => Err(format!(
                "somebody has deleted {} or given it another volume, so it is left alone; {} is kept",
                claim.name, to.volume
            )),
        })
    }

    async fn start(&mut self, record: &Record) -> Result<()> {
        if self.bindings.is_empty() {
            for claim in &record.claims {
                let found = self.binding(record, claim).await?;
                self.bindings.extend(found);
            }
        }
        let ready = async {
            for binding in self.bindings.iter().filter(|_| self.failure.is_none()) {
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
        self.release(record).await?;
        self.say("deleting the volumes that were made");
        let note = self.volumes().discard(record).await;
        self.notes.extend(note);
        Ok(())
    }

    /// Lets workloads use the volumes that still have the names.
    async fn release(&mut self, record: &Record) -> Result<()> {
        for claim in record.claims.iter().filter(|claim| claim.old.is_some()) {
            let found = match self.binding(record, claim).await {
                // A move has the claim.
                Err(error) if error.kind == Kind::FailedPrecondition && claim.new.is_none() => None,
                found => found?,
            };
            if let Some(bound) = found {
                let note = self.retrying(|| bound.binding().restore()).await?;
                self.notes.extend(note);
            }
        }
        Ok(())
    }

    async fn binding(&self, record: &Record, claim: &Replacement) -> Result<Option<Movable>> {
        let is_recovery = record.lost_zone.is_some() && !record.is_undoing;
        let purpose = if is_recovery { Purpose::Recovery } else { Purpose::Restore };
        self.retrying(|| self.restorer.names.binding(&record.namespace, &claim.name, purpose)).await
    }

    /// A swap needs no answer from EC2, so this has what a binding reads of a volume, from the record.
    fn stand_in(&self, claim: &Replacement, place: &Place) -> Result<Volume> {
        Ok(Volume {
            id: place.volume.clone(),
            state: VolumeState::Available,
            location: place.zone.clone().into(),
            standby_zone: None,
            shape: Shape { size_gib: place.gib, ..claim.wanted.shape()? },
            encrypted: claim.wanted.encrypted,
            kms_key_id: None,
            multi_attach: claim.wanted.multi_attach,
            source: None,
            created: self.restorer.ec2.now(),
            attachments: Vec::new(),
            tags: claim.wanted.tags.clone(),
        })
    }

    /// Repeats a step until it is done, for at most `--wait`.
    async fn until<F: Future<Output = Result<Step>>>(&self, step: impl Fn() -> F) -> Result<()> {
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

    async fn retrying<T, F: Future<Output = Result<T>>>(&self, call: impl Fn() -> F) -> Result<T> {
        retry_while_unavailable(self.restorer.ec2, call).await
    }

    fn volumes(&self) -> Volumes<'_> {
        Volumes { ec2: self.restorer.ec2, journal: self.journal }
    }

    fn say(&self, doing: &str) {
        (self.restorer.report)(&self.name, doing);
    }
}

/// The zone that each claim which has an old volume is going to.
fn zones(record: &Record) -> impl Iterator<Item = &Zone> {
    record.claims.iter().filter_map(|claim| {
        let old = claim.old.as_ref()?;
        Some(if record.is_undoing { &old.zone } else { &claim.wanted.zone })
    })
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
