//! What `explain` asks of either orchestrator about workloads and their claims.

use std::collections::BTreeSet;

use jiff::Timestamp;
use tokio::sync::OnceCell;

use super::usage::{ClaimName, Registration, Usage};
use crate::model::{
    Error, InstanceId, Result, VolumeId, Zone,
    growth::{Record, Records, Resource, Sample},
};

/// Reads a cluster for one run of a command, and may keep what it has read. Nothing here writes.
pub(crate) trait Inspector {
    async fn registrations(&self) -> Result<Vec<Registration>>;

    /// The zone of any node, from which the region can be taken.
    async fn any_zone(&self) -> Option<Zone>;

    /// Fails as `NotFound` if there is no such claim, and as `InvalidArgument` if its volume is not on EBS.
    async fn claim(&self, claim: &ClaimName) -> Result<ClaimFacts>;

    /// Why a claim that a workload asks for does not exist.
    async fn absence(&self, claim: &ClaimName) -> Absence;

    /// The workloads that ask for a claim.
    async fn users(&self, claim: &ClaimName) -> Result<Vec<WorkloadFacts>>;

    /// One pod, or all the allocations that one job should have.
    async fn workloads(&self, namespace: Option<&str>, name: &str) -> Result<Vec<WorkloadFacts>>;

    /// The workloads that ask for a claim, and that should be running but are not.
    async fn stuck(&self, namespace: Option<&str>) -> Result<Vec<WorkloadFacts>>;
}

#[derive(Clone, Debug)]
pub(crate) struct ClaimFacts {
    pub usage: Usage,
    pub driver: Option<String>,
    /// The other claims that stand for the same EBS volume.
    pub others: Vec<ClaimName>,
    pub holds: Vec<Hold>,
    /// The zones to which a Nomad volume confines its jobs. If this is empty, they may be placed anywhere.
    pub registered_zones: Option<Vec<Zone>>,
    /// The size that the orchestrator has on record.
    pub bytes: Option<u64>,
    pub space: Option<Space>,
    /// What the steward knows of its usage and its growth.
    pub record: Option<Record>,
    /// Its StorageClass, if that does not allow expansion.
    pub fixed_class: Option<String>,
    /// The controller's Deployment, if none of its pods is available.
    pub idle_controller: Option<IdleController>,
    pub is_steward_stopped: bool,
    /// The orchestrator has the record of an unfinished move of it.
    pub has_move_record: bool,
    /// That record is a restore's.
    pub is_being_restored: bool,
    /// The source of that move, on Kubernetes.
    pub source_of_move: Option<VolumeId>,
    /// The latest warning about a claim that has no volume yet.
    pub warning: Option<String>,
    /// The reads that failed, and without which the rest is still worth telling.
    pub unread: Vec<Error>,
}

/// The orchestrator's record that a volume is attached to a node.
#[derive(Clone, Debug)]
pub(crate) struct Hold {
    /// The name of the VolumeAttachment, or the id of the allocation.
    pub id: String,
    pub node: String,
    pub instance: Option<InstanceId>,
    pub since: Option<Timestamp>,
}

/// What is left of a mounted filesystem.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Space {
    /// The size that the volume had when this was measured, if that is known.
    pub device_gib: Option<u32>,
    pub free_bytes: u64,
    pub is_all_but_full: bool,
    pub is_out_of_bytes: bool,
    pub is_out_of_inodes: bool,
}

