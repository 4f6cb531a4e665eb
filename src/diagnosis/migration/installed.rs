//! Works out the values with which aws-ebs-csi-driver's chart would give what is installed. That also serves for the
//! EKS add-on and for plain manifests, which have no such values.

use serde_json::{Map, Value, json};

use super::values::{SIDECARS, merge};
use crate::{
    model::json::{items, text},
    orchestrator::kubernetes::incumbent::{Installation, PLUGIN_CONTAINER},
};

const EXTRA_NODE: &str = "ebs-csi-node-";

/// What that chart sets by itself. A name that ends in `=` stands for every value of the flag.
const ITS_FLAGS: &[&str] = &[
    "controller",
    "node",
    "--endpoint=",
    "--batching=",
    "--user-agent-extra=",
    "--csi-mount-point-prefix=",
    "--csi-address=",
    "--http-endpoint=",
    "--v=",
    "--feature-gates=Topology=true",
    "--feature-gates=VolumeAttributesClass=",
    "--feature-gates=MutableCSINodeAllocatableCount=",
    "--extra-create-metadata",
    "--extra-modify-metadata",
    "--leader-election=",
    "--default-fstype=",
    "--kube-api-qps=20",
    "--kube-api-burst=100",
    "--worker-threads=100",
    "--workers=100",
    "--timeout=60s",
    "--timeout=6m",
    "--retry-interval-max=30m",
    "--retry-interval-max=5m",
    "--handle-volume-inuse-error=false",
    "--logging-format=",
    "--k8s-tag-cluster-id=",
    "--extra-tags=",
    "--volume-attach-limit=",
    "--reserved-volume-attachments=",
    "--metadata-sources=",
    "--legacy-xfs=true",
];
const ITS_VARIABLES: &[&str] =
    &["CSI_ENDPOINT", "CSI_NODE_NAME", "AWS_SAGEMAKER_ENDPOINT", "GODEBUG", "ADDRESS", "ENABLE_VAC_FALLBACK"];
const ITS_VOLUMES: &[&str] = &[
    "socket-dir",
    "kubelet-dir",
    "plugin-dir",
    "registration-dir",
    "device-dir",
    "probe-dir",
    "selinux-sysfs",
    "selinux-config",
];
/// The prefixes of the labels and annotations that name the old release, or that tools have added.
const ITS_MARKS: &[&str] = &[
    "app.kubernetes.io/",
    "helm.sh/",
    "meta.helm.sh/",
    "kubectl.kubernetes.io/",
    "argocd.argoproj.io/tracking-id",
];

pub(super) fn values(installation: &Installation) -> Value {
    let deployment = &installation.controller;
    let mut values = json!({
        "controller": controller(installation),
        "imagePullSecrets": pod(deployment)["imagePullSecrets"],
        "storageClasses": classes(&installation.storage_classes, deployment),
        "volumeSnapshotClasses": classes(&installation.snapshot_classes, deployment),
    });
    for name in SIDECARS {
        if let Some(sidecar) = container(deployment, &format!("csi-{name}")) {
            values["sidecars"][name] = json!({
                "image": {"repository": sidecar["image"]},
                "additionalArgs": unless_empty(other_flags(sidecar)),
                "env": unless_empty(other_variables(sidecar)),
            });
        }
    }
    values["sidecars"]["metadataLabeler"]["enabled"] =
        json!(container(deployment, "metadata-labeler").is_some());
    let is_linux = |set: &&Value| pod(set)["nodeSelector"]["kubernetes.io/os"] != "windows";
    let suffix = |set: &Value| text(&set["metadata"]["name"]).strip_prefix(EXTRA_NODE).map(str::to_owned);
    let (mains, extras): (Vec<_>, Vec<_>) =
        installation.daemon_sets.iter().filter(is_linux).partition(|set| suffix(set).is_none());
    for set in mains {
        let namespace = &set["metadata"]["namespace"];
        values["node"] = node(set);
        values["node"]["namespaceOverride"] =
            json!(Some(namespace).filter(|it| **it != deployment["metadata"]["namespace"]));
        values["node"]["serviceAccount"] = service_account(installation, set);
    }
    for set in extras {
        let own = without_inheriting(node(set), &values["node"]);
        values["additionalDaemonSets"][suffix(set).unwrap_or_default()] = own;
    }
    values
}

