//! The `controller`, `node` and `all` modes: what they share, and the server's life.

use std::path::PathBuf;

use clap::Args;
use futures::FutureExt;
use tokio::signal::unix::{SignalKind, signal};
use tonic::service::Routes;

use super::{controller::ControllerArgs, footprint, logging::LoggingArgs, node::NodeArgs};
use crate::{
    csi::{
        AnnotationModifier, IdentityService, MAX_REQUEST_BYTES,
        pb::{
            controller_server::ControllerServer, group_controller_server::GroupControllerServer,
            identity_server::IdentityServer,
        },
        socket,
    },
    model::TopologyKeys,
    operations::Operations,
    telemetry,
};

pub const DEFAULT_DRIVER_NAME: &str = "zonal.ebs.csi";

#[derive(Args, Debug)]
pub struct ServeArgs {
    /// Where to serve CSI: unix:///path/to/csi.sock or tcp://host:port
    #[arg(long, env = "CSI_ENDPOINT", default_value = "unix:///tmp/csi.sock")]
    pub endpoint: socket::Endpoint,

    /// The plugin's name; ebs.csi.aws.com takes over aws-ebs-csi-driver's volumes
    #[arg(long, default_value = DEFAULT_DRIVER_NAME, value_parser = driver_name, value_name = "NAME")]
    pub driver_name: String,

    /// Report exactly these topology keys for both nodes and volumes
    #[arg(long, default_value = "", hide_default_value = true, value_name = "KEY,...")]
    pub topology_keys: TopologyKeys,

    /// Serve /healthz here, as host:port or :port
    #[arg(long, value_name = "ADDRESS")]
    pub health_endpoint: Option<String>,

    /// Serve /metrics here, as host:port or :port
    #[arg(long, value_name = "ADDRESS")]
    pub http_endpoint: Option<String>,

    /// Serve /metrics over TLS with this PEM certificate chain
    #[arg(long, requires_all = ["metrics_key_file", "http_endpoint"], value_name = "FILE")]
    pub metrics_cert_file: Option<PathBuf>,

    /// The private key of --metrics-cert-file
    #[arg(long, requires = "metrics_cert_file", value_name = "FILE")]
    pub metrics_key_file: Option<PathBuf>,

    /// How to reach Kubernetes from outside a pod
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// Where to learn about this instance, in order: imds, kubernetes
    #[arg(long, value_delimiter = ',', default_value = "imds,kubernetes", value_name = "SOURCE,...")]
    pub metadata_sources: Vec<String>,

    #[command(flatten)]
    pub logging: LoggingArgs,
}

pub async fn run(
    args: ServeArgs,
    controller: Option<ControllerArgs>,
    node: Option<NodeArgs>,
) -> anyhow::Result<()> {
    let logging = args.logging.start()?;
    let terminated = termination()?;
    let operations = Operations::default();
    let identity = IdentityService { driver_name: args.driver_name.clone() };
    let mut routes = Routes::new(IdentityServer::new(identity));
    if let Some(controller) = controller {
        let service = controller.start(&args, &operations).await?;
        routes = routes
            .add_service(AnnotationModifier)
            .add_service(ControllerServer::new(service.clone()).max_decoding_message_size(MAX_REQUEST_BYTES))
            .add_service(GroupControllerServer::new(service).max_decoding_message_size(MAX_REQUEST_BYTES));
    }
    let mut stop = terminated.boxed_local();
    if let Some(node) = node {
        let plugin = node.start(&args).await?;
        routes = routes.add_service(plugin.server(&args, &operations));
        stop = plugin.run_until(stop).boxed_local();
    }

    if let Some(address) = args.http_endpoint.as_deref().filter(|address| !address.is_empty()) {
        let tls = args.metrics_cert_file.as_deref().zip(args.metrics_key_file.as_deref());
        telemetry::http::serve_metrics(address, tls).await?;
    }
    if let Some(address) = &args.health_endpoint {
        telemetry::http::serve_health(address).await?;
    }
    tokio::spawn(footprint::shed_start_up_pages());
    socket::serve(&args.endpoint, routes, stop).await?;
    operations.finish().await;
    logging.flush().await;
    Ok(())
}

/// Completes on SIGTERM or SIGINT. Both are caught from the moment of this call.
pub fn termination() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

pub fn driver_name(text: &str) -> Result<String, &'static str> {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    let inside = text.chars().all(|c| is_plain(c) || c == '-' || c == '.');
    if text.len() <= 63 && inside && text.starts_with(is_plain) && text.ends_with(is_plain) {
        Ok(text.to_owned())
    } else {
        Err("a plugin's name is up to 63 letters, digits, dashes and dots, like a domain name")
    }
}
