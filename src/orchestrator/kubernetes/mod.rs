//! The Kubernetes API.

mod api;
pub mod claim;
pub(crate) mod claim_finder;
#[doc(hidden)]
pub mod deleted_nodes;
mod destination;
mod dry_run;
pub mod election;
pub mod events;
pub mod fencing;
mod inspector;
pub mod lookup;
mod machine;
mod objects;
pub mod own_node;
mod pod_facts;
mod proxy;
mod quantity;
mod replacement;
mod scheduling;
mod space;
pub mod stranded;
mod survey;
mod uncreated;

use std::path::Path;

use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};

pub use replacement::PodClaims;
#[doc(hidden)]
pub use replacement::PodClaims as Party;
pub use scheduling::PodSummary;
#[doc(hidden)]
pub use scheduling::PodSummary as Tenant;
pub(crate) use survey::Survey;

use crate::model::{Error, Result};

/// A client from `kubeconfig`, or else from `$KUBECONFIG`, `~/.kube/config` or the pod's service account.
pub async fn client(kubeconfig: Option<&Path>) -> Result<Client> {
    let connect = async {
        let mut config = match kubeconfig.filter(|path| !path.as_os_str().is_empty()) {
            Some(path) => {
                Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &KubeConfigOptions::default())
                    .await?
            }
            None => Config::infer().await?,
        };
        config.proxy_url = proxy::for_server(&config.cluster_url, config.proxy_url.take())?;
        anyhow::Ok(Client::try_from(config)?)
    };
    connect.await.map_err(|error| {
        let advice = match error.chain().find_map(|cause| cause.downcast_ref()) {
            Some(KubeconfigError::ParseNoProxy(_)) => "remove any empty entry or stray space from NO_PROXY",
            Some(KubeconfigError::ParseProxyUrl(_)) => "correct HTTPS_PROXY or the kubeconfig's proxy-url",
            _ => "run in a pod, or pass --kubeconfig",
        };
        Error::precondition(format!("cannot reach Kubernetes ({error}); {advice}"))
    })
}
