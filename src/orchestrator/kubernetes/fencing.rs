//! What fencing reads and changes: Nodes, their heartbeats, and the pods there that use our volumes.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1 as core,
    storage::v1::{CSINode, VolumeAttachment},
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams, Preconditions},
};
use serde_json::json;

use super::{
    api::{call, list},
    events::{Events, Notice},
    machine, objects,
};
use crate::model::{InstanceId, Kind, Result};

/// Tells Kubernetes to detach a node's volumes without waiting for its kubelet to unmount them.
pub const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
/// Set and removed together with the taint, because Nodes cannot be selected by taint.
pub(super) const FENCED_LABEL: &str = "zonal.ebs.csi/fenced";
const NODE_LEASE_NAMESPACE: &str = "kube-node-lease";
const KUBELET_LEASE_SECONDS: i32 = 40;

/// A kubelet's Lease.
#[derive(Clone, Debug, PartialEq)]
pub struct Heartbeat {
    /// By the node's own clock.
    pub renewed: Timestamp,
    /// The Lease's duration. The kubelet renews the Lease four times in this period.
    pub duration: Duration,
}

/// Who has put the out-of-service taint on a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Taint {
    None,
    Ours,
    Foreign,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub name: String,
    pub uid: String,
    /// The resource version. A write that carries it fails if the Node has changed since.
    pub version: String,
    /// The node's EC2 instance, or an error that says why it cannot be identified for certain.
    pub instance: Result<InstanceId>,
    pub boot_id: String,
    pub heartbeat: Option<Heartbeat>,
    pub taint: Taint,
    /// Whether Kubernetes counts a volume of ours as attached to it.
    pub has_volumes: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub version: String,
}

#[derive(Clone)]
pub struct Fencing {
    pub(super) client: Client,
    events: Events,
    pub(super) driver: String,
}

impl Fencing {
    pub fn new(client: Client, events: Events, driver: String) -> Self {
        Self { client, events, driver }
    }

    pub async fn heartbeats(&self) -> Result<BTreeMap<String, Heartbeat>> {
        let entry = |lease: Lease| Some((lease.name_any(), heartbeat(lease)?));
        Ok(list("list the nodes' Leases", self.leases(), ListParams::default(), entry)
            .await?
            .into_iter()
            .collect())
    }

    pub async fn fenced_nodes(&self) -> Result<Vec<String>> {
        let fenced = ListParams::default().labels(&format!("{FENCED_LABEL}={}", self.driver));
        list("list the fenced Nodes", self.nodes(), fenced, |node| node.metadata.name).await
    }

    /// Reads a Node. Its Lease is read last, so that the heartbeat is no older than the other fields.
    pub async fn node(&self, name: &str) -> Result<Option<Node>> {
        let Some(node) = call("get the Node", self.nodes().get_opt(name)).await? else { return Ok(None) };
        let csi_node =
            call("get the CSINode", Api::<CSINode>::all(self.client.clone()).get_opt(name)).await?;
        let lease = call("get the node's Lease", self.leases().get_opt(name)).await?;
        let status = node.status.as_ref();
        let ours = format!("kubernetes.io/csi/{}^", self.driver);
        let mut attached = status.into_iter().flat_map(|status| status.volumes_attached.iter().flatten());
        let taints = objects::taints(&node);
        Ok(Some(Node {
            name: name.to_owned(),
            uid: node.uid().unwrap_or_default(),
            version: node.resource_version().unwrap_or_default(),
            instance: machine::instance_of(&node, csi_node.as_ref(), &self.driver),
            boot_id: status.and_then(|s| s.node_info.as_ref()).map(|i| i.boot_id.clone()).unwrap_or_default(),
            heartbeat: lease.and_then(heartbeat),
            taint: match taints.iter().any(|taint| taint.key == OUT_OF_SERVICE) {
                true if taints.iter().any(|taint| self.is_ours(taint)) => Taint::Ours,
                true => Taint::Foreign,
                false => Taint::None,
            },
            has_volumes: attached.any(|volume| volume.name.starts_with(&ours)),
        }))
    }

    /// The pods on `node` that use a volume of ours and could run elsewhere.
    pub async fn pods(&self, node: &str) -> Result<Vec<Pod>> {
        let there = ListParams::default().fields(&format!("spec.nodeName={node}"));
        let has_claims = |pod: core::Pod| {
            let is_of_daemon_set = pod.owner_references().iter().any(|owner| owner.kind == "DaemonSet");
            // Such a pod is already force-deleted. Only a finalizer keeps it listed, and that is for the
            // finalizer's owner to remove.
            let is_deleted = pod.metadata.deletion_grace_period_seconds == Some(0);
            (!is_of_daemon_set
                && !is_deleted
                && !objects::has_ended(&pod)
                && !objects::claims(&pod).is_empty())
            .then_some(pod)
        };
        let mut pods = Vec::new();
        for pod in list("list the node's pods", Api::all(self.client.clone()), there, has_claims).await? {
            if self.uses_our_volume(&pod).await? {
                pods.push(Pod {
                    namespace: pod.namespace().unwrap_or_default(),
                    name: pod.name_any(),
                    uid: pod.uid().unwrap_or_default(),
                    version: pod.resource_version().unwrap_or_default(),
                });
            }
        }
        Ok(pods)
    }

