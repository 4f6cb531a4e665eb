//! Copies in another region.

use std::time::Duration;

use zonal_csi::sandbox::{Delay, Fault, NewVolume, Outage, SnapshotState};

use super::{A, COPYING, HOUR, MINUTE, Scene, case, minutes, next_slot, snapshots_take};
use crate::schedules::sets::{Set, ids, sets, sets_of};

#[test]
fn copies_are_incremental_under_the_destinations_key_and_have_their_own_retention() {
    for (flags, key) in [(COPYING, "alias/backups"), ("--copy-region=us-west-2=", "alias/aws/ebs")] {
        case(async |scene @ Scene { region, far, shop }| {
            let instance =
                shop.workload(&["data", "wal"], A, "every=10m, last=3, copy-to=us-west-2, copy-last=1");
            assert!(["data", "wal"].iter().all(|it| region.write(&instance, &shop.volume(it), it)));
            next_slot(region, "data", 10 * MINUTE, 0).await;
            let _steward = scene.steward(flags);
            minutes(45).await;
            let (here, there) = (sets(region), sets(far));
            assert_eq!((here.len(), ids(&there), there[0].taken), (3, ids(&here[2..]), here[2].taken));
            let keyed = NewVolume { kms_key: Some(key.into()), ..NewVolume::in_zone("us-west-2a") };
            let arn = far.volume(&far.add_volume(keyed).unwrap()).unwrap().kms_key;
            for (claim, volume) in &there[0].members {
                let copy = &there[0].pieces.iter().find(|piece| piece.volume == *volume).unwrap().id;
                assert_eq!(far.content(copy).unwrap(), [claim.as_str()]);
                assert_eq!(far.snapshot(copy).unwrap().kms_key, arn);
            }
            let incremental = Vec::from_iter(far.snapshot_copies().iter().map(|copy| copy.incremental));
            assert_eq!((incremental, shop.events()), ([vec![false; 2], vec![true; 8]].concat(), vec![]));
        });
    }
}

#[test]
fn a_set_stays_while_it_is_copied_and_a_slow_copy_is_followed_by_the_newest() {
    case(async |scene @ Scene { region, far, shop }| {
        shop.workload(&["data", "wal"], A, "every=5m, last=1, copy-to=us-west-2, copy-last=9");
        snapshots_take(far, 22);
        next_slot(region, "data", 5 * MINUTE, 0).await;
        let _steward = scene.steward(COPYING);
        minutes(19).await;
        let here = sets(region);
        assert_eq!((here.len(), ids(&sets(far))), (2, ids(&here[..1])));
        minutes(34).await;
        let there = sets(far);
        assert_eq!(Vec::from_iter(there.iter().map(Set::is_complete)), [true, true, false]);
        assert!(there[1].taken > there[0].taken + 15 * MINUTE);
        assert!(!ids(&sets(region)).contains(&&*there[0].id) && shop.events().is_empty());
    });
}

#[test]
fn copies_that_have_fallen_behind_catch_up() {
    case(async |scene @ Scene { region, far, shop }| {
        shop.workload(&["data"], A, "every=1m, last=1, copy-to=us-west-2");
        snapshots_take(far, 10);
        let _steward = scene.steward(COPYING);
        minutes(5).await;
        for region in [region, far] {
            region.configure(|model| model.timing.snapshot = Delay::Fixed(Duration::from_secs(2)));
        }
        minutes(15).await;
        next_slot(region, "data", MINUTE, 55_000).await;
        assert_eq!(ids(&sets(far)).last(), ids(&sets(region)).last());
    });
}

#[test]
fn more_than_twenty_copies_wait_their_turn_without_a_warning() {
    case(async |scene @ Scene { far, shop, .. }| {
        for number in 0..15 {
            let claims = ["a", "b", "c"].map(|letter| format!("db-{number}{letter}"));
            shop.workload(&claims.each_ref().map(String::as_str), A, "every=31d, last=1, copy-to=us-west-2");
        }
        snapshots_take(far, 3);
        let _steward = scene.steward(&format!("{COPYING} --schedule-interval=5m"));
        minutes(15).await;
        assert!(far.calls().count_outcome("CopySnapshot", "ResourceLimitExceeded") > 0);
        assert!(sets(far).iter().all(Set::is_complete));
        assert_eq!((far.snapshots().len(), far.snapshot_copies().len(), shop.events()), (45, 45, vec![]));
    });
}

