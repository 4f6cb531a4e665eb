//! Prints sets.

use clap::builder::styling::Style;
use comfy_table::{Table, presets};
use jiff::Timestamp;
use serde::Serialize;

use crate::{
    cli::{duration::roughly, report::Page},
    ec2::Ec2,
    model::{
        SnapshotId, VolumeId, Zone, listed,
        sets::{Member, Set, State},
    },
};

#[derive(Serialize)]
pub(super) struct Listing {
    region: String,
    sets: Vec<Row>,
    #[serde(skip)]
    shows_origins: bool,
    #[serde(skip)]
    remark: &'static str,
}

#[derive(Serialize)]
struct Row {
    id: String,
    taken: Timestamp,
    age_seconds: u64,
    state: State,
    namespace: String,
    workload: Option<String>,
    is_scheduled: bool,
    origin: String,
    copied_from: Option<String>,
    volumes: Vec<VolumeRow>,
}

#[derive(Serialize)]
struct VolumeRow {
    claim: String,
    volume: VolumeId,
    zone: Zone,
    gib: u32,
    snapshot: Option<SnapshotId>,
}

impl Listing {
    pub fn of(sets: &[Set], ec2: &Ec2) -> Self {
        let row = |set @ Set { manifest, .. }: &Set| {
            let volume = |member: &Member| VolumeRow {
                claim: member.claim.clone(),
                volume: member.volume.clone(),
                zone: member.zone.clone(),
                gib: member.gib,
                snapshot: set.piece(member).map(|piece| piece.id.clone()),
            };
            Row {
                id: set.id.clone(),
                taken: set.taken,
                age_seconds: ec2.now().duration_since(set.taken).as_secs().try_into().unwrap_or(0),
                state: set.state(),
                namespace: manifest.namespace.clone(),
                workload: manifest.workload.clone(),
                is_scheduled: manifest.is_scheduled,
                origin: manifest.origin.clone(),
                copied_from: set.copied_from.clone(),
                volumes: manifest.members.iter().map(volume).collect(),
            }
        };
        Self {
            region: ec2.region().to_owned(),
            sets: sets.iter().map(row).collect(),
            shows_origins: false,
            remark: "",
        }
    }

    pub fn with_origins(self) -> Self {
        Self { shows_origins: true, ..self }
    }

    pub fn saying(self, remark: &'static str) -> Self {
        Self { remark, ..self }
    }

    pub fn print(&self, page: &mut Page) {
        if !self.sets.is_empty() {
            let mut table = Table::new();
            let columns = if self.shows_origins { 7 } else { 6 };
            let heading = ["SET", "TAKEN (UTC)", "AGE", "STATE", "BY", "CLAIMS", "ORIGIN"];
            table.load_style(presets::NOTHING).set_header(heading.into_iter().take(columns));
            table.add_rows(
                self.sets
                    .iter()
                    .map(|row| row.cells().into_iter().take(columns).map(|it| page.paint(Style::new(), &it))),
            );
            table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
            table.lines().for_each(|line| page.line(&line));
        } else if self.remark.is_empty() {
            page.line(&format!("There is no such set in {}.", self.region));
        }
        if !self.remark.is_empty() {
            page.line(self.remark);
        }
    }
}

impl Row {
    fn cells(&self) -> [String; 7] {
        let by = match &self.copied_from {
            Some(region) => format!("copy from {region}"),
            None => if self.is_scheduled { "schedule" } else { "hand" }.to_owned(),
        };
        [
            self.id.clone(),
            self.taken.strftime("%F %T").to_string(),
            roughly(self.age_seconds),
            format!("{:?}", self.state).to_lowercase(),
            by,
            listed(self.volumes.iter().map(|volume| format!("{}/{}", self.namespace, volume.claim))),
            self.origin.clone(),
        ]
    }
}
