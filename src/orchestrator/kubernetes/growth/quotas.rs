//! How far ResourceQuotas and LimitRanges let a claim grow.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{LimitRange, PersistentVolumeClaim, ResourceQuota},
    apimachinery::pkg::api::resource::Quantity,
};
use kube::{Api, Client, ResourceExt, api::ListParams};

use crate::{
    model::{GIB, Result},
    orchestrator::{
        growth::Quota,
        kubernetes::{api::visit, lookup},
    },
};

const STORAGE: &str = "requests.storage";
/// This follows the name of a StorageClass.
const OF_CLASS: &str = ".storageclass.storage.k8s.io/requests.storage";

/// By namespace.
#[derive(Default)]
pub(super) struct Quotas(BTreeMap<String, Vec<Limit>>);

struct Limit {
    name: String,
    class: Option<String>,
    room: Room,
}

enum Room {
    /// The bytes that the claims may add together.
    Left(u64),
    /// The bytes that each claim may have.
    Each(u64),
}

impl Quotas {
    /// The API server enforces them anyway, so growth goes on if they cannot be read.
    pub async fn read(client: &Client) -> Self {
        let mut quotas = Self::default();
        if let Err(error) = quotas.fill(client).await {
            tracing::warn!(%error, "growth cannot warn of quotas");
        }
        quotas
    }

    async fn fill(&mut self, client: &Client) -> Result<()> {
        let all = ListParams::default;
        visit("list ResourceQuotas", Api::all(client.clone()), all(), |it| self.add_quota(&it)).await?;
        visit("list LimitRanges", Api::all(client.clone()), all(), |it| self.add_range(&it)).await
    }

    fn add_quota(&mut self, quota: &ResourceQuota) {
        // One with a scope may not apply to a claim. If it does, its refusal is reported.
        let has_scope =
            quota.spec.as_ref().is_some_and(|it| it.scopes.is_some() || it.scope_selector.is_some());
        let Some(status) = quota.status.as_ref().filter(|_| !has_scope) else { return };
        for (key, hard) in status.hard.iter().flatten() {
            let class = key.strip_suffix(OF_CLASS).map(str::to_owned);
            let Some(hard) = lookup::bytes(hard).filter(|_| key == STORAGE || class.is_some()) else {
                continue;
            };
            let room = Room::Left(hard.saturating_sub(amount(status.used.as_ref(), key).unwrap_or(0)));
            let name = format!("the ResourceQuota {}", quota.name_any());
            self.0.entry(quota.namespace().unwrap_or_default()).or_default().push(Limit {
                name,
                class,
                room,
            });
        }
    }

    fn add_range(&mut self, range: &LimitRange) {
        let items =
            range.spec.iter().flat_map(|spec| &spec.limits).filter(|it| it.type_ == "PersistentVolumeClaim");
        for room in items.filter_map(|item| amount(item.max.as_ref(), "storage")).map(Room::Each) {
            let name = format!("the LimitRange {}", range.name_any());
            self.0.entry(range.namespace().unwrap_or_default()).or_default().push(Limit {
                name,
                class: None,
                room,
            });
        }
    }

    pub fn for_claim(&self, claim: &PersistentVolumeClaim) -> Option<Quota> {
        let spec = claim.spec.as_ref()?;
        let requested = amount(spec.resources.as_ref()?.requests.as_ref(), "storage")?;
        let limits = self.0.get(claim.metadata.namespace.as_ref()?)?.iter();
        let quota = |limit: &Limit| {
            let bytes = match limit.room {
                Room::Left(left) => requested.saturating_add(left),
                Room::Each(most) => most,
            };
            Quota { size_gib: u32::try_from(bytes / GIB).unwrap_or(u32::MAX), name: limit.name.clone() }
        };
        let own = limits.filter(|limit| limit.class.is_none() || limit.class == spec.storage_class_name);
        own.map(quota).min_by_key(|quota| quota.size_gib)
    }
}

fn amount(amounts: Option<&BTreeMap<String, Quantity>>, key: &str) -> Option<u64> {
    lookup::bytes(amounts?.get(key)?)
}
