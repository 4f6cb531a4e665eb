//! What is deleted, and what never is.

use serde_json::json;
use zonal_csi::sandbox::{Fault, Lock, Millis, Region};

use super::{A, B, HOUR, MINUTE, Scene, case, minutes, next_slot};
use crate::{
    schedules::sets::{Set, ids, plant, sets, sets_of},
    support::cluster::CLAIMS,
};

/// Adds sets of the claim `data` that this cluster's schedule took so many hours ago, and returns their snapshots.
fn history(Scene { region, shop, .. }: &Scene, ages: impl IntoIterator<Item = Millis>) -> Vec<String> {
    let volume = shop.volume("data");
    let add = |age| plant(region, ("data", &volume), region.now() - age * HOUR, json!({"origin": "blue"}));
    ages.into_iter().map(add).collect()
}

fn are_left(region: &Region, snapshots: &[String]) -> Vec<bool> {
    let left = region.snapshots();
    snapshots.iter().map(|id| left.iter().any(|it| it.id == *id)).collect()
}

#[test]
fn the_newest_set_of_each_hour_day_and_week_is_kept() {
    case(async |scene @ Scene { region, shop, .. }| {
        shop.workload(&["data"], A, "every=1h, hourly=3, daily=3, weekly=2");
        history(scene, 1..120);
        let (_steward, began) = (scene.steward(""), region.now());
        minutes(10).await;
        let ages = Vec::from_iter(sets(region).iter().map(|set| (began + HOUR - 1 - set.taken) / HOUR));
        // These are 23:00 on Sunday, on Wednesday and on Thursday, and the last three hours.
        assert_eq!(ages, [105, 33, 9, 2, 1, 0]);
    });
}

#[test]
fn sets_that_fail_or_stay_pending_never_push_out_the_last_good_one() {
    for fails in [true, false] {
        case(async |scene @ Scene { region, shop, .. }| {
            shop.workload(&["data"], A, "every=5m, last=1");
            let good = history(scene, [2, 1]);
            match fails {
                true => region.inject(Fault::ends_in_failure("CreateSnapshot")),
                false => super::snapshots_take(region, 600),
            }
            let _steward = scene.steward("");
            minutes(40).await;
            assert_eq!(are_left(region, &good), [false, true]);
            shop.assert_event("data SnapshotFailed", "");
        });
    }
}

#[test]
fn only_what_this_clusters_schedule_made_is_deleted() {
    case(async |scene @ Scene { region, shop, .. }| {
        shop.workload(&["data"], A, "every=5m, last=1");
        let (volume, own) = (shop.volume("data"), history(scene, [5]));
        let manifests = [
            json!({"origin": "green"}),
            json!({"origin": "blue", "is_scheduled": false}),
            json!({"origin": "blue", "format": 2}),
            json!({"origin": "blue", "members": "damaged"}),
        ];
        let mut others =
            manifests.map(|it| plant(region, ("data", &volume), region.now() - HOUR, it)).to_vec();
        // The second is somebody's copy of one of the schedule's snapshots, with its tags.
        others.extend([(); 2].map(|()| region.add_snapshot(&volume, &[]).unwrap()));
        let tags = region.snapshot(&own[0]).unwrap().tags;
        region
            .edit_snapshot(&others[5], |it| (it.tags, it.volume_id) = (tags, "vol-ffffffff".into()))
            .unwrap();
        let _steward = scene.steward("");
        minutes(20).await;
        assert_eq!(are_left(region, &own), [false]);
        assert_eq!(are_left(region, &others), [true; 6]);
    });
}

#[test]
fn nothing_is_deleted_after_a_listing_that_fails_on_a_later_page() {
    case(async |scene @ Scene { region, shop, .. }| {
        shop.workload(&["data"], A, "every=1h, last=1");
        let mut old = history(scene, 1..9);
        old.sort();
        // Pages then have at most two rows, so each listing comes to one of these tokens.
        region.configure(|model| model.chaos.short_page = 1.0);
        for id in &old[5..] {
            let token = hex::encode(format!("after:{id}"));
            region.inject(Fault::error("DescribeSnapshots", "InternalError").on(&token));
        }
        let _steward = scene.steward("");
        minutes(20).await;
        shop.assert_event("data SnapshotFailed", "DescribeSnapshots failed with InternalError");
        assert_eq!(are_left(region, &old), [true; 8]);

        region.configure(|model| model.chaos.short_page = 0.0);
        minutes(12).await;
        assert_eq!(are_left(region, &old), [false; 8]);
    });
}

