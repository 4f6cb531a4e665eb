//! Works out what `restore --undo` would do. It changes nothing.

use super::{Action, Request, Restorer, Target, Task};
use crate::{
    model::{
        Error, Result, listed,
        restore::{Record, Replacement},
    },
    orchestrator::catalog::{Purpose, Stored},
};

impl Restorer<'_> {
    /// Plans to undo the last restore of each claim, or if the request `is_repeat`, the last that still stands.
    pub async fn plan_undo(&self, target: &Target, request: &Request) -> Result<Vec<Task>> {
        let all = self.names.restores(Some(&target.namespace)).await?;
        let mut records = Vec::from_iter(&all);
        records.retain(|it| !request.is_repeat || !it.record.goes_back() || it.record.is_unfinished());
        records.sort_by_key(|it| std::cmp::Reverse((it.record.is_unfinished(), it.record.serial)));
        let mut tasks = Vec::<Task>::new();
        for claim in target.claims.iter().map(|claim| request.name_for(claim, target)) {
            if tasks.iter().any(|task| task.target.claims.contains(&claim)) {
                continue;
            }
            let Some(&stored) = records.iter().find(|it| it.record.names().any(|name| name == claim)) else {
                let error = Error::not_found("there is no restore of it to undo");
                tasks.push(Task::new(
                    Target { claims: vec![claim], workload: None, ..target.clone() },
                    Action::Refuse(error),
                ));
                continue;
            };
            let (record, mut notes) = (&stored.record, Vec::new());
            let action = match record.goes_back() && !record.is_unfinished() {
                true => Action::Nothing(record.clone()),
                false => self
                    .check_undo(record, request, &mut notes)
                    .await
                    .and_then(|()| check_one_moment(record, &all))
                    .map_or_else(Action::Refuse, |()| Action::Undo(stored.clone())),
            };
            tasks.push(Task { notes, ..Task::new(Target::of(record), action) });
        }
        Ok(tasks)
    }

    async fn check_undo(&self, record: &Record, request: &Request, notes: &mut Vec<String>) -> Result<()> {
        request.check_specs(record, true)?;
        if record.goes_back() || record.is_before_swap() {
            return Ok(());
        }
        if record.claims.iter().all(|claim| claim.old.is_none()) {
            return Err(Error::precondition(
                "its restore replaced no volume; if you do not need it, delete it",
            ));
        }
        for (claim, old) in record.replaced() {
            let (name, id) = (&claim.name, &old.volume);
            let unread =
                |error: Error| error.context(format!("its old volume in {} cannot be read", old.zone));
            let gone = || Error::precondition(format!("its old volume {id} has been deleted"));
            let size = self.present(id).await.map_err(unread)?.ok_or_else(gone)?.shape.size_gib;
            if record.is_unfinished() {
                continue;
            }
            let held = self.names.holder(&record.namespace, name).await?;
            let held = held.filter(|held| Some(&held.volume) == claim.new.as_ref()).ok_or_else(|| {
                Error::precondition(format!(
                    "{name} has been moved or deleted since its restore; its old volume is {id}"
                ))
            })?;
            self.names.binding(&record.namespace, name, Purpose::Restore).await?;
            notes.extend((held.gib > size).then(|| {
                format!(
                    "{name} asks for {} GiB, and {id} has {size}; it grows when you next expand it",
                    held.gib
                )
            }));
        }
        Ok(())
    }
}

/// A recovery may have taken over in the middle of another restore's swap, when only some of the names had changed hands.
fn check_one_moment(record: &Record, all: &[Stored]) -> Result<()> {
    let old = Vec::from_iter(record.replaced().map(|(_, old)| &old.volume));
    let is_split = |Stored { record: earlier, .. }: &Stored| {
        let has_its_old =
            |claim: &Replacement| claim.old.as_ref().is_some_and(|it| old.contains(&&it.volume));
        let has_its_new = |claim: &Replacement| claim.new.as_ref().is_some_and(|it| old.contains(&it));
        record.supersedes.contains(&earlier.id)
            && earlier.claims.iter().any(has_its_old)
            && earlier.claims.iter().any(has_its_new)
    };
    if record.goes_back() || record.is_before_swap() || !all.iter().any(is_split) {
        return Ok(());
    }
    Err(Error::precondition(format!(
        "it was recovered in the middle of another restore, so {} are of two moments; restore a set instead",
        listed(&old)
    )))
}
