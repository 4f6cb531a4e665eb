//! A publish is OK only once the attachment is complete, and takes nothing from a machine that may write.

use std::collections::BTreeSet;

use pb::controller_client::ControllerClient;
use zonal_csi::sandbox::InstanceType;

use crate::rig::*;

const RECLAIM: &str = "--reclaim-from-stopped";

#[test]
fn twenty_five_publishes_through_two_controllers_get_distinct_names() {
    let cloud = Cloud::with(|model| model.timing.attach = lasting(100));
    let (drivers, node) = ([cloud.controller(), cloud.controller()], cloud.node(A));
    cloud.add_volume(NewVolume::in_zone(A).attached_to(&node, "/dev/xvdaa")).unwrap();
    let devices = in_parallel(0..25, |caller| {
        let id = cloud.old_volume(A);
        let device = drivers[caller % 2].publish(&id, &node).unwrap();
        assert_eq!(device, cloud.device(&id, &node));
        device
    });
    assert_eq!(BTreeSet::from_iter(devices).len(), 25);
}

#[test]
fn an_unknown_outcome_converges_on_the_device_that_ec2_used_after_a_look() {
    let cloud = Cloud::new();
    let (driver, node) = (cloud.controller(), cloud.node(A));
    for fault in [
        Fault::lost_reply("AttachVolume"),
        Fault::error_after("AttachVolume", "InternalError"),
        Fault::error("AttachVolume", "InternalError"),
    ] {
        let id = cloud.old_volume(A);
        cloud.inject(fault.times(1));
        assert_eq!(driver.publish(&id, &node).unwrap(), cloud.device(&id, &node));
    }
    let log = cloud.call_log();
    for pair in log.windows(2).filter(|pair| pair[0].action == "AttachVolume") {
        assert_eq!(pair[1].action, "DescribeVolumes");
    }
}

#[test]
fn a_stale_read_of_an_earlier_attachment_is_no_evidence() {
    let cloud = Cloud::new();
    let (driver, node) = (cloud.controller_with(&[LONG_LAG]), cloud.node(A));
    let id = cloud.old_volume_on(&node);
    cloud.detach(&id, &node).unwrap();
    cloud.inject(Fault::stale("DescribeVolumes", LONG_AGO));
    cloud.inject(Fault::stuck_attaching());
    driver.assert_stalls(|driver| driver.publish(&id, &node), &[&id]);
    cloud.clear_faults();
    let restarted = cloud.controller();
    assert_eq!(restarted.publish(&id, &node).unwrap(), cloud.device(&id, &node));
}

#[test]
fn a_volume_that_is_still_detaching_elsewhere_is_waited_for() {
    let cloud = Cloud::new();
    let (driver, old, new) = (cloud.controller(), cloud.node(A), cloud.node(A));
    let id = cloud.old_volume_on(&old);
    cloud.set_instance_state(&old, InstanceState::ShuttingDown).unwrap();
    cloud.detach(&id, &old).unwrap();
    driver.assert_stalls(|driver| driver.publish(&id, &new), &[&old, "shutting-down"]);

    let release = || {
        cloud.await_calls("DescribeVolumes", 4);
        cloud.set_instance_state(&old, InstanceState::Terminated).unwrap();
    };
    assert_eq!(during(|| driver.publish(&id, &new), release).unwrap(), cloud.device(&id, &new));
}

#[test]
fn a_volume_that_another_instance_holds_is_refused_naming_it_and_its_state() {
    let cloud = Cloud::new();
    let (driver, holder, other) = (cloud.controller(), cloud.node(A), cloud.node(A));
    let id = cloud.old_volume_on(&holder);
    for state in [InstanceState::Running, InstanceState::Stopping, InstanceState::Stopped] {
        cloud.set_instance_state(&holder, state).unwrap();
        assert_fails(driver.publish(&id, &other), Code::FailedPrecondition, &[&holder, state.as_str()]);
    }
    assert_eq!(cloud.count("DetachVolume"), 0);
    driver.unpublish(&id, &holder).unwrap();
    assert_eq!(driver.publish(&id, &other).unwrap(), cloud.device(&id, &other));
}

