//! Deletes the sets that are outdated, unless something still needs them.

use std::{collections::BTreeSet, time::Duration};

use super::{visit::Visit, watch::Workload};
use crate::{
    ec2::Ec2,
    model::{
        Kind, Result, Source,
        sets::{Keep, Set, outdated},
    },
    sets,
};

/// A volume reads from its snapshot until it is initialized, which is assumed to take no longer than this.
const TO_INITIALIZE: Duration = Duration::from_hours(24);
/// Nothing is deleted on the word of schedules that could not be read for this many scans.
const SCANS_TO_TRUST: u32 = 3;
const LEAST_TRUST: Duration = Duration::from_mins(2);

impl Visit<'_> {
    /// Deletes what `keep` does not keep, unless it is `busy` or a restore is using it.
    pub async fn delete_outdated(
        &self,
        ec2: &Ec2,
        sets: &[&Set],
        keep: Keep,
        mut busy: BTreeSet<String>,
    ) -> Result<()> {
        let Workload { scheduled, .. } = &*self.workload;
        let mut outdated = outdated(sets, &scheduled.claims, keep);
        outdated.retain(|set| !busy.contains(&set.id));
        if outdated.is_empty() || !self.may_delete() {
            return Ok(());
        }
        let snapshots = outdated.iter().flat_map(|set| &set.pieces).map(|piece| piece.id.clone()).collect();
        let volumes = self.leader.batches.volumes_from(ec2, snapshots).await?;
        let is_read_from = |id: &_| {
            volumes.iter().any(|volume| {
                matches!(&volume.source, Some(Source::Snapshot(own)) if own == id)
                    && !volume.is_deleted()
                    && !ec2.is_older_than(Some(volume.created), TO_INITIALIZE)
            })
        };
        // This read is the last, so that a restore which has just begun is seen.
        let restores = self.steward.catalog.restores(Some(&scheduled.namespace)).await?;
        busy.extend(restores.into_iter().filter(|it| it.record.is_unfinished()).map(|it| it.record.set));
        outdated
            .retain(|set| !busy.contains(&set.id) && !set.pieces.iter().any(|piece| is_read_from(&piece.id)));
        // One that is locked must not keep the others.
        let mut outcome = Ok(());
        for set in outdated.into_iter().rev() {
            if !self.may_delete() {
                break;
            }
            let deleted = sets::delete(ec2, set).await;
            match &deleted {
                Ok(()) => {
                    tracing::info!(set = set.id, region = ec2.region(), "deleted a set that is outdated")
                }
                Err(error) if error.kind == Kind::Unavailable => return deleted,
                Err(_) => outcome = deleted,
            }
        }
        outcome
    }

    fn may_delete(&self) -> bool {
        let trust = (self.steward.scan_interval * SCANS_TO_TRUST).max(LEAST_TRUST);
        let is_trusted = self.leader.scanned.lock().elapsed() <= trust;
        is_trusted && !self.workload.keeps_everything && self.leader.still_has(&self.workload)
    }
}
