//! Turns values for aws-ebs-csi-driver's chart into values for ours.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{differs, unsupported};
use crate::{
    diagnosis::Finding,
    model::{
        Error, INCUMBENT_DRIVER_NAME, Result,
        json::{items, text},
        listed,
    },
};

const SCHEMA: &str = include_str!("../../../deploy/chart/values.schema.json");
const FOREIGN_VALUES: &str = include_str!("../../../deploy/chart/foreign-values.yaml");

pub(super) const SIDECARS: [&str; 4] = ["provisioner", "attacher", "resizer", "snapshotter"];

/// For these, null removes a default that both charts have. For any other key it means "not set".
const REMOVABLE: [&str; 6] = [
    "affinity",
    "awsAccessSecret",
    "containerSecurityContext",
    "resources",
    "securityContext",
    "tolerations",
];

#[derive(Deserialize)]
struct Foreign {
    key: String,
    #[serde(default)]
    refused: bool,
    why: String,
}

pub(super) fn translate(mut values: Value) -> Result<(Value, Vec<Finding>)> {
    let built_in = |error: String| Error::internal(format!("the chart's own files cannot be read: {error}"));
    let schema: Value = serde_json::from_str(SCHEMA).map_err(|error| built_in(error.to_string()))?;
    let foreign: Vec<Foreign> =
        serde_saphyr::from_str(FOREIGN_VALUES).map_err(|error| built_in(error.to_string()))?;

    let mut sieve = Sieve { root: &schema, unknown: Vec::new(), findings: Vec::new() };
    let keys = values.as_object().map_or(0, Map::len);
    sieve.keep_known(&mut values, &schema, "")?;
    let Sieve { unknown, mut findings, .. } = sieve;
    if keys > 0 && unknown.iter().filter(|key| !key.contains('.')).count() == keys {
        let keys = listed(unknown);
        return Err(Error::invalid(format!("aws-ebs-csi-driver's chart has none of these values: {keys}")));
    }
    if !unknown.is_empty() {
        findings.push(Finding::warning(
            "unknown",
            format!("These values are left out, as the chart has no such keys: {}.", listed(unknown)),
        ));
    }
    findings.extend(replace_images(&mut values));
    replace_metrics_address(&mut values);
    for Foreign { key, refused, why } in foreign {
        if refused && values.pointer(&format!("/{}", key.replace('.', "/"))).is_some_and(is_set) {
            findings.push(unsupported(format!("{key} is set. {why}")));
        }
        take(&mut values, key.trim_end_matches(".enabled"));
    }
    drop_unset_limits(&mut values["node"]);
    values
        .get_mut("additionalDaemonSets")
        .and_then(Value::as_object_mut)
        .into_iter()
        .flatten()
        .for_each(|(_, it)| drop_unset_limits(it));
    for class in values.get_mut("storageClasses").and_then(Value::as_array_mut).into_iter().flatten() {
        class["allowVolumeExpansion"] = json!(class["allowVolumeExpansion"] == true);
    }
    findings.extend(differences(&values));

    let mut ours = its_defaults(&values);
    merge(&mut ours, values);
    Ok((ours, findings))
}

/// Merges as Helm does with several files: maps key by key, and anything else as a whole.
pub(super) fn merge(into: &mut Value, from: Value) {
    match (into, from) {
        (Value::Object(into), Value::Object(from)) => {
            from.into_iter().for_each(|(key, value)| merge(into.entry(key).or_insert(Value::Null), value));
        }
        (into, from) => *into = from,
    }
}

/// The defaults of aws-ebs-csi-driver's chart that an installation relies on, where ours differ.
fn its_defaults(values: &Value) -> Value {
    let for_a_while = json!({"effect": "NoExecute", "operator": "Exists", "tolerationSeconds": 300});
    let mut defaults = json!({
        "driverName": INCUMBENT_DRIVER_NAME,
        "awsAccessSecret": {"name": "aws-secret"},
        // IRSA and Pod Identity know the controller by this name.
        "controller": {"serviceAccount": {"name": "ebs-csi-controller-sa"}},
        "node": {"serviceAccount": {"name": "ebs-csi-node-sa"}},
        "storageClasses": [],
        "volumeSnapshotClasses": [],
    });
    defaults["controller"]["tolerations"] =
        json!([{"key": "CriticalAddonsOnly", "operator": "Exists"}, for_a_while]);
    if values["node"]["tolerateAllTaints"] == false {
        defaults["node"]["tolerations"] = json!([for_a_while]);
    }
    for component in ["controller", "node"].into_iter().filter(|it| values[it]["enableMetrics"] == true) {
        let monitor = json!({"enabled": "auto", "interval": "15s"});
        merge(
            &mut defaults[component],
            json!({"enablePrometheusAnnotations": true, "serviceMonitor": monitor}),
        );
    }
    defaults
}

/// Holds values against the chart's schema.
struct Sieve<'a> {
    root: &'a Value,
    unknown: Vec<String>,
    findings: Vec<Finding>,
}

