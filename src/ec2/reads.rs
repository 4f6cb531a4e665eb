//! What workflows can ask EC2, and how much an answer proves.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use aws_sdk_ec2::types::Filter;
use futures::future::try_join_all;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    Ec2, Failure, actions, convert,
    watcher::{Answer, Described, Lane, Suspects, Watcher, filter_value},
};
use crate::model::{
    EbsLimits, Health, Instance, InstanceId, Modification, Result, Snapshot, SnapshotId, Volume, VolumeId,
    Zone, ZoneId, tags,
};

const LIMITS_TIMEOUT: Duration = Duration::from_secs(3);
const ASK_LIMITS_AGAIN: Duration = Duration::from_secs(30);
const MOST_UNFOUND: usize = 4_096;

/// An answer that may be stale: it shows EC2 as it was up to `--max-read-lag` before it was asked for.
#[derive(Clone, Debug)]
pub struct Reading<T> {
    pub value: T,
    sent: Instant,
    max_lag: Duration,
}

impl<T> Reading<T> {
    /// Whether this cannot date from before `moment`.
    pub fn is_newer_than(&self, moment: Instant) -> bool {
        self.sent >= moment + self.max_lag
    }

    pub(crate) fn sent(&self) -> Instant {
        self.sent
    }

    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Reading<U> {
        Reading { value: change(self.value), sent: self.sent, max_lag: self.max_lag }
    }
}

#[cfg(test)]
impl<T> Reading<T> {
    /// A reading that is newer than `moment` only if it `is_fresh`.
    pub(crate) fn example(value: T, moment: Instant, is_fresh: bool) -> Self {
        Self { value, sent: moment, max_lag: if is_fresh { Duration::ZERO } else { Duration::from_secs(1) } }
    }
}

impl<T> Reading<Vec<T>> {
    fn only(self) -> Reading<Option<T>> {
        self.map(|items| items.into_iter().next())
    }
}

pub(super) struct Lanes {
    pub suspects: Arc<Suspects>,
    volumes: Arc<Lane<Volume>>,
    named_volumes: Arc<Lane<Volume>>,
    instances: Arc<Lane<Instance>>,
    /// An instance that is unknown fails every call that names it. Those whose last look-up found nothing are
    /// therefore asked for apart from the others.
    unfound_instances: Arc<Lane<Instance>>,
    unfound: Mutex<BTreeSet<InstanceId>>,
    modifications: Arc<Lane<Modification>>,
    snapshots: Arc<Lane<Snapshot>>,
    named_snapshots: Arc<Lane<Snapshot>>,
    grouped_snapshots: Arc<Lane<Snapshot>>,
    /// Facts that never change. The second has at most one entry for each instance type.
    zones: Mutex<BTreeMap<ZoneId, Zone>>,
    ebs_limits: Mutex<BTreeMap<String, Arc<tokio::sync::Mutex<TypeEntry>>>>,
    /// Listings cannot be merged, so together they take one place in the queue for the budget, as a lane
    /// does.
    listings: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct TypeEntry {
    limits: Option<EbsLimits>,
    asked: Option<Instant>,
}

impl Lanes {
    pub fn new(watcher: &Arc<Watcher>) -> Self {
        let (suspects, gates) = Default::default();
        Self {
            volumes: Lane::new(watcher, &suspects, &gates, "volume-id"),
            named_volumes: Lane::new(watcher, &suspects, &gates, format!("tag:{}", tags::VOLUME_NAME)),
            instances: Lane::new(watcher, &suspects, &gates, "instance-id"),
            unfound_instances: Lane::new(watcher, &suspects, &gates, "instance-id"),
            unfound: Mutex::default(),
            modifications: Lane::new(watcher, &suspects, &gates, "volume-id"),
            snapshots: Lane::new(watcher, &suspects, &gates, "snapshot-id"),
            named_snapshots: Lane::new(watcher, &suspects, &gates, format!("tag:{}", tags::SNAPSHOT_NAME)),
            grouped_snapshots: Lane::new(watcher, &suspects, &gates, format!("tag:{}", tags::GROUP)),
            zones: Mutex::default(),
            ebs_limits: Mutex::default(),
            listings: Default::default(),
            suspects,
        }
    }
}

impl Ec2 {
    pub async fn volume(&self, id: &VolumeId) -> Result<Reading<Option<Volume>>> {
        Ok(self.look(&self.shared.lanes.volumes, id.as_str()).await?.only())
    }

