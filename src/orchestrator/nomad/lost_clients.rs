//! What fencing reads and changes on Nomad: the clients that are down and hold claims, and Nomad's release of
//! those claims.

use std::{collections::BTreeMap, sync::Arc};

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;

use super::{http::Nomad, lookup::Listed, objects::Client};
use crate::{
    model::{InstanceId, NUDGE_VOLUME, Result, VolumeId},
    orchestrator::{
        claims::{Claim, Claims},
        kubernetes::events::Notice,
    },
};

/// A client that has stopped sending heartbeats, and has a claim on a CSI volume of any driver.
#[derive(Clone, Debug, PartialEq)]
pub struct LostClient {
    pub id: String,
    pub name: String,
    /// It changes whenever the client's status does.
    pub version: u64,
    /// Whether it is `disconnected` and not `down`. Nomad then keeps its claims.
    pub is_disconnected: bool,
    pub instance: Option<InstanceId>,
    /// The plugin id of a volume of ours that it claims, if there is one.
    pub plugin_id: Option<String>,
}

#[derive(Clone)]
pub(crate) struct NomadCluster {
    /// For the steward's own namespace.
    nomad: Nomad,
    driver: String,
    holders: Arc<Mutex<Holders>>,
}

/// The ids of the clients that claim each volume, by its namespace, id and modify index. A volume is read
/// again only when that index changes, because a client stays `down` for a day.
type Holders = BTreeMap<(String, String, u64), Vec<String>>;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ListedClient {
    #[serde(rename = "ID")]
    id: String,
    status: String,
}

impl NomadCluster {
    pub fn new(nomad: Nomad, driver: String) -> Self {
        Self { nomad, driver, holders: Arc::default() }
    }

    pub async fn lost_clients(&self) -> Result<Vec<LostClient>> {
        let mut silent: Vec<ListedClient> =
            self.nomad.get("list the nodes", &["nodes"]).await?.unwrap_or_default();
        silent.retain(|client| is_lost(&client.status));
        if silent.is_empty() {
            return Ok(Vec::new());
        }
        let mut plugin_ids = self.claimants().await?;
        let holders = silent.into_iter().filter_map(|client| plugin_ids.remove_entry(&client.id));
        let describe = async |(id, plugin_id): (String, Option<String>)| {
            let client: Option<Client> = self.nomad.get("read a node", &["node", &id]).await?;
            Ok(client.filter(|client| is_lost(&client.status)).map(|client| LostClient {
                instance: client.instance(&self.driver),
                is_disconnected: client.status == "disconnected",
                version: client.modify_index,
                name: client.name,
                id,
                plugin_id,
            }))
        };
        let reads: Vec<_> = holders.map(describe).collect();
        let described: Result<Vec<_>> = stream::iter(reads).buffered(8).try_collect().await;
        Ok(described?.into_iter().flatten().collect())
    }

    /// The ids of the clients that have claims, each with the plugin id of a volume of ours among those.
    async fn claimants(&self) -> Result<BTreeMap<String, Option<String>>> {
        let mut volumes = self.nomad.all_volumes().await?;
        volumes.retain(|volume| volume.current_readers + volume.current_writers > 0);
        let read = async |volume: &Listed| {
            let key = (volume.namespace.clone(), volume.id.clone(), volume.modify_index);
            if let Some(known) = self.holders.lock().get(&key) {
                return Ok((key, known.clone()));
            }
            let found = self.nomad.in_namespace(&volume.namespace).volume(&volume.id).await?;
            Ok((key, found.into_iter().flat_map(|it| it.allocations).map(|it| it.node_id).collect()))
        };
        let reads: Vec<_> = volumes.iter().map(read).collect();
        let holders: Result<Vec<(_, Vec<String>)>> = stream::iter(reads).buffered(8).try_collect().await;
        let (holders, mut claimants) = (holders?, BTreeMap::<_, Option<_>>::new());
        for (volume, (_, clients)) in volumes.iter().zip(&holders) {
            for client in clients {
                let plugin_id = claimants.entry(client.clone()).or_default();
                if volume.provider == self.driver {
                    *plugin_id = Some(volume.plugin_id.clone());
                }
            }
        }
        *self.holders.lock() = holders.into_iter().collect();
        Ok(claimants)
    }

    /// Makes Nomad release the claims of every client that is down. Its call to release one claim fails, at least
    /// in 1.11, but it looks at them all whenever any volume changes. So this registers a volume and removes it.
    pub async fn nudge(&self, plugin_id: &str) -> Result<()> {
        let path = ["volume", "csi", NUDGE_VOLUME];
        let volume = json!({
            "ID": NUDGE_VOLUME,
            "Name": NUDGE_VOLUME,
            "ExternalID": NUDGE_VOLUME,
            "PluginID": plugin_id,
            "RequestedCapabilities": [{ "AccessMode": "single-node-reader-only", "AttachmentMode": "block-device" }],
        });
        // A steward that died half-way has left the volume, perhaps for another plugin id. Removing it is enough.
        if self.nomad.volume(NUDGE_VOLUME).await?.is_none_or(|left| left.external_id != NUDGE_VOLUME) {
            // Nomad refuses this if a real volume has that id, so such a volume is never deregistered.
            let register = self.nomad.request(Method::PUT, &path).json(&json!({ "Volumes": [volume] }));
            self.nomad.send(&format!("register the volume {NUDGE_VOLUME}"), register).await?;
        }
        let deregister = self.nomad.request(Method::DELETE, &path);
        self.nomad.send(&format!("deregister the volume {NUDGE_VOLUME}"), deregister).await.map(drop)
    }
}

impl Claims for NomadCluster {
    async fn of_volumes(
        &self,
        is_wanted: impl Fn(&VolumeId) -> bool + Send + Sync,
    ) -> Result<BTreeMap<VolumeId, Claim>> {
        let entry = |volume: Listed| {
            let id = volume
                .external_id
                .parse()
                .ok()
                .filter(|id| volume.provider == self.driver && is_wanted(id))?;
            Some((id, Claim { namespace: volume.namespace, name: volume.id, uid: None }))
        };
        Ok(self.nomad.all_volumes().await?.into_iter().filter_map(entry).collect())
    }

    /// Nomad has no Events that others can add to.
    async fn report(&self, claim: &Claim, notice: Notice) {
        notice.log(&format!("{}/{}", claim.namespace, claim.name));
    }
}

fn is_lost(status: &str) -> bool {
    matches!(status, "down" | "disconnected")
}
