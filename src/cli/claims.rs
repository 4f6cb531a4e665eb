//! How `snapshots` and `restore` name claims, and the orchestrator that they ask about them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::bail;
use clap::{ArgGroup, Args};

use super::{
    orchestrator::{Choice, OrchestratorArgs},
    target::{Namespaced, NomadVolume, allocation_id, namespace},
};
use crate::{
    model::sets::Platform,
    orchestrator::{
        catalog::Names,
        kubernetes::{self, catalog::ClaimCatalog, stranded::Stranded, workloads::Pods},
        nomad::{Nomad, Spec, catalog::VolumeCatalog, workloads::Allocations},
    },
    replace::restore::{Restorer, Target},
};

#[derive(Args, Debug)]
#[command(group = ArgGroup::new("on_kubernetes").multiple(true).conflicts_with_all(["nomad_volume", "alloc"]))]
pub(super) struct ClaimArgs {
    /// All the volumes of a pod
    #[arg(long, group = "on_kubernetes", value_name = "NAMESPACE/NAME")]
    pod: Vec<Namespaced>,

    /// A PersistentVolumeClaim
    #[arg(long, group = "on_kubernetes", value_name = "NAMESPACE/NAME")]
    pvc: Vec<Namespaced>,

    /// All the volumes of a Nomad allocation
    #[arg(long, value_parser = allocation_id, value_name = "ID")]
    alloc: Vec<String>,

    /// A Nomad volume
    #[arg(long, value_name = "[NAMESPACE/]ID")]
    nomad_volume: Vec<NomadVolume>,

    /// The namespace of each name that has none
    #[arg(long, short, value_parser = namespace, value_name = "NAMESPACE")]
    pub namespace: Option<String>,
}

/// The orchestrator, and the namespace that the environment is set up for.
pub(super) struct Cluster {
    pub names: Box<dyn Names>,
    namespace: String,
    pub specs: Vec<Spec>,
}

impl Cluster {
    /// `platform` is the one that the command's other flags are for, if any.
    pub async fn connect(
        args: &OrchestratorArgs,
        platform: Option<Platform>,
        driver: &str,
        specs: Vec<Spec>,
    ) -> anyhow::Result<Option<Self>> {
        let driver = driver.to_owned();
        match (platform.or((!specs.is_empty()).then_some(Platform::Nomad)), args.choice()) {
            (Some(Platform::Kubernetes), _) | (None, Choice::Kubernetes) => {
                anyhow::ensure!(specs.is_empty(), "--spec is for Nomad volumes, and this is Kubernetes");
                let client = kubernetes::client_for_evictions(args.kubeconfig.as_deref()).await?;
                Ok(Some(Self::kubernetes(Stranded { client, driver })))
            }
            (Some(Platform::Nomad), _) | (None, Choice::Nomad) => {
                let allocations = Allocations { nomad: Nomad::from_env()?, driver, specs: specs.clone() };
                let namespace = allocations.nomad.namespace();
                Ok(Some(Self { names: Box::new(VolumeCatalog::for_command(allocations)), namespace, specs }))
            }
            (None, Choice::None) => Ok(None),
        }
    }

    pub fn kubernetes(cluster: Stranded) -> Self {
        let namespace = cluster.client.default_namespace().to_owned();
        Self { names: Box::new(ClaimCatalog::for_command(Pods(cluster))), namespace, specs: Vec::new() }
    }
}

impl ClaimArgs {
    /// Returns `None` if nothing is named.
    pub fn platform(&self) -> Option<Platform> {
        match (self.pod.len() + self.pvc.len(), self.alloc.len() + self.nomad_volume.len()) {
            (0, 0) => None,
            (0, _) => Some(Platform::Nomad),
            _ => Some(Platform::Kubernetes),
        }
    }

    /// Returns a target for each workload, and one for the other claims of each namespace.
    pub async fn targets(&self, cluster: &Cluster, restorer: &Restorer<'_>) -> anyhow::Result<Vec<Target>> {
        let usual = self.namespace.as_ref().unwrap_or(&cluster.namespace);
        let pods = self.pod.iter().map(|it| (it.namespace.as_ref().unwrap_or(usual), "pod", &it.name));
        let mut targets = Vec::<Target>::new();
        for (namespace, kind, name) in pods.chain(self.alloc.iter().map(|id| (usual, "allocation", id))) {
            let target = restorer.target_of(namespace, kind, name).await?;
            let shares = |other: &&Target| {
                other.namespace == target.namespace
                    && other.claims.iter().any(|it| target.claims.contains(it))
            };
            match targets.iter().find(shares) {
                Some(other) if other.claims == target.claims => {}
                Some(other) => {
                    bail!("{} and {} share a volume; name their claims instead", other.name(), target.name())
                }
                None => targets.push(target),
            }
        }
        let in_spec = |id: &String| {
            let specs = cluster.specs.iter().filter(|spec| spec.id == *id && self.namespace.is_none());
            specs.rev().find_map(|spec| spec.namespace.as_ref())
        };
        let volumes = self.nomad_volume.iter().map(|it| (it.namespace.as_ref().or(in_spec(&it.id)), &it.id));
        let mut claims = BTreeMap::<_, BTreeSet<_>>::new();
        for (namespace, name) in self.pvc.iter().map(|it| (it.namespace.as_ref(), &it.name)).chain(volumes) {
            let namespace = namespace.unwrap_or(usual);
            if !targets.iter().any(|target| target.namespace == *namespace && target.claims.contains(name)) {
                claims.entry(namespace.clone()).or_default().insert(name.clone());
            }
        }
        let target =
            |(namespace, claims)| Target { namespace, claims: Vec::from_iter(claims), workload: None };
        targets.extend(claims.into_iter().map(target));
        Ok(targets)
    }
}
