//! What `explain` and `volumes` read from Kubernetes. Nothing here writes.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::{
        core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Pod},
        storage::v1::{CSINode, VolumeAttachment},
    },
    apimachinery::pkg::api::resource::Quantity,
};
use kube::{Api, Client, ResourceExt, api::ListParams};

use super::{
    api::{call, list},
    objects,
};
use crate::{
    model::{Error, Result, quoted, topology::ZONE_KEY},
    orchestrator::usage::{self, ClaimName, Registration, Resize, Transfer, Usage, Workload},
};

/// Every PersistentVolume that stands for an EBS volume, whatever its driver.
pub async fn registrations(client: &Client) -> Result<Vec<Registration>> {
    let registration = |volume: PersistentVolume| {
        let is_released = matches!(volume.status.as_ref()?.phase.as_deref(), Some("Released" | "Failed"));
        let claim = volume.spec.as_ref()?.claim_ref.clone().filter(|_| !is_released);
        let claim =
            claim.and_then(|it| Some(ClaimName::Kubernetes { namespace: it.namespace?, name: it.name? }));
        Some(Registration { volume: objects::ebs_volume(&volume)?, claim, is_released })
    };
    list("list PersistentVolumes", Api::all(client.clone()), ListParams::default(), registration).await
}

pub async fn usage(client: &Client, namespace: &str, name: &str) -> Result<Usage> {
    let claims = Api::<PersistentVolumeClaim>::namespaced(client.clone(), namespace);
    let claim = call("get the claim", claims.get_opt(name)).await?.ok_or_else(|| {
        Error::not_found(format!("there is no claim {namespace}/{name}; see kubectl get pvc -n {namespace}"))
    })?;
    let pods = Api::namespaced(client.clone(), namespace);
    let mut usage = Usage {
        claim: ClaimName::Kubernetes { namespace: namespace.to_owned(), name: name.to_owned() },
        volume: None,
        workloads: list("list pods", pods, ListParams::default(), |pod| workload(&pod, name)).await?,
        nodes: Vec::new(),
        transfers: Vec::new(),
        resize: resize(&claim),
        lacks_controller: false,
    };
    let Some(bound) = claim.spec.and_then(|spec| spec.volume_name).filter(|name| !name.is_empty()) else {
        return Ok(usage);
    };
    let volumes = Api::<PersistentVolume>::all(client.clone());
    let volume = call("get the claim's PersistentVolume", volumes.get(&bound)).await?;
    let driver = objects::driver_of(&volume).unwrap_or_default();
    usage.volume = Some(objects::ebs_volume(&volume).ok_or_else(|| {
        Error::invalid(format!("{namespace}/{name} is not on EBS: its driver is {}", quoted(driver)))
    })?);

    let of_driver = |it: VolumeAttachment| (it.spec.attacher == driver).then_some(it);
    let attachments =
        list("list VolumeAttachments", Api::all(client.clone()), ListParams::default(), of_driver);
    let (own, others): (Vec<_>, Vec<_>) = (attachments.await?.into_iter())
        .partition(|attachment| attachment.spec.source.persistent_volume_name.as_ref() == Some(&bound));
    usage.transfers = own.into_iter().filter_map(transfer).collect();
    usage.nodes = nodes(client, driver, &others).await?;
    Ok(usage)
}

async fn nodes(client: &Client, driver: &str, others: &[VolumeAttachment]) -> Result<Vec<usage::Node>> {
    let entry = |node: CSINode| Some((node.name_any(), objects::registration(&node, driver)?.clone()));
    let registered = list("list CSINodes", Api::all(client.clone()), ListParams::default(), entry).await?;
    let registered: BTreeMap<_, _> = registered.into_iter().collect();
    let describe = |node: Node| {
        let name = node.name_any();
        let registration = registered.get(&name)?;
        let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
        Some(usage::Node {
            instance: registration.node_id.parse().ok(),
            zone: node.labels().get(ZONE_KEY).and_then(|zone| zone.parse().ok()),
            is_ready: conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True"),
            is_cordoned: node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true)),
            other_volumes: others.iter().filter(|attachment| attachment.spec.node_name == name).count(),
            limit: registration.allocatable.as_ref().and_then(|it| usize::try_from(it.count?).ok()),
            id: name.clone(),
            name,
        })
    };
    list("list Nodes", Api::all(client.clone()), ListParams::default(), describe).await
}

fn workload(pod: &Pod, claim: &str) -> Option<Workload> {
    let status = pod.status.as_ref();
    // The kubelet mounts a pod's volumes before it creates the pod sandbox, which this condition reports.
    let mut conditions = status.into_iter().flat_map(|status| status.conditions.iter().flatten());
    let has_sandbox = conditions.any(|it| it.type_ == "PodReadyToStartContainers" && it.status == "True");
    (!objects::has_ended(pod) && objects::claims(pod).iter().any(|name| name == claim)).then(|| Workload {
        name: format!("pod {}", pod.name_any()),
        node: pod.spec.as_ref().and_then(|spec| spec.node_name.clone()),
        has_started: has_sandbox
            || status.and_then(|it| it.phase.as_deref()).is_some_and(|it| it != "Pending"),
    })
}

fn transfer(attachment: VolumeAttachment) -> Option<Transfer> {
    let (metadata, status) = (attachment.metadata, attachment.status.unwrap_or_default());
    let is_detach = metadata.deletion_timestamp.is_some();
    (is_detach || !status.attached).then(|| Transfer {
        node: attachment.spec.node_name,
        is_detach,
        since: metadata.deletion_timestamp.or(metadata.creation_timestamp).map(|time| time.0),
        error: if is_detach { status.detach_error } else { status.attach_error }.and_then(|it| it.message),
    })
}

fn resize(claim: &PersistentVolumeClaim) -> Option<Resize> {
    let wanted = bytes(claim.spec.as_ref()?.resources.as_ref()?.requests.as_ref()?.get("storage")?)?;
    let status = claim.status.as_ref()?;
    let failure =
        status.conditions.iter().flatten().find(|condition| condition.type_.ends_with("ResizeError"));
    (wanted > bytes(status.capacity.as_ref()?.get("storage")?)?)
        .then(|| Resize { bytes: wanted, error: failure.and_then(|condition| condition.message.clone()) })
}

/// The API server writes a quantity as a whole number and a suffix.
fn bytes(quantity: &Quantity) -> Option<u64> {
    let text = quantity.0.as_str();
    let (digits, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let number: u64 = digits.parse().ok()?;
    let power = |suffixes: [&str; 7]| u32::try_from(suffixes.iter().position(|it| *it == suffix)?).ok();
    if let Some(power) = power(["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
        number.checked_mul(1024_u64.pow(power))
    } else if let Some(power) = power(["", "k", "M", "G", "T", "P", "E"]) {
        number.checked_mul(1000_u64.pow(power))
    } else if suffix == "m" {
        Some(number.div_ceil(1000))
    } else {
        number.checked_mul(10_u64.checked_pow(suffix.strip_prefix(['e', 'E'])?.parse().ok()?)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_read_in_every_form_that_the_api_server_writes() {
        let read = |text: &str| bytes(&Quantity(text.to_owned()));
        assert_eq!(read("3Gi"), Some(3 << 30));
        assert_eq!(read("5G"), Some(5_000_000_000));
        assert_eq!(read("4096"), Some(4096));
        assert_eq!(read("12e9"), Some(12_000_000_000));
        assert_eq!(read("1181116006400m"), Some(1_181_116_007));
        assert_eq!([read(""), read("Gi"), read("99999Ei"), read("1e99")], [None; 4]);
    }
}
