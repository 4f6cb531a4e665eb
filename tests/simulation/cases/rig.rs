//! A region with AWS's timing, and controllers that are called as a sidecar calls them.

use std::{
    fmt::Debug,
    ops::Deref,
    time::{Duration, SystemTime},
};

use aws_config::{BehaviorVersion, SdkConfig};
use aws_credential_types::{Credentials, provider::SharedCredentialsProvider};
use jiff::{SignedDuration, Timestamp};
pub use tokio::time::{Instant, sleep};
pub use tonic::{Code, Status};
use tonic::{Request, Response};
pub use zonal_csi::{
    controller::Config,
    csi::pb::{self, controller_server::Controller as _},
    sandbox::{Fault, InstanceState},
};
use zonal_csi::{
    controller::Controller,
    csi::{ControllerService, pb::volume_content_source as source},
    ec2::{self, Ec2},
    sandbox::{AttachmentState, Model, NewInstance, NewVolume, REGION, Region},
};

pub use crate::seeds::simulate;
use crate::workload::{gib, writer};

pub const A: &str = "us-east-1a";
pub const B: &str = "us-east-1b";

pub type Reply<T> = Result<T, Status>;

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub struct Cloud(Region);

impl Deref for Cloud {
    type Target = Region;

    fn deref(&self) -> &Region {
        &self.0
    }
}

impl Cloud {
    pub fn new() -> Self {
        let epoch = Some(SystemTime::UNIX_EPOCH + seconds(1_800_000_000));
        Self(Region::new(Model { epoch, ..Model::aws() }, 1))
    }

    /// Starts a controller whose caller waits for a minute.
    pub fn controller(&self) -> Driver {
        self.controller_with(Config::default(), SignedDuration::ZERO)
    }

    pub fn controller_with(&self, config: Config, clock_error: SignedDuration) -> Driver {
        let credentials = Credentials::new("sim", "sim", None, None, "sim");
        let sdk = SdkConfig::builder()
            .behavior_version(BehaviorVersion::latest())
            .region(aws_config::Region::new(REGION))
            .endpoint_url("http://127.0.0.1:1")
            .credentials_provider(SharedCredentialsProvider::new(credentials))
            .http_client(self.http_client())
            .build();
        let epoch = Timestamp::from_millisecond(self.now().try_into().unwrap()).unwrap() + clock_error;
        let ec2 = Ec2::new(&sdk, ec2::Options { epoch: Some(epoch), ..Default::default() });
        let config = Config { default_zone: Some(A.parse().unwrap()), ..config };
        let controller = Controller::new(ec2, config, Default::default());
        Driver {
            csi: ControllerService { controller, topology_keys: Default::default() },
            timeout: seconds(60),
        }
    }

    /// Starts a controller, and lets it serve calls until no earlier controller's write can take effect.
    pub async fn settled_controller(&self) -> Driver {
        let driver = self.controller();
        driver.publish(&self.free_volume(A), &self.node(A)).await.unwrap();
        sleep(seconds(60)).await;
        driver
    }

    pub fn node(&self, zone: &str) -> String {
        self.add_instance(NewInstance::in_zone(zone))
    }

    pub fn free_volume(&self, zone: &str) -> String {
        self.add_volume(NewVolume::in_zone(zone)).unwrap()
    }

    /// Returns a volume that has been attached for an hour, and its instance.
    pub fn attached_volume(&self) -> (String, String) {
        let node = self.node(A);
        (self.add_volume(NewVolume::in_zone(A).attached_to(&node, "/dev/sdf")).unwrap(), node)
    }

    pub fn is_attached(&self, volume: &str, node: &str) -> bool {
        self.volume(volume).unwrap().attachment(node).is_some_and(|it| it.state == AttachmentState::Attached)
    }

    pub fn is_free(&self, volume: &str) -> bool {
        self.volume(volume).unwrap().attachments.is_empty()
    }
}

#[derive(Clone)]
pub struct Driver {
    pub csi: ControllerService,
    timeout: Duration,
}

impl Driver {
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    pub fn request<M>(&self, message: M) -> Request<M> {
        let mut request = Request::new(message);
        request.set_timeout(self.timeout);
        request
    }

    pub async fn create(&self, name: &str) -> Reply<String> {
        self.create_from(name, None).await
    }

