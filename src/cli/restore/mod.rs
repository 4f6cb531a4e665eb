//! `zonal-csi restore` and `zonal-csi recover`.

mod point;
mod recover;
mod report;
mod session;

use std::process::ExitCode;

use anyhow::{Context, ensure};
use clap::Args;

pub(super) use self::{recover::RecoverArgs, report::Report};
use self::{
    report::Errand,
    session::{CommonArgs, Consent},
};
use super::{
    claims::{ClaimArgs, Cluster},
    progress::Lines,
    target::Namespaced,
};
use crate::{
    ec2::Ec2,
    model::sets::Platform,
    replace::restore::{Point, Request, Restorer, Target, Task},
};

#[derive(Args, Debug)]
#[command(
    after_help = "Exits with 0 if all that was named is restored, 3 if --all leaves something out, and otherwise 1."
)]
pub struct RestoreArgs {
    #[command(flatten)]
    claims: ClaimArgs,

    /// Every claim of --namespace that has a set in this region, as in a fresh cluster
    #[arg(long, requires = "namespace", conflicts_with_all = ["pod", "pvc", "alloc", "nomad_volume", "snapshot", "as_name", "undo"])]
    all: bool,

    /// Go back to this set, or to this snapshot, instead of the latest set
    #[arg(long, alias = "set", value_parser = point::named, conflicts_with = "at", value_name = "ID")]
    snapshot: Option<Point>,

    /// Restore beside the original under this name. Several claims are named NAME-CLAIM
    #[arg(long = "as", value_name = "NAME")]
    as_name: Option<String>,

    /// Give the names back to the volumes that the last restore replaced, or give up one that is unfinished
    #[arg(long, conflicts_with_all = ["snapshot", "at", "to", "resume", "origin", "cluster_id", "initialization_rate"])]
    undo: bool,

    /// Only finish what is unfinished, and never begin a restore
    #[arg(long, conflicts_with_all = ["snapshot", "at", "to", "again"])]
    resume: bool,

    /// Restore from the same set once more, or with --undo, undo the restore before the one that has been undone
    #[arg(long)]
    again: bool,

    /// Tag the new volumes as this cluster's, if the controller's --cluster-id is not that of the set's cluster
    #[arg(long, value_name = "ID")]
    cluster_id: Option<String>,

    #[command(flatten)]
    common: CommonArgs,
}

impl RestoreArgs {
    pub(super) async fn run(self) -> anyhow::Result<ExitCode> {
        ensure!(
            self.all || self.claims.platform().is_some(),
            "name what to restore, with --pod, --pvc, --alloc or --nomad-volume, or with --namespace and --all"
        );
        let (ec2, cluster) = self.common.connect(self.claims.platform()).await?;
        self.common.finish(self.carry_out(&ec2, &cluster, &Lines::default())).await
    }

    pub(super) async fn carry_out(
        &self,
        ec2: &Ec2,
        cluster: &Cluster,
        lines: &Lines,
    ) -> anyhow::Result<Report> {
        let show = |name: &str, doing: &str| lines.show(name, doing);
        let restorer = Restorer::new(ec2, &*cluster.names, self.common.moving.wait, &show);
        let request = self.request(ec2, cluster).await?;
        let tasks = match &self.claims.namespace {
            Some(namespace) if self.all => restorer.plan_namespace(namespace, &request).await?,
            _ => self.plan(&restorer, &self.claims.targets(cluster, &restorer).await?, &request).await?,
        };
        let consent = match (self.undo, self.as_name.is_some()) {
            (true, _) => {
                Consent::IfAsked("What was written since the restore stays on the restored volumes. Go on?")
            }
            _ if self.resume => Consent::Given,
            (_, true) => Consent::Given,
            _ if self.all => Consent::Needed(
                "Claims that exist go back to these sets, and their workloads restart. Go on?",
            ),
            _ => Consent::IfAsked("The workload restarts without what it has written since. Go on?"),
        };
        let errand = match (self.all, self.undo) {
            (true, _) => Errand::Many,
            (_, true) => Errand::Undo,
            _ => Errand::Named,
        };
        self.common.carry_out(&restorer, Report::of(&tasks, &restorer, errand), &tasks, consent, lines).await
    }

    async fn plan(
        &self,
        restorer: &Restorer<'_>,
        targets: &[Target],
        request: &Request,
    ) -> anyhow::Result<Vec<Task>> {
        ensure!(
            self.as_name.is_none() || targets.len() == 1,
            "--as takes one workload, or claims of one namespace"
        );
        let mut tasks = Vec::new();
        for target in targets {
            tasks.extend(match self.undo {
                true => restorer.plan_undo(target, request).await?,
                false => restorer.plan(target, request).await?,
            });
        }
        Ok(tasks)
    }

    async fn request(&self, ec2: &Ec2, cluster: &Cluster) -> anyhow::Result<Request> {
        let (mut request, platform) = (self.common.request(ec2, cluster).await?, cluster.names.platform());
        if let Some(point) = &self.snapshot {
            request.point = point.clone();
            request.text += &format!(" {point:?}");
        }
        let as_name = self.as_name.as_deref().map(|name| plain_name(name.trim(), platform)).transpose()?;
        Ok(Request {
            as_name,
            cluster_id: self.cluster_id.clone(),
            is_repeat: self.again,
            only_resumes: self.resume,
            ..request
        })
    }
}

fn plain_name(name: &str, platform: Platform) -> anyhow::Result<String> {
    ensure!(
        !name.is_empty() && !name.contains('/'),
        "--as takes a name without a namespace, and restores into the original's"
    );
    if platform == Platform::Kubernetes {
        name.parse::<Namespaced>()
            .ok()
            .context("--as takes the name of a claim: lower-case letters, digits and dashes")?;
    }
    Ok(name.to_owned())
}
