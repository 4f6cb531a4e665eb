//! What `restore` and `recover` do when nothing else goes wrong.

use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;
use zonal_csi::{
    model::tags,
    sandbox::{Fault, Model, Outage, Volume},
};

use super::{
    UNDO,
    operator::{Operator, POD, eventually},
    world::{HOME, World, text},
};
use crate::{
    cluster::{Cluster, ZONES},
    seeds::simulate,
    support::cluster::{CLAIMS, VOLUMES},
};

pub const RESTORE: [&str; 2] = ["restore", "--pod=shop/db-0"];

/// Plays a story once each pod has one set. The next is taken within the hour.
pub fn given_a_set(pods: usize, story: impl AsyncFnOnce(&Operator)) {
    simulate(async {
        let cluster = &Cluster::with_model(Model::aws(), Duration::from_secs(2), fastrand::Rng::with_seed(1));
        cluster.calm_since.set(Some(tokio::time::Instant::now()));
        let controller = || cluster.replica(0).service;
        let world = &World::new(&cluster.region, pods, "every=1h, last=5", &controller, 1);
        let operator = &Operator { cluster, world };
        let story = async {
            operator.await_a_set().await;
            sleep(Duration::from_secs(60)).await;
            story(operator).await;
        };
        operator.beside_stewards(1, story).await;
    });
}

fn live_volumes(world: &World) -> usize {
    world.region.volumes_where(|volume| volume.is_live()).len()
}

#[test]
fn two_commands_at_once_make_one_restore_and_a_third_does_nothing() {
    given_a_set(1, async |operator @ Operator { world, .. }| {
        let (one, other) = futures::join!(operator.command(&RESTORE), operator.command(&RESTORE));
        assert_eq!((&one[0]["state"], &one[0]["volumes"]), (&json!("restored"), &other[0]["volumes"]));
        assert_eq!(operator.states(&RESTORE).await, ["already-restored"]);
        assert_eq!(live_volumes(world), 4);

        let (one, other) = futures::join!(operator.states(&UNDO[..4]), operator.states(&UNDO[..4]));
        assert_eq!([one, other], [["undone"]; 2]);
        assert_eq!(operator.states(&UNDO[..4]).await, ["already-undone"]);
    });
}

#[test]
fn two_commands_at_once_both_fail_if_the_workload_does_not_come_back() {
    given_a_set(1, async |operator @ Operator { world, .. }| {
        world.region.inject(Fault::error("AttachVolume", "UnauthorizedOperation"));
        let (one, other) = futures::join!(operator.states(&RESTORE), operator.states(&RESTORE));
        for states in [one, other] {
            assert!(states[0].starts_with("failed") && states[0].contains("it is not ready"), "{states:?}");
        }
    });
}

#[test]
fn undoing_again_goes_back_one_restore_at_a_time() {
    given_a_set(1, async |operator @ Operator { world, .. }| {
        let mut before = Vec::new();
        for _ in 0..2 {
            before.push(world.volumes_of(POD));
            assert_eq!(operator.states(&[&RESTORE[..], &["--again"]].concat()).await, ["restored"]);
        }
        while let Some(volumes) = before.pop() {
            assert_eq!(operator.states(&UNDO).await, ["undone"]);
            assert!(world.volumes_of(POD) == volumes && world.is_writing(POD));
        }
    });
}

#[test]
fn a_restore_that_cannot_make_its_volumes_never_touches_the_workload() {
    given_a_set(1, async |operator @ Operator { world, .. }| {
        let started = world.started.borrow().clone();
        world.region.inject(Fault::error("CreateVolume", "VolumeLimitExceeded").times(1));
        let states = operator.states(&RESTORE).await;
        assert!(states[0].starts_with("failed") && states[0].contains("VolumeLimitExceeded"), "{states:?}");
        sleep(Duration::from_secs(30)).await;
        assert!(*world.started.borrow() == started && world.is_writing(POD));
        assert_eq!(live_volumes(world), 2);
        assert_eq!(operator.states(&RESTORE).await, ["restored"]);
    });
}

