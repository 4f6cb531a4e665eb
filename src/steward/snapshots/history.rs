//! The sets of some workloads in one region.

use std::sync::Arc;

use tokio::{sync::Semaphore, time::Instant};

use super::watch::Workload;
use crate::{
    ec2::Ec2,
    model::{Result, sets::Set},
    sets,
};

pub(super) struct History {
    sets: Vec<Set>,
    /// It shows every write that took effect before this.
    pub shows: Instant,
}

impl History {
    pub async fn read(ec2: &Ec2, workloads: &[Arc<Workload>], turns: &Semaphore) -> Result<Self> {
        let _turn = turns.acquire().await;
        let (mut claims, sent) = (Vec::new(), Instant::now());
        for Workload { scheduled, .. } in workloads.iter().map(Arc::as_ref) {
            claims
                .extend(scheduled.claims.iter().map(|claim| (scheduled.namespace.as_str(), claim.as_str())));
        }
        let sets = sets::of_claims(ec2, claims).await?;
        Ok(Self { sets, shows: sent.checked_sub(ec2.max_read_lag()).unwrap_or(sent) })
    }

    /// This cluster's sets of any of a workload's claims. Those that a fresh cluster was restored from are not.
    pub fn of(&self, workload: &Workload, origin: &str, copied_from: Option<&str>) -> Vec<&Set> {
        let is_own = |set: &&Set| {
            (set.manifest.origin == origin && set.copied_from.as_deref() == copied_from)
                && set.manifest.namespace == workload.scheduled.namespace
                && workload.scheduled.claims.iter().any(|claim| set.member(claim).is_some())
        };
        self.sets.iter().filter(is_own).collect()
    }
}