/// An additional DaemonSet gets from `node` whatever it does not set, so it has to undo the flags that it lacks.
fn without_inheriting(mut own: Value, main: &Value) -> Value {
    let unset = [
        ("additionalArgs", json!([])),
        ("volumeAttachLimit", json!(-1)),
        ("reservedVolumeAttachments", json!(-1)),
        ("metadataSources", json!("imds,kubernetes")),
        ("legacyXFS", json!(false)),
    ];
    for (key, nothing) in unset {
        if own[key].is_null() && !main[key].is_null() {
            own[key] = nothing;
        }
    }
    own
}

/// Whether uninstalling aws-ebs-csi-driver is known to delete this object.
pub(super) fn goes_with(object: &Value, deployment: &Value) -> bool {
    let mark = |it: &Value, kind: &str, key: &str| {
        text(&it["metadata"][kind][key]).split(':').next().unwrap_or_default().to_owned()
    };
    let owners = [
        ("annotations", "meta.helm.sh/release-name"),
        ("annotations", "argocd.argoproj.io/tracking-id"),
        ("labels", "app.kubernetes.io/name"),
    ];
    let owner = owners.into_iter().find(|(kind, key)| !mark(deployment, kind, key).is_empty());
    let has_same_owner =
        owner.is_some_and(|(kind, key)| mark(object, kind, key) == mark(deployment, kind, key));
    let is_kept = mark(object, "annotations", "helm.sh/resource-policy") == "keep";
    !is_kept && (has_same_owner || object["metadata"]["name"] == "ebs-csi-default-sc")
}

fn controller(installation: &Installation) -> Value {
    let deployment = &installation.controller;
    let plugin = container(deployment, PLUGIN_CONTAINER).unwrap_or(&Value::Null);
    let provisioner = container(deployment, "csi-provisioner").unwrap_or(&Value::Null);
    let pairs =
        flags(plugin, "--extra-tags=").flat_map(|list| list.split(',')).filter_map(|it| it.split_once('='));
    let tags = Map::from_iter(pairs.map(|(key, value)| (key.trim().to_owned(), value.trim().into())));
    let mut values = workload(deployment);
    let own = json!({
        "replicaCount": deployment["spec"]["replicas"],
        "k8sTagClusterId": flags(plugin, "--k8s-tag-cluster-id=").last(),
        "extraVolumeTags": tags,
        "httpEndpoint": flags(plugin, "--http-endpoint=").last(),
        "defaultFsType": flags(provisioner, "--default-fstype=").last(),
        "extraCreateMetadata": flags(provisioner, "--extra-create-metadata").last().is_some_and(|it| it != "=false"),
        "volumeModificationFeature": {"enabled": container(deployment, "volumemodifier").is_some()},
        "topologySpreadConstraints": pod(deployment)["topologySpreadConstraints"],
        "serviceAccount": service_account(installation, deployment),
    });
    merge(&mut values, own);
    values
}

fn node(set: &Value) -> Value {
    let plugin = container(set, PLUGIN_CONTAINER).unwrap_or(&Value::Null);
    let kubelet = items(&pod(set)["volumes"]).find(|volume| volume["name"] == "kubelet-dir");
    let mut values = workload(set);
    let tolerates_all = items(&values["tolerations"]).any(|it| *it == json!({"operator": "Exists"}));
    let number = |prefix| flags(plugin, prefix).last().and_then(|it| it.parse::<i64>().ok());
    let own = json!({
        "volumeAttachLimit": number("--volume-attach-limit="),
        "reservedVolumeAttachments": number("--reserved-volume-attachments="),
        "metadataSources": flags(plugin, "--metadata-sources=").last(),
        "legacyXFS": flags(plugin, "--legacy-xfs=true").next().map(|_| true),
        "kubeletPath": kubelet.map(|volume| &volume["hostPath"]["path"]),
        "enableMetrics": flags(plugin, "--http-endpoint=").next().is_some(),
        "tolerateAllTaints": tolerates_all,
    });
    merge(&mut values, own);
    values
}

