//! As much of Kubernetes as a fence meets: three nodes, a StatefulSet of one pod, and an API server
//! whose calls are slow, fail, and arrive after their sender has died.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use fastrand::Rng;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::sleep;
use zonal_csi::{
    model::{Error, Result},
    orchestrator::kubernetes::{
        deleted_nodes::Attachment,
        events::Notice,
        fencing::{self, Heartbeat, Taint},
    },
    sandbox::{InstanceState, Region},
    steward,
};

use crate::process::Process;

pub struct World {
    pub region: Region,
    pub rng: Rng,
    pub volume: String,
    pub nodes: Vec<Node>,
    pub pod: Option<Pod>,
    pub pods_made: u32,
    /// Whether the pod tolerates every taint, so that a returning kubelet starts it on a fenced node.
    pub is_tolerant: bool,
    /// The VolumeAttachment's node, and whether it says attached.
    pub attachment: Option<(usize, bool)>,
    pub attachments_made: u32,
    /// Whether the VolumeAttachment is being deleted.
    pub is_detaching: bool,
    /// Whether an admission policy refuses placeholder Nodes.
    pub refuses_placeholders: bool,
    pub acknowledged: Vec<String>,
    /// What a steward did that it must not. A panic in one of its tasks would go unseen.
    pub offences: Vec<String>,
    pub is_api_flaky: bool,
    /// The stewards' calls about single nodes so far, and what is to happen as a given one leaves.
    pub steps: u32,
    pub kill_at: Option<u32>,
    pub comeback_at: Option<u32>,
}

/// A Node object, and the machine behind it.
#[derive(Default)]
pub struct Node {
    pub instance: String,
    pub object: Object,
    pub uid: u32,
    pub version: u32,
    pub reported_boot: u32,
    pub heartbeat: Timestamp,
    pub is_tainted: bool,
    /// The attach-detach controller remembers this after the Node is deleted.
    pub reports_in_use: bool,

    pub boot: u32,
    /// Its kubelet is cut off, or is not up yet, until then.
    pub silent_until: Timestamp,
    /// While the volume is mounted: how many records the filesystem in memory believes it to hold.
    pub mount: Option<usize>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Object {
    #[default]
    Registered,
    Deleted,
    Placeholder,
}

pub struct Pod {
    pub uid: u32,
    pub version: u32,
    pub node: usize,
}

impl World {
    pub fn now(&self) -> Timestamp {
        Timestamp::from_millisecond(self.region.now().try_into().unwrap()).unwrap()
    }

    pub fn state(&self, node: usize) -> InstanceState {
        self.region.instance(&self.nodes[node].instance).unwrap().state
    }

    pub fn set_state(&mut self, node: usize, state: InstanceState) {
        self.region.set_instance_state(&self.nodes[node].instance, state).unwrap();
        if matches!(state, InstanceState::Stopped | InstanceState::Terminated) {
            self.nodes[node].mount = None;
            self.nodes[node].boot += 1;
        }
    }

    /// Starts every machine that can be. Some boot far more quickly than a real one could.
    pub fn come_back(&mut self) {
        for node in 0..self.nodes.len() {
            if !matches!(self.state(node), InstanceState::Running | InstanceState::Terminated) {
                self.set_state(node, InstanceState::Running);
                let boot_time = Duration::from_secs(self.rng.choice([0, 0, 2, 20]).unwrap());
                self.nodes[node].silent_until = self.now() + boot_time;
            }
        }
    }

    /// The Node's Lease and taint go with it.
    pub fn delete_node(&mut self, node: usize) {
        let node = &mut self.nodes[node];
        (node.object, node.is_tainted) = (Object::Deleted, false);
        node.uid += 1;
        node.version += 1;
    }

    /// The VolumeAttachment and its node, unless it is being deleted.
    fn live_attachment(&self) -> Option<(usize, Attachment)> {
        let (node, is_attached) = self.attachment.filter(|_| !self.is_detaching)?;
        let attachment = Attachment {
            name: "csi-db".into(),
            uid: self.attachments_made.to_string(),
            version: is_attached.to_string(),
            instance: self.nodes[node].instance.parse().unwrap(),
        };
        Some((node, attachment))
    }

    fn take_from(&mut self, node: usize, act: &str) {
        if self.nodes[node].mount.is_some() {
            self.offences.push(format!("{act} on a {:?} machine with the volume mounted", self.state(node)));
        }
    }
}

/// One steward's connection.
#[derive(Clone)]
pub struct Api {
    pub world: Arc<Mutex<World>>,
    pub process: Process,
}

impl Api {
    async fn step<T: Send + 'static>(
        &self,
        act: impl FnOnce(&mut World) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if self.process.is_dead() {
            return std::future::pending().await;
        }
        {
            let mut world = self.world.lock();
            world.steps += 1;
            if world.comeback_at == Some(world.steps) {
                world.come_back();
            }
            if world.kill_at == Some(world.steps) {
                self.process.kill();
            }
        }
        self.call(act).await
    }

    async fn call<T: Send + 'static>(
        &self,
        act: impl FnOnce(&mut World) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (delay, fails_before, fails_after) = {
            let mut world = self.world.lock();
            let mut mishap = |one_in| world.is_api_flaky && world.rng.u8(..one_in) == 0;
            let (is_late, fails_before, fails_after) = (mishap(12), mishap(25), mishap(25));
            // A call on which a comeback is staged gives the machine the time to make use of it.
            let delay = if is_late || world.comeback_at == Some(world.steps) { 3_000..12_000 } else { 1..50 };
            (Duration::from_millis(world.rng.u64(delay)), fails_before, fails_after)
        };
        let (world, failure) = (self.world.clone(), || Error::unavailable("the API server does not answer"));
        let arrival = tokio::spawn(async move {
            sleep(delay).await;
            if fails_before { Err(failure()) } else { act(&mut world.lock()) }
        });
        arrival.await.unwrap().and_then(|answer| if fails_after { Err(failure()) } else { Ok(answer) })
    }
}

