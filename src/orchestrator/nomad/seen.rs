//! The steward's record of each `per_alloc` volume id that it has seen registered, or has set out to create.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use sha2::{Digest, Sha256};

use super::{
    http::Nomad,
    variables::{Variable, is_allowed_in_path},
};
use crate::model::{Map, Result};

const PREFIX: &str = "zonal-csi/seen/";
/// Of the namespace, and of the id. A variable's whole path may have 128 characters.
const LONGEST_PART: usize = 40;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Record {
    pub namespace: String,
    pub id: String,
    /// The external id that it was last seen with. Without one, the record is a reservation.
    pub volume: Option<String>,
    /// The template whose cap it counts against.
    pub template: Option<String>,
    /// The job that has yet to be evaluated on its account.
    pub waiting_job: Option<String>,
    pub create_index: u64,
    /// This is 0 until it has been stored.
    pub modify_index: u64,
}

/// By path.
pub(crate) type Records = BTreeMap<String, Record>;

/// A path allows fewer characters than an id does, so only the digest at its end is unique.
pub(crate) fn path(namespace: &str, id: &str) -> String {
    let plain = |text: &str| -> String {
        let characters = text.trim_end_matches(']').chars().take(LONGEST_PART);
        characters.map(|c| if is_allowed_in_path(c) { c } else { '-' }).collect()
    };
    let digest = hex::encode(&Sha256::digest(format!("{namespace}/{id}"))[..8]);
    format!("{PREFIX}{}/{}-{digest}", plain(namespace), plain(id))
}

impl From<Variable> for Record {
    fn from(Variable { mut items, create_index, modify_index, .. }: Variable) -> Self {
        let template = items.remove("template");
        Self {
            namespace: items.remove("namespace").unwrap_or_default(),
            id: items.remove("id").unwrap_or_default(),
            // A variable that somebody else has put here is no reservation, so it too forbids a new volume.
            volume: items.remove("volume").or(template.is_none().then(String::new)),
            template,
            waiting_job: items.remove("waiting_job"),
            create_index,
            modify_index,
        }
    }
}

impl Nomad {
    pub(crate) async fn record(&self, namespace: &str, id: &str) -> Result<Option<Record>> {
        Ok(self.variable(&path(namespace, id)).await?.map(Record::from))
    }

    /// Brings `known` up to date, and reads only the records that have changed.
    pub(crate) async fn refresh_records(&self, known: &mut Records) -> Result<()> {
        let listed: BTreeMap<_, _> =
            self.variables(PREFIX).await?.into_iter().map(|it| (it.path, it.modify_index)).collect();
        known.retain(|path, record| listed.get(path) == Some(&record.modify_index));
        let changed: Vec<_> = listed.into_keys().filter(|path| !known.contains_key(path)).collect();
        let read = |path: String| async move { self.variable(&path).await };
        let found: Vec<_> = stream::iter(changed).map(read).buffered(8).try_collect().await?;
        known.extend(found.into_iter().flatten().map(|variable| (variable.path.clone(), variable.into())));
        Ok(())
    }

    /// Returns false if the stored record has changed since this one was read.
    pub(crate) async fn store_record(&self, record: &Record) -> Result<bool> {
        let items = [
            ("namespace", Some(&record.namespace)),
            ("id", Some(&record.id)),
            ("volume", record.volume.as_ref()),
            ("template", record.template.as_ref()),
            ("waiting_job", record.waiting_job.as_ref()),
        ];
        let items: Map =
            items.into_iter().filter_map(|(key, it)| Some((key.to_owned(), it?.clone()))).collect();
        self.put_variable(&path(&record.namespace, &record.id), &items, record.modify_index).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_id_gets_a_path_of_its_own_that_nomad_accepts() {
        assert_eq!(path("shop", "db[0]"), "zonal-csi/seen/shop/db-0-a23ed5cebf508715");
        assert_ne!(path("shop", "db[0]"), path("shop", "db.0]"));
        let long = path(&"n".repeat(128), &"é/../".repeat(99));
        assert!(long.len() <= 128 && long.chars().all(|c| c == '/' || is_allowed_in_path(c)), "{long}");
    }
}
