//! What an orchestrator knows of a volume, in words that suit both Kubernetes and Nomad.

use jiff::Timestamp;

use crate::model::{InstanceId, VolumeId, Zone, driver_flag, restore, sets::Platform, shell_word};

#[derive(Clone, Debug, PartialEq)]
pub enum ClaimName {
    Kubernetes { namespace: String, name: String },
    Nomad { namespace: String, id: String },
}

impl ClaimName {
    /// The namespace, and the name or the id.
    pub(crate) fn parts(&self) -> (&str, &str) {
        let (Self::Kubernetes { namespace, name } | Self::Nomad { namespace, id: name }) = self;
        (namespace, name)
    }

    /// Returns the `zonal-csi move` command for this claim and `others` of its namespace, without `--to`.
    pub(crate) fn move_command(&self, others: &[&Self], driver: Option<&str>) -> String {
        let mut command = match self {
            Self::Kubernetes { .. } => "zonal-csi move".to_owned(),
            // Even the default namespace is named, because the operator's shell may have another one set.
            Self::Nomad { namespace, .. } => {
                format!("NOMAD_NAMESPACE={} zonal-csi move", shell_word(namespace))
            }
        };
        for claim in [&[self], others].concat() {
            command += &match claim {
                Self::Kubernetes { .. } => format!(" --pvc {}", shell_word(&claim.to_string())),
                Self::Nomad { id, .. } => format!(" --nomad-volume {}", shell_word(id)),
            };
        }
        command + &driver.map(driver_flag).unwrap_or_default()
    }

    /// Returns the command that finishes an unfinished restore of this claim.
    pub(crate) fn restore_command(&self, driver: &str) -> String {
        let platform =
            if matches!(self, Self::Nomad { .. }) { Platform::Nomad } else { Platform::Kubernetes };
        restore::command(platform, driver, self.parts().0, [self.parts().1]) + " --resume"
    }
}

impl std::fmt::Display for ClaimName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (namespace, name) = self.parts();
        write!(f, "{namespace}/{name}")
    }
}

/// A PersistentVolume, or a volume registered with Nomad.
#[derive(Clone, Debug, PartialEq)]
pub struct Registration {
    pub volume: VolumeId,
    /// `None` if it has never been claimed, or its claim has been deleted.
    pub claim: Option<ClaimName>,
    /// Its claim has been deleted, and no other claim can bind to it.
    pub is_released: bool,
}

/// A claim, and everything that decides whether its workloads can use its volume.
#[derive(Clone, Debug)]
pub struct Usage {
    pub claim: ClaimName,
    /// `None` while it is not bound.
    pub volume: Option<VolumeId>,
    pub workloads: Vec<Workload>,
    /// The nodes on which the volume's driver runs.
    pub nodes: Vec<Node>,
    pub transfers: Vec<Transfer>,
    pub resize: Option<Resize>,
    /// The orchestrator knows that no controller plugin is healthy.
    pub lacks_controller: bool,
}

/// A pod or an allocation that has not ended.
#[derive(Clone, Debug)]
pub struct Workload {
    pub name: String,
    /// `None` until it is placed.
    pub node: Option<String>,
    pub has_started: bool,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub name: String,
    /// The name or id that `kubectl` or `nomad` takes for it.
    pub id: String,
    pub instance: Option<InstanceId>,
    pub zone: Option<Zone>,
    pub is_ready: bool,
    pub is_cordoned: bool,
    /// How many of the driver's volumes the node has, not counting the claim's own.
    pub other_volumes: usize,
    /// How many of the driver's volumes can be attached to the node.
    pub limit: Option<usize>,
}

/// An attach or a detach that the orchestrator has requested and that has not finished.
#[derive(Clone, Debug)]
pub struct Transfer {
    pub node: String,
    pub is_detach: bool,
    pub since: Option<Timestamp>,
    pub error: Option<String>,
}

/// A size that has been asked for, and that the workload does not have yet.
#[derive(Clone, Debug)]
pub struct Resize {
    pub bytes: u64,
    pub error: Option<String>,
}

impl Node {
    pub fn is_full(&self) -> bool {
        self.limit.is_some_and(|limit| self.other_volumes >= limit)
    }

    pub fn takes_workloads(&self) -> bool {
        self.is_ready && !self.is_cordoned
    }
}

impl Usage {
    pub fn node_on(&self, instance: &InstanceId) -> Option<&Node> {
        self.nodes.iter().find(|node| node.instance.as_ref() == Some(instance))
    }

    pub fn waiting(&self) -> impl Iterator<Item = &Workload> {
        self.workloads.iter().filter(|workload| !workload.has_started)
    }
}
