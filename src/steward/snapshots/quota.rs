//! Counts the snapshots of each region that gets sets, to warn before its quota is reached.

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use tokio::time::sleep;

use super::Leader;
use crate::{
    ec2::Ec2,
    model::{Result, Snapshot, tags},
    telemetry::steward_metrics,
};

const BETWEEN_COUNTS: Duration = Duration::from_hours(1);
const WARNING_PERCENT: u64 = 80;

impl Leader<'_> {
    pub(super) async fn keep_counting(&self) -> Infallible {
        let (steward, (mut counts, mut quotas)) = (self.steward, steward_metrics().snapshot_quota_tables());
        let mut rows = BTreeMap::new();
        loop {
            sleep(steward.scan_interval).await;
            let planned = self.planned();
            rows.retain(|(region, _), _| planned.contains_key(region));
            let mut is_counted = !planned.is_empty();
            for (region, planned) in planned {
                let ec2 =
                    steward.destinations.get(&region).map_or(&steward.ec2, |destination| &destination.ec2);
                let Ok((present, of_sets)) = count(ec2)
                    .await
                    .inspect_err(|error| tracing::warn!(region, %error, "cannot count the snapshots"))
                else {
                    is_counted = false;
                    continue;
                };
                let expected = present + planned.saturating_sub(of_sets);
                if expected * 100 >= u64::from(steward.quota) * WARNING_PERCENT {
                    tracing::warn!(
                        region,
                        present,
                        expected,
                        quota = steward.quota,
                        "the region is near its quota of snapshots, or will be once the schedules keep all that they \
                         may; keep fewer, or have the quota raised and pass --snapshot-quota"
                    );
                }
                rows.extend([((region.clone(), "present"), present), ((region, "expected"), expected)]);
            }
            let labels = |region: &String| ("region", region.clone());
            counts.replace(rows.iter().map(|((region, kind), count)| {
                (vec![labels(region), ("kind", (*kind).to_owned())], count.cast_signed())
            }));
            quotas.replace(rows.keys().map(|(region, _)| (vec![labels(region)], steward.quota.into())));
            if is_counted {
                sleep(BETWEEN_COUNTS).await;
            }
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
}

/// Returns how many snapshots the account has, and how many of those belong to sets.
async fn count(ec2: &Ec2) -> Result<(u64, u64)> {
    let (mut all, mut of_sets) = (0, 0);
    let add = |snapshot: Snapshot| {
        all += 1;
        of_sets += u64::from(snapshot.tags.contains_key(tags::SET));
    };
    ec2.each_snapshot(add).await?;
    Ok((all, of_sets))
}
