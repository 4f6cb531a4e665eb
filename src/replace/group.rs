//! The order of a move's steps. The volumes of a group take each step together.

use std::{
    collections::BTreeSet,
    convert::Infallible,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    time::Duration,
};

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::{
    halt::Halt,
    lock::{RETRY_PAUSE, Stop, retry_while_unavailable},
    mover::{Gate, Mover, Options, Stage, Subject},
    record,
    relocate::{Aftermath, Failed},
    run::Run,
};
use crate::{
    model::{Error, Kind, MoveState, Result, Volume, VolumeId, Zone, listed},
    orchestrator::Step,
};

/// How many copies a run makes before it gives up on a source that keeps being attached or modified.
const MOST_COPIES: u32 = 3;
/// How often a gate is asked whether a move is still wanted, and whether it may go on.
const GATE_PAUSE: Duration = Duration::from_secs(5);

pub(super) struct Group<'a> {
    pub mover: &'a Mover<'a>,
    pub runs: Vec<Run<'a>>,
    pub halt: Halt,
    pub shared: Shared,
    restarts: bool,
    may_be_blocked: bool,
}

/// What the volumes of a group know of each other.
#[derive(Default)]
pub(super) struct Shared {
    size: usize,
    /// The value of the tag that binds them together. A volume that moves alone has none.
    id: Option<String>,
    /// Those that have a copy which can be swapped in, or have been swapped.
    ready: Mutex<BTreeSet<VolumeId>>,
    pub may_be_swapped: AtomicBool,
}

