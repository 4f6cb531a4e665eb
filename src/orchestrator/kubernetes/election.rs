//! Leader election on a Lease. No two machines' clocks are compared: a Lease has expired when this
//! process has seen it unchanged for its whole duration.

use std::{convert::Infallible, time::Duration};

use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api, Client,
    api::{ObjectMeta, PostParams},
};
use tokio::time::Instant;

use super::api::call;
use crate::{
    model::Result,
    orchestrator::leadership::{self, Lock},
};

const LEASE_SECONDS: u8 = 15;

pub struct Election {
    api: Api<Lease>,
    name: String,
    identity: String,
    /// The Lease as last seen, and since when it has been so.
    seen: Option<(LeaseSpec, Instant)>,
}

impl Election {
    /// `identity` must be unique to this process. Without a namespace, the client's default is used.
    pub fn new(client: Client, namespace: Option<&str>, name: String, identity: String) -> Self {
        let namespace = namespace.unwrap_or(client.default_namespace()).to_owned();
        Self { api: Api::namespaced(client, &namespace), name, identity, seen: None }
    }

    /// Runs `work` whenever this process is the leader. Drops it as soon as another process holds the Lease,
    /// or the Lease has not been renewed in time.
    pub async fn lead<F: Future<Output = Infallible>>(&mut self, work: impl Fn() -> F) -> Infallible {
        leadership::lead(self, work).await
    }

    /// Lets the next leader start at once. If this fails, the Lease still expires.
    pub async fn resign(self) {
        leadership::resign(self).await;
    }

    fn is_holder(&self, spec: &LeaseSpec) -> bool {
        spec.holder_identity.as_ref() == Some(&self.identity)
    }

    fn is_free(&mut self, spec: &LeaseSpec) -> bool {
        self.seen.take_if(|(seen, _)| seen != spec);
        let (_, since) = self.seen.get_or_insert_with(|| (spec.clone(), Instant::now()));
        let seconds = spec.lease_duration_seconds.unwrap_or(LEASE_SECONDS.into()).unsigned_abs();
        spec.holder_identity.as_deref().is_none_or(str::is_empty)
            || since.elapsed() > Duration::from_secs(seconds.into())
    }

    fn renewal(&self, mut spec: LeaseSpec) -> LeaseSpec {
        spec.renew_time = Some(MicroTime(Timestamp::now()));
        spec.lease_duration_seconds = Some(LEASE_SECONDS.into());
        if !self.is_holder(&spec) {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = spec.renew_time.clone();
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec
    }
}

impl Lock for Election {
    fn name(&self) -> &str {
        &self.name
    }

    /// If two processes try at once, the resource version lets only one succeed.
    async fn hold(&mut self) -> Result<bool> {
        let options = PostParams::default();
        let Some(mut lease) = call("get the Lease", self.api.get_opt(&self.name)).await? else {
            let metadata = ObjectMeta { name: Some(self.name.clone()), ..Default::default() };
            let lease = Lease { metadata, spec: Some(self.renewal(LeaseSpec::default())) };
            return call("create the Lease", self.api.create(&options, &lease)).await.map(|_| true);
        };
        let spec = lease.spec.take().unwrap_or_default();
        if !self.is_holder(&spec) && !self.is_free(&spec) {
            return Ok(false);
        }
        lease.spec = Some(self.renewal(spec));
        call("update the Lease", self.api.replace(&self.name, &options, &lease)).await.map(|_| true)
    }

    async fn release(&mut self) -> Result<()> {
        let Some(mut lease) = call("get the Lease", self.api.get_opt(&self.name)).await? else {
            return Ok(());
        };
        if let Some(spec) = lease.spec.as_mut().filter(|spec| self.is_holder(spec)) {
            spec.holder_identity = None;
            call("release the Lease", self.api.replace(&self.name, &PostParams::default(), &lease)).await?;
        }
        Ok(())
    }
}
