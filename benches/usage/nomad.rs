//! Nomad's servers for the fleet.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use axum::{
    Json, Router,
    extract::Query,
    http::{Method, StatusCode, Uri},
};
use serde_json::{Map, Value, json};

use crate::fleet::{Fleet, VOLUMES_PER_NODE};

/// About as many as fit in a variable.
const RECORDS_PER_PAGE: usize = 50;
const PAGES: &str = "zonal-csi/usage/zonal-ebs-csi/";
const SETTINGS: &str = "zonal-csi/volumes/shop";

pub fn router(fleet: &Arc<Fleet>) -> Router {
    let fleet = fleet.clone();
    Router::new().fallback(
        async move |method: Method, uri: Uri, Query(query): Query<BTreeMap<String, String>>, body: String| {
            let path = uri.path().trim_start_matches("/v1/");
            if method == Method::GET {
                let found = read(&fleet, path, query.get("prefix").map_or("", String::as_str));
                return if found.is_null() { Err(StatusCode::NOT_FOUND) } else { Ok(Json(found)) };
            }
            if path.contains(PAGES) {
                fleet.written_bytes.fetch_add(body.len(), Relaxed);
            }
            Ok(Json(json!({})))
        },
    )
}

fn read(fleet: &Fleet, path: &str, prefix: &str) -> Value {
    let pages = fleet.ids.len().div_ceil(RECORDS_PER_PAGE).next_power_of_two();
    let number = path.rsplit(['/', '-']).next().and_then(|text| text.parse().ok());
    let nodes = fleet.ports.iter().enumerate();
    match (path, number) {
        ("volumes", _) => (0..fleet.ids.len()).map(|number| volume(fleet, number)).collect(),
        ("vars", _) if prefix == PAGES => {
            (0..pages).map(|number| json!({ "Path": format!("{PAGES}{number}") })).collect()
        }
        ("vars", _) if SETTINGS.starts_with(prefix) => json!([{ "Path": SETTINGS }]),
        ("plugin/csi/zonal-csi", _) => {
            json!({ "Nodes": Map::from_iter(nodes.map(|(node, _)| (id(node), json!({ "AllocID": id(node) })))) })
        }
        ("service/zonal-csi-node", _) => nodes
            .map(|(node, port)| json!({ "AllocID": id(node), "Address": "127.0.0.1", "Port": port }))
            .collect(),
        (_, Some(number)) if path.contains(PAGES) => {
            json!({ "Path": path, "Items": { "records": fleet.page(number, pages) } })
        }
        (_, Some(number)) if path.starts_with("volume/csi/") => {
            let mut volume = volume(fleet, number);
            let (name, node) = (format!("db.main[{number}]"), id(number / VOLUMES_PER_NODE));
            volume["Allocations"] = json!([{ "ID": id(number), "Name": name, "NodeID": node }]);
            volume
        }
        ("var/zonal-csi/origin", _) => json!({ "Items": { "id": "blue" } }),
        _ if path.ends_with(SETTINGS) => {
            let mut items = json!({ "grow_up_to": "2TiB" });
            fleet.schedule.into_iter().for_each(|schedule| items["snapshots"] = json!(schedule));
            json!({ "Path": SETTINGS, "Items": items })
        }
        _ if path.starts_with("var/") => Value::Null,
        _ => json!([]),
    }
}

fn id(node: usize) -> String {
    format!("{node:036}")
}

fn volume(fleet: &Fleet, number: usize) -> Value {
    json!({
        "ID": format!("data-{number}"), "Name": format!("data-{number}"), "Namespace": "shop", "ExternalID": fleet.ids[number],
        "Topologies": [{ "Segments": { "topology.kubernetes.io/zone": "us-east-1a" } }],
        "AccessMode": "single-node-writer", "AttachmentMode": "file-system", "CurrentReaders": 0, "CurrentWriters": 1,
        "Schedulable": true, "PluginID": "zonal-csi", "Provider": "zonal.ebs.csi", "ControllerRequired": true,
        "ControllersHealthy": 2, "ControllersExpected": 2, "NodesHealthy": 500, "NodesExpected": 500,
        "ResourceExhausted": "0001-01-01T00:00:00Z", "CreateIndex": 1, "ModifyIndex": 1,
        "CreateTime": 1_800_000_000_000_000_000_u64, "ModifyTime": 1_800_000_000_000_000_000_u64,
    })
}
