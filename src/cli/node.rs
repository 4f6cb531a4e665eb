//! The node plugin's flags, and the background tasks that it runs besides the Node service.

use std::{env, path::PathBuf, sync::Arc};

use anyhow::{bail, ensure};
use clap::Args;

use super::{metadata_sources::sources, own_node::node_name, serve_args::ServeArgs, switch::Switch};
use crate::{
    csi::{MAX_REQUEST_BYTES, NodeService, pb::node_server::NodeServer, registration::Registration},
    model::{Error, InstanceId, Zone},
    node::{
        Node, NvmeMetrics,
        host::{Facts, Host, Limit},
        lifecycle,
    },
    operations::Operations,
    orchestrator::kubernetes::{self, own_node::OwnNode},
    telemetry::metrics,
};

#[derive(Args, Debug)]
#[command(next_help_heading = "Node")]
pub struct NodeArgs {
    /// This instance's id, instead of asking the metadata sources
    #[arg(long, value_parser = node_id, value_name = "ID")]
    node_id: Option<InstanceId>,

    /// This instance's zone, instead of asking the metadata sources
    #[arg(long)]
    zone: Option<Zone>,

    /// This instance's type, instead of asking the metadata sources
    #[arg(long, value_name = "TYPE")]
    instance_type: Option<String>,

    /// How many volumes can be attached to this node; 0 is no limit, and -1 calculates it
    #[arg(long, default_value_t = -1, allow_negative_numbers = true, value_name = "COUNT")]
    volume_attach_limit: i32,

    /// Attachment slots to reserve for volumes that are not the driver's, including the root volume; -1
    /// counts those that are attached
    #[arg(long, default_value_t = -1, allow_negative_numbers = true, value_name = "COUNT")]
    reserved_volume_attachments: i32,

    /// Format xfs without bigtime, inobtcount and reflink, for kernels older than 5.10
    #[arg(long, switch = true)]
    legacy_xfs: bool,

    /// Grow each mounted filesystem when its volume has grown, without waiting for the orchestrator to ask
    #[arg(long, switch = true)]
    grow_filesystems: bool,

    /// Serve NVMe statistics for the volumes that are mounted under this directory
    #[arg(long, value_name = "DIR")]
    csi_mount_point_prefix: Option<String>,

    /// Register with the kubelet, which finds the CSI socket at this path on the host
    #[arg(long, value_name = "PATH")]
    kubelet_registration_path: Option<String>,

    /// The kubelet's plugins_registry directory
    #[arg(long, default_value = "/registration", value_name = "DIR")]
    registration_dir: PathBuf,

    /// Look for devices in DIR/sys and DIR/dev
    #[arg(long, default_value = "/", value_name = "DIR")]
    device_root: PathBuf,

    #[arg(long, switch = true, hide = true)]
    windows_host_process: bool,
}

fn node_id(text: &str) -> Result<InstanceId, Error> {
    if text.starts_with("hyperpod-") {
        return Err(Error::invalid("SageMaker HyperPod nodes are not supported"));
    }
    text.trim().parse()
}

pub struct NodePlugin {
    node: Arc<Node>,
    host: Arc<Host>,
    own_node: Option<OwnNode>,
    registration: Option<Registration>,
    driver_name: String,
}

impl NodeArgs {
    /// Does not wait for instance metadata, because a node that cannot identify itself must still unmount
    /// volumes.
    pub async fn start(self, serve: &ServeArgs, operations: &Operations) -> anyhow::Result<NodePlugin> {
        ensure!(!self.windows_host_process, "--windows-host-process: Windows is not supported");
        let limit = self.limit()?;
        let own_node = own_node(serve).await;
        let sources = sources(&serve.metadata_sources, own_node.as_ref())?;
        let instance_type = self.instance_type.map(|name| name.trim().to_ascii_lowercase());
        let flags = Facts::new(self.node_id, self.zone, instance_type);
        let host = Arc::new(Host::new(flags, sources, limit, self.device_root.clone()));
        let node = Arc::new(Node::new(self.device_root, self.legacy_xfs));

        if let Some(prefix) = self.csi_mount_point_prefix.filter(|prefix| !prefix.is_empty()) {
            metrics().add_collector(NvmeMetrics::new(node.clone(), host.clone(), prefix.into()));
        }
        if self.grow_filesystems {
            tokio::spawn(node.clone().grow_filesystems(operations.clone(), serve.driver_name.clone()));
        }
        if let Some(own_node) = own_node.clone()
            && env::var_os("DISABLE_TAINT_WATCHER").is_none_or(|value| value.is_empty())
        {
            tokio::spawn(lifecycle::lift_startup_taint(
                own_node,
                serve.driver_name.clone(),
                host.reports_a_limit(),
            ));
        }
        let registration = (self.kubelet_registration_path.filter(|path| !path.is_empty()))
            .map(|path| Registration::new(&serve.driver_name, &path, &self.registration_dir));
        Ok(NodePlugin { node, host, own_node, registration, driver_name: serve.driver_name.clone() })
    }

    fn limit(&self) -> anyhow::Result<Limit> {
        Ok(match (self.volume_attach_limit.try_into(), self.reserved_volume_attachments.try_into()) {
            (Ok(_), Ok(_)) => bail!("give --volume-attach-limit or --reserved-volume-attachments, not both"),
            (Ok(limit), _) => Limit::Fixed(limit),
            (_, Ok(reserved)) => Limit::Reserve(reserved),
            _ => Limit::Detect,
        })
    }
}

async fn own_node(serve: &ServeArgs) -> Option<OwnNode> {
    let name = node_name()?;
    let client = kubernetes::client(serve.kubeconfig.as_deref()).await;
    let client =
        client.inspect_err(|error| tracing::warn!(%error, "running without the Node object")).ok()?;
    Some(OwnNode::new(client, name))
}

impl NodePlugin {
    pub fn server(&self, serve: &ServeArgs, operations: &Operations) -> NodeServer<NodeService> {
        let service = NodeService {
            node: self.node.clone(),
            host: self.host.clone(),
            operations: operations.clone(),
            topology_keys: serve.topology_keys.clone(),
        };
        NodeServer::new(service).max_decoding_message_size(MAX_REQUEST_BYTES)
    }

    pub fn usage_routes(&self) -> axum::Router {
        self.node.usage_routes(&self.driver_name)
    }

    /// Await this once the CSI socket is listening. It keeps the plugin registered with the kubelet until
    /// `terminated` completes, and then for as long as a drain still needs the plugin.
    pub async fn run_until(self, terminated: impl Future<Output = ()>) {
        let background = async {
            let register = futures::future::OptionFuture::from(self.registration.map(Registration::maintain));
            let introduce = async {
                log_identity(&self.host).await;
                if let Some(own_node) = &self.own_node {
                    lifecycle::note_instance(own_node, &self.host).await;
                }
            };
            tokio::join!(introduce, register);
            std::future::pending().await
        };
        let needed = async {
            terminated.await;
            if let Some(own_node) = &self.own_node {
                lifecycle::outlast_drain(&self.node, own_node, &self.driver_name).await;
            }
        };
        tokio::select! {
            () = background => {}
            () = needed => {}
        }
    }
}

async fn log_identity(host: &Host) {
    match host.info().await {
        Ok(info) => {
            let (instance, location) = (info.instance_id, info.location);
            tracing::info!(%instance, %location, attachment_limit = info.attachment_limit, "this node");
        }
        Err(error) => tracing::warn!(%error, "cannot identify this node yet; NodeGetInfo will try again"),
    }
}
