//! The migration of a Kubernetes cluster, from its objects or from its Helm values.

use serde_json::{Value, json};

use super::{
    BEFORE_GOING_BACK, FlagCheck, Migration, differs, flag_findings, installed, items, parameters, step,
    text, unsupported, values,
};
use crate::{
    diagnosis::{Finding, Fix},
    model::{Map, Result, listed, shell_word},
    orchestrator::kubernetes::incumbent::{Installation, Reliances},
};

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
    Helm { release: &'a str },
    Eks,
    Unknown,
}

impl Target<'_> {
    /// A later file wins over an earlier one.
    pub fn migrate_values(&self, files: Vec<Value>) -> Result<Migration> {
        let mut theirs = json!({});
        files.into_iter().for_each(|file| values::merge(&mut theirs, file));
        let classes = ["storageClasses", "volumeSnapshotClasses"]
            .map(|kind| Vec::from_iter(items(&theirs[kind]).cloned()));
        let mut migration = self.migrate(theirs, &Installer::Unknown, "kube-system")?;
        migration.findings.extend(class_findings(&classes[0], &classes[1], &[]));
        migration.findings.push(
            Finding::warning(
                "unchecked",
                "A values file shows neither the cluster's other classes, nor its volumes and nodes.",
            )
            .fix("To check those, run this on the cluster, without --values.", None),
        );
        Ok(migration)
    }

    pub fn migrate_cluster(&self, installation: &Installation) -> Result<Migration> {
        let metadata = &installation.controller["metadata"];
        let installer = match metadata["annotations"]["meta.helm.sh/release-name"].as_str() {
            Some(release) => Installer::Helm { release },
            None if metadata["labels"]["app.kubernetes.io/managed-by"] == "EKS" => Installer::Eks,
            None => Installer::Unknown,
        };
        let mut migration =
            self.migrate(installed::values(installation), &installer, text(&metadata["namespace"]))?;
        let Installation { storage_classes, snapshot_classes, attributes_classes, reliances, .. } =
            installation;
        migration.findings.extend(class_findings(storage_classes, snapshot_classes, attributes_classes));
        migration.findings.extend(reliance_findings(reliances));
        migration.findings.extend(installation.has_beta_attributes.then(|| {
            unsupported("The cluster's VolumeAttributesClasses have the beta API. They are ignored before Kubernetes 1.34.")
        }));
        Ok(migration)
    }

    fn migrate(&self, theirs: Value, installer: &Installer, namespace: &str) -> Result<Migration> {
        let (mut values, mut findings) = values::translate(theirs)?;
        match self
            .image
            .map(|image| image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).ok_or(image))
        {
            Some(Ok((repository, tag))) => {
                values::merge(&mut values, json!({"image": {"repository": repository, "tag": tag}}))
            }
            Some(Err(repository)) => values["image"]["repository"] = json!(repository),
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
        let (steps, steps_back) = self.steps(installer, &shell_word(namespace));
        Ok(Migration { values: Some(values), findings, steps, steps_back, ..Migration::default() })
    }

    fn steps(&self, installer: &Installer, namespace: &str) -> (Vec<Fix>, Vec<Fix>) {
        let meanwhile = "Mounted volumes keep working, and new attachments wait for the next step.";
        let save = self.values_command.as_ref().map(|command| saving(command, VALUES_FILE));
        let mut there =
            vec![step(format!("Save the values as {VALUES_FILE}, while the old driver is installed."), save)];
        let mut reinstall = step("Install aws-ebs-csi-driver as it was installed before.", None);
        match installer {
            Installer::Helm { release } => {
                let release = format!("{} --namespace {namespace}", shell_word(release));
                there.extend([
                    step("Keep the old values, for the way back.", saving(&format!("helm get values {release} --output yaml"), OLD_VALUES_FILE)),
                    step(format!("Once no claim is waiting for a new volume, uninstall the old driver. {meanwhile}"), format!("helm uninstall {release} --cascade foreground --wait")),
                ]);
                reinstall = step(format!("Install the same version of aws-ebs-csi-driver's chart again, with {OLD_VALUES_FILE}."), None);
            }
            Installer::Eks => there.push(step(
                format!(
                    "Once no claim is waiting for a new volume, delete the EKS add-on aws-ebs-csi-driver. {meanwhile} If the add-on \
                     owns a Pod Identity association, create that again, for the same service account."
                ),
                None,
            )),
            Installer::Unknown => there.push(step(
                format!("Once no claim is waiting for a new volume, uninstall the old driver, and wait until its pods are gone. {meanwhile}"),
                None,
            )),
        }
        let chart = shell_word(self.chart);
        there.extend([
            step("Install zonal-csi, in the namespace that the old driver had.", format!("helm upgrade --install zonal-csi {chart} --namespace {namespace} --values {VALUES_FILE} --wait")),
            step("Check its permissions.", format!("kubectl --namespace {namespace} exec deployment/zonal-csi-controller -- zonal-csi doctor controller")),
        ]);
        let uninstall =
            format!("helm uninstall zonal-csi --namespace {namespace} --cascade foreground --wait");
        (
            there,
            vec![
                step(BEFORE_GOING_BACK, None),
                step(format!("Uninstall zonal-csi. {meanwhile}"), uninstall),
                reinstall,
            ],
        )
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
