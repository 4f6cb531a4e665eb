//! What can be changed on a volume that exists.

use super::{CLAIM_FIELDS, Given, PV_NAME, PVC_NAME, PVC_NAMESPACE};
use crate::model::{
    Iops, Map, Result, VolumeType,
    tags::{self, UserTags},
};

pub(super) const KEYS: &[&str] = &[
    "type",
    "volumeType",
    "iops",
    "iopsPerGB",
    "allowAutoIOPSIncreaseOnModify",
    "throughput",
    "tagSpecification*",
    "tagDeletion*",
    PVC_NAME,
    PVC_NAMESPACE,
    PV_NAME,
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attributes {
    pub volume_type: Option<VolumeType>,
    pub iops: Option<Iops>,
    pub throughput: Option<u32>,
    pub own_tags: Map,
    pub user_tags: UserTags,
    pub delete_tags: Vec<String>,
}

impl Attributes {
    pub fn new(parameters: &Map) -> Result<Self> {
        let given = Given::new(parameters, KEYS)?;
        let deletable = |(_, key): &(&str, &str)| tags::check_key(key).map(|()| (*key).to_owned());
        Ok(Self {
            volume_type: given.parsed("type")?.or(given.parsed("volumeType")?),
            iops: given.iops()?,
            throughput: given.number("throughput")?,
            own_tags: given.ratio_tags()?,
            user_tags: given.user_tags(&CLAIM_FIELDS)?,
            delete_tags: given.all("tagDeletion*").iter().map(deletable).collect::<Result<_>>()?,
        })
    }
}
