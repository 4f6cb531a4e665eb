//! Starts, runs and stops the CSI server in the `controller`, `node` and `all` modes.

use futures::FutureExt;
use tonic::service::Routes;

use super::{controller::ControllerArgs, node::NodeArgs, serve_args::ServeArgs, signals::termination};
use crate::{
    csi::{
        AnnotationModifier, IdentityService, MAX_REQUEST_BYTES,
        pb::{
            controller_server::ControllerServer, group_controller_server::GroupControllerServer,
            identity_server::IdentityServer,
        },
        socket,
    },
    operations::Operations,
    telemetry,
};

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
    let (mut stop, mut beside_health) = (terminated.boxed_local(), axum::Router::new());
    if let Some(node) = node {
        let plugin = node.start(&args, &operations).await?;
        beside_health = plugin.usage_routes();
        routes = routes.add_service(plugin.server(&args, &operations));
        stop = plugin.run_until(stop).boxed_local();
    }

    if let Some(address) = args.http_endpoint.as_deref().filter(|address| !address.is_empty()) {
        let tls = args.metrics_cert_file.as_deref().zip(args.metrics_key_file.as_deref());
        telemetry::http::serve_metrics(address, tls).await?;
    }
    if let Some(address) = &args.health_endpoint {
        telemetry::http::serve_health_and(address, beside_health).await?;
    }
    let stop = stop.shared();
    let finished = async {
        socket::serve(&args.endpoint, routes, stop.clone()).await?;
        operations.finish().await;
        anyhow::Ok(())
    };
    // A tool on a dead device never ends, and neither does a connection whose client has stalled.
    let overdue = stop.clone().then(|()| tokio::time::sleep(args.shutdown_timeout));
    tokio::select! {
        biased;
        outcome = finished => outcome?,
        () = overdue => tracing::warn!("--shutdown-timeout has passed; exiting with work still under way"),
    }
    logging.flush().await;
    Ok(())
}
