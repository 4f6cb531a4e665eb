//! Keeps the steward's records of usage in Leases of its own namespace.
//!
//! The right to write ConfigMaps there would reach much further, since that namespace is usually kube-system.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::{coordination::v1::Lease, storage::v1::CSIDriver};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, ObjectMeta, Patch, PatchParams, PostParams},
};

use crate::{
    model::{
        Kind, Result, dashed,
        growth::{Records, read_pages},
    },
    orchestrator::kubernetes::api::{call, list},
};

/// The label, whose value is the driver's name, and the annotation that holds the page.
const USAGE: &str = "zonal.ebs.csi/usage";
/// The chart gives its CSIDriver this annotation.
pub(in crate::orchestrator::kubernetes) const NAMESPACE: &str = "zonal.ebs.csi/namespace";

pub(super) async fn load(client: &Client, namespace: &str, driver: &str) -> Result<BTreeMap<usize, String>> {
    let pages = labelled(Api::namespaced(client.clone(), namespace), &format!("{USAGE}={driver}")).await?;
    Ok(pages.into_iter().collect())
}

/// Returns the records of every steward, or in a controller's pod those of its own.
pub(crate) async fn usage_records(client: &Client) -> Result<Records> {
    let namespaces = match std::env::var("POD_NAMESPACE") {
        Ok(own) => vec![own],
        Err(_) => steward_namespaces(client).await?,
    };
    let mut pages = Vec::new();
    for namespace in BTreeSet::from_iter(namespaces) {
        pages.extend(labelled(Api::namespaced(client.clone(), &namespace), USAGE).await?);
    }
    Ok(read_pages(pages.into_iter().map(|(_, text)| text)))
}

/// Any tenant can write such a Lease, but only an administrator can write a CSIDriver.
async fn steward_namespaces(client: &Client) -> Result<Vec<String>> {
    let namespace = |mut driver: CSIDriver| driver.annotations_mut().remove(NAMESPACE);
    list("list CSIDrivers", Api::all(client.clone()), ListParams::default(), namespace).await
}

async fn labelled(leases: Api<Lease>, selector: &str) -> Result<Vec<(usize, String)>> {
    let page = |mut lease: Lease| {
        let number = lease.name_any().rsplit('-').next()?.parse().ok()?;
        Some((number, lease.annotations_mut().remove(USAGE)?))
    };
    list("list the records of usage", leases, ListParams::default().labels(selector), page).await
}

pub(super) async fn store(
    client: &Client,
    namespace: &str,
    driver: &str,
    number: usize,
    text: String,
) -> Result<()> {
    let name = format!("{}-usage-{number}", dashed(driver));
    let metadata = ObjectMeta {
        name: Some(name.clone()),
        labels: Some([(USAGE.to_owned(), driver.to_owned())].into()),
        annotations: Some([(USAGE.to_owned(), text)].into()),
        ..Default::default()
    };
    let (leases, lease) =
        (Api::<Lease>::namespaced(client.clone(), namespace), Lease { metadata, spec: None });
    let doing = format!("write the Lease {name}");
    match call(&doing, leases.patch(&name, &PatchParams::default(), &Patch::Merge(&lease))).await {
        Err(error) if error.kind == Kind::NotFound => {
            call(&doing, leases.create(&PostParams::default(), &lease)).await
        }
        outcome => outcome,
    }
    .map(drop)
}
