//! Failovers on Nomad, by stewards that are killed and run two at once, under writers that keep coming back.
//!
//! Here Nomad releases claims only when a steward nudges it, so every release is the steward's doing.

use std::{convert::Infallible, sync::Arc, time::Duration};

use fastrand::Rng;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use zonal_csi::{
    model::{Error, Result},
    orchestrator::nomad::LostClient,
    sandbox::{InstanceState, NewInstance, Region},
    steward::{NomadFence, Servers},
};

use crate::{
    cluster::{Cluster, ZONES},
    faults::{Faults, Named},
    process::Process,
    seeds::{for_each_seed, simulate},
    weather::storm_then_calm,
};

const TICK: Duration = Duration::from_millis(500);
const TO_STOP_A_TASK: Duration = Duration::from_secs(8);
/// The plugin ids of the first two clients' volumes. The second one has no controller.
const PLUGINS: [&str; 2] = ["zone-b", "zone-a"];

struct World {
    region: Region,
    rng: Rng,
    clients: Vec<Client>,
    /// How long a client may be silent before it is down.
    heartbeat_timeout: Duration,
    /// What a steward did that it must not. A panic in one of its tasks would go unseen.
    offences: Vec<String>,
    is_api_flaky: bool,
    /// The stewards' calls while a client is lost, and what is to happen as a given one leaves.
    steps: u32,
    kill_at: Option<u32>,
    comeback_at: Option<u32>,
}

/// Each client has a job with a volume of its own, which it claims again whenever it reaches the servers.
struct Client {
    instance: String,
    is_cut_off: bool,
    heartbeat: Instant,
    is_down: bool,
    /// Its allocation stays lost for a while after the client is back, until the task has stopped.
    lost_since: Option<Instant>,
    back_since: Instant,
    version: u64,
    has_claim: bool,
    is_mounted: bool,
}

impl World {
    fn state(&self, client: usize) -> InstanceState {
        self.region.instance(&self.clients[client].instance).unwrap().state
    }

    fn set_state(&mut self, client: usize, state: InstanceState) {
        self.region.set_instance_state(&self.clients[client].instance, state).unwrap();
        self.clients[client].is_mounted &=
            !matches!(state, InstanceState::Stopped | InstanceState::Terminated);
    }

    fn come_back(&mut self) {
        for client in 0..self.clients.len() {
            self.clients[client].is_cut_off = false;
            if self.state(client) != InstanceState::Terminated {
                self.set_state(client, InstanceState::Running);
            }
        }
    }

    fn tick(&mut self) {
        for index in 0..self.clients.len() {
            let is_running = self.state(index) == InstanceState::Running;
            let client = &mut self.clients[index];
            let was_down = client.is_down;
            if is_running && !client.is_cut_off {
                (client.heartbeat, client.is_down) = (Instant::now(), false);
                if was_down {
                    client.back_since = Instant::now();
                }
                if client.lost_since.is_none() || client.back_since.elapsed() >= TO_STOP_A_TASK {
                    (client.lost_since, client.has_claim, client.is_mounted) = (None, true, true);
                }
            } else if client.heartbeat.elapsed() >= self.heartbeat_timeout {
                client.is_down = true;
                client.lost_since.get_or_insert_with(Instant::now);
            }
            client.version += u64::from(was_down != client.is_down);
        }
    }

    /// A client that goes down after the steward's last read is beyond its promise, as it says in the docs.
    fn release_lost_claims(&mut self, last_read: Instant) {
        for (index, client) in self.clients.iter_mut().enumerate() {
            let Some(lost_since) = client.lost_since.filter(|_| client.has_claim) else { continue };
            if client.is_mounted && lost_since < last_read {
                self.offences
                    .push(format!("released the claim of client {index}, which has its volume mounted"));
            }
            client.has_claim = false;
        }
    }
}

/// One steward's connection.
#[derive(Clone)]
struct Api {
    world: Arc<Mutex<World>>,
    process: Process,
}

