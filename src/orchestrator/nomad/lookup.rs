//! What `explain` and `volumes` read from Nomad. Nothing here writes.

use futures::{StreamExt, TryStreamExt, stream};
use reqwest::Method;
use serde::Deserialize;

use super::{
    http::Nomad,
    objects::{Allocation, Node},
};
use crate::{
    model::{Error, Result, quoted},
    orchestrator::usage::{self, ClaimName, Registration, Usage, Workload},
};

#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Listed {
    #[serde(rename = "ID")]
    pub id: String,
    pub namespace: String,
    #[serde(rename = "ExternalID")]
    pub external_id: String,
    #[serde(rename = "PluginID")]
    pub plugin_id: String,
    #[serde(default)]
    pub provider: String,
    #[serde(default)]
    pub current_readers: u32,
    #[serde(default)]
    pub current_writers: u32,
    #[serde(default)]
    pub modify_index: u64,
}

/// Reads any namespace of the Nomad cluster that the `NOMAD_*` variables name.
pub struct Lookup {
    everywhere: Nomad,
}

impl Lookup {
    pub fn from_env() -> Result<Self> {
        Ok(Self { everywhere: Nomad::from_env()?.in_namespace("*") })
    }

    /// The EBS volumes of every namespace that the token may list.
    pub async fn registrations(&self) -> Result<Vec<Registration>> {
        let registration = |Listed { id, namespace, external_id, .. }| {
            let claim = Some(ClaimName::Nomad { namespace, id });
            Some(Registration { volume: external_id.parse().ok()?, claim, is_released: false })
        };
        Ok(self.everywhere.all_volumes().await?.into_iter().filter_map(registration).collect())
    }

    pub async fn usage(&self, namespace: &str, id: &str) -> Result<Usage> {
        let volume = self.everywhere.in_namespace(namespace).volume(id).await?.ok_or_else(|| {
            let (id, namespace) = (quoted(id), quoted(namespace));
            Error::not_found(format!(
                "Nomad has no volume {id} in namespace {namespace}; see nomad volume status, or set NOMAD_NAMESPACE. \
                 A move deregisters \
                 it for a while: if one was cut short, run `zonal-csi move --nomad-volume` again"
            ))
        })?;
        let is_other = |it: &Listed| it.plugin_id == volume.plugin_id && it.external_id != volume.external_id;
        let describe = async |node: Node| {
            let claimed = self.everywhere.volumes(&[("node_id", &node.id)]).await?;
            Ok::<_, Error>(usage::Node {
                instance: node.instance.parse().ok(),
                is_ready: node.status == "ready" && node.is_plugin_healthy,
                is_cordoned: !node.is_eligible,
                other_volumes: claimed.into_iter().filter(is_other).count(),
                limit: usize::try_from(node.max_volumes).ok().filter(|limit| *limit > 0),
                zone: node.zone,
                name: node.name,
                id: node.id,
            })
        };
        let nodes = self.everywhere.nodes(&volume.plugin_id).await?;
        Ok(Usage {
            claim: ClaimName::Nomad { namespace: namespace.to_owned(), id: id.to_owned() },
            volume: Some(
                volume.external_id.parse().map_err(|error: Error| error.context("it is not on EBS"))?,
            ),
            workloads: volume.allocations.iter().filter_map(workload).collect(),
            nodes: stream::iter(nodes).map(describe).buffered(8).try_collect().await?,
            transfers: Vec::new(),
            resize: None,
            lacks_controller: volume.controllers_healthy == 0,
        })
    }
}

impl Nomad {
    /// The CSI volumes of every namespace that the token may list.
    pub(super) async fn all_volumes(&self) -> Result<Vec<Listed>> {
        self.in_namespace("*").volumes(&[]).await
    }

    async fn volumes(&self, selection: &[(&str, &str)]) -> Result<Vec<Listed>> {
        let request = self.request(Method::GET, &["volumes"]).query(&[("type", "csi")]).query(selection);
        let body = self.send("list the volumes", request).await?;
        serde_json::from_slice(&body).map(Option::unwrap_or_default).map_err(|error| {
            Error::internal(format!("could not list the volumes: the reply is not Nomad's ({error})"))
        })
    }
}

fn workload(allocation: &Allocation) -> Option<Workload> {
    let status = allocation.client_status.as_str();
    matches!(status, "pending" | "running" | "unknown").then(|| Workload {
        name: format!("allocation {}", allocation.name),
        node: Some(allocation.node_name.clone()),
        has_started: status != "pending",
    })
}
