//! Writes resources as the XML that EC2 returns.

use super::Xml;
use super::attach::ROOT_DEVICE;
use crate::sandbox::model::Model;
use crate::sandbox::resources::{
    Attachment, AttachmentState, Instance, InstanceState, Millis, Modification, ModificationState, Settings,
    Snapshot, SnapshotState, Volume,
};
use crate::sandbox::world::World;

fn zone<'x>(xml: &'x mut Xml, element: &str, name: &str, model: &Model) -> &'x mut Xml {
    xml.text(element, name).optional(&format!("{element}Id"), model.zone_id(name))
}

fn zone_list<'x>(xml: &'x mut Xml, element: &str, name: &str, model: &Model) -> &'x mut Xml {
    xml.list(element, [name], |xml, name| zone(xml, "availabilityZone", name, model))
}

pub fn volume<'x>(xml: &'x mut Xml, volume: &Volume, model: &Model) -> &'x mut Xml {
    let Settings { size_gib, volume_type, iops, throughput, multi_attach } = &volume.settings;
    zone(xml, "availabilityZone", &volume.zone, model)
        .text("volumeId", &volume.id)
        .text("status", volume.state.as_str())
        .time("createTime", volume.created_at)
        .text("size", size_gib)
        .text("volumeType", volume_type)
        .optional("iops", *iops)
        .optional("throughput", *throughput)
        .text("multiAttachEnabled", multi_attach)
        .text("encrypted", volume.kms_key.is_some())
        .optional("kmsKeyId", volume.kms_key.as_ref())
        // EC2 sends this element empty for a volume that came from no snapshot.
        .text("snapshotId", volume.snapshot_id.as_deref().unwrap_or_default())
        .optional("sourceVolumeId", volume.source_volume_id.as_ref())
        .optional("outpostArn", volume.outpost_arn.as_ref())
        .optional("volumeInitializationRate", volume.initialization_rate)
        .optional("fastRestored", volume.fast_restored.then_some(true))
        .tags(&volume.tags)
        .list("attachmentSet", &volume.attachments, |xml, it| {
            attachment(xml, &volume.id, it, listed_attach_time(it, model))
        });
    let Some(standby) = &volume.standby_zone else { return xml };
    xml.group("multiAvailabilityZoneConfiguration", |xml| {
        zone_list(xml.text("configurationType", "multi-az-1"), "standbyAvailabilityZoneSet", standby, model)
    })
}

pub fn listed_attach_time(attachment: &Attachment, model: &Model) -> Millis {
    let precision = if model.rules.whole_second_attach_times { 1000 } else { 1 };
    attachment.attached_at / precision * precision
}

pub fn attachment<'x>(
    xml: &'x mut Xml,
    volume_id: &str,
    attachment: &Attachment,
    time: Millis,
) -> &'x mut Xml {
    xml.text("volumeId", volume_id)
        .text("instanceId", &attachment.instance_id)
        .text("device", &attachment.device)
        .text("status", attachment.state.as_str())
        .time("attachTime", time)
        .text("deleteOnTermination", false)
        .text("ebsCardIndex", attachment.card)
}

pub fn modification_group<'x>(xml: &'x mut Xml, volume_id: &str, change: &Modification) -> &'x mut Xml {
    xml.group("volumeModification", |xml| modification(xml, volume_id, change))
}

pub fn modification<'x>(xml: &'x mut Xml, volume_id: &str, modification: &Modification) -> &'x mut Xml {
    for (side, settings) in [("original", &modification.original), ("target", &modification.target)] {
        xml.text(&format!("{side}Size"), settings.size_gib)
            .text(&format!("{side}VolumeType"), &settings.volume_type)
            .optional(&format!("{side}Iops"), settings.iops)
            .optional(&format!("{side}Throughput"), settings.throughput)
            .text(&format!("{side}MultiAttachEnabled"), settings.multi_attach);
    }
    let failed = modification.state == ModificationState::Failed;
    xml.text("volumeId", volume_id)
        .text("modificationState", modification.state.as_str())
        .optional("statusMessage", failed.then_some("The modification could not be completed."))
        .text("progress", if modification.state == ModificationState::Completed { 100 } else { 0 })
        .time("startTime", modification.started_at)
        .time("endTime", modification.ended_at)
}

pub fn failover<'x>(xml: &'x mut Xml, volume: &Volume, model: &Model) -> &'x mut Xml {
    let (active, standby) = (volume.zone.as_str(), volume.standby_zone.as_deref().unwrap_or_default());
    for (side, active, standby) in [("source", active, standby), ("target", standby, active)] {
        zone(xml, &format!("{side}ActiveAvailabilityZone"), active, model);
        zone_list(xml, &format!("{side}StandbyAvailabilityZoneSet"), standby, model);
    }
    xml.text("volumeId", &volume.id)
}

pub fn status_of(volume: &Volume) -> &'static str {
    if volume.impaired { "impaired" } else { "ok" }
}

