//! A StatefulSet whose pods have two claims each, with the parts of Kubernetes that act on them. Each of those is late
//! by a random time. The benchmark of recoveries uses this too.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    time::Duration,
};

use futures::{StreamExt, future::join_all, stream::FuturesUnordered};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};
use zonal_csi::{
    csi::{
        ControllerService,
        pb::{self, controller_server::Controller as _, volume_capability as capability},
    },
    model::tags,
    sandbox::{NewVolume, Region},
};

use crate::support::{
    api_server::ApiServer,
    cluster::{CLAIMS, DRIVER, VOLUMES, ZONE},
};

pub const HOME: &str = "us-east-1a";
const TEMPLATES: [&str; 2] = ["data", "wal"];
const PROTECTION: &str = "kubernetes.io/pvc-protection";
/// The timeout that the chart gives the attacher.
const DEADLINE: Duration = Duration::from_secs(60);

pub struct World<'a> {
    pub region: Region,
    pub api: ApiServer,
    pub pods: Vec<String>,
    pub is_scaled_up: Cell<bool>,
    /// The nodes of `HOME` neither report nor hear anything, but their pods go on writing.
    is_cut_off: Cell<bool>,
    /// Every volume that a claim has been bound to.
    pub ever_bound: RefCell<BTreeSet<String>>,
    /// When each pod last began to write, and to which volumes.
    pub started: RefCell<BTreeMap<String, (Instant, Vec<String>)>>,
    controller: &'a dyn Fn() -> ControllerService,
    rng: RefCell<fastrand::Rng>,
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn claims_of(pod: &str) -> [String; 2] {
    TEMPLATES.map(|template| format!("{template}-{pod}"))
}

impl<'a> World<'a> {
    /// Each of the region's instances becomes a node.
    pub fn new(
        region: &Region,
        pods: usize,
        schedule: &str,
        controller: &'a dyn Fn() -> ControllerService,
        seed: u64,
    ) -> Self {
        let world = Self {
            region: region.clone(),
            api: ApiServer::default(),
            pods: (0..pods).map(|index| format!("db-{index}")).collect(),
            is_scaled_up: true.into(),
            is_cut_off: false.into(),
            ever_bound: RefCell::default(),
            started: RefCell::default(),
            controller,
            rng: fastrand::Rng::with_seed(seed).into(),
        };
        world.api.set_page_size(500);
        ["kube-system", "shop"].into_iter().for_each(|name| world.edit("namespaces", name, json!({})));
        world.cut_off(false);
        let spec = json!({"resources": {"requests": {"storage": "1Gi"}}});
        let templates = TEMPLATES.map(|name| json!({"metadata": {"name": name}, "spec": spec}));
        let set =
            json!({"replicas": pods, "selector": {}, "template": {}, "volumeClaimTemplates": templates});
        world.edit("statefulsets", "db", json!({"spec": set}));
        for name in world.pods.iter().flat_map(|pod| claims_of(pod)) {
            let new = NewVolume::in_zone(HOME).tag(tags::VOLUME_NAME, &name).tag(tags::MANAGED, "true");
            let at_home = json!([{"matchExpressions": [{"key": ZONE, "operator": "In", "values": [HOME]}]}]);
            let volume = json!({
                "csi": {"driver": DRIVER, "volumeHandle": region.add_volume(new).unwrap()},
                "claimRef": {"namespace": "shop", "name": name},
                "capacity": {"storage": "1Gi"},
                "nodeAffinity": {"required": {"nodeSelectorTerms": at_home}},
                "persistentVolumeReclaimPolicy": "Delete",
            });
            world.edit(
                VOLUMES,
                &format!("pv-{name}"),
                json!({"spec": volume, "status": {"phase": "Available"}}),
            );
            let annotations =
                json!({"zonal.ebs.csi/snapshots": name.starts_with("data").then_some(schedule)});
            world.edit(CLAIMS, &name, json!({"metadata": {"annotations": annotations}, "spec": spec}));
        }
        region.forget_past();
        world
    }

