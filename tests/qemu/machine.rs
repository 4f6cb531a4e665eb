//! The guest's view of the plugin's socket and of QEMU's monitor.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tonic::transport::Channel;
use zonal_csi::csi::{
    pb::{
        self,
        node_client::NodeClient,
        volume_capability::{AccessMode, AccessType, MountVolume, access_mode::Mode},
    },
    socket,
};

pub struct Volume {
    pub id: String,
    /// A filesystem type, or `block`.
    pub fs_type: &'static str,
    pub partition: u32,
    disk: u32,
}

impl Volume {
    /// The volume on QEMU's block node `disk<number>`.
    pub fn new(disk: u32, fs_type: &'static str) -> Self {
        Self { id: format!("vol-{disk:017x}"), fs_type, partition: 0, disk }
    }

    pub fn staging(&self) -> String {
        format!("/run/staging/{}", self.id)
    }

    pub fn target(&self) -> PathBuf {
        Path::new("/run/pods").join(&self.id)
    }

    /// Waits for the kernel to name it.
    pub fn device(&self) -> Result<String> {
        wait_until("the disk appears", || self.present_device())
    }

    fn present_device(&self) -> Option<String> {
        (0..16).map(|number| format!("nvme{number}n1")).find_map(|name| {
            let serial = fs::read_to_string(format!("/sys/block/{name}/device/serial")).ok()?;
            let node = format!("/dev/{name}");
            (serial.trim() == self.id.replace('-', "") && Path::new(&node).exists()).then_some(node)
        })
    }

    fn capability(&self) -> Option<pb::VolumeCapability> {
        let access = match self.fs_type {
            "block" => AccessType::Block(Default::default()),
            fs_type => AccessType::Mount(MountVolume { fs_type: fs_type.into(), ..Default::default() }),
        };
        let access_mode = Some(AccessMode { mode: Mode::SingleNodeWriter.into() });
        Some(pb::VolumeCapability { access_type: Some(access), access_mode })
    }
}

pub struct Guest {
    runtime: Runtime,
    channel: Channel,
    monitor: Mutex<BufReader<File>>,
}

impl Guest {
    pub fn connect() -> Result<Self> {
        let runtime = Runtime::new()?;
        let connect = || runtime.block_on(socket::connect("/run/csi.sock".as_ref())).ok();
        let channel = wait_until("the plugin listens", connect)?;
        let monitor = Mutex::new(BufReader::new(File::options().read(true).write(true).open("/dev/ttyS1")?));
        let guest = Self { runtime, channel, monitor };
        // Booting leaves stray bytes on the line. This one, invalid in JSON, resets QEMU's parser.
        guest.monitor.lock().get_mut().write_all(b"\xff\n")?;
        guest.ask_qemu("qmp_capabilities", json!({}), "\"return\"")?;
        Ok(guest)
    }

    pub fn plug(&self, volume: &Volume) -> Result<()> {
        let (drive, serial) = (format!("disk{}", volume.disk), volume.id.replace('-', ""));
        let device = json!({ "driver": "nvme", "id": volume.id, "drive": drive, "serial": serial });
        self.ask_qemu("device_add", device, "\"return\"")
    }

    pub fn unplug(&self, volume: &Volume) -> Result<()> {
        self.ask_qemu("device_del", json!({ "id": volume.id }), &format!("\"device\": \"{}\"", volume.id))?;
        wait_until("the disk goes", || volume.present_device().is_none().then_some(()))
    }

    /// Sends a command, and reads replies and events until one has `awaited` in it.
    fn ask_qemu(&self, command: &str, arguments: Value, awaited: &str) -> Result<()> {
        let mut monitor = self.monitor.lock();
        writeln!(
            monitor.get_mut(),
            "{}",
            json!({ "execute": command, "arguments": arguments, "id": command })
        )?;
        for line in (&mut *monitor).lines() {
            let line = line?;
            ensure!(!(line.contains("\"error\"") && line.contains(command)), "QEMU refused: {line}");
            if line.contains(awaited) {
                return Ok(());
            }
        }
        bail!("QEMU's monitor closed")
    }

    fn client(&self) -> NodeClient<Channel> {
        NodeClient::new(self.channel.clone())
    }

    pub fn set_up(&self, volume: &Volume) -> Result<()> {
        self.runtime.block_on(self.client().node_stage_volume(pb::NodeStageVolumeRequest {
            volume_id: volume.id.clone(),
            staging_target_path: volume.staging(),
            volume_capability: volume.capability(),
            volume_context: [("partition".into(), volume.partition.to_string())].into(),
            ..Default::default()
        }))?;
        self.publish(volume)
    }

    pub fn publish(&self, volume: &Volume) -> Result<()> {
        self.runtime.block_on(self.client().node_publish_volume(pb::NodePublishVolumeRequest {
            volume_id: volume.id.clone(),
            staging_target_path: volume.staging(),
            target_path: volume.target().display().to_string(),
            volume_capability: volume.capability(),
            volume_context: [("partition".into(), volume.partition.to_string())].into(),
            ..Default::default()
        }))?;
        Ok(())
    }

    pub fn tear_down(&self, volume: &Volume) -> Result<()> {
        self.runtime.block_on(self.client().node_unpublish_volume(pb::NodeUnpublishVolumeRequest {
            volume_id: volume.id.clone(),
            target_path: volume.target().display().to_string(),
        }))?;
        self.runtime.block_on(self.client().node_unstage_volume(pb::NodeUnstageVolumeRequest {
            volume_id: volume.id.clone(),
            staging_target_path: volume.staging(),
        }))?;
        Ok(())
    }

    pub fn expand(&self, volume: &Volume, bytes: u64) -> Result<()> {
        self.runtime.block_on(self.client().node_expand_volume(pb::NodeExpandVolumeRequest {
            volume_id: volume.id.clone(),
            volume_path: volume.target().display().to_string(),
            capacity_range: Some(pb::CapacityRange { required_bytes: bytes.cast_signed(), limit_bytes: 0 }),
            ..Default::default()
        }))?;
        Ok(())
    }

    pub fn stats(&self, volume: &Volume) -> Result<pb::NodeGetVolumeStatsResponse> {
        let reply =
            self.runtime.block_on(self.client().node_get_volume_stats(pb::NodeGetVolumeStatsRequest {
                volume_id: volume.id.clone(),
                volume_path: volume.target().display().to_string(),
                ..Default::default()
            }))?;
        Ok(reply.into_inner())
    }
}

pub fn shell(script: &str) -> Result<()> {
    let output = Command::new("sh").args(["-c", script]).output().context("running sh")?;
    ensure!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

pub fn wait_until<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> Result<T> {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        if let Some(value) = attempt() {
            return Ok(value);
        }
        ensure!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}
