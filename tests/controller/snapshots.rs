//! Making, finding and deleting snapshots.

use std::time::Duration;

use pb::controller_client::ControllerClient;

use crate::rig::*;

const SNAPSHOT_TAG: &str = "CSIVolumeSnapshotName";
const NO_SNAPSHOT: &str = "snap-0123456789abcdef0";
const HOUR: u64 = 3_600_000;

fn get(driver: &Client, id: &str) -> Reply<pb::Snapshot> {
    let request = pb::GetSnapshotRequest { snapshot_id: id.into(), ..Default::default() };
    driver.call(ControllerClient::get_snapshot, request).map(|reply| reply.snapshot.unwrap())
}

#[test]
fn a_snapshot_is_made_once_is_ready_only_when_complete_and_is_deleted() {
    let cloud = Cloud::with(|model| model.timing.snapshot = lasting(HOUR));
    let (driver, source) = (cloud.controller(), cloud.old_volume(A));
    let pending = driver.snapshot("s", &source, &[]).unwrap();
    let id = &pending.snapshot_id;
    assert_eq!((&pending.source_volume_id, pending.size_bytes, pending.ready_to_use), (&source, GIB, false));
    assert_eq!(
        pending.creation_time.unwrap().seconds.cast_unsigned(),
        cloud.snapshot(id).unwrap().started_at / 1000
    );
    assert_eq!(get(&driver, id).unwrap(), pending);

    cloud.edit_snapshot(id, |it| it.state = zonal_csi::sandbox::SnapshotState::Completed).unwrap();
    let ready = pb::Snapshot { ready_to_use: true, ..pending.clone() };
    assert_eq!(driver.snapshot("s", &source, &[]).unwrap(), ready);
    assert_eq!(cloud.controller().snapshot("s", &source, &[]).unwrap(), ready);
    assert_eq!(cloud.count("CreateSnapshot"), 1);

    for gone in [id, id, NO_SNAPSHOT, "not-a-snapshot"] {
        driver.delete_snapshot(gone).unwrap();
        assert_fails(get(&driver, gone), Code::NotFound, &[gone]);
    }
    assert!(cloud.snapshots().is_empty());
    assert_ne!(&driver.snapshot("s", &source, &[]).unwrap().snapshot_id, id);
}

#[test]
fn an_unknown_outcome_makes_no_twin_under_lagging_reads_even_across_a_restart() {
    let faults = [Fault::lost_reply("CreateSnapshot"), Fault::error_after("CreateSnapshot", "InternalError")];
    in_parallel(faults.into_iter().zip([false, true]), |(fault, restarts)| {
        let cloud = Cloud::new();
        let start = || cloud.controller_with(&["--max-read-lag=600ms"]);
        let (first, source) = (start(), cloud.old_volume(A));
        cloud.inject(Fault::stale("DescribeSnapshots", Duration::from_millis(590)));
        cloud.inject(fault.times(1));
        assert_fails(first.snapshot("s", &source, &[]), Code::Unavailable, &["CreateSnapshot"]);
        let driver = if restarts { start() } else { first };
        let id = retrying(|| driver.snapshot("s", &source, &[])).unwrap().snapshot_id;
        assert_eq!((&cloud.snapshots()[0].id, cloud.count("CreateSnapshot")), (&id, 1));
    });
}

#[test]
fn two_controllers_at_once_leave_one_snapshot() {
    let cloud = Cloud::new();
    let (drivers, source) = ([cloud.controller(), cloud.controller()], cloud.old_volume(A));
    cloud.inject(Fault::delay("CreateSnapshot", Duration::from_millis(300)).times(1));
    cloud.inject(Fault::delay("CreateSnapshot", Duration::from_millis(500)).times(1));
    let ids =
        in_parallel(&drivers, |driver| retrying(|| driver.snapshot("s", &source, &[])).unwrap().snapshot_id);
    let [only] = cloud.snapshots().try_into().unwrap();
    assert_eq!(ids, [only.id.as_str(); 2]);
}

#[test]
fn a_name_that_is_taken_is_reported_and_nothing_is_deleted() {
    let cloud = Cloud::new();
    let (driver, source, other) = (cloud.controller(), cloud.old_volume(A), cloud.old_volume(A));
    let first = cloud.add_snapshot(&source, &[(SNAPSHOT_TAG, "s")]).unwrap();
    assert_fails(driver.snapshot("s", &other, &[]), Code::AlreadyExists, &[&first, &source]);
    let twin = cloud.add_snapshot(&source, &[(SNAPSHOT_TAG, "s")]).unwrap();
    assert_fails(driver.snapshot("s", &source, &[]), Code::FailedPrecondition, &[&first, &twin]);
    assert_eq!(cloud.snapshots().len(), 2);

    let starred = driver.snapshot("*", &source, &[]).unwrap().snapshot_id;
    assert_eq!(cloud.snapshot(&starred).unwrap().tags[SNAPSHOT_TAG], "*");
}

#[test]
fn two_clusters_each_have_their_own_snapshot_of_a_name() {
    let cloud = Cloud::new();
    let source = cloud.old_volume(A);
    for flag in ["--cluster-id=blue", "--cluster-id=green", "--cluster-id=blue"] {
        cloud.controller_with(&[flag]).snapshot("s", &source, &[]).unwrap();
    }
    assert_eq!(cloud.snapshots().len(), 2);
}

