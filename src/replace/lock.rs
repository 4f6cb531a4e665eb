//! A lock that lets one run at a time work on a source, although tags have no compare-and-set and reads lag.
//!
//! Each run adds a tag whose key sorts by when the run began, and then reads the tags. Of any two runs, at
//! least one sees the other, and the later one wins. A run reads again before each write, and must send that
//! write within a short time. The winner therefore knows how long the loser's last write can take to land.

use std::{pin::pin, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::{halt::Halt, record};
use crate::{
    ec2::{
        Class, Ec2, Evidence, Failure, Reading, Refusal,
        timing::{LONGEST_GAP, TO_LAND, TO_SEND},
    },
    model::{Attachment, Error, Kind, MoveState, Result, Shape, Volume, VolumeId, tags},
};

/// How long calls may keep failing, in ways that a retry can mend, before the run ends.
const LONGEST_OUTAGE: Duration = Duration::from_secs(120);
pub const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Why a step did not succeed.
pub enum Stop {
    /// The source may differ from its last snapshot. The text says why.
    SourceChanged(String),
    /// Another volume of the group has failed.
    Halted,
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<Stop> for Error {
    fn from(stop: Stop) -> Self {
        match stop {
            Stop::SourceChanged(why) => Self::unavailable(why),
            Stop::Halted => Self::unavailable("the move of another volume has failed"),
            Stop::Failed(error) => error,
        }
    }
}

/// The error of a write.
pub trait WriteError: Into<Error> {
    /// Whether the write may succeed if it is sent again. Such a write may also have taken effect already.
    fn is_transient(&self) -> bool;
}

impl WriteError for Failure {
    fn is_transient(&self) -> bool {
        matches!(self.class, Class::NotSent | Class::Throttled | Class::Unknown)
            || self.refusal() == Some(Refusal::TagsBusy)
    }
}

impl WriteError for Error {
    fn is_transient(&self) -> bool {
        matches!(self.kind, Kind::Unavailable | Kind::Aborted)
    }
}

pub struct MoveLock<'a> {
    ec2: &'a Ec2,
    source: &'a VolumeId,
    key: String,
    /// When the key was written.
    taken: Instant,
    /// When every write so far, this run's or an earlier one's, has landed or never will.
    settled: Instant,
    watch: Mutex<Option<Watch>>,
    halt: Halt,
}

struct Watch {
    shape: Shape,
    /// The attachments that had ended when the watch `began`. For one read lag, reads may still show them.
    ended: Vec<Attachment>,
    began: Instant,
    last_seen: Instant,
}

impl<'a> MoveLock<'a> {
    pub fn new(ec2: &'a Ec2, source: &'a VolumeId, halt: Halt) -> Self {
        let now = Instant::now();
        Self { ec2, source, key: String::new(), taken: now, settled: now, watch: Mutex::default(), halt }
    }

    /// Tells this run from every other.
    pub fn id(&self) -> &str {
        self.key.trim_start_matches(tags::MOVER)
    }

    /// Takes the lock. Returns whether an earlier run held it, whose last write may still land.
    pub async fn take(&mut self) -> Result<bool, Stop> {
        let (ec2, id) = (self.ec2, self.source);
        // If our clock is behind, this run must still win against one that ended long ago.
        let seen = retry_while_unavailable(ec2, || ec2.volume(id)).await?.value;
        let latest = seen
            .iter()
            .flat_map(|source| MoveState::of(source).locks())
            .map(|(_, began)| began)
            .max()
            .unwrap_or(0);
        let now = ec2.now().as_millisecond().max(latest.saturating_add(1));
        self.key = format!("{}{now:015}-{}", tags::MOVER, ec2.random_digits());

        let own = record::tag(&self.key, ec2.now().strftime("%FT%TZ"));
        retry_while_unavailable(ec2, || async { Ok(ec2.create_tags(id.as_str(), &own).await?) }).await?;
        (self.taken, self.settled) = (Instant::now(), Instant::now());

        let source = self.settled_source().await?;
        let earlier: Vec<_> = lock_keys(&source).filter(|key| **key != self.key).cloned().collect();
        if !earlier.is_empty() {
            self.settled = Instant::now() + TO_SEND + TO_LAND;
            self.write(|| ec2.delete_tags(id.as_str(), &earlier)).await?;
        }
        Ok(!earlier.is_empty())
    }

    /// Releases the lock, once reads of the source show every write of this run.
    pub async fn release(&mut self) -> Result<(), Stop> {
        self.settled_source().await?;
        let (ec2, id, own) = (self.ec2, self.source, [self.key.clone()]);
        retry_while_unavailable(ec2, || async { Ok(ec2.delete_tags(id.as_str(), &own).await?) }).await?;
        self.key.clear();
        Ok(())
    }

    /// Releases the lock after a failure. The next run waits for nothing if it finds no lock, so the tag
    /// stays until every read shows this run's writes. It is not removed at all if one of them may still
    /// land.
    pub async fn release_if_settled(&self) {
        if self.key.is_empty() || self.settled > Instant::now() {
            return;
        }
        sleep_until(self.settled + self.ec2.max_read_lag()).await;
        if let Err(failure) =
            self.ec2.delete_tags(self.source.as_str(), std::slice::from_ref(&self.key)).await
        {
            tracing::debug!(volume = %self.source, %failure, "the next move will wait for this one");
        }
    }

    /// From now on, a read that finds the source attached or modified fails with [`Stop::SourceChanged`].
    pub fn start_watching(&mut self, source: &Volume, ended: Vec<Attachment>) {
        let now = Instant::now();
        *self.watch.get_mut() =
            Some(Watch { shape: source.shape.clone(), ended, began: now, last_seen: now });
    }

    pub fn stop_watching(&mut self) {
        *self.watch.get_mut() = None;
    }

    /// Returns the source, and a reading that tells how old it may be. Fails once a later run has taken the
    /// lock.
    pub async fn read_source(&self) -> Result<(Volume, Reading<Option<Volume>>), Stop> {
        let (ec2, id) = (self.ec2, self.source);
        sleep_until(self.taken + ec2.max_read_lag()).await;
        if self.halt.is_called() {
            return Err(Stop::Halted);
        }
        let mut reading = retry_while_unavailable(ec2, || ec2.volume(id)).await?;
        let source = record::existing(id, reading.value.take())?;
        if lock_keys(&source).max() != Some(&self.key) {
            return Err(Stop::Failed(Error::aborted(format!(
                "another move or abort of {id} has taken over from this one; let it finish"
            ))));
        }
        if let Some(watch) = &mut *self.watch.lock() {
            watch.check(&source, reading.is_newer_than(watch.began)).map_err(Stop::SourceChanged)?;
        }
        Ok((source, reading))
    }

    /// Returns the source as it was at some time after `moment`.
    pub async fn source_after(&self, moment: Instant) -> Result<Volume, Stop> {
        if self.watch.lock().is_none() {
            sleep_until(moment + self.ec2.max_read_lag()).await;
        }
        let judge = |(source, reading): (Volume, Reading<Option<Volume>>)| {
            Ok(if reading.is_newer_than(moment) { Evidence::Enough(source) } else { Evidence::NotYet(None) })
        };
        self.ec2.wait_for(|| self.read_source(), judge).await
    }

    /// Like [`Ec2::wait_for`], but it retries through an outage, and checks the source between reads.
    pub async fn wait_for<R, T, F: Future<Output = Result<R>>>(
        &self,
        read: impl Fn() -> F,
        judge: impl FnMut(R) -> Result<Evidence<T>, Stop>,
    ) -> Result<T, Stop> {
        let (read, mut is_repeat) = (&read, false);
        let check_and_read = || {
            let needs_check = std::mem::replace(&mut is_repeat, true);
            async move {
                if needs_check {
                    self.read_source().await?;
                }
                Ok(retry_while_unavailable(self.ec2, read).await?)
            }
        };
        self.ec2.wait_for(check_and_read, judge).await
    }

    /// Returns the source from a read that shows every write so far. Any later read shows them all too.
    pub async fn settled_source(&self) -> Result<Volume, Stop> {
        self.source_after(self.settled).await
    }

    /// Sends a write that is safe to repeat, while this run still holds the lock.
    pub async fn write<T, E: WriteError, F>(&mut self, call: impl Fn() -> F) -> Result<T, Stop>
    where
        F: Future<Output = Result<T, E>>,
    {
        self.try_write(call).await?.map_err(|refusal| Stop::Failed(refusal.into()))
    }

    /// Like [`Self::write`], but returns a refusal to the caller, which may be able to handle it.
    pub async fn try_write<T, E: WriteError, F>(&mut self, call: impl Fn() -> F) -> Result<Result<T, E>, Stop>
    where
        F: Future<Output = Result<T, E>>,
    {
        let began = Instant::now();
        loop {
            let deadline = Instant::now() + TO_SEND;
            self.read_source().await?;
            let before = self.settled;
            self.settled = before.max(deadline + TO_LAND);
            // `timeout_at` would poll the call once even after the deadline.
            let sent =
                if Instant::now() < deadline { timeout_at(deadline, pin!(call())).await.ok() } else { None };
            let error = match sent {
                Some(Err(error)) if error.is_transient() => error.into(),
                Some(answer) => {
                    self.settled = before.max(Instant::now());
                    return Ok(answer);
                }
                None => Error::unavailable(format!("calls for the move of {} go unanswered", self.source)),
            };
            if began.elapsed() > LONGEST_OUTAGE {
                return Err(Stop::Failed(error.with_kind(Kind::Unavailable)));
            }
            self.ec2.sleep(RETRY_PAUSE).await?;
        }
    }
}

impl Watch {
    fn check(&mut self, source: &Volume, is_current: bool) -> Result<(), String> {
        let (id, gap) = (&source.id, self.last_seen.elapsed());
        self.last_seen = Instant::now();
        let has_ended = |shown: &Attachment| {
            !is_current
                && self.ended.iter().any(|it| (&it.instance, it.since) == (&shown.instance, shown.since))
        };
        match source.attachments.iter().find(|shown| !has_ended(shown)) {
            Some(attachment) => Err(format!("{id} was attached to {} meanwhile", attachment.instance)),
            None if source.attachments.is_empty() && !record::is_detached(source) => {
                Err(format!("{id} became {} meanwhile", source.state))
            }
            None if !MoveState::of(source).is_moving() => Err(format!("{id} lost its tag {}", tags::MOVING)),
            None if source.shape != self.shape => Err(format!("{id} was modified meanwhile")),
            None if gap > LONGEST_GAP => Err(format!("{id} could not be watched for {} s", gap.as_secs())),
            None => Ok(()),
        }
    }
}

/// Repeats a call while it fails as unavailable, for at most [`LONGEST_OUTAGE`].
pub async fn retry_while_unavailable<T, F: Future<Output = Result<T>>>(
    ec2: &Ec2,
    call: impl Fn() -> F,
) -> Result<T> {
    let began = Instant::now();
    loop {
        match call().await {
            Err(error) if error.kind == Kind::Unavailable && began.elapsed() < LONGEST_OUTAGE => {
                ec2.sleep(RETRY_PAUSE).await?;
            }
            outcome => return outcome,
        }
    }
}

fn lock_keys(source: &Volume) -> impl Iterator<Item = &String> {
    MoveState::of(source).locks().map(|(key, _)| key)
}
