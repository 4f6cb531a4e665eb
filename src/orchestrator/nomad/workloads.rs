//! Finds the allocations and the volumes that `move` and `evacuate` work on.

use std::collections::BTreeMap;

use futures::future::BoxFuture;
use serde::de::IgnoredAny;

use super::{
    Registration, Spec,
    allocation_facts::allocation_name,
    http::Nomad,
    jobs::{Group, Job, JobAllocation},
    lookup::Listed,
    room::ClientsAndAllocations,
};
use crate::{
    model::{Error, Result, quoted},
    orchestrator::{
        usage::ClaimName,
        workloads::{Holding, Movable, Replicas, Room, Scope, Workload, Workloads},
    },
};

pub(crate) struct Allocations {
    pub nomad: Nomad,
    pub driver: String,
    pub specs: Vec<Spec>,
}

/// One of the allocations that a job should have.
pub(super) struct Slot<'a> {
    pub job: &'a Job,
    pub group: &'a Group,
    pub name: String,
    index: u32,
}

pub(super) fn slots(job: &Job) -> impl Iterator<Item = Slot<'_>> {
    job.groups.iter().flat_map(move |group| {
        (0..group.count).map(move |index| Slot {
            job,
            group,
            name: allocation_name(job, group, index),
            index,
        })
    })
}

impl Slot<'_> {
    pub fn workload_name(&self) -> String {
        format!("allocation {}/{}", self.job.namespace, self.name)
    }

    pub fn has(&self, allocation: &JobAllocation) -> bool {
        allocation.namespace == self.job.namespace && allocation.name == self.name
    }

    pub fn claims(&self) -> impl Iterator<Item = ClaimName> {
        let claim = |id| ClaimName::Nomad { namespace: self.job.namespace.clone(), id };
        self.group.csi_volumes().map(move |block| claim(block.id(self.index)))
    }
}

impl Allocations {
    /// Finds the allocation whose id begins with `prefix`, and the volumes that its job asks for.
    pub(super) async fn claims_of(&self, prefix: &str) -> Result<(JobAllocation, Vec<ClaimName>)> {
        // Nomad takes only whole bytes of an id.
        let whole: String = prefix.chars().take(8.min(prefix.len() & !1)).collect();
        let (everywhere, selection) = (self.nomad.in_namespace("*"), [("prefix", whole.as_str())]);
        let mut found: Vec<JobAllocation> =
            everywhere.list("list the allocations", &["allocations"], &selection).await?;
        found.retain(|allocation| allocation.id.starts_with(prefix));
        let count = found.len();
        let Some(allocation) = found.pop().filter(|_| count == 1) else {
            return Err(Error::not_found(match count {
                0 => format!(
                    "Nomad has no allocation {prefix}; see nomad job allocs JOB, or name the volumes instead"
                ),
                count => format!("the ids of {count} allocations begin with {prefix}; give more of it"),
            }));
        };
        let job = self.nomad.in_namespace(&allocation.namespace).job(&allocation.job_id).await?;
        let slot = job.iter().flat_map(slots).find(|slot| slot.has(&allocation));
        Ok((allocation, slot.iter().flat_map(Slot::claims).collect()))
    }

    /// Finds this driver's volumes of such an allocation. Also returns a warning about each EBS volume of another
    /// driver.
    pub async fn volumes_of(&self, prefix: &str) -> Result<(Vec<Movable>, Vec<String>)> {
        let (allocation, claims) = self.claims_of(prefix).await?;
        let (mut volumes, mut others) = (Vec::new(), Vec::new());
        for holding in self.volumes().await?.into_iter().filter(|it| claims.contains(&it.claim)) {
            if holding.is_ours {
                volumes.push(self.registration(&holding.claim).await?);
            } else {
                others
                    .push(format!("volume {} belongs to another driver (see --driver-name)", holding.claim));
            }
        }
        if volumes.is_empty() {
            let none =
                || format!("the job of allocation {} has no EBS volume for it", quoted(&allocation.name));
            return Err(Error::precondition(others.pop().unwrap_or_else(none)));
        }
        Ok((volumes, others))
    }

    async fn volumes(&self) -> Result<Vec<Holding>> {
        let registered = |Listed { id, namespace, external_id, provider, .. }| {
            let claim = ClaimName::Nomad { namespace, id };
            Some(Holding { claim, volume: external_id.parse().ok()?, is_ours: provider == self.driver })
        };
        let all = self.nomad.all_volumes().await?.into_iter().filter_map(registered);
        let all = all.chain(self.nomad.moving_volumes(&self.driver).await?);
        Ok(BTreeMap::from_iter(all.map(|holding| (holding.claim.to_string(), holding)))
            .into_values()
            .collect())
    }

    async fn registration(&self, claim: &ClaimName) -> Result<Movable> {
        let (namespace, id) = claim.parts();
        let spec = self.specs.iter().find(|spec| spec.describes(claim)).cloned();
        let found = Registration::find(&self.nomad.in_namespace(namespace), id, &self.driver, spec).await?;
        Ok(Movable::Nomad(found.into()))
    }

