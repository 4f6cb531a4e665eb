//! Takes one set. Each attempt has an id of its own and is one call, so no set can mix two moments.

use std::time::Duration;

use futures::future::try_join_all;
use tokio::time::timeout;

use super::Batches;
use crate::{
    ec2::{Ec2, Failure, Selection},
    model::{
        Error, Map, MoveState, Result, SnapshotId, Volume, VolumeId,
        sets::{Manifest, Member},
    },
    orchestrator::catalog::Catalog,
};

/// Reads of a zone that is down may hang, and must not hold up the workloads of other zones.
const TO_PREPARE: Duration = Duration::from_secs(20);

/// The claims that a set is to be taken of.
pub(crate) struct Order<'a> {
    pub ec2: &'a Ec2,
    pub catalog: &'a dyn Catalog,
    pub batches: &'a Batches,
    pub namespace: &'a str,
    pub claims: &'a [String],
    pub workload: Option<&'a str>,
    pub is_scheduled: bool,
    pub is_dry_run: bool,
}

/// The call that takes a set.
pub(crate) struct Prepared<'a> {
    ec2: &'a Ec2,
    pub id: String,
    first: VolumeId,
    /// One volume needs none, and no right to call CreateSnapshots.
    selection: Option<Selection>,
    tags: Map,
}

impl<'a> Order<'a> {
    /// Reads all that the set's tags will say.
    pub async fn prepare(&self) -> Result<Prepared<'a>> {
        let unanswered = || Error::unavailable("EC2 or the orchestrator does not answer about its volumes");
        timeout(TO_PREPARE, self.read()).await.map_err(|_| unanswered())?
    }

    async fn read(&self) -> Result<Prepared<'a>> {
        let Self { ec2, catalog, namespace, .. } = *self;
        let origin = match self.is_dry_run {
            true => catalog.origin(namespace).await?.unwrap_or_default(),
            false => catalog.settled_origin(namespace).await?,
        };
        let found = try_join_all(self.claims.iter().map(|claim| self.member(claim))).await?;
        let (members, volumes): (Vec<_>, Vec<_>) = found.into_iter().unzip();
        let (first, selection) = match &volumes[..] {
            [] => return Err(Error::invalid("there is no volume to take a snapshot of")),
            [only] => (only.id.clone(), None),
            [first, ..] => {
                let holder =
                    Selection::holder(&volumes, "a set can be taken once one workload runs with them all")?;
                let instance = ec2.instance(holder).await?.value;
                let instance =
                    instance.ok_or_else(|| Error::unavailable(format!("EC2 does not show {holder}")))?;
                (first.id.clone(), Some(Selection::of(instance, &volumes)?))
            }
        };
        let mut manifest = Manifest::new(catalog.platform(), origin, namespace.to_owned(), members);
        (manifest.workload, manifest.is_scheduled) = (self.workload.map(str::to_owned), self.is_scheduled);
        let id = format!("set-{}-{}", ec2.now().strftime("%Y%m%d-%H%M%S"), ec2.random_digits());
        Ok(Prepared { ec2, tags: manifest.into_tags(&id)?, id, first, selection })
    }

    async fn member(&self, claim: &str) -> Result<(Member, Volume)> {
        let name = format!("{}/{claim}", self.namespace);
        let held = self.catalog.holder(self.namespace, claim).await?;
        let held =
            held.ok_or_else(|| Error::not_found(format!("{name} does not exist, or has no volume yet")))?;
        let volume = self.batches.volume(self.ec2, &held.volume, &held.zones).await?;
        let volume = volume.filter(|volume| !volume.is_deleted()).ok_or_else(|| {
            Error::not_found(format!(
                "EC2 has no {}, the volume of {name}, in {}",
                held.volume,
                self.ec2.region()
            ))
        })?;
        if MoveState::of(&volume).is_blocked() {
            return Err(Error::precondition(format!("{name} is being moved; finish or abort that first")));
        }
        Ok((Member::of(claim, &volume, held.description), volume))
    }
}

impl Prepared<'_> {
    /// Fails if IAM would deny the call.
    pub async fn rehearse(&self) -> Result<(), Failure> {
        self.ec2.check_snapshots(&self.first, self.selection.as_ref(), &self.tags).await
    }

    pub async fn send(&self) -> Result<Vec<SnapshotId>, Failure> {
        match &self.selection {
            Some(selection) => self.ec2.create_snapshots_of(selection.clone(), None, &self.tags).await,
            None => Ok(vec![self.ec2.create_snapshot(&self.first, None, &self.tags).await?]),
        }
    }
}
