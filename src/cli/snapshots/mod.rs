//! `zonal-csi snapshots`.

mod listing;

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, bail};
use clap::{Args, Subcommand};

use self::listing::Listing;
use super::{
    aws::AwsArgs,
    claims::{ClaimArgs, Cluster},
    driver_name::{DEFAULT_DRIVER_NAME, driver_name},
    orchestrator::OrchestratorArgs,
    progress::{Lines, tell},
    report::OutputArgs,
};
use crate::{
    ec2::Ec2,
    model::{Kind, listed},
    orchestrator::catalog::Scheduled,
    replace::restore::{Restorer, Target},
    sets::{self, Batches, Order},
};

#[derive(Args, Debug)]
#[command(args_conflicts_with_subcommands = true)]
pub struct SnapshotsArgs {
    #[command(subcommand)]
    action: Option<Action>,

    #[command(flatten)]
    list: Common,
}

#[derive(Subcommand, Debug)]
enum Action {
    /// List sets, as without a subcommand
    #[command(alias = "ls")]
    List(Common),
    /// Take a set now, and wait until it is complete. No schedule deletes it, or copies it
    Take {
        /// Check all that can be checked, and take nothing
        #[arg(long)]
        dry_run: bool,

        /// End as soon as the set's moment is fixed. It cannot be restored until it is complete
        #[arg(long)]
        no_wait: bool,

        #[command(flatten)]
        common: Common,
    },
    /// Delete sets, which cannot be undone
    Delete {
        #[arg(required = true, value_name = "SET_ID")]
        set: Vec<String>,

        /// Show the sets, and delete nothing
        #[arg(long)]
        dry_run: bool,

        #[command(flatten)]
        output: OutputArgs,

        #[command(flatten)]
        aws: AwsArgs,
    },
}

#[derive(Args, Debug)]
struct Common {
    #[command(flatten)]
    claims: ClaimArgs,

    /// The plugin that the claims or the Nomad volumes belong to
    #[arg(long, default_value = DEFAULT_DRIVER_NAME, value_parser = driver_name, value_name = "NAME")]
    driver_name: String,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    cluster: OrchestratorArgs,

    #[command(flatten)]
    aws: AwsArgs,
}

impl SnapshotsArgs {
    pub(super) async fn run(self) -> anyhow::Result<ExitCode> {
        let (listing, output) = match &self.action {
            None => (self.list.list().await?, &self.list.output),
            Some(Action::List(common)) => (common.list().await?, &common.output),
            Some(Action::Take { dry_run, no_wait, common }) => {
                (common.take(*dry_run, *no_wait).await?, &common.output)
            }
            Some(Action::Delete { set, dry_run, output, aws }) => {
                (delete(&aws.connect().await?, set, *dry_run).await?, output)
            }
        };
        output.finish(&listing, |page| listing.print(page), false)
    }
}

impl Common {
    /// Without a name, no orchestrator is asked, because it may be gone.
    async fn targets(&self, ec2: &Ec2) -> anyhow::Result<Option<(Cluster, Vec<Target>)>> {
        let Some(platform) = self.claims.platform() else { return Ok(None) };
        let cluster = Cluster::connect(&self.cluster, Some(platform), &self.driver_name, Vec::new()).await?;
        let cluster = cluster.context("this needs an orchestrator; set KUBECONFIG or NOMAD_ADDR")?;
        let targets = self
            .claims
            .targets(&cluster, &Restorer::new(ec2, &*cluster.names, Duration::ZERO, &|_, _| ()))
            .await?;
        Ok(Some((cluster, targets)))
    }

