//! The Node object of the machine that the plugin runs on.

use futures::{Stream, StreamExt};
use k8s_openapi::api::{
    core::v1::Node,
    storage::v1::{CSINode, VolumeAttachment},
};
use kube::{
    Api, Client,
    api::{ListParams, Patch, PatchParams},
    runtime::{WatchStreamExt, watcher},
};

use super::{
    api::{call, list},
    machine,
    objects::taints,
};
use crate::model::{Error, InstanceId, Result, Zone, quoted, topology::ZONE_KEY};

/// The taints that kubectl, the cluster autoscaler and Karpenter put on a node that they are draining.
const DRAIN_TAINTS: [&str; 4] = [
    "node.kubernetes.io/unschedulable",
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/disrupted",
    "karpenter.sh/disruption",
];

/// What a cloud controller has written on the Node.
#[derive(Clone, Debug, Default)]
pub struct Description {
    pub instance_id: Option<InstanceId>,
    pub instance_type: Option<String>,
    pub zone: Option<Zone>,
    pub is_hyperpod: bool,
}

#[derive(Clone)]
pub struct OwnNode {
    client: Client,
    name: String,
}

impl OwnNode {
    pub fn new(client: Client, name: String) -> Self {
        Self { client, name }
    }

    pub async fn describe(&self) -> Result<Description> {
        let missing =
            || Error::unavailable(format!("there is no Node {}; check CSI_NODE_NAME", quoted(&self.name)));
        let node = self.get().await?.ok_or_else(missing)?;
        let labels = node.metadata.labels.unwrap_or_default();
        // aws:///us-east-1a/i-0123abcd
        let provider_id = node.spec.and_then(|spec| spec.provider_id).unwrap_or_default();
        let mut parts = provider_id.rsplit('/');
        let (id, zone) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        Ok(Description {
            instance_id: id.parse().ok(),
            instance_type: labels.get("node.kubernetes.io/instance-type").cloned(),
            zone: labels.get(ZONE_KEY).map_or(zone, String::as_str).parse().ok(),
            is_hyperpod: id.starts_with("hyperpod-"),
        })
    }

    /// A Node that has been deleted counts as draining.
    pub async fn is_draining(&self) -> Result<bool> {
        Ok(self.get().await?.is_none_or(|node| {
            node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true))
                || taints(&node).iter().any(|taint| DRAIN_TAINTS.contains(&taint.key.as_str()))
        }))
    }

    /// Yields whenever a watch shows the Node with the taint. The watch resumes after the API server
    /// restarts.
    pub fn sightings_of_taint(&self, key: String) -> impl Stream<Item = ()> + use<> {
        let only_this = watcher::Config::default().fields(&format!("metadata.name={}", self.name));
        let nodes = watcher(self.api::<Node>(), only_this).default_backoff().applied_objects();
        nodes.filter_map(move |seen| {
            // The outer error says only "client error (Connect)".
            let node = seen.map_err(anyhow::Error::from);
            let node = node
                .inspect_err(|error| tracing::warn!(cause = %error.root_cause(), "cannot watch this Node"))
                .ok();
            std::future::ready(
                node.filter(|node| taints(node).iter().any(|taint| taint.key == key)).map(drop),
            )
        })
    }

    pub async fn remove_taint(&self, key: &str) -> Result<()> {
        let Some(node) = self.get().await? else { return Ok(()) };
        let (removed, kept): (Vec<_>, Vec<_>) = taints(&node).iter().partition(|taint| taint.key == key);
        if removed.is_empty() {
            return Ok(());
        }
        // The version makes this fail rather than undo someone else's change to the list.
        let patch = Patch::Merge(serde_json::json!({
            "metadata": { "resourceVersion": node.metadata.resource_version },
            "spec": { "taints": kept },
        }));
        call("patch this Node", self.api::<Node>().patch(&self.name, &PatchParams::default(), &patch))
            .await?;
        tracing::info!(taint = key, "removed the start-up taint");
        Ok(())
    }

    /// Notes on the Node which instance it stands for, unless it says so already.
    pub(crate) async fn note_instance(&self, instance: &InstanceId, is_first_hand: bool) -> Result<()> {
        let node = self.get().await?;
        let Some(value) = node.and_then(|node| machine::new_annotation(&node, instance, is_first_hand))
        else {
            return Ok(());
        };
        let patch = Patch::Merge(
            serde_json::json!({ "metadata": { "annotations": { machine::ANNOTATION: value } } }),
        );
        call("annotate this Node", self.api::<Node>().patch(&self.name, &PatchParams::default(), &patch))
            .await?;
        Ok(())
    }

    /// Whether the kubelet has registered `driver`, and with an attachment limit if `with_limit`.
    pub async fn has_registered(&self, driver: &str, with_limit: bool) -> Result<bool> {
        let csi_node = call("get this CSINode", self.api::<CSINode>().get_opt(&self.name)).await?;
        let mut drivers = csi_node.into_iter().flat_map(|csi_node| csi_node.spec.drivers);
        Ok(drivers.find(|entry| entry.name == driver).is_some_and(|entry| {
            !with_limit || entry.allocatable.is_some_and(|allocatable| allocatable.count.is_some())
        }))
    }

    /// How many VolumeAttachments of the given drivers name this node.
    pub async fn attachments(&self, drivers: &[&str]) -> Result<usize> {
        // The API cannot select by node. Pages keep a large cluster's list out of memory.
        let is_ours = |attachment: VolumeAttachment| {
            (attachment.spec.node_name == self.name && drivers.contains(&&*attachment.spec.attacher))
                .then_some(())
        };
        Ok(list("list VolumeAttachments", self.api(), ListParams::default(), is_ours).await?.len())
    }

    async fn get(&self) -> Result<Option<Node>> {
        call("get this Node", self.api::<Node>().get_opt(&self.name)).await
    }

    fn api<K: kube::Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }
}
