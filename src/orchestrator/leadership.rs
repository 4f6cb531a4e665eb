//! Runs the steward's work for as long as this process holds the orchestrator's lock.

use std::{convert::Infallible, time::Duration};

use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::model::{Kind, Result};

/// A leader that cannot renew stops after this long. No lock passes to another process sooner.
const RENEW_WITHIN: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(2);

pub(crate) trait Lock {
    fn name(&self) -> &str;

    /// Takes or renews the lock, and returns whether this process holds it. Fails as aborted if it lost a race.
    async fn hold(&mut self) -> Result<bool>;

    /// Does nothing unless this process holds the lock.
    async fn release(&mut self) -> Result<()>;
}

/// Runs `work` whenever this process is the leader. Drops it as soon as another process holds the lock, or the
/// lock has not been renewed in time.
pub(crate) async fn lead<F: Future<Output = Infallible>>(
    lock: &mut impl Lock,
    work: impl Fn() -> F,
) -> Infallible {
    loop {
        let acquired = acquire(lock).await;
        tracing::info!(lease = lock.name(), "leading");
        tokio::select! {
            biased;
            () = keep_renewing(lock, acquired) => {}
            never = work() => return never,
        }
        tracing::warn!(lease = lock.name(), "no longer leading");
    }
}

/// Lets the next leader start at once. If this fails, the lock still expires.
pub(crate) async fn resign(mut lock: impl Lock) {
    if let Ok(Err(error)) = timeout(RETRY, lock.release()).await {
        tracing::warn!(lease = lock.name(), %error);
    }
}

/// Waits until this process holds the lock. Returns a time just before the write that acquired it.
async fn acquire(lock: &mut impl Lock) -> Instant {
    loop {
        let sent = Instant::now();
        match lock.hold().await {
            Ok(true) => return sent,
            Err(error) if error.kind != Kind::Aborted => tracing::warn!(lease = lock.name(), %error),
            _ => {}
        }
        sleep(RETRY).await;
    }
}

async fn keep_renewing(lock: &mut impl Lock, mut renewed: Instant) {
    loop {
        let renew = async {
            sleep(RETRY).await;
            (Instant::now(), lock.hold().await)
        };
        match timeout_at(renewed + RENEW_WITHIN, renew).await {
            Ok((sent, Ok(true))) => renewed = sent,
            Ok((_, Err(error))) => tracing::warn!(lease = lock.name(), %error),
            Ok((_, Ok(false))) | Err(_) => return,
        }
    }
}
