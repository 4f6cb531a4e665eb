//! What a read that is out of date, in whole or in part, must not be taken for.

use jiff::SignedDuration;
use zonal_csi::sandbox::NewVolume;

use super::rig::*;

#[test]
fn an_old_row_of_a_deleted_volume_is_not_taken_for_a_twin() {
    for is_deleted_elsewhere in [false, true] {
        simulate(async {
            let cloud = Cloud::new();
            let driver = cloud.controller();
            let first = driver.create("v").await.unwrap();
            sleep(seconds(60)).await;
            if is_deleted_elsewhere { cloud.controller() } else { driver.clone() }
                .delete(&first)
                .await
                .unwrap();
            let goes_back = async {
                while cloud.volumes().is_empty() {
                    sleep(seconds(1) / 100).await;
                }
                cloud.stale_row(&first, seconds(9));
            };
            let (second, ()) = futures::join!(driver.create("v"), goes_back);
            assert_eq!(Vec::from_iter(cloud.volumes().into_iter().map(|it| it.id)), [second.unwrap()]);
        });
    }
}

#[test]
fn a_repeated_publish_notices_a_detach_or_a_move_by_hand() {
    for is_moved in [false, true] {
        simulate(async {
            let cloud = Cloud::new();
            let (driver, id) = (cloud.settled_controller().await, cloud.free_volume(A));
            let (node, other) = (cloud.node(A), cloud.node(A));
            driver.publish(&id, &node).await.unwrap();
            sleep(seconds(60)).await;
            if !is_moved {
                cloud.inject(Fault::stuck_detaching());
            }
            cloud.detach(&id, &node).unwrap();
            if is_moved {
                cloud.attach(&id, &other, "/dev/sdf").unwrap();
            }
            cloud.inject(Fault::stale("DescribeVolumes", seconds(5)));
            let (code, words) = if is_moved {
                (Code::FailedPrecondition, other.as_str())
            } else {
                (Code::Unavailable, "detaching")
            };
            assert_fails(driver.publish(&id, &node).await, code, words);
        });
    }
}

#[test]
fn a_wrong_clock_does_not_make_a_young_attachment_old() {
    for hours in [1, -1] {
        simulate(async {
            let cloud = Cloud::new();
            let (driver, node) =
                (cloud.controller_with(Config::default(), SignedDuration::from_hours(hours)), cloud.node(A));
            let id = driver.create("v").await.unwrap();
            driver.publish(&id, &node).await.unwrap();
            cloud.inject(Fault::stuck_detaching());
            cloud.inject(Fault::stale("DescribeVolumes", seconds(10)));
            assert_fails(driver.unpublish(&id, &node).await, Code::Unavailable, "detaching");
        });
    }
}

#[test]
fn a_snapshot_that_was_just_deleted_elsewhere_is_not_returned() {
    simulate(async {
        let cloud = Cloud::new();
        let (id, first, second) =
            (cloud.free_volume(A), cloud.controller(), cloud.settled_controller().await);
        let deleted = first.snapshot("s", &id, &[]).await.unwrap();
        sleep(seconds(60)).await;
        first.delete_snapshot(&deleted).await.unwrap();
        cloud.inject(Fault::stale("DescribeSnapshots", seconds(5)));
        let made = second.snapshot("s", &id, &[]).await.unwrap();
        assert_eq!(Vec::from_iter(cloud.snapshots().into_iter().map(|it| it.id)), [made]);
    });
}

#[test]
fn a_snapshot_that_cannot_be_locked_yet_is_no_success() {
    simulate(async {
        let cloud = Cloud::new();
        let (id, driver) = (cloud.free_volume(A), cloud.settled_controller().await);
        cloud.hazards(|hazards| hazards.refuse_locks_while_pending = true);
        let class = [("lockMode", "governance"), ("lockDuration", "1")];
        let made = retrying(async || driver.snapshot("s", &id, &class).await).await.unwrap();
        assert!(cloud.snapshot(&made).unwrap().lock.is_some());
    });
}

#[test]
fn a_read_from_before_a_failover_does_not_fail_the_attach_in_the_zone_that_it_shows() {
    simulate(async {
        let cloud = Cloud::new();
        let (id, node, driver) = (cloud.free_volume(A), cloud.node(A), cloud.settled_controller().await);
        let place = |active: &str, standby: &str| {
            let zones = (active.to_owned(), Some(standby.to_owned()));
            cloud.edit_volume(&id, |volume| (volume.zone, volume.standby_zone) = zones).unwrap();
        };
        place(A, "us-east-1b");
        sleep(seconds(60)).await;
        place("us-east-1b", A);
        cloud.inject(Fault::stale("DescribeVolumes", seconds(5)).times(1));
        driver.publish(&id, &node).await.unwrap();
        assert!(cloud.is_attached(&id, &node));
    });
}

#[test]
fn a_clone_gets_the_size_that_its_source_has_just_grown_to() {
    simulate(async {
        let cloud = Cloud::new();
        let new = NewVolume { kms_key: Some("alias/aws/ebs".into()), ..NewVolume::in_zone(A) };
        let (source, driver) = (cloud.add_volume(new).unwrap(), cloud.settled_controller().await);
        cloud.edit_volume(&source, |volume| volume.settings.size_gib = 2).unwrap();
        cloud.inject(Fault::stale("DescribeVolumes", seconds(9)));
        let clone = driver.clone_volume("copy", &source).await.unwrap();
        assert_eq!(cloud.volume(&clone).unwrap().settings.size_gib, 2);
    });
}
