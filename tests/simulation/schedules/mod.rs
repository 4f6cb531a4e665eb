//! The steward's schedules, while stewards die, EC2 fails, and pods and claims come and go.

mod cases;
mod ledger;
mod rules;
mod sets;
mod shop;
mod stage;
mod storm;
mod tenants;

use std::{convert::Infallible, sync::Arc, time::Duration};

use tokio::{
    task::LocalSet,
    time::{Instant, sleep, timeout},
};

use self::{
    shop::{Shop, Steward},
    stage::Stage,
    tenants::Tenant,
};
use crate::seeds::for_each_seed;

const FLAGS: &str = "--copy-region=us-west-2=alias/backups --schedule-interval=30s";
const STEP: Duration = Duration::from_secs(5);
const TO_CONVERGE: Duration = Duration::from_mins(12);

struct Cluster<'a> {
    stage: &'a Arc<Stage>,
    shop: Shop,
    tenants: Vec<Tenant>,
    stewards: Vec<Steward>,
}

impl<'a> Cluster<'a> {
    fn new(
        stage: &'a Arc<Stage>,
        origin: &'static str,
        pods: &[(&'static str, usize)],
        stewards: usize,
    ) -> Self {
        let shop = Shop::new(&stage.region, origin);
        let tenants = pods.iter().map(|(name, volumes)| Tenant::new(stage, &shop, name, *volumes)).collect();
        let stewards = (0..stewards).map(|_| start(stage, &shop)).collect();
        Self { stage, shop, tenants, stewards }
    }

    /// Starts again the stewards that have died.
    fn look_after(&mut self) {
        self.tenants.iter().for_each(|tenant| tenant.record_cover(self.stage, &self.shop));
        for steward in self.stewards.iter_mut().filter(|steward| steward.process.is_dead()) {
            *steward = start(self.stage, &self.shop);
        }
    }

    fn meet_trouble(&mut self, rates: [f64; 3]) {
        let (stage, shop) = (self.stage, &self.shop);
        if stage.chance(rates[0]) {
            storm::strike(stage, shop);
        }
        if stage.chance(rates[1]) {
            let index = stage.below(self.tenants.len() as u64) as usize;
            self.tenants[index].act(stage, shop);
        }
        if stage.chance(rates[2]) {
            self.stewards[stage.below(self.stewards.len() as u64) as usize].process.kill();
        }
    }

    /// Each history must come to just what its rules keep, with a set that was taken after the faults had stopped.
    async fn converge(&mut self) {
        let (stage, origin, began) = (self.stage, self.shop.origin, Instant::now());
        let (calm_since, mut open) = (stage.region.now(), Vec::new());
        for tenant in &mut self.tenants {
            tenant.start(stage, &self.shop);
            let keeps = [Some(tenant.keep), tenant.copies].into_iter().flatten().enumerate();
            open.extend(keeps.filter(|_| !tenant.asking.is_empty()).map(|it| (tenant.claims.clone(), it)));
        }
        while !open.is_empty() {
            self.look_after();
            sleep(STEP / 2).await;
            stage.check();
            let ledger = stage.ledger.lock();
            open.retain(|(claims, (region, keep))| {
                let Err(why) = keep.check(&ledger.books[*region], origin, claims, calm_since) else {
                    return false;
                };
                let events = || self.shop.events().split_off(self.shop.events().len().saturating_sub(3));
                assert!(
                    began.elapsed() < TO_CONVERGE,
                    "{claims:?} in region {region}: {why}; {:?}",
                    events()
                );
                true
            });
        }
    }
}

fn start(stage: &Arc<Stage>, shop: &Shop) -> Steward {
    shop.start(stage.new_process(), FLAGS, stage.below(u64::MAX))
}

async fn story(stage: &Arc<Stage>) {
    let stewards = stage.pick(&[1, 2]);
    stage.ledger.lock().has_one_steward = stewards == 1;
    let pods = [("db", stage.pick(&[2, 2, 3])), ("cache", 1)];
    let mut cluster = Cluster::new(stage, "blue", &pods[..stage.pick(&[1, 2])], stewards);
    // This one has the same names, and is gone long before the end.
    let mut twin = stage.chance(0.3).then(|| Cluster::new(stage, "green", &pods[..1], 1));
    let rates = [&[0.05, 0.2, 0.3], &[0.0, 0.05, 0.15], &[0.0, 0.01, 0.04]].map(|it| stage.pick(it));
    storm::begin(stage);
    for step in 0..stage.pick(&[50, 80]) {
        twin.take_if(|_| step > 25);
        twin.iter_mut().chain([&mut cluster]).for_each(Cluster::look_after);
        cluster.meet_trouble(rates);
        stage.write();
        sleep(STEP).await;
    }
    storm::end(stage, &cluster.shop);
    cluster.converge().await;
}

/// Looks as each write is sent and once it has arrived, and between writes for those that are late.
async fn keep_checking(stage: &Stage) -> Infallible {
    loop {
        stage.check();
        if timeout(STEP, stage.has_written.notified()).await.is_ok() {
            stage.check();
            sleep(Duration::from_millis(160)).await;
        }
    }
}

async fn run(seed: u64) {
    let stage = Stage::new(seed);
    let _trace = Trace(&stage);
    let both = async {
        tokio::select! {
            biased;
            () = story(&stage) => {}
            never = keep_checking(&stage) => match never {},
        }
    };
    LocalSet::new().run_until(both).await;
}

/// With `TRACE=1`, a run ends by printing both regions' calls.
struct Trace<'a>(&'a Stage);

impl Drop for Trace<'_> {
    fn drop(&mut self) {
        for region in
            [&self.0.region, &self.0.far].into_iter().filter(|_| std::env::var_os("TRACE").is_some())
        {
            for call in region.call_log() {
                let is_id = |value: &&String| value.starts_with("snap-") || value.starts_with("set-");
                let (name, ids) = (region.name(), Vec::from_iter(call.params.values().filter(is_id)));
                eprintln!(
                    "{} {name} {} {ids:?}: {}, executed: {}",
                    call.at, call.action, call.outcome, call.executed
                );
            }
        }
    }
}

#[test]
fn the_last_good_set_is_never_deleted_and_no_set_mixes_two_moments() {
    for_each_seed(15, run);
}
