//! What sets and restores read and change on Nomad.

mod names;
mod schedules;

use futures::{StreamExt, TryStreamExt, future::BoxFuture, stream};
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Listed, Nomad, STEWARD_NAMESPACE,
    registration::describe,
    variables::{Variable, segments},
    workloads::Allocations,
};
use crate::{
    model::{
        Error, GIB, Map, Result, quoted,
        restore::Record,
        sets::{Platform, digest},
    },
    orchestrator::{
        catalog::{Answer, Catalog, Held, Scheduled, Stored},
        kubernetes::events::Notice,
    },
};

/// Nomad's API gives a cluster no identity, so each namespace that has sets gets a random one.
const ORIGIN: &str = "zonal-csi/origin";
/// In a volume's own namespace, a tenant could write a record that names somebody else's snapshot or volume.
const RECORDS: &str = "zonal-csi/restores/";
const RECORD_ITEM: &str = "record";

pub(crate) struct VolumeCatalog {
    allocations: Allocations,
    /// The namespace of the variables that hold schedules.
    home: String,
    known: tokio::sync::Mutex<schedules::Known>,
}

impl VolumeCatalog {
    pub fn for_steward(nomad: Nomad, driver: String) -> Self {
        Self {
            home: nomad.namespace(),
            ..Self::for_command(Allocations { nomad, driver, specs: Vec::new() })
        }
    }

    pub fn for_command(allocations: Allocations) -> Self {
        Self { allocations, home: STEWARD_NAMESPACE.to_owned(), known: Default::default() }
    }

    fn nomad(&self, namespace: &str) -> Nomad {
        self.allocations.nomad.in_namespace(namespace)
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

    fn folder(&self, namespace: Option<&str>) -> String {
        let own = namespace.map(|namespace| format!("{:.8}/", digest(namespace))).unwrap_or_default();
        format!("{RECORDS}{}/{own}", self.driver().to_ascii_lowercase().replace('.', "-"))
    }

    fn path(&self, record: &Record) -> String {
        self.folder(Some(&record.namespace)) + &record.key()
    }

    async fn read_record(&self, path: &str) -> Result<Option<Stored>> {
        let Some(variable) = self.nomad(STEWARD_NAMESPACE).variable(path).await? else { return Ok(None) };
        let text = variable.items.get(RECORD_ITEM).map_or("", String::as_str);
        let record = Record::read(text, &format!("the variable {path} of namespace {STEWARD_NAMESPACE}"))?;
        Ok(Some(Stored { record, version: variable.modify_index.to_string() }))
    }

    async fn list_records(&self, namespace: Option<&str>) -> Result<Vec<Stored>> {
        let listed = self.nomad(STEWARD_NAMESPACE).variables(&self.folder(namespace)).await?;
        let read = |it: Variable| async move { self.read_record(&it.path).await };
        let found: Vec<_> = stream::iter(listed).map(read).buffered(8).try_collect().await?;
        let is_wanted = |it: &Stored| namespace.is_none_or(|namespace| namespace == it.record.namespace);
        Ok(found.into_iter().flatten().filter(is_wanted).collect())
    }

    async fn write_record(&self, record: &Record, version: Option<&str>) -> Result<Option<String>> {
        let (nomad, path) = (self.nomad(STEWARD_NAMESPACE), self.path(record));
        let request = nomad.request(Method::PUT, &segments(&path)).query(&[("cas", version.unwrap_or("0"))]);
        let request = request.json(&json!({"Items": {RECORD_ITEM: json!(record).to_string()}}));
        let doing = format!("write the restore's record in {RECORDS} of namespace {STEWARD_NAMESPACE}");
        let Some(reply) = nomad.send_unless_conflict(&doing, request).await? else { return Ok(None) };
        let written: Variable = serde_json::from_slice(&reply)
            .map_err(|error| Error::unavailable(format!("could not {doing}: {error}")))?;
        Ok(Some(written.modify_index.to_string()))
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
