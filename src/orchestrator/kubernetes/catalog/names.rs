//! What `restore` and `recover` need of Kubernetes, besides what a move does.

use k8s_openapi::api::core::v1::{Node, PersistentVolume, Pod};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, Preconditions},
};
use serde_json::Value;

use super::{ClaimCatalog, creation::unless_taken, description, zones};
use crate::{
    model::{
        Error, Kind, Result, VolumeId, Zone,
        restore::{Place, Record, Replacement},
    },
    orchestrator::{
        Step,
        catalog::{Answer, Catalog, Names, Nodes, Purpose, User},
        kubernetes::{
            api::{call, list},
            claim::{Claim, creation},
            objects,
            replacement::MOVE,
            workloads::bound_and_moving,
        },
        usage::ClaimName,
        workloads::{Holding, Movable, Workloads},
    },
};

impl ClaimCatalog {
    async fn pod_claims(&self, namespace: &str, name: &str) -> Result<Option<User>> {
        let pods = Api::<Pod>::namespaced(self.client(), namespace);
        let Some(pod) = call("read the pod", pods.get_opt(name)).await? else { return Ok(None) };
        let mut claims = Vec::new();
        for claim in objects::lasting_claims(&pod) {
            let named = self.claim(namespace, &claim).await?.and_then(|claim| claim.spec?.volume_name);
            let volume = match named {
                Some(named) => self.volume(&named).await?,
                None => None,
            };
            claims.extend(
                volume.is_none_or(|it| objects::driver_of(&it) == Some(self.driver())).then_some(claim),
            );
        }
        Ok(Some(User { namespace: namespace.to_owned(), name: name.to_owned(), claims }))
    }

    async fn find_nodes(&self) -> Result<Nodes> {
        let ready = |node: Node| objects::is_ready(&node).then(|| (node.name_any(), objects::zone(&node)));
        let reporting = list("list the nodes", Api::all(self.client()), ListParams::default(), ready).await?;
        let mut nodes = Nodes { reporting: reporting.into_iter().collect(), ..Nodes::default() };
        let placed = |pod: Pod| {
            let name = format!("pod {}/{}", pod.namespace()?, pod.name_any());
            let has_claims = !objects::claims(&pod).is_empty();
            let node = pod.spec?.node_name.filter(|_| has_claims)?;
            Some((name, (node.clone(), nodes.reporting.contains_key(&node))))
        };
        let placed = list("list the pods", Api::all(self.client()), ListParams::default(), placed).await?;
        nodes.of_workloads.extend(placed);
        Ok(nodes)
    }

    async fn find_binding(&self, namespace: &str, name: &str, purpose: Purpose) -> Result<Option<Movable>> {
        let found = Claim::find_for(&self.client(), namespace, name, self.driver(), purpose).await;
        match found {
            Err(error) if error.kind == Kind::NotFound => Ok(None),
            found => Ok(found?.map(|claim| Movable::Claim(claim.into()))),
        }
    }

    async fn check_restore(&self, record: &Record, claim: &Replacement) -> Result<()> {
        unless_taken(self.send_record(record, None, creation(true)).await)?;
        let purpose = if record.lost_zone.is_some() { Purpose::Recovery } else { Purpose::Restore };
        match self.find_binding(&record.namespace, &claim.name, purpose).await? {
            Some(bound) => {
                bound.binding().check(&claim.wanted.zone).await?;
                bound.binding().check_restart().await
            }
            None => self.check_creation(&record.namespace, claim).await,
        }
    }

