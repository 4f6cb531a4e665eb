//! The pods of a cluster, and what their owners do to them.

use serde_json::json;
use zonal_csi::sandbox::Millis;

use super::{rules::Keep, sets::plant, shop::Shop, stage::Stage};
use crate::{cluster::ZONES, support::cluster::CLAIMS};

pub struct Tenant {
    pub name: &'static str,
    pub claims: Vec<String>,
    /// The claims that have the annotation.
    pub asking: Vec<String>,
    pub every: Millis,
    pub keep: Keep,
    pub copies: Option<Keep>,
    zone: &'static str,
    instance: Option<String>,
    /// Its list of claims changes only once.
    is_reshaped: bool,
}

impl Tenant {
    pub fn new(stage: &Stage, shop: &Shop, name: &'static str, volumes: usize) -> Self {
        let keep = || Keep { last: stage.pick(&[1, 1, 2]), hourly: stage.pick(&[0, 2]) };
        let claims = Vec::from_iter((0..volumes).map(|number| format!("{name}-{number}")));
        let mut tenant = Self {
            name,
            asking: claims[..stage.pick(&[1, volumes])].to_vec(),
            claims,
            every: stage.pick(&[60_000, 90_000, 120_000]),
            keep: keep(),
            copies: stage.chance(0.6).then(keep),
            zone: stage.pick(&ZONES[..2]),
            instance: None,
            is_reshaped: false,
        };
        tenant.claims.iter().for_each(|claim| tenant.bind(stage, shop, claim));
        tenant.asking.iter().for_each(|claim| shop.schedule(claim, &*tenant.schedule()));
        tenant.start(stage, shop);
        let (claim, volume) = (&tenant.claims[0], shop.volume(&tenant.claims[0]));
        stage.region.add_snapshot(&volume, &[("ebs.csi.aws.com/cluster", "true")]).unwrap();
        let by_hand = json!({"origin": shop.origin, "is_scheduled": false});
        plant(&stage.region, (claim, &volume), stage.region.now() - 7_200_000, by_hand);
        tenant
    }

    fn schedule(&self) -> String {
        let Self { every, keep: Keep { last, hourly }, .. } = self;
        let copies = self.copies.map(|Keep { last, hourly }| {
            format!(", copy-to=us-west-2, copy-last={last}, copy-hourly={hourly}")
        });
        format!("every={every}ms, last={last}, hourly={hourly}{}", copies.unwrap_or_default())
    }

    fn bind(&self, stage: &Stage, shop: &Shop, claim: &str) {
        let volume = shop.claim(claim, self.zone);
        stage.ledger.lock().owners.insert(volume, (shop.origin.to_owned(), claim.to_owned()));
    }

    pub fn start(&mut self, stage: &Stage, shop: &Shop) {
        let (instance, mut instances) = (shop.pod(self.name, &self.claims), stage.instances.lock());
        self.instance.replace(instance.clone()).map(|old| instances.remove(&old));
        instances.insert(instance);
        stage.write();
    }

    /// Records which of its claims a schedule covers now.
    pub fn record_cover(&self, stage: &Stage, shop: &Shop) {
        let has_pod = !self.asking.is_empty() && shop.get("pods", self.name).is_some();
        for claim in if has_pod { &self.claims } else { &self.asking } {
            stage.ledger.lock().covered.insert((shop.origin.to_owned(), claim.clone()), stage.region.now());
        }
    }

    pub fn act(&mut self, stage: &Stage, shop: &Shop) {
        let claim = stage.pick(&self.claims);
        match stage.below(16) {
            0 | 1 => return shop.detach(&claim),
            2..=4 => {
                self.claims.iter().for_each(|claim| shop.detach(claim));
                return shop.remove("pods", self.name);
            }
            5 => return self.asking.drain(..).for_each(|claim| shop.schedule(&claim, None)),
            // This is what a move or a restore does.
            6 | 7 => {
                shop.detach(&claim);
                self.bind(stage, shop, &claim);
            }
            8 | 9 if !self.is_reshaped && self.claims.len() > 1 => {
                shop.detach(&claim);
                shop.remove(CLAIMS, &claim);
                [&mut self.claims, &mut self.asking]
                    .into_iter()
                    .for_each(|claims| claims.retain(|other| *other != claim));
                self.is_reshaped = true;
            }
            8..=11 if !self.is_reshaped => {
                let new = format!("{}-new", self.name);
                self.bind(stage, shop, &new);
                self.claims.push(new);
                self.is_reshaped = true;
            }
            _ => {}
        }
        self.start(stage, shop);
    }
}
