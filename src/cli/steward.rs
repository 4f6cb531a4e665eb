//! `zonal-csi steward`.

use std::{collections::BTreeMap, convert::Infallible, path::PathBuf, sync::Arc, time::Duration};

use clap::{Args, ValueEnum};

use super::{
    aws::AwsArgs,
    driver_name::{DEFAULT_DRIVER_NAME, driver_name},
    duration::duration,
    logging::LoggingArgs,
    own_node::zone_of_own_node,
    signals::termination,
    target::namespace,
};
use crate::{
    ec2::{Ec2, timing::DEFAULT_MAX_WRITE_DELAY},
    model::{Error, Result, dashed, sets, size},
    orchestrator::{
        catalog::Catalog,
        kubernetes::{
            self, catalog::ClaimCatalog, claim_finder::ClaimFinder, election::Election, events::Events,
            fencing::Fencing, stranded::Stranded,
        },
        leadership::{self, Lock},
        nomad::{Nomad, NomadCluster, VariableLock, catalog::VolumeCatalog},
    },
    steward::{self, Destination, Fence, Follow, Grow, Nodes, NomadFence, OnDemand, Snapshots, VolumeHealth},
    telemetry,
};

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Orchestrator {
    Kubernetes,
    Nomad,
}

#[derive(Args, Debug)]
pub struct StewardArgs {
    /// The orchestrator to look after; Nomad is reached through the NOMAD_* variables
    #[arg(long, value_enum, default_value = "kubernetes", value_name = "NAME")]
    orchestrator: Orchestrator,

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

    /// How many pods' volumes may be moving at once; 0 turns follow off, and undoes the moves that it has
    /// begun, or finishes those that are past their swap
    #[arg(long, default_value_t = 2, value_name = "COUNT")]
    max_moves: usize,

    /// The sum of the Nomad servers' min_heartbeat_ttl and heartbeat_grace, or less
    #[arg(long, default_value = "20s", value_parser = duration, value_name = "DURATION")]
    nomad_heartbeat_timeout: Duration,

    /// How often to measure the volumes' usage, and to grow those that have opted in; 0s turns both off
    #[arg(long, default_value = "1m", value_parser = usage_interval, value_name = "DURATION")]
    usage_interval: Duration,

    /// The most that any volume is grown to, whatever its own ceiling
    #[arg(long, value_parser = size::limit_gib, value_name = "SIZE")]
    max_grow_up_to: Option<u32>,

    /// Where the node plugins run, whose usage is read [default: the steward's own namespace on Kubernetes, and
    /// default on Nomad]
    #[arg(long, value_delimiter = ',', value_parser = namespace, value_name = "NAMESPACE,...")]
    node_plugin_namespace: Vec<String>,

    /// How often to read the schedules of snapshots, and the records of restores; 0s turns schedules off
    #[arg(long, default_value = "1m", value_parser = usage_interval, value_name = "DURATION")]
    schedule_interval: Duration,

    /// A region that schedules may copy their sets to, and the KMS key for the copies if that is not the region's
    /// default one; repeat it for more
    #[arg(long, value_parser = copy_region, value_delimiter = ',', value_name = "REGION[=KEY]")]
    copy_region: Vec<(String, Option<String>)>,

    /// The most sets that one schedule may keep in a region
    #[arg(long, default_value_t = 200, value_name = "COUNT")]
    max_kept_sets: u32,

    /// How many snapshots the account may have in a region
    #[arg(long, default_value_t = 100_000, value_name = "COUNT")]
    snapshot_quota: u32,

    /// The longest that EC2 is assumed to take to take or copy a snapshot whose call got no reply
    #[arg(long, default_value = humantime::format_duration(DEFAULT_MAX_WRITE_DELAY).to_string(), value_parser = duration, value_name = "DURATION")]
    max_write_delay: Duration,

    #[command(flatten)]
    aws: AwsArgs,

    #[command(flatten)]
    logging: LoggingArgs,
}

pub async fn run(args: StewardArgs) -> anyhow::Result<()> {
    let logging = args.logging.start()?;
    let terminated = termination()?;
    match args.orchestrator {
        Orchestrator::Kubernetes => run_on_kubernetes(&args, terminated).await?,
        Orchestrator::Nomad => run_on_nomad(&args, terminated).await?,
    }
    logging.flush().await;
    Ok(())
}

async fn run_on_kubernetes(args: &StewardArgs, terminated: impl Future<Output = ()>) -> anyhow::Result<()> {
    let client = kubernetes::client(args.kubeconfig.as_deref()).await?;
    let ec2 = args.connect_and_serve().await?;
    let (events, driver) = (Events::new(client.clone()), &args.driver_name);
    let home = args.leader_election_namespace.as_deref().unwrap_or(client.default_namespace());
    let claims = ClaimFinder {
        client: client.clone(),
        events: events.clone(),
        driver: driver.clone(),
        home: home.to_owned(),
    };
    let grow = args.grow(claims.clone(), &ec2, home)?;
    let health = VolumeHealth { claims, ec2: ec2.clone() };
    let snapshots =
        args.snapshots_on_kubernetes(Stranded { client: client.clone(), driver: driver.clone() }, &ec2)?;
    let follow = Follow {
        cluster: Stranded { client: client.clone(), driver: driver.clone() },
        events: events.clone(),
        ec2: ec2.clone(),
        after: args.follow_after,
        cooldown: args.follow_cooldown,
        most_at_once: args.max_moves,
    };
    let fence = Fence { cluster: Fencing::new(client.clone(), events, driver.clone()), ec2 };
    let lease = format!("{}-steward", dashed(&args.driver_name));
    let identity = identity();
    tracing::info!(identity, "standing for election");
    let election = Election::new(client, args.leader_election_namespace.as_deref(), lease, identity);
    lead_until(terminated, election, || {
        steward::run_on_kubernetes(
            fence.clone(),
            follow.clone(),
            grow.clone(),
            snapshots.clone(),
            health.clone(),
        )
    })
    .await;
    Ok(())
}

