//! The corner of the Kubernetes API that a node plugin uses.

use std::{collections::HashMap, convert::Infallible, fs};

use axum::{
    Json, Router,
    body::Body,
    extract::{Query, State},
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::get,
};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio_stream::{StreamExt, wrappers::WatchStream};

use super::Machine;

pub const NODE_NAME: (&str, &str) = ("CSI_NODE_NAME", "worker-1");

#[derive(Clone, Default)]
pub struct Cluster {
    version: u32,
    pub is_deleted: bool,
    pub provider_id: &'static str,
    pub taints: Vec<String>,
    pub annotations: Value,
    /// The CSINode's `spec.drivers`.
    pub drivers: Vec<Value>,
    /// The driver and node of each VolumeAttachment.
    pub attachments: Vec<(&'static str, &'static str)>,
    pub csi_node_reads: u32,
    pub attachment_reads: u32,
}

type Shared = watch::Sender<Cluster>;

pub struct Kubernetes {
    /// `--kubeconfig=...`
    pub flag: String,
    cluster: Shared,
}

impl Kubernetes {
    pub fn start(machine: &Machine) -> Self {
        let cluster =
            Shared::new(Cluster { provider_id: "aws:///us-east-1a/i-0fromnode", ..Cluster::default() });
        let routes = Router::new()
            .route("/api/v1/nodes", get(list_nodes))
            .route("/api/v1/nodes/worker-1", get(get_node).patch(patch_node))
            .route("/apis/storage.k8s.io/v1/csinodes/worker-1", get(get_csi_node))
            .route("/apis/storage.k8s.io/v1/volumeattachments", get(list_attachments));
        let config = json!({
            "current-context": "test",
            "contexts": [{ "name": "test", "context": { "cluster": "test" } }],
            "clusters": [{ "name": "test", "cluster": { "server": super::serve(machine, routes.with_state(cluster.clone())) } }],
        });
        let path = machine.path("kubeconfig");
        fs::write(&path, config.to_string()).unwrap();
        Self { flag: format!("--kubeconfig={}", path.display()), cluster }
    }

    pub fn now(&self) -> Cluster {
        self.cluster.borrow().clone()
    }

    pub fn change(&self, change: impl FnOnce(&mut Cluster)) {
        self.cluster.send_modify(|cluster| {
            change(cluster);
            cluster.version += 1;
        });
    }
}

fn node(cluster: &Cluster) -> Value {
    let taints: Vec<_> =
        cluster.taints.iter().map(|key| json!({ "key": key, "effect": "NoExecute" })).collect();
    let labels = json!({ "node.kubernetes.io/instance-type": "m5d.large", "topology.kubernetes.io/zone": "us-east-1a" });
    json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": { "name": "worker-1", "resourceVersion": cluster.version.to_string(), "labels": labels, "annotations": cluster.annotations },
        "spec": { "providerID": cluster.provider_id, "taints": taints },
        "status": { "nodeInfo": { "systemUUID": "uuid-1" } },
    })
}

fn failure(code: StatusCode, reason: &str) -> Response {
    let status = json!({ "kind": "Status", "status": "Failure", "reason": reason, "message": reason, "code": code.as_u16() });
    (code, Json(status)).into_response()
}

async fn get_node(State(cluster): State<Shared>) -> Response {
    let cluster = cluster.borrow();
    if cluster.is_deleted {
        failure(StatusCode::NOT_FOUND, "NotFound")
    } else {
        Json(node(&cluster)).into_response()
    }
}

async fn list_nodes(State(cluster): State<Shared>, Query(query): Query<HashMap<String, String>>) -> Response {
    if query.get("fieldSelector").is_none_or(|selector| selector != "metadata.name=worker-1") {
        return failure(StatusCode::FORBIDDEN, "a node plugin may not watch every node");
    }
    if !query.contains_key("watch") {
        let cluster = cluster.borrow();
        let metadata = json!({ "resourceVersion": cluster.version.to_string() });
        return Json(json!({ "metadata": metadata, "items": [node(&cluster)] })).into_response();
    }
    let event = |cluster| {
        Ok::<_, Infallible>(format!("{}\n", json!({ "type": "MODIFIED", "object": node(&cluster) })))
    };
    Body::from_stream(WatchStream::new(cluster.subscribe()).map(event)).into_response()
}

async fn patch_node(State(cluster): State<Shared>, Json(patch): Json<Value>) -> Response {
    let applied = cluster.send_if_modified(|cluster| {
        if let annotations @ Value::Object(_) = &patch["metadata"]["annotations"] {
            cluster.annotations = annotations.clone();
            cluster.version += 1;
            return true;
        }
        let is_current = patch["metadata"]["resourceVersion"].as_str() == Some(&cluster.version.to_string());
        if is_current {
            let taints = patch["spec"]["taints"].as_array().unwrap();
            cluster.taints = taints.iter().map(|taint| taint["key"].as_str().unwrap().to_owned()).collect();
            cluster.version += 1;
        }
        is_current
    });
    if applied { get_node(State(cluster)).await } else { failure(StatusCode::CONFLICT, "Conflict") }
}

/// Changes a counter without waking watchers.
fn count(cluster: &Shared, counter: fn(&mut Cluster) -> &mut u32) -> Cluster {
    cluster.send_if_modified(|cluster| {
        *counter(cluster) += 1;
        false
    });
    cluster.borrow().clone()
}

async fn get_csi_node(State(cluster): State<Shared>) -> Json<Value> {
    let drivers = count(&cluster, |cluster| &mut cluster.csi_node_reads).drivers;
    Json(json!({ "metadata": { "name": "worker-1" }, "spec": { "drivers": drivers } }))
}

async fn list_attachments(State(cluster): State<Shared>) -> Json<Value> {
    let attachments = count(&cluster, |cluster| &mut cluster.attachment_reads).attachments;
    let item = |(driver, node)| json!({ "metadata": {}, "spec": { "attacher": driver, "nodeName": node, "source": {} } });
    Json(json!({ "metadata": {}, "items": attachments.into_iter().map(item).collect::<Vec<_>>() }))
}
