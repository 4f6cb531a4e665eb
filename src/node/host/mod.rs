//! Finds out which instance this is and how many volumes it can attach, from flags and then from
//! the metadata sources.

mod limit;

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Once,
    time::Duration,
};

use limit::Occupied;
pub(crate) use limit::Slots;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Naming;
use crate::{
    ec2::metadata::{Instance, Metadata},
    model::{Error, InstanceId, Location, Outpost, Result, Zone, quoted},
    orchestrator::kubernetes::own_node::OwnNode,
};

pub enum Source {
    Imds(Metadata),
    Kubernetes(OwnNode),
}

#[derive(Clone, Copy, Debug)]
pub enum Limit {
    /// Exactly this limit. 0 means no limit.
    Fixed(usize),
    /// The instance type's slots, less this many for volumes that are not the driver's.
    Reserve(usize),
    Detect,
}

/// What is known about the instance. Each field comes from the first source that has it.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    instance_id: Option<InstanceId>,
    zone: Option<Zone>,
    instance_type: Option<String>,
    outpost: Option<Outpost>,
    occupied: Option<Occupied>,
}

impl Facts {
    pub fn new(instance_id: Option<InstanceId>, zone: Option<Zone>, instance_type: Option<String>) -> Self {
        Self { instance_id, zone, instance_type, ..Self::default() }
    }

    fn or(self, other: Self) -> Self {
        Self {
            instance_id: self.instance_id.or(other.instance_id),
            zone: self.zone.or(other.zone),
            instance_type: self.instance_type.or(other.instance_type),
            outpost: self.outpost.or(other.outpost),
            occupied: self.occupied.or(other.occupied),
        }
    }

    fn name_the_instance(&self) -> bool {
        self.instance_id.is_some() && self.zone.is_some() && self.instance_type.is_some()
    }
}

impl From<Instance> for Facts {
    fn from(Instance { identity, outpost, network_interfaces, volumes_at_start }: Instance) -> Self {
        let others = volumes_at_start.iter().filter(|name| !limit::is_csi_device_name(name)).count();
        Self {
            outpost,
            occupied: Some(Occupied { network_interfaces, volumes: 1 + others }),
            ..Self::new(Some(identity.instance_id), Some(identity.zone), Some(identity.instance_type))
        }
    }
}

/// What NodeGetInfo returns.
pub struct Info {
    pub instance_id: InstanceId,
    pub location: Location,
    pub attachment_limit: usize,
}

pub struct Host {
    flags: Facts,
    sources: Vec<Source>,
    limit: Limit,
    device_root: PathBuf,
    /// The last known facts. They are used while a source does not respond, so that the limit stays the same.
    last: Mutex<Facts>,
    streak: Mutex<Streak>,
    guess_warning: Once,
}

/// The queries in a row that have had the same failures.
#[derive(Default)]
struct Streak {
    failures: Vec<String>,
    length: u32,
    paused_until: Option<Instant>,
}

/// A kubelet may ask every 10 s. After this many failures in a row, the sources are left alone for a while.
const FAILURES_BEFORE_A_PAUSE: u32 = 3;
const PAUSE: Duration = Duration::from_mins(5);

impl Host {
    pub fn new(flags: Facts, sources: Vec<Source>, limit: Limit, device_root: PathBuf) -> Self {
        let (last, streak) = (Mutex::new(flags.clone()), Mutex::default());
        Self { flags, sources, limit, device_root, last, streak, guess_warning: Once::new() }
    }

    /// Queries the sources again, because network interfaces may have been added or removed.
    pub async fn info(&self) -> Result<Info> {
        let (facts, failures) = self.learn().await;
        let (Some(instance_id), Some(zone)) = (facts.instance_id.clone(), facts.zone.clone()) else {
            let asked = if failures.is_empty() {
                "no metadata source gave its id and zone".into()
            } else {
                failures.join("; ")
            };
            return Err(Error::unavailable(format!(
                "cannot tell which instance this is ({asked}); pass --node-id, --zone and --instance-type, \
                 or set CSI_NODE_NAME"
            )));
        };
        let attachment_limit = self.attachment_limit(&facts);
        Ok(Info {
            instance_id,
            location: Location { zone, zone_id: None, outpost: facts.outpost },
            attachment_limit,
        })
    }

    /// Whether the instance's id came from a flag or from instance metadata, and not from the Node.
    pub(crate) fn has_id_first_hand(&self) -> bool {
        self.flags.instance_id.is_some() || self.last.lock().occupied.is_some()
    }

