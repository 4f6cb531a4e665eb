//! The calls that change volumes.

use aws_sdk_ec2::{operation::modify_volume::builders::ModifyVolumeFluentBuilder, types as sdk};

use super::{
    Ec2, Failure, actions,
    convert::{self, int, word},
};
use crate::model::{
    Attachment, AttachmentState, Error, InstanceId, Location, Map, Modification, Shape, Source, Volume,
    VolumeId, VolumeType, Zone,
};

/// Everything that a CreateVolume or CopyVolumes call says.
#[derive(Clone, Debug, PartialEq)]
pub struct NewVolume {
    pub token: String,
    pub location: Location,
    pub standby_zone: Option<Zone>,
    pub shape: Shape,
    pub encrypted: bool,
    pub kms_key_id: Option<String>,
    pub multi_attach: bool,
    pub source: Option<Source>,
    pub initialization_rate: Option<u32>,
    pub tags: Map,
}

/// What a ModifyVolume call sets.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct VolumeChange {
    pub size_gib: Option<u32>,
    pub volume_type: Option<VolumeType>,
    pub iops: Option<u32>,
    pub throughput: Option<u32>,
}

impl Ec2 {
    /// The client token makes this safe to repeat. A repeat returns the volume made before.
    pub async fn create_volume(&self, new: &NewVolume) -> Result<Volume, Failure> {
        let snapshot = match &new.source {
            Some(Source::Volume(source)) => return self.copy_volume(source, new).await,
            Some(Source::Snapshot(id)) => Some(id.to_string()),
            None => None,
        };
        let request = || {
            self.sdk()
                .create_volume()
                .client_token(&new.token)
                .availability_zone(new.location.zone.as_str())
                .set_outpost_arn(new.location.outpost.as_ref().map(ToString::to_string))
                .set_multi_availability_zone_configuration(new.standby_zone.as_ref().map(standby_in))
                .size(int(new.shape.size_gib))
                .volume_type(new.shape.volume_type.as_str().into())
                .set_iops(new.shape.iops.map(int))
                .set_throughput(new.shape.throughput.map(int))
                .set_encrypted(new.encrypted.then_some(true))
                .set_kms_key_id(new.kms_key_id.clone())
                .set_multi_attach_enabled(new.multi_attach.then_some(true))
                .set_snapshot_id(snapshot.clone())
                .set_volume_initialization_rate(snapshot.as_ref().and(new.initialization_rate).map(int))
                .set_tag_specifications(convert::tag_specification(sdk::ResourceType::Volume, &new.tags))
                .send()
        };
        let outcome =
            self.call_about(Some(new.location.zone.as_str()), &actions::CREATE_VOLUME, request).await;
        let reply = self.explaining_denial(snapshot.as_deref(), outcome).await?;
        let volume = sdk::Volume::builder()
            .set_volume_id(reply.volume_id)
            .set_state(reply.state)
            .set_availability_zone(reply.availability_zone)
            .set_outpost_arn(reply.outpost_arn)
            .set_multi_availability_zone_configuration(reply.multi_availability_zone_configuration)
            .set_size(reply.size)
            .set_volume_type(reply.volume_type)
            .set_iops(reply.iops)
            .set_throughput(reply.throughput)
            .set_encrypted(reply.encrypted)
            .set_kms_key_id(reply.kms_key_id)
            .set_multi_attach_enabled(reply.multi_attach_enabled)
            .set_snapshot_id(reply.snapshot_id)
            .set_create_time(reply.create_time)
            .set_tags(reply.tags);
        convert::volume(&volume.build())
            .map_err(|error| Failure::malformed(actions::CREATE_VOLUME.name, error))
    }

    async fn copy_volume(&self, source: &VolumeId, new: &NewVolume) -> Result<Volume, Failure> {
        let request = || {
            self.sdk()
                .copy_volumes()
                .client_token(&new.token)
                .source_volume_id(source.as_str())
                .size(int(new.shape.size_gib))
                .volume_type(new.shape.volume_type.as_str().into())
                .set_iops(new.shape.iops.map(int))
                .set_throughput(new.shape.throughput.map(int))
                .set_encrypted(new.encrypted.then_some(true))
                .set_kms_key_id(new.kms_key_id.clone())
                .set_multi_attach_enabled(new.multi_attach.then_some(true))
                .set_tag_specifications(convert::tag_specification(sdk::ResourceType::Volume, &new.tags))
                .send()
        };
        let reply = self.call_on(Some(source.as_str()), &actions::COPY_VOLUMES, request).await?;
        let copy = reply.volumes().first().ok_or_else(|| Error::internal("the reply has no volume"));
        copy.and_then(convert::volume).map_err(|error| Failure::malformed(actions::COPY_VOLUMES.name, error))
    }

