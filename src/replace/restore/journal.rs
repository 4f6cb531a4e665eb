//! Lets one process at a time work on a restore's record. The orchestrator refuses a write of a record that has
//! changed, and the runner keeps changing it. Any other process waits, and takes over once the changes stop.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use crate::{
    ec2::{Ec2, Failure, timing::TO_LAND},
    model::{Error, Kind, Result, restore::Record},
    orchestrator::catalog::{Catalog, Stored},
    replace::lock::{RETRY_PAUSE, retry_while_unavailable},
};

const BETWEEN_RENEWALS: Duration = Duration::from_secs(3);
/// A runner that cannot write the record stops after this long, which is well before another takes over.
const RENEW_WITHIN: Duration = Duration::from_secs(10);
const TAKE_OVER_AFTER: Duration = Duration::from_secs(15);

pub(super) struct Journal<'a> {
    ec2: &'a Ec2,
    catalog: &'a dyn Catalog,
    me: String,
    /// As this process last wrote it.
    record: Mutex<Record>,
    version: tokio::sync::Mutex<String>,
    acquired: Instant,
    /// When every call to EC2 so far, this process's or an earlier one's, has taken effect or never will.
    settled: Mutex<Instant>,
}

impl<'a> Journal<'a> {
    /// Becomes the runner of a record. If another process has stored one in its place, that one counts. Returns the
    /// record instead if by then it no longer `needs_work`.
    pub async fn open(
        ec2: &'a Ec2,
        catalog: &'a dyn Catalog,
        like: &Record,
        needs_work: impl Fn(&Record) -> Result<bool>,
        waiting: impl Fn(),
    ) -> Result<Result<Self, Record>> {
        let me = ec2.random_digits();
        let (mut seen, mut since) = (None, Instant::now());
        loop {
            let (record, version) = match retry_while_unavailable(ec2, || catalog.restore(like)).await? {
                Some(Stored { record, version }) => (record, Some(version)),
                None if like.writes == 0 => (like.clone(), None),
                None => return Err(Error::not_found("somebody has deleted the record of its restore")),
            };
            if seen != version {
                (seen, since) = (version.clone(), Instant::now());
            }
            if record.runner.as_ref().is_some_and(|other| *other != me) && since.elapsed() < TAKE_OVER_AFTER {
                waiting();
            } else if !needs_work(&record)? {
                return Ok(Err(record));
            } else {
                let left = record
                    .unsettled_until
                    .and_then(|end| Duration::try_from(end.duration_since(ec2.now())).ok());
                let acquired = Instant::now();
                let settled = acquired + left.unwrap_or_default().min(RENEW_WITHIN + TO_LAND);
                let next = renewed(ec2, Record { runner: Some(me.clone()), ..record });
                match catalog.store(&next, version.as_deref()).await {
                    Ok(Some(version)) => {
                        let (record, version, settled) = (next.into(), version.into(), settled.into());
                        return Ok(Ok(Self { ec2, catalog, me, record, version, acquired, settled }));
                    }
                    Err(error)
                        if error.kind != Kind::Unavailable || since.elapsed() > TAKE_OVER_AFTER * 4 =>
                    {
                        return Err(error);
                    }
                    _ => {}
                }
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Runs `work` for as long as this process is the runner, and then lets the next one start at once.
    pub async fn run<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = tokio::select! {
            biased;
            lost = self.keep_renewing() => return Err(lost),
            outcome = work => outcome,
        };
        let left = self.settled.lock().saturating_duration_since(Instant::now());
        let unsettled_until = (!left.is_zero()).then(|| self.ec2.now() + left);
        let leave = self.write(|record| (record.runner, record.unsettled_until) = (None, unsettled_until));
        if !matches!(timeout(RENEW_WITHIN, leave).await, Ok(Ok(()))) {
            tracing::debug!("the next command will wait before it takes the restore over");
        }
        outcome
    }

    async fn keep_renewing(&self) -> Error {
        let mut last = self.acquired;
        loop {
            let renew = async {
                sleep(BETWEEN_RENEWALS).await;
                (Instant::now(), self.write(|_| ()).await)
            };
            match timeout_at(last + RENEW_WITHIN, renew).await {
                Ok((sent, Ok(()))) => last = sent,
                Ok((_, Err(error))) => return error,
                Err(_) => {
                    return Error::unavailable(
                        "the orchestrator does not let the restore's record be written",
                    );
                }
            }
        }
    }

    pub fn record(&self) -> Record {
        self.record.lock().clone()
    }

    /// Fails as aborted if another process has taken over. A change whose reply is lost may be written over, which
    /// does no harm, because nothing is done on its account before this returns.
    pub async fn write(&self, change: impl FnOnce(&mut Record)) -> Result<()> {
        let mut version = self.version.lock().await;
        let mut next = renewed(self.ec2, self.record());
        change(&mut next);
        loop {
            let written =
                retry_while_unavailable(self.ec2, || self.catalog.store(&next, Some(&version))).await?;
            *version = match written {
                Some(written) => written,
                None => match retry_while_unavailable(self.ec2, || self.catalog.restore(&next)).await? {
                    Some(stored) if stored.record == next => stored.version,
                    Some(stored) if stored.record.runner.as_ref() == Some(&self.me) => {
                        *version = stored.version;
                        continue;
                    }
                    _ => return Err(Error::aborted("another command has taken over from this one")),
                },
            };
            *self.record.lock() = next;
            return Ok(());
        }
    }

    /// Sends a write to EC2, and notes how long it may take to land, even if this is cancelled.
    pub async fn send<T>(&self, call: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        let mut sent = Sent { settled: &self.settled, is_answered: false };
        let answer = call.await;
        sent.is_answered = !answer.as_ref().is_err_and(Failure::may_have_taken_effect);
        answer
    }

    /// Waits until every read of EC2 shows every write so far.
    pub async fn settle(&self) {
        let settled = *self.settled.lock();
        sleep_until(settled + self.ec2.max_read_lag()).await;
    }
}

/// Closes a record whoever is running it, and returns once that process has stopped.
pub(super) async fn close(ec2: &Ec2, catalog: &dyn Catalog, mut stored: Stored) -> Result<()> {
    let (stage, had_runner) = (stored.record.stage, stored.record.runner.is_some());
    while stored.record.is_unfinished() {
        if stored.record.stage != stage {
            return Err(Error::precondition(
                "the restore that it was to take over from has gone on; run this again",
            ));
        }
        let mut closed = renewed(ec2, Record { runner: None, ..stored.record.clone() });
        closed.close();
        retry_while_unavailable(ec2, || catalog.store(&closed, Some(&stored.version))).await?;
        let Some(now) = retry_while_unavailable(ec2, || catalog.restore(&closed)).await? else { break };
        stored = now;
    }
    sleep(if had_runner { RENEW_WITHIN } else { Duration::ZERO }).await;
    Ok(())
}

struct Sent<'a> {
    settled: &'a Mutex<Instant>,
    is_answered: bool,
}

impl Drop for Sent<'_> {
    fn drop(&mut self) {
        let mut settled = self.settled.lock();
        *settled = (*settled).max(Instant::now() + if self.is_answered { Duration::ZERO } else { TO_LAND });
    }
}

/// A runner may be killed at any time, so its record always allows for the calls that it could still send.
fn renewed(ec2: &Ec2, record: Record) -> Record {
    let unsettled_until = Some(ec2.now() + RENEW_WITHIN + TO_LAND);
    Record { writes: record.writes.saturating_add(1), unsettled_until, ..record }
}
