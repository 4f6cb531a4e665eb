//! Retries get further however short their deadline, and no call holds up Nomad's queue until its own.

use std::time::Duration;

use zonal_csi::sandbox::{Delay, NewVolume};

use super::rig::*;

/// Deadlines, each with the gap between retries. The sidecars' gap grows to five minutes.
const CALLERS: [(Duration, Duration); 4] = [
    (seconds(2), seconds(1)),
    (seconds(2), seconds(300)),
    (seconds(5), seconds(1)),
    (seconds(10), seconds(16)),
];

#[test]
fn every_wait_for_a_fresh_read_ends_for_a_caller_with_a_short_deadline() {
    for (timeout, gap) in CALLERS {
        simulate(async {
            let cloud = Cloud::new();
            let (id, node) = (cloud.controller().create("v").await.unwrap(), cloud.node(A));
            let driver = cloud.controller().with_timeout(timeout);
            assert_eq!(retrying_every(gap, async || driver.create("v").await).await.unwrap(), id);

            cloud.inject(Fault::lost_reply("CreateVolume").times(4));
            retrying_every(gap, async || driver.create("w").await).await.unwrap();
            assert_eq!(cloud.volumes().len(), 2);

            cloud.inject(Fault::lost_reply("AttachVolume").times(1));
            retrying_every(gap, async || driver.publish(&id, &node).await).await.unwrap();
            assert!(cloud.is_attached(&id, &node));

            for _ in 0..2 {
                retrying_every(gap, async || driver.expand(&id, 2).await).await.unwrap();
                assert_eq!(cloud.volume(&id).unwrap().settings.size_gib, 2);
            }
            retrying_every(gap, async || driver.unpublish(&id, "").await).await.unwrap();
            assert!(cloud.is_free(&id));

            let message = pb::ControllerGetVolumeRequest { volume_id: "vol-0123456789abcdef0".into() };
            let get = async || driver.csi.controller_get_volume(driver.request(message.clone())).await;
            assert_fails(retrying_every(gap, get).await, Code::NotFound, "does not exist");
        });
    }
}

#[test]
fn each_retry_of_a_create_skips_one_earlier_volume_of_its_name() {
    simulate(async {
        let cloud = Cloud::new();
        let (other, snapshot) = (cloud.controller(), cloud.add_snapshot(&cloud.free_volume(A), &[]).unwrap());
        for _ in 0..6 {
            other.delete(&other.restore("v", &snapshot).await.unwrap()).await.unwrap();
        }
        sleep(seconds(60)).await;
        cloud.inject(Fault::delay("DescribeVolumes", seconds(3)));
        let driver = cloud.controller().with_timeout(seconds(2));
        // The first attempt is spent on the search by name.
        for _ in 0..1 + 6 {
            driver.create("v").await.unwrap_err();
            sleep(seconds(16)).await;
        }
        driver.create("v").await.ok();
        assert_eq!(cloud.volumes().len(), 2, "the snapshot's volume, and the new one");
    });
}

#[test]
fn a_publish_ends_although_another_request_comes_between_its_retries() {
    simulate(async {
        let cloud = Cloud::new();
        let ((id, node), driver) = (cloud.attached_volume(), cloud.controller().with_timeout(seconds(2)));
        let publish = async || {
            driver.expand(&id, 200).await.ok();
            driver.publish(&id, &node).await
        };
        retrying(publish).await.unwrap();
    });
}

#[test]
fn a_resumed_publish_does_not_back_out_what_another_controller_has_attached() {
    simulate(async {
        let cloud = Cloud::new();
        let config = Config { stuck_attach_after: seconds(8), ..Config::default() };
        let first = cloud.controller_with(config, jiff::SignedDuration::ZERO).with_timeout(seconds(2));
        let (id, node) = (cloud.free_volume(A), cloud.node(A));
        cloud.inject(Fault::stuck_attaching().times(1));
        cloud.inject(Fault::stuck_detaching().times(1));
        while cloud.calls().count("DetachVolume") == 0 {
            first.publish(&id, &node).await.unwrap_err();
        }
        cloud.clear_faults();
        let second = cloud.controller();
        retrying(async || second.publish(&id, &node).await).await.unwrap();
        sleep(seconds(60)).await;
        let attachment = || cloud.volume(&id).unwrap().attachment(&node).map(|it| format!("{it:?}"));
        let reported = attachment();
        retrying(async || first.publish(&id, &node).await).await.unwrap();
        assert_eq!(attachment(), reported);
    });
}

#[test]
fn a_slow_search_by_tag_only_delays_a_create() {
    for (timeout, gap) in CALLERS.into_iter().chain([(seconds(60), seconds(1))]) {
        for search_time in [seconds(16), seconds(30)] {
            simulate(async {
                let cloud = Cloud::new();
                cloud.hazards(|hazards| hazards.search_time = search_time);
                let driver = cloud.controller().with_timeout(timeout);
                let id = retrying_every(gap, async || driver.create("v").await).await.unwrap();
                assert_eq!(Vec::from_iter(cloud.volumes().into_iter().map(|it| it.id)), [id]);
            });
        }
    }
}

