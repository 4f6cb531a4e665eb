//! The Describe actions.

use super::select::{Described, Field, Filter, View};
use super::{ApiError, Request, Xml, render};
use crate::sandbox::ACCOUNT;
use crate::sandbox::model::Zone;
use crate::sandbox::resources::{Instance, Millis, Snapshot, SnapshotState, Tags, Volume};
use crate::sandbox::world::World;

impl Described for Volume {
    const ID_PREFIX: &str = "vol";
    const ID_PARAMETER: &str = "VolumeId";
    const FIELDS: &[Field<Self>] = &[
        ("volume-id", |it| vec![&it.id]),
        ("status", |it| vec![it.state.as_str()]),
        ("availability-zone", |it| vec![&it.zone]),
        ("volume-type", |it| vec![&it.settings.volume_type]),
        ("snapshot-id", |it| it.snapshot_id.as_deref().into_iter().collect()),
        ("attachment.instance-id", |it| it.attachments.iter().map(|it| it.instance_id.as_str()).collect()),
        ("attachment.status", |it| it.attachments.iter().map(|it| it.state.as_str()).collect()),
    ];
    const LARGEST_PAGE: u32 = 500;

    fn id(&self) -> &str {
        &self.id
    }

    fn tags(&self) -> &Tags {
        &self.tags
    }

    fn is_listed(&self, at: Millis) -> bool {
        self.unlisted_at.is_none_or(|unlisted_at| at < unlisted_at)
    }
}

impl Described for Snapshot {
    const ID_PREFIX: &str = "snap";
    const ID_PARAMETER: &str = "SnapshotId";
    const FIELDS: &[Field<Self>] = &[
        ("snapshot-id", |it| vec![&it.id]),
        ("status", |it| vec![it.state.as_str()]),
        ("volume-id", |it| vec![&it.volume_id]),
        ("owner-id", |it| vec![&it.owner]),
        ("description", |it| vec![&it.description]),
    ];
    const LARGEST_PAGE: u32 = 1000;

    fn id(&self) -> &str {
        &self.id
    }

    fn tags(&self) -> &Tags {
        &self.tags
    }

    fn is_listed(&self, _: Millis) -> bool {
        self.state != SnapshotState::Deleted
    }
}

impl Described for Instance {
    const ID_PREFIX: &str = "i";
    const ID_PARAMETER: &str = "InstanceId";
    const FIELDS: &[Field<Self>] = &[
        ("instance-id", |it| vec![&it.id]),
        ("instance-state-name", |it| vec![render::instance_state(it.state).1]),
        ("availability-zone", |it| vec![&it.zone]),
        ("instance-type", |it| vec![&it.instance_type]),
    ];
    const LARGEST_PAGE: u32 = 1000;

    fn id(&self) -> &str {
        &self.id
    }

    fn tags(&self) -> &Tags {
        &self.tags
    }

    fn is_listed(&self, at: Millis) -> bool {
        self.unlisted_at.is_none_or(|unlisted_at| at < unlisted_at)
    }

    fn unknown(ids: &[&str]) -> ApiError {
        let is_well_formed = |id: &str| {
            id.strip_prefix("i-").is_some_and(|digits| {
                matches!(digits.len(), 8 | 17) && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
            })
        };
        let message = match (ids.iter().find(|id| !is_well_formed(id)), ids) {
            (Some(id), _) => {
                return ApiError::new("InvalidInstanceID.Malformed", format!("Invalid id: \"{id}\""));
            }
            (None, [id]) => format!("The instance ID '{id}' does not exist"),
            (None, _) => format!("The instance IDs '{}' do not exist", ids.join(", ")),
        };
        ApiError::new("InvalidInstanceID.NotFound", message)
    }
}

pub fn volumes(world: &mut World, request: &Request, xml: &mut Xml) -> Result<(), ApiError> {
    let page = View::draw(world, request).select(&world.state.volumes, request, |_| true)?;
    world.check_zones_are_not_lost(page.rows.iter().map(|row| row.zone.as_str()))?;
    xml.list("volumeSet", page.rows, |xml, volume| render::volume(xml, volume, &world.model));
    xml.optional("nextToken", page.next_token);
    Ok(())
}

pub fn modifications(world: &mut World, request: &Request, xml: &mut Xml) -> Result<(), ApiError> {
    let by_id = request.get("VolumeId.1").is_some();
    let wanted = |volume: &Volume| by_id || !volume.modifications.is_empty();
    let page = View::draw(world, request).select(&world.state.volumes, request, wanted)?;
    world.check_zones_are_not_lost(page.rows.iter().map(|row| row.zone.as_str()))?;
    let latest = page.rows.into_iter().map(|Volume { id, modifications, .. }| {
        let message = format!("Modification for volume '{id}' does not exist.");
        Ok((
            id,
            modifications
                .last()
                .ok_or_else(|| ApiError::new("InvalidVolumeModification.NotFound", message))?,
        ))
    });
    let latest = latest.collect::<Result<Vec<_>, ApiError>>()?;
    xml.list("volumeModificationSet", latest, |xml, (id, it)| render::modification(xml, id, it));
    xml.optional("nextToken", page.next_token);
    Ok(())
}

