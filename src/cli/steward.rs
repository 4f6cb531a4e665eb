//! `zonal-csi steward`.

use std::{path::PathBuf, time::Duration};

use clap::Args;

use super::{
    aws::AwsArgs,
    driver_name::{DEFAULT_DRIVER_NAME, driver_name},
    duration::duration,
    logging::LoggingArgs,
    own_node::zone_of_own_node,
    signals::termination,
};
use crate::{
    orchestrator::kubernetes::{
        self, claim_finder::ClaimFinder, election::Election, events::Events, fencing::Fencing,
        stranded::Stranded,
    },
    steward::{self, Fence, Follow, VolumeHealth},
    telemetry,
};

#[derive(Args, Debug)]
pub struct StewardArgs {
    /// The name of the plugin whose volumes the steward handles
    #[arg(long, default_value = DEFAULT_DRIVER_NAME, value_parser = driver_name, value_name = "NAME")]
    driver_name: String,

    /// Has no effect; it is accepted so that the steward can be given the same value as the controller
    #[arg(long, alias = "k8s-tag-cluster-id", value_name = "ID")]
    cluster_id: Option<String>,

    /// How to reach Kubernetes from outside a pod
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The namespace of the Lease that elects the leader [default: the pod's or the kubeconfig's namespace]
    #[arg(long, env = "POD_NAMESPACE", value_name = "NAMESPACE")]
    leader_election_namespace: Option<String>,

    /// Serve /healthz here, as host:port or :port
    #[arg(long, value_name = "ADDRESS")]
    health_endpoint: Option<String>,

    /// Serve /metrics here, as host:port or :port
    #[arg(long, value_name = "ADDRESS")]
    http_endpoint: Option<String>,

    /// How long a pod must be unschedulable before follow moves its volumes to another zone
    #[arg(long, default_value = "5m", value_parser = duration, value_name = "DURATION")]
    follow_after: Duration,

    /// How long after a move follow does not move the same volume again
    #[arg(long, default_value = "6h", value_parser = duration, value_name = "DURATION")]
    follow_cooldown: Duration,

    /// How many pods' volumes may be moving at once; 0 turns follow off, and leaves unfinished moves as they
    /// are
    #[arg(long, default_value_t = 2, value_name = "COUNT")]
    max_moves: usize,

    #[command(flatten)]
    aws: AwsArgs,

    #[command(flatten)]
    logging: LoggingArgs,
}

pub async fn run(args: StewardArgs) -> anyhow::Result<()> {
    let logging = args.logging.start()?;
    let terminated = termination()?;
    let client = kubernetes::client(args.kubeconfig.as_deref()).await?;
    let ec2 = args.aws.connect_near(zone_of_own_node(args.kubeconfig.as_deref())).await?;
    if let Some(address) = &args.health_endpoint {
        telemetry::http::serve_health(address).await?;
    }
    if let Some(address) = args.http_endpoint.as_deref().filter(|address| !address.is_empty()) {
        telemetry::steward_metrics().export();
        telemetry::http::serve_metrics(address, None).await?;
    }
    let events = Events::new(client.clone());
    let claims =
        ClaimFinder { client: client.clone(), events: events.clone(), driver: args.driver_name.clone() };
    let health = VolumeHealth { claims, ec2: ec2.clone() };
    let follow = Follow {
        cluster: Stranded { client: client.clone(), driver: args.driver_name.clone() },
        events: events.clone(),
        ec2: ec2.clone(),
        after: args.follow_after,
        cooldown: args.follow_cooldown,
        most_at_once: args.max_moves,
    };
    let fence = Fence { cluster: Fencing::new(client.clone(), events, args.driver_name.clone()), ec2 };

    let lease = format!("{}-steward", args.driver_name.to_ascii_lowercase().replace('.', "-"));
    let mut election = Election::new(client, args.leader_election_namespace.as_deref(), lease, identity());
    tokio::select! {
        never = election.lead(|| steward::run(fence.clone(), follow.clone(), health.clone())) => match never {},
        () = terminated => {}
    }
    election.resign().await;
    logging.flush().await;
    Ok(())
}

/// Returns this process's identity in the Lease. The pod's name is for people to read, and the random suffix
/// distinguishes a restarted container from the one before it.
fn identity() -> String {
    let host = || nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
    format!("{}_{:08x}", std::env::var("POD_NAME").unwrap_or_else(|_| host()), fastrand::u32(..))
}