impl<'a> Group<'a> {
    pub fn new(mover: &'a Mover<'a>, subjects: &[Subject<'a>], options: Options) -> Self {
        let halt = Halt::default();
        Self {
            runs: subjects.iter().map(|subject| Run::new(mover, *subject, options, halt.clone())).collect(),
            shared: Shared { size: subjects.len(), ..Shared::default() },
            restarts: options.restart,
            may_be_blocked: false,
            mover,
            halt,
        }
    }

    /// Does everything up to the last swap. Returns the id of each copy.
    pub async fn copy_and_swap(&mut self, to: &Zone, gate: Option<&dyn Gate>) -> Result<Vec<VolumeId>, Stop> {
        let sources = self.begin().await?;
        let mut swapped = Vec::new();
        for source in &sources {
            record::check_move(source, to)?;
            swapped.push(MoveState::of(source).swapped_for()?);
        }
        let unswapped = self.runs.iter_mut().zip(&swapped).filter(|(_, copy)| copy.is_none());
        self.halt.all(unswapped.map(|(run, _)| run.discard_copies(Stage::Start))).await?;

        let is_committed = self.shared.may_be_swapped.load(SeqCst);
        if !self.may_be_blocked {
            self.prepare(&sources, to, gate).await?;
        }
        if self.restarts && !is_committed {
            self.halt.all(self.runs.iter_mut().map(Run::wait_until_stoppable)).await?;
        }
        // A resumed move may still have its workload to stop.
        if let Some(gate) = gate.filter(|_| !self.may_be_blocked || (self.restarts && !is_committed)) {
            self.pass(gate).await?;
        }
        self.may_be_blocked = true;
        let shared = &self.shared;
        let unswapped = self.runs.iter_mut().zip(&swapped).filter(|(_, copy)| copy.is_none());
        self.halt.all(unswapped.map(|(run, _)| run.block(to, shared.id.as_deref(), is_committed))).await?;
        self.halt
            .all(self.runs.iter_mut().zip(swapped).map(|(run, copy)| run.get_swapped(copy, to, shared)))
            .await
    }

    /// Does everything after the swaps. No volume's failure holds up another's.
    pub async fn finish(&mut self, copies: &[VolumeId], to: &Zone) -> Result<Vec<Volume>, Failed> {
        let unfinished = |stop: Stop| match Error::from(stop) {
            cause if cause.kind == Kind::Aborted => Aftermath::TakenOver.of(cause),
            cause => Aftermath::Swapped.of(cause),
        };
        let runs: Vec<_> =
            self.runs.iter_mut().zip(copies).map(|(run, copy)| run.hand_over(copy, to)).collect();
        let handed: Vec<_> =
            join_all(runs).await.into_iter().collect::<Result<_, _>>().map_err(unfinished)?;
        let (copies, desertions): (Vec<_>, Vec<_>) = handed.into_iter().unzip();
        let desertions: Vec<_> = desertions.into_iter().flatten().collect();
        let has_workload = self.restarts && desertions.is_empty();

        let runs: Vec<_> =
            self.runs.iter_mut().zip(&copies).map(|(run, copy)| run.close(copy, has_workload)).collect();
        join_all(runs).await.into_iter().collect::<Result<(), _>>().map_err(unfinished)?;
        if !desertions.is_empty() {
            return Err(Aftermath::Ended.of(Error::precondition(desertions.join("; "))));
        }
        if has_workload {
            let waits: Vec<_> = self.runs.iter().map(Run::wait_until_ready).collect();
            let ready = join_all(waits).await.into_iter().collect::<Result<(), _>>();
            let moved = format!("the volumes are in {to} now, but their workload is not ready");
            ready.map_err(|stop| Aftermath::Ended.of(Error::from(stop).context(moved)))?;
        }
        Ok(copies)
    }

    /// Takes every lock, and returns the sources as earlier runs have left them.
    pub async fn begin(&mut self) -> Result<Vec<Volume>, Stop> {
        let runs: Vec<_> = self.runs.iter_mut().map(Run::begin).collect();
        join_all(runs).await.into_iter().collect::<Result<(), _>>()?;
        let sources = self.halt.all(self.runs.iter().map(|run| run.lock.settled_source())).await?;
        let states = || sources.iter().map(MoveState::of);
        let is_swapped = states().any(|state| state.moved_to.is_some());
        self.shared.may_be_swapped.store(is_swapped, SeqCst);
        self.may_be_blocked = states().any(MoveState::is_blocked);

        for source in &sources {
            let mut others = self.mover.companions(source).await?;
            others.retain(|other| sources.iter().all(|named| named.id != *other));
            if !others.is_empty() {
                // Those may be swapped, so this run must not undo anything either.
                self.runs.iter_mut().for_each(|run| run.has_begun = false);
                let (id, others) = (&source.id, listed(others));
                return Err(Error::precondition(format!(
                    "{id} is moving together with {others}; name them all"
                ))
                .into());
            }
        }
        let own = self.runs.first().filter(|_| sources.len() > 1).map(|run| run.lock.id());
        self.shared.id = states().find_map(|state| state.group).or(own).map(str::to_owned);
        Ok(sources)
    }

    /// Does all that can be done while the workload runs.
    async fn prepare(&mut self, sources: &[Volume], to: &Zone, gate: Option<&dyn Gate>) -> Result<(), Stop> {
        // This comes first, so that whoever finds the record of one volume finds the others too.
        if let Some(id) = &self.shared.id {
            self.halt.all(self.runs.iter_mut().map(|run| run.join(id))).await?;
        }
        self.halt.all(self.runs.iter_mut().map(|run| run.announce(to))).await?;
        let is_in_use = !sources.iter().all(record::is_detached);
        let Some(gate) = gate else {
            return if is_in_use { self.copy_early(sources, to, true).await } else { Ok(()) };
        };
        tokio::select! {
            biased;
            copied = self.copy_early(sources, to, is_in_use) => copied,
            Err(reason) = until_unwanted(gate) => Err(reason.into()),
        }
    }

    /// Takes the first snapshots, so that the last ones are small, and may try a restore of each.
    async fn copy_early(&mut self, sources: &[Volume], to: &Zone, has_trials: bool) -> Result<(), Stop> {
        let pairs = self.runs.iter_mut().zip(sources);
        let snapshots =
            self.halt.all(pairs.map(|(run, source)| run.snapshot(source, Stage::FirstSnapshot))).await?;
        if has_trials {
            // The trials exist at the same time, as the copies will, so a quota has to allow them all.
            let triples = self.runs.iter_mut().zip(sources).zip(&snapshots);
            self.halt.all(triples.map(|((run, source), first)| run.try_restore(source, first, to))).await?;
            self.halt.all(self.runs.iter_mut().map(Run::discard_trial)).await?;
        }
        Ok(())
    }

    async fn pass(&self, gate: &dyn Gate) -> Result<(), Stop> {
        let began = Instant::now();
        while let Step::Waiting(awaited) =
            retry_while_unavailable(self.mover.ec2, || gate.may_block()).await?
        {
            for run in &self.runs {
                run.note_wait(Stage::FirstSnapshot, &awaited, began)?;
                run.lock.read_source().await?;
            }
            sleep(GATE_PAUSE).await;
        }
        Ok(())
    }

    pub fn holds_every_lock(&self) -> bool {
        self.runs.iter().all(|run| run.has_begun)
    }

    pub fn may_be_blocked(&self) -> bool {
        self.may_be_blocked
    }

    /// What is left if nothing is undone.
    pub fn aftermath(&self) -> Aftermath {
        if self.shared.may_be_swapped.load(SeqCst) { Aftermath::Swapped } else { Aftermath::Unfinished }
    }

    /// Keeps a lock without which nothing would show that the move has left something behind.
    pub async fn release_if_settled(&self) {
        let runs = self.runs.iter().filter(|run| !run.is_lock_the_last_sign);
        join_all(Vec::from_iter(runs.map(|run| run.lock.release_if_settled()))).await;
    }
}

/// Returns why the move is no longer wanted. An outage is no such reason.
async fn until_unwanted(gate: &dyn Gate) -> Result<Infallible> {
    loop {
        sleep(GATE_PAUSE).await;
        match gate.check_wanted().await {
            Err(error) if error.kind != Kind::Unavailable => return Err(error),
            _ => {}
        }
    }
}

impl Run<'_> {
    /// Copies the source until a copy can be swapped in, unless one has been. Returns that copy's id.
    async fn get_swapped(
        &mut self,
        mut copy: Option<VolumeId>,
        to: &Zone,
        group: &Shared,
    ) -> Result<VolumeId, Stop> {
        let (id, mut copies) = (self.subject.volume, 0);
        loop {
            if let Some(copy) = copy {
                group.ready.lock().insert(id.clone());
                return Ok(copy);
            }
            let attempt = self.copy_and_swap(to, group).await;
            self.lock.stop_watching();
            let Err(Stop::SourceChanged(why)) = attempt else { return attempt };
            group.ready.lock().remove(id);
            self.report(Stage::Detach, format!("{why}, so this copy is discarded"));

            // A swap whose reply was lost shows here, before anything is discarded.
            copy = MoveState::of(&self.lock.settled_source().await?).swapped_for()?;
            if copy.is_some() {
                continue;
            }
            self.discard_copies(Stage::Start).await?;
            copies += 1;
            if copies == MOST_COPIES {
                return Err(Stop::Failed(Error::precondition(format!(
                    "{id} did not stay detached and unchanged while it was copied, {MOST_COPIES} times over; stop \
                     whatever uses it"
                ))));
            }
            self.block(to, group.id.as_deref(), group.may_be_swapped.load(SeqCst)).await?;
        }
    }

    /// Copies a blocked source, and checks that it stays detached until the swap. Returns the copy's id.
    async fn copy_and_swap(&mut self, to: &Zone, group: &Shared) -> Result<VolumeId, Stop> {
        let (source, ended) = self.wait_until_detached(to, group.may_be_swapped.load(SeqCst)).await?;
        self.lock.start_watching(&source, ended);
        let snapshot = self.snapshot(&source, Stage::LastSnapshot).await?;
        let copy = self.restore(record::copy_of(&source, &snapshot, to)).await?;

        self.report(Stage::Copy, format!("making sure that nothing attached while {copy} was made"));
        self.lock.source_after(Instant::now()).await?;
        group.ready.lock().insert(source.id.clone());
        while group.ready.lock().len() < group.size {
            self.report(Stage::Copy, "waiting for the copies of the volumes that move with it");
            self.mover.ec2.sleep(RETRY_PAUSE / 4).await?;
            self.lock.read_source().await?;
        }
        group.may_be_swapped.store(true, SeqCst);
        self.swap(&copy).await?;
        Ok(copy)
    }
}