#[test]
fn a_resumed_operation_does_not_answer_from_a_read_that_it_made_long_ago() {
    simulate(async {
        let cloud = Cloud::new();
        let first = cloud.controller();
        let deleted = first.create("v").await.unwrap();
        cloud.hazards(|hazards| hazards.search_time = seconds(16));
        let driver = cloud.controller().with_timeout(seconds(2));
        for _ in 0..2 {
            driver.create("v").await.unwrap_err();
            sleep(seconds(60)).await;
        }
        first.delete(&deleted).await.unwrap();
        sleep(seconds(60)).await;
        let made = retrying(async || driver.create("v").await).await.unwrap();
        assert_eq!(Vec::from_iter(cloud.volumes().into_iter().map(|it| it.id)), [made]);
    });
}

/// The times are those of the simulated clock, so they do not depend on the machine.
#[test]
fn a_wait_that_lasts_ends_long_before_nomads_deadline() {
    simulate(async {
        let cloud = Cloud::new();
        let hour = Delay::Fixed(seconds(3_600));
        cloud.configure(|model| (model.timing.initialize, model.timing.modify) = (hour, hour));
        let (driver, node) = (cloud.settled_controller().await.with_timeout(seconds(120)), cloud.node(A));
        let assert_yields = async |call: std::pin::Pin<Box<dyn Future<Output = Reply<()>> + '_>>, words| {
            let began = Instant::now();
            assert_fails(call.await, Code::Unavailable, words);
            assert!(began.elapsed() < seconds(40), "{words}: {:?}", began.elapsed());
        };

        let id = cloud.free_volume(A);
        assert_yields(Box::pin(driver.expand(&id, 2)), "modifying").await;

        let (id, holder) = cloud.attached_volume();
        cloud.set_instance_state(&holder, InstanceState::ShuttingDown).unwrap();
        assert_yields(Box::pin(driver.publish(&id, &node)), "shutting-down").await;

        let snapshot_id = cloud.add_snapshot(&cloud.add_volume(NewVolume::in_zone(A)).unwrap(), &[]).unwrap();
        let id = driver.restore("restored", &snapshot_id).await.unwrap();
        let context = [("blockattachuntilinitialized", "true")];
        assert_yields(Box::pin(driver.publish_with(&id, &node, &context)), "initializing").await;

        cloud.inject(Fault::stuck_attaching());
        assert_yields(Box::pin(driver.publish(&cloud.free_volume(A), &node)), "attaching").await;

        cloud.inject(Fault::hang("DescribeInstances"));
        assert_yields(Box::pin(driver.publish(&cloud.free_volume(A), &node)), "DescribeInstances").await;
    });
}

#[test]
fn the_retries_of_a_stuck_detach_leave_nomads_queue_to_other_volumes() {
    simulate(async {
        let cloud = Cloud::new();
        let ((id, node), driver) = (cloud.attached_volume(), cloud.settled_controller().await);
        cloud.inject(Fault::stuck_detaching());
        for most in [30, 4, 4].map(seconds) {
            let began = Instant::now();
            assert_fails(driver.unpublish(&id, &node).await, Code::Unavailable, "still detaching");
            assert!(began.elapsed() < most, "{:?}", began.elapsed());
        }
        cloud.clear_faults();
        retrying(async || driver.unpublish(&id, &node).await).await.unwrap();
        assert!(cloud.is_free(&id));
    });
}

#[test]
fn a_detach_that_stays_stuck_after_the_force_leaves_the_queue_too() {
    simulate(async {
        let cloud = Cloud::new();
        let (id, node) = cloud.attached_volume();
        let config = Config { force_detach_after: Some(seconds(5)), ..Config::default() };
        let driver = cloud.controller_with(config, jiff::SignedDuration::ZERO);
        cloud.configure(|model| model.timing.detach = zonal_csi::sandbox::Delay::Fixed(seconds(600)));
        for most in [30, 16, 16].map(seconds) {
            let began = Instant::now();
            assert_fails(driver.unpublish(&id, &node).await, Code::Unavailable, "still detaching");
            assert!(began.elapsed() < most, "{:?}", began.elapsed());
        }
        assert!(cloud.volume(&id).unwrap().attachment(&node).unwrap().forced);
    });
}

#[test]
fn a_volumes_life_costs_at_most_twenty_five_calls() {
    simulate(async {
        let cloud = Cloud::new();
        let (driver, node, lives) = (cloud.controller(), cloud.node(A), 30);
        for number in 0..lives {
            let id = driver.create(&format!("pvc-{number}")).await.unwrap();
            driver.publish(&id, &node).await.unwrap();
            driver.unpublish(&id, &node).await.unwrap();
            driver.delete(&id).await.unwrap();
        }
        assert!(cloud.calls().count("*") <= 25 * lives, "{:?}", cloud.calls());
    });
}
