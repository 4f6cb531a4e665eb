//! An API server for a cluster in which two nodes die, and a record of what the steward does about it.
//!
//! The nodes die when the steward begins to list all the pods, which is its busiest moment. The instance of
//! node 0 stops. That of node 1 is terminated, and its Node is deleted.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::Arc,
    time::Duration,
};

use axum::{
    Router,
    extract::{Query, State},
    http::{Method, StatusCode, Uri},
};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;
use zonal_csi::sandbox::{InstanceState, NewInstance, Region};

use crate::objects::{self, PODS_PER_NODE, PODS_PER_VOLUME, Templates};

const STOPPED: usize = 0;
const DELETED: usize = 1;

type Parameters = BTreeMap<String, String>;

pub struct Cluster {
    nodes: usize,
    stranded: usize,
    region: Region,
    dying_instances: [String; 2],
    templates: Templates,
    pub seen: Mutex<Seen>,
}

#[derive(Default)]
pub struct Seen {
    died: Option<(Instant, Timestamp)>,
    lease: Option<(String, Instant)>,
    tainted_node: Option<String>,
    pub longest_renewal_gap: Duration,
    /// From the deaths until a pod of the stopped node was deleted.
    pub to_fence_stopped: Option<Duration>,
    /// From the deaths until the placeholder was created.
    pub to_fence_deleted: Option<Duration>,
    /// The stranded pods that have been told why their volumes stay.
    pub told: BTreeSet<String>,
}

impl Cluster {
    pub fn new(nodes: usize, stranded: usize, region: &Region) -> Arc<Self> {
        let dying_instances = [(); 2].map(|()| region.add_instance(NewInstance::in_zone("us-east-1a")));
        let (templates, seen) = (Templates::new(), Mutex::default());
        Arc::new(Self { nodes, stranded, region: region.clone(), dying_instances, templates, seen })
    }

    pub fn router(self: &Arc<Self>) -> Router {
        Router::new().fallback(answer).with_state(self.clone())
    }

    fn instance(&self, node: usize) -> String {
        self.dying_instances.get(node).cloned().unwrap_or_else(|| format!("i-{node:017x}"))
    }

    fn exists(&self, node: usize) -> bool {
        node != DELETED || self.seen.lock().died.is_none()
    }

    fn node(&self, number: usize) -> Option<String> {
        let tainted = self.seen.lock().tainted_node.clone().filter(|_| number == STOPPED);
        tainted.or_else(|| self.exists(number).then(|| self.templates.node(number, &self.instance(number))))
    }

    fn csi_node(&self, number: usize) -> Option<String> {
        self.exists(number).then(|| objects::csi_node(number, &self.instance(number)))
    }

    /// The stopped node renewed its Lease at the last moment, which is the worst case.
    fn heartbeat(&self, number: usize) -> Option<String> {
        let last = self.seen.lock().died.filter(|_| number == STOPPED).map(|(_, at)| at);
        self.exists(number).then(|| objects::heartbeat(number, last.unwrap_or_else(Timestamp::now)))
    }

    fn kill_nodes(&self) {
        let mut seen = self.seen.lock();
        if seen.died.is_none() {
            seen.died = Some((Instant::now(), Timestamp::now()));
            for (id, state) in
                self.dying_instances.iter().zip([InstanceState::Stopped, InstanceState::Terminated])
            {
                self.region.set_instance_state(id, state).ok();
            }
        }
    }

    fn list(&self, plural: &str, query: &Parameters) -> String {
        let selector = query.get("fieldSelector").map_or("", String::as_str);
        let (pods, templates) = (self.nodes * PODS_PER_NODE, &self.templates);
        match plural {
            _ if query.contains_key("labelSelector") => page(0..0, query, |_| None),
            "nodes" => page(0..self.nodes, query, |number| self.node(number)),
            "csinodes" => page(0..self.nodes, query, |number| self.csi_node(number)),
            "leases" => page(0..self.nodes, query, |number| self.heartbeat(number)),
            "volumeattachments" => page(0..pods / PODS_PER_VOLUME, query, |number| {
                let node = number * PODS_PER_VOLUME / PODS_PER_NODE;
                Some(objects::attachment(number, node, &self.instance(node)))
            }),
            "persistentvolumes" => {
                page(0..pods / PODS_PER_VOLUME, query, |it| Some(objects::bound_volume(it)))
            }
            "pods" if selector.contains("Pending") => {
                page(0..self.stranded, query, |number| Some(templates.stranded_pod(number)))
            }
            "pods" => {
                let numbers = match selector.strip_prefix("spec.nodeName=").and_then(number_of) {
                    Some(node) => node * PODS_PER_NODE..(node + 1) * PODS_PER_NODE,
                    None => {
                        self.kill_nodes();
                        0..pods
                    }
                };
                page(numbers, query, |number| Some(templates.running_pod(number)))
            }
            _ => page(0..0, query, |_| None),
        }
    }