#[test]
fn reclaiming_takes_a_volume_from_an_instance_that_is_stopped_or_terminated() {
    let cloud = Cloud::new();
    let (driver, new) = (cloud.controller_with(&[RECLAIM]), cloud.node(A));
    for state in [InstanceState::Stopped, InstanceState::Terminated] {
        let old = cloud.node(A);
        let id = cloud.old_volume_on(&old);
        // EC2 can list a terminated instance's volumes as attached for a while.
        cloud.edit_instance(&old, |instance| instance.state = state).unwrap();
        assert_eq!(driver.publish(&id, &new).unwrap(), cloud.device(&id, &new));
        assert_eq!(cloud.holders(&id), [new.as_str()]);
    }
    assert!(cloud.sent_values("DetachVolume", "Force").is_empty());
}

#[test]
fn reclaiming_takes_nothing_from_an_instance_that_may_write_again() {
    use InstanceState::{Hibernated, Pending, Running, Stopping};
    let cloud = Cloud::new();
    let (driver, old, new) = (cloud.controller_with(&[RECLAIM]), cloud.node(A), cloud.node(A));
    let id = cloud.old_volume_on(&old);
    for state in [Running, Stopping, Hibernated, Pending] {
        cloud.set_instance_state(&old, state).unwrap();
        assert_fails(driver.publish(&id, &new), Code::FailedPrecondition, &[&old, state.as_str()]);
    }
    assert_eq!(cloud.count("DetachVolume"), 0);
}

#[test]
fn reclaiming_trusts_neither_a_stale_stopped_nor_an_error() {
    let cloud = Cloud::new();
    let (driver, old, new) = (cloud.controller_with(&[RECLAIM, LONG_LAG]), cloud.node(A), cloud.node(A));
    let id = cloud.old_volume_on(&old);
    cloud.set_instance_state(&old, InstanceState::Stopped).unwrap();
    cloud.forget_past();
    cloud.set_instance_state(&old, InstanceState::Running).unwrap();
    cloud.inject(Fault::stale("DescribeInstances", LONG_AGO));
    driver.assert_stalls(|driver| driver.publish(&id, &new), &[&old]);

    cloud.inject(Fault::error("DescribeInstances", "UnauthorizedOperation").on(&old));
    assert_fails(driver.publish(&id, &new), Code::PermissionDenied, &["DescribeInstances"]);
    assert_eq!(cloud.count("DetachVolume"), 0);
}

#[test]
fn a_device_name_that_hangs_or_is_rejected_is_given_up_for_another() {
    for fault in [Fault::stuck_attaching(), Fault::device_in_use()] {
        let cloud = Cloud::new();
        let (id, node) = (cloud.old_volume(A), cloud.node(A));
        cloud.inject(fault.on("/dev/xvdaa"));
        let device = cloud.controller_with(&["--stuck-attach-after=300ms"]).publish(&id, &node).unwrap();
        assert_eq!(device, cloud.device(&id, &node));
        assert_eq!(cloud.sent_values("AttachVolume", "Device"), ["/dev/xvdaa", &device]);
    }
}

#[test]
fn an_attach_that_is_only_slow_is_not_backed_out() {
    let cloud = Cloud::new();
    let (driver, id, node) = (cloud.controller(), cloud.old_volume(A), cloud.node(A));
    cloud.inject(Fault::stuck_attaching());
    driver.assert_stalls(|driver| driver.publish(&id, &node), &[&id, "attaching"]);
    cloud.clear_faults();
    assert_eq!(driver.publish(&id, &node).unwrap(), cloud.device(&id, &node));
    assert_eq!(cloud.count("DetachVolume"), 0);
}

