//! What a set says about a claim, and the objects that are made from that. Nothing here does I/O.

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::schedules::SCHEDULE;
use crate::{
    model::{
        Error, GIB, Map, Result, quoted,
        restore::{Place, Replacement},
    },
    orchestrator::kubernetes::{
        objects, quantity,
        replacement::{self, MOVE},
    },
};

const SETTINGS: &str = "zonal.ebs.csi/";
/// The annotations that hold a claim's own settings, or that Helm needs in order to adopt it.
const KEPT_ANNOTATIONS: [&str; 2] = [SETTINGS, "meta.helm.sh/"];
const PROVISIONER_IDENTITY: &str = "storage.kubernetes.io/csiProvisionerIdentity";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Description {
    pv: String,
    class: Option<String>,
    attributes_class: Option<String>,
    access: Vec<String>,
    mode: Option<String>,
    fs: Option<String>,
    options: Option<Vec<String>>,
    context: Option<Map>,
    pub reclaim: Option<String>,
    extras: Option<Extras>,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Extras {
    labels: Map,
    annotations: Map,
}

impl Description {
    pub fn of(claim: &PersistentVolumeClaim, volume: &PersistentVolume) -> Self {
        let spec = volume.spec.clone().unwrap_or_default();
        let (csi, in_tree) = (spec.csi.unwrap_or_default(), spec.aws_elastic_block_store.unwrap_or_default());
        let mut context = csi.volume_attributes.unwrap_or_default();
        context.remove(PROVISIONER_IDENTITY);
        context.extend(in_tree.partition.map(|number| ("partition".to_owned(), number.to_string())));
        let mut annotations = claim.annotations().clone();
        annotations.retain(|key, _| key != MOVE && KEPT_ANNOTATIONS.iter().any(|it| key.starts_with(it)));
        Self {
            pv: volume.name_any(),
            class: spec.storage_class_name,
            attributes_class: spec.volume_attributes_class_name,
            access: spec.access_modes.unwrap_or_default(),
            mode: spec.volume_mode.filter(|mode| mode != "Filesystem"),
            fs: csi.fs_type.or(in_tree.fs_type),
            options: spec.mount_options,
            context: Some(context).filter(|context| !context.is_empty()),
            reclaim: spec.persistent_volume_reclaim_policy,
            extras: Some(Extras { labels: claim.labels().clone(), annotations })
                .filter(|it| *it != Extras::default()),
        }
    }

    pub fn into_json(self) -> Value {
        let mut fields = json!(self);
        fields.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
        fields
    }

    /// A claim under another name is not the application's, so it has none of its labels, and no schedule.
    pub fn for_restore(claim: &Replacement) -> Result<Self> {
        let mut described = Self::deserialize(&claim.wanted.description).map_err(|error| {
            Error::precondition(format!("the tags of {} do not describe a claim ({error})", claim.snapshot))
        })?;
        if claim.name != claim.wanted.claim {
            let annotations = Map::from([(SCHEDULE.to_owned(), "off".to_owned())]);
            (described.pv, described.extras) =
                ("restored".to_owned(), Some(Extras { annotations, ..Extras::default() }));
        }
        Ok(described)
    }

    /// Returns a claim, and a PersistentVolume that is reserved for it. That is retained until it is bound.
    pub fn objects(
        &self,
        driver: &str,
        (namespace, name): (&str, &str),
        new: &Place,
    ) -> Result<(PersistentVolumeClaim, PersistentVolume)> {
        let (pv, size) = (replacement::volume_name(&self.pv, &new.volume), format!("{}Gi", new.gib));
        let volume = json!({
            "metadata": {"name": pv, "annotations": {"pv.kubernetes.io/provisioned-by": driver}},
            "spec": {
                "capacity": {"storage": size},
                "accessModes": self.access,
                "volumeMode": self.mode,
                "storageClassName": self.class,
                "volumeAttributesClassName": self.attributes_class,
                "mountOptions": self.options,
                "persistentVolumeReclaimPolicy": "Retain",
                "claimRef": objects::claim_reference(namespace, name, None),
                "csi": {"driver": driver, "volumeHandle": new.volume, "fsType": self.fs, "volumeAttributes": self.context},
                "nodeAffinity": {"required": {"nodeSelectorTerms": replacement::rezoned(&[], &new.zone)}},
            },
        });
        let (labels, annotations) = self.extras.as_ref().map(|it| (&it.labels, &it.annotations)).unzip();
        let claim = json!({
            "metadata": {"namespace": namespace, "name": name, "labels": labels, "annotations": annotations},
            "spec": {
                "resources": {"requests": {"storage": size}},
                "accessModes": self.access,
                "volumeMode": self.mode,
                // Without a name, Kubernetes would give the claim the default class.
                "storageClassName": self.class.as_deref().unwrap_or_default(),
                "volumeAttributesClassName": self.attributes_class,
                "volumeName": pv,
            },
        });
        let built =
            serde_json::from_value(claim).and_then(|claim| Ok((claim, serde_json::from_value(volume)?)));
        built.map_err(|error| Error::internal(error.to_string()))
    }
}

/// A claim that a StatefulSet has made again has only the annotations of its template.
pub(super) fn lost_annotations(then: &Value, now: &Value) -> Vec<String> {
    let [then, now] =
        [then, now].map(|it| Map::deserialize(&it["extras"]["annotations"]).unwrap_or_default());
    let lost = then.into_iter().filter(|(key, _)| key.starts_with(SETTINGS) && !now.contains_key(key));
    lost.map(|(key, value)| format!("the annotation {key}={}", quoted(&value))).collect()
}

/// Returns the size that a claim asks for, or that its volume has if that is more.
pub(super) fn gib(claim: &PersistentVolumeClaim, volume: Option<&PersistentVolume>) -> u32 {
    let asked =
        claim.spec.as_ref().and_then(|spec| spec.resources.as_ref()?.requests.as_ref()?.get("storage"));
    let given = volume.and_then(|volume| volume.spec.as_ref()?.capacity.as_ref()?.get("storage"));
    let thousandths = [asked, given].into_iter().flatten().filter_map(quantity::value).max().unwrap_or(0);
    u32::try_from(thousandths.unsigned_abs().div_ceil(u128::from(GIB) * 1000)).unwrap_or(u32::MAX)
}
