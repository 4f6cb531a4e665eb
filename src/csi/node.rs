//! The Node service.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use tokio::time::Instant;
use tonic::{Request, Response, Status};

use super::{
    pb::{self, node_service_capability::rpc, volume_usage::Unit},
    preferred_filesystem,
    request::{self, required},
};
use crate::{
    model::{
        CapacityRange, Error, FsType, Map, PublishContext, Result, TopologyKeys, VolumeContext, VolumeId,
        quoted,
    },
    node::{Naming, Node, Usage, Volume, host::Host, lock_name},
    operations::Operations,
};

type Reply<T> = Result<Response<T>, Status>;

pub struct NodeService {
    pub node: Arc<Node>,
    pub host: Arc<Host>,
    pub operations: Operations,
    pub topology_keys: TopologyKeys,
}

/// A call that changes something. An equal call that arrives while it runs gets the same result.
#[derive(PartialEq)]
enum Call {
    Stage { volume: Volume, naming: Naming, preferred: Option<FsType> },
    Unstage(PathBuf),
    Publish { volume: Volume, naming: Naming, preferred: Option<FsType>, target: PathBuf, read_only: bool },
    Unpublish(PathBuf),
    Expand(PathBuf, CapacityRange),
}

impl Call {
    /// Returns the new size for an expansion, and `None` for the other calls.
    fn perform(&self, node: &Node, id: &VolumeId) -> Result<Option<u64>> {
        match self {
            Self::Stage { volume, naming, preferred } => {
                node.stage(&node.preferring(*preferred, volume, *naming)?, *naming)?
            }
            Self::Unstage(path) => node.unstage(id, path)?,
            Self::Publish { volume, naming, preferred, target, read_only } => {
                node.publish(&node.preferring(*preferred, volume, *naming)?, *naming, target, *read_only)?
            }
            Self::Unpublish(target) => node.unpublish(id, target)?,
            Self::Expand(path, range) => return node.expand(id, path, *range).map(Some),
        }
        Ok(None)
    }
}

impl NodeService {
    /// Performs the call on a thread of its own, under the volume's lock.
    async fn run(&self, id: VolumeId, call: Call, deadline: Instant) -> Result<Option<u64>> {
        let (node, key) = (self.node.clone(), lock_name(&id));
        let work = |call: Arc<Call>, _| async move {
            let (span, name) = (tracing::Span::current(), id.to_string());
            let thread = tokio::task::spawn_blocking(move || span.in_scope(|| call.perform(&node, &id)));
            let outcome = thread.await.unwrap_or_else(|error| Err(Error::unavailable(error.to_string())));
            outcome.map_err(|error| error.context(name))
        };
        self.operations.run(&key, call, deadline, work).await
    }

    /// If a device has the volume's serial number, instance metadata is not needed. So on Nitro, a metadata
    /// service that does not respond delays no mount.
    async fn naming(&self, id: &VolumeId) -> Naming {
        if self.node.sees_serial_of(id) { Naming::Serial } else { self.host.naming().await }
    }
}

/// Parses the fields that NodeStageVolume and NodePublishVolume share.
fn volume(
    id: &str,
    capability: Option<&pb::VolumeCapability>,
    [publish_context, volume_context]: [&Map; 2],
    staging_path: Result<PathBuf>,
) -> Result<Volume> {
    let known = request::volume_id(id)?;
    let capability = request::capability(capability)?;
    let context = VolumeContext::from_map(volume_context)?;
    context.format.check(&capability.access)?;
    Ok(Volume {
        staging_path: staging_path?,
        id: known.ok_or_else(|| request::no_such_volume(id))?,
        capability,
        attachment: PublishContext::from_map(publish_context),
        context,
    })
}

/// Refuses a path that is longer than any that Linux accepts.
fn path<'a>(field: &str, text: &'a str) -> Result<&'a Path> {
    const LONGEST_PATH: usize = 4095;
    const LONGEST_NAME: usize = 255;
    if text.len() > LONGEST_PATH || text.split('/').any(|name| name.len() > LONGEST_NAME) {
        return Err(Error::invalid(format!(
            "{field} {} is too long; Linux allows {LONGEST_PATH} bytes, and {LONGEST_NAME} in each name",
            quoted(text)
        )));
    }
    required(field, text).map(Path::new)
}

/// Parses a path at which something is to be mounted.
fn mount_point(field: &str, text: &str) -> Result<PathBuf> {
    let path = path(field, text)?;
    if path.is_absolute() && path.file_name().is_some() && !text.contains('\0') {
        Ok(path.to_owned())
    } else {
        Err(Error::invalid(format!("{field} must be an absolute path below /, not {}", quoted(text))))
    }
}

/// Parses the volume id and the path of a call about an existing mount. Returns `None` if either is
/// malformed, which means that no such mount exists.
fn existing(id: &str, field: &str, text: &str) -> Result<Option<(VolumeId, PathBuf)>> {
    let id = request::volume_id(id)?;
    path(field, text)?;
    Ok(id.zip(mount_point(field, text).ok()))
}

fn not_mounted(id: &str, path: &str) -> Error {
    Error::not_found(format!("no EBS volume {} is mounted at {}", quoted(id), quoted(path)))
}

fn signed(count: impl TryInto<i64>) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

