//! What growth reads and changes on Kubernetes. A step only raises the claim's request, so that quotas and the
//! resizer apply as they do to a person's.

pub(super) mod pages;
mod quotas;
mod wish;

use std::{collections::BTreeMap, net::SocketAddr};

use k8s_openapi::api::{
    core::v1::{PersistentVolume, PersistentVolumeClaim, Pod},
    storage::v1::{StorageClass, VolumeAttachment},
};
use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use serde_json::json;

use self::quotas::Quotas;
use super::{
    api::{call, list, visit},
    claim_finder::ClaimFinder,
    lookup, objects,
    replacement::MOVE,
};
use crate::{
    model::{GIB, Result, VolumeId},
    orchestrator::{
        claims::Claim,
        growth::{Candidate, Growing, Resizer, Wish},
    },
};

/// The chart gives the node plugin's pods this label, with the driver's name as its value.
const NODE_PLUGIN: &str = "zonal.ebs.csi/node-plugin";
const HEALTH_PORT: &str = "health";

/// What is needed of a PersistentVolume.
struct Bound {
    volume: VolumeId,
    claim_uid: Option<String>,
    is_moving: bool,
    nodes: Vec<String>,
}

impl ClaimFinder {
    /// Returns this driver's PersistentVolumes by name.
    async fn bound_volumes(&self) -> Result<BTreeMap<String, Bound>> {
        let mut bound = BTreeMap::new();
        let add = |volume: PersistentVolume| {
            let is_ours = objects::driver_of(&volume) == Some(&self.driver);
            let Some(id) = objects::ebs_volume(&volume).filter(|_| is_ours) else { return };
            let (name, is_moving) = (volume.name_any(), volume.labels().contains_key(MOVE));
            let claim_uid = volume.spec.and_then(|spec| spec.claim_ref?.uid);
            bound.insert(name, Bound { volume: id, claim_uid, is_moving, nodes: Vec::new() });
        };
        visit("list PersistentVolumes", Api::all(self.client.clone()), ListParams::default(), add).await?;
        let attach = |attachment: VolumeAttachment| {
            let volume = attachment.spec.source.persistent_volume_name.and_then(|name| bound.get_mut(&name));
            if let Some(volume) = volume.filter(|_| attachment.status.is_some_and(|status| status.attached)) {
                volume.nodes.push(attachment.spec.node_name);
            }
        };
        visit("list VolumeAttachments", Api::all(self.client.clone()), ListParams::default(), attach).await?;
        Ok(bound)
    }
}

impl Growing for ClaimFinder {
    const PAGE_BYTES: usize = 128 << 10;

    async fn candidates(&self) -> Result<Vec<Candidate>> {
        let mut bound = self.bound_volumes().await?;
        if bound.is_empty() {
            return Ok(Vec::new());
        }
        let named = |class: StorageClass| Some((class.name_any(), class));
        let classes =
            list("list StorageClasses", Api::all(self.client.clone()), ListParams::default(), named);
        let classes = BTreeMap::from_iter(classes.await?);
        let quotas = Quotas::read(&self.client).await;
        let candidate = |claim: PersistentVolumeClaim| {
            let name = objects::bound_volume(&claim)?;
            // Anybody can write a claim that names somebody else's PersistentVolume.
            bound.get(name).filter(|volume| volume.claim_uid == claim.metadata.uid)?;
            let Bound { volume, is_moving, nodes, .. } = bound.remove(name)?;
            let class = claim.spec.as_ref()?.storage_class_name.as_ref().and_then(|name| classes.get(name));
            let wish = wish::of(&claim, class);
            Some(Candidate {
                quota: matches!(wish, Wish::Grow(_)).then(|| quotas.for_claim(&claim)).flatten(),
                resize: lookup::resize(&claim),
                recorded_gib: lookup::capacity(&claim).and_then(|bytes| u32::try_from(bytes / GIB).ok()),
                version: claim.resource_version(),
                claim: Claim { namespace: claim.namespace()?, name: claim.name_any(), uid: claim.uid() },
                volume,
                nodes: Ok(nodes),
                wish,
                is_moving,
            })
        };
        list("list claims", Api::all(self.client.clone()), ListParams::default(), candidate).await
    }

    async fn node_plugins(&self, namespaces: &[String]) -> Result<BTreeMap<String, SocketAddr>> {
        let endpoint = |pod: Pod| {
            let status = pod.status.filter(|status| status.phase.as_deref() == Some("Running"))?;
            let spec = pod.spec?;
            let mut ports = spec.containers.iter().flat_map(|container| container.ports.iter().flatten());
            let port = ports.find(|port| port.name.as_deref() == Some(HEALTH_PORT))?.container_port;
            Some((spec.node_name?, SocketAddr::new(status.pod_ip?.parse().ok()?, port.try_into().ok()?)))
        };
        let mut endpoints = BTreeMap::new();
        for namespace in namespaces {
            let plugins = ListParams::default().labels(&format!("{NODE_PLUGIN}={}", self.driver));
            let pods = Api::namespaced(self.client.clone(), namespace);
            endpoints.extend(list("list the node plugin's pods", pods, plugins, endpoint).await?);
        }
        Ok(endpoints)
    }

    async fn request(&self, candidate: &Candidate, size_gib: u32, is_dry_run: bool) -> Result<Resizer> {
        let Claim { namespace, name, uid } = &candidate.claim;
        let patch = Patch::Merge(json!({
            "metadata": { "uid": uid, "resourceVersion": candidate.version },
            "spec": { "resources": { "requests": { "storage": format!("{size_gib}Gi") } } },
        }));
        let field_manager = Some("zonal-csi-steward".to_owned());
        let options = PatchParams { dry_run: is_dry_run, field_manager, ..Default::default() };
        let claims = Api::<PersistentVolumeClaim>::namespaced(self.client.clone(), namespace);
        call("raise the claim's request", claims.patch(name, &options, &patch)).await?;
        Ok(Resizer::Orchestrator)
    }

    async fn load_pages(&self) -> Result<BTreeMap<usize, String>> {
        pages::load(&self.client, &self.home, &self.driver).await
    }

    async fn store_page(&self, number: usize, text: String) -> Result<()> {
        pages::store(&self.client, &self.home, &self.driver, number, text).await
    }
}
