//! The tags on volumes and snapshots. Those of aws-ebs-csi-driver are kept whatever the plugin is
//! called, because AWS's managed IAM policies test them.

use super::{Error, Kind, Map, NOISE_TAG, Result, quoted, template};

pub const VOLUME_NAME: &str = "CSIVolumeName";
pub const SNAPSHOT_NAME: &str = "CSIVolumeSnapshotName";
pub const MANAGED: &str = "ebs.csi.aws.com/cluster";
pub const CLUSTER_NAME: &str = "ebs.csi.aws.com/cluster-name";
pub const IOPS_PER_GIB: &str = "ebs.csi.aws.com/IOPSPerGb";
pub const IOPS_FOLLOW_GROWTH: &str = "ebs.csi.aws.com/AllowAutoIOPSIncreaseOnModify";
pub const PVC_NAME: &str = "kubernetes.io/created-for/pvc/name";
pub const PVC_NAMESPACE: &str = "kubernetes.io/created-for/pvc/namespace";
pub const PV_NAME: &str = "kubernetes.io/created-for/pv/name";
const CLUSTER_PREFIX: &str = "kubernetes.io/cluster/";

/// On a volume that is being moved: the zone that it is going to. No publish succeeds meanwhile.
pub const MOVING: &str = "zonal.ebs.csi/moving";
/// On the source of a finished move: the id of the copy.
pub const MOVED_TO: &str = "zonal.ebs.csi/moved-to";
/// On the copy that a move made: the id of its source.
pub const MOVED_FROM: &str = "zonal.ebs.csi/moved-from";
/// On a copy until it takes its source's place: the id of the source.
pub const UNFINISHED_COPY: &str = "zonal.ebs.csi/unfinished-copy-of";
/// On the copy of a volume that was created empty.
pub const MADE_EMPTY: &str = "zonal.ebs.csi/made-empty";
/// On the snapshots that a move takes: the id of the source.
pub const MOVE_HELPER: &str = "zonal.ebs.csi/move-of";
/// On sources that move together: a value that only they have.
pub(crate) const MOVE_GROUP: &str = "zonal.ebs.csi/move-group";
/// The prefix of the tag key by which a running `move` locks its source.
pub const MOVER: &str = "zonal.ebs.csi/mover-";
/// On each member of a group snapshot: the group's id.
pub const GROUP: &str = "zonal.ebs.csi/group-snapshot";
/// On each member of a group snapshot: a digest of the volumes that were asked for.
pub const GROUP_SOURCES: &str = "zonal.ebs.csi/group-sources";
/// On each snapshot of a set: the set's id. The keys of a set's other tags begin with this one.
pub(crate) const SET: &str = "zonal.ebs.csi/set";
pub(crate) const SET_NAMESPACE: &str = "zonal.ebs.csi/set-namespace";
/// The prefix of a key for each claim of a set.
pub(crate) const SET_CLAIM: &str = "zonal.ebs.csi/set-claim-";
/// The prefix of the numbered keys whose values together describe a set.
pub(crate) const MANIFEST: &str = "zonal.ebs.csi/set-manifest-";
/// On a copy in another region: the region, the volume and the id of its source.
pub(crate) const SET_COPY_OF: &str = "zonal.ebs.csi/set-copy-of";
/// On a copy in another region: when its source was taken.
pub(crate) const SET_TAKEN: &str = "zonal.ebs.csi/set-taken";
/// On a volume that a restore made: the restore's id.
pub(crate) const RESTORE: &str = "zonal.ebs.csi/restore";
/// Beside `moved-to`, on a volume that a restore or its undoing has replaced: the restore's id.
pub(crate) const REPLACED: &str = "zonal.ebs.csi/replaced-in";

const RESERVED_PREFIXES: [&str; 4] = ["aws:", "kubernetes.io", "ebs.csi.aws.com/", "zonal.ebs.csi/"];
const LONGEST_KEY: usize = 128;
pub const LONGEST_VALUE: usize = 256;
const MOST_TAGS: usize = 50;

/// How this controller tags what it makes.
#[derive(Clone, Debug, Default)]
pub struct Tagging {
    pub cluster_id: Option<String>,
    pub extra: Map,
    /// At creation, leave out a bad tag instead of failing.
    pub skip_invalid: bool,
}

/// A class's tags, and what their templates may refer to.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct UserTags {
    pub templates: Map,
    pub fields: Map,
}

/// Whose a volume or snapshot is, by its tags.
#[derive(Clone, Debug, PartialEq)]
pub enum Owner {
    Us,
    OtherCluster,
    /// Either the resource or this controller has a cluster id, but not both. The text says which, and how to
    /// resolve it.
    Unclear(String),
}

impl Tagging {
    /// `own` are the driver's tags that follow from the class's parameters.
    pub fn for_volume(&self, name: &str, own: &Map, user: &UserTags) -> Result<Map> {
        let mut tags = self.identity(name);
        tags.insert(VOLUME_NAME.to_owned(), name.to_owned());
        tags.extend(self.cluster_id.clone().map(|id| ("KubernetesCluster".to_owned(), id)));
        tags.extend(own.clone());
        tags.extend(rendered(&user.templates, &user.fields, self.skip_invalid)?);
        tags.extend(rendered(&self.extra, &user.fields, self.skip_invalid)?);
        within_limit(tags)
    }

