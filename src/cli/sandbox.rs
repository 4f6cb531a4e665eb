//! `zonal-csi sandbox`: runs a simulated region.

use std::{path::PathBuf, time::Duration};

use anyhow::Context;
use clap::{Args, ValueEnum};

use super::{sandbox_control::Control, signals::termination};
use crate::sandbox::{Model, NewInstance, Options, Policy, REGION, RateLimits, Sandbox, Storage};

#[derive(Args, Debug)]
pub struct SandboxArgs {
    /// Where the region's volumes, sockets and environment files are kept
    #[arg(long, global = true, env = "SANDBOX_DIR")]
    dir: Option<PathBuf>,

    #[command(subcommand)]
    control: Option<Control>,

    /// How many nodes [default: one for each of --node-zones]
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..))]
    nodes: Option<u8>,

    /// The nodes' zones, in order, as letters of us-east-1 or full names such as us-west-2a; the list repeats
    /// if there are more nodes
    #[arg(long, value_delimiter = ',', default_value = "a,b,c", value_name = "ZONE,...")]
    node_zones: Vec<String>,

    /// The nodes' instance type
    #[arg(long, default_value = "m5.large", value_name = "TYPE")]
    instance_type: String,

    /// How many volumes can be attached to a node [default: what its type allows]
    #[arg(long)]
    slots: Option<u32>,

    /// Run only the simulated region, without the driver
    #[arg(long)]
    no_driver: bool,

    /// A further flag for the driver on the first node of each region; may be repeated
    #[arg(long, allow_hyphen_values = true, conflicts_with = "no_driver", value_name = "FLAG")]
    driver_arg: Vec<String>,

    /// Serve EC2 on this loopback port, and the metadata of node N on PORT+N [default: any free ports]
    #[arg(long)]
    port: Option<u16>,

    /// How the volumes' data is stored
    #[arg(long, value_enum, default_value_t = Storage::Devices)]
    storage: Storage,

    #[command(flatten)]
    model: ModelArgs,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "The model")]
struct ModelArgs {
    /// How long calls and transitions take
    #[arg(long, value_enum, default_value_t = Speed::Quick)]
    speed: Speed,

    /// Throttling [default: per-action at --speed=aws, else off]
    #[arg(long, value_enum)]
    rate_limits: Option<Buckets>,

    /// Multiply AWS's default rate limits by this
    #[arg(long, default_value_t = 1.0, value_parser = positive, value_name = "FACTOR")]
    rate_scale: f64,

    /// Let each read be up to this stale
    #[arg(long, default_value = "0s", value_parser = humantime::parse_duration, value_name = "DURATION")]
    read_lag: Duration,

    /// Enforce an IAM policy: managed-v1, managed-v2, cluster-scoped=NAME, older-example, or a JSON file
    #[arg(long)]
    policy: Option<String>,

    /// Fill new encrypted volumes of up to 4 GiB with noise, which takes their full size on disk
    #[arg(long)]
    encrypted_noise: bool,

    /// The seed of ids, delays and lag [default: random]
    #[arg(long)]
    seed: Option<u64>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Speed {
    Instant,
    Quick,
    Aws,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Buckets {
    Off,
    PerAction,
    Shared,
}

fn positive(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|factor: &f64| factor.is_finite() && *factor > 0.0).ok_or("not a number above 0")
}

fn read_policy(name: &str) -> anyhow::Result<Policy> {
    match (name, name.strip_prefix("cluster-scoped=")) {
        (_, Some(cluster)) => Policy::cluster_scoped(cluster),
        ("managed-v1", _) => Policy::managed_v1(),
        ("managed-v2", _) => Policy::managed_v2(),
        ("older-example", _) => Policy::older_example(),
        (path, _) => Policy::from_json(&std::fs::read_to_string(path)?),
    }
}

impl ModelArgs {
    fn model(&self) -> anyhow::Result<Model> {
        let mut model = match self.speed {
            Speed::Instant => Model::instant(),
            Speed::Quick => Model::quick(),
            Speed::Aws => Model::aws(),
        };
        let limits = match self.rate_limits {
            None => model.rate_limits,
            Some(Buckets::Off) => None,
            Some(Buckets::PerAction) => Some(RateLimits::PER_ACTION),
            Some(Buckets::Shared) => Some(RateLimits::SHARED),
        };
        model.rate_limits = limits.map(|limits| RateLimits { scale: self.rate_scale, ..limits });
        model.read_lag = self.read_lag;
        model.rules.encrypted_noise = self.encrypted_noise;
        if let Some(name) = &self.policy {
            model.policy = Some(read_policy(name).with_context(|| format!("reading the policy {name}"))?);
        }
        Ok(model)
    }
}

impl SandboxArgs {
    fn options(self, dir: PathBuf) -> anyhow::Result<Options> {
        let model = self.model.model()?;
        // A policy that is scoped to a cluster covers only that cluster's instances.
        let cluster = model.policy.as_ref().and_then(|policy| policy.principal_tags.get("eks-cluster-name"));
        let node = |zone: &String| NewInstance {
            instance_type: self.instance_type.clone(),
            slots: self.slots,
            tags: cluster.map(|name| ("eks:cluster-name".into(), name.clone())).into_iter().collect(),
            ..NewInstance::in_zone(&if zone.len() == 1 { format!("{REGION}{zone}") } else { zone.clone() })
        };
        let count = self.nodes.map_or(self.node_zones.len(), usize::from);
        Ok(Options {
            dir,
            nodes: self.node_zones.iter().cycle().take(count).map(node).collect(),
            model,
            seed: self.model.seed.unwrap_or_else(|| fastrand::u64(..)),
            storage: self.storage,
            port: self.port.unwrap_or(0),
            driver: if self.no_driver { None } else { Some(std::env::current_exe()?) },
            driver_args: self.driver_arg,
        })
    }
}

pub async fn run(mut args: SandboxArgs) -> anyhow::Result<()> {
    let dir = args.dir.take().context("name the sandbox's directory with --dir")?;
    if let Some(control) = args.control {
        return control.run(&dir).await;
    }
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
    let terminated = termination()?;
    let options = args.options(dir)?;
    let (runs_driver, wants_devices) = (options.driver.is_some(), options.storage == Storage::Devices);
    let sandbox = Sandbox::start(options).await?;
    print!("{}", sandbox.exports());
    eprintln!("A simulated {REGION} is running, and {}/env has the lines above.", sandbox.dir().display());
    for (index, node) in sandbox.nodes.iter().enumerate() {
        let socket = if runs_driver { format!("  unix://{}", node.socket.display()) } else { String::new() };
        eprintln!("  node {}  {}  {}{socket}", index + 1, node.instance_id, node.zone);
    }
    if wants_devices && !sandbox.has_devices {
        eprintln!("Loop devices need root: volumes attach in EC2's records only, and cannot be mounted.");
    }
    eprintln!("Ctrl-C stops it.");
    terminated.await;
    sandbox.stop().await
}
