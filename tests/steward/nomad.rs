//! A stand-in for Nomad's servers, with jobs, clients, volumes and variables. Nothing is scheduled, and every
//! steward is given the lock.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    Router,
    body::Bytes,
    extract::{Query, State},
    http::{Method, StatusCode, Uri},
};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use zonal_csi::sandbox::{NewInstance, NewVolume, Region};

use crate::world::{DRIVER, World};

const ZONE_KEY: &str = "topology.kubernetes.io/zone";

type Reply = (StatusCode, String);
type Interruption = Box<dyn FnOnce(&mut Servers) + Send>;

#[derive(Clone)]
pub struct Nomad(Arc<Mutex<Servers>>);

pub struct Servers {
    region: Region,
    index: u64,
    pub clients: Vec<Value>,
    pub jobs: Vec<Value>,
    pub allocations: Vec<Value>,
    pub evaluations: Vec<Value>,
    pub volumes: Vec<Value>,
    /// The registrations of the node plugin's service. The plugin on a client is the allocation `plugin-CLIENT`.
    pub services: Vec<Value>,
    /// By namespace and path.
    pub variables: BTreeMap<(String, String), Value>,
    /// How many volumes there were at the latest evaluation that was asked for.
    pub evaluated_with: Option<usize>,
    /// Requests that begin with this method and path are refused.
    pub forbidden: Option<&'static str>,
    /// Something that happens just before the next request that begins with this method and path.
    pub interruption: Option<(&'static str, Interruption)>,
    /// The plugin gets no answer about the volumes of this zone.
    pub lost_zone: Option<&'static str>,
    /// The last of this many more writes takes effect, but neither it nor any later request is answered.
    pub writes_until_silence: Option<u32>,
}

impl Nomad {
    /// It has a client named after each letter, in the zone that ends with the letter.
    pub fn new(world: &World, zone_letters: &str) -> Self {
        let client = |(number, letter): (usize, char)| {
            let zone = format!("us-east-1{letter}");
            let instance = world.region.add_instance(NewInstance::in_zone(&zone));
            let info = json!({ "ID": instance, "AccessibleTopology": { "Segments": { ZONE_KEY: zone } } });
            json!({
                "ID": format!("{letter}{number}"), "Name": format!("{letter}{number}"), "Status": "ready",
                "SchedulingEligibility": "eligible", "Datacenter": "dc1", "NodePool": "default", "Meta": { "zone": zone },
                "CSINodePlugins": { "zonal-csi": { "Provider": DRIVER, "Healthy": true, "NodeInfo": info } },
            })
        };
        Self(Arc::new(Mutex::new(Servers {
            region: world.region.clone(),
            index: 0,
            clients: zone_letters.chars().enumerate().map(client).collect(),
            jobs: Vec::new(),
            allocations: Vec::new(),
            evaluations: Vec::new(),
            volumes: Vec::new(),
            services: Vec::new(),
            variables: BTreeMap::new(),
            evaluated_with: None,
            forbidden: None,
            interruption: None,
            lost_zone: None,
            writes_until_silence: None,
        })))
    }

    pub fn router(&self) -> Router {
        Router::new().fallback(answer).with_state(self.clone())
    }

    pub fn lock(&self) -> MutexGuard<'_, Servers> {
        self.0.lock()
    }
}

impl Servers {
    /// Adds the job `db`, whose group `main` has a `per_alloc` volume with the source `data`.
    pub fn add_job(&mut self, namespace: &str, count: u32) -> &mut Value {
        let volume = json!({
            "Name": "data", "Type": "csi", "Source": "data", "PerAlloc": true,
            "AccessMode": "single-node-writer", "AttachmentMode": "file-system",
        });
        self.jobs.push(json!({
            "ID": "db", "Namespace": namespace, "Type": "service", "Datacenters": ["*"], "NodePool": "default",
            "TaskGroups": [{ "Name": "main", "Count": count, "Volumes": { "data": volume } }],
        }));
        self.jobs.last_mut().unwrap()
    }

    pub fn register(&mut self, namespace: &str, id: &str, volume: &str, zone: Option<&str>) -> &mut Value {
        self.index += 1;
        self.volumes.push(json!({
            "ID": id, "Namespace": namespace, "ExternalID": volume, "PluginID": "zonal-csi", "Provider": DRIVER,
            "ControllersHealthy": 1, "ModifyIndex": self.index, "Topologies": zone.map(|zone| [json!({ "Segments": { ZONE_KEY: zone } })]),
        }));
        self.volumes.last_mut().unwrap()
    }

