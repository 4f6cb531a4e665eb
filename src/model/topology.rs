//! Where a node or a volume is, and how that is written as CSI topology segments.

use std::{fmt, str::FromStr};

use super::{Error, Map, Result, Zone, ZoneId, listed, quoted};

pub const ZONE_KEY: &str = "topology.kubernetes.io/zone";
pub const LEGACY_ZONE_KEY: &str = "topology.ebs.csi.aws.com/zone";
pub const ZONE_ID_KEY: &str = "topology.k8s.aws/zone-id";
pub const OS_KEY: &str = "kubernetes.io/os";

const OUTPOST_KEYS: [&str; 4] = [
    "topology.ebs.csi.aws.com/partition",
    "topology.ebs.csi.aws.com/region",
    "topology.ebs.csi.aws.com/account-id",
    "topology.ebs.csi.aws.com/outpost-id",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    pub zone: Zone,
    pub zone_id: Option<ZoneId>,
    pub outpost: Option<Outpost>,
}

impl Location {
    /// Whether a volume here can be attached to an instance there.
    pub fn is_same_place(&self, other: &Self) -> bool {
        self.zone == other.zone && self.outpost == other.outpost
    }
}

impl From<Zone> for Location {
    fn from(zone: Zone) -> Self {
        Self { zone, zone_id: None, outpost: None }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.zone)?;
        self.outpost.as_ref().map_or(Ok(()), |outpost| write!(f, " on {outpost}"))
    }
}

/// An Outpost's partition, region, account and id. It parses from, and displays as, its ARN.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outpost([String; 4]);

impl Outpost {
    /// The Outpost that topology segments name, if they have an Outpost id.
    pub fn from_segments(segments: &Map) -> Result<Option<Self>> {
        match OUTPOST_KEYS.map(|key| segments.get(key).map(|value| value.trim())) {
            [Some(partition), Some(region), Some(account), Some(id)] => {
                format!("arn:{partition}:outposts:{region}:{account}:outpost/{id}").parse().map(Some)
            }
            [.., None] => Ok(None),
            _ => Err(Error::invalid(format!("an Outpost needs all of these keys: {}", listed(OUTPOST_KEYS)))),
        }
    }
}

impl FromStr for Outpost {
    type Err = Error;

    fn from_str(arn: &str) -> Result<Self> {
        if let ["arn", partition, "outposts", region, account, resource] =
            arn.trim().split(':').collect::<Vec<_>>()[..]
            && let Some(id) = resource.strip_prefix("outpost/")
            && let parts = [partition, region, account, id]
            && parts
                .iter()
                .all(|p| !p.is_empty() && p.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-'))
        {
            return Ok(Self(parts.map(str::to_owned)));
        }
        Err(Error::invalid(format!(
            "{} is not an Outpost's ARN (arn:aws:outposts:REGION:ACCOUNT:outpost/ID)",
            quoted(arn)
        )))
    }
}

impl fmt::Display for Outpost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [partition, region, account, id] = &self.0;
        write!(f, "arn:{partition}:outposts:{region}:{account}:outpost/{id}")
    }
}

/// The keys that nodes and volumes report. By default a node reports more than a volume does; with
/// `--topology-keys` both report exactly the keys given, as Nomad before 1.10 needs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TopologyKeys(Option<Vec<&'static str>>);

impl TopologyKeys {
    pub fn for_node(&self, location: &Location) -> Map {
        segments(self.0.as_deref().unwrap_or(&[ZONE_KEY, LEGACY_ZONE_KEY, OS_KEY]), location)
    }

    pub fn for_volume(&self, location: &Location) -> Map {
        segments(self.0.as_deref().unwrap_or(&[ZONE_KEY]), location)
    }
}

impl FromStr for TopologyKeys {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        const KNOWN: [&str; 3] = [ZONE_KEY, LEGACY_ZONE_KEY, OS_KEY];
        let known = |key: &str| {
            KNOWN.into_iter().find(|known| known.eq_ignore_ascii_case(key)).ok_or_else(|| {
                Error::invalid(format!("cannot report topology key {}; use {}", quoted(key), listed(KNOWN)))
            })
        };
        let keys = text.split(',').map(str::trim).filter(|key| !key.is_empty());
        match keys.map(known).collect::<Result<Vec<_>>>()? {
            keys if keys.is_empty() => Ok(Self(None)),
            keys if keys.iter().any(|key| *key != OS_KEY) => Ok(Self(Some(keys))),
            _ => Err(Error::invalid(format!("the keys must include {ZONE_KEY} or {LEGACY_ZONE_KEY}"))),
        }
    }
}

fn segments(keys: &[&str], location: &Location) -> Map {
    let value = |key: &str| if key == OS_KEY { "linux".to_owned() } else { location.zone.to_string() };
    let outpost = location.outpost.iter().flat_map(|outpost| OUTPOST_KEYS.into_iter().zip(outpost.0.clone()));
    keys.iter()
        .map(|key| (*key, value(key)))
        .chain(outpost)
        .map(|(key, value)| (key.to_owned(), value))
        .collect()
}