fn heartbeat(node: &Node) -> Option<Heartbeat> {
    let heartbeat = Heartbeat { renewed: node.heartbeat, duration: Duration::from_secs(40) };
    (node.object == Object::Registered).then_some(heartbeat)
}

fn index(name: &str) -> usize {
    name.parse().unwrap()
}

impl steward::Cluster for Api {
    async fn heartbeats(&self) -> Result<BTreeMap<String, Heartbeat>> {
        let entry = |(index, node): (usize, &Node)| Some((index.to_string(), heartbeat(node)?));
        self.call(move |world| Ok(world.nodes.iter().enumerate().filter_map(entry).collect())).await
    }

    async fn fenced_nodes(&self) -> Result<Vec<String>> {
        let name = |(index, node): (usize, &Node)| node.is_tainted.then(|| index.to_string());
        self.call(move |world| Ok(world.nodes.iter().enumerate().filter_map(name).collect())).await
    }

    async fn node(&self, name: &str) -> Result<Option<fencing::Node>> {
        let index = index(name);
        self.step(move |world| {
            let node = &world.nodes[index];
            Ok((node.object != Object::Deleted).then(|| fencing::Node {
                name: index.to_string(),
                uid: node.uid.to_string(),
                version: node.version.to_string(),
                instance: node.instance.parse(),
                boot_id: node.reported_boot.to_string(),
                heartbeat: heartbeat(node),
                taint: if node.is_tainted { Taint::Ours } else { Taint::None },
                has_volumes: world.attachment == Some((index, true)),
            }))
        })
        .await
    }

    async fn pods(&self, node: &str) -> Result<Vec<fencing::Pod>> {
        let node = index(node);
        let describe = |pod: &Pod| fencing::Pod {
            namespace: "default".into(),
            name: "db-0".into(),
            uid: pod.uid.to_string(),
            version: pod.version.to_string(),
        };
        self.step(move |world| Ok(world.pod.iter().filter(|pod| pod.node == node).map(describe).collect()))
            .await
    }

    async fn attachments(&self, node: &str) -> Result<usize> {
        let node = index(node);
        self.step(move |world| Ok(world.attachment.iter().filter(|(on, _)| *on == node).count())).await
    }

    async fn set_fenced(&self, node: &fencing::Node, is_fenced: bool) -> Result<()> {
        let (index, version) = (index(&node.name), node.version.clone());
        self.step(move |world| {
            if world.nodes[index].version.to_string() != version {
                return Err(Error::aborted("the Node has changed"));
            }
            if is_fenced {
                world.take_from(index, "set the taint");
            }
            world.nodes[index].is_tainted = is_fenced;
            world.nodes[index].version += 1;
            Ok(())
        })
        .await
    }

    async fn force_delete(&self, pod: &fencing::Pod) -> Result<()> {
        let expected = (pod.uid.clone(), pod.version.clone());
        self.step(move |world| {
            match world.pod.take_if(|pod| (pod.uid.to_string(), pod.version.to_string()) == expected) {
                Some(pod) => world.take_from(pod.node, "deleted the pod"),
                None if world.pod.is_some() => return Err(Error::aborted("the pod has changed")),
                None => {}
            }
            Ok(())
        })
        .await
    }

    async fn report(&self, _: &fencing::Node, _: Notice) {
        drop(self.step(|_| Ok(())).await);
    }

    async fn deleted_nodes(&self) -> Result<BTreeMap<String, Vec<Attachment>>> {
        self.call(|world| {
            let entry = |(index, node): (usize, &Node)| {
                let there = world.live_attachment().filter(|(on, _)| *on == index).map(|(_, it)| it);
                let is_listed = match node.object {
                    Object::Registered => false,
                    Object::Deleted => there.is_some(),
                    Object::Placeholder => true,
                };
                is_listed.then(|| (index.to_string(), Vec::from_iter(there)))
            };
            Ok(world.nodes.iter().enumerate().filter_map(entry).collect())
        })
        .await
    }

    async fn create_placeholder(&self, node: &str) -> Result<()> {
        let index = index(node);
        self.step(move |world| {
            if world.refuses_placeholders {
                return Err(Error::precondition("an admission policy refuses the Node"));
            }
            if world.nodes[index].object != Object::Deleted {
                return Err(Error::aborted("the Node exists"));
            }
            world.take_from(index, "created a placeholder");
            let node = &mut world.nodes[index];
            (node.object, node.is_tainted, node.reports_in_use) = (Object::Placeholder, true, false);
            Ok(())
        })
        .await
    }

    async fn remove_placeholder(&self, node: &str) -> Result<()> {
        let index = index(node);
        self.step(move |world| {
            if world.nodes[index].object == Object::Placeholder {
                world.delete_node(index);
            }
            Ok(())
        })
        .await
    }

    async fn delete_attachment(&self, attachment: &Attachment) -> Result<bool> {
        let expected = (attachment.uid.clone(), attachment.version.clone());
        self.step(move |world| {
            let unchanged = world
                .live_attachment()
                .filter(|(_, it)| (&it.uid, &it.version) == (&expected.0, &expected.1));
            let Some((node, _)) = unchanged else { return Ok(false) };
            world.take_from(node, "deleted the VolumeAttachment");
            world.is_detaching = true;
            Ok(true)
        })
        .await
    }

    async fn report_deleted(&self, _: &str, _: Notice) {
        drop(self.step(|_| Ok(())).await);
    }
}
