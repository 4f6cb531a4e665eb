//! Reports the claims whose volumes fail EC2's status checks.

use std::{convert::Infallible, time::Duration};

use tokio::time::sleep;

use crate::{
    ec2::Ec2,
    model::{Result, VolumeId},
    orchestrator::{
        claims::{Claim, Claims},
        kubernetes::events::Notice,
    },
    telemetry::{LoopHealth, Table, steward_metrics},
};

const SCAN_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(crate) struct VolumeHealth<C> {
    pub claims: C,
    pub ec2: Ec2,
}

impl<C: Claims> VolumeHealth<C> {
    pub async fn run(&self) -> Infallible {
        let (mut health, mut table) =
            (LoopHealth::start("volume-health"), steward_metrics().impaired_volumes());
        let mut reported = Vec::new();
        loop {
            let outcome = self.scan(&mut reported, &mut table, &health).await;
            if let Err(error) = &outcome {
                tracing::warn!(%error, "cannot tell which volumes are impaired");
            }
            health.end_pass(outcome.is_ok());
            sleep(SCAN_INTERVAL).await;
        }
    }

    /// A scan that fails changes nothing, because an error is no sign that a volume has recovered.
    async fn scan(
        &self,
        reported: &mut Vec<(VolumeId, Claim)>,
        table: &mut Table,
        health: &LoopHealth,
    ) -> Result<()> {
        let statuses = self.ec2.abnormal_volumes().await?;
        let claims = match statuses.is_empty() {
            true => Vec::new(),
            false => self.claims.of_volumes(|id| statuses.contains_key(id)).await?,
        };
        let impaired = || claims.iter().filter_map(|(id, claim)| Some((claim, statuses.get(id)?)));
        table.replace(impaired().map(|(claim, status)| {
            let labels = vec![
                ("claim_namespace", claim.namespace.clone()),
                ("claim", claim.name.clone()),
                ("volume_id", status.volume.to_string()),
                ("status", status.status.clone()),
            ];
            (labels, 1)
        }));
        for (claim, status) in impaired() {
            let message = format!("{status}; run: zonal-csi explain {}", status.volume);
            self.claims.report(claim, Notice::warning("VolumeImpaired", message)).await;
            health.advance();
        }
        for (id, claim) in reported.iter().filter(|(id, _)| !statuses.contains_key(id)) {
            let message = format!("EC2 no longer reports a problem with {id}");
            self.claims.report(claim, Notice::normal("VolumeRecovered", message)).await;
            health.advance();
        }
        *reported = claims;
        Ok(())
    }
}