#[test]
fn a_dry_run_changes_nothing_and_finds_what_would_be_refused() {
    given_a_set(1, async |operator @ Operator { world, .. }| {
        let (line, versions) = ([&RESTORE[..], &["--dry-run"]].concat(), world.api.versions(VOLUMES));
        let plan = operator.command(&line).await;
        assert!(plan[0]["state"] == "planned" && plan[0]["loses_seconds"].as_u64() >= Some(60), "{plan:?}");
        world.region.inject(Fault::error("CreateVolume", "UnauthorizedOperation").times(1));
        assert!(operator.states(&line).await[0].contains("allow ec2:CreateVolume"));
        for request in ["POST leases", "POST eviction", "DELETE persistentvolumeclaims"] {
            world.api.refuse(request, true);
            assert!(operator.states(&line).await[0].starts_with("refused"), "{request}");
            world.api.allow_everything();
        }
        assert_eq!(
            (live_volumes(world), operator.records().len(), world.api.versions(VOLUMES)),
            (2, 0, versions)
        );
    });
}

#[test]
fn a_volume_that_has_grown_since_its_set_is_restored_at_its_present_size() {
    given_a_set(1, async |operator @ Operator { world, .. }| {
        let data = world.volumes_of(POD).unwrap().remove(0);
        world
            .region
            .edit_volume(&data, |volume| (volume.settings.size_gib, volume.settings.iops) = (50, Some(6000)))
            .unwrap();
        sleep(Duration::from_secs(5)).await;
        assert_eq!(operator.states(&RESTORE).await, ["restored"]);
        let new = world.region.volume(&world.volumes_of(POD).unwrap()[0]).unwrap();
        assert_eq!((new.settings.size_gib, new.settings.iops), (50, Some(6000)));
        assert_eq!(new.tags[tags::VOLUME_NAME], "data-db-0");
        assert!(
            !new.tags.contains_key(tags::MOVED_FROM),
            "prune would take the old volume for a move's source"
        );
    });
}

#[test]
fn the_sets_performance_is_used_only_if_the_present_volume_is_out_of_reach_and_the_plan_says_so() {
    given_a_set(1, async |operator @ Operator { world, .. }| {
        let (before, line) = (world.volumes_of(POD), [RESTORE[0], RESTORE[1], "--dry-run", "--to", ZONES[1]]);
        world.region.inject(Fault::error("DescribeVolumes", "UnauthorizedOperation"));
        let denied = operator.states(&RESTORE).await;
        assert!(denied[0].starts_with("refused") && denied[0].contains("DescribeVolumes"), "{denied:?}");
        assert_eq!((world.volumes_of(POD), live_volumes(world)), (before, 2));
        world.region.clear_faults();
        for outage in [Outage::Fails, Outage::Hangs] {
            world.region.lose_zone(HOME, outage);
            let plan = operator.command(&line).await.remove(0);
            assert_eq!(plan["state"], "planned", "{plan}");
            assert!(text(&plan["notes"][0]).contains("performance and tags that the set has"), "{plan}");
        }
    });
}

#[test]
fn a_time_chooses_the_last_set_before_it() {
    given_a_set(1, async |operator @ Operator { world, .. }| {
        let first = world.region.snapshots().remove(0);
        sleep(Duration::from_hours(1)).await;
        let at = |millis: u64| {
            format!("--at={}", jiff::Timestamp::from_millisecond(millis.cast_signed()).unwrap())
        };
        let too_early = operator.states(&[RESTORE[0], RESTORE[1], &at(first.started_at - 1000)]).await;
        assert!(too_early[0].contains("its oldest set is from"), "{too_early:?}");
        let (process, tomorrow) = (operator.cluster.new_process(), at(world.region.now() + 86_400_000));
        let refusal =
            operator.command_in(&process, 0, &[RESTORE[0], RESTORE[1], &tomorrow]).await.unwrap_err();
        assert!(refusal.to_string().contains("in the future"), "{refusal}");
        let restored = operator.command(&[RESTORE[0], RESTORE[1], &at(first.started_at)]).await;
        assert_eq!(text(&restored[0]["set"]), first.tags["zonal.ebs.csi/set"]);
        let content = world.region.content(&world.volumes_of(POD).unwrap()[0]).unwrap();
        assert!(content.starts_with(&world.region.content(&first.id).unwrap()) && content.len() < 200);
    });
}

