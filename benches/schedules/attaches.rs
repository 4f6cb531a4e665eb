//! A real controller that keeps attaching and detaching volumes.

use std::{cell::RefCell, convert::Infallible, time::Duration};

use futures::future::select_all;
use tokio::time::{Instant, sleep};
use zonal_csi::{
    controller::{Config, Controller},
    csi::{
        ControllerService,
        pb::{self, controller_server::Controller as _, volume_capability as capability},
    },
    sandbox::{NewInstance, NewVolume, Region},
};

use crate::{ZONES, process::Process, shop::MAX_READ_LAG};

const AT_ONCE: usize = 20;
/// How long a volume stays attached, and then detached.
const STAY: Duration = Duration::from_secs(15);

/// Records how long each attach takes, retries included.
pub async fn run(region: &Region, times: &RefCell<Vec<Duration>>) -> Infallible {
    let controller = Controller::new(
        Process::default().connect(region, MAX_READ_LAG, 2),
        Config::default(),
        Default::default(),
    );
    let csi = ControllerService { controller, topology_keys: Default::default() };
    select_all((0..AT_ONCE).map(|_| Box::pin(cycle(region, &csi, times)))).await.0
}

async fn cycle(region: &Region, csi: &ControllerService, times: &RefCell<Vec<Duration>>) -> Infallible {
    let node_id = region.add_instance(NewInstance::in_zone(ZONES[0]));
    let volume_id = region.add_volume(NewVolume::in_zone(ZONES[0])).unwrap();
    let writer = pb::VolumeCapability {
        access_type: Some(capability::AccessType::Block(capability::BlockVolume {})),
        access_mode: Some(capability::AccessMode {
            mode: capability::access_mode::Mode::SingleNodeWriter.into(),
        }),
    };
    let attach = pb::ControllerPublishVolumeRequest {
        volume_id: volume_id.clone(),
        node_id: node_id.clone(),
        volume_capability: Some(writer),
        ..Default::default()
    };
    let detach = pb::ControllerUnpublishVolumeRequest { volume_id, node_id, ..Default::default() };
    loop {
        let began = Instant::now();
        while csi.controller_publish_volume(tonic::Request::new(attach.clone())).await.is_err() {
            sleep(Duration::from_secs(1)).await;
        }
        times.borrow_mut().push(began.elapsed());
        sleep(STAY).await;
        while csi.controller_unpublish_volume(tonic::Request::new(detach.clone())).await.is_err() {
            sleep(Duration::from_secs(1)).await;
        }
        sleep(STAY).await;
    }
}
