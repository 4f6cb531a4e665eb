//! What a set's tags say. EC2 gives all the snapshots of one call the same tags, and AWS's policies allow no
//! later ones, so each snapshot describes the whole set.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::digest;
use crate::model::{Error, Map, MoveState, Result, Shape, Volume, VolumeId, Zone, listed, tags};

const FORMAT: u32 = 1;
/// EC2 allows 50, and a copy in another region needs two more.
const MOST_TAGS: usize = 48;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Platform {
    Kubernetes,
    Nomad,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Manifest {
    format: u32,
    pub platform: Platform,
    /// Tells this cluster's claims from those of the same name in others.
    pub origin: String,
    pub namespace: String,
    /// The pod or the allocation that used the volumes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workload: Option<String>,
    pub is_scheduled: bool,
    pub members: Vec<Member>,
}

/// One claim of a set.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Member {
    pub claim: String,
    pub volume: VolumeId,
    pub zone: Zone,
    pub gib: u32,
    #[serde(rename = "type")]
    pub volume_type: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub iops: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub throughput: Option<u32>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub multi_attach: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub encrypted: bool,
    /// Those of the volume's tags that the snapshots do not have.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub tags: Map,
    /// What the orchestrator needs to make the claim again. Its `extras` are left out if there is no room.
    pub description: Value,
}

impl Member {
    pub fn of(claim: &str, volume: &Volume, description: Value) -> Self {
        let Shape { size_gib, volume_type, iops, throughput } = &volume.shape;
        // A volume that somebody made from a set's snapshot may have that set's tags, which would garble this one's.
        let mut tags = inherited_by_volumes(&MoveState::of(volume).inherited_tags());
        tags.extend(
            volume.tags.get_key_value(tags::VOLUME_NAME).map(|(key, name)| (key.clone(), name.clone())),
        );
        Self {
            claim: claim.to_owned(),
            volume: volume.id.clone(),
            zone: volume.location.zone.clone(),
            gib: *size_gib,
            volume_type: volume_type.as_str().to_owned(),
            iops: iops.filter(|_| volume_type.takes_iops()),
            throughput: throughput.filter(|_| volume_type.takes_throughput()),
            multi_attach: volume.multi_attach,
            encrypted: volume.encrypted,
            tags,
            description,
        }
    }

    pub fn shape(&self) -> Result<Shape> {
        let volume_type = self.volume_type.parse()?;
        Ok(Shape { size_gib: self.gib, volume_type, iops: self.iops, throughput: self.throughput })
    }
}

impl Manifest {
    pub fn new(platform: Platform, origin: String, namespace: String, members: Vec<Member>) -> Self {
        Self { format: FORMAT, platform, origin, namespace, workload: None, is_scheduled: false, members }
    }

    /// Returns `None` if the tags are damaged, or are those of a later format.
    pub fn read(tags: &Map) -> Option<Self> {
        let parts = (0..).map_while(|number| tags.get(&format!("{}{number}", tags::MANIFEST)));
        let manifest: Self = serde_json::from_str(&parts.map(String::as_str).collect::<String>()).ok()?;
        (manifest.format == FORMAT && !manifest.members.is_empty()).then_some(manifest)
    }

    /// Returns the tags for the snapshots of set `id`. They include those that all the volumes have, because
    /// IAM policies and cost reports go by them.
    pub fn into_tags(mut self, id: &str) -> Result<Map> {
        let mut shared = self.members.first().map(|first| first.tags.clone()).unwrap_or_default();
        shared.retain(|key, value| {
            key != tags::VOLUME_NAME && self.members.iter().all(|it| it.tags.get(key) == Some(value))
        });
        self.members.iter_mut().for_each(|member| member.tags.retain(|key, _| !shared.contains_key(key)));
        for shortening in 0..3 {
            if shortening == 1 {
                for member in &mut self.members {
                    member.tags.retain(|key, _| is_needed(key));
                    member.description.as_object_mut().and_then(|fields| fields.remove("extras"));
                }
            }
            shared.retain(|key, _| shortening < 2 || is_needed(key));
            let mut tags = shared.clone();
            tags.extend(self.own_tags(id)?);
            if tags.len() <= MOST_TAGS {
                return Ok(tags);
            }
        }
        Err(Error::precondition(format!(
            "the 50 tags of a snapshot cannot describe all of {}; a set has room for about twelve volumes",
            listed(self.members.iter().map(|member| &member.claim))
        )))
    }

