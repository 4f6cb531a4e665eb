//! The handle on a region: its clock, its truth, its faults, and the journey of a call.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::api::{Reply, Request};
use super::calls::{Call, Calls};
use super::directory::Directory;
use super::disks::{Disks, Memory};
use super::faults::{Effect, Fault};
use super::model::Model;
use super::resources::{Instance, Millis, Snapshot, SnapshotState, Volume};
use super::world::{State, World, millis};

/// A hung call is dropped after this long, so that hung calls do not pile up.
const LONGEST_HANG: Duration = Duration::from_secs(15 * 60);

/// A simulated EC2 region. Clones are handles on the same one.
#[derive(Clone)]
pub struct Region(Arc<Shared>);

struct Shared {
    world: Mutex<World>,
    started: Instant,
    epoch: Millis,
    directory: Mutex<Option<Arc<Directory>>>,
    changed: Notify,
    faults_cleared: Notify,
}

/// All that is true of a region at one moment, with no lag.
#[derive(Clone, Debug, Serialize)]
pub struct Truth {
    /// Those that exist and are not being deleted.
    pub volumes: Vec<Volume>,
    pub deleted_volumes: Vec<Volume>,
    pub snapshots: Vec<Snapshot>,
    pub instances: Vec<Instance>,
    pub faults: Vec<Fault>,
    pub calls: Calls,
}

impl fmt::Debug for Region {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Region")
    }
}

impl Region {
    /// An empty region in memory. Make it inside the runtime whose clock it is to follow.
    pub fn new(model: Model, seed: u64) -> Self {
        Self::assemble(model, seed, State::default(), Box::new(Memory::default()), None)
    }

    pub(super) fn assemble(
        model: Model,
        seed: u64,
        state: State,
        disks: Box<dyn Disks>,
        directory: Option<Arc<Directory>>,
    ) -> Self {
        let epoch = model.epoch.unwrap_or_else(SystemTime::now);
        let epoch = millis(epoch.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default());
        Self(Arc::new(Shared {
            world: Mutex::new(World::new(model, seed, state, disks, epoch)),
            started: Instant::now(),
            epoch,
            directory: Mutex::new(directory),
            changed: Notify::new(),
            faults_cleared: Notify::new(),
        }))
    }

    /// Brings the world up to the present, uses it, and saves whatever changed.
    pub(super) fn with<R>(&self, action: impl FnOnce(&mut World) -> R) -> R {
        let mut world = self.0.world.lock();
        let revision = world.state.revision();
        world.advance(self.0.epoch + millis(self.0.started.elapsed()));
        let result = action(&mut world);
        if world.state.revision() != revision
            && let Some(directory) = &*self.0.directory.lock()
        {
            if let Err(error) = directory.save(&world.state) {
                tracing::error!("the sandbox could not save its state: {error:#}");
            }
            self.0.changed.notify_one();
        }
        result
    }

    /// Removes the devices. Calls that are still on their way can then make no file and no device.
    pub(super) fn leave_directory(&self) -> std::io::Result<()> {
        let mut world = self.0.world.lock();
        *self.0.directory.lock() = None;
        std::mem::replace(&mut world.disks, Box::new(Memory::default())).unplug_all()
    }

    /// Makes things happen on time when nobody is looking, as devices must. Never returns.
    pub(super) async fn keep_time(self) {
        loop {
            let wait = self.with(|world| world.next_event_at().map(|due| due.saturating_sub(world.now)));
            let _ =
                timeout(wait.map_or(Duration::MAX, Duration::from_millis), self.0.changed.notified()).await;
        }
    }

    /// Carries a call to the region and its reply back, or `None` if the connection broke.
    pub(super) async fn call(&self, request: Request) -> Option<Reply> {
        // A call that has been sent arrives even if its caller has gone.
        tokio::spawn(self.clone().exchange(request)).await.ok().flatten()
    }

