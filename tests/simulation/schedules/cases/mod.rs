//! One case for each thing that `docs/snapshots.md` says of a schedule, with AWS's timing and lagging reads.

mod copies;
mod iam;
mod retention;
mod settings;
mod slots;

use std::time::{Duration, SystemTime};

use tokio::task::LocalSet;
use zonal_csi::sandbox::{Delay, Millis, Model, Region};

use super::shop::{MAX_READ_LAG, Shop, Steward};
use crate::{process::Process, seeds::simulate};

const A: &str = "us-east-1a";
const B: &str = "us-east-1b";
const MINUTE: Millis = 60_000;
const HOUR: Millis = 60 * MINUTE;
const COPYING: &str = "--copy-region=us-west-2=alias/backups";

struct Scene {
    region: Region,
    far: Region,
    shop: Shop,
}

impl Scene {
    fn steward(&self, flags: &str) -> Steward {
        self.shop.start(Process::default(), flags, self.region.now())
    }
}

/// It begins on a Friday at eight.
fn case(story: impl AsyncFnOnce(&Scene)) {
    simulate(LocalSet::new().run_until(async {
        let epoch = Some(SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000));
        let region = Region::new(Model { epoch, read_lag: MAX_READ_LAG, ..Model::aws() }, 1);
        story(&Scene { far: region.add_second_region(), shop: Shop::new(&region, "blue"), region }).await;
    }));
}

async fn minutes(count: u64) {
    tokio::time::sleep(Duration::from_mins(count)).await;
}

/// Waits until `offset` after the next slot of a claim's schedule has begun.
async fn next_slot(region: &Region, claim: &str, every: Millis, offset: Millis) {
    let time = super::sets::slot(claim, every, region.now()) + every + offset;
    tokio::time::sleep(Duration::from_millis(time - region.now())).await;
}

fn snapshots_take(region: &Region, minutes: u64) {
    region.configure(|model| model.timing.snapshot = Delay::Fixed(Duration::from_mins(minutes)));
}
