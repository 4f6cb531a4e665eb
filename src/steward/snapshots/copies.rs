//! Copies a workload's sets to another region, one at a time, because a copy is incremental only if the one before it
//! is complete. If they fall behind, the next is the newest.

use std::{collections::BTreeSet, time::Duration};

use tokio::time::Instant;

use super::{Destination, Leader, troubles::Trouble, visit::Visit, watch::Workload};
use crate::{
    ec2::{Ec2, ForeignSnapshot, Refusal},
    model::{Error, Result, SnapshotState, sets::Set},
    sets,
};

/// How long a workload waits before it tries again to be among a region's twenty copies.
const TOO_MANY_PAUSE: Duration = Duration::from_secs(20);
/// After this many failures, a set of which a part has been copied no longer goes before a newer one.
const ATTEMPTS_AT_A_SET: u32 = 3;
/// The copies that one workload has asked for show in another's listing within this long.
pub(super) const TO_SHOW: Duration = Duration::from_mins(2);

impl Visit<'_> {
    /// Returns the ids of the sets that are being copied, or `None` if a listing of the `copies` cannot show that yet.
    /// This one `shows` the writes up to some moment.
    pub async fn copy(
        &mut self,
        sources: &[&Set],
        copies: &[&Set],
        shows: Instant,
        destination: &Destination,
    ) -> Option<BTreeSet<String>> {
        let (workload, newest) = (self.workload.clone(), self.newest(copies).map(|set| set.taken));
        if newest > std::mem::replace(&mut self.watch.newest_copy, newest) {
            self.watch.failed_copies = 0;
        }
        self.await_any(Some(destination.ec2.region()), copies);
        if shows < self.watch.copies_settled {
            self.watch.revisit_at(self.watch.copies_settled + destination.ec2.max_read_lag());
            return None;
        }

        let mut busy = BTreeSet::from_iter(
            copies.iter().filter(|set| set.pending().next().is_some()).map(|set| set.id.clone()),
        );
        let is_wanted = |set: &&Set| {
            set.is_complete() && set.covers(&workload.scheduled.claims) && Some(set.taken) > newest
        };
        let wanted = || sources.iter().copied().filter(is_wanted);
        let copy_of = |source: &Set| copies.iter().copied().find(|copy| copy.id == source.id);
        // A set of which a part has been copied is finished first, or a slow copy might never complete one.
        let is_begun = |source: &&Set| {
            busy.contains(&source.id)
                || (copy_of(source).is_some() && self.watch.failed_copies < ATTEMPTS_AT_A_SET)
        };
        if let Some(source) = wanted().find(is_begun).or(wanted().next().filter(|_| busy.is_empty())) {
            busy.insert(source.id.clone());
            if self.is_paused(Trouble::Copy) {
                return Some(busy);
            }
            if !self.leader.may_copy(&source.id, &workload) {
                self.watch.revisit_at(Instant::now() + TO_SHOW / 4);
                return Some(busy);
            }
            if let Err(error) = self.copy_set(source, copy_of(source), destination).await {
                self.watch.failed_copies = self.watch.failed_copies.saturating_add(1);
                self.fail(Trouble::Copy, error).await;
            }
        }
        // After a copy has failed, only a complete one shows that the trouble is over.
        if self.watch.failed_copies == 0 {
            self.watch.troubles.end(Trouble::Copy);
        }
        Some(busy)
    }

    /// CopySnapshot has no client token, so only a snapshot that the listing does not have is copied.
    async fn copy_set(&mut self, source: &Set, copy: Option<&Set>, destination: &Destination) -> Result<()> {
        let (home, Destination { ec2, key }) = (self.steward.ec2.region(), destination);
        if let Some(copy) = copy {
            self.clear_failures(copy, ec2).await?;
        }
        let missing =
            source.manifest.members.iter().filter(|it| copy.is_none_or(|copy| copy.piece(it).is_none()));
        for piece in missing.filter_map(|member| source.piece(member)) {
            if !self.leader.still_has(&self.workload) {
                break;
            }
            let snapshot = ForeignSnapshot { region: home, id: &piece.id, key: key.as_deref() };
            let unsettled =
                Unsettled { until: &mut self.watch.copies_settled, delay: self.steward.write_delay };
            let reply = ec2.copy_snapshot(&snapshot, &source.tags_of_copy(piece, home)).await;
            drop(unsettled);
            if !reply.as_ref().is_err_and(|failure| failure.may_have_taken_effect()) {
                self.watch.copies_settled = Instant::now();
            }
            match reply {
                Ok(id) => drop(self.watch.pending.get_or_insert((Some(ec2.region().to_owned()), id))),
                Err(failure) if failure.refusal() == Some(Refusal::TooManyCopies) => {
                    self.watch.revisit_at(Instant::now() + TOO_MANY_PAUSE.mul_f64(1.0 + ec2.random()));
                    break;
                }
                Err(failure) => return Err(failure.into()),
            }
        }
        Ok(())
    }

    /// Deletes the snapshots of a copy that have failed, and fails if there were any. A later visit copies them again.
    async fn clear_failures(&mut self, copy: &Set, ec2: &Ec2) -> Result<()> {
        let mut outcome = Ok(());
        for piece in copy.pieces.iter().filter(|piece| piece.state == SnapshotState::Error) {
            sets::delete_snapshot(ec2, &piece.id).await?;
            self.watch.copies_settled = Instant::now();
            let why = piece.state_message.as_deref().unwrap_or_default();
            outcome = Err(Error::precondition(format!(
                "a copy has failed with {why:?}; check that the KMS keys of both regions are enabled, and that the steward may use them"
            )));
        }
        outcome
    }

    /// IAM can be asked only if there is a snapshot to name.
    pub async fn rehearse_copy(&self, sources: &[&Set]) -> Result<()> {
        let destination = self.workload.region().and_then(|region| self.steward.destinations.get(region));
        let source = self.newest(sources).and_then(|set| Some((set, set.pieces.first()?)));
        let Some((destination, (set, piece))) = destination.zip(source) else { return Ok(()) };
        let home = self.steward.ec2.region();
        let snapshot = ForeignSnapshot { region: home, id: &piece.id, key: destination.key.as_deref() };
        Ok(destination.ec2.check_copy(&snapshot, &set.tags_of_copy(piece, home)).await?)
    }
}

impl Leader<'_> {
    /// While a pod is gone, each of its claims is a workload, and all of them want its last set copied.
    fn may_copy(&self, set: &str, workload: &Workload) -> bool {
        let mut copiers = self.copiers.lock();
        let is_free =
            copiers.get(set).is_none_or(|(key, last)| *key == workload.key() || last.elapsed() > TO_SHOW);
        copiers.extend(is_free.then(|| (set.to_owned(), (workload.key(), Instant::now()))));
        is_free
    }
}

/// Records that a call may still take effect, even if the visit is cut short while it waits for the reply.
struct Unsettled<'a> {
    until: &'a mut Instant,
    delay: Duration,
}

impl Drop for Unsettled<'_> {
    fn drop(&mut self) {
        *self.until = Instant::now() + self.delay;
    }
}
