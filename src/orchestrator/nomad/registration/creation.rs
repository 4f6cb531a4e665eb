//! What a set says about a Nomad volume, and the registration that is made from that.

use serde_json::{Value, json};

use super::{Registration, has_mount_flags, text, users::Users};
use crate::{
    model::{
        Error, GIB, Result, quoted,
        restore::{Place, Replacement},
    },
    orchestrator::{
        Step,
        catalog::Purpose,
        nomad::{Nomad, Spec},
    },
};

const DESCRIBED: [&str; 6] =
    ["Name", "PluginID", "Topologies", "RequestedCapabilities", "MountOptions", "Context"];

/// Nomad has left out the secrets, and the values of the mount flags.
pub(in crate::orchestrator::nomad) fn describe(volume: &Value) -> Value {
    let mut description = json!({});
    for field in DESCRIBED.into_iter().filter(|field| !volume[field].is_null()) {
        description[field] = volume[field].clone();
    }
    if volume["Parameters"].as_object().is_some_and(|parameters| !parameters.is_empty()) {
        description["extras"] = json!({"Parameters": volume["Parameters"]});
    }
    description
}

impl Registration {
    pub(in crate::orchestrator::nomad) fn unregistered(
        nomad: &Nomad,
        claim: &Replacement,
        spec: Option<Spec>,
    ) -> Result<Self> {
        let described = &claim.wanted.description;
        if has_mount_flags(described) && spec.as_ref().is_none_or(|spec| spec.mount_flags.is_empty()) {
            return Err(Error::precondition(format!(
                "Nomad volume {} had mount flags, which Nomad does not reveal; pass its specification with --spec FILE",
                quoted(&claim.wanted.claim)
            )));
        }
        let plugin_id = spec.as_ref().and_then(|spec| spec.plugin_id.clone());
        Ok(Self {
            nomad: nomad.clone(),
            namespace: nomad.namespace(),
            id: claim.name.clone(),
            plugin_id: plugin_id.unwrap_or_else(|| text(described, "PluginID").to_owned()),
            users: Users::default(),
            volume: claim.wanted.volume.clone(),
            purpose: Purpose::Restore,
            spec,
        })
    }

    pub(in crate::orchestrator::nomad) async fn create(
        &self,
        claim: &Replacement,
        new: &Place,
    ) -> Result<Step> {
        if self.nomad.volume(&self.id).await?.is_none() {
            let (described, bytes) = (&claim.wanted.description, u64::from(new.gib) * GIB);
            let mut registration = json!({
                "ID": self.id,
                "Namespace": self.namespace,
                "Parameters": described["extras"]["Parameters"],
                "Capacity": bytes,
            });
            DESCRIBED.into_iter().for_each(|field| registration[field] = described[field].clone());
            if claim.name != claim.wanted.claim {
                registration["Name"] = json!(self.id);
            }
            self.register(self.for_copy(registration, &new.volume, &new.zone)?).await?;
        }
        self.wake_jobs_if_allowed().await;
        Ok(Step::Done)
    }
}
