//! NodeGetVolumeStats.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use futures::future::{BoxFuture, FutureExt, Shared};
use nix::sys::statvfs::statvfs;
use parking_lot::Mutex;

use super::{
    Node, OrRetry,
    disk::Disk,
    mount::{self, Backing, Mount, Table},
};
use crate::model::{Error, Result, VolumeId};

const READ_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub total: u64,
    pub used: u64,
    pub available: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    pub bytes: Usage,
    /// Raw devices and btrfs have no count of inodes.
    pub inodes: Option<Usage>,
    pub trouble: Option<String>,
}

impl Stats {
    fn troubled(trouble: impl Into<String>) -> Self {
        Self { trouble: Some(trouble.into()), ..Self::default() }
    }
}

/// The reads in progress. Callers share them, so a hung mount uses one thread however many calls arrive.
pub(super) type UnderWay = Mutex<BTreeMap<(VolumeId, PathBuf), Shared<BoxFuture<'static, Result<Stats>>>>>;

impl Node {
    /// Does not take the volume's lock. If the device hangs, this times out and reports the
    /// volume as abnormal.
    pub async fn stats(self: &Arc<Self>, volume: VolumeId, path: PathBuf) -> Result<Stats> {
        let start = |key: &(VolumeId, PathBuf)| {
            let (node, key) = (self.clone(), key.clone());
            let task = tokio::task::spawn_blocking(move || {
                let stats = node.read_stats(&key.0, &key.1);
                node.stats_under_way.lock().remove(&key);
                stats
            });
            task.map(|joined| joined.or_retry("read its statistics")?).boxed().shared()
        };
        let reading = self.stats_under_way.lock().entry((volume, path)).or_insert_with_key(start).clone();
        tokio::time::timeout(READ_TIMEOUT, reading).await.unwrap_or_else(|_| {
            Ok(Stats::troubled("the volume does not answer; check its status in EC2 and the node's dmesg"))
        })
    }

    fn read_stats(&self, volume: &VolumeId, path: &Path) -> Result<Stats> {
        let table = Table::read()?;
        let mount = self.mount_of(volume, path, &table)?;
        let backing = mount.backing();
        let Some(device) = self.devices.behind(backing)? else {
            return Ok(Stats::troubled(
                "the volume's device is gone: it was detached while in use; restart the workload",
            ));
        };
        self.note_device(device.number, volume);
        let mut stats = match backing {
            Backing::Node(_) => Disk::open(&device).map(|disk| Stats {
                bytes: Usage { total: disk.size(), ..Usage::default() },
                ..Stats::default()
            }),
            _ => filesystem_stats(&mount.point),
        }
        .unwrap_or_else(|error| {
            Stats::troubled(format!("{error}; see the node's dmesg, and restart the workload"))
        });

        let is_stopped = |other: &Mount| other.is_forced_read_only() && other.backing() == backing;
        if table.iter().any(is_stopped) {
            let trouble =
                "the filesystem was forced read-only; see the node's dmesg, and restart the workload";
            stats.trouble = Some(trouble.into());
        }
        Ok(stats)
    }

    /// Returns the volume's mount at `path`, even if its device has been detached.
    pub(super) fn mount_of<'a>(&self, volume: &VolumeId, path: &Path, table: &'a Table) -> Result<&'a Mount> {
        // Try the path as given first, because resolving it touches a filesystem that may hang.
        match table.at(path).or_else(|| table.at(&mount::resolve(path))) {
            Some(mount) if self.devices.owner(mount.backing())?.may_be(volume) => Ok(mount),
            _ => Err(Error::not_found(format!("it is not mounted at {path:?}"))),
        }
    }
}

fn filesystem_stats(point: &Path) -> Result<Stats> {
    // On an xfs that has shut down, statfs still succeeds but stat fails.
    std::fs::metadata(point).or_retry("reach the filesystem")?;
    let counts = statvfs(point).or_retry("read the filesystem's statistics")?;
    let usage = |total: u64, free: u64, available: u64, unit: u64| Usage {
        total: total.saturating_mul(unit),
        used: total.saturating_sub(free).saturating_mul(unit),
        available: available.saturating_mul(unit),
    };
    Ok(Stats {
        bytes: usage(
            counts.blocks(),
            counts.blocks_free(),
            counts.blocks_available(),
            counts.fragment_size(),
        ),
        inodes: (counts.files() > 0)
            .then(|| usage(counts.files(), counts.files_free(), counts.files_available(), 1)),
        trouble: None,
    })
}