pub fn volume_status(world: &mut World, request: &Request, xml: &mut Xml) -> Result<(), ApiError> {
    // In EC2 this action has different filters from DescribeVolumes, and cannot filter by id or tag.
    let filters =
        Filter::parse_all(request, |name| ["availability-zone", "volume-status.status"].contains(&name))?;
    let (by_zone, by_status): (Vec<_>, Vec<_>) =
        filters.into_iter().partition(|it| it.name == "availability-zone");
    let wanted = |volume: &Volume| by_status.iter().all(|filter| filter.accepts(render::status_of(volume)));
    let page = View::draw(world, request).select_by(&world.state.volumes, request, &by_zone, wanted)?;
    world.check_zones_are_not_lost(page.rows.iter().map(|row| row.zone.as_str()))?;
    xml.list("volumeStatusSet", page.rows, render::volume_status).optional("nextToken", page.next_token);
    Ok(())
}

pub fn snapshots(world: &mut World, request: &Request, xml: &mut Xml) -> Result<(), ApiError> {
    let owners = request.list("Owner");
    let owned = |snapshot: &Snapshot| {
        owners.is_empty()
            || owners.iter().any(|&it| snapshot.owner == if it == "self" { ACCOUNT } else { it })
    };
    let page = View::draw(world, request).select(&world.state.snapshots, request, owned)?;
    xml.list("snapshotSet", page.rows, |xml, snapshot| render::snapshot(xml, snapshot, "status"));
    xml.optional("nextToken", page.next_token);
    Ok(())
}

pub fn instances(world: &mut World, request: &Request, xml: &mut Xml) -> Result<(), ApiError> {
    let view = View::draw(world, request);
    let page = view.select(&world.state.instances, request, |_| true)?;
    world.check_zones_are_not_lost(page.rows.iter().map(|row| row.zone.as_str()))?;
    xml.list("reservationSet", page.rows, |xml, instance| {
        xml.text("reservationId", instance.id.replacen('i', "r", 1)).text("ownerId", ACCOUNT);
        let at = view.time_of(&instance.id);
        xml.list("instancesSet", [instance], |xml, instance| render::instance(xml, instance, world, at))
    });
    xml.optional("nextToken", page.next_token);
    Ok(())
}

pub fn instance_types(world: &mut World, request: &Request, xml: &mut Xml) -> Result<(), ApiError> {
    let filters = Filter::parse_all(request, |name| name == "instance-type")?;
    let listed = world.model.instance_types.iter().map(|kind| kind.name.as_str());
    let in_use = world.state.instances.all().map(|instance| instance.instance_type.as_str());
    let known: std::collections::BTreeSet<_> = listed.chain(in_use).collect();
    let asked = request.list("InstanceType");
    if let Some(unknown) = asked.iter().find(|name| !known.contains(*name)) {
        let message = format!("The following supplied instance types do not exist: [{unknown}]");
        return Err(ApiError::new("InvalidInstanceType", message));
    }
    let wanted =
        |name: &&str| (asked.is_empty() || asked.contains(name)) && filters.iter().all(|it| it.accepts(name));
    xml.list("instanceTypeSet", known.into_iter().filter(wanted), |xml, name| {
        let kind = world.model.instance_type(name);
        xml.text("instanceType", name).text("hypervisor", if kind.nitro { "nitro" } else { "xen" });
        xml.group("ebsInfo", |xml| {
            xml.text("nvmeSupport", if kind.nitro { "required" } else { "unsupported" })
                .text("maximumEbsAttachments", kind.max_attachments)
                .text("attachmentLimitType", if kind.dedicated { "dedicated" } else { "shared" })
                .text("maximumEbsCards", kind.ebs_cards)
        })
    });
    Ok(())
}

pub fn availability_zones(world: &mut World, request: &Request, xml: &mut Xml) -> Result<(), ApiError> {
    fn field<'a>(zone: &'a Zone, name: &str) -> &'a str {
        match name {
            "zone-name" => &zone.name,
            "zone-id" => &zone.id,
            "zone-type" if zone.local => "local-zone",
            "zone-type" => "availability-zone",
            _ => "available",
        }
    }
    let filters =
        Filter::parse_all(request, |name| matches!(name, "zone-name" | "zone-id" | "zone-type" | "state"))?;
    let asked = [request.list("ZoneName"), request.list("ZoneId")].concat();
    let is_called = |zone: &Zone, name: &str| zone.name == name || zone.id == name;
    if let Some(unknown) =
        asked.iter().find(|name| !world.model.zones.iter().any(|zone| is_called(zone, name)))
    {
        return Err(ApiError::invalid(format!("Invalid availability zone: [{unknown}]")));
    }
    let zones = world.model.zones.iter().filter(|zone| {
        (asked.is_empty() || asked.iter().any(|name| is_called(zone, name)))
            && filters.iter().all(|filter| filter.accepts(field(zone, filter.name)))
    });
    xml.list("availabilityZoneInfo", zones, |xml, zone| {
        xml.text("zoneName", &zone.name).text("zoneId", &zone.id).text("regionName", world.name);
        xml.text("zoneState", field(zone, "state")).text("zoneType", field(zone, "zone-type"));
        xml.text("optInStatus", if zone.local { "opted-in" } else { "opt-in-not-required" })
    });
    Ok(())
}
