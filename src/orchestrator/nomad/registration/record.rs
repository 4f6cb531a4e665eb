//! The variable in which a move keeps a volume's registration. `docs/stored-formats.md` describes its items.

use reqwest::Method;
use serde::Deserialize;
use serde_json::{Map as Object, Value, json};
use sha2::{Digest, Sha256};

use super::{Registration, text};
use crate::{
    model::{Error, Kind, Result, Zone},
    orchestrator::{
        catalog::Purpose,
        nomad::{Listed, http::Nomad, variables},
        usage::ClaimName,
        workloads::Holding,
    },
};

pub(super) const FOLDER: &str = "zonal-csi/moves/";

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

pub(super) struct Saved {
    pub registration: Value,
    pub needs_spec: bool,
    pub is_restore: bool,
    pub to: Option<Zone>,
    pub stage: Stage,
    index: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    /// The variable is all that the move has changed.
    Copying,
    /// The move is deregistering the volume, or has.
    Deregistering,
    /// The move has registered the copy.
    Registered,
}

impl Registration {
    pub(super) async fn save(&self, current: &Value, to: &Zone, stage: Stage) -> Result<()> {
        let mut items = json!({"volume": self.id, "registration": fields_of(current).to_string(), "to": to});
        match stage {
            Stage::Copying => items["stage"] = json!("copying"),
            Stage::Registered => items["stage"] = json!("registered"),
            Stage::Deregistering => {}
        }
        if self.purpose != Purpose::Move {
            items["restore"] = json!("true");
        }
        if self.spec.is_some() && stage != Stage::Registered {
            items["spec"] = json!("needed");
        }
        let request = self.nomad.request(Method::PUT, &variables::segments(&path(&self.id)));
        self.nomad
            .send(&format!("save {self} in a variable"), request.json(&json!({"Items": items})))
            .await
            .map(drop)
    }

    /// Returns the saved registration, unless it belongs to a later move of the same id.
    pub(super) async fn saved(&self) -> Result<Option<Saved>> {
        let saved = read(&self.nomad, &self.id).await?;
        Ok(saved.filter(|saved| text(&saved.registration, "ExternalID") == self.volume.as_str()))
    }

    pub(super) async fn drop_saved(&self) -> Result<()> {
        let Some(saved) = self.saved().await? else { return Ok(()) };
        let request = self.nomad.request(Method::DELETE, &variables::segments(&path(&self.id)));
        self.nomad
            .send(&format!("delete the variable of {self}"), request.query(&[("cas", saved.index)]))
            .await
            .map(drop)
    }
}

impl Nomad {
    /// Whether a move has saved this volume's registration, and has not finished.
    pub(crate) async fn is_being_moved(&self, namespace: &str, id: &str) -> Result<bool> {
        Ok(self.in_namespace(namespace).variable(&path(id)).await?.is_some())
    }

    /// If so, returns the name of the volume's driver, and whether the move is a restore.
    pub(crate) async fn driver_of_move(&self, namespace: &str, id: &str) -> Result<Option<(String, bool)>> {
        Ok(read(&self.in_namespace(namespace), id)
            .await?
            .map(|saved| (text(&saved.registration, "Provider").to_owned(), saved.is_restore)))
    }

    /// The volumes that unfinished moves and restores are replacing, in every namespace whose records the token may read.
    pub(crate) async fn moving_volumes(&self, driver: &str) -> Result<Vec<Holding>> {
        self.recorded_volumes(driver, true).await
    }

    pub(in crate::orchestrator::nomad) async fn recorded_volumes(
        &self,
        driver: &str,
        with_restores: bool,
    ) -> Result<Vec<Holding>> {
        Ok(self
            .recorded_places(driver, with_restores)
            .await?
            .into_iter()
            .map(|(holding, _)| holding)
            .collect())
    }

    /// Each volume comes with the zones that it was registered in.
    pub(in crate::orchestrator::nomad) async fn recorded_places(
        &self,
        driver: &str,
        with_restores: bool,
    ) -> Result<Vec<(Holding, Vec<Zone>)>> {
        let listed = match self.in_namespace("*").variables(FOLDER).await {
            Err(error) if error.kind == Kind::PermissionDenied => Vec::new(),
            listed => listed?,
        };
        let mut holdings = Vec::new();
        for variables::Variable { namespace, path, .. } in listed {
            let saved = read_at(&self.in_namespace(&namespace), &path).await?;
            let Some(Saved { registration, .. }) = saved.filter(|it| with_restores || !it.is_restore) else {
                continue;
            };
            let zones = Listed::deserialize(&registration).map(|it| it.zones().collect()).unwrap_or_default();
            let holding = Holding {
                claim: ClaimName::Nomad { namespace, id: text(&registration, "ID").to_owned() },
                volume: text(&registration, "ExternalID").parse()?,
                is_ours: text(&registration, "Provider") == driver,
            };
            holdings.push((holding, zones));
        }
        Ok(holdings)
    }
}

pub(super) fn fields_of(volume: &Value) -> Value {
    Value::Object(
        FIELDS.iter().map(|&field| (field.to_owned(), volume[field].clone())).collect::<Object<_, _>>(),
    )
}

pub(super) async fn read(nomad: &Nomad, id: &str) -> Result<Option<Saved>> {
    read_at(nomad, &path(id)).await
}

async fn read_at(nomad: &Nomad, path: &str) -> Result<Option<Saved>> {
    let Some(variable) = nomad.variable(path).await? else { return Ok(None) };
    let item = |name| variable.items.get(name).map(String::as_str);
    let registration = item("registration").and_then(|text| serde_json::from_str(text).ok());
    let registration = registration.filter(Value::is_object).ok_or_else(|| {
        Error::precondition(format!(
            "could not read the variable {path}: it holds no registration; correct it"
        ))
    })?;
    Ok(Some(Saved {
        registration,
        needs_spec: item("spec").is_some(),
        is_restore: item("restore").is_some(),
        to: item("to").and_then(|zone| zone.parse().ok()),
        stage: match item("stage") {
            Some("copying") => Stage::Copying,
            Some("registered") => Stage::Registered,
            _ => Stage::Deregistering,
        },
        index: variable.modify_index,
    }))
}

/// A variable's path allows fewer characters than a volume's id does, so it ends in a digest.
fn path(id: &str) -> String {
    format!("{FOLDER}{}", hex::encode(&Sha256::digest(id)[..16]))
}
