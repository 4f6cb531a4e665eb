//! `zonal-csi sandbox state|fault|clear|…`: commands to a sandbox that is running.

use std::{io::Write, path::Path, time::Duration};

use clap::{Args, Subcommand, ValueEnum};

use crate::sandbox::{Addressed, Command, Fault, HazardCommand, InstanceState, Order, Outage, REGION};

#[derive(Subcommand, Debug)]
pub enum Control {
    /// Print the current state as JSON, with no read lag: volumes, snapshots, instances, faults, hazards and
    /// counts of calls
    State(Place),
    /// Switch a fault on
    Fault {
        #[command(subcommand)]
        kind: FaultKind,
        /// Only for calls with this value: an id, a device name, a zone; may be repeated
        #[arg(long, global = true, value_name = "VALUE")]
        on: Vec<String>,
        /// Only this many times [default: until cleared]
        #[arg(long, global = true, value_name = "N")]
        times: Option<u32>,
        #[command(flatten)]
        place: Place,
    },
    /// Switch on something that EC2 does only rarely
    Hazard {
        #[command(subcommand)]
        kind: HazardKind,
        #[command(flatten)]
        place: Place,
    },
    /// Switch every fault and hazard off in both regions, and let the attaches and detaches that were stuck finish
    Clear,
    /// Change an instance's state at once
    Instance {
        change: InstanceChange,
        id: String,
        #[command(flatten)]
        place: Place,
    },
    /// Change the status that DescribeVolumeStatus gives for a volume
    Volume {
        change: VolumeChange,
        id: String,
        #[command(flatten)]
        place: Place,
    },
    /// Forget every client token
    ExpireTokens(Place),
}

#[derive(Args, Debug)]
pub struct Place {
    /// The region, us-east-1 or us-west-2; an id or a zone is found in either
    #[arg(long, global = true, default_value = REGION)]
    region: String,
}

#[derive(Subcommand, Debug)]
pub enum FaultKind {
    /// An EC2 action, or a pattern such as 'Describe*', fails with an error code
    Error {
        action: String,
        code: String,
        /// Fail after taking effect
        #[arg(long)]
        after: bool,
    },
    /// An action takes effect and its connection breaks
    LostReply { action: String },
    /// An action has no effect and gets no reply
    Hang { action: String },
    /// An action takes longer to arrive
    Delay {
        action: String,
        #[arg(value_parser = humantime::parse_duration)]
        duration: Duration,
    },
    /// A Describe action sees the region as it was some time ago
    Stale {
        action: String,
        #[arg(value_parser = humantime::parse_duration)]
        age: Duration,
    },
    /// A Describe action returns an empty page with a NextToken
    EmptyPage { action: String },
    /// The volume, snapshot or modification that an action starts ends in failure
    EndsInFailure { action: String },
    /// Attachments stay `attaching`
    StuckAttaching,
    /// Device names are refused as already in use
    DeviceInUse,
    /// Attachments stay `detaching` unless forced
    StuckDetaching,
    /// Attachments stay `busy` unless forced
    Busy,
    /// A zone has no capacity for new volumes
    NoCapacity { zone: String },
    /// A zone does not offer a volume type
    TypeNotOffered { zone: String, volume_type: String },
    /// Volumes encrypted with a KMS key are accepted, then vanish, and copies of snapshots end in `error`
    BrokenKey { key: String },
}

