//! Makes a call for a workflow: it is paced, retried briefly, and never sent once its callers have left.

use std::{pin::pin, sync::Arc, time::Duration};

use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};
use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::Instant,
};

use super::{
    Class, Ec2, Failure,
    actions::{Action, Rate, Retry},
    client::SENDER,
    pacer::{Limit, Pacer},
    timing::LONGEST_WAIT,
    watcher::{Gates, Standing},
};

const ATTEMPTS: u32 = 4;
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
/// After this long without an answer, the error at a caller's deadline names the slow call.
const SLOW: Duration = Duration::from_millis(500);
/// Each call in flight costs a connection and its buffers. This many can still use up AWS's burst within a
/// second.
const IN_FLIGHT: f64 = 32.0;
/// A write that has had no reply for this long steps aside, so that a lost zone's writes cannot keep every place.
const STALLED: Duration = Duration::from_secs(2);
/// There is room aside for this many times [`IN_FLIGHT`], which is as many as can be sent before one times out.
const ASIDE: usize = 6;

/// The queue in which the calls of one write action wait.
pub(super) struct WriteQueue {
    pacer: Pacer,
    places: Semaphore,
    aside: Semaphore,
    gates: Gates,
}

impl WriteQueue {
    async fn turn(&self, standing: Standing) -> Option<SemaphorePermit<'_>> {
        let _gate = self.gates.pass(&self.pacer, standing).await;
        // The place is taken before the token. Otherwise calls would save up tokens during a stall, and spend
        // them all at once.
        let place = self.places.acquire().await.ok();
        self.pacer.turn().await;
        place
    }
}

impl Ec2 {
    pub(super) fn sdk(&self) -> &aws_sdk_ec2::Client {
        &self.shared.watcher.client.sdk
    }

    /// Once a call is sent, this waits for the reply even if its callers leave, because the volume's lock
    /// must outlast the call.
    pub(super) async fn call<T, E, F>(&self, action: &Action, request: impl Fn() -> F) -> Result<T, Failure>
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
        F: Future<Output = Result<T, SdkError<E>>>,
    {
        self.call_about(None, action, request).await
    }

    /// Like [`Self::call`]. If EC2 has not been answering about `subject`, an id or a zone, other writes go
    /// first.
    pub(super) async fn call_about<T, E, F>(
        &self,
        subject: Option<&str>,
        action: &Action,
        request: impl Fn() -> F,
    ) -> Result<T, Failure>
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
        F: Future<Output = Result<T, SdkError<E>>>,
    {
        let (name, queue, suspects) = (action.name, self.write_queue(action), &self.shared.lanes.suspects);
        let (queue, place, request) = (queue.as_deref(), &Mutex::new(None), &request);
        let pacer = queue.map_or(&self.shared.watcher.budget, |queue| &queue.pacer);
        let attempt = |earlier_attempts| async move {
            // A retry goes ahead of the queue, unless a whole call's attempts have failed already.
            if earlier_attempts > 0 && subject.is_none_or(|subject| suspects.strikes(subject) < ATTEMPTS) {
                self.while_wanted(name, pacer.next_token()).await?;
            } else if let Some(queue) = queue {
                *place.lock() = None;
                let standing = subject.map_or(Standing::Sound, |subject| suspects.standing(subject));
                let taken = self.while_wanted(name, queue.turn(standing)).await?;
                *place.lock() = taken;
            } else {
                self.while_wanted(name, pacer.turn()).await?;
            }
            let _writing = subject.map(|subject| suspects.writing(subject));
            let client = &self.shared.watcher.client;
            let mut send =
                Box::pin(SENDER.scope(self.progress.clone(), client.send(name, Box::pin(request()))));
            let result = match tokio::time::timeout(STALLED, &mut send).await {
                Ok(result) => result,
                Err(_) => {
                    // A call that is waiting for credentials has not spent its token yet.
                    let is_sent =
                        client.credentials.as_ref().is_none_or(|provider| provider.delay().is_none());
                    if let Some(aside) = queue.filter(|_| is_sent).and_then(|it| it.aside.try_acquire().ok())
                    {
                        *place.lock() = Some(aside);
                    }
                    send.await
                }
            };
            subject.into_iter().for_each(|subject| suspects.record(subject, result.as_ref().err()));
            if result.as_ref().is_err_and(|failure| failure.class == Class::Throttled) {
                pacer.throttled();
            }
            result
        };
        self.retrying(action, attempt).await
    }