    async fn list(&self) -> anyhow::Result<Listing> {
        let ec2 = self.aws.connect().await?;
        let Some((cluster, targets)) = self.targets(&ec2).await? else {
            let found = sets::of_namespace(&ec2, self.claims.namespace.as_deref()).await?;
            return Ok(Listing::of(&found, &ec2).with_origins());
        };
        let claims = targets
            .iter()
            .flat_map(|it| it.claims.iter().map(|claim| (it.namespace.as_str(), claim.as_str())));
        let found = sets::of_claims(&ec2, claims).await?;
        let mut is_all_ours = true;
        for Target { namespace, .. } in &targets {
            // The sets are worth showing even if the cluster cannot be asked.
            let own = cluster.names.origin(namespace).await.unwrap_or_default();
            is_all_ours &= found.iter().all(|set| {
                set.manifest.namespace != *namespace || Some(&set.manifest.origin) == own.as_ref()
            });
        }
        tell_of_schedules(&cluster, &targets).await;
        let listing = Listing::of(&found, &ec2);
        Ok(if is_all_ours { listing } else { listing.with_origins() })
    }

    async fn take(&self, is_dry_run: bool, no_wait: bool) -> anyhow::Result<Listing> {
        let ec2 = self.aws.connect().await?;
        let Some((cluster, targets)) = self.targets(&ec2).await? else {
            bail!("name what to take a set of, with --pod, --pvc, --alloc or --nomad-volume");
        };
        let (lines, mut ids) = (Lines::default(), Vec::new());
        for target @ Target { namespace, claims, workload } in &targets {
            let workload = workload.as_ref().and_then(|name| Some(name.split_once('/')?.1));
            let (catalog, batches) = (&*cluster.names, &Batches::default());
            let order = Order {
                ec2: &ec2,
                catalog,
                batches,
                namespace,
                claims,
                workload,
                is_scheduled: false,
                is_dry_run,
            };
            let failure = || format!("cannot take a set of {}", target.name());
            if is_dry_run {
                order.prepare().await.with_context(failure)?.rehearse().await.with_context(failure)?;
                tell(format_args!("{}: a set of {} would be taken", target.name(), listed(claims)));
            } else {
                ids.push((
                    order
                        .take_once(&|doing| lines.show(&target.name(), doing))
                        .await
                        .with_context(failure)?,
                    target,
                ));
            }
        }
        let mut taken = Vec::new();
        for (id, target) in ids {
            taken.push(
                sets::await_set(&ec2, &id, !no_wait, &|doing| lines.show(&target.name(), doing)).await?,
            );
        }
        Ok(Listing::of(&taken, &ec2).saying(if is_dry_run { "Nothing was changed." } else { "" }))
    }
}

/// Somebody who misses a set looks here, and on Nomad has no Event to read.
async fn tell_of_schedules(cluster: &Cluster, targets: &[Target]) {
    let scheduled = match cluster.names.scheduled().await {
        Ok(scheduled) => scheduled,
        // The owner of one namespace may not read the schedules of the whole cluster.
        Err(error) if error.kind == Kind::PermissionDenied => return,
        Err(error) => return tell(format_args!("note: the schedules are not checked: {error}")),
    };
    let is_named = |Scheduled { namespace, claims, .. }: &&Scheduled| {
        targets
            .iter()
            .any(|it| it.namespace == *namespace && it.claims.iter().any(|own| claims.contains(own)))
    };
    for Scheduled { namespace, mistakes, .. } in scheduled.iter().filter(is_named) {
        for (claim, mistake) in mistakes {
            tell(format_args!("note: the schedule of {namespace}/{claim} has a mistake: {mistake}"));
        }
    }
}

async fn delete(ec2: &Ec2, ids: &[String], is_dry_run: bool) -> anyhow::Result<Listing> {
    let mut found = Vec::new();
    for id in ids {
        let set = sets::with_id(ec2, id.trim()).await?;
        found.push(set.with_context(|| {
            format!("there is no set {id:?} in {}, so nothing was deleted", ec2.region())
        })?);
    }
    for set in found.iter().filter(|_| !is_dry_run) {
        sets::delete(ec2, set).await?;
    }
    Ok(Listing::of(&found, ec2).saying(if is_dry_run {
        "These would be deleted."
    } else {
        "These have been deleted."
    }))
}