/// What the controller's values and the node plugin's have in common.
fn workload(object: &Value) -> Value {
    let (pod, metadata) = (pod(object), &object["spec"]["template"]["metadata"]);
    let plugin = container(object, PLUGIN_CONTAINER).unwrap_or(&Value::Null);
    let added =
        |list| unless_empty(items(list).filter(|it| !ITS_VOLUMES.contains(&text(&it["name"]))).collect());
    let mut values = json!({
        "additionalArgs": unless_empty(other_flags(plugin)),
        "logLevel": flags(plugin, "--v=").last().and_then(|level| level.parse::<u8>().ok()),
        "loggingFormat": flags(plugin, "--logging-format=").last(),
        "env": unless_empty(other_variables(plugin)),
        "envFrom": plugin["envFrom"],
        "volumes": added(&pod["volumes"]),
        "volumeMounts": added(&plugin["volumeMounts"]),
        "podLabels": other_marks(&metadata["labels"]),
        "podAnnotations": other_marks(&metadata["annotations"]),
    });
    let copied = [
        "affinity",
        "dnsConfig",
        "hostNetwork",
        "initContainers",
        "nodeSelector",
        "priorityClassName",
        "tolerations",
    ];
    for (key, value) in copied.into_iter().filter_map(|key| Some((key, pod.get(key)?))) {
        values[key] = value.clone();
    }
    if let Some(resources) = plugin.get("resources") {
        values["resources"] = resources.clone();
    }
    values
}

/// An account that something else has made, such as eksctl, outlives the old release, and is used as it is.
fn service_account(installation: &Installation, workload: &Value) -> Value {
    let name = &pod(workload)["serviceAccountName"];
    let is_its = |it: &&Value| {
        it["metadata"]["name"] == *name && it["metadata"]["namespace"] == workload["metadata"]["namespace"]
    };
    match installation.service_accounts.iter().find(is_its) {
        Some(account) if !goes_with(account, &installation.controller) => {
            json!({"name": name, "create": false})
        }
        account => {
            json!({"name": name, "annotations": account.map(|it| other_marks(&it["metadata"]["annotations"]))})
        }
    }
}

/// The classes that our chart has to create again.
fn classes(all: &[Value], deployment: &Value) -> Vec<Value> {
    let entry = |class: &Value| {
        let (metadata, mut fields) = (&class["metadata"], class.as_object().cloned().unwrap_or_default());
        fields
            .retain(|key, _| !["apiVersion", "kind", "metadata", "provisioner", "driver"].contains(&&**key));
        fields.insert("name".to_owned(), metadata["name"].clone());
        for kind in ["labels", "annotations"] {
            fields.extend(
                Some(other_marks(&metadata[kind]))
                    .filter(|it| !it.is_empty())
                    .map(|it| (kind.to_owned(), it.into())),
            );
        }
        Value::Object(fields)
    };
    all.iter().filter(|class| goes_with(class, deployment)).map(entry).collect()
}

fn pod(workload: &Value) -> &Value {
    &workload["spec"]["template"]["spec"]
}

fn container<'a>(workload: &'a Value, name: &str) -> Option<&'a Value> {
    items(&pod(workload)["containers"]).find(|container| container["name"] == name)
}

/// What follows `prefix` in each argument that has it.
fn flags<'a>(container: &'a Value, prefix: &'a str) -> impl Iterator<Item = &'a str> {
    items(&container["args"]).filter_map(move |arg| text(arg).strip_prefix(prefix))
}

fn other_flags(container: &Value) -> Vec<&Value> {
    let is_own =
        |arg: &str| ITS_FLAGS.iter().any(|own| arg == *own || (own.ends_with('=') && arg.starts_with(own)));
    // As a value of that chart, 0 would mean "not set".
    let reserves_none = |arg: &str| arg == "--reserved-volume-attachments=0";
    items(&container["args"]).filter(|arg| !is_own(text(arg)) || reserves_none(text(arg))).collect()
}

fn other_variables(container: &Value) -> Vec<&Value> {
    // Our chart sets these by itself too.
    let is_default_secret = |it: &Value| {
        let source = &it["valueFrom"]["secretKeyRef"];
        source["name"] == "aws-secret" && ["key_id", "access_key"].contains(&text(&source["key"]))
    };
    items(&container["env"])
        .filter(|it| !ITS_VARIABLES.contains(&text(&it["name"])) && !is_default_secret(it))
        .collect()
}

fn other_marks(marks: &Value) -> Map<String, Value> {
    let mut marks = marks.as_object().cloned().unwrap_or_default();
    marks.retain(|key, _| key != "app" && !ITS_MARKS.iter().any(|own| key.starts_with(own)));
    marks
}

fn unless_empty(list: Vec<&Value>) -> Value {
    if list.is_empty() { Value::Null } else { json!(list) }
}
