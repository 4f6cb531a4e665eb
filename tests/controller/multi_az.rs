//! Volumes with a standby in a second zone.

use crate::rig::*;

fn multi_az(name: &str, zones: &[&str]) -> pb::CreateVolumeRequest {
    volume(name).zones(zones).with(&[("multiAZ", "true")])
}

/// The active zone and the standby zone.
fn zones(cloud: &Cloud, id: &str) -> [String; 2] {
    cloud.volume(id).map(|volume| [volume.zone, volume.standby_zone.unwrap()]).unwrap()
}

#[test]
fn it_is_made_across_two_allowed_zones_and_reports_both() {
    let cloud = Cloud::new();
    let (driver, restarted) = (cloud.controller(), cloud.controller());
    for (request, expected) in [
        (multi_az("preferred", &[A, B, C]).preferring(&[C, B]), [C, B]),
        (multi_az("named", &[A, B, C]).with(&[("standbyZone", " US-EAST-1C ")]), [A, C]),
        (multi_az("one allowed", &[B]).with(&[("standbyZone", A)]), [B, A]),
    ] {
        let reply = driver.create(request.clone()).unwrap();
        assert_eq!(zones_of(&reply), expected);
        assert_eq!(zones(&cloud, &reply.volume_id), expected);
        assert_eq!(restarted.create(request).unwrap(), reply);
    }
}

#[test]
fn without_a_second_zone_it_is_refused() {
    let cloud = Cloud::new();
    let driver = cloud.controller();
    for request in [
        multi_az("v", &[A]),
        multi_az("v", &[A]).with(&[("standbyZone", A)]),
        multi_az("v", &[A, B]).with(&[("standbyZone", C)]),
        volume("v").with(&[("standbyZone", B)]),
    ] {
        assert_fails(driver.create(request), Code::InvalidArgument, &["standbyZone"]);
    }
    assert_eq!(cloud.count("CreateVolume"), 0);
}

#[test]
fn a_publish_in_the_standby_zone_fails_over_once_no_other_node_holds_it() {
    let cloud = Cloud::with(|model| model.timing.failover = lasting(200));
    let (driver, [in_a, in_b, in_c]) = (cloud.controller(), [A, B, C].map(|zone| cloud.node(zone)));
    let id = driver.made(multi_az("v", &[A, B]));
    assert_fails(driver.publish(&id, &in_c), Code::FailedPrecondition, &[A, C]);
    driver.publish(&id, &in_a).unwrap();
    assert!(cloud.write(&in_a, &id, "ledger"));
    assert_fails(driver.publish(&id, &in_b), Code::FailedPrecondition, &[&in_a, "running"]);
    assert_eq!(cloud.count("FailoverVolumes"), 0);

    driver.unpublish(&id, &in_a).unwrap();
    assert_eq!(driver.publish(&id, &in_b).unwrap(), cloud.device(&id, &in_b));
    assert_eq!(
        (zones(&cloud, &id), cloud.content(&id).unwrap()),
        ([B, A].map(String::from), vec!["ledger".into()])
    );
    assert_eq!(cloud.controller().made(multi_az("v", &[A, B])), id);

    driver.unpublish(&id, &in_b).unwrap();
    cloud.inject(Fault::lost_reply("FailoverVolumes").times(1));
    assert_eq!(retrying(|| driver.publish(&id, &in_a)).unwrap(), cloud.device(&id, &in_a));
    assert_eq!(zones(&cloud, &id), [A, B]);
}

#[test]
fn a_failover_that_is_refused_is_reported_and_one_that_is_slow_is_waited_for() {
    let cloud = Cloud::with(|model| model.timing.failover = lasting(3_600_000));
    let (driver, node) = (cloud.controller(), cloud.node(B));
    let id = driver.made(multi_az("v", &[A, B]));
    cloud.inject(Fault::error("FailoverVolumes", "UnsupportedOperation"));
    driver.assert_stalls(|driver| driver.publish(&id, &node), &["UnsupportedOperation"]);
    cloud.clear_faults();
    for _ in 0..2 {
        driver.assert_stalls(|driver| driver.publish(&id, &node), &[&id, "failing over"]);
    }
}

#[test]
fn a_read_from_before_the_attach_does_not_fail_over_under_a_writer() {
    let cloud = Cloud::new();
    let (driver, in_a, in_b) = (cloud.controller_with(&[LONG_LAG]), cloud.node(A), cloud.node(B));
    let id = driver.made(multi_az("v", &[A, B]));
    cloud.forget_past();
    driver.publish(&id, &in_a).unwrap();
    cloud.inject(Fault::stale("DescribeVolumes", LONG_AGO));
    driver.assert_stalls(|driver| driver.publish(&id, &in_b), &[&id]);
    assert_eq!((cloud.count("FailoverVolumes"), cloud.holders(&id)), (0, vec![in_a]));
}

#[test]
fn reclaiming_fails_over_from_a_stopped_instance() {
    let cloud = Cloud::new();
    let (driver, in_a, in_b) =
        (cloud.controller_with(&["--reclaim-from-stopped"]), cloud.node(A), cloud.node(B));
    let id = driver.made(multi_az("v", &[A, B]));
    driver.publish(&id, &in_a).unwrap();
    cloud.set_instance_state(&in_a, InstanceState::Stopped).unwrap();
    driver.publish(&id, &in_b).unwrap();
    assert_eq!(cloud.holders(&id), [in_b]);
}