#[test]
fn a_bad_key_is_named_and_tried_ever_less_often_and_the_last_good_copy_stays() {
    case(async |scene @ Scene { region, far, shop }| {
        shop.workload(&["data", "index", "wal"], A, "every=2h, last=1, copy-to=us-west-2");
        next_slot(region, "data", 2 * HOUR, 2 * HOUR - 10 * MINUTE).await;
        let _steward = scene.steward(COPYING);
        minutes(9).await;
        let good = sets(far);
        far.inject(Fault::broken_key("alias/backups"));
        minutes(60).await;
        shop.assert_event("data SnapshotCopyFailed", "KMS keys");
        let failed = far.snapshot_copies().len() - 3;
        assert!((3 * 5..3 * 15).contains(&failed), "{failed} copies have failed in an hour");
        assert_eq!(ids(&Vec::from_iter(sets(far).into_iter().filter(Set::is_complete))), ids(&good));

        far.clear_faults();
        minutes(15).await;
        assert_eq!((ids(&sets(far)), far.snapshots().len()), (ids(&sets(region)), 3));
        assert!(sets(far)[0].is_complete());
    });
}

#[test]
fn a_snapshot_that_cannot_be_copied_does_not_keep_newer_sets_from_the_region() {
    case(async |scene @ Scene { region, far, shop }| {
        shop.workload(&["data", "wal"], A, "every=10m, last=1, copy-to=us-west-2");
        next_slot(region, "data", 10 * MINUTE, 0).await;
        let _steward = scene.steward(COPYING);
        while region.snapshots().is_empty() {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        far.inject(Fault::ends_in_failure("CopySnapshot").on(&region.snapshots()[0].id));
        minutes(25).await;
        assert!(matches!(&sets(far)[..], [only] if only.is_complete()), "{:#?}", sets(far));
    });
}

#[test]
fn a_copy_whose_outcome_is_unknown_is_made_once() {
    case(async |scene @ Scene { far, shop, .. }| {
        shop.workload(&["data", "wal"], A, "every=31d, last=1, copy-to=us-west-2");
        far.delay_write("CopySnapshot", Duration::from_secs(29));
        far.inject(Fault::lost_reply("CopySnapshot").times(1));
        let _steward = scene.steward(COPYING);
        minutes(10).await;
        assert!(sets(far)[0].is_complete() && far.snapshot_copies().len() == 2);
    });
}

#[test]
fn the_set_of_a_pod_that_is_gone_is_copied_once_for_all_its_claims() {
    case(async |scene @ Scene { region, far, shop }| {
        let schedule = "every=31d, last=1, copy-to=us-west-2";
        shop.workload(&["data", "wal"], A, schedule);
        shop.schedule("wal", schedule);
        snapshots_take(region, 5);
        let _steward = scene.steward(COPYING);
        minutes(2).await;
        shop.remove("pods", "data");
        minutes(15).await;
        assert!(matches!(&sets(far)[..], [only] if only.is_complete() && only.pieces.len() == 2));
    });
}

#[test]
fn while_the_region_is_lost_nothing_is_deleted_and_afterwards_both_catch_up() {
    case(async |scene @ Scene { region, far, shop }| {
        shop.workload(&["data"], A, "every=10m, last=1, copy-to=us-west-2");
        next_slot(region, "data", 10 * MINUTE, 0).await;
        let _steward = scene.steward(COPYING);
        minutes(5).await;
        far.lose_region(Outage::Fails);
        minutes(30).await;
        assert_eq!(sets_of(region, "data").len(), 4);
        far.end_outages();
        minutes(10).await;
        assert_eq!((sets(region).len(), ids(&sets(far))), (1, ids(&sets(region))));
        assert!(!sets(far)[0].has(SnapshotState::Pending));
    });
}

#[test]
fn a_lost_destination_does_not_have_this_regions_snapshots_counted_over_and_over() {
    case(async |scene @ Scene { region, far, shop }| {
        shop.workload(&["data"], A, "every=31d, last=1, copy-to=us-west-2");
        far.lose_region(Outage::Fails);
        let _steward = scene.steward(COPYING);
        minutes(20).await;
        let before = region.calls().count("DescribeSnapshots");
        minutes(30).await;
        assert!(region.calls().count("DescribeSnapshots") - before < 10);
    });
}
