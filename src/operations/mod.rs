//! Runs one operation at a time on each volume, each in its own task.
//!
//! The task holds the lock, so a caller's deadline cannot release it in the middle of a mkfs or of a call to
//! EC2. Identical requests share an operation. An operation is abandoned when its last caller stops waiting.
//! It may finish its current step, but its result is discarded, and a retry runs the work again.
//!
//! A caller whose timeout is shorter than the work would never get an answer that way. So a resumable
//! operation whose caller ran out of time is suspended instead, and a retry that has no more time resumes it.

mod progress;

use std::{any::Any, collections::BTreeMap, convert::Infallible, future::pending, sync::Arc, time::Duration};

use parking_lot::Mutex;
pub use progress::Progress;
use tokio::{sync::watch, time::Instant};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::Instrument;

use self::progress::Demand;
use crate::{
    model::{Error, Result, quoted},
    telemetry::metrics,
};

/// The most operations that may be under way at once.
pub const MAX_PENDING: usize = 10_000;
/// This is longer than the sidecars' longest gap between retries.
const LONGEST_SUSPENSION: Duration = Duration::from_secs(600);

type Shared = Arc<dyn Any + Send + Sync>;
type Outcome = watch::Receiver<Option<Result<Shared>>>;

#[derive(Clone, Default)]
pub struct Operations {
    running: Arc<Mutex<BTreeMap<String, Running>>>,
    tasks: TaskTracker,
    finishing: CancellationToken,
}

struct Running {
    request: Shared,
    progress: Progress,
    outcome: Outcome,
    callers: std::sync::Weak<CallerGuard>,
}

/// Shared by all the callers that wait for an operation. When the last of them drops it, the
/// operation is abandoned or suspended.
struct CallerGuard {
    progress: Progress,
    afterwards: Mutex<Demand>,
}

impl CallerGuard {
    fn new(progress: &Progress) -> Arc<Self> {
        Arc::new(Self { progress: progress.clone(), afterwards: Mutex::new(Demand::Abandoned) })
    }
}

impl Drop for CallerGuard {
    fn drop(&mut self) {
        self.progress.leave(*self.afterwards.get_mut());
    }
}

impl Running {
    /// Joins or resumes this operation for a caller that has `timeout`, if it `is_same` request. A suspended
    /// operation that the caller does not resume is abandoned.
    fn join(&mut self, is_same: bool, timeout: Duration) -> Option<Arc<CallerGuard>> {
        if is_same && let Some(guard) = self.callers.upgrade() {
            return Some(guard);
        }
        // A caller that has much more time starts again, so that its answer rests on newer reads.
        let is_resumed = self.progress.resume_if(|earlier| is_same && timeout < earlier.mul_f64(1.5));
        let guard = is_resumed.then(|| CallerGuard::new(&self.progress))?;
        self.callers = Arc::downgrade(&guard);
        Some(guard)
    }
}

