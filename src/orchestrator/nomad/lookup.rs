//! What `explain` and `volumes` read from Nomad about its volumes. Nothing here writes.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::{
    http::Nomad,
    jobs::JobAllocation,
    objects::{Client, Topology, or_default},
};
use crate::{
    model::{Error, Result, Zone, growth::Records, quoted},
    orchestrator::{
        inspection::{ClaimFacts, Hold, Once, once},
        usage::{self, ClaimName, Registration, Usage, Workload},
    },
};

/// A volume, as Nomad lists it.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Listed {
    #[serde(rename = "ID")]
    pub id: String,
    pub namespace: String,
    #[serde(rename = "ExternalID")]
    pub external_id: String,
    #[serde(rename = "PluginID")]
    pub plugin_id: String,
    #[serde(default)]
    pub provider: String,
    /// This is empty unless it is claimed.
    #[serde(default)]
    pub attachment_mode: String,
    #[serde(default)]
    pub current_readers: u32,
    #[serde(default)]
    pub current_writers: u32,
    #[serde(default)]
    pub modify_index: u64,
    #[serde(default, deserialize_with = "or_default")]
    topologies: Vec<Option<Topology>>,
}

/// What reading one volume adds to [`Listed`].
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Details {
    capacity: u64,
    controllers_healthy: u32,
    #[serde(deserialize_with = "or_default")]
    allocations: Vec<JobAllocation>,
}

/// Reads any namespace of the Nomad cluster that the `NOMAD_*` variables name.
pub struct Lookup {
    everywhere: Nomad,
}

/// Like [`Lookup`], but it reads each list only once, however many volumes it is asked about.
pub(crate) struct Survey {
    pub(super) everywhere: Nomad,
    clients: Once<Vec<Client>>,
    registrations: Once<Vec<Registration>>,
    usage_records: Once<Records>,
    volumes_by_client: Once<BTreeMap<String, Vec<Listed>>>,
}

impl Listed {
    /// The zones to which its registration confines a job.
    pub fn zones(&self) -> impl Iterator<Item = Zone> {
        self.topologies.iter().flatten().filter_map(Topology::zone)
    }
}

impl Lookup {
    pub fn from_env() -> Result<Self> {
        Ok(Self { everywhere: Nomad::from_env()?.in_namespace("*") })
    }

    /// The EBS volumes of every namespace that the token may list.
    pub async fn registrations(&self) -> Result<Vec<Registration>> {
        self.survey().ebs_volumes().await.cloned()
    }

    pub async fn usage(&self, namespace: &str, id: &str) -> Result<Usage> {
        Ok(self.survey().usage(namespace, id).await?.usage)
    }

    pub(crate) fn survey(&self) -> Survey {
        Survey {
            everywhere: self.everywhere.clone(),
            clients: Once::new(),
            registrations: Once::new(),
            usage_records: Once::new(),
            volumes_by_client: Once::new(),
        }
    }
}

impl Survey {
    pub(super) async fn clients(&self) -> Result<&Vec<Client>> {
        once(&self.clients, self.everywhere.clients()).await
    }

    pub(super) async fn ebs_volumes(&self) -> Result<&Vec<Registration>> {
        let registration = |Listed { id, namespace, external_id, .. }| {
            let claim = Some(ClaimName::Nomad { namespace, id });
            Some(Registration { volume: external_id.parse().ok()?, claim, is_released: false })
        };
        let read =
            async { Ok(self.everywhere.all_volumes().await?.into_iter().filter_map(registration).collect()) };
        once(&self.registrations, read).await
    }

    pub(super) async fn usage_records(&self) -> Result<&Records> {
        once(&self.usage_records, self.everywhere.usage_records()).await
    }

