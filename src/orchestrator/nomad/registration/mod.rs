//! Moves a Nomad volume: deregisters it, and registers the copy under the same id.
//!
//! Meanwhile its registration is kept in a Nomad variable.

mod advice;
mod creation;
mod record;
mod rehearsal;
mod users;

use std::fmt;

use futures::future::BoxFuture;
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

pub(super) use self::{creation::describe, users::kept_by_disconnect};
use self::{
    record::{Saved, Stage},
    users::Users,
};
use super::{http::Nomad, objects, spec::Spec};
use crate::{
    model::{
        Error, Map, Result, Volume, VolumeId, Zone, listed, quoted,
        topology::{LEGACY_ZONE_KEY, ZONE_ID_KEY, ZONE_KEY},
    },
    orchestrator::{Binding, Step, catalog::Purpose, usage::ClaimName},
};

pub struct Registration {
    nomad: Nomad,
    namespace: String,
    id: String,
    spec: Option<Spec>,
    plugin_id: String,
    users: Users,
    purpose: Purpose,
    pub volume: VolumeId,
}

/// What has become of the volume's id during a move.
enum Standing {
    /// It names the source, with this registration.
    Source(Value),
    /// The move has deregistered it.
    Vacant(Saved),
    Copy,
    /// The text completes "the volume ...".
    Deserted(String),
}

impl Registration {
    /// Finds a volume by its id. During an unfinished move, the volume may be deregistered or may already
    /// refer to the copy.
    pub async fn find(nomad: &Nomad, id: &str, driver: &str, spec: Option<Spec>) -> Result<Self> {
        Self::find_for(nomad, id, driver, spec, Purpose::Move).await?.ok_or_else(|| {
            let name = quoted(&format!("{}/{id}", nomad.namespace()));
            Error::not_found(format!("Nomad volume {name} is not registered; check the id and the namespace"))
        })
    }