impl Operations {
    /// Runs `work` under the lock named `key`, or joins an operation with an equal `request`. Returns by
    /// `deadline`, even if the work is still running.
    pub async fn run<R, T, F>(
        &self,
        key: &str,
        request: R,
        deadline: Instant,
        work: impl FnOnce(Arc<R>, Progress) -> F,
    ) -> Result<T>
    where
        R: PartialEq + Send + Sync + 'static,
        T: Clone + Send + Sync + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.run_or_resume(key, request, deadline, false, pending(), work).await
    }

    /// Like [`Self::run`]. If the work `is_resumable`, it is suspended at the deadline and not abandoned. The
    /// end of `patience` acts as an earlier deadline.
    pub(crate) async fn run_or_resume<R, T, F>(
        &self,
        key: &str,
        request: R,
        deadline: Instant,
        is_resumable: bool,
        patience: impl Future<Output = ()>,
        work: impl FnOnce(Arc<R>, Progress) -> F,
    ) -> Result<T>
    where
        R: PartialEq + Send + Sync + 'static,
        T: Clone + Send + Sync + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let (request, timeout) = (Arc::new(request), deadline.saturating_duration_since(Instant::now()));
        let (guard, mut outcome) = loop {
            let (mut other, same, progress) = {
                let mut running = self.running.lock();
                let Some(other) = running.get_mut(key) else {
                    break self.start(&mut running, key, request, work)?;
                };
                let same = other.request.downcast_ref::<R>() == Some(&*request);
                if let Some(guard) = other.join(same, timeout) {
                    break (guard, other.outcome.clone());
                }
                (other.outcome.clone(), same, other.progress.clone())
            };
            tokio::select! {
                biased;
                _ = other.wait_for(Option::is_some) => {}
                () = tokio::time::sleep_until(deadline) => {
                    return Err(if same { progress.unfinished(key) } else { busy(key) });
                }
                () = progress.until_suspended() => {}
            }
        };
        let finished = tokio::select! {
            biased;
            finished = tokio::time::timeout_at(deadline, outcome.wait_for(Option::is_some)) => finished.ok(),
            () = patience => None,
        };
        let Some(finished) = finished else {
            if is_resumable {
                *guard.afterwards.lock() = Demand::Suspended { timeout };
            }
            return Err(guard.progress.unfinished(key));
        };
        let crashed = || Error::unavailable(format!("work on {} ended abruptly; retry", quoted(key)));
        let value = finished.ok().and_then(|outcome| outcome.clone()).ok_or_else(crashed)??;
        value.downcast_ref::<T>().cloned().ok_or_else(crashed)
    }

    fn start<R, T, F>(
        &self,
        running: &mut BTreeMap<String, Running>,
        key: &str,
        request: Arc<R>,
        work: impl FnOnce(Arc<R>, Progress) -> F,
    ) -> Result<(Arc<CallerGuard>, Outcome)>
    where
        R: Send + Sync + 'static,
        T: Send + Sync + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        if running.len() >= MAX_PENDING {
            return Err(Error::unavailable(format!(
                "{MAX_PENDING} operations are pending, which is the limit; retry once some have finished"
            )));
        }
        let progress = Progress::default();
        let guard = CallerGuard::new(&progress);
        let (report, outcome) = watch::channel(None);
        let work = Box::pin(work(request.clone(), progress.clone()));
        let expiry = end_suspensions(progress.clone(), self.finishing.clone());
        let callers = Arc::downgrade(&guard);
        running.insert(key.to_owned(), Running { request, progress, outcome: outcome.clone(), callers });
        metrics().operations_pending.inc();
        let lock = Lock { running: self.running.clone(), key: key.to_owned() };
        let task = async move {
            let result = tokio::select! {
                biased;
                result = work => result,
                never = expiry => match never {},
            };
            drop(lock);
            report.send_replace(Some(result.map(|value| Arc::new(value) as Shared)));
        };
        self.tasks.spawn(task.in_current_span());
        Ok((guard, outcome))
    }

    /// Waits for every operation to end, including the abandoned ones.
    pub async fn finish(&self) {
        self.finishing.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

/// Abandons an operation that has been suspended for too long, or while the process is stopping.
async fn end_suspensions(progress: Progress, finishing: CancellationToken) -> Infallible {
    loop {
        progress.until_suspended().await;
        let expiry = tokio::time::timeout(LONGEST_SUSPENSION, finishing.cancelled());
        tokio::select! {
            biased;
            () = progress.until_changed() => {}
            _ = expiry => {
                progress.resume_if(|_| false);
            }
        }
    }
}

/// Releases the lock on `key` when dropped, even if the work panics.
struct Lock {
    running: Arc<Mutex<BTreeMap<String, Running>>>,
    key: String,
}

impl Drop for Lock {
    fn drop(&mut self) {
        self.running.lock().remove(&self.key);
        metrics().operations_pending.dec();
    }
}

fn busy(key: &str) -> Error {
    Error::aborted(format!("another operation on {} is still under way; retry", quoted(key)))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

    use super::*;
    use crate::model::Kind;

    /// Takes ten seconds even if the caller stops waiting, and returns how many runs finished before it.
    async fn slow(operations: &Operations, runs: &Arc<AtomicU32>, request: u8, timeout: u64) -> Result<u32> {
        let runs = runs.clone();
        let work = |_, progress: Progress| async move {
            progress.note("formatting");
            tokio::time::sleep(Duration::from_secs(10)).await;
            Ok(runs.fetch_add(1, SeqCst))
        };
        operations.run("vol-1", request, Instant::now() + Duration::from_secs(timeout), work).await
    }

    #[tokio::test(start_paused = true)]
    async fn identical_requests_share_one_run_and_others_take_turns() {
        let (operations, runs) = Default::default();
        let call = |request| slow(&operations, &runs, request, 60);
        assert_eq!(tokio::join!(call(1), call(1), call(2)), (Ok(0), Ok(0), Ok(1)));
    }

    #[tokio::test(start_paused = true)]
    async fn a_deadline_keeps_the_lock_and_the_retry_looks_again() {
        let (operations, runs) = Default::default();
        assert_eq!(slow(&operations, &runs, 1, 1).await, Err(Error::unavailable("formatting")));
        assert_eq!(slow(&operations, &runs, 2, 1).await.unwrap_err().kind, Kind::Aborted);
        assert_eq!(slow(&operations, &runs, 1, 60).await, Ok(1));
    }

    /// Waits ten seconds and then for a caller, and returns how many runs began before it.
    async fn resumable(
        operations: &Operations,
        runs: &Arc<AtomicU32>,
        request: u8,
        timeout: u64,
    ) -> Result<u32> {
        let work = |_, progress: Progress| {
            let earlier = runs.fetch_add(1, SeqCst);
            async move {
                progress.even_if_suspended(tokio::time::sleep(Duration::from_secs(10))).await?;
                progress.until_wanted().await.map(|_| earlier)
            }
        };
        let deadline = Instant::now() + Duration::from_secs(timeout);
        operations.run_or_resume("vol-1", request, deadline, true, pending(), work).await
    }

    #[tokio::test(start_paused = true)]
    async fn only_the_same_request_with_no_more_time_resumes_an_operation() {
        // Each row has the gap before the second call, its request and its timeout.
        let rows = [(300, 1, 2, Some(0)), (300, 1, 60, Some(1)), (300, 2, 2, None), (700, 1, 2, None)];
        for (gap, request, timeout, expected) in rows {
            let (operations, runs) = Default::default();
            resumable(&operations, &runs, 1, 2).await.unwrap_err();
            tokio::time::sleep(Duration::from_secs(gap)).await;
            assert_eq!(resumable(&operations, &runs, request, timeout).await.ok(), expected);
            let stopping = Instant::now();
            operations.finish().await;
            assert_eq!(stopping.elapsed(), Duration::ZERO);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn past_the_limit_an_operation_is_refused() {
        let operations = Operations::default();
        let start = async |n: usize| {
            let forever = |_, _| pending::<Result<()>>();
            operations.run(&n.to_string(), (), Instant::now(), forever).await.unwrap_err().message
        };
        for n in 0..MAX_PENDING {
            assert!(start(n).await.contains("under way"));
        }
        assert!(start(MAX_PENDING).await.contains("the limit"));
    }
}
