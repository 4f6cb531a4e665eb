use std::{fmt::Debug, path::Path, time::Duration};

use tokio::runtime::Handle;
use tonic::{IntoRequest, Request, Response, transport::Channel};
use zonal_csi::csi::socket;

use super::{
    Code, GIB, Mode, PATIENCE, Pairs, Reply, map, members, mount,
    pb::{self, controller_client::ControllerClient, group_controller_client::GroupControllerClient},
    publication,
};

#[derive(Clone)]
pub struct Client {
    channel: Channel,
    runtime: Handle,
    timeout: Duration,
}

impl Client {
    pub fn connect(runtime: &Handle, path: &Path) -> Self {
        let channel = runtime.block_on(socket::connect(path)).unwrap();
        Self { channel, runtime: runtime.clone(), timeout: PATIENCE }
    }

    /// Asserts that a call does not succeed, and that its caller reads UNAVAILABLE with all of `words`
    /// before its deadline. A busy machine may not get that far in a short one, so it gets longer ones.
    #[track_caller]
    pub fn assert_stalls<T: Debug>(&self, call: impl Fn(&Self) -> Reply<T>, words: &[&str]) {
        let mut hurried = Self { timeout: Duration::from_millis(800), ..self.clone() };
        loop {
            let status = call(&hurried).expect_err("the call should not succeed");
            if status.code() == Code::Unavailable && words.iter().all(|word| status.message().contains(word))
            {
                return;
            }
            hurried.timeout *= 2;
            let is_open = [Code::Unavailable, Code::Cancelled, Code::Aborted].contains(&status.code());
            assert!(is_open && hurried.timeout < PATIENCE / 2, "expected {words:?}, but got {status}");
        }
    }

    /// Calls a method of any service.
    pub fn call_on<S, M, R>(
        &self,
        service: fn(Channel) -> S,
        method: impl AsyncFnOnce(&mut S, Request<M>) -> Reply<Response<R>>,
        message: impl IntoRequest<M>,
    ) -> Reply<R> {
        let mut request = message.into_request();
        request.set_timeout(self.timeout);
        self.runtime.block_on(method(&mut service(self.channel.clone()), request)).map(Response::into_inner)
    }

    pub fn call<M, R>(
        &self,
        method: impl AsyncFnOnce(&mut ControllerClient<Channel>, Request<M>) -> Reply<Response<R>>,
        message: M,
    ) -> Reply<R> {
        self.call_on(ControllerClient::new, method, Request::new(message))
    }

    pub fn create(&self, request: pb::CreateVolumeRequest) -> Reply<pb::Volume> {
        self.call(ControllerClient::create_volume, request).map(|reply| reply.volume.unwrap())
    }

    /// Creates a volume, and returns its id.
    #[track_caller]
    pub fn made(&self, request: pb::CreateVolumeRequest) -> String {
        self.create(request).unwrap().volume_id
    }

    pub fn delete(&self, volume: &str) -> Reply<()> {
        let request = pb::DeleteVolumeRequest { volume_id: volume.into(), ..Default::default() };
        self.call(ControllerClient::delete_volume, request).map(drop)
    }

    /// Returns the device path.
    pub fn publish(&self, volume: &str, node: &str) -> Reply<String> {
        self.publish_as(volume, node, mount(Mode::SingleNodeWriter))
    }

    pub fn publish_as(&self, volume: &str, node: &str, capability: pb::VolumeCapability) -> Reply<String> {
        self.call(ControllerClient::controller_publish_volume, publication(volume, node, capability))
            .map(|reply| reply.publish_context["devicePath"].clone())
    }

    pub fn unpublish(&self, volume: &str, node: &str) -> Reply<()> {
        let (volume_id, node_id) = (volume.into(), node.into());
        let request = pb::ControllerUnpublishVolumeRequest { volume_id, node_id, ..Default::default() };
        self.call(ControllerClient::controller_unpublish_volume, request).map(drop)
    }

    /// Returns the size in GiB.
    pub fn expand(&self, volume: &str, gib: i64) -> Reply<i64> {
        let request = pb::ControllerExpandVolumeRequest {
            volume_id: volume.into(),
            capacity_range: Some(pb::CapacityRange { required_bytes: gib * GIB, limit_bytes: 0 }),
            ..Default::default()
        };
        self.call(ControllerClient::controller_expand_volume, request).map(|reply| reply.capacity_bytes / GIB)
    }

    pub fn modify(&self, volume: &str, parameters: Pairs) -> Reply<()> {
        let request = pb::ControllerModifyVolumeRequest {
            volume_id: volume.into(),
            mutable_parameters: map(parameters),
            ..Default::default()
        };
        self.call(ControllerClient::controller_modify_volume, request).map(drop)
    }

    pub fn snapshot(&self, name: &str, volume: &str, parameters: Pairs) -> Reply<pb::Snapshot> {
        let request = pb::CreateSnapshotRequest {
            name: name.into(),
            source_volume_id: volume.into(),
            parameters: map(parameters),
            ..Default::default()
        };
        self.call(ControllerClient::create_snapshot, request).map(|reply| reply.snapshot.unwrap())
    }

    pub fn delete_snapshot(&self, snapshot: &str) -> Reply<()> {
        let request = pb::DeleteSnapshotRequest { snapshot_id: snapshot.into(), ..Default::default() };
        self.call(ControllerClient::delete_snapshot, request).map(drop)
    }

    pub fn group(&self, name: &str, volumes: &[&str]) -> Reply<pb::VolumeGroupSnapshot> {
        let request = pb::CreateVolumeGroupSnapshotRequest {
            name: name.into(),
            source_volume_ids: volumes.iter().map(ToString::to_string).collect(),
            ..Default::default()
        };
        self.call_on(GroupControllerClient::new, GroupControllerClient::create_volume_group_snapshot, request)
            .map(|reply| reply.group_snapshot.unwrap())
    }

    pub fn get_group(&self, group: &pb::VolumeGroupSnapshot) -> Reply<pb::VolumeGroupSnapshot> {
        let (group_snapshot_id, snapshot_ids) = (group.group_snapshot_id.clone(), members(group));
        let request =
            pb::GetVolumeGroupSnapshotRequest { group_snapshot_id, snapshot_ids, ..Default::default() };
        self.call_on(GroupControllerClient::new, GroupControllerClient::get_volume_group_snapshot, request)
            .map(|reply| reply.group_snapshot.unwrap())
    }

    pub fn delete_group(&self, group: &pb::VolumeGroupSnapshot) -> Reply<()> {
        let (group_snapshot_id, snapshot_ids) = (group.group_snapshot_id.clone(), members(group));
        let request =
            pb::DeleteVolumeGroupSnapshotRequest { group_snapshot_id, snapshot_ids, ..Default::default() };
        self.call_on(GroupControllerClient::new, GroupControllerClient::delete_volume_group_snapshot, request)
            .map(drop)
    }

    pub fn list_volumes(&self, max_entries: i32, token: &str) -> Reply<pb::ListVolumesResponse> {
        let request = pb::ListVolumesRequest { max_entries, starting_token: token.into() };
        self.call(ControllerClient::list_volumes, request)
    }

    pub fn get_volume(&self, volume: &str) -> Reply<pb::ControllerGetVolumeResponse> {
        let request = pb::ControllerGetVolumeRequest { volume_id: volume.into() };
        self.call(ControllerClient::controller_get_volume, request)
    }
}
