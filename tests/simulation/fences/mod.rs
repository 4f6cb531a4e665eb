//! Fences by stewards that are killed and run two at once, under a writer that keeps coming back.

mod controllers;
mod kubernetes;

use std::{convert::Infallible, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use zonal_csi::{
    sandbox::{InstanceState, NewInstance, NewVolume},
    steward::Fence,
};

use self::kubernetes::{Api, Node, Object, World};
use crate::{
    cluster::{Cluster, ZONES},
    faults::{Faults, Named},
    seeds::{for_each_seed, simulate},
    weather::storm_then_calm,
};

struct Scene {
    cluster: Cluster,
    world: Arc<Mutex<World>>,
}

impl Scene {
    fn new(seed: u64, faults: Faults) -> Self {
        let cluster = Cluster::new(seed, faults);
        let region = cluster.region.clone();
        let node =
            |_| Node { instance: region.add_instance(NewInstance::in_zone(ZONES[0])), ..Node::default() };
        let mut world = World {
            nodes: (0..3).map(node).collect(),
            volume: region.add_volume(NewVolume::in_zone(ZONES[0])).unwrap(),
            region,
            rng: cluster.rng.borrow_mut().fork(),
            pod: None,
            pods_made: 0,
            is_tolerant: seed % 2 == 1,
            attachment: None,
            attachments_made: 0,
            is_detaching: false,
            refuses_placeholders: false,
            acknowledged: Vec::new(),
            offences: Vec::new(),
            is_api_flaky: false,
            steps: 0,
            kill_at: None,
            comeback_at: None,
        };
        let now = world.now();
        world.nodes.iter_mut().for_each(|node| node.heartbeat = now);
        Self { cluster, world: Arc::new(world.into()) }
    }

    /// Runs `story` in a live cluster, and then checks that it has cost no data.
    async fn play(&self, stewards: usize, story: impl Future<Output = ()>) {
        tokio::select! {
            biased;
            () = story => {}
            never = controllers::run_machines(&self.world) => match never {},
            never = controllers::attach_and_detach(&self.cluster, &self.world) => match never {},
            never = self.keep_a_steward() => match never {},
            never = self.keep_a_steward(), if stewards > 1 => match never {},
        }
        let world = self.world.lock();
        assert_eq!(world.offences, [""; 0], "promise 4");
        assert_eq!(world.region.content(&world.volume).unwrap(), world.acknowledged);
    }

    async fn keep_a_steward(&self) -> Infallible {
        loop {
            let process = self.cluster.new_process();
            let seed = self.world.lock().rng.u64(..);
            let ec2 = process.connect(&self.cluster.region, self.cluster.max_read_lag, seed);
            let fence = Fence { cluster: Api { world: self.world.clone(), process: process.clone() }, ec2 };
            process.run(fence.run()).await;
            self.cluster.pause_up_to(Duration::from_secs(5)).await;
        }
    }

    async fn until<T>(&self, what: &str, look: impl Fn(&World) -> Option<T>) -> T {
        let wait = async {
            loop {
                if let Some(found) = look(&self.world.lock()) {
                    return found;
                }
                sleep(Duration::from_millis(300)).await;
            }
        };
        timeout(Duration::from_secs(900), wait).await.unwrap_or_else(|_| panic!("never {what}"))
    }

    /// Waits for one more write, and answers with the node that made it.
    async fn writer(&self) -> usize {
        let written = self.world.lock().acknowledged.len();
        let wrote = |node: &Node| node.mount.is_some_and(|end| end > written);
        self.until("written to again", |world| world.nodes.iter().position(wrote)).await
    }

    /// Stages a kill and a comeback at these of the stewards' coming steps.
    fn stage(&self, kill_at: Option<u32>, comeback_at: Option<u32>) {
        let world = &mut *self.world.lock();
        let from_now = |step: Option<u32>| Some(world.steps + step?);
        (world.kill_at, world.comeback_at) = (from_now(kill_at), from_now(comeback_at));
    }

    /// The writer's machine falls silent in some way, and comes back, perhaps only for a moment.
    async fn outage(&self) {
        use InstanceState::{Hibernated, Running, Stopped, Stopping};
        let (cluster, node) = (&self.cluster, self.writer().await);
        let step = || cluster.chance(0.7).then(|| cluster.rng.borrow_mut().u32(1..12));
        self.stage(step(), step());
        let states: [&[_]; 6] = [
            &[Stopped],
            &[Stopped],
            &[Stopping, Stopped],
            &[Stopped, Running, Hibernated],
            &[Hibernated],
            &[Running],
        ];
        for state in cluster.pick(&states) {
            self.cut_off(node, *state == Running && cluster.chance(0.7));
            self.world.lock().set_state(node, *state);
            if *state == Hibernated && cluster.faults.has(Named::Spot) {
                cluster.region.hibernate_spot(&self.world.lock().nodes[node].instance).unwrap();
            }
            if cluster.chance(0.3) {
                self.delete_node_soon(node).await;
            }
            cluster.pause_up_to(Duration::from_secs(60)).await;
        }
        self.world.lock().come_back();
        cluster.pause_up_to(Duration::from_secs(4)).await;
        self.cut_off(node, cluster.chance(0.5));
    }

    /// As a cloud controller does if the machine is off, and an operator if it is not. Deleting a live
    /// machine's Node twice within seconds is outside the promises, so the operator takes longer.
    async fn delete_node_soon(&self, node: usize) {
        self.cluster.pause_up_to(Duration::from_secs(30)).await;
        if self.world.lock().nodes[node].mount.is_some() {
            sleep(Duration::from_secs(30)).await;
        }
        self.world.lock().delete_node(node);
    }

    fn cut_off(&self, node: usize, is_cut_off: bool) {
        let world = &mut *self.world.lock();
        world.nodes[node].silent_until = world.now() + Duration::from_secs(if is_cut_off { 45 } else { 0 });
    }

    /// The writer's machine goes off for as long as it takes the pod to write on another.
    async fn lose_the_writer(&self, state: InstanceState, node_deleted_after: Option<Duration>) {
        let node = self.writer().await;
        self.world.lock().set_state(node, state);
        if let Some(delay) = node_deleted_after {
            sleep(delay).await;
            self.world.lock().delete_node(node);
        }
        self.writer().await;
    }

    /// A pod that tolerates the taint and came back with its node keeps that fenced.
    async fn all_come_back(&self) {
        self.world.lock().come_back();
        let is_settled = |world: &World, node: usize| {
            !world.nodes[node].is_tainted
                || (world.state(node) == InstanceState::Terminated
                    && world.nodes[node].object != Object::Placeholder)
                || (world.is_tolerant && world.nodes[node].mount.is_some())
        };
        self.until("unfenced", |world| (0..3).all(|node| is_settled(world, node)).then_some(())).await;
        self.writer().await;
    }
}

#[test]
fn no_acknowledged_write_is_lost_to_a_fence_and_the_pod_always_gets_away() {
    for_each_seed(40, async |seed| {
        let scene = Scene::new(seed, Faults::of(seed));
        let refuses_placeholders = scene.cluster.chance(0.2);
        scene.world.lock().refuses_placeholders = refuses_placeholders;
        let outages = async {
            scene.world.lock().is_api_flaky = true;
            scene.outage().await;
            scene.outage().await;
            scene.world.lock().is_api_flaky = false;
        };
        let storm = async {
            scene.cluster.pause_up_to(Duration::from_secs(60)).await;
            storm_then_calm(&scene.cluster).await;
        };
        let story = async {
            futures::join!(outages, storm);
            scene.stage(None, None);
            let is_registered = |node: &Node| node.object == Object::Registered;
            scene
                .until("registered again", |world| world.nodes.iter().all(is_registered).then_some(()))
                .await;
            let end = scene.cluster.pick(&[InstanceState::Stopped, InstanceState::Terminated]);
            // A stopped Spot instance may be hibernated, so nothing may take its volume.
            let is_spot = scene.cluster.faults.has(Named::Spot);
            let end = if is_spot { InstanceState::Terminated } else { end };
            // Without a placeholder, a stopped instance whose Node is deleted is left to Kubernetes' own timeout.
            let may_delete = end == InstanceState::Terminated || !refuses_placeholders;
            let delay = Duration::from_millis(scene.cluster.rng.borrow_mut().u64(..30_000));
            scene.lose_the_writer(end, (may_delete && scene.cluster.chance(0.6)).then_some(delay)).await;
            scene.all_come_back().await;
        };
        scene.play(scene.cluster.pick(&[1, 2]), story).await;
    });
}

#[test]
fn a_fence_survives_a_kill_at_every_step_and_a_comeback_at_every_step() {
    use InstanceState::{Stopped, Terminated};
    let at_once = Some(Duration::ZERO);
    // Each row has the instance's state, when its Node is deleted, and whether placeholders are refused.
    let deaths = [
        (Stopped, None, false),
        (Terminated, None, false),
        (Stopped, at_once, false),
        (Terminated, at_once, false),
        (Terminated, at_once, true),
    ];
    for (state, node_deleted_after, refuses_placeholders) in deaths {
        // Even seeds have an ordinary pod, and odd ones a pod that tolerates the taint.
        let steps_taken = |seed, kill_at, comeback_at| {
            simulate(async {
                let scene = Scene::new(seed, Faults::default());
                scene.world.lock().refuses_placeholders = refuses_placeholders;
                let story = async {
                    scene.stage(kill_at, comeback_at);
                    scene.lose_the_writer(state, node_deleted_after).await;
                    scene.all_come_back().await;
                };
                scene.play(1, story).await;
                scene.world.lock().steps
            })
        };
        let steps = steps_taken(0, None, None);
        assert!(steps >= 8, "a fence took only {steps} steps");
        for step in (1..=steps).map(Some) {
            for seed in [0, 1] {
                steps_taken(seed, step, None);
                if state == Stopped {
                    steps_taken(seed, None, step);
                    steps_taken(seed, step, step);
                }
            }
        }
    }
}