    /// Returns the facts that cannot be done without.
    pub(super) async fn usage(&self, namespace: &str, id: &str) -> Result<ClaimFacts> {
        let found: Value = self.everywhere.in_namespace(namespace).volume_as(id).await?.ok_or_else(|| {
            let (id, namespace) = (quoted(id), quoted(namespace));
            Error::not_found(format!(
                "Nomad has no volume {id} in namespace {namespace}; see nomad volume status, or set NOMAD_NAMESPACE"
            ))
        })?;
        let unreadable = |error| Error::internal(format!("could not read volume {}: {error}", quoted(id)));
        let volume = Listed::deserialize(&found).map_err(unreadable)?;
        let details = Details::deserialize(&found).map_err(unreadable)?;
        let usage = Usage {
            claim: ClaimName::Nomad { namespace: namespace.to_owned(), id: id.to_owned() },
            volume: Some(
                volume.external_id.parse().map_err(|error: Error| error.context("it is not on EBS"))?,
            ),
            workloads: details.allocations.iter().filter_map(workload).collect(),
            nodes: self.nodes_of(&volume).await?,
            transfers: Vec::new(),
            resize: None,
            lacks_controller: details.controllers_healthy == 0,
        };
        let clients = self.clients().await?;
        let hold = |allocation: &JobAllocation| {
            let client = clients.iter().find(|client| client.id == allocation.node_id);
            matches!(allocation.client_status.as_str(), "running" | "lost" | "unknown").then(|| Hold {
                id: allocation.id.clone(),
                node: allocation.node_name.clone(),
                instance: client.and_then(|client| client.instance(&volume.provider)),
                since: Timestamp::from_nanosecond(allocation.create_time.into()).ok(),
            })
        };
        Ok(ClaimFacts {
            holds: details.allocations.iter().filter_map(hold).collect(),
            registered_zones: Some(volume.zones().collect()),
            bytes: Some(details.capacity).filter(|bytes| *bytes > 0),
            driver: Some(volume.provider).filter(|provider| !provider.is_empty()),
            ..usage.into()
        })
    }

    async fn nodes_of(&self, volume: &Listed) -> Result<Vec<usage::Node>> {
        let (clients, claimed) = (self.clients().await?, self.volumes_by_client().await?);
        let is_other =
            |it: &&Listed| it.plugin_id == volume.plugin_id && it.external_id != volume.external_id;
        let nodes =
            clients.iter().filter_map(|client| client.seen_by(&volume.plugin_id)).map(|node| usage::Node {
                instance: node.instance.parse().ok(),
                is_ready: node.status == "ready" && node.is_plugin_healthy,
                is_cordoned: !node.is_eligible,
                other_volumes: claimed.get(&node.id).into_iter().flatten().filter(is_other).count(),
                limit: usize::try_from(node.max_volumes).ok().filter(|limit| *limit > 0),
                zone: node.zone,
                name: node.name,
                id: node.id,
            });
        Ok(nodes.collect())
    }

    async fn volumes_by_client(&self) -> Result<&BTreeMap<String, Vec<Listed>>> {
        let on = async |client: &Client| {
            Ok((client.id.clone(), self.everywhere.volumes(&[("node_id", &client.id)]).await?))
        };
        let with_plugin = self.clients().await?.iter().filter(|client| client.zone().is_some());
        once(&self.volumes_by_client, stream::iter(with_plugin).map(on).buffered(8).try_collect()).await
    }
}

impl Nomad {
    /// The CSI volumes of every namespace that the token may list.
    pub(crate) async fn all_volumes(&self) -> Result<Vec<Listed>> {
        self.in_namespace("*").volumes(&[]).await
    }

    async fn volumes(&self, selection: &[(&str, &str)]) -> Result<Vec<Listed>> {
        self.list("list the volumes", &["volumes"], &[&[("type", "csi")], selection].concat()).await
    }
}

fn workload(allocation: &JobAllocation) -> Option<Workload> {
    let status = allocation.client_status.as_str();
    matches!(status, "pending" | "running" | "unknown").then(|| Workload {
        name: format!("allocation {}", allocation.name),
        node: Some(allocation.node_name.clone()),
        has_started: status != "pending",
    })
}
