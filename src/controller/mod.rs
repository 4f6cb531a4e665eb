//! The controller's workflows, a file or a folder each. They take `model` types and call EC2 through `ec2`.
//! Each keeps its decisions in a pure function, `judge`, apart from its calls.
//!
//! Each public method takes the volume's lock, runs its workflow in a task, and answers by the
//! deadline. `docs/promises.md` says what counts as evidence, and why.

mod attach;
mod create;
mod delete;
mod detach;
mod device_names;
mod fail_over;
mod group_snapshot;
mod inspect;
mod kept_listing;
mod late_writes;
mod listing;
mod lookup;
mod memory;
mod modify;
mod plan;
mod release;
mod snapshot;
mod snapshot_once;
mod stalls;
mod usual_time;
mod volume_summary;

use std::{sync::Arc, time::Duration};

pub use attach::Publish;
use futures::future::BoxFuture;
pub(crate) use group_snapshot::is_group_id;
pub use group_snapshot::{CreateGroup, Group};
pub use listing::{Listed, Page, SnapshotQuery};
pub use modify::Modify;
pub use plan::{CreateVolume, check_sharing};
pub use snapshot::CreateSnapshot;
pub use stalls::Stalls;
use tokio::time::Instant;
pub(crate) use volume_summary::VolumeSummary;

use self::memory::Memory;
use crate::{
    ec2::{Ec2, timing::DEFAULT_MAX_WRITE_DELAY},
    model::{Result, Zone, tags::Tagging},
    operations::Operations,
};

/// The path under which moves were released, and by which the simulation reaches them.
#[doc(hidden)]
pub mod relocate {
    pub use crate::replace::{
        Aftermath, Failed, Gate, GroupMove, Mover, Options, Plan, Stage, Status, Subject,
    };
}

/// Asks instance metadata for the controller's own zone.
pub type OwnZone = Arc<dyn Fn() -> BoxFuture<'static, Result<Zone>> + Send + Sync>;

#[derive(Clone)]
pub struct Config {
    /// The zone of a volume whose request has no topology. Without it, `own_zone` is used.
    pub default_zone: Option<Zone>,
    pub own_zone: Option<OwnZone>,
    pub tagging: Tagging,
    pub force_detach_after: Option<Duration>,
    pub stuck_attach_after: Duration,
    pub reclaim_from_stopped: bool,
    /// How long a change to a volume waits for another to share its ModifyVolume.
    pub modify_window: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            default_zone: None,
            own_zone: None,
            tagging: Tagging::default(),
            force_detach_after: None,
            stuck_attach_after: Duration::from_secs(90),
            reclaim_from_stopped: false,
            modify_window: Duration::from_secs(2),
        }
    }
}

#[derive(Clone)]
pub struct Controller {
    ec2: Ec2,
    config: Arc<Config>,
    memory: Arc<Memory>,
    listings: Arc<listing::Listings>,
    operations: Operations,
}

impl Controller {
    pub fn new(ec2: Ec2, config: Config, operations: Operations) -> Self {
        Self::with_max_write_delay(ec2, config, operations, DEFAULT_MAX_WRITE_DELAY)
    }

    pub(crate) fn with_max_write_delay(
        ec2: Ec2,
        config: Config,
        operations: Operations,
        delay: Duration,
    ) -> Self {
        let memory = Arc::new(Memory::new(ec2.max_read_lag(), delay, ec2.started()));
        Self { ec2, config: Arc::new(config), memory, listings: Default::default(), operations }
    }

    /// The attaches and detaches that are taking long, for metrics.
    pub fn stalls(&self) -> Stalls {
        self.memory.stalls.clone()
    }

    /// Returns this controller for a step that must finish even if the callers leave.
    fn uninterruptible(&self) -> Self {
        Self { ec2: self.ec2.within(Default::default()), ..self.clone() }
    }

    /// Runs `workflow` as an operation, on a controller whose waits end when its callers have left.
    async fn run<R, T, F>(
        &self,
        key: &str,
        request: R,
        deadline: Instant,
        workflow: impl FnOnce(Self, Arc<R>) -> F,
    ) -> Result<T>
    where
        R: PartialEq + Send + Sync + 'static,
        T: Clone + Send + Sync + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.run_until(key, request, deadline, std::future::pending(), workflow).await
    }

    /// Like [`Self::run`], but the call also ends, as at its deadline, when `patience` does.
    async fn run_until<R, T, F>(
        &self,
        key: &str,
        request: R,
        deadline: Instant,
        patience: impl Future<Output = ()>,
        workflow: impl FnOnce(Self, Arc<R>) -> F,
    ) -> Result<T>
    where
        R: PartialEq + Send + Sync + 'static,
        T: Clone + Send + Sync + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let work =
            |request, progress| workflow(Self { ec2: self.ec2.for_call(progress), ..self.clone() }, request);
        self.operations.run_or_resume(key, request, deadline, true, patience, work).await
    }
}