#[tonic::async_trait]
impl pb::node_server::Node for NodeService {
    async fn node_stage_volume(
        &self,
        request: Request<pb::NodeStageVolumeRequest>,
    ) -> Reply<pb::NodeStageVolumeResponse> {
        let (asked, deadline) = request::open(request);
        let staging_path = mount_point("staging_target_path", &asked.staging_target_path);
        let contexts = [&asked.publish_context, &asked.volume_context];
        let volume = volume(&asked.volume_id, asked.volume_capability.as_ref(), contexts, staging_path)?;
        let naming = self.naming(&volume.id).await;
        let preferred =
            preferred_filesystem::in_context(asked.volume_capability.as_ref(), &asked.volume_context);
        self.run(volume.id.clone(), Call::Stage { volume, naming, preferred }, deadline).await?;
        Ok(Response::new(pb::NodeStageVolumeResponse {}))
    }

    async fn node_unstage_volume(
        &self,
        request: Request<pb::NodeUnstageVolumeRequest>,
    ) -> Reply<pb::NodeUnstageVolumeResponse> {
        let (asked, deadline) = request::open(request);
        if let Some((id, path)) =
            existing(&asked.volume_id, "staging_target_path", &asked.staging_target_path)?
        {
            self.run(id, Call::Unstage(path), deadline).await?;
        }
        Ok(Response::new(pb::NodeUnstageVolumeResponse {}))
    }

    async fn node_publish_volume(
        &self,
        request: Request<pb::NodePublishVolumeRequest>,
    ) -> Reply<pb::NodePublishVolumeResponse> {
        let (asked, deadline) = request::open(request);
        request::required("volume_id", &asked.volume_id)?;
        let target = mount_point("target_path", &asked.target_path)?;
        let staging_path = match asked.staging_target_path.as_str() {
            "" => Err(Error::precondition("staging_target_path is required; stage the volume first")),
            path => mount_point("staging_target_path", path),
        };
        let contexts = [&asked.publish_context, &asked.volume_context];
        let volume = volume(&asked.volume_id, asked.volume_capability.as_ref(), contexts, staging_path)?;
        let (id, naming) = (volume.id.clone(), self.naming(&volume.id).await);
        let preferred =
            preferred_filesystem::in_context(asked.volume_capability.as_ref(), &asked.volume_context);
        let call = Call::Publish { volume, naming, preferred, target, read_only: asked.readonly };
        self.run(id, call, deadline).await?;
        Ok(Response::new(pb::NodePublishVolumeResponse {}))
    }

    async fn node_unpublish_volume(
        &self,
        request: Request<pb::NodeUnpublishVolumeRequest>,
    ) -> Reply<pb::NodeUnpublishVolumeResponse> {
        let (asked, deadline) = request::open(request);
        if let Some((id, target)) = existing(&asked.volume_id, "target_path", &asked.target_path)? {
            self.run(id, Call::Unpublish(target), deadline).await?;
        }
        Ok(Response::new(pb::NodeUnpublishVolumeResponse {}))
    }

    async fn node_get_volume_stats(
        &self,
        request: Request<pb::NodeGetVolumeStatsRequest>,
    ) -> Reply<pb::NodeGetVolumeStatsResponse> {
        let asked = request.into_inner();
        let (id, path) = existing(&asked.volume_id, "volume_path", &asked.volume_path)?
            .ok_or_else(|| not_mounted(&asked.volume_id, &asked.volume_path))?;
        let stats = self.node.stats(id, path).await.map_err(|error| error.context(&asked.volume_id))?;
        let usage = |unit: Unit, usage: Usage| pb::VolumeUsage {
            unit: unit.into(),
            total: signed(usage.total),
            used: signed(usage.used),
            available: signed(usage.available),
        };
        let inodes = stats.inodes.map(|inodes| usage(Unit::Inodes, inodes));
        Ok(Response::new(pb::NodeGetVolumeStatsResponse {
            usage: [usage(Unit::Bytes, stats.bytes)].into_iter().chain(inodes).collect(),
            volume_condition: Some(pb::VolumeCondition {
                abnormal: stats.trouble.is_some(),
                message: stats.trouble.unwrap_or_else(|| "the volume is mounted and responds".to_owned()),
            }),
        }))
    }

    async fn node_expand_volume(
        &self,
        request: Request<pb::NodeExpandVolumeRequest>,
    ) -> Reply<pb::NodeExpandVolumeResponse> {
        let (asked, deadline) = request::open(request);
        let (id, path) = existing(&asked.volume_id, "volume_path", &asked.volume_path)?
            .ok_or_else(|| not_mounted(&asked.volume_id, &asked.volume_path))?;
        let size =
            self.run(id, Call::Expand(path, request::capacity(asked.capacity_range)?), deadline).await?;
        Ok(Response::new(pb::NodeExpandVolumeResponse { capacity_bytes: size.map_or(0, signed) }))
    }

    async fn node_get_capabilities(
        &self,
        _: Request<pb::NodeGetCapabilitiesRequest>,
    ) -> Reply<pb::NodeGetCapabilitiesResponse> {
        use pb::node_service_capability::{Rpc, Type};
        let capabilities = [
            rpc::Type::StageUnstageVolume,
            rpc::Type::GetVolumeStats,
            rpc::Type::ExpandVolume,
            rpc::Type::VolumeCondition,
            rpc::Type::SingleNodeMultiWriter,
        ]
        .map(|rpc| pb::NodeServiceCapability { r#type: Some(Type::Rpc(Rpc { r#type: rpc.into() })) });
        Ok(Response::new(pb::NodeGetCapabilitiesResponse { capabilities: capabilities.into() }))
    }

    async fn node_get_info(&self, _: Request<pb::NodeGetInfoRequest>) -> Reply<pb::NodeGetInfoResponse> {
        let info = self.host.info().await?;
        Ok(Response::new(pb::NodeGetInfoResponse {
            node_id: info.instance_id.to_string(),
            max_volumes_per_node: signed(info.attachment_limit),
            accessible_topology: Some(pb::Topology { segments: self.topology_keys.for_node(&info.location) }),
        }))
    }
}
