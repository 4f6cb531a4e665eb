//! `zonal-csi doctor`.

use std::process::ExitCode;

use clap::{Args, ValueEnum};
use serde_json::json;

use super::{
    aws::AwsArgs,
    orchestrator::{Choice, OrchestratorArgs},
    report::{OutputArgs, Page},
};
use crate::{
    diagnosis::{Finding, checkup, classes, has_problem},
    ec2::metadata::Metadata,
    model::{Error, tags::Tagging},
    orchestrator::kubernetes,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
enum Role {
    /// Metadata, credentials, zones and permissions
    Controller,
    /// Metadata and the filesystem tools
    Node,
    /// Both
    #[default]
    All,
}

#[derive(Args, Debug)]
#[command(after_help = "Exits with 0 if the driver can work here, and 3 if it cannot. It changes nothing.")]
pub struct DoctorArgs {
    /// Which part of the driver to check this machine for
    #[arg(value_enum, default_value_t)]
    role: Role,

    /// The controller's cluster id, if the IAM policy requires it as a tag
    #[arg(long, alias = "k8s-tag-cluster-id", value_name = "ID")]
    cluster_id: Option<String>,

    #[command(flatten)]
    cluster: OrchestratorArgs,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    aws: AwsArgs,
}

pub async fn run(args: DoctorArgs) -> anyhow::Result<ExitCode> {
    let identity = Metadata::from_env().identity().await;
    let mut findings = vec![checkup::metadata(&identity)];
    if args.role != Role::Node {
        let ec2 = args.aws.connect().await;
        let ec2 = ec2.map_err(|error| Error::precondition(format!("{error:#}")));
        let tagging = Tagging { cluster_id: args.cluster_id, ..Default::default() };
        findings.extend(checkup::account(ec2, &tagging, identity.as_ref().ok()).await);
        findings.extend(class_findings(&args.cluster).await.unwrap_or_default());
    }
    if args.role != Role::Controller {
        findings.extend(checkup::tools());
    }
    let print = |page: &mut Page| findings.iter().for_each(|it| page.finding(&format!("{:13}", it.code), it));
    args.output.finish(&json!({ "findings": findings }), print, has_problem(&findings))
}

/// `None` unless Kubernetes shows its StorageClasses, which the driver itself does not need.
async fn class_findings(cluster: &OrchestratorArgs) -> Option<Vec<Finding>> {
    let Choice::Kubernetes = cluster.choice() else { return None };
    let client = kubernetes::client(cluster.kubeconfig.as_deref()).await.ok()?;
    Some(classes::findings(&kubernetes::classes::storage_classes(&client).await.ok()?))
}
