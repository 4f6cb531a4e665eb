//! What `restore` and `recover` print: their plan, and then how each part of it has ended.

use clap::builder::styling::Style;
use jiff::Timestamp;
use serde::Serialize;

use crate::{
    cli::{duration::roughly, report::Page},
    model::{
        Result, SnapshotId, VolumeId, Zone, driver_flag,
        restore::{Record, Replacement, Stage},
    },
    replace::restore::{Action, Outcome, Restorer, Task},
};

#[derive(Serialize)]
pub(in crate::cli) struct Report {
    #[serde(skip_serializing_if = "Option::is_none")]
    lost_zone: Option<Zone>,
    workloads: Vec<Row>,
    #[serde(skip)]
    errand: Errand,
    #[serde(skip)]
    evacuation: String,
}

/// What the command was asked for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Errand {
    Named,
    Undo,
    /// A namespace or a zone. The command goes on with the rest if some cannot be restored.
    Many,
}

#[derive(Serialize)]
struct Row {
    workload: String,
    state: State,
    set: Option<String>,
    taken: Option<Timestamp>,
    /// The age of the set. At most this many seconds' writes are not on the new volumes.
    loses_seconds: Option<u64>,
    to: Option<Zone>,
    volumes: Vec<VolumeRow>,
    /// Why it is left as it is, or has failed.
    reason: Option<String>,
    notes: Vec<String>,
    undo: Option<String>,
    /// Its restore has given no name to another volume, so undoing it only deletes what it made.
    #[serde(skip)]
    is_unswapped: bool,
}

#[derive(Serialize)]
struct VolumeRow {
    claim: String,
    snapshot: SnapshotId,
    old: Option<VolumeId>,
    new: Option<VolumeId>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum State {
    Planned,
    Unfinished,
    UndoPlanned,
    Restored,
    Undone,
    AlreadyRestored,
    AlreadyUndone,
    Skipped,
    Refused,
    Failed,
}

impl Report {
    pub(super) fn of(tasks: &[Task], restorer: &Restorer, errand: Errand) -> Self {
        let row = |task: &Task| {
            let (state, reason) = match &task.action {
                Action::Begin(_) => (State::Planned, None),
                Action::Resume(stored) if !stored.record.is_unfinished() => (State::AlreadyRestored, None),
                Action::Resume(_) => (State::Unfinished, None),
                Action::Undo(_) => (State::UndoPlanned, None),
                Action::Nothing(record) if record.goes_back() => (State::AlreadyUndone, None),
                Action::Nothing(_) => (State::AlreadyRestored, None),
                Action::Skip(reason) => (State::Skipped, Some(reason.clone())),
                Action::Refuse(error) => (State::Refused, Some(error.message.clone())),
            };
            let (workload, notes, volumes) = (task.target.name(), task.notes.clone(), Vec::new());
            let mut row = Row {
                workload,
                state,
                reason,
                notes,
                volumes,
                set: None,
                taken: None,
                loses_seconds: None,
                to: None,
                undo: None,
                is_unswapped: false,
            };
            task.record().into_iter().for_each(|record| row.describe(record, restorer));
            row
        };
        Self {
            lost_zone: None,
            workloads: tasks.iter().map(row).collect(),
            errand,
            evacuation: String::new(),
        }
    }

    pub(super) fn after_losing(self, zone: Zone, driver: &str) -> Self {
        let evacuation = format!("zonal-csi evacuate --zone {zone}{}", driver_flag(driver));
        Self { lost_zone: Some(zone), evacuation, ..self }
    }

    /// Returns the row's new line.
    pub(super) fn record(&mut self, row: usize, outcome: Result<Outcome>, restorer: &Restorer) -> String {
        let Some(row) = self.workloads.get_mut(row) else { return String::new() };
        match outcome {
            Ok(Outcome { record, notes }) => {
                row.state = match row.state {
                    _ if record.goes_back() => State::Undone,
                    State::AlreadyRestored => State::AlreadyRestored,
                    _ => State::Restored,
                };
                row.describe(&record, restorer);
                row.notes.extend(notes);
            }
            Err(error) => (row.state, row.reason) = (State::Failed, Some(error.message)),
        }
        row.line(self.errand)
    }

    fn has(&self, states: &[State]) -> bool {
        self.workloads.iter().any(|row| states.contains(&row.state))
    }

    /// A command that names its claims does all of them, or nothing.
    pub(super) fn is_refused(&self) -> bool {
        self.errand != Errand::Many && self.has(&[State::Refused])
    }

    pub(super) fn has_failed(&self) -> bool {
        self.is_refused() || self.has(&[State::Failed])
    }

    pub(super) fn leaves_some(&self) -> bool {
        self.errand == Errand::Many && self.has(&[State::Refused, State::Skipped])
    }

