//! The migration of a Kubernetes cluster, from its objects or from its Helm values.

use serde_json::{Value, json};

use super::{
    BEFORE_GOING_BACK, FlagCheck, Migration, differs, flag_findings, installed, parameters, split_image,
    step, unsupported, values,
};
use crate::{
    diagnosis::{Finding, Fix},
    model::{
        Map, Result,
        json::{items, text},
        listed, shell_word,
    },
    orchestrator::kubernetes::incumbent::{Installation, Reliances},
};

const CHART: &str = "aws-ebs-csi-driver";
const VALUES_FILE: &str = "zonal-csi-values.yaml";
const OLD_VALUES_FILE: &str = "aws-ebs-csi-driver-values.yaml";

pub(crate) struct Target<'a> {
    /// Such as `registry.example/zonal-csi`, perhaps with a tag.
    pub image: Option<&'a str>,
    pub chart: &'a str,
    /// The command that prints only the values, unless its input cannot be read twice.
    pub values_command: Option<String>,
    pub check: FlagCheck<'a>,
}

/// What has installed aws-ebs-csi-driver.
enum Installer<'a> {
    Helm { release: &'a str, chart: &'a str },
    Eks,
    Unknown,
}

impl Target<'_> {
    /// A later file wins over an earlier one.
    pub fn migrate_values(&self, files: Vec<Value>, namespace: &str) -> Result<Migration> {
        let mut theirs = json!({});
        for mut file in files {
            // A chart that has the driver's as a dependency keeps its values under its name.
            let own = values::take(&mut file, CHART).filter(Value::is_object);
            values::merge(&mut theirs, own.unwrap_or(file));
        }
        let classes = ["storageClasses", "volumeSnapshotClasses"]
            .map(|kind| Vec::from_iter(items(&theirs[kind]).cloned()));
        let mut migration = self.migrate(theirs, &Installer::Unknown, namespace)?;
        migration.findings.extend(class_findings(&classes[0], &classes[1], &[]));
        migration.findings.push(
            Finding::warning(
                "unchecked",
                "A values file shows neither the cluster's other classes, nor its volumes and nodes, nor an endpoint in the ConfigMap aws-meta.",
            )
            .fix("To check those, run this on the cluster, without --values.", None),
        );
        Ok(migration)
    }

    pub fn migrate_cluster(&self, installation: &Installation) -> Result<Migration> {
        let metadata = &installation.controller["metadata"];
        let installer = match metadata["annotations"]["meta.helm.sh/release-name"].as_str() {
            Some(release) => Installer::Helm {
                release,
                chart: metadata["labels"]["helm.sh/chart"].as_str().unwrap_or(CHART),
            },
            None if metadata["labels"]["app.kubernetes.io/managed-by"] == "EKS" => Installer::Eks,
            None => Installer::Unknown,
        };
        let mut migration =
            self.migrate(installed::values(installation), &installer, text(&metadata["namespace"]))?;
        let Installation { storage_classes, snapshot_classes, attributes_classes, reliances, .. } =
            installation;
        migration.findings.extend(class_findings(storage_classes, snapshot_classes, attributes_classes));
        if !matches!(installer, Installer::Helm { .. }) {
            let classes = storage_classes.iter().chain(snapshot_classes);
            let others = listed(
                classes
                    .filter(|it| !installed::goes_with(it, &installation.controller))
                    .map(|it| text(&it["metadata"]["name"])),
            );
            migration.findings.extend((!others.is_empty()).then(|| {
                Finding::warning("unchecked", format!("It is not known whether uninstalling deletes these classes, which the values lack: {others}."))
                    .fix("If they were installed together with the old driver, add them to the values.", None)
            }));
        }
        migration.findings.extend(reliance_findings(reliances));
        migration.findings.extend(installation.has_beta_attributes.then(|| {
            unsupported("The cluster's VolumeAttributesClasses have the beta API. They are ignored before Kubernetes 1.34.")
        }));
        Ok(migration)
    }

    fn migrate(&self, theirs: Value, installer: &Installer, namespace: &str) -> Result<Migration> {
        let (mut values, mut findings) = values::translate(theirs)?;
        match self.image {
            Some(image) => set_image(&mut values, image),
            None => findings.push(
                Finding::warning("image", "The values name no image.").fix("Pass yours with --image.", None),
            ),
        }
        let extra = values["additionalDaemonSets"].as_object().into_iter().flatten();
        let extra = extra.map(|(name, own)| (format!("the DaemonSet {name}"), "node", own));
        let main = [("the controller", "controller"), ("the node plugin", "node")];
        for (owner, mode, own) in
            main.map(|(owner, mode)| (owner.to_owned(), mode, &values[mode])).into_iter().chain(extra)
        {
            let mut args = vec![mode.to_owned()];
            args.extend(
                own["metadataSources"].as_str().map(|sources| format!("--metadata-sources={sources}")),
            );
            args.extend(items(&own["additionalArgs"]).map(|arg| text(arg).to_owned()));
            findings.extend(flag_findings(&owner, &args, self.check));
        }
        let (steps, steps_back) = self.steps(installer, &shell_word(namespace), &values);
        Ok(Migration { values: Some(values), findings, steps, steps_back, ..Migration::default() })
    }

    fn steps(&self, installer: &Installer, namespace: &str, values: &Value) -> (Vec<Fix>, Vec<Fix>) {
        let meanwhile = "Mounted volumes keep working, and new attachments wait for the next step.";
        let when = "Once no claim is waiting for a new volume";
        let release =
            format!("zonal-csi {} --namespace {namespace} --values {VALUES_FILE}", shell_word(self.chart));
        let save = self.values_command.as_ref().map(|command| saving(command, VALUES_FILE));
        let mut there = vec![
            step(format!("Save the values as {VALUES_FILE}, while the old driver is installed."), save),
            step(
                "See that the chart takes them. If it is elsewhere, ask again with --chart.",
                format!("helm template {release} > /dev/null"),
            ),
        ];
        let mut reinstall = "Install aws-ebs-csi-driver as it was installed before.".to_owned();
        match installer {
            Installer::Helm { release: old, chart } => {
                reinstall = format!(
                    "Install the chart {chart} again, as the release {old} in the namespace {namespace}, with {OLD_VALUES_FILE}."
                );
                let old = format!("{} --namespace {namespace}", shell_word(old));
                let keep = saving(&format!("helm get values {old} --output yaml"), OLD_VALUES_FILE);
                let advice = format!(
                    "{when}, uninstall the old driver. {meanwhile} If the driver is a dependency of another chart, this does \
                     nothing, and you have to turn that dependency off."
                );
                let uninstall = format!(
                    "helm get metadata {old} | grep -x 'CHART: {CHART}' && helm uninstall {old} --cascade foreground --wait"
                );
                there.extend([step("Keep the old values, for the way back.", keep), step(advice, uninstall)]);
            }
            Installer::Eks => there.push(step(
                format!(
                    "{when}, delete the EKS add-on aws-ebs-csi-driver. {meanwhile} If the add-on owns a Pod Identity \
                     association, create that again, for the same service account."
                ),
                None,
            )),
            Installer::Unknown => {
                there.push(step(format!("{when}, uninstall the old driver, and wait until its pods are gone. {meanwhile}"), None));
            }
        }
        let advice = format!(
            "Install zonal-csi. IRSA and Pod Identity need {namespace} to be the old driver's namespace."
        );
        there.push(step(advice, format!("helm upgrade --install {release} --wait")));
        if values["nodeComponentOnly"] != true {
            let controller = shell_word(&format!(
                "deployment/{}-controller",
                values["fullnameOverride"].as_str().unwrap_or("zonal-csi")
            ));
            there.push(step(
                "Check its permissions.",
                format!("kubectl --namespace {namespace} exec {controller} -- zonal-csi doctor controller"),
            ));
        }
        let uninstall =
            format!("helm uninstall zonal-csi --namespace {namespace} --cascade foreground --wait");
        (
            there,
            vec![
                step(BEFORE_GOING_BACK, None),
                step(format!("Uninstall zonal-csi. {meanwhile}"), uninstall),
                step(reinstall, None),
            ],
        )
    }
}

