//! The second region, and copies of snapshots into it.

use std::time::Duration;

use aws_sdk_ec2::operation::copy_snapshot::builders::CopySnapshotFluentBuilder;
use aws_sdk_ec2::types::ResourceType;
use zonal_csi::sandbox::{Delay, Fault, Model, NewVolume, Outage, Policy, Region, SnapshotState};

use crate::rig::{A, Rig, WEST_A, code, id, tags, wait};

/// Returns both regions. A snapshot or a copy takes ten seconds.
fn regions() -> (Rig, Rig) {
    let mut model = Model::instant();
    model.timing.snapshot = Delay::Fixed(Duration::from_secs(10));
    let east = Rig::new(model);
    let west = Rig::in_process(east.region.add_second_region());
    (east, west)
}

fn volume(rig: &Rig, key: Option<&str>) -> String {
    rig.region.add_volume(NewVolume { kms_key: key.map(Into::into), ..NewVolume::in_zone(A) }).unwrap()
}

fn snapshot(rig: &Rig, volume: &str) -> String {
    rig.region.add_snapshot(volume, &[("from", "east")]).unwrap()
}

fn copy(west: &Rig, source: &str) -> CopySnapshotFluentBuilder {
    west.ec2.copy_snapshot().source_region("us-east-1").source_snapshot_id(source)
}

async fn start(request: CopySnapshotFluentBuilder) -> String {
    request.send().await.unwrap().snapshot_id.unwrap()
}

fn state(rig: &Rig, id: &str) -> &'static str {
    rig.region.snapshot(id).unwrap().state.as_str()
}

