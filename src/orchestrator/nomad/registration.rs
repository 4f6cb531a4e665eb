//! Moves a Nomad volume: deregisters it, and registers the copy under the same id.
//!
//! Meanwhile its registration is kept in a Nomad variable.

use std::fmt;

use futures::future::BoxFuture;
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Map as Object, Value, json};
use sha2::{Digest, Sha256};

use super::{http::Nomad, objects, spec::Spec, variables};
use crate::{
    model::{
        Error, Map, Result, Volume, VolumeId, Zone, listed, quoted,
        topology::{LEGACY_ZONE_KEY, ZONE_ID_KEY, ZONE_KEY},
    },
    orchestrator::{Binding, Step},
};

/// The fields that are needed to register a volume again. Its other fields are Nomad's own state.
const FIELDS: [&str; 17] = [
    "ID",
    "Name",
    "Namespace",
    "ExternalID",
    "PluginID",
    "Provider",
    "Topologies",
    "RequestedTopologies",
    "RequestedCapabilities",
    "RequestedCapacityMin",
    "RequestedCapacityMax",
    "Capacity",
    "MountOptions",
    "Parameters",
    "Context",
    "CloneID",
    "SnapshotID",
];

pub struct Registration {
    nomad: Nomad,
    id: String,
    spec: Option<Spec>,
    plugin_id: String,
    pub volume: VolumeId,
}

/// Its variable's items are `volume`, `registration` and, if the move was given one, `spec`.
struct Saved {
    registration: Value,
    needs_spec: bool,
    index: u64,
}

impl Registration {
    /// Finds a volume by its id. During an unfinished move, the volume may be deregistered or may already
    /// refer to the copy.
    pub async fn find(nomad: &Nomad, id: &str, driver: &str, spec: Option<Spec>) -> Result<Self> {
        let (current, saved) = (nomad.volume_as::<Value>(id).await?, read_saved(nomad, id).await?);
        let needs_spec = saved.as_ref().is_some_and(|saved| saved.needs_spec);
        let name = format!("Nomad volume {}", quoted(id));
        let registration = saved.map(|saved| saved.registration).or(current).ok_or_else(|| {
            Error::not_found(format!("{name} is not registered; check the id and NOMAD_NAMESPACE"))
        })?;
        let (provider, has_flags) = (text(&registration, "Provider"), has_mount_flags(&registration));
        let problem = match &spec {
            _ if provider != driver => {
                format!("belongs to {}; if that is this driver, pass --driver-name", quoted(provider))
            }
            None if has_flags => {
                "has mount flags, which Nomad does not reveal; pass its specification with --spec FILE"
                    .to_owned()
            }
            None if needs_spec => {
                "is being moved with a specification; pass it again with --spec FILE".to_owned()
            }
            Some(spec) if spec.id != id => {
                format!(
                    "is not the one in --spec, which is {}; pass this volume's specification",
                    quoted(&spec.id)
                )
            }
            Some(spec) if has_flags && spec.mount_options.mount_flags.is_empty() => {
                "has mount flags, and --spec has none; add them to it".to_owned()
            }
            _ => {
                let plugin_id = spec.as_ref().and_then(|spec| spec.plugin_id.clone());
                return Ok(Self {
                    nomad: nomad.clone(),
                    id: id.to_owned(),
                    plugin_id: plugin_id.unwrap_or_else(|| text(&registration, "PluginID").to_owned()),
                    volume: text(&registration, "ExternalID").parse()?,
                    spec,
                });
            }
        };
        Err(Error::precondition(format!("{name} {problem}")))
    }

    /// What an operator should know before a move to `to`.
    pub async fn cautions(&self, to: &Zone) -> Vec<String> {
        let mut cautions = Vec::new();
        if self.spec.is_none() {
            cautions.push(
                "Nomad does not say whether a volume has secrets; if this one has, pass --spec FILE"
                    .to_owned(),
            );
        }
        // The token may lack the right to read nodes, which a move does not need, so an error is ignored.
        let nodes = self.nomad.nodes(&self.plugin_id).await;
        if nodes.is_ok_and(|nodes| nodes.iter().all(|node| node.zone.as_ref() != Some(to))) {
            cautions.push(format!(
                "no client in {to} runs the plugin {}; if that zone has another plugin_id, name it in --spec FILE",
                quoted(&self.plugin_id)
            ));
        }
        cautions
    }

