//! One name, one snapshot (or one set of them).
//!
//! A snapshot has no client token, so only a tag prevents a twin. After a create whose result may
//! not show yet, ours or a predecessor's, "there is none" needs a fresh read. Two controllers can
//! still both make one. The younger's maker then sees both, and deletes its own.

use std::time::Duration;

use tokio::time::Instant;

use super::Controller;
use crate::{
    ec2::{Failure, Reading},
    model::{Error, Kind, Result, Snapshot, SnapshotId, listed, tags::Owner},
};

/// This process's last create call for a name.
#[derive(Clone)]
pub(super) struct Attempt {
    answered: Instant,
    /// Empty if the outcome is unknown.
    pub made: Vec<SnapshotId>,
    /// It has no older twin, so a caller may have been given it.
    is_settled: bool,
}

impl Controller {
    /// This cluster's snapshots among those that `look` finds. Only if there are none, awaits `make`.
    pub(super) async fn snapshots_once<L, M>(
        &self,
        key: &str,
        look: impl Fn() -> L,
        make: impl Fn() -> M,
    ) -> Result<Vec<Snapshot>>
    where
        L: Future<Output = Result<Reading<Vec<Snapshot>>>>,
        M: Future<Output = Result<Result<Vec<SnapshotId>, Failure>>>,
    {
        self.ec2.sleep(self.memory.pause_for(key)).await?;
        loop {
            let earlier = self.memory.snapshots.get(key);
            let attempt = match earlier {
                Some(attempt) if !attempt.is_settled && !attempt.made.is_empty() => attempt,
                _ => match self.find_snapshots(key, earlier, &look).await? {
                    found if found.is_empty() => self.record_attempt(key, make().await?)?,
                    found => return Ok(found),
                },
            };
            let settled = self.settle_snapshots(&attempt, &look).await;
            // With a final code, the snapshotter would forget a snapshot that exists.
            let own = settled.map_err(|error| error.with_kind(Kind::Unavailable))?;
            let made = own.iter().map(|snapshot| snapshot.id.clone()).collect();
            self.memory.snapshots.set(key.to_owned(), Attempt { made, is_settled: true, ..attempt });
            if !own.is_empty() {
                return Ok(own);
            }
            // Twins of the same age have both been deleted. The pause keeps that from happening again.
            self.ec2.sleep(Duration::from_secs(1).mul_f64(self.ec2.random())).await?;
        }
    }

    async fn find_snapshots<L>(
        &self,
        key: &str,
        earlier: Option<Attempt>,
        look: impl Fn() -> L,
    ) -> Result<Vec<Snapshot>>
    where
        L: Future<Output = Result<Reading<Vec<Snapshot>>>>,
    {
        let was_undone = |attempt: &Attempt| {
            !attempt.made.is_empty() && attempt.made.iter().all(|id| self.has_deleted(id))
        };
        let (unseen, made) = match earlier.filter(|attempt| !was_undone(attempt)) {
            Some(attempt) => (attempt.answered, attempt.made),
            None => (self.ec2.started(), Vec::new()),
        };
        let mut poll = self.ec2.poll();
        loop {
            let reading = look().await?;
            let found = self.own_snapshots(&reading.value)?;
            let is_what_we_made = !made.is_empty() && found.iter().map(|snapshot| &snapshot.id).eq(&made);
            if is_what_we_made || reading.is_newer_than(unseen) {
                return Ok(found);
            }
            poll.waiting(format!(
                "an earlier attempt may have made {key}, and reads may not show it yet; retry"
            ))
            .await?;
        }
    }

    fn record_attempt(&self, key: &str, reply: Result<Vec<SnapshotId>, Failure>) -> Result<Attempt> {
        let attempt =
            Attempt { answered: Instant::now(), made: reply.clone().unwrap_or_default(), is_settled: false };
        match &reply {
            Err(failure) if failure.kind() == Kind::ResourceExhausted => self.memory.slow_down(key),
            Err(failure) if !failure.may_have_taken_effect() => {}
            _ => self.memory.snapshots.set(key.to_owned(), attempt.clone()),
        }
        if reply?.is_empty() {
            return Err(Error::unavailable("EC2 made no snapshot; retry"));
        }
        Ok(attempt)
    }

    /// Waits until what `attempt` made shows. If an older twin shows with it, answers with nothing:
    /// ours has been given to nobody, so it is the one that is safe to delete.
    async fn settle_snapshots<L>(&self, attempt: &Attempt, look: impl Fn() -> L) -> Result<Vec<Snapshot>>
    where
        L: Future<Output = Result<Reading<Vec<Snapshot>>>>,
    {
        let (made, mut poll) = (&attempt.made, self.ec2.poll());
        loop {
            let reading = look().await?;
            let found = self.own_snapshots(&reading.value)?;
            let (own, twins): (Vec<_>, Vec<_>) =
                found.into_iter().partition(|snapshot| made.contains(&snapshot.id));
            if own.len() == made.len() || reading.is_newer_than(attempt.answered) {
                let first = own.iter().map(|snapshot| snapshot.started).min();
                if own.is_empty() || twins.iter().all(|twin| Some(twin.started) > first) {
                    return Ok(own);
                }
                tracing::warn!(
                    twins = listed(made),
                    "an older snapshot has this name; deleting those just made"
                );
                for snapshot in own {
                    self.remove_snapshot(&snapshot.id).await?;
                }
                return Ok(Vec::new());
            }
            poll.waiting(format!("EC2 made {}, but does not list it yet; retry", listed(made))).await?;
        }
    }

    fn own_snapshots(&self, snapshots: &[Snapshot]) -> Result<Vec<Snapshot>> {
        let mut own = Vec::new();
        for snapshot in snapshots.iter().filter(|snapshot| !self.has_deleted(&snapshot.id)) {
            match self.config.tagging.owner(&snapshot.tags) {
                Owner::Us => own.push(snapshot.clone()),
                Owner::OtherCluster => {}
                Owner::Unclear(why) => {
                    return Err(Error::already_exists(format!("{} has that name, but {why}", snapshot.id)));
                }
            }
        }
        Ok(own)
    }
}
