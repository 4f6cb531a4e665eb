//! Changes a region without going through the EC2 API, to set up existing resources or to act
//! as another client.

use std::collections::BTreeSet;

use super::api::{ApiError, Performance, key_arn};
use super::disks::Content;
use super::model::Delay;
use super::region::Region;
use super::resources::{
    AttachmentState, Instance, InstanceState, Snapshot, SnapshotState, Tags, Volume, VolumeState,
};
use super::world::{HOUR, World};

#[derive(Clone, Debug)]
pub struct NewInstance {
    pub zone: String,
    pub instance_type: String,
    /// How many volumes it can attach besides its root volume. `None` means the limit of its type.
    pub slots: Option<u32>,
    pub network_interfaces: u32,
    pub outpost_arn: Option<String>,
    pub tags: Tags,
}

impl NewInstance {
    /// An `m5.large`, which has room for 26 volumes.
    pub fn in_zone(zone: &str) -> Self {
        Self {
            zone: zone.into(),
            instance_type: "m5.large".into(),
            slots: None,
            network_interfaces: 1,
            outpost_arn: None,
            tags: Tags::new(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct NewVolume {
    pub zone: String,
    pub size_gib: u32,
    pub volume_type: String,
    pub iops: Option<u32>,
    pub multi_attach: bool,
    pub kms_key: Option<String>,
    pub tags: Tags,
    /// An instance id and a device name.
    pub attached_to: Option<(String, String)>,
}

impl NewVolume {
    /// An unencrypted gp3 volume of 1 GiB.
    pub fn in_zone(zone: &str) -> Self {
        Self {
            zone: zone.into(),
            size_gib: 1,
            volume_type: "gp3".into(),
            iops: None,
            multi_attach: false,
            kms_key: None,
            tags: Tags::new(),
            attached_to: None,
        }
    }

    #[must_use]
    pub fn tag(mut self, key: &str, value: &str) -> Self {
        self.tags.insert(key.into(), value.into());
        self
    }

    #[must_use]
    pub fn attached_to(self, instance_id: &str, device: &str) -> Self {
        Self { attached_to: Some((instance_id.into(), device.into())), ..self }
    }
}

impl Region {
    /// Adds a running instance and returns its id. Even a stale read sees it.
    pub fn add_instance(&self, new: NewInstance) -> String {
        self.with(|world| {
            let id = world.new_id("i");
            let instance = Instance {
                id: id.clone(),
                node: world.both().map(|world| world.state.instances.all().count()).sum::<usize>() + 1,
                state: InstanceState::Running,
                zone: new.zone,
                instance_type: new.instance_type,
                outpost_arn: new.outpost_arn,
                slots: new.slots,
                network_interfaces: new.network_interfaces,
                root_volume_id: world.new_id("vol"),
                volume_ids: BTreeSet::new(),
                devices_at_start: Vec::new(),
                unlisted_at: None,
                tags: new.tags,
            };
            world.state.instances.insert(&id, 0, instance);
            id
        })
    }

    /// Adds a volume that was made, and perhaps attached, an hour ago, and returns its id.
    pub fn add_volume(&self, new: NewVolume) -> Result<String, ApiError> {
        self.with(|world| {
            let asked = Performance { iops: new.iops, throughput: None, multi_attach: new.multi_attach };
            let settings = asked.settle(&new.volume_type, new.size_gib)?;
            let id = world.new_id("vol");
            world.disks.create(&id, new.size_gib, Content::Zeros)?;
            let long_ago = world.now.saturating_sub(HOUR);
            let volume = Volume {
                id: id.clone(),
                state: VolumeState::Available,
                kms_key: new.kms_key.as_deref().map(|key| key_arn(world.name, key)),
                created_at: long_ago,
                tags: new.tags,
                ..Volume::draft(&new.zone, settings)
            };
            world.state.volumes.insert(&id, 0, volume);
            if let Some((instance_id, device)) = &new.attached_to {
                world.attach_now(&id, instance_id, device)?;
                world.update_attachment(&id, instance_id, |attachment| attachment.attached_at = long_ago);
                world.state.volumes.forget_past_of(&id);
                world.state.instances.forget_past_of(instance_id);
            }
            Ok(id)
        })
    }

    /// Adds a completed snapshot of the volume's present content, dated an hour ago, and returns its id.
    pub fn add_snapshot(&self, volume_id: &str, tags: &[(&str, &str)]) -> Result<String, ApiError> {
        self.with(|world| {
            let volume = world.volume(volume_id)?.clone();
            let id = world.new_id("snap");
            world.disks.create(&id, volume.settings.size_gib, Content::CopyOf(volume_id))?;
            let snapshot = Snapshot {
                state: SnapshotState::Completed,
                tags: tags.iter().map(|&(key, value)| (key.into(), value.into())).collect(),
                ..Snapshot::of(&volume, &id, world.now.saturating_sub(HOUR))
            };
            world.state.snapshots.insert(&id, 0, snapshot);
            Ok(id)
        })
    }

    /// Attaches at once, as another client might. EC2's checks apply, but faults do not.
    pub fn attach(&self, volume_id: &str, instance_id: &str, device: &str) -> Result<(), ApiError> {
        self.with(|world| world.attach_now(volume_id, instance_id, device))
    }

    /// Detaches as another client might. This is immediate, unless a shutdown, a fault or a mount on a Xen
    /// instance delays it.
    pub fn detach(&self, volume_id: &str, instance_id: &str) -> Result<(), ApiError> {
        self.with(|world| world.begin_detach(volume_id, instance_id, false, Delay::None).map(drop))
    }

    /// Takes effect at once. The state never advances by itself: a `stopping` instance stays `stopping`.
    pub fn set_instance_state(&self, id: &str, state: InstanceState) -> Result<(), ApiError> {
        self.with(|world| world.set_instance_state(id, state))
    }

    /// Edits a volume with no checks: its tags, say, or `impaired`.
    pub fn edit_volume(&self, id: &str, change: impl FnOnce(&mut Volume)) -> Result<(), ApiError> {
        self.with(|world| world.volume(id).map(drop).map(|()| world.update_volume(id, change)))
    }

    /// Edits a snapshot with no checks: its tags, say, or its owner.
    pub fn edit_snapshot(&self, id: &str, change: impl FnOnce(&mut Snapshot)) -> Result<(), ApiError> {
        self.with(|world| world.snapshot(id).map(drop).map(|()| world.update_snapshot(id, change)))
    }

    /// Edits an instance with no checks: its tags, say, or its network interfaces.
    pub fn edit_instance(&self, id: &str, change: impl FnOnce(&mut Instance)) -> Result<(), ApiError> {
        self.with(|world| world.instance(id).map(drop).map(|()| world.update_instance(id, change)))
    }

    /// Forgets every client token, as EC2 does after some hours.
    pub fn expire_tokens(&self) {
        self.with(|world| {
            world.state.tokens.clear();
            world.state.next_in_sequence();
        });
    }

    /// Ensures that no later read sees a state from before this call.
    pub fn forget_past(&self) {
        self.with(|world| {
            world.state.volumes.forget_past();
            world.state.snapshots.forget_past();
            world.state.instances.forget_past();
        });
    }

    /// Appends a record to a volume in memory, and returns whether the write succeeded. The instance must be
    /// powered on and have the disk, which it keeps until a detach is complete.
    #[must_use]
    pub fn write(&self, instance_id: &str, volume_id: &str, record: &str) -> bool {
        self.with(|world| {
            let powered = world.instance(instance_id).is_ok_and(|instance| instance.state.is_powered());
            let attachment = world.volume(volume_id).ok().and_then(|volume| volume.attachment(instance_id));
            let reachable = powered && attachment.is_some_and(|attachment| attachment.plugged);
            reachable && world.disks.records(volume_id).map(|records| records.push(record.into())).is_some()
        })
    }

    /// The records in a volume or snapshot in memory, oldest first.
    pub fn content(&self, id: &str) -> Option<Vec<String>> {
        self.with(|world| world.disks.records(id).cloned())
    }
}

impl World {
    fn attach_now(&mut self, volume_id: &str, instance_id: &str, device: &str) -> Result<(), ApiError> {
        self.check_attach(volume_id, instance_id, device)?;
        self.check_room(instance_id)?;
        let attachment = self.add_attachment(volume_id, instance_id, device, 0);
        self.plug(volume_id, &attachment)?;
        self.update_attachment(volume_id, instance_id, |it| it.state = AttachmentState::Attached);
        Ok(())
    }
}
