//! Keeps the records of restores in Leases of the driver's namespace. In a claim's own namespace, a tenant could
//! write one that names somebody else's volume.

use k8s_openapi::api::{coordination::v1::Lease, storage::v1::CSIDriver};
use kube::{
    Api, ResourceExt,
    api::{ListParams, ObjectMeta, PostParams},
};

use super::{ClaimCatalog, SYSTEM_NAMESPACE};
use crate::{
    model::{Error, Kind, Result, dashed, restore::Record},
    orchestrator::{
        catalog::{Catalog, Stored},
        kubernetes::{
            api::{call, list},
            growth::pages::NAMESPACE,
        },
    },
};

/// The label, whose value is the driver's name, and the annotation that holds the record.
const RESTORE: &str = "zonal.ebs.csi/restore";
const OF_NAMESPACE: &str = "zonal.ebs.csi/restore-namespace";

impl ClaimCatalog {
    async fn leases(&self) -> Result<Api<Lease>> {
        let read = || async {
            let found =
                call("read the CSIDriver", Api::<CSIDriver>::all(self.client()).get_opt(self.driver()))
                    .await?;
            let named = found.and_then(|mut driver| driver.annotations_mut().remove(NAMESPACE));
            Ok::<_, Error>(named.unwrap_or_else(|| SYSTEM_NAMESPACE.to_owned()))
        };
        Ok(Api::namespaced(self.client(), self.home.get_or_try_init(read).await?))
    }

    fn lease_name(&self, record: &Record) -> String {
        format!("{}-restore-{}", dashed(self.driver()), record.key())
    }

    pub(super) async fn list_records(&self, namespace: Option<&str>) -> Result<Vec<Stored>> {
        let mut selector = format!("{RESTORE}={}", self.driver());
        selector.extend(namespace.map(|namespace| format!(",{OF_NAMESPACE}={namespace}")));
        let (leases, selection) = (self.leases().await?, ListParams::default().labels(&selector));
        list("list the records of restores", leases, selection, |it| Some(stored(&it)))
            .await?
            .into_iter()
            .collect()
    }

    pub(super) async fn read_record(&self, like: &Record) -> Result<Option<Stored>> {
        let lease =
            call("read the restore's record", self.leases().await?.get_opt(&self.lease_name(like))).await?;
        lease.as_ref().map(stored).transpose()
    }

    pub(super) async fn write_record(
        &self,
        record: &Record,
        version: Option<&str>,
    ) -> Result<Option<String>> {
        match self.send_record(record, version, PostParams::default()).await {
            Ok(lease) => Ok(lease.resource_version()),
            Err(error)
                if error.kind == Kind::Aborted || (error.kind == Kind::NotFound && version.is_some()) =>
            {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    pub(super) async fn send_record(
        &self,
        record: &Record,
        version: Option<&str>,
        options: PostParams,
    ) -> Result<Lease> {
        let name = self.lease_name(record);
        let labels = [(RESTORE, self.driver()), (OF_NAMESPACE, &record.namespace)];
        let metadata = ObjectMeta {
            name: Some(name.clone()),
            resource_version: version.map(str::to_owned),
            labels: Some(labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into()),
            annotations: Some([(RESTORE.to_owned(), serde_json::json!(record).to_string())].into()),
            ..Default::default()
        };
        let (leases, lease, doing) =
            (self.leases().await?, Lease { metadata, spec: None }, "write the restore's record");
        match version {
            Some(_) => call(doing, leases.replace(&name, &options, &lease)).await,
            None => call(doing, leases.create(&options, &lease)).await,
        }
    }
}

fn stored(lease: &Lease) -> Result<Stored> {
    let place = format!("the Lease {}/{}", lease.namespace().unwrap_or_default(), lease.name_any());
    let record = Record::read(lease.annotations().get(RESTORE).map_or("", String::as_str), &place)?;
    Ok(Stored { record, version: lease.resource_version().unwrap_or_default() })
}
