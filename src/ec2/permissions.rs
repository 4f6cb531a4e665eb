//! Asks EC2, by dry runs, which of the driver's calls these credentials may make.

use aws_sdk_ec2::{operation::create_volume::builders::CreateVolumeFluentBuilder, types as sdk};

use super::{
    Class, Ec2, Failure, ForeignSnapshot, NewVolume, Refusal, Selection, VolumeChange,
    actions::{self, Action, Retry},
    convert,
};
use crate::model::{InstanceId, Map, SnapshotId, Volume, VolumeId, Zone, tags};

#[derive(Clone, Debug)]
pub enum Permission {
    Allowed,
    Denied,
    /// The text says why there was no dry run, or what EC2 answered instead of yes or no.
    Untested(String),
}

/// The resources that the dry runs name. Policies test the tags of resources, so only real ones give a true
/// answer.
pub struct Subjects {
    pub zone: Option<Zone>,
    pub volume: Option<Volume>,
    pub instance: Option<InstanceId>,
    pub snapshot: Option<SnapshotId>,
    /// The tags that the controller would give a new volume and a new snapshot.
    pub volume_tags: Map,
    pub snapshot_tags: Map,
}

type Answers = Vec<(&'static str, Permission)>;

/// Every call in this file goes through this macro, so none can lack the DryRun flag.
macro_rules! dry_run {
    // This form returns a denial as an error, with advice about the resource's tags.
    ($ec2:expr, $action:ident on $resource:expr, $call:expr) => {{
        let action = Action { retry: Retry::IfThrottled, ..actions::$action };
        match Box::pin($ec2.call_on($resource, &action, || $call.dry_run(true).send())).await {
            Err(failure) if failure.class == Class::Denied => Err(failure),
            _ => Ok(()),
        }
    }};
    ($ec2:expr, $action:ident, $call:expr) => {{
        let action = Action { retry: Retry::IfThrottled, ..actions::$action };
        (action.name, permission($ec2.call(&action, || $call.dry_run(true).send()).await))
    }};
    ($ec2:expr, $action:ident, $subject:pat = $given:expr, $lacking:literal, $call:expr) => {
        match $given {
            $subject => dry_run!($ec2, $action, $call),
            _ => {
                let why = concat!("there is no ", $lacking, " to try on");
                (actions::$action.name, Permission::Untested(why.to_owned()))
            }
        }
    };
}

impl Ec2 {
    pub async fn read_permissions(&self) -> Answers {
        let sdk = self.sdk();
        vec![
            dry_run!(self, DESCRIBE_ZONES, sdk.describe_availability_zones()),
            dry_run!(self, DESCRIBE_INSTANCES, sdk.describe_instances().max_results(5)),
            dry_run!(self, DESCRIBE_INSTANCE_TYPES, sdk.describe_instance_types().max_results(5)),
            dry_run!(self, DESCRIBE_SNAPSHOTS, sdk.describe_snapshots().owner_ids("self").max_results(5)),
            dry_run!(self, DESCRIBE_VOLUMES, sdk.describe_volumes().max_results(5)),
            dry_run!(self, DESCRIBE_MODIFICATIONS, sdk.describe_volumes_modifications().max_results(5)),
            dry_run!(self, DESCRIBE_VOLUME_STATUS, sdk.describe_volume_status().max_results(5)),
        ]
    }

    /// An emulator of EC2 may ignore the flag and carry a write out, so it is first tried on a read.
    async fn honours_dry_runs(&self) -> bool {
        let read = || async {
            let (_, read) = dry_run!(self, DESCRIBE_VOLUMES, self.sdk().describe_volumes().max_results(5));
            matches!(read, Permission::Allowed).then_some(()).ok_or(())
        };
        self.shared.honours_dry_runs.get_or_try_init(read).await.is_ok()
    }

    /// Fails if IAM denies changing these tags of `source`, or, given `copying`, a snapshot of it with those tags
    /// or a volume like that copy. A dry run that gets any other answer counts as passed. Returns false if no dry
    /// run can be made.
    pub(crate) async fn check_move_permissions(
        &self,
        source: &VolumeId,
        keys: &[&str],
        copying: Option<(&Map, &NewVolume)>,
    ) -> Result<bool, Failure> {
        if !self.honours_dry_runs().await {
            return Ok(false);
        }
        let (sdk, id) = (self.sdk(), source.as_str());
        let changed = || Some(keys.iter().map(|key| dry_run_tag(key)).collect());
        dry_run!(self, CREATE_TAGS on Some(id), sdk.create_tags().resources(id).set_tags(changed()))?;
        dry_run!(self, DELETE_TAGS on Some(id), sdk.delete_tags().resources(id).set_tags(changed()))?;
        let Some((snapshot_tags, copy)) = copying else { return Ok(true) };
        let tags = || convert::tag_specification(sdk::ResourceType::Snapshot, snapshot_tags);
        dry_run!(self, CREATE_SNAPSHOT on Some(id), sdk.create_snapshot().volume_id(id).set_tag_specifications(tags()))?;
        dry_run!(self, CREATE_VOLUME on Some(id), self.creation_to_try(copy)).map(|()| true)
    }

    /// Policies can test each of these fields.
    fn creation_to_try(&self, new: &NewVolume) -> CreateVolumeFluentBuilder {
        self.sdk()
            .create_volume()
            .availability_zone(new.location.zone.as_str())
            .size(convert::int(new.shape.size_gib))
            .volume_type(new.shape.volume_type.as_str().into())
            .set_iops(new.shape.iops.map(convert::int))
            .set_throughput(new.shape.throughput.map(convert::int))
            .set_encrypted(new.encrypted.then_some(true))
            .set_kms_key_id(new.kms_key_id.clone())
            .set_tag_specifications(convert::tag_specification(sdk::ResourceType::Volume, &new.tags))
    }

    /// Fails if IAM denies making this volume from this snapshot.
    pub(crate) async fn check_restore(&self, snapshot: &SnapshotId, new: &NewVolume) -> Result<(), Failure> {
        if !self.honours_dry_runs().await {
            return Ok(());
        }
        let id = snapshot.as_str();
        dry_run!(self, CREATE_VOLUME on Some(id), self.creation_to_try(new).snapshot_id(id))
    }

    /// Fails if IAM denies a snapshot of `volume` with these tags, or given a `selection`, snapshots of that.
    pub(crate) async fn check_snapshots(
        &self,
        volume: &VolumeId,
        selection: Option<&Selection>,
        tags: &Map,
    ) -> Result<(), Failure> {
        if !self.honours_dry_runs().await {
            return Ok(());
        }
        let (sdk, id) = (self.sdk(), volume.as_str());
        let tags = || convert::tag_specification(sdk::ResourceType::Snapshot, tags);
        match selection.map(Selection::specification) {
            Some(all) => dry_run! { self, CREATE_SNAPSHOTS on None,
                sdk.create_snapshots().instance_specification(all.clone()).set_tag_specifications(tags())
            },
            None => dry_run! { self, CREATE_SNAPSHOT on Some(id),
                sdk.create_snapshot().volume_id(id).set_tag_specifications(tags())
            },
        }
    }

    /// Fails if IAM denies copying this snapshot into this handle's region.
    pub(crate) async fn check_copy(&self, source: &ForeignSnapshot<'_>, tags: &Map) -> Result<(), Failure> {
        if !self.honours_dry_runs().await {
            return Ok(());
        }
        dry_run!(self, COPY_SNAPSHOT on None, self.copy_call(source, tags))
    }

    /// Fails if IAM denies deleting this volume.
    pub(crate) async fn check_deletion(&self, id: &VolumeId) -> Result<(), Failure> {
        if !self.honours_dry_runs().await {
            return Ok(());
        }
        dry_run!(self, DELETE_VOLUME on Some(id.as_str()), self.sdk().delete_volume().volume_id(id.as_str()))
    }

    /// Fails if IAM denies this change of a volume.
    pub(crate) async fn check_modification(
        &self,
        id: &VolumeId,
        change: &VolumeChange,
    ) -> Result<(), Failure> {
        if !self.honours_dry_runs().await {
            return Ok(());
        }
        dry_run!(self, MODIFY_VOLUME on Some(id.as_str()), self.modification_call(id, change))
    }

    /// Returns `None` unless this endpoint honours dry runs.
    pub async fn write_permissions(&self, subjects: &Subjects) -> Option<Answers> {
        if !self.honours_dry_runs().await {
            return None;
        }
        let mut answers = Box::pin(self.volume_permissions(subjects)).await;
        answers.extend(Box::pin(self.snapshot_permissions(subjects)).await);
        Some(answers)
    }

    async fn volume_permissions(&self, subjects: &Subjects) -> Answers {
        let sdk = self.sdk();
        let tags = || convert::tag_specification(sdk::ResourceType::Volume, &subjects.volume_tags);
        let volume = subjects.volume.as_ref().map(|volume| volume.id.as_str());
        let size = subjects.volume.as_ref().map(|volume| convert::int(volume.shape.size_gib));
        let pair = volume.zip(subjects.instance.as_ref().map(InstanceId::as_str));
        let create = || sdk.create_volume().size(1).volume_type(sdk::VolumeType::Gp3);
        vec![
            dry_run! { self, CREATE_VOLUME, Some(zone) = &subjects.zone, "zone",
                create().availability_zone(zone.as_str()).set_tag_specifications(tags())
            },
            dry_run! { self, ATTACH_VOLUME, Some((id, instance)) = pair, "volume and instance",
                sdk.attach_volume().volume_id(id).instance_id(instance).device("/dev/xvddx")
            },
            dry_run! { self, DETACH_VOLUME, Some((id, instance)) = pair, "volume and instance",
                sdk.detach_volume().volume_id(id).instance_id(instance)
            },
            dry_run!(self, DELETE_VOLUME, Some(id) = volume, "volume", sdk.delete_volume().volume_id(id)),
            dry_run! { self, MODIFY_VOLUME, Some(id) = volume, "volume",
                sdk.modify_volume().volume_id(id).set_size(size)
            },
            dry_run! { self, COPY_VOLUMES, Some(id) = volume, "volume",
                sdk.copy_volumes().source_volume_id(id).set_tag_specifications(tags())
            },
            dry_run!(
                self,
                CREATE_TAGS,
                Some(id) = volume,
                "volume",
                sdk.create_tags().resources(id).tags(dry_run_tag(tags::MOVING))
            ),
            dry_run!(
                self,
                DELETE_TAGS,
                Some(id) = volume,
                "volume",
                sdk.delete_tags().resources(id).tags(dry_run_tag(tags::MOVING))
            ),
        ]
    }

    async fn snapshot_permissions(&self, subjects: &Subjects) -> Answers {
        let sdk = self.sdk();
        let tags = || convert::tag_specification(sdk::ResourceType::Snapshot, &subjects.snapshot_tags);
        vec![
            dry_run! { self, CREATE_SNAPSHOT, Some(volume) = &subjects.volume, "volume",
                sdk.create_snapshot().volume_id(volume.id.as_str()).set_tag_specifications(tags())
            },
            dry_run! { self, DELETE_SNAPSHOT, Some(id) = &subjects.snapshot, "snapshot",
                sdk.delete_snapshot().snapshot_id(id.as_str())
            },
        ]
    }
}

fn dry_run_tag(key: &str) -> sdk::Tag {
    sdk::Tag::builder().key(key).value("dry-run").build()
}

fn permission<T>(outcome: Result<T, Failure>) -> Permission {
    match outcome {
        Err(failure) if failure.refusal() == Some(Refusal::DryRunPassed) => Permission::Allowed,
        Err(failure) if failure.class == Class::Denied => Permission::Denied,
        Err(failure) => Permission::Untested(format!("EC2 answered {}", failure.code)),
        Ok(_) => Permission::Untested("the endpoint ignores dry runs".to_owned()),
    }
}
