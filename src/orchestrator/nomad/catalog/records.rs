//! Keeps the records of restores in variables of the steward's namespace. In a volume's own namespace, a tenant could
//! write one that names somebody else's snapshot or volume.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use reqwest::Method;
use serde_json::json;
use tokio::time::Instant;

use super::{READS_AT_ONCE, VolumeCatalog};
use crate::{
    model::{Error, Result, dashed, restore::Record, sets::digest},
    orchestrator::{
        catalog::{Catalog, Stored},
        nomad::{
            STEWARD_NAMESPACE,
            variables::{Variable, segments},
        },
    },
};

const RECORDS: &str = "zonal-csi/restores/";
const RECORD_ITEM: &str = "record";

/// The records in a folder, as they were when it was last listed.
#[derive(Default)]
pub(super) struct Listing {
    began: Option<Instant>,
    by_path: BTreeMap<String, Stored>,
}

impl VolumeCatalog {
    fn folder(&self, namespace: Option<&str>) -> String {
        let own = namespace.map(|namespace| format!("{:.8}/", digest(namespace))).unwrap_or_default();
        format!("{RECORDS}{}/{own}", dashed(self.driver()))
    }

    pub(super) fn path(&self, record: &Record) -> String {
        self.folder(Some(&record.namespace)) + &record.key()
    }

    pub(super) async fn read_record(&self, path: &str) -> Result<Option<Stored>> {
        let Some(variable) = self.nomad(STEWARD_NAMESPACE).variable(path).await? else { return Ok(None) };
        let text = variable.items.get(RECORD_ITEM).map_or("", String::as_str);
        let record = Record::read(text, &format!("the variable {path} of namespace {STEWARD_NAMESPACE}"))?;
        Ok(Some(Stored { record, version: variable.modify_index.to_string() }))
    }

    /// Each workload of a recovery lists them. Those that wait together share a listing, which reads only what has changed.
    pub(super) async fn list_records(&self, namespace: Option<&str>) -> Result<Vec<Stored>> {
        let (asked, folder) = (Instant::now(), self.folder(namespace));
        let shared = self.records.lock().entry(folder.clone()).or_default().clone();
        let mut last = shared.lock().await;
        if last.began.is_none_or(|began| began <= asked) {
            *last = self.list_again(&folder, &last).await?;
        }
        let is_wanted = |it: &&Stored| namespace.is_none_or(|namespace| namespace == it.record.namespace);
        Ok(last.by_path.values().filter(is_wanted).cloned().collect())
    }

    async fn list_again(&self, folder: &str, last: &Listing) -> Result<Listing> {
        let began = Some(Instant::now());
        let listed = self.nomad(STEWARD_NAMESPACE).variables(folder).await?;
        if listed.is_empty() {
            self.check_may_read(STEWARD_NAMESPACE, folder).await?;
        }
        let read = |Variable { path, modify_index, .. }| async move {
            let found = match last.by_path.get(&path).filter(|it| it.version == modify_index.to_string()) {
                Some(unchanged) => Some(unchanged.clone()),
                None => self.read_record(&path).await?,
            };
            Ok::<_, Error>(found.map(|stored| (path, stored)))
        };
        let found: Vec<_> = stream::iter(listed).map(read).buffered(READS_AT_ONCE).try_collect().await?;
        Ok(Listing { began, by_path: found.into_iter().flatten().collect() })
    }

    pub(super) async fn write_record(
        &self,
        record: &Record,
        version: Option<&str>,
    ) -> Result<Option<String>> {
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
