//! Replaces the claim by one that is bound to the copy.
//!
//! The new PersistentVolume is reserved for the claim's name, so that if a StatefulSet recreates the claim first,
//! that claim binds to the copy and not to an empty volume. The reservation is made only while the move's
//! finalizer keeps the name taken, and is withdrawn if the name goes to another volume. So no later claim can
//! find it, and start on data that is out of date.

use std::time::Duration;

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::{
    ResourceExt,
    api::{DeleteParams, Preconditions},
};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    Claim, Objects, applied, conflict_if_gone, creation, dry_run::is_over_quota, is_bound, patch,
    standing::Standing, template,
};
use crate::{
    model::{Error, Kind, Result, Volume, VolumeId, listed},
    orchestrator::{
        Step,
        kubernetes::{
            api::call,
            objects, quantity,
            replacement::{self, MOVE, Record, Stage},
        },
    },
};

/// A change that came sooner could spoil a binding that is under way.
const BETWEEN_REMINDERS: Duration = Duration::from_millis(1500);

impl Claim {
    pub(super) async fn replace(&self, copy: &Volume) -> Result<Step> {
        let (to, name) = (&copy.location.zone, self.new_name(&copy.id));
        let new = self.new_volume(&copy.id).await?;
        let Some(objects) = self.objects().await? else { return Ok(Step::Done) };
        let claim = objects.claim.clone();
        let (old, record) = match objects {
            Objects { record: None, .. } if claim.as_ref().and_then(objects::bound_volume) == Some(&name) => {
                return Ok(Step::Done);
            }
            Objects { record: None, .. } => self.block(Some(objects), to).await?,
            Objects { old, record: Some(record), .. } => (old, Record { to: to.clone(), ..record }),
        };
        let standing = Standing::of(&record, &self.old, claim.as_ref(), new.as_ref());
        match (standing, new) {
            (Standing::Deserted(_), new) => self.leave_alone(&old, &record, claim.as_ref(), new, copy).await,
            (Standing::Original(claim), new) => self.delete_old_claim(claim, old, record, new, copy).await,
            (_, None) => self.reserve(&old, &record, copy).await,
            (_, Some(new)) if !is_seen(&new) => Ok(available(&name)),
            (Standing::Vacant, _) => self.create(&record, &name).await,
            (Standing::Reapplied(claim), _) => {
                self.delete(claim).await?;
                Ok(Step::Waiting(format!("{self}, which names {} again, to be deleted", self.old)))
            }
            (Standing::Heir(claim), Some(new)) => self.complete_new_claim(claim, &new, &old, &record).await,
        }
    }

    pub(super) async fn find_desertion(&self, copy: Option<&VolumeId>) -> Result<Option<String>> {
        let new = match copy {
            Some(copy) => self.new_volume(copy).await?,
            None => None,
        };
        let how = match self.objects().await? {
            Some(Objects { record: Some(record), claim, .. }) => {
                match Standing::of(&record, &self.old, claim.as_ref(), new.as_ref()) {
                    Standing::Deserted(how) => Some(how),
                    _ => None,
                }
            }
            objects => {
                let names = [objects.map(|it| it.old.name_any()), new.map(|new| new.name_any())];
                let named = self.claim().await?.and_then(|claim| claim.spec?.volume_name);
                let how = format!("or its PersistentVolume {} has been deleted by somebody else", self.old);
                (named.is_none() || !names.contains(&named)).then_some(how)
            }
        };
        Ok(how.map(|how| format!("{self} {how}")))
    }

