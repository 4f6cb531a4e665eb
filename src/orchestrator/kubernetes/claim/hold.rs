//! Keeps the record of a move on the old PersistentVolume, and new pods away from that volume.

use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{Claim, Objects, applied, patch, standing::Standing};
use crate::{
    model::{Error, Result, VolumeId, Zone, tags, topology::ZONE_KEY},
    orchestrator::{
        catalog::Purpose,
        kubernetes::replacement::{MOVE, Record, Stage},
    },
};

/// As a PersistentVolume's zone label, this matches no node, so the scheduler places no pod that needs it.
const NO_ZONE: &str = "moving";

impl Claim {
    /// Saves a record that changes nothing else.
    pub(super) async fn save_intent(&self, to: &Zone) -> Result<()> {
        let (old, record) = self.next_record(self.objects().await?, to)?;
        self.save(&old, &record).await.map(drop)
    }

    /// Sets the PersistentVolume to `Retain`, and keeps new pods from being scheduled with it. It does so again
    /// if somebody has applied the PersistentVolume's manifest since.
    pub(super) async fn block(
        &self,
        objects: Option<Objects>,
        to: &Zone,
    ) -> Result<(PersistentVolume, Record)> {
        let (old, mut record) = self.next_record(objects, to)?;
        if !record.is_blocking() {
            self.check_replacement(&old, &record).await?;
            record.stage = Some(Stage::Blocking);
        }
        let policy = old.spec.as_ref().and_then(|spec| spec.persistent_volume_reclaim_policy.as_deref());
        let labels = [MOVE, ZONE_KEY].map(|key| old.labels().get(key).map(String::as_str));
        let is_saved = Record::on(&old)?.is_some_and(|saved| saved.is_blocking());
        if is_saved && policy == Some("Retain") && labels == [Some(to.as_str()), Some(NO_ZONE)] {
            return Ok((old, record));
        }
        Ok((self.save(&old, &record).await?, record))
    }

    /// A record that blocks has the PersistentVolume's own policy and label, so it is kept. Any other is made anew.
    fn next_record(&self, objects: Option<Objects>, to: &Zone) -> Result<(PersistentVolume, Record)> {
        let deleted =
            || Error::precondition(format!("{self} has been deleted, or is no longer bound to {}", self.old));
        let Objects { old, record, claim } = objects.ok_or_else(deleted)?;
        if self.is_anothers(record.as_ref()) {
            return Err(Error::precondition(format!("a restore of {self} has begun meanwhile")));
        }
        if let Some(record) = &record
            && let Standing::Deserted(how) = Standing::of(record, &self.old, claim.as_ref(), None)
        {
            return Err(Error::precondition(format!("{self} {how}")));
        }
        if record.as_ref().is_none_or(|record| record.stage != Some(Stage::Replacing)) {
            self.check_not_deleted(&old)?;
        }
        let record = match record.filter(Record::is_blocking) {
            // A move that was killed before it tagged the source may have left a record for another zone.
            Some(earlier) if earlier.to != *to => {
                Record { to: to.clone(), follows: self.follows.clone(), ..earlier }
            }
            Some(earlier) => earlier,
            None => {
                let claim = claim.filter(|claim| self.is_bound_to_old(claim)).ok_or_else(deleted)?;
                Record {
                    follows: self.follows.clone(),
                    pod: self.named_by.clone(),
                    ..Record::new(&old, &claim, to)
                }
            }
        };
        let restore = self.purpose != Purpose::Move;
        Ok((old, Record { restore, follows: record.follows.filter(|_| !restore), ..record }))
    }

    fn is_anothers(&self, record: Option<&Record>) -> bool {
        self.purpose == Purpose::Move && record.is_some_and(|record| record.restore)
    }

    /// A PersistentVolume that is being deleted would go together with the old claim, and take the record along.
    pub(super) fn check_not_deleted(&self, old: &PersistentVolume) -> Result<()> {
        old.metadata.deletion_timestamp.as_ref().map_or(Ok(()), |_| {
            Err(Error::precondition(format!(
                "the PersistentVolume of {self}, {}, is being deleted, so it cannot keep the record of a move",
                self.old
            )))
        })
    }

    pub(super) async fn save(&self, old: &PersistentVolume, record: &Record) -> Result<PersistentVolume> {
        patch(&self.volumes(), old, saving_patch(record)).await
    }

    /// Removes the record, and the zone label that kept pods from being scheduled. The old reclaim policy is
    /// restored only if the original claim is still bound. Otherwise the PersistentVolume is released, and a
    /// policy of `Delete` would destroy the volume.
    pub(super) async fn release(&self, copy: Option<&VolumeId>) -> Result<Option<String>> {
        let Some(Objects { old, record: Some(record), claim }) = self.objects().await? else {
            return Ok(None);
        };
        if self.is_anothers(Some(&record)) {
            return Ok(None);
        }
        let is_claimed =
            claim.is_some_and(|claim| claim.uid() == record.claim.uid() && self.is_bound_to_old(&claim));
        let mut change = if copy.is_some() { applied::disowning_patch(&old) } else { json!({}) };
        change["metadata"]["labels"][MOVE] = Value::Null;
        change["metadata"]["annotations"][MOVE] = Value::Null;
        change["metadata"]["annotations"][tags::MOVED_TO] = json!(copy.map(|copy| self.new_name(copy)));
        if record.is_blocking() {
            change["metadata"]["labels"][ZONE_KEY] = json!(record.zone_label);
            let policy = record.reclaim_policy.as_deref().filter(|_| copy.is_none() && is_claimed);
            change["spec"] = json!({"persistentVolumeReclaimPolicy": policy.unwrap_or("Retain")});
        }
        patch(&self.volumes(), &old, change).await?;
        let is_retained = record.is_blocking() && !is_claimed;
        Ok(is_retained
            .then(|| format!("{self} has been deleted, so PersistentVolume {} is left as Retain", self.old)))
    }
}

pub(super) fn saving_patch(record: &Record) -> Value {
    let mut change =
        json!({"metadata": {"labels": {MOVE: record.to}, "annotations": {MOVE: json!(record).to_string()}}});
    if record.is_blocking() {
        change["metadata"]["labels"][ZONE_KEY] = json!(NO_ZONE);
        change["spec"] = json!({"persistentVolumeReclaimPolicy": "Retain"});
    }
    change
}
