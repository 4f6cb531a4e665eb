//! How a region behaves: its zones, speed, limits and unreliability.

use std::time::{Duration, SystemTime};

use super::iam::Policy;

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Start from a preset and change fields; `Region::configure` changes them later.
#[derive(Clone, Debug)]
pub struct Model {
    pub zones: Vec<Zone>,
    /// An instance of a type that is not listed behaves as an `m5.large`.
    pub instance_types: Vec<InstanceType>,
    pub timing: Timing,
    pub rate_limits: Option<RateLimits>,
    /// Each read sees the region as it was at a random moment up to this long ago.
    pub read_lag: Duration,
    pub chaos: Chaos,
    pub rules: Rules,
    pub quotas: Quotas,
    /// The caller's IAM policy. Without one, everything is allowed.
    pub policy: Option<Policy>,
    /// The time on EC2's clock when the region is created. The default is the machine's current time.
    pub epoch: Option<SystemTime>,
}

impl Model {
    /// Replies show `creating` or `attaching`, and the next read shows the change complete.
    pub fn instant() -> Self {
        Self {
            zones: [("us-east-1a", "use1-az1"), ("us-east-1b", "use1-az2"), ("us-east-1c", "use1-az3")]
                .map(|(name, id)| Zone { name: name.into(), id: id.into(), local: false })
                .into(),
            instance_types: vec![
                InstanceType::shared("m5.large", 27),
                InstanceType::shared("m5d.large", 26),
                InstanceType { dedicated: true, ..InstanceType::shared("m7i.large", 32) },
                InstanceType { dedicated: true, ..InstanceType::shared("m7i.48xlarge", 128) },
                InstanceType { dedicated: true, nitro: false, ..InstanceType::shared("m4.large", 40) },
            ],
            timing: Timing::default(),
            rate_limits: None,
            read_lag: Duration::ZERO,
            chaos: Chaos::default(),
            rules: Rules::default(),
            quotas: Quotas::default(),
            policy: None,
            epoch: None,
        }
    }

    /// Every change goes through its intermediate states, and takes a few tenths of a second.
    pub fn quick() -> Self {
        let step = Delay::Uniform(ms(100), ms(300));
        let timing = Timing {
            create: step,
            attach: step,
            detach: step,
            delete: step,
            modify: step,
            optimize: step,
            snapshot: step,
            initialize: step,
            failover: step,
            ..Timing::default()
        };
        Self { timing, ..Self::instant() }
    }

    /// AWS's default rate limits, and the durations that its users report.
    pub fn aws() -> Self {
        let seconds = |low: u64, high: u64| Delay::Uniform(ms(low * 1000), ms(high * 1000));
        let timing = Timing {
            read: Delay::Fixed(ms(50)),
            write: Delay::Fixed(ms(150)),
            create: Delay::LogNormal { median: ms(1500), p99: ms(4000) },
            attach: seconds(1, 4),
            detach: seconds(1, 4),
            delete: seconds(1, 4),
            modify: seconds(1, 4),
            optimize: seconds(60, 300),
            snapshot: seconds(5, 30),
            initialize: seconds(10, 60),
            failover: seconds(1, 4),
        };
        let rules = Rules { snapshot_interval: ms(15_000), ..Rules::default() };
        Self { timing, rules, rate_limits: Some(RateLimits::PER_ACTION), ..Self::instant() }
    }

    pub fn zone(&self, name: &str) -> Option<&Zone> {
        self.zones.iter().find(|zone| zone.name == name)
    }

    pub(super) fn zone_id(&self, name: &str) -> Option<&str> {
        self.zone(name).map(|zone| zone.id.as_str())
    }

    pub(super) fn instance_type(&self, name: &str) -> InstanceType {
        let listed = self.instance_types.iter().find(|listed| listed.name == name);
        listed.cloned().unwrap_or_else(|| InstanceType::shared(name, 27))
    }
}

#[derive(Clone, Debug)]
pub struct Zone {
    pub name: String,
    pub id: String,
    /// A Local Zone, which offers fewer volume types.
    pub local: bool,
}

#[derive(Clone, Debug)]
pub struct InstanceType {
    pub name: String,
    /// As DescribeInstanceTypes reports it: the root volume counts, the first network interface does not.
    pub max_attachments: u32,
    /// Whether the limit is for volumes alone. If not, network interfaces count against it too.
    pub dedicated: bool,
    pub nitro: bool,
    pub ebs_cards: u32,
}

