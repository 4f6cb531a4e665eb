//! Reads sets from the sandbox's true state, as `docs/stored-formats.md` describes them, with none of the driver's code.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use zonal_csi::sandbox::{Millis, Region, Snapshot, SnapshotState, Tags};

pub const SET: &str = "zonal.ebs.csi/set";

#[derive(Clone, Debug)]
pub struct Set {
    pub id: String,
    pub taken: Millis,
    pub origin: String,
    pub is_scheduled: bool,
    /// The volume of each claim.
    pub members: BTreeMap<String, String>,
    pub pieces: Vec<Piece>,
}

#[derive(Clone, Debug)]
pub struct Piece {
    pub id: String,
    pub volume: String,
    pub state: SnapshotState,
}

impl Set {
    /// Returns the set that a snapshot belongs to, without any piece.
    pub fn described_by(snapshot: &Snapshot) -> Option<Self> {
        let tag = |suffix: &str| snapshot.tags.get(&format!("{SET}{suffix}")).map(String::as_str);
        let text: String = (0..).map_while(|part| tag(&format!("-manifest-{part}"))).collect();
        let manifest: Value = serde_json::from_str(&text).ok()?;
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let members = manifest["members"].as_array()?.iter();
        let copied = tag("-taken").map(|time| time.parse::<jiff::Timestamp>().unwrap().as_millisecond());
        Some(Self {
            id: tag("")?.to_owned(),
            taken: copied.map_or(snapshot.started_at, i64::cast_unsigned),
            origin: text(&manifest["origin"]),
            is_scheduled: manifest["is_scheduled"] == true,
            members: members.map(|it| (text(&it["claim"]), text(&it["volume"]))).collect(),
            pieces: Vec::new(),
        })
    }

    pub fn claims(&self) -> Vec<&str> {
        self.members.keys().map(String::as_str).collect()
    }

    pub fn covers(&self, claims: &[impl AsRef<str>]) -> bool {
        claims.iter().all(|claim| self.members.contains_key(claim.as_ref()))
    }

    pub fn is_complete(&self) -> bool {
        let is_done = |it: &Piece| it.state == SnapshotState::Completed;
        self.members.values().all(|volume| self.pieces.iter().any(|it| it.volume == *volume && is_done(it)))
    }

    pub fn has(&self, state: SnapshotState) -> bool {
        self.pieces.iter().any(|piece| piece.state == state)
    }
}

impl Piece {
    pub fn of(snapshot: &Snapshot) -> Self {
        let source = snapshot.tags.get(&format!("{SET}-copy-of")).and_then(|it| it.split('/').nth(1));
        let volume = source.unwrap_or(&snapshot.volume_id).to_owned();
        Self { id: snapshot.id.clone(), volume, state: snapshot.state }
    }
}

/// Returns a region's sets, with the oldest first.
pub fn sets(region: &Region) -> Vec<Set> {
    let mut sets = BTreeMap::new();
    for snapshot in region.snapshots() {
        if let Some(set) = Set::described_by(&snapshot) {
            sets.entry(set.id.clone()).or_insert(set).pieces.push(Piece::of(&snapshot));
        }
    }
    let mut sets = Vec::from_iter(sets.into_values());
    sets.sort_by_key(|set| set.taken);
    sets
}

pub fn sets_of(region: &Region, claim: &str) -> Vec<Set> {
    sets(region).into_iter().filter(|set| set.covers(&[claim])).collect()
}

pub fn ids(sets: &[Set]) -> Vec<&str> {
    sets.iter().map(|set| set.id.as_str()).collect()
}

/// Returns when the slot that `time` is in began, for the workload whose schedule `claim` asks for.
pub fn slot(claim: &str, every: Millis, time: Millis) -> Millis {
    let hash =
        Sha256::digest(format!("shop/{claim}"))[..6].iter().fold(0, |sum, it| sum << 8 | u64::from(*it));
    time - (time - hash * 1000 % every) % every
}

/// Adds a complete set of one claim that was taken earlier, and returns its snapshot.
pub fn plant(region: &Region, (claim, volume): (&str, &str), taken: Millis, manifest: Value) -> String {
    plant_group(region, &[(claim.into(), volume.into())].into(), taken, manifest).remove(0)
}

/// The same for the volumes of several claims. `manifest` has the origin, and the fields that are unusual.
pub fn plant_group(
    region: &Region,
    members: &BTreeMap<String, String>,
    taken: Millis,
    mut manifest: Value,
) -> Vec<String> {
    let snapshots = Vec::from_iter(members.values().map(|volume| region.add_snapshot(volume, &[]).unwrap()));
    let member = |(claim, volume)| json!({"claim": claim, "volume": volume, "zone": "us-east-1a", "gib": 1, "type": "gp3", "description": {}});
    let described = Vec::from_iter(members.iter().map(member));
    let usual = json!({"format": 1, "platform": "kubernetes", "namespace": "shop", "is_scheduled": true, "members": described});
    for (field, value) in usual.as_object().unwrap() {
        manifest.as_object_mut().unwrap().entry(field).or_insert(value.clone());
    }
    let mut tags = Tags::from([
        ("ebs.csi.aws.com/cluster".into(), "true".into()),
        (SET.into(), format!("set-of-{}", snapshots[0])),
        (format!("{SET}-namespace"), "shop".into()),
    ]);
    for (claim, volume) in members {
        let digest = hex::encode(&Sha256::digest(format!("shop/{claim}"))[..16]);
        tags.insert(format!("{SET}-claim-{digest}"), volume.clone());
    }
    for (part, text) in manifest.to_string().as_bytes().chunks(256).enumerate() {
        tags.insert(format!("{SET}-manifest-{part}"), String::from_utf8_lossy(text).into());
    }
    for snapshot in &snapshots {
        region.edit_snapshot(snapshot, |it| (it.started_at, it.tags) = (taken, tags.clone())).unwrap();
    }
    snapshots
}
