//! Which kubelets have fallen silent. Silence is only a reason to ask EC2, so to err early is harmless.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use tokio::time::Instant;

use crate::orchestrator::kubernetes::fencing::Heartbeat;

#[derive(Default)]
pub(super) struct Heartbeats {
    surveyed: Option<Instant>,
    /// Each node's latest heartbeat, and its age at the last survey.
    latest: BTreeMap<String, (Heartbeat, Duration)>,
}

impl Heartbeats {
    /// A node's clock may be wrong, so it dates a heartbeat only within the gap between two surveys.
    pub fn record(&mut self, heartbeats: BTreeMap<String, Heartbeat>, now: Timestamp) {
        let gap = self.surveyed.replace(Instant::now()).map_or(Duration::MAX, |last| last.elapsed());
        let aged = |(node, heartbeat): (String, Heartbeat)| {
            let age = match self.latest.get(&node) {
                Some((known, age)) if *known == heartbeat => age.saturating_add(gap),
                _ => Duration::try_from(now.duration_since(heartbeat.renewed)).unwrap_or_default().min(gap),
            };
            (node, (heartbeat, age))
        };
        self.latest = heartbeats.into_iter().map(aged).collect();
    }

    /// Each node that has a heartbeat, and whether it has missed two renewals.
    pub fn silences(&self) -> impl Iterator<Item = (&String, bool)> {
        self.latest.iter().map(|(node, (heartbeat, age))| (node, *age >= heartbeat.duration / 2))
    }
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;

    fn is_silent_with(heartbeats: &mut Heartbeats, renewed_at: i64) -> bool {
        let renewed = NOW + SignedDuration::from_secs(renewed_at);
        let heartbeat = Heartbeat { renewed, duration: Duration::from_secs(40) };
        heartbeats.record([("node".to_owned(), heartbeat)].into(), NOW);
        heartbeats.silences().all(|(_, is_silent)| is_silent)
    }

    #[tokio::test(start_paused = true)]
    async fn a_new_leader_sees_at_once_that_a_node_has_long_been_silent() {
        assert!(is_silent_with(&mut Heartbeats::default(), -25));
        assert!(!is_silent_with(&mut Heartbeats::default(), -5));
    }

    #[tokio::test(start_paused = true)]
    async fn a_wrong_clock_neither_hides_silence_nor_feigns_it_for_long() {
        for skew in [-3600, 3600] {
            let mut heartbeats = Heartbeats::default();
            is_silent_with(&mut heartbeats, skew);
            tokio::time::advance(Duration::from_secs(3)).await;
            assert!(!is_silent_with(&mut heartbeats, skew + 10));
            tokio::time::advance(Duration::from_secs(20)).await;
            assert!(is_silent_with(&mut heartbeats, skew + 10));
        }
    }
}
