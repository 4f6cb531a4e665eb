//! The calls that change snapshots. CreateSnapshot takes no client token, so it is not repeated after an
//! unknown outcome.

use aws_sdk_ec2::{
    operation::copy_snapshot::builders::CopySnapshotFluentBuilder, primitives::DateTime, types as sdk,
};

use super::{
    Class, Ec2, Failure, actions,
    convert::{self, int},
};
use crate::model::{
    AttachmentState, Error, Instance, InstanceId, Map, Outpost, SnapshotId, Volume, VolumeId, Zone, listed,
    parameters::Lock,
};

/// EC2's limit on the volumes that CreateSnapshots can leave out.
const MOST_EXCLUDED: usize = 40;

/// The volumes for CreateSnapshots, which takes all those of an instance but the excluded ones.
#[derive(Clone, Debug)]
pub struct Selection {
    pub instance: InstanceId,
    pub exclude_boot_volume: bool,
    pub exclude: Vec<VolumeId>,
}

/// A snapshot in another region.
pub(crate) struct ForeignSnapshot<'a> {
    pub region: &'a str,
    pub id: &'a SnapshotId,
    /// The KMS key for its copy, if that is not to be the destination's default key.
    pub key: Option<&'a str>,
}

impl Selection {
    /// Finds the one instance that all of `volumes` are attached to. An error ends with the `advice`.
    pub(crate) fn holder<'a>(volumes: &'a [Volume], advice: &str) -> Result<&'a InstanceId, Error> {
        let holds = |volume: &Volume, id| {
            volume.attachment_to(id).is_some_and(|held| held.state == AttachmentState::Attached)
        };
        let mut holders = volumes.iter().flat_map(|volume| &volume.attachments).map(|held| &held.instance);
        holders.find(|id| volumes.iter().all(|volume| holds(volume, *id))).ok_or_else(|| {
            let place = |volume: &Volume| match volume.attachments.first() {
                Some(held) => format!("{} on {}", volume.id, held.instance),
                None => format!("{} detached", volume.id),
            };
            Error::precondition(format!(
                "EC2 takes a consistent set only from volumes attached to one instance, and these are not ({}); \
                 {advice}",
                listed(volumes.iter().map(place))
            ))
        })
    }

    /// Leaves out all of an instance's volumes but those that are `wanted`.
    pub(crate) fn of(instance: Instance, wanted: &[Volume]) -> Result<Self, Error> {
        let mut selection = Self { instance: instance.id, exclude_boot_volume: true, exclude: Vec::new() };
        for disk in instance.disks {
            let Some(volume) = disk.volume else { continue };
            let is_wanted = wanted.iter().any(|it| it.id == volume);
            if instance.root_device.as_ref() == Some(&disk.device) {
                selection.exclude_boot_volume = !is_wanted;
            } else if !is_wanted {
                selection.exclude.push(volume);
            }
        }
        if selection.exclude.len() > MOST_EXCLUDED {
            return Err(Error::precondition(format!(
                "{} has {} other volumes, and EC2 can leave out only {MOST_EXCLUDED}; use a less crowded node",
                selection.instance,
                selection.exclude.len()
            )));
        }
        Ok(selection)
    }

    pub(super) fn specification(&self) -> sdk::InstanceSpecification {
        let exclude: Vec<_> = self.exclude.iter().map(ToString::to_string).collect();
        sdk::InstanceSpecification::builder()
            .instance_id(self.instance.as_str())
            .exclude_boot_volume(self.exclude_boot_volume)
            .set_exclude_data_volume_ids((!exclude.is_empty()).then_some(exclude))
            .build()
    }
}

impl Ec2 {
    pub async fn create_snapshot(
        &self,
        volume: &VolumeId,
        outpost: Option<&Outpost>,
        tags: &Map,
    ) -> Result<SnapshotId, Failure> {
        let request = || {
            self.sdk()
                .create_snapshot()
                .volume_id(volume.as_str())
                .description(format!("Made by zonal-csi from {volume}"))
                .set_outpost_arn(outpost.map(ToString::to_string))
                .set_tag_specifications(convert::tag_specification(sdk::ResourceType::Snapshot, tags))
                .send()
        };
        let reply = self.call_on(Some(volume.as_str()), &actions::CREATE_SNAPSHOT, request).await?;
        convert::required("snapshotId", reply.snapshot_id())
            .map_err(|e| Failure::malformed(actions::CREATE_SNAPSHOT.name, e))
    }

