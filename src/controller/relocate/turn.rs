//! One run at a time on a source, although tags have no compare-and-set and reads lag.
//!
//! Each run adds a tag of its own, whose key sorts by when it began, and then reads. Of any two runs,
//! one at least sees the other. The later one goes on. A run reads again before each write, and gives
//! that write a short time to leave, so its successor knows how long to wait for the last to land.

use std::{pin::pin, time::Duration};

use tokio::time::{Instant, sleep_until, timeout_at};

use super::record;
use crate::{
    ec2::{Class, Ec2, Failure, Reading},
    model::{Error, Kind, Result, Shape, Volume, VolumeId, tags},
};

/// A write leaves within this long of the read that allowed it, or not at all.
const TO_LEAVE: Duration = Duration::from_secs(15);
/// A write that has left takes effect within this long, or not at all.
const TO_LAND: Duration = Duration::from_secs(15);
/// A source that nobody has seen for this long may have been attached and detached again.
const LONGEST_GAP: Duration = Duration::from_secs(30);
/// How long calls may keep failing, in ways that a retry can mend, before the run ends.
const LONGEST_OUTAGE: Duration = Duration::from_secs(120);
pub const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Why a step did not end well.
pub enum Stop {
    /// The source may differ from its last snapshot. The text says why.
    Disturbed(String),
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
            Stop::Disturbed(why) => Self::unavailable(format!("{why}; run the move again")),
            Stop::Failed(error) => error,
        }
    }
}

/// The error of a write.
pub trait Setback: Into<Error> {
    /// Whether the write may pass if it is sent again, and may take effect even if it is not.
    fn is_transient(&self) -> bool;
}

impl Setback for Failure {
    fn is_transient(&self) -> bool {
        matches!(self.class, Class::NotSent | Class::Throttled | Class::Unknown)
            || self.is("ConcurrentTagAccess")
    }
}

impl Setback for Error {
    fn is_transient(&self) -> bool {
        matches!(self.kind, Kind::Unavailable | Kind::Aborted)
    }
}

pub struct Turn<'a> {
    ec2: &'a Ec2,
    source: &'a VolumeId,
    key: String,
    /// When the key was written.
    taken: Instant,
    /// When every write so far, this run's or an earlier one's, has landed or never will.
    settled: Instant,
    watch: Option<Watch>,
}

struct Watch {
    shape: Shape,
    last_seen: Instant,
}

impl<'a> Turn<'a> {
    pub fn new(ec2: &'a Ec2, source: &'a VolumeId) -> Self {
        let now = Instant::now();
        Self { ec2, source, key: String::new(), taken: now, settled: now, watch: None }
    }

    /// Answers whether there was an earlier run, whose writes have yet to settle.
    pub async fn take(&mut self) -> Result<bool, Stop> {
        let (ec2, id) = (self.ec2, self.source);
        // A clock that is behind must not make this run yield to one that is long dead.
        let seen = patiently(ec2, || ec2.volume(id)).await?.value;
        let latest = seen.iter().flat_map(runs).filter_map(began).max().unwrap_or(0);
        let now = ec2.now().as_millisecond().max(latest.saturating_add(1));
        self.key = format!("{}{now:015}-{:08x}", tags::MOVER, (ec2.random() * f64::from(u32::MAX)) as u32);

        let own = record::tag(&self.key, ec2.now().strftime("%FT%TZ"));
        patiently(ec2, || async { Ok(ec2.create_tags(id.as_str(), &own).await?) }).await?;
        (self.taken, self.settled) = (Instant::now(), Instant::now());

        let source = self.settled_source().await?;
        let earlier: Vec<_> = runs(&source).filter(|key| **key != self.key).cloned().collect();
        if !earlier.is_empty() {
            self.settled = Instant::now() + TO_LEAVE + TO_LAND;
            self.write(|| ec2.delete_tags(id.as_str(), &earlier)).await?;
        }
        Ok(!earlier.is_empty())
    }

    /// Ends the turn once the source shows all that it did.
    pub async fn leave(&mut self) -> Result<(), Stop> {
        self.settled_source().await?;
        let (ec2, id, own) = (self.ec2, self.source, [self.key.clone()]);
        Ok(patiently(ec2, || async { Ok(ec2.delete_tags(id.as_str(), &own).await?) }).await?)
    }