    /// Only a PersistentVolume that is retained is deleted, because any other would take its volume along.
    async fn delete_released(&self, old: &VolumeId) -> Result<Step> {
        let volumes = Api::<PersistentVolume>::all(self.client());
        let of_old = |it: PersistentVolume| (objects::ebs_volume(&it).as_ref() == Some(old)).then_some(it);
        let found =
            list("list the PersistentVolumes", volumes.clone(), ListParams::default(), of_old).await?;
        let Some(volume) = found.first() else { return Ok(Step::Done) };
        let name = volume.name_any();
        let policy = volume.spec.as_ref().and_then(|spec| spec.persistent_volume_reclaim_policy.as_deref());
        let phase = volume.status.as_ref().and_then(|status| status.phase.as_deref());
        if policy != Some("Retain") || volume.labels().contains_key(MOVE) {
            return Err(Error::precondition(format!(
                "{old} has the PersistentVolume {name}, which somebody has changed since the restore; set its reclaim \
                 policy to Retain"
            )));
        }
        if phase != Some("Released") {
            return Ok(Step::Waiting(format!("PersistentVolume {name} to be released")));
        }
        let as_read = Preconditions { uid: volume.uid(), resource_version: volume.resource_version() };
        let deletion = DeleteParams::default().preconditions(as_read);
        match call(&format!("delete PersistentVolume {name}"), volumes.delete(&name, &deletion)).await {
            Err(error) if !matches!(error.kind, Kind::NotFound | Kind::Aborted) => Err(error),
            _ => Ok(Step::Waiting(format!(
                "the old PersistentVolume {name} to be deleted, which keeps its volume"
            ))),
        }
    }
}

impl Names for ClaimCatalog {
    fn workloads(&self) -> &dyn Workloads {
        &self.pods
    }

    fn claims_of<'a>(&'a self, namespace: &'a str, name: &'a str) -> Answer<'a, Option<User>> {
        Box::pin(self.pod_claims(namespace, name))
    }

    fn residents(&self) -> Answer<'_, Vec<(Holding, Vec<Zone>)>> {
        let resident = |((namespace, name), volume)| {
            let id = objects::ebs_volume(&volume)
                .filter(|_| objects::driver_of(&volume) == Some(self.driver()))?;
            Some((
                Holding { claim: ClaimName::Kubernetes { namespace, name }, volume: id, is_ours: true },
                zones(&volume),
            ))
        };
        Box::pin(async move {
            // A claim that is bound to a move's copy is where that is.
            let (bound, mut volumes) = bound_and_moving(&self.client()).await?;
            volumes.extend(bound);
            Ok(volumes.into_iter().filter_map(resident).collect())
        })
    }

    fn nodes(&self) -> Answer<'_, Nodes> {
        Box::pin(self.find_nodes())
    }

    fn binding<'a>(
        &'a self,
        namespace: &'a str,
        claim: &'a str,
        purpose: Purpose,
    ) -> Answer<'a, Option<Movable>> {
        Box::pin(self.find_binding(namespace, claim, purpose))
    }

    fn check<'a>(&'a self, record: &'a Record, claim: &'a Replacement, _: bool) -> Answer<'a, ()> {
        Box::pin(self.check_restore(record, claim))
    }

    fn lost_settings(&self, then: &Value, now: &Value) -> Vec<String> {
        description::lost_annotations(then, now)
    }

    fn ensure_namespace<'a>(&'a self, namespace: &'a str) -> Answer<'a, ()> {
        Box::pin(async move {
            let is_missing = self.pods.lacks_namespace(namespace).await;
            if is_missing { self.create_namespace(namespace, false).await } else { Ok(()) }
        })
    }

    fn create<'a>(&'a self, namespace: &'a str, claim: &'a Replacement, new: &'a Place) -> Answer<'a, Step> {
        Box::pin(async move {
            match self.create_claim(namespace, claim, new).await {
                Err(error) if error.kind == Kind::Aborted => {
                    Ok(Step::Waiting(format!("claim {namespace}/{} to stop changing", claim.name)))
                }
                step => step,
            }
        })
    }

    fn clear_way<'a>(&'a self, old: &'a VolumeId) -> Answer<'a, Step> {
        Box::pin(self.delete_released(old))
    }
}