    fn get(&self, plural: &str, name: &str) -> Option<String> {
        match (plural, number_of(name)) {
            ("nodes", Some(number)) => self.node(number),
            ("csinodes", Some(number)) => self.csi_node(number),
            ("leases", Some(number)) => self.heartbeat(number),
            ("leases", None) => self.seen.lock().lease.clone().map(|(lease, _)| lease),
            ("persistentvolumeclaims", _) => Some(objects::claim(name)),
            ("persistentvolumes", _) => Some(objects::volume(name)),
            ("storageclasses", _) => Some(objects::CLASS.to_owned()),
            _ => None,
        }
    }

    fn write(&self, method: &Method, plural: &str, name: &str, body: String) -> Option<String> {
        let (object, node): (Value, _) = (serde_json::from_str(&body).ok()?, self.node(STOPPED)?);
        let mut seen = self.seen.lock();
        let since_death = seen.died.map(|(at, _)| at.elapsed());
        match (method.as_str(), plural) {
            (_, "leases") => {
                let earlier = seen.lease.replace((body.clone(), Instant::now()));
                let gap = earlier.map(|(_, at)| at.elapsed()).unwrap_or_default();
                seen.longest_renewal_gap = seen.longest_renewal_gap.max(gap);
            }
            ("PATCH", "nodes") => {
                let mut node: Value = serde_json::from_str(&node).ok()?;
                node["spec"]["taints"] = object["spec"]["taints"].clone();
                seen.tainted_node = Some(node.to_string());
            }
            ("POST", "nodes") => seen.to_fence_deleted = seen.to_fence_deleted.or(since_death),
            ("DELETE", "pods") if name == "pod-0" => {
                seen.to_fence_stopped = seen.to_fence_stopped.or(since_death)
            }
            ("POST", "events") if object["message"].as_str()?.contains("does not allow") => {
                seen.told.insert(object["involvedObject"]["name"].to_string());
            }
            _ => {}
        }
        Some(if method == Method::DELETE { r#"{"metadata":{}}"#.to_owned() } else { body })
    }
}

fn number_of(node: &str) -> Option<usize> {
    node.strip_prefix("node-")?.parse().ok()
}

fn page(all: Range<usize>, query: &Parameters, item: impl Fn(usize) -> Option<String>) -> String {
    let number = |name| query.get(name).and_then(|text: &String| text.parse::<usize>().ok());
    let start = number("continue").unwrap_or(all.start);
    let end = number("limit").map_or(all.end, |limit| all.end.min(start + limit));
    let next = if end < all.end { end.to_string() } else { String::new() };
    let items: Vec<_> = (start..end).filter_map(item).collect();
    format!(r#"{{"metadata":{{"continue":"{next}"}},"items":[{}]}}"#, items.join(","))
}

async fn answer(
    State(cluster): State<Arc<Cluster>>,
    method: Method,
    uri: Uri,
    Query(query): Query<Parameters>,
    body: String,
) -> (StatusCode, String) {
    let path: Vec<_> = uri.path().split_once("/v1/").map_or("", |(_, rest)| rest).split('/').collect();
    let (["namespaces", _, rest @ ..] | rest) = &path[..];
    let reply = match (method, rest) {
        (Method::GET, [plural]) => Some(cluster.list(plural, &query)),
        (Method::GET, [plural, name]) => cluster.get(plural, name),
        (method, [plural, name @ ..]) => cluster.write(&method, plural, name.first().unwrap_or(&""), body),
        _ => None,
    };
    let missing = r#"{"status":"Failure","code":404,"reason":"NotFound","message":"not found"}"#;
    reply.map_or((StatusCode::NOT_FOUND, missing.to_owned()), |reply| (StatusCode::OK, reply))
}
