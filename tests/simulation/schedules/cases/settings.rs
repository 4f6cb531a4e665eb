//! Which claims a schedule covers, and what is said of a mistake.

use serde_json::json;
use zonal_csi::sandbox::{Fault, NewVolume};

use super::{A, COPYING, HOUR, Scene, case, minutes};
use crate::{
    schedules::{
        sets::{Set, ids, plant, sets, sets_of},
        shop::SCHEDULE,
    },
    support::cluster::{CLAIMS, VOLUMES},
};

fn groups(scene: &Scene) -> Vec<String> {
    let mut groups = Vec::from_iter(sets(&scene.region).iter().map(|set| set.claims().join(" ")));
    groups.sort();
    groups
}

#[test]
fn one_claim_schedules_its_pods_volumes_and_no_other_of_the_instance() {
    case(async |scene @ Scene { region, shop, .. }| {
        let instance = shop.workload(&["wal", "data", "exempt", "theirs"], A, "every=1d, daily=7");
        shop.schedule("exempt", "off");
        shop.edit(VOLUMES, "pv-theirs", json!({"spec": {"csi": {"driver": "ebs.csi.aws.com"}}}));
        region.add_volume(NewVolume::in_zone(A).attached_to(&instance, "/dev/sdz")).unwrap();
        shop.workload(&["unscheduled"], A, "");
        let _steward = scene.steward("");
        minutes(3).await;
        assert_eq!(groups(scene), ["data exempt wal"]);
        assert!(sets(region)[0].is_complete() && region.snapshots().len() == 3);
    });
}

#[test]
fn a_class_schedules_its_claims_but_for_those_that_are_off_or_ephemeral() {
    case(async |scene @ Scene { shop, .. }| {
        let metadata = json!({"annotations": {SCHEDULE: "every=1d, daily=7"}});
        shop.edit("storageclasses", "gp3", json!({"metadata": metadata, "provisioner": "zonal.ebs.csi"}));
        for name in ["data", "wal", "unused", "exempt", "ephemeral", "other-class"] {
            shop.claim(name, A);
        }
        shop.pod("db", &["data", "wal"]);
        shop.schedule("exempt", "off");
        let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": "job", "uid": "job"});
        shop.edit(CLAIMS, "ephemeral", json!({"metadata": {"ownerReferences": [owner]}}));
        shop.edit(CLAIMS, "other-class", json!({"spec": {"storageClassName": "st1"}}));
        let _steward = scene.steward("");
        minutes(3).await;
        assert_eq!(groups(scene), ["data wal", "unused"]);
    });
}

#[test]
fn a_mistake_gets_one_event_that_names_it_and_a_correction_takes_effect() {
    case(async |scene @ Scene { region, shop, .. }| {
        let mistakes = [
            ("key", json!({"annotations": {SCHEDULE: "every=1h, dayly=7"}}), "the nearest is daily"),
            ("comma", json!({"annotations": {SCHEDULE: "every=1h daily=7"}}), "lacks a comma"),
            ("unit", json!({"annotations": {SCHEDULE: "every=1, daily=7"}}), "from 1m to 31d"),
            ("keep", json!({"annotations": {SCHEDULE: "every=1h"}}), "what to keep"),
            ("many", json!({"annotations": {SCHEDULE: "every=1h, hourly=999"}}), "--max-kept-sets is 200"),
            (
                "name",
                json!({"annotations": {"zonal.ebs.csi/snapshot": "every=1h"}}),
                "zonal.ebs.csi/snapshot\"",
            ),
            ("label", json!({"labels": {SCHEDULE: "hourly"}}), "is a label"),
        ];
        for (name, metadata, _) in &mistakes {
            shop.claim(name, A);
            shop.edit(CLAIMS, name, json!({"metadata": metadata}));
        }
        let metadata = json!({"annotations": {SCHEDULE: "hourly"}});
        shop.edit("storageclasses", "slow", json!({"metadata": metadata, "provisioner": "zonal.ebs.csi"}));
        shop.claim("heir", A);
        shop.edit(CLAIMS, "heir", json!({"spec": {"storageClassName": "slow"}}));
        let _steward = scene.steward("");
        minutes(20).await;
        for (name, _, words) in &mistakes {
            shop.assert_event(&format!("{name} SnapshotScheduleInvalid"), words);
        }
        shop.assert_event("heir SnapshotScheduleInvalid", "StorageClass slow");
        assert_eq!((shop.events().len(), region.snapshots().len()), (mistakes.len() + 1, 0));

        shop.schedule("key", "every=1d, daily=7");
        minutes(2).await;
        assert_eq!(groups(scene), ["key"]);
    });
}