impl From<Sample> for Space {
    fn from(sample: Sample) -> Self {
        let [is_out_of_bytes, is_out_of_inodes] =
            [Resource::Bytes, Resource::Inodes].map(|it| sample.lacks(it));
        let device_gib = Some(sample.device_gib()).filter(|gib| *gib > 0);
        Self {
            device_gib,
            free_bytes: sample.free_bytes,
            is_all_but_full: sample.is_all_but_full(),
            is_out_of_bytes,
            is_out_of_inodes,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct IdleController {
    pub namespace: String,
    pub name: String,
    pub is_scaled_to_zero: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Absence {
    Unknown,
    /// A move or a restore has deleted or deregistered it, and has yet to make it again.
    Moving {
        driver: String,
        is_restore: bool,
    },
    /// The steward has seen it registered, and keeps a record at this path.
    Deregistered {
        volume: String,
        record: String,
    },
}

/// A pod, or an allocation that a job has or should have.
#[derive(Clone, Debug)]
pub(crate) struct WorkloadFacts {
    pub owner: Owner,
    /// Such as `pod db-0`.
    pub name: String,
    pub claims: Vec<ClaimName>,
    pub node: Option<String>,
    pub phase: Phase,
    /// What the orchestrator says about why it is not running.
    pub said: Option<String>,
    /// The errors of its latest attempt to attach and mount its EBS volumes.
    pub volume_errors: Vec<VolumeError>,
    /// Whether the end of a failed container's log says that a disk is full.
    pub has_logged_no_space: bool,
    /// Unless it has a node: the zones that have a node which it may run on.
    pub zones: Option<BTreeSet<Zone>>,
    pub unread: Vec<Error>,
}

/// What `kubectl` or `nomad` knows a workload by.
#[derive(Clone, Debug)]
pub(crate) enum Owner {
    Pod { namespace: String, name: String },
    Job { namespace: String, id: String, allocation: Option<String>, wants_volumes_on_demand: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Running,
    Unplaced(Obstacle),
    /// It has a node, but its volumes are not mounted yet.
    Mounting,
    /// Its volumes were mounted, and it is not running all the same.
    Failing,
    /// Its node has stopped reporting, or is gone.
    Lost,
    /// It should have gone by now.
    Terminating,
    /// It has finished, or was told to stop.
    Ended,
}

/// What the scheduler gives as its reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Obstacle {
    /// A volume's zone, for some of the nodes.
    Zone,
    /// Something else about a volume.
    Volume,
    Other,
}

#[derive(Clone, Debug)]
pub(crate) struct VolumeError {
    pub is_mount: bool,
    pub message: String,
}

impl From<Usage> for ClaimFacts {
    fn from(usage: Usage) -> Self {
        Self {
            usage,
            driver: None,
            others: Vec::new(),
            holds: Vec::new(),
            registered_zones: None,
            bytes: None,
            space: None,
            record: None,
            fixed_class: None,
            idle_controller: None,
            is_steward_stopped: false,
            has_move_record: false,
            is_being_restored: false,
            source_of_move: None,
            warning: None,
            unread: Vec::new(),
        }
    }
}

impl ClaimFacts {
    /// Returns what a read has found, or else notes its failure.
    pub(super) fn unless_unread<T: Default>(&mut self, read: Result<T>) -> T {
        read.unwrap_or_else(|error| {
            self.unread.push(error);
            T::default()
        })
    }

    /// Only advice depends on the steward's records, and many operators may not read them.
    pub(super) fn add_record(&mut self, records: Result<&Records>) {
        self.record = records.ok().zip(self.usage.volume.as_ref()).and_then(|(all, id)| all.get(id)).cloned();
        // A filesystem stays full while nothing has it mounted.
        let still_holds = |record: &&Record| {
            record.is_current(Timestamp::now())
                || (self.holds.is_empty() && record.sample.is_some_and(|it| it.is_all_but_full()))
        };
        let writable = self.record.as_ref().filter(|record| !record.is_read_only);
        self.space = writable.filter(still_holds).and_then(|record| record.sample).map(Space::from);
    }

    pub(crate) fn is_full(&self) -> bool {
        self.space.is_some_and(|space| {
            space.is_out_of_bytes
                || space.is_out_of_inodes
                || (space.is_all_but_full && self.holds.is_empty())
        })
    }

    pub(super) fn other_claims(&self, registrations: &[Registration]) -> Vec<ClaimName> {
        let same = registrations.iter().filter(|it| Some(&it.volume) == self.usage.volume.as_ref());
        same.filter_map(|it| it.claim.clone()).filter(|claim| *claim != self.usage.claim).collect()
    }
}

impl WorkloadFacts {
    pub fn is_stuck(&self) -> bool {
        !matches!(self.phase, Phase::Running | Phase::Ended)
    }
}

/// The outcome of a read that is made at most once.
pub(super) type Once<T> = OnceCell<Result<T>>;

pub(super) async fn once<T>(cell: &Once<T>, read: impl Future<Output = Result<T>>) -> Result<&T> {
    cell.get_or_init(|| read).await.as_ref().map_err(Clone::clone)
}