pub fn volume_status<'x>(xml: &'x mut Xml, volume: &Volume) -> &'x mut Xml {
    let details = [
        ("io-enabled", if volume.impaired { "failed" } else { "passed" }),
        ("io-performance", "not-applicable"),
        ("initialization-state", if volume.initializing { "initializing" } else { "completed" }),
    ];
    xml.text("volumeId", &volume.id).text("availabilityZone", &volume.zone).group("volumeStatus", |xml| {
        xml.text("status", status_of(volume))
            .list("details", details, |xml, (name, status)| xml.text("name", name).text("status", status))
    });
    if volume.standby_zone.is_none() {
        return xml;
    }
    xml.group("multiAvailabilityZoneStatusDetails", |xml| {
        let readiness = if volume.failing_over { "not-ready" } else { "ready" };
        xml.text("replicationDataState", "in-sync").text("failoverReadiness", readiness)
    })
}

/// CreateSnapshots calls the state `state`; the other actions call it `status`.
pub fn snapshot<'x>(xml: &'x mut Xml, snapshot: &Snapshot, state_element: &str) -> &'x mut Xml {
    let failed = snapshot.state == SnapshotState::Error;
    xml.text("snapshotId", &snapshot.id)
        .text("volumeId", &snapshot.volume_id)
        .text(state_element, snapshot.state.as_str())
        .optional("statusMessage", failed.then_some("The snapshot could not be completed."))
        .time("startTime", snapshot.started_at)
        .text("progress", if snapshot.state == SnapshotState::Completed { "100%" } else { "0%" })
        .text("ownerId", &snapshot.owner)
        .text("description", &snapshot.description)
        .text("volumeSize", snapshot.size_gib)
        .text("encrypted", snapshot.kms_key.is_some())
        .optional("kmsKeyId", snapshot.kms_key.as_ref())
        .optional("outpostArn", snapshot.outpost_arn.as_ref())
        .tags(&snapshot.tags)
}

/// Returns EC2's code and name for a state. A hibernated instance differs from a stopped one only
/// in its state reason.
pub fn instance_state(state: InstanceState) -> (u8, &'static str) {
    match state {
        InstanceState::Pending => (0, "pending"),
        InstanceState::Running => (16, "running"),
        InstanceState::ShuttingDown => (32, "shutting-down"),
        InstanceState::Terminated => (48, "terminated"),
        InstanceState::Stopping => (64, "stopping"),
        InstanceState::Stopped | InstanceState::Hibernated => (80, "stopped"),
    }
}

pub fn instance<'x>(xml: &'x mut Xml, instance: &Instance, world: &World, at: Millis) -> &'x mut Xml {
    let (code, name) = instance_state(instance.state);
    let is_spot = world.state.spot_instances.contains(&instance.id);
    xml.text("instanceId", &instance.id)
        .optional("instanceLifecycle", is_spot.then_some("spot"))
        .text("instanceType", &instance.instance_type)
        .group("instanceState", |xml| xml.text("code", code).text("name", name))
        .group("placement", |xml| zone(xml, "availabilityZone", &instance.zone, &world.model))
        .optional("outpostArn", instance.outpost_arn.as_ref())
        .text("rootDeviceName", ROOT_DEVICE)
        .text("rootDeviceType", "ebs")
        .group("hibernationOptions", |xml| {
            // A Spot request asks for hibernation in its own options, which this does not reflect.
            xml.text("configured", instance.state == InstanceState::Hibernated && !is_spot)
        })
        .list("networkInterfaceSet", 0..instance.network_interfaces, |xml, index| {
            xml.text("networkInterfaceId", format!("eni-{:09x}{index:08x}", instance.node))
        })
        .tags(&instance.tags)
        .group("blockDeviceMapping", |xml| mappings(xml, instance, world, at));
    let (code, message) = match instance.state {
        InstanceState::Pending | InstanceState::Running => return xml,
        InstanceState::Hibernated if is_spot => {
            ("Server.SpotInstanceShutdown", "The instance was stopped by a Spot interruption")
        }
        InstanceState::Hibernated => ("Client.UserInitiatedHibernate", "User initiated hibernate"),
        _ => ("Client.UserInitiatedShutdown", "User initiated shutdown"),
    };
    xml.group("stateReason", |xml| xml.text("code", code).text("message", format!("{code}: {message}")))
}

fn mappings<'x>(xml: &'x mut Xml, instance: &Instance, world: &World, at: Millis) -> &'x mut Xml {
    if instance.state != InstanceState::Terminated {
        xml.group("item", |xml| {
            xml.text("deviceName", ROOT_DEVICE).group("ebs", |xml| {
                xml.text("volumeId", &instance.root_volume_id)
                    .text("status", "attached")
                    .text("deleteOnTermination", true)
            })
        });
    }
    for id in &instance.volume_ids {
        let Some(it) = world.state.volumes.get_at(id, at).and_then(|volume| volume.attachment(&instance.id))
        else {
            continue;
        };
        // An instance's block device mappings never show the state `busy`.
        let state = if it.state == AttachmentState::Busy { AttachmentState::Detaching } else { it.state };
        xml.group("item", |xml| {
            xml.text("deviceName", &it.device).group("ebs", |xml| {
                xml.text("volumeId", id).text("status", state.as_str()).text("ebsCardIndex", it.card);
                xml.time("attachTime", listed_attach_time(it, &world.model))
                    .text("deleteOnTermination", false)
            })
        });
    }
    xml
}
