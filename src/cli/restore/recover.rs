//! `zonal-csi recover`.

use std::process::ExitCode;

use anyhow::ensure;
use clap::Args;

use super::{
    report::{Errand, Report},
    session::{CommonArgs, Consent, zone_named},
};
use crate::{
    cli::{claims::Cluster, moving::zone, progress::Lines, target::namespace},
    ec2::Ec2,
    model::Zone,
    orchestrator::workloads::Scope,
    replace::restore::{LostZone, Restorer},
};

#[derive(Args, Debug)]
#[command(
    after_help = "Exits with 0 if all that was selected is recovered, 3 if something is left in the zone, and 1 if a \
                  recovery fails. Run it again to resume."
)]
pub struct RecoverArgs {
    /// The name or the id of the zone that is lost
    #[arg(long, value_parser = zone, value_name = "ZONE")]
    zone: Zone,

    /// Only this namespace; repeat it for more [default: every namespace]
    #[arg(long, short, value_parser = namespace, value_delimiter = ',', value_name = "NAMESPACE")]
    namespace: Vec<String>,

    /// Only pods with these labels, or Nomad jobs with this meta, as in app=db,tier!=test
    #[arg(long, short = 'l', value_name = "SELECTOR")]
    selector: Vec<String>,

    /// Also recover the workloads whose nodes still report, as when only EBS has failed in the zone
    #[arg(long)]
    even_if_reporting: bool,

    #[command(flatten)]
    common: CommonArgs,
}

impl RecoverArgs {
    pub(in crate::cli) async fn run(self) -> anyhow::Result<ExitCode> {
        let (ec2, cluster) = self.common.connect(None).await?;
        self.common.finish(self.carry_out(&ec2, &cluster, &Lines::default())).await
    }

    pub(in crate::cli) async fn carry_out(
        &self,
        ec2: &Ec2,
        cluster: &Cluster,
        lines: &Lines,
    ) -> anyhow::Result<Report> {
        let show = |name: &str, doing: &str| lines.show(name, doing);
        let restorer = Restorer::new(ec2, &*cluster.names, self.common.moving.wait, &show);
        let (zone, request) = (zone_named(ec2, &self.zone).await?, self.common.request(ec2, cluster).await?);
        ensure!(!request.to.contains(&zone), "--to names {zone}, which is the zone that is lost");
        let selector = Some(self.selector.join(",")).filter(|_| !self.selector.is_empty());
        ensure!(selector.as_ref().is_none_or(|it| !it.trim().is_empty()), "--selector is empty");
        let mut namespaces = self.namespace.clone();
        namespaces.sort();
        namespaces.dedup();
        for namespace in &namespaces {
            let is_missing = cluster.names.workloads().lacks_namespace(namespace).await;
            ensure!(!is_missing, "there is no namespace {namespace}; check --namespace");
        }
        let lost = LostZone {
            zone,
            scope: Scope { namespaces, selector },
            includes_reporting: self.even_if_reporting,
        };
        let tasks = restorer.plan_recovery(&lost, &request).await?;
        let report =
            Report::of(&tasks, &restorer, Errand::Many).after_losing(lost.zone, cluster.names.driver());
        let consent =
            Consent::Needed("These workloads start elsewhere, without what they have written since. Go on?");
        self.common.carry_out(&restorer, report, &tasks, consent, lines).await
    }
}
