//! `zonal-csi explain`.

use std::{cell::Cell, process::ExitCode};

use clap::{ArgGroup, Args, builder::styling::Style};

use super::{
    aws::AwsArgs,
    orchestrator::{self, Choice, OrchestratorArgs},
    own_node::zone_of_own_node,
    pasting::{Pasting, is_kubectl_plugin},
    report::{OutputArgs, Page},
    target::{Namespaced, NomadVolume, Pvc, namespace},
};
use crate::{
    diagnosis::{
        Severity,
        explanation::{self, Explanation},
        has_problem,
        workloads::{Examiner, Report},
    },
    ec2::Ec2,
    model::{VolumeId, listed},
    orchestrator::{
        inspection::Inspector,
        kubernetes::{self, Survey},
        nomad::Lookup,
        usage::ClaimName,
    },
};

#[derive(Args, Debug)]
#[command(group(ArgGroup::new("subject").required(true)))]
#[command(
    after_help = "Exits with 0 if it finds no problem, 3 if it finds one, and 1 if it cannot tell. A workload that \
                  is not running is always a problem."
)]
pub struct ExplainArgs {
    /// An EBS volume's id
    #[arg(group = "subject")]
    volume: Option<VolumeId>,

    /// A pod
    #[arg(long, group = "subject", conflicts_with = "orchestrator", value_name = "NS/NAME")]
    pod: Option<Namespaced>,

    /// A Nomad job
    #[arg(long, group = "subject", conflicts_with = "orchestrator", value_name = "ID", value_parser = id)]
    job: Option<String>,

    /// Every pod or allocation with an EBS volume that should be running, but is not
    #[arg(long, short = 'A', group = "subject")]
    all: bool,

    /// A PersistentVolumeClaim
    #[arg(long, group = "subject", conflicts_with = "orchestrator", value_name = "NS/NAME")]
    pvc: Option<Pvc>,

    /// A volume registered with Nomad
    #[arg(long, group = "subject", conflicts_with = "orchestrator", value_name = "[NS/]ID")]
    nomad_volume: Option<NomadVolume>,

    /// The namespace of --pod, --job, --nomad-volume or --all [default: the one that kubectl or nomad would use, and
    /// for --all, every one]
    #[arg(long, short, conflicts_with_all = ["volume", "pvc"], value_name = "NS", value_parser = namespace)]
    namespace: Option<String>,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    cluster: OrchestratorArgs,

    #[command(flatten)]
    aws: AwsArgs,
}

pub async fn run(args: ExplainArgs) -> anyhow::Result<ExitCode> {
    let choice = match &args {
        ExplainArgs { pod: Some(_), .. } | ExplainArgs { pvc: Some(_), .. } => Choice::Kubernetes,
        ExplainArgs { job: Some(_), .. } | ExplainArgs { nomad_volume: Some(_), .. } => Choice::Nomad,
        _ => args.cluster.choice(),
    };
    if args.job.is_some() && is_kubectl_plugin() {
        anyhow::bail!("--job is for Nomad; for a Kubernetes Job, name one of its pods with --pod");
    }
    let with_hint = |error| if args.volume.is_some() { orchestrator::or_ec2_alone(error) } else { error };
    match (choice, &args.volume) {
        (Choice::Kubernetes, _) => {
            let client = kubernetes::client(args.cluster.kubeconfig.as_deref()).await.map_err(with_hint)?;
            args.explain_with(&Survey::new(client)).await
        }
        (Choice::Nomad, _) => args.explain_with(&Lookup::from_env().map_err(with_hint)?.survey()).await,
        (Choice::None, Some(id)) => {
            let ec2 = args.aws.connect().await?;
            args.finish_volume(explanation::of_volume(&ec2, id, None).await?, &args.pasting(&ec2, false))
        }
        (Choice::None, None) => anyhow::bail!("--all needs an orchestrator; set KUBECONFIG or NOMAD_ADDR"),
    }
}

