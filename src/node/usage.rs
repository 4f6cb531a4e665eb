//! Measures the filesystems that the plugin has staged, for the steward.

use std::{path::PathBuf, sync::Arc};

use axum::{Json, Router, http::StatusCode, routing::get};
use futures::future::join_all;

use super::{
    Node, OrRetry,
    devices::{DeviceNumber, Owner},
    mount::{Backing, Mount, Table},
};
use crate::model::{
    Error, Result, VolumeId,
    growth::{Measurement, Report, Sample, USAGE_PATH},
};

/// An inode of xfs takes half of this.
const XFS_BYTES_PER_SPARE_INODE: u64 = 1024;

pub(super) struct Staged {
    pub volume: VolumeId,
    pub device: DeviceNumber,
    pub point: PathBuf,
    pub is_read_only: bool,
    is_xfs: bool,
}

/// The plugin sees other EBS volumes too, the root volume among them. It tells its own by the paths at which the
/// kubelet and Nomad have them staged.
fn is_staging(mount: &Mount, driver: &str) -> bool {
    let path = mount.point.to_string_lossy();
    let name = path.rsplit('/').next().unwrap_or_default();
    let is_nomads = ["rw-file-system-", "ro-file-system-"].iter().any(|start| name.starts_with(start));
    (is_nomads && path.contains("/staging/"))
        || (name == "globalmount" && path.contains(&format!("/kubernetes.io/csi/{driver}/")))
}

impl Node {
    /// Only reads. It changes nothing, whatever a request holds.
    pub(crate) fn usage_routes(self: &Arc<Self>, driver: &str) -> Router {
        let (node, driver) = (self.clone(), driver.to_owned());
        let answer = async move || {
            node.usage(&driver)
                .await
                .map(Json)
                .map_err(|error| (StatusCode::SERVICE_UNAVAILABLE, error.message))
        };
        Router::new().route(USAGE_PATH, get(answer))
    }

    /// Remembers which volume a Xen disk is, since nothing on the instance says so.
    pub(super) fn note_device(&self, device: DeviceNumber, volume: &VolumeId) {
        self.volumes_by_device.lock().insert(device, volume.clone());
    }

    pub(super) async fn staged_filesystems(self: &Arc<Self>, driver: &str) -> Result<Vec<Staged>> {
        let (node, driver) = (self.clone(), driver.to_owned());
        let find = move || {
            let mut all = Vec::new();
            for mount in Table::read()?.iter().filter(|mount| is_staging(mount, &driver)) {
                let backing @ Backing::Filesystem(device) = mount.backing() else { continue };
                let volume = match node.devices.owner(backing)? {
                    Owner::Volume(volume) => Some(volume),
                    Owner::Unnamed => node.volumes_by_device.lock().get(&device).cloned(),
                    Owner::Gone | Owner::NotEbs => None,
                };
                let (point, is_read_only) = (mount.point.clone(), mount.is_read_only());
                let is_xfs = mount.fs_type == "xfs";
                all.extend(volume.map(|volume| Staged { volume, device, point, is_read_only, is_xfs }));
            }
            Ok(all)
        };
        tokio::task::spawn_blocking(find).await.or_retry("find the staged filesystems")?
    }

    async fn usage(self: &Arc<Self>, driver: &str) -> Result<Report> {
        let measure = async |staged: Staged| {
            let (sample, trouble) = match self.sample(&staged).await {
                Ok(sample) => (Some(sample), self.growth_failures.lock().get(&staged.volume).cloned()),
                Err(error) => (None, Some(error.message)),
            };
            (staged.volume, Measurement { sample, is_read_only: staged.is_read_only, trouble })
        };
        let measured = join_all(self.staged_filesystems(driver).await?.into_iter().map(measure)).await;
        Ok(Report { volumes: measured.into_iter().collect() })
    }

    async fn sample(self: &Arc<Self>, staged: &Staged) -> Result<Sample> {
        let stats = self.stats(staged.volume.clone(), staged.point.clone()).await?;
        if let Some(trouble) = stats.trouble {
            return Err(Error::precondition(trouble));
        }
        let (bytes, inodes) = (stats.bytes, stats.inodes.unwrap_or_default());
        // xfs makes inodes from free space, so its count of them shrinks as it fills.
        let follows_space =
            staged.is_xfs && inodes.available.saturating_mul(XFS_BYTES_PER_SPARE_INODE) >= bytes.available;
        Ok(Sample {
            // This is read last, so that a filesystem is never seen to have grown before its device.
            device_bytes: staged.device.size()?,
            total_bytes: bytes.total,
            used_bytes: bytes.used,
            free_bytes: bytes.available,
            total_inodes: if follows_space { 0 } else { inodes.total },
            used_inodes: inodes.used,
        })
    }
}
