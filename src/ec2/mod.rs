//! The only code that knows the AWS SDK.
//!
//! EC2 checks a write against its current state, and a failed write gives a [`Failure`] that says whether it
//! may have taken effect. A read may be out of date, and even older than the previous read, so each gives a
//! [`Reading`] that knows how old it may be.

mod actions;
mod call;
mod client;
mod clock;
mod config;
mod convert;
mod credential_chain;
mod credentials;
mod denial;
mod describe;
mod evidence;
mod failure;
mod listing;
pub mod metadata;
mod pacer;
mod permissions;
mod policy;
mod poll;
mod probes;
mod reads;
mod refusal;
mod settings;
mod snapshots;
pub(crate) mod timing;
mod trust;
mod unsent;
mod volumes;
mod watcher;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

pub(crate) use actions::{Action, Feature, KEY_PERMISSIONS};
use aws_config::{Region, SdkConfig};
pub use config::load_config;
pub(crate) use evidence::Evidence;
pub(crate) use failure::is_denied_by_policy;
pub use failure::{Class, Failure};
use jiff::Timestamp;
use parking_lot::Mutex;
pub use permissions::{Permission, Subjects};
pub(crate) use policy::Policy;
pub use poll::Poll;
pub(crate) use probes::Described;
pub use reads::Reading;
pub(crate) use refusal::{Refusal, Resource};
pub(crate) use snapshots::ForeignSnapshot;
pub use snapshots::Selection;
use tokio::time::Instant;
pub use volumes::{NewVolume, VolumeChange};
pub(crate) use watcher::filter_value;

use self::{
    call::WriteQueue,
    client::Client,
    pacer::{Limit, Pacer},
    reads::Lanes,
    watcher::Watcher,
};
use crate::operations::Progress;

#[derive(Clone, Debug)]
pub struct Options {
    /// How far out of date a read may be.
    pub max_read_lag: Duration,
    /// Describe calls a second, for all operations together.
    pub describe_rate: f64,
    /// The account's limits on mutating calls, as a multiple of AWS's defaults.
    pub write_rate_scale: f64,
    /// Overrides the endpoint that the SDK's configuration gives.
    pub endpoint: Option<String>,
    /// Log each call whatever the verbosity.
    pub log_calls: bool,
    pub seed: u64,
    /// The wall-clock time now. A simulation fixes it, and later times follow from `tokio::time`.
    pub epoch: Option<Timestamp>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            max_read_lag: timing::DEFAULT_MAX_READ_LAG,
            describe_rate: 5.0,
            write_rate_scale: 1.0,
            endpoint: None,
            log_calls: false,
            seed: 0,
            epoch: None,
        }
    }
}

/// A handle on EC2. Clones share the watcher and the pacing.
#[derive(Clone)]
pub struct Ec2 {
    shared: Arc<Shared>,
    progress: Progress,
    is_urgent: bool,
    /// If this is set, a [`Poll`] gives up after [`timing::LONGEST_WAIT`], but not before a read that is newer
    /// than this.
    patient_until: Option<Instant>,
}

struct Shared {
    config: SdkConfig,
    options: Options,
    region: String,
    started: Instant,
    watcher: Arc<Watcher>,
    lanes: Lanes,
    write_queues: Mutex<BTreeMap<&'static str, Arc<WriteQueue>>>,
    random: Mutex<fastrand::Rng>,
    /// It is set once the endpoint has answered a dry run as one.
    honours_dry_runs: tokio::sync::OnceCell<()>,
}

impl Ec2 {
    pub fn new(config: &SdkConfig, options: Options) -> Self {
        // The refill is a little under the rate, so that the burst and the refill together average the rate
        // over half a minute.
        let rate = options.describe_rate;
        let budget =
            Pacer::new(Limit { burst: f64::max(rate * 1.6, 1.0), per_second: rate * 0.94, headroom: 1.0 });
        let client = Client::new(config, options.endpoint.as_deref(), options.log_calls);
        let watcher = Arc::new(Watcher { client, budget });
        let shared = Shared {
            config: config.clone(),
            region: config.region().map(ToString::to_string).unwrap_or_default(),
            started: Instant::now(),
            lanes: Lanes::new(&watcher),
            watcher,
            write_queues: Mutex::default(),
            honours_dry_runs: Default::default(),
            random: Mutex::new(fastrand::Rng::with_seed(options.seed)),
            options,
        };
        Self {
            shared: Arc::new(shared),
            progress: Progress::default(),
            is_urgent: false,
            patient_until: None,
        }
    }

