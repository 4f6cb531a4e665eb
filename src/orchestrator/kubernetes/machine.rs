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

/// Returns the value that the annotation should be changed to, if any. An id that is not `is_first_hand` only
/// repeats the provider id, so it must not erase the sign that another machine has taken the Node over.
pub(super) fn new_annotation(node: &Node, instance: &InstanceId, is_first_hand: bool) -> Option<String> {
    let is_kept = noted(node)
        .is_some_and(|(id, uuid)| id == instance.as_str() && (uuid == system_uuid(node) || !is_first_hand));
    (!is_kept).then(|| format!("{instance}/{}", system_uuid(node)))
}

pub(super) fn instance_of(node: &Node, csi_node: Option<&CSINode>, driver: &str) -> Result<InstanceId> {
    let refusal = |why: String| Err(Error::precondition(why));
    let noted = noted(node);
    if let Some((instance, _)) = noted.filter(|(_, uuid)| *uuid != system_uuid(node)) {
        return refusal(format!(
            "another machine has taken over the Node since the driver ran on {instance}; stop that \
             machine, and then delete the Node"
        ));
    }
    let registered = csi_node.and_then(|it| registration(it, driver)).map(|entry| entry.node_id.as_str());
    let confirmed = registered.or(noted.map(|(instance, _)| instance)).and_then(|id| id.parse().ok());
    match (provider_instance(node), confirmed) {
        (Some(provided), Some(confirmed)) if provided != confirmed => refusal(format!(
            "its provider id names {provided}, but the driver there runs on {confirmed}; stop that \
             machine, and then delete the Node"
        )),
        (_, Some(confirmed)) => Ok(confirmed),
        (Some(provided), None) => refusal(format!(
            "the driver has not registered there, so the machine may not be {provided}, which its provider id \
             names; stop the machine, and then delete the Node"
        )),
        (None, None) => refusal("neither its provider id nor its CSINode names an EC2 instance".to_owned()),
    }
}

fn noted(node: &Node) -> Option<(&str, &str)> {
    node.annotations().get(ANNOTATION)?.split_once('/')
}

fn system_uuid(node: &Node) -> &str {
    node.status.as_ref().and_then(|status| status.node_info.as_ref()).map_or("", |info| &info.system_uuid)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_id_from_the_node_itself_does_not_erase_the_sign_of_a_takeover() {
        // Each row has the annotation, whether the id is first-hand, and whether the annotation is replaced.
        let rows = [
            (None, false, true),
            (Some("i-0a/new"), true, false),
            (Some("i-0a/old"), false, false),
            (Some("i-0a/old"), true, true),
            (Some("i-0b/old"), false, true),
        ];
        for (noted, is_first_hand, is_replaced) in rows {
            let annotations = noted.map(|value| json!({ ANNOTATION: value }));
            let node = json!({ "metadata": { "annotations": annotations }, "status": { "nodeInfo": { "systemUUID": "new" } } });
            let new = new_annotation(
                &serde_json::from_value(node).unwrap(),
                &"i-0a".parse().unwrap(),
                is_first_hand,
            );
            assert_eq!(new.as_deref(), is_replaced.then_some("i-0a/new"), "{noted:?} {is_first_hand}");
        }
    }
}