    fn own_tags(&self, id: &str) -> Result<Map> {
        let mut tags = Map::from(
            [(tags::MANAGED, "true"), (tags::SET, id), (tags::SET_NAMESPACE, &self.namespace)]
                .map(|(key, value)| (key.to_owned(), value.to_owned())),
        );
        for member in &self.members {
            tags.insert(claim_key(&self.namespace, &member.claim), member.volume.to_string());
        }
        let json = serde_json::to_string(self).map_err(|error| Error::internal(error.to_string()))?;
        // A part must not begin or end with a space, which AWS's tools trim, nor be longer in bytes than it looks.
        let escaped = |unit: u16| match u8::try_from(unit) {
            Ok(byte) if byte.is_ascii_graphic() => vec![byte],
            _ => format!("\\u{unit:04x}").into_bytes(),
        };
        let text: Vec<_> = json.encode_utf16().flat_map(escaped).collect();
        for (number, part) in text.chunks(tags::LONGEST_VALUE).enumerate() {
            tags.insert(format!("{}{number}", tags::MANIFEST), String::from_utf8_lossy(part).into_owned());
        }
        Ok(tags)
    }
}

/// Returns the key of the tag that every snapshot in a claim's history has.
pub(crate) fn claim_key(namespace: &str, claim: &str) -> String {
    format!("{}{}", tags::SET_CLAIM, digest(&format!("{namespace}/{claim}")))
}

/// Returns those of a snapshot's tags that came from its volume.
pub(crate) fn inherited_by_volumes(snapshot: &Map) -> Map {
    let mut tags = snapshot.clone();
    tags.retain(|key, _| !key.starts_with(tags::SET) && !key.starts_with("aws:"));
    tags
}

/// Whether the driver or an IAM policy for it reads this tag.
fn is_needed(key: &str) -> bool {
    key == tags::VOLUME_NAME
        || ["ebs.csi.aws.com/", "zonal.ebs.csi/", "kubernetes.io/cluster/"]
            .iter()
            .any(|it| key.starts_with(it))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::{VolumeState, examples::volume};

    fn manifest(volumes: usize, own_tags: usize, extras: &str) -> Manifest {
        let member = |index| {
            let mut volume = volume(&format!("vol-{index:017}"), VolumeState::InUse);
            volume.tags.extend((0..own_tags).map(|tag| (format!("team-{tag}"), "storage".to_owned())));
            volume.tags.insert(tags::VOLUME_NAME.to_owned(), format!("pvc-{index:036}"));
            Member::of(&format!("data-{index}"), &volume, json!({"class": "gp3", "extras": extras}))
        };
        Manifest::new(Platform::Nomad, "blue".into(), "shop".into(), (0..volumes).map(member).collect())
    }

    #[test]
    fn any_text_comes_back_from_tags_that_ec2_accepts() {
        let text = " é \"😀\" \n".repeat(40);
        let tags = manifest(2, 3, &text).into_tags("set-1").unwrap();
        assert!(tags.values().all(|value| value.len() <= 256 && value.trim() == value));
        assert_eq!(Manifest::read(&tags).unwrap().members[1].description["extras"], text);
        assert_eq!(inherited_by_volumes(&tags).len(), 3 + 1);
    }

    #[test]
    fn what_a_restore_can_do_without_makes_room_for_the_rest() {
        let tags = manifest(12, 44, &"x".repeat(2000)).into_tags("set-1").unwrap();
        let members = Manifest::read(&tags).unwrap().members;
        assert_eq!((members.len(), &members[11].description), (12, &json!({"class": "gp3"})));
        assert!(tags.len() <= 48 && members[11].tags.contains_key(tags::VOLUME_NAME));
        assert!(manifest(27, 0, "").into_tags("set-1").is_err());
    }
}
