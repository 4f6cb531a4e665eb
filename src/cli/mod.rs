//! Flags and subcommands: wiring and printing only.

mod aws;
mod claims;
mod consent;
mod controller;
mod demo;
mod doctor;
mod driver_line;
mod driver_name;
mod duration;
mod evacuate;
mod explain;
mod grow;
mod iam_policy;
#[doc(hidden)]
pub mod in_process;
mod input;
mod logging;
mod metadata_sources;
mod migrate;
mod modify;
mod moving;
mod node;
mod orchestrator;
mod own_node;
mod pasting;
mod pre_stop;
mod progress;
mod prune;
mod relocate;
mod repeats;
mod report;
mod restore;
mod sandbox;
mod sandbox_control;
mod selftest;
mod serve;
mod serve_args;
mod signals;
mod snapshots;
mod steward;
mod switch;
mod target;
mod volumes;

use std::{ffi::OsString, process::ExitCode};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

const FOR_OPERATORS: [&str; 12] = [
    "explain",
    "volumes",
    "doctor",
    "move",
    "evacuate",
    "snapshots",
    "restore",
    "recover",
    "prune",
    "grow",
    "migrate",
    "iam-policy",
];

/// A CSI driver for Amazon EBS on Kubernetes and Nomad.
#[derive(Parser, Debug)]
#[command(name = "zonal-csi", version, args_override_self = true)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand, Debug)]
enum Command {
    /// Serve the Controller and Node services (the default)
    All {
        #[command(flatten)]
        serve: serve_args::ServeArgs,
        #[command(flatten)]
        controller: controller::ControllerArgs,
        #[command(flatten)]
        node: node::NodeArgs,
    },
    /// Serve the Controller service
    Controller {
        #[command(flatten)]
        serve: serve_args::ServeArgs,
        #[command(flatten)]
        controller: controller::ControllerArgs,
    },
    /// Serve the Node service
    Node {
        #[command(flatten)]
        serve: serve_args::ServeArgs,
        #[command(flatten)]
        node: node::NodeArgs,
    },
    /// Get workloads running again when a dead node, a volume's zone or a full disk strands them
    ///
    /// Fencing frees the volumes of a Kubernetes node or a Nomad client whose instance is stopped or
    /// terminated, so that its workloads can start elsewhere. On Kubernetes, follow moves the volumes of a pod
    /// that cannot be scheduled in their zone to a zone where it can, if their claims or StorageClasses have
    /// the annotation zonal.ebs.csi/follow=true. On Nomad, it creates the missing per_alloc volumes of jobs
    /// that name a template. On both, it grows the volumes that have opted in before they are full, takes the
    /// snapshots that schedules ask for, and reports volumes that are impaired or registered twice.
    ///
    /// Several stewards may run at once. They elect a leader, and only the leader runs the loops.
    Steward(steward::StewardArgs),
    /// Say why a pod, a job or a volume is stuck, and how to fix that
    Explain(explain::ExplainArgs),
    /// List volumes by zone, with their usage, their claims and the instances that they are attached to
    Volumes(volumes::VolumesArgs),
    /// Check credentials, permissions, metadata, zones and the node's tools
    Doctor(doctor::DoctorArgs),
    /// Try the driver's assumptions about EC2, and then its workflows, in your own AWS account
    Selftest(selftest::SelftestArgs),
    /// If this Kubernetes node is being drained, wait until its volumes are detached
    PreStopHook(pre_stop::PreStopArgs),
    #[command(name = "metadataLabeler", hide = true)]
    MetadataLabeler {
        #[arg(allow_hyphen_values = true)]
        _flags: Vec<String>,
    },
    /// Move a workload's volumes to another zone, by snapshot
    ///
    /// A move takes a snapshot of each volume (the source) and creates a copy from it in the other zone. All the
    /// volumes that are named move together, or none does. Start the move while the workload runs. With --restart
    /// it stops the workload itself at the last moment; otherwise, stop it when the move says that it is waiting
    /// for that.
    ///
    /// The swap is the step that makes a copy take its source's place: the source is tagged with the copy's
    /// id, and the driver no longer attaches it. The claim or Nomad volume is then pointed at the copy.
    /// Before the first swap, a move that fails undoes itself, and --abort undoes one that was interrupted. After
    /// it, the move can only be finished.
    ///
    /// If a move is interrupted, run the same command again. The source is kept, and billed, until you delete
    /// it with prune.
    Move(relocate::MoveArgs),
    /// Move every workload that has a volume of this driver out of a healthy zone
    ///
    /// It shows its plan, and then moves each workload as move --restart does: one replica of a set at a time,
    /// and only while the others are ready.
    Evacuate(evacuate::EvacuateArgs),
    /// List the sets of snapshots of a workload, a namespace or the region, or take or delete one
    ///
    /// A set is a snapshot of each of a workload's volumes, all from one moment. To have the steward take them, annotate
    /// a claim or its class with zonal.ebs.csi/snapshots="every=1h, hourly=24, daily=7", or on Nomad put snapshots in a
    /// variable.
    Snapshots(snapshots::SnapshotsArgs),
    /// Put a workload's volumes back to a set of snapshots, or restore them beside the originals
    ///
    /// It makes the new volumes first. Then it stops the workload, gives them the names of its claims or its Nomad
    /// volumes, and waits until it is ready again. The old volumes are kept, and --undo gives them their names back. A
    /// claim that has been deleted is made again.
    ///
    /// If a restore is interrupted, run the same command again.
    Restore(restore::RestoreArgs),
    /// Restore every workload of a zone that is lost, in other zones, from its latest set of snapshots
    ///
    /// It needs nothing from that zone. It first shows what each workload would lose, and goes on only with your
    /// consent. For a zone that still works, use evacuate, which loses nothing.
    Recover(restore::RecoverArgs),
    /// List the volumes and the sets that moves, restores and schedules have left behind, and delete old volumes if told to
    ///
    /// A source is deleted only if its copy is alive, and never while it is attached or bound.
    Prune(prune::PruneArgs),
    /// Try the rule for growing volumes on a history of usage
    ///
    /// It shows each step that the steward would have taken, and needs no AWS account and no cluster. To have a real
    /// volume grow, annotate its claim with zonal.ebs.csi/grow-up-to, or on Nomad put grow_up_to in a variable.
    Grow(grow::GrowArgs),
    /// Change a Nomad volume's size, type, IOPS or throughput
    ///
    /// It changes the volume in EC2 and leaves its registration alone, so the volume keeps its secrets and its mount
    /// flags, and its job keeps running.
    Modify(modify::ModifyArgs),
    /// Say how to switch from aws-ebs-csi-driver, and what would differ
    ///
    /// It reads a Kubernetes or Nomad cluster that runs aws-ebs-csi-driver, or that driver's Helm values or Nomad
    /// jobs. It prints the values or the job changes for zonal-csi, what would behave differently or cost more, what
    /// is not supported, and the steps there and back.
    Migrate(migrate::MigrateArgs),
    /// Print the least IAM policy for the features that you name
    IamPolicy(iam_policy::IamPolicyArgs),
    /// Print the script that completes this command in a shell
    Completions { shell: clap_complete::Shell },
    /// Run a simulated region and a driver that uses it, or control a sandbox that is running
    Sandbox(sandbox::SandboxArgs),
    /// Watch the driver work against a simulated region, with no AWS account
    Demo,
}

