//! The allocations that use a volume: stops them, and has Nomad place their successors.
//!
//! Nomad replaces a stopped allocation at once, while the volume is still registered in the old zone. That
//! replacement keeps trying to claim the volume, even after it has been told to stop, until it finds the volume
//! deregistered. The one after it is not placed until the copy is registered.

use std::{collections::BTreeSet, time::Duration};

use parking_lot::Mutex;
use reqwest::Method;
use tokio::{sync::OnceCell, time::Instant};

use super::{Registration, Standing};
use crate::{
    model::{Result, quoted, shell_word},
    orchestrator::{
        Step,
        nomad::{allocation_facts::has_failed_for_a_volume, jobs::JobAllocation},
    },
};

const BETWEEN_EVALUATIONS: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Users {
    /// The job's id and the name of each allocation that asks for the volume.
    slots: OnceCell<BTreeSet<(String, String)>>,
    evaluated: Mutex<Option<Instant>>,
}

/// Nomad ignores a request to stop such an allocation. A purge does end it, but affects other jobs, so a person decides.
pub(in crate::orchestrator::nomad) fn kept_by_disconnect(node_name: &str, node_id: &str) -> String {
    format!(
        "its disconnect block keeps it on {} until lost_after; this gives up that client, with the allocations of every \
         job on it: nomad operator api -X POST {} </dev/null",
        quoted(node_name),
        shell_word(&format!("/v1/node/{node_id}/purge"))
    )
}

impl Registration {
    pub(super) async fn stop_allocations(&self) -> Result<()> {
        let claimants = match self.standing(None).await? {
            Standing::Source(current) => Some(current["Allocations"].as_array().cloned().unwrap_or_default()),
            Standing::Vacant(_) => None,
            _ => return Ok(()),
        };
        // To stop a replacement that is not in the way would only bring another.
        let is_in_the_way =
            |id: &str| claimants.as_ref().is_none_or(|all| all.iter().any(|it| it["ID"] == id));
        for allocation in self.allocations().await? {
            if allocation.desired_status == "run" && allocation.is_live() && is_in_the_way(&allocation.id) {
                // The job may have been changed since it was first read.
                let job = self.nomad.job(&allocation.job_id).await?;
                if !job.is_some_and(|job| job.users_of(&self.id).contains(&allocation.name)) {
                    continue;
                }
                let request = self.nomad.request(Method::POST, &["allocation", &allocation.id, "stop"]);
                self.nomad.send(&format!("stop allocation {}", allocation.id), request).await?;
            }
        }
        Ok(())
    }

    /// An allocation that is still trying in the old zone would claim the copy, and keep it from all others.
    pub(super) async fn check_no_claimants(&self) -> Step {
        // A move that stops nothing needs no right to read jobs.
        let allocations = self.allocations().await.unwrap_or_default();
        match allocations.iter().find(|allocation| allocation.client_status == "pending") {
            Some(pending) => Step::Waiting(format!("allocation {} to give up its claim", pending.id)),
            None => Step::Done,
        }
    }

    pub(super) async fn start_allocations(&self) -> Result<Step> {
        let allocations = self.allocations().await?;
        for (job, name) in self.slots().await? {
            let Some(job) = self.nomad.job(job).await?.filter(|job| job.users_of(&self.id).contains(name))
            else {
                continue;
            };
            let own: Vec<_> =
                allocations.iter().filter(|it| it.name == *name && it.desired_status == "run").collect();
            if own.iter().any(|allocation| job.counts_as_ready(allocation)) {
                continue;
            }
            let is_due = self.users.evaluated.lock().is_none_or(|last| last.elapsed() > BETWEEN_EVALUATIONS);
            if is_due && own.iter().all(|it| it.client_status == "complete" || has_failed_for_a_volume(it)) {
                self.wake_jobs().await?;
            }
            return Ok(Step::Waiting(format!("allocation {} to be healthy", quoted(name))));
        }
        Ok(Step::Done)
    }

    /// A move that stops nothing needs no right to do this. `explain` tells how to do it by hand.
    pub(super) async fn wake_jobs_if_allowed(&self) {
        if let Err(error) = self.wake_jobs().await {
            tracing::debug!(%error, "a blocked job may have to be evaluated");
        }
    }

    /// A replacement that has failed for lack of the volume would otherwise wait out its reschedule delay.
    async fn wake_jobs(&self) -> Result<()> {
        let allocations = self.allocations().await?;
        for job in self.jobs().await? {
            let own = || allocations.iter().filter(|it| it.job_id == *job && it.desired_status == "run");
            self.nomad.evaluate(&self.namespace, job, own().any(has_failed_for_a_volume)).await?;
        }
        *self.users.evaluated.lock() = Some(Instant::now());
        Ok(())
    }

    /// Those that ask for the volume, and that have not been replaced.
    pub(super) async fn allocations(&self) -> Result<Vec<JobAllocation>> {
        let (slots, mut all) = (self.slots().await?, Vec::new());
        for job in self.jobs().await? {
            all.extend(self.nomad.allocations(job).await?);
        }
        all.retain(|it| {
            slots.contains(&(it.job_id.clone(), it.name.clone()))
                && (it.is_live() || it.client_status == "unknown" || it.next_allocation.is_empty())
        });
        Ok(all)
    }

    async fn jobs(&self) -> Result<BTreeSet<&String>> {
        Ok(self.slots().await?.iter().map(|(job, _)| job).collect())
    }

    async fn slots(&self) -> Result<&BTreeSet<(String, String)>> {
        let find = || async {
            let mut slots = BTreeSet::new();
            for job in self.nomad.jobs_with_volumes(|_| true).await? {
                slots.extend(job.users_of(&self.id).into_iter().map(|name| (job.id.clone(), name)));
            }
            Ok(slots)
        };
        self.users.slots.get_or_try_init(find).await
    }
}
