//! Which orchestrator `explain` and `volumes` ask.

use std::{
    env,
    path::{Path, PathBuf},
};

use clap::{Args, ValueEnum};

use super::node::node_name;
use crate::{
    model::{Kind, Result, VolumeId, Zone},
    orchestrator::{
        kubernetes::{self, own_node::OwnNode},
        nomad::Lookup,
        usage::{ClaimName, Registration, Usage},
    },
};

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Choice {
    Kubernetes,
    Nomad,
    None,
}

#[derive(Args, Debug)]
pub struct OrchestratorArgs {
    /// Whom to ask about claims [default: the one that the environment is set up for]
    #[arg(long, value_enum, value_name = "NAME")]
    orchestrator: Option<Choice>,

    /// How to reach Kubernetes from outside a pod
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

impl OrchestratorArgs {
    /// `None` if there is no orchestrator to ask.
    pub async fn registrations(&self) -> Result<Option<Vec<Registration>>> {
        let asked = async {
            match self.orchestrator.unwrap_or_else(|| self.detect()) {
                Choice::Kubernetes => {
                    kubernetes::lookup::registrations(&self.client().await?).await.map(Some)
                }
                Choice::Nomad => Lookup::from_env()?.registrations().await.map(Some),
                Choice::None => Ok(None),
            }
        };
        asked.await.map_err(|mut error| {
            error.message.push_str("; to go by EC2 alone, pass --orchestrator=none");
            error
        })
    }

    pub async fn usage(&self, claim: &ClaimName) -> Result<Usage> {
        match claim {
            ClaimName::Kubernetes { namespace, name } => {
                kubernetes::lookup::usage(&self.client().await?, namespace, name).await
            }
            ClaimName::Nomad { namespace, id } => Lookup::from_env()?.usage(namespace, id).await,
        }
    }

    /// `None` unless a claim is bound to the volume: a PersistentVolume may only be set aside for one.
    pub async fn usage_of(&self, volume: &VolumeId) -> Result<Option<Usage>> {
        let registrations = self.registrations().await?.unwrap_or_default().into_iter();
        let Some(claim) = registrations.filter(|known| known.volume == *volume).find_map(|known| known.claim)
        else {
            return Ok(None);
        };
        match self.usage(&claim).await {
            Err(error) if error.kind != Kind::NotFound => Err(error),
            usage => Ok(usage.ok().filter(|usage| usage.volume.as_ref() == Some(volume))),
        }
    }

    async fn client(&self) -> Result<kube::Client> {
        kubernetes::client(self.kubeconfig.as_deref()).await
    }

    fn detect(&self) -> Choice {
        let is_set = |name| env::var_os(name).is_some_and(|value| !value.is_empty());
        if self.kubeconfig.is_some() {
            Choice::Kubernetes
        } else if is_set("NOMAD_ADDR") {
            Choice::Nomad
        } else if is_set("KUBECONFIG")
            || is_set("KUBERNETES_SERVICE_HOST")
            || env::home_dir().is_some_and(|home| home.join(".kube/config").exists())
        {
            Choice::Kubernetes
        } else {
            Choice::None
        }
    }
}

/// In the controller's pod, this gives the region as it does for the controller, if nothing else does.
pub async fn zone_of_own_node(kubeconfig: Option<&Path>) -> Option<Zone> {
    let name = node_name()?;
    OwnNode::new(kubernetes::client(kubeconfig).await.ok()?, name).describe().await.ok()?.zone
}
