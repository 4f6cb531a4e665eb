//! What `restore` and `recover` need of Nomad, besides what a move does.

use reqwest::Method;
use serde_json::json;

use super::VolumeCatalog;
use crate::{
    model::{
        Kind, Result, VolumeId, Zone,
        restore::{Place, Record, Replacement},
    },
    orchestrator::{
        Binding, Step,
        catalog::{Answer, Catalog, Names, Nodes, Purpose, User},
        nomad::{
            Listed, Registration, Spec, jobs::JobAllocation, registration::kept_by_disconnect,
            variables::UNREACHED_INDEX,
        },
        usage::ClaimName,
        workloads::{Holding, Movable, Workloads},
    },
};

impl VolumeCatalog {
    fn spec(&self, namespace: &str, id: &str) -> Option<Spec> {
        let name = ClaimName::Nomad { namespace: namespace.to_owned(), id: id.to_owned() };
        self.allocations.specs.iter().find(|spec| spec.describes(&name)).cloned()
    }

    async fn registration(
        &self,
        namespace: &str,
        id: &str,
        purpose: Purpose,
    ) -> Result<Option<Registration>> {
        Registration::find_for(&self.nomad(namespace), id, self.driver(), self.spec(namespace, id), purpose)
            .await
    }

    /// The specification may be that of the original, if this is restored under another id.
    fn unregistered(&self, namespace: &str, claim: &Replacement) -> Result<Registration> {
        let spec = self.spec(namespace, &claim.name).or_else(|| self.spec(namespace, &claim.wanted.claim));
        Registration::unregistered(&self.nomad(namespace), claim, spec)
    }

    async fn allocation_claims(&self, prefix: &str) -> Result<Option<User>> {
        let (allocation, claims) = match self.allocations.claims_of(prefix).await {
            Err(error) if error.kind == Kind::NotFound && error.message.contains("has no allocation") => {
                return Ok(None);
            }
            found => found?,
        };
        let (nomad, mut ids) = (self.nomad(&allocation.namespace), Vec::new());
        for (_, id) in claims.iter().map(ClaimName::parts) {
            ids.extend(
                nomad.volume(id).await?.is_none_or(|it| it.provider == self.driver()).then(|| id.to_owned()),
            );
        }
        Ok(Some(User { namespace: allocation.namespace, name: allocation.name, claims: ids }))
    }

    async fn find_residents(&self) -> Result<Vec<(Holding, Vec<Zone>)>> {
        let resident = |listed: Listed| {
            let volume = listed.external_id.parse().ok().filter(|_| listed.provider == self.driver())?;
            let zones = listed.zones().collect();
            let claim = ClaimName::Nomad { namespace: listed.namespace, id: listed.id };
            Some((Holding { claim, volume, is_ours: true }, zones))
        };
        let nomad = &self.allocations.nomad;
        let mut residents: Vec<_> = nomad.all_volumes().await?.into_iter().filter_map(resident).collect();
        // A move that the zone's loss has interrupted may have deregistered its volume.
        for (moving, zones) in nomad.recorded_places(self.driver(), true).await? {
            if moving.is_ours && residents.iter().all(|(other, _)| other.claim != moving.claim) {
                residents.push((moving, zones));
            }
        }
        Ok(residents)
    }

    async fn find_nodes(&self) -> Result<Nodes> {
        let (everywhere, mut nodes) = (self.nomad("*"), Nodes::default());
        let mut ready = everywhere.clients().await?;
        ready.retain(|client| client.status == "ready");
        let mut allocations: Vec<JobAllocation> =
            everywhere.list("list the allocations", &["allocations"], &[("task_states", "false")]).await?;
        allocations.retain(|it| it.is_live() || matches!(it.client_status.as_str(), "lost" | "unknown"));
        allocations.sort_by_key(|it| (it.is_live(), it.create_index));
        for JobAllocation { namespace, name, node_id, node_name, client_status, .. } in allocations {
            let (workload, reports) =
                (format!("allocation {namespace}/{name}"), ready.iter().any(|it| it.id == node_id));
            if client_status == "unknown" {
                nodes.delays.insert(workload.clone(), kept_by_disconnect(&node_name, &node_id));
            }
            nodes.of_workloads.insert(workload, (node_name, reports));
        }
        nodes.reporting.extend(ready.iter().map(|client| (client.name.clone(), client.zone())));
        Ok(nodes)
    }

    async fn check_restore(&self, record: &Record, claim: &Replacement, is_reachable: bool) -> Result<()> {
        let purpose = if record.lost_zone.is_some() { Purpose::Recovery } else { Purpose::Restore };
        if claim.old.is_none() && self.allocations.lacks_namespace(&record.namespace).await {
            return self.unregistered(&record.namespace, claim).map(drop);
        }
        self.write_record(record, Some(&UNREACHED_INDEX.to_string())).await?;
        let Some(registered) = self.registration(&record.namespace, &claim.name, purpose).await? else {
            return self.unregistered(&record.namespace, claim)?.rehearse_rights().await;
        };
        match is_reachable {
            true => registered.check(&claim.wanted.zone).await?,
            false => registered.rehearse_rights().await?,
        }
        registered.check_restart().await
    }
}

impl Names for VolumeCatalog {
    fn workloads(&self) -> &dyn Workloads {
        &self.allocations
    }

    fn claims_of<'a>(&'a self, _: &'a str, name: &'a str) -> Answer<'a, Option<User>> {
        Box::pin(self.allocation_claims(name))
    }

    fn residents(&self) -> Answer<'_, Vec<(Holding, Vec<Zone>)>> {
        Box::pin(self.find_residents())
    }

    fn nodes(&self) -> Answer<'_, Nodes> {
        Box::pin(self.find_nodes())
    }

    fn binding<'a>(
        &'a self,
        namespace: &'a str,
        claim: &'a str,
        purpose: Purpose,
    ) -> Answer<'a, Option<Movable>> {
        Box::pin(async move {
            Ok(self.registration(namespace, claim, purpose).await?.map(|found| Movable::Nomad(found.into())))
        })
    }

    fn check<'a>(&'a self, record: &'a Record, claim: &'a Replacement, is_reachable: bool) -> Answer<'a, ()> {
        Box::pin(self.check_restore(record, claim, is_reachable))
    }

    fn ensure_namespace<'a>(&'a self, namespace: &'a str) -> Answer<'a, ()> {
        Box::pin(async move {
            if self.allocations.lacks_namespace(namespace).await {
                let nomad = &self.allocations.nomad;
                let request =
                    nomad.request(Method::PUT, &["namespace", namespace]).json(&json!({"Name": namespace}));
                nomad.send(&format!("create the namespace {namespace}"), request).await?;
            }
            Ok(())
        })
    }

    fn create<'a>(&'a self, namespace: &'a str, claim: &'a Replacement, new: &'a Place) -> Answer<'a, Step> {
        Box::pin(async move { self.unregistered(namespace, claim)?.create(claim, new).await })
    }

    fn clear_way<'a>(&'a self, _: &'a VolumeId) -> Answer<'a, Step> {
        Box::pin(async { Ok(Step::Done) })
    }
}