    pub fn edit(&self, kind: &str, name: &str, mut change: Value) {
        change["metadata"]["name"] = name.into();
        if [CLAIMS, "pods", "statefulsets"].contains(&kind) {
            change["metadata"]["namespace"] = "shop".into();
        }
        self.api.apply(kind, change);
    }

    pub fn cut_off(&self, is_cut_off: bool) {
        self.is_cut_off.set(is_cut_off);
        for node in self.region.instances() {
            let ready = json!({"type": "Ready", "status": if is_cut_off && node.zone == HOME { "Unknown" } else { "True" }});
            let status = json!({"conditions": [ready], "allocatable": {"cpu": "64", "pods": "110"}});
            self.edit(
                "nodes",
                &node.id,
                json!({"metadata": {"labels": {ZONE: node.zone}}, "status": status}),
            );
            let driver = json!({"name": DRIVER, "nodeID": node.id, "allocatable": {"count": 25}});
            self.edit("csinodes", &node.id, json!({"spec": {"drivers": [driver]}}));
        }
    }

    /// The PersistentVolume that a claim is bound to.
    pub fn volume(&self, claim: &str) -> Option<Value> {
        let claim = self.api.get(CLAIMS, claim).filter(|claim| claim["status"]["phase"] == "Bound")?;
        self.api.get(VOLUMES, text(&claim["spec"]["volumeName"]))
    }

    pub fn volumes_of(&self, pod: &str) -> Option<Vec<String>> {
        claims_of(pod)
            .iter()
            .map(|claim| Some(text(&self.volume(claim)?["spec"]["csi"]["volumeHandle"]).to_owned()))
            .collect()
    }

    /// Whether the pod runs on the volumes that its claims have now.
    pub fn is_writing(&self, pod: &str) -> bool {
        let is_ready =
            self.api.get("pods", pod).is_some_and(|it| it["status"].is_object() && !is_deleting(&it));
        is_ready
            && self.started.borrow().get(pod).map(|(_, volumes)| volumes) == self.volumes_of(pod).as_ref()
    }

    pub async fn run(&self) -> Infallible {
        let (mut kubelets, mut at_rest) = (FuturesUnordered::new(), None);
        loop {
            let pause = Duration::from_millis(self.rng.borrow_mut().u64(1..600));
            let _ = timeout(pause, async {
                while kubelets.next().await.is_some() {}
                std::future::pending::<()>().await;
            })
            .await;
            let state = Some((self.api.version(), self.is_scaled_up.get()));
            if at_rest == state {
                continue;
            }
            for pod in &self.pods {
                self.keep_pod(pod);
                kubelets.extend(self.schedule(pod).map(|(pod, volumes)| self.live(pod, volumes)));
            }
            let (now, later): (Vec<_>, Vec<_>) =
                self.api.all(CLAIMS).into_iter().partition(|_| self.rng.borrow_mut().f64() < 0.7);
            now.iter().for_each(|claim| self.sync_claim(claim));
            at_rest = state.filter(|_| later.is_empty());
            self.api.all(VOLUMES).iter().for_each(|volume| self.sync_volume(volume));
        }
    }