    /// Our finalizer keeps the old claim in existence until just before the new claim is created, which leaves a
    /// StatefulSet little time to create its own.
    async fn delete_old_claim(
        &self,
        claim: &PersistentVolumeClaim,
        old: PersistentVolume,
        record: Record,
        new: Option<PersistentVolume>,
        copy: &Volume,
    ) -> Result<Step> {
        let objects = Objects { old, record: Some(record), claim: Some(claim.clone()) };
        let (old, record) = self.block(Some(objects), &copy.location.zone).await?;
        if let waiting @ Step::Waiting(_) = self.check_no_pods().await? {
            return Ok(waiting);
        }
        let (name, others) = (self.new_name(&copy.id), other_finalizers(claim));
        let is_deleting = claim.metadata.deletion_timestamp.is_some();
        let mut claim = claim.clone();
        if !is_deleting && others.len() == claim.finalizers().len() {
            self.check_replacement(&old, &record).await?;
            let finalizers = [&others[..], &[MOVE.to_owned()]].concat();
            claim = patch(&self.claims(), &claim, json!({"metadata": {"finalizers": finalizers}})).await?;
        }
        match new {
            None => return self.reserve(&old, &record, copy).await,
            Some(new) if !is_seen(&new) => return Ok(available(&name)),
            Some(_) => {}
        }
        let record = Record { stage: Some(Stage::Replacing), claim: replacement::saved(&claim), ..record };
        if is_deleting && !others.is_empty() {
            return Ok(Step::Waiting(format!("the old {self} to lose the finalizers {}", listed(others))));
        }
        let old = self.save(&old, &record).await?;
        if is_deleting {
            patch(&self.claims(), &claim, json!({"metadata": {"finalizers": null}})).await?;
            return self.create(&record, &name).await;
        }
        match self.delete(&claim).await {
            Ok(()) => Ok(Step::Waiting(format!("the old {self} to be deleted"))),
            Err(error) if error.kind == Kind::Unavailable => Err(error),
            Err(refusal) => {
                // If the claim is being deleted now, that is somebody else's doing.
                self.save(&old, &Record { stage: Some(Stage::Blocking), ..record }).await?;
                Err(refusal)
            }
        }
    }

    async fn delete(&self, claim: &PersistentVolumeClaim) -> Result<()> {
        let as_read = Preconditions { uid: claim.uid(), resource_version: claim.resource_version() };
        let deletion = DeleteParams::default().preconditions(as_read);
        let deleted = call(&format!("delete {self}"), self.claims().delete(&self.name, &deletion)).await;
        deleted.map(drop).map_err(conflict_if_gone)
    }

    /// Builds the copy's PersistentVolume in a form that a StatefulSet's own claim can bind to.
    pub(super) async fn volume_for(
        &self,
        old: &PersistentVolume,
        record: &Record,
        copy: &Volume,
    ) -> Result<PersistentVolume> {
        let mut new = record.new_volume(old, &copy.id, copy.created);
        record.limit_capacity(&mut new, copy.shape.size_gib);
        applied::disown(&mut new, old);
        if let Some(template) = self.template_at_any_scale().await? {
            template::admit(&mut new, &template);
        }
        Ok(new)
    }

    async fn reserve(&self, old: &PersistentVolume, record: &Record, copy: &Volume) -> Result<Step> {
        let new = self.volume_for(old, record, copy).await?;
        call("create the new PersistentVolume", self.volumes().create(&creation(false), &new)).await?;
        Ok(available(&new.name_any()))
    }

    async fn create(&self, record: &Record, new: &str) -> Result<Step> {
        let (claims, claim) = (self.claims(), record.new_claim(new));
        match call(&format!("create {self}"), claims.create(&creation(false), &claim)).await {
            // A ResourceQuota goes on counting the old claim for some time after it has been deleted.
            Err(error) if is_over_quota(&error) => {
                Ok(Step::Waiting(format!("the ResourceQuota to allow {self}")))
            }
            made => made.map(|_| Step::Waiting(format!("{self} to be bound to {new}"))),
        }
    }

    /// Binds the claim that now has the name to the copy, and restores what was saved. That claim is ours, or
    /// one that a StatefulSet created after the old one was deleted.
    async fn complete_new_claim(
        &self,
        claim: &PersistentVolumeClaim,
        new: &PersistentVolume,
        old: &PersistentVolume,
        record: &Record,
    ) -> Result<Step> {
        let (claims, name) = (self.claims(), new.name_any());
        if objects::bound_volume(claim).is_none() {
            // Set the volume's name even if the claim does not match it, so that no empty volume is
            // provisioned for the claim.
            patch(&claims, claim, json!({"spec": {"volumeName": name}})).await?;
            if let Some(misfit) = template::misfit(claim, new) {
                return Err(Error::precondition(format!(
                    "{self} was recreated with {misfit} than {name} has, and is now pointed at that volume; \
                     check the claim"
                )));
            }
        }
        if !is_bound(claim) {
            self.remind_volume_controller(claim).await;
            return Ok(Step::Waiting(format!("{self} to be bound to {name}")));
        }
        if record.stage != Some(Stage::Replaced) {
            self.save(old, &Record { stage: Some(Stage::Replaced), ..record.clone() }).await?;
        }
        let claim = patch(&claims, claim, restoring_patch(claim, &record.claim)).await?;
        let mut own = json!({"spec": {"persistentVolumeReclaimPolicy": record.reclaim_policy}});
        if let Some(class) = old.spec.as_ref().and_then(|spec| spec.volume_attributes_class_name.as_ref()) {
            own["spec"]["volumeAttributesClassName"] = json!(class);
        }
        let new = patch(&self.volumes(), new, own).await?;
        if let Some(managers) = applied::managers_patch(&record.claim.metadata) {
            patch(&claims, &claim, managers).await?;
        }
        if let Some(managers) = applied::managers_patch(&old.metadata) {
            patch(&self.volumes(), &new, managers).await?;
        }
        Ok(Step::Done)
    }