impl Api {
    async fn call<T: Send + 'static>(&self, act: impl FnOnce(&mut World) -> T + Send + 'static) -> Result<T> {
        if self.process.is_dead() {
            return std::future::pending().await;
        }
        let (delay, fails) = {
            let world = &mut *self.world.lock();
            let is_step = world.clients.iter().any(|client| client.lost_since.is_some() && client.has_claim);
            world.steps += u32::from(is_step);
            let comes_back = is_step && world.comeback_at == Some(world.steps);
            if comes_back {
                world.come_back();
            }
            if is_step && world.kill_at == Some(world.steps) {
                self.process.kill();
            }
            let is_late = comes_back || (world.is_api_flaky && world.rng.u8(..12) == 0);
            let delay = world.rng.u64(if is_late { 3_000..12_000 } else { 1..50 });
            (Duration::from_millis(delay), world.is_api_flaky && world.rng.u8(..15) == 0)
        };
        let world = self.world.clone();
        let arrival = tokio::spawn(async move {
            sleep(delay).await;
            act(&mut world.lock())
        });
        let answer = arrival.await.unwrap();
        if fails { Err(Error::unavailable("Nomad did not answer")) } else { Ok(answer) }
    }
}

impl Servers for Api {
    async fn lost_clients(&self) -> Result<Vec<LostClient>> {
        let describe = |(index, client): (usize, &Client)| {
            (client.lost_since.is_some() && client.has_claim).then(|| LostClient {
                id: index.to_string(),
                name: index.to_string(),
                version: client.version,
                is_back: !client.is_down,
                is_exposed: true,
                has_kept_claim: false,
                instance: client.instance.parse().ok(),
                // The last client's volume belongs to another driver.
                plugin_ids: PLUGINS.get(index).map(|it| it.to_string()).into_iter().collect(),
            })
        };
        self.call(move |world| world.clients.iter().enumerate().filter_map(describe).collect()).await
    }

    async fn nudge(&self, plugin_id: &str) -> Result<()> {
        if plugin_id == PLUGINS[1] {
            return self.call(|_| Err(Error::unavailable("no healthy controllers"))).await?;
        }
        let sent = Instant::now();
        self.call(move |world| world.release_lost_claims(sent)).await
    }
}

struct Scene {
    cluster: Cluster,
    world: Arc<Mutex<World>>,
}

impl Scene {
    fn new(seed: u64, faults: Faults) -> Self {
        let cluster = Cluster::new(seed, faults);
        let client = |_| Client {
            instance: cluster.region.add_instance(NewInstance::in_zone(ZONES[0])),
            is_cut_off: false,
            heartbeat: Instant::now(),
            is_down: false,
            lost_since: None,
            back_since: Instant::now(),
            version: 0,
            has_claim: true,
            is_mounted: true,
        };
        let world = World {
            region: cluster.region.clone(),
            clients: (0..3).map(client).collect(),
            // The short one lets a stale read date from before the last heartbeat.
            heartbeat_timeout: Duration::from_secs(cluster.pick(&[2, 20])),
            rng: cluster.rng.borrow_mut().fork(),
            offences: Vec::new(),
            is_api_flaky: false,
            steps: 0,
            kill_at: None,
            comeback_at: None,
        };
        Self { cluster, world: Arc::new(world.into()) }
    }

    async fn play(&self, stewards: usize, story: impl Future<Output = ()>) {
        let run_nomad = async {
            loop {
                self.world.lock().tick();
                sleep(TICK).await;
            }
        };
        tokio::select! {
            biased;
            () = story => {}
            () = run_nomad => {}
            never = self.keep_a_steward() => match never {},
            never = self.keep_a_steward(), if stewards > 1 => match never {},
        }
        assert_eq!(self.world.lock().offences, [""; 0], "promise 4");
    }