    /// Saves the registration, and deregisters it as soon as nothing claims it. Nomad has no other way to
    /// keep new allocations off a volume.
    async fn deregister(&self) -> Result<Step> {
        let Some(current) = self.current().await? else {
            return self.saved().await?.map(|_| Step::Done).ok_or_else(|| self.deregistered_by_another());
        };
        let volume = objects::Volume::deserialize(&current)
            .map_err(|error| Error::internal(format!("{self}: {error}")))?;
        if volume.external_id != self.volume.as_str() {
            return Err(Error::precondition(format!(
                "{self} now names {} and not {}; deregister it and run the move again",
                quoted(&volume.external_id),
                self.volume
            )));
        }
        if !volume.allocations.is_empty() {
            let users = listed(volume.allocations.iter().map(|allocation| quoted(&allocation.name)));
            return Ok(Step::Waiting(format!("the allocation {users} to be stopped")));
        }
        if volume.controllers_healthy == 0 {
            return Ok(Step::Waiting(
                "a healthy controller, without which Nomad registers nothing".to_owned(),
            ));
        }
        self.save(&current).await?;
        let request = self.nomad.request(Method::DELETE, &["volume", "csi", &self.id]);
        match self.nomad.send(&format!("deregister {self}"), request).await {
            Err(error) if error.message.contains("in use") => {
                Ok(Step::Waiting("its last claim to be released".to_owned()))
            }
            outcome => outcome.map(|_| Step::Done),
        }
    }

    async fn save(&self, current: &Value) -> Result<()> {
        let registration: Object<_, _> =
            FIELDS.iter().map(|&field| (field.to_owned(), current[field].clone())).collect();
        let mut items = json!({"volume": self.id, "registration": Value::Object(registration).to_string()});
        if self.spec.is_some() {
            items["spec"] = json!("needed");
        }
        let request = self.nomad.request(Method::PUT, &variables::segments(&variable_path(&self.id)));
        self.nomad
            .send(&format!("save {self} in a variable"), request.json(&json!({"Items": items})))
            .await
            .map(drop)
    }

    async fn register(&self, mut registration: Value) -> Result<()> {
        if let Some(spec) = &self.spec {
            registration["Secrets"] = json!(spec.secrets);
            if has_mount_flags(&registration) {
                registration["MountOptions"]["MountFlags"] = json!(spec.mount_options.mount_flags);
            }
        } else if has_mount_flags(&registration) {
            return Err(Error::precondition(format!(
                "{self} has gained mount flags; run again with --spec FILE"
            )));
        }
        let request = self.nomad.request(Method::PUT, &["volume", "csi", &self.id]);
        self.nomad
            .send(&format!("register {self}"), request.json(&json!({"Volumes": [registration]})))
            .await
            .map(drop)
    }

    async fn register_copy(&self, copy: &Volume) -> Result<Step> {
        if self.current().await?.is_some_and(|current| text(&current, "ExternalID") == copy.id.as_str()) {
            return Ok(Step::Done);
        }
        if let waiting @ Step::Waiting(_) = self.deregister().await? {
            return Ok(waiting);
        }
        let mut registration =
            self.saved().await?.ok_or_else(|| self.deregistered_by_another())?.registration;
        let topologies =
            json!([{"Segments": segments(&registration["Topologies"][0]["Segments"], &copy.location.zone)}]);
        registration["ExternalID"] = json!(copy.id);
        registration["PluginID"] = json!(self.plugin_id);
        // Nomad refuses an update whose topology request differs from the registered one. So none is added to
        // a volume that had none, and its specification keeps working.
        if !registration["RequestedTopologies"].is_null() {
            registration["RequestedTopologies"] = json!({"Required": topologies});
        }
        registration["Topologies"] = topologies;
        self.register(registration).await.map(|()| Step::Done)
    }

