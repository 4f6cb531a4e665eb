//! Reads fields of Kubernetes objects. Nothing here does I/O.

use k8s_openapi::{
    api::{
        core::v1::{Node, ObjectReference, PersistentVolume, PersistentVolumeClaim, Pod, Taint},
        storage::v1::{CSINode, CSINodeDriver, VolumeAttachment},
    },
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::ResourceExt;

use crate::model::{InstanceId, VolumeId, Zone, topology::ZONE_KEY};

/// The driver to which Kubernetes hands in-tree `awsElasticBlockStore` volumes.
const IN_TREE_DRIVER: &str = crate::model::INCUMBENT_DRIVER_NAME;

pub(super) fn taints(node: &Node) -> &[Taint] {
    node.spec.as_ref().and_then(|spec| spec.taints.as_deref()).unwrap_or_default()
}

pub(super) fn zone(node: &Node) -> Option<Zone> {
    node.labels().get(ZONE_KEY)?.parse().ok()
}

pub(super) fn is_ready(node: &Node) -> bool {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

/// The kubelet mounts a pod's volumes before it creates the pod sandbox, which a condition reports.
pub(super) fn has_mounted_its_volumes(pod: &Pod) -> bool {
    let status = pod.status.as_ref();
    let mut conditions = status.into_iter().flat_map(|status| status.conditions.iter().flatten());
    // After its node has rebooted, a pod keeps the phase Running while its volumes are mounted again.
    match conditions.find(|condition| condition.type_ == "PodReadyToStartContainers") {
        Some(condition) => condition.status == "True",
        None => status.and_then(|it| it.phase.as_deref()).is_some_and(|it| it != "Pending"),
    }
}

pub(super) fn bound_volume(claim: &PersistentVolumeClaim) -> Option<&str> {
    claim.spec.as_ref()?.volume_name.as_deref().filter(|name| !name.is_empty())
}

/// external-attacher writes this annotation before it asks for an attach.
pub(super) fn attached_instance(attachment: &VolumeAttachment) -> Option<InstanceId> {
    attachment.annotations().get("csi.alpha.kubernetes.io/node-id")?.parse().ok()
}

/// The instance id at the end of a provider id such as `aws:///us-east-1a/i-0123abcd`.
pub(super) fn provider_instance(node: &Node) -> Option<InstanceId> {
    node.spec.as_ref()?.provider_id.as_ref()?.strip_prefix("aws://")?.rsplit('/').next()?.parse().ok()
}

pub(super) fn registration<'a>(csi_node: &'a CSINode, driver: &str) -> Option<&'a CSINodeDriver> {
    csi_node.spec.drivers.iter().find(|entry| entry.name == driver)
}

pub(super) fn driver_of(volume: &PersistentVolume) -> Option<&str> {
    let spec = volume.spec.as_ref()?;
    let in_tree = spec.aws_elastic_block_store.as_ref().map(|_| IN_TREE_DRIVER);
    spec.csi.as_ref().map(|csi| csi.driver.as_str()).or(in_tree)
}

/// In-tree volumes are named as `aws://us-east-1a/vol-0123abcd`.
pub(super) fn ebs_volume(volume: &PersistentVolume) -> Option<VolumeId> {
    let spec = volume.spec.as_ref()?;
    let in_tree = spec.aws_elastic_block_store.as_ref().and_then(|ebs| ebs.volume_id.rsplit('/').next());
    spec.csi.as_ref().map(|csi| csi.volume_handle.as_str()).or(in_tree)?.parse().ok()
}

/// The names of a pod's claims, those of its ephemeral volumes included.
pub(super) fn claims(pod: &Pod) -> Vec<String> {
    let volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
    volumes
        .filter_map(|volume| match &volume.persistent_volume_claim {
            Some(claim) => Some(claim.claim_name.clone()),
            None => volume.ephemeral.as_ref().map(|_| format!("{}-{}", pod.name_any(), volume.name)),
        })
        .collect()
}

/// Whether a pod has finished, and is kept only as a record. A pod that is being deleted does not count,
/// because a StatefulSet does not replace it until it is gone.
pub(super) fn has_ended(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    matches!(phase, Some("Succeeded" | "Failed")) && pod.metadata.deletion_timestamp.is_none()
}

/// The names of the claims that outlast a pod, each once. Those of its ephemeral volumes are made anew with it.
pub(super) fn lasting_claims(pod: &Pod) -> Vec<String> {
    let volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
    let names =
        volumes.filter_map(|volume| Some(volume.persistent_volume_claim.as_ref()?.claim_name.clone()));
    Vec::from_iter(std::collections::BTreeSet::from_iter(names))
}

pub(super) fn is_pod_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    pod.metadata.deletion_timestamp.is_none()
        && conditions.any(|it| it.type_ == "Ready" && it.status == "True")
}

pub(super) fn controller(pod: &Pod) -> Option<&OwnerReference> {
    pod.owner_references().iter().find(|owner| owner.controller == Some(true))
}

/// The namespace and the name of the claim that a PersistentVolume is, was or will be bound to.
pub(super) fn claim_of(volume: &PersistentVolume) -> Option<(&str, &str)> {
    let claim = volume.spec.as_ref()?.claim_ref.as_ref()?;
    claim.namespace.as_deref().zip(claim.name.as_deref())
}

pub(super) fn claim_reference(namespace: &str, name: &str, uid: Option<String>) -> ObjectReference {
    ObjectReference {
        api_version: Some("v1".to_owned()),
        kind: Some("PersistentVolumeClaim".to_owned()),
        namespace: Some(namespace.to_owned()),
        name: Some(name.to_owned()),
        uid,
        ..Default::default()
    }
}
