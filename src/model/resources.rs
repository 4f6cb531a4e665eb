//! Volumes, instances and snapshots as EC2 describes them.

use jiff::Timestamp;
use serde::Serialize;

use super::{InstanceId, Location, Map, SnapshotId, VolumeId, VolumeType, Zone};

/// An enum of EC2's states that displays as EC2's own words.
macro_rules! states {
    ($(#[$doc:meta])* $name:ident { $($(#[$note:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
        pub enum $name {
            $($(#[$note])* #[serde(rename = $word)] $variant,)*
            /// A state that this version does not know. It is evidence of nothing.
            #[serde(rename = "unknown")]
            Unknown,
        }

        impl $name {
            pub fn from_word(word: &str) -> Self {
                match word {
                    $($word => Self::$variant,)*
                    _ => Self::Unknown,
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self {
                    $(Self::$variant => $word,)*
                    Self::Unknown => "unknown",
                })
            }
        }
    };
}

states!(VolumeState {
    Creating = "creating",
    Available = "available",
    InUse = "in-use",
    Deleting = "deleting",
    Deleted = "deleted",
    Error = "error",
});

states!(AttachmentState {
    Attaching = "attaching",
    Attached = "attached",
    Detaching = "detaching",
    /// A detach was requested, but the instance has not released the volume.
    Busy = "busy",
});

states!(InstanceState {
    Pending = "pending",
    Running = "running",
    Stopping = "stopping",
    Stopped = "stopped",
    /// EC2 calls this stopped, but the instance's memory, which may hold writes that are not flushed, will be
    /// restored.
    Hibernated = "hibernated",
    ShuttingDown = "shutting-down",
    Terminated = "terminated",
});

states!(SnapshotState {
    Pending = "pending",
    Completed = "completed",
    Error = "error",
});

states!(ModificationState {
    Modifying = "modifying",
    Optimizing = "optimizing",
    Completed = "completed",
    Failed = "failed",
});

/// The size, type and performance of a volume.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape {
    pub size_gib: u32,
    pub volume_type: VolumeType,
    pub iops: Option<u32>,
    pub throughput: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Snapshot(SnapshotId),
    Volume(VolumeId),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Volume {
    pub id: VolumeId,
    pub state: VolumeState,
    pub location: Location,
    /// The second zone of a Multi-AZ volume.
    pub standby_zone: Option<Zone>,
    pub shape: Shape,
    pub encrypted: bool,
    pub kms_key_id: Option<String>,
    pub multi_attach: bool,
    pub source: Option<Source>,
    pub created: Timestamp,
    /// The attachments that have not finished detaching.
    pub attachments: Vec<Attachment>,
    pub tags: Map,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attachment {
    pub instance: InstanceId,
    pub device: String,
    pub state: AttachmentState,
    /// When the attach was asked for, by EC2's clock.
    pub since: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Instance {
    pub id: InstanceId,
    pub state: InstanceState,
    pub instance_type: String,
    pub location: Location,
    pub root_device: Option<String>,
    pub disks: Vec<Disk>,
}

/// An entry of an instance's block device mapping.
#[derive(Clone, Debug, PartialEq)]
pub struct Disk {
    pub device: String,
    pub volume: Option<VolumeId>,
    pub card: u32,
}

/// What an instance type allows.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct EbsLimits {
    pub attachments: Option<u32>,
    pub cards: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot {
    pub id: SnapshotId,
    pub volume: Option<VolumeId>,
    pub state: SnapshotState,
    pub state_message: Option<String>,
    pub percent_done: Option<u8>,
    pub size_gib: u32,
    pub started: Timestamp,
    pub tags: Map,
}

/// A volume's latest modification.
#[derive(Clone, Debug, PartialEq)]
pub struct Modification {
    pub volume: VolumeId,
    pub state: ModificationState,
    pub message: Option<String>,
    /// EC2 gives it in full, but the API does not promise to.
    pub target: Option<Shape>,
    pub started: Timestamp,
}

/// The result of EC2's checks on a volume.
#[derive(Clone, Debug, PartialEq)]
pub struct Health {
    pub volume: VolumeId,
    /// `ok`, `warning`, `impaired` or `insufficient-data`.
    pub status: String,
    /// Each check and its result, such as `io-enabled` and `failed`.
    pub checks: Map,
}

impl Volume {
    pub fn attachment_to(&self, instance: &InstanceId) -> Option<&Attachment> {
        self.attachments.iter().find(|attachment| attachment.instance == *instance)
    }

    pub(crate) fn is_usable_in(&self, zone: &Zone) -> bool {
        self.location.zone == *zone || self.standby_zone.as_ref() == Some(zone)
    }

    /// Deletion cannot be undone, so even a stale read that shows it is true.
    pub fn is_deleted(&self) -> bool {
        matches!(self.state, VolumeState::Deleting | VolumeState::Deleted)
    }

    pub fn is_ready(&self) -> bool {
        matches!(self.state, VolumeState::Available | VolumeState::InUse)
    }
}

impl Attachment {
    pub fn is_leaving(&self) -> bool {
        matches!(self.state, AttachmentState::Detaching | AttachmentState::Busy)
    }

    /// Whether both describe the same attach, in whatever state.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.instance == other.instance
            && self.device == other.device
            && self.since.zip(other.since).is_some_and(|(a, b)| same_moment(a, b))
    }
}

impl InstanceState {
    /// Whether the machine is off, and holds no writes that it could still make.
    pub fn cannot_write(self) -> bool {
        matches!(self, Self::Stopped | Self::Terminated)
    }
}

impl Modification {
    pub fn is_same_as(&self, other: &Self) -> bool {
        let size = |change: &Self| change.target.as_ref().map(|target| target.size_gib);
        same_moment(self.started, other.started) && size(self) == size(other)
    }
}

impl Health {
    pub(crate) const ABNORMAL: [&str; 2] = ["warning", "impaired"];

    pub fn is_abnormal(&self) -> bool {
        Self::ABNORMAL.contains(&self.status.as_str())
    }

    /// `None` until EC2 reports on it.
    pub fn is_initialized(&self) -> Option<bool> {
        self.checks.get("initialization-state").map(|state| state == "completed")
    }
}

impl std::fmt::Display for Health {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "EC2 reports {} as {}", self.volume, self.status)?;
        self.checks.iter().try_for_each(|(check, result)| write!(f, ", {check} {result}"))
    }
}

impl std::fmt::Display for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Snapshot(id) => id.fmt(f),
            Self::Volume(id) => id.fmt(f),
        }
    }
}

/// Replies to writes have milliseconds, which some Describe calls drop.
fn same_moment(a: Timestamp, b: Timestamp) -> bool {
    a == b || (a.as_second() == b.as_second() && (a.subsec_nanosecond() == 0 || b.subsec_nanosecond() == 0))
}
