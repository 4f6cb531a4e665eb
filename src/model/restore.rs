//! The record of a restore, which the orchestrator stores. `docs/stored-formats.md` describes it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    Error, Result, SnapshotId, VolumeId, Zone, driver_flag,
    sets::{Member, Platform, digest},
    shell_word,
};

pub(crate) const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    pub format: u32,
    pub id: String,
    pub namespace: String,
    /// It is higher than that of any earlier restore of any of these claims.
    pub serial: u32,
    /// The pod or the allocation, which may not outlast the restore.
    pub workload: Option<String>,
    /// The flags that chose the set and the zone. A command that gives others does not resume this restore.
    pub request: String,
    /// The set's id, or that of a snapshot which belongs to none.
    pub set: String,
    pub taken: Timestamp,
    /// When it was planned.
    #[serde(default)]
    pub began: Timestamp,
    /// No call about this zone's volumes is needed, and no node of it is waited for.
    pub lost_zone: Option<Zone>,
    pub initialization_rate: Option<u32>,
    pub claims: Vec<Replacement>,
    /// The ids of the unfinished restores that this recovery closes, and whose holds on the claims it takes over.
    pub supersedes: Vec<String>,
    pub stage: Stage,
    /// The stages put the old volumes back.
    pub is_undoing: bool,
    /// The volumes that were replaced have the tag that keeps workloads from them.
    pub is_set_aside: bool,
    /// It was given up, and the volumes that it made could not be deleted.
    pub has_leftovers: bool,
    /// What has gone wrong since its swap began, for any other command that reports the same restore.
    pub failure: Option<String>,
    /// The process that is carrying it out, which keeps writing the record to show that it lives.
    pub runner: Option<String>,
    pub writes: u64,
    /// Until then, a call that has been sent to EC2 may still take effect.
    pub unsettled_until: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Replacement {
    pub name: String,
    pub snapshot: SnapshotId,
    /// The volume to make, with its zone and all its tags.
    pub wanted: Member,
    /// There is none if the name stood for no volume.
    pub old: Option<Place>,
    pub new: Option<VolumeId>,
    /// The file that had a Nomad volume's specification, without which its secrets would be lost.
    pub spec: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Place {
    pub volume: VolumeId,
    pub zone: Zone,
    pub gib: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Stage {
    /// No other restore of any of the claims has been ruled out yet.
    Proposed,
    /// The volumes are being made, or for an undo made usable again. No workload is touched.
    Preparing,
    Stopping,
    /// Writing this stage commits the restore. From here on, names are given to other volumes.
    Swapping,
    Starting,
    Done,
    /// It was given up before its swap, and what it made is being deleted.
    Discarding,
    Discarded,
}

impl Record {
    /// Names the object that stores it. Two commands that begin the same restore at once choose the same one.
    pub fn key(&self) -> String {
        let claims = Vec::from_iter(self.names()).join("/");
        format!("{}-{}", digest(&format!("{}/{claims}", self.namespace)), self.serial)
    }

    pub fn read(text: &str, place: &str) -> Result<Self> {
        let problem = match serde_json::from_str::<Self>(text) {
            Ok(record) if record.format == FORMAT && !record.claims.is_empty() => return Ok(record),
            Ok(_) => "is of a later release; use that".to_owned(),
            Err(error) => format!("is damaged ({error}); correct it, or delete it"),
        };
        Err(Error::precondition(format!("the record of a restore in {place} {problem}")))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.claims.iter().map(|claim| claim.name.as_str())
    }

    /// The claims that had a volume before it, each with that volume.
    pub fn replaced(&self) -> impl Iterator<Item = (&Replacement, &Place)> {
        self.claims.iter().filter_map(|claim| Some((claim, claim.old.as_ref()?)))
    }

    pub fn has_any(&self, namespace: &str, claims: &[String]) -> bool {
        self.namespace == namespace && self.names().any(|own| claims.iter().any(|claim| claim == own))
    }

    pub fn is_unfinished(&self) -> bool {
        !matches!(self.stage, Stage::Done | Stage::Discarded)
    }

    /// Whether it is unfinished, and has any of these claims.
    pub fn occupies(&self, namespace: &str, claims: &[String]) -> bool {
        self.is_unfinished() && self.has_any(namespace, claims)
    }

    /// Whether the workload may still be running on what it had, so that going on loses writes.
    pub fn is_before_swap(&self) -> bool {
        matches!(self.stage, Stage::Proposed | Stage::Preparing | Stage::Stopping)
    }

    /// Returns `zonal-csi restore` with the flags that name its claims, and their specifications.
    pub fn command(&self, platform: Platform, driver: &str) -> String {
        let specs = self.claims.iter().filter_map(|claim| claim.spec.as_deref());
        let specs = String::from_iter(specs.map(|path| format!(" --spec {}", shell_word(path))));
        command(platform, driver, &self.namespace, self.names()) + &specs
    }

    /// Ends it where it is, with no change to its claims or its volumes.
    pub fn close(&mut self) {
        match self.stage {
            Stage::Done | Stage::Discarded => {}
            Stage::Swapping | Stage::Starting => self.stage = Stage::Done,
            _ if self.is_undoing => (self.stage, self.is_undoing) = (Stage::Done, false),
            _ => (self.stage, self.has_leftovers) = (Stage::Discarded, true),
        }
    }

    /// Whether any of its claims is to have a volume in this zone in the end.
    pub fn leads_to(&self, zone: &Zone) -> bool {
        self.claims.iter().filter_map(|claim| claim.exchange(self.is_undoing)).any(|(_, to)| to.zone == *zone)
    }

    /// Whether the old volumes have their names, or are getting them back.
    pub fn goes_back(&self) -> bool {
        self.is_undoing || matches!(self.stage, Stage::Discarding | Stage::Discarded)
    }
}

/// Returns `zonal-csi restore` with the flags that name these claims.
pub(crate) fn command<'a>(
    platform: Platform,
    driver: &str,
    namespace: &str,
    claims: impl IntoIterator<Item = &'a str>,
) -> String {
    let flag = if platform == Platform::Nomad { "--nomad-volume" } else { "--pvc" };
    let mut command = "zonal-csi restore".to_owned();
    command.extend(
        claims.into_iter().map(|name| format!(" {flag} {}", shell_word(&format!("{namespace}/{name}")))),
    );
    command + &driver_flag(driver)
}

impl Replacement {
    /// Returns the volume that loses the name, if any, and the one that gets it.
    pub fn exchange(&self, is_undoing: bool) -> Option<(Option<Place>, Place)> {
        let new = Place { volume: self.new.clone()?, zone: self.wanted.zone.clone(), gib: self.wanted.gib };
        if is_undoing { Some((Some(new), self.old.clone()?)) } else { Some((self.old.clone(), new)) }
    }
}
