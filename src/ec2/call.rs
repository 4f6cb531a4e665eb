//! A call as a workflow sees it: paced, briefly retried, and never sent for callers who have left.

use std::{pin::pin, sync::Arc, time::Duration};

use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};
use tokio::sync::Semaphore;

use super::{
    Class, Ec2, Failure,
    client::SENDER,
    pacer::{Limit, Pacer},
};

const ATTEMPTS: u32 = 4;
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
/// After this long without an answer, a caller whose deadline comes is told what is slow.
const SLOW: Duration = Duration::from_millis(500);
/// Each call in flight costs a connection and its buffers. This many still empty a bucket within a second.
const IN_FLIGHT: f64 = 32.0;

/// Where the calls of one mutating action wait.
pub(super) struct Line {
    pacer: Pacer,
    places: Semaphore,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Retry {
    /// The call is idempotent.
    Always,
    /// Repeat it only if it certainly had no effect. Otherwise the workflow must look first.
    IfThrottled,
}

impl Ec2 {
    pub(super) fn sdk(&self) -> &aws_sdk_ec2::Client {
        &self.shared.watcher.client.sdk
    }

    /// Once sent, a call is waited for even if its callers leave: the volume's lock must outlast it.
    pub(super) async fn call<T, E, F>(
        &self,
        action: &'static str,
        retry: Retry,
        request: impl Fn() -> F,
    ) -> Result<T, Failure>
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
        F: Future<Output = Result<T, SdkError<E>>>,
    {
        let line = (!action.starts_with("Describe")).then(|| self.line(action));
        // Before the token, or a stall would save up tokens and spend them all at once.
        let _place = match &line {
            Some(line) => {
                let place = self.while_wanted(action, line.places.acquire());
                self.noting_delay(action, true, place).await?.ok()
            }
            None => None,
        };
        let (pacer, request) =
            (line.as_ref().map_or(&self.shared.watcher.budget, |line| &line.pacer), &request);
        let attempt = |earlier_attempts| async move {
            if earlier_attempts == 0 {
                self.while_wanted(action, pacer.turn()).await?;
            } else {
                self.while_wanted(action, pacer.next_token()).await?;
            }
            let send = self.shared.watcher.client.send(action, Box::pin(request()));
            let result = Box::pin(SENDER.scope(self.progress.clone(), send)).await;
            if result.as_ref().is_err_and(|failure| failure.class == Class::Throttled) {
                pacer.throttled();
            }
            result
        };
        self.retrying(action, retry, attempt).await
    }

    pub(super) async fn retrying<T, F>(
        &self,
        action: &'static str,
        retry: Retry,
        attempt: impl Fn(u32) -> F,
    ) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let (mut attempts, mut after_unknown) = (0, false);
        loop {
            let mut failure = match self.noting_delay(action, attempts == 0, attempt(attempts)).await {
                Ok(value) => return Ok(value),
                Err(failure) => failure,
            };
            attempts += 1;
            failure.after_unknown = after_unknown;
            after_unknown |= failure.class == Class::Unknown && !action.starts_with("Describe");
            let is_repeatable = failure.class == Class::Throttled
                || (failure.class == Class::Unknown && retry == Retry::Always);
            if !is_repeatable || attempts == ATTEMPTS {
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

    /// Each action has its own line, so a detach never waits behind creates.
    fn line(&self, action: &'static str) -> Arc<Line> {
        // AWS's default limits. The burst is a little short of theirs, as calls overtake each other.
        let (burst, per_second) = match action {
            "CreateVolume" | "DeleteVolume" | "CreateSnapshot" | "CreateSnapshots" | "DeleteSnapshot" => {
                (98.0, 5.0)
            }
            "CreateTags" | "DeleteTags" => (98.0, 10.0),
            _ => (49.0, 5.0),
        };
        let scale = self.shared.options.write_rate_scale;
        let limit =
            Limit { burst: f64::max(burst * scale, 1.0), per_second: per_second * scale, headroom: 20.0 };
        let places = (IN_FLIGHT * scale.max(1.0)) as usize;
        let new = || Arc::new(Line { pacer: Pacer::new(limit), places: Semaphore::new(places) });
        self.shared.lines.lock().entry(action).or_insert_with(new).clone()
    }
}
