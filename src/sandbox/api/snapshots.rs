//! Creating, deleting and locking snapshots, and fast snapshot restore.

use std::collections::BTreeSet;

use super::{ApiError, Performance, Request, Xml, render};
use crate::sandbox::ACCOUNT;
use crate::sandbox::disks::Content;
use crate::sandbox::faults::Effect;
use crate::sandbox::model::Delay;
use crate::sandbox::resources::{Lock, Millis, Snapshot, SnapshotState, Tags, Volume, VolumeState};
use crate::sandbox::transitions::Event;
use crate::sandbox::world::{HOUR, World, millis};

const DAY: Millis = 24 * HOUR;
const ROOT_VOLUME_GIB: u32 = 8;

impl Snapshot {
    pub(in crate::sandbox) fn of(volume: &Volume, id: &str, started_at: Millis) -> Self {
        Self {
            id: id.into(),
            state: SnapshotState::Pending,
            volume_id: volume.id.clone(),
            size_gib: volume.settings.size_gib,
            owner: ACCOUNT.into(),
            description: String::new(),
            kms_key: volume.kms_key.clone(),
            outpost_arn: None,
            started_at,
            tags: Tags::new(),
            fast_restore_zones: BTreeSet::new(),
            lock: None,
            doomed: false,
        }
    }
}

pub fn create_snapshot(world: &mut World, request: &Request, xml: &mut Xml) -> Result<(), ApiError> {
    let volume = world.volume(request.required("VolumeId")?)?.clone();
    for snapshot in take(world, request, &[volume])? {
        render::snapshot(xml, &snapshot, "status");
    }
    Ok(())
}

pub fn create_snapshots(world: &mut World, request: &Request, xml: &mut Xml) -> Result<(), ApiError> {
    let instance = world.instance(request.required("InstanceSpecification.InstanceId")?)?;
    let excluded = request.list("InstanceSpecification.ExcludeDataVolumeId");
    if excluded.len() > 40 {
        return Err(ApiError::invalid("At most 40 data volumes can be excluded."));
    }
    if let Some(id) = excluded.iter().find(|&&id| !instance.volume_ids.contains(id)) {
        return Err(ApiError::invalid(format!(
            "{id} is not a data volume of the instance '{}'.",
            instance.id
        )));
    }
    let included = instance.volume_ids.iter().filter(|id| !excluded.contains(&id.as_str()));
    let mut volumes = included.map(|id| world.volume(id).cloned()).collect::<Result<Vec<_>, _>>()?;
    if request.flag("InstanceSpecification.ExcludeBootVolume")? != Some(true) {
        let settings = Performance { iops: None, throughput: None, multi_attach: false }
            .settle("gp3", ROOT_VOLUME_GIB)?;
        let id = instance.root_volume_id.clone();
        volumes.push(Volume { id, state: VolumeState::InUse, ..Volume::draft(&instance.zone, settings) });
    }
    if volumes.is_empty() {
        return Err(ApiError::invalid("The request leaves no volume to snapshot."));
    }
    let snapshots = take(world, request, &volumes)?;
    xml.list("snapshotSet", &snapshots, |xml, snapshot| render::snapshot(xml, snapshot, "state"));
    Ok(())
}

/// Snapshots all the volumes at the same moment. If one of them is refused, none gets a snapshot.
fn take(world: &mut World, request: &Request, volumes: &[Volume]) -> Result<Vec<Snapshot>, ApiError> {
    let tags = request.creation_tags("snapshot")?;
    for volume in volumes {
        check_pace(world, volume)?;
    }
    check_quota(world, volumes.len())?;
    let failed = world.faults.triggers(&Effect::EndsInFailure, request.action(), &request.values());
    let ids: Vec<_> = volumes.iter().map(|_| world.new_id("snap")).collect();
    let (mut snapshots, mut disks) = (Vec::new(), Vec::new());
    for (volume, id) in volumes.iter().zip(&ids) {
        let is_root = world.volume(&volume.id).is_err();
        let content = if is_root { Content::Zeros } else { Content::CopyOf(&volume.id) };
        disks.push((id.as_str(), volume.settings.size_gib, content));
        let copied = if request.get("CopyTagsFromSource") == Some("volume") {
            volume.tags.clone()
        } else {
            Tags::new()
        };
        snapshots.push(Snapshot {
            description: request.get("Description").unwrap_or_default().into(),
            outpost_arn: request.get("OutpostArn").map(Into::into),
            tags: copied.into_iter().chain(tags.clone()).collect(),
            ..Snapshot::of(volume, id, world.now)
        });
    }
    world.disks.create_together(&disks)?;
    // If the snapshots are to fail, they all fail at the same time.
    let delay = match world.model.timing.snapshot {
        delay if failed => Delay::Fixed(delay.draw(&mut world.rng)),
        delay => delay,
    };
    for snapshot in &snapshots {
        world.state.snapshots.insert(&snapshot.id, world.now, snapshot.clone());
        world.schedule(delay, Event::SnapshotEnded { id: snapshot.id.clone(), failed });
    }
    Ok(snapshots)
}

