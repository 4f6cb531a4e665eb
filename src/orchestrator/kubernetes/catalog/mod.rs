//! What sets and restores read and change on Kubernetes.

mod creation;
mod description;
mod names;
mod records;
mod schedules;

use std::collections::BTreeSet;

use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::{Namespace, PersistentVolume, PersistentVolumeClaim};
use kube::{Api, Client, ResourceExt};
use tokio::sync::OnceCell;

use self::description::Description;
use super::{
    api::call,
    events::{Events, Notice},
    objects,
    replacement::OWN_ZONE_KEYS,
    stranded::Stranded,
    workloads::Pods,
};
use crate::{
    model::{Error, Result, Zone, quoted, restore::Record, sets::Platform},
    orchestrator::catalog::{Answer, Catalog, Held, Scheduled, Stored},
};

/// Its uid is the usual name for a cluster's identity.
const SYSTEM_NAMESPACE: &str = "kube-system";

pub(crate) struct ClaimCatalog {
    pods: Pods,
    events: Events,
    origin: OnceCell<String>,
    /// The namespace of the records.
    home: OnceCell<String>,
}

impl ClaimCatalog {
    pub fn for_steward(cluster: Stranded, events: Events) -> Self {
        Self { pods: Pods(cluster), events, origin: OnceCell::new(), home: OnceCell::new() }
    }

    pub fn for_command(Pods(cluster): Pods) -> Self {
        let events = Events::of_component(cluster.client.clone(), "zonal-csi");
        Self::for_steward(cluster, events)
    }

    fn client(&self) -> Client {
        self.pods.0.client.clone()
    }

    async fn claim(&self, namespace: &str, name: &str) -> Result<Option<PersistentVolumeClaim>> {
        let claims = Api::namespaced(self.client(), namespace);
        call(&format!("read claim {namespace}/{name}"), claims.get_opt(name)).await
    }

    async fn volume(&self, name: &str) -> Result<Option<PersistentVolume>> {
        call(&format!("read PersistentVolume {name}"), Api::all(self.client()).get_opt(name)).await
    }

    async fn held(&self, namespace: &str, name: &str) -> Result<Option<Held>> {
        let Some(claim) = self.claim(namespace, name).await? else { return Ok(None) };
        let Some(named) = objects::bound_volume(&claim) else { return Ok(None) };
        let refusal = |why: String| Error::precondition(format!("claim {namespace}/{name} {why}"));
        // Anybody can write a claim that names somebody else's PersistentVolume.
        let volume =
            self.volume(named).await?.filter(|volume| claim_uid(volume) == claim.metadata.uid.as_ref());
        let volume = volume.ok_or_else(|| {
            refusal(format!(
                "names PersistentVolume {named}, but is not bound to it; wait for that, or delete the claim"
            ))
        })?;
        match (objects::driver_of(&volume), objects::ebs_volume(&volume)) {
            (Some(driver), Some(id)) if driver == self.driver() => Ok(Some(Held {
                volume: id,
                zones: zones(&volume),
                gib: description::gib(&claim, Some(&volume)),
                description: Description::of(&claim, &volume).into_json(),
            })),
            (Some(other), Some(_)) => Err(refusal(format!(
                "belongs to {}; if that is this driver, pass --driver-name",
                quoted(other)
            ))),
            _ => Err(refusal("is not on EBS".to_owned())),
        }
    }

    async fn cluster_uid(&self) -> Result<String> {
        let read = || async {
            let namespaces = Api::<Namespace>::all(self.client());
            let doing = format!("read the namespace {SYSTEM_NAMESPACE}, whose uid identifies the cluster");
            Ok::<_, Error>(call(&doing, namespaces.get(SYSTEM_NAMESPACE)).await?.uid().unwrap_or_default())
        };
        self.origin.get_or_try_init(read).await.cloned()
    }
}

impl Catalog for ClaimCatalog {
    fn platform(&self) -> Platform {
        Platform::Kubernetes
    }

    fn driver(&self) -> &str {
        &self.pods.0.driver
    }

    fn origin<'a>(&'a self, _: &'a str) -> Answer<'a, Option<String>> {
        Box::pin(async { self.cluster_uid().await.map(Some) })
    }

    fn settled_origin<'a>(&'a self, _: &'a str) -> Answer<'a, String> {
        Box::pin(self.cluster_uid())
    }

    fn scheduled(&self) -> Answer<'_, Vec<Scheduled>> {
        Box::pin(self.find_schedules())
    }

    fn holder<'a>(&'a self, namespace: &'a str, claim: &'a str) -> Answer<'a, Option<Held>> {
        Box::pin(self.held(namespace, claim))
    }

    fn report<'a>(&'a self, namespace: &'a str, claim: &'a str, notice: Notice) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let uid = self.claim(namespace, claim).await.unwrap_or_default().and_then(|claim| claim.uid());
            self.events.publish(&objects::claim_reference(namespace, claim, uid), notice).await;
        })
    }

    fn restores<'a>(&'a self, namespace: Option<&'a str>) -> Answer<'a, Vec<Stored>> {
        Box::pin(self.list_records(namespace))
    }

    fn restore<'a>(&'a self, like: &'a Record) -> Answer<'a, Option<Stored>> {
        Box::pin(self.read_record(like))
    }

    fn store<'a>(&'a self, record: &'a Record, version: Option<&'a str>) -> Answer<'a, Option<String>> {
        Box::pin(self.write_record(record, version))
    }
}

fn claim_uid(volume: &PersistentVolume) -> Option<&String> {
    volume.spec.as_ref()?.claim_ref.as_ref()?.uid.as_ref()
}

/// The zones that a PersistentVolume's node affinity names.
fn zones(volume: &PersistentVolume) -> Vec<Zone> {
    let required = volume.spec.as_ref().and_then(|spec| spec.node_affinity.as_ref()?.required.as_ref());
    let terms = required.into_iter().flat_map(|required| &required.node_selector_terms);
    let rules = terms.flat_map(|term| term.match_expressions.iter().flatten());
    let rules = rules.filter(|rule| rule.operator == "In" && OWN_ZONE_KEYS.contains(&rule.key.as_str()));
    let names = rules.flat_map(|rule| rule.values.iter().flatten());
    Vec::from_iter(BTreeSet::from_iter(names.filter_map(|name| name.parse().ok())))
}