impl Command {
    async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Demo => demo::run().await?,
            Self::Move(args) => relocate::run(args).await?,
            Self::Evacuate(args) => return evacuate::run(args).await,
            Self::Snapshots(args) => return args.run().await,
            Self::Restore(args) => return args.run().await,
            Self::Recover(args) => return args.run().await,
            Self::Prune(args) => return prune::run(args).await,
            Self::Grow(args) => return grow::run(&args),
            Self::Modify(args) => return modify::run(args).await,
            Self::Migrate(args) => return migrate::run(args, Cli::command()).await,
            Self::IamPolicy(args) => iam_policy::run(args)?,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "zonal-csi", &mut script);
                // For bash, clap_complete spells the hyphen in our name in two ways, and so finds no subcommand's flags.
                report::print(String::from_utf8(script)?.replace("zonal__subcmd__csi", "zonal__csi"))?;
            }
            Self::Sandbox(args) => sandbox::run(args).await?,
            Self::All { serve, controller, node } => serve::run(serve, Some(controller), Some(node)).await?,
            Self::Controller { serve, controller } => serve::run(serve, Some(controller), None).await?,
            Self::Node { serve, node } => serve::run(serve, None, Some(node)).await?,
            Self::Steward(args) => steward::run(args).await?,
            Self::Explain(args) => return explain::run(args).await,
            Self::Volumes(args) => return volumes::run(args).await,
            Self::Doctor(args) => return doctor::run(args).await,
            Self::Selftest(args) => return selftest::run(args).await,
            Self::PreStopHook(args) => pre_stop::run(args).await?,
            Self::MetadataLabeler { .. } => anyhow::bail!("the metadata labeler is not supported"),
        }
        Ok(ExitCode::SUCCESS)
    }
}

pub fn main() -> ExitCode {
    let args: Vec<_> = std::env::args_os().collect();
    // Like aws-ebs-csi-driver, accept --version in any mode and print it as JSON.
    if args.iter().any(|arg| arg == "--version" || arg == "--version=true") {
        let platform = format!("{}/{}", std::env::consts::OS, std::env::consts::ARCH);
        println!(
            "{:#}",
            serde_json::json!({ "driverVersion": env!("CARGO_PKG_VERSION"), "platform": platform })
        );
        return ExitCode::SUCCESS;
    }
    repeats::check(Cli::command(), &args, &[&FOR_OPERATORS[..], &["selftest", "modify"]].concat())
        .unwrap_or_else(|error| error.exit());
    let cli = if pasting::is_kubectl_plugin() {
        parse_as_plugin(args)
    } else {
        Cli::parse_from(driver_line::normalized(&Cli::command(), args))
    };
    // The driver mostly waits for I/O, so two threads are enough on any number of cores.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    let outcome = runtime.map_err(anyhow::Error::from).and_then(|runtime| {
        let outcome = runtime.block_on(cli.command.run());
        // A thread that is stuck on a dead device must not keep the process alive.
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|error| {
        progress::tell(format_args!("zonal-csi: {error:#}"));
        ExitCode::FAILURE
    })
}

/// A kubectl plugin is for operators, so it does not start the driver when it is given no subcommand.
fn parse_as_plugin(args: Vec<OsString>) -> Cli {
    let command = Cli::command().bin_name("kubectl zonal").arg_required_else_help(true);
    let command = command.mut_subcommands(|it| {
        let is_hidden = !FOR_OPERATORS.contains(&it.get_name());
        it.hide(is_hidden)
    });
    Cli::from_arg_matches(&command.get_matches_from(args)).unwrap_or_else(|error| error.exit())
}
