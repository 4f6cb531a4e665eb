//! Finds the pods and the claims that `move` and `evacuate` work on.

use std::collections::BTreeMap;

use futures::future::BoxFuture;
use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{Namespace, PersistentVolume, Pod},
};
use kube::{Api, Client, ResourceExt, api::ListParams};

use super::{
    api::{call, list, visit},
    claim::{Claim, records},
    objects,
    replacement::MOVE,
    room::NodesAndPods,
    stranded::Stranded,
};
use crate::{
    model::{Error, Result},
    orchestrator::{
        usage::ClaimName,
        workloads::{Holding, Movable, Replicas, Room, Scope, Workload, Workloads},
    },
};

pub(crate) struct Pods(pub Stranded);

/// By the namespace and the name of each one's claim.
type ByClaim = BTreeMap<(String, String), PersistentVolume>;

/// The PersistentVolumes by the namespace and the name of their claims. During a move, that is the old one.
pub(super) async fn claimed_volumes(client: &Client) -> Result<ByClaim> {
    let (mut bound, moving) = bound_and_moving(client).await?;
    bound.extend(moving);
    Ok(bound)
}

/// Returns the PersistentVolumes that are bound and that no move has a record on, and those that one has.
pub(super) async fn bound_and_moving(client: &Client) -> Result<(ByClaim, ByClaim)> {
    let (mut bound, mut moving) = (ByClaim::new(), ByClaim::new());
    let add = |mut volume: PersistentVolume| {
        let Some(key) =
            objects::claim_of(&volume).map(|(namespace, name)| (namespace.to_owned(), name.to_owned()))
        else {
            return;
        };
        volume.metadata.managed_fields = None;
        if volume.labels().contains_key(MOVE) {
            moving.insert(key, volume);
        } else if volume.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Bound") {
            bound.entry(key).or_insert(volume);
        }
    };
    visit("list the PersistentVolumes", Api::all(client.clone()), ListParams::default(), add).await?;
    Ok((bound, moving))
}

/// Names the pods that are replicas of one another.
pub(super) fn set_of(pod: &Pod) -> String {
    let namespace = pod.namespace().unwrap_or_default();
    match objects::controller(pod) {
        Some(owner) => format!("{} {namespace}/{}", owner.kind, owner.name),
        None => format!("pod {namespace}/{}", pod.name_any()),
    }
}

impl Pods {
    /// Finds this driver's claims of a pod. If the pod is gone, they are those that a move began with.
    /// Also returns a warning about each EBS volume of another driver.
    pub async fn claims_of(&self, namespace: &str, name: &str) -> Result<(Vec<Movable>, Vec<String>)> {
        let Stranded { client, driver } = &self.0;
        let pod =
            call("read the pod", Api::<Pod>::namespaced(client.clone(), namespace).get_opt(name)).await?;
        let names = match &pod {
            Some(pod) => objects::lasting_claims(pod),
            None => {
                let records = records(client).await?.into_iter().filter_map(|(_, record)| record.ok());
                let claims =
                    records.filter(|record| record.pod.as_deref() == Some(name)).map(|record| record.claim);
                claims
                    .filter(|claim| claim.namespace().as_deref() == Some(namespace))
                    .map(|it| it.name_any())
                    .collect()
            }
        };
        let (mut claims, mut others) = (Vec::new(), Vec::new());
        for holding in self.holdings().await? {
            let (own_namespace, claim) = holding.claim.parts();
            if own_namespace != namespace || !names.iter().any(|name| name == claim) {
                continue;
            }
            if holding.is_ours {
                let claim = Claim::find(client, namespace, claim, driver).await?;
                claims.push(Movable::Claim(claim.named_by(name).into()));
            } else {
                others.push(format!("claim {} belongs to another driver (see --driver-name)", holding.claim));
            }
        }
        match pod {
            _ if !claims.is_empty() => Ok((claims, others)),
            None => Err(Error::not_found(format!(
                "there is no pod {namespace}/{name}; see kubectl get pods --all-namespaces"
            ))),
            Some(_) => Err(Error::precondition(others.pop().unwrap_or_else(|| {
                format!("pod {namespace}/{name} has no claim that is bound to an EBS volume")
            }))),
        }
    }

    async fn holdings(&self) -> Result<Vec<Holding>> {
        let holding = |((namespace, name), volume)| {
            Some(Holding {
                claim: ClaimName::Kubernetes { namespace, name },
                is_ours: objects::driver_of(&volume) == Some(&self.0.driver),
                volume: objects::ebs_volume(&volume)?,
            })
        };
        Ok(claimed_volumes(&self.0.client).await?.into_iter().filter_map(holding).collect())
    }

