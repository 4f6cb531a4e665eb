//! When sets are taken.

use std::{collections::BTreeSet, time::Duration};

use tokio::time::sleep;
use zonal_csi::sandbox::{Fault, Millis, Outage, Region};

use super::{A, B, COPYING, HOUR, MINUTE, Scene, case, minutes, next_slot};
use crate::schedules::sets::{Set, sets_of, slot};

/// Each slot that began after `since`, and over a minute ago, must have one set, from its first minute.
#[track_caller]
fn assert_punctual(region: &Region, claim: &str, every: Millis, since: Millis) {
    let (sets, first) = (sets_of(region, claim), slot(claim, every, since) + every);
    assert!(first < region.now() - MINUTE, "no slot has begun");
    for start in (first..region.now() - MINUTE).step_by(every as usize) {
        // EC2's times agree to within two seconds.
        let of_slot = sets.iter().filter(|set| (start..start + every).contains(&(set.taken + 2000)));
        let delays = Vec::from_iter(of_slot.map(|set| set.taken.saturating_sub(start)));
        assert!(matches!(delays[..], [..MINUTE]), "{claim} has sets {delays:?} ms after its slot at {start}");
    }
}

#[test]
fn each_workload_gets_one_set_within_a_minute_of_its_own_slot() {
    case(async |scene @ Scene { region, shop, .. }| {
        let workloads: [&[&str]; 3] = [&["cache"], &["data", "wal"], &["queue", "queue-index", "queue-log"]];
        workloads.iter().for_each(|claims| drop(shop.workload(claims, A, "every=10m, last=9")));
        let (_steward, began) = (scene.steward(""), region.now());
        minutes(45).await;
        let mut offsets = BTreeSet::new();
        for claims in workloads {
            let sets = sets_of(region, claims[0]);
            assert!(sets[0].taken < began + MINUTE && sets.iter().all(|set| set.claims() == claims));
            assert_punctual(region, claims[0], 10 * MINUTE, sets[0].taken);
            offsets.insert(sets[1].taken % (10 * MINUTE) / 10_000);
        }
        assert_eq!((offsets.len(), shop.events()), (3, vec![]));
    });
}

#[test]
fn a_lost_zone_delays_no_set_of_another() {
    for outage in [Outage::Hangs, Outage::Fails] {
        case(async |scene @ Scene { region, shop, .. }| {
            let names = Vec::from_iter((0..40).map(|number| format!("db-{number}")));
            for (index, name) in names.iter().enumerate() {
                let claims = [name.as_str(), &format!("{name}-wal")];
                shop.workload(
                    &claims[..=usize::from(index < 8)],
                    [A, B, B, B][index % 4],
                    "every=2m, last=9",
                );
            }
            region.lose_zone(B, outage);
            let (_steward, began) = (scene.steward("--schedule-interval=5m"), region.now());
            minutes(5).await;
            for name in names.iter().step_by(4) {
                let first = sets_of(region, name).first().map(|set| set.taken - began);
                assert!(first.is_some_and(|it| it < MINUTE), "{name} got its first set after {first:?} ms");
                assert_punctual(region, name, 2 * MINUTE, began + MINUTE);
            }
            shop.assert_event("db-1 SnapshotFailed", "");

            region.end_outages();
            minutes(3).await;
            assert!(names.iter().all(|name| sets_of(region, name).iter().any(Set::is_complete)));
        });
    }
}

#[test]
fn a_region_that_hangs_delays_no_set() {
    case(async |scene @ Scene { region, far, shop }| {
        let intervals = [("one", 1), ("two", 2), ("three", 3), ("five", 5), ("nine", 9)];
        for (name, every) in intervals {
            shop.workload(&[name], A, &format!("every={every}m, last=1, copy-to=us-west-2"));
        }
        far.lose_region(Outage::Hangs);
        let (_steward, began) = (scene.steward(COPYING), region.now());
        minutes(25).await;
        for (name, every) in intervals {
            assert_punctual(region, name, every * MINUTE, began + MINUTE);
            shop.assert_event(&format!("{name} SnapshotCopyFailed"), "us-west-2");
        }
    });
}

#[test]
fn a_deletion_that_hangs_delays_no_set() {
    case(async |scene @ Scene { region, shop, .. }| {
        shop.workload(&["data"], A, "every=2m, last=1");
        region.inject(Fault::hang("DeleteSnapshot"));
        let (_steward, began) = (scene.steward(""), region.now());
        minutes(30).await;
        assert_punctual(region, "data", 2 * MINUTE, began + MINUTE);
        shop.assert_event("data SnapshotNotDeleted", "");
    });
}

#[test]
fn downtime_is_made_up_for_with_one_set_and_a_restart_takes_none() {
    case(async |scene @ Scene { region, shop, .. }| {
        shop.workload(&["data", "wal"], A, "every=1h, hourly=24");
        for expected in [1, 2] {
            minutes(5 * 60).await;
            next_slot(region, "data", HOUR, 20 * MINUTE).await;
            for _ in 0..2 {
                let _steward = scene.steward("");
                minutes(5).await;
                assert_eq!(sets_of(region, "data").len(), expected);
            }
        }
    });
}

#[test]
fn a_call_whose_outcome_is_unknown_makes_one_set_even_if_its_steward_dies() {
    for dies in [false, true] {
        case(async |scene @ Scene { region, shop, .. }| {
            shop.workload(&["data", "wal"], A, "every=1h, last=9");
            region.configure(|model| model.rules.snapshot_interval = Duration::ZERO);
            region.delay_write("CreateSnapshots", Duration::from_secs(29));
            next_slot(region, "data", HOUR, 0).await;
            let steward = scene.steward("");
            steward.process.kill_at_write(dies.into());
            while dies && !steward.process.is_dead() {
                sleep(Duration::from_millis(100)).await;
            }
            let _next = dies.then(|| scene.steward(""));
            minutes(10).await;
            assert_eq!(sets_of(region, "data").len(), 1);
        });
    }
}

#[test]
fn a_set_that_fails_is_taken_again_but_ever_less_often() {
    case(async |scene @ Scene { region, shop, .. }| {
        shop.workload(&["data", "wal"], A, "every=2h, last=9");
        region.inject(Fault::ends_in_failure("CreateSnapshots"));
        next_slot(region, "data", 2 * HOUR, 0).await;
        let _steward = scene.steward("");
        minutes(60).await;
        let attempts = region.calls().count("CreateSnapshots");
        assert!((5..15).contains(&attempts), "{attempts} attempts in an hour");
        shop.assert_event("data SnapshotFailed", "could not be completed");

        region.clear_faults();
        minutes(12).await;
        assert!(matches!(&sets_of(region, "data")[..], [only] if only.is_complete()));
    });
}

#[test]
fn a_slot_that_begins_just_after_the_first_set_gets_no_warning() {
    case(async |scene @ Scene { region, shop, .. }| {
        shop.workload(&["data"], A, "every=10m, last=9");
        next_slot(region, "data", 10 * MINUTE, 10 * MINUTE - 50_000).await;
        let (_steward, began) = (scene.steward(""), region.now());
        minutes(5).await;
        assert_punctual(region, "data", 10 * MINUTE, began);
        assert_eq!((sets_of(region, "data").len(), shop.events()), (2, vec![]));
    });
}