impl InstanceType {
    pub fn shared(name: &str, max_attachments: u32) -> Self {
        Self { name: name.into(), max_attachments, dedicated: false, nitro: true, ebs_cards: 1 }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub enum Delay {
    #[default]
    None,
    Fixed(Duration),
    Uniform(Duration, Duration),
    LogNormal {
        median: Duration,
        p99: Duration,
    },
}

impl Delay {
    pub(super) fn draw(self, rng: &mut fastrand::Rng) -> Duration {
        match self {
            Self::None => Duration::ZERO,
            Self::Fixed(delay) => delay,
            Self::Uniform(low, high) => low + high.saturating_sub(low).mul_f64(rng.f64()),
            Self::LogNormal { median, p99 } => {
                const NORMAL_P99: f64 = 2.326;
                // The Box-Muller transform gives a normally distributed value.
                let normal =
                    (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos();
                let factor = p99.div_duration_f64(median).powf(normal / NORMAL_P99);
                Duration::try_from_secs_f64(median.as_secs_f64() * factor).unwrap_or(median)
            }
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Timing {
    /// The round trip of a Describe call. The region answers halfway through it.
    pub read: Delay,
    /// The round trip of any other call.
    pub write: Delay,
    pub create: Delay,
    pub attach: Delay,
    pub detach: Delay,
    pub delete: Delay,
    /// From `modifying` to `optimizing`, when a new size becomes usable.
    pub modify: Delay,
    /// From `optimizing` to `completed`, for up to 8.5 GiB of data. More takes longer in proportion.
    pub optimize: Delay,
    pub snapshot: Delay,
    /// How long a restored or cloned volume is `initializing` once it is available.
    pub initialize: Delay,
    pub failover: Delay,
}

#[derive(Clone, Copy, Debug)]
pub struct RateLimits {
    /// Whether all the actions of a category share one token bucket.
    pub shared: bool,
    /// Multiplies the size and refill rate of AWS's default buckets.
    pub scale: f64,
}

impl RateLimits {
    pub const PER_ACTION: Self = Self { shared: false, scale: 1.0 };
    pub const SHARED: Self = Self { shared: true, scale: 1.0 };
}

/// The probability, from 0 to 1, of each random failure of a call.
#[derive(Clone, Copy, Debug, Default)]
pub struct Chaos {
    pub throttle: f64,
    /// A 5xx, with no effect.
    pub error_before: f64,
    /// A 5xx, although the call took effect.
    pub error_after: f64,
    pub lost_reply: f64,
    /// A page that is short or empty and has a `NextToken`.
    pub short_page: f64,
}

/// Behaviour that differs between AWS accounts, or on which descriptions of EC2 disagree.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub other_zone_token: OtherZoneToken,
    /// Once a quota is reached, CreateVolume fails even for a client token that already has a volume.
    pub quota_before_replay: bool,
    pub modify: ModifyRule,
    /// The minimum time between two snapshots of a volume.
    pub snapshot_interval: Duration,
    /// How long the Describe actions show a volume as `deleted` before they no longer find it.
    pub deleted_stay_listed: Duration,
    /// The Describe actions round attach times down to the second, although AttachVolume does not.
    pub whole_second_attach_times: bool,
    /// An attach to a full instance hangs in `attaching` instead of being refused.
    pub full_instance_hangs: bool,
    pub encrypt_by_default: bool,
    /// New encrypted volumes of up to 4 GiB read as noise. Their files are then not sparse.
    pub encrypted_noise: bool,
}

/// What CreateVolume does when a client token is used again with a different zone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OtherZoneToken {
    #[default]
    Replay,
    Mismatch,
    SecondVolume,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ModifyRule {
    #[default]
    FourPerDay,
    SixHourCooldown,
    Unlimited,
}

/// Limits of the account. `None` is unlimited.
#[derive(Clone, Debug)]
pub struct Quotas {
    pub storage_gib: Option<u64>,
    /// The sum of the IOPS provisioned on `io` volumes.
    pub provisioned_iops: Option<u64>,
    pub snapshots: Option<usize>,
    /// How many pairs of snapshot and zone may have fast snapshot restore enabled.
    pub fast_restores: usize,
    /// How many clones may be initializing at once.
    pub copies: usize,
}

impl Default for Quotas {
    fn default() -> Self {
        Self { storage_gib: None, provisioned_iops: None, snapshots: None, fast_restores: 5, copies: 5 }
    }
}
