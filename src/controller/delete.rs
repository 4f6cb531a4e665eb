//! DeleteVolume. It never detaches: a volume that is attached may be in use.

use tokio::time::Instant;

use super::Controller;
use crate::model::{Error, Kind, Result, VolumeId, listed};

#[derive(PartialEq)]
struct Delete(VolumeId);

impl Controller {
    pub async fn delete_volume(&self, id: &VolumeId, deadline: Instant) -> Result<()> {
        let workflow = |this: Self, request: std::sync::Arc<Delete>| async move {
            this.delete(&request.0)
                .await
                .map_err(|error| error.context(format!("cannot delete {}", request.0)))
        };
        self.run(id.as_str(), Delete(id.clone()), deadline, workflow).await
    }

    pub(super) async fn delete(&self, id: &VolumeId) -> Result<()> {
        let Err(failure) = self.ec2.delete_volume(id).await else { return Ok(()) };
        let says_gone = failure.is("InvalidVolume.NotFound") || failure.is("InvalidVolumeID.Malformed");
        if !says_gone && failure.kind() == Kind::Unavailable {
            return Err(failure.into());
        }
        let (refused, mut poll) = (Instant::now(), self.ec2.poll());
        loop {
            let reading = self.ec2.volume(id).await?;
            let is_fresh = reading.is_newer_than(refused);
            match reading.value {
                Some(volume) if volume.is_deleted() => return Ok(()),
                None if says_gone || is_fresh => return Ok(()),
                Some(volume) if failure.is("VolumeInUse") => {
                    let holders = listed(volume.attachments.iter().map(|held| &held.instance));
                    let holders = if holders.is_empty() { "its instance" } else { &holders };
                    return Err(Error::precondition(format!("{failure}; unpublish it from {holders} first")));
                }
                Some(_) if is_fresh && says_gone => {
                    return Err(Error::unavailable(format!("{failure}, yet EC2 still lists it; retry")));
                }
                // "Incorrect state" may be that it is already being deleted, which a read will show.
                Some(_) if is_fresh || !(says_gone || failure.is("IncorrectState")) => {
                    return Err(failure.into());
                }
                _ => poll.waiting(format!("cannot tell yet whether {id} is deleted: {failure}")).await?,
            }
        }
    }
}
