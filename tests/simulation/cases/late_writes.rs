//! A write that got no reply may take effect for 30 s, and must not undo a success.

use zonal_csi::sandbox::{Delay, NewVolume};

use super::rig::*;

/// The call gets no reply in time, and takes effect 25 s after it was sent.
fn late(action: &str) -> Fault {
    Fault::delay(action, seconds(25)).times(1)
}

#[test]
fn a_late_detach_does_not_take_a_volume_that_was_published_again() {
    for is_replaced in [false, true] {
        simulate(async {
            let cloud = Cloud::new();
            let ((id, node), first, standby) =
                (cloud.attached_volume(), cloud.settled_controller().await, cloud.controller());
            sleep(seconds(600)).await;
            cloud.inject(late("DetachVolume"));
            first.with_timeout(seconds(2)).unpublish(&id, &node).await.unwrap_err();
            let driver = if is_replaced { standby } else { first };
            retrying(async || driver.unpublish(&id, &node).await).await.unwrap();
            retrying(async || driver.publish(&id, &node).await).await.unwrap();
            sleep(seconds(60)).await;
            assert!(cloud.is_attached(&id, &node), "replaced: {is_replaced}");
        });
    }
}

#[test]
fn a_late_detach_is_over_before_the_ok_that_a_restart_would_forget() {
    simulate(async {
        let cloud = Cloud::new();
        let ((id, node), first) = (cloud.attached_volume(), cloud.settled_controller().await);
        cloud.inject(Fault::delay("DetachVolume", seconds(29)).times(1));
        retrying(async || first.unpublish(&id, &node).await).await.unwrap();
        cloud.controller().publish(&id, &node).await.unwrap();
        sleep(seconds(60)).await;
        assert!(cloud.is_attached(&id, &node));
    });
}

#[test]
fn a_late_detach_does_not_outlive_two_restarts() {
    simulate(async {
        let cloud = Cloud::new();
        let ((id, node), first) = (cloud.attached_volume(), cloud.settled_controller().await);
        cloud.inject(late("DetachVolume"));
        first.with_timeout(seconds(2)).unpublish(&id, &node).await.unwrap_err();
        let second = cloud.controller();
        retrying(async || second.unpublish(&id, &node).await).await.unwrap();
        cloud.controller().publish(&id, &node).await.unwrap();
        sleep(seconds(60)).await;
        assert!(cloud.is_attached(&id, &node));
    });
}

#[test]
fn a_stale_read_of_an_old_attachment_does_not_hide_a_late_attach() {
    simulate(async {
        let cloud = Cloud::new();
        let ((id, node), first) = (cloud.attached_volume(), cloud.settled_controller().await);
        first.unpublish(&id, &node).await.unwrap();
        cloud.inject(late("AttachVolume"));
        first.with_timeout(seconds(2)).publish(&id, &node).await.unwrap_err();
        cloud.inject(Fault::stale("DescribeVolumes", seconds(9)).times(1));
        let restarted = cloud.controller();
        retrying(async || restarted.unpublish(&id, &node).await).await.unwrap();
        sleep(seconds(60)).await;
        assert!(cloud.is_free(&id));
    });
}

#[test]
fn a_late_attach_does_not_follow_an_unpublish() {
    for (is_replaced, is_retried) in [(false, false), (false, true), (true, false), (true, true)] {
        simulate(async {
            let cloud = Cloud::new();
            let (id, node) = (cloud.free_volume(A), cloud.node(A));
            let (first, standby) = (cloud.settled_controller().await, cloud.controller());
            sleep(seconds(600)).await;
            cloud.inject(late("AttachVolume"));
            first.with_timeout(seconds(2)).publish(&id, &node).await.unwrap_err();
            let driver = if is_replaced { standby } else { first };
            if is_retried {
                retrying(async || driver.publish(&id, &node).await).await.unwrap();
            }
            retrying(async || driver.unpublish(&id, &node).await).await.unwrap();
            sleep(seconds(60)).await;
            assert!(cloud.is_free(&id), "replaced: {is_replaced}, retried: {is_retried}");
        });
    }
}

#[test]
fn an_attach_that_lands_just_after_a_refused_detach_is_detached() {
    simulate(async {
        let cloud = Cloud::new();
        let (id, node, driver) = (cloud.free_volume(A), cloud.node(A), cloud.settled_controller().await);
        cloud.inject(late("AttachVolume"));
        driver.with_timeout(seconds(2)).publish(&id, &node).await.unwrap_err();
        sleep(seconds(22)).await;
        cloud.inject(Fault::delay("DescribeVolumes", seconds(2)).times(1));
        retrying(async || driver.unpublish(&id, &node).await).await.unwrap();
        sleep(seconds(60)).await;
        assert!(cloud.is_free(&id));
    });
}

