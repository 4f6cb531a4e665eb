//! Snapshots, restores and clones.

use aws_sdk_ec2::types::{Filter, InstanceSpecification, LockMode};
use zonal_csi::sandbox::{Model, NewVolume};

use crate::rig::{A, B, Rig, code, filter, id, wait};

/// An instance, and a volume on it that holds one record.
fn volume_in_use(rig: &Rig) -> (String, String) {
    let instance = rig.instance(A);
    let volume = rig.region.add_volume(NewVolume::in_zone(A).attached_to(&instance, "/dev/sdf")).unwrap();
    assert!(rig.region.write(&instance, &volume, "before"));
    (instance, volume)
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_holds_what_was_written_before_the_call_and_restores_once_complete() {
    let rig = Rig::new(Model::aws());
    let (instance, volume) = volume_in_use(&rig);
    let take = || rig.ec2.create_snapshot().volume_id(&volume).send();
    let snapshot = take().await.unwrap().snapshot_id.unwrap();
    assert!(rig.region.write(&instance, &volume, "after"));
    assert_eq!(code(take().await), "SnapshotCreationPerVolumeRateExceeded");
    let restore = || rig.create().availability_zone(B).size(2).snapshot_id(&snapshot);
    assert_eq!(code(restore().send().await), "IncorrectState");
    wait(30).await;
    assert_eq!(rig.region.content(&id(restore()).await).unwrap(), ["before"]);
    let listed =
        rig.ec2.describe_snapshots().owner_ids("self").filters(filter("volume-id", &volume)).send().await;
    assert_eq!(listed.unwrap().snapshots()[0].state(), Some(&"completed".into()));
}

#[tokio::test(start_paused = true)]
async fn deleting_a_pending_snapshot_takes_effect_when_it_completes() {
    let rig = Rig::new(Model::aws());
    let (_, volume) = volume_in_use(&rig);
    let snapshot = rig.ec2.create_snapshot().volume_id(volume).send().await.unwrap().snapshot_id.unwrap();
    rig.ec2.delete_snapshot().snapshot_id(&snapshot).send().await.unwrap();
    for expected in ["ok", "InvalidSnapshot.NotFound"] {
        assert_eq!(code(rig.ec2.describe_snapshots().snapshot_ids(&snapshot).send().await), expected);
        wait(30).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_set_of_snapshots_covers_all_that_is_not_excluded() {
    let rig = Rig::new(Model::instant());
    let (instance, volume) = volume_in_use(&rig);
    let other = rig.region.add_volume(NewVolume::in_zone(A).attached_to(&instance, "/dev/sdg")).unwrap();
    let root = rig.region.instance(&instance).unwrap().root_volume_id;
    for (exclude_boot, expected) in [(true, vec![&volume]), (false, vec![&volume, &root])] {
        let chosen = InstanceSpecification::builder().instance_id(&instance).exclude_data_volume_ids(&other);
        let call = rig
            .ec2
            .create_snapshots()
            .instance_specification(chosen.exclude_boot_volume(exclude_boot).build());
        let set = call.send().await.unwrap();
        assert_eq!(
            set.snapshots().iter().filter_map(|it| it.volume_id.as_ref()).collect::<Vec<_>>(),
            expected
        );
        assert_eq!(set.snapshots()[0].state(), Some(&"pending".into()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_source_has_one_clone_at_a_time_and_a_replay_is_not_a_second() {
    let rig = Rig::new(Model::aws());
    let (_, volume) = volume_in_use(&rig);
    let copy = |token| rig.ec2.copy_volumes().source_volume_id(&volume).client_token(token).send();
    let clone = copy("1").await.unwrap().volumes()[0].clone();
    assert_eq!((clone.source_volume_id(), clone.volume_type()), (Some(volume.as_str()), Some(&"gp2".into())));
    assert_eq!(rig.region.content(clone.volume_id().unwrap()).unwrap(), ["before"]);
    assert_eq!(copy("1").await.unwrap().volumes()[0].volume_id, clone.volume_id);
    assert_eq!(code(copy("2").await), "CopyVolumesLimitExceeded");
    wait(120).await;
    assert_eq!(code(copy("2").await), "ok");
}

#[tokio::test(start_paused = true)]
async fn a_lock_blocks_deletion_until_it_expires() {
    let rig = Rig::new(Model::instant());
    let snapshot = rig.region.add_snapshot(&volume_in_use(&rig).1, &[]).unwrap();
    let lock = |mode| rig.ec2.lock_snapshot().snapshot_id(&snapshot).lock_mode(mode).lock_duration(1).send();
    assert_eq!(lock(LockMode::Compliance).await.unwrap().lock_state, Some("compliance".into()));
    assert_eq!(code(lock(LockMode::Governance).await), "SnapshotLocked");
    for expected in ["SnapshotLocked", "ok"] {
        assert_eq!(code(rig.ec2.delete_snapshot().snapshot_id(&snapshot).send().await), expected);
        wait(24 * 3600).await;
    }
}

#[tokio::test(start_paused = true)]
async fn fast_restore_past_the_quota_is_refused_inside_a_successful_reply() {
    let rig = Rig::new(Model::instant());
    rig.region.configure(|model| model.quotas.fast_restores = 1);
    let snapshot = rig.region.add_snapshot(&volume_in_use(&rig).1, &[]).unwrap();
    let enable = rig.ec2.enable_fast_snapshot_restores().source_snapshot_ids(&snapshot);
    let reply = enable.availability_zones(A).availability_zones(B).send().await.unwrap();
    assert_eq!(reply.successful()[0].availability_zone(), Some(A));
    let refusal = &reply.unsuccessful()[0].fast_snapshot_restore_state_errors()[0];
    assert!(refusal.error().unwrap().message().unwrap().contains("quota"));
    assert_eq!(rig.create().snapshot_id(snapshot).send().await.unwrap().fast_restored, Some(true));
}

#[tokio::test(start_paused = true)]
async fn snapshots_and_their_restores_are_found_by_any_of_several_values() {
    let rig = Rig::new(Model::instant());
    let volume = rig.volume().await;
    let labels = [("set", "1"), ("set", "2"), ("copy", "1"), ("other", "1")];
    let snapshots = labels.map(|label| rig.region.add_snapshot(&volume, &[label]).unwrap());
    let any =
        |name, values: [&str; 2]| Filter::builder().name(name).values(values[0]).values(values[1]).build();
    for (filter, expected) in [(any("tag-key", ["set", "copy"]), 3), (any("tag:set", ["1", "2"]), 2)] {
        assert_eq!(
            rig.ec2.describe_snapshots().filters(filter).send().await.unwrap().snapshots().len(),
            expected
        );
    }
    for snapshot in &snapshots {
        rig.create().snapshot_id(snapshot).send().await.unwrap();
    }
    let restores = rig.ec2.describe_volumes().filters(any("snapshot-id", [&snapshots[0], &snapshots[1]]));
    assert_eq!(restores.send().await.unwrap().volumes().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_of_a_group_makes_nothing() {
    let rig = Rig::new(Model::instant());
    let whole = InstanceSpecification::builder().instance_id(rig.instance(A)).build();
    let request = rig.ec2.create_snapshots().instance_specification(whole).dry_run(true);
    assert_eq!(code(request.send().await), "DryRunOperation");
    assert!(rig.region.snapshots().is_empty());
}
