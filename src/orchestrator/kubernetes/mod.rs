//! The Kubernetes API.

mod api;
pub(crate) mod catalog;
pub mod claim;
pub(crate) mod claim_finder;
pub(crate) mod classes;
#[doc(hidden)]
pub mod deleted_nodes;
mod destination;
pub mod election;
pub mod events;
pub mod fencing;
mod growth;
pub(crate) mod incumbent;
mod inspector;
pub mod lookup;
mod machine;
mod objects;
pub mod own_node;
mod pod_facts;
mod proxy;
mod quantity;
mod released;
mod replacement;
mod room;
mod scheduling;
mod space;
pub mod stranded;
mod survey;
mod uncreated;
pub(crate) mod workloads;

use std::path::Path;

use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};

pub(crate) use growth::pages::usage_records;
pub(crate) use released::delete_released_volumes;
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
    connect(kubeconfig, true).await
}

/// A disruption budget refuses an eviction with the status that also means "too many requests". The usual client
/// would repeat that request until its time is up, and the reason would be lost.
pub(crate) async fn client_for_evictions(kubeconfig: Option<&Path>) -> Result<Client> {
    connect(kubeconfig, false).await
}

async fn connect(kubeconfig: Option<&Path>, retries: bool) -> Result<Client> {
    let connect = async {
        let mut config = match kubeconfig.filter(|path| !path.as_os_str().is_empty()) {
            Some(path) => {
                Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &KubeConfigOptions::default())
                    .await?
            }
            None => Config::infer().await?,
        };
        config.proxy_url = proxy::for_server(&config.cluster_url, config.proxy_url.take())?;
        config.default_retry = retries;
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
