//! Works out what `restore` would do. It changes nothing.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};

use super::{
    Action, Point, Request, Restorer, Target, Task, choice,
    draft::{Draft, Source},
};
use crate::{
    model::{Error, Kind, Result, Zone, listed, restore::Record, sets::Set},
    orchestrator::catalog::{Held, Stored, User},
    sets,
};

pub(super) const CHECKS_AT_ONCE: usize = 16;

impl Restorer<'_> {
    /// Finds the claims of a pod or an allocation. If that is gone, they are those that a restore or a set has for it.
    pub async fn target_of(&self, namespace: &str, kind: &str, name: &str) -> Result<Target> {
        if let Some(User { namespace, name, claims }) = self.names.claims_of(namespace, name).await? {
            let label = format!("{kind} {namespace}/{name}");
            let none = Error::precondition(format!("{label} has no volume of this driver"));
            let target = Target { workload: Some(label), namespace, claims };
            return if target.claims.is_empty() { Err(none) } else { Ok(target) };
        }
        let label = format!("{kind} {namespace}/{name}");
        let workload = Some(label.clone());
        let records = self.names.restores(Some(namespace)).await?.into_iter().map(|stored| stored.record);
        if let Some(record) = records.filter(|it| it.workload == workload).max_by_key(|it| it.serial) {
            let claims = record.claims.into_iter().map(|claim| claim.wanted.claim).collect();
            return Ok(Target { namespace: record.namespace, claims, workload });
        }
        let sets = sets::of_namespace(self.ec2, Some(namespace)).await?;
        let last = sets.iter().find(|set| set.manifest.workload.as_deref() == Some(name));
        let unknown =
            || Error::not_found(format!("there is no {label}, and no set of one; name its volumes"));
        let claims = last.ok_or_else(unknown)?.claims().map(str::to_owned).collect();
        Ok(Target { namespace: namespace.to_owned(), claims, workload })
    }

    pub async fn plan(&self, target: &Target, request: &Request) -> Result<Vec<Task>> {
        let Target { namespace, workload, .. } = target;
        let renamed =
            |claims: &[String]| Vec::from_iter(claims.iter().map(|claim| request.name_for(claim, target)));
        let records = self.names.restores(Some(namespace)).await?;
        let mut tasks =
            self.unfinished(&records, |it| it.has_any(namespace, &renamed(&target.claims)), request);
        let is_taken = |tasks: &[Task], claim: &String| {
            tasks.iter().any(|task| task.target.claims.contains(&request.name_for(claim, target)))
        };
        if request.only_resumes && tasks.is_empty() {
            tasks.push(Task::new(target.clone(), Action::Skip("no restore of it is unfinished".to_owned())));
        }
        if target.claims.iter().all(|claim| is_taken(&tasks, claim)) || request.only_resumes {
            return Ok(tasks);
        }

        let claims = target.claims.clone();
        let sets = sets::of_claims(self.ec2, claims.iter().map(|claim| (namespace.as_str(), claim.as_str())))
            .await?;
        let origin = self.origin(namespace, request).await?;
        let is_whole = workload.is_some() || request.point.is_named();
        for claims in if is_whole { vec![claims] } else { choice::companions(&sets, &claims) } {
            let original = Target { claims, ..target.clone() };
            if original.claims.iter().all(|claim| is_taken(&tasks, claim)) {
                continue;
            }
            let names = renamed(&original.claims);
            if let Some(partial) =
                records.iter().find(|it| it.record.is_unfinished() && it.record.has_any(namespace, &names))
            {
                tasks.push(Task::new(original, self.refusal_beside(&partial.record)));
                continue;
            }
            let source = match &request.point {
                Point::Snapshot(id) if !sets.iter().any(|set| request.point.admits(set)) => {
                    self.lone_snapshot(id, &original).await
                }
                point => choice::choose(&sets, &original, origin.as_deref(), point).and_then(|set| {
                    let mut source = self.source(set, &original.claims, point)?;
                    let is_latest = matches!(point, Point::Latest);
                    source
                        .notes
                        .extend(choice::earlier_life(&sets, set, &original.claims).filter(|_| is_latest));
                    Ok(source)
                }),
            };
            let target = Target { claims: names, ..original };
            tasks.push(self.new_task(target, source, request, &records, tasks.len()).await);
        }
        Ok(tasks)
    }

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
        // Workloads that were in different zones are kept apart, even if those zones were in another region.
        let zone_of = |set: &Set| set.manifest.members.first().map(|member| member.zone.clone());
        let zones = BTreeSet::from_iter(chosen.iter().filter_map(|(_, set)| zone_of(set.as_ref().ok()?)));
        let plan = |(claims, set): (Vec<String>, Result<&Set>)| {
            let turn = set
                .as_ref()
                .ok()
                .and_then(|set| zones.iter().position(|zone| Some(zone.clone()) == zone_of(set)));
            let source = set.and_then(|set| self.source(set, &claims, &request.point));
            let target = Target { namespace: namespace.to_owned(), claims, workload: None };
            self.new_task(target, source, request, &records, turn.unwrap_or(0))
        };
        let new: Vec<_> = chosen.into_iter().map(plan).collect();
        tasks.extend(stream::iter(new).buffered(CHECKS_AT_ONCE).collect::<Vec<_>>().await);
        let is_foreign =
            request.origin.is_none() && sets.iter().any(|set| Some(&set.manifest.origin) != own.as_ref());
        let replaces = |task: &&mut Task| matches!(&task.action, Action::Begin(record) if record.claims.iter().any(|it| it.old.is_some()));
        for task in tasks.iter_mut().filter(replaces) {
            if is_foreign {
                let text =
                    format!("it exists, and its set is another cluster's; to replace it, pass {choices}");
                *task = Task::new(task.target.clone(), Action::Refuse(Error::precondition(text)));
            } else {
                task.notes.push(
                    "it exists, so any workload that uses it is stopped, and goes back to that time"
                        .to_owned(),
                );
            }
        }
        Ok(tasks)
    }

    /// Two restores have no hold in common, so a workload could start between them.
    pub(super) fn refusal_beside(&self, partial: &Record) -> Action {
        Action::Refuse(Error::precondition(format!(
            "a restore of only {} is unfinished; give that up first: {} --undo",
            listed(partial.names()),
            self.command(partial)
        )))
    }

    /// Returns a task for each unfinished restore that `is_wanted`.
    fn unfinished(
        &self,
        records: &[Stored],
        is_wanted: impl Fn(&Record) -> bool,
        request: &Request,
    ) -> Vec<Task> {
        let is_open =
            |record: &Record| record.is_unfinished() || (record.has_leftovers && request.only_resumes);
        let task = |stored @ Stored { record, .. }: &Stored| {
            let command = self.command(record);
            let refuse = |text| Action::Refuse(Error::precondition(text));
            let action = match record.goes_back() {
                true if request.only_resumes => Action::Undo(stored.clone()),
                true => refuse(format!("its restore is being undone; finish that first: {command} --undo")),
                false if request.only_resumes || request.text == record.request => {
                    Action::Resume(stored.clone())
                }
                false => refuse(format!(
                    "its restore from {} is unfinished; finish it with: {command} --resume; or give it up with: {command} --undo",
                    record.set
                )),
            };
            Task::new(Target::of(record), action)
        };
        let is_superseded = |record: &Record| {
            records.iter().any(|it| it.record.is_unfinished() && it.record.supersedes.contains(&record.id))
        };
        let is_due = |record: &Record| is_open(record) && is_wanted(record) && !is_superseded(record);
        records.iter().filter(|it| is_due(&it.record)).map(task).collect()
    }

    /// Returns the command that names a record's claims.
    pub fn command(&self, record: &Record) -> String {
        record.command(self.names.platform(), self.names.driver())
    }

    pub(super) async fn origin(&self, namespace: &str, request: &Request) -> Result<Option<String>> {
        match &request.origin {
            Some(origin) => Ok(Some(origin.clone())),
            None => self.names.origin(namespace).await,
        }
    }

    pub(super) fn source(&self, set: &Set, claims: &[String], point: &Point) -> Result<Source> {
        if set.manifest.platform != self.names.platform() {
            return Err(Error::precondition(format!("{} was taken on another orchestrator", set.id)));
        }
        let source = Source::of(set, claims)?;
        match point {
            Point::Snapshot(id) if source.members.iter().all(|(own, _)| own != id) => Err(Error::invalid(
                format!("{id} is of another claim; to restore from its set, pass --snapshot {}", set.id),
            )),
            _ => Ok(source),
        }
    }

    async fn new_task(
        &self,
        target: Target,
        source: Result<Source>,
        request: &Request,
        earlier: &[Stored],
        turn: usize,
    ) -> Task {
        let draft = async {
            let holders = self.holders(&target).await?;
            let source = source.map_err(|error| match error.kind {
                Kind::NotFound if request.as_name.is_none() && holders.iter().all(Option::is_none) => Error::not_found(
                    format!("{error}, and the cluster has no such claim; for the names that have sets, run: zonal-csi snapshots"),
                ),
                _ => error,
            })?;
            let (zone, note) = self.zone_for(&source, &holders, request, turn).await?;
            Ok((
                Draft { target: target.clone(), source, holders, zone, lost_zone: None, request, earlier },
                note,
            ))
        };
        match draft.await {
            Ok((draft, note)) => {
                let mut task = self.task_of(draft).await;
                task.notes.extend(note);
                task
            }
            Err(error) => Task::new(target, Action::Refuse(error)),
        }
    }

    /// Without `--to`, claims stay where they are, or else go where they were if a node runs there. Otherwise the
    /// zones take turns. Also returns a warning.
    async fn zone_for(
        &self,
        source: &Source,
        holders: &[Option<Held>],
        request: &Request,
        turn: usize,
    ) -> Result<(Zone, Option<String>)> {
        let own = holders.iter().flatten().find_map(|held| held.zones.first());
        if let Some(own) = own.filter(|own| request.to.is_empty() || request.to.contains(own)) {
            return Ok((own.clone(), None));
        }
        let all = Vec::from_iter(self.ec2.zones(|known| !known.is_empty()).await?.into_values());
        // The caller's token may not read nodes, which only improve the choice.
        let nodes = self.names.nodes().await.map(|nodes| nodes.reporting).unwrap_or_default();
        let with_nodes =
            Vec::from_iter(all.iter().filter(|zone| nodes.values().flatten().any(|it| it == *zone)).cloned());
        let choices =
            [&request.to, &with_nodes, &all].into_iter().find(|zones| !zones.is_empty()).unwrap_or(&all);
        let earlier =
            source.members.first().map(|(_, member)| &member.zone).filter(|zone| choices.contains(zone));
        let zone = earlier.or(choices.get(turn % choices.len().max(1)));
        let zone = zone.ok_or_else(|| Error::unavailable("EC2 lists no zone"))?;
        let is_empty = !with_nodes.is_empty() && !with_nodes.contains(zone);
        Ok((
            zone.clone(),
            is_empty.then(|| format!("no node runs in {zone}; they are in {}", listed(&with_nodes))),
        ))
    }
}

impl Request {
    /// Returns the name that one of a target's claims is restored under.
    pub(super) fn name_for(&self, claim: &str, target: &Target) -> String {
        match &self.as_name {
            Some(name) if target.claims.len() == 1 => name.clone(),
            Some(prefix) => format!("{prefix}-{claim}"),
            None => claim.to_owned(),
        }
    }
}
