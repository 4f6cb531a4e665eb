//! The steward grows the volumes that have opted in. Stand-ins take the place of the node plugins.

mod cluster;
mod kubernetes;
mod modify;
mod nomad;
mod replay;

use std::sync::Arc;

use axum::{Json, Router, routing::get};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Duration, Instant, sleep};
use zonal_csi::sandbox::NewVolume;

use crate::{monitoring::PATIENCE, terminal::serve, world::csi_volume};

const GIB: u64 = 1 << 30;
const STEWARD: &str = "steward --usage-interval=1s --max-read-lag=0s";

#[derive(Clone)]
struct Plugin {
    port: u16,
    volumes: Arc<Mutex<Value>>,
    requests: Arc<Mutex<u32>>,
}

impl Plugin {
    async fn start() -> Self {
        let (volumes, requests) = (Arc::new(Mutex::new(json!({}))), Arc::new(Mutex::new(0)));
        let (shown, count) = (volumes.clone(), requests.clone());
        let answer = async move || {
            *count.lock() += 1;
            Json(json!({ "volumes": *shown.lock() }))
        };
        let url = serve(Router::new().route("/usage", get(answer))).await;
        Self { port: url.rsplit(':').next().unwrap().parse().unwrap(), volumes, requests }
    }

    fn reports(&self, volume: &str, used_gib: u64, size_gib: u64) {
        self.edit(volume, |it| *it = json!({ "sample": sample(used_gib, size_gib) }));
    }

    fn edit(&self, volume: &str, change: impl FnOnce(&mut Value)) {
        change(&mut self.volumes.lock()[volume]);
    }

    /// Returns once a scan that began after this call has ended.
    async fn scanned(&self) {
        let before = *self.requests.lock();
        until("the steward has scanned", || *self.requests.lock() > before + 2).await;
    }
}

fn sample(used_gib: u64, size_gib: u64) -> Value {
    json!({
        "device_bytes": size_gib * GIB, "total_bytes": size_gib * GIB, "used_bytes": used_gib * GIB,
        "free_bytes": (size_gib - used_gib) * GIB, "total_inodes": 1000, "used_inodes": 10,
    })
}

fn volume_of(size_gib: u32) -> NewVolume {
    NewVolume { size_gib, ..csi_volume() }
}

/// A stored page on which the volume has been filling at `gib_per_hour` for a day, up to `used_gib` of 100 now.
fn page_with_history(volume: &str, used_gib: u64, gib_per_hour: u64, modifications: &[i64]) -> String {
    let now = jiff::Timestamp::now().as_second();
    let first = [now - 86_400 - 60, (used_gib - gib_per_hour * 24).cast_signed() << 10, 10];
    let history = [vec![first], vec![[3600, gib_per_hour.cast_signed() << 10, 0]; 24]].concat();
    let hours_ago: Vec<_> = modifications.iter().map(|hours| now - hours * 3600).collect();
    let record = json!({
        "time": now - 60, "sample": sample(used_gib, 100), "filesystem_gib": 100, "history": history, "modifications": hours_ago,
    });
    json!({ "format": 1, "volumes": { volume: record } }).to_string()
}

async fn until(what: &str, holds: impl Fn() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "still not so: {what}");
        sleep(Duration::from_millis(50)).await;
    }
}

fn has_series(series: &[String], parts: &[&str]) -> bool {
    series.iter().any(|line| parts.iter().all(|part| line.contains(part)))
}
