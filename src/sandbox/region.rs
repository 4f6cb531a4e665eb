//! The handle to a region: its clock, its current state, its faults, and how a call is delivered to it.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::api::{Answer, Reply, Request};
use super::calls::{Call, Calls};
use super::directory::Directory;
use super::disks::{Disks, Memory};
use super::faults::{Effect, Fault};
use super::hazards::Lateness;
use super::model::Model;
use super::resources::{Instance, Millis, Snapshot, SnapshotState, Volume};
use super::world::{State, World, millis};
use super::{REGION, SECOND_REGION};

/// A hung call is dropped after this long, so that hung calls do not pile up.
const LONGEST_HANG: Duration = Duration::from_secs(15 * 60);

/// A simulated EC2 region. Clones refer to the same region.
#[derive(Clone)]
pub struct Region {
    shared: Arc<Shared>,
    name: &'static str,
}

/// What the first region and the second have in common.
struct Shared {
    world: Mutex<World>,
    started: Instant,
    epoch: Millis,
    directory: Mutex<Option<Arc<Directory>>>,
    changed: Notify,
    faults_cleared: [Notify; 2],
    outage_ended: [Notify; 2],
}

/// The current state of a region, with no read lag.
#[derive(Clone, Debug, Serialize)]
pub struct Truth {
    /// The volumes that exist and are not being deleted.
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
    /// Returns an empty region in memory. Call this inside the tokio runtime whose clock the
    /// region should use.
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
        let shared = Arc::new(Shared {
            world: Mutex::new(World::new(model, seed, state, disks, epoch)),
            started: Instant::now(),
            epoch,
            directory: Mutex::new(directory),
            changed: Notify::new(),
            faults_cleared: Default::default(),
            outage_ended: Default::default(),
        });
        Self { shared, name: REGION }
    }

    /// Returns `us-east-1` or `us-west-2`.
    pub fn name(&self) -> &'static str {
        self.name
    }

    pub(super) fn handle(&self, name: &'static str) -> Self {
        Self { shared: self.shared.clone(), name }
    }

    fn faults_cleared(&self) -> &Notify {
        &self.shared.faults_cleared[usize::from(self.name == SECOND_REGION)]
    }

    pub(super) fn outage_ended(&self) -> &Notify {
        &self.shared.outage_ended[usize::from(self.name == SECOND_REGION)]
    }

    /// Applies the events that are due, runs `action`, and saves the state if it changed.
    pub(super) fn with<R>(&self, action: impl FnOnce(&mut World) -> R) -> R {
        let mut world = self.shared.world.lock();
        let revision = world.revision();
        world.advance(self.shared.epoch + millis(self.shared.started.elapsed()));
        world.turn_to(self.name);
        let result = action(&mut world);
        if world.revision() != revision
            && let Some(directory) = &*self.shared.directory.lock()
        {
            if let Err(error) = directory.save(&world) {
                tracing::error!("the sandbox could not save its state: {error:#}");
            }
            self.shared.changed.notify_one();
        }
        result
    }

    /// Runs `action` on whichever region was used last, and neither applies events nor saves.
    pub(super) fn without_events(&self, action: impl FnOnce(&mut World)) {
        action(&mut self.shared.world.lock());
    }

    /// Removes the devices and stops using the directory, so that calls still in flight create
    /// no file or device.
    pub(super) fn leave_directory(&self) -> std::io::Result<()> {
        let mut world = self.shared.world.lock();
        *self.shared.directory.lock() = None;
        std::mem::replace(&mut world.disks, Box::new(Memory::default())).unplug_all()
    }

    /// Applies each event when it is due, so that devices appear and disappear even if no call
    /// arrives. Never returns.
    pub(super) async fn run_events(self) {
        loop {
            let wait = self.with(|world| world.next_event().map(|(due, _)| due.saturating_sub(world.now)));
            let _ =
                timeout(wait.map_or(Duration::MAX, Duration::from_millis), self.shared.changed.notified())
                    .await;
        }
    }

    /// Delivers a call to the region that it is signed for. Returns the reply, or `None` if the connection broke.
    pub(super) async fn call(&self, request: Request) -> Option<Reply> {
        let name = self.with(|world| world.region(&request.region).map_or(REGION, |world| world.name));
        // A call that has been sent arrives even if its caller has gone.
        tokio::spawn(self.handle(name).exchange(request)).await.ok().flatten()
    }

    async fn exchange(self, request: Request) -> Option<Reply> {
        if !request.is_read()
            && let Some(delay) = self.with(|world| world.lateness.take_write(request.action()))
        {
            tokio::spawn(async move {
                travel(delay).await;
                self.with(|world| world.answer(request, Some(&Effect::LostReply)));
            });
            return None;
        }
        let one_way = self.with(|world| {
            let timing = &world.model.timing;
            let round_trip = if request.is_read() { timing.read } else { timing.write };
            round_trip.draw(&mut world.rng) / 2
        });
        travel(one_way).await;
        let cleared = self.faults_cleared().notified();
        let fault = self.with(|world| world.draw_fault(&request));
        if let Some(Effect::Delay(delay)) = fault {
            travel(delay).await;
        }
        let is_search = request.is_search();
        let outage_ended = self.outage_ended().notified();
        let mut reply = match self.with(|world| world.answer(request, fault.as_ref())) {
            Answer::Reply(reply) => Some(reply),
            Answer::Broken => None,
            Answer::Hung => {
                let _ =
                    timeout(LONGEST_HANG, if fault == Some(Effect::Hang) { cleared } else { outage_ended })
                        .await;
                None
            }
        };
        if let Some(reply) = reply.as_mut().filter(|reply| is_search && reply.status == 200) {
            travel(self.with(|world| world.hazards.search_time)).await;
            reply.at = self.now();
        }
        travel(one_way).await;
        reply
    }

    /// Returns the time on EC2's clock, which the resources' timestamps use.
    pub fn now(&self) -> Millis {
        self.with(|world| world.now)
    }

    /// Changes the model from now on. Events that are already scheduled keep their times.
    pub fn configure(&self, change: impl FnOnce(&mut Model)) {
        self.with(|world| change(&mut world.model));
    }

    pub fn inject(&self, fault: Fault) {
        self.with(|world| world.faults.0.push(fault));
    }

    /// Removes every [`Fault`], stale row and planned delay of a write, and releases stuck attachments and
    /// hung calls. The model's read lag and random failures stay, and so do the hazards.
    pub fn clear_faults(&self) {
        self.with(|world| {
            world.faults.0.clear();
            world.lateness = Lateness::default();
            world.release_stuck_attachments();
        });
        self.faults_cleared().notify_waiters();
    }

    /// Returns a volume, even if it has been deleted.
    pub fn volume(&self, id: &str) -> Option<Volume> {
        self.with(|world| world.state.volumes.get(id).cloned())
    }

    /// The volumes that exist and are not being deleted.
    pub fn volumes(&self) -> Vec<Volume> {
        self.volumes_where(Volume::is_live)
    }

    /// Returns the volumes that meet a condition, including deleted ones.
    pub fn volumes_where(&self, wanted: impl Fn(&Volume) -> bool) -> Vec<Volume> {
        self.with(|world| world.state.volumes.all().filter(|volume| wanted(volume)).cloned().collect())
    }

    /// Returns a snapshot, even if it has been deleted.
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

    /// Returns the instances in the order of their creation.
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

    /// Returns the total time that the model has chosen for all creates, attaches and detaches.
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
    // Even a sleep of zero waits for the timer's next tick.
    if !time.is_zero() {
        sleep(time).await;
    }
}