    fn keep_pod(&self, name: &str) {
        let pod = self.api.get("pods", name);
        let is_placed = pod.as_ref().is_some_and(|pod| pod["spec"]["nodeName"].is_string());
        match pod {
            Some(pod) if is_deleting(&pod) && !is_placed => return self.api.remove("pods", name),
            Some(pod) if !self.is_scaled_up.get() && !is_deleting(&pod) => {
                return self.edit(
                    "pods",
                    name,
                    json!({"metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"}}),
                );
            }
            _ if is_placed || !self.is_scaled_up.get() => return,
            Some(_) => {}
            None => {
                let owner = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "db", "controller": true});
                let volumes = claims_of(name)
                    .map(|claim| json!({"name": claim, "persistentVolumeClaim": {"claimName": claim}}));
                self.edit("pods", name, json!({"metadata": {"ownerReferences": [owner]}, "spec": {"containers": [], "volumes": volumes}}));
            }
        }
        for claim in claims_of(name).iter().filter(|claim| self.api.get(CLAIMS, claim).is_none()) {
            self.edit(CLAIMS, claim, json!({"spec": {"resources": {"requests": {"storage": "1Gi"}}}}));
        }
    }

    fn sync_claim(&self, claim: &Value) {
        let (name, uid) = (text(&claim["metadata"]["name"]), &claim["metadata"]["uid"]);
        let finalizers = claim["metadata"]["finalizers"].as_array().cloned().unwrap_or_default();
        if is_deleting(claim) {
            let user = name.split_once('-').and_then(|(_, pod)| self.api.get("pods", pod));
            let is_used = user.is_some_and(|pod| pod["spec"]["nodeName"].is_string());
            match Vec::from_iter(finalizers.iter().filter(|it| *it != PROTECTION || is_used)) {
                left if left.is_empty() => self.api.remove(CLAIMS, name),
                left if left.len() < finalizers.len() => {
                    self.edit(CLAIMS, name, json!({"metadata": {"finalizers": left}}))
                }
                _ => {}
            }
        } else if claim["status"]["phase"] != "Bound" {
            let is_reserved = |it: &Value| {
                let reserved = &it["spec"]["claimRef"];
                reserved["name"] == name && reserved["uid"].is_null() && it["status"].is_object()
            };
            let volume = self.api.all(VOLUMES).into_iter().find(is_reserved);
            let volume = volume.unwrap_or_else(|| panic!("promise 4: {name} would get an empty volume"));
            let (pv, bound) = (text(&volume["metadata"]["name"]), json!({"phase": "Bound"}));
            self.edit(VOLUMES, pv, json!({"spec": {"claimRef": {"uid": uid}}, "status": bound}));
            self.edit(CLAIMS, name, json!({"metadata": {"finalizers": [PROTECTION]}, "spec": {"volumeName": pv}, "status": bound}));
            self.ever_bound.borrow_mut().insert(text(&volume["spec"]["csi"]["volumeHandle"]).to_owned());
        }
    }

    fn sync_volume(&self, volume: &Value) {
        let (name, reserved) = (text(&volume["metadata"]["name"]), &volume["spec"]["claimRef"]);
        let phase = match self.api.get(CLAIMS, text(&reserved["name"])) {
            _ if reserved["uid"].is_null() => "Available",
            Some(claim) if claim["metadata"]["uid"] == reserved["uid"] => "Bound",
            _ => "Released",
        };
        let is_retained = volume["spec"]["persistentVolumeReclaimPolicy"] == "Retain";
        assert!(
            is_retained || (phase == "Bound" && !is_deleting(volume)) || phase == "Available",
            "promise 4: {name} would be deleted"
        );
        if is_deleting(volume) {
            self.api.remove(VOLUMES, name);
        } else if volume["status"]["phase"] != phase {
            self.edit(VOLUMES, name, json!({"status": {"phase": phase}}));
        }
    }

    /// Places a pod on the emptiest node that can use all its volumes. Returns it as it then is, and those volumes.
    fn schedule(&self, name: &str) -> Option<(Value, Vec<String>)> {
        self.api.get("pods", name).filter(|pod| pod["spec"]["nodeName"].is_null() && !is_deleting(pod))?;
        let mut zones = BTreeSet::new();
        for claim in claims_of(name) {
            self.api.get(CLAIMS, &claim).filter(|claim| !is_deleting(claim))?;
            let volume = self.volume(&claim)?;
            zones.extend(volume["metadata"]["labels"][ZONE].as_str().map(str::to_owned));
            let term = &volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"][0];
            zones.insert(text(&term["matchExpressions"][0]["values"][0]).to_owned());
        }
        let (pods, mut nodes) = (self.api.all("pods"), self.region.instances());
        nodes.retain(|node| {
            zones.iter().all(|zone| *zone == node.zone) && !(self.is_cut_off.get() && node.zone == HOME)
        });
        let node = nodes
            .iter()
            .min_by_key(|node| pods.iter().filter(|pod| pod["spec"]["nodeName"] == *node.id).count())?;
        self.edit("pods", name, json!({"spec": {"nodeName": node.id}}));
        self.api.get("pods", name).zip(self.volumes_of(name))
    }

    /// Plays the attacher and the kubelet for one pod, through the real controller.
    async fn live(&self, pod: Value, volumes: Vec<String>) {
        let (name, node) = (text(&pod["metadata"]["name"]), text(&pod["spec"]["nodeName"]));
        let stored =
            || self.api.get("pods", name).filter(|now| now["metadata"]["uid"] == pod["metadata"]["uid"]);
        let is_wanted = || stored().is_some_and(|now| !is_deleting(&now));
        let is_deaf = || self.is_cut_off.get() && self.region.instance(node).unwrap().zone == HOME;
        join_all(volumes.iter().map(|volume| self.publish(volume, node, &is_wanted))).await;
        let write = async {
            if is_wanted() && !is_deaf() {
                let contents = BTreeSet::from_iter(volumes.iter().map(|volume| self.region.content(volume)));
                assert_eq!(contents.len(), 1, "{name} has started on volumes of two moments: {volumes:?}");
                self.started.borrow_mut().insert(name.to_owned(), (Instant::now(), volumes.clone()));
                self.edit(
                    "pods",
                    name,
                    json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}),
                );
                while is_wanted() || is_deaf() {
                    let record = format!("{node} {}", self.region.now());
                    if volumes
                        .iter()
                        .all(|volume| self.region.volume(volume).unwrap().attachment(node).is_some())
                    {
                        volumes.iter().for_each(|volume| _ = self.region.write(node, volume, &record));
                    }
                    sleep(Duration::from_secs(2)).await;
                }
            }
            while is_deaf() {
                sleep(Duration::from_secs(2)).await;
            }
        };
        // The attacher asks for the detach of a pod that was deleted by force, whatever its node is doing.
        let detach = async {
            while is_wanted() || (stored().is_some() && is_deaf()) {
                sleep(Duration::from_secs(1)).await;
            }
            join_all(volumes.iter().map(|volume| self.unpublish(volume, node))).await;
        };
        futures::join!(write, detach);
        if stored().is_some() {
            self.api.remove("pods", name);
        }
    }

    async fn publish(&self, volume: &str, node: &str, is_wanted: &dyn Fn() -> bool) {
        let access_mode =
            Some(capability::AccessMode { mode: capability::access_mode::Mode::SingleNodeWriter.into() });
        let volume_capability = Some(pb::VolumeCapability {
            access_mode,
            access_type: Some(capability::AccessType::Block(Default::default())),
        });
        let request = pb::ControllerPublishVolumeRequest {
            volume_id: volume.into(),
            node_id: node.into(),
            volume_capability,
            ..Default::default()
        };
        retry(async || {
            !is_wanted()
                || (self.controller)().controller_publish_volume(timed(request.clone())).await.is_ok()
        })
        .await;
    }

    async fn unpublish(&self, volume: &str, node: &str) {
        let request = pb::ControllerUnpublishVolumeRequest {
            volume_id: volume.into(),
            node_id: node.into(),
            ..Default::default()
        };
        retry(async || (self.controller)().controller_unpublish_volume(timed(request.clone())).await.is_ok())
            .await;
    }
}

fn is_deleting(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

fn timed<T>(message: T) -> tonic::Request<T> {
    let mut request = tonic::Request::new(message);
    request.set_timeout(DEADLINE);
    request
}

async fn retry(attempt: impl AsyncFn() -> bool) {
    let mut backoff = Duration::from_secs(1);
    while timeout(DEADLINE, attempt()).await != Ok(true) {
        sleep(backoff).await;
        backoff = (backoff * 2).min(Duration::from_secs(30));
    }
}
