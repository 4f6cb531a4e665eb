//! A store of Kubernetes objects behind the API's verbs, versions and preconditions. No controller runs
//! unless a test adds one.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    Json, Router,
    body::Bytes,
    extract::{Query, State},
    http::{Method, StatusCode, Uri},
};
use parking_lot::Mutex;
use serde_json::{Value, json};

/// A resource's plural, a namespace (empty if the resource has none), and a name.
type Key = (String, String, String);
type Reply = (StatusCode, Json<Value>);
type Interruption = Box<dyn FnOnce(&ApiServer) + Send>;
type Controllers = Box<dyn Fn(&mut Objects) + Send>;

#[derive(Clone, Default)]
pub struct ApiServer(Arc<Mutex<Server>>);

#[derive(Default)]
struct Server {
    objects: Objects,
    controllers: Option<Controllers>,
    /// The message with which each forbidden request is refused.
    refused: BTreeMap<String, String>,
    /// These pass in a dry run, and are refused otherwise.
    refused_for_real: Vec<String>,
    interruptions: BTreeMap<String, Interruption>,
    writes_until_silence: Option<u32>,
}

#[derive(Default)]
pub struct Objects {
    by_key: BTreeMap<Key, Value>,
    version: u64,
    page_size: Option<usize>,
}

impl ApiServer {
    /// The controllers act after every write, before any other request is answered.
    pub fn with_controllers(controllers: impl Fn(&mut Objects) + Send + 'static) -> Self {
        Self(Arc::new(Mutex::new(Server { controllers: Some(Box::new(controllers)), ..Server::default() })))
    }

    /// It changes with every write.
    pub fn version(&self) -> u64 {
        self.0.lock().objects.version
    }

    pub fn set_page_size(&self, size: usize) {
        self.0.lock().objects.page_size = Some(size);
    }

    pub fn router(&self) -> Router {
        Router::new().fallback(answer).with_state(self.clone())
    }

    pub fn client(&self) -> kube::Client {
        kube::Client::new(self.router(), "default")
    }

    /// Creates the object, or merges `change` into the one of its name.
    pub fn apply(&self, plural: &str, change: Value) -> Value {
        let mut server = self.0.lock();
        let object = server.objects.apply(plural, change);
        server.run_controllers();
        object
    }

    /// Stores an object that was saved earlier, with its uid and version. The controllers do not act.
    pub fn load(&self, plural: &str, object: Value) {
        let objects = &mut self.0.lock().objects;
        // New uids are made from the version, and must differ from the saved ones.
        let version = object["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap();
        objects.version = objects.version.max(version);
        objects.by_key.insert(key_of(plural, &object), object);
    }

    pub fn all(&self, plural: &str) -> Vec<Value> {
        self.0.lock().objects.all(plural)
    }

    pub fn versions(&self, plural: &str) -> Vec<Value> {
        let objects = &self.0.lock().objects.by_key;
        objects
            .iter()
            .filter(|(key, _)| key.0 == plural)
            .map(|(_, it)| it["metadata"]["resourceVersion"].clone())
            .collect()
    }

    pub fn get(&self, plural: &str, name: &str) -> Option<Value> {
        self.0.lock().objects.get(plural, name)
    }

    pub fn remove(&self, plural: &str, name: &str) {
        self.0.lock().objects.remove(plural, name);
    }

    /// Forbids a request such as `DELETE pods`, or allows it again.
    pub fn refuse(&self, request: &str, is_refused: bool) {
        if is_refused {
            self.refuse_saying(request, "Forbidden");
        } else {
            self.0.lock().refused.remove(request);
        }
    }

    pub fn refuse_saying(&self, request: &str, message: &str) {
        self.0.lock().refused.insert(request.to_owned(), message.to_owned());
    }

    /// Forbids a request, but not its dry run.
    pub fn refuse_for_real(&self, request: &str) {
        self.0.lock().refused_for_real.push(request.to_owned());
    }

    pub fn allow_everything(&self) {
        let mut server = self.0.lock();
        server.refused.clear();
        server.refused_for_real.clear();
    }

    /// Lets something happen while the next such request is on its way.
    pub fn before(&self, request: &str, interruption: impl FnOnce(&Self) + Send + 'static) {
        self.0.lock().interruptions.insert(request.to_owned(), Box::new(interruption));
    }

    /// After that many more writes nothing is answered, until this is called with `None`.
    pub fn fall_silent_after(&self, writes: Option<u32>) {
        self.0.lock().writes_until_silence = writes;
    }

    pub fn is_silent(&self) -> bool {
        self.0.lock().writes_until_silence == Some(0)
    }
}

impl Server {
    fn run_controllers(&mut self) {
        if let Some(controllers) = &self.controllers {
            controllers(&mut self.objects);
        }
    }
}

impl Objects {
    /// Creates the object, or merges `change` into the one of its name.
    pub fn apply(&mut self, plural: &str, change: Value) -> Value {
        self.version += 1;
        let new = json!({"metadata": {"uid": format!("uid-{}", self.version)}});
        let object = self.by_key.entry(key_of(plural, &change)).or_insert(new);
        merge(object, change);
        object["metadata"]["resourceVersion"] = self.version.to_string().into();
        object.clone()
    }

