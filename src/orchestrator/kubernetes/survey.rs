//! The lists that `explain` reads from Kubernetes, each only once however many pods it explains.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        apps::v1::Deployment,
        core::v1::{Event, Node, PersistentVolume, PersistentVolumeClaim, Pod},
        storage::v1::{CSINode, VolumeAttachment},
    },
};
use kube::{Api, Client, Resource, ResourceExt, api::ListParams};
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;

use super::{
    api::{call, list},
    lookup, objects,
    replacement::MOVE,
    usage_records,
};
use crate::{
    model::{Result, growth::Records},
    orchestrator::{
        inspection::{Once, once},
        usage::Registration,
    },
};

pub(crate) struct Survey {
    pub(super) client: Client,
    nodes: Once<BTreeMap<String, Node>>,
    csi_nodes: Once<Vec<CSINode>>,
    attachments: Once<Vec<VolumeAttachment>>,
    registrations: Once<Vec<Registration>>,
    moving_volumes: Once<Vec<PersistentVolume>>,
    controllers: Once<Vec<Deployment>>,
    usage_records: Once<Records>,
    pods_by_namespace: Mutex<BTreeMap<String, Arc<Vec<Pod>>>>,
}

impl Survey {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            nodes: Once::new(),
            csi_nodes: Once::new(),
            attachments: Once::new(),
            registrations: Once::new(),
            moving_volumes: Once::new(),
            controllers: Once::new(),
            usage_records: Once::new(),
            pods_by_namespace: Mutex::default(),
        }
    }

    pub(super) async fn nodes(&self) -> Result<&BTreeMap<String, Node>> {
        let entry = |mut node: Node| {
            // These are most of a Node's size.
            node.metadata.managed_fields = None;
            node.status.iter_mut().for_each(|status| status.images = None);
            Some((node.name_any(), node))
        };
        let nodes = list("list Nodes", Api::all(self.client.clone()), ListParams::default(), entry);
        once(&self.nodes, async { Ok(nodes.await?.into_iter().collect()) }).await
    }

    pub(super) async fn csi_nodes(&self) -> Result<&Vec<CSINode>> {
        once(&self.csi_nodes, self.all("list CSINodes", ListParams::default())).await
    }

    pub(super) async fn attachments(&self) -> Result<&Vec<VolumeAttachment>> {
        once(&self.attachments, self.all("list VolumeAttachments", ListParams::default())).await
    }

    pub(super) async fn ebs_volumes(&self) -> Result<&Vec<Registration>> {
        once(&self.registrations, lookup::registrations(&self.client)).await
    }

    /// The PersistentVolumes that have the record of a move.
    pub(super) async fn moving_volumes(&self) -> Result<&Vec<PersistentVolume>> {
        once(&self.moving_volumes, self.all("list the moves", ListParams::default().labels(MOVE))).await
    }

    /// The Deployments that are labelled as the chart labels the controller's.
    pub(super) async fn controllers(&self) -> Result<&Vec<Deployment>> {
        let labelled = ListParams::default().labels("app.kubernetes.io/component=controller");
        once(&self.controllers, self.all("list Deployments, to find the controller", labelled)).await
    }

    pub(super) async fn usage_records(&self) -> Result<&Records> {
        once(&self.usage_records, usage_records(&self.client)).await
    }

    /// The pods of a namespace that have a claim and have not ended.
    pub(super) async fn pods(&self, namespace: &str) -> Result<Arc<Vec<Pod>>> {
        let mut known = self.pods_by_namespace.lock().await;
        if let Some(pods) = known.get(namespace) {
            return Ok(pods.clone());
        }
        let pods = Arc::new(self.pods_with_claims(Some(namespace), |_| true).await?);
        known.insert(namespace.to_owned(), pods.clone());
        Ok(pods)
    }

    pub(super) async fn pods_with_claims(
        &self,
        namespace: Option<&str>,
        is_wanted: impl Fn(&Pod) -> bool,
    ) -> Result<Vec<Pod>> {
        let pods = namespace.map_or_else(|| Api::all(self.client.clone()), |namespace| self.api(namespace));
        let keep = |pod| {
            (!objects::has_ended(&pod) && !objects::claims(&pod).is_empty() && is_wanted(&pod)).then_some(pod)
        };
        list("list pods", pods, ListParams::default(), keep).await
    }

    pub(super) async fn get_claim(
        &self,
        namespace: &str,
        name: &str,
    ) -> Result<Option<PersistentVolumeClaim>> {
        call("get the claim", self.api(namespace).get_opt(name)).await
    }

    /// The Events of a pod or a claim, with the oldest first.
    pub(super) async fn events(&self, object: &impl ResourceExt) -> Result<Vec<Event>> {
        let own = format!("involvedObject.uid={}", object.uid().unwrap_or_default());
        let api = self.api(&object.namespace().unwrap_or_default());
        let mut events = list("list Events", api, ListParams::default().fields(&own), Some).await?;
        events.sort_by_key(|event: &Event| {
            let repeated = event.series.as_ref().and_then(|series| series.last_observed_time.as_ref());
            let precise = repeated.or(event.event_time.as_ref()).map(|time| time.0);
            precise.max(event.last_timestamp.as_ref().map(|time| time.0))
        });
        Ok(events)
    }

    pub(super) fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(
        &self,
        namespace: &str,
    ) -> Api<K> {
        Api::namespaced(self.client.clone(), namespace)
    }

    async fn all<K: Resource<DynamicType = ()> + DeserializeOwned>(
        &self,
        doing: &str,
        selection: ListParams,
    ) -> Result<Vec<K>> {
        let lean = |mut object: K| {
            object.meta_mut().managed_fields = None;
            Some(object)
        };
        list(doing, Api::all(self.client.clone()), selection, lean).await
    }
}
