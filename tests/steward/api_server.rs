//! A store of Kubernetes objects behind the API's verbs, versions and preconditions. No controller runs.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use axum::{
    Json, Router,
    body::Bytes,
    extract::{Query, State},
    http::{Method, StatusCode, Uri},
};
use parking_lot::Mutex;
use serde_json::{Value, json};

/// A resource's plural, a namespace or nothing, and a name.
type Key = (String, String, String);
type Reply = (StatusCode, Json<Value>);
type Interruption = Box<dyn FnOnce(&ApiServer) + Send>;

#[derive(Clone, Default)]
pub struct ApiServer(Arc<Mutex<Store>>);

#[derive(Default)]
struct Store {
    objects: BTreeMap<Key, Value>,
    version: u64,
    refused: BTreeSet<String>,
    interruptions: BTreeMap<String, Interruption>,
}

impl ApiServer {
    pub fn router(&self) -> Router {
        Router::new().fallback(answer).with_state(self.clone())
    }

    pub fn client(&self) -> kube::Client {
        kube::Client::new(self.router(), "default")
    }

    /// Creates the object, or merges this into the one of its name.
    pub fn apply(&self, plural: &str, change: Value) -> Value {
        let text = |field: &str| change["metadata"][field].as_str().unwrap_or_default().to_owned();
        let key = (plural.to_owned(), text("namespace"), text("name"));
        let mut store = self.0.lock();
        store.version += 1;
        let version = store.version.to_string();
        let object =
            store.objects.entry(key).or_insert(json!({ "metadata": { "uid": format!("uid-{version}") } }));
        merge(object, change);
        object["metadata"]["resourceVersion"] = version.into();
        object.clone()
    }

    pub fn all(&self, plural: &str) -> Vec<Value> {
        self.0.lock().objects.iter().filter(|(key, _)| key.0 == plural).map(|(_, it)| it.clone()).collect()
    }

    pub fn get(&self, plural: &str, name: &str) -> Option<Value> {
        self.all(plural).into_iter().find(|object| object["metadata"]["name"] == name)
    }

    pub fn remove(&self, plural: &str, name: &str) {
        self.0.lock().objects.retain(|key, _| key.0 != plural || key.2 != name);
    }

    /// Forbids a request such as `DELETE pods`, or allows it again.
    pub fn refuse(&self, request: &str, is_refused: bool) {
        let refused = &mut self.0.lock().refused;
        if is_refused {
            refused.insert(request.to_owned())
        } else {
            refused.remove(request)
        };
    }

    /// Lets something happen while the next such request is on its way.
    pub fn before(&self, request: &str, interruption: impl FnOnce(&Self) + Send + 'static) {
        self.0.lock().interruptions.insert(request.to_owned(), Box::new(interruption));
    }

    /// Pages hold two objects, so that every listing has to follow tokens.
    fn list(&self, (plural, namespace, _): &Key, query: &BTreeMap<String, String>) -> Reply {
        let selects = |parameter: &str, value: &dyn Fn(&str) -> Value| {
            query
                .get(parameter)
                .and_then(|it| it.split_once('='))
                .is_none_or(|(key, wanted)| value(key) == wanted)
        };
        let mut items = self.all(plural);
        items.retain(|it| {
            (namespace.is_empty() || it["metadata"]["namespace"] == **namespace)
                && selects("labelSelector", &|key| it["metadata"]["labels"][key].clone())
                && selects("fieldSelector", &|path| path.split('.').fold(it, |it, field| &it[field]).clone())
        });
        let start = query.get("continue").map_or(0, |token| token.parse().unwrap());
        let next = (start + 2 < items.len()).then(|| (start + 2).to_string());
        let page: Vec<_> = items.into_iter().skip(start).take(2).collect();
        (StatusCode::OK, Json(json!({ "metadata": { "continue": next }, "items": page })))
    }

    fn change(&self, method: &Method, key: &Key, mut body: Value) -> Reply {
        let Some(current) = self.0.lock().objects.get(key).cloned() else {
            return failure(StatusCode::NOT_FOUND);
        };
        let expected = &body[if method == Method::DELETE { "preconditions" } else { "metadata" }];
        if ["uid", "resourceVersion"]
            .iter()
            .any(|it| !expected[it].is_null() && expected[it] != current["metadata"][it])
        {
            return failure(StatusCode::CONFLICT);
        }
        match *method {
            Method::GET => return (StatusCode::OK, Json(current)),
            // With no kubelet to finish it, any other deletion only begins.
            Method::DELETE if body["gracePeriodSeconds"] != 0 => return (StatusCode::OK, Json(current)),
            Method::DELETE | Method::PUT => drop(self.0.lock().objects.remove(key)),
            _ => {}
        }
        if method == Method::DELETE {
            return (StatusCode::OK, Json(current));
        }
        merge(&mut body, json!({ "metadata": { "namespace": key.1, "name": key.2 } }));
        (StatusCode::OK, Json(self.apply(&key.0, body)))
    }

    fn create(&self, (plural, namespace, _): Key, mut body: Value) -> Reply {
        let generated = format!("generated-{:09}", self.0.lock().version);
        let name = body["metadata"]["name"].as_str().map_or(generated, str::to_owned);
        if self.get(&plural, &name).is_some() {
            return failure(StatusCode::CONFLICT);
        }
        merge(&mut body, json!({ "metadata": { "namespace": namespace, "name": name } }));
        (StatusCode::CREATED, Json(self.apply(&plural, body)))
    }
}

async fn answer(
    State(api): State<ApiServer>,
    method: Method,
    uri: Uri,
    Query(query): Query<BTreeMap<String, String>>,
    body: Bytes,
) -> Reply {
    let path: Vec<_> = uri.path().split_once("/v1/").unwrap().1.split('/').collect();
    let (namespace, rest) = match &path[..] {
        ["namespaces", namespace, rest @ ..] => (*namespace, rest),
        rest => ("", rest),
    };
    let key = (rest[0].to_owned(), namespace.to_owned(), rest.get(1).copied().unwrap_or_default().to_owned());
    let request = format!("{method} {}", key.0);
    let interruption = api.0.lock().interruptions.remove(&request);
    if let Some(interruption) = interruption {
        interruption(&api);
    }
    let body = serde_json::from_slice(&body).unwrap_or_default();
    match method {
        _ if api.0.lock().refused.contains(&request) => failure(StatusCode::FORBIDDEN),
        Method::GET if key.2.is_empty() => api.list(&key, &query),
        Method::POST => api.create(key, body),
        _ => api.change(&method, &key, body),
    }
}

fn failure(code: StatusCode) -> Reply {
    let reason = code.canonical_reason().unwrap().replace(' ', "");
    (code, Json(json!({ "status": "Failure", "code": code.as_u16(), "reason": reason, "message": reason })))
}

/// A JSON merge patch.
fn merge(target: &mut Value, patch: Value) {
    let Value::Object(fields) = patch else { return *target = patch };
    if !target.is_object() {
        *target = json!({});
    }
    for (name, value) in fields {
        if value.is_null() {
            target.as_object_mut().unwrap().remove(&name);
        } else {
            merge(&mut target[name], value);
        }
    }
}