    pub fn all(&self, plural: &str) -> Vec<Value> {
        self.by_key.iter().filter(|(key, _)| key.0 == plural).map(|(_, object)| object.clone()).collect()
    }

    pub fn get(&self, plural: &str, name: &str) -> Option<Value> {
        self.by_key.iter().find(|(key, _)| key.0 == plural && key.2 == name).map(|(_, it)| it.clone())
    }

    pub fn remove(&mut self, plural: &str, name: &str) {
        self.version += 1;
        self.by_key.retain(|key, _| key.0 != plural || key.2 != name);
    }

    /// Pages hold two objects unless a test says otherwise, so that every listing has to follow tokens.
    fn list(&self, (plural, namespace, _): &Key, query: &BTreeMap<String, String>) -> Reply {
        let terms = |parameter| query.get(parameter).into_iter().flat_map(|selector| selector.split(','));
        let mut items = self.all(plural);
        items.retain(|it| {
            (namespace.is_empty() || it["metadata"]["namespace"] == **namespace)
                && terms("labelSelector").all(|term| meets(term, |key| &it["metadata"]["labels"][key]))
                && terms("fieldSelector")
                    .all(|term| meets(term, |path| path.split('.').fold(it, |it, field| &it[field])))
        });
        let start = query.get("continue").map_or(0, |token| token.parse().unwrap());
        let size = self.page_size.unwrap_or(2);
        let next = (start + size < items.len()).then(|| (start + size).to_string());
        let page: Vec<_> = items.into_iter().skip(start).take(size).collect();
        (StatusCode::OK, Json(json!({"metadata": {"continue": next}, "items": page})))
    }

    fn create(&mut self, (plural, namespace, _): Key, body: Value) -> Reply {
        let generated = format!("generated-{:09}", self.version);
        let name = body["metadata"]["name"].as_str().map_or(generated, str::to_owned);
        if self.get(&plural, &name).is_some() {
            return failure(StatusCode::CONFLICT, None);
        }
        (StatusCode::CREATED, Json(self.apply_at(&(plural, namespace, name), body)))
    }

    /// Answers a request that names an object.
    fn serve(&mut self, method: &Method, key: &Key, body: Value) -> Reply {
        let Some(current) = self.by_key.get(key).cloned() else {
            return failure(StatusCode::NOT_FOUND, None);
        };
        let expected = &body[if method == Method::DELETE { "preconditions" } else { "metadata" }];
        if ["uid", "resourceVersion"]
            .iter()
            .any(|it| !expected[it].is_null() && expected[it] != current["metadata"][it])
        {
            return failure(StatusCode::CONFLICT, None);
        }
        let object = match *method {
            Method::GET => current,
            Method::DELETE if body["gracePeriodSeconds"] == 0 => {
                self.version += 1;
                self.by_key.remove(key).unwrap()
            }
            // Any other deletion only begins here, and it takes a controller to finish it.
            Method::DELETE => {
                self.apply_at(key, json!({"metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"}}))
            }
            Method::PUT => {
                self.by_key.remove(key);
                self.apply_at(key, body)
            }
            _ => self.apply_at(key, body),
        };
        (StatusCode::OK, Json(object))
    }

