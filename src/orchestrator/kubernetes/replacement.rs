//! The record of a claim's move, and the objects that replace the claim and its volume. Nothing here
//! does I/O.

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{
        NodeSelectorRequirement, NodeSelectorTerm, ObjectReference, PersistentVolume, PersistentVolumeClaim,
    },
    apimachinery::pkg::api::resource::Quantity,
};
use kube::{ResourceExt, api::ObjectMeta};
use serde::{Deserialize, Serialize};

use super::{objects, quantity};
use crate::model::{
    Error, Map, Result, VolumeId, Zone,
    topology::{LEGACY_ZONE_KEY, ZONE_ID_KEY, ZONE_KEY},
};

/// The key of three things during a move: a label by which the old PersistentVolume is found, an annotation
/// on it that holds the record, and a finalizer on the old claim.
pub const MOVE: &str = "zonal.ebs.csi/move";
/// An annotation on the new PersistentVolume, which says when its EBS volume was created.
pub const MOVED_AT: &str = "zonal.ebs.csi/moved-at";

const BETA_ZONE_KEY: &str = "failure-domain.beta.kubernetes.io/zone";
pub(super) const OWN_ZONE_KEYS: [&str; 3] = [ZONE_KEY, LEGACY_ZONE_KEY, BETA_ZONE_KEY];
const BINDING_ANNOTATIONS: [&str; 5] = [
    "pv.kubernetes.io/bind-completed",
    "pv.kubernetes.io/bound-by-controller",
    "volume.kubernetes.io/selected-node",
    "volume.kubernetes.io/storage-provisioner",
    "volume.beta.kubernetes.io/storage-provisioner",
];
const LONGEST_NAME: usize = 253;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub to: Zone,
    /// The claim to be replaced, with its uid.
    pub claim: PersistentVolumeClaim,
    pub reclaim_policy: Option<String>,
    pub zone_label: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub follows: Option<PodClaims>,
    /// The pod by which the command named the claim.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub capacity: Option<Quantity>,
    /// A record of format version 1 has none, and was written when the volume was blocked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stage: Option<Stage>,
    /// The claim is being given a restored volume, so no move may go on from this record.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub restore: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stage {
    /// The record is all that the move has changed.
    Copying,
    Blocking,
    /// The move is deleting the claim, or has.
    Replacing,
    /// A claim has been bound to the new PersistentVolume. Whoever deletes those now is not the move.
    Replaced,
}

/// A pod, and the claims that the steward is moving for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PodClaims {
    pub pod: ObjectReference,
    pub claims: Vec<String>,
}

impl PodClaims {
    pub(crate) fn pod_uid(&self) -> Option<&str> {
        self.pod.uid.as_deref()
    }
}

impl Record {
    pub fn new(volume: &PersistentVolume, claim: &PersistentVolumeClaim, to: &Zone) -> Self {
        let spec = volume.spec.as_ref();
        Self {
            to: to.clone(),
            claim: saved(claim),
            reclaim_policy: spec.and_then(|spec| spec.persistent_volume_reclaim_policy.clone()),
            zone_label: volume.labels().get(ZONE_KEY).cloned(),
            follows: None,
            pod: None,
            capacity: spec.and_then(|spec| spec.capacity.as_ref()?.get("storage").cloned()),
            stage: Some(Stage::Copying),
            restore: false,
        }
    }

    pub fn is_blocking(&self) -> bool {
        self.stage != Some(Stage::Copying)
    }

    pub fn on(volume: &PersistentVolume) -> Result<Option<Self>> {
        volume.annotations().get(MOVE).map(|text| serde_json::from_str(text)).transpose().map_err(|error| {
            let name = volume.name_any();
            Error::precondition(format!("the annotation {MOVE} of {name} is damaged ({error}); correct it"))
        })
    }

    /// The claim that takes the saved one's place.
    pub fn new_claim(&self, volume_name: &str) -> PersistentVolumeClaim {
        let mut claim = self.claim.clone();
        (claim.metadata.uid, claim.metadata.managed_fields) = (None, None);
        claim.spec.get_or_insert_default().volume_name = Some(volume_name.to_owned());
        claim
    }

