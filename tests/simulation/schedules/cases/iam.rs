//! What IAM has to allow.

use std::process::Command;

use zonal_csi::sandbox::Policy;

use super::{A, COPYING, MINUTE, Scene, case, minutes, next_slot};
use crate::schedules::sets::sets_of;

fn least_policy(features: &[&str]) -> Policy {
    let mut command = Command::new(env!("CARGO_BIN_EXE_zonal-csi"));
    let endpoints = ["AWS_ENDPOINT_URL", "AWS_EC2_METADATA_SERVICE_ENDPOINT"];
    command.env_clear().envs(endpoints.map(|name| (name, "http://127.0.0.1:1")));
    let output = command.arg("iam-policy").args(features).output().unwrap();
    Policy::from_json(&String::from_utf8(output.stdout).unwrap()).unwrap()
}

#[test]
fn under_a_managed_policy_one_volume_gets_its_sets_and_several_get_a_warning() {
    for policy in [Policy::managed_v1(), Policy::managed_v2(), Policy::cluster_scoped("blue")] {
        case(async |scene @ Scene { region, shop, .. }| {
            region.configure(|model| model.policy = Some(policy.unwrap()));
            shop.workload(&["cache"], A, "every=5m, last=2");
            shop.workload(&["data", "wal"], A, "every=5m, last=2");
            let (_steward, began) = (scene.steward(""), region.now());
            minutes(15).await;
            next_slot(region, "cache", 5 * MINUTE, 3 * MINUTE).await;
            let sets = sets_of(region, "cache");
            assert!(sets.iter().all(|set| set.is_complete() && set.taken > began + 10 * MINUTE));
            assert_eq!((sets.len(), region.snapshots().len()), (2, 2));
            shop.assert_event("data SnapshotFailed", "ec2:CreateSnapshots");
            assert!(shop.events().iter().all(|event| event.starts_with("data ")));
        });
    }
}

#[test]
fn the_shipped_policy_and_the_least_one_allow_taking_copying_and_deleting() {
    let shipped = Policy::from_json(include_str!("../../../../deploy/iam-policy.json")).unwrap();
    for policy in [shipped, least_policy(&["schedules", "region-copies"])] {
        case(async |scene @ Scene { region, far, shop }| {
            for region in [region, far] {
                region.configure(|model| model.policy = Some(policy.clone()));
            }
            shop.workload(&["data", "wal"], A, "every=10m, last=1, copy-to=us-west-2");
            shop.workload(&["rehearsed", "too"], A, "every=10m, last=1, copy-to=us-west-2, dry-run=true");
            let (_steward, began) = (scene.steward(COPYING), region.now());
            minutes(15).await;
            next_slot(region, "data", 10 * MINUTE, 5 * MINUTE).await;
            for region in [region, far] {
                let sets = sets_of(region, "data");
                assert!(matches!(&sets[..], [it] if it.is_complete() && it.taken > began + 15 * MINUTE));
            }
            assert!(shop.events().iter().all(|it| it.starts_with("rehearsed SnapshotDryRun")));
            shop.assert_event("rehearsed SnapshotDryRun", "");
        });
    }
}
