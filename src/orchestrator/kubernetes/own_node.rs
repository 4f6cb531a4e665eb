//! The Node object of the machine that the plugin runs on.

use std::time::Duration;

use futures::{Stream, StreamExt};
use k8s_openapi::api::{
    core::v1::{Node, Taint},
    storage::v1::{CSINode, VolumeAttachment},
};
use kube::{
    Api, Client,
    api::{ListParams, Patch, PatchParams},
    runtime::{WatchStreamExt, watcher},
};

use crate::model::{Error, InstanceId, Result, Zone, quoted, topology::ZONE_KEY};

const TIMEOUT: Duration = Duration::from_secs(5);

/// What kubectl, the cluster autoscaler and Karpenter put on a node that they are emptying.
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

    /// Yields whenever the Node is seen with the taint. It outlasts the API server's restarts.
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
        let (api, mut page, mut count) =
            (self.api::<VolumeAttachment>(), ListParams::default().limit(500), 0);
        loop {
            let list = call("list VolumeAttachments", api.list(&page)).await?;
            let specs = list.items.iter().map(|attachment| &attachment.spec);
            count += specs
                .filter(|spec| spec.node_name == self.name && drivers.contains(&&*spec.attacher))
                .count();
            page.continue_token = list.metadata.continue_.filter(|token| !token.is_empty());
            if page.continue_token.is_none() {
                return Ok(count);
            }
        }
    }

    async fn get(&self) -> Result<Option<Node>> {
        call("get this Node", self.api::<Node>().get_opt(&self.name)).await
    }

    fn api<K: kube::Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }
}

fn taints(node: &Node) -> &[Taint] {
    node.spec.as_ref().and_then(|spec| spec.taints.as_deref()).unwrap_or_default()
}

async fn call<T>(doing: &str, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    let cause = match tokio::time::timeout(TIMEOUT, request).await {
        Ok(Ok(answer)) => return Ok(answer),
        Ok(Err(kube::Error::Api(status))) => status.message,
        Ok(Err(error)) => error.to_string(),
        Err(_) => "the API server does not answer".to_owned(),
    };
    Err(Error::unavailable(format!("cannot {doing}: {cause}")))
}
