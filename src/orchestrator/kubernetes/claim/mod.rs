//! Moves a PersistentVolumeClaim. A claim cannot change its volume, so it is replaced by a claim of the same
//! name that is bound to the copy.

mod advice;
mod applied;
mod dry_run;
mod hold;
mod replace;
mod standing;
mod template;
mod users;

use std::{
    fmt::{self, Debug},
    sync::OnceLock,
};

use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ListParams, Patch, PatchParams, PostParams},
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::Instant;

pub(super) use self::{replace::is_seen, template::misfit};
use super::{
    api::{call, list},
    events::{Events, Notice},
    objects,
    replacement::{self, MOVE, PodClaims, Record},
};
use crate::{
    model::{Error, Kind, Result, Volume, VolumeId, Zone, quoted},
    orchestrator::{Binding, Step, catalog::Purpose, usage::ClaimName},
};

/// The name under which a move's changes and Events are recorded.
const MANAGER: &str = "zonal-csi";

pub struct Claim {
    client: Client,
    namespace: String,
    name: String,
    /// The name of the PersistentVolume that is moved.
    old: String,
    pub volume: VolumeId,
    purpose: Purpose,
    /// Saved in the record, so that the next steward can resume the move.
    pub follows: Option<PodClaims>,
    /// The pod by which the command named this claim. It is saved too, because the pod may not outlast the move.
    named_by: Option<String>,
    /// The claims that a steward began to move together with this one.
    pub(crate) companions: Vec<ClaimName>,
    /// Whether the PersistentVolume was applied from a manifest.
    is_applied: bool,
    /// The kind of controller whose pod this process has evicted.
    evicted: OnceLock<String>,
    /// When the new claim was first seen unbound, or was last changed to have it bound.
    awaited: Mutex<Option<Instant>>,
}

/// The objects of a move, as they are now.
struct Objects {
    old: PersistentVolume,
    record: Option<Record>,
    claim: Option<PersistentVolumeClaim>,
}

/// The records of all unfinished moves, each with its PersistentVolume.
pub(super) async fn records(client: &Client) -> Result<Vec<(PersistentVolume, Result<Record>)>> {
    let (volumes, moving) = (Api::all(client.clone()), ListParams::default().labels(MOVE));
    let with_record = |volume| Record::on(&volume).transpose().map(|record| (volume, record));
    list("list the PersistentVolumes that are moving", volumes, moving, with_record).await
}

impl Claim {
    /// Finds a claim by its name. During an unfinished move, the claim may have been deleted or may already
    /// be bound to the copy.
    pub async fn find(client: &Client, namespace: &str, name: &str, driver: &str) -> Result<Self> {
        Self::find_for(client, namespace, name, driver, Purpose::Move).await?.ok_or_else(|| {
            Error::precondition(format!("claim {namespace}/{name} is not bound, so it has no volume to move"))
        })
    }

    /// Returns `None` if the claim is not bound.
    pub(super) async fn find_for(
        client: &Client,
        namespace: &str,
        name: &str,
        driver: &str,
        purpose: Purpose,
    ) -> Result<Option<Self>> {
        let is_ours = |volume: &PersistentVolume| objects::claim_of(volume) == Some((namespace, name));
        let (volume, record) = match records(client).await?.into_iter().find(|(volume, _)| is_ours(volume)) {
            Some((volume, record)) => (volume, Some(record?)),
            None => {
                let claims = Api::<PersistentVolumeClaim>::namespaced(client.clone(), namespace);
                let claim = call(&format!("read claim {namespace}/{name}"), claims.get(name)).await?;
                let Some(bound) = objects::bound_volume(&claim).filter(|_| is_bound(&claim)) else {
                    return Ok(None);
                };
                (call("read the claim's volume", Api::all(client.clone()).get(bound)).await?, None)
            }
        };
        if let Some(record) = &record {
            let claim = ClaimName::Kubernetes { namespace: namespace.to_owned(), name: name.to_owned() };
            purpose.may_go_on_from(record.restore, &claim, driver)?;
        }
        let id = match (objects::driver_of(&volume), objects::ebs_volume(&volume)) {
            (Some(own), Some(id)) if own == driver => Ok(id),
            (Some(other), Some(_)) => {
                Err(format!("belongs to {}; if that is this driver, pass --driver-name", quoted(other)))
            }
            _ => Err("is not on EBS; only those can be moved".to_owned()),
        };
        let follows = record.and_then(|record| record.follows).into_iter().flat_map(|pod| pod.claims);
        Ok(Some(Self {
            purpose,
            volume: id
                .map_err(|why| Error::precondition(format!("the volume of {namespace}/{name} {why}")))?,
            client: client.clone(),
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            old: volume.name_any(),
            follows: None,
            named_by: None,
            companions: follows
                .map(|name| ClaimName::Kubernetes { namespace: namespace.to_owned(), name })
                .collect(),
            is_applied: applied::is_applied(&volume),
            evicted: OnceLock::new(),
            awaited: Mutex::default(),
        }))
    }

    pub(crate) fn named_by(self, pod: &str) -> Self {
        Self { named_by: Some(pod.to_owned()), ..self }
    }

    pub(crate) fn name(&self) -> ClaimName {
        ClaimName::Kubernetes { namespace: self.namespace.clone(), name: self.name.clone() }
    }