    async fn exchange(self, request: Request) -> Option<Reply> {
        let one_way = self.with(|world| {
            let timing = &world.model.timing;
            let round_trip = if request.is_read() { timing.read } else { timing.write };
            round_trip.draw(&mut world.rng) / 2
        });
        travel(one_way).await;
        let cleared = self.0.faults_cleared.notified();
        let mishap = self.with(|world| world.draw_mishap(&request));
        if let Some(Effect::Delay(delay)) = mishap {
            travel(delay).await;
        }
        let reply = self.with(|world| world.answer(request, mishap.as_ref()));
        if mishap == Some(Effect::Hang) {
            let _ = timeout(LONGEST_HANG, cleared).await;
        }
        travel(one_way).await;
        reply
    }

    /// EC2's clock, as the resources' timestamps have it.
    pub fn now(&self) -> Millis {
        self.with(|world| world.now)
    }

    /// Changes the model from now on. Transitions under way keep their times.
    pub fn configure(&self, change: impl FnOnce(&mut Model)) {
        self.with(|world| change(&mut world.model));
    }

    pub fn inject(&self, fault: Fault) {
        self.with(|world| world.faults.0.push(fault));
    }

    /// Removes every [`Fault`] and frees what they held. The model's lag and chaos stay.
    pub fn clear_faults(&self) {
        self.with(|world| {
            world.faults.0.clear();
            world.release_stuck_attachments();
        });
        self.0.faults_cleared.notify_waiters();
    }

    /// Any volume that ever existed.
    pub fn volume(&self, id: &str) -> Option<Volume> {
        self.with(|world| world.state.volumes.get(id).cloned())
    }

    /// The volumes that exist and are not being deleted.
    pub fn volumes(&self) -> Vec<Volume> {
        self.volumes_where(Volume::is_live)
    }

    /// Those of all the volumes that ever existed that meet a condition.
    pub fn volumes_where(&self, wanted: impl Fn(&Volume) -> bool) -> Vec<Volume> {
        self.with(|world| world.state.volumes.all().filter(|volume| wanted(volume)).cloned().collect())
    }

    /// Any snapshot that ever existed.
    pub fn snapshot(&self, id: &str) -> Option<Snapshot> {
        self.with(|world| world.state.snapshots.get(id).cloned())
    }

    /// The snapshots that exist and are not being deleted.
    pub fn snapshots(&self) -> Vec<Snapshot> {
        let live = |snapshot: &&Snapshot| snapshot.state != SnapshotState::Deleted && !snapshot.doomed;
        self.with(|world| world.state.snapshots.all().filter(live).cloned().collect())
    }

    pub fn instance(&self, id: &str) -> Option<Instance> {
        self.with(|world| world.state.instances.get(id).cloned())
    }

    /// In the order of their creation.
    pub fn instances(&self) -> Vec<Instance> {
        let mut instances: Vec<_> = self.with(|world| world.state.instances.all().cloned().collect());
        instances.sort_by_key(|instance| instance.node);
        instances
    }

    pub fn calls(&self) -> Calls {
        self.with(|world| world.calls.counts.clone())
    }

    /// The last few thousand calls, oldest first.
    pub fn call_log(&self) -> Vec<Call> {
        self.with(|world| world.calls.recent.iter().cloned().collect())
    }

    /// The sum of the times that the model has drawn for creates, attaches and detaches.
    pub fn transition_time(&self) -> Duration {
        self.with(|world| world.transition_time)
    }

    pub fn truth(&self) -> Truth {
        let (volumes, deleted_volumes) = self.volumes_where(|_| true).into_iter().partition(Volume::is_live);
        Truth {
            volumes,
            deleted_volumes,
            snapshots: self.snapshots(),
            instances: self.instances(),
            faults: self.with(|world| world.faults.0.clone()),
            calls: self.calls(),
        }
    }
}

async fn travel(time: Duration) {
    // Even an empty sleep waits for the timer's next tick.
    if !time.is_zero() {
        sleep(time).await;
    }
}