impl ExplainArgs {
    async fn explain_with(&self, cluster: &impl Inspector) -> anyhow::Result<ExitCode> {
        let is_region_from_cluster = Cell::new(false);
        let zone = async {
            let own = zone_of_own_node(None).await;
            is_region_from_cluster.set(own.is_none());
            if own.is_some() { own } else { cluster.any_zone().await }
        };
        let ec2 = self.aws.connect_near(zone).await?;
        let (examiner, pasting) =
            (Examiner { ec2: &ec2, cluster }, self.pasting(&ec2, is_region_from_cluster.get()));
        if let Some(id) = &self.volume {
            let registrations =
                cluster.registrations().await.map_err(orchestrator::or_ec2_alone)?.into_iter();
            let claims: Vec<_> =
                registrations.filter(|it| it.volume == *id).filter_map(|it| it.claim).collect();
            return self.finish_volume(examiner.volume(id, &claims).await?, &pasting);
        }
        let in_nomad =
            self.namespace.clone().or(std::env::var("NOMAD_NAMESPACE").ok().filter(|it| !it.is_empty()));
        let in_nomad = in_nomad.unwrap_or_else(|| "default".to_owned());
        let nomad_volume = self.nomad_volume.clone().map(|NomadVolume { namespace, id }| ClaimName::Nomad {
            namespace: namespace.unwrap_or_else(|| in_nomad.clone()),
            id,
        });
        if let Some(claim) = self.pvc.clone().map(ClaimName::from).or(nomad_volume) {
            return self.finish_volume(examiner.claim(&claim).await?, &pasting);
        }
        let mut report = match (&self.pod, &self.job) {
            (Some(pod), _) => {
                examiner.named(pod.namespace.as_deref().or(self.namespace.as_deref()), &pod.name).await?
            }
            (_, Some(job)) => examiner.named(Some(&in_nomad), job).await?,
            (None, None) => examiner.stuck(self.namespace.as_deref()).await?,
        };
        pasting.adapt(report.findings());
        let has_problem = report.findings().any(|finding| finding.severity == Severity::Problem);
        self.output.finish(&report, |page| print_workloads(page, &report), has_problem)
    }

    fn pasting<'a>(&'a self, ec2: &'a Ec2, is_region_from_cluster: bool) -> Pasting<'a> {
        Pasting {
            region: ec2.region(),
            is_region_from_cluster,
            kubeconfig: self.cluster.kubeconfig.as_deref(),
        }
    }

    fn finish_volume(&self, mut explanation: Explanation, pasting: &Pasting) -> anyhow::Result<ExitCode> {
        pasting.adapt(explanation.findings.iter_mut());
        let print = |page: &mut Page| print_volume(page, Style::new().bold(), &explanation);
        self.output.finish(&explanation, print, has_problem(&explanation.findings))
    }
}

fn id(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    if ["", ".", ".."].contains(&text) { Err("that is no job's id") } else { Ok(text.to_owned()) }
}

fn print_workloads(page: &mut Page, report: &Report) {
    if report.workloads.is_empty() {
        page.line("Every pod or allocation that has an EBS volume, and should be running, is running.");
    }
    for (index, workload) in report.workloads.iter().enumerate() {
        if index > 0 {
            page.line("");
        }
        let node = workload.node.as_ref().map(|node| format!(", on {node}")).unwrap_or_default();
        page.line(
            &page.paint(
                Style::new().bold(),
                &format!("{} in {}{node}", workload.workload, workload.namespace),
            ),
        );
        workload.findings.iter().for_each(|finding| page.finding("", finding));
        workload.volumes.iter().for_each(|volume| print_volume(page, Style::new().underline(), volume));
    }
}

fn print_volume(page: &mut Page, heading: Style, explanation: &Explanation) {
    let Explanation { volume, claim, zone, size_gib, volume_type, findings } = explanation;
    let shape = size_gib.zip(volume_type.as_ref()).map(|(size, kind)| format!("{size} GiB {kind}"));
    let names = [claim.clone(), volume.as_ref().map(ToString::to_string)];
    let facts = names.into_iter().chain([shape, zone.as_ref().map(ToString::to_string)]).flatten();
    page.line(&page.paint(heading, &listed(facts)));
    findings.iter().for_each(|finding| page.finding("", finding));
}
