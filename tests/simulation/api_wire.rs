//! A simulated process's connection to Kubernetes.

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::SeqCst},
    },
    time::Duration,
};

use axum::{
    extract::Request,
    http::{Method, StatusCode},
    middleware::{Next, from_fn},
    response::IntoResponse,
};
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::{cluster::Cluster, process::Process, support::api_server::ApiServer};

impl Cluster {
    /// A connection on which calls take time, some replies are lost, and the process dies after `writes` writes.
    pub fn connect(&self, api: &ApiServer, process: &Process, writes: i64) -> kube::Client {
        let lost = if self.calm_since.get().is_some() { 0.0 } else { self.pick(&[0.0, 0.05]) };
        let rng = Arc::new(Mutex::new(fastrand::Rng::with_seed(self.draw_seed())));
        let (process, left) = (process.clone(), Arc::new(AtomicI64::new(writes)));
        let wire = move |request: Request, next: Next| {
            let (process, left, roll) = (process.clone(), left.clone(), rng.lock().f64());
            let is_write = request.method() != Method::GET && !request.uri().to_string().contains("dryRun");
            let delay = Duration::from_millis(rng.lock().u64(..150));
            async move {
                sleep(delay).await;
                if process.is_dead() {
                    std::future::pending::<()>().await;
                }
                let reply = next.run(request).await;
                if is_write && left.fetch_sub(1, SeqCst) == 1 {
                    process.kill();
                }
                if roll < lost { StatusCode::BAD_GATEWAY.into_response() } else { reply }
            }
        };
        kube::Client::new(api.router().layer(from_fn(wire)), "default")
    }
}