async fn run_on_nomad(args: &StewardArgs, terminated: impl Future<Output = ()>) -> anyhow::Result<()> {
    let nomad = Nomad::from_env()?;
    let ec2 = args.connect_and_serve().await?;
    let servers = NomadCluster::new(nomad.clone(), args.driver_name.clone());
    let health = VolumeHealth { claims: servers.clone(), ec2: ec2.clone() };
    let grow = args.grow(servers.clone(), &ec2, "default")?;
    let snapshots =
        args.snapshots(VolumeCatalog::for_steward(nomad.clone(), args.driver_name.clone()), &ec2)?;
    let on_demand = OnDemand {
        nomad: nomad.clone(),
        cluster: servers.clone(),
        ec2: ec2.clone(),
        driver: args.driver_name.clone(),
    };
    let fence = NomadFence { servers, ec2, heartbeat_timeout: args.nomad_heartbeat_timeout };
    let lock = VariableLock::new(nomad, format!("zonal-csi/steward/{}", dashed(&args.driver_name)));
    lead_until(terminated, lock, || {
        steward::run_on_nomad(
            fence.clone(),
            on_demand.clone(),
            grow.clone(),
            snapshots.clone(),
            health.clone(),
        )
    })
    .await;
    Ok(())
}

async fn lead_until<F: Future<Output = Infallible>>(
    terminated: impl Future<Output = ()>,
    mut lock: impl Lock,
    work: impl Fn() -> F,
) {
    tokio::select! {
        never = leadership::lead(&mut lock, work) => match never {},
        () = terminated => {}
    }
    leadership::resign(lock).await;
}

impl StewardArgs {
    async fn connect_and_serve(&self) -> anyhow::Result<Ec2> {
        let ec2 = self.aws.connect_near(zone_of_own_node(self.kubeconfig.as_deref())).await?;
        if let Some(address) = &self.health_endpoint {
            telemetry::http::serve_health(address).await?;
        }
        if let Some(address) = self.http_endpoint.as_deref().filter(|address| !address.is_empty()) {
            telemetry::steward_metrics().export();
            telemetry::http::serve_metrics(address, None).await?;
        }
        Ok(ec2)
    }

    fn grow<C>(&self, cluster: C, ec2: &Ec2, usual_namespace: &str) -> Result<Grow<C>> {
        let given = &self.node_plugin_namespace;
        let nodes =
            Nodes::new(if given.is_empty() { vec![usual_namespace.to_owned()] } else { given.clone() })?;
        Ok(Grow {
            cluster,
            ec2: ec2.clone(),
            nodes,
            interval: self.usage_interval,
            cap_gib: self.max_grow_up_to,
        })
    }

    pub(super) fn snapshots_on_kubernetes(&self, cluster: Stranded, ec2: &Ec2) -> anyhow::Result<Snapshots> {
        let events = Events::new(cluster.client.clone());
        self.snapshots(ClaimCatalog::for_steward(cluster, events), ec2)
    }

    fn snapshots(&self, catalog: impl Catalog + 'static, ec2: &Ec2) -> anyhow::Result<Snapshots> {
        let mut destinations = BTreeMap::new();
        // The same values may be installed in both regions.
        for (region, key) in self.copy_region.iter().filter(|(region, _)| region != ec2.region()) {
            let earlier = destinations
                .insert(region.clone(), Destination { ec2: ec2.in_region(region), key: key.clone() });
            anyhow::ensure!(
                earlier.is_none_or(|it| it.key == *key),
                "--copy-region gives {region} two keys; give one"
            );
        }
        Ok(Snapshots {
            catalog: Arc::new(catalog),
            ec2: ec2.clone(),
            destinations: Arc::new(destinations),
            scan_interval: self.schedule_interval,
            write_delay: self.max_write_delay,
            most_kept: self.max_kept_sets,
            quota: self.snapshot_quota,
        })
    }
}

fn copy_region(text: &str) -> Result<(String, Option<String>)> {
    let (region, key) = text.split_once('=').unwrap_or((text, ""));
    let (region, key) = (sets::region(region)?, key.trim());
    if key.starts_with("arn:") && key.split(':').nth(3) != Some(&region) {
        return Err(Error::invalid(format!("the key must be one of {region}")));
    }
    Ok((region, Some(key.to_owned()).filter(|key| !key.is_empty())))
}

fn usage_interval(text: &str) -> Result<Duration, String> {
    let is_allowed =
        |it: &Duration| it.is_zero() || (Duration::from_secs(1)..=Duration::from_mins(5)).contains(it);
    Some(duration(text)?).filter(is_allowed).ok_or_else(|| "it must be from 1s to 5m, or 0s".to_owned())
}

/// Returns this process's identity in the Lease. The pod's name is for people to read, and the random suffix
/// distinguishes a restarted container from the one before it.
fn identity() -> String {
    let host = || nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
    format!("{}_{:08x}", std::env::var("POD_NAME").unwrap_or_else(|_| host()), fastrand::u32(..))
}