    /// After a failure. A run that finds no key waits for nothing, so this one's stays until every read
    /// shows its writes, and for good if one of them may still be on its way.
    pub async fn leave_if_settled(&self) {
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

    /// From now on, any look that finds the source in use or changed is a disturbance.
    pub fn start_watching(&mut self, source: &Volume) {
        self.watch = Some(Watch { shape: source.shape.clone(), last_seen: Instant::now() });
    }

    pub fn stop_watching(&mut self) {
        self.watch = None;
    }

    /// The source, and a reading by which to tell its age. Fails once a later run has begun.
    pub async fn look(&mut self) -> Result<(Volume, Reading<Option<Volume>>), Stop> {
        let (ec2, id) = (self.ec2, self.source);
        sleep_until(self.taken + ec2.max_read_lag()).await;
        let mut reading = patiently(ec2, || ec2.volume(id)).await?;
        let source = record::existing(id, reading.value.take())?;
        if runs(&source).max() != Some(&self.key) {
            return Err(Stop::Failed(Error::aborted(format!(
                "another move or abort of {id} has taken over from this one; let it finish"
            ))));
        }
        if let Some(watch) = &mut self.watch {
            watch.check(&source).map_err(Stop::Disturbed)?;
        }
        Ok((source, reading))
    }

    /// The source as it was at some time after `moment`.
    pub async fn source_after(&mut self, moment: Instant) -> Result<Volume, Stop> {
        if self.watch.is_none() {
            sleep_until(moment + self.ec2.max_read_lag()).await;
        }
        let mut poll = self.ec2.poll();
        loop {
            let (source, reading) = self.look().await?;
            if reading.is_newer_than(moment) {
                return Ok(source);
            }
            poll.pause().await?;
        }
    }

    /// The source with every write so far. Any read that follows shows them all, too.
    pub async fn settled_source(&mut self) -> Result<Volume, Stop> {
        self.source_after(self.settled).await
    }

    /// Makes a change that is safe to repeat.
    pub async fn write<T, E: Setback, F>(&mut self, call: impl Fn() -> F) -> Result<T, Stop>
    where
        F: Future<Output = Result<T, E>>,
    {
        self.try_write(call).await?.map_err(|refusal| Stop::Failed(refusal.into()))
    }

    /// The same, for a caller that tells refusals apart.
    pub async fn try_write<T, E: Setback, F>(&mut self, call: impl Fn() -> F) -> Result<Result<T, E>, Stop>
    where
        F: Future<Output = Result<T, E>>,
    {
        let began = Instant::now();
        loop {
            let deadline = Instant::now() + TO_LEAVE;
            self.look().await?;
            let before = self.settled;
            self.settled = before.max(deadline + TO_LAND);
            // `timeout_at` would poll the call once even after the deadline.
            let sent =
                if Instant::now() < deadline { timeout_at(deadline, pin!(call())).await.ok() } else { None };
            let error = match sent {
                Some(Err(setback)) if setback.is_transient() => setback.into(),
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
    fn check(&mut self, source: &Volume) -> Result<(), String> {
        let (id, gap) = (&source.id, self.last_seen.elapsed());
        self.last_seen = Instant::now();
        match source.attachments.first() {
            Some(attachment) => Err(format!("{id} was attached to {} meanwhile", attachment.instance)),
            None if !record::is_detached(source) => Err(format!("{id} became {} meanwhile", source.state)),
            None if !source.tags.contains_key(tags::MOVING) => {
                Err(format!("{id} lost its tag {}", tags::MOVING))
            }
            None if source.shape != self.shape => Err(format!("{id} was modified meanwhile")),
            None if gap > LONGEST_GAP => Err(format!("{id} could not be watched for {} s", gap.as_secs())),
            None => Ok(()),
        }
    }
}

/// Repeats a call through an outage.
pub async fn patiently<T, F: Future<Output = Result<T>>>(ec2: &Ec2, call: impl Fn() -> F) -> Result<T> {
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

fn runs(source: &Volume) -> impl Iterator<Item = &String> {
    source.tags.keys().filter(|key| began(key).is_some())
}

fn began(key: impl AsRef<str>) -> Option<i64> {
    key.as_ref().strip_prefix(tags::MOVER)?.split_once('-')?.0.parse().ok()
}
