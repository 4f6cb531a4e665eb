//! Keeps the records of restores in variables of the steward's namespace. In a volume's own namespace, a tenant could
//! write one that names somebody else's snapshot or volume.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use reqwest::Method;
use serde_json::json;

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

    /// Each workload of a recovery lists them, so only those that have changed are read again.
    pub(super) async fn list_records(&self, namespace: Option<&str>) -> Result<Vec<Stored>> {
        let (mut known, folder) = (self.records.lock().await, self.folder(namespace));
        let listed = self.nomad(STEWARD_NAMESPACE).variables(&folder).await?;
        let versions =
            BTreeMap::from_iter(listed.into_iter().map(|it| (it.path, it.modify_index.to_string())));
        known
            .retain(|path, stored| !path.starts_with(&folder) || versions.get(path) == Some(&stored.version));
        let unread = Vec::from_iter(versions.keys().filter(|path| !known.contains_key(*path)).cloned());
        for some in unread.chunks(READS_AT_ONCE) {
            let found = try_join_all(Vec::from_iter(some.iter().map(|path| self.read_record(path)))).await?;
            known.extend(some.iter().zip(found).filter_map(|(path, stored)| Some((path.clone(), stored?))));
        }
        let is_wanted = |it: &&Stored| namespace.is_none_or(|namespace| namespace == it.record.namespace);
        Ok(versions.keys().filter_map(|path| known.get(path)).filter(is_wanted).cloned().collect())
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
