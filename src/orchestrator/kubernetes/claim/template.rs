//! A StatefulSet may make a claim again from its template before the move does. That claim must be able to bind
//! to the copy, or it would get an empty volume.

use std::fmt;

use k8s_openapi::{
    api::{
        apps::v1::StatefulSet,
        core::v1::{PersistentVolume, PersistentVolumeClaim},
    },
    apimachinery::pkg::api::resource::Quantity,
};
use kube::{Api, ResourceExt, api::ListParams};
use serde_json::json;

use super::Claim;
use crate::{
    model::{Error, Result, shell_word},
    orchestrator::kubernetes::{api::list, quantity},
};

/// What in a claim's spec keeps Kubernetes from binding it to a volume, even to one that is reserved for it.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::orchestrator::kubernetes) enum Misfit {
    Size,
    AttributesClass,
    VolumeMode,
    AccessMode,
}

impl Claim {
    /// Returns the name and the template of a StatefulSet that, at its present scale, would make this claim.
    pub(super) async fn template(&self) -> Result<Option<(String, PersistentVolumeClaim)>> {
        self.find_template(false).await
    }

    /// Returns the template even of a StatefulSet that is scaled down, because it may be scaled up at any time.
    pub(super) async fn template_at_any_scale(&self) -> Result<Option<PersistentVolumeClaim>> {
        Ok(self.find_template(true).await?.map(|(_, template)| template))
    }

    async fn find_template(&self, at_any_scale: bool) -> Result<Option<(String, PersistentVolumeClaim)>> {
        let sets = Api::<StatefulSet>::namespaced(self.client.clone(), &self.namespace);
        let maker =
            |set: StatefulSet| Some((set.name_any(), template_of(&set, &self.name, at_any_scale)?.clone()));
        Ok(list("list the StatefulSets", sets, ListParams::default(), maker).await?.pop())
    }

    /// Its advice never includes scaling down, which can delete the claim and its data.
    pub(super) async fn check_template(&self, old: &PersistentVolume) -> Result<()> {
        let Some((set, template)) = self.template().await? else { return Ok(()) };
        let mut new = old.clone();
        admit(&mut new, &template);
        let Some(misfit) = misfit(&template, &new) else { return Ok(()) };
        let spec = match misfit {
            Misfit::Size => Some(json!({"resources": {"requests": {"storage": request(&template)}}})),
            Misfit::AttributesClass => {
                Some(json!({"volumeAttributesClassName": attributes_class(&template)}))
            }
            Misfit::VolumeMode | Misfit::AccessMode => None,
        };
        let advice = spec.map_or("make its template match the claim first".to_owned(), |spec| {
            let (namespace, name, patch) = (&self.namespace, &self.name, json!({"spec": spec}).to_string());
            format!(
                "first give the claim the same: kubectl patch pvc -n {namespace} {name} -p {}",
                shell_word(&patch)
            )
        });
        Err(Error::precondition(format!(
            "StatefulSet {set} would recreate {self} with {misfit}, and so get a blank volume; {advice}"
        )))
    }
}

/// Gives a new PersistentVolume the template's attributes class, until its claim is bound. A volume that has no
/// class is left as it is, because Kubernetes does not let a class be removed again.
pub(super) fn admit(new: &mut PersistentVolume, template: &PersistentVolumeClaim) {
    let class = &mut new.spec.get_or_insert_default().volume_attributes_class_name;
    if class.is_some() {
        *class = attributes_class(template).cloned();
    }
}

pub(in crate::orchestrator::kubernetes) fn misfit(
    claim: &PersistentVolumeClaim,
    volume: &PersistentVolume,
) -> Option<Misfit> {
    let (wanted, offered) = (claim.spec.as_ref()?, volume.spec.as_ref()?);
    let capacity = offered.capacity.as_ref().and_then(|it| quantity::value(it.get("storage")?));
    let mode = |mode: &Option<String>| mode.clone().unwrap_or_else(|| "Filesystem".to_owned());
    let modes = offered.access_modes.as_deref().unwrap_or_default();
    [
        (request(claim).and_then(quantity::value) > capacity, Misfit::Size),
        (attributes_class(claim) != offered.volume_attributes_class_name.as_ref(), Misfit::AttributesClass),
        (mode(&wanted.volume_mode) != mode(&offered.volume_mode), Misfit::VolumeMode),
        (wanted.access_modes.iter().flatten().any(|mode| !modes.contains(mode)), Misfit::AccessMode),
    ]
    .into_iter()
    .find_map(|(is_so, misfit)| is_so.then_some(misfit))
}

pub(super) fn request(claim: &PersistentVolumeClaim) -> Option<&Quantity> {
    claim.spec.as_ref()?.resources.as_ref()?.requests.as_ref()?.get("storage")
}

pub(super) fn attributes_class(claim: &PersistentVolumeClaim) -> Option<&String> {
    claim.spec.as_ref()?.volume_attributes_class_name.as_ref().filter(|name| !name.is_empty())
}

fn template_of<'a>(
    set: &'a StatefulSet,
    claim: &str,
    at_any_scale: bool,
) -> Option<&'a PersistentVolumeClaim> {
    let (spec, (stem, ordinal)) = (set.spec.as_ref()?, claim.rsplit_once('-')?);
    let first = spec.ordinals.as_ref().and_then(|it| it.start).unwrap_or(0);
    let replicas = if at_any_scale { i32::MAX } else { spec.replicas.unwrap_or(1) };
    let is_wanted = (0..replicas).contains(&ordinal.parse::<i32>().ok()?.checked_sub(first)?);
    let mut templates = spec.volume_claim_templates.iter().flatten();
    templates.find(|template| is_wanted && stem == format!("{}-{}", template.name_any(), set.name_any()))
}

impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Size => "a larger size",
            Self::AttributesClass => "another VolumeAttributesClass",
            Self::VolumeMode => "another volume mode",
            Self::AccessMode => "another access mode",
        })
    }
}
