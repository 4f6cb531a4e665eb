//! Reads schedules from the annotations of claims and classes.

use std::collections::BTreeMap;

use k8s_openapi::api::{
    core::v1::{PersistentVolume, PersistentVolumeClaim, Pod},
    storage::v1::StorageClass,
};
use kube::{Api, ResourceExt, api::ListParams};

use super::{ClaimCatalog, claim_uid};
use crate::{
    model::{Error, Result, quoted, sets::Schedule},
    orchestrator::{
        catalog::{Catalog, Scheduled, Wishes, group},
        kubernetes::{
            api::{list, visit},
            objects,
        },
    },
};

pub(super) const SCHEDULE: &str = "zonal.ebs.csi/snapshots";

impl ClaimCatalog {
    pub(super) async fn find_schedules(&self) -> Result<Vec<Scheduled>> {
        let all = ListParams::default;
        let of_class = |class: StorageClass| {
            let wish =
                wish(&class)?.map_err(|error| error.context(format!("in StorageClass {}", class.name_any())));
            Some((class.name_any(), wish))
        };
        let classes =
            BTreeMap::from_iter(list("list StorageClasses", Api::all(self.client()), all(), of_class).await?);
        let of_claim = |claim: PersistentVolumeClaim| {
            // The claim of an ephemeral volume ends with its pod.
            let lasts = claim.owner_references().iter().all(|owner| owner.kind != "Pod");
            let inherited = || classes.get(claim.spec.as_ref()?.storage_class_name.as_ref()?).cloned();
            let wish = wish(&claim).or_else(inherited).unwrap_or(Ok(None));
            lasts.then_some((claim.uid()?, ((claim.namespace()?, claim.name_any()), wish)))
        };
        let mut by_uid =
            BTreeMap::from_iter(list("list claims", Api::all(self.client()), all(), of_claim).await?);
        if by_uid.values().all(|(_, wish)| *wish == Ok(None)) {
            return Ok(Vec::new());
        }

        let mut wishes = Wishes::new();
        let add = |volume: PersistentVolume| {
            let is_ours = objects::driver_of(&volume) == Some(self.driver());
            wishes.extend(claim_uid(&volume).filter(|_| is_ours).and_then(|uid| by_uid.remove(uid)));
        };
        visit("list PersistentVolumes", Api::all(self.client()), all(), add).await?;
        let user = |pod: Pod| {
            let claims = Some(objects::lasting_claims(&pod))
                .filter(|it| !it.is_empty() && !objects::has_ended(&pod))?;
            Some((pod.namespace()?, pod.name_any(), claims))
        };
        Ok(group(&wishes, list("list the pods", Api::all(self.client()), all(), user).await?))
    }
}

/// Returns `None` if the object says nothing about a schedule.
fn wish(object: &impl ResourceExt) -> Option<Result<Option<Schedule>>> {
    if let Some(text) = object.annotations().get(SCHEDULE) {
        return Some(Schedule::parse(text).map_err(|error| error.context(format!("correct {SCHEDULE}"))));
    }
    let is_mistyped = |key: &&String| {
        let (prefix, name) = key.split_once('/').unwrap_or(("", key));
        (prefix.starts_with("zonal") && ["snap", "sched", "backup"].iter().any(|it| name.starts_with(it)))
            || (name == "snapshots" && prefix.contains("ebs"))
    };
    let mistake = match object.annotations().keys().find(is_mistyped) {
        Some(key) => format!("the annotation {} is unknown; use {SCHEDULE}", quoted(key)),
        None => object
            .labels()
            .contains_key(SCHEDULE)
            .then(|| format!("{SCHEDULE} is a label; make it an annotation"))?,
    };
    Some(Err(Error::invalid(mistake)))
}
