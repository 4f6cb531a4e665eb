//! A volume lands in a zone that its request allows, and the reply says which.

use crate::rig::*;

#[track_caller]
fn assert_lands(cloud: &Cloud, reply: Reply<pb::Volume>, zone: &str) {
    let reply = reply.unwrap();
    assert_eq!(zones_of(&reply), [zone]);
    assert_eq!(cloud.volume(&reply.volume_id).unwrap().zone, zone);
}

#[test]
fn each_of_the_three_keys_names_a_zone_and_others_beside_it_are_ignored() {
    let cloud = Cloud::new();
    let driver = cloud.controller();
    let entries: [Pairs; 6] = [
        &[(ZONE_KEY, C)],
        &[(LEGACY_ZONE_KEY, C)],
        &[(ZONE_ID_KEY, "use1-az3")],
        &[(ZONE_KEY, C), (LEGACY_ZONE_KEY, C), (ZONE_ID_KEY, "use1-az3")],
        &[(LEGACY_ZONE_KEY, C), ("kubernetes.io/os", "linux"), ("zone", A)],
        &[(ZONE_KEY, " US-East-1c ")],
    ];
    for (number, entry) in entries.into_iter().enumerate() {
        assert_lands(&cloud, driver.create(volume(&format!("v{number}")).segments(&[entry])), C);
    }
}

#[test]
fn an_entry_with_no_known_key_or_two_that_disagree_is_refused_with_the_keys() {
    let cloud = Cloud::new();
    let driver = cloud.controller_with(&["--default-zone=us-east-1a"]);
    let topologies: [&[Pairs]; 5] = [
        &[&[("zone", B)]],
        &[&[(ZONE_KEY, B)], &[("kubernetes.io/os", "linux")]],
        &[&[(ZONE_KEY, B), (LEGACY_ZONE_KEY, C)]],
        &[&[(ZONE_KEY, B), (ZONE_ID_KEY, "use1-az3")]],
        &[&[(LEGACY_ZONE_KEY, B), (ZONE_ID_KEY, "use1-az3")]],
    ];
    for topology in topologies {
        let reply = driver.create(volume("v").segments(topology));
        assert_fails(reply, Code::InvalidArgument, &[ZONE_KEY, LEGACY_ZONE_KEY, ZONE_ID_KEY]);
    }
    assert_eq!(cloud.count("CreateVolume"), 0);
}

#[test]
fn a_zone_that_the_region_lacks_is_named() {
    let cloud = Cloud::new();
    let driver = cloud.controller();
    assert_fails(driver.create(volume("v").zones(&["eu-west-1a"])), Code::InvalidArgument, &["eu-west-1a"]);
    let by_id = volume("v").segments(&[&[(ZONE_ID_KEY, "use1-az9")]]);
    assert_fails(driver.create(by_id), Code::InvalidArgument, &["use1-az9"]);
    assert!(cloud.volumes().is_empty());
}

#[test]
fn preferred_zones_are_tried_in_order_and_then_the_other_requisite_ones() {
    let cloud = Cloud::new();
    let driver = cloud.controller();
    let request = |name| volume(name).zones(&[A, B, C]).preferring(&[C, B]);
    assert_lands(&cloud, driver.create(request("first")), C);
    cloud.inject(Fault::no_capacity(C));
    assert_lands(&cloud, driver.create(request("second")), B);
    cloud.inject(Fault::type_not_offered(B, "gp3"));
    assert_lands(&cloud, driver.create(request("third")), A);

    cloud.inject(Fault::no_capacity(A));
    let reasons = [A, B, C, "InsufficientVolumeCapacity", "VolumeTypeNotAvailableInZone"];
    assert_fails(driver.create(request("fourth")), Code::ResourceExhausted, &reasons);
    assert_eq!(cloud.volumes().len(), 3);
    cloud.clear_faults();
    assert_lands(&cloud, driver.create(request("fourth")), C);
}

#[test]
fn no_volume_goes_outside_the_requisite_zones() {
    let cloud = Cloud::new();
    let driver = cloud.controller_with(&["--default-zone=us-east-1a"]);
    assert_lands(&cloud, driver.create(volume("v").zones(&[B]).preferring(&[C])), B);
    cloud.inject(Fault::no_capacity(B));
    assert_fails(driver.create(volume("w").zones(&[B])), Code::ResourceExhausted, &[B]);
    assert_eq!(cloud.only_volume().zone, B);
}

#[test]
fn a_throttle_or_an_unknown_outcome_never_leads_to_another_zone() {
    let faults = [
        Fault::error("CreateVolume", "RequestLimitExceeded"),
        Fault::error("CreateVolume", "InternalError"),
        Fault::error_after("CreateVolume", "Unavailable"),
        Fault::lost_reply("CreateVolume"),
    ];
    in_parallel(faults, |fault| {
        let cloud = Cloud::new();
        let driver = cloud.controller();
        let request = |name| volume(name).zones(&[A, B, C]).preferring(&[B]);
        cloud.inject(fault.clone().times(1));
        assert_lands(&cloud, driver.create(request("brief")), B);

        cloud.inject(fault.on(B));
        assert_fails(driver.create(request("lasting")), Code::Unavailable, &["CreateVolume"]);
        cloud.clear_faults();
        assert_lands(&cloud, driver.create(request("lasting")), B);
        assert!(cloud.sent_values("CreateVolume", "AvailabilityZone").iter().all(|zone| zone == B));
        assert_eq!(cloud.volumes().len(), 2);
    });
}

#[test]
fn a_controller_in_zone_b_with_no_topology_creates_in_zone_b() {
    let cloud = Cloud::new();
    let driver = cloud.start(&mut cloud.command_on(&cloud.node(B), &[]));
    assert_lands(&cloud, driver.create(volume("empty").zones(&[])), B);
    assert_lands(&cloud, driver.create(volume("absent").edit(|it| it.accessibility_requirements = None)), B);
    assert_lands(&cloud, driver.create(volume("elsewhere").zones(&[C])), C);
}

#[test]
fn the_default_zone_outranks_the_controllers_own() {
    let cloud = Cloud::new();
    let driver = cloud.start(&mut cloud.command_on(&cloud.node(B), &["--default-zone=us-east-1c"]));
    assert_lands(&cloud, driver.create(volume("v").zones(&[])), C);
}

#[test]
fn with_no_zone_from_anywhere_the_error_says_how_to_name_one() {
    let cloud = Cloud::new();
    let reply = cloud.controller().create(volume("v").zones(&[]));
    assert_fails(reply, Code::InvalidArgument, &["--default-zone", ZONE_KEY]);
    assert_eq!(cloud.count("CreateVolume"), 0);
}

#[test]
fn controllers_in_two_zones_agree_on_a_volume_with_no_topology() {
    let cloud = Cloud::new();
    for zone in [B, C] {
        let driver = cloud.start(&mut cloud.command_on(&cloud.node(zone), &[]));
        assert_lands(&cloud, driver.create(volume("v").zones(&[])), B);
    }
    cloud.only_volume();
}

#[test]
fn a_publish_to_another_zone_is_refused_naming_both() {
    let cloud = Cloud::new();
    let (id, node) = (cloud.old_volume(A), cloud.node(C));
    assert_fails(cloud.controller().publish(&id, &node), Code::FailedPrecondition, &[&id, A, C]);
    assert!(cloud.holders(&id).is_empty());
}