    /// `own` are the tags by which the snapshot will be found again.
    pub fn for_snapshot(&self, name: &str, own: Map, user: &UserTags) -> Result<Map> {
        let mut tags = self.identity(name);
        tags.extend(own);
        tags.extend(self.extra.clone().into_iter().filter(|(key, value)| check(key, value).is_ok()));
        tags.extend(rendered(&user.templates, &user.fields, self.skip_invalid)?);
        within_limit(tags)
    }

    fn identity(&self, name: &str) -> Map {
        let mut tags = Map::from([(MANAGED.to_owned(), "true".to_owned())]);
        if let Some(id) = &self.cluster_id {
            tags.insert(format!("{CLUSTER_PREFIX}{id}"), "owned".to_owned());
            tags.insert(CLUSTER_NAME.to_owned(), id.clone());
            tags.insert(
                "Name".to_owned(),
                format!("{id}-dynamic-{name}").chars().take(LONGEST_VALUE).collect(),
            );
        }
        tags
    }

    /// Makes the tags of another cluster's volume name this cluster.
    pub(crate) fn adopt(&self, tags: &mut Map) {
        let Some(id) = &self.cluster_id else { return };
        tags.retain(|key, _| !key.starts_with(CLUSTER_PREFIX));
        tags.insert(format!("{CLUSTER_PREFIX}{id}"), "owned".to_owned());
        tags.extend([CLUSTER_NAME, "KubernetesCluster"].map(|key| (key.to_owned(), id.clone())));
    }

    pub fn owner(&self, tags: &Map) -> Owner {
        let theirs: Vec<_> = clusters(tags).collect();
        match (self.cluster_id.as_deref(), theirs.first()) {
            (None, None) => Owner::Us,
            (Some(ours), Some(_)) if theirs.contains(&ours) => Owner::Us,
            (Some(_), Some(_)) => Owner::OtherCluster,
            (Some(ours), None) => Owner::Unclear(format!(
                "it has no cluster id, and this controller's is {ours}; tag it {CLUSTER_NAME}={ours} if it is \
                 this cluster's, or else use another name"
            )),
            (None, Some(theirs)) => Owner::Unclear(format!(
                "it is tagged for cluster {}, and this controller has no id; start the controller with \
                 --cluster-id, or use another name",
                quoted(theirs)
            )),
        }
    }
}

impl UserTags {
    /// Adds a `tagSpecification` parameter, which is split at its first `=`.
    pub(super) fn add(&mut self, parameter: &str, specification: &str) -> Result<()> {
        let (key, template) = specification.split_once('=').ok_or_else(|| {
            Error::invalid(format!("{} must be key=value, not {}", quoted(parameter), quoted(specification)))
        })?;
        self.templates.insert(key.to_owned(), template.to_owned());
        Ok(())
    }

    pub fn render(&self) -> Result<Map> {
        rendered(&self.templates, &self.fields, false)
    }
}

/// The clusters that tags name. Older volumes have only the `owned` form.
pub fn clusters(tags: &Map) -> impl Iterator<Item = &str> {
    tags.iter().filter_map(|(key, value)| match key.strip_prefix(CLUSTER_PREFIX) {
        Some(id) => (value == "owned").then_some(id),
        None => (key == CLUSTER_NAME).then_some(value.as_str()),
    })
}

/// Refuses a key that users may not set or delete.
pub fn check_key(key: &str) -> Result<()> {
    let lower = key.to_ascii_lowercase();
    let is_reserved = [VOLUME_NAME, SNAPSHOT_NAME].contains(&key)
        || (key != NOISE_TAG && RESERVED_PREFIXES.iter().any(|prefix| lower.starts_with(prefix)));
    if is_reserved {
        return Err(Error::invalid(format!("the tag key {} is reserved; choose another", quoted(key))));
    }
    if key.trim().is_empty() || key.chars().count() > LONGEST_KEY || key.contains(char::is_control) {
        return Err(Error::invalid(format!(
            "the tag key {} must be 1 to {LONGEST_KEY} printable characters",
            quoted(key)
        )));
    }
    Ok(())
}

fn check(key: &str, value: &str) -> Result<()> {
    check_key(key)?;
    // A control character would come back in XML that cannot be parsed, and spoil every listing.
    if value.chars().count() > LONGEST_VALUE || value.contains(|c: char| c.is_control() && !c.is_whitespace())
    {
        return Err(Error::invalid(format!(
            "the value of tag {} must be at most {LONGEST_VALUE} printable characters",
            quoted(key)
        )));
    }
    Ok(())
}

fn rendered(templates: &Map, fields: &Map, skip_invalid: bool) -> Result<Map> {
    if templates.len() > MOST_TAGS {
        return within_limit(templates.clone());
    }
    let mut tags = Map::new();
    for (key, template) in templates {
        match template::render(template, fields).and_then(|value| check(key, &value).map(|()| value)) {
            Ok(value) => drop(tags.insert(key.clone(), value)),
            Err(error) if skip_invalid && error.kind == Kind::InvalidArgument => {
                tracing::warn!(%error, "leaving out a tag");
            }
            Err(error) => return Err(error),
        }
    }
    Ok(tags)
}

fn within_limit(tags: Map) -> Result<Map> {
    match tags.len() {
        ..=MOST_TAGS => Ok(tags),
        count => {
            Err(Error::invalid(format!("that makes {count} tags, and EC2 allows {MOST_TAGS}; remove some")))
        }
    }
}