    /// Returns `None` if the old PersistentVolume has been deleted, and the record with it.
    async fn objects(&self) -> Result<Option<Objects>> {
        let old = call(&format!("read the volume of {self}"), self.volumes().get_opt(&self.old)).await?;
        let Some(old) = old else { return Ok(None) };
        Ok(Some(Objects { record: Record::on(&old)?, claim: self.claim().await?, old }))
    }

    async fn claim(&self) -> Result<Option<PersistentVolumeClaim>> {
        call(&format!("read {self}"), self.claims().get_opt(&self.name)).await
    }

    async fn new_volume(&self, copy: &VolumeId) -> Result<Option<PersistentVolume>> {
        call("read the new PersistentVolume", self.volumes().get_opt(&self.new_name(copy))).await
    }

    fn new_name(&self, copy: &VolumeId) -> String {
        replacement::volume_name(&self.old, copy)
    }

    fn is_bound_to_old(&self, claim: &PersistentVolumeClaim) -> bool {
        objects::bound_volume(claim) == Some(&self.old) && claim.metadata.deletion_timestamp.is_none()
    }

    fn volumes(&self) -> Api<PersistentVolume> {
        Api::all(self.client.clone())
    }

    fn claims(&self) -> Api<PersistentVolumeClaim> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    /// Turns a conflict into `Waiting`, because the next call reads the objects again.
    fn wait_on_conflict(&self, step: Result<Step>) -> Result<Step> {
        match step {
            Err(error) if error.kind == Kind::Aborted => {
                Ok(Step::Waiting(format!("{self} to stop changing")))
            }
            step => step,
        }
    }
}

impl Binding for Claim {
    fn check<'a>(&'a self, to: &'a Zone) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.check_move(to))
    }

    fn announce<'a>(&'a self, to: &'a Zone) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move { self.save_intent(to).await.map_err(retry_on_conflict) })
    }

    fn hold<'a>(&'a self, to: &'a Zone) -> BoxFuture<'a, Result<Step>> {
        let hold = async move {
            self.block(self.objects().await?, to).await?;
            self.check_no_pods().await
        };
        Box::pin(async move { self.wait_on_conflict(hold.await) })
    }

    fn repoint<'a>(&'a self, copy: &'a Volume) -> BoxFuture<'a, Result<Step>> {
        Box::pin(async move { self.wait_on_conflict(self.replace(copy).await) })
    }

    fn forget<'a>(&'a self, copy: &'a Volume) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move { self.release(Some(&copy.id)).await.map(drop).map_err(retry_on_conflict) })
    }

    fn restore(&self) -> BoxFuture<'_, Result<Option<String>>> {
        Box::pin(async { self.release(None).await.map_err(retry_on_conflict) })
    }

    fn recorded_zone(&self) -> BoxFuture<'_, Result<Option<Zone>>> {
        Box::pin(async { Ok(self.objects().await?.and_then(|it| it.record).map(|record| record.to)) })
    }

    fn desertion<'a>(&'a self, copy: Option<&'a VolumeId>) -> BoxFuture<'a, Result<Option<String>>> {
        Box::pin(self.find_desertion(copy))
    }

    fn check_restart(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(self.check_eviction())
    }

    fn may_stop_users(&self) -> BoxFuture<'_, Result<Step>> {
        Box::pin(self.evict_pods(true))
    }

    fn stop_users(&self) -> BoxFuture<'_, Result<Step>> {
        Box::pin(async {
            match self.purpose {
                Purpose::Recovery => self.force_pods_out().await,
                Purpose::Move | Purpose::Restore => self.evict_pods(false).await,
            }
        })
    }

    fn start_users(&self) -> BoxFuture<'_, Result<Step>> {
        Box::pin(self.check_pods_are_ready())
    }

    fn report(&self, notice: Notice) -> BoxFuture<'_, ()> {
        Box::pin(async {
            let uid = self.claim().await.ok().flatten().and_then(|claim| claim.uid());
            let claim = objects::claim_reference(&self.namespace, &self.name, uid);
            Events::of_component(self.client.clone(), MANAGER).publish(&claim, notice).await;
        })
    }
}

impl fmt::Display for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "claim {}/{}", self.namespace, self.name)
    }
}

/// A move takes `Aborted` to mean that another has taken over from it.
fn retry_on_conflict(error: Error) -> Error {
    if error.kind == Kind::Aborted { error.with_kind(Kind::Unavailable) } else { error }
}

/// Merges `change` into an object, unless that has changed since it was read. Returns the changed object.
pub(super) async fn patch<K>(api: &Api<K>, object: &K, mut change: Value) -> Result<K>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
{
    change["metadata"]["resourceVersion"] = json!(object.resource_version());
    let (name, change) = (object.name_any(), Patch::Merge(change));
    let options = PatchParams { field_manager: Some(MANAGER.to_owned()), ..Default::default() };
    call(&format!("change {} {name}", K::kind(&())), api.patch(&name, &options, &change))
        .await
        .map_err(conflict_if_gone)
}

fn conflict_if_gone(error: Error) -> Error {
    if error.kind == Kind::NotFound { error.with_kind(Kind::Aborted) } else { error }
}

pub(super) fn creation(dry_run: bool) -> PostParams {
    PostParams { dry_run, field_manager: Some(MANAGER.to_owned()) }
}

pub(super) fn is_bound(claim: &PersistentVolumeClaim) -> bool {
    claim.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Bound")
}
