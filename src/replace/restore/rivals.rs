//! What a restore does about unfinished ones that have some of its claims. Only a recovery takes over from those,
//! because they may need the zone that is lost.

use super::{Action, Request, Restorer, Target, Task, journal, stages::Run};
use crate::{
    model::{
        Error, Result, Zone, listed,
        restore::{Record, Stage},
        sets::Platform,
    },
    orchestrator::catalog::Stored,
};

/// Whether it is a recovery from this zone that has not been given up or undone.
pub(super) fn goes_on(record: &Record, lost: &Zone) -> bool {
    record.lost_zone.as_ref() == Some(lost) && !record.goes_back()
}

impl Restorer<'_> {
    /// A swap is finished if it can be. Only Nomad asks EC2 about the volume that gets a name.
    fn can_close(&self, rival: &Record, lost: &Zone) -> bool {
        rival.stage != Stage::Swapping || (self.names.platform() == Platform::Nomad && rival.leads_to(lost))
    }

    pub(super) fn can_supersede(&self, target: &Target, rival: &Record, lost: &Zone) -> bool {
        !goes_on(rival, lost)
            && rival.names().all(|name| target.claims.iter().any(|claim| claim == name))
            && self.can_close(rival, lost)
    }

    /// Has a recovery that is to begin close the unfinished restores of its claims.
    pub(super) fn supersede(&self, task: &mut Task, earlier: &[Stored]) {
        let Action::Begin(own) = &mut task.action else { return };
        for Stored { record, .. } in earlier {
            if record.occupies(&own.namespace, &task.target.claims) {
                own.supersedes.push(record.id.clone());
                let left = match record.stage {
                    Stage::Swapping => {
                        "; zonal-csi volumes will list any volume that it has left as an orphan".to_owned()
                    }
                    _ if record.is_undoing || record.stage == Stage::Starting => String::new(),
                    _ => format!(
                        "; once the zone is back, this deletes what that made: {} --resume",
                        self.command(record)
                    ),
                };
                task.notes.push(format!("its unfinished restore from {} is given up{left}", record.set));
                task.notes.extend((record.taken < own.taken && !record.is_undoing).then(|| {
                    format!(
                        "that restore was to go further back; to do so too, add: --at {}",
                        record.taken.strftime("%FT%TZ")
                    )
                }));
            }
        }
    }

    /// Resumes a restore that a recovery cannot take over from, and leaves the recovery to the next command.
    pub(super) fn finish_first(
        &self,
        target: &Target,
        rival: &Stored,
        lost: &Zone,
        request: &Request,
        tasks: &mut Vec<Task>,
    ) {
        let record = &rival.record;
        if !goes_on(record, lost) && record.stage != Stage::Swapping {
            return tasks.push(Task::new(target.clone(), self.refusal_beside(record)));
        }
        let own = Target::of(record);
        if tasks
            .iter()
            .all(|task| (&task.target.namespace, &task.target.claims) != (&own.namespace, &own.claims))
        {
            tasks.push(Task {
                is_stranded: record.leads_to(lost),
                ..Task::new(own, request.resumption(rival))
            });
        }
        let error =
            Error::precondition("this run only finishes an earlier restore of it; then run this again");
        tasks.push(Task::new(target.clone(), Action::Refuse(error)));
    }
}

impl Run<'_> {
    /// Each restore stores its record before it looks, so of two that share a claim, at least one sees the other.
    pub async fn rule_out_others(&self, record: &Record) -> Result<()> {
        let (Restorer { ec2, names, .. }, claims) = (self.restorer, Target::of(record).claims);
        let all = self.retrying(|| names.restores(Some(&record.namespace))).await?;
        let is_rival = |Stored { record: other, .. }: &Stored| {
            other.id != record.id && other.occupies(&record.namespace, &claims)
        };
        let may_close = |Stored { record: other, .. }: &Stored| {
            record.supersedes.contains(&other.id)
                && !record.is_undoing
                && record.lost_zone.as_ref().is_some_and(|lost| self.restorer.can_close(other, lost))
        };
        let (superseded, others): (Vec<_>, Vec<_>) = all.into_iter().filter(is_rival).partition(may_close);
        if let Some(other) = others.first() {
            return Err(Error::precondition(format!(
                "a restore of {} has begun meanwhile",
                listed(other.record.names())
            )));
        }
        for rival in superseded {
            journal::close(ec2, *names, rival).await?;
        }
        Ok(())
    }
}
