//! The parameters of StorageClasses, VolumeAttributesClasses and VolumeSnapshotClasses.

mod attributes;
mod snapshot;
mod storage;

use std::collections::BTreeMap;

pub use attributes::Attributes;
pub use snapshot::{Lock, SnapshotParameters};
pub use storage::VolumeParameters;

use super::{Error, Iops, Map, Result, quoted, tags::UserTags, typed};

/// The keys of each kind of class, in their documented spelling. A final `*` takes any suffix.
pub const KEYS: [(&str, &[&str]); 3] = [
    ("StorageClass", storage::KEYS),
    ("VolumeAttributesClass", attributes::KEYS),
    ("VolumeSnapshotClass", snapshot::KEYS),
];

const PVC_NAME: &str = "csi.storage.k8s.io/pvc/name";
const PVC_NAMESPACE: &str = "csi.storage.k8s.io/pvc/namespace";
const PV_NAME: &str = "csi.storage.k8s.io/pv/name";
const CLAIM_FIELDS: [(&str, &str); 3] =
    [(PVC_NAME, "PVCName"), (PVC_NAMESPACE, "PVCNamespace"), (PV_NAME, "PVName")];

/// What people call the parameter that they expect to choose a zone with.
const ZONE_WORDS: [&str; 3] = ["zone", "availabilityzone", "az"];

/// Parameters filed under the documented spelling of their keys.
struct Given<'a> {
    values: BTreeMap<&'static str, Vec<(&'a str, &'a str)>>,
}

impl<'a> Given<'a> {
    fn new(parameters: &'a Map, known: &[&'static str]) -> Result<Self> {
        let mut values = BTreeMap::<_, Vec<(&str, &str)>>::new();
        for (key, value) in parameters {
            let typed_key = key.trim().to_ascii_lowercase();
            let matches = |known: &&&str| match known.to_ascii_lowercase().strip_suffix('*') {
                Some(prefix) => typed_key.starts_with(prefix),
                None => known.eq_ignore_ascii_case(&typed_key),
            };
            let Some(name) = known.iter().find(matches) else {
                if ZONE_WORDS.contains(&typed_key.replace(['_', '-'], "").trim_end_matches('s')) {
                    return Err(Error::invalid(format!(
                        "unknown parameter {}; choose a zone with topology_request on Nomad, or with a \
                         StorageClass's allowedTopologies",
                        quoted(key)
                    )));
                }
                let nearest = typed::nearest(key, known.iter().copied()).unwrap_or_default();
                return Err(Error::invalid(format!(
                    "unknown parameter {}; the nearest known one is {}",
                    quoted(key),
                    nearest.replace('*', "_1")
                )));
            };
            let earlier = values.entry(*name).or_default();
            if !name.ends_with('*') && earlier.last().is_some_and(|(_, other)| other.trim() != value.trim()) {
                return Err(Error::invalid(format!(
                    "{name} is given twice, with different values; keep one"
                )));
            }
            earlier.push((key, value));
        }
        Ok(Self { values })
    }

    fn all(&self, name: &str) -> &[(&'a str, &'a str)] {
        self.values.get(name).map_or(&[], Vec::as_slice)
    }

    /// An empty value counts as none.
    fn text(&self, name: &str) -> Option<&'a str> {
        self.all(name).first().map(|(_, value)| value.trim()).filter(|value| !value.is_empty())
    }

    fn parsed<T: std::str::FromStr<Err = Error>>(&self, name: &str) -> Result<Option<T>> {
        self.text(name).map(str::parse).transpose()
    }

    fn boolean(&self, name: &str) -> Result<Option<bool>> {
        self.text(name).map(|value| typed::boolean(name, value)).transpose()
    }

    fn number(&self, name: &str) -> Result<Option<u32>> {
        typed::optional_number(name, self.text(name).unwrap_or_default())
    }

    fn iops(&self) -> Result<Option<Iops>> {
        match (self.number("iops")?, self.number("iopsPerGB")?) {
            (Some(_), Some(_)) => Err(Error::invalid("iops and iopsPerGB are both set; keep one")),
            (exactly, ratio) => Ok(exactly.map(Iops::Exactly).or(ratio.map(Iops::PerGib))),
        }
    }

    /// The tags in which a volume keeps its IOPS ratio for later growth.
    fn ratio_tags(&self) -> Result<Map> {
        use super::tags::{IOPS_FOLLOW_GROWTH, IOPS_PER_GIB};
        let ratio = self.number("iopsPerGB")?.map(|ratio| (IOPS_PER_GIB.to_owned(), ratio.to_string()));
        let follow = self.boolean("allowAutoIOPSIncreaseOnModify")?;
        Ok(ratio
            .into_iter()
            .chain(follow.map(|on| (IOPS_FOLLOW_GROWTH.to_owned(), on.to_string())))
            .collect())
    }

    /// `fields` pairs the keys that the sidecars add with their names in templates.
    fn user_tags(&self, fields: &[(&str, &str)]) -> Result<UserTags> {
        let value = |key| self.text(key).unwrap_or_default().to_owned();
        let fields = fields.iter().map(|(key, field)| ((*field).to_owned(), value(key))).collect();
        let mut tags = UserTags { fields, ..UserTags::default() };
        for (key, specification) in self.all("tagSpecification*") {
            tags.add(key, specification)?;
        }
        Ok(tags)
    }
}
