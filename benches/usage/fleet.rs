//! Volumes that have been filling for three days, their node plugins, and the records that the last leader left.
//!
//! Every volume will be full within a day, so the steward has to read them all. One in a hundred needs a step.

use std::{
    collections::BTreeSet,
    sync::{Arc, atomic::AtomicUsize},
};

use anyhow::Result;
use axum::{Json, Router, routing::get};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use tokio::net::TcpListener;
use zonal_csi::sandbox::{NewVolume, Region};

pub const VOLUMES_PER_NODE: usize = 20;
const NEEDS_A_STEP_EVERY: usize = 100;
const GIB: i64 = 1 << 30;
const SIZE_GIB: u32 = 100;
/// About 0.85 GiB an hour.
const BYTES_PER_SECOND: i64 = 250_000;

pub struct Fleet {
    pub ids: Vec<String>,
    /// The port of each node's plugin.
    pub ports: Vec<u16>,
    began: i64,
    pub schedule: Option<&'static str>,
    /// The claims whose requests were raised.
    pub raised: Mutex<BTreeSet<usize>>,
    pub written_bytes: AtomicUsize,
}

impl Fleet {
    pub async fn start(volumes: usize, has_schedule: bool, region: &Region) -> Result<Arc<Self>> {
        let new = NewVolume {
            size_gib: SIZE_GIB,
            ..NewVolume::in_zone("us-east-1a").tag("ebs.csi.aws.com/cluster", "true")
        };
        let ids = (0..volumes).map(|_| region.add_volume(new.clone())).collect::<Result<_, _>>()?;
        let (mut listeners, mut ports) = (Vec::new(), Vec::new());
        for _ in 0..volumes.div_ceil(VOLUMES_PER_NODE) {
            let listener = TcpListener::bind("127.0.0.1:0").await?;
            ports.push(listener.local_addr()?.port());
            listeners.push(listener);
        }
        let began = Timestamp::now().as_second();
        let schedule = has_schedule.then_some("every=1h, hourly=24, daily=7");
        let fleet =
            Arc::new(Self { ids, ports, began, schedule, raised: Mutex::default(), written_bytes: 0.into() });
        for (node, listener) in listeners.into_iter().enumerate() {
            let fleet = fleet.clone();
            let routes = Router::new().route("/usage", get(async move || Json(fleet.report(node))));
            tokio::spawn(axum::serve(listener, routes).into_future());
        }
        Ok(fleet)
    }

    pub fn needing_a_step(&self) -> usize {
        self.ids.len().div_ceil(NEEDS_A_STEP_EVERY)
    }

    fn used_bytes(&self, volume: usize, time: i64) -> i64 {
        let gib = if volume.is_multiple_of(NEEDS_A_STEP_EVERY) { 92 } else { 85 };
        gib * GIB + (time - self.began) * BYTES_PER_SECOND
    }

    fn sample(&self, volume: usize, time: i64) -> Value {
        let (size, used) = (i64::from(SIZE_GIB) * GIB, self.used_bytes(volume, time));
        json!({
            "device_bytes": size, "total_bytes": size, "used_bytes": used, "free_bytes": size - used,
            "total_inodes": 6_553_600, "used_inodes": used >> 20,
        })
    }

    fn report(&self, node: usize) -> Value {
        let own = self.ids.iter().enumerate().skip(node * VOLUMES_PER_NODE).take(VOLUMES_PER_NODE);
        let entry = |(volume, id): (usize, &String)| {
            (id.clone(), json!({ "sample": self.sample(volume, Timestamp::now().as_second()) }))
        };
        json!({ "volumes": Map::from_iter(own.map(entry)) })
    }

    /// Returns one of `pages` pages of records.
    pub fn page(&self, number: usize, pages: usize) -> String {
        let ages = std::iter::successors(Some(60), |age| Some(age + (age / 5).max(60)))
            .take_while(|age| *age < 3 * 86_400);
        let times: Vec<i64> = ages.map(|age| self.began - age).collect();
        let record = |(volume, id): (usize, &String)| {
            let mut last = [0; 3];
            let point = |time: &i64| {
                let mib = self.used_bytes(volume, *time) >> 20;
                let before = std::mem::replace(&mut last, [*time, mib, mib]);
                [time - before[0], mib - before[1], mib - before[2]]
            };
            let record = json!({
                "time": times[0], "sample": self.sample(volume, times[0]), "filesystem_gib": SIZE_GIB, "ceiling_gib": 2048,
                "history": Vec::from_iter(times.iter().rev().map(point)),
            });
            (id.clone(), record)
        };
        let own = self.ids.iter().enumerate().skip(number).step_by(pages);
        json!({ "format": 1, "volumes": Map::from_iter(own.map(record)) }).to_string()
    }
}
