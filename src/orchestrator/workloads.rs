//! What `move` and `evacuate` ask of either orchestrator about its workloads and their volumes.

use std::{collections::BTreeMap, fmt};

use futures::future::BoxFuture;

use super::{Binding, Step, Unbound, kubernetes::claim::Claim, nomad::Registration, usage::ClaimName};
use crate::model::{Result, Volume, VolumeId, Zone};

pub(crate) trait Workloads: Send + Sync {
    /// Every claim that stands for an EBS volume.
    fn holdings(&self) -> BoxFuture<'_, Result<Vec<Holding>>>;

    fn movable<'a>(&'a self, claim: &'a ClaimName) -> BoxFuture<'a, Result<Movable>>;

    /// False if the orchestrator does not say, as when the caller may not read namespaces.
    fn lacks_namespace<'a>(&'a self, name: &'a str) -> BoxFuture<'a, bool>;

    /// The workloads that should be running, and that have one of this driver's `holdings`.
    fn workloads<'a>(
        &'a self,
        scope: &'a Scope,
        holdings: &'a [Holding],
    ) -> BoxFuture<'a, Result<Vec<Workload>>>;

    /// Reads every node, and all that runs on it.
    fn room(&self) -> BoxFuture<'_, Result<Box<dyn Room>>>;

    fn replicas<'a>(&'a self, workload: &'a Workload) -> BoxFuture<'a, Result<Replicas>>;
}

/// Whether a workload may be stopped, as far as the others go.
pub(crate) enum Replicas {
    /// To stop it costs nothing.
    ThisOneIsDown,
    /// Every other replica of its set is ready.
    Ready,
    /// The text completes "waiting for ...".
    Waiting(String),
}

/// Predicts where the scheduler would find room.
pub(crate) trait Room: Send {
    /// The zones in which the workload could run if its volumes were there. `None` if it no longer exists.
    fn zones_for(&self, workload: &Workload) -> Option<BTreeMap<Zone, Fit>>;

    /// From now on, counts the workload as running in `zone`.
    fn expect(&mut self, workload: &Workload, zone: &Zone);
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Fit {
    /// How many nodes of a zone could take a workload.
    pub nodes: usize,
    /// How many replicas of its set run in that zone.
    pub replicas: usize,
}

/// A claim and its EBS volume. Until a move has ended, that is the source.
#[derive(Clone, Debug)]
pub(crate) struct Holding {
    pub claim: ClaimName,
    pub volume: VolumeId,
    pub is_ours: bool,
}

/// A pod, or one of the allocations that a job should have.
#[derive(Clone, Debug)]
pub(crate) struct Workload {
    pub namespace: String,
    /// Such as `pod shop/db-0`.
    pub name: String,
    /// What it is a replica of, such as `StatefulSet shop/db`.
    pub set: String,
    pub volumes: Vec<Holding>,
    /// Why it must not be stopped unless a person names it.
    pub obstacle: Option<String>,
    /// It has been told to stop, and a successor may exist already.
    pub is_leaving: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Scope {
    /// If this is empty, every namespace counts.
    pub namespaces: Vec<String>,
    /// It selects pods by their labels, and jobs by their `meta`.
    pub selector: Option<String>,
}

/// A volume, with the name by which workloads know it.
pub(crate) enum Movable {
    Claim(Box<Claim>),
    Nomad(Box<Registration>),
    Unbound(VolumeId),
    /// The demo plays an orchestrator of its own.
    Other(VolumeId, Box<dyn Binding>),
}

impl Workload {
    pub fn has(&self, claim: &ClaimName) -> bool {
        self.volumes.iter().any(|own| own.claim == *claim)
    }

    pub fn has_any(&self, namespace: &str, claims: &[String]) -> bool {
        self.namespace == namespace
            && self.volumes.iter().any(|own| claims.iter().any(|it| it == own.claim.parts().1))
    }
}

impl Scope {
    pub fn includes(&self, namespace: &str) -> bool {
        self.namespaces.is_empty() || self.namespaces.iter().any(|own| own == namespace)
    }
}

impl Movable {
    pub fn volume(&self) -> &VolumeId {
        match self {
            Self::Claim(claim) => &claim.volume,
            Self::Nomad(registration) => &registration.volume,
            Self::Unbound(volume) | Self::Other(volume, _) => volume,
        }
    }

    pub fn binding(&self) -> &dyn Binding {
        match self {
            Self::Claim(claim) => claim.as_ref(),
            Self::Nomad(registration) => registration.as_ref(),
            Self::Unbound(_) => &Unbound,
            Self::Other(_, binding) => binding.as_ref(),
        }
    }

    pub fn claim(&self) -> Option<ClaimName> {
        match self {
            Self::Claim(claim) => Some(claim.name()),
            Self::Nomad(registration) => Some(registration.name()),
            Self::Unbound(_) | Self::Other(..) => None,
        }
    }

    /// Says what would hold up stopping the workloads of these volumes, such as a disruption budget.
    pub async fn delays_of_a_restart(volumes: &[Self]) -> Vec<String> {
        let mut delays = Vec::new();
        for volume in volumes {
            if let Ok(Step::Waiting(awaited)) = volume.binding().may_stop_users().await {
                delays.push(format!("as things are, the move would have to wait for {awaited}"));
            }
        }
        delays
    }

    /// The claims that a steward began to move together with this one.
    pub fn companions(&self) -> Vec<ClaimName> {
        match self {
            Self::Claim(claim) => claim.companions.clone(),
            Self::Nomad(_) | Self::Unbound(_) | Self::Other(..) => Vec::new(),
        }
    }

    /// Returns the commands that make the name refer to the copy, unless it does already.
    pub async fn by_hand(&self, copy: &Volume) -> Result<Option<String>> {
        match self {
            Self::Claim(claim) => claim.by_hand(copy).await,
            Self::Nomad(registration) => registration.by_hand(copy).await,
            Self::Unbound(_) | Self::Other(..) => Ok(None),
        }
    }

    /// Says what the operator has to change in files of their own, now that the name refers to the copy.
    pub fn afterwards(&self, copy: &Volume) -> Option<String> {
        match self {
            Self::Claim(claim) => claim.afterwards(copy),
            Self::Nomad(registration) => Some(registration.afterwards(copy)),
            Self::Unbound(_) | Self::Other(..) => None,
        }
    }
}

impl fmt::Display for Movable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Claim(claim) => claim.fmt(f),
            Self::Nomad(registration) => registration.fmt(f),
            Self::Unbound(volume) | Self::Other(volume, _) => volume.fmt(f),
        }
    }
}