    pub async fn volumes_named(&self, name: &str) -> Result<Reading<Vec<Volume>>> {
        self.search(&self.shared.lanes.named_volumes, &self.shared.lanes.volumes, name).await
    }

    pub async fn instance(&self, id: &InstanceId) -> Result<Reading<Option<Instance>>> {
        let Lanes { instances, unfound_instances, unfound, .. } = &self.shared.lanes;
        let ask = || async {
            let lane = if unfound.lock().contains(id) { unfound_instances } else { instances };
            let answer = lane.look(id.as_str(), self.is_urgent).await;
            let mut unfound = unfound.lock();
            if answer.as_ref().is_ok_and(|(found, _)| !found.is_empty()) {
                unfound.remove(id);
            } else {
                if unfound.len() >= MOST_UNFOUND {
                    unfound.clear();
                }
                unfound.insert(id.clone());
            }
            answer
        };
        Ok(self.read_for_caller(ask).await?.only())
    }

    pub async fn modification(&self, id: &VolumeId) -> Result<Reading<Option<Modification>>> {
        Ok(self.look(&self.shared.lanes.modifications, id.as_str()).await?.only())
    }

    pub async fn snapshot(&self, id: &SnapshotId) -> Result<Reading<Option<Snapshot>>> {
        Ok(self.look(&self.shared.lanes.snapshots, id.as_str()).await?.only())
    }

    pub async fn snapshots_named(&self, name: &str) -> Result<Reading<Vec<Snapshot>>> {
        self.search(&self.shared.lanes.named_snapshots, &self.shared.lanes.snapshots, name).await
    }

    pub async fn snapshots_in_group(&self, group: &str) -> Result<Reading<Vec<Snapshot>>> {
        self.search(&self.shared.lanes.grouped_snapshots, &self.shared.lanes.snapshots, group).await
    }

    /// Every volume in the region, or those that match a filter's name and exact value, in id order.
    pub async fn list_volumes(&self, filter: Option<(&str, &str)>) -> Result<Reading<Vec<Volume>>> {
        self.list(filter).await
    }

    /// The same for the account's own snapshots.
    pub async fn list_snapshots(&self, filter: Option<(&str, &str)>) -> Result<Reading<Vec<Snapshot>>> {
        self.list(filter).await
    }

    /// The same for instances.
    pub async fn list_instances(&self, filter: Option<(&str, &str)>) -> Result<Reading<Vec<Instance>>> {
        self.list(filter).await
    }

    /// Returns EC2's status checks of one volume, which must exist, or of all volumes.
    pub async fn health(&self, id: Option<&VolumeId>) -> Result<Vec<Health>> {
        Ok(self.list(id.map(|id| ("volume-id", id.as_str()))).await?.value)
    }

    /// Returns the status checks of the region's volumes that fail them. EC2 does the filtering, so the cost
    /// does not grow with the healthy ones.
    pub(crate) async fn abnormal_volumes(&self) -> Result<BTreeMap<VolumeId, Health>> {
        let mut abnormal = BTreeMap::new();
        for status in Health::ABNORMAL {
            let found: Vec<Health> = self.list(Some(("volume-status.status", status))).await?.value;
            abnormal.extend(found.into_iter().map(|health| (health.volume.clone(), health)));
        }
        Ok(abnormal)
    }

    /// The region's zones. EC2 is asked again unless those already known are `enough`.
    pub async fn zones(
        &self,
        enough: impl Fn(&BTreeMap<ZoneId, Zone>) -> bool,
    ) -> Result<BTreeMap<ZoneId, Zone>> {
        let known = self.shared.lanes.zones.lock().clone();
        if enough(&known) {
            return Ok(known);
        }
        let call = || self.sdk().describe_availability_zones().send();
        let reply = self.call(&actions::DESCRIBE_ZONES, call).await?;
        let entry = |zone: &aws_sdk_ec2::types::AvailabilityZone| {
            Ok((
                convert::required("zoneId", zone.zone_id())?,
                convert::required("zoneName", zone.zone_name())?,
            ))
        };
        let zones: BTreeMap<_, _> = reply.availability_zones().iter().map(entry).collect::<Result<_>>()?;
        self.shared.lanes.zones.lock().clone_from(&zones);
        Ok(zones)
    }

