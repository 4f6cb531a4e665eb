//! Tracks which kubelets have stopped renewing their Leases. A late Lease only makes the steward read the
//! instance's state from EC2, so it is harmless to call one late too early.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use tokio::time::Instant;

use crate::orchestrator::kubernetes::fencing::Heartbeat;

/// Allows for the jitter that a kubelet adds to the time between renewals.
const JITTER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Pulse {
    Regular,
    /// The kubelet has missed one renewal.
    Late,
    /// It has missed two or more.
    Overdue,
}

#[derive(Default)]
pub(super) struct Heartbeats {
    last_scan: Option<Instant>,
    /// Each node's latest heartbeat, and its age at the last scan.
    latest: BTreeMap<String, (Heartbeat, Duration)>,
}

impl Heartbeats {
    /// `began` and `now` are the moment before the heartbeats were read, on the two clocks.
    ///
    /// A node's clock may be wrong. A heartbeat that has changed since the last scan is therefore taken to be
    /// no older than that scan, and one that has not changed ages by our own clock.
    pub fn record(&mut self, heartbeats: BTreeMap<String, Heartbeat>, began: Instant, now: Timestamp) {
        let gap = self.last_scan.replace(began).map_or(Duration::MAX, |last| began - last);
        let aged = |(node, heartbeat): (String, Heartbeat)| {
            let age = match self.latest.get(&node) {
                Some((known, age)) if *known == heartbeat => age.saturating_add(gap),
                _ => Duration::try_from(now.duration_since(heartbeat.renewed)).unwrap_or_default().min(gap),
            };
            (node, (heartbeat, age))
        };
        self.latest = heartbeats.into_iter().map(aged).collect();
    }

    /// Each node that has a heartbeat, with its pulse.
    pub fn by_node(&self) -> impl Iterator<Item = (&String, Pulse)> {
        self.latest.iter().map(|(node, (heartbeat, age))| {
            let pulse = match *age {
                age if age >= heartbeat.duration / 2 => Pulse::Overdue,
                age if age >= heartbeat.duration / 4 + JITTER => Pulse::Late,
                _ => Pulse::Regular,
            };
            (node, pulse)
        })
    }
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;

    fn pulse_with(heartbeats: &mut Heartbeats, renewed_at: i64) -> Pulse {
        let renewed = NOW + SignedDuration::from_secs(renewed_at);
        let heartbeat = Heartbeat { renewed, duration: Duration::from_secs(40) };
        heartbeats.record([("node".to_owned(), heartbeat)].into(), Instant::now(), NOW);
        heartbeats.by_node().next().unwrap().1
    }

    #[tokio::test(start_paused = true)]
    async fn a_new_leader_sees_at_once_that_a_lease_is_long_overdue() {
        assert_eq!(pulse_with(&mut Heartbeats::default(), -25), Pulse::Overdue);
        assert_eq!(pulse_with(&mut Heartbeats::default(), -12), Pulse::Late);
        assert_eq!(pulse_with(&mut Heartbeats::default(), -10), Pulse::Regular);
    }

    #[tokio::test(start_paused = true)]
    async fn a_wrong_node_clock_misleads_only_until_the_next_renewal_is_due() {
        for skew in [-3600, 3600] {
            let mut heartbeats = Heartbeats::default();
            pulse_with(&mut heartbeats, skew);
            tokio::time::advance(Duration::from_secs(3)).await;
            assert_eq!(pulse_with(&mut heartbeats, skew + 10), Pulse::Regular);
            tokio::time::advance(Duration::from_secs(20)).await;
            assert_eq!(pulse_with(&mut heartbeats, skew + 10), Pulse::Overdue);
        }
    }
}
