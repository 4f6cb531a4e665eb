//! The pods that use a claim: waits for them to go, evicts them, and waits for their successors.

use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, EvictParams, ListParams, Preconditions},
};

use super::{Claim, Objects, creation, standing::Standing};
use crate::{
    model::{Error, Kind, Result, listed},
    orchestrator::{
        Step,
        catalog::Purpose,
        kubernetes::{
            api::{call, list},
            objects,
        },
    },
};

impl Claim {
    /// Returns `Done` once no scheduled pod uses the claim. Even a pod that has ended keeps the claim from
    /// being deleted.
    pub(super) async fn check_no_pods(&self) -> Result<Step> {
        let names: Vec<_> = self.placed_pods().await?.iter().map(ResourceExt::name_any).collect();
        Ok(match &names[..] {
            [] => Step::Done,
            [pod] => Step::Waiting(format!("pod {}/{pod} to be deleted", self.namespace)),
            pods => Step::Waiting(format!("the pods {} in {} to be deleted", listed(pods), self.namespace)),
        })
    }

    pub(super) async fn check_eviction(&self) -> Result<()> {
        let advice = match self.purpose {
            Purpose::Move => "move without --restart",
            Purpose::Restore => "delete it first, and name its claims",
            Purpose::Recovery => return self.delete_pods(true).await,
        };
        let pods = self.pods_on_source().await?;
        if let Some(pod) = pods.iter().find(|pod| is_irreplaceable(pod)) {
            return Err(Error::precondition(format!(
                "pod {}/{} has no controller, so nothing would start it again; {advice}",
                self.namespace,
                pod.name_any()
            )));
        }
        self.evict_pods(true).await.map(drop)
    }

    /// Returns `Waiting` while a disruption budget refuses.
    pub(super) async fn evict_pods(&self, is_dry_run: bool) -> Result<Step> {
        let pods = self.pods_on_source().await?;
        if let Some(pod) = pods.iter().find(|pod| is_irreplaceable(pod)) {
            return Ok(Step::Waiting(format!(
                "pod {}/{}, which has no controller, to end",
                self.namespace,
                pod.name_any()
            )));
        }
        for pod in pods {
            if let Some(controller) =
                objects::controller(&pod).filter(|_| !is_dry_run && !objects::has_ended(&pod))
            {
                self.evicted.get_or_init(|| controller.kind.clone());
            }
            let (name, this_one) = (pod.name_any(), Preconditions { uid: pod.uid(), resource_version: None });
            let delete_options = Some(DeleteParams::default().preconditions(this_one));
            let (pods, options) =
                (self.pods(), EvictParams { delete_options, post_options: creation(is_dry_run) });
            let doing = format!("evict pod {}/{name}", self.namespace);
            match call(&doing, pods.evict(&name, &options)).await {
                Err(error) if error.message.contains("more than one PodDisruptionBudget") => {
                    return Err(error.with_kind(Kind::FailedPrecondition));
                }
                Err(error) if error.message.contains("disruption budget") => {
                    let evictor = if self.purpose == Purpose::Move { "move" } else { "restore" };
                    return Ok(Step::Waiting(format!("its disruption budget to let the {evictor} {doing}")));
                }
                Err(error) if !matches!(error.kind, Kind::NotFound | Kind::Aborted) => return Err(error),
                _ => {}
            }
        }
        Ok(Step::Done)
    }

    /// A node that is lost never confirms that a pod has ended, so the pod is deleted without that.
    pub(super) async fn force_pods_out(&self) -> Result<Step> {
        self.delete_pods(false).await.map(|()| Step::Done)
    }

    async fn delete_pods(&self, dry_run: bool) -> Result<()> {
        let pods = if self.is_on_source().await? { self.placed_pods().await? } else { Vec::new() };
        for pod in pods {
            if let Some(controller) =
                objects::controller(&pod).filter(|_| !dry_run && !objects::has_ended(&pod))
            {
                self.evicted.get_or_init(|| controller.kind.clone());
            }
            let (name, this_one) = (pod.name_any(), Preconditions { uid: pod.uid(), resource_version: None });
            let options = DeleteParams {
                dry_run,
                ..DeleteParams::background().grace_period(0).preconditions(this_one)
            };
            match call(&format!("delete pod {}/{name}", self.namespace), self.pods().delete(&name, &options))
                .await
            {
                Err(error) if !matches!(error.kind, Kind::NotFound | Kind::Aborted) => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    pub(super) async fn check_pods_are_ready(&self) -> Result<Step> {
        let mut pods = self.users(ListParams::default()).await?;
        pods.retain(|pod| pod.metadata.deletion_timestamp.is_none());
        if let Some(pod) = pods.iter().find(|pod| !objects::is_pod_ready(pod) && !objects::has_ended(pod)) {
            return Ok(Step::Waiting(format!("pod {}/{} to be ready", self.namespace, pod.name_any())));
        }
        let is_awaited = match self.evicted.get().filter(|_| pods.is_empty()) {
            // It may have been scaled down meanwhile.
            Some(kind) if kind == "StatefulSet" => self.template().await?.is_some(),
            kind => kind.is_some(),
        };
        Ok(if is_awaited { Step::Waiting(format!("a new pod to use {self}")) } else { Step::Done })
    }

    /// The pods that are not leaving yet, unless the claim's name stands for another volume by now.
    async fn pods_on_source(&self) -> Result<Vec<Pod>> {
        let mut pods = if self.is_on_source().await? { self.placed_pods().await? } else { Vec::new() };
        pods.retain(|pod| pod.metadata.deletion_timestamp.is_none());
        Ok(pods)
    }

    async fn is_on_source(&self) -> Result<bool> {
        Ok(match self.objects().await? {
            Some(Objects { record: Some(record), claim, .. }) => {
                matches!(Standing::of(&record, &self.old, claim.as_ref(), None), Standing::Original(_))
            }
            objects => objects.and_then(|it| it.claim).is_some_and(|claim| self.is_bound_to_old(&claim)),
        })
    }

    async fn placed_pods(&self) -> Result<Vec<Pod>> {
        self.users(ListParams::default().fields("spec.nodeName!=")).await
    }

    async fn users(&self, selection: ListParams) -> Result<Vec<Pod>> {
        let user = |pod: Pod| objects::claims(&pod).contains(&self.name).then_some(pod);
        list("list the claim's pods", self.pods(), selection, user).await
    }

    fn pods(&self) -> Api<Pod> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }
}

fn is_irreplaceable(pod: &Pod) -> bool {
    objects::controller(pod).is_none() && !objects::has_ended(pod)
}
