//! A caller that retries as the Kubernetes sidecars and Nomad do.

use std::{cell::Cell, time::Duration};

use tokio::time::{Instant, sleep, sleep_until};
use tonic::{Request, Response, Status};
use zonal_csi::csi::ControllerService;

use crate::cluster::Cluster;

pub struct Caller<'a> {
    cluster: &'a Cluster,
    timeout: Duration,
    replica: Cell<usize>,
    /// The chance, at each attempt, that it goes to the other controller.
    fickleness: f64,
    /// When it last left each controller.
    left: [Cell<Option<Instant>>; 2],
}

impl<'a> Caller<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        // The sidecars' default, the chart's, and Nomad's.
        let timeout = Duration::from_secs(cluster.pick(&[15, 60, 120]));
        Self {
            cluster,
            timeout,
            replica: cluster.pick(&[0, 1]).into(),
            fickleness: 0.2,
            left: Default::default(),
        }
    }

    pub fn loyal(cluster: &'a Cluster) -> Self {
        Self { fickleness: 0.0, ..Self::new(cluster) }
    }

    pub fn replica(&self) -> usize {
        self.replica.get()
    }

    /// Retries until `call` succeeds. Each attempt's reply goes through `check`.
    ///
    /// Promise 5: an attempt that begins once the faults have stopped must be the last.
    pub async fn until_ok<M: Clone, T>(
        &self,
        message: M,
        call: impl AsyncFn(&ControllerService, Request<M>) -> Result<Response<T>, Status>,
        check: impl Fn(Result<&T, &Status>),
    ) -> T {
        let mut backoff = Duration::from_millis(500);
        for _ in 0..100 {
            self.maybe_change_controller().await;
            let is_calm = self.is_calm();
            let reply = self.once(self.replica(), message.clone(), &call).await;
            if let Some(reply) = &reply {
                check(reply.as_ref());
            }
            match reply {
                Some(Ok(reply)) => return reply,
                // These causes outlast the faults: another change under way, and twins for an operator to remove.
                Some(Err(status))
                    if ["IncorrectModificationState", "several snapshots"]
                        .iter()
                        .any(|cause| status.message().contains(cause)) => {}
                failed => {
                    assert!(!is_calm, "promise 5: with no fault left, {:?}", failed.and_then(Result::err))
                }
            }
            sleep(backoff).await;
            backoff = (backoff * 2).min(Duration::from_secs(16));
        }
        panic!("a hundred attempts failed");
    }

    /// One attempt. `None` if the controller died, or the caller did.
    pub async fn once<M, T>(
        &self,
        replica: usize,
        message: M,
        call: &impl AsyncFn(&ControllerService, Request<M>) -> Result<Response<T>, Status>,
    ) -> Option<Result<T, Status>> {
        let (replica, is_calm) = (self.cluster.replica(replica), self.is_calm());
        let timeout = if is_calm { Duration::from_secs(600) } else { self.timeout };
        let mut request = Request::new(message);
        request.set_timeout(timeout);
        let hangs_up = !is_calm && self.cluster.chance(0.05);
        tokio::select! {
            biased;
            reply = replica.process.run(call(&replica.service, request)) => Some(reply?.map(Response::into_inner)),
            () = self.cluster.pause_up_to(Duration::from_secs(2)), if hangs_up => None,
            () = sleep(timeout) => panic!("no answer before the caller's deadline"),
        }
    }

    fn is_calm(&self) -> bool {
        self.cluster.calm_since.get().is_some_and(|since| Instant::now() >= since)
    }

    /// A lease or a health check takes longer than the read lag to send a caller back to a controller
    /// that it left. One that has restarted can be used at once.
    async fn maybe_change_controller(&self) {
        if self.cluster.chance(self.fickleness) {
            let (from, to) = (self.replica(), 1 - self.replica());
            if let Some(left) = self.left[to].get().filter(|left| *left > self.cluster.replica(to).started) {
                sleep_until(left + self.cluster.max_read_lag).await;
            }
            self.left[from].set(Some(Instant::now()));
            self.replica.set(to);
        }
    }
}