#[test]
fn another_clusters_sets_are_used_only_if_they_are_asked_for() {
    given_a_set(1, async |operator @ Operator { world, .. }| {
        let theirs = format!(
            "--origin={}",
            text(&world.api.get("namespaces", "kube-system").unwrap()["metadata"]["uid"])
        );
        world.api.remove("namespaces", "kube-system");
        world.edit("namespaces", "kube-system", json!({}));
        let refused = operator.states(&RESTORE).await;
        assert!(refused[0].contains(&theirs.replace('=', " ")), "{refused:?}");
        let all = operator.states(&["restore", "--namespace=shop", "--all"]).await;
        assert!(all[0].starts_with("refused") && all[0].contains(&theirs.replace('=', " ")), "{all:?}");
        assert_eq!(operator.states(&[RESTORE[0], RESTORE[1], &theirs]).await, ["restored"]);
    });
}

#[test]
fn the_plan_for_a_claim_that_was_made_again_names_the_last_set_from_before() {
    given_a_set(1, async |operator @ Operator { world, .. }| {
        let before = world.region.snapshots().remove(0).tags["zonal.ebs.csi/set"].clone();
        let plan = async || operator.command(&[RESTORE[0], RESTORE[1], "--dry-run"]).await.remove(0);
        assert_eq!(operator.states(&RESTORE).await, ["restored"]);
        sleep(Duration::from_hours(1)).await;
        assert_eq!(plan().await["notes"], json!([]), "a restore does not make a claim anew");
        let data = world.volumes_of(POD).unwrap().remove(0);
        let rename = |volume: &mut Volume| drop(volume.tags.insert(tags::VOLUME_NAME.into(), "anew".into()));
        world.region.edit_volume(&data, rename).unwrap();
        sleep(Duration::from_hours(1)).await;
        assert!(text(&plan().await["notes"][0]).ends_with(&format!("--snapshot {before}")));
        world.edit(
            CLAIMS,
            "data-db-0",
            json!({"metadata": {"annotations": {"zonal.ebs.csi/snapshots": null}}}),
        );
        assert!(
            text(&plan().await["notes"][1]).contains("no longer has the annotation zonal.ebs.csi/snapshots")
        );
        let mistyped = operator.states(&["restore", "--pvc=shop/data"]).await;
        assert!(mistyped[0].contains("the cluster has no such claim"), "{mistyped:?}");
    });
}

#[test]
fn a_drill_leaves_the_original_alone_and_takes_no_name_that_is_in_use() {
    given_a_set(1, async |operator @ Operator { world, .. }| {
        let started = world.started.borrow().clone();
        let row = operator.command(&[RESTORE[0], RESTORE[1], "--as=drill"]).await.remove(0);
        assert_eq!(
            [&row["state"], &row["workload"]],
            ["restored", "shop/drill-data-db-0, shop/drill-wal-db-0"]
        );
        let drill = world.api.get(CLAIMS, "drill-data-db-0").unwrap();
        assert_eq!(drill["metadata"]["annotations"]["zonal.ebs.csi/snapshots"], "off");
        let id = world.volume("drill-wal-db-0").unwrap()["spec"]["csi"]["volumeHandle"].take();
        assert!(!world.region.content(text(&id)).unwrap().is_empty());
        assert!(!world.region.volume(text(&id)).unwrap().tags.contains_key(tags::VOLUME_NAME));
        let taken = operator.states(&["restore", "--pvc=shop/data-db-0", "--as=wal-db-0"]).await;
        assert!(taken[0].contains("exists already"), "{taken:?}");
        assert!(*world.started.borrow() == started && world.is_writing(POD));
    });
}

#[test]
fn of_two_restores_that_share_a_claim_at_most_one_goes_on() {
    given_a_set(1, async |operator @ Operator { world, .. }| {
        let one_claim = ["restore", "--pvc=shop/data-db-0", "--to", ZONES[1]];
        // The pod would rightly start on volumes of two moments if only one were restored.
        world.is_scaled_up.set(false);
        let (one, other) = futures::join!(operator.states(&UNDO[..3]), operator.states(&one_claim));
        let restored = [&one, &other].into_iter().filter(|states| **states == ["restored"]).count();
        assert!(
            restored <= 1 && [&one, &other].iter().any(|it| it[0].contains("has begun meanwhile")),
            "{one:?} {other:?}"
        );
        assert_eq!(world.ever_bound.borrow().len(), live_volumes(world));
    });
}

