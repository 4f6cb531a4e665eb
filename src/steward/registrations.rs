//! Reports an EBS volume that more than one claim stands for. Deleting either would destroy the data of both.

use std::{collections::BTreeSet, convert::Infallible, time::Duration};

use tokio::time::sleep;

use crate::{
    model::{Result, VolumeId, listed},
    orchestrator::{
        claims::{Claim, Claims},
        kubernetes::events::Notice,
    },
    telemetry::{LoopHealth, Table, steward_metrics},
};

const SCAN_INTERVAL: Duration = Duration::from_secs(5 * 60);

pub(super) struct Registrations<C> {
    pub claims: C,
}

impl<C: Claims> Registrations<C> {
    pub async fn run(&self) -> Infallible {
        let (mut health, mut table) =
            (LoopHealth::start("registrations"), steward_metrics().shared_volumes());
        loop {
            let outcome = self.scan(&mut table, &health).await;
            if let Err(error) = &outcome {
                tracing::warn!(%error, "cannot tell which volumes are registered twice");
            }
            health.end_pass(outcome.is_ok());
            sleep(SCAN_INTERVAL).await;
        }
    }

    async fn scan(&self, table: &mut Table, health: &LoopHealth) -> Result<()> {
        let shared = self.shared().await?;
        let mut rows = Vec::new();
        for (id, claim) in &shared {
            let sharers = shared.iter().filter(|(other, _)| other == id);
            let names: Vec<_> = sharers.map(|(_, it)| format!("{}/{}", it.namespace, it.name)).collect();
            if names.len() < 2 {
                continue;
            }
            let message = format!(
                "{} all stand for {id}, so deleting one destroys the data of all; run: zonal-csi explain {id}",
                listed(names)
            );
            self.claims.report(claim, Notice::warning("VolumeRegisteredTwice", message)).await;
            health.advance();
            let labels = [
                ("claim_namespace", &claim.namespace),
                ("claim", &claim.name),
                ("volume_id", &id.to_string()),
            ];
            rows.push((labels.map(|(name, value)| (name, value.clone())).to_vec(), 1));
        }
        table.replace(rows);
        Ok(())
    }

    /// The first pass keeps only ids, so that the claims of a large cluster are never all in memory.
    async fn shared(&self) -> Result<Vec<(VolumeId, Claim)>> {
        let mut seen = BTreeSet::new();
        let repeated = self.claims.of_volumes(|id| !seen.insert(id.clone())).await?;
        if repeated.is_empty() {
            return Ok(repeated);
        }
        self.claims.of_volumes(|id| repeated.iter().any(|(other, _)| other == id)).await
    }
}