    async fn keep_a_steward(&self) -> Infallible {
        loop {
            let process = self.cluster.new_process();
            let (seed, heartbeat_timeout) = {
                let world = &mut *self.world.lock();
                (world.rng.u64(..), world.heartbeat_timeout)
            };
            let ec2 = process.connect(&self.cluster.region, self.cluster.max_read_lag, seed);
            let servers = Api { world: self.world.clone(), process: process.clone() };
            process.run(NomadFence { servers, ec2, heartbeat_timeout }.run()).await;
            self.cluster.pause_up_to(Duration::from_secs(5)).await;
        }
    }

    /// A client falls silent in some way and comes back, perhaps only for a moment.
    async fn outages(&self, client: usize) {
        use InstanceState::{Hibernated, Running, Stopped, Stopping};
        let cluster = &self.cluster;
        let longest = || Duration::from_secs(cluster.pick(&[3, 60]));
        for _ in 0..4 {
            cluster.pause_up_to(longest()).await;
            let states: [&[_]; 5] = [&[Stopped], &[Stopped], &[Stopping, Stopped], &[Hibernated], &[Running]];
            for state in cluster.pick(&states) {
                self.world.lock().clients[client].is_cut_off = true;
                self.world.lock().set_state(client, *state);
                if *state == Hibernated && cluster.faults.has(Named::Spot) {
                    cluster.region.hibernate_spot(&self.world.lock().clients[client].instance).unwrap();
                }
                cluster.pause_up_to(longest()).await;
            }
            self.world.lock().clients[client].is_cut_off = false;
            self.world.lock().set_state(client, Running);
        }
    }

    /// Two clients go off, until the first has lost its claim or has been started again.
    async fn lose_a_client(&self, state: InstanceState) {
        sleep(TO_STOP_A_TASK * 2).await;
        (0..2).for_each(|client| self.world.lock().set_state(client, state));
        let is_waiting = |world: &World| world.clients[0].has_claim && world.state(0) == state;
        let freed = async {
            while is_waiting(&self.world.lock()) {
                sleep(TICK).await;
            }
        };
        timeout(Duration::from_secs(300), freed).await.expect("the claim was never released");
        // A call that is still on its way must do no harm either.
        sleep(Duration::from_secs(30)).await;
    }
}

#[test]
fn nomad_is_nudged_only_while_every_lost_client_is_off_and_always_in_the_end() {
    for_each_seed(40, async |seed| {
        let scene = Scene::new(seed, Faults::of(seed));
        let outages = async {
            scene.world.lock().is_api_flaky = true;
            futures::future::join_all((0..3).map(|client| scene.outages(client))).await;
            scene.world.lock().is_api_flaky = false;
        };
        let story = async {
            futures::join!(outages, storm_then_calm(&scene.cluster));
            // A stopped Spot instance may be hibernated, so nothing may take its volume.
            let is_final = scene.cluster.faults.has(Named::Spot) || scene.cluster.chance(0.5);
            scene
                .lose_a_client(if is_final { InstanceState::Terminated } else { InstanceState::Stopped })
                .await;
        };
        scene.play(scene.cluster.pick(&[1, 2]), story).await;
    });
}

#[test]
fn a_failover_on_nomad_survives_a_kill_at_every_step_and_a_comeback_at_every_step() {
    for state in [InstanceState::Stopped, InstanceState::Terminated] {
        let steps_taken = |kill_at, comeback_at| {
            simulate(async {
                let scene = Scene::new(0, Faults::default());
                {
                    let world = &mut *scene.world.lock();
                    (world.kill_at, world.comeback_at) = (kill_at, comeback_at);
                }
                scene.play(1, scene.lose_a_client(state)).await;
                scene.world.lock().steps
            })
        };
        let steps = steps_taken(None, None);
        assert!(steps >= 3, "a failover took only {steps} steps");
        for step in (1..=steps).map(Some) {
            steps_taken(step, None);
            steps_taken(None, step);
            steps_taken(step, step);
        }
    }
}
