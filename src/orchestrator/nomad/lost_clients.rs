//! What fencing reads and changes on Nomad: the clients that are down and hold claims, and Nomad's release of
//! those claims.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem::take,
    sync::Arc,
};

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;

use super::{
    growth,
    http::Nomad,
    lookup::Listed,
    objects::{Allocation, Client},
};
use crate::{
    model::{InstanceId, NUDGE_VOLUME, Result, VolumeId, quoted},
    orchestrator::{
        claims::{Claim, Claims},
        kubernetes::events::Notice,
        usage::ClaimName,
        workloads::Holding,
    },
};

/// A client that Nomad has lost touch with, and that has a claim on a CSI volume of any driver.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LostClient {
    pub id: String,
    pub name: String,
    /// It changes whenever the client's status does.
    pub version: u64,
    pub instance: Option<InstanceId>,
    /// It sends heartbeats again, but has yet to stop an allocation that Nomad has marked lost.
    pub is_back: bool,
    /// Whether a nudge would release any of its claims.
    pub is_exposed: bool,
    /// The plugin ids of our volumes among those claims.
    pub plugin_ids: BTreeSet<String>,
    /// Whether a job's `disconnect` block makes Nomad keep a claim on a volume of ours.
    pub has_kept_claim: bool,
}

#[derive(Clone)]
pub(crate) struct NomadCluster {
    /// For the steward's own namespace.
    pub(super) nomad: Nomad,
    pub(super) driver: String,
    pub(super) growth: Arc<growth::Known>,
    /// A client stays `down` for a day, so the volumes that no lost client claims are not read on every scan.
    settled: Arc<Mutex<BTreeMap<VolumeVersion, ClientVersions>>>,
}

/// A volume's namespace, id and modify index.
type VolumeVersion = (String, String, u64);
/// The id and modify index of each client that claims a volume.
type ClientVersions = Vec<(String, u64)>;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ListedClient {
    #[serde(rename = "ID")]
    id: String,
    status: String,
    modify_index: u64,
}

impl NomadCluster {
    pub fn new(nomad: Nomad, driver: String) -> Self {
        Self { nomad, driver, growth: Arc::default(), settled: Arc::default() }
    }

    pub async fn lost_clients(&self) -> Result<Vec<LostClient>> {
        let clients: Vec<ListedClient> =
            self.nomad.get("list the nodes", &["nodes"]).await?.unwrap_or_default();
        if !clients.iter().any(|client| is_silent(&client.status)) {
            return Ok(Vec::new());
        }
        let clients = clients.iter().map(|client| (client.id.as_str(), client)).collect();
        let mut lost = BTreeMap::<String, LostClient>::new();
        for (volume, allocation) in self.lost_claims(&clients).await? {
            let (client, is_ours) =
                (lost.entry(allocation.node_id).or_default(), volume.provider == self.driver);
            if allocation.client_status == "unknown" {
                client.has_kept_claim |= is_ours;
            } else {
                client.is_exposed = true;
                client.plugin_ids.extend(is_ours.then_some(volume.plugin_id));
            }
        }
        let describe = async |(id, claims): (String, LostClient)| {
            let client: Option<Client> = self.nomad.get("read a node", &["node", &id]).await?;
            Ok(client.map(|client| LostClient {
                instance: client.instance(&self.driver),
                is_back: !is_silent(&client.status),
                version: client.modify_index,
                name: client.name,
                id,
                ..claims
            }))
        };
        let reads: Vec<_> = lost.into_iter().map(describe).collect();
        let described: Result<Vec<_>> = stream::iter(reads).buffered(8).try_collect().await;
        Ok(described?.into_iter().flatten().collect())
    }

    /// Returns each claim of a silent client or of a lost allocation, as its volume and its allocation.
    async fn lost_claims(
        &self,
        clients: &BTreeMap<&str, &ListedClient>,
    ) -> Result<Vec<(Listed, Allocation)>> {
        let version_of = |id: &str| clients.get(id).map_or(0, |client| client.modify_index);
        let key = |volume: &Listed| (volume.namespace.clone(), volume.id.clone(), volume.modify_index);
        let mut volumes = self.nomad.all_volumes().await?;
        let (mut known, mut settled) = (take(&mut *self.settled.lock()), BTreeMap::new());
        volumes.retain(|volume| {
            let unchanged = known
                .remove_entry(&key(volume))
                .filter(|(_, holders)| holders.iter().all(|(id, version)| version_of(id) == *version));
            let must_read = unchanged.is_none() && volume.current_readers + volume.current_writers > 0;
            settled.extend(unchanged);
            must_read
        });
        let read = async |volume: &Listed| {
            let found = self.nomad.in_namespace(&volume.namespace).volume(&volume.id).await;
            found.map_err(|error| error.context(format_args!("namespace {}", quoted(&volume.namespace))))
        };
        let reads: Vec<_> = volumes.iter().map(read).collect();
        let found: Vec<_> = stream::iter(reads).buffered(8).try_collect().await?;

        let is_lost = |allocation: &Allocation| {
            allocation.client_status == "lost"
                || clients.get(allocation.node_id.as_str()).is_some_and(|client| is_silent(&client.status))
        };
        let mut lost = Vec::new();
        for (volume, found) in volumes.into_iter().zip(found) {
            let allocations = found.map(|found| found.allocations).unwrap_or_default();
            if allocations.iter().any(is_lost) {
                lost.extend(allocations.into_iter().filter(is_lost).map(|it| (volume.clone(), it)));
            } else {
                let holders = allocations.into_iter().map(|it| (it.node_id.clone(), version_of(&it.node_id)));
                settled.insert(key(&volume), holders.collect());
            }
        }
        *self.settled.lock() = settled;
        Ok(lost)
    }

    /// Makes Nomad release the claims of every lost allocation. Its call to release one claim fails, at least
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
        mut is_wanted: impl FnMut(&VolumeId) -> bool + Send,
    ) -> Result<Vec<(VolumeId, Claim)>> {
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

    async fn with_move_records(&self) -> Result<Vec<(VolumeId, Claim)>> {
        let entry = |Holding { claim, volume, is_ours }| {
            let (namespace, id) = claim.parts();
            is_ours
                .then(|| (volume, Claim { namespace: namespace.to_owned(), name: id.to_owned(), uid: None }))
        };
        Ok(self.nomad.recorded_volumes(&self.driver, false).await?.into_iter().filter_map(entry).collect())
    }

    fn name(&self, claim: &Claim) -> (ClaimName, &str) {
        (ClaimName::Nomad { namespace: claim.namespace.clone(), id: claim.name.clone() }, &self.driver)
    }

    /// Nomad has no Events that others can add to.
    async fn report(&self, claim: &Claim, notice: Notice) {
        notice.log(&format!("{}/{}", claim.namespace, claim.name));
    }
}

fn is_silent(status: &str) -> bool {
    matches!(status, "down" | "disconnected")
}
