//! What growth reads and stores on Nomad.
//!
//! It never changes a volume's registration. That would replace the secrets and the mount flags, which Nomad does not
//! reveal, and could register the source of a move anew.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem::take,
    net::SocketAddr,
};

use futures::{StreamExt, TryStreamExt, future::join_all, stream};
use parking_lot::Mutex;
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;

use super::{
    STEWARD_NAMESPACE,
    http::Nomad,
    lookup::Listed,
    lost_clients::NomadCluster,
    objects::or_default,
    settings::Settings,
    variables::{Variable, segments},
};
use crate::{
    model::{
        Error, Result, VolumeId, dashed,
        growth::{Records, read_pages},
        quoted,
    },
    orchestrator::{
        claims::Claim,
        growth::{Candidate, Growing, Resizer},
    },
};

const READS_AT_ONCE: usize = 8;
const PAGES: &str = "zonal-csi/usage/";
const PAGE_ITEM: &str = "records";
/// The service that the node plugin's job registers.
const NODE_SERVICE: &str = "zonal-csi-node";

/// What need not be read again while its modify index stays.
#[derive(Default)]
pub(super) struct Known {
    settings: tokio::sync::Mutex<Settings>,
    /// The clients that claim each volume, by its namespace, id and modify index.
    clients: Mutex<BTreeMap<(String, String, u64), Vec<String>>>,
    plugin_ids: Mutex<BTreeSet<String>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Plugin {
    /// By the client's id.
    #[serde(deserialize_with = "or_default")]
    nodes: BTreeMap<String, Allocated>,
}

/// A node plugin, or the registration of a service.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Allocated {
    #[serde(rename = "AllocID")]
    allocation: String,
    address: String,
    port: u16,
}

impl NomadCluster {
    /// Returns the clients that claim each of these volumes, or why it could not be read.
    async fn claiming_clients(&self, volumes: &[Listed]) -> Result<Vec<Result<Vec<String>, String>>> {
        let key = |volume: &Listed| (volume.namespace.clone(), volume.id.clone(), volume.modify_index);
        let known = &self.growth.clients;
        let read = async |volume: &Listed| {
            if volume.current_readers + volume.current_writers > 0 && !known.lock().contains_key(&key(volume))
            {
                let found = self.nomad.in_namespace(&volume.namespace).volume(&volume.id).await?;
                let clients = found.into_iter().flat_map(|it| it.allocations).map(|it| it.node_id);
                known.lock().insert(key(volume), Vec::from_iter(clients.collect::<BTreeSet<_>>()));
            }
            Result::<_>::Ok(())
        };
        let mut failures = Vec::with_capacity(volumes.len());
        for some in volumes.chunks(READS_AT_ONCE) {
            let outcomes = join_all(some.iter().map(read)).await;
            // One volume that cannot be read must not keep the others from growing.
            if let Some(Err(error)) = outcomes.get(READS_AT_ONCE - 1)
                && outcomes.iter().all(Result::is_err)
            {
                return Err(error.clone());
            }
            failures.extend(outcomes.into_iter().map(|outcome| outcome.err().map(|error| error.message)));
        }
        let mut known = known.lock();
        let mut earlier = take(&mut *known);
        known.extend(volumes.iter().filter_map(|volume| earlier.remove_entry(&key(volume))));
        let clients = |volume| known.get(&key(volume)).cloned().unwrap_or_default();
        Ok(volumes
            .iter()
            .zip(failures)
            .map(|(volume, why)| why.map_or_else(|| Ok(clients(volume)), Err))
            .collect())
    }

    fn pages(&self) -> String {
        format!("{PAGES}{}/", dashed(&self.driver))
    }
}

impl Growing for NomadCluster {
    /// A variable holds 64 KiB.
    const PAGE_BYTES: usize = 60 << 10;

    async fn candidates(&self) -> Result<Vec<Candidate>> {
        let mut volumes = self.nomad.all_volumes().await?;
        volumes.retain(|volume| volume.provider == self.driver);
        *self.growth.plugin_ids.lock() = volumes.iter().map(|volume| volume.plugin_id.clone()).collect();
        let clients = self.claiming_clients(&volumes).await?;
        // One damaged record must not stop all growth, and each step looks for its own volume's record again.
        let moving = self.nomad.moving_volumes(&self.driver).await;
        let moving =
            moving.inspect_err(|error| tracing::warn!(%error, "cannot list the moves")).unwrap_or_default();
        let mut settings = self.growth.settings.lock().await;
        settings.refresh(&self.nomad).await?;
        settings.report_unused(&volumes);
        let candidate = |(volume, nodes): (Listed, _)| {
            let id = volume.external_id.parse().ok()?;
            Some(Candidate {
                wish: settings.wish(&volume),
                is_moving: moving.iter().any(|source| source.volume == id),
                claim: Claim { namespace: volume.namespace, name: volume.id, uid: None },
                volume: id,
                nodes,
                resize: None,
                recorded_gib: None,
                quota: None,
                version: None,
            })
        };
        Ok(volumes.into_iter().zip(clients).filter_map(candidate).collect())
    }