    async fn uses_our_volume(&self, pod: &core::Pod) -> Result<bool> {
        let namespace = pod.namespace().unwrap_or_default();
        let claims = Api::<core::PersistentVolumeClaim>::namespaced(self.client.clone(), &namespace);
        let volumes = Api::<core::PersistentVolume>::all(self.client.clone());
        for name in objects::claims(pod) {
            let claim = call("get a pod's claim", claims.get_opt(&name)).await?;
            if let Some(bound) = claim.and_then(|claim| claim.spec?.volume_name).filter(|n| !n.is_empty())
                && let Some(volume) = call("get a claim's volume", volumes.get_opt(&bound)).await?
                && objects::driver_of(&volume) == Some(&self.driver)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Counts this driver's VolumeAttachments on `node`. Kubernetes deletes one only after its volume is
    /// detached.
    pub async fn attachments(&self, node: &str) -> Result<usize> {
        let ours = |attachment: VolumeAttachment| {
            (attachment.spec.node_name == node && attachment.spec.attacher == self.driver).then_some(())
        };
        let api = Api::all(self.client.clone());
        Ok(list("list VolumeAttachments", api, ListParams::default(), ours).await?.len())
    }

    /// Adds or removes our taint, and no other. Fails as aborted if the Node has changed since it was read.
    pub async fn set_fenced(&self, node: &Node, is_fenced: bool) -> Result<()> {
        let current = call("get the Node", self.nodes().get(&node.name)).await?;
        let mut taints = objects::taints(&current).to_vec();
        taints.retain(|taint| !self.is_ours(taint));
        taints.extend(is_fenced.then(|| self.our_taint()));
        let labels = json!({ FENCED_LABEL: is_fenced.then_some(&self.driver) });
        let patch = Patch::Merge(json!({
            "metadata": { "resourceVersion": node.version, "labels": labels },
            "spec": { "taints": taints },
        }));
        call("patch the Node", self.nodes().patch(&node.name, &PatchParams::default(), &patch))
            .await
            .map(drop)
    }

    /// Deletes a pod without waiting for its kubelet. Fails as aborted if the pod has changed since it was
    /// read, as it does when a kubelet starts it, or if another pod has its name by now.
    pub async fn force_delete(&self, pod: &Pod) -> Result<()> {
        let unchanged =
            Preconditions { uid: Some(pod.uid.clone()), resource_version: Some(pod.version.clone()) };
        let options = DeleteParams::background().grace_period(0).preconditions(unchanged);
        let api = Api::<core::Pod>::namespaced(self.client.clone(), &pod.namespace);
        let doing = format!("delete pod {}/{}", pod.namespace, pod.name);
        match call(&doing, api.delete(&pod.name, &options)).await {
            Err(error) if error.kind != Kind::NotFound => Err(error),
            _ => Ok(()),
        }
    }

    pub async fn report(&self, node: &Node, notice: Notice) {
        self.report_on(&node.name, &node.uid, notice).await;
    }

    pub(super) async fn report_on(&self, name: &str, uid: &str, notice: Notice) {
        let object = core::ObjectReference {
            api_version: Some(core::Node::api_version(&()).into_owned()),
            kind: Some(core::Node::kind(&()).into_owned()),
            name: Some(name.to_owned()),
            uid: Some(uid.to_owned()),
            ..Default::default()
        };
        self.events.publish(&object, notice).await;
    }

    /// Kubernetes ignores this taint's value, so we put the driver's name there to recognise our own.
    pub(super) fn our_taint(&self) -> core::Taint {
        core::Taint {
            key: OUT_OF_SERVICE.to_owned(),
            value: Some(self.driver.clone()),
            effect: "NoExecute".to_owned(),
            time_added: Some(Timestamp::now().into()),
        }
    }

    fn is_ours(&self, taint: &core::Taint) -> bool {
        taint.key == OUT_OF_SERVICE && taint.value.as_ref() == Some(&self.driver)
    }

    pub(super) fn nodes(&self) -> Api<core::Node> {
        Api::all(self.client.clone())
    }

    fn leases(&self) -> Api<Lease> {
        Api::namespaced(self.client.clone(), NODE_LEASE_NAMESPACE)
    }
}

fn heartbeat(lease: Lease) -> Option<Heartbeat> {
    let spec = lease.spec?;
    let seconds = spec.lease_duration_seconds.unwrap_or(KUBELET_LEASE_SECONDS).unsigned_abs();
    Some(Heartbeat { renewed: spec.renew_time?.0, duration: Duration::from_secs(seconds.into()) })
}
