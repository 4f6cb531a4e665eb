//! While every call about one zone fails or hangs, the other zones go on.

use std::time::Duration;

use futures::future::join_all;
use zonal_csi::sandbox::{NewVolume, Outage};

use super::rig::*;

const OUTAGES: [Outage; 2] = [Outage::Fails, Outage::Hangs];

/// Volumes and their nodes, ten to a node.
fn volumes(cloud: &Cloud, zone: &str, count: usize, is_attached: bool) -> Vec<(String, String)> {
    let nodes = Vec::from_iter((0..count.div_ceil(10)).map(|_| cloud.node(zone)));
    let pair = |index: usize| {
        let (new, node) = (NewVolume::in_zone(zone), &nodes[index / 10]);
        let device = format!("/dev/sd{}", char::from(b'f' + (index % 10) as u8));
        let new = if is_attached { new.attached_to(node, &device) } else { new };
        (cloud.add_volume(new).unwrap(), node.clone())
    };
    (0..count).map(pair).collect()
}

/// Repeats a call that must fail, as an orchestrator with no back-off would.
async fn in_vain<T>(call: impl AsyncFn() -> Reply<T>) {
    loop {
        assert_eq!(call().await.err().map(|status| status.code()), Some(Code::Unavailable));
        sleep(seconds(1)).await;
    }
}

async fn beside<T>(background: impl Future, work: impl Future<Output = T>) -> T {
    tokio::select! {
        biased;
        value = Box::pin(work) => value,
        _ = Box::pin(background) => panic!("the background calls ended"),
    }
}

/// Makes calls at once that must all succeed, and returns how long they took.
async fn time<T>(calls: impl IntoIterator<Item = impl Future<Output = Reply<T>>>) -> Duration {
    let began = Instant::now();
    join_all(calls).await.into_iter().for_each(|reply| drop(reply.unwrap()));
    began.elapsed()
}

/// Returns how long each kind of work takes in zone a while 200 detaches in zone b are being retried.
fn times_beside_detaches(outage: Option<Outage>) -> [Duration; 5] {
    simulate(async {
        let cloud = Cloud::new();
        let driver = cloud.settled_controller().await;
        let lost = volumes(&cloud, B, if outage.is_some() { 200 } else { 0 }, true);
        let (free, attached) = (volumes(&cloud, A, 201, false), volumes(&cloud, A, 10, true));
        outage.into_iter().for_each(|outage| cloud.lose_zone(B, outage));
        let (began, reads) = (Instant::now(), cloud.calls().count("Describe*"));
        let retries = async {
            join_all(lost.iter().map(|(id, node)| in_vain(async || driver.unpublish(id, node).await))).await;
            std::future::pending::<()>().await;
        };
        let work = async {
            sleep(seconds(1)).await;
            let names = Vec::from_iter((0..10).map(|index| format!("new-{index}")));
            [
                time(free[..1].iter().map(|(id, node)| driver.publish(id, node))).await,
                time(free[1..].iter().map(|(id, node)| driver.publish(id, node))).await,
                time(attached.iter().map(|(id, _)| driver.validate(id))).await,
                time(names.iter().map(|name| driver.create(name))).await,
                time(attached.iter().map(|(id, node)| driver.unpublish(id, node))).await,
            ]
        };
        let times = beside(retries, work).await;
        assert!(cloud.calls().count("Describe*") - reads <= 5 * began.elapsed().as_secs() + 8);

        cloud.end_outages();
        time(lost.iter().map(|(id, node)| retrying(async || driver.unpublish(id, node).await))).await;
        assert!(lost.iter().all(|(id, _)| cloud.is_free(id)));
        times
    })
}

#[test]
fn the_detaches_of_a_lost_zone_hardly_delay_the_work_in_another() {
    let usual = times_beside_detaches(None);
    for outage in OUTAGES {
        let times = times_beside_detaches(Some(outage));
        let is_prompt = times.iter().zip(usual).all(|(time, usual)| *time < usual + seconds(4));
        assert!(is_prompt, "{outage:?}: {times:?}, and usually {usual:?}");
    }
}

#[test]
fn a_read_that_is_merged_with_one_of_a_lost_volume_is_answered_soon() {
    for outage in OUTAGES {
        simulate(async {
            let cloud = Cloud::new();
            let driver = cloud.settled_controller().await;
            let (lost, healthy) = (volumes(&cloud, B, 3, false), volumes(&cloud, A, 20, false));
            cloud.lose_zone(B, outage);
            let retries =
                join_all(lost.iter().map(|(id, node)| in_vain(async || driver.publish(id, node).await)));
            let work = async {
                let first = time(healthy.iter().map(|(id, node)| driver.publish(id, node))).await;
                sleep(seconds(30)).await;
                (first, time(healthy.iter().map(|(id, _)| driver.validate(id))).await)
            };
            let (first, later) = beside(retries, work).await;
            assert!(first < seconds(20) && later < seconds(1), "{outage:?}: {first:?}, then {later:?}");
        });
    }
}

#[test]
fn creates_that_are_retried_in_a_lost_zone_hardly_delay_those_in_another() {
    for outage in OUTAGES {
        simulate(async {
            let cloud = Cloud::new();
            let driver = cloud.settled_controller().await;
            let names = |prefix, count| Vec::from_iter((0..count).map(|index| format!("{prefix}-{index}")));
            let (lost, healthy) = (names("lost", 100), names("healthy", 10));
            // The search for these names finds volumes in the lost zone.
            time(lost[..2].iter().map(|name| driver.create_in(B, name))).await;
            cloud.lose_zone(B, outage);
            let retries = join_all(lost.iter().map(|name| in_vain(async || driver.create_in(B, name).await)));
            let work = async {
                sleep(seconds(60)).await;
                time(healthy.iter().map(|name| driver.create(name))).await
            };
            let took = beside(retries, work).await;
            assert!(took < seconds(8), "{outage:?}: {took:?}");
        });
    }
}

#[test]
fn the_detaches_of_a_lost_zone_leave_nomads_queue_to_others_and_succeed_once_it_returns() {
    for outage in OUTAGES {
        simulate(async {
            let cloud = Cloud::new();
            let driver = cloud.settled_controller().await.with_timeout(seconds(120));
            let lost = volumes(&cloud, B, 12, true);
            cloud.lose_zone(B, outage);
            for (index, (id, node)) in lost.iter().cycle().take(48).enumerate() {
                let began = Instant::now();
                assert_fails(driver.unpublish(id, node).await, Code::Unavailable, "retry");
                let most = seconds(if index == 0 { 20 } else { 3 });
                assert!(began.elapsed() < most, "{outage:?}, call {index}: {:?}", began.elapsed());
            }
            cloud.end_outages();
            for (id, node) in &lost {
                driver.unpublish(id, node).await.unwrap();
                assert!(cloud.is_free(id));
            }
        });
    }
}

#[test]
fn a_slow_detach_beside_a_lost_zone_still_finishes() {
    simulate(async {
        let cloud = Cloud::new();
        let driver = cloud.settled_controller().await;
        let (lost, (id, node)) = (volumes(&cloud, B, 1, true).remove(0), cloud.attached_volume());
        cloud.lose_zone(B, Outage::Fails);
        cloud.inject(Fault::delay("*", seconds(5)).on(&id));
        let retries = in_vain(async || driver.unpublish(&lost.0, &lost.1).await);
        beside(retries, retrying(async || driver.unpublish(&id, &node).await)).await.unwrap();
        assert!(cloud.is_free(&id));
    });
}
