//! Which calls a lost zone or a lost region takes with it.

use super::{ApiError, Request};
use crate::sandbox::hazards::Outage;
use crate::sandbox::world::World;

/// Stands for the reply that never comes. It is also the call's outcome in the record of calls.
pub(super) const HUNG: &str = "hung";

fn suffer(outage: Option<Outage>) -> Result<(), ApiError> {
    match outage {
        None => Ok(()),
        Some(Outage::Fails) => Err(ApiError::injected("Unavailable")),
        Some(Outage::Hangs) => Err(ApiError::new(HUNG, "")),
    }
}

impl World {
    pub(super) fn check_region_is_not_lost(&self) -> Result<(), ApiError> {
        suffer(self.hazards.region_lost)
    }

    /// Stops a call that names a lost zone, or one of its volumes or instances. The tags that a write sets
    /// are only text, so they name nothing.
    pub(super) fn check_names_nothing_lost(&self, request: &Request) -> Result<(), ApiError> {
        let is_regional = matches!(request.action(), "DescribeSnapshots" | "DescribeAvailabilityZones");
        if self.hazards.zones_lost.is_empty() || is_regional {
            return Ok(());
        }
        let may_name = |parameter: &str| {
            ["VolumeId.", "InstanceId.", "Filter."].iter().any(|prefix| parameter.starts_with(prefix))
                || parameter.contains("AvailabilityZone")
        };
        let listed =
            request.params.iter().filter(|(name, _)| may_name(name)).map(|(_, value)| value.as_str());
        let failing_over = request.get("VolumeId").filter(|_| request.action() == "FailoverVolumes");
        let standby = failing_over.and_then(|id| self.volume(id).ok()?.standby_zone.as_deref());
        let named = listed.chain(request.resource_ids()).chain(standby);
        self.check_zones_are_not_lost(named.filter_map(|name| self.zone_of(name)))
    }

    pub(super) fn check_zones_are_not_lost<'a>(
        &self,
        mut zones: impl Iterator<Item = &'a str>,
    ) -> Result<(), ApiError> {
        suffer(zones.find_map(|zone| self.hazards.zones_lost.get(zone).copied()))
    }

    /// The zone of a volume or an instance, or the zone that has this name or id.
    fn zone_of(&self, name: &str) -> Option<&str> {
        let volume = self.volume(name).ok().map(|volume| &volume.zone);
        let instance = || self.instance(name).ok().map(|instance| &instance.zone);
        let zone = || self.model.zones.iter().find(|it| it.name == name || it.id == name).map(|it| &it.name);
        volume.or_else(instance).or_else(zone).map(String::as_str)
    }

    /// Whether a snapshot's data would have to come from a lost zone.
    pub fn is_cut_off(&self, snapshot_id: &str) -> bool {
        let Ok(snapshot) = self.snapshot(snapshot_id) else { return false };
        self.hazards.zones_lost.keys().any(|zone| {
            self.state.volumes.get(&snapshot.volume_id).is_some_and(|volume| volume.zone == *zone)
                || self
                    .state
                    .instances
                    .all()
                    .any(|it| it.root_volume_id == snapshot.volume_id && it.zone == *zone)
        })
    }
}