#[test]
fn what_ec2_refuses_or_fails_is_reported_with_its_reason() {
    let cloud = Cloud::with(|model| {
        model.rules.snapshot_interval = Duration::from_secs(3600);
        model.quotas.snapshots = Some(1);
    });
    let (driver, source, other) = (cloud.controller(), cloud.old_volume(A), cloud.old_volume(A));
    assert_fails(driver.snapshot("a", NO_VOLUME, &[]), Code::NotFound, &[NO_VOLUME]);
    cloud.inject(Fault::ends_in_failure("CreateSnapshot"));
    assert_fails(driver.snapshot("b", &source, &[]), Code::Internal, &["snap-", "failed"]);
    assert_fails(driver.snapshot("c", &source, &[]), Code::ResourceExhausted, &["PerVolumeRateExceeded"]);
    assert_fails(driver.snapshot("d", &other, &[]), Code::ResourceExhausted, &["SnapshotLimitExceeded"]);

    let id = &cloud.snapshots()[0].id;
    cloud.inject(Fault::error("DeleteSnapshot", "InvalidSnapshot.InUse"));
    assert_fails(driver.delete_snapshot(id), Code::FailedPrecondition, &[id, "InvalidSnapshot.InUse"]);
}

#[test]
fn fast_restore_is_enabled_in_the_zones_named_which_must_be_the_regions() {
    let cloud = Cloud::new();
    let (driver, source) = (cloud.controller(), cloud.old_volume(A));
    let key = "fastSnapshotRestoreAvailabilityZones";
    let reply = driver.snapshot("s", &source, &[(key, "us-east-1a,eu-west-1a")]);
    assert_fails(reply, Code::InvalidArgument, &["eu-west-1a", B]);
    assert!(cloud.snapshots().is_empty());

    let id = driver
        .snapshot("s", &source, &[(&key.to_lowercase(), "us-east-1b, US-EAST-1C,")])
        .unwrap()
        .snapshot_id;
    assert_eq!(sorted(cloud.snapshot(&id).unwrap().fast_restore_zones), [B, C]);
    assert!(cloud.volume(&driver.made(volume("v").zones(&[C]).restoring(&id))).unwrap().fast_restored);
}

#[test]
fn a_refused_fast_restore_names_the_quota_keeps_one_snapshot_and_paces_its_retries() {
    let cloud = Cloud::with(|model| model.quotas.fast_restores = 0);
    let (driver, source) = (cloud.controller(), cloud.old_volume(A));
    let class = [("fastSnapshotRestoreAvailabilityZones", A)];
    assert_fails(driver.snapshot("s", &source, &class), Code::ResourceExhausted, &["quota"]);
    cloud.configure(|model| model.quotas.fast_restores = 1);
    let id = driver.snapshot("s", &source, &class).unwrap().snapshot_id;
    assert_eq!(sorted(cloud.snapshot(&id).unwrap().fast_restore_zones), [A]);
    assert_eq!(cloud.count("CreateSnapshot"), 1);

    let asks = cloud.sent("EnableFastSnapshotRestores");
    assert!(asks.len() == 2 && asks[1].at - asks[0].at >= 1_000, "{asks:?}");
}

#[test]
fn a_lock_is_set_as_the_class_says_and_blocks_the_delete() {
    let cloud = Cloud::new();
    let (driver, source) = (cloud.controller(), cloud.old_volume(A));
    let locked = |name, class: Pairs| {
        let id = driver.snapshot(name, &source, class).unwrap().snapshot_id;
        assert_fails(driver.delete_snapshot(&id), Code::FailedPrecondition, &[&id, "locked"]);
        let snapshot = cloud.snapshot(&id).unwrap();
        (snapshot.lock.unwrap(), snapshot.started_at)
    };
    let (lock, made) = locked("days", &[("lockMode", " Governance "), ("lockDuration", "7")]);
    assert_eq!((lock.mode.as_str(), (lock.expires_at - made) / HOUR), ("governance", 7 * 24));

    let class = [
        ("lockmode", "compliance"),
        ("lockExpirationDate", "2100-01-01T01:00:00+01:00"),
        ("lockCoolOffPeriod", "3"),
    ];
    let (lock, made) = locked("date", &class);
    assert_eq!((lock.mode.as_str(), lock.expires_at), ("compliance", 4_102_444_800_000));
    assert_eq!((lock.cool_off_ends_at.unwrap() - made) / HOUR, 3);
}

#[test]
fn a_lock_that_ec2_refuses_is_an_error_that_names_the_snapshot() {
    let cloud = Cloud::new();
    let (driver, source) = (cloud.controller(), cloud.old_volume(A));
    cloud.inject(Fault::error("LockSnapshot", "UnauthorizedOperation"));
    let reply = driver.snapshot("s", &source, &[("lockMode", "governance"), ("lockDuration", "1")]);
    assert_fails(reply, Code::Unavailable, &[&cloud.snapshots()[0].id, "ec2:LockSnapshot"]);
}

#[test]
fn a_bad_class_is_refused_before_any_snapshot_is_made() {
    let cloud = Cloud::new();
    let (driver, source) = (cloud.controller(), cloud.old_volume(A));
    let classes: [(Pairs, &str); 8] = [
        (&[("lockMod", "governance")], "lockMode"),
        (&[("lockDuration", "1")], "lockMode"),
        (&[("lockMode", "forever"), ("lockDuration", "1")], "forever"),
        (&[("lockMode", "governance")], "lockDuration"),
        (&[("lockMode", "governance"), ("lockDuration", "7d")], "7d"),
        (&[("lockMode", "governance"), ("lockExpirationDate", "01/02/2100")], "01/02/2100"),
        (&[("lockMode", "governance"), ("lockDuration", "1"), ("lockCoolOffPeriod", "1")], "compliance"),
        (&[("outpostArn", "op-1234")], "ARN"),
    ];
    for (class, named) in classes {
        assert_fails(driver.snapshot("s", &source, class), Code::InvalidArgument, &[named]);
    }
    assert_eq!(cloud.count("CreateSnapshot"), 0);
}
