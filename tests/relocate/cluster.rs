//! An API server, and as much of the controllers as bears on replacing a claim. They act after every
//! write, so a StatefulSet wins each race that it can.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    Json, Router,
    body::Bytes,
    extract::{Query, State},
    http::{Method, StatusCode, Uri},
};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::rig::A;

pub const DRIVER: &str = "zonal.ebs.csi";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const CLAIMS: &str = "persistentvolumeclaims";
pub const VOLUMES: &str = "persistentvolumes";
const PROTECTION: &str = "kubernetes.io/pvc-protection";

#[derive(Clone, Default)]
pub struct Cluster(Arc<Mutex<Store>>);

/// Everything is in the namespace `shop`, or in none.
#[derive(Default)]
struct Store {
    objects: BTreeMap<(String, String), Value>,
    version: u64,
    /// Claims that a StatefulSet makes whenever they are missing.
    templates: Vec<String>,
    writes_until_silence: Option<u32>,
    /// A kind that may not be created, and why.
    forbidden: Option<(&'static str, &'static str)>,
}

impl Cluster {
    pub fn client(&self) -> kube::Client {
        kube::Client::new(Router::new().fallback(answer).with_state(self.clone()), "default")
    }

    /// Creates an object, or merges `change` into it.
    pub fn apply(&self, kind: &str, name: &str, change: Value) {
        let mut store = self.0.lock();
        store.apply(kind, name, change);
        store.reconcile();
    }

    pub fn remove(&self, kind: &str, name: &str) {
        self.0.lock().objects.remove(&(kind.into(), name.into()));
    }

    pub fn get(&self, kind: &str, name: &str) -> Value {
        self.0.lock().get(kind, name).unwrap_or_default()
    }

    pub fn all(&self, kind: &str) -> Vec<Value> {
        self.0.lock().all(kind)
    }

    pub fn recreate_from_template(&self, claim: &str) {
        self.0.lock().templates.push(claim.into());
    }

    /// After that many more writes nothing is answered, until this is called with `None`.
    pub fn fall_silent_after(&self, writes: Option<u32>) {
        self.0.lock().writes_until_silence = writes;
    }

    pub fn forbid_creating(&self, kind_and_reason: Option<(&'static str, &'static str)>) {
        self.0.lock().forbidden = kind_and_reason;
    }

    pub fn is_silent(&self) -> bool {
        self.0.lock().writes_until_silence == Some(0)
    }

    /// The claim `name` of the class `gp3`, bound to the PersistentVolume `pv-NAME` in zone a.
    pub fn bind(&self, name: &str, handle: &str) {
        let in_a = json!([{"matchExpressions": [{"key": ZONE, "operator": "In", "values": [A]}]}]);
        let volume = json!({
            "metadata": {"annotations": {"pv.kubernetes.io/provisioned-by": DRIVER}},
            "spec": {
                "csi": {"driver": DRIVER, "volumeHandle": handle, "fsType": "xfs"},
                "claimRef": {"namespace": "shop", "name": name},
                "nodeAffinity": {"required": {"nodeSelectorTerms": in_a}},
                "persistentVolumeReclaimPolicy": "Delete",
                "capacity": {"storage": "2Gi"},
            },
        });
        self.apply(VOLUMES, &format!("pv-{name}"), volume);
        let spec = json!({"storageClassName": "gp3", "resources": {"requests": {"storage": "2Gi"}}});
        self.apply(CLAIMS, name, json!({"metadata": {"finalizers": [PROTECTION]}, "spec": spec}));
    }

    /// The PersistentVolume that a claim names.
    pub fn volume_of(&self, claim: &str) -> Value {
        self.get(VOLUMES, self.get(CLAIMS, claim)["spec"]["volumeName"].as_str().unwrap_or_default())
    }

    pub fn pod(&self, name: &str, claims: &[&str], change: Value) {
        let volume = |claim| json!({"name": claim, "persistentVolumeClaim": {"claimName": claim}});
        let volumes: Vec<_> = claims.iter().map(volume).collect();
        let spec = json!({"containers": [{"name": "main"}], "volumes": volumes});
        self.apply("pods", name, json!({"spec": spec, "status": {"phase": "Pending"}}));
        self.apply("pods", name, change);
    }
}

impl Store {
    fn get(&self, kind: &str, name: &str) -> Option<Value> {
        self.objects.get(&(kind.into(), name.into())).cloned()
    }

    fn all(&self, kind: &str) -> Vec<Value> {
        self.objects.iter().filter(|(key, _)| key.0 == kind).map(|(_, object)| object.clone()).collect()
    }

    fn apply(&mut self, kind: &str, name: &str, change: Value) -> Value {
        self.version += 1;
        let namespace = [CLAIMS, "pods", "events"].contains(&kind).then_some("shop");
        let new = json!({"metadata": {"name": name, "namespace": namespace, "uid": format!("uid-{}", self.version)}});
        let object = self.objects.entry((kind.into(), name.into())).or_insert(new);
        merge(object, change);
        object["metadata"]["resourceVersion"] = self.version.to_string().into();
        object.clone()
    }

    fn reconcile(&mut self) {
        for claim in self.all(CLAIMS).iter().filter(|claim| !claim["metadata"]["deletionTimestamp"].is_null())
        {
            self.finalize(claim);
        }
        for name in
            self.templates.clone().iter().filter(|name| self.get(CLAIMS, name).is_none()).collect::<Vec<_>>()
        {
            let spec = json!({"storageClassName": "gp3", "resources": {"requests": {"storage": "1Gi"}}});
            self.apply(CLAIMS, name, json!({"metadata": {"labels": {"from": "template"}}, "spec": spec}));
        }
        for claim in self.all(CLAIMS).iter().filter(|claim| claim["status"]["phase"] != "Bound") {
            self.bind(claim);
        }
        for volume in self.all(VOLUMES).iter().filter(|volume| volume["status"].is_null()) {
            self.apply(VOLUMES, name_of(volume), json!({"status": {"phase": "Available"}}));
        }
    }