/// The chart puts `containerRegistry` in front of every image, so that stays only if this one is there too.
fn set_image(values: &mut Value, image: &str) {
    let mirror = format!("{}/", text(&values["image"]["containerRegistry"]).trim_end_matches('/'));
    let in_mirror = image.strip_prefix(&mirror);
    if in_mirror.is_none() {
        values::take(values, "image.containerRegistry");
    }
    let (repository, tag) = split_image(in_mirror.unwrap_or(image));
    values["image"]["repository"] = json!(repository);
    if let Some(tag) = tag {
        values["image"]["tag"] = json!(tag);
    }
}

/// Once the old driver is gone the command fails, and must then not empty the file.
fn saving(command: &str, file: &str) -> String {
    format!("{command} > {file}.new && mv {file}.new {file}")
}

/// A class is an object of the cluster, or an entry in chart values.
fn class_findings(storage: &[Value], snapshot: &[Value], attributes: &[Value]) -> Vec<Finding> {
    type Rule = fn(&str, &Map) -> Vec<Finding>;
    let kinds: [(_, _, Rule); 3] = [
        ("StorageClass", storage, parameters::of_volumes),
        ("VolumeSnapshotClass", snapshot, parameters::of_snapshots),
        ("VolumeAttributesClass", attributes, parameters::of_attributes),
    ];
    let mut findings = Vec::new();
    for (kind, classes, rule) in kinds {
        for class in classes {
            let as_text = |(key, it): (&String, &Value)| {
                (key.clone(), it.as_str().map_or_else(|| it.to_string(), str::to_owned))
            };
            let parameters = class["parameters"].as_object().into_iter().flatten().map(as_text).collect();
            let name = text(class.get("name").unwrap_or(&class["metadata"]["name"]));
            findings.extend(rule(&format!("{kind} {name}"), &parameters));
        }
    }
    findings
}

fn reliance_findings(reliances: &Reliances) -> Vec<Finding> {
    let kinds = [
        (&reliances.windows_volumes, "These PersistentVolumes need Windows, and could not be mounted"),
        (&reliances.node_local_volumes, "These PersistentVolumes are node-local, and could not be attached"),
        (&reliances.hyperpod_nodes, "These nodes belong to SageMaker HyperPod, and could get no volume"),
    ];
    let some =
        |names: &[String]| listed(names.iter().take(5)) + if names.len() > 5 { " and more" } else { "" };
    let present = kinds.into_iter().filter(|(names, _)| !names.is_empty());
    let mut findings: Vec<_> =
        present.map(|(names, what)| unsupported(format!("{what}: {}.", some(names)))).collect();
    if !reliances.claims_with_modifications.is_empty() {
        let claims = some(&reliances.claims_with_modifications);
        findings.push(
            differs(format!(
                "A change to the ebs.csi.aws.com annotations of these claims would do nothing: {claims}."
            ))
            .fix("Use a VolumeAttributesClass.", None),
        );
    }
    findings
}
