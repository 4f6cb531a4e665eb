//! What this process remembers between calls. All of it is bounded and may be lost at any moment.
//!
//! It records what this process did, and never a failure. An entry can spare a call the wait for a fresh
//! read, or make it wait for one, but every answer still comes from EC2.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    create::{Sent, Unanswered},
    device_names::DeviceNames,
    late_writes::LateWrites,
    modify::PendingChanges,
    snapshot_once::Attempt,
    stalls::Stalls,
    usual_time::UsualTime,
};
use crate::model::{InstanceId, Modification, SnapshotId, VolumeId};

/// The pause before something that failed for a lasting reason is tried again.
const RETRY_GAP: Duration = Duration::from_secs(3);

pub(super) struct Memory {
    /// By volume name: the last CreateVolume that EC2 answered. Replaying it tells whether its volume still
    /// exists.
    pub creates: Recent<String, Sent>,
    /// By volume name: the first client token that is not known to be spent.
    pub next_token: Recent<String, u32>,
    /// By volume name: the last CreateVolume whose outcome is unknown.
    pub unanswered_creates: Recent<String, Unanswered>,
    /// The latest moment at which a ModifyVolume took effect, or still may. Reads may not show it yet.
    pub modified_by: Recent<VolumeId, Instant>,
    /// By id: when EC2 was first found not to know it. A resource is older than its id, so a read that cannot
    /// date from before this shows it if it exists.
    first_missed: Recent<String, Instant>,
    /// By operation key: the earliest moment for another attempt.
    not_before: Recent<String, Instant>,
    pub late_writes: LateWrites,
    pub deleted_volumes: Recent<VolumeId, ()>,
    pub modifications: Recent<VolumeId, Modification>,
    /// By operation key: the last call that made snapshots, or may have.
    pub snapshots: Recent<String, Attempt>,
    pub deleted_snapshots: Recent<SnapshotId, ()>,
    /// Snapshots whose fast restore and lock are set.
    pub finished_snapshots: Recent<SnapshotId, ()>,
    pub device_names: DeviceNames,
    pub stalls: Stalls,
    pub pending_changes: PendingChanges,
    /// By request: when a change was first asked for, if its callers have run out of time ever since.
    pub changes_asked: Recent<String, Instant>,
    /// The same for a publish, unless this process has detached the volume since.
    pub publishes_asked: Recent<(VolumeId, InstanceId), Instant>,
    pub create_time: UsualTime,
    pub attach_time: UsualTime,
    pub detach_time: UsualTime,
}

impl Memory {
    pub fn new(max_read_lag: Duration, max_write_delay: Duration, started: Instant) -> Self {
        let hour = Duration::from_secs(3_600);
        let past_lag = max_read_lag * 2 + max_write_delay + Duration::from_secs(60);
        Self {
            creates: Recent::new(Duration::from_secs(600), 256),
            next_token: Recent::new(hour, 1_024),
            unanswered_creates: Recent::new(past_lag, 10_000),
            modified_by: Recent::new(past_lag, 10_000),
            first_missed: Recent::new(past_lag.max(hour), 4_096),
            not_before: Recent::new(RETRY_GAP, 10_000),
            late_writes: LateWrites::new(max_write_delay, started),
            deleted_volumes: Recent::new(past_lag, 10_000),
            modifications: Recent::new(past_lag, 10_000),
            snapshots: Recent::new(past_lag.max(hour), 1_024),
            deleted_snapshots: Recent::new(past_lag.max(hour), 4_096),
            finished_snapshots: Recent::new(hour * 24, 1_024),
            device_names: DeviceNames::new(max_read_lag),
            stalls: Stalls::new(max_read_lag),
            pending_changes: PendingChanges::default(),
            changes_asked: Recent::new(Duration::from_secs(600), 1_024),
            publishes_asked: Recent::new(Duration::from_secs(600), 10_000),
            create_time: UsualTime::default(),
            attach_time: UsualTime::default(),
            detach_time: UsualTime::default(),
        }
    }