    pub async fn create_snapshots(
        &self,
        selection: &Selection,
        outpost: Option<&Outpost>,
        tags: &Map,
    ) -> Result<Vec<SnapshotId>, Failure> {
        let request = || {
            self.sdk()
                .create_snapshots()
                .instance_specification(selection.specification())
                .description(format!("Made by zonal-csi from volumes of {}", selection.instance))
                .set_outpost_arn(outpost.map(ToString::to_string))
                .set_tag_specifications(convert::tag_specification(sdk::ResourceType::Snapshot, tags))
                .send()
        };
        let reply = self.call_on(None, &actions::CREATE_SNAPSHOTS, request).await?;
        let ids = reply.snapshots().iter().map(|made| convert::required("snapshotId", made.snapshot_id()));
        ids.collect::<Result<_, _>>()
            .map_err(|error| Failure::malformed(actions::CREATE_SNAPSHOTS.name, error))
    }

    /// Like [`Self::create_snapshots`]. EC2 refuses to exclude a volume that has left the instance since it was
    /// read, so this tries again without any such volume.
    pub(crate) async fn create_snapshots_of(
        &self,
        mut selection: Selection,
        outpost: Option<&Outpost>,
        tags: &Map,
    ) -> Result<Vec<SnapshotId>, Failure> {
        loop {
            let reply = self.create_snapshots(&selection, outpost, tags).await;
            let has_left = |id: &VolumeId| reply.as_ref().is_err_and(|failure| failure.blames(id));
            match selection.exclude.iter().position(has_left) {
                Some(index) => drop(selection.exclude.remove(index)),
                None => return reply,
            }
        }
    }

    pub(super) fn copy_call(&self, source: &ForeignSnapshot, tags: &Map) -> CopySnapshotFluentBuilder {
        self.sdk()
            .copy_snapshot()
            .source_region(source.region)
            .source_snapshot_id(source.id.as_str())
            .description(format!("Copied by zonal-csi from {} in {}", source.id, source.region))
            .encrypted(true)
            .set_kms_key_id(source.key.map(str::to_owned))
            .set_tag_specifications(convert::tag_specification(sdk::ResourceType::Snapshot, tags))
    }

    /// Copies a snapshot into this handle's region.
    pub(crate) async fn copy_snapshot(
        &self,
        source: &ForeignSnapshot<'_>,
        tags: &Map,
    ) -> Result<SnapshotId, Failure> {
        let reply =
            self.call_on(None, &actions::COPY_SNAPSHOT, || self.copy_call(source, tags).send()).await?;
        convert::required("snapshotId", reply.snapshot_id())
            .map_err(|error| Failure::malformed(actions::COPY_SNAPSHOT.name, error))
    }

    pub async fn delete_snapshot(&self, id: &SnapshotId) -> Result<(), Failure> {
        let request = || self.sdk().delete_snapshot().snapshot_id(id.as_str()).send();
        self.call_on(Some(id.as_str()), &actions::DELETE_SNAPSHOT, request).await.map(drop)
    }

    pub async fn enable_fast_restore(&self, id: &SnapshotId, zones: &[Zone]) -> Result<(), Failure> {
        let request = || {
            let zones = zones.iter().map(ToString::to_string).collect();
            let call = self.sdk().enable_fast_snapshot_restores().source_snapshot_ids(id.as_str());
            call.set_availability_zones(Some(zones)).send()
        };
        // This call reports a refusal inside a successful reply.
        let reply = self.call_on(Some(id.as_str()), &actions::ENABLE_FAST_RESTORES, request).await?;
        let mut refusals =
            reply.unsuccessful().iter().flat_map(|item| item.fast_snapshot_restore_state_errors());
        refusals.next().map_or(Ok(()), |refusal| {
            let code = refusal.error().and_then(|error| error.code()).unwrap_or("Unsuccessful");
            let message = refusal.error().and_then(|error| error.message()).unwrap_or_default();
            let zone = refusal.availability_zone().unwrap_or_default();
            Err(Failure::new(
                actions::ENABLE_FAST_RESTORES.name,
                Class::Refused,
                code,
                format!("{zone}: {message}"),
            ))
        })
    }

    pub async fn lock_snapshot(&self, id: &SnapshotId, lock: &Lock) -> Result<(), Failure> {
        let request = || {
            self.sdk()
                .lock_snapshot()
                .snapshot_id(id.as_str())
                .lock_mode(if lock.compliance {
                    sdk::LockMode::Compliance
                } else {
                    sdk::LockMode::Governance
                })
                .set_lock_duration(lock.days.map(int))
                .set_expiration_date(lock.until.map(|until| DateTime::from_secs(until.as_second())))
                .set_cool_off_period(lock.cool_off_hours.map(int))
                .send()
        };
        self.call_on(Some(id.as_str()), &actions::LOCK_SNAPSHOT, request).await.map(drop)
    }
}