#[test]
fn a_read_from_before_an_attach_does_not_prove_the_second_detach() {
    simulate(async {
        let cloud = Cloud::new();
        cloud.configure(|model| model.timing.detach = Delay::Fixed(seconds(5)));
        let (id, node, driver) = (cloud.free_volume(A), cloud.node(A), cloud.settled_controller().await);
        driver.publish(&id, &node).await.unwrap();
        driver.unpublish(&id, &node).await.unwrap();
        sleep(seconds(60)).await;
        cloud.inject(Fault::delay("DescribeVolumes", seconds(4)).times(1));
        let by_hand = async {
            sleep(seconds(3)).await;
            cloud.attach(&id, &node, "/dev/sdf").unwrap();
            while cloud.is_attached(&id, &node) {
                sleep(seconds(1) / 1000).await;
            }
            cloud.inject(Fault::stale("DescribeVolumes", seconds(10)).times(1));
        };
        tokio::join!(by_hand, async { retrying(async || driver.unpublish(&id, &node).await).await.unwrap() });
        assert!(cloud.is_free(&id));
    });
}

#[test]
fn a_controller_that_never_saw_the_publish_outlasts_its_attach() {
    simulate(async {
        let cloud = Cloud::new();
        let (id, node, other) = (cloud.free_volume(A), cloud.node(A), cloud.settled_controller().await);
        cloud.inject(late("AttachVolume"));
        cloud.controller().with_timeout(seconds(2)).publish(&id, &node).await.unwrap_err();
        assert_fails(
            other.with_timeout(seconds(5)).unpublish(&id, &node).await,
            Code::Unavailable,
            "AttachVolume",
        );
        retrying(async || other.unpublish(&id, &node).await).await.unwrap();
        sleep(seconds(60)).await;
        assert!(cloud.is_free(&id));
    });
}

#[test]
fn a_standby_that_takes_over_does_not_wait_for_a_late_write_that_could_do_no_harm() {
    simulate(async {
        let cloud = Cloud::new();
        let (driver, new) = (cloud.controller().with_timeout(seconds(9)), cloud.node(A));
        sleep(seconds(600)).await;
        for state in [InstanceState::Running, InstanceState::Stopped, InstanceState::Terminated] {
            let (id, old) = cloud.attached_volume();
            cloud.set_instance_state(&old, state).unwrap();
            driver.unpublish(&id, &old).await.unwrap();
            driver.publish(&id, &new).await.unwrap();
            assert!(cloud.is_attached(&id, &new));
        }
    });
}

/// Attaches a volume, and has a controller whose reads still hide that send AttachVolume again, `slowness`
/// after its read. Returns when the attachment was made.
async fn attach_twice(cloud: &Cloud, driver: &Driver, id: &str, node: &str, slowness: u64) -> Instant {
    cloud.attach(id, node, "/dev/sdf").unwrap();
    let attached = Instant::now();
    sleep(seconds(9)).await;
    cloud.inject(Fault::stale("DescribeVolumes", seconds(10)).times(1));
    cloud.inject(Fault::delay("DescribeInstances", seconds(slowness)).times(1));
    cloud.inject(Fault::delay("AttachVolume", seconds(29)).times(1));
    driver.with_timeout(seconds(slowness + 2)).publish(id, node).await.unwrap_err();
    attached
}

#[test]
fn a_standby_outlasts_an_attach_that_was_sent_on_a_read_that_hid_the_attachment() {
    // Each row has the slowness, and the attachment's age when the standby takes over.
    for (slowness, age) in [(0, 12), (0, 30), (8, 21), (8, 43), (13, 47)] {
        simulate(async {
            let cloud = Cloud::new();
            cloud.configure(|model| model.timing.detach = Delay::Fixed(seconds(1)));
            let (id, node) = (cloud.free_volume(A), cloud.node(A));
            let (first, standby) = (cloud.settled_controller().await, cloud.controller());
            sleep(seconds(600)).await;
            let attaches = cloud.calls().count_outcome("AttachVolume", "ok");
            let attached = attach_twice(&cloud, &first, &id, &node, slowness).await;
            sleep(seconds(age).saturating_sub(attached.elapsed())).await;
            retrying(async || standby.unpublish(&id, &node).await).await.unwrap();
            sleep(seconds(60)).await;
            assert_eq!(cloud.calls().count_outcome("AttachVolume", "ok"), attaches + 1, "it should land");
            assert!(cloud.is_free(&id), "slowness: {slowness}, age: {age}");
        });
    }
}