    fn finalize(&mut self, claim: &Value) {
        let name = name_of(claim);
        let is_user = |pod: &Value| {
            !pod["spec"]["nodeName"].is_null() && pod.to_string().contains(&format!("\"{name}\""))
        };
        let before = claim["metadata"]["finalizers"].as_array().cloned().unwrap_or_default();
        let left: Vec<_> =
            before.iter().filter(|it| *it != PROTECTION || self.all("pods").iter().any(is_user)).collect();
        if left.is_empty() {
            self.objects.remove(&(CLAIMS.into(), name.into()));
            let volume = claim["spec"]["volumeName"].as_str().unwrap();
            let released = self.apply(VOLUMES, volume, json!({"status": {"phase": "Released"}}));
            assert_eq!(
                released["spec"]["persistentVolumeReclaimPolicy"], "Retain",
                "its data would be deleted"
            );
        } else if left.len() < before.len() {
            self.apply(CLAIMS, name, json!({"metadata": {"finalizers": left}}));
        }
    }

    fn bind(&mut self, claim: &Value) {
        let (name, uid) = (name_of(claim), &claim["metadata"]["uid"]);
        let is_reserved =
            |it: &Value| it["spec"]["claimRef"]["name"] == name && it["spec"]["claimRef"]["uid"].is_null();
        let volume =
            self.all(VOLUMES).into_iter().find(is_reserved).expect("a blank volume would be provisioned");
        let bound = json!({"phase": "Bound"});
        self.apply(VOLUMES, name_of(&volume), json!({"spec": {"claimRef": {"uid": uid}}, "status": bound}));
        self.apply(CLAIMS, name, json!({"spec": {"volumeName": name_of(&volume)}, "status": bound}));
    }

    fn list(&self, kind: &str, query: &BTreeMap<String, String>) -> Value {
        let mut items = self.all(kind);
        items.retain(|it| {
            query.get("labelSelector").is_none_or(|key| !it["metadata"]["labels"][key].is_null())
        });
        for demand in query.get("fieldSelector").iter().flat_map(|selector| selector.split(',')) {
            let (path, wanted) = demand.split_once('=').unwrap();
            let field =
                |it: &Value| path.trim_end_matches('!').split('.').fold(it, |it, name| &it[name]).clone();
            items.retain(|it| (field(it).as_str().unwrap_or_default() == wanted) != path.ends_with('!'));
        }
        json!({"metadata": {}, "items": items})
    }

    fn serve(&mut self, method: &Method, kind: &str, name: &str, body: Value) -> Result<Value, StatusCode> {
        if method == Method::POST {
            let name =
                body["metadata"]["name"].as_str().map_or(format!("{:09}", self.version), str::to_owned);
            return self
                .get(kind, &name)
                .map_or_else(|| Ok(self.apply(kind, &name, body)), |_| Err(StatusCode::CONFLICT));
        }
        let current = self.get(kind, name).ok_or(StatusCode::NOT_FOUND)?;
        let expected = &body[if method == Method::DELETE { "preconditions" } else { "metadata" }];
        if ["uid", "resourceVersion"]
            .iter()
            .any(|it| !expected[it].is_null() && expected[it] != current["metadata"][it])
        {
            return Err(StatusCode::CONFLICT);
        }
        Ok(match *method {
            Method::PATCH => self.apply(kind, name, body),
            Method::DELETE => {
                self.apply(kind, name, json!({"metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"}}))
            }
            _ => current,
        })
    }
}

async fn answer(
    State(cluster): State<Cluster>,
    method: Method,
    uri: Uri,
    Query(query): Query<BTreeMap<String, String>>,
    body: Bytes,
) -> (StatusCode, Json<Value>) {
    if cluster.is_silent() {
        std::future::pending::<()>().await;
    }
    let path = uri.path().split_once("/v1/").unwrap().1.trim_start_matches("namespaces/shop/");
    let mut store = cluster.0.lock();
    if let Some((_, message)) = store.forbidden.filter(|(kind, _)| method == Method::POST && *kind == path) {
        return (StatusCode::FORBIDDEN, Json(json!({"status": "Failure", "code": 403, "message": message})));
    }
    if query.contains_key("dryRun") {
        return (StatusCode::OK, Json(serde_json::from_slice(&body).unwrap()));
    }
    let reply = match path.split_once('/').unwrap_or((path, "")) {
        (kind, "") if method == Method::GET => Ok(store.list(kind, &query)),
        (kind, name) => store.serve(&method, kind, name, serde_json::from_slice(&body).unwrap_or_default()),
    };
    if method != Method::GET {
        store.reconcile();
        store.writes_until_silence = store.writes_until_silence.map(|left| left - 1);
    }
    reply.map(|object| (StatusCode::OK, Json(object))).unwrap_or_else(|code| {
        let reason = code.canonical_reason().unwrap().replace(' ', "");
        (code, Json(json!({"status": "Failure", "code": code.as_u16(), "reason": reason, "message": reason})))
    })
}

fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

/// A JSON merge patch.
fn merge(target: &mut Value, patch: Value) {
    let Value::Object(changes) = patch else { return *target = patch };
    let mut fields = target.as_object().cloned().unwrap_or_default();
    for (name, change) in changes {
        match change {
            Value::Null => drop(fields.remove(&name)),
            change => merge(fields.entry(name).or_insert(Value::Null), change),
        }
    }
    *target = Value::Object(fields);
}
