//! A restore is killed, and what comes next is not the same command.

use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;
use zonal_csi::sandbox::{Fault, Outage};

use super::{
    UNDO,
    cases::{RESTORE, given_a_set},
    is_unfinished,
    operator::{Operator, POD, eventually},
    world::{HOME, text},
};
use crate::{
    cluster::ZONES,
    support::cluster::{CLAIMS, VOLUMES},
};

const MOVE: &str = "zonal.ebs.csi/move";
const RECOVER: [&str; 3] = ["recover", "--zone", HOME];

async fn kill_at(operator: &Operator<'_>, stage: &str, line: &[&str]) {
    let process = operator.cluster.new_process();
    let reached = async {
        while operator.records().iter().all(|record| record["stage"] != stage) {
            sleep(Duration::from_millis(20)).await;
        }
        sleep(Duration::from_millis(if stage == "proposed" { 0 } else { 700 })).await;
    };
    tokio::select! {
        ended = operator.command_in(&process, 0, line) => panic!("it never got to {stage}: {ended:?}"),
        () = reached => process.kill(),
    }
}

fn lose_the_zone(Operator { world, .. }: &Operator) {
    world.region.lose_zone(HOME, Outage::Hangs);
    world.cut_off(true);
}

#[test]
fn a_recovery_needs_no_restore_to_be_finished_in_the_lost_zone() {
    for stage in ["proposed", "preparing", "stopping", "swapping", "starting"] {
        given_a_set(1, async |operator @ Operator { world, .. }| {
            kill_at(operator, stage, &RESTORE).await;
            lose_the_zone(operator);
            let mut states = operator.states(&RECOVER).await;
            if stage == "swapping" {
                assert!(states.iter().any(|it| it.ends_with("then run this again")), "{states:?}");
                states = operator.states(&RECOVER).await;
            }
            assert!(states.contains(&"restored".to_owned()), "{stage}: {states:?}");
            let zone = |volume: &String| world.region.volume(volume).unwrap().zone;
            assert!(
                world.is_writing(POD) && world.volumes_of(POD).unwrap().iter().all(|it| zone(it) != HOME)
            );
            assert!(!operator.records().iter().any(is_unfinished), "{stage}");

            world.region.end_outages();
            world.cut_off(false);
            operator.states(&[&UNDO[..3], &["--resume"]].concat()).await;
            sleep(Duration::from_secs(30)).await;
            let live = world.region.volumes_where(|volume| volume.is_live());
            assert!(live.iter().all(|it| world.ever_bound.borrow().contains(&it.id)), "{stage}");
            assert!(world.is_writing(POD));
        });
    }
}

#[test]
fn a_pod_is_not_restored_around_an_unfinished_restore_of_one_of_its_claims() {
    given_a_set(1, async |operator @ Operator { world, .. }| {
        let before = world.volumes_of(POD);
        kill_at(operator, "preparing", &UNDO[..2]).await;
        let states = operator.states(&RESTORE).await;
        assert_eq!(world.volumes_of(POD), before);
        let advice = states.iter().find_map(|it| it.split_once("give that up first: zonal-csi ")).unwrap().1;
        assert_eq!(operator.states(&Vec::from_iter(advice.split(' '))).await, ["undone"]);
        assert_eq!(operator.states(&RESTORE).await, ["restored"]);
    });
}

#[test]
fn another_command_does_not_resume_what_somebody_has_interrupted_unasked() {
    given_a_set(1, async |operator @ Operator { cluster, world }| {
        let before = world.volumes_of(POD);
        kill_at(operator, "preparing", &[RESTORE[0], RESTORE[1], "--at=1s"]).await;
        assert!(operator.states(&RESTORE).await[0].starts_with("refused its restore from"));
        assert!(operator.states(&RECOVER).await[0].starts_with("skipped its node"));
        assert_eq!(world.volumes_of(POD), before);
        assert_eq!(operator.states(&UNDO[..4]).await, ["undone"]);

        lose_the_zone(operator);
        kill_at(operator, "preparing", &RECOVER).await;
        let unasked = operator.run_in(&cluster.new_process(), 0, &RECOVER).await;
        assert!(unasked.unwrap_err().to_string().contains("add --yes"));
        assert_eq!(world.volumes_of(POD), before);
    });
}

#[test]
fn a_recovery_says_how_to_go_as_far_back_as_the_restore_that_it_gives_up() {
    given_a_set(1, async |operator @ Operator { world, .. }| {
        let good = world.region.snapshots().remove(0).tags["zonal.ebs.csi/set"].clone();
        sleep(Duration::from_mins(65)).await;
        kill_at(operator, "preparing", &[RESTORE[0], RESTORE[1], "--snapshot", &good]).await;
        lose_the_zone(operator);
        let plan = operator.command(&[&RECOVER[..], &["--dry-run"]].concat()).await.remove(0);
        let flag = text(&plan["notes"][1]).split_once("add: ").unwrap().1.split(' ');
        let recovered = operator.command(&Vec::from_iter(RECOVER.into_iter().chain(flag))).await.remove(0);
        assert!(
            plan["set"] != *good && recovered["set"] == *good && recovered["state"] == "restored",
            "{recovered}"
        );
    });
}

