//! A Kubernetes cluster whose claims a steward may grow. No resizer runs in it.

use serde_json::{Value, json};
use zonal_csi::sandbox::{Modification, ModificationState, NewVolume};

use super::{Plugin, STEWARD, until, volume_of};
use crate::{
    monitoring::Steward,
    terminal::Terminal,
    world::{DRIVER, World},
};

const USAGE: &str = "zonal.ebs.csi/usage";

pub(super) struct Scene {
    pub world: World,
    pub terminal: Terminal,
    /// That of the node `n1`.
    pub plugin: Plugin,
}

impl Scene {
    pub async fn new() -> Self {
        let world = World::new();
        world.install_driver();
        world.edit("storageclasses", "gp3", json!({ "provisioner": DRIVER, "allowVolumeExpansion": true }));
        let scene =
            Self { terminal: Terminal::with_kubernetes(&world).await, plugin: Plugin::start().await, world };
        scene.run_plugin("default", "n1", &scene.plugin);
        scene
    }

    pub fn run_plugin(&self, namespace: &str, node: &str, plugin: &Plugin) {
        let container =
            json!({ "name": "node", "ports": [{ "name": "health", "containerPort": plugin.port }] });
        let pod = json!({
            "metadata": { "namespace": namespace, "labels": { "zonal.ebs.csi/node-plugin": DRIVER } },
            "spec": { "nodeName": node, "containers": [container] },
            "status": { "phase": "Running", "podIP": "127.0.0.1" },
        });
        self.world.edit("pods", &format!("plugin-{namespace}-{node}"), pod);
    }

    /// Adds a claim of 100 GiB on `n1` that is full, and returns its volume's id.
    pub fn full_claim(&self, name: &str, annotations: Value) -> String {
        self.full_claim_on(name, volume_of(100), annotations)
    }

    pub fn full_claim_on(&self, name: &str, volume: NewVolume, annotations: Value) -> String {
        let size = volume.size_gib;
        let id = self.world.claim(name, volume);
        let metadata = json!({ "uid": format!("uid-{name}"), "annotations": annotations });
        self.edit_claim(name, json!({ "metadata": metadata, "spec": { "storageClassName": "gp3" } }));
        self.set_size(name, size);
        self.world.attachment(name, "n1");
        self.plugin.reports(&id, size.into(), size.into());
        id
    }

    pub fn edit_claim(&self, name: &str, change: Value) {
        self.world.edit_in_shop("persistentvolumeclaims", name, change);
    }

    pub fn set_size(&self, name: &str, gib: u32) {
        let size = json!({ "storage": format!("{gib}Gi") });
        self.edit_claim(
            name,
            json!({ "spec": { "resources": { "requests": size } }, "status": { "capacity": size } }),
        );
    }

    /// Has EC2 show a modification that began `seconds` after an hour ago.
    pub fn modified(&self, id: &str, seconds: u64, state: ModificationState) {
        let started_at = self.world.region.now() - 3_600_000 + seconds * 1000;
        let modify = |volume: &mut zonal_csi::sandbox::Volume| {
            let (original, target) = (volume.settings.clone(), volume.settings.clone());
            volume.modifications = vec![Modification { state, original, target, started_at, ended_at: None }];
        };
        self.world.region.edit_volume(id, modify).unwrap();
    }

    pub fn store(&self, page: &str) {
        let metadata =
            json!({ "namespace": "default", "labels": { USAGE: DRIVER }, "annotations": { USAGE: page } });
        self.world.edit("leases", "zonal-ebs-csi-usage-0", json!({ "metadata": metadata }));
    }

    pub fn steward(&self, flags: &str) -> Steward {
        self.world.api.remove("leases", "zonal-ebs-csi-steward");
        Steward::start(&self.terminal, &format!("{STEWARD} {flags}"))
    }

    pub fn request(&self, name: &str) -> String {
        let claim = self.world.api.get("persistentvolumeclaims", name).unwrap();
        claim["spec"]["resources"]["requests"]["storage"].as_str().unwrap().to_owned()
    }

    pub async fn until_requested(&self, name: &str, size: &str) {
        until(&format!("{name} asks for {size}"), || self.request(name) != "100Gi").await;
        assert_eq!(self.request(name), size, "{name}");
    }

    pub fn events(&self, name: &str) -> Vec<String> {
        let own = self.world.api.all("events").into_iter().filter(|it| it["involvedObject"]["name"] == name);
        own.map(|it| format!("{}: {}", it["reason"].as_str().unwrap(), it["message"].as_str().unwrap()))
            .collect()
    }

    pub async fn event(&self, name: &str, start: &str) -> String {
        let find = || self.events(name).into_iter().find(|it| it.starts_with(start));
        until(&format!("{name} has the Event {start}"), || find().is_some()).await;
        find().unwrap()
    }
}
