//! The resources in a region. Tests read the current state from these types, and `state.json` stores them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// Milliseconds since 1970, by the region's clock.
pub type Millis = u64;
pub type Tags = BTreeMap<String, String>;

macro_rules! states {
    ($name:ident { $($variant:ident = $text:literal),+ }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum $name {
            $(#[serde(rename = $text)] $variant),+
        }

        impl $name {
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text),+
                }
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
    Error = "error"
});
states!(AttachmentState { Attaching = "attaching", Attached = "attached", Detaching = "detaching", Busy = "busy" });
states!(SnapshotState { Pending = "pending", Completed = "completed", Error = "error", Deleted = "deleted" });
states!(ModificationState {
    Modifying = "modifying",
    Optimizing = "optimizing",
    Completed = "completed",
    Failed = "failed"
});
states!(InstanceState {
    Pending = "pending",
    Running = "running",
    Stopping = "stopping",
    Stopped = "stopped",
    Hibernated = "hibernated",
    ShuttingDown = "shutting-down",
    Terminated = "terminated"
});

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Volume {
    pub id: String,
    pub state: VolumeState,
    pub zone: String,
    pub standby_zone: Option<String>,
    pub failing_over: bool,
    pub outpost_arn: Option<String>,
    #[serde(flatten)]
    pub settings: Settings,
    /// The key's ARN, if the volume is encrypted.
    pub kms_key: Option<String>,
    pub snapshot_id: Option<String>,
    pub source_volume_id: Option<String>,
    pub initialization_rate: Option<u32>,
    pub fast_restored: bool,
    pub initializing: bool,
    pub impaired: bool,
    pub created_at: Millis,
    /// When the Describe actions stop showing it.
    pub unlisted_at: Option<Millis>,
    pub tags: Tags,
    pub attachments: Vec<Attachment>,
    /// The last few modifications, oldest first.
    pub modifications: Vec<Modification>,
}

impl Volume {
    /// Whether it exists and is not being deleted.
    pub fn is_live(&self) -> bool {
        !matches!(self.state, VolumeState::Deleting | VolumeState::Deleted)
    }

    pub fn attachment(&self, instance_id: &str) -> Option<&Attachment> {
        self.attachments.iter().find(|attachment| attachment.instance_id == instance_id)
    }

    pub fn tag(&self, key: &str) -> Option<&str> {
        self.tags.get(key).map(String::as_str)
    }

    pub(super) fn is_usable(&self) -> bool {
        matches!(self.state, VolumeState::Available | VolumeState::InUse)
    }
}

/// What ModifyVolume can change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    pub size_gib: u32,
    pub volume_type: String,
    pub iops: Option<u32>,
    pub throughput: Option<u32>,
    pub multi_attach: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attachment {
    pub instance_id: String,
    pub device: String,
    pub state: AttachmentState,
    pub attached_at: Millis,
    pub card: u32,
    /// Whether the instance has the disk, and so may be writing to it.
    pub plugged: bool,
    pub forced: bool,
    /// Whether a fault keeps it in its state until the faults are cleared.
    pub stuck: bool,
    /// Identifies the current attach or detach, so that an event scheduled for an earlier one is ignored.
    pub(super) step: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Modification {
    pub state: ModificationState,
    pub original: Settings,
    pub target: Settings,
    pub started_at: Millis,
    pub ended_at: Option<Millis>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    pub id: String,
    pub state: SnapshotState,
    pub volume_id: String,
    pub size_gib: u32,
    pub owner: String,
    pub description: String,
    pub kms_key: Option<String>,
    pub outpost_arn: Option<String>,
    pub started_at: Millis,
    pub tags: Tags,
    pub fast_restore_zones: BTreeSet<String>,
    pub lock: Option<Lock>,
    /// Whether it was deleted while pending. It is then removed as soon as it is no longer pending.
    pub doomed: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lock {
    /// `governance` or `compliance`.
    pub mode: String,
    pub cool_off_ends_at: Option<Millis>,
    pub expires_at: Millis,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Instance {
    pub id: String,
    /// Counts from 1 in the order of creation, across both regions, and names the instance's device root.
    pub node: usize,
    pub state: InstanceState,
    pub zone: String,
    pub instance_type: String,
    pub outpost_arn: Option<String>,
    /// How many volumes it can attach besides its root volume. `None` means the limit of its type.
    pub slots: Option<u32>,
    pub network_interfaces: u32,
    /// The root volume appears only in the instance's block device mappings and in CreateSnapshots.
    pub root_volume_id: String,
    pub volume_ids: BTreeSet<String>,
    /// The device names that instance metadata reports: those in use at the last start.
    pub devices_at_start: Vec<String>,
    pub unlisted_at: Option<Millis>,
    pub tags: Tags,
}

impl InstanceState {
    /// Whether the machine may be running, and so may be writing to its volumes.
    pub fn is_powered(self) -> bool {
        matches!(self, Self::Pending | Self::Running | Self::Stopping | Self::ShuttingDown)
    }
}
