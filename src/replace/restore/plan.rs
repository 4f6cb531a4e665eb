//! Works out what `restore` would do for the claims that it names. It changes nothing.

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
            if let Some(partial) = records.iter().find(|it| it.record.occupies(namespace, &names)) {
                tasks.push(Task::new(original, self.refusal_beside(&partial.record)));
                continue;
            }
            let source =
                self.chosen_source(&sets, &original, origin.as_deref(), &request.point, &records).await;
            // What is restored beside a workload is not that workload.
            let workload = original.workload.filter(|_| request.as_name.is_none());
            let target = Target { claims: names, workload, ..original };
            tasks.push(self.new_task(target, source, request, &records, tasks.len()).await);
        }
        Ok(tasks)
    }

    async fn chosen_source(
        &self,
        sets: &[Set],
        target: &Target,
        origin: Option<&str>,
        point: &Point,
        earlier: &[Stored],
    ) -> Result<Source> {
        if let Point::Snapshot(id) = point
            && !sets.iter().any(|set| point.admits(set))
        {
            return self.lone_snapshot(id, target).await;
        }
        self.doubted_source(sets, choice::choose(sets, target, origin, point)?, target, point, earlier)
    }

    /// Adds the notes about a set that is chosen only because it is the newest of `sets`.
    pub(super) fn doubted_source(
        &self,
        sets: &[Set],
        set: &Set,
        target: &Target,
        point: &Point,
        earlier: &[Stored],
    ) -> Result<Source> {
        let mut source = self.source(set, &target.claims, point)?;
        if matches!(point, Point::Latest) {
            source.notes.extend(choice::doubts(sets, set, target, earlier));
        }
        Ok(source)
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
    pub(super) fn unfinished(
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
                _ if request.only_resumes => request.resumption(stored),
                true => refuse(format!("its restore is being undone; finish that first: {command} --undo")),
                false if request.text == record.request => request.resumption(stored),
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

    pub(super) async fn new_task(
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
        let read =
            || async { self.names.nodes().await.map(|it| it.reporting.into_values().flatten().collect()) };
        let known = self.zones_with_nodes.get_or_try_init(read).await;
        let with_nodes = Vec::from_iter(
            all.iter().filter(|zone| known.as_ref().is_ok_and(|it| it.contains(*zone))).cloned(),
        );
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
