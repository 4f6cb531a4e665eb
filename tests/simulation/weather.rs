//! What goes wrong, for a while.

use std::time::Duration;

use tokio::time::Instant;
use zonal_csi::sandbox::{Chaos, Fault};

use crate::cluster::{Cluster, ZONES};

pub const KMS_KEY: &str = "alias/databases";

const ACTIONS: [&str; 10] = [
    "DescribeVolumes",
    "DescribeVolumes",
    "DescribeInstances",
    "Describe*",
    "CreateVolume",
    "AttachVolume",
    "DetachVolume",
    "DeleteVolume",
    "ModifyVolume",
    "CreateSnapshot*",
];

pub async fn storm_then_calm(cluster: &Cluster) {
    let rate = cluster.pick(&[0.0, 0.02, 0.1]);
    let chaos =
        Chaos { throttle: rate, error_before: rate, error_after: rate, lost_reply: rate, short_page: rate };
    cluster.region.configure(|model| model.chaos = chaos);
    let end = Instant::now() + Duration::from_secs(cluster.pick(&[15, 40, 70]));
    while Instant::now() < end {
        cluster.pause_up_to(Duration::from_secs(4)).await;
        strike(cluster);
    }
    cluster.region.clear_faults();
    cluster.region.configure(|model| {
        (model.chaos, model.read_lag, model.rate_limits) = (Chaos::default(), Duration::ZERO, None);
    });
    (0..2).for_each(|index| cluster.replica(index).process.kill_at_write(0));
    // What was under way when the faults stopped may still end in a vanished volume or a late refusal.
    cluster.calm_since.set(Some(Instant::now() + Duration::from_secs(7)));
}

fn strike(cluster: &Cluster) {
    let (action, replica) = (cluster.pick(&ACTIONS), cluster.replica(cluster.pick(&[0, 1])));
    let times = cluster.pick(&[1, 2, 6]);
    let roll = cluster.rng.borrow_mut().u8(..16);
    let fault = match roll {
        0 => return replica.process.kill(),
        1 | 2 => return replica.process.kill_at_write(cluster.pick(&[1, 2, 3])),
        3 | 4 => return cluster.region.clear_faults(),
        5 => Fault::error(action, "UnauthorizedOperation"),
        6 => Fault::error(action, "RequestLimitExceeded").times(times),
        7 => Fault::error(action, "InternalError").times(times),
        8 => Fault::error_after(action, "Unavailable").times(times),
        9 => Fault::lost_reply(action).times(times),
        10 => Fault::hang(action).times(1),
        11 => Fault::stale("Describe*", cluster.max_read_lag).times(times * 3),
        12 => Fault::no_capacity(cluster.pick(&ZONES)),
        13 => Fault::broken_key(KMS_KEY),
        14 => cluster.pick(&[Fault::stuck_attaching(), Fault::device_in_use()]).times(1),
        _ => cluster.pick(&[Fault::stuck_detaching(), Fault::busy()]).times(1),
    };
    cluster.region.inject(fault);
}