#[test]
fn a_full_node_is_resource_exhausted_whether_ec2_refuses_or_hangs() {
    in_parallel([false, true], |hangs| {
        let cloud = Cloud::with(|model| {
            model.rules.full_instance_hangs = hangs;
            model.instance_types.push(InstanceType::shared("t9.tiny", 2));
        });
        let node =
            cloud.add_instance(NewInstance { instance_type: "t9.tiny".into(), ..NewInstance::in_zone(A) });
        let (first, second) = (cloud.old_volume_on(&node), cloud.old_volume(A));
        let driver = cloud.controller_with(&["--stuck-attach-after=300ms"]);
        assert_fails(driver.publish(&second, &node), Code::ResourceExhausted, &[&node, "full"]);
        assert!(cloud.holders(&second).is_empty());
        driver.publish(&first, &node).unwrap();

        driver.unpublish(&first, &node).unwrap();
        assert_eq!(driver.publish(&second, &node).unwrap(), cloud.device(&second, &node));
    });
}

#[test]
fn volumes_are_spread_over_an_instances_ebs_cards() {
    let cloud = Cloud::with(|model| {
        model.instance_types.push(InstanceType { ebs_cards: 2, ..InstanceType::shared("r9.huge", 64) });
    });
    let node = cloud.add_instance(NewInstance { instance_type: "r9.huge".into(), ..NewInstance::in_zone(A) });
    let driver = cloud.controller();
    for _ in 0..4 {
        driver.publish(&cloud.old_volume(A), &node).unwrap();
    }
    assert_eq!(sorted(cloud.volumes().iter().map(|volume| volume.attachments[0].card)), [0, 0, 1, 1]);
}

#[test]
fn a_publish_of_or_to_what_does_not_exist_is_not_found() {
    let cloud = Cloud::new();
    let (driver, id, node) = (cloud.controller(), cloud.old_volume(A), cloud.node(A));
    for missing in [NO_VOLUME, "not-a-volume"] {
        assert_fails(driver.publish(missing, &node), Code::NotFound, &[missing]);
    }
    cloud.set_instance_state(&node, InstanceState::Terminated).unwrap();
    for missing in [NO_INSTANCE, "not-an-instance", &node] {
        assert_fails(driver.publish(&id, missing), Code::NotFound, &[missing]);
    }
}

#[test]
fn the_node_is_told_whether_the_volume_is_encrypted_and_was_made_empty() {
    let cloud = Cloud::with(|model| model.rules.encrypt_by_default = true);
    let (driver, node) = (cloud.controller(), cloud.node(A));
    let (plain, empty) = (cloud.old_volume(A), driver.made(volume("empty")));
    let restored = driver.made(volume("restored").restoring(&cloud.add_snapshot(&empty, &[]).unwrap()));
    let cloned = driver.made(volume("cloned").cloning(&empty));
    for (id, expected) in
        [(plain, [false, true]), (empty, [true, true]), (restored, [true, false]), (cloned, [true, false])]
    {
        let request = publication(&id, &node, mount(Mode::SingleNodeWriter));
        let context =
            driver.call(ControllerClient::controller_publish_volume, request).unwrap().publish_context;
        assert_eq!(
            ["encrypted", "madeEmpty"].map(|key| context.get(key).is_some_and(|it| it == "true")),
            expected
        );
    }
}

#[test]
fn a_publish_does_without_an_instance_type_that_ec2_does_not_describe() {
    let cloud = Cloud::new();
    let (driver, node, id) = (cloud.controller(), cloud.node(A), cloud.old_volume(A));
    cloud.inject(Fault::hang("DescribeInstanceTypes"));
    driver.publish(&id, &node).unwrap();
    assert_eq!((cloud.holders(&id), cloud.count("DescribeInstanceTypes")), (vec![node], 1));
}

#[test]
fn an_attach_that_is_refused_for_its_key_names_the_key() {
    let cloud = Cloud::new();
    let (driver, node) = (cloud.controller(), cloud.node(A));
    let id =
        cloud.add_volume(NewVolume { kms_key: Some("1234abcd".into()), ..NewVolume::in_zone(A) }).unwrap();
    cloud.inject(Fault::error("AttachVolume", "CustomerKeyHasBeenRevoked"));
    assert_fails(driver.publish(&id, &node), Code::FailedPrecondition, &["1234abcd", "kms:CreateGrant"]);
}