    /// Returns the limits of an instance type. An attach works without them, so this waits only briefly, and
    /// after a failure it returns "not known" until EC2 is asked again.
    pub async fn ebs_limits(&self, instance_type: &str) -> Result<EbsLimits> {
        let entry = self.shared.lanes.ebs_limits.lock().entry(instance_type.to_owned()).or_default().clone();
        let mut entry = self.progress.while_wanted(entry.lock()).await?;
        if entry.limits.is_none() && entry.asked.is_none_or(|asked| asked.elapsed() > ASK_LIMITS_AGAIN) {
            let call = || self.sdk().describe_instance_types().instance_types(instance_type.into()).send();
            let call = self.call(&actions::DESCRIBE_INSTANCE_TYPES, call);
            match tokio::time::timeout(LIMITS_TIMEOUT, call).await {
                Ok(Ok(reply)) => {
                    let ebs = reply.instance_types().first().and_then(|described| described.ebs_info());
                    entry.limits = Some(EbsLimits {
                        attachments: convert::count(ebs.and_then(|ebs| ebs.maximum_ebs_attachments())),
                        cards: convert::count(ebs.and_then(|ebs| ebs.maximum_ebs_cards())).unwrap_or(1),
                    });
                }
                failed => {
                    let cause = failed.ok().and_then(Result::err).map(tracing::field::display);
                    tracing::warn!(
                        instance_type,
                        cause,
                        "the type's EBS cards are not known; using the first"
                    );
                }
            }
            entry.asked = Some(Instant::now());
        }
        Ok(entry.limits.unwrap_or_default())
    }

    async fn look<T: Described>(&self, lane: &Arc<Lane<T>>, value: &str) -> Result<Reading<Vec<T>>> {
        self.read_for_caller(|| lane.look(value, self.is_urgent)).await
    }

    /// Reads until the answer comes while a caller is waiting. Any other could be minutes old when it is used.
    async fn read_for_caller<T: Described, F>(&self, ask: impl Fn() -> F) -> Result<Reading<Vec<T>>>
    where
        F: Future<Output = Answer<T>>,
    {
        loop {
            let reading = self.read(&ask).await?;
            if !self.progress.until_wanted().await? {
                return Ok(reading);
            }
        }
    }

    /// A search may take longer than any caller waits. So one whose operation has been suspended is
    /// kept, and only what it found is read again.
    async fn search<T: Described>(
        &self,
        by_tag: &Arc<Lane<T>>,
        by_id: &Arc<Lane<T>>,
        value: &str,
    ) -> Result<Reading<Vec<T>>> {
        let mut reading = self.read(|| by_tag.look(value, self.is_urgent)).await?;
        let answered = Instant::now();
        if self.progress.until_wanted().await? || self.was_resumed() {
            let again = |earlier: T| async move {
                let now = self.look(by_id, earlier.id()).await?.only();
                if now.value.is_some() || now.is_newer_than(answered) {
                    return Ok(now.value);
                }
                // It is either deleted or too new for that read.
                self.sleep(self.max_read_lag().saturating_sub(answered.elapsed())).await?;
                Result::<_>::Ok(self.look(by_id, earlier.id()).await?.only().value)
            };
            let rows = Box::pin(try_join_all(reading.value.into_iter().map(again))).await?;
            reading.value = by_tag.matching(&Vec::from_iter(rows.into_iter().flatten()), value);
        }
        Ok(reading)
    }

    async fn read<T: Described, F>(&self, ask: impl Fn() -> F) -> Result<Reading<Vec<T>>>
    where
        F: Future<Output = Answer<T>>,
    {
        let ask = &ask;
        let attempt = |_| async move {
            self.progress.even_if_suspended(ask()).await.map_err(|_| Failure::abandoned(T::ACTION.name))?
        };
        let (value, sent) = self.retrying(&T::ACTION, attempt).await?;
        Ok(Reading { value, sent, max_lag: self.max_read_lag() })
    }

    async fn list<T: Described>(&self, filter: Option<(&str, &str)>) -> Result<Reading<Vec<T>>> {
        let filter =
            &filter.map(|(name, value)| Filter::builder().name(name).values(filter_value(value)).build());
        let watcher = &self.shared.watcher;
        let read = || async move {
            let place = self.shared.lanes.listings.lock().await;
            watcher.budget.turn().await;
            drop(place);
            let sent = Instant::now();
            let value = watcher.read_all(filter.clone()).await?;
            Ok::<_, Failure>(Reading { value, sent, max_lag: self.max_read_lag() })
        };
        let attempt = |_| async move { self.while_wanted(T::ACTION.name, read()).await? };
        Ok(self.retrying(&T::ACTION, attempt).await?)
    }
}