    pub fn put_variable(&mut self, namespace: &str, path: &str, items: Value) {
        self.index += 1;
        let new = json!({ "Path": path, "CreateIndex": self.index });
        let variable = self.variables.entry((namespace.to_owned(), path.to_owned())).or_insert(new);
        (variable["Items"], variable["ModifyIndex"]) = (items, self.index.into());
    }

    /// Like the driver, this makes one EBS volume for each name.
    fn create(&mut self, namespace: &str, spec: &Value) -> Reply {
        let Some(zone) = spec["RequestedTopologies"]["Required"][0]["Segments"][ZONE_KEY].as_str() else {
            return (StatusCode::INTERNAL_SERVER_ERROR, "validation: missing plugin id".into());
        };
        let (id, name) = (spec["ID"].as_str().unwrap(), spec["Name"].as_str().unwrap());
        let known =
            self.region.volumes_where(|it| it.tags.get("CSIVolumeName").is_some_and(|it| it == name)).pop();
        let volume = match known {
            Some(known) if known.zone != zone => {
                return (
                    StatusCode::INTERNAL_SERVER_ERROR,
                    "rpc error: desc = it exists in another zone".into(),
                );
            }
            Some(known) => known.id,
            None => self.region.add_volume(NewVolume::in_zone(zone).tag("CSIVolumeName", name)).unwrap(),
        };
        self.volumes.retain(|it| it["ID"] != id || it["Namespace"] != namespace);
        self.register(namespace, id, &volume, Some(zone))["Spec"] = spec.clone();
        (StatusCode::OK, "{}".into())
    }

    /// Nomad has the plugin look at each volume, and stores none unless all have passed.
    fn register_all(&mut self, namespace: &str, volumes: &[Value]) -> Reply {
        for volume in volumes {
            let Some(id) = volume["ExternalID"].as_str() else {
                return (StatusCode::INTERNAL_SERVER_ERROR, "validation: missing plugin id".into());
            };
            if self.region.volume(id).is_none_or(|it| Some(&*it.zone) == self.lost_zone) {
                return (StatusCode::INTERNAL_SERVER_ERROR, "controller validate volume: Unavailable".into());
            }
        }
        for volume in volumes {
            let (id, external) = (volume["ID"].as_str().unwrap(), volume["ExternalID"].as_str().unwrap());
            assert!(
                !self.volumes.iter().any(|it| it["ID"] == id && it["Namespace"] == namespace),
                "{id} is taken"
            );
            let stored = self.register(namespace, id, external, None);
            (stored["Topologies"], stored["Secrets"]) =
                (volume["Topologies"].clone(), volume["Secrets"].clone());
        }
        (StatusCode::OK, "{}".into())
    }

    fn write(
        &mut self,
        method: &Method,
        path: &[&str],
        query: &BTreeMap<String, String>,
        body: &Value,
    ) -> Reply {
        let namespace = &query["namespace"];
        match path {
            ["volume", "csi", id] if method == Method::DELETE => {
                self.volumes.retain(|it| it["ID"] != *id || it["Namespace"] != **namespace);
            }
            ["volume", "csi", _, "create"] => return self.create(namespace, &body["Volumes"][0]),
            ["volume", "csi", _] => return self.register_all(namespace, body["Volumes"].as_array().unwrap()),
            ["job", "db", "evaluate"] => self.evaluated_with = Some(self.volumes.len()),
            ["var", path @ ..] => {
                let key = (namespace.clone(), path.join("/"));
                let index =
                    self.variables.get(&key).map_or("0".to_owned(), |it| it["ModifyIndex"].to_string());
                if query.get("cas").is_some_and(|expected| *expected != index) {
                    return (StatusCode::CONFLICT, "{}".into());
                }
                if method == Method::DELETE {
                    self.variables.remove(&key);
                } else {
                    self.put_variable(namespace, &key.1, body["Items"].clone());
                    return (StatusCode::OK, self.variables[&key].to_string());
                }
            }
            _ => return (StatusCode::NOT_FOUND, "not found".into()),
        }
        (StatusCode::OK, "{}".into())
    }

