//! Reads an installation of aws-ebs-csi-driver, and whatever in the cluster relies on it. Nothing here writes.

use std::collections::BTreeSet;

use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment},
    core::v1::{Node, PersistentVolume, PersistentVolumeClaim, ServiceAccount},
};
use kube::{
    Api, Client, Resource,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    api::{call, list},
    objects,
};
use crate::model::{Error, INCUMBENT_DRIVER_NAME, Kind, Result, listed};

/// Its chart, its manifests and the EKS add-on all give the plugin's container this name. So does no other.
pub(crate) const PLUGIN_CONTAINER: &str = "ebs-plugin";

/// The objects are JSON, as chart values are.
pub(crate) struct Installation {
    pub controller: Value,
    pub daemon_sets: Vec<Value>,
    pub service_accounts: Vec<Value>,
    pub storage_classes: Vec<Value>,
    pub snapshot_classes: Vec<Value>,
    pub attributes_classes: Vec<Value>,
    /// The cluster has VolumeAttributesClasses of the driver, but only under the beta API.
    pub has_beta_attributes: bool,
    pub reliances: Reliances,
}

/// The names of the objects that need something which only aws-ebs-csi-driver has.
#[derive(Default)]
pub(crate) struct Reliances {
    pub windows_volumes: Vec<String>,
    pub node_local_volumes: Vec<String>,
    pub hyperpod_nodes: Vec<String>,
    pub claims_with_modifications: Vec<String>,
}

pub(crate) async fn read(client: &Client) -> Result<Installation> {
    let mut controllers = running_the_plugin::<Deployment>(client, "list the Deployments").await?;
    if controllers.len() > 1 {
        let places = listed(controllers.iter().map(|it| &it["metadata"]["namespace"]));
        return Err(Error::precondition(format!(
            "aws-ebs-csi-driver has a controller in each of {places}; remove all but one"
        )));
    }
    let controller = controllers.pop().ok_or_else(|| {
        Error::not_found("this cluster runs no controller of aws-ebs-csi-driver; check the kubeconfig's context, or pass --values FILE")
    })?;
    let daemon_sets = running_the_plugin::<DaemonSet>(client, "list the DaemonSets").await?;
    let mut service_accounts = Vec::new();
    let account_of = |it: &Value| {
        let name = it["spec"]["template"]["spec"]["serviceAccountName"].as_str()?.to_owned();
        Some((it["metadata"]["namespace"].as_str()?.to_owned(), name))
    };
    for (namespace, name) in
        BTreeSet::from_iter(daemon_sets.iter().chain([&controller]).filter_map(account_of))
    {
        let accounts = Api::<ServiceAccount>::namespaced(client.clone(), &namespace);
        service_accounts
            .extend(call("read a service account", accounts.get_opt(&name)).await?.map(|it| json!(it)));
    }
    let attributes = |version| classes_at(client, version, "volumeattributesclasses", "driverName");
    let stable = attributes("storage.k8s.io/v1").await?;
    let beta = if stable.is_empty() { attributes("storage.k8s.io/v1beta1").await? } else { Vec::new() };
    Ok(Installation {
        storage_classes: classes_at(client, "storage.k8s.io/v1", "storageclasses", "provisioner").await?,
        snapshot_classes: classes_at(client, "snapshot.storage.k8s.io/v1", "volumesnapshotclasses", "driver")
            .await?,
        has_beta_attributes: !beta.is_empty(),
        attributes_classes: [stable, beta].concat(),
        reliances: reliances(client).await?,
        controller,
        daemon_sets,
        service_accounts,
    })
}

async fn running_the_plugin<K>(client: &Client, doing: &str) -> Result<Vec<Value>>
where
    K: Resource<DynamicType = ()> + DeserializeOwned + Serialize,
{
    let with_plugin = |object: K| {
        let object = json!(object);
        let containers = object["spec"]["template"]["spec"]["containers"].as_array()?;
        containers.iter().any(|it| it["name"] == PLUGIN_CONTAINER).then(|| object.clone())
    };
    list(doing, Api::all(client.clone()), ListParams::default(), with_plugin).await
}

/// A cluster that does not serve the API has no such class.
async fn classes_at(client: &Client, version: &str, plural: &str, driver_field: &str) -> Result<Vec<Value>> {
    let (group, version) = version.split_once('/').unwrap_or_default();
    let resource = ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, ""), plural);
    let of_the_driver =
        |class: DynamicObject| (class.data[driver_field] == INCUMBENT_DRIVER_NAME).then(|| json!(class));
    let classes = Api::all_with(client.clone(), &resource);
    match list(&format!("list the {plural}"), classes, ListParams::default(), of_the_driver).await {
        Err(error) if error.kind == Kind::NotFound => Ok(Vec::new()),
        classes => classes,
    }
}

async fn reliances(client: &Client) -> Result<Reliances> {
    let (mut found, everything) = (Reliances::default(), ListParams::default);
    let of_the_driver = |volume: PersistentVolume| {
        let is_its = objects::driver_of(&volume) == Some(INCUMBENT_DRIVER_NAME);
        Some((volume.metadata.name?, volume.spec?.csi?)).filter(|_| is_its)
    };
    for (name, csi) in
        list("list the PersistentVolumes", Api::all(client.clone()), everything(), of_the_driver).await?
    {
        if csi.fs_type.is_some_and(|it| it.eq_ignore_ascii_case("ntfs")) {
            found.windows_volumes.push(name);
        } else if csi.volume_handle.starts_with("local-ebs://") {
            found.node_local_volumes.push(name);
        }
    }
    let on_hyperpod = |node: Node| {
        let is_hyperpod = node.spec?.provider_id?.contains("hyperpod-");
        node.metadata.name.filter(|_| is_hyperpod)
    };
    found.hyperpod_nodes =
        list("list the nodes", Api::all(client.clone()), everything(), on_hyperpod).await?;
    let with_modification = |claim: PersistentVolumeClaim| {
        let asks = claim.metadata.annotations?.keys().any(|key| key.starts_with("ebs.csi.aws.com/"));
        Some(format!("{}/{}", claim.metadata.namespace?, claim.metadata.name?)).filter(|_| asks)
    };
    found.claims_with_modifications =
        list("list the claims", Api::all(client.clone()), everything(), with_modification).await?;
    Ok(found)
}
