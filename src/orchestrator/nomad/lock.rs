//! Leader election on the lock of a Nomad variable.

use reqwest::Method;
use serde_json::json;

use super::{http::Nomad, variables::segments};
use crate::{model::Result, orchestrator::leadership::Lock};

pub(crate) struct VariableLock {
    nomad: Nomad,
    path: String,
    /// Unique to this process. It is chosen here, so that an acquisition whose reply is lost can be repeated.
    id: String,
    is_held: bool,
}

impl VariableLock {
    pub fn new(nomad: Nomad, path: String) -> Self {
        Self { nomad, path, id: format!("{:032x}", fastrand::u128(..)), is_held: false }
    }

    /// Returns whether the operation succeeded, which it does not if another process holds the lock.
    async fn apply(&self, operation: &str) -> Result<bool> {
        // Ten seconds is the shortest TTL that Nomad allows. It waits for twice that.
        let body = json!({ "Path": self.path, "Lock": { "ID": self.id, "TTL": "10s", "LockDelay": "2s" } });
        let path = segments(&self.path);
        let request =
            self.nomad.request(Method::PUT, &path).query(&[(format!("lock-{operation}"), "")]).json(&body);
        let doing = format!("{operation} the lock of variable {}", self.path);
        Ok(self.nomad.send_unless_conflict(&doing, request).await?.is_some())
    }
}

impl Lock for VariableLock {
    fn name(&self) -> &str {
        &self.path
    }

    async fn hold(&mut self) -> Result<bool> {
        // A renewal fails for good if somebody has deleted the variable, so any failure ends the renewals.
        let was_held = std::mem::take(&mut self.is_held);
        self.is_held = self.apply(if was_held { "renew" } else { "acquire" }).await?;
        Ok(self.is_held)
    }

    async fn release(&mut self) -> Result<()> {
        self.apply("release").await.map(drop)
    }
}
