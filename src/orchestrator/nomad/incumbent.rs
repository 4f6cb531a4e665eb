//! Reads the jobs that run aws-ebs-csi-driver, from Nomad or from a file, and its volumes. Nothing here writes.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::Value;

use super::{hcl, http::Nomad};
use crate::model::{
    Error, INCUMBENT_DRIVER_NAME, Map, Result,
    json::{items, text},
};

/// A task that has a `csi_plugin` block.
pub(crate) struct PluginTask {
    pub job: String,
    pub name: String,
    /// Its `args`, after its `command` if that is the mode.
    pub args: Vec<String>,
    pub has_entrypoint: bool,
    /// Whether its task driver runs a `command` of the host, and no image.
    pub is_on_host: bool,
    /// Its image, or that command.
    pub program: String,
}

pub(crate) struct RegisteredVolume {
    pub name: String,
    pub parameters: Map,
    pub names_its_filesystem: bool,
}

/// Reads a job in plain HCL, or the JSON that `nomad job run -output` and `nomad job inspect` print.
pub(crate) fn tasks_in_file(file: &str) -> Result<Vec<PluginTask>> {
    let advice = "nomad job run -output FILE | zonal-csi migrate --job -";
    let body: Value = serde_json::from_str(file.trim_start_matches('\u{feff}'))
        .or_else(|_| hcl::read(file))
        .map_err(|line| {
            Error::invalid(format!(
                "line {line} has a mistake, or an expression that needs Nomad to evaluate it; run {advice}"
            ))
        })?;
    let blocks = |parent: &Value, kind| parent[kind].as_object().cloned().unwrap_or_default();
    let mut tasks = tasks_of(body.get("Job").unwrap_or(&body));
    for (job, block) in blocks(&body, "job") {
        for (name, task) in blocks(&block, "group").values().flat_map(|group| blocks(group, "task")) {
            let config = &task["config"];
            let has_expression =
                |word: &Value| word.as_str().is_none_or(|it| it.contains("var.") || it.contains("local."));
            if config["args"]
                .as_array()
                .map_or(!config["args"].is_null(), |args| args.iter().any(has_expression))
            {
                return Err(Error::invalid(format!(
                    "the args of task {name} need Nomad to evaluate them; run {advice}"
                )));
            }
            tasks.extend(
                task.get("csi_plugin").map(|_| PluginTask::new(&job, &name, text(&task["driver"]), config)),
            );
        }
    }
    if tasks.is_empty() {
        return Err(Error::invalid(
            "it has no task with a csi_plugin block; pass the job that runs aws-ebs-csi-driver",
        ));
    }
    Ok(tasks)
}

fn tasks_of(job: &Value) -> Vec<PluginTask> {
    let tasks = items(&job["TaskGroups"]).flat_map(|group| items(&group["Tasks"]));
    let plugins = tasks.filter(|task| task["CSIPluginConfig"].is_object());
    plugins
        .map(|task| {
            PluginTask::new(text(&job["ID"]), text(&task["Name"]), text(&task["Driver"]), &task["Config"])
        })
        .collect()
}

impl PluginTask {
    fn new(job: &str, name: &str, driver: &str, config: &Value) -> Self {
        let is_on_host = ["exec", "raw_exec"].contains(&driver);
        let mode =
            config.get("command").filter(|command| ["all", "controller", "node"].contains(&text(command)));
        let words = mode.into_iter().chain(items(&config["args"]));
        Self {
            job: job.to_owned(),
            name: name.to_owned(),
            args: words.map(|word| text(word).to_owned()).collect(),
            has_entrypoint: config.get("entrypoint").or(config.get("command")).is_some(),
            is_on_host,
            program: text(&config[if is_on_host { "command" } else { "image" }]).to_owned(),
        }
    }
}

impl Nomad {
    /// The tasks of every plugin that goes by aws-ebs-csi-driver's name.
    pub(crate) async fn incumbent_tasks(&self) -> Result<Vec<PluginTask>> {
        let plugins: Vec<Value> = self.list("list the plugins", &["plugins"], &[("type", "csi")]).await?;
        let mut jobs = BTreeSet::new();
        for plugin in plugins.iter().filter(|plugin| plugin["Provider"] == INCUMBENT_DRIVER_NAME) {
            let path = ["plugin", "csi", text(&plugin["ID"])];
            let plugin: Value = self.in_namespace("*").get("read a plugin", &path).await?.unwrap_or_default();
            let job = |it: &Value| (text(&it["Namespace"]).to_owned(), text(&it["JobID"]).to_owned());
            jobs.extend(items(&plugin["Allocations"]).map(job));
        }
        let mut tasks = Vec::new();
        for (namespace, id) in jobs {
            let job = self.in_namespace(&namespace).get("read a plugin's job", &["job", &id]).await?;
            tasks.extend(job.iter().flat_map(tasks_of));
        }
        if tasks.is_empty() {
            return Err(Error::not_found(format!(
                "no job that the token may read runs the plugin {INCUMBENT_DRIVER_NAME}; check NOMAD_ADDR, or pass --job FILE"
            )));
        }
        Ok(tasks)
    }

    pub(crate) async fn incumbent_volumes(&self) -> Result<Vec<RegisteredVolume>> {
        let mut volumes = Vec::new();
        for listed in self.all_volumes().await?.iter().filter(|it| it.provider == INCUMBENT_DRIVER_NAME) {
            let volume: Value =
                self.in_namespace(&listed.namespace).volume_as(&listed.id).await?.unwrap_or_default();
            volumes.push(RegisteredVolume {
                name: format!("{}/{}", listed.namespace, listed.id),
                parameters: Map::deserialize(&volume["Parameters"]).unwrap_or_default(),
                names_its_filesystem: !text(&volume["MountOptions"]["FSType"]).is_empty(),
            });
        }
        Ok(volumes)
    }
}
