//! Grows each staged filesystem when its device has grown, without being asked.
//!
//! Nomad calls NodeExpandVolume only when a volume is registered again, which would replace its secrets and its
//! mount flags. So the steward and `zonal-csi modify` change the volume in EC2, and leave the rest to this.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use futures::future::join_all;
use tokio::time::{Instant, sleep};

use super::{Node, OrRetry, lock_name, usage::Staged};
use crate::{
    model::{CapacityRange, Result, VolumeId},
    operations::Operations,
};

const CHECK_INTERVAL: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_secs(60);
/// A growth that takes longer goes on, and its outcome is found at the retry.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

#[derive(PartialEq)]
struct Growth;

/// The size of the device at the last attempt, and when to try again if that failed.
type Attempt = (u64, Option<Instant>);

impl Node {
    pub(crate) async fn grow_filesystems(
        self: Arc<Self>,
        operations: Operations,
        driver: String,
    ) -> Infallible {
        let mut attempts = BTreeMap::<VolumeId, Attempt>::new();
        loop {
            match self.staged_filesystems(&driver).await {
                Ok(staged) => {
                    let check = async |staged: &Staged| {
                        let attempt =
                            self.check(staged, attempts.get(&staged.volume).copied(), &operations).await;
                        Some((staged.volume.clone(), attempt?))
                    };
                    let checked = join_all(staged.iter().filter(|it| !it.is_read_only).map(check)).await;
                    attempts = checked.into_iter().flatten().collect();
                    self.growth_failures.lock().retain(|volume, _| attempts.contains_key(volume));
                }
                Err(error) => tracing::warn!(%error, "cannot tell which filesystems should grow"),
            }
            sleep(CHECK_INTERVAL).await;
        }
    }

    /// Returns `None` if the device has just been detached.
    async fn check(
        self: &Arc<Self>,
        staged: &Staged,
        last: Option<Attempt>,
        locks: &Operations,
    ) -> Option<Attempt> {
        let (volume, size) = (&staged.volume, staged.device.size().ok()?);
        if last.is_some_and(|(tried, retry)| tried == size && retry.is_none_or(|at| Instant::now() < at)) {
            return last;
        }
        let Err(error) = self.grow(staged, locks).await else {
            self.growth_failures.lock().remove(volume);
            return Some((size, None));
        };
        if self.growth_failures.lock().insert(volume.clone(), error.message.clone()).as_ref()
            != Some(&error.message)
        {
            tracing::warn!(%volume, %error, "cannot grow the filesystem with its device");
        }
        Some((size, Some(Instant::now() + RETRY_INTERVAL)))
    }

    async fn grow(self: &Arc<Self>, staged: &Staged, locks: &Operations) -> Result<u64> {
        let (node, volume, point) = (self.clone(), staged.volume.clone(), staged.point.clone());
        let work = |_, _| async move {
            let expand = move || node.expand(&volume, &point, CapacityRange::default());
            tokio::task::spawn_blocking(expand).await.or_retry("grow the filesystem")?
        };
        locks.run(&lock_name(&staged.volume), Growth, Instant::now() + LONGEST_WAIT, work).await
    }
}
