//! CopySnapshot, which is sent to the destination.

use std::collections::BTreeSet;

use super::create::{DEFAULT_KEY, choose_key};
use super::{ApiError, Request, Xml, snapshots};
use crate::sandbox::ACCOUNT;
use crate::sandbox::copies::SnapshotCopy;
use crate::sandbox::disks::Content;
use crate::sandbox::faults::Effect;
use crate::sandbox::resources::{Snapshot, SnapshotState};
use crate::sandbox::world::World;

const MOST_AT_ONCE: usize = 20;
/// EC2 gives every copy this volume id, which names no volume.
const NO_VOLUME: &str = "vol-ffffffff";

pub fn copy_snapshot(world: &mut World, request: &Request, xml: &mut Xml) -> Result<(), ApiError> {
    let (home, source) = find_source(world, request)?;
    let inherited =
        source.kms_key.as_deref().map(|key| if home.name == world.name { key } else { DEFAULT_KEY });
    let kms_key = choose_key(world, request, inherited)?;
    let tags = request.creation_tags("snapshot")?;
    if world.pending_copies().count() >= MOST_AT_ONCE {
        let message =
            format!("Too many snapshot copies in progress. The limit is {MOST_AT_ONCE} for this region.");
        return Err(ApiError::new("ResourceLimitExceeded", message));
    }
    snapshots::check_quota(world, 1)?;
    let source_volume_id = home.copy(&source.id).map_or(&source.volume_id, |it| &it.source_volume_id).clone();
    let (source_region, source_id, size_gib) = (home.name, source.id.clone(), source.size_gib);

    let id = world.new_id("snap");
    world.disks.create(&id, size_gib, Content::CopyOf(&source_id))?;
    let fails = kms_key.as_deref().is_some_and(|key| is_unusable(world, request, key))
        || world.faults.triggers(&Effect::EndsInFailure, request.action(), &request.values());
    xml.text("snapshotId", &id).tags(&tags);
    let snapshot = Snapshot {
        id: id.clone(),
        state: SnapshotState::Pending,
        volume_id: NO_VOLUME.into(),
        size_gib,
        owner: ACCOUNT.into(),
        description: request.get("Description").unwrap_or_default().into(),
        kms_key,
        outpost_arn: None,
        started_at: world.now,
        tags,
        fast_restore_zones: BTreeSet::new(),
        lock: None,
        doomed: false,
    };
    world.state.snapshots.insert(&id, world.now, snapshot);
    world.queue_copy(SnapshotCopy {
        id,
        source_region: source_region.into(),
        source_snapshot_id: source_id,
        source_volume_id,
        incremental: false,
        completed: false,
        fails,
    });
    Ok(())
}

/// Returns the source's region and the source.
fn find_source<'a>(world: &'a World, request: &Request) -> Result<(&'a World, &'a Snapshot), ApiError> {
    let (region, id) = (request.required("SourceRegion")?, request.required("SourceSnapshotId")?);
    let unknown = || ApiError::invalid(format!("Value ({region}) for parameter SourceRegion is invalid."));
    let home = world.region(region).ok_or_else(unknown)?;
    if home.hazards.region_lost.is_some() {
        return Err(ApiError::injected("Unavailable"));
    }
    home.check_id_is_known(id)?;
    match home.snapshot(id)? {
        source if source.state == SnapshotState::Completed => Ok((home, source)),
        source => Err(ApiError::incorrect_state(id, source.state.as_str())),
    }
}

/// A key works only in its own region.
fn is_unusable(world: &mut World, request: &Request, arn: &str) -> bool {
    let subjects = [request.values(), vec![arn]].concat();
    arn.split(':').nth(3) != Some(world.name)
        || world.faults.triggers(&Effect::BrokenKey, request.action(), &subjects)
}
