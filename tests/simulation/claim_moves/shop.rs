//! One pod and its claims, and what is known to be true of their data.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    time::Duration,
};

use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use zonal_csi::{
    model::tags,
    sandbox::{NewVolume, Volume},
};

use crate::{
    cluster::{Cluster, ZONES},
    support::{
        api_server::ApiServer,
        cluster::{CLAIMS, DRIVER, VOLUMES, ZONE},
    },
};

pub const MOVE: &str = "zonal.ebs.csi/move";
pub const POD: &str = "db-0";
pub const PROTECTION: &str = "kubernetes.io/pvc-protection";
pub const NOW: &str = "2027-01-01T00:00:00Z";
/// A move that has read a claim just before it was deleted may still act on that for this long.
pub const RACE: Duration = Duration::from_secs(1);

pub struct Shop<'a> {
    pub cluster: &'a Cluster,
    pub api: ApiServer,
    pub claims: Vec<String>,
    /// If not, the claims and their PersistentVolumes are static, and come from manifests.
    pub has_stateful_set: bool,
    /// An attributes class that the claims have, and that their template lacks.
    pub class: Option<&'static str>,
    pub restarts: bool,
    pub replicas: Cell<u32>,
    pub histories: RefCell<BTreeMap<String, History>>,
    /// When somebody other than the move deleted a claim, by its uid.
    pub deletions: RefCell<BTreeMap<String, Instant>>,
    /// The claims that were deleted a moment ago, and when that moment ends.
    races: RefCell<Vec<(Instant, Value)>>,
}

