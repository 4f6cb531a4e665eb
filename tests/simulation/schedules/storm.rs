//! What goes wrong in EC2 and in the API server, for a while.

use std::time::Duration;

use zonal_csi::sandbox::{Chaos, Delay, Fault, Outage};

use super::{shop::Shop, stage::Stage};
use crate::cluster::ZONES;

const ACTIONS: [&str; 7] = [
    "DescribeSnapshots",
    "DescribeSnapshots",
    "Describe*",
    "CreateSnapshot*",
    "CreateSnapshot*",
    "CopySnapshot",
    "DeleteSnapshot",
];

pub fn begin(stage: &Stage) {
    let rate = stage.pick(&[0.0, 0.02, 0.08]);
    let chaos = Chaos {
        throttle: rate,
        error_before: rate,
        error_after: rate,
        lost_reply: rate,
        short_page: rate * 4.0,
    };
    [&stage.region, &stage.far].iter().for_each(|region| region.configure(|model| model.chaos = chaos));
    *stage.mishaps.lock() = stage.pick(&[0.0, 0.1, 0.2]);
}

pub fn strike(stage: &Stage, shop: &Shop) {
    let (region, action) = (stage.pick(&[&stage.region, &stage.far]), stage.pick(&ACTIONS));
    let (times, outage) = (stage.pick(&[1, 2, 6]), stage.pick(&[Outage::Fails, Outage::Hangs]));
    let fault = match stage.below(18) {
        0..=4 => return mend(stage, shop),
        5 => return stage.region.lose_zone(stage.pick(&ZONES), outage),
        6 => return stage.far.lose_region(outage),
        7 => return shop.refuse(stage.pick(&["GET pods", "GET persistentvolumeclaims", "GET leases"]), true),
        8 => {
            // A page that does not begin a listing fails, however often it is asked for.
            for snapshot in region.snapshots() {
                let token = hex::encode(format!("after:{}", snapshot.id));
                region.inject(Fault::error("DescribeSnapshots", "InternalError").on(&token));
            }
            return region.configure(|model| model.chaos.short_page = 0.4);
        }
        9 => Fault::error(action, "UnauthorizedOperation"),
        10 => Fault::error_after(action, "Unavailable").times(times),
        11 => Fault::lost_reply(action).times(times),
        12 => Fault::hang(action).times(1),
        13 => Fault::delay("Describe*", Duration::from_secs(12)).times(times),
        14 => Fault::broken_key("alias/backups"),
        _ => Fault::ends_in_failure("C*Snapshot*").times(times),
    };
    region.inject(fault);
}

fn mend(stage: &Stage, shop: &Shop) {
    for region in [&stage.region, &stage.far] {
        region.clear_faults();
        region.end_outages();
    }
    shop.allow_everything();
}

pub fn end(stage: &Stage, shop: &Shop) {
    mend(stage, shop);
    // With slow snapshots, some set would always be on its way.
    let quick = Delay::Uniform(Duration::ZERO, Duration::from_secs(4));
    for region in [&stage.region, &stage.far] {
        region.configure(|model| (model.chaos, model.timing.snapshot) = (Chaos::default(), quick));
    }
    *stage.mishaps.lock() = 0.0;
}