#[test]
fn an_attachment_that_grows_old_during_its_detach_does_not_hide_a_late_attach() {
    for age in 25_u64..50 {
        simulate(async {
            let cloud = Cloud::new();
            cloud.configure(|model| model.timing.detach = Delay::Fixed(seconds(5)));
            let (id, node) = (cloud.free_volume(A), cloud.node(A));
            let (first, standby) = (cloud.settled_controller().await, cloud.controller());
            sleep(seconds(600)).await;
            let attached = attach_twice(&cloud, &first, &id, &node, age.saturating_sub(30).min(13)).await;
            sleep(seconds(age).saturating_sub(attached.elapsed())).await;
            cloud.inject(Fault::stale("DescribeVolumes", seconds(10)));
            retrying(async || standby.unpublish(&id, &node).await).await.unwrap();
            sleep(seconds(60)).await;
            assert!(cloud.is_free(&id), "age: {age}");
        });
    }
}

#[test]
fn a_controller_that_has_just_started_does_not_wait_for_a_terminated_instance() {
    simulate(async {
        let cloud = Cloud::new();
        let ((id, old), new) = (cloud.attached_volume(), cloud.node(A));
        cloud.set_instance_state(&old, InstanceState::Terminated).unwrap();
        let driver = cloud.controller().with_timeout(seconds(9));
        driver.unpublish(&id, &old).await.unwrap();
        driver.publish(&id, &new).await.unwrap();
        assert!(cloud.is_attached(&id, &new));
    });
}

#[test]
fn an_unpublish_of_a_free_volume_ends_although_no_detach_gets_a_reply() {
    for timeout in [2, 120] {
        simulate(async {
            let cloud = Cloud::new();
            let (id, node) = (cloud.free_volume(A), cloud.node(A));
            let driver = cloud.settled_controller().await.with_timeout(seconds(timeout));
            cloud.inject(Fault::delay("DetachVolume", seconds(25)));
            retrying_every(seconds(5), async || driver.unpublish(&id, &node).await).await.unwrap();
            driver.with_timeout(seconds(120)).publish(&id, &node).await.unwrap();
            sleep(seconds(60)).await;
            assert!(cloud.is_attached(&id, &node));
        });
    }
}

#[test]
fn a_late_snapshot_gets_no_twin() {
    for is_restarted in [false, true] {
        simulate(async {
            let cloud = Cloud::new();
            cloud.configure(|model| model.rules.snapshot_interval = seconds(0));
            let (id, first) = (cloud.free_volume(A), cloud.settled_controller().await);
            cloud.inject(Fault::delay("CreateSnapshot", seconds(29)).times(1));
            first.with_timeout(seconds(2)).snapshot("s", &id, &[]).await.unwrap_err();
            let driver = if is_restarted { cloud.controller() } else { first };
            let made = retrying(async || driver.snapshot("s", &id, &[]).await).await.unwrap();
            sleep(seconds(60)).await;
            assert_eq!(Vec::from_iter(cloud.snapshots().into_iter().map(|it| it.id)), [made]);
        });
    }
}

#[test]
fn a_predecessors_late_modification_does_not_undo_the_next_one() {
    for restarts in 0..=2 {
        simulate(async {
            let cloud = Cloud::new();
            let quick = Delay::Fixed(seconds(1));
            cloud.configure(|model| (model.timing.modify, model.timing.optimize) = (quick, quick));
            let id = cloud.add_volume(NewVolume { size_gib: 10, ..NewVolume::in_zone(A) }).unwrap();
            let (first, standby) = (cloud.controller(), cloud.controller());
            sleep(seconds(600)).await;
            cloud.inject(late("ModifyVolume"));
            first.with_timeout(seconds(5)).set_iops(&id, 3_500).await.unwrap_err();
            let second = if restarts == 0 { standby } else { cloud.controller() };
            retrying(async || second.set_iops(&id, 3_500).await).await.unwrap();
            sleep(seconds(5)).await;
            let last = if restarts == 2 { cloud.controller() } else { second };
            retrying(async || last.set_iops(&id, 4_000).await).await.unwrap();
            sleep(seconds(60)).await;
            assert_eq!(cloud.volume(&id).unwrap().settings.iops, Some(4_000), "restarts: {restarts}");
        });
    }
}

#[test]
fn a_predecessors_late_modification_does_not_outlast_a_request_that_takes_it_back() {
    simulate(async {
        let cloud = Cloud::new();
        let quick = Delay::Fixed(seconds(1));
        cloud.configure(|model| (model.timing.modify, model.timing.optimize) = (quick, quick));
        let id = cloud.add_volume(NewVolume { size_gib: 10, ..NewVolume::in_zone(A) }).unwrap();
        let (first, standby) = (cloud.controller(), cloud.controller());
        sleep(seconds(600)).await;
        cloud.inject(late("ModifyVolume"));
        first.with_timeout(seconds(5)).set_iops(&id, 3_500).await.unwrap_err();
        retrying(async || standby.set_iops(&id, 3_000).await).await.unwrap();
        sleep(seconds(60)).await;
        assert_eq!(cloud.volume(&id).unwrap().settings.iops, Some(3_000));
    });
}
