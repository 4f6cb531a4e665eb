//! Tells which EC2 instance a Node stands for. Nothing here does I/O.
//!
//! An instance that joins under a dead one's name inherits its Node, with the old provider id, so that id is
//! never enough by itself. The CSINode confirms it, but only while the node plugin runs, and a machine that
//! shuts down stops the plugin. So the plugin also leaves an annotation on the Node.

use k8s_openapi::api::{core::v1::Node, storage::v1::CSINode};
use kube::ResourceExt;

use super::objects::{provider_instance, registration};
use crate::model::{Error, InstanceId, Result};

/// Its value is the node plugin's instance id, a slash, and the system UUID that the kubelet then reported.
pub(super) const ANNOTATION: &str = "zonal.ebs.csi/machine";

pub(super) fn annotation_for(node: &Node, instance: &InstanceId) -> String {
    format!("{instance}/{}", system_uuid(node))
}

pub(super) fn instance_of(node: &Node, csi_node: Option<&CSINode>, driver: &str) -> Result<InstanceId> {
    let refusal = |why: String| Err(Error::precondition(why));
    let noted = node.annotations().get(ANNOTATION).and_then(|value| value.split_once('/'));
    if let Some((instance, _)) = noted.filter(|(_, uuid)| *uuid != system_uuid(node)) {
        return refusal(format!(
            "another machine has taken over the Node since the driver ran on {instance}; delete the Node, and \
             restart the kubelet if that machine is running"
        ));
    }
    let registered = csi_node.and_then(|it| registration(it, driver)).map(|entry| entry.node_id.as_str());
    let confirmed = registered.or(noted.map(|(instance, _)| instance)).and_then(|id| id.parse().ok());
    match (provider_instance(node), confirmed) {
        (Some(provided), Some(confirmed)) if provided != confirmed => refusal(format!(
            "its provider id names {provided}, but the driver there runs on {confirmed}; delete the Node, and \
             restart the kubelet if that machine is running"
        )),
        (_, Some(confirmed)) => Ok(confirmed),
        (Some(provided), None) => refusal(format!(
            "the driver has not registered there, so the machine may not be {provided}, which its provider id \
             names; if the machine is off, delete the Node"
        )),
        (None, None) => refusal("neither its provider id nor its CSINode names an EC2 instance".to_owned()),
    }
}

fn system_uuid(node: &Node) -> &str {
    node.status.as_ref().and_then(|status| status.node_info.as_ref()).map_or("", |info| &info.system_uuid)
}
