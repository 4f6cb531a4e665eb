//! Works out what `restore --undo` would do. It changes nothing.

use super::{Action, Request, Restorer, Target, Task};
use crate::{
    model::{Error, Result, restore::Record, shell_word},
    orchestrator::catalog::Purpose,
};

impl Restorer<'_> {
    /// Plans to undo the last restore of each claim, or if the request `is_repeat`, the last that still stands.
    pub async fn plan_undo(&self, target: &Target, request: &Request) -> Result<Vec<Task>> {
        let mut records = self.names.restores(Some(&target.namespace)).await?;
        records.retain(|it| !request.is_repeat || !it.record.goes_back() || it.record.is_unfinished());
        records.sort_by_key(|it| std::cmp::Reverse((it.record.is_unfinished(), it.record.serial)));
        let mut tasks = Vec::<Task>::new();
        for claim in target.claims.iter().map(|claim| request.name_for(claim, target)) {
            if tasks.iter().any(|task| task.target.claims.contains(&claim)) {
                continue;
            }
            let Some(stored) = records.iter().find(|it| it.record.names().any(|name| name == claim)) else {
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
                    .map_or_else(Action::Refuse, |()| Action::Undo(stored.clone())),
            };
            tasks.push(Task { notes, ..Task::new(Target::of(record), action) });
        }
        Ok(tasks)
    }

    async fn check_undo(&self, record: &Record, request: &Request, notes: &mut Vec<String>) -> Result<()> {
        for claim in record.claims.iter().filter(|claim| claim.old.is_some()) {
            if let Some(file) = &claim.spec
                && request.spec_file(&record.namespace, &claim.name).is_none()
            {
                return Err(Error::precondition(format!(
                    "{} was restored with its specification; pass that again: --spec {}",
                    claim.name,
                    shell_word(file)
                )));
            }
        }
        if record.goes_back() || record.is_before_swap() {
            return Ok(());
        }
        if record.claims.iter().all(|claim| claim.old.is_none()) {
            return Err(Error::precondition(
                "its restore replaced no volume; if you do not need it, delete it",
            ));
        }
        for (claim, old) in record.claims.iter().filter_map(|claim| Some((claim, claim.old.as_ref()?))) {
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