    /// Records that EC2 does not know `id`, and returns since when this process has found that.
    pub fn missed(&self, id: &str) -> Instant {
        self.first_missed.first_time(id.to_owned())
    }

    /// Makes the next attempt for `key` wait, however soon its caller retries.
    pub fn slow_down(&self, key: &str) {
        self.not_before.set(key.to_owned(), Instant::now() + RETRY_GAP);
    }

    pub fn pause_for(&self, key: &str) -> Duration {
        self.not_before
            .get(key)
            .map_or(Duration::ZERO, |moment| moment.saturating_duration_since(Instant::now()))
    }
}

/// A map whose entries expire. When it is full, its oldest entry is dropped.
pub(super) struct Recent<K, V> {
    entries: Mutex<BTreeMap<K, (Instant, V)>>,
    lifetime: Duration,
    capacity: usize,
}

impl<K: Ord + Clone, V: Clone> Recent<K, V> {
    pub fn new(lifetime: Duration, capacity: usize) -> Self {
        Self { entries: Mutex::default(), lifetime, capacity }
    }

    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<V>
    where
        K: std::borrow::Borrow<Q>,
    {
        let entries = self.entries.lock();
        entries.get(key).filter(|(set, _)| set.elapsed() < self.lifetime).map(|(_, value)| value.clone())
    }

    pub fn set(&self, key: K, value: V) {
        let (mut entries, now) = (self.entries.lock(), Instant::now());
        entries.retain(|_, (set, _)| now - *set < self.lifetime);
        entries.insert(key, (now, value));
        if entries.len() > self.capacity
            && let Some(oldest) = entries.iter().min_by_key(|(_, (set, _))| *set).map(|(key, _)| key.clone())
        {
            entries.remove(&oldest);
        }
    }

    pub fn forget<Q: Ord + ?Sized>(&self, key: &Q)
    where
        K: std::borrow::Borrow<Q>,
    {
        self.entries.lock().remove(key);
    }

    pub fn forget_on_drop(&self, key: K) -> Forget<'_, K, V> {
        Forget { recent: self, key: Some(key) }
    }

    pub fn all(&self) -> Vec<(K, V)> {
        let entries = self.entries.lock();
        let live = entries.iter().filter(|(_, (set, _))| set.elapsed() < self.lifetime);
        live.map(|(key, (_, value))| (key.clone(), value.clone())).collect()
    }
}

/// Forgets an entry when it is dropped, unless it is told to keep it.
pub(super) struct Forget<'a, K: Ord + Clone, V: Clone> {
    recent: &'a Recent<K, V>,
    key: Option<K>,
}

impl<K: Ord + Clone, V: Clone> Forget<'_, K, V> {
    pub fn keep(mut self) {
        self.key = None;
    }
}

impl<K: Ord + Clone, V: Clone> Drop for Forget<'_, K, V> {
    fn drop(&mut self) {
        if let Some(key) = &self.key {
            self.recent.forget(key);
        }
    }
}

impl<K: Ord + Clone> Recent<K, Instant> {
    /// Returns the moment that is recorded for `key`. If there is none, it records the present one.
    pub fn first_time(&self, key: K) -> Instant {
        self.get(&key).unwrap_or_else(|| {
            let now = Instant::now();
            self.set(key, now);
            now
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn entries_expire_and_the_oldest_makes_room() {
        let recent = Recent::new(Duration::from_secs(10), 2);
        for key in [3, 2, 1] {
            recent.set(key, ());
            tokio::time::advance(Duration::from_secs(1)).await;
        }
        assert_eq!(recent.all(), [(1, ()), (2, ())]);
        tokio::time::advance(Duration::from_secs(8)).await;
        assert_eq!((recent.get(&1), recent.get(&2)), (Some(()), None));
    }
}
