//! Copies a workload's sets to another region, one at a time, because a copy is incremental only if the one before it
//! is complete. If they fall behind, the next is the newest.

use std::{collections::BTreeSet, time::Duration};

use tokio::time::Instant;

use super::{
    Destination,
    visit::{History, Visit},
    watch::Trouble,
};
use crate::{
    ec2::{ForeignSnapshot, Refusal},
    model::{
        Error, Result, SnapshotState,
        sets::{Schedule, Set},
    },
    sets,
};

/// How long a workload waits before it tries again to be among a region's twenty copies.
const TOO_MANY_PAUSE: Duration = Duration::from_secs(20);

impl Visit<'_> {
    /// Returns the ids of the sets that are being copied, or `None` if the listing cannot show that yet.
    pub async fn copy(
        &mut self,
        schedule: &Schedule,
        sources: &[&Set],
        history: &Result<History>,
        origin: &str,
    ) -> Result<Option<BTreeSet<String>>> {
        let (steward, workload) = (self.steward, self.workload.clone());
        let Some((region, keep)) = &schedule.copy else { return Ok(Some(BTreeSet::new())) };
        let Some(destination) = steward.destinations.get(region) else { return Ok(Some(BTreeSet::new())) };
        let history = history.as_ref().map_err(Clone::clone)?;
        let copies = history.of(&workload, origin, Some(steward.ec2.region()));
        self.watch.newest_copy = self.newest(&copies).map(|set| set.taken);
        self.await_any(Some(region), &copies);
        if history.shows < self.watch.copies_settled {
            self.watch.wants_retry = true;
            return Ok(None);
        }

        let mut busy = BTreeSet::from_iter(
            copies.iter().filter(|set| set.pending().next().is_some()).map(|set| set.id.clone()),
        );
        let is_wanted = |set: &&Set| {
            set.is_complete()
                && set.covers(&workload.scheduled.claims)
                && Some(set.taken) > self.watch.newest_copy
        };
        let copy_of = |source: &Set| copies.iter().copied().find(|copy| copy.id == source.id);
        // A set of which a part has been copied is finished first, or a slow copy might never complete one.
        let begun = sources.iter().copied().filter(is_wanted).find(|source| copy_of(source).is_some());
        if let Some(source) = begun.or(sources.iter().copied().find(is_wanted).filter(|_| busy.is_empty())) {
            busy.insert(source.id.clone());
            if let Err(error) = self.copy_set(source, copy_of(source), (region, destination)).await {
                self.fail(Trouble::Copy, error).await;
            }
        }
        if let Err(error) = self.delete_outdated(&destination.ec2, &copies, *keep, busy.clone()).await {
            self.fail(Trouble::Retention, error).await;
        }
        Ok(Some(busy))
    }

    /// CopySnapshot has no client token, so only a snapshot that the listing does not have is copied.
    async fn copy_set(
        &mut self,
        source: &Set,
        copy: Option<&Set>,
        (region, destination): (&String, &Destination),
    ) -> Result<()> {
        let home = self.steward.ec2.region();
        for member in &source.manifest.members {
            if let Some(earlier) = copy.and_then(|copy| copy.piece(member)) {
                if earlier.state != SnapshotState::Error {
                    continue;
                }
                sets::delete_snapshot(&destination.ec2, &earlier.id).await?;
                let why = earlier.state_message.as_deref().unwrap_or_default();
                return Err(Error::precondition(format!(
                    "a copy has failed with {why:?}; check that the KMS keys of both regions are enabled, and that the steward may use them"
                )));
            }
            let Some(piece) = source.piece(member) else { continue };
            let snapshot = ForeignSnapshot { region: home, id: &piece.id, key: destination.key.as_deref() };
            let reply = destination.ec2.copy_snapshot(&snapshot, &source.tags_of_copy(piece, home)).await;
            let pause = match &reply {
                Err(failure) if failure.may_have_taken_effect() => self.steward.write_delay,
                Err(failure) if failure.refusal() == Some(Refusal::TooManyCopies) => TOO_MANY_PAUSE,
                _ => Duration::ZERO,
            };
            self.watch.copies_settled = Instant::now() + pause;
            match reply {
                Ok(id) => drop(self.watch.pending.get_or_insert((Some(region.clone()), id))),
                Err(failure) if failure.refusal() == Some(Refusal::TooManyCopies) => {
                    self.watch.wants_retry = true;
                    break;
                }
                Err(failure) => return Err(failure.into()),
            }
        }
        Ok(())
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
