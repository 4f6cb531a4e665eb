//! What fencing reads and changes when a Node has been deleted: its VolumeAttachments, and a placeholder Node.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::{
    core::v1::{Node, NodeSpec},
    storage::v1::VolumeAttachment,
};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, ObjectMeta, PostParams, Preconditions},
    core::PartialObjectMeta,
};

use super::{
    api::{call, list},
    events::Notice,
    fencing::{FENCED_LABEL, Fencing},
    objects,
};
use crate::model::{InstanceId, Kind, Result};

const PLACEHOLDER_LABEL: &str = "zonal.ebs.csi/placeholder";
/// The first thing that a kubelet does with a Node that it finds under its name is to add this label.
const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";

/// A VolumeAttachment.
#[derive(Clone, Debug)]
pub struct Attachment {
    pub name: String,
    pub uid: String,
    pub version: String,
    pub instance: InstanceId,
}

impl Fencing {
    /// Returns the names that have no Node, each with the VolumeAttachments there that Kubernetes has not
    /// begun to detach. A name that has only a placeholder is among them, even if it has no such attachment.
    pub(crate) async fn deleted_nodes(&self) -> Result<BTreeMap<String, Vec<Attachment>>> {
        let (mut deleted, mut present) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
        let name =
            |node: PartialObjectMeta<Node>| Some((node.name_any(), self.is_placeholder(&node.metadata)));
        let nodes = list("list the Nodes", Api::all(self.client.clone()), ListParams::default(), name);
        for (name, is_placeholder) in nodes.await? {
            if is_placeholder {
                deleted.insert(name, Vec::new());
            } else {
                present.insert(name);
            }
        }
        let orphaned = |it: VolumeAttachment| {
            let is_orphaned = it.spec.attacher == self.driver
                && it.metadata.deletion_timestamp.is_none()
                && !present.contains(&it.spec.node_name);
            let instance = objects::attached_instance(&it).filter(|_| is_orphaned)?;
            let (name, uid, version) = (it.name_any(), it.uid()?, it.resource_version()?);
            Some((it.spec.node_name, Attachment { name, uid, version, instance }))
        };
        let api = Api::all(self.client.clone());
        for (node, attachment) in list("list VolumeAttachments", api, ListParams::default(), orphaned).await?
        {
            deleted.entry(node).or_default().push(attachment);
        }
        Ok(deleted)
    }

    /// Creates a fenced Node that reports no mounted volume. Fails as aborted if the name is taken.
    pub(crate) async fn create_placeholder(&self, name: &str) -> Result<()> {
        let labels = [FENCED_LABEL, PLACEHOLDER_LABEL].map(|key| (key.to_owned(), self.driver.clone()));
        let node = Node {
            metadata: ObjectMeta {
                name: Some(name.to_owned()),
                labels: Some(labels.into()),
                ..Default::default()
            },
            spec: Some(NodeSpec { taints: Some(vec![self.our_taint()]), ..Default::default() }),
            status: None,
        };
        call("create a placeholder Node", self.nodes().create(&PostParams::default(), &node)).await.map(drop)
    }

    /// Deletes the Node if it is a placeholder of ours. Fails as aborted if it changes meanwhile.
    pub(crate) async fn remove_placeholder(&self, name: &str) -> Result<()> {
        let found = call("get the Node", self.nodes().get_opt(name)).await?;
        let Some(node) = found.filter(|node| self.is_placeholder(&node.metadata)) else { return Ok(()) };
        let unchanged = Preconditions { uid: node.uid(), resource_version: node.resource_version() };
        let options = DeleteParams::background().preconditions(unchanged);
        match call("delete the placeholder Node", self.nodes().delete(name, &options)).await {
            Err(error) if error.kind != Kind::NotFound => Err(error),
            _ => Ok(()),
        }
    }

    /// Deletes a VolumeAttachment unless it has changed since it was read, and returns whether it did. Its
    /// finalizer stays, so external-attacher still detaches the volume.
    pub(crate) async fn delete_attachment(&self, attachment: &Attachment) -> Result<bool> {
        let Attachment { name, uid, version, .. } = attachment.clone();
        let unchanged = Preconditions { uid: Some(uid), resource_version: Some(version) };
        let options = DeleteParams::background().preconditions(unchanged);
        let api = Api::<VolumeAttachment>::all(self.client.clone());
        match call(&format!("delete VolumeAttachment {name}"), api.delete(&name, &options)).await {
            Ok(_) => Ok(true),
            Err(error) if matches!(error.kind, Kind::NotFound | Kind::Aborted) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// The Event has the node's name as its uid, as a kubelet's Events do.
    pub(crate) async fn report_deleted(&self, name: &str, notice: Notice) {
        self.report_on(name, name, notice).await;
    }

    /// One that a kubelet has adopted is an ordinary fenced Node.
    fn is_placeholder(&self, node: &ObjectMeta) -> bool {
        node.labels.as_ref().is_some_and(|labels| {
            labels.get(PLACEHOLDER_LABEL) == Some(&self.driver) && !labels.contains_key(HOSTNAME_LABEL)
        })
    }
}
