//! Decides what has become of a claim's name during a move, and whether that was the move's own doing. Nothing
//! here does I/O.

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::ResourceExt;

use super::is_bound;
use crate::orchestrator::kubernetes::{
    objects,
    replacement::{MOVE, Record, Stage},
};

#[derive(Debug, PartialEq)]
pub(super) enum Standing<'a> {
    /// The claim that the move began with. The move may be deleting it.
    Original(&'a PersistentVolumeClaim),
    /// The move has deleted that claim, and no other has the name.
    Vacant,
    /// Somebody has applied the old manifest, so this claim names the old PersistentVolume. It can never bind.
    Reapplied(&'a PersistentVolumeClaim),
    /// This claim is bound to the new PersistentVolume, or will be.
    Heir(&'a PersistentVolumeClaim),
    /// The name is no longer the move's to fill. The text completes "the claim ...".
    Deserted(String),
}

impl<'a> Standing<'a> {
    /// `new` must have been read before `claim`, or it could be bound to a claim that this has not seen.
    pub fn of(
        record: &Record,
        old: &str,
        claim: Option<&'a PersistentVolumeClaim>,
        new: Option<&PersistentVolume>,
    ) -> Self {
        let deleted = || Self::Deserted("has been deleted by somebody else".to_owned());
        let is_deleting = claim.is_some_and(|claim| claim.metadata.deletion_timestamp.is_some());
        if let Some(claim) = claim.filter(|claim| claim.uid() == record.claim.uid()) {
            // A record without a stage was written by a release that added its finalizer just before it deleted.
            let has_finalizer = claim.finalizers().iter().any(|name| name == MOVE);
            let is_ours = record.stage.map_or(has_finalizer, |stage| stage == Stage::Replacing);
            return if is_deleting && !is_ours { deleted() } else { Self::Original(claim) };
        }
        let has_deleted =
            record.stage.map_or(new.is_some(), |stage| matches!(stage, Stage::Replacing | Stage::Replaced));
        // Once a claim has been bound to the new PersistentVolume, no other may take its place.
        let heir = new.and_then(|new| new.spec.as_ref()?.claim_ref.as_ref()?.uid.clone());
        let is_open = match heir {
            Some(_) => heir == claim.and_then(ResourceExt::uid),
            None => record.stage != Some(Stage::Replaced),
        };
        let new = new.map(ResourceExt::name_any);
        match claim.map(|claim| (claim, objects::bound_volume(claim))) {
            // The move itself deletes such a claim.
            Some((claim, Some(named))) if named == old && !is_bound(claim) && has_deleted && is_open => {
                Self::Reapplied(claim)
            }
            _ if is_deleting => deleted(),
            Some((claim, Some(named))) if Some(named) == new.as_deref() && is_open => Self::Heir(claim),
            Some((_, Some(named))) => Self::Deserted(format!(
                "has been deleted and made again, with other data, on PersistentVolume {named}"
            )),
            _ if !has_deleted || !is_open => deleted(),
            Some((claim, None)) => Self::Heir(claim),
            None => Self::Vacant,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_reapplied_claim_that_the_move_is_deleting_is_no_desertion() {
        let claim =
            |metadata| from_value(json!({"metadata": metadata, "spec": {"volumeName": "old"}})).unwrap();
        let (original, to) = (claim(json!({"uid": "first"})), "us-east-1b".parse().unwrap());
        let record = Record::new(&PersistentVolume::default(), &original, &to);
        let again = claim(json!({"uid": "second", "deletionTimestamp": "2027-01-01T00:00:00Z"}));
        let standing =
            |stage| Standing::of(&Record { stage: Some(stage), ..record.clone() }, "old", Some(&again), None);
        assert_eq!(standing(Stage::Replacing), Standing::Reapplied(&again));
        assert!(matches!(standing(Stage::Blocking), Standing::Deserted(_)));
    }
}
