//! The Controller service.

use tonic::{Request, Response, Status};

use super::{
    controller_request::{self as parse, existing_volume},
    pb::{self, controller_service_capability as capability},
    preferred_filesystem, reply,
    request::{self, open, required},
};
use crate::{
    controller::{
        Controller, CreateSnapshot, Modify, Page, Publish, SnapshotQuery, VolumeSummary, check_sharing,
    },
    model::{
        Access, CapacityRange, Error, Health, Map, NUDGE_VOLUME, TopologyKeys, Volume, VolumeContext,
        parameters::{Attributes, SnapshotParameters, VolumeParameters},
        quoted,
    },
};

#[derive(Clone)]
pub struct ControllerService {
    pub controller: Controller,
    pub topology_keys: TopologyKeys,
}

type Reply<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl pb::controller_server::Controller for ControllerService {
    async fn create_volume(
        &self,
        request: Request<pb::CreateVolumeRequest>,
    ) -> Reply<pb::CreateVolumeResponse> {
        let (message, deadline) = open(request);
        let request = parse::create_volume(&message)?;
        let mut context = request.parameters.context.to_map();
        for capability in &message.volume_capabilities {
            let preferred = preferred_filesystem::of(Some(capability), &message.parameters)?;
            context.extend(preferred.map(|it| (preferred_filesystem::KEY.to_owned(), it.to_string())));
        }
        drop(message);
        // Reply with the content source that was requested. For a volume that has been moved, EC2 reports the
        // move's snapshot instead.
        let source = request.source.clone();
        let volume = Volume { source, ..self.controller.create_volume(request, deadline).await? };
        tracing::debug!(id = %volume.id, zone = %volume.location, "the volume is ready");
        Ok(Response::new(pb::CreateVolumeResponse {
            volume: Some(reply::volume(&(&volume).into(), &self.topology_keys, context)),
        }))
    }

    async fn delete_volume(
        &self,
        request: Request<pb::DeleteVolumeRequest>,
    ) -> Reply<pb::DeleteVolumeResponse> {
        let (request, deadline) = open(request);
        match request::volume_id(&request.volume_id)? {
            Some(id) => self.controller.delete_volume(&id, deadline).await?,
            None => parse::check_no_id_in("volume_id", &request.volume_id)?,
        }
        Ok(Response::new(Default::default()))
    }

    async fn controller_publish_volume(
        &self,
        request: Request<pb::ControllerPublishVolumeRequest>,
    ) -> Reply<pb::ControllerPublishVolumeResponse> {
        let (request, deadline) = open(request);
        let id = existing_volume(&request.volume_id);
        let node = parse::node_id(required("node_id", &request.node_id)?)?;
        let no_node =
            || Error::not_found(format!("node {} is not an EC2 instance", quoted(&request.node_id)));
        let publish = Publish {
            is_shared: check_sharing(&[request::capability(request.volume_capability.as_ref())?])?,
            wait_until_initialized: VolumeContext::from_map(&request.volume_context)?
                .block_attach_until_initialized,
            volume: id?,
            instance: node.ok_or_else(no_node)?,
        };
        let publish_context = self.controller.publish(publish, deadline).await?.to_map();
        Ok(Response::new(pb::ControllerPublishVolumeResponse { publish_context }))
    }

    async fn controller_unpublish_volume(
        &self,
        request: Request<pb::ControllerUnpublishVolumeRequest>,
    ) -> Reply<pb::ControllerUnpublishVolumeResponse> {
        let (request, deadline) = open(request);
        let (volume, node) = (request::volume_id(&request.volume_id)?, parse::node_id(&request.node_id)?);
        match volume {
            // An empty node id means every node.
            Some(volume) if node.is_some() || request.node_id.is_empty() => {
                self.controller.unpublish(&volume, node, deadline).await?;
            }
            Some(_) => parse::check_no_id_in("node_id", &request.node_id)?,
            None => parse::check_no_id_in("volume_id", &request.volume_id)?,
        }
        Ok(Response::new(Default::default()))
    }

    /// Nomad treats a reply without `confirmed` as a success, so an unsupported capability must be an error.
    async fn validate_volume_capabilities(
        &self,
        request: Request<pb::ValidateVolumeCapabilitiesRequest>,
    ) -> Reply<pb::ValidateVolumeCapabilitiesResponse> {
        let (request, deadline) = open(request);
        if request.volume_id == NUDGE_VOLUME {
            let message = "this is the steward's nudge, and has no storage".to_owned();
            return Ok(Response::new(pb::ValidateVolumeCapabilitiesResponse { confirmed: None, message }));
        }
        let id = existing_volume(&request.volume_id);
        let capabilities = parse::capabilities(&request.volume_capabilities)?;
        let is_shared = parse::check_use(&capabilities, &VolumeContext::from_map(&request.volume_context)?)?;
        Attributes::new(&request.mutable_parameters)?;
        // Parameters matter only at creation, so one that is not ours is left unconfirmed, and refuses nothing.
        let are_parameters_ours = VolumeParameters::new(&request.parameters, &Map::new()).is_ok();
        let volume = self.controller.volume(&id?, deadline).await?;
        if is_shared && !volume.multi_attach {
            let message = format!("{} lacks Multi-Attach; use a single-node access mode", volume.id);
            return Err(Error::invalid(message).into());
        }
        // Nomad compares a block capability with each one that is listed, and fails if any of them differs. It
        // accepts a confirmation that lists none.
        let is_mixed = capabilities
            .iter()
            .any(|one| one.access == Access::Block && capabilities.iter().any(|other| other != one));
        let confirmed = pb::validate_volume_capabilities_response::Confirmed {
            volume_context: request.volume_context,
            volume_capabilities: if is_mixed { Vec::new() } else { request.volume_capabilities },
            parameters: if are_parameters_ours { request.parameters } else { Map::new() },
            mutable_parameters: request.mutable_parameters,
        };
        Ok(Response::new(pb::ValidateVolumeCapabilitiesResponse {
            confirmed: Some(confirmed),
            message: String::new(),
        }))
    }

    async fn list_volumes(&self, request: Request<pb::ListVolumesRequest>) -> Reply<pb::ListVolumesResponse> {
        use pb::list_volumes_response::{Entry, VolumeStatus};
        let (request, deadline) = open(request);
        let page = Page::new(request.max_entries, &request.starting_token)?;
        let entry = |volume: &VolumeSummary, health: Option<Health>| {
            reply::sized(Entry {
                volume: Some(reply::volume(volume, &self.topology_keys, Map::new())),
                status: Some(VolumeStatus {
                    published_node_ids: reply::published_nodes(volume),
                    volume_condition: Some(reply::condition(volume, health.as_ref())),
                }),
            })
        };
        let listed = self.controller.page_of_volumes(&page, deadline, entry).await?;
        let (entries, next_token) = (listed.entries, listed.next_token.unwrap_or_default());
        Ok(Response::new(pb::ListVolumesResponse { entries, next_token }))
    }

    async fn controller_get_volume(
        &self,
        request: Request<pb::ControllerGetVolumeRequest>,
    ) -> Reply<pb::ControllerGetVolumeResponse> {
        let (request, deadline) = open(request);
        let (volume, health) =
            self.controller.volume_with_health(&existing_volume(&request.volume_id)?, deadline).await?;
        let volume = VolumeSummary::from(&volume);
        Ok(Response::new(pb::ControllerGetVolumeResponse {
            volume: Some(reply::volume(&volume, &self.topology_keys, Map::new())),
            status: Some(pb::controller_get_volume_response::VolumeStatus {
                published_node_ids: reply::published_nodes(&volume),
                volume_condition: Some(reply::condition(&volume, health.as_ref())),
            }),
        }))
    }

    async fn controller_expand_volume(
        &self,
        request: Request<pb::ControllerExpandVolumeRequest>,
    ) -> Reply<pb::ControllerExpandVolumeResponse> {
        let (request, deadline) = open(request);
        let id = existing_volume(&request.volume_id);
        let range = request::capacity(request.capacity_range)?;
        if range == CapacityRange::default() {
            return Err(Error::invalid("capacity_range is required").into());
        }
        let access = request.volume_capability.and_then(|capability| capability.access_type);
        let modify = Modify { volume: id?, range, attributes: Attributes::default() };
        Ok(Response::new(pb::ControllerExpandVolumeResponse {
            capacity_bytes: reply::bytes(self.controller.modify_volume(modify, deadline).await?),
            node_expansion_required: !matches!(access, Some(pb::volume_capability::AccessType::Block(_))),
        }))
    }

    async fn controller_modify_volume(
        &self,
        request: Request<pb::ControllerModifyVolumeRequest>,
    ) -> Reply<pb::ControllerModifyVolumeResponse> {
        let (request, deadline) = open(request);
        let modify = Modify {
            volume: existing_volume(&request.volume_id)?,
            range: CapacityRange::default(),
            attributes: Attributes::new(&request.mutable_parameters)?,
        };
        self.controller.modify_volume(modify, deadline).await?;
        Ok(Response::new(Default::default()))
    }

    async fn create_snapshot(
        &self,
        request: Request<pb::CreateSnapshotRequest>,
    ) -> Reply<pb::CreateSnapshotResponse> {
        let (request, deadline) = open(request);
        let create = CreateSnapshot {
            name: parse::name(&request.name)?,
            parameters: SnapshotParameters::new(&request.parameters)?,
            volume: parse::source_volume(&request.source_volume_id)?,
        };
        let snapshot = self.controller.create_snapshot(create, deadline).await?;
        Ok(Response::new(pb::CreateSnapshotResponse { snapshot: Some(reply::snapshot(&snapshot)) }))
    }

    async fn delete_snapshot(
        &self,
        request: Request<pb::DeleteSnapshotRequest>,
    ) -> Reply<pb::DeleteSnapshotResponse> {
        let (request, deadline) = open(request);
        request::about(required("snapshot_id", &request.snapshot_id)?);
        match request.snapshot_id.parse() {
            Ok(id) => self.controller.delete_snapshot(&id, deadline).await?,
            Err(_) => parse::check_no_id_in("snapshot_id", &request.snapshot_id)?,
        }
        Ok(Response::new(Default::default()))
    }

    async fn get_snapshot(&self, request: Request<pb::GetSnapshotRequest>) -> Reply<pb::GetSnapshotResponse> {
        let (request, deadline) = open(request);
        request::about(&request.snapshot_id);
        let snapshot =
            self.controller.get_snapshot(&parse::existing_snapshot(&request.snapshot_id)?, deadline).await?;
        Ok(Response::new(pb::GetSnapshotResponse { snapshot: Some(reply::snapshot(&snapshot)) }))
    }

    async fn list_snapshots(
        &self,
        request: Request<pb::ListSnapshotsRequest>,
    ) -> Reply<pb::ListSnapshotsResponse> {
        let (request, deadline) = open(request);
        let page = Page::new(request.max_entries, &request.starting_token)?;
        let query = match (request.snapshot_id.as_str(), request.source_volume_id.as_str()) {
            ("", "") => Ok(SnapshotQuery::All),
            ("", volume) => volume.parse().map(SnapshotQuery::OfVolume),
            (snapshot, _) => snapshot.parse().map(SnapshotQuery::Id),
        };
        // A malformed id matches no snapshot.
        let Ok(query) = query else { return Ok(Response::new(Default::default())) };
        let entry = |snapshot: &_| reply::sized(reply::snapshot(snapshot));
        let listed = self.controller.page_of_snapshots(&query, &page, deadline, entry).await?;
        let entries = (listed.entries.into_iter())
            .filter(|snapshot| ["", &snapshot.source_volume_id].contains(&request.source_volume_id.as_str()))
            .map(|snapshot| pb::list_snapshots_response::Entry { snapshot: Some(snapshot) })
            .collect();
        Ok(Response::new(pb::ListSnapshotsResponse {
            entries,
            next_token: listed.next_token.unwrap_or_default(),
        }))
    }

    async fn controller_get_capabilities(
        &self,
        _: Request<pb::ControllerGetCapabilitiesRequest>,
    ) -> Reply<pb::ControllerGetCapabilitiesResponse> {
        use capability::rpc::Type;
        let calls = [
            Type::CreateDeleteVolume,
            Type::PublishUnpublishVolume,
            Type::ListVolumes,
            Type::ListVolumesPublishedNodes,
            Type::GetVolume,
            Type::VolumeCondition,
            Type::CreateDeleteSnapshot,
            Type::ListSnapshots,
            Type::GetSnapshot,
            Type::CloneVolume,
            Type::ExpandVolume,
            Type::ModifyVolume,
            Type::SingleNodeMultiWriter,
        ];
        let capabilities = calls.map(|call| pb::ControllerServiceCapability {
            r#type: Some(capability::Type::Rpc(capability::Rpc { r#type: call.into() })),
        });
        Ok(Response::new(pb::ControllerGetCapabilitiesResponse { capabilities: capabilities.into() }))
    }
}
