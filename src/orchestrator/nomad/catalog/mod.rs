//! What sets and restores read and change on Nomad.

mod names;
mod records;
mod schedules;

use std::{collections::BTreeMap, sync::Arc};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;

use super::{Listed, Nomad, STEWARD_NAMESPACE, registration::describe, workloads::Allocations};
use crate::{
    model::{Error, GIB, Map, Result, quoted, restore::Record, sets::Platform},
    orchestrator::{
        catalog::{Answer, Catalog, Held, Scheduled, Stored},
        kubernetes::events::Notice,
    },
};

/// Nomad's API gives a cluster no identity, so each namespace that has sets gets a random one.
const ORIGIN: &str = "zonal-csi/origin";
const READS_AT_ONCE: usize = 8;

pub(crate) struct VolumeCatalog {
    allocations: Allocations,
    /// The namespace of the variables that hold schedules.
    home: String,
    known: tokio::sync::Mutex<schedules::Known>,
    /// By their folders.
    records: Mutex<BTreeMap<String, Arc<tokio::sync::Mutex<records::Listing>>>>,
    /// A person's token may lack a right that the steward's policy has.
    is_for_command: bool,
}

impl VolumeCatalog {
    pub fn for_steward(nomad: Nomad, driver: String) -> Self {
        Self {
            home: nomad.namespace(),
            is_for_command: false,
            ..Self::for_command(Allocations { nomad, driver, specs: Vec::new() })
        }
    }

    pub fn for_command(allocations: Allocations) -> Self {
        Self {
            allocations,
            home: STEWARD_NAMESPACE.to_owned(),
            known: Default::default(),
            records: Default::default(),
            is_for_command: true,
        }
    }

    fn nomad(&self, namespace: &str) -> Nomad {
        self.allocations.nomad.in_namespace(namespace)
    }

    /// A listing leaves out what the token may not see, whereas a read is refused.
    async fn check_may_read(&self, namespace: &str, folder: &str) -> Result<()> {
        if self.is_for_command {
            self.nomad(namespace).variable(&format!("{folder}any")).await?;
        }
        Ok(())
    }

    async fn read_origin(&self, namespace: &str) -> Result<Option<String>> {
        Ok(self.nomad(namespace).variable(ORIGIN).await?.and_then(|mut found| found.items.remove("id")))
    }

    async fn choose_origin(&self, namespace: &str) -> Result<String> {
        if let Some(origin) = self.read_origin(namespace).await? {
            return Ok(origin);
        }
        let items = Map::from([("id".to_owned(), format!("{:032x}", fastrand::u128(..)))]);
        self.nomad(namespace).put_variable(ORIGIN, &items, 0).await?;
        let damaged =
            || Error::precondition(format!("the variable {ORIGIN} of {namespace} has no id; delete it"));
        self.read_origin(namespace).await?.ok_or_else(damaged)
    }

    async fn held(&self, namespace: &str, id: &str) -> Result<Option<Held>> {
        let Some(found) = self.nomad(namespace).volume_as::<Value>(id).await? else { return Ok(None) };
        let name = format!("Nomad volume {}", quoted(&format!("{namespace}/{id}")));
        let listed =
            Listed::deserialize(&found).map_err(|error| Error::internal(format!("{name}: {error}")))?;
        if listed.provider != self.driver() {
            return Err(Error::precondition(format!(
                "{name} belongs to {}; if that is this driver, pass --driver-name",
                quoted(&listed.provider)
            )));
        }
        let bytes = ["Capacity", "RequestedCapacityMin"].map(|field| found[field].as_u64().unwrap_or(0));
        Ok(Some(Held {
            volume: listed.external_id.parse()?,
            zones: listed.zones().collect(),
            gib: u32::try_from(bytes[0].max(bytes[1]).div_ceil(GIB)).unwrap_or(u32::MAX),
            description: describe(&found),
        }))
    }
}

impl Catalog for VolumeCatalog {
    fn platform(&self) -> Platform {
        Platform::Nomad
    }

    fn driver(&self) -> &str {
        &self.allocations.driver
    }

    fn origin<'a>(&'a self, namespace: &'a str) -> Answer<'a, Option<String>> {
        Box::pin(self.read_origin(namespace))
    }

    fn settled_origin<'a>(&'a self, namespace: &'a str) -> Answer<'a, String> {
        Box::pin(self.choose_origin(namespace))
    }

    fn scheduled(&self) -> Answer<'_, Vec<Scheduled>> {
        Box::pin(self.find_schedules())
    }

    fn holder<'a>(&'a self, namespace: &'a str, claim: &'a str) -> Answer<'a, Option<Held>> {
        Box::pin(self.held(namespace, claim))
    }

    /// Nomad has no Events that others can add to.
    fn report<'a>(&'a self, namespace: &'a str, claim: &'a str, notice: Notice) -> BoxFuture<'a, ()> {
        Box::pin(async move { notice.log(&format!("{namespace}/{claim}")) })
    }

    fn restores<'a>(&'a self, namespace: Option<&'a str>) -> Answer<'a, Vec<Stored>> {
        Box::pin(self.list_records(namespace))
    }

    fn restore<'a>(&'a self, like: &'a Record) -> Answer<'a, Option<Stored>> {
        Box::pin(async { self.read_record(&self.path(like)).await })
    }

    fn store<'a>(&'a self, record: &'a Record, version: Option<&'a str>) -> Answer<'a, Option<String>> {
        Box::pin(self.write_record(record, version))
    }
}