pub fn check_quota(world: &World, added: usize) -> Result<(), ApiError> {
    let existing =
        || world.state.snapshots.all().filter(|snapshot| snapshot.state != SnapshotState::Deleted).count();
    if let Some(quota) = world.model.quotas.snapshots.filter(|&quota| existing() + added > quota) {
        return Err(ApiError::new(
            "SnapshotLimitExceeded",
            format!("You have reached your limit of {quota} snapshots."),
        ));
    }
    Ok(())
}

fn check_pace(world: &World, volume: &Volume) -> Result<(), ApiError> {
    if !volume.is_usable() {
        return Err(ApiError::incorrect_state(&volume.id, volume.state.as_str()));
    }
    let earlier = || world.state.snapshots.all().filter(|snapshot| snapshot.volume_id == volume.id);
    if earlier().any(|snapshot| world.now < snapshot.started_at + millis(world.model.rules.snapshot_interval))
    {
        return Err(ApiError::new(
            "SnapshotCreationPerVolumeRateExceeded",
            "The maximum per volume CreateSnapshot request rate has been exceeded.",
        ));
    }
    let limit = if matches!(volume.settings.volume_type.as_str(), "st1" | "sc1") { 1 } else { 5 };
    if earlier().filter(|snapshot| snapshot.state == SnapshotState::Pending).count() >= limit {
        let message =
            format!("Maximum allowed in-progress snapshots for a single volume ({limit}) exceeded.");
        return Err(ApiError::new("ConcurrentSnapshotLimitExceeded", message));
    }
    Ok(())
}

pub fn delete_snapshot(world: &mut World, request: &Request, xml: &mut Xml) -> Result<(), ApiError> {
    let id = request.required("SnapshotId")?;
    let snapshot = world.snapshot(id)?;
    if snapshot.lock.as_ref().is_some_and(|lock| world.now < lock.expires_at) {
        return Err(ApiError::new(
            "SnapshotLocked",
            format!("The snapshot '{id}' is locked and cannot be deleted."),
        ));
    }
    match snapshot.state {
        SnapshotState::Pending => world.update_snapshot(id, |snapshot| snapshot.doomed = true),
        _ => world.remove_snapshot(id),
    }
    xml.text("return", true);
    Ok(())
}