    fn apply_at(&mut self, (plural, namespace, name): &Key, mut change: Value) -> Value {
        let namespace = (!namespace.is_empty()).then_some(namespace);
        merge(&mut change, json!({"metadata": {"namespace": namespace, "name": name}}));
        self.apply(plural, change)
    }
}

async fn answer(
    State(api): State<ApiServer>,
    method: Method,
    uri: Uri,
    Query(query): Query<BTreeMap<String, String>>,
    body: Bytes,
) -> Reply {
    if api.is_silent() {
        std::future::pending::<()>().await;
    }
    let Some((_, path)) = uri.path().split_once("/v1/") else { return failure(StatusCode::NOT_FOUND, None) };
    let path: Vec<_> = path.split('/').collect();
    let (namespace, rest) = match &path[..] {
        ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
        rest => ("", rest),
    };
    let key = (rest[0].to_owned(), namespace.to_owned(), rest.get(1).copied().unwrap_or_default().to_owned());
    let is_eviction = rest.get(2) == Some(&"eviction");
    let request = format!("{method} {}", if is_eviction { "eviction" } else { &key.0 });
    let interruption = api.0.lock().interruptions.remove(&request);
    if let Some(interruption) = interruption {
        interruption(&api);
    }
    let mut server = api.0.lock();
    if let Some(message) = server.refused.get(&request) {
        return failure(StatusCode::FORBIDDEN, Some(message));
    }
    let body: Value = serde_json::from_slice(&body).unwrap_or_default();
    let evicted = (StatusCode::CREATED, Json(json!({"status": "Success", "code": 201})));
    // A deletion has its options in its body.
    if query.contains_key("dryRun") || body["dryRun"].is_array() {
        let passed =
            if method == Method::DELETE { json!({"kind": "Status", "status": "Success"}) } else { body };
        return if is_eviction { evicted } else { (StatusCode::OK, Json(passed)) };
    }
    if server.refused_for_real.contains(&request) {
        return failure(StatusCode::FORBIDDEN, None);
    }
    let reply = match method {
        _ if is_eviction => {
            match server.objects.serve(&Method::DELETE, &key, body["deleteOptions"].clone()) {
                (StatusCode::OK, _) => evicted,
                refusal => refusal,
            }
        }
        Method::GET if key.2.is_empty() => server.objects.list(&key, &query),
        Method::POST => server.objects.create(key, body),
        _ => server.objects.serve(&method, &key, body),
    };
    if method != Method::GET {
        server.run_controllers();
        server.writes_until_silence = server.writes_until_silence.map(|left| left - 1);
    }
    reply
}

fn key_of(plural: &str, object: &Value) -> Key {
    let text = |field: &str| object["metadata"][field].as_str().unwrap_or_default().to_owned();
    (plural.to_owned(), text("namespace"), text("name"))
}

/// Tests one term of a selector, which is `KEY`, `KEY=VALUE` or `KEY!=VALUE`.
fn meets<'a>(term: &str, value_of: impl Fn(&str) -> &'a Value) -> bool {
    let Some((key, wanted)) = term.split_once('=') else { return !value_of(term).is_null() };
    (value_of(key.trim_end_matches('!')).as_str().unwrap_or_default() == wanted) != key.ends_with('!')
}

fn failure(code: StatusCode, message: Option<&str>) -> Reply {
    let reason = code.canonical_reason().unwrap().replace(' ', "");
    let message = message.unwrap_or(&reason);
    (code, Json(json!({"status": "Failure", "code": code.as_u16(), "reason": reason, "message": message})))
}

/// Applies a JSON merge patch.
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
