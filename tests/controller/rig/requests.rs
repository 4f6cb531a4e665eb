use super::{
    A, GIB, Mode, Pairs, ZONE_KEY, map,
    pb::{
        self,
        volume_capability::{AccessMode, AccessType},
        volume_content_source as source,
    },
};

pub fn mount(mode: Mode) -> pb::VolumeCapability {
    capability(AccessType::Mount(Default::default()), mode)
}

pub fn block(mode: Mode) -> pb::VolumeCapability {
    capability(AccessType::Block(Default::default()), mode)
}

pub fn capability(access: AccessType, mode: Mode) -> pb::VolumeCapability {
    pb::VolumeCapability { access_type: Some(access), access_mode: Some(AccessMode { mode: mode.into() }) }
}

pub fn publication(
    volume: &str,
    node: &str,
    capability: pb::VolumeCapability,
) -> pb::ControllerPublishVolumeRequest {
    pb::ControllerPublishVolumeRequest {
        volume_id: volume.into(),
        node_id: node.into(),
        volume_capability: Some(capability),
        ..Default::default()
    }
}

/// The zones that a reply says its volume can be reached from.
pub fn zones_of(volume: &pb::Volume) -> Vec<&str> {
    volume.accessible_topology.iter().map(|topology| topology.segments[ZONE_KEY].as_str()).collect()
}

pub fn members(group: &pb::VolumeGroupSnapshot) -> Vec<String> {
    group.snapshots.iter().map(|snapshot| snapshot.snapshot_id.clone()).collect()
}

/// A request for a filesystem of 1 GiB in the first zone.
pub fn volume(name: &str) -> pb::CreateVolumeRequest {
    let request = pb::CreateVolumeRequest { name: name.into(), ..Default::default() };
    request.used_as(mount(Mode::SingleNodeWriter)).gib(1).zones(&[A])
}

pub trait VolumeRequest: Sized {
    fn edit(self, change: impl FnOnce(&mut pb::CreateVolumeRequest)) -> Self;

    fn bytes(self, required_bytes: i64, limit_bytes: i64) -> Self {
        self.edit(|it| it.capacity_range = Some(pb::CapacityRange { required_bytes, limit_bytes }))
    }

    fn gib(self, gib: i64) -> Self {
        self.bytes(gib * GIB, 0)
    }

    fn with(self, parameters: Pairs) -> Self {
        self.edit(|it| it.parameters.extend(map(parameters)))
    }

    fn used_as(self, capability: pb::VolumeCapability) -> Self {
        self.edit(|it| it.volume_capabilities = vec![capability])
    }

    /// Sets the requisite entries, and no preferred ones.
    fn segments(self, entries: &[Pairs]) -> Self {
        let requisite = entries.iter().map(|entry| pb::Topology { segments: map(entry) }).collect();
        let requirement = pb::TopologyRequirement { requisite, preferred: Vec::new() };
        self.edit(|it| it.accessibility_requirements = Some(requirement))
    }

    fn zones(self, zones: &[&str]) -> Self {
        let requirement = pb::TopologyRequirement { requisite: entries(zones), preferred: Vec::new() };
        self.edit(|it| it.accessibility_requirements = Some(requirement))
    }

    fn preferring(self, zones: &[&str]) -> Self {
        self.edit(|it| it.accessibility_requirements.get_or_insert_default().preferred = entries(zones))
    }

    fn restoring(self, snapshot: &str) -> Self {
        let source = source::Type::Snapshot(source::SnapshotSource { snapshot_id: snapshot.into() });
        self.edit(|it| it.volume_content_source = Some(pb::VolumeContentSource { r#type: Some(source) }))
    }

    fn cloning(self, volume: &str) -> Self {
        let source = source::Type::Volume(source::VolumeSource { volume_id: volume.into() });
        self.edit(|it| it.volume_content_source = Some(pb::VolumeContentSource { r#type: Some(source) }))
    }
}

impl VolumeRequest for pb::CreateVolumeRequest {
    fn edit(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }
}

fn entries(zones: &[&str]) -> Vec<pb::Topology> {
    zones.iter().map(|zone| pb::Topology { segments: map(&[(ZONE_KEY, zone)]) }).collect()
}
