//! Puts volumes that are made from a set of snapshots behind the names of its claims.
//!
//! The old volumes may be out of reach, so unlike a move this keeps neither its lock nor its commit point on them.
//! Both are in a record that the orchestrator stores (`journal.rs`). The names change hands through the same
//! bindings as in a move, and an undo takes the same stages (`stages.rs`) with the volumes exchanged.

mod choice;
mod draft;
mod journal;
mod names;
mod namespace;
mod plan;
mod recovery;
mod rivals;
mod stages;
mod stranded;
mod undo;
mod volumes;

use std::{collections::BTreeSet, time::Duration};

pub(crate) use choice::Point;
use jiff::Timestamp;
pub(crate) use recovery::LostZone;
use tokio::sync::{OnceCell, Semaphore};
pub(crate) use volumes::set_aside_later;

use crate::{
    ec2::Ec2,
    model::{Error, Result, Zone, listed, restore::Record, shell_word},
    orchestrator::{
        catalog::{Names, Stored},
        nomad::Spec,
        usage::ClaimName,
    },
};

/// Each swap polls the orchestrator, so only this many run at once.
const SWAPS_AT_ONCE: usize = 32;

pub(crate) struct Restorer<'a> {
    ec2: &'a Ec2,
    names: &'a dyn Names,
    /// How long to wait for each step of the orchestrator.
    patience: Duration,
    /// Takes a task's name and what is being done. It is called often, whether or not that has changed.
    report: &'a (dyn Fn(&str, &str) + Sync),
    swaps: Semaphore,
    zones_with_nodes: OnceCell<BTreeSet<Zone>>,
}

/// What a command's flags ask for.
#[derive(Default)]
pub(crate) struct Request {
    pub point: Point,
    pub to: Vec<Zone>,
    /// The name to restore under, or with several claims the prefix of their names.
    pub as_name: Option<String>,
    pub origin: Option<String>,
    pub cluster_id: Option<String>,
    pub initialization_rate: Option<u32>,
    /// What has been done already is done once more.
    pub is_repeat: bool,
    pub only_resumes: bool,
    pub is_dry_run: bool,
    /// Each Nomad specification that was given, with its file.
    pub specs: Vec<(Spec, String)>,
    /// The flags that choose the set and the zone, as they were typed.
    pub text: String,
}

/// Some claims of one namespace.
#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub namespace: String,
    pub claims: Vec<String>,
    /// Such as `pod shop/db-0`.
    pub workload: Option<String>,
}

/// What is to be done about the claims that one set covers.
pub(crate) struct Task {
    pub target: Target,
    pub action: Action,
    /// What the operator should know first.
    pub notes: Vec<String>,
    /// Its new volumes are in a zone that is lost, so its workload is not waited for.
    is_stranded: bool,
}

pub(crate) enum Action {
    Begin(Record),
    Resume(Stored),
    Undo(Stored),
    /// It has been done already.
    Nothing(Record),
    /// It is left alone on purpose. The text says why.
    Skip(String),
    Refuse(Error),
}

/// How a task has ended.
pub(crate) struct Outcome {
    pub record: Record,
    pub notes: Vec<String>,
}

impl<'a> Restorer<'a> {
    pub fn new(
        ec2: &'a Ec2,
        names: &'a dyn Names,
        patience: Duration,
        report: &'a (dyn Fn(&str, &str) + Sync),
    ) -> Self {
        Self {
            ec2,
            names,
            patience,
            report,
            swaps: Semaphore::new(SWAPS_AT_ONCE),
            zones_with_nodes: OnceCell::new(),
        }
    }

    pub fn now(&self) -> Timestamp {
        self.ec2.now()
    }
}

impl Request {
    fn spec_file(&self, namespace: &str, id: &str) -> Option<&String> {
        let name = ClaimName::Nomad { namespace: namespace.to_owned(), id: id.to_owned() };
        self.specs.iter().find(|(spec, _)| spec.describes(&name)).map(|(_, file)| file)
    }

    /// Without the specification that a restore began with, Nomad would lose a volume's secrets and mount flags.
    fn check_specs(&self, record: &Record, undoes: bool) -> Result<()> {
        let is_given = |id| self.spec_file(&record.namespace, id).is_some();
        let registered = record.claims.iter().filter(|claim| !undoes || claim.old.is_some());
        let mut lacking = registered.filter(|claim| !is_given(&claim.name) && !is_given(&claim.wanted.claim));
        lacking.find_map(|claim| Some((&claim.name, claim.spec.as_ref()?))).map_or(Ok(()), |(name, file)| {
            Err(Error::precondition(format!(
                "{name} was restored with its specification; pass that again: --spec {}",
                shell_word(file)
            )))
        })
    }

    /// Goes on with a restore in the direction that it has.
    fn resumption(&self, stored @ Stored { record, .. }: &Stored) -> Action {
        match self.check_specs(record, record.goes_back()) {
            Err(error) if record.is_unfinished() => Action::Refuse(error),
            _ if record.goes_back() => Action::Undo(stored.clone()),
            _ => Action::Resume(stored.clone()),
        }
    }
}

impl Target {
    pub fn name(&self) -> String {
        let claims = || listed(self.claims.iter().map(|claim| format!("{}/{claim}", self.namespace)));
        self.workload.clone().unwrap_or_else(claims)
    }

    fn of(record: &Record) -> Self {
        let claims = record.names().map(str::to_owned).collect();
        Self { namespace: record.namespace.clone(), claims, workload: record.workload.clone() }
    }
}

impl Task {
    fn new(target: Target, action: Action) -> Self {
        Self { target, action, notes: Vec::new(), is_stranded: false }
    }

    pub fn record(&self) -> Option<&Record> {
        match &self.action {
            Action::Begin(record) | Action::Nothing(record) => Some(record),
            Action::Resume(stored) | Action::Undo(stored) => Some(&stored.record),
            Action::Skip(_) | Action::Refuse(_) => None,
        }
    }

    /// Whether it stops a workload that has writes which its next volumes lack.
    pub fn loses_writes(&self) -> bool {
        match &self.action {
            Action::Resume(stored) => stored.record.is_before_swap(),
            action => matches!(action, Action::Begin(_) | Action::Undo(_)),
        }
    }

    pub fn has_work(&self) -> bool {
        matches!(self.action, Action::Begin(_) | Action::Resume(_) | Action::Undo(_))
    }
}
