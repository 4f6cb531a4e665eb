//! What the steward asks of either orchestrator about the claims of its volumes.

use super::kubernetes::events::Notice;
use crate::model::{Result, VolumeId};

/// A PersistentVolumeClaim, or a volume registered with Nomad.
pub(crate) struct Claim {
    pub namespace: String,
    pub name: String,
    pub uid: Option<String>,
}

pub(crate) trait Claims: Clone + Send + Sync + 'static {
    /// Returns the claims of this driver's volumes. It asks `is_wanted` once for each claim.
    fn of_volumes(
        &self,
        is_wanted: impl FnMut(&VolumeId) -> bool + Send,
    ) -> impl Future<Output = Result<Vec<(VolumeId, Claim)>>> + Send;

    /// Tells the claim's owner, as far as the orchestrator has a way to.
    fn report(&self, claim: &Claim, notice: Notice) -> impl Future<Output = ()> + Send;
}
