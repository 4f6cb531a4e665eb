//! An API server for the fleet.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use axum::{
    Router,
    extract::Query,
    http::{Method, StatusCode, Uri},
};
use serde_json::{Value, json};

use crate::fleet::{Fleet, VOLUMES_PER_NODE};

const DRIVER: &str = "zonal.ebs.csi";
/// About as many as fit on a page.
const RECORDS_PER_PAGE: usize = 100;

type Parameters = BTreeMap<String, String>;

pub fn router(fleet: &Arc<Fleet>) -> Router {
    let fleet = fleet.clone();
    Router::new().fallback(
        async move |method: Method, uri: Uri, Query(query): Query<Parameters>, body: String| {
            let path: Vec<_> =
                uri.path().split_once("/v1/").map_or("", |(_, rest)| rest).split('/').collect();
            let (["namespaces", _, rest @ ..] | rest) = &path[..];
            match (method.as_str(), rest) {
                ("GET", [plural]) => return (StatusCode::OK, list(&fleet, plural, &query)),
                ("GET", ["persistentvolumeclaims" | "persistentvolumes", name]) => {
                    let number = name.rsplit('-').next().and_then(|text| text.parse().ok()).unwrap_or(0);
                    let read = if name.starts_with("pvc-") { volume } else { claim };
                    return (StatusCode::OK, read(&fleet, number).to_string());
                }
                // The path is that of a namespace.
                ("GET", []) => return (StatusCode::OK, json!({ "metadata": { "uid": "blue" } }).to_string()),
                ("GET", _) => {
                    return (
                        StatusCode::NOT_FOUND,
                        r#"{"status":"Failure","code":404,"reason":"NotFound"}"#.to_owned(),
                    );
                }
                ("PATCH", ["leases", _]) => drop(fleet.written_bytes.fetch_add(body.len(), Relaxed)),
                ("PATCH", ["persistentvolumeclaims", name]) => {
                    fleet.raised.lock().extend(name.trim_start_matches("data-").parse::<usize>());
                }
                _ => {}
            }
            (StatusCode::OK, body)
        },
    )
}

fn list(fleet: &Fleet, plural: &str, query: &Parameters) -> String {
    let (volumes, label) = (fleet.ids.len(), query.get("labelSelector").map_or("", String::as_str));
    let pages = volumes.div_ceil(RECORDS_PER_PAGE).next_power_of_two();
    match plural {
        "leases" if label.starts_with("zonal.ebs.csi/usage") => page(pages, query, |number| {
            let annotations = json!({ "zonal.ebs.csi/usage": fleet.page(number, pages) });
            json!({ "metadata": { "name": format!("zonal-ebs-csi-usage-{number}"), "annotations": annotations } })
        }),
        "pods" if label.starts_with("zonal.ebs.csi/node-plugin") => page(fleet.ports.len(), query, |node| {
            let container = json!({ "name": "node", "ports": [{ "name": "health", "containerPort": fleet.ports[node] }] });
            json!({
                "metadata": { "name": format!("plugin-{node}") },
                "spec": { "nodeName": format!("node-{node}"), "containers": [container] },
                "status": { "phase": "Running", "podIP": "127.0.0.1" },
            })
        }),
        _ if !label.is_empty() => page(0, query, |_| Value::Null),
        "persistentvolumes" => page(volumes, query, |number| volume(fleet, number)),
        "volumeattachments" => page(volumes, query, |number| {
            let (node, volume) =
                (format!("node-{}", number / VOLUMES_PER_NODE), format!("pvc-{}", uid(number)));
            json!({
                "metadata": { "name": format!("csi-{number:064}") },
                "spec": { "attacher": DRIVER, "nodeName": node, "source": { "persistentVolumeName": volume } },
                "status": { "attached": true },
            })
        }),
        "nodes" => {
            page(fleet.ports.len(), query, |node| json!({ "metadata": { "name": format!("node-{node}") } }))
        }
        "persistentvolumeclaims" => page(volumes, query, |number| claim(fleet, number)),
        "storageclasses" => page(1, query, |_| {
            let schedule = fleet.schedule.unwrap_or("off");
            let annotations =
                json!({ "zonal.ebs.csi/grow-up-to": "2Ti", "zonal.ebs.csi/snapshots": schedule });
            let metadata = json!({ "name": "grows", "annotations": annotations });
            json!({ "metadata": metadata, "provisioner": DRIVER, "allowVolumeExpansion": true })
        }),
        _ => page(0, query, |_| Value::Null),
    }
}

fn volume(fleet: &Fleet, number: usize) -> Value {
    let claim = json!({ "namespace": "shop", "name": format!("data-{number}"), "uid": uid(number) });
    json!({
        "metadata": { "name": format!("pvc-{}", uid(number)) },
        "spec": { "csi": { "driver": DRIVER, "volumeHandle": fleet.ids[number] }, "claimRef": claim },
        "status": { "phase": "Bound" },
    })
}

fn claim(fleet: &Fleet, number: usize) -> Value {
    let requests =
        json!({ "storage": if fleet.raised.lock().contains(&number) { "120Gi" } else { "100Gi" } });
    json!({
        "metadata": { "namespace": "shop", "name": format!("data-{number}"), "uid": uid(number), "resourceVersion": "1" },
        "spec": { "volumeName": format!("pvc-{}", uid(number)), "storageClassName": "grows", "resources": { "requests": requests } },
        "status": { "capacity": { "storage": "100Gi" } },
    })
}

fn uid(number: usize) -> String {
    format!("{number:036}")
}

fn page(count: usize, query: &Parameters, item: impl Fn(usize) -> Value) -> String {
    let number = |name| query.get(name).and_then(|text: &String| text.parse::<usize>().ok());
    let start = number("continue").unwrap_or(0);
    let end = number("limit").map_or(count, |limit| count.min(start + limit));
    let next = (end < count).then(|| end.to_string());
    json!({ "metadata": { "continue": next }, "items": Vec::from_iter((start..end).map(item)) }).to_string()
}