#[derive(Subcommand, Debug)]
pub enum HazardKind {
    /// Draw the --read-lag for each row of a reply, and not once for the reply
    RowLag,
    /// Reads show one volume, snapshot or instance as it was some time ago
    StaleRow {
        id: String,
        #[arg(value_parser = humantime::parse_duration)]
        age: Duration,
    },
    /// Writes do not know a volume or snapshot for this long after it is made
    NewIds {
        #[arg(value_parser = humantime::parse_duration)]
        duration: Duration,
    },
    /// The next write of an action loses its connection at once, and takes effect this much later
    LateWrite {
        action: String,
        #[arg(value_parser = humantime::parse_duration)]
        duration: Duration,
    },
    /// Reads that filter by tag take this much longer
    SlowSearches {
        #[arg(value_parser = humantime::parse_duration)]
        duration: Duration,
    },
    /// Writes to a zone fail, and DescribeInstances works only for the ids of other zones
    ZoneOutage { zone: String },
    /// Every call about a zone, its volumes or its instances fails, and its pending snapshots stay pending
    ZoneLost {
        zone: String,
        /// Never answer, instead of failing
        #[arg(long)]
        hang: bool,
    },
    /// Every call to the region fails
    RegionLost {
        /// Never answer, instead of failing
        #[arg(long)]
        hang: bool,
    },
    /// Restores under a KMS key are accepted, then vanish
    NoReEncrypt { key: String },
    /// A snapshot cannot be locked while it is pending
    PendingLock,
    /// An instance becomes a Spot instance, and is interrupted by hibernating it
    SpotHibernation { id: String },
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum InstanceChange {
    Start,
    Stop,
    Hibernate,
    Terminate,
    /// Stay `stopping` until told otherwise
    BeginStop,
    /// Stay `shutting-down` until told otherwise
    BeginTerminate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum VolumeChange {
    Impair,
    Repair,
}

impl FaultKind {
    fn fault(self) -> Fault {
        match self {
            Self::Error { action, code, after: false } => Fault::error(&action, &code),
            Self::Error { action, code, after: true } => Fault::error_after(&action, &code),
            Self::LostReply { action } => Fault::lost_reply(&action),
            Self::Hang { action } => Fault::hang(&action),
            Self::Delay { action, duration } => Fault::delay(&action, duration),
            Self::Stale { action, age } => Fault::stale(&action, age),
            Self::EmptyPage { action } => Fault::empty_page(&action),
            Self::EndsInFailure { action } => Fault::ends_in_failure(&action),
            Self::StuckAttaching => Fault::stuck_attaching(),
            Self::DeviceInUse => Fault::device_in_use(),
            Self::StuckDetaching => Fault::stuck_detaching(),
            Self::Busy => Fault::busy(),
            Self::NoCapacity { zone } => Fault::no_capacity(&zone),
            Self::TypeNotOffered { zone, volume_type } => Fault::type_not_offered(&zone, &volume_type),
            Self::BrokenKey { key } => Fault::broken_key(&key),
        }
    }
}

impl HazardKind {
    fn command(self) -> HazardCommand {
        let outage = |hang| if hang { Outage::Hangs } else { Outage::Fails };
        match self {
            Self::RowLag => HazardCommand::RowLag,
            Self::StaleRow { id, age } => HazardCommand::StaleRow { id, age },
            Self::NewIds { duration } => HazardCommand::NewIdsUnknownFor(duration),
            Self::LateWrite { action, duration } => HazardCommand::DelayWrite { action, by: duration },
            Self::SlowSearches { duration } => HazardCommand::SearchTime(duration),
            Self::ZoneOutage { zone } => HazardCommand::ZoneDown(zone),
            Self::ZoneLost { zone, hang } => HazardCommand::ZoneLost(zone, outage(hang)),
            Self::RegionLost { hang } => HazardCommand::RegionLost(outage(hang)),
            Self::NoReEncrypt { key } => HazardCommand::KeyWithoutReEncrypt(key),
            Self::PendingLock => HazardCommand::RefuseLocksWhilePending,
            Self::SpotHibernation { id } => HazardCommand::HibernateSpot(id),
        }
    }
}

impl InstanceChange {
    fn state(self) -> InstanceState {
        match self {
            Self::Start => InstanceState::Running,
            Self::Stop => InstanceState::Stopped,
            Self::Hibernate => InstanceState::Hibernated,
            Self::Terminate => InstanceState::Terminated,
            Self::BeginStop => InstanceState::Stopping,
            Self::BeginTerminate => InstanceState::ShuttingDown,
        }
    }
}

impl Control {
    fn addressed(self) -> Addressed {
        let (Place { region }, command) = match self {
            Self::State(place) => (place, Command::State),
            Self::Fault { kind, on, times, place } => {
                let fault = on.iter().fold(Fault { times, ..kind.fault() }, |fault, value| fault.on(value));
                (place, Command::Inject(fault))
            }
            Self::Hazard { kind, place } => {
                return Addressed { region: place.region, order: Order::Hazard(kind.command()) };
            }
            Self::Clear => (Place { region: REGION.into() }, Command::Clear),
            Self::Instance { change, id, place } => {
                (place, Command::SetInstanceState { id, state: change.state() })
            }
            Self::Volume { change, id, place } => {
                (place, Command::SetImpaired { id, impaired: change == VolumeChange::Impair })
            }
            Self::ExpireTokens(place) => (place, Command::ExpireTokens),
        };
        Addressed { region, order: Order::Other(command) }
    }

    pub async fn run(self, dir: &Path) -> anyhow::Result<()> {
        let answer = self.addressed().send(dir).await?;
        if !answer.is_null() {
            writeln!(std::io::stdout(), "{answer:#}")?;
        }
        Ok(())
    }
}
