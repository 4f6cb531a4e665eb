//! What Kubernetes and the workload do by themselves.

use std::{convert::Infallible, time::Duration};

use jiff::SignedDuration;
use parking_lot::Mutex;
use tokio::time::sleep;
use zonal_csi::{
    csi::pb::{self, controller_server::Controller as _},
    sandbox::InstanceState,
};

use super::kubernetes::{Node, Object, Pod, World};
use crate::{caller::Caller, cluster::Cluster, workload::writer};

const TICK: Duration = Duration::from_millis(700);
const RENEWAL: SignedDuration = SignedDuration::from_secs(10);
const NOT_READY_AFTER: SignedDuration = SignedDuration::from_secs(50);

pub async fn run_machines(world: &Mutex<World>) -> Infallible {
    loop {
        {
            let world = &mut *world.lock();
            replace_pod(world);
            for node in 0..world.nodes.len() {
                if world.state(node) == InstanceState::Running
                    && world.now() >= world.nodes[node].silent_until
                {
                    sync_kubelet(world, node);
                }
                if world.state(node).is_powered() {
                    write(world, node);
                }
            }
        }
        sleep(TICK).await;
    }
}

/// The StatefulSet, the scheduler, and the collector of pods that a taint has evicted.
fn replace_pod(world: &mut World) {
    let now = world.now();
    let is_ready = |node: usize| now.duration_since(world.nodes[node].heartbeat) < NOT_READY_AFTER;
    world.pod.take_if(|pod| world.nodes[pod.node].is_tainted && !world.is_tolerant && !is_ready(pod.node));
    let is_open = |node: &Node| node.object == Object::Registered && !node.is_tainted;
    let open: Vec<_> =
        (0..world.nodes.len()).filter(|node| is_ready(*node) && is_open(&world.nodes[*node])).collect();
    if let (None, Some(node)) = (&world.pod, world.rng.choice(open)) {
        world.pods_made += 1;
        world.pod = Some(Pod { uid: world.pods_made, version: 0, node });
    }
}

/// The Lease and the Node's status are written independently, so either may come first.
fn sync_kubelet(world: &mut World, index: usize) {
    let now = world.now();
    let node = &mut world.nodes[index];
    // It registers a Node that is missing, and adopts a placeholder as it is.
    if node.object != Object::Registered {
        node.object = Object::Registered;
        node.version += 1;
    }
    if now.duration_since(node.heartbeat) >= RENEWAL && world.rng.bool() {
        node.heartbeat = now;
    }
    world.pod.take_if(|pod| pod.node == index && node.is_tainted && !world.is_tolerant);
    let pod = world.pod.as_mut().filter(|pod| pod.node == index);
    if pod.is_none() {
        node.mount = None;
    }
    if (node.reported_boot, node.reports_in_use) != (node.boot, pod.is_some()) {
        (node.reported_boot, node.reports_in_use) = (node.boot, pod.is_some());
        node.version += 1;
    } else if let Some(pod) = pod.filter(|_| node.mount.is_none() && world.attachment == Some((index, true)))
    {
        pod.version += 1;
        node.mount = Some(world.region.content(&world.volume).unwrap().len());
    }
}

/// A filesystem puts a record where it believes the end to be, over whatever another has put there.
fn write(world: &mut World, index: usize) {
    let node = &mut world.nodes[index];
    let Some(end) = &mut node.mount else { return };
    assert_eq!(*end, world.acknowledged.len(), "promise 4: an old mount overwrote acknowledged writes");
    let record = format!("{end} from {index}");
    assert!(
        world.region.write(&node.instance, &world.volume, &record),
        "promise 4: taken from under a mount"
    );
    world.acknowledged.push(record);
    *end += 1;
}

/// The attach-detach controller and the attacher. The taint is what lets a detach skip the unmount.
pub async fn attach_and_detach(cluster: &Cluster, world: &Mutex<World>) -> Infallible {
    let caller = Caller::new(cluster);
    loop {
        sleep(TICK).await;
        let (node, is_leaving, volume_id, node_id) = {
            let world = &mut *world.lock();
            let wanted = world.pod.as_ref().map(|pod| pod.node);
            let Some((node, is_attached)) = world.attachment.or(wanted.map(|node| (node, false))) else {
                continue;
            };
            let holder = &world.nodes[node];
            world.is_detaching |= wanted != Some(node) && (holder.is_tainted || !holder.reports_in_use);
            if !world.is_detaching && (is_attached || wanted != Some(node)) {
                continue;
            }
            world.attachments_made += u32::from(world.attachment.is_none());
            world.attachment = Some((node, false));
            (node, world.is_detaching, world.volume.clone(), holder.instance.clone())
        };
        if is_leaving {
            let request = pb::ControllerUnpublishVolumeRequest { volume_id, node_id, ..Default::default() };
            let reply =
                caller.once(0, request, &async |csi, it| csi.controller_unpublish_volume(it).await).await;
            if matches!(reply, Some(Ok(_))) {
                let world = &mut *world.lock();
                (world.attachment, world.is_detaching) = (None, false);
            }
        } else {
            let volume_capability = Some(writer());
            let request = pb::ControllerPublishVolumeRequest {
                volume_id,
                node_id,
                volume_capability,
                ..Default::default()
            };
            let reply =
                caller.once(0, request, &async |csi, it| csi.controller_publish_volume(it).await).await;
            world.lock().attachment = Some((node, matches!(reply, Some(Ok(_)))));
        }
    }
}
