//! Instances that EC2 cannot describe, or describes as off although they will write again.

use futures::future::join_all;
use jiff::SignedDuration;

use super::rig::*;

fn reclaiming(cloud: &Cloud) -> Driver {
    let config =
        Config { reclaim_from_stopped: true, force_detach_after: Some(seconds(5)), ..Config::default() };
    cloud.controller_with(config, SignedDuration::ZERO)
}

#[test]
fn a_zone_that_is_down_and_an_instance_that_is_unknown_fail_no_other_attach() {
    simulate(async {
        let cloud = Cloud::new();
        let driver = cloud.controller();
        let [lost, healthy] =
            [B, A].map(|zone| Vec::from_iter((0..12).map(|_| (cloud.free_volume(zone), cloud.node(zone)))));
        let unknown = [(cloud.free_volume(A), "i-0123456789abcdef0".to_owned())];
        cloud.hazards(|hazards| hazards.zones_down = [B.into()].into());
        let calls = lost.iter().chain(&unknown).chain(&healthy).map(|(id, node)| driver.publish(id, node));
        let codes =
            join_all(calls).await.into_iter().map(|reply| reply.map_or_else(|it| it.code(), |()| Code::Ok));
        let expected = [vec![Code::Unavailable; 12], vec![Code::NotFound], vec![Code::Ok; 12]].concat();
        assert_eq!(Vec::from_iter(codes), expected);
        assert!(healthy.iter().all(|(id, node)| cloud.is_attached(id, node)));
    });
}

#[test]
fn a_volume_is_not_taken_from_a_spot_instance_that_may_be_hibernated() {
    simulate(async {
        let cloud = Cloud::new();
        let (id, holder) = cloud.attached_volume();
        cloud.hibernate_spot(&holder).unwrap();
        assert_fails(
            reclaiming(&cloud).publish(&id, &cloud.node(A)).await,
            Code::FailedPrecondition,
            "hibernated",
        );
        assert!(cloud.is_attached(&id, &holder));
    });
}

#[test]
fn a_reclaim_is_never_forced_and_is_not_repeated_once_the_holder_runs() {
    for fault in [Fault::busy(), Fault::error("DetachVolume", "InternalError").times(1)] {
        simulate(async {
            let cloud = Cloud::new();
            let ((id, holder), driver, node) = (cloud.attached_volume(), reclaiming(&cloud), cloud.node(A));
            cloud.set_instance_state(&holder, InstanceState::Stopped).unwrap();
            cloud.inject(fault);
            let starts_again = async {
                while cloud.calls().count("DetachVolume") == 0 {
                    sleep(seconds(1) / 100).await;
                }
                cloud.set_instance_state(&holder, InstanceState::Running).unwrap();
            };
            let (reply, ()) =
                futures::join!(retrying(async || driver.publish(&id, &node).await), starts_again);
            reply.unwrap_err();
            assert_eq!(cloud.calls().count("DetachVolume"), 1);
            assert!(!cloud.volume(&id).unwrap().attachment(&holder).unwrap().forced);
        });
    }
}

#[test]
fn a_late_attach_does_not_give_a_reclaimed_volume_back() {
    for is_replaced in [false, true] {
        simulate(async {
            let cloud = Cloud::new();
            let (id, holder, node) = (cloud.free_volume(A), cloud.node(A), cloud.node(A));
            let (first, standby) = (reclaiming(&cloud), reclaiming(&cloud));
            cloud.inject(Fault::delay("AttachVolume", seconds(29)).times(1));
            first.with_timeout(seconds(1)).publish(&id, &holder).await.unwrap_err();
            let second = reclaiming(&cloud);
            retrying(async || second.publish(&id, &holder).await).await.unwrap();
            cloud.set_instance_state(&holder, InstanceState::Stopped).unwrap();
            let driver = if is_replaced { standby } else { second };
            retrying(async || driver.publish(&id, &node).await).await.unwrap();
            retrying(async || driver.unpublish(&id, &node).await).await.unwrap();
            sleep(seconds(60)).await;
            assert!(cloud.is_free(&id), "replaced: {is_replaced}");
        });
    }
}

#[test]
fn a_retry_is_not_refused_on_a_read_from_before_it() {
    simulate(async {
        let cloud = Cloud::new();
        let ((id, holder), node) = (cloud.attached_volume(), cloud.node(A));
        let driver = cloud.settled_controller().await.with_timeout(seconds(2));
        driver.publish(&id, &node).await.unwrap_err();
        sleep(seconds(15)).await;
        // This try reads the volume, and runs out of time while it reads the holder.
        cloud.inject(Fault::delay("DescribeInstances", seconds(5)).times(1));
        assert_fails(driver.publish(&id, &node).await, Code::Unavailable, "");
        cloud.detach(&id, &holder).unwrap();
        sleep(seconds(60)).await;
        retrying(async || driver.publish(&id, &node).await).await.unwrap();
        assert!(cloud.is_attached(&id, &node));
    });
}

#[test]
fn a_retry_is_not_refused_for_a_move_that_has_been_aborted_since() {
    simulate(async {
        let cloud = Cloud::new();
        let (id, node) = (cloud.free_volume(A), cloud.node(A));
        let driver = cloud.settled_controller().await.with_timeout(seconds(2));
        let moving = zonal_csi::model::tags::MOVING;
        cloud
            .edit_volume(&id, |volume| drop(volume.tags.insert(moving.into(), "us-east-1b".into())))
            .unwrap();
        sleep(seconds(15)).await;
        cloud.inject(Fault::delay("DescribeInstances", seconds(5)).times(1));
        assert_fails(driver.publish(&id, &node).await, Code::Unavailable, "");
        cloud.edit_volume(&id, |volume| drop(volume.tags.remove(moving))).unwrap();
        sleep(seconds(60)).await;
        retrying(async || driver.publish(&id, &node).await).await.unwrap();
        assert!(cloud.is_attached(&id, &node));
    });
}
