//! Makes a claim that does not exist, or binds one that has no volume yet, to a restored volume.

use k8s_openapi::api::core::v1::{Namespace, PersistentVolume, PersistentVolumeClaim};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ObjectMeta, Preconditions},
};
use serde_json::json;

use super::{ClaimCatalog, description::Description};
use crate::{
    model::{
        Error, Kind, Result,
        restore::{Place, Replacement},
    },
    orchestrator::{
        Step,
        catalog::Catalog,
        kubernetes::{
            api::call,
            claim::{creation, is_bound, is_seen, misfit, patch},
            objects,
        },
    },
};

impl ClaimCatalog {
    pub(super) async fn create_claim(
        &self,
        namespace: &str,
        claim: &Replacement,
        new: &Place,
    ) -> Result<Step> {
        let described = Description::for_restore(claim)?;
        let (wanted, reserved) = described.objects(self.driver(), (namespace, &claim.name), new)?;
        let (volumes, claims) = (Api::all(self.client()), Api::namespaced(self.client(), namespace));
        let pv = reserved.name_any();
        let (volume, present) = (self.volume(&pv).await?, self.claim(namespace, &claim.name).await?);
        match (volume, present) {
            (volume, Some(other)) if objects::bound_volume(&other).is_some_and(|named| named != pv) => {
                if let Some(volume) = volume {
                    self.withdraw(&volume).await?;
                }
                return Ok(Step::Done);
            }
            (None, _) => {
                drop(call("create the PersistentVolume", volumes.create(&creation(false), &reserved)).await?)
            }
            (Some(volume), _) if is_released(&volume) => return Ok(Step::Done),
            (Some(volume), _) if !is_seen(&volume) => {}
            (Some(_), None) => {
                drop(call("create the claim", claims.create(&creation(false), &wanted)).await?)
            }
            (Some(volume), Some(bound)) if is_bound(&bound) => {
                let policy = described.reclaim.as_deref().unwrap_or("Retain");
                patch(&volumes, &volume, json!({"spec": {"persistentVolumeReclaimPolicy": policy}})).await?;
                return Ok(Step::Done);
            }
            (Some(volume), Some(waiting)) if objects::bound_volume(&waiting).is_none() => {
                // Kubernetes binds a claim that names its volume only if their classes are the same.
                let class = waiting.spec.as_ref().and_then(|spec| spec.storage_class_name.as_ref());
                patch(&volumes, &volume, json!({"spec": {"storageClassName": class}})).await?;
                patch(&claims, &waiting, json!({"spec": {"volumeName": pv}})).await?;
            }
            _ => {}
        }
        Ok(Step::Waiting(format!("claim {namespace}/{} to be bound to {pv}", claim.name)))
    }

    /// A later claim of the same name must not find the reservation, and start on data that is out of date.
    async fn withdraw(&self, reserved: &PersistentVolume) -> Result<()> {
        let as_read = Preconditions { uid: reserved.uid(), resource_version: reserved.resource_version() };
        let (volumes, name) = (Api::<PersistentVolume>::all(self.client()), reserved.name_any());
        let deletion = DeleteParams::default().preconditions(as_read);
        call(&format!("delete PersistentVolume {name}"), volumes.delete(&name, &deletion)).await.map(drop)
    }

    pub(super) async fn check_creation(&self, namespace: &str, claim: &Replacement) -> Result<()> {
        let new = Place {
            volume: claim.wanted.volume.clone(),
            zone: claim.wanted.zone.clone(),
            gib: claim.wanted.gib,
        };
        let (wanted, reserved) =
            Description::for_restore(claim)?.objects(self.driver(), (namespace, &claim.name), &new)?;
        let (name, dry_run) = (format!("claim {namespace}/{}", claim.name), creation(true));
        let volumes = Api::all(self.client());
        unless_taken(
            call("create a PersistentVolume, in a dry run", volumes.create(&dry_run, &reserved)).await,
        )?;
        if let Some(waiting) = self.claim(namespace, &claim.name).await? {
            return misfit(&waiting, &reserved).map_or(Ok(()), |misfit| {
                Err(Error::precondition(format!(
                    "{name} has no volume, and asks for {misfit}; delete it first"
                )))
            });
        }
        let claims = Api::<PersistentVolumeClaim>::namespaced(self.client(), namespace);
        match call(&format!("create {name}, in a dry run"), claims.create(&dry_run, &wanted)).await {
            Err(error) if error.kind == Kind::NotFound => self.create_namespace(namespace, true).await,
            outcome => unless_taken(outcome),
        }
    }

    pub(super) async fn create_namespace(&self, name: &str, is_dry_run: bool) -> Result<()> {
        let metadata = ObjectMeta { name: Some(name.to_owned()), ..Default::default() };
        let (namespaces, new) = (Api::all(self.client()), Namespace { metadata, ..Default::default() });
        unless_taken(
            call(&format!("create the namespace {name}"), namespaces.create(&creation(is_dry_run), &new))
                .await,
        )
    }
}

/// Somebody has deleted the claim since it was bound.
fn is_released(volume: &PersistentVolume) -> bool {
    volume.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Released")
}

pub(super) fn unless_taken<T>(creation: Result<T>) -> Result<()> {
    match creation {
        Err(error) if error.kind != Kind::Aborted => Err(error),
        _ => Ok(()),
    }
}
