//! The only code that knows the AWS SDK.
//!
//! Writes see the truth, and fail with a [`Failure`] that says whether they may have taken effect.
//! Reads lag and can go backwards, so each is a [`Reading`] that knows how old it may be.

mod call;
mod client;
mod config;
mod convert;
mod credentials;
mod describe;
mod failure;
pub mod metadata;
mod pacer;
mod permissions;
mod poll;
mod reads;
mod snapshots;
mod volumes;
mod watcher;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use aws_config::SdkConfig;
pub use config::load_config;
pub use failure::{Class, Failure};
use jiff::Timestamp;
use parking_lot::Mutex;
pub use permissions::{Permission, Subjects};
pub use poll::Poll;
pub use reads::Reading;
pub use snapshots::Selection;
use tokio::time::Instant;
pub use volumes::{NewVolume, VolumeChange};

use self::{
    call::{Line, Retry},
    client::Client,
    pacer::{Limit, Pacer},
    reads::Lanes,
    watcher::Watcher,
};
use crate::operations::Progress;

#[derive(Clone, Debug)]
pub struct Options {
    /// How far behind the truth a read may be.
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
            max_read_lag: Duration::from_secs(10),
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
}

struct Shared {
    options: Options,
    started: Instant,
    watcher: Arc<Watcher>,
    lanes: Lanes,
    lines: Mutex<BTreeMap<&'static str, Arc<Line>>>,
    random: Mutex<fastrand::Rng>,
}

impl Ec2 {
    pub fn new(config: &SdkConfig, options: Options) -> Self {
        // The refill is a little under the rate, which pays for the burst within half a minute.
        let rate = options.describe_rate;
        let budget =
            Pacer::new(Limit { burst: f64::max(rate * 1.6, 1.0), per_second: rate * 0.94, headroom: 1.0 });
        let client = Client::new(config, options.endpoint.as_deref(), options.log_calls);
        let watcher = Arc::new(Watcher { client, budget });
        let shared = Shared {
            started: Instant::now(),
            lanes: Lanes::new(&watcher),
            watcher,
            lines: Mutex::default(),
            random: Mutex::new(fastrand::Rng::with_seed(options.seed)),
            options,
        };
        Self { shared: Arc::new(shared), progress: Progress::default(), is_urgent: false }
    }

    /// A handle for one operation. Once that is abandoned, its waits end and it sends nothing new.
    pub fn within(&self, progress: Progress) -> Self {
        Self { progress, ..self.clone() }
    }

    /// A handle whose looks go to the front of the watcher's queue.
    pub fn urgent(&self) -> Self {
        Self { is_urgent: true, ..self.clone() }
    }

    pub fn max_read_lag(&self) -> Duration {
        self.shared.options.max_read_lag
    }

    /// When this process began. Reads may not yet show what its predecessor did just before.
    pub fn started(&self) -> Instant {
        self.shared.started
    }

    /// The time of day, for comparing with EC2's timestamps.
    pub fn now(&self) -> Timestamp {
        let simulated =
            self.shared.options.epoch.and_then(|epoch| epoch.checked_add(self.started().elapsed()).ok());
        simulated.unwrap_or_else(Timestamp::now)
    }

    /// From 0 up to 1, drawn from the seed.
    pub fn random(&self) -> f64 {
        self.shared.random.lock().f64()
    }
}
