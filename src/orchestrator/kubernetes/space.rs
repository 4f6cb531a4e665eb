//! Finds out how full a claim's filesystem is, from its kubelet or else from its pod's log.

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, ResourceExt, api::LogParams};
use serde::Deserialize;

use super::api::call;
use crate::{
    model::{Error, Result, growth::Sample},
    orchestrator::{inspection::Space, usage::ClaimName},
};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Summary {
    pods: Option<Vec<PodStats>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodStats {
    volume: Vec<VolumeStats>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct VolumeStats {
    pvc_ref: Reference,
    capacity_bytes: u64,
    /// A raw block volume has no such figure, or has 0 for both.
    available_bytes: u64,
    used_bytes: u64,
    inodes: u64,
    inodes_free: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reference {
    namespace: String,
    name: String,
}

/// Returns `None` until the kubelet has measured the filesystem, which it does every minute or two.
pub(super) async fn on_node(client: &Client, node: &str, claim: &ClaimName) -> Result<Option<Space>> {
    let request = http::Request::get(format!("/api/v1/nodes/{node}/proxy/stats/summary")).body(Vec::new());
    let read = async { client.request::<Summary>(request.map_err(kube::Error::HttpError)?).await };
    let summary = call(&format!("ask the kubelet of {node} whether the disk is full"), read).await;
    // The API server passes the request on, so its silence is the kubelet's.
    let summary = summary
        .map_err(|error| Error::new(error.kind, error.message.replace("the API server does", "it does")))?;
    let mut volumes = summary.pods.into_iter().flatten().flat_map(|pod| pod.volume);
    let own = volumes.find(|it| (it.pvc_ref.namespace.as_str(), it.pvc_ref.name.as_str()) == claim.parts());
    let sample = |it: VolumeStats| Sample {
        total_bytes: it.capacity_bytes,
        free_bytes: it.available_bytes,
        total_inodes: it.inodes,
        used_inodes: it.inodes.saturating_sub(it.inodes_free),
        ..Sample::default()
    };
    Ok(own.filter(|it| it.used_bytes > 0).map(sample).map(Space::from))
}

/// A log may hold secrets, so none of it is returned. One that cannot be read shows nothing.
pub(super) async fn is_lacked_in_log(pods: Api<Pod>, pod: &Pod) -> bool {
    let lists =
        pod.status.iter().flat_map(|status| [&status.init_container_statuses, &status.container_statuses]);
    for container in lists.flatten().flatten().filter(|container| !container.ready) {
        let end = LogParams {
            container: Some(container.name.clone()),
            tail_lines: Some(100),
            ..Default::default()
        };
        let log = call("read the pod's log", pods.logs(&pod.name_any(), &end)).await.unwrap_or_default();
        if log.to_ascii_lowercase().contains("no space left on device") {
            return true;
        }
    }
    false
}
