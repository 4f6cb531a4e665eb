//! Reads many things one page at a time, so that the caller holds only what it keeps of each item.

use std::collections::BTreeMap;

use aws_sdk_ec2::types::Filter;

use super::{
    Class, Ec2, Failure, Resource,
    watcher::{Described, Page, filter_value},
};
use crate::model::{Health, Modification, Result, Snapshot, SnapshotId, Volume, VolumeId};

/// Ends a listing whose tokens lead in a circle.
const MOST_PAGES: usize = 10_000;

impl Ec2 {
    /// Visits every volume in the region, in no order, and perhaps more than once.
    pub(crate) async fn each_volume(&self, visit: impl FnMut(Volume)) -> Result<()> {
        self.each(None, visit).await
    }

    /// The same for the volumes' status checks.
    pub(crate) async fn each_health(&self, visit: impl FnMut(Health)) -> Result<()> {
        self.each(None, visit).await
    }

    /// The same for the account's own snapshots.
    pub(crate) async fn each_snapshot(&self, visit: impl FnMut(Snapshot)) -> Result<()> {
        self.each(None, visit).await
    }

    /// The same for those that have one of at most 200 values for a filter.
    pub(crate) async fn each_snapshot_with(
        &self,
        filter: &str,
        values: impl IntoIterator<Item = impl AsRef<str>>,
        visit: impl FnMut(Snapshot),
    ) -> Result<()> {
        let values = values.into_iter().map(|value| filter_value(value.as_ref())).collect();
        self.each(Some(Filter::builder().name(filter).set_values(Some(values)).build()), visit).await
    }

    /// Returns the volumes that were made from any of these snapshots.
    pub(crate) async fn volumes_from(&self, snapshots: &[&SnapshotId]) -> Result<Vec<Volume>> {
        let mut found = Vec::new();
        for some in snapshots.chunks(200) {
            let values = some.iter().map(ToString::to_string).collect();
            let filter = Filter::builder().name("snapshot-id").set_values(Some(values)).build();
            self.each(Some(filter), |volume| found.push(volume)).await?;
        }
        Ok(found)
    }

    /// Returns those of at most 200 volumes that EC2 shows.
    pub(crate) async fn volumes_of(&self, ids: &[&VolumeId]) -> Result<BTreeMap<VolumeId, Volume>> {
        let mut found = BTreeMap::new();
        self.each_of(ids, |volume: Volume| drop(found.insert(volume.id.clone(), volume))).await?;
        Ok(found)
    }

    /// The same for their latest modifications.
    pub(crate) async fn modifications_of(
        &self,
        ids: &[&VolumeId],
    ) -> Result<BTreeMap<VolumeId, Modification>> {
        let mut found = BTreeMap::<_, Modification>::new();
        let keep_latest = |it: Modification| {
            if found.get(&it.volume).is_none_or(|other| other.started < it.started) {
                found.insert(it.volume.clone(), it);
            }
        };
        self.each_of(ids, keep_latest).await?;
        Ok(found)
    }

    async fn each_of<T: Described>(&self, ids: &[&VolumeId], visit: impl FnMut(T)) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        let values = ids.iter().map(ToString::to_string).collect();
        self.each(Some(Filter::builder().name("volume-id").set_values(Some(values)).build()), visit).await
    }

    async fn each<T: Described>(&self, filter: Option<Filter>, mut visit: impl FnMut(T)) -> Result<()> {
        let mut token = None;
        for _ in 0..MOST_PAGES {
            let (items, next) = self.one_page(filter.clone(), token).await?;
            items.into_iter().for_each(&mut visit);
            token = next.filter(|token| !token.is_empty());
            if token.is_none() {
                return Ok(());
            }
        }
        Err(Failure::new(
            T::ACTION.name,
            Class::Unknown,
            "EndlessListing",
            format!("over {MOST_PAGES} pages"),
        )
        .into())
    }

    /// Returns one volume's status checks, or `None` if EC2 says that it does not know the volume.
    pub(crate) async fn health_if_known(&self, id: &VolumeId) -> Result<Option<Vec<Health>>> {
        let filter = Filter::builder().name("volume-id").values(id.as_str()).build();
        match self.one_page(Some(filter), None).await {
            Err(failure) if failure.says_missing(Resource::Volume) => Ok(None),
            page => Ok(Some(page?.0)),
        }
    }

    async fn one_page<T: Described>(
        &self,
        filter: Option<Filter>,
        token: Option<String>,
    ) -> Result<Page<T>, Failure> {
        let (watcher, filter, token) = (&self.shared.watcher, &filter, &token);
        let attempt = |_| async move {
            self.while_wanted(T::ACTION.name, watcher.budget.turn()).await?;
            let page = T::page(&watcher.client, filter.clone(), token.clone()).await;
            if page.as_ref().is_err_and(|failure| failure.class == Class::Throttled) {
                watcher.budget.throttled();
            }
            page
        };
        self.retrying(&T::ACTION, attempt).await
    }
}