    pub(super) fn print(&self, page: &mut Page) {
        match &self.lost_zone {
            Some(zone) if self.workloads.is_empty() => {
                page.line(&format!("Nothing that was selected has a volume of this driver in {zone}."))
            }
            None if self.workloads.is_empty() => page.line("No restore is unfinished."),
            _ => {}
        }
        for row in &self.workloads {
            page.line(&page.paint(Style::new(), &row.line(self.errand)));
            for line in row.details(self.errand).iter().flat_map(|text| text.lines()) {
                page.line(&page.paint(Style::new(), &format!("  {line}")));
            }
        }
        if self.is_refused() && self.workloads.len() > 1 {
            page.line("Nothing was changed.");
        }
        let Some(zone) = &self.lost_zone else { return };
        if self.has(&[State::Skipped]) {
            let advice = "A workload whose node reports may be running, and a move loses nothing. To recover it all the same, add \
                          --even-if-reporting. To move it:";
            page.paragraph(String::new(), "", advice);
            page.line(&format!("  {}", self.evacuation));
        }
        if self.has(&[State::Planned, State::Unfinished, State::Restored]) {
            let warning = format!(
                "The old writers in {zone} may still be alive, and nothing here can stop them: see that no client reaches them. \
                 Their volumes are kept, and billed, until you delete them."
            );
            page.paragraph(String::new(), "", &warning);
        }
    }
}

impl Row {
    fn describe(&mut self, record: &Record, restorer: &Restorer) {
        let volume = |claim: &Replacement| VolumeRow {
            claim: format!("{}/{}", record.namespace, claim.name),
            snapshot: claim.snapshot.clone(),
            old: claim.old.as_ref().map(|old| old.volume.clone()),
            new: claim.new.clone().filter(|_| record.stage != Stage::Discarded),
        };
        let replaces = record.claims.iter().any(|claim| claim.old.is_some());
        (self.set, self.taken) = (Some(record.set.clone()), Some(record.taken));
        let age = u64::try_from(restorer.now().duration_since(record.taken).as_secs()).unwrap_or(0);
        let loses =
            replaces && record.is_before_swap() && matches!(self.state, State::Planned | State::Unfinished);
        self.loses_seconds = self.loses_seconds.or(loses.then_some(age));
        self.is_unswapped = !record.is_undoing && (record.is_before_swap() || record.goes_back());
        self.to = record.claims.first().map(|claim| claim.wanted.zone.clone());
        self.volumes = record.claims.iter().map(volume).collect();
        self.undo = (replaces && self.state == State::Restored).then(|| restorer.command(record) + " --undo");
    }

    fn line(&self, errand: Errand) -> String {
        let Self { workload, .. } = self;
        let (to, reason) =
            (self.to.as_ref().map_or("", Zone::as_str), self.reason.as_deref().unwrap_or_default());
        let taken = self.taken.unwrap_or_default().strftime("%F %T UTC");
        let set = format!("{} of {taken}", self.set.as_deref().unwrap_or_default());
        let again = |text| if errand == Errand::Many { "" } else { text };
        let loss =
            self.loses_seconds.map(|seconds| format!(", and loses up to {} of writes", roughly(seconds)));
        let loss = loss.unwrap_or_default();
        match self.state {
            State::Planned => format!("{workload} is to be restored in {to} from {set}{loss}"),
            State::Unfinished => {
                format!("{workload} is being restored in {to} from {set}, which is to be finished{loss}")
            }
            State::UndoPlanned if self.is_unswapped => {
                format!("{workload}: its restore from {set} is to be given up")
            }
            State::Undone if self.is_unswapped => format!("{workload}: its restore from {set} is given up"),
            State::UndoPlanned => {
                format!("{workload} is to get back the volumes that it had before its restore from {set}")
            }
            State::Restored => format!("{workload} is restored in {to} from {set}"),
            State::Undone => format!("{workload} has the volumes that it had before its restore from {set}"),
            State::AlreadyRestored => {
                format!(
                    "{workload} has been restored from {set} already{}",
                    again("; to do that once more, add --again")
                )
            }
            State::AlreadyUndone => {
                format!(
                    "{workload}: its last restore, from {set}, has been undone{}",
                    again("; to undo an earlier one, add --again")
                )
            }
            State::Skipped => format!("{workload} is left as it is, because {reason}"),
            State::Refused if errand == Errand::Undo => {
                format!("{workload} cannot get earlier volumes back: {reason}")
            }
            State::Refused => format!("{workload} cannot be restored: {reason}"),
            State::Failed => format!("{workload} has failed: {reason}"),
        }
    }

    fn details(&self, errand: Errand) -> Vec<String> {
        let volume = |VolumeRow { claim, snapshot, old, new }: &VolumeRow| {
            let text = match (self.state, old, new) {
                (State::Planned, Some(old), _) => format!("gets a volume from {snapshot}, and {old} is kept"),
                (State::Planned, None, _) => format!("is made from {snapshot}"),
                (State::Restored, Some(old), Some(new)) => {
                    format!("is on {new}; {old} is kept, and billed, until you delete it")
                }
                (State::Restored, None, Some(new)) => format!("is on {new}"),
                (State::UndoPlanned, Some(old), Some(new)) if !self.is_unswapped => {
                    format!("gets {old} back, and what it has written since stays on {new}")
                }
                (State::Undone, Some(old), Some(new)) => {
                    format!("is on {old}; {new} is kept, and billed, until you delete it")
                }
                _ => return None,
            };
            Some(format!("{claim} {text}"))
        };
        let mut details = Vec::new();
        if errand != Errand::Many {
            details.extend(self.volumes.iter().filter_map(volume));
        }
        details.extend(self.notes.iter().map(|note| format!("note: {note}")));
        details.extend(self.undo.iter().map(|command| format!("To undo it: {command}")));
        details
    }
}
