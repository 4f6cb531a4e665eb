//! What the plugin does at start-up and at shutdown on a Kubernetes node.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::StreamExt;
use tokio::time::sleep;

use super::{Node, devices::Owner, host::Host, mount::Table};
use crate::{
    model::{Kind, Result},
    orchestrator::kubernetes::own_node::OwnNode,
};

const CHECK_ANNOTATION: Duration = Duration::from_secs(5 * 60);

/// Removes the taint `<driver>/agent-not-ready` whenever it appears, but only once the CSINode shows this
/// node's attachment limit. Until then, the scheduler could put too many volumes on the node.
pub async fn lift_startup_taint(own_node: OwnNode, driver: String, with_limit: bool) {
    let taint = format!("{driver}/agent-not-ready");
    let lift = async || -> Result<bool> {
        let is_ready = own_node.has_registered(&driver, with_limit).await?;
        if is_ready {
            own_node.remove_taint(&taint).await?;
        }
        Ok(is_ready)
    };
    let mut sightings = pin!(own_node.sightings_of_taint(taint.clone()));
    while sightings.next().await.is_some() {
        let mut pause = Duration::from_millis(200);
        while !lift()
            .await
            .inspect_err(|error| tracing::warn!(%error, "cannot remove the start-up taint; retrying"))
            .unwrap_or(false)
        {
            sleep(pause).await;
            pause = (pause * 3 / 2).min(Duration::from_secs(10));
        }
    }
}

/// Lets the steward identify this machine after a shutdown has stopped the plugin. It looks again now and then,
/// because a kubelet can register a new Node while the plugin runs.
pub(crate) async fn note_instance(own_node: &OwnNode, host: &Host) {
    let (mut pause, mut instance) = (Duration::from_secs(2), None);
    loop {
        let note = async {
            let instance = match &instance {
                Some(known) => known,
                None => instance.insert(host.info().await?.instance_id),
            };
            own_node.note_instance(instance, host.has_id_first_hand()).await
        };
        match note.await {
            Ok(()) => pause = CHECK_ANNOTATION,
            Err(error) => {
                tracing::warn!(%error, "unless the Node is annotated, it cannot be fenced after a shutdown");
                if error.kind == Kind::PermissionDenied {
                    return;
                }
            }
        }
        sleep(pause).await;
        pause = (pause * 2).min(CHECK_ANNOTATION);
    }
}

/// Returns when the plugin may exit: at once, unless the node is being drained and has volumes staged.
///
/// If the plugin exited during a drain, nothing would unstage those volumes, and their pods would wait six
/// minutes for a forced detach. The kubelet ends this wait with SIGKILL when the grace period is over.
pub async fn outlast_drain(node: &Arc<Node>, own_node: &OwnNode, driver: &str) {
    let mut announced = false;
    while let volumes @ 1.. = node.count_staged(driver) {
        match own_node.is_draining().await {
            Ok(false) => return,
            Ok(true) if announced => {}
            Ok(true) => {
                tracing::info!(volumes, "the node is draining; serving until its volumes are unstaged")
            }
            Err(error) => {
                tracing::warn!(volumes, %error, "cannot tell if the node is draining; still serving")
            }
        }
        announced = true;
        sleep(Duration::from_secs(1)).await;
    }
}

impl Node {
    /// Also counts volumes that were staged before this process started, by finding the kubelet's mounts.
    fn count_staged(&self, driver: &str) -> usize {
        let places = [driver, "volumeDevices/publish"].map(|place| format!("/kubernetes.io/csi/{place}/"));
        let mut unnamed = 0;
        for mount in Table::read().iter().flat_map(Table::iter) {
            if places.iter().any(|place| mount.point.to_string_lossy().contains(place)) {
                match self.devices.owner(mount.backing()) {
                    Ok(Owner::Volume(volume)) => drop(self.staged.lock().insert(volume)),
                    Ok(Owner::NotEbs) => {}
                    Ok(Owner::Unnamed | Owner::Gone) | Err(_) => unnamed += 1,
                }
            }
        }
        self.staged.lock().len() + unnamed
    }
}
