//! Finds the claims that stand for EBS volumes, and records Events on them.

use k8s_openapi::api::core::v1::PersistentVolume;
use kube::{Api, Client, api::ListParams};

use super::{
    api::list,
    claim::records,
    events::{Events, Notice},
    objects,
    replacement::Record,
};
use crate::{
    model::{Result, VolumeId},
    orchestrator::{
        claims::{Claim, Claims},
        usage::ClaimName,
    },
};

#[derive(Clone)]
pub(crate) struct ClaimFinder {
    pub client: Client,
    pub events: Events,
    pub driver: String,
    /// The steward's own namespace.
    pub home: String,
}

impl Claims for ClaimFinder {
    async fn of_volumes(
        &self,
        mut is_wanted: impl FnMut(&VolumeId) -> bool + Send,
    ) -> Result<Vec<(VolumeId, Claim)>> {
        let entry = |volume: PersistentVolume| {
            let is_bound = volume.status.as_ref()?.phase.as_deref() == Some("Bound");
            let is_ours = objects::driver_of(&volume) == Some(&self.driver);
            let id = objects::ebs_volume(&volume).filter(|id| is_bound && is_ours && is_wanted(id))?;
            let claim = volume.spec?.claim_ref?;
            Some((id, Claim { namespace: claim.namespace?, name: claim.name?, uid: claim.uid }))
        };
        let volumes = Api::all(self.client.clone());
        list("list PersistentVolumes", volumes, ListParams::default(), entry).await
    }

    async fn with_move_records(&self) -> Result<Vec<(VolumeId, Claim)>> {
        let entry = |(volume, record): (PersistentVolume, Result<Record>)| {
            let is_ours = objects::driver_of(&volume) == Some(&self.driver);
            let id =
                objects::ebs_volume(&volume).filter(|_| is_ours && !record.is_ok_and(|it| it.restore))?;
            let claim = volume.spec?.claim_ref?;
            Some((id, Claim { namespace: claim.namespace?, name: claim.name?, uid: claim.uid }))
        };
        Ok(records(&self.client).await?.into_iter().filter_map(entry).collect())
    }

    fn name(&self, claim: &Claim) -> (ClaimName, &str) {
        (ClaimName::Kubernetes { namespace: claim.namespace.clone(), name: claim.name.clone() }, &self.driver)
    }

    async fn report(&self, claim: &Claim, notice: Notice) {
        let object = objects::claim_reference(&claim.namespace, &claim.name, claim.uid.clone());
        self.events.publish(&object, notice).await;
    }
}
