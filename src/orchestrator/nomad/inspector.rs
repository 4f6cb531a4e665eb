//! Gathers what `explain` needs to know about Nomad's jobs and their volumes.

use futures::{StreamExt, TryStreamExt, stream};
use serde::de::IgnoredAny;

use super::{
    STEWARD_JOB, STEWARD_NAMESPACE, allocation_facts, jobs::Job, lookup::Survey, objects::Client, seen,
};
use crate::{
    model::{Error, Result, Zone, quoted},
    orchestrator::{
        inspection::{Absence, ClaimFacts, Inspector, WorkloadFacts},
        usage::{ClaimName, Registration},
    },
};

impl Inspector for Survey {
    async fn registrations(&self) -> Result<Vec<Registration>> {
        self.ebs_volumes().await.cloned()
    }

    async fn any_zone(&self) -> Option<Zone> {
        self.clients().await.ok()?.iter().find_map(Client::zone)
    }

    async fn claim(&self, claim: &ClaimName) -> Result<ClaimFacts> {
        let (namespace, id) = claim.parts();
        let mut facts = self.usage(namespace, id).await?;
        let others = self.ebs_volumes().await.map(|all| facts.other_claims(all));
        facts.others = facts.unless_unread(others);
        facts.add_record(self.usage_records().await);
        // A token that may not read the record may not make a move either.
        facts.has_move_record = self.everywhere.is_being_moved(namespace, id).await == Ok(true);
        facts.is_being_restored = facts.has_move_record
            && matches!(self.everywhere.driver_of_move(namespace, id).await, Ok(Some((_, true))));
        if facts.usage.nodes.iter().any(|node| !node.is_ready) {
            // Only advice depends on this, and most tokens may not read the steward's namespace.
            let steward = self.everywhere.in_namespace(STEWARD_NAMESPACE).job(STEWARD_JOB).await;
            facts.is_steward_stopped = steward.ok().flatten().is_some_and(|job| job.stop);
        }
        Ok(facts)
    }

    async fn absence(&self, claim: &ClaimName) -> Absence {
        let (namespace, id) = claim.parts();
        if let Ok(Some((driver, is_restore))) = self.everywhere.driver_of_move(namespace, id).await {
            return Absence::Moving { driver, is_restore };
        }
        let record = self.everywhere.in_namespace(STEWARD_NAMESPACE).record(namespace, id).await;
        match record.ok().flatten().and_then(|record| record.volume) {
            Some(volume) => Absence::Deregistered { volume, record: seen::path(namespace, id) },
            None => Absence::Unknown,
        }
    }

    async fn users(&self, claim: &ClaimName) -> Result<Vec<WorkloadFacts>> {
        let (namespace, id) = claim.parts();
        let mut jobs = self.everywhere.in_namespace(namespace).jobs_with_volumes(|_| true).await?;
        jobs.retain(|job| !job.users_of(id).is_empty());
        self.describe_all(&jobs, |workload| workload.claims.contains(claim)).await
    }

    async fn workloads(&self, namespace: Option<&str>, id: &str) -> Result<Vec<WorkloadFacts>> {
        let (namespace, name) = (namespace.unwrap_or("default"), quoted(id));
        let job = self.everywhere.in_namespace(namespace).job(id).await?.ok_or_else(|| {
            let namespace = quoted(namespace);
            Error::not_found(format!(
                "Nomad has no job {name} in namespace {namespace}; see nomad job status -namespace '*'"
            ))
        })?;
        if job.is_parent() {
            return Err(Error::invalid(format!("{name} only launches other jobs; name one of those")));
        }
        let workloads = self.describe(&job).await?;
        if workloads.is_empty() {
            return Err(Error::precondition(format!(
                "{name} is scaled to 0, so it has no allocation to explain"
            )));
        }
        Ok(workloads)
    }

    async fn stuck(&self, namespace: Option<&str>) -> Result<Vec<WorkloadFacts>> {
        let nomad = self.everywhere.in_namespace(namespace.unwrap_or("*"));
        // A token that may not read the namespace can still list its jobs.
        if let Some(name) = namespace
            && nomad.get::<IgnoredAny>("read the namespace", &["namespace", name]).await == Ok(None)
        {
            return Err(Error::not_found(format!("Nomad has no namespace {name}; see nomad namespace list")));
        }
        self.describe_all(&nomad.jobs_with_volumes(|_| true).await?, |it| {
            it.is_stuck() && !it.claims.is_empty()
        })
        .await
    }
}

impl Survey {
    async fn describe_all(
        &self,
        jobs: &[Job],
        is_wanted: impl Fn(&WorkloadFacts) -> bool,
    ) -> Result<Vec<WorkloadFacts>> {
        let described: Vec<_> =
            stream::iter(jobs).map(|job| self.describe(job)).buffered(8).try_collect().await?;
        Ok(described.into_iter().flatten().filter(is_wanted).collect())
    }

    async fn describe(&self, job: &Job) -> Result<Vec<WorkloadFacts>> {
        let nomad = self.everywhere.in_namespace(&job.namespace);
        let (allocations, failures, clients) =
            tokio::try_join!(nomad.allocations(&job.id), nomad.placement_failures(&job.id), self.clients())?;
        Ok(allocation_facts::of(job, &allocations, &failures, clients))
    }
}
