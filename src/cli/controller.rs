//! The controller's flags.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use clap::Args;
use futures::FutureExt;

use super::{
    aws::AwsArgs, duration::duration, metadata_sources::sources, own_node::zone_of_own_node,
    serve_args::ServeArgs, switch::Switch,
};
use crate::{
    controller::{Config, Controller, OwnZone},
    csi::ControllerService,
    ec2::timing::DEFAULT_MAX_WRITE_DELAY,
    model::{
        Map, Zone, quoted,
        tags::{self, Tagging},
    },
    node::host::Source,
    operations::Operations,
    telemetry::metrics,
};

#[derive(Args, Debug)]
#[command(next_help_heading = "Controller")]
pub struct ControllerArgs {
    /// The zone for a volume whose request has no topology; by default, the controller's own zone
    #[arg(long, value_name = "ZONE")]
    default_zone: Option<Zone>,

    /// Tag volumes and snapshots with this cluster id, so that other clusters can use the same names
    #[arg(long = "k8s-tag-cluster-id", visible_alias = "cluster-id", value_parser = cluster_id, value_name = "ID")]
    cluster_id: Option<String>,

    /// Tags for every volume and snapshot; may be repeated
    #[arg(long, value_name = "KEY=VALUE,...")]
    extra_tags: Vec<String>,

    /// At creation, leave out a tag that is invalid instead of failing
    #[arg(long, switch = true)]
    warn_on_invalid_tag: bool,

    /// Force the detach of an unpublish that has been stuck this long; writes that are in flight may be lost
    #[arg(long, value_parser = duration, value_name = "DURATION")]
    force_detach_after: Option<Duration>,

    /// Undo an attach that has been stuck this long, and try another device name
    #[arg(long, default_value = "90s", value_parser = duration, value_name = "DURATION")]
    stuck_attach_after: Duration,

    /// The longest that EC2 is assumed to take to carry out a call that got no reply
    #[arg(long, default_value = humantime::format_duration(DEFAULT_MAX_WRITE_DELAY).to_string(), value_parser = duration, value_name = "DURATION")]
    max_write_delay: Duration,

    /// When a volume is needed on another node, detach it from an instance that is stopped or terminated
    #[arg(long, switch = true)]
    reclaim_from_stopped: bool,

    /// How long a resize and a modification wait for each other, to share one ModifyVolume
    #[arg(long, default_value = "2s", value_parser = duration, value_name = "DURATION")]
    modify_volume_request_handler_timeout: Duration,

    /// Serve the EC2 metrics under their cloudprovider_aws_* names too
    #[arg(long, switch = true)]
    deprecated_metrics: bool,

    #[command(flatten)]
    aws: AwsArgs,

    // Accepted and hidden, so that command lines written for aws-ebs-csi-driver work unchanged.
    #[arg(long, hide = true, switch = true)]
    batching: bool,
    #[arg(long, hide = true)]
    extra_volume_tags: Vec<String>,
    #[arg(long, hide = true, switch = true)]
    enable_node_local_volumes: bool,
}

impl ControllerArgs {
    pub async fn start(
        self,
        serve: &ServeArgs,
        operations: &Operations,
    ) -> anyhow::Result<ControllerService> {
        ensure!(
            !self.enable_node_local_volumes,
            "--enable-node-local-volumes: node-local volumes are not supported"
        );
        let tagging = Tagging {
            extra: self.extra_tags().context("--extra-tags")?,
            cluster_id: self.cluster_id.filter(|id| !id.is_empty()),
            skip_invalid: self.warn_on_invalid_tag,
        };
        let sources = sources(&serve.metadata_sources, None)?;
        let ec2 = self.aws.connect_near(zone_of_own_node(serve.kubeconfig.as_deref())).await?;
        let config = Config {
            default_zone: self.default_zone,
            own_zone: own_zone(&sources),
            tagging,
            force_detach_after: self.force_detach_after.filter(|after| !after.is_zero()),
            stuck_attach_after: self.stuck_attach_after,
            reclaim_from_stopped: self.reclaim_from_stopped,
            modify_window: self.modify_volume_request_handler_timeout,
        };
        let controller =
            Controller::with_max_write_delay(ec2, config, operations.clone(), self.max_write_delay);
        metrics().add_collector(controller.stalls());
        metrics().announce_controller();
        if self.deprecated_metrics {
            metrics().add_deprecated_names();
        }
        Ok(ControllerService { controller, topology_keys: serve.topology_keys.clone() })
    }

    fn extra_tags(&self) -> anyhow::Result<Map> {
        let mut extra = Map::new();
        for pair in
            self.extra_tags.iter().flat_map(|list| list.split(',')).filter(|pair| !pair.trim().is_empty())
        {
            let (key, value) =
                pair.split_once('=').with_context(|| format!("{} is not key=value", quoted(pair)))?;
            match tags::check_key(key.trim()) {
                Ok(()) => drop(extra.insert(key.trim().to_owned(), value.trim().to_owned())),
                Err(error) if self.warn_on_invalid_tag => tracing::warn!(%error, "leaving out an extra tag"),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(extra)
    }
}

/// Parses a cluster id, which becomes part of a tag's key. An empty id means none.
pub fn cluster_id(text: &str) -> Result<String, &'static str> {
    let id = text.trim();
    if id.len() > 100 || id.contains(char::is_control) {
        return Err("a cluster id is at most 100 printable characters");
    }
    Ok(id.to_owned())
}

/// Returns a function that reads the controller's zone from instance metadata. It reads when it is first
/// called, and remembers the zone but not a failure.
fn own_zone(sources: &[Source]) -> Option<OwnZone> {
    let metadata = sources.iter().find_map(|source| match source {
        Source::Imds(metadata) => Some(metadata.clone()),
        Source::Kubernetes(_) => None,
    })?;
    let known = Arc::new(tokio::sync::OnceCell::new());
    Some(Arc::new(move || {
        let (metadata, known) = (metadata.clone(), known.clone());
        async move { known.get_or_try_init(async || Ok(metadata.identity().await?.zone)).await.cloned() }
            .boxed()
    }))
}