    /// After a conflict, Kubernetes does not try to bind a claim again for up to 15 s, unless the claim changes.
    async fn remind_volume_controller(&self, claim: &PersistentVolumeClaim) {
        if self.awaited.lock().get_or_insert_with(Instant::now).elapsed() < BETWEEN_REMINDERS {
            return;
        }
        *self.awaited.lock() = Some(Instant::now());
        let change = json!({"metadata": {"annotations": {MOVE: claim.resource_version()}}});
        if let Err(error) = patch(&self.claims(), claim, change).await {
            tracing::debug!(%error, "the claim may take longer to be bound");
        }
    }

    /// Leaves the copy in a PersistentVolume that is released, so that no claim binds to it unless a person says so.
    async fn leave_alone(
        &self,
        old: &PersistentVolume,
        record: &Record,
        claim: Option<&PersistentVolumeClaim>,
        new: Option<PersistentVolume>,
        copy: &Volume,
    ) -> Result<Step> {
        // No claim has a PersistentVolume's uid.
        match new {
            Some(new)
                if new.spec.as_ref().and_then(|spec| spec.claim_ref.as_ref()?.uid.as_ref()).is_none() =>
            {
                patch(&self.volumes(), &new, json!({"spec": {"claimRef": {"uid": old.uid()}}})).await?;
            }
            Some(_) => {}
            None => {
                let mut new = self.volume_for(old, record, copy).await?;
                new.spec.get_or_insert_default().claim_ref.get_or_insert_default().uid = old.uid();
                call("create the new PersistentVolume", self.volumes().create(&creation(false), &new))
                    .await?;
            }
        }
        if let Some(claim) = claim.filter(|claim| claim.finalizers().iter().any(|name| name == MOVE)) {
            patch(&self.claims(), claim, json!({"metadata": {"finalizers": other_finalizers(claim)}}))
                .await?;
        }
        Ok(Step::Done)
    }
}

/// Until Kubernetes's volume controller has seen the new PersistentVolume, it would provision an empty volume
/// for a new claim.
pub(in crate::orchestrator::kubernetes) fn is_seen(new: &PersistentVolume) -> bool {
    matches!(new.status.as_ref().and_then(|it| it.phase.as_deref()), Some("Available" | "Bound"))
}

fn available(name: &str) -> Step {
    Step::Waiting(format!("PersistentVolume {name} to be available"))
}

pub(super) fn other_finalizers(claim: &PersistentVolumeClaim) -> Vec<String> {
    claim.finalizers().iter().filter(|name| *name != MOVE).cloned().collect()
}

/// Returns the patch that gives a claim the saved claim's labels, annotations, owners, size and attributes class.
/// A claim that a StatefulSet created from its template may lack them.
fn restoring_patch(claim: &PersistentVolumeClaim, saved: &PersistentVolumeClaim) -> Value {
    let mut owners = claim.owner_references().to_vec();
    owners.retain(|owner| saved.owner_references().iter().all(|kept| kept.uid != owner.uid));
    owners.extend_from_slice(saved.owner_references());
    let mut change = json!({"metadata": {"labels": saved.labels(), "annotations": saved.annotations(), "ownerReferences": owners}});
    change["metadata"]["annotations"][MOVE] = Value::Null;
    if let Some((now, then)) = template::request(claim).zip(template::request(saved))
        && quantity::value(now) < quantity::value(then)
    {
        change["spec"]["resources"] = json!({"requests": {"storage": then}});
    }
    if let Some(class) = template::attributes_class(saved) {
        change["spec"]["volumeAttributesClassName"] = json!(class);
    }
    change
}
