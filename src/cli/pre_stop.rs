//! `zonal-csi pre-stop-hook`. It exists only for manifests written for aws-ebs-csi-driver, since the node
//! plugin waits for a drain by itself.

use std::{path::PathBuf, time::Duration};

use anyhow::Context;
use clap::Args;

use super::{
    driver_name::{DEFAULT_DRIVER_NAME, driver_name},
    own_node::node_name,
};
use crate::orchestrator::kubernetes::{self, own_node::OwnNode};

#[derive(Args, Debug)]
pub struct PreStopArgs {
    /// Wait for this plugin's attachments, and for those of ebs.csi.aws.com
    #[arg(long, default_value = DEFAULT_DRIVER_NAME, value_parser = driver_name, value_name = "NAME")]
    driver_name: String,

    /// How to reach Kubernetes from outside a pod
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

pub async fn run(args: PreStopArgs) -> anyhow::Result<()> {
    let name = node_name().context("CSI_NODE_NAME is not set; set it from the pod's spec.nodeName")?;
    let node = OwnNode::new(kubernetes::client(args.kubeconfig.as_deref()).await?, name);
    if !node.is_draining().await? {
        println!("The node is not being drained.");
        return Ok(());
    }
    // aws-ebs-csi-driver's manifests pass no flags to the hook, so the hook cannot tell whether the plugin
    // runs under that driver's name.
    let drivers = [&args.driver_name, crate::model::INCUMBENT_DRIVER_NAME];
    loop {
        match node.attachments(&drivers).await {
            Ok(0) => break,
            Ok(count) => println!("Waiting for {count} VolumeAttachments to be deleted."),
            Err(error) => eprintln!("zonal-csi: {error}"),
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
    println!("No volume is attached.");
    Ok(())
}
