//! Counts the snapshots of each region that gets sets, to warn before its quota is reached.

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use tokio::time::{Instant, sleep};

use super::Leader;
use crate::{
    model::{Result, Snapshot, sets::Manifest},
    telemetry::steward_metrics,
};

const BETWEEN_COUNTS: Duration = Duration::from_hours(1);
const WARNING_PERCENT: u64 = 80;

struct Count {
    at: Instant,
    all: u64,
    /// Those that this cluster's schedules keep, and so are among the planned ones.
    scheduled: u64,
    has_warned: bool,
}

impl Leader<'_> {
    pub(super) async fn keep_counting(&self) -> Infallible {
        let (steward, (mut snapshots, mut quotas)) =
            (self.steward, steward_metrics().snapshot_quota_tables());
        let mut counts = BTreeMap::<String, Count>::new();
        loop {
            sleep(steward.scan_interval).await;
            let (planned, mut rows) = (self.planned(), Vec::new());
            counts.retain(|region, _| planned.contains_key(region));
            for (region, planned) in planned {
                if counts.get(&region).is_none_or(|count| count.at.elapsed() >= BETWEEN_COUNTS) {
                    match self.count(&region).await {
                        Ok(count) => drop(counts.insert(region.clone(), count)),
                        Err(error) => tracing::warn!(region, %error, "cannot count the snapshots"),
                    }
                }
                let Some(count) = counts.get_mut(&region) else { continue };
                let (present, expected) = (count.all, count.all + planned.saturating_sub(count.scheduled));
                let is_near = expected * 100 >= u64::from(steward.quota) * WARNING_PERCENT;
                if is_near && !std::mem::replace(&mut count.has_warned, true) {
                    tracing::warn!(
                        region,
                        present,
                        expected,
                        quota = steward.quota,
                        "the region is near its quota of snapshots, or will be once the schedules keep all that they \
                         may; keep fewer, or have the quota raised and pass --snapshot-quota"
                    );
                }
                for (kind, number) in [("present", present), ("expected", expected)] {
                    rows.push((
                        vec![("region", region.clone()), ("kind", kind.to_owned())],
                        number.cast_signed(),
                    ));
                }
            }
            snapshots.replace(rows);
            quotas.replace(
                counts.keys().map(|region| (vec![("region", region.clone())], steward.quota.into())),
            );
        }
    }

    /// Returns how many snapshots the schedules may keep in each region. One more set exists before one is deleted.
    fn planned(&self) -> BTreeMap<String, u64> {
        let mut planned = BTreeMap::new();
        for workload in self.watches.lock().values().map(|watch| &watch.workload) {
            let Some(schedule) = workload.schedule() else { continue };
            let here = (self.steward.ec2.region().to_owned(), schedule.keep);
            for (region, keep) in [here].into_iter().chain(schedule.copy.clone()) {
                *planned.entry(region).or_default() +=
                    (u64::from(keep.most_sets()) + 1) * workload.scheduled.claims.len() as u64;
            }
        }
        planned
    }

    async fn count(&self, region: &str) -> Result<Count> {
        let mut count = Count { at: Instant::now(), all: 0, scheduled: 0, has_warned: false };
        let add = |snapshot: Snapshot| {
            count.all += 1;
            count.scheduled +=
                u64::from(Manifest::read(&snapshot.tags).is_some_and(|it| self.keeps(it, region)));
        };
        self.steward.ec2_in(region).each_snapshot(add).await?;
        Ok(count)
    }

    fn keeps(&self, manifest: Manifest, region: &str) -> bool {
        let Manifest { origin, namespace, is_scheduled, members, .. } = manifest;
        let mut claims = Vec::from_iter(members.into_iter().map(|member| member.claim));
        claims.sort();
        self.watches.lock().get(&(namespace, claims)).map(|watch| &watch.workload).is_some_and(|workload| {
            let is_here =
                region == self.steward.ec2.region() || workload.region().is_some_and(|it| it == region);
            is_scheduled && is_here && workload.schedule().is_some() && workload.origin == Ok(Some(origin))
        })
    }
}
