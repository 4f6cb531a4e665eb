//! What `explain` and `volumes` read from Kubernetes. Nothing here writes.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::{
        core::v1::{PersistentVolume, PersistentVolumeClaim, Pod},
        storage::v1::{CSINode, VolumeAttachment},
    },
    apimachinery::pkg::api::resource::Quantity,
};
use kube::{Api, Client, ResourceExt, api::ListParams};

use super::{
    api::{call, list},
    objects,
    survey::Survey,
};
use crate::{
    model::{Error, Kind, Result, quoted},
    orchestrator::{
        inspection::{ClaimFacts, Hold},
        usage::{self, ClaimName, Registration, Resize, Transfer, Usage, Workload},
    },
};

const PROVISIONER: &str = "volume.kubernetes.io/storage-provisioner";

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
    Ok(Survey::new(client.clone()).usage(namespace, name).await?.0.usage)
}

impl Survey {
    /// Returns the facts that cannot be done without, and the claim that they are about.
    pub(super) async fn usage(
        &self,
        namespace: &str,
        name: &str,
    ) -> Result<(ClaimFacts, PersistentVolumeClaim)> {
        let claim = self.get_claim(namespace, name).await?.ok_or_else(|| {
            Error::not_found(format!(
                "there is no claim {namespace}/{name}; see kubectl get pvc -n {namespace}"
            ))
        })?;
        let mut facts = ClaimFacts::from(Usage {
            claim: ClaimName::Kubernetes { namespace: namespace.to_owned(), name: name.to_owned() },
            volume: None,
            workloads: self.pods(namespace).await?.iter().filter_map(|pod| workload(pod, name)).collect(),
            nodes: Vec::new(),
            transfers: Vec::new(),
            resize: resize(&claim),
            lacks_controller: false,
        });
        let Some(bound) = objects::bound_volume(&claim) else {
            facts.driver = claim.annotations().get(PROVISIONER).cloned();
            return Ok((facts, claim));
        };
        let volumes = Api::<PersistentVolume>::all(self.client.clone());
        let volume = call("get the claim's PersistentVolume", volumes.get(bound)).await;
        let volume = volume.map_err(|error| match error.kind {
            Kind::NotFound => error.with_kind(Kind::FailedPrecondition),
            _ => error,
        })?;
        let driver = objects::driver_of(&volume).unwrap_or_default();
        facts.usage.volume = Some(objects::ebs_volume(&volume).ok_or_else(|| {
            Error::invalid(format!("{namespace}/{name} is not on EBS: its driver is {}", quoted(driver)))
        })?);

        let attachments = self.attachments().await?.iter().filter(|it| it.spec.attacher == driver);
        let (own, others): (Vec<_>, Vec<_>) =
            attachments.partition(|it| it.spec.source.persistent_volume_name.as_deref() == Some(bound));
        facts.usage.nodes = self.nodes_of(driver, &others).await?;
        facts.usage.transfers = own.iter().filter_map(|it| transfer((*it).clone())).collect();
        facts.holds = own.into_iter().filter_map(|it| hold(it, &facts.usage)).collect();
        facts.driver = Some(driver.to_owned());
        facts.bytes = capacity(&claim);
        Ok((facts, claim))
    }

    async fn nodes_of(&self, driver: &str, others: &[&VolumeAttachment]) -> Result<Vec<usage::Node>> {
        let mut counts = BTreeMap::<&str, usize>::new();
        others.iter().for_each(|attachment| *counts.entry(&attachment.spec.node_name).or_default() += 1);
        let nodes = self.nodes().await?;
        let describe = |csi_node: &CSINode| {
            let name = csi_node.name_any();
            let (node, registration) = (nodes.get(&name)?, objects::registration(csi_node, driver)?);
            Some(usage::Node {
                instance: registration.node_id.parse().ok(),
                zone: objects::zone(node),
                is_ready: objects::is_ready(node),
                is_cordoned: node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true)),
                other_volumes: counts.get(name.as_str()).copied().unwrap_or_default(),
                limit: registration.allocatable.as_ref().and_then(|it| usize::try_from(it.count?).ok()),
                id: name.clone(),
                name,
            })
        };
        Ok(self.csi_nodes().await?.iter().filter_map(describe).collect())
    }
}

fn workload(pod: &Pod, claim: &str) -> Option<Workload> {
    objects::claims(pod).iter().any(|name| name == claim).then(|| Workload {
        name: format!("pod {}", pod.name_any()),
        node: pod.spec.as_ref().and_then(|spec| spec.node_name.clone()),
        has_started: objects::has_mounted_its_volumes(pod),
    })
}

fn hold(attachment: &VolumeAttachment, usage: &Usage) -> Option<Hold> {
    let node = &attachment.spec.node_name;
    let registered = || usage.nodes.iter().find(|known| known.name == *node)?.instance.clone();
    (attachment.status.as_ref()?.attached && attachment.metadata.deletion_timestamp.is_none()).then(|| Hold {
        id: attachment.name_any(),
        node: node.clone(),
        instance: objects::attached_instance(attachment).or_else(registered),
        since: attachment.creation_timestamp().map(|time| time.0),
    })
}

pub(super) fn capacity(claim: &PersistentVolumeClaim) -> Option<u64> {
    bytes(claim.status.as_ref()?.capacity.as_ref()?.get("storage")?)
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

pub(super) fn resize(claim: &PersistentVolumeClaim) -> Option<Resize> {
    let wanted = bytes(claim.spec.as_ref()?.resources.as_ref()?.requests.as_ref()?.get("storage")?)?;
    let status = claim.status.as_ref()?;
    let failure =
        status.conditions.iter().flatten().find(|condition| condition.type_.ends_with("ResizeError"));
    (wanted > capacity(claim)?)
        .then(|| Resize { bytes: wanted, error: failure.and_then(|condition| condition.message.clone()) })
}

/// The API server writes a quantity as a whole number and a suffix.
pub(super) fn bytes(quantity: &Quantity) -> Option<u64> {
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