    /// Any job can register a service of that name, so only those of the plugin's own allocations count.
    async fn node_plugins(&self, namespaces: &[String]) -> Result<BTreeMap<String, SocketAddr>> {
        let mut addresses = BTreeMap::new();
        for nomad in namespaces.iter().map(|namespace| self.nomad.in_namespace(namespace)) {
            let found = nomad.get("find the node plugins", &["service", NODE_SERVICE]).await?;
            let services: Vec<Allocated> = Option::flatten(found).unwrap_or_default();
            let address =
                |it: Allocated| Some((it.allocation, SocketAddr::new(it.address.parse().ok()?, it.port)));
            addresses.extend(services.into_iter().filter_map(address));
        }
        let (mut endpoints, plugin_ids) = (BTreeMap::new(), self.growth.plugin_ids.lock().clone());
        for id in plugin_ids {
            let plugin: Plugin =
                self.nomad.get("read the plugin", &["plugin", "csi", &id]).await?.unwrap_or_default();
            let endpoint =
                |(client, own): (String, Allocated)| Some((client, *addresses.get(&own.allocation)?));
            endpoints.extend(plugin.nodes.into_iter().filter_map(endpoint));
        }
        Ok(endpoints)
    }

    async fn request(&self, candidate: &Candidate, _: u32, _: bool) -> Result<Resizer> {
        let Claim { namespace, name, .. } = &candidate.claim;
        match self.nomad.is_being_moved(namespace, name).await? {
            true => Err(Error::aborted("a move of it has begun")),
            false => Ok(Resizer::Steward),
        }
    }

    async fn load_pages(&self) -> Result<BTreeMap<usize, String>> {
        Ok(self.nomad.pages_in(&self.pages()).await?.into_iter().collect())
    }

    async fn store_page(&self, number: usize, text: String) -> Result<()> {
        let path = format!("{}{number}", self.pages());
        let request =
            self.nomad.request(Method::PUT, &segments(&path)).json(&json!({ "Items": { PAGE_ITEM: text } }));
        self.nomad.send(&format!("write the variable {path}"), request).await.map(drop)
    }
}

impl Nomad {
    /// Returns the EBS volume behind a Nomad volume that is not being moved.
    pub(crate) async fn volume_at_rest(&self, namespace: &str, id: &str) -> Result<VolumeId> {
        let name = quoted(&format!("{namespace}/{id}"));
        // A token that may not read the record is held back by the move's tags.
        if self.is_being_moved(namespace, id).await == Ok(true) {
            return Err(Error::precondition(format!(
                "Nomad volume {name} is being moved; finish or abort that first"
            )));
        }
        let volume = self.in_namespace(namespace).volume(id).await?.ok_or_else(|| {
            Error::not_found(format!(
                "Nomad has no volume {name}; see nomad volume status, or set NOMAD_NAMESPACE"
            ))
        })?;
        volume.external_id.parse().map_err(|error: Error| error.context(format!("{name} is not on EBS")))
    }

    /// Returns the steward's records, or none if the token may not read them.
    pub(crate) async fn usage_records(&self) -> Result<Records> {
        let pages = self.in_namespace(STEWARD_NAMESPACE).pages_in(PAGES).await?;
        Ok(read_pages(pages.into_iter().map(|(_, text)| text)))
    }

    async fn pages_in(&self, prefix: &str) -> Result<Vec<(usize, String)>> {
        let read = |listed: Variable| async move { self.variable(&listed.path).await };
        let found: Vec<_> = stream::iter(self.variables(prefix).await?)
            .map(read)
            .buffered(READS_AT_ONCE)
            .try_collect()
            .await?;
        let page =
            |mut it: Variable| Some((it.path.rsplit('/').next()?.parse().ok()?, it.items.remove(PAGE_ITEM)?));
        Ok(found.into_iter().flatten().filter_map(page).collect())
    }
}
