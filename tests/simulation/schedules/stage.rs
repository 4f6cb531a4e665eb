//! The two regions, the writers, and what happens as a steward's write is on its way.

use std::{
    collections::BTreeSet,
    fmt,
    sync::{Arc, Weak},
    time::{Duration, SystemTime},
};

use fastrand::Rng;
use parking_lot::Mutex;
use tokio::sync::Notify;
use zonal_csi::sandbox::{Delay, Model, NewVolume, Region};

use super::{ledger::Ledger, shop::MAX_READ_LAG};
use crate::process::{Network, Process};

/// Half past seven on some day.
const HALF_PAST: u64 = 1_800_000_000 - 1800;

pub struct Stage {
    pub region: Region,
    pub far: Region,
    pub ledger: Mutex<Ledger>,
    /// The chance of each mishap that can meet a write.
    pub mishaps: Mutex<f64>,
    /// The instances that pods run on.
    pub instances: Mutex<BTreeSet<String>>,
    pub has_written: Notify,
    rng: Mutex<Rng>,
    moment: Mutex<u64>,
}

impl Stage {
    pub fn new(seed: u64) -> Arc<Self> {
        let (mut rng, mut model) = (Rng::with_seed(seed), Model::aws());
        let up_to = |millis| Delay::Uniform(Duration::from_millis(10), Duration::from_millis(millis));
        // The hour ends during the story.
        model.epoch = Some(SystemTime::UNIX_EPOCH + Duration::from_secs(HALF_PAST + rng.u64(1400..1800)));
        (model.timing.read, model.timing.write) = (up_to(100), up_to(300));
        model.timing.snapshot = up_to(rng.choice([1_000, 8_000, 8_000, 40_000]).unwrap());
        model.read_lag = rng.choice([Duration::ZERO, MAX_READ_LAG, MAX_READ_LAG]).unwrap();
        model.rules.snapshot_interval = Duration::from_secs(rng.choice([0, 15]).unwrap());
        let region = Region::new(model, rng.u64(..));
        let far = region.add_second_region();
        let row_lag = rng.bool();
        [&region, &far].iter().for_each(|region| region.hazards(|hazards| hazards.row_lag = row_lag));
        Arc::new(Self {
            region,
            far,
            rng: rng.into(),
            ledger: Mutex::default(),
            mishaps: Mutex::default(),
            instances: Mutex::default(),
            has_written: Notify::new(),
            moment: Mutex::default(),
        })
    }

    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize].clone()
    }

    pub fn below(&self, bound: u64) -> u64 {
        self.rng.lock().u64(..bound)
    }

    pub fn chance(&self, probability: f64) -> bool {
        self.rng.lock().f64() < probability
    }

    pub fn new_process(self: &Arc<Self>) -> Process {
        let any = self.rng.lock().i64(-100_000..100_000);
        Process::new(self.pick(&[0, 0, any, -3_600_000, 3_600_000]), Arc::new(Way(Arc::downgrade(self))))
    }

    pub fn check(&self) {
        self.ledger.lock().check([&self.region, &self.far]);
    }

    /// Writes the next moment to every attached volume.
    pub fn write(&self) {
        let mut moment = self.moment.lock();
        *moment += 1;
        for volume in self.region.volumes_where(|it| !it.attachments.is_empty()) {
            let record = format!("{} {moment}", volume.id);
            assert!(self.region.write(&volume.attachments[0].instance_id, &volume.id, &record));
        }
    }

    /// Attaches a volume of somebody else to a pod's instance, or detaches one.
    pub fn change_neighbours(&self) {
        let instance = self.pick(&Vec::from_iter(self.instances.lock().clone()));
        let neighbours =
            self.region.volumes_where(|it| it.tags.is_empty() && it.attachment(&instance).is_some());
        if let Some(neighbour) = neighbours.first() {
            return self.region.detach(&neighbour.id, &instance).unwrap();
        }
        let volume =
            self.region.add_volume(NewVolume::in_zone(&self.region.instance(&instance).unwrap().zone));
        self.region.attach(&volume.unwrap(), &instance, "/dev/sdz").unwrap();
    }
}

struct Way(Weak<Stage>);

impl fmt::Debug for Way {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Way")
    }
}

impl Network for Way {
    fn meet(&self, action: &str, sender: &Process) {
        let Some(stage) = self.0.upgrade() else { return };
        let chance = *stage.mishaps.lock();
        if action.starts_with("CreateSnapshot") {
            // So no two calls see the same moment.
            stage.write();
            if stage.chance(chance) {
                stage.change_neighbours();
            }
        }
        if stage.chance(chance) {
            let region = if action == "CopySnapshot" { &stage.far } else { &stage.region };
            region.delay_write(action, Duration::from_secs(stage.pick(&[1, 12, 29])));
        }
        if stage.chance(chance / 3.0) {
            sender.kill();
        }
        stage.has_written.notify_one();
    }
}