    pub async fn delete_volume(&self, id: &VolumeId) -> Result<(), Failure> {
        let request = || self.sdk().delete_volume().volume_id(id.as_str()).send();
        self.call_on(Some(id.as_str()), &actions::DELETE_VOLUME, request).await.map(drop)
    }

    pub async fn attach_volume(
        &self,
        volume: &VolumeId,
        instance: &InstanceId,
        device: &str,
        card: Option<u32>,
    ) -> Result<Attachment, Failure> {
        let request = || {
            let call = self.sdk().attach_volume().volume_id(volume.as_str()).instance_id(instance.as_str());
            call.device(device).set_ebs_card_index(card.map(int)).send()
        };
        let reply = self.call_on(Some(volume.as_str()), &actions::ATTACH_VOLUME, request).await?;
        Ok(Attachment {
            instance: instance.clone(),
            device: reply.device().unwrap_or(device).to_owned(),
            state: AttachmentState::from_word(word(reply.state())),
            since: convert::time(reply.attach_time()),
        })
    }

    /// Returns the time at which the attachment that is now ending was made.
    pub async fn detach_volume(
        &self,
        volume: &VolumeId,
        instance: &InstanceId,
        force: bool,
    ) -> Result<Option<jiff::Timestamp>, Failure> {
        let request = || {
            let call = self.sdk().detach_volume().volume_id(volume.as_str()).instance_id(instance.as_str());
            call.set_force(force.then_some(true)).send()
        };
        let reply = self.call_on(Some(volume.as_str()), &actions::DETACH_VOLUME, request).await?;
        Ok(convert::time(reply.attach_time()))
    }

    pub(super) fn modification_call(
        &self,
        id: &VolumeId,
        change: &VolumeChange,
    ) -> ModifyVolumeFluentBuilder {
        self.sdk()
            .modify_volume()
            .volume_id(id.as_str())
            .set_size(change.size_gib.map(int))
            .set_volume_type(change.volume_type.as_ref().map(|name| name.as_str().into()))
            .set_iops(change.iops.map(int))
            .set_throughput(change.throughput.map(int))
    }

    pub async fn modify_volume(&self, id: &VolumeId, change: &VolumeChange) -> Result<Modification, Failure> {
        let request = || self.modification_call(id, change).send();
        let reply = self.call_on(Some(id.as_str()), &actions::MODIFY_VOLUME, request).await?;
        let made =
            reply.volume_modification().ok_or_else(|| Error::internal("the reply has no modification"));
        made.and_then(convert::modification)
            .map_err(|error| Failure::malformed(actions::MODIFY_VOLUME.name, error))
    }

    /// The call names the zone to leave, so a repeat of it cannot fail the volume back.
    pub async fn fail_over(&self, id: &VolumeId, from: &Zone) -> Result<(), Failure> {
        let request = || {
            let call = self.sdk().failover_volumes().volume_id(id.as_str());
            call.source_active_availability_zone(from.as_str()).send()
        };
        self.call_on(Some(id.as_str()), &actions::FAILOVER_VOLUMES, request).await.map(drop)
    }

    /// Sets tags on a volume or a snapshot.
    pub async fn create_tags(&self, resource: &str, tags: &Map) -> Result<(), Failure> {
        let request =
            || self.sdk().create_tags().resources(resource).set_tags(Some(convert::sdk_tags(tags))).send();
        self.call_on(Some(resource), &actions::CREATE_TAGS, request).await.map(drop)
    }

    pub async fn delete_tags(&self, resource: &str, keys: &[String]) -> Result<(), Failure> {
        // Given no keys, EC2 would delete every tag.
        if keys.is_empty() {
            return Ok(());
        }
        let tags = || keys.iter().map(|key| sdk::Tag::builder().key(key).build()).collect();
        let request = || self.sdk().delete_tags().resources(resource).set_tags(Some(tags())).send();
        self.call_on(Some(resource), &actions::DELETE_TAGS, request).await.map(drop)
    }
}

pub(super) fn standby_in(zone: &Zone) -> sdk::MultiAvailabilityZoneVolumeConfigurationRequest {
    let standby = sdk::StandbyVolumeAvailabilityZoneRequest::builder().availability_zone(zone.as_str());
    sdk::MultiAvailabilityZoneVolumeConfigurationRequest::builder()
        .configuration_type(sdk::MultiAzConfigurationType::MultiAz1)
        .standby_availability_zones(standby.build())
        .build()
}
