use std::{
    fs::{self, File},
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    process::{Child, Command},
    time::Duration,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tokio::runtime::Handle;
use tonic::{Request, Response, Status, transport::Channel};
use zonal_csi::csi::{
    pb::{self, identity_client::IdentityClient, node_client::NodeClient},
    socket,
};

use super::{Machine, Volume, eventually};

/// A port on which nothing listens.
const NOWHERE: &str = "http://127.0.0.1:1";

/// `zonal-csi node`, with a blocking client for it.
pub struct Plugin {
    process: Child,
    channel: Channel,
    runtime: Handle,
    log: PathBuf,
    /// The deadline of each call.
    pub timeout: Duration,
}

impl Machine {
    /// The binary, with no way to reach anything but this machine's mocks.
    pub fn command(&self, binary: &Path) -> Command {
        let mut command = Command::new(binary);
        command.env_clear().env("PATH", self.search_path());
        for name in ["AWS_ENDPOINT_URL_EC2", "AWS_ENDPOINT_URL_STS", "AWS_EC2_METADATA_SERVICE_ENDPOINT"] {
            command.env(name, NOWHERE);
        }
        command
    }

    /// The plugin on a Nitro instance that flags describe.
    pub fn plugin(&self) -> Plugin {
        self.plugin_with(&["--node-id=i-0abc", "--zone=us-east-1b", "--instance-type=m5.large"], &[])
    }

    pub fn plugin_with(&self, flags: &[&str], environment: &[(&str, &str)]) -> Plugin {
        let mut command = self.command(env!("CARGO_BIN_EXE_zonal-csi").as_ref());
        command.arg("node").args(flags).envs(environment.iter().copied());
        self.start(command)
    }

    pub fn start(&self, mut command: Command) -> Plugin {
        let (path, log) = (self.path("csi.sock"), self.path(format!("{}.log", self.next_number())));
        command
            .arg(format!("--endpoint=unix://{}", path.display()))
            .arg("--device-root")
            .arg(self.path("root"));
        let mut process = command.stderr(File::create(&log).unwrap()).spawn().unwrap();
        eventually("the plugin listens", || {
            assert!(process.try_wait().unwrap().is_none(), "{}", fs::read_to_string(&log).unwrap());
            UnixStream::connect(&path).is_ok()
        });
        let channel = self.runtime.block_on(socket::connect(&path)).unwrap();
        Plugin {
            process,
            channel,
            runtime: self.runtime.handle().clone(),
            log,
            timeout: Duration::from_secs(90),
        }
    }
}

fn text(path: &Path) -> String {
    path.to_str().unwrap().to_owned()
}

impl Plugin {
    fn call<M, R>(
        &self,
        message: M,
        method: impl AsyncFnOnce(&mut NodeClient<Channel>, Request<M>) -> Result<Response<R>, Status>,
    ) -> Result<R, Status> {
        let mut request = Request::new(message);
        request.set_timeout(self.timeout);
        self.runtime
            .block_on(method(&mut NodeClient::new(self.channel.clone()), request))
            .map(Response::into_inner)
    }

    pub fn stage(&self, volume: &Volume) -> Result<(), Status> {
        let request = pb::NodeStageVolumeRequest {
            volume_id: volume.id.clone(),
            publish_context: volume.publish_context.clone(),
            staging_target_path: text(&volume.staging),
            volume_capability: volume.capability(),
            volume_context: volume.volume_context.clone(),
            ..Default::default()
        };
        self.call(request, NodeClient::node_stage_volume).map(drop)
    }

    pub fn unstage(&self, volume: &Volume) -> Result<(), Status> {
        let (volume_id, staging_target_path) = (volume.id.clone(), text(&volume.staging));
        self.call(
            pb::NodeUnstageVolumeRequest { volume_id, staging_target_path },
            NodeClient::node_unstage_volume,
        )
        .map(drop)
    }

    pub fn publish(&self, volume: &Volume) -> Result<(), Status> {
        let request = pb::NodePublishVolumeRequest {
            volume_id: volume.id.clone(),
            publish_context: volume.publish_context.clone(),
            staging_target_path: text(&volume.staging),
            target_path: text(&volume.target),
            volume_capability: volume.capability(),
            readonly: volume.readonly,
            volume_context: volume.volume_context.clone(),
            ..Default::default()
        };
        self.call(request, NodeClient::node_publish_volume).map(drop)
    }

    pub fn unpublish(&self, volume: &Volume) -> Result<(), Status> {
        let (volume_id, target_path) = (volume.id.clone(), text(&volume.target));
        self.call(
            pb::NodeUnpublishVolumeRequest { volume_id, target_path },
            NodeClient::node_unpublish_volume,
        )
        .map(drop)
    }

    #[track_caller]
    pub fn set_up(&self, volume: &Volume) {
        self.stage(volume).unwrap();
        self.publish(volume).unwrap();
    }

    #[track_caller]
    pub fn tear_down(&self, volume: &Volume) {
        self.unpublish(volume).unwrap();
        self.unstage(volume).unwrap();
    }

    pub fn stats(&self, volume: &Volume) -> Result<pb::NodeGetVolumeStatsResponse, Status> {
        let (volume_id, volume_path) = (volume.id.clone(), text(&volume.target));
        let request = pb::NodeGetVolumeStatsRequest { volume_id, volume_path, ..Default::default() };
        self.call(request, NodeClient::node_get_volume_stats)
    }

    /// Returns the size that the plugin reports.
    pub fn expand(&self, volume: &Volume, bytes: u64) -> Result<u64, Status> {
        let request = pb::NodeExpandVolumeRequest {
            volume_id: volume.id.clone(),
            volume_path: text(&volume.target),
            capacity_range: Some(pb::CapacityRange { required_bytes: bytes as i64, limit_bytes: 0 }),
            ..Default::default()
        };
        self.call(request, NodeClient::node_expand_volume).map(|reply| reply.capacity_bytes as u64)
    }

    pub fn info(&self) -> Result<pb::NodeGetInfoResponse, Status> {
        self.call(pb::NodeGetInfoRequest {}, NodeClient::node_get_info)
    }

    pub fn is_ready(&self) -> bool {
        let reply =
            self.runtime.block_on(IdentityClient::new(self.channel.clone()).probe(pb::ProbeRequest {}));
        reply.is_ok_and(|reply| reply.into_inner().ready == Some(true))
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.process.id().cast_signed())
    }

    pub fn terminate(&self) {
        kill(self.pid(), Signal::SIGTERM).unwrap();
    }

    #[track_caller]
    pub fn assert_exits(&mut self) {
        eventually("the plugin exits", || self.process.try_wait().unwrap().is_some());
        assert!(self.process.wait().unwrap().success());
    }
}

impl Drop for Plugin {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
        if std::thread::panicking() {
            eprintln!("{}", self.log());
        }
    }
}
