//! Which orchestrator the operator's commands ask.

use std::{env, path::PathBuf};

use clap::{Args, ValueEnum};

use super::pasting::is_kubectl_plugin;
use crate::{
    model::{Error, Result, growth::Records},
    orchestrator::{
        kubernetes,
        nomad::{Lookup, Nomad},
        usage::Registration,
    },
};

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(super) enum Choice {
    Kubernetes,
    Nomad,
    None,
}

#[derive(Args, Debug)]
pub struct OrchestratorArgs {
    /// The orchestrator to read claims from [default: the one that the environment is set up for]
    #[arg(long, value_enum, value_name = "NAME")]
    orchestrator: Option<Choice>,

    /// How to reach Kubernetes from outside a pod
    #[arg(long, value_name = "FILE")]
    pub(super) kubeconfig: Option<PathBuf>,
}

impl OrchestratorArgs {
    /// `None` if there is no orchestrator to ask.
    pub async fn registrations(&self) -> Result<Option<Vec<Registration>>> {
        let asked = async {
            match self.choice() {
                Choice::Kubernetes => {
                    let client = kubernetes::client(self.kubeconfig.as_deref()).await?;
                    kubernetes::lookup::registrations(&client).await.map(Some)
                }
                Choice::Nomad => Lookup::from_env()?.registrations().await.map(Some),
                Choice::None => Ok(None),
            }
        };
        asked.await.map_err(or_ec2_alone)
    }

    /// Returns the steward's records of usage.
    pub(super) async fn usage_records(&self) -> Result<Records> {
        match self.choice() {
            Choice::Kubernetes => {
                kubernetes::usage_records(&kubernetes::client(self.kubeconfig.as_deref()).await?).await
            }
            Choice::Nomad => Nomad::from_env()?.usage_records().await,
            Choice::None => Ok(Records::new()),
        }
    }

    pub(super) fn is_explicit(&self) -> bool {
        self.orchestrator.is_some()
    }

    pub(super) fn choice(&self) -> Choice {
        let is_set = |name| env::var_os(name).is_some_and(|value| !value.is_empty());
        if let Some(choice) = self.orchestrator {
            choice
        } else if self.kubeconfig.is_some() || is_kubectl_plugin() {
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

pub(super) fn or_ec2_alone(mut error: Error) -> Error {
    error.message.push_str("; to go by EC2 alone, pass --orchestrator=none");
    error
}
