//! A token bucket that tracks EC2's own: it slows down when calls are throttled, and speeds up while they are
//! not.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// How long calls must queue, unthrottled, before a higher rate is tried.
const QUIET_BEFORE_PROBING: Duration = Duration::from_secs(15);
/// Throttles this close together lower the rate only once.
const ONE_SIGNAL: Duration = Duration::from_secs(1);
/// However busy the bucket is, a call that waits for a spare token joins the queue after this long.
const LONGEST_DEFERRAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub(super) struct Limit {
    pub burst: f64,
    pub per_second: f64,
    /// How many times `per_second` the rate may rise to while EC2 keeps accepting.
    pub headroom: f64,
}

pub(super) struct Pacer {
    /// Tokio's mutex is fair, so calls leave in the order that they came.
    queue: tokio::sync::Mutex<()>,
    bucket: Mutex<Bucket>,
}

struct Bucket {
    limit: Limit,
    rate: f64,
    tokens: f64,
    refilled: Instant,
    throttled: Option<Instant>,
    /// Time spent queueing since the last throttle.
    queued: Duration,
}

impl Pacer {
    pub fn new(limit: Limit) -> Self {
        let bucket = Bucket {
            limit,
            rate: limit.per_second,
            tokens: limit.burst,
            refilled: Instant::now(),
            throttled: None,
            queued: Duration::ZERO,
        };
        Self { queue: Default::default(), bucket: Mutex::new(bucket) }
    }

    /// Waits in line for a token.
    pub async fn turn(&self) {
        let _first = self.queue.lock().await;
        self.next_token().await;
    }

    /// Waits for a token ahead of the queue, for the retry of a call that has already queued.
    pub async fn next_token(&self) {
        loop {
            let Some(wait) = self.bucket.lock().take() else { return };
            tokio::time::sleep(wait).await;
        }
    }

    /// Waits until a token can be taken that leaves half of the burst to other calls.
    pub async fn until_spare(&self) {
        let end = Instant::now() + LONGEST_DEFERRAL;
        while Instant::now() < end {
            let Some(wait) = self.bucket.lock().time_to_spare() else { return };
            tokio::time::sleep_until(end.min(Instant::now() + wait)).await;
        }
    }

    pub fn spare_tokens(&self) -> f64 {
        let mut bucket = self.bucket.lock();
        bucket.refill();
        bucket.tokens
    }

    pub fn throttled(&self) {
        let mut bucket = self.bucket.lock();
        bucket.refill();
        bucket.tokens = 0.0;
        bucket.queued = Duration::ZERO;
        if bucket.throttled.is_none_or(|last| last.elapsed() >= ONE_SIGNAL) {
            bucket.throttled = Some(Instant::now());
            // A probe that fails falls back no further than the configured rate.
            let nominal = bucket.limit.per_second;
            let floor = if bucket.rate > nominal { nominal } else { nominal / 5.0 };
            bucket.rate = (bucket.rate * 0.7).max(floor);
        }
    }
}

impl Bucket {
    fn refill(&mut self) {
        let now = Instant::now();
        let elapsed = (now - self.refilled).as_secs_f64();
        self.refilled = now;
        self.tokens = (self.tokens + elapsed * self.rate).min(self.limit.burst);
        let nominal = self.limit.per_second;
        if self.rate < nominal {
            self.rate = (self.rate + elapsed * nominal / 25.0).min(nominal);
        }
    }

    fn time_to_spare(&mut self) -> Option<Duration> {
        self.refill();
        let lacking = (self.limit.burst / 2.0 + 1.0).min(self.limit.burst) - self.tokens;
        let seconds = (lacking / self.rate).min(LONGEST_DEFERRAL.as_secs_f64());
        (lacking > 0.0).then(|| Duration::from_secs_f64(seconds).max(Duration::from_millis(1)))
    }

    /// Takes a token, or says how long until there is one.
    fn take(&mut self) -> Option<Duration> {
        self.refill();
        if self.tokens >= 1.0 {
            self.tokens -= 1.0;
            return None;
        }
        let wait = Duration::from_secs_f64((1.0 - self.tokens) / self.rate).max(Duration::from_millis(1));
        self.queued += wait;
        if self.queued > QUIET_BEFORE_PROBING {
            let ceiling = self.limit.per_second * self.limit.headroom;
            self.rate = (self.rate * (1.0 + wait.as_secs_f64() / 10.0)).min(ceiling);
        }
        Some(wait)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn calls_in(pacer: &Pacer, seconds: u64) -> u32 {
        let (end, mut calls) = (Instant::now() + Duration::from_secs(seconds), 0);
        while tokio::time::timeout_at(end, pacer.turn()).await.is_ok() {
            calls += 1;
        }
        calls
    }

    #[tokio::test(start_paused = true)]
    async fn it_slows_when_throttled_and_recovers() {
        let pacer = Pacer::new(Limit { burst: 50.0, per_second: 5.0, headroom: 1.0 });
        assert!((99..=100).contains(&calls_in(&pacer, 10).await));
        pacer.throttled();
        assert!(calls_in(&pacer, 4).await <= 16);
        calls_in(&pacer, 30).await;
        assert!((49..=51).contains(&calls_in(&pacer, 10).await));
    }

    #[tokio::test(start_paused = true)]
    async fn it_finds_a_raised_limit() {
        let pacer = Pacer::new(Limit { burst: 50.0, per_second: 5.0, headroom: 10.0 });
        calls_in(&pacer, 60).await;
        assert!((490..=510).contains(&calls_in(&pacer, 10).await));
    }
}