    async fn register_source(&self) -> Result<()> {
        if let Some(saved) = self.saved().await?
            && self.current().await?.is_none()
        {
            self.register(saved.registration).await?;
        }
        self.drop_saved().await
    }

    async fn drop_saved(&self) -> Result<()> {
        let Some(saved) = self.saved().await? else { return Ok(()) };
        let request = self.nomad.request(Method::DELETE, &variables::segments(&variable_path(&self.id)));
        self.nomad
            .send(&format!("delete the variable of {self}"), request.query(&[("cas", saved.index)]))
            .await
            .map(drop)
    }

    async fn current(&self) -> Result<Option<Value>> {
        self.nomad.volume_as(&self.id).await
    }

    /// Returns the saved registration, unless it belongs to a later move of the same id.
    async fn saved(&self) -> Result<Option<Saved>> {
        let saved = read_saved(&self.nomad, &self.id).await?;
        Ok(saved.filter(|saved| text(&saved.registration, "ExternalID") == self.volume.as_str()))
    }

    fn deregistered_by_another(&self) -> Error {
        Error::precondition(format!(
            "{self} was deregistered by someone else; register {} again, and run the move again",
            self.volume
        ))
    }
}

impl Binding for Registration {
    fn hold<'a>(&'a self, _: &'a Zone) -> BoxFuture<'a, Result<Step>> {
        Box::pin(self.deregister())
    }

    fn repoint<'a>(&'a self, copy: &'a Volume) -> BoxFuture<'a, Result<Step>> {
        Box::pin(self.register_copy(copy))
    }

    fn forget<'a>(&'a self, _: &'a Volume) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.drop_saved())
    }

    fn restore(&self) -> BoxFuture<'_, Result<Option<String>>> {
        Box::pin(async { self.register_source().await.map(|()| None) })
    }
}

impl fmt::Display for Registration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Nomad volume {}", quoted(&self.id))
    }
}

impl Nomad {
    /// Whether a move has saved this volume's registration, and has not finished.
    pub(crate) async fn is_being_moved(&self, namespace: &str, id: &str) -> Result<bool> {
        Ok(self.in_namespace(namespace).variable(&variable_path(id)).await?.is_some())
    }
}

async fn read_saved(nomad: &Nomad, id: &str) -> Result<Option<Saved>> {
    let path = variable_path(id);
    let Some(variable) = nomad.variable(&path).await? else { return Ok(None) };
    let registration = variable.items.get("registration").and_then(|text| serde_json::from_str(text).ok());
    let registration = registration.filter(Value::is_object).ok_or_else(|| {
        Error::precondition(format!(
            "could not read the variable {path}: it holds no registration; correct it"
        ))
    })?;
    Ok(Some(Saved {
        registration,
        needs_spec: variable.items.contains_key("spec"),
        index: variable.modify_index,
    }))
}

/// A variable's path allows fewer characters than a volume's id does, so it ends in a digest.
fn variable_path(id: &str) -> String {
    format!("zonal-csi/moves/{}", hex::encode(&Sha256::digest(id)[..16]))
}

fn text<'a>(registration: &'a Value, field: &str) -> &'a str {
    registration[field].as_str().unwrap_or_default()
}

fn has_mount_flags(registration: &Value) -> bool {
    registration["MountOptions"]["MountFlags"].as_array().is_some_and(|flags| !flags.is_empty())
}

/// Returns the topology segments for `zone`. They keep the old keys, because Nomad before 1.10 compares them
/// exactly with a node's.
fn segments(old: &Value, zone: &Zone) -> Map {
    let mut segments = Map::deserialize(old).unwrap_or_default();
    segments.remove(ZONE_ID_KEY);
    if !segments.contains_key(LEGACY_ZONE_KEY) {
        segments.entry(ZONE_KEY.to_owned()).or_default();
    }
    for key in [ZONE_KEY, LEGACY_ZONE_KEY] {
        segments.entry(key.to_owned()).and_modify(|value| *value = zone.to_string());
    }
    segments
}