/// The data behind a claim's name.
#[derive(Default)]
pub struct History {
    pub acknowledged: Vec<String>,
    /// Somebody has deleted the claim, so the next one may be empty.
    pub may_be_empty: bool,
    /// The move could tell that this was not its own doing, so the next one must be.
    pub must_be_empty: bool,
    /// Kubernetes has deleted a volume of it, as the reclaim policy asked.
    pub is_reclaimed: bool,
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn gib(quantity: &Value) -> u32 {
    text(quantity).trim_end_matches("Gi").parse().unwrap()
}

impl<'a> Shop<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        let templates = &["data", "wal"][..cluster.pick(&[1, 2, 2])];
        let shop = Self {
            cluster,
            api: ApiServer::default(),
            claims: templates.iter().map(|template| format!("{template}-{POD}")).collect(),
            has_stateful_set: cluster.chance(0.7),
            class: cluster.chance(0.3).then_some("fast"),
            restarts: cluster.chance(0.6),
            replicas: Cell::new(1),
            histories: RefCell::default(),
            deletions: RefCell::default(),
            races: RefCell::default(),
        };
        if shop.has_stateful_set {
            let template = |name| json!({"metadata": {"name": name}, "spec": Self::template()});
            let templates: Vec<_> = templates.iter().map(template).collect();
            shop.edit(
                "statefulsets",
                "db",
                json!({"spec": {"selector": {}, "template": {}, "volumeClaimTemplates": templates}}),
            );
        }
        for name in &shop.claims {
            shop.histories.borrow_mut().insert(name.clone(), History::default());
            shop.provision(&format!("pv-{name}"), name, shop.class);
            shop.create_claim(name, Some(&format!("pv-{name}")), shop.class);
        }
        cluster.region.forget_past();
        shop
    }

    fn template() -> Value {
        json!({"resources": {"requests": {"storage": "1Gi"}}})
    }

    pub fn create_claim(&self, name: &str, volume: Option<&str>, class: Option<&str>) {
        let mut spec = Self::template();
        (spec["volumeName"], spec["volumeAttributesClassName"]) = (json!(volume), json!(class));
        self.edit(CLAIMS, name, json!({"metadata": {"finalizers": [PROTECTION]}, "spec": spec}));
    }

    /// Makes an empty volume in zone a, and a PersistentVolume that is reserved for `claim`.
    pub fn provision(&self, name: &str, claim: &str, class: Option<&str>) {
        let new = NewVolume::in_zone(ZONES[0]).tag(tags::VOLUME_NAME, name).tag(tags::MANAGED, "true");
        let spec = json!({
            "csi": {"driver": DRIVER, "volumeHandle": self.cluster.region.add_volume(new).unwrap()},
            "claimRef": {"namespace": "shop", "name": claim},
            "capacity": {"storage": "1Gi"},
            "volumeAttributesClassName": class,
        });
        self.edit(VOLUMES, name, json!({"spec": spec}));
        self.apply_manifest(name);
    }

    /// Sets the fields of a PersistentVolume that both a manifest and a move have.
    pub fn apply_manifest(&self, name: &str) {
        let change = json!({"metadata": {"labels": {ZONE: ZONES[0]}}, "spec": {"persistentVolumeReclaimPolicy": "Delete"}});
        self.edit(VOLUMES, name, change);
    }

    pub fn edit(&self, kind: &str, name: &str, mut change: Value) {
        change["metadata"]["name"] = name.into();
        if kind != VOLUMES {
            change["metadata"]["namespace"] = "shop".into();
        }
        self.api.apply(kind, change);
    }

    pub fn scale(&self, replicas: u32) {
        self.replicas.set(replicas);
        if self.has_stateful_set {
            self.edit("statefulsets", "db", json!({"spec": {"replicas": replicas}}));
        }
    }

    pub fn delete_pod(&self) {
        if self.api.get("pods", POD).is_some() {
            self.edit("pods", POD, json!({"metadata": {"deletionTimestamp": NOW}}));
        }
    }

    /// Deletes a claim, as a person or the garbage collector would.
    pub fn delete_claim(&self, name: &str) {
        let Some(claim) =
            self.api.get(CLAIMS, name).filter(|it| it["metadata"]["deletionTimestamp"].is_null())
        else {
            return;
        };
        // While the move is itself deleting and creating the claim, it cannot tell who has deleted it.
        let is_ambiguous = claim["status"]["phase"] != "Bound" || self.is_replacing(&claim);
        self.change_history(name, |it| {
            (it.may_be_empty, it.must_be_empty) = (true, it.must_be_empty || !is_ambiguous)
        });
        self.deletions.borrow_mut().insert(text(&claim["metadata"]["uid"]).to_owned(), Instant::now());
        self.edit(CLAIMS, name, json!({"metadata": {"deletionTimestamp": NOW}}));
        self.races.borrow_mut().push((Instant::now() + RACE, claim));
    }

    /// Nor can a move that had just read the claim, and that dies before it learns that its own delete was too late.
    pub fn settle_races(&self) {
        for (_, claim) in self.races.borrow_mut().extract_if(.., |(end, _)| *end <= Instant::now()) {
            self.change_history(text(&claim["metadata"]["name"]), |it| {
                it.must_be_empty &= !self.is_replacing(&claim)
            });
        }
    }

    fn is_replacing(&self, claim: &Value) -> bool {
        let volume = self.api.get(VOLUMES, text(&claim["spec"]["volumeName"]));
        volume.is_some_and(|it| text(&it["metadata"]["annotations"][MOVE]).contains("replacing"))
    }

    fn change_history(&self, name: &str, change: impl FnOnce(&mut History)) {
        change(self.histories.borrow_mut().get_mut(name).unwrap());
    }

    pub fn has_lost_a_claim(&self) -> bool {
        !self.deletions.borrow().is_empty()
    }

    /// The PersistentVolume that a claim is bound to.
    pub fn volume(&self, claim: &str) -> Option<Value> {
        let claim = self.api.get(CLAIMS, claim).filter(|claim| claim["status"]["phase"] == "Bound")?;
        self.api.get(VOLUMES, text(&claim["spec"]["volumeName"]))
    }

    pub fn ebs_volume(&self, claim: &str) -> Option<Volume> {
        self.cluster.region.volume(text(&self.volume(claim)?["spec"]["csi"]["volumeHandle"]))
    }

    /// The pod writes again, and each claim has all that it was asked to have.
    pub async fn wait_until_all_is_well(&self) {
        let writes = || self.histories.borrow().values().map(|it| it.acknowledged.len()).min();
        let (before, began) = (writes(), Instant::now());
        let has_its_size = |name: &String| {
            let wanted =
                gib(&self.api.get(CLAIMS, name).unwrap()["spec"]["resources"]["requests"]["storage"]);
            self.ebs_volume(name).unwrap().settings.size_gib >= wanted
        };
        while writes() == before || !self.claims.iter().all(has_its_size) {
            assert!(began.elapsed() < Duration::from_secs(600), "promise 5: the pod has not got its volumes");
            sleep(Duration::from_secs(1)).await;
        }
        for name in &self.claims {
            let (claim, volume) = (self.api.get(CLAIMS, name).unwrap(), self.volume(name).unwrap());
            assert_eq!(
                [&claim, &volume].map(|it| it["spec"]["volumeAttributesClassName"].as_str()),
                [self.class; 2]
            );
            assert_eq!(volume["spec"]["persistentVolumeReclaimPolicy"], "Delete");
        }
    }
}