impl Sieve<'_> {
    /// Removes the keys that `schema` refuses, and those that are null or empty. `path` is empty, or ends in a dot.
    fn keep_known(&mut self, value: &mut Value, schema: &Value, path: &str) -> Result<()> {
        let schema =
            schema["$ref"].as_str().and_then(|it| self.root.pointer(it.strip_prefix('#')?)).unwrap_or(schema);
        let (others, name) = (&schema["additionalProperties"], path.trim_end_matches('.'));
        if is_set(value) && schema["enum"].as_array().is_some_and(|choices| !choices.contains(value)) {
            let choices = listed(items(&schema["enum"]).filter(|it| is_set(it)));
            self.findings
                .push(unsupported(format!("{name} is {value}, and the chart takes only {choices}.")));
        }
        if let Value::Array(list) = value {
            list.iter_mut().try_for_each(|item| self.keep_known(item, &schema["items"], path))?;
        }
        if value.is_null() || (*others != false && others.get("$ref").is_none()) {
            return Ok(());
        }
        let Value::Object(fields) = value else {
            return Err(Error::invalid(format!("{name} must be a map of values; check its indentation")));
        };
        for (key, mut field) in std::mem::take(fields) {
            let Some(inner) = schema["properties"].get(&key).or(others.is_object().then_some(others)) else {
                self.unknown.extend((!field.is_null()).then(|| format!("{path}{key}")));
                continue;
            };
            self.keep_known(&mut field, inner, &format!("{path}{key}."))?;
            // A DaemonSet needs nothing but its name.
            let is_empty = (field == json!({}) && !others.is_object()) || field == "";
            if !is_empty && (!field.is_null() || REMOVABLE.contains(&&*key)) {
                fields.insert(key, field);
            }
        }
        Ok(())
    }
}

/// Removes the value at a dotted path, and the maps that this leaves empty.
pub(super) fn take(values: &mut Value, path: &str) -> Option<Value> {
    let fields = values.as_object_mut()?;
    let Some((key, rest)) = path.split_once('.') else { return fields.remove(path) };
    let taken = take(fields.get_mut(key)?, rest);
    fields.retain(|own, field| own != key || *field != json!({}));
    taken
}

fn is_set(value: &Value) -> bool {
    !value.is_null() && *value != false && *value != ""
}

/// The sidecars' versions are those that our chart is tested with.
fn replace_images(values: &mut Value) -> Option<Finding> {
    let paths = SIDECARS.iter().map(|name| format!("sidecars.{name}.image")).chain(["image".to_owned()]);
    let mut is_mirrored = is_set(&values["image"]["containerRegistry"]);
    for path in paths {
        take(values, &format!("{path}.tag"));
        let repository = take(values, &format!("{path}.repository"));
        is_mirrored |= repository.is_some_and(|it| {
            !["public.ecr.aws/", "registry.k8s.io/"].iter().any(|host| text(&it).starts_with(host))
        });
    }
    is_mirrored.then(|| {
        differs(
            "The images come from a mirror, and the chart's sidecars are other images, from registry.k8s.io.",
        )
        .fix("Mirror those too, and set image.containerRegistry or each sidecar's image.repository.", None)
    })
}

fn replace_metrics_address(values: &mut Value) {
    let port =
        text(&values["controller"]["httpEndpoint"]).rsplit(':').next().and_then(|it| it.parse::<u16>().ok());
    if let Some(port) = port {
        take(values, "controller.httpEndpoint");
        merge(values, json!({"controller": {"enableMetrics": true}}));
        if port != 3301 {
            values["controller"]["ports"] = json!({"metrics": port});
        }
    }
}

/// aws-ebs-csi-driver's chart takes 0 as "not set", and ours as a number.
fn drop_unset_limits(node: &mut Value) {
    if node.is_null() {
        *node = json!({});
    }
    if let Some(fields) = node.as_object_mut() {
        fields.retain(|key, value| {
            !["volumeAttachLimit", "reservedVolumeAttachments"].contains(&&**key) || *value != 0
        });
    }
}

fn differences(values: &Value) -> Vec<Finding> {
    let mut findings = vec![
        differs("The steward runs beside the controller. It frees the pods of a node whose instance is stopped or terminated.")
            .fix("To do without that, set steward.enabled: false.", None),
        differs(format!("The commands move and evacuate will need --driver-name={INCUMBENT_DRIVER_NAME}.")),
    ];
    let is_unelected = |name: &&str| values["sidecars"][name]["leaderElection"]["enabled"] == false;
    if let Some(name) =
        SIDECARS.into_iter().find(is_unelected).filter(|_| values["controller"]["replicaCount"] != 1)
    {
        findings.push(unsupported(format!(
            "The {name} has no leader election, which needs controller.replicaCount: 1."
        )));
    }
    if items(&values["controller"]["envFrom"]).next().is_some() {
        findings.push(differs("controller.envFrom reaches only the controller and the steward. The node plugin has node.envFrom."));
    }
    if values["fips"] == true {
        findings.push(differs(
            "With fips, zonal-csi uses the FIPS endpoints, but its TLS library is not a validated module.",
        ));
    }
    if values["controller"]["podAnnotations"].to_string().contains("{{") {
        findings
            .push(differs("controller.podAnnotations has a template, which this chart passes on as it is."));
    }
    if values["controller"]["enableMetrics"] == true {
        findings.push(differs(
            "The Services for metrics have other names, and the provisioner and the attacher other ports. Check any dashboard \
             or scrape configuration that names them.",
        ));
    }
    findings
}