    async fn allocations(&self, scope: &Scope, holdings: &[Holding]) -> Result<Vec<Workload>> {
        let terms = scope.selector.iter().flat_map(|selector| selector.split(','));
        let terms: Vec<_> = terms.map(Term::read).collect::<Result<_>>()?;
        let is_wanted =
            |job: &Job| scope.includes(&job.namespace) && terms.iter().all(|term| term.is_met_by(job));
        let ours: BTreeMap<_, _> =
            holdings.iter().filter(|it| it.is_ours).map(|it| (it.claim.to_string(), it)).collect();
        let workload = |slot: Slot| {
            let volumes: Vec<_> =
                slot.claims().filter_map(|it| ours.get(&it.to_string()).copied().cloned()).collect();
            let (job, namespace) = (slot.job, slot.job.namespace.clone());
            let obstacle = match job.kind.as_str() {
                "service" => None,
                "batch" => Some("it belongs to a batch job, which would have to start over"),
                _ => Some("it belongs to a system job, which is tied to its clients"),
            };
            (!volumes.is_empty()).then(|| Workload {
                name: slot.workload_name(),
                set: format!("job {namespace}/{}", job.id),
                obstacle: obstacle.map(str::to_owned),
                is_leaving: false,
                namespace,
                volumes,
            })
        };
        let jobs = self.nomad.in_namespace("*").jobs_with_volumes(is_wanted).await?;
        Ok(jobs.iter().flat_map(slots).filter_map(workload).collect())
    }

    async fn check_peers(&self, workload: &Workload) -> Result<Replicas> {
        let nomad = self.nomad.in_namespace(&workload.namespace);
        let id = workload.set.split_once('/').map_or("", |(_, id)| id);
        let Some(job) = nomad.job(id).await? else { return Ok(Replicas::ThisOneIsDown) };
        let allocations = nomad.allocations(id).await?;
        let is_ready = |slot: &Slot| allocations.iter().any(|it| slot.has(it) && job.counts_as_ready(it));
        let is_running =
            |slot: &Slot| allocations.iter().any(|it| slot.has(it) && it.client_status == "running");
        let (own, peers): (Vec<_>, Vec<_>) =
            slots(&job).partition(|slot| slot.workload_name() == workload.name);
        // A set of replicas is often written as one group for each.
        let unready = peers.iter().find(|peer| peer.claims().next().is_some() && !is_ready(peer));
        Ok(match unready {
            _ if !own.iter().any(is_running) => Replicas::ThisOneIsDown,
            Some(peer) => Replicas::Waiting(format!("allocation {} to be healthy", quoted(&peer.name))),
            None => Replicas::Ready,
        })
    }
}

/// `KEY=VALUE` or `KEY!=VALUE`, about a job's `meta`.
struct Term<'a> {
    key: &'a str,
    value: &'a str,
    is_equal: bool,
}

impl<'a> Term<'a> {
    fn read(text: &'a str) -> Result<Self> {
        let (key, value) = text.split_once('=').ok_or_else(|| {
            Error::invalid(format!(
                "{} selects nothing; on Nomad, write KEY=VALUE for a job's meta",
                quoted(text)
            ))
        })?;
        let value = value.trim_start_matches('=').trim();
        Ok(Self { key: key.trim_end_matches('!').trim(), value, is_equal: !key.ends_with('!') })
    }

    fn is_met_by(&self, job: &Job) -> bool {
        job.meta.get(self.key).is_some_and(|value| value == self.value) == self.is_equal
    }
}

impl Workloads for Allocations {
    fn holdings(&self) -> BoxFuture<'_, Result<Vec<Holding>>> {
        Box::pin(self.volumes())
    }

    fn movable<'a>(&'a self, claim: &'a ClaimName) -> BoxFuture<'a, Result<Movable>> {
        Box::pin(self.registration(claim))
    }

    fn lacks_namespace<'a>(&'a self, name: &'a str) -> BoxFuture<'a, bool> {
        Box::pin(async move {
            matches!(self.nomad.get::<IgnoredAny>("read the namespace", &["namespace", name]).await, Ok(None))
        })
    }

    fn workloads<'a>(
        &'a self,
        scope: &'a Scope,
        holdings: &'a [Holding],
    ) -> BoxFuture<'a, Result<Vec<Workload>>> {
        Box::pin(self.allocations(scope, holdings))
    }

    fn room(&self) -> BoxFuture<'_, Result<Box<dyn Room>>> {
        Box::pin(async {
            Ok(Box::new(ClientsAndAllocations::read(&self.nomad, &self.driver).await?) as Box<dyn Room>)
        })
    }

    fn replicas<'a>(&'a self, workload: &'a Workload) -> BoxFuture<'a, Result<Replicas>> {
        Box::pin(self.check_peers(workload))
    }
}