    pub(super) async fn find_for(
        nomad: &Nomad,
        id: &str,
        driver: &str,
        spec: Option<Spec>,
        purpose: Purpose,
    ) -> Result<Option<Self>> {
        let (current, saved) = (nomad.volume_as::<Value>(id).await?, record::read(nomad, id).await?);
        let needs_spec = saved.as_ref().is_some_and(|saved| saved.needs_spec);
        let namespace = nomad.namespace();
        let name = format!("Nomad volume {}", quoted(&format!("{namespace}/{id}")));
        if let Some(saved) = &saved {
            let claim = ClaimName::Nomad { namespace: namespace.clone(), id: id.to_owned() };
            purpose.may_go_on_from(saved.is_restore, &claim, driver)?;
        }
        let Some(registration) = saved.map(|saved| saved.registration).or(current) else { return Ok(None) };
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
                let doing = if purpose == Purpose::Move { "moved" } else { "restored" };
                format!("is being {doing} with a specification; pass it again with --spec FILE")
            }
            Some(spec) if spec.id != id => {
                format!(
                    "is not the one in --spec, which is {}; pass this volume's specification",
                    quoted(&spec.id)
                )
            }
            Some(spec) if has_flags && spec.mount_flags.is_empty() => {
                "has mount flags, and --spec has none; add them to it".to_owned()
            }
            _ => {
                let plugin_id = spec.as_ref().and_then(|spec| spec.plugin_id.clone());
                return Ok(Some(Self {
                    purpose,
                    nomad: nomad.clone(),
                    id: id.to_owned(),
                    plugin_id: plugin_id.unwrap_or_else(|| text(&registration, "PluginID").to_owned()),
                    volume: text(&registration, "ExternalID").parse()?,
                    users: Users::default(),
                    namespace,
                    spec,
                }));
            }
        };
        Err(Error::precondition(format!("{name} {problem}")))
    }

    pub(crate) fn name(&self) -> ClaimName {
        ClaimName::Nomad { namespace: self.namespace.clone(), id: self.id.clone() }
    }

    async fn standing(&self, copy: Option<&VolumeId>) -> Result<Standing> {
        let Some(current) = self.nomad.volume_as::<Value>(&self.id).await? else {
            let saved = self.saved().await?.filter(|saved| saved.stage == Stage::Deregistering);
            let by_another = || Standing::Deserted("has been deregistered by somebody else".to_owned());
            return Ok(saved.map_or_else(by_another, Standing::Vacant));
        };
        Ok(match text(&current, "ExternalID") {
            named if named == self.volume.as_str() => Standing::Source(current),
            named if copy.is_some_and(|copy| named == copy.as_str()) => Standing::Copy,
            named => Standing::Deserted(format!("has been registered again, for {}", quoted(named))),
        })
    }

    async fn save_intent(&self, to: &Zone) -> Result<()> {
        match self.standing(None).await? {
            Standing::Source(current) => self.save(&current, to, Stage::Copying).await,
            Standing::Deserted(how) => Err(Error::precondition(format!("{self} {how}"))),
            _ => Ok(()),
        }
    }

    async fn block(&self, to: &Zone) -> Result<Step> {
        match self.standing(None).await? {
            Standing::Source(current) => self.deregister(&current, to).await,
            Standing::Deserted(how) => Err(Error::precondition(format!("{self} {how}"))),
            _ => Ok(Step::Done),
        }
    }

    /// Saves the registration, and deregisters it as soon as nothing claims it. Nomad has no other way to
    /// keep new allocations off a volume.
    async fn deregister(&self, current: &Value, to: &Zone) -> Result<Step> {
        let volume = objects::Volume::deserialize(current)
            .map_err(|error| Error::internal(format!("{self}: {error}")))?;
        // A client that is lost never releases a claim. Nomad forces none whose allocation has not been told to stop.
        let is_forced = self.purpose == Purpose::Recovery;
        if let Some(kept) = volume.allocations.iter().find(|it| is_forced && it.client_status == "unknown") {
            let why = kept_by_disconnect(&kept.node_name, &kept.node_id);
            return Ok(Step::Waiting(format!("the allocation {} to end, since {why}", quoted(&kept.name))));
        }
        if !volume.allocations.is_empty() && !is_forced {
            let users = listed(volume.allocations.iter().map(|allocation| quoted(&allocation.name)));
            return Ok(Step::Waiting(format!("the allocation {users} to be stopped")));
        }
        if volume.controllers_healthy == 0 {
            return Ok(Step::Waiting(
                "a healthy controller, without which Nomad registers nothing".to_owned(),
            ));
        }
        self.save(current, to, Stage::Deregistering).await?;
        let request = self.nomad.request(Method::DELETE, &["volume", "csi", &self.id]);
        let request = if is_forced { request.query(&[("force", true)]) } else { request };
        match self.nomad.send(&format!("deregister {self}"), request).await {
            Err(error) if error.message.contains("in use") => {
                self.save(current, to, Stage::Copying).await?;
                Ok(Step::Waiting("its last claim to be released".to_owned()))
            }
            outcome => outcome.map(|_| Step::Done),
        }
    }

    async fn register_copy(&self, copy: &Volume) -> Result<Step> {
        let zone = &copy.location.zone;
        match self.standing(Some(&copy.id)).await? {
            Standing::Deserted(_) => return Ok(Step::Done),
            Standing::Copy => {}
            // The next call finds it deregistered.
            Standing::Source(current) => {
                return Ok(match self.deregister(&current, zone).await? {
                    Step::Done => Step::Waiting(format!("{self} to be deregistered")),
                    waiting => waiting,
                });
            }
            Standing::Vacant(saved) => {
                if let waiting @ Step::Waiting(_) = self.check_no_claimants().await {
                    return Ok(waiting);
                }
                self.register(self.for_copy(saved.registration, &copy.id, zone)?).await?;
            }
        }
        self.wake_jobs_if_allowed().await;
        if let Some(saved) = self.saved().await? {
            self.save(&saved.registration, zone, Stage::Registered).await?;
        }
        Ok(Step::Done)
    }

    async fn register_source(&self) -> Result<Option<String>> {
        let remark = match self.standing(None).await? {
            Standing::Vacant(saved) => match self.register(self.with_spec(saved.registration)?).await {
                Err(error) if error.message.contains("could not be found") => {
                    Some(format!("{self} stays deregistered"))
                }
                registered => registered.map(|()| None)?,
            },
            _ => None,
        };
        self.wake_jobs_if_allowed().await;
        self.drop_saved().await.map(|()| remark)
    }

    async fn register(&self, registration: Value) -> Result<()> {
        let request = self.nomad.request(Method::PUT, &["volume", "csi", &self.id]);
        self.nomad
            .send(&format!("register {self}"), request.json(&json!({"Volumes": [registration]})))
            .await
            .map(drop)
    }

    /// Adds what Nomad does not reveal, and takes the parameters from the specification.
    fn with_spec(&self, mut registration: Value) -> Result<Value> {
        let has_flags = has_mount_flags(&registration);
        match &self.spec {
            Some(spec) => {
                registration["Secrets"] = json!(spec.secrets);
                if has_flags {
                    registration["MountOptions"]["MountFlags"] = json!(spec.mount_flags);
                }
                if let Some(parameters) = &spec.parameters {
                    registration["Parameters"] = json!(parameters);
                }
            }
            None if has_flags => {
                return Err(Error::precondition(format!("{self} has gained mount flags; pass --spec FILE")));
            }
            None => {}
        }
        Ok(registration)
    }

    fn for_copy(&self, registration: Value, copy: &VolumeId, zone: &Zone) -> Result<Value> {
        let mut registration = self.with_spec(registration)?;
        let topologies = json!([{"Segments": segments(&registration["Topologies"][0]["Segments"], zone)}]);
        registration["ExternalID"] = json!(copy);
        registration["PluginID"] = json!(self.plugin_id);
        // Nomad refuses an update whose topology request differs from the registered one. So none is added to
        // a volume that had none, and its specification keeps working.
        if !registration["RequestedTopologies"].is_null() {
            registration["RequestedTopologies"] = json!({"Required": topologies});
        }
        registration["Topologies"] = topologies;
        Ok(registration)
    }
}