pub fn lock_snapshot(world: &mut World, request: &Request, xml: &mut Xml) -> Result<(), ApiError> {
    let (id, mode, now) = (request.required("SnapshotId")?, request.required("LockMode")?, world.now);
    let snapshot = world.snapshot(id)?;
    if world.hazards.refuse_locks_while_pending && snapshot.state == SnapshotState::Pending {
        return Err(ApiError::incorrect_state(id, snapshot.state.as_str()));
    }
    let (days, date) =
        (request.number("LockDuration")?, request.parsed::<jiff::Timestamp>("ExpirationDate")?);
    let expires_at = match (days, date) {
        (Some(days), None) => now + u64::from(days) * DAY,
        (None, Some(date)) => date.as_millisecond().try_into().unwrap_or(0),
        _ => return Err(ApiError::combination("Specify either LockDuration or ExpirationDate.")),
    };
    if !(now + DAY..=now + 36_500 * DAY).contains(&expires_at) {
        return Err(ApiError::invalid("A lock lasts from 1 to 36500 days."));
    }
    let cool_off = request.number("CoolOffPeriod")?;
    let state = match (mode, cool_off) {
        ("governance" | "compliance", None) => mode,
        ("compliance", Some(1..=72)) => "compliance-cooloff",
        ("compliance", Some(_)) => {
            return Err(ApiError::invalid("A cooling-off period lasts from 1 to 72 hours."));
        }
        ("governance", Some(_)) => {
            return Err(ApiError::combination("Only compliance mode has a cooling-off period."));
        }
        _ => return Err(ApiError::invalid(format!("Value ({mode}) for parameter LockMode is invalid."))),
    };
    let binding = snapshot.lock.as_ref().filter(|lock| {
        lock.mode == "compliance"
            && now < lock.expires_at
            && lock.cool_off_ends_at.is_none_or(|end| end <= now)
    });
    if binding.is_some_and(|lock| state != "compliance" || expires_at < lock.expires_at) {
        return Err(ApiError::new(
            "SnapshotLocked",
            format!("The compliance lock on '{id}' can only be extended."),
        ));
    }
    let cool_off_ends_at = cool_off.map(|hours| now + u64::from(hours) * HOUR);
    world.update_snapshot(id, |it| it.lock = Some(Lock { mode: mode.into(), cool_off_ends_at, expires_at }));
    xml.text("snapshotId", id).text("lockState", state).optional("lockDuration", days);
    xml.optional("coolOffPeriod", cool_off).time("coolOffPeriodExpiresOn", cool_off_ends_at);
    xml.time("lockCreatedOn", now).time("lockExpiresOn", expires_at);
    Ok(())
}

/// The call succeeds even if every pair of snapshot and zone is refused. The response lists the errors.
pub fn enable_fast_restores(world: &mut World, request: &Request, xml: &mut Xml) -> Result<(), ApiError> {
    request.required("SourceSnapshotId.1")?;
    let by_name = request.list("AvailabilityZone").into_iter().map(|name| (name, world.model.zone(name)));
    let by_id = request.list("AvailabilityZoneId").into_iter();
    let zones = by_name
        .chain(by_id.map(|id| (id, world.model.zones.iter().find(|zone| zone.id == id))))
        .map(|(asked, zone)| {
            zone.cloned().ok_or_else(|| ApiError::invalid(format!("Invalid zone: '{asked}'.")))
        })
        .collect::<Result<Vec<_>, _>>()?;
    if zones.is_empty() {
        return Err(ApiError::missing("AvailabilityZone"));
    }
    let (mut enabled, mut refused) = (Vec::new(), Vec::new());
    for id in request.list("SourceSnapshotId") {
        for zone in &zones {
            match enable_fast_restore(world, id, &zone.name) {
                Ok(()) => enabled.push((id, zone)),
                Err(error) => refused.push((id, zone, error)),
            }
        }
    }
    xml.list("successful", enabled, |xml, (id, zone)| {
        xml.text("snapshotId", id).text("availabilityZone", &zone.name).text("state", "enabling")
    });
    xml.list("unsuccessful", refused, |xml, (id, zone, error)| {
        xml.text("snapshotId", id).list("fastSnapshotRestoreStateErrorSet", [error], |xml, error| {
            xml.text("availabilityZone", &zone.name)
                .group("error", |xml| xml.text("code", error.code).text("message", error.message))
        })
    });
    Ok(())
}

fn enable_fast_restore(world: &mut World, id: &str, zone: &str) -> Result<(), ApiError> {
    world.check_id_is_known(id)?;
    if world.snapshot(id)?.fast_restore_zones.contains(zone) {
        return Ok(());
    }
    let quota = world.model.quotas.fast_restores;
    if world.state.snapshots.all().map(|snapshot| snapshot.fast_restore_zones.len()).sum::<usize>() >= quota {
        let message =
            format!("You have reached your quota of {quota} fast snapshot restores in this Region.");
        return Err(ApiError::new("FastSnapshotRestoreLimitExceeded", message));
    }
    world.update_snapshot(id, |snapshot| {
        snapshot.fast_restore_zones.insert(zone.into());
    });
    Ok(())
}