    /// Builds the copy's PersistentVolume. Its policy is `Retain` until the move ends, and it is reserved for
    /// the claim's name. An in-tree volume stays one.
    pub fn new_volume(&self, old: &PersistentVolume, copy: &VolumeId, made: Timestamp) -> PersistentVolume {
        let mut spec = old.spec.clone().unwrap_or_default();
        spec.persistent_volume_reclaim_policy = Some("Retain".to_owned());
        let namespace = self.claim.namespace().unwrap_or_default();
        spec.claim_ref = Some(objects::claim_reference(&namespace, &self.claim.name_any(), None));
        match &mut spec.aws_elastic_block_store {
            Some(in_tree) => in_tree.volume_id = format!("aws://{}/{copy}", self.to),
            None => spec.csi.get_or_insert_default().volume_handle = copy.to_string(),
        }
        let required = spec.node_affinity.get_or_insert_default().required.get_or_insert_default();
        required.node_selector_terms = rezoned(&required.node_selector_terms, &self.to);

        let mut labels = old.labels().clone();
        labels.remove(MOVE);
        if self.zone_label.is_none() {
            labels.remove(ZONE_KEY);
        }
        for (_, zone) in labels.iter_mut().filter(|(key, _)| OWN_ZONE_KEYS.contains(&key.as_str())) {
            *zone = self.to.to_string();
        }
        let mut annotations = without_binding_annotations(old.annotations());
        annotations.remove(MOVE);
        annotations.insert(MOVED_AT.to_owned(), made.to_string());
        let metadata = ObjectMeta {
            name: Some(volume_name(&old.name_any(), copy)),
            labels: Some(labels),
            annotations: Some(annotations),
            ..Default::default()
        };
        PersistentVolume { metadata, spec: Some(spec), status: None }
    }

    /// A resize may have reached the source too late for the copy. The new PersistentVolume then keeps the old
    /// capacity, so that the resizer sees that there is work to do.
    pub fn limit_capacity(&self, new: &mut PersistentVolume, copy_gib: u32) {
        let actual = Quantity(format!("{copy_gib}Gi"));
        let capacity = new.spec.as_mut().and_then(|spec| spec.capacity.as_mut()?.get_mut("storage"));
        if let Some(capacity) = capacity.filter(|it| quantity::value(it) > quantity::value(&actual)) {
            *capacity = self.capacity.clone().unwrap_or(actual);
        }
    }
}

/// Returns the parts of a claim that the record saves.
pub fn saved(claim: &PersistentVolumeClaim) -> PersistentVolumeClaim {
    let ObjectMeta { name, namespace, uid, labels, owner_references, managed_fields, .. } =
        claim.metadata.clone();
    let annotations = Some(without_binding_annotations(claim.annotations()));
    let metadata = ObjectMeta {
        name,
        namespace,
        uid,
        labels,
        owner_references,
        managed_fields,
        annotations,
        ..Default::default()
    };
    PersistentVolumeClaim { metadata, spec: claim.spec.clone(), status: None }
}

/// Names the copy's PersistentVolume: the old name followed by the copy's id, which replaces any id that an
/// earlier move added.
pub fn volume_name(old: &str, copy: &VolumeId) -> String {
    let is_id = |rest: &str| rest.len() >= 8 && rest.bytes().all(|byte| byte.is_ascii_hexdigit());
    let stem = old.rsplit_once("-vol-").filter(|(_, rest)| is_id(rest)).map_or(old, |(stem, _)| stem);
    let stem: String = stem.chars().take(LONGEST_NAME - 1 - copy.as_str().len()).collect();
    format!("{}-{copy}", stem.trim_end_matches(['.', '-']))
}

fn is_zone_key(key: &str) -> bool {
    OWN_ZONE_KEYS.contains(&key) || key == ZONE_ID_KEY
}

fn without_binding_annotations(annotations: &Map) -> Map {
    let mut kept = annotations.clone();
    kept.retain(|key, _| !BINDING_ANNOTATIONS.contains(&key.as_str()));
    kept
}

/// Returns the node affinity terms with every zone requirement, under any of the zone keys, changed to
/// `zone`.
pub fn rezoned(terms: &[NodeSelectorTerm], zone: &Zone) -> Vec<NodeSelectorTerm> {
    let in_zone = |key: &str| NodeSelectorRequirement {
        key: key.to_owned(),
        operator: "In".to_owned(),
        values: Some(vec![zone.to_string()]),
    };
    let mut terms = if terms.is_empty() { vec![NodeSelectorTerm::default()] } else { terms.to_vec() };
    for requirements in terms.iter_mut().map(|term| term.match_expressions.get_or_insert_default()) {
        requirements.retain(|requirement| requirement.key != ZONE_ID_KEY);
        for requirement in requirements.iter_mut().filter(|requirement| is_zone_key(&requirement.key)) {
            *requirement = in_zone(&requirement.key);
        }
        if !requirements.iter().any(|requirement| is_zone_key(&requirement.key)) {
            requirements.push(in_zone(ZONE_KEY));
        }
    }
    terms.dedup();
    terms
}