#[test]
fn removing_or_mistyping_a_schedule_or_removing_a_claim_deletes_nothing() {
    case(async |scene @ Scene { region, shop, .. }| {
        let alone = ["removed", "off", "mistyped", "deleted"];
        alone.iter().for_each(|name| drop(shop.workload(&[name], A, "every=5m, last=2")));
        shop.workload(&["data", "left"], A, "every=5m, last=2");
        shop.workload(&["index", "wal"], A, "every=5m, last=2");
        let _steward = scene.steward("");
        minutes(12).await;
        shop.schedule("removed", None);
        shop.schedule("off", "off");
        shop.schedule("mistyped", "every=5m, lats=2");
        shop.remove(CLAIMS, "deleted");
        shop.pod("data", &["data"]);
        shop.schedule("wal", "every=5m, lats=100");
        minutes(2).await;
        let before = sets(region);
        minutes(30).await;
        let after = sets(region);
        let mut lost = before.iter().filter(|set| !ids(&after).contains(&&*set.id));
        assert!(lost.all(|set| set.claims() == ["data"]) && before.len() >= 12);
        let mut new = after.iter().filter(|set| !ids(&before).contains(&&*set.id));
        assert!(new.all(|set| set.claims() == ["data"] || set.claims() == ["index", "wal"]));
        assert!(sets_of(region, "wal").len() > 6);
    });
}

#[test]
fn deleting_stops_when_the_schedule_is_removed_or_cannot_be_read() {
    for is_removed in [true, false] {
        case(async |scene @ Scene { region, shop, .. }| {
            shop.workload(&["data"], A, "every=1d, last=1");
            history(scene, 1..100);
            region.inject(Fault::delay("DeleteSnapshot", std::time::Duration::from_secs(10)));
            let _steward = scene.steward("");
            minutes(1).await;
            match is_removed {
                true => shop.schedule("data", None),
                false => shop.refuse("GET storageclasses", true),
            }
            minutes(4).await;
            let left = region.snapshots().len();
            minutes(30).await;
            assert!(left < 99 && region.snapshots().len() >= left, "{left}");
        });
    }
}

#[test]
fn the_history_follows_the_name_when_the_claim_gets_another_volume() {
    case(async |scene @ Scene { region, shop, .. }| {
        shop.workload(&["data"], A, "every=10m, last=3");
        let (_steward, old) = (scene.steward(""), shop.volume("data"));
        minutes(20).await;
        next_slot(region, "data", 10 * MINUTE, 5 * MINUTE).await;
        let new = shop.claim("data", B);
        shop.pod("data", &["data"]);
        for expected in [[&old, &old, &new], [&old, &new, &new], [&new, &new, &new]] {
            minutes(10).await;
            assert_eq!(Vec::from_iter(sets(region).iter().map(|set| &set.members["data"])), expected);
        }
    });
}

#[test]
fn a_pods_last_whole_set_outlasts_newer_ones_of_its_single_claims() {
    case(async |scene @ Scene { region, shop, .. }| {
        shop.workload(&["data", "wal"], A, "every=5m, last=1");
        shop.schedule("wal", "every=5m, last=1");
        let _steward = scene.steward("");
        minutes(3).await;
        shop.remove("pods", "data");
        minutes(10).await;
        // The pod comes back with a third claim, and cannot start.
        shop.claim("index", A);
        shop.pod("data", &["data", "index", "wal"]);
        shop.detach("index");
        minutes(10).await;
        assert!(sets(region).iter().any(|set| set.claims() == ["data", "wal"] && set.is_complete()));

        shop.pod("data", &["data", "index", "wal"]);
        minutes(10).await;
        assert!(sets(region).iter().all(|set| set.claims().len() == 3));
    });
}

#[test]
fn a_set_stays_for_a_day_after_a_volume_was_made_from_it() {
    case(async |scene @ Scene { region, shop, .. }| {
        shop.workload(&["data"], A, "every=6h, last=1");
        let (old, made, now) = (history(scene, [2, 1]), shop.claim("drill", B), region.now());
        region
            .edit_volume(&made, |it| (it.snapshot_id, it.created_at) = (Some(old[0].clone()), now))
            .unwrap();
        region.forget_past();
        let _steward = scene.steward("--schedule-interval=5m");
        minutes(23 * 60).await;
        assert_eq!(are_left(region, &old), [true, false]);
        minutes(3 * 60).await;
        assert_eq!(are_left(region, &old), [false, false]);
    });
}

#[test]
fn a_locked_snapshot_gets_a_warning_and_keeps_no_other() {
    case(async |scene @ Scene { region, shop, .. }| {
        shop.workload(&["data"], A, "every=1d, last=1");
        let old = history(scene, [50, 40, 30]);
        let lock = Lock { mode: "governance".into(), cool_off_ends_at: None, expires_at: Millis::MAX };
        region.edit_snapshot(&old[0], |it| it.lock = Some(lock)).unwrap();
        let _steward = scene.steward("");
        minutes(5).await;
        assert_eq!(are_left(region, &old), [true, false, false]);
        assert_eq!(sets(region).iter().filter(|set| Set::is_complete(set)).count(), 2);
        shop.assert_event("data SnapshotNotDeleted", "SnapshotLocked");
    });
}