    pub(super) async fn retrying<T, F>(
        &self,
        action: &Action,
        attempt: impl Fn(u32) -> F,
    ) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let (began, mut attempts, mut after_unknown) = (Instant::now(), 0, false);
        loop {
            let mut failure = match self.noting_delay(action.name, attempts == 0, attempt(attempts)).await {
                Ok(value) => return Ok(value),
                Err(failure) => failure,
            };
            attempts += 1;
            failure.after_unknown = after_unknown;
            after_unknown |= failure.class == Class::Unknown && action.rate != Rate::Read;
            let is_repeatable = failure.is_harmless_and_passing()
                || (failure.class == Class::Unknown && action.retry == Retry::Always);
            // A read that hangs must not keep a CSI call, and with it Nomad's queue, for several timeouts.
            let is_overdue = self.patient_until.is_some()
                && (action.rate, failure.class) == (Rate::Read, Class::Unknown)
                && began.elapsed() > LONGEST_WAIT;
            if !is_repeatable || is_overdue || attempts == ATTEMPTS {
                return Err(failure);
            }
            self.progress.note(failure.to_string());
            let backoff = (FIRST_BACKOFF * 2_u32.pow(attempts - 1)).mul_f64(0.5 + self.random());
            if self.progress.while_wanted(tokio::time::sleep(backoff)).await.is_err() {
                return Err(failure);
            }
        }
    }

    async fn noting_delay<T>(&self, action: &str, is_first: bool, attempt: impl Future<Output = T>) -> T {
        let mut attempt = pin!(attempt);
        if let Ok(value) = tokio::time::timeout(SLOW, &mut attempt).await {
            return value;
        }
        match self.shared.watcher.client.credentials.as_ref().and_then(|provider| provider.delay()) {
            Some(delay) => self.progress.note(delay),
            None if is_first => self.progress.note_delay(format!("{action} is queued or unanswered; retry")),
            None => {}
        }
        attempt.await
    }

    pub(super) async fn while_wanted<T>(
        &self,
        action: &'static str,
        wait: impl Future<Output = T>,
    ) -> Result<T, Failure> {
        self.progress.while_wanted(wait).await.map_err(|_| Failure::abandoned(action))
    }

    /// Each write has its own queue, so a detach never waits behind creates. Reads have none.
    fn write_queue(&self, action: &Action) -> Option<Arc<WriteQueue>> {
        let Rate::Write { burst, per_second } = action.rate else { return None };
        let scale = self.shared.options.write_rate_scale;
        let limit =
            Limit { burst: f64::max(burst * scale, 1.0), per_second: per_second * scale, headroom: 20.0 };
        let places = (IN_FLIGHT * scale.max(1.0)) as usize;
        let new = || {
            let (places, aside) = (
                Semaphore::new(places),
                Semaphore::new(places.saturating_mul(ASIDE).min(Semaphore::MAX_PERMITS)),
            );
            Arc::new(WriteQueue { pacer: Pacer::new(limit), places, aside, gates: Gates::default() })
        };
        Some(self.shared.write_queues.lock().entry(action.name).or_insert_with(new).clone())
    }
}

#[cfg(test)]
mod tests {
    use aws_config::{BehaviorVersion, SdkConfig};

    use super::*;
    use crate::ec2::{Options, actions::ATTACH_VOLUME};

    #[tokio::test(start_paused = true)]
    async fn a_write_is_repeated_if_it_found_no_connection_but_not_if_a_setting_is_wrong() {
        let config = SdkConfig::builder().behavior_version(BehaviorVersion::latest());
        let ec2 = Ec2::new(&config.endpoint_url("http://127.0.0.1:1").build(), Options::default());
        for (code, is_repeated) in [("NoConnection", true), ("Misconfigured", false)] {
            let attempt = |earlier_attempts| async move {
                let failure = Failure::new(ATTACH_VOLUME.name, Class::NotSent, code, "");
                if earlier_attempts == 0 { Err(failure) } else { Ok(()) }
            };
            assert_eq!(ec2.retrying(&ATTACH_VOLUME, attempt).await.is_ok(), is_repeated, "{code}");
        }
    }
}