#[test]
fn a_region_that_is_not_allowed_gets_no_copy_but_the_sets_are_taken() {
    for (flags, to, words) in [
        ("", "us-west-2", "has no --copy-region"),
        ("--copy-region=eu-west-1", "us-west-2", "allows only eu-west-1"),
        (COPYING, "us-east-1", "that is this region"),
    ] {
        case(async |scene @ Scene { region, far, shop }| {
            shop.workload(&["data"], A, &format!("every=1d, daily=7, copy-to={to}"));
            let _steward = scene.steward(flags);
            minutes(5).await;
            shop.assert_event("data SnapshotScheduleInvalid", words);
            assert!(sets(region).iter().any(Set::is_complete));
            assert_eq!((region.snapshots().len(), far.calls().count("*")), (1, 0));
        });
    }
}

#[test]
fn a_dry_run_says_what_it_would_do_and_what_iam_denies_and_changes_nothing() {
    case(async |scene @ Scene { region, far, shop }| {
        shop.workload(&["data"], A, "every=10m, last=1, copy-to=us-west-2, dry-run=true");
        for age in 1..4 {
            plant(
                region,
                ("data", &shop.volume("data")),
                region.now() - age * HOUR,
                json!({"origin": "blue"}),
            );
        }
        let (before, _steward) = (sets(region), scene.steward(COPYING));
        minutes(5).await;
        shop.assert_event("data SnapshotDryRun", "take a set of data, copy it to us-west-2, and delete");
        far.inject(Fault::error("CopySnapshot", "UnauthorizedOperation"));
        minutes(10).await;
        shop.assert_event("data SnapshotCopyFailed", "ec2:CopySnapshot");
        region.inject(Fault::error("CreateSnapshot", "UnauthorizedOperation"));
        minutes(10).await;
        shop.assert_event("data SnapshotFailed", "ec2:CreateSnapshot");
        assert_eq!((ids(&sets(region)), far.snapshots().len()), (ids(&before), 0));
    });
}

#[test]
fn a_pod_whose_volumes_are_detached_gets_a_warning_and_its_set_once_it_runs() {
    case(async |scene @ Scene { region, shop, .. }| {
        shop.workload(&["data", "wal"], A, "every=1d, daily=7");
        shop.detach("wal");
        let _steward = scene.steward("");
        minutes(3).await;
        shop.assert_event("data SnapshotFailed", &format!("{} detached", shop.volume("wal")));
        assert!(region.snapshots().is_empty());
        shop.pod("data", &["data", "wal"]);
        minutes(5).await;
        assert!(matches!(&sets_of(region, "wal")[..], [only] if only.is_complete()));
    });
}

#[test]
fn a_volume_that_has_the_tags_of_the_snapshot_that_it_was_made_from_gets_its_sets() {
    case(async |scene @ Scene { region, shop, .. }| {
        shop.workload(&["data"], A, "every=31d, last=9");
        let long = json!({"origin": "green", "workload": "x".repeat(2000)});
        let snapshot = plant(region, ("data", &shop.volume("data")), region.now() - HOUR, long);
        let tags = region.snapshot(&snapshot).unwrap().tags;
        region.edit_volume(&shop.volume("data"), |it| it.tags.extend(tags)).unwrap();
        let _steward = scene.steward("");
        minutes(5).await;
        assert_eq!(Vec::from_iter(sets(region).iter().map(|set| set.origin.as_str())), ["green", "blue"]);
        assert_eq!(region.snapshots().len(), 2);
    });
}
