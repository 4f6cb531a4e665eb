//! The two ends of a move: forward from the swap, or back to how things were.

use tokio::time::Instant;

use super::{
    Run, Stage, record,
    turn::{Stop, patiently},
};
use crate::{
    model::{Error, Snapshot, Volume, VolumeId, Zone, tags},
    orchestrator::Step,
};

impl Run<'_> {
    /// Everything after the swap. Each step may have been done before.
    pub(super) async fn finish(&mut self, copy: &VolumeId, to: &Zone) -> Result<Volume, Stop> {
        let (ec2, binding) = (self.mover.ec2, self.subject.binding);
        let (source, _) = self.turn.look().await?;
        let copy = checked_copy(&source, copy, patiently(ec2, || ec2.volume(copy)).await?.value, to)?;
        self.report(Stage::Swap, format!("putting {} in its place", copy.id));
        if is_unfinished(&copy, &source.id) {
            // For a moment both have the name, which CreateVolume refuses. If neither had, it would make a
            // blank volume.
            if let Some(name) = source.tags.get(tags::VOLUME_NAME) {
                let name = record::tag(tags::VOLUME_NAME, name);
                self.turn.write(|| ec2.create_tags(copy.id.as_str(), &name)).await?;
            }
            self.untag(&copy.id, &[tags::UNFINISHED_COPY, tags::MOVING]).await?;
        }
        self.untag(&source.id, &[tags::VOLUME_NAME, tags::MOVING]).await?;

        let began = Instant::now();
        while let Step::Waiting(awaited) = self.turn.write(|| binding.repoint(&copy)).await? {
            self.wait_for(Stage::Swap, &awaited, began).await?;
        }
        self.remove_snapshots().await?;
        self.turn.leave().await?;
        // Last of all, since this record is how the same command finds the source again.
        patiently(ec2, || binding.forget(&copy)).await?;
        Ok(copy)
    }

    pub(super) async fn undo(&mut self) -> Result<Option<String>, Stop> {
        self.discard_copies().await?;
        self.untag(self.subject.volume, &[tags::MOVING]).await?;
        let binding = self.subject.binding;
        self.report(Stage::CleanUp, "letting workloads have it again");
        let remark = self.turn.write(|| binding.restore()).await?;
        self.remove_snapshots().await?;
        self.turn.leave().await?;
        Ok(remark)
    }

    /// Deletes copies that no publish has ever accepted. The caller has just seen, with every write
    /// settled, that the source is not swapped.
    pub(super) async fn discard_copies(&mut self) -> Result<(), Stop> {
        let (ec2, source) = (self.mover.ec2, self.subject.volume);
        let filter = format!("tag:{}", tags::UNFINISHED_COPY);
        let copies = patiently(ec2, || ec2.list_volumes(Some((&filter, source.as_str())))).await?;
        // What is deleted does not rest on the filter alone.
        let is_draft = |copy: &&Volume| {
            !copy.is_deleted() && is_unfinished(copy, source) && copy.tags.contains_key(tags::MOVING)
        };
        for Volume { id, .. } in copies.value.iter().filter(is_draft) {
            let began = Instant::now();
            self.report(Stage::Start, format!("discarding the unfinished copy {id}"));
            while let Err(failure) = self.turn.try_write(|| ec2.delete_volume(id)).await? {
                if failure.is("InvalidVolume.NotFound") {
                    break;
                }
                if !failure.is("IncorrectState") {
                    return Err(Error::from(failure).context(format!("unfinished copy {id}")).into());
                }
                self.wait_for(Stage::Start, &format!("EC2 to let the unfinished copy {id} go"), began)
                    .await?;
            }
        }
        Ok(())
    }

    async fn remove_snapshots(&mut self) -> Result<(), Stop> {
        let (ec2, source) = (self.mover.ec2, self.subject.volume);
        self.report(Stage::CleanUp, "removing the snapshots");
        self.turn.settled_source().await?;
        let filter = format!("tag:{}", tags::MOVE_HELPER);
        let helpers = patiently(ec2, || ec2.list_snapshots(Some((&filter, source.as_str())))).await?;
        let is_helper =
            |it: &&Snapshot| it.volume.as_ref() == Some(source) && it.tags.contains_key(tags::MOVE_HELPER);
        for helper in helpers.value.iter().filter(is_helper) {
            if let Err(failure) = self.turn.try_write(|| ec2.delete_snapshot(&helper.id)).await?
                && !failure.is("InvalidSnapshot.NotFound")
            {
                return Err(Error::from(failure).context(format!("helper snapshot {}", helper.id)).into());
            }
        }
        Ok(())
    }

    async fn untag(&mut self, volume: &VolumeId, keys: &[&str]) -> Result<(), Stop> {
        let (ec2, keys) = (self.mover.ec2, keys.iter().map(ToString::to_string).collect::<Vec<_>>());
        self.turn.write(|| ec2.delete_tags(volume.as_str(), &keys)).await
    }
}

fn is_unfinished(copy: &Volume, source: &VolumeId) -> bool {
    copy.tags.get(tags::UNFINISHED_COPY).is_some_and(|of| of == source.as_str())
}

/// The copy that the source names, if it is fit to take the source's place.
fn checked_copy(source: &Volume, id: &VolumeId, copy: Option<Volume>, to: &Zone) -> Result<Volume, Error> {
    let take_back = format!("remove its tag {} and run the move again", tags::MOVED_TO);
    let problem = match copy.filter(|copy| !copy.is_deleted()) {
        None => format!("which no longer exists; to use the source's data, {take_back}"),
        Some(copy) if copy.tags.contains_key(tags::MOVED_TO) => {
            "which has moved on too; use that id".to_owned()
        }
        Some(copy) if copy.location.zone != *to => {
            format!("in {}; finish with that zone, and move the copy on from there", copy.location.zone)
        }
        Some(copy) if is_unfinished(&copy, &source.id) && !record::is_detached(source) => format!(
            "but has been attached since, outside the driver; detach it, and then run the move again to go on \
             without the writes made there, or {take_back} to keep them"
        ),
        Some(copy) => return Ok(copy),
    };
    Err(Error::precondition(format!("{} was swapped for {id}, {problem}", source.id)))
}
