//! Works out what `restore --all` would do. It changes nothing.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};

use super::{Action, Request, Restorer, Target, Task, choice, plan::CHECKS_AT_ONCE};
use crate::{
    model::{Error, Result, sets::Set},
    orchestrator::catalog::Stored,
    sets,
};

impl Restorer<'_> {
    /// Plans the restore of every claim of a namespace that has a set in this region.
    pub async fn plan_namespace(&self, namespace: &str, request: &Request) -> Result<Vec<Task>> {
        let records = self.names.restores(Some(namespace)).await?;
        let mut tasks = self.unfinished(&records, |_| true, request);
        if request.only_resumes {
            return Ok(tasks);
        }
        let mut sets = sets::of_namespace(self.ec2, Some(namespace)).await?;
        sets.retain(|set| request.origin.as_ref().is_none_or(|origin| *origin == set.manifest.origin));
        let own = self.names.origin(namespace).await?;
        let choices = choice::origins(&sets, own.as_deref());
        if BTreeSet::from_iter(sets.iter().map(|set| &set.manifest.origin)).len() > 1 {
            let error =
                Error::precondition(format!("several clusters have sets of {namespace}; pass {choices}"));
            if tasks.is_empty() {
                return Err(error);
            }
            // This cluster's steward may have taken sets of what an interrupted command had restored.
            let workload = Some(format!("the rest of {namespace}"));
            let rest = Target { namespace: namespace.to_owned(), claims: Vec::new(), workload };
            tasks.push(Task::new(rest, Action::Refuse(error)));
            return Ok(tasks);
        }
        let is_free = |claim: &str| tasks.iter().all(|task| task.target.claims.iter().all(|it| it != claim));
        let chosen = choice::newest_of_each(sets.iter().filter(|set| request.point.admits(set)), is_free);
        if chosen.is_empty() && tasks.is_empty() {
            return Err(Error::not_found(format!(
                "{} has no such complete set of the namespace {namespace}; see zonal-csi snapshots, and check AWS_REGION",
                self.ec2.region()
            )));
        }
        tasks.extend(self.tasks_of((namespace, &sets), chosen, request, &records).await);
        let is_foreign =
            request.origin.is_none() && sets.iter().any(|set| Some(&set.manifest.origin) != own.as_ref());
        tasks.iter_mut().for_each(|task| guard_what_exists(task, is_foreign.then_some(&choices)));
        Ok(tasks)
    }

    /// Workloads that were in different zones are kept apart, even if those zones were in another region.
    async fn tasks_of(
        &self,
        (namespace, sets): (&str, &[Set]),
        chosen: Vec<(Vec<String>, Result<&Set>)>,
        request: &Request,
        earlier: &[Stored],
    ) -> Vec<Task> {
        let zone_of = |set: &Result<&Set>| Some(set.as_ref().ok()?.manifest.members.first()?.zone.clone());
        let zones = BTreeSet::from_iter(chosen.iter().filter_map(|(_, set)| zone_of(set)));
        let plan = |(claims, set): (Vec<String>, Result<&Set>)| {
            let turn = zone_of(&set).and_then(|own| zones.iter().position(|zone| *zone == own));
            let target = Target { namespace: namespace.to_owned(), claims, workload: None };
            let source = set.and_then(|set| self.doubted_source(sets, set, &target, &request.point, earlier));
            self.new_task(target, source, request, earlier, turn.unwrap_or(0))
        };
        stream::iter(Vec::from_iter(chosen.into_iter().map(plan))).buffered(CHECKS_AT_ONCE).collect().await
    }
}

/// Nobody has named a claim that exists, so it gets a warning. If its set is another cluster's, which only these flags
/// choose, it is refused.
fn guard_what_exists(task: &mut Task, foreign_origin: Option<&String>) {
    if !matches!(&task.action, Action::Begin(record) if record.claims.iter().any(|it| it.old.is_some())) {
        return;
    }
    match foreign_origin {
        Some(flags) => {
            let text = format!("it exists, and its set is another cluster's; to replace it, pass {flags}");
            *task = Task::new(task.target.clone(), Action::Refuse(Error::precondition(text)));
        }
        None => task.notes.push(
            "it exists, so any workload that uses it is stopped, and goes back to that time".to_owned(),
        ),
    }
}