    /// Returns a handle on another region, with the same credentials and a budget of its own.
    pub(crate) fn in_region(&self, region: &str) -> Self {
        let config = self.shared.config.to_builder().region(Region::new(region.to_owned())).build();
        Self::new(
            &config,
            Options { epoch: self.shared.options.epoch.map(|_| self.now()), ..self.shared.options.clone() },
        )
    }

    /// Returns a handle for one operation. Once the operation's callers have left, its waits end and it sends
    /// nothing new.
    pub fn within(&self, progress: Progress) -> Self {
        Self { progress, patient_until: None, ..self.clone() }
    }

    /// Like [`Self::within`], for a CSI call: a wait that lasts ends with UNAVAILABLE, and the caller retries.
    pub(crate) fn for_call(&self, progress: Progress) -> Self {
        Self { progress, patient_until: Some(Instant::now()), ..self.clone() }
    }

    /// Returns a handle whose waits are not cut short before a read that cannot date from before `moment`.
    pub(crate) fn patient_until(&self, moment: Option<Instant>) -> Self {
        Self { patient_until: self.patient_until.map(|own| own.max(moment.unwrap_or(own))), ..self.clone() }
    }

    /// Whether this operation's callers have all left at some time, and a retry has resumed it.
    pub(crate) fn was_resumed(&self) -> bool {
        self.progress.resumed_at().is_some()
    }

    /// If so, what was read by `moment` may be minutes old, and is no reason to refuse the present caller.
    pub(crate) fn was_resumed_after(&self, moment: Instant) -> bool {
        self.progress.resumed_at().is_some_and(|resumed| resumed > moment)
    }

    /// Returns a handle whose reads go to the front of the watcher's queue.
    pub fn urgent(&self) -> Self {
        Self { is_urgent: true, ..self.clone() }
    }

    pub(crate) fn region(&self) -> &str {
        &self.shared.region
    }

    pub fn max_read_lag(&self) -> Duration {
        self.shared.options.max_read_lag
    }

    /// When this process began. Reads may not yet show what an earlier process did just before that.
    pub fn started(&self) -> Instant {
        self.shared.started
    }

    /// The time of day, for comparing with EC2's timestamps. It is EC2's own if the local clock is wrong.
    pub fn now(&self) -> Timestamp {
        let simulated =
            self.shared.options.epoch.and_then(|epoch| epoch.checked_add(self.started().elapsed()).ok());
        let local = simulated.unwrap_or_else(Timestamp::now);
        let reached = self.shared.watcher.client.clock.reached();
        reached.filter(|reached| reached.duration_since(local).abs() > timing::CLOCK_ERROR).unwrap_or(local)
    }

    /// Whether a time that EC2 gave is certainly more than `age` ago. The local clock has no say in this.
    pub(crate) fn is_older_than(&self, time: Option<Timestamp>, age: Duration) -> bool {
        self.least_age(time).is_some_and(|least| least > age)
    }

    /// Returns how long ago `time` certainly was, by EC2's clock.
    pub(crate) fn least_age(&self, time: Option<Timestamp>) -> Option<Duration> {
        let reached = self.shared.watcher.client.clock.reached()?;
        Duration::try_from(reached.duration_since(time?) - timing::CLOCK_ERROR).ok()
    }

    /// Returns a number from 0 up to 1, drawn from the seed.
    pub fn random(&self) -> f64 {
        self.shared.random.lock().f64()
    }

    /// Returns eight hexadecimal digits, drawn from the seed.
    pub(crate) fn random_digits(&self) -> String {
        format!("{:08x}", (self.random() * f64::from(u32::MAX)) as u32)
    }
}
