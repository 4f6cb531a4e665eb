//! Merges the reads of volumes that many workloads make at about the same time.
//!
//! The watcher would put the volumes of all zones in one call, which a lost zone fails. Here the caller says which
//! reads may share a call, and each such line has one call under way.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::OnceCell, time::sleep};

use crate::{
    ec2::Ec2,
    model::{Result, SnapshotId, Volume, VolumeId, Zone},
};

/// A set must not wait long, but a deletion can.
const TO_GATHER_VOLUMES: Duration = Duration::from_secs(1);
const TO_GATHER_SNAPSHOTS: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Batches {
    by_zones: Mutex<BTreeMap<Vec<Zone>, Arc<Line<VolumeId>>>>,
    by_region: Mutex<BTreeMap<String, Arc<Line<SnapshotId>>>>,
}

struct Line<T> {
    turn: tokio::sync::Mutex<()>,
    /// The batch that has not been sent yet.
    open: Mutex<Option<Arc<Batch<T>>>>,
}

struct Batch<T> {
    ids: Mutex<BTreeSet<T>>,
    answer: OnceCell<Result<Arc<[Volume]>>>,
}

impl Batches {
    /// `zones` are those that the orchestrator has for the volume.
    pub async fn volume(&self, ec2: &Ec2, id: &VolumeId, zones: &[Zone]) -> Result<Option<Volume>> {
        let line = self.by_zones.lock().entry(zones.to_vec()).or_insert_with(Line::new).clone();
        let read = |ids: Vec<VolumeId>| async move {
            let mut found = Vec::new();
            for some in ids.chunks(super::MOST_VALUES) {
                found.extend(ec2.volumes_of(&Vec::from_iter(some)).await?.into_values());
            }
            Ok(found)
        };
        let found = line.ask(vec![id.clone()], TO_GATHER_VOLUMES, read).await?;
        Ok(found.iter().find(|volume| volume.id == *id).cloned())
    }

    /// Returns the volumes that were made from these snapshots, and perhaps others.
    pub async fn volumes_from(&self, ec2: &Ec2, snapshots: Vec<SnapshotId>) -> Result<Arc<[Volume]>> {
        let line = self.by_region.lock().entry(ec2.region().to_owned()).or_insert_with(Line::new).clone();
        let read = |ids: Vec<SnapshotId>| async move { ec2.volumes_from(&Vec::from_iter(&ids)).await };
        line.ask(snapshots, TO_GATHER_SNAPSHOTS, read).await
    }
}

impl<T: Clone + Ord> Line<T> {
    fn new() -> Arc<Self> {
        Arc::new(Self { turn: Default::default(), open: Mutex::default() })
    }

    /// One of a batch's callers makes the call. If that one is cancelled, another begins again.
    async fn ask<F>(
        &self,
        ids: Vec<T>,
        gather: Duration,
        read: impl FnOnce(Vec<T>) -> F,
    ) -> Result<Arc<[Volume]>>
    where
        F: Future<Output = Result<Vec<Volume>>>,
    {
        let batch = {
            let mut open = self.open.lock();
            let batch = open
                .get_or_insert_with(|| Arc::new(Batch { ids: Mutex::default(), answer: OnceCell::new() }));
            batch.ids.lock().extend(ids);
            batch.clone()
        };
        let send = || async {
            sleep(gather).await;
            let _turn = self.turn.lock().await;
            self.open.lock().take_if(|open| Arc::ptr_eq(open, &batch));
            let ids = Vec::from_iter(batch.ids.lock().iter().cloned());
            read(ids).await.map(Arc::from)
        };
        batch.answer.get_or_init(send).await.clone()
    }
}