    async fn pods(&self, scope: &Scope, holdings: &[Holding]) -> Result<Vec<Workload>> {
        let client = &self.0.client;
        let mut apis: Vec<_> =
            scope.namespaces.iter().map(|it| Api::namespaced(client.clone(), it)).collect();
        if apis.is_empty() {
            apis.push(Api::all(client.clone()));
        }
        let selection = ListParams { label_selector: scope.selector.clone(), ..Default::default() };
        let ours: BTreeMap<_, _> =
            holdings.iter().filter(|it| it.is_ours).map(|it| (it.claim.parts(), it)).collect();
        let workload = |pod: Pod| {
            let namespace = pod.namespace().unwrap_or_default();
            let holding =
                |claim: &String| ours.get(&(namespace.as_str(), claim.as_str())).map(|it| (*it).clone());
            let volumes: Vec<_> = objects::lasting_claims(&pod).iter().filter_map(holding).collect();
            let obstacle = match objects::controller(&pod).map(|owner| owner.kind.as_str()) {
                None => Some("it has no controller, so nothing would start it again"),
                Some("Job") => Some("it belongs to a Job, which would have to start over"),
                Some(_) => None,
            };
            (!volumes.is_empty() && !objects::has_ended(&pod)).then(|| Workload {
                name: format!("pod {namespace}/{}", pod.name_any()),
                set: set_of(&pod),
                obstacle: obstacle.map(str::to_owned),
                is_leaving: pod.metadata.deletion_timestamp.is_some(),
                namespace,
                volumes,
            })
        };
        let mut workloads = Vec::new();
        for api in apis {
            workloads.extend(list("list the pods", api, selection.clone(), workload).await?);
        }
        Ok(workloads)
    }

    async fn check_peers(&self, workload: &Workload) -> Result<Replicas> {
        let (client, namespace) = (&self.0.client, &workload.namespace);
        let uses_it = |pod: &Pod| workload.has_any(namespace, &objects::claims(pod));
        let relevant = |pod: Pod| {
            ((set_of(&pod) == workload.set || uses_it(&pod)) && !objects::has_ended(&pod)).then_some(pod)
        };
        let pods = Api::namespaced(client.clone(), namespace);
        let replicas = list("list the pods", pods, ListParams::default(), relevant).await?;
        // A Deployment that has been updated since has its pod in another ReplicaSet.
        if let Some(sharer) = replicas.iter().find(|pod| {
            set_of(pod) != workload.set && objects::controller(pod).is_none_or(|it| it.kind != "ReplicaSet")
        }) {
            return Ok(Replicas::Waiting(format!(
                "pod {namespace}/{}, which uses the same volume, to end",
                sharer.name_any()
            )));
        }
        let (own, peers): (Vec<_>, Vec<_>) = replicas.iter().partition(|pod| uses_it(pod));
        if !own.into_iter().any(objects::is_pod_ready) {
            return Ok(Replicas::ThisOneIsDown);
        }
        if let Some(peer) = peers.iter().find(|peer| !objects::is_pod_ready(peer)) {
            return Ok(Replicas::Waiting(format!("pod {namespace}/{} to be ready", peer.name_any())));
        }
        let wanted = |set: StatefulSet| {
            let is_own = workload.set == format!("StatefulSet {namespace}/{}", set.name_any());
            usize::try_from(set.spec?.replicas?).ok().filter(|_| is_own)
        };
        let sets = Api::namespaced(client.clone(), namespace);
        Ok(match list("list the StatefulSets", sets, ListParams::default(), wanted).await?.pop() {
            Some(wanted) if replicas.len() < wanted => {
                Replicas::Waiting(format!("{} to have all its pods", workload.set))
            }
            _ => Replicas::Ready,
        })
    }
}

impl Workloads for Pods {
    fn holdings(&self) -> BoxFuture<'_, Result<Vec<Holding>>> {
        Box::pin(self.holdings())
    }

    fn movable<'a>(&'a self, claim: &'a ClaimName) -> BoxFuture<'a, Result<Movable>> {
        let (Stranded { client, driver }, (namespace, name)) = (&self.0, claim.parts());
        Box::pin(
            async move { Ok(Movable::Claim(Claim::find(client, namespace, name, driver).await?.into())) },
        )
    }

    fn lacks_namespace<'a>(&'a self, name: &'a str) -> BoxFuture<'a, bool> {
        let namespaces = Api::<Namespace>::all(self.0.client.clone());
        Box::pin(
            async move { matches!(call("read the namespace", namespaces.get_opt(name)).await, Ok(None)) },
        )
    }

    fn workloads<'a>(
        &'a self,
        scope: &'a Scope,
        holdings: &'a [Holding],
    ) -> BoxFuture<'a, Result<Vec<Workload>>> {
        Box::pin(self.pods(scope, holdings))
    }

    fn room(&self) -> BoxFuture<'_, Result<Box<dyn Room>>> {
        Box::pin(async { Ok(Box::new(NodesAndPods::read(&self.0).await?) as Box<dyn Room>) })
    }

    fn replicas<'a>(&'a self, workload: &'a Workload) -> BoxFuture<'a, Result<Replicas>> {
        Box::pin(self.check_peers(workload))
    }
}
