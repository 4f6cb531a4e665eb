//! Group snapshots.

use std::time::Duration;

use crate::rig::*;

#[test]
fn volumes_on_one_instance_get_one_call_that_covers_exactly_them() {
    let cloud = Cloud::new();
    let (driver, node) = (cloud.controller(), cloud.node(A));
    let [first, second, third, bystander] = [(); 4].map(|()| cloud.old_volume_on(&node));
    let wanted = sorted([first.as_str(), &second, &third]);
    let group = driver.group("g", &wanted).unwrap();
    assert_eq!(sorted(cloud.snapshots().into_iter().map(|snapshot| snapshot.volume_id)), wanted);
    assert_eq!(sorted(members(&group)), sorted(cloud.snapshots().into_iter().map(|snapshot| snapshot.id)));
    assert!(
        group.ready_to_use
            && group.snapshots.iter().all(|it| it.group_snapshot_id == group.group_snapshot_id)
    );

    cloud.detach(&first, &node).unwrap();
    for driver in [&driver, &cloud.controller()] {
        assert_eq!(driver.group("g", &[&third, &second, &first]).unwrap(), group);
        assert_eq!(driver.get_group(&group).unwrap(), group);
        assert_fails(driver.group("g", &[&second, &bystander]), Code::AlreadyExists, &[]);
    }
    assert_eq!(
        (cloud.count("CreateSnapshot*"), cloud.count("DeleteSnapshot"), cloud.snapshots().len()),
        (1, 0, 3)
    );

    for _ in 0..2 {
        driver.delete_group(&group).unwrap();
    }
    assert!(cloud.snapshots().is_empty());
    assert_fails(driver.get_group(&group), Code::NotFound, &[&group.group_snapshot_id]);
}

#[test]
fn volumes_that_are_spread_over_instances_or_detached_are_refused() {
    let cloud = Cloud::new();
    let (driver, one, other) = (cloud.controller(), cloud.node(A), cloud.node(A));
    let (here, there, loose) = (cloud.old_volume_on(&one), cloud.old_volume_on(&other), cloud.old_volume(A));
    assert_fails(driver.group("g", &[&here, &there]), Code::FailedPrecondition, &[&one, &other]);
    assert_fails(driver.group("g", &[&here, &loose]), Code::FailedPrecondition, &[&loose, "detached"]);
    assert_fails(driver.group("g", &[&here, NO_VOLUME]), Code::NotFound, &[NO_VOLUME]);
    assert_fails(driver.group("g", &[]), Code::InvalidArgument, &["source_volume_ids"]);
    assert_eq!(cloud.count("CreateSnapshot*"), 0);
}

#[test]
fn a_lost_reply_makes_no_second_set() {
    let cloud = Cloud::with(|model| model.read_lag = Duration::from_millis(140));
    let (driver, node) = (cloud.controller(), cloud.node(A));
    let [first, second] = [(); 2].map(|()| cloud.old_volume_on(&node));
    cloud.inject(Fault::lost_reply("CreateSnapshots").times(1));
    assert_eq!(retrying(|| driver.group("g", &[&first, &second])).unwrap().snapshots.len(), 2);
    assert_eq!((cloud.snapshots().len(), cloud.count("CreateSnapshots")), (2, 1));
}

#[test]
fn a_volume_that_a_stale_read_did_not_exclude_keeps_no_snapshot() {
    let cloud = Cloud::new();
    let (driver, node) = (cloud.controller(), cloud.node(A));
    let (wanted, newcomer) = (cloud.old_volume_on(&node), cloud.old_volume(A));
    cloud.attach(&newcomer, &node, "/dev/sdz").unwrap();
    cloud.inject(Fault::stale("DescribeInstances", LONG_AGO));
    assert_eq!(driver.group("g", &[&wanted]).unwrap().snapshots.len(), 1);
    assert_eq!(sorted(cloud.snapshots().into_iter().map(|snapshot| snapshot.volume_id)), [wanted]);
}

#[test]
fn a_delete_checks_its_member_list_and_resumes_after_a_failure() {
    let cloud = Cloud::with(|model| model.timing.snapshot = lasting(3_600_000));
    let (driver, node) = (cloud.controller(), cloud.node(A));
    let [first, second] = [(); 2].map(|()| cloud.old_volume_on(&node));
    let group = driver.group("g", &[&first, &second]).unwrap();
    assert!(!group.ready_to_use);
    let partial = pb::VolumeGroupSnapshot { snapshots: group.snapshots[..1].to_vec(), ..group.clone() };
    assert_fails(driver.delete_group(&partial), Code::InvalidArgument, &["snapshot_ids"]);
    assert_eq!(cloud.snapshots().len(), 2);

    cloud.inject(Fault::error("DeleteSnapshot", "InternalError").on(&members(&group)[1]));
    assert_fails(driver.delete_group(&group), Code::Unavailable, &["InternalError"]);
    cloud.clear_faults();
    cloud.controller().delete_group(&group).unwrap();
    assert!(cloud.snapshots().is_empty());
}

#[test]
fn a_neighbour_that_has_just_been_detached_does_not_fail_the_group() {
    let cloud = Cloud::new();
    let (driver, node) = (cloud.controller(), cloud.node(A));
    let [wanted, neighbour] = ["/dev/xvdba", "/dev/xvdbb"]
        .map(|device| cloud.add_volume(NewVolume::in_zone(A).attached_to(&node, device)).unwrap());
    cloud.detach(&neighbour, &node).unwrap();
    cloud.inject(Fault::stale("DescribeInstances", LONG_AGO));
    driver.group("g", &[&wanted]).unwrap();
    assert_eq!(Vec::from_iter(cloud.snapshots().into_iter().map(|snapshot| snapshot.volume_id)), [wanted]);
    assert_eq!(cloud.calls().count_outcome("CreateSnapshots", "InvalidParameterValue"), 1);
}
