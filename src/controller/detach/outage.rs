//! Ends an unpublish early while EC2 does not answer about its volume, as in a lost zone.
//!
//! Nomad sends one attach or detach at a time, and external-attacher only a few, so each call that waited for
//! EC2's timeouts would hold up the other zones. No call ends here before a DetachVolume has been sent.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::{ec2::Ec2, model::VolumeId};

/// EC2 usually answers well within this.
const PATIENCE: Duration = Duration::from_secs(1);
const CHECK_GAP: Duration = Duration::from_millis(100);

/// Returns once a DetachVolume seems to hang. The operation is then suspended, so that a reply that is only
/// slow still counts for the retry.
pub(super) async fn until_write_hangs(ec2: &Ec2, volume: &VolumeId) {
    sleep(PATIENCE).await;
    while !ec2.seems_to_hang(volume.as_str(), PATIENCE) {
        sleep(CHECK_GAP).await;
    }
}

/// Returns once the read that follows an unanswered DetachVolume seems to have no answer either.
pub(super) async fn until_read_fails(ec2: &Ec2, volume: &VolumeId) {
    loop {
        let began = Instant::now();
        sleep(PATIENCE).await;
        if ec2.seems_cut_off(volume.as_str()) && !ec2.was_resumed_after(began) {
            return;
        }
    }
}