    /// Devices are found by serial number unless the instance is known to be Xen. That is the safe default:
    /// on the wrong kind of instance it finds no device, and never the wrong one.
    pub async fn naming(&self) -> Naming {
        if runs_on_xen(&self.device_root) {
            return Naming::DevicePath;
        }
        let known = self.last.lock().instance_type.clone();
        let instance_type = if known.is_some() { known } else { self.learn().await.0.instance_type };
        match instance_type.as_deref().and_then(Slots::of) {
            Some(Slots::Xen) => Naming::DevicePath,
            _ => Naming::Serial,
        }
    }

    pub fn instance_id(&self) -> Option<InstanceId> {
        self.last.lock().instance_id.clone()
    }

    pub fn reports_a_limit(&self) -> bool {
        !matches!(self.limit, Limit::Fixed(0))
    }

    async fn learn(&self) -> (Facts, Vec<String>) {
        let known = self.last.lock().clone();
        if known.name_the_instance()
            && self.streak.lock().paused_until.is_some_and(|end| Instant::now() < end)
        {
            return (known, Vec::new());
        }
        let (mut facts, mut failures, mut informant) = (self.flags.clone(), Vec::new(), None);
        for source in &self.sources {
            // Flags can identify the instance, but only IMDS knows its network interfaces, disks and Outpost.
            if facts.name_the_instance() && (informant.is_some() || matches!(source, Source::Kubernetes(_))) {
                continue;
            }
            match source.ask().await {
                Ok(answer) => {
                    tracing::debug!(source = source.name(), ?answer, "learned about this instance");
                    (facts, informant) = (facts.or(answer), informant.or(Some(source.name())));
                }
                Err(error) => failures.push((source.name(), error)),
            }
        }
        let messages: Vec<_> = failures.iter().map(|(_, error)| error.message.clone()).collect();
        if self.streak.lock().extend(&messages) {
            for (source, error) in failures {
                tracing::warn!(source, %error, "no metadata from this source");
            }
            if let Some(source) = informant.or(self.flags.instance_id.as_ref().map(|_| "flags")) {
                tracing::info!(source, "learned which instance this is");
            }
        }
        let mut last = self.last.lock();
        *last = facts.or(last.clone());
        (last.clone(), messages)
    }

    fn attachment_limit(&self, facts: &Facts) -> usize {
        let detected =
            facts.occupied.unwrap_or_else(|| Occupied { network_interfaces: self.ena_devices(), volumes: 1 });
        let occupied = match self.limit {
            Limit::Fixed(limit) => return limit,
            Limit::Reserve(volumes) => Occupied { volumes, ..detected },
            Limit::Detect => detected,
        };
        let instance_type = facts.instance_type.as_deref().unwrap_or_default();
        let known = Slots::of(instance_type).or_else(|| runs_on_xen(&self.device_root).then_some(Slots::Xen));
        let slots = known.unwrap_or_else(|| {
            let instance_type = quoted(instance_type);
            self.guess_warning.call_once(|| {
                tracing::warn!(
                    %instance_type,
                    "unknown instance type, so the attachment limit is a guess; set --volume-attach-limit"
                );
            });
            Slots::UNKNOWN
        });
        slots.left(occupied)
    }

    /// Counts the network interfaces by their PCI devices, which a container sees in any network namespace.
    fn ena_devices(&self) -> usize {
        let entries = fs::read_dir(self.device_root.join("sys/bus/pci/drivers/ena")).into_iter().flatten();
        entries.flatten().filter(|entry| entry.file_name().to_string_lossy().contains(':')).count()
    }
}

impl Streak {
    /// Returns whether these failures, or their absence, are news.
    fn extend(&mut self, failures: &[String]) -> bool {
        if self.failures != failures {
            *self = Self { failures: failures.to_vec(), ..Self::default() };
        }
        self.length = self.length.saturating_add(1);
        let is_hopeless = !failures.is_empty() && self.length >= FAILURES_BEFORE_A_PAUSE;
        self.paused_until = is_hopeless.then(|| Instant::now() + PAUSE);
        self.length == 1
    }
}

impl Source {
    fn name(&self) -> &'static str {
        match self {
            Self::Imds(_) => "imds",
            Self::Kubernetes(_) => "kubernetes",
        }
    }

    async fn ask(&self) -> Result<Facts> {
        match self {
            Self::Imds(metadata) => metadata.instance().await.map(Facts::from),
            Self::Kubernetes(node) => match node.describe().await? {
                node if node.is_hyperpod => Err(Error::invalid("SageMaker HyperPod nodes are not supported")),
                node => Ok(Facts::new(node.instance_id, node.zone, node.instance_type)),
            },
        }
    }
}

/// The kernel knows this for the types that the table lacks, and when no metadata source answers.
pub(crate) fn runs_on_xen(device_root: &Path) -> bool {
    fs::read_to_string(device_root.join("sys/hypervisor/type")).is_ok_and(|name| name.trim() == "xen")
}
