//! Reads the StorageClasses for `doctor`.

use k8s_openapi::api::storage::v1::StorageClass;
use kube::{Api, Client, ResourceExt, api::ListParams};

use super::api::list;
use crate::model::{Map, Result};

pub(crate) const IS_DEFAULT: &str = "storageclass.kubernetes.io/is-default-class";

pub(crate) struct Class {
    pub name: String,
    pub provisioner: String,
    pub parameters: Map,
    pub is_default: bool,
}

/// The oldest comes first.
pub(crate) async fn storage_classes(client: &Client) -> Result<Vec<Class>> {
    let mut classes: Vec<StorageClass> =
        list("list the StorageClasses", Api::all(client.clone()), ListParams::default(), Some).await?;
    classes.sort_by_key(ResourceExt::creation_timestamp);
    let summary = |class: StorageClass| Class {
        name: class.name_any(),
        is_default: class.annotations().get(IS_DEFAULT).is_some_and(|it| it == "true"),
        provisioner: class.provisioner,
        parameters: class.parameters.unwrap_or_default(),
    };
    Ok(classes.into_iter().map(summary).collect())
}
