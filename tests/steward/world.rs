//! A region and a cluster, and the objects that tie them together.

use serde_json::{Value, json};
use zonal_csi::sandbox::{InstanceState, Model, NewInstance, NewVolume, Region};

use crate::support::api_server::ApiServer;

pub const DRIVER: &str = "zonal.ebs.csi";
pub const A: &str = "us-east-1a";

#[derive(Clone)]
pub struct World {
    pub region: Region,
    pub api: ApiServer,
}

/// Describes a volume that the driver would have made in zone a.
pub fn csi_volume() -> NewVolume {
    NewVolume::in_zone(A).tag("CSIVolumeName", "pvc-1").tag("ebs.csi.aws.com/cluster", "true")
}

impl World {
    pub fn new() -> Self {
        Self { region: Region::new(Model::instant(), 1), api: ApiServer::default() }
    }

    /// Adds a ready node that can attach two volumes, and returns its instance's id.
    pub fn node(&self, name: &str, zone: &str) -> String {
        let instance = self.region.add_instance(NewInstance::in_zone(zone));
        let node = json!({
            "metadata": { "name": name, "labels": { "topology.kubernetes.io/zone": zone } },
            "spec": { "providerID": format!("aws:///{zone}/{instance}") },
            "status": { "conditions": [{ "type": "Ready", "status": "True" }] },
        });
        self.api.apply("nodes", node);
        self.register(name, &instance);
        instance
    }

    /// Adds the CSIDriver of a chart that is installed in the namespace `default`.
    pub fn install_driver(&self) {
        let annotations = json!({ "zonal.ebs.csi/namespace": "default" });
        self.edit("csidrivers", DRIVER, json!({ "metadata": { "annotations": annotations }, "spec": {} }));
    }

    pub fn register(&self, node: &str, instance: &str) {
        let driver = json!({ "name": DRIVER, "nodeID": instance, "allocatable": { "count": 2 } });
        self.api.apply("csinodes", json!({ "metadata": { "name": node }, "spec": { "drivers": [driver] } }));
    }

    /// Merges `change` into a cluster-scoped object.
    pub fn edit(&self, plural: &str, name: &str, mut change: Value) {
        change["metadata"]["name"] = name.into();
        self.api.apply(plural, change);
    }

    /// Merges `change` into an object in the namespace `shop`.
    pub fn edit_in_shop(&self, plural: &str, name: &str, mut change: Value) {
        change["metadata"]["namespace"] = "shop".into();
        self.edit(plural, name, change);
    }

    /// Binds the claim `shop/NAME` to the PersistentVolume `pv-NAME`.
    pub fn bind(&self, name: &str, driver: &str, handle: &str) {
        let (volume, size) = (format!("pv-{name}"), json!({ "storage": "1Gi" }));
        let (csi, claim) = (
            json!({ "driver": driver, "volumeHandle": handle }),
            json!({ "namespace": "shop", "name": name, "uid": format!("uid-{name}") }),
        );
        let bound = json!({ "spec": { "csi": csi, "claimRef": claim }, "status": { "phase": "Bound" } });
        self.edit("persistentvolumes", &volume, bound);
        let claim = json!({
            "spec": { "volumeName": volume, "resources": { "requests": size } },
            "status": { "capacity": size },
        });
        self.edit_in_shop("persistentvolumeclaims", name, claim);
    }

    /// Adds a volume, binds the claim `shop/NAME` to it, and returns its id.
    pub fn claim(&self, name: &str, volume: NewVolume) -> String {
        let id = self.region.add_volume(volume).unwrap();
        self.bind(name, DRIVER, &id);
        id
    }

    pub fn pod(&self, name: &str, claim: &str, node: Option<&str>, phase: &str) {
        let volumes = json!([{ "name": "data", "persistentVolumeClaim": { "claimName": claim } }]);
        let spec = json!({ "nodeName": node, "containers": [], "volumes": volumes });
        self.edit_in_shop("pods", name, json!({ "spec": spec, "status": { "phase": phase } }));
    }

    /// Adds the VolumeAttachment `va-CLAIM`.
    pub fn attachment(&self, claim: &str, node: &str) {
        let source = json!({ "persistentVolumeName": format!("pv-{claim}") });
        let spec = json!({ "attacher": DRIVER, "nodeName": node, "source": source });
        self.edit(
            "volumeattachments",
            &format!("va-{claim}"),
            json!({ "spec": spec, "status": { "attached": true } }),
        );
    }

    pub fn set_state(&self, instance: &str, state: InstanceState) {
        self.region.set_instance_state(instance, state).unwrap();
    }
}