    pub async fn restore(&self, name: &str, snapshot: &str) -> Reply<String> {
        let snapshot = source::Type::Snapshot(source::SnapshotSource { snapshot_id: snapshot.into() });
        self.create_from(name, Some(pb::VolumeContentSource { r#type: Some(snapshot) })).await
    }

    pub async fn clone_volume(&self, name: &str, volume: &str) -> Reply<String> {
        let volume = source::Type::Volume(source::VolumeSource { volume_id: volume.into() });
        self.create_from(name, Some(pb::VolumeContentSource { r#type: Some(volume) })).await
    }

    pub async fn create_in(&self, zone: &str, name: &str) -> Reply<String> {
        let zone = pb::Topology { segments: [("topology.kubernetes.io/zone".into(), zone.into())].into() };
        let accessibility_requirements =
            Some(pb::TopologyRequirement { requisite: vec![zone], preferred: vec![] });
        self.create_like(name, pb::CreateVolumeRequest { accessibility_requirements, ..Default::default() })
            .await
    }

    async fn create_from(&self, name: &str, source: Option<pb::VolumeContentSource>) -> Reply<String> {
        self.create_like(
            name,
            pb::CreateVolumeRequest { volume_content_source: source, ..Default::default() },
        )
        .await
    }

    async fn create_like(&self, name: &str, rest: pb::CreateVolumeRequest) -> Reply<String> {
        let message = pb::CreateVolumeRequest {
            name: name.into(),
            capacity_range: Some(gib(1)),
            volume_capabilities: vec![writer()],
            ..rest
        };
        Ok(self.csi.create_volume(self.request(message)).await?.into_inner().volume.unwrap().volume_id)
    }

    pub async fn validate(&self, volume: &str) -> Reply<()> {
        let (volume_id, volume_capabilities) = (volume.into(), vec![writer()]);
        let message =
            pb::ValidateVolumeCapabilitiesRequest { volume_id, volume_capabilities, ..Default::default() };
        self.csi.validate_volume_capabilities(self.request(message)).await.map(drop)
    }

    pub async fn delete(&self, volume: &str) -> Reply<()> {
        let message = pb::DeleteVolumeRequest { volume_id: volume.into(), ..Default::default() };
        self.csi.delete_volume(self.request(message)).await.map(drop)
    }

    pub async fn publish(&self, volume: &str, node: &str) -> Reply<()> {
        self.publish_with(volume, node, &[]).await
    }

    pub async fn publish_with(&self, volume: &str, node: &str, context: &[(&str, &str)]) -> Reply<()> {
        let message = pb::ControllerPublishVolumeRequest {
            volume_id: volume.into(),
            node_id: node.into(),
            volume_capability: Some(writer()),
            volume_context: context.iter().map(|&(key, value)| (key.into(), value.into())).collect(),
            ..Default::default()
        };
        self.csi.controller_publish_volume(self.request(message)).await.map(drop)
    }

    pub async fn unpublish(&self, volume: &str, node: &str) -> Reply<()> {
        let (volume_id, node_id) = (volume.into(), node.into());
        let message = pb::ControllerUnpublishVolumeRequest { volume_id, node_id, ..Default::default() };
        self.csi.controller_unpublish_volume(self.request(message)).await.map(drop)
    }

    pub async fn expand(&self, volume: &str, size_gib: u32) -> Reply<()> {
        let (volume_id, capacity_range) = (volume.into(), Some(gib(size_gib)));
        let message = pb::ControllerExpandVolumeRequest { volume_id, capacity_range, ..Default::default() };
        self.csi.controller_expand_volume(self.request(message)).await.map(drop)
    }

    pub async fn set_iops(&self, volume: &str, iops: u32) -> Reply<()> {
        let (volume_id, mutable_parameters) = (volume.into(), [("iops".into(), iops.to_string())].into());
        let message =
            pb::ControllerModifyVolumeRequest { volume_id, mutable_parameters, ..Default::default() };
        self.csi.controller_modify_volume(self.request(message)).await.map(drop)
    }

    pub async fn snapshot(&self, name: &str, volume: &str, class: &[(&str, &str)]) -> Reply<String> {
        let message = pb::CreateSnapshotRequest {
            name: name.into(),
            source_volume_id: volume.into(),
            parameters: class.iter().map(|&(key, value)| (key.into(), value.into())).collect(),
            ..Default::default()
        };
        let reply = self.csi.create_snapshot(self.request(message)).await.map(Response::into_inner)?;
        Ok(reply.snapshot.unwrap().snapshot_id)
    }

    pub async fn delete_snapshot(&self, snapshot: &str) -> Reply<()> {
        let message = pb::DeleteSnapshotRequest { snapshot_id: snapshot.into(), ..Default::default() };
        self.csi.delete_snapshot(self.request(message)).await.map(drop)
    }
}

/// Repeats a call, `gap` apart, while its outcome is open. It gives up after 40 attempts.
pub async fn retrying_every<T>(gap: Duration, call: impl AsyncFn() -> Reply<T>) -> Reply<T> {
    for _ in 1..40 {
        match call().await {
            Err(status) if [Code::Unavailable, Code::Aborted].contains(&status.code()) => sleep(gap).await,
            reply => return reply,
        }
    }
    call().await
}

pub async fn retrying<T>(call: impl AsyncFn() -> Reply<T>) -> Reply<T> {
    retrying_every(seconds(1), call).await
}

#[track_caller]
pub fn assert_fails<T: Debug>(reply: Reply<T>, code: Code, words: &str) {
    let status = reply.expect_err("the call should fail");
    assert!(status.code() == code && status.message().contains(words), "{status}");
}