impl Binding for Registration {
    fn check<'a>(&'a self, to: &'a Zone) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.rehearse_move(to))
    }

    fn announce<'a>(&'a self, to: &'a Zone) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.save_intent(to))
    }

    fn hold<'a>(&'a self, to: &'a Zone) -> BoxFuture<'a, Result<Step>> {
        Box::pin(self.block(to))
    }

    fn repoint<'a>(&'a self, copy: &'a Volume) -> BoxFuture<'a, Result<Step>> {
        Box::pin(self.register_copy(copy))
    }

    fn forget<'a>(&'a self, _: &'a Volume) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.drop_saved())
    }

    fn restore(&self) -> BoxFuture<'_, Result<Option<String>>> {
        Box::pin(self.register_source())
    }

    fn recorded_zone(&self) -> BoxFuture<'_, Result<Option<Zone>>> {
        Box::pin(async { Ok(self.saved().await?.and_then(|saved| saved.to)) })
    }

    fn desertion<'a>(&'a self, copy: Option<&'a VolumeId>) -> BoxFuture<'a, Result<Option<String>>> {
        Box::pin(async move {
            Ok(match self.standing(copy).await? {
                Standing::Deserted(how) => Some(format!("{self} {how}")),
                _ => None,
            })
        })
    }

    fn check_restart(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(self.rehearse_restart())
    }

    fn stop_users(&self) -> BoxFuture<'_, Result<Step>> {
        Box::pin(async { self.stop_allocations().await.map(|()| Step::Done) })
    }

    fn start_users(&self) -> BoxFuture<'_, Result<Step>> {
        Box::pin(self.start_allocations())
    }
}

impl fmt::Display for Registration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Nomad volume {}", quoted(&self.name().to_string()))
    }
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