#[test]
fn a_recovery_that_was_interrupted_is_not_resumed_under_a_workload_that_is_back() {
    given_a_set(1, async |operator @ Operator { world, .. }| {
        let before = world.volumes_of(POD);
        lose_the_zone(operator);
        kill_at(operator, "preparing", &RECOVER).await;
        let plan = operator.command(&[&RECOVER[..], &["--dry-run"]].concat()).await.remove(0);
        assert!(plan["state"] == "unfinished" && plan["loses_seconds"].as_u64() >= Some(60), "{plan}");
        let unselected = operator.states(&[&RECOVER[..], &["--selector=app=other"]].concat()).await;
        assert!(unselected[0].starts_with("skipped --selector"), "{unselected:?}");
        world.region.end_outages();
        world.cut_off(false);
        let states = operator.states(&RECOVER).await;
        assert!(states[0].starts_with("skipped its node") && world.volumes_of(POD) == before, "{states:?}");
        let advice = states[0].split_once("give it up with: zonal-csi ").unwrap().1;
        assert_eq!(operator.states(&Vec::from_iter(advice.split(' '))).await, ["undone"]);
        assert!(world.is_writing(POD) && world.volumes_of(POD) == before);
    });
}

#[test]
fn a_recovery_finds_a_claim_whose_move_into_the_lost_zone_has_left_its_record() {
    given_a_set(1, async |operator @ Operator { world, .. }| {
        let claim = world.api.get(CLAIMS, "data-db-0").unwrap();
        assert_eq!(operator.states(&[RESTORE[0], RESTORE[1], "--to", ZONES[1]]).await, ["restored"]);
        let record = json!({"to": ZONES[1], "claim": claim, "reclaimPolicy": "Delete", "stage": "replaced"});
        let (labels, annotations) = (json!({MOVE: ZONES[1]}), json!({MOVE: record.to_string()}));
        world.edit(
            VOLUMES,
            "pv-data-db-0",
            json!({"metadata": {"labels": labels, "annotations": annotations}}),
        );
        let line = ["recover", "--zone", ZONES[1], "--even-if-reporting", "--to", ZONES[2]];
        assert_eq!(operator.states(&line).await, ["restored"]);
        let zones =
            world.volumes_of(POD).unwrap().into_iter().map(|id| world.region.volume(&id).unwrap().zone);
        assert!(world.is_writing(POD) && zones.eq([ZONES[2]; 2]));
        assert!(world.api.all(VOLUMES).iter().all(|volume| volume["metadata"]["labels"][MOVE].is_null()));
    });
}

#[test]
fn no_schedule_deletes_the_set_of_an_unfinished_restore() {
    given_a_set(1, async |operator @ Operator { world, .. }| {
        let set = Vec::from_iter(world.region.snapshots().into_iter().map(|snapshot| snapshot.id));
        world.region.inject(Fault::hang("CreateVolume"));
        kill_at(operator, "preparing", &RESTORE).await;
        let annotations = json!({"zonal.ebs.csi/snapshots": "every=2m, last=1"});
        world.edit(CLAIMS, "data-db-0", json!({"metadata": {"annotations": annotations}}));
        sleep(Duration::from_mins(12)).await;
        assert_eq!(world.region.volumes().len(), 2, "no volume keeps the set");
        assert!(world.region.calls().count("DeleteSnapshot") >= 4);
        assert!(set.iter().all(|id| world.region.snapshots().iter().any(|left| left.id == *id)));
        world.region.clear_faults();
        assert_eq!(operator.states(&RESTORE).await, ["restored"]);
    });
}

#[test]
fn claims_that_no_pod_uses_are_recovered_from_the_last_set_of_them_all() {
    given_a_set(1, async |operator @ Operator { world, .. }| {
        world.is_scaled_up.set(false);
        eventually("the pod to go", || world.api.get("pods", POD).is_none()).await;
        sleep(Duration::from_mins(65)).await;
        assert_eq!(
            world.region.snapshots().len(),
            3,
            "the claim with the schedule has a newer set of its own"
        );
        lose_the_zone(operator);
        let recovered = operator.command(&RECOVER).await;
        assert_eq!(Vec::from_iter(recovered.iter().map(|row| text(&row["state"]))), ["restored"]);
        assert_eq!(recovered[0]["volumes"].as_array().unwrap().len(), 2);
    });
}
