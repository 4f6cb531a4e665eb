//! The objects of a large cluster, each made from its number, as JSON text.

use jiff::Timestamp;

pub const PODS_PER_NODE: usize = 30;
/// One pod in this many has a volume.
pub const PODS_PER_VOLUME: usize = 3;
const REPLICAS: usize = 10;
const ZONES: [&str; 3] = ["us-east-1a", "us-east-1b", "us-east-1c"];
const LONG_AGO: &str = "2020-01-01T00:00:00Z";

/// Real objects are mostly fields that the steward has no use for. These stand for them.
fn managed_fields(count: usize) -> String {
    format!(
        r#"[{{"manager":"kubelet","fieldsV1":{{{}}}}}]"#,
        joined(count, |n| format!(r#""f:field-{n}":{{".":{{}}}}"#))
    )
}

fn joined(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(",")
}

/// The parts that all objects of a kind share.
pub struct Templates {
    managed_fields: String,
    node_labels: String,
    images: String,
    env: String,
}

impl Templates {
    pub fn new() -> Self {
        Self {
            managed_fields: managed_fields(80),
            node_labels: joined(20, |n| format!(r#""example.com/label-{n}":"some-value-{n}""#)),
            images: joined(30, |n| {
                format!(r#"{{"names":["example.com/team/image-{n}:1.0"],"sizeBytes":1}}"#)
            }),
            env: joined(15, |n| format!(r#"{{"name":"VARIABLE_{n}","value":"some-value-{n}"}}"#)),
        }
    }

    pub fn node(&self, number: usize, instance: &str) -> String {
        let (zone, Self { managed_fields, node_labels, images, .. }) = (ZONES[number % ZONES.len()], self);
        format!(
            r#"{{"metadata":{{"name":"node-{number}","uid":"node-{number}","resourceVersion":"1","managedFields":{managed_fields},
            "labels":{{{node_labels},"kubernetes.io/hostname":"node-{number}","topology.kubernetes.io/zone":"{zone}"}}}},
            "spec":{{"providerID":"aws:///{zone}/{instance}"}},
            "status":{{"allocatable":{{"cpu":"16","memory":"64Gi","pods":"110"}},"images":[{images}],
            "conditions":[{{"type":"Ready","status":"True"}}]}}}}"#
        )
    }

    /// Each workload has ten replicas, which keep off each other's nodes.
    pub fn running_pod(&self, number: usize) -> String {
        let (node, app) = (number / PODS_PER_NODE, format!("app-{}", number / REPLICAS));
        let claim = number.is_multiple_of(PODS_PER_VOLUME).then(|| format!("data-{number}"));
        let placement = format!(r#""nodeName":"node-{node}""#);
        self.pod(&format!("pod-{number}"), &app, number / 1000, claim, &placement, r#""phase":"Running""#)
    }

    /// It has a spread constraint too.
    pub fn stranded_pod(&self, number: usize) -> String {
        let app = format!("app-{number}");
        let spread = format!(
            r#""topologySpreadConstraints":[{{"maxSkew":20,"topologyKey":"topology.kubernetes.io/zone",
            "whenUnsatisfiable":"DoNotSchedule","labelSelector":{{"matchLabels":{{"app":"{app}"}}}}}}]"#
        );
        let status = format!(
            r#""phase":"Pending","conditions":[{{"type":"PodScheduled","status":"False","lastTransitionTime":"{LONG_AGO}",
            "message":"0 nodes are available: volume node affinity conflict"}}]"#
        );
        let name = format!("stranded-{number}");
        self.pod(&name, &app, number * REPLICAS / 1000, Some(name.clone()), &spread, &status)
    }

    fn pod(
        &self,
        name: &str,
        app: &str,
        team: usize,
        claim: Option<String>,
        placement: &str,
        status: &str,
    ) -> String {
        let Self { managed_fields, env, .. } = self;
        let volume = claim
            .map(|claim| format!(r#"{{"name":"data","persistentVolumeClaim":{{"claimName":"{claim}"}}}}"#));
        format!(
            r#"{{"metadata":{{"name":"{name}","namespace":"team-{team}","uid":"{name}","resourceVersion":"1",
            "labels":{{"app":"{app}","statefulset.kubernetes.io/pod-name":"{name}"}},"managedFields":{managed_fields}}},
            "spec":{{{placement},"volumes":[{}],
            "containers":[{{"name":"main","env":[{env}],"resources":{{"requests":{{"cpu":"100m","memory":"1Gi"}}}}}}],
            "affinity":{{"podAntiAffinity":{{"requiredDuringSchedulingIgnoredDuringExecution":[
            {{"topologyKey":"kubernetes.io/hostname","labelSelector":{{"matchLabels":{{"app":"{app}"}}}}}}]}}}}}},
            "status":{{{status}}}}}"#,
            volume.unwrap_or_default()
        )
    }
}

pub fn csi_node(number: usize, instance: &str) -> String {
    format!(
        r#"{{"metadata":{{"name":"node-{number}"}},
        "spec":{{"drivers":[{{"name":"zonal.ebs.csi","nodeID":"{instance}","allocatable":{{"count":25}}}}]}}}}"#
    )
}

pub fn heartbeat(number: usize, renewed: Timestamp) -> String {
    format!(
        r#"{{"metadata":{{"name":"node-{number}"}},"spec":{{"renewTime":"{renewed:.6}","leaseDurationSeconds":40}}}}"#
    )
}

pub fn attachment(number: usize, node: usize, instance: &str) -> String {
    format!(
        r#"{{"metadata":{{"name":"csi-{number:064}","uid":"va-{number}","resourceVersion":"1",
        "annotations":{{"csi.alpha.kubernetes.io/node-id":"{instance}"}}}},
        "spec":{{"attacher":"zonal.ebs.csi","nodeName":"node-{node}","source":{{"persistentVolumeName":"pv-{number}"}}}}}}"#
    )
}

pub fn claim(name: &str) -> String {
    format!(
        r#"{{"metadata":{{"name":"{name}"}},"spec":{{"volumeName":"pv-{name}","storageClassName":"follows"}}}}"#
    )
}

pub fn bound_volume(number: usize) -> String {
    format!(
        r#"{{"metadata":{{"name":"pv-{number}"}},"status":{{"phase":"Bound"}},"spec":{{
        "csi":{{"driver":"zonal.ebs.csi","volumeHandle":"vol-{number:017x}"}},
        "claimRef":{{"namespace":"shop","name":"data-{number}"}}}}}}"#
    )
}

/// It is in a zone that has no node.
pub fn volume(name: &str) -> String {
    format!(
        r#"{{"metadata":{{"name":"{name}"}},"spec":{{"csi":{{"driver":"zonal.ebs.csi","volumeHandle":"vol-0123456789abcdef0"}},
        "nodeAffinity":{{"required":{{"nodeSelectorTerms":[{{"matchExpressions":[
        {{"key":"topology.kubernetes.io/zone","operator":"In","values":["us-east-1d"]}}]}}]}}}}}}}}"#
    )
}

/// It opts in, and allows no other zone. So each pod is checked against every node, and none is moved.
pub const CLASS: &str = r#"{"metadata":{"name":"follows","annotations":{"zonal.ebs.csi/follow":"true"}},
    "provisioner":"zonal.ebs.csi","allowedTopologies":[{"matchLabelExpressions":[
    {"key":"topology.kubernetes.io/zone","values":["us-east-1d"]}]}]}"#;
