//! Reads from annotations whether a claim should grow, and whether another autoscaler sees to that.

use k8s_openapi::api::{core::v1::PersistentVolumeClaim, storage::v1::StorageClass};
use kube::ResourceExt;

use crate::{
    model::{Map, growth::Policy, quoted},
    orchestrator::{
        growth::{Wish, allow_expansion},
        kubernetes::quantity,
    },
};

const CEILING: &str = "zonal.ebs.csi/grow-up-to";
const DRY_RUN: &str = "zonal.ebs.csi/grow-dry-run";
/// Any other key that begins like this is taken for a mistyped one.
const FAMILY: &str = "zonal.ebs.csi/grow";

pub(super) fn of(claim: &PersistentVolumeClaim, class: Option<&StorageClass>) -> Wish {
    let none = Map::new();
    let (own, inherited) = (claim.annotations(), class.map_or(&none, ResourceExt::annotations));
    let is_mistyped = |key: &&String| {
        (key.starts_with(FAMILY) || key.ends_with("grow-up-to"))
            && ![CEILING, DRY_RUN].contains(&key.as_str())
    };
    if let Some(key) = own.keys().chain(inherited.keys()).find(is_mistyped) {
        return Wish::Mistaken(format!(
            "the annotation {} is unknown; use {CEILING} or {DRY_RUN}",
            quoted(key)
        ));
    }
    if claim.labels().contains_key(CEILING) && !own.contains_key(CEILING) {
        return Wish::Mistaken(format!("its {CEILING} is a label; make it an annotation"));
    }
    let setting = |key| (key, own.get(key).or(inherited.get(key)).map(String::as_str));
    let wish = Wish::from(Policy::parse(setting(CEILING), setting(DRY_RUN)));
    let is_block = claim.spec.as_ref().is_some_and(|spec| spec.volume_mode.as_deref() == Some("Block"));
    match (&wish, other_autoscaler(own, inherited), class) {
        (Wish::None | Wish::Mistaken(_), ..) => wish,
        _ if is_block && !own.contains_key(CEILING) => Wish::None,
        _ if is_block => {
            Wish::Mistaken(format!("a raw block volume has no usage to measure; remove {CEILING}"))
        }
        (_, Some(other), _) => Wish::ManagedBy(other),
        (_, _, None) => Wish::Mistaken(
            "Kubernetes expands only a claim whose StorageClass exists and has allowVolumeExpansion"
                .to_owned(),
        ),
        (_, _, Some(class)) if class.allow_volume_expansion != Some(true) => Wish::Mistaken(format!(
            "its StorageClass does not allow expansion; run: {}",
            allow_expansion(&class.name_any())
        )),
        _ => wish,
    }
}

fn other_autoscaler(claim: &Map, class: &Map) -> Option<&'static str> {
    let is_true = |annotations: &Map, key: &str| {
        annotations.get(key).is_some_and(|value| value.trim().eq_ignore_ascii_case("true"))
    };
    let limit = claim.get("resize.topolvm.io/storage_limit");
    let has_limit = limit.and_then(|text| quantity::of_text(text)).is_some_and(|limit| limit > 0);
    if has_limit && is_true(class, "resize.topolvm.io/enabled") {
        Some("topolvm/pvc-autoresizer")
    } else if is_true(claim, "pvc.autoscaling.gardener.cloud/is-enabled") {
        Some("gardener/pvc-autoscaler")
    } else if claim.keys().any(|key| key.starts_with("volume.autoscaler.kubernetes.io/"))
        && !is_true(claim, "volume.autoscaler.kubernetes.io/ignore")
    {
        Some("Kubernetes-Volume-Autoscaler")
    } else {
        None
    }
}