#[tokio::test(start_paused = true)]
async fn a_request_goes_to_the_region_that_it_is_signed_for() {
    let lone = Rig::new(Model::instant());
    let zone_for = async |rig: &Rig, name| {
        let reply = rig.signing_for(name).describe_availability_zones().send().await.unwrap();
        reply.availability_zones()[0].zone_name().unwrap().to_owned()
    };
    assert_eq!(zone_for(&lone, "us-west-2").await, A);
    let (east, west) = regions();
    for rig in [&east, &west] {
        for (name, zone) in [("us-east-1", A), ("us-west-2", WEST_A), ("eu-north-1", A)] {
            assert_eq!(zone_for(rig, name).await, zone);
        }
    }
    let (here, there) = (east.volume().await, id(west.create().availability_zone(WEST_A)).await);
    assert_eq!(code(west.create().send().await), "InvalidZone.NotFound");
    assert_eq!(code(west.ec2.delete_volume().volume_id(&here).send().await), "InvalidVolume.NotFound");
    assert!(east.region.volume(&there).is_none());
    west.region.inject(Fault::error("*", "InternalError"));
    assert_eq!(east.states(&here).await, "available");
    assert_eq!(code(west.ec2.describe_volumes().send().await), "InternalError");
    assert_eq!([&east, &west].map(|rig| rig.region.calls().count("DeleteVolume")), [0, 1]);
    assert_eq!(east.region.add_second_region().volumes().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn ids_follow_from_the_seed_and_differ_between_the_regions() {
    let ids = |region: &Region| region.add_volume(NewVolume::in_zone(A)).unwrap();
    let [first, again] = [regions(), regions()].map(|(east, west)| [ids(&east.region), ids(&west.region)]);
    assert_eq!(first, again);
    assert_ne!(first[0], first[1]);
    assert_eq!(first[0], ids(&Rig::new(Model::instant()).region));
}

#[tokio::test(start_paused = true)]
async fn a_copy_has_the_data_but_its_own_time_tags_and_key() {
    let (east, west) = regions();
    let (instance, volume) = (east.instance(A), volume(&east, Some("east-key")));
    east.region.attach(&volume, &instance, "/dev/sdf").unwrap();
    assert!(east.region.write(&instance, &volume, "row"));
    let source = snapshot(&east, &volume);
    let request = copy(&west, &source).tag_specifications(tags(ResourceType::Snapshot, &[("set", "1")]));
    let (made, twin) = (start(request.clone()).await, start(request).await);
    assert_ne!(made, twin);
    let seen = west.region.snapshot(&made).unwrap();
    assert_eq!((seen.state, &*seen.volume_id), (SnapshotState::Pending, "vol-ffffffff"));
    assert_eq!((seen.started_at, seen.tags), (west.region.now(), [("set".into(), "1".into())].into()));
    let default = id(west.create().availability_zone(WEST_A).encrypted(true)).await;
    assert_eq!(seen.kms_key, west.region.volume(&default).unwrap().kms_key);
    assert!(seen.kms_key.unwrap().starts_with("arn:aws:kms:us-west-2:"));
    wait(11).await;
    east.region.lose_region(Outage::Fails);
    let restored = id(west.create().availability_zone(WEST_A).snapshot_id(made)).await;
    assert_eq!(west.region.content(&restored).unwrap(), ["row"]);
}

#[tokio::test(start_paused = true)]
async fn a_copy_is_refused_without_a_completed_source_or_room() {
    let (east, west) = regions();
    let volume = volume(&east, None);
    let source = east.ec2.create_snapshot().volume_id(&volume).send().await.unwrap().snapshot_id.unwrap();
    assert_eq!(code(copy(&west, &source).send().await), "IncorrectState");
    wait(11).await;
    for (request, expected) in [
        (copy(&west, "snap-0123"), "InvalidSnapshot.NotFound"),
        (copy(&west, &source).source_region("us-west-2"), "InvalidSnapshot.NotFound"),
        (copy(&west, &source).source_region("nowhere"), "InvalidParameterValue"),
        (copy(&west, &source).kms_key_id("key"), "InvalidParameterDependency"),
        (copy(&west, &source).dry_run(true), "DryRunOperation"),
    ] {
        assert_eq!(code(request.send().await), expected);
    }
    for _ in 0..20 {
        start(copy(&west, &source)).await;
    }
    assert_eq!(code(copy(&west, &source).send().await), "ResourceLimitExceeded");
    assert_eq!(code(copy(&east, &source).send().await), "ok");
    wait(11).await;
    west.region.configure(|model| model.quotas.snapshots = Some(20));
    assert_eq!(code(copy(&west, &source).send().await), "SnapshotLimitExceeded");
    west.region.configure(|model| model.quotas.snapshots = None);
    assert_eq!(code(copy(&west, &source).send().await), "ok");
}

#[tokio::test(start_paused = true)]
async fn copies_of_a_volume_take_turns_and_are_incremental_after_one_under_the_same_key() {
    let (east, west) = regions();
    let (volume, other) = (volume(&east, None), volume(&east, None));
    let next = |volume, key| copy(&west, &snapshot(&east, volume)).encrypted(true).kms_key_id(key);
    let ids =
        [start(next(&volume, "k")).await, start(next(&volume, "k")).await, start(next(&other, "k")).await];
    wait(11).await;
    assert_eq!(ids.each_ref().map(|id| state(&west, id)), ["completed", "pending", "completed"]);
    wait(10).await;
    assert_eq!(state(&west, &ids[1]), "completed");
    start(next(&volume, "another")).await;
    west.ec2.delete_snapshot().snapshot_id(&ids[2]).send().await.unwrap();
    start(next(&other, "k")).await;
    let incremental: Vec<_> = west.region.snapshot_copies().iter().map(|copy| copy.incremental).collect();
    assert_eq!(incremental, [false, true, false, false, false]);
}

#[tokio::test(start_paused = true)]
async fn a_copy_fails_later_without_its_key_its_source_or_the_source_region() {
    let (east, west) = regions();
    let source = || snapshot(&east, &volume(&east, None));
    let under = |key| copy(&west, &source()).encrypted(true).kms_key_id(key);
    west.region.inject(Fault::broken_key("alias/broken"));
    let (deleted, deleted_later) = (source(), source());
    let ids = [
        start(under("alias/broken")).await,
        start(under("arn:aws:kms:us-east-1:123456789012:key/east")).await,
        start(copy(&west, &deleted)).await,
        start(copy(&west, &deleted_later)).await,
    ];
    east.ec2.delete_snapshot().snapshot_id(deleted).send().await.unwrap();
    assert_eq!(ids.each_ref().map(|id| state(&west, id)), ["pending"; 4]);
    wait(11).await;
    east.ec2.delete_snapshot().snapshot_id(deleted_later).send().await.unwrap();
    assert_eq!(ids.each_ref().map(|id| state(&west, id)), ["error", "error", "error", "completed"]);

    let under_way = start(copy(&west, &source())).await;
    east.region.lose_region(Outage::Hangs);
    assert_eq!(code(copy(&west, &source()).send().await), "Unavailable");
    wait(11).await;
    east.region.end_outages();
    assert_eq!(state(&west, &under_way), "error");
}

#[tokio::test(start_paused = true)]
async fn iam_checks_the_source_the_copy_and_its_tags() {
    const DENIED: &str = "UnauthorizedOperation";
    let allow = |action: &str, key: &str, value: &str| {
        serde_json::json!({ "Effect": "Allow", "Action": action, "Resource": "arn:aws:ec2:*::snapshot/*",
            "Condition": { "StringEquals": { key: value } } })
    };
    let statements = [
        allow("ec2:CopySnapshot", "aws:ResourceTag/from", "east"),
        allow("ec2:CopySnapshot", "aws:RequestTag/ebs.csi.aws.com/cluster", "true"),
        allow("ec2:CreateTags", "ec2:CreateAction", "CopySnapshot"),
    ];
    let without = |left_out| {
        let kept: Vec<_> =
            (0..3).filter(|index| *index != left_out).map(|index| &statements[index]).collect();
        Policy::from_json(&serde_json::json!({ "Statement": kept }).to_string())
    };
    let (east, west) = regions();
    let ours = [("ebs.csi.aws.com/cluster", "true"), ("from", "east")];
    let source = east.region.add_snapshot(&volume(&east, None), &ours).unwrap();
    let request = copy(&west, &source).tag_specifications(tags(ResourceType::Snapshot, &ours)).dry_run(true);
    for (policy, expected) in [
        (without(0), DENIED),
        (without(1), DENIED),
        (without(2), DENIED),
        (without(3), "DryRunOperation"),
        (Policy::managed_v1(), DENIED),
        (Policy::managed_v2(), DENIED),
    ] {
        west.region.configure(|model| model.policy = Some(policy.unwrap()));
        assert_eq!(code(request.clone().send().await), expected);
    }
}