    fn read(&self, path: &[&str], query: &BTreeMap<String, String>) -> Option<Value> {
        let namespace = query.get("namespace").map_or("default", String::as_str);
        let visible = |all: &[Value]| -> Vec<Value> {
            all.iter().filter(|it| namespace == "*" || it["Namespace"] == namespace).cloned().collect()
        };
        let find = |all: Vec<Value>, id: &str| all.into_iter().find(|it| it["ID"] == id);
        match path {
            ["nodes"] => Some(
                self.clients
                    .iter()
                    .map(|it| json!({ "ID": it["ID"], "Status": it["Status"], "ModifyIndex": 1 }))
                    .collect(),
            ),
            ["node", id] => find(self.clients.clone(), id),
            ["jobs"] => Some(visible(&self.jobs).into()),
            ["job", id] => find(visible(&self.jobs), id),
            ["namespace", "shop"] => Some(json!({ "Name": "shop" })),
            ["allocations"] | ["job", _, "allocations"] => Some(json!(self.allocations)),
            ["job", _, "evaluations"] => Some(json!(self.evaluations)),
            ["volumes"] => Some(visible(&self.volumes).into()),
            ["volume", "csi", id] => find(visible(&self.volumes), id),
            ["plugin", "csi", "zonal-csi"] => {
                let ids = self.clients.iter().filter_map(|it| it["ID"].as_str());
                let nodes: BTreeMap<_, _> =
                    ids.map(|id| (id, json!({ "AllocID": format!("plugin-{id}") }))).collect();
                Some(json!({ "ControllersHealthy": 1, "Nodes": nodes }))
            }
            ["service", "zonal-csi-node"] if namespace == "default" => Some(json!(self.services)),
            ["vars"] => {
                let listed = self.variables.iter().filter(|(key, _)| {
                    [&*key.0, "*"].contains(&namespace) && key.1.starts_with(&query["prefix"])
                });
                Some(
                    listed
                        .map(|(key, it)| json!({ "Namespace": key.0, "Path": key.1, "ModifyIndex": it["ModifyIndex"] }))
                        .collect(),
                )
            }
            ["var", path @ ..] => self.variables.get(&(namespace.to_owned(), path.join("/"))).cloned(),
            _ => None,
        }
    }

    /// How often a restore renews its record depends on how busy the machine is, so those writes are not counted.
    fn only_renews(&self, path: &[&str], body: &Value) -> bool {
        let essence = |variable: &Value| {
            let mut record: Value = serde_json::from_str(variable["Items"]["record"].as_str()?).ok()?;
            (record["writes"], record["unsettled_until"]) = (Value::Null, Value::Null);
            Some(record)
        };
        let stored = self.variables.get(&("zonal-csi".to_owned(), path[1..].join("/"))).and_then(essence);
        stored.is_some() && stored == essence(body)
    }

    /// Returns `None` for a request that is never answered.
    fn serve(
        &mut self,
        method: &Method,
        path: &str,
        query: &BTreeMap<String, String>,
        body: &Value,
    ) -> Option<Reply> {
        let (request, path) = (format!("{method} {path}"), path.split('/').collect::<Vec<_>>());
        if let Some((_, interruption)) = self.interruption.take_if(|(start, _)| request.starts_with(*start)) {
            interruption(self);
        }
        let reply = if self.writes_until_silence == Some(0) {
            return None;
        } else if self.forbidden.is_some_and(|start| request.starts_with(start)) {
            (StatusCode::FORBIDDEN, "Permission denied".into())
        } else if body["Lock"].is_object() {
            (StatusCode::OK, "{}".into())
        } else if method == Method::GET {
            self.read(&path, query)
                .map_or((StatusCode::NOT_FOUND, "not found".into()), |it| (StatusCode::OK, it.to_string()))
        } else {
            let count = u32::from(!self.only_renews(&path, body));
            self.writes_until_silence = self.writes_until_silence.map(|left| left - count);
            self.write(method, &path, query, body)
        };
        (self.writes_until_silence != Some(0)).then_some(reply)
    }
}

async fn answer(
    State(nomad): State<Nomad>,
    method: Method,
    uri: Uri,
    Query(query): Query<BTreeMap<String, String>>,
    body: Bytes,
) -> Reply {
    let body = serde_json::from_slice(&body).unwrap_or_default();
    let reply = nomad.lock().serve(&method, uri.path().trim_start_matches("/v1/"), &query, &body);
    match reply {
        Some(reply) => reply,
        None => std::future::pending().await,
    }
}