#[test]
fn a_recovery_spreads_replicas_skips_what_has_no_set_and_tags_the_old_volumes_later() {
    given_a_set(3, async |operator @ Operator { world, .. }| {
        let line = ["recover", "--zone=use1-az1"];
        let skipped = operator.states(&line).await;
        assert!(
            skipped.len() == 3 && skipped.iter().all(|it| it.starts_with("skipped its node")),
            "{skipped:?}"
        );

        let (old, unlucky) = (world.volumes_of(POD).unwrap(), world.volumes_of("db-2").unwrap());
        for snapshot in world.region.snapshots().iter().filter(|it| unlucky.contains(&it.volume_id)) {
            world.region.edit_snapshot(&snapshot.id, |snapshot| snapshot.tags.clear()).unwrap();
        }
        world.region.lose_zone(HOME, Outage::Hangs);
        world.cut_off(true);
        sleep(Duration::from_secs(5)).await;
        assert_eq!(
            operator.states(&line).await,
            ["restored", "restored", "refused it has no snapshot in this region"]
        );
        let zone = |pod| world.region.volume(&world.volumes_of(pod).unwrap()[0]).unwrap().zone;
        assert_eq!([zone(POD), zone("db-1")], ZONES[1..]);
        assert!(world.is_writing(POD) && operator.states(&UNDO).await[0].contains("does not answer"));

        world.region.end_outages();
        world.cut_off(false);
        eventually("the tags", || {
            old.iter().all(|id| world.region.volume(id).unwrap().tags.contains_key(tags::MOVED_TO))
        })
        .await;
    });
}

#[test]
fn a_recovery_does_not_bring_back_what_a_restore_or_an_undo_went_back_from() {
    for (is_undone, is_replaced_twice) in [(false, false), (true, false), (false, true)] {
        given_a_set(1, async |operator @ Operator { world, .. }| {
            let good = world.region.snapshots().remove(0).tags["zonal.ebs.csi/set"].clone();
            let next_set = async || {
                let count = world.region.snapshots().len();
                while world.region.snapshots().len() == count {
                    sleep(Duration::from_secs(10)).await;
                }
                sleep(Duration::from_mins(3)).await;
            };
            if !is_undone {
                next_set().await;
            }
            // As after a move, the newest set is then of volumes that no record names.
            if is_replaced_twice {
                assert_eq!(operator.states(&RESTORE).await, ["restored"]);
                world.api.remove("leases", text(&world.api.all("leases")[0]["metadata"]["name"]));
            }
            assert_eq!(operator.states(&[RESTORE[0], RESTORE[1], "--snapshot", &good]).await, ["restored"]);
            if is_undone {
                next_set().await;
                assert_eq!(operator.states(&UNDO).await, ["undone"]);
            }
            for line in [&RESTORE[..], &["restore", "--namespace=shop", "--all"]] {
                let plan = operator.command(&[line, &["--dry-run"]].concat()).await.remove(0);
                assert!(text(&plan["notes"][0]).contains("has gone back from this set"), "{plan}");
            }
            let before = world.volumes_of(POD);
            world.region.lose_zone(HOME, Outage::Fails);
            world.cut_off(true);
            let by_time =
                operator.command(&["recover", "--zone", HOME, "--at=0s", "--dry-run"]).await.remove(0);
            let recovered = operator.command(&["recover", "--zone", HOME]).await.remove(0);
            assert!(by_time["state"] == "planned" && by_time["set"] != *good, "{by_time}");
            assert!(recovered["state"] == "restored" && recovered["set"] == *good, "{recovered}");
            assert!(text(&recovered["notes"][0]).contains(text(&by_time["set"])), "{recovered}");

            world.region.end_outages();
            world.cut_off(false);
            sleep(Duration::from_mins(2)).await;
            let undo = Vec::from_iter(text(&recovered["undo"]).split(' ').skip(1));
            assert_eq!(operator.states(&undo).await, ["undone"]);
            assert_eq!(world.volumes_of(POD), before);
        });
    }
}

#[test]
fn an_abandoned_restore_is_reported_with_the_command_that_finishes_it() {
    given_a_set(1, async |operator @ Operator { cluster, world }| {
        let process = cluster.new_process();
        assert!(process.run(operator.command_in(&process, 12, &RESTORE)).await.is_none());
        let advice =
            || world.api.all("events").into_iter().find(|event| event["reason"] == "RestoreUnfinished");
        eventually("an Event", || advice().is_some()).await;
        let message = advice().unwrap()["message"].take();
        let line = Vec::from_iter(text(&message).split_once("zonal-csi ").unwrap().1.split(' '));
        assert_eq!(operator.states(&line).await, ["restored"]);
        assert_eq!(operator.states(&line).await, ["skipped no restore of it is unfinished"]);
    });
}
