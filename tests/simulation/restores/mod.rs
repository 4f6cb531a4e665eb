//! Restores, recoveries and their undoing, by commands that die or run at once, while two stewards take and delete sets.

mod cases;
mod interruptions;
mod operator;
mod world;

use std::{collections::BTreeSet, time::Duration};

use serde_json::{Value, json};
use tokio::time::sleep;
use zonal_csi::{
    model::tags,
    sandbox::{Outage, VolumeState},
};

use self::{
    operator::{Operator, POD, eventually},
    world::{HOME, World, claims_of, text},
};
use crate::{
    cluster::{Cluster, ZONES},
    faults::{Faults, Named},
    seeds::for_each_seed,
    support::cluster::{CLAIMS, VOLUMES},
    weather::storm_then_calm,
};

#[derive(Clone, Copy, PartialEq)]
enum Disaster {
    BadDeploy,
    LostZone,
    DeletedClaims,
}

/// Returns the command that is the way out.
async fn strike(operator: &Operator<'_>, disaster: Disaster) -> Vec<&'static str> {
    let Operator { cluster, world } = operator;
    match disaster {
        Disaster::BadDeploy => vec!["restore", "--pod=shop/db-0", "--to", cluster.pick(&ZONES[..2])],
        Disaster::LostZone => {
            world.region.lose_zone(HOME, cluster.pick(&[Outage::Fails, Outage::Hangs]));
            world.cut_off(true);
            vec!["recover", "--zone", HOME]
        }
        Disaster::DeletedClaims => {
            world.is_scaled_up.set(false);
            eventually("the pod to go", || world.api.get("pods", POD).is_none()).await;
            for (claim, volume) in claims_of(POD).iter().zip(world.volumes_of(POD).unwrap()) {
                world.api.remove(CLAIMS, claim);
                world.api.remove(VOLUMES, &format!("pv-{claim}"));
                world.region.edit_volume(&volume, |volume| volume.state = VolumeState::Deleting).unwrap();
                world.ever_bound.borrow_mut().remove(&volume);
            }
            vec!["restore", "--pvc=shop/data-db-0", "--pvc=shop/wal-db-0"]
        }
    }
}

/// A few rounds of one or two commands, most of which die.
async fn fumble(operator: &Operator<'_>, line: &[&str]) {
    let cluster = operator.cluster;
    let attempt = async || {
        cluster.pause_up_to(Duration::from_secs(cluster.pick(&[0, 1, 30]))).await;
        let (process, writes) = (cluster.new_process(), cluster.rng.borrow_mut().i64(1..=50));
        if cluster.chance(0.3) {
            process.kill_at_write(cluster.rng.borrow_mut().i64(1..=6));
        }
        let line = if cluster.chance(0.25) { &UNDO[..4] } else { line };
        tokio::select! {
            biased;
            _ = process.run(operator.command_in(&process, writes, line)) => {}
            () = cluster.pause_up_to(Duration::from_secs(300)) => process.kill(),
        }
    };
    for _ in 0..cluster.pick(&[1, 2, 3]) {
        futures::future::join_all((0..cluster.pick(&[1, 1, 2])).map(|_| attempt())).await;
    }
}

const UNDO: [&str; 5] = ["restore", "--pvc=shop/data-db-0", "--pvc=shop/wal-db-0", "--undo", "--again"];

async fn resume(operator: &Operator<'_>, if_any: impl Fn(&Value) -> bool) {
    if operator.records().iter().any(if_any) {
        let is_a_recovery =
            operator.records().iter().any(|it| it["lost_zone"].is_string() && is_unfinished(it));
        let states = operator.states(&[&UNDO[..3], &["--resume"]].concat()).await;
        // While its zone is lost, the undoing of a recovery can only be given up, which leaves that recovery finished.
        let is_given_up = |state: &str| {
            is_a_recovery
                && state.contains("its volumes are as they were")
                && state.contains("once us-east-1a is back")
        };
        let has_ended = |state: &String| ["restored", "undone"].contains(&&**state) || is_given_up(state);
        assert!(states.iter().all(has_ended), "promise 5: {states:?}");
    }
}

/// With no fault left but the lost zone, the restore can be finished.
async fn finish(operator: &Operator<'_>, line: &[&str], originals: &[String]) {
    let world = operator.world;
    resume(operator, is_unfinished).await;
    if world.volumes_of(POD).is_none_or(|now| now == originals) {
        assert_eq!(operator.states(line).await, ["restored"]);
    }
    let now = world.volumes_of(POD).unwrap();
    assert!(now.iter().all(|volume| !originals.contains(volume)), "it is on {now:?}");
    // Every set has at least the first write.
    let first = |volume: &String| world.region.content(volume).unwrap().first().cloned();
    assert!(now.iter().all(|volume| first(volume).is_some()), "promise 4: {now:?} are empty");
}

async fn undo_all(operator: &Operator<'_>, originals: &[String]) {
    let stands = |record: &Value| {
        is_unfinished(record) || (record["stage"] == "done" && record["is_undoing"] == false)
    };
    for _ in 0..operator.records().iter().filter(|record| stands(record)).count() {
        assert_eq!(operator.states(&UNDO).await, ["undone"]);
    }
    assert_eq!(operator.world.volumes_of(POD).unwrap(), originals);
}

fn is_unfinished(record: &Value) -> bool {
    !["done", "discarded"].contains(&text(&record["stage"]))
}

/// No volume that had a name is lost, no other is left, and only those that have the names can be attached.
async fn check_what_is_left(operator: &Operator<'_>) {
    let world = operator.world;
    eventually("the pod to write", || world.is_writing(POD)).await;
    let (named, live) =
        (world.volumes_of(POD).unwrap(), || world.region.volumes_where(|volume| volume.is_live()));
    let is_refused = |volume: &zonal_csi::sandbox::Volume| volume.tags.contains_key(tags::MOVED_TO);
    eventually("the replaced volumes to be tagged", || {
        live().iter().all(|it| is_refused(it) != named.contains(&it.id))
    })
    .await;
    assert_eq!(BTreeSet::from_iter(live().into_iter().map(|volume| volume.id)), *world.ever_bound.borrow());
    for claim in claims_of(POD) {
        assert_eq!(world.volume(&claim).unwrap()["spec"]["persistentVolumeReclaimPolicy"], "Delete");
    }
    for object in [world.api.all(VOLUMES), world.api.all(CLAIMS)].concat() {
        assert!(!object["metadata"].to_string().contains("zonal.ebs.csi/move\""), "{object}");
        assert_ne!(object["status"], json!({"phase": "Available"}), "it is still reserved: {object}");
    }
    assert!(!operator.records().iter().any(is_unfinished));
}

async fn run(seed: u64) {
    // The other faults concern the controller's calls.
    let cluster =
        &Cluster::new(seed, Faults::of(seed).among(&[Named::RowLag, Named::WrongClock, Named::LateWrites]));
    let controller = || cluster.replica(0).service;
    let world = &World::new(&cluster.region, 1, "every=1m, last=2", &controller, cluster.draw_seed());
    let operator = &Operator { cluster, world };
    let story = async {
        operator.await_a_set().await;
        let originals = world.volumes_of(POD).unwrap();
        let disaster = cluster.pick(&[
            Disaster::BadDeploy,
            Disaster::BadDeploy,
            Disaster::LostZone,
            Disaster::DeletedClaims,
        ]);
        let line = strike(operator, disaster).await;
        futures::join!(fumble(operator, &line), storm_then_calm(cluster));
        sleep(Duration::from_secs(10)).await;
        let undoes = disaster != Disaster::DeletedClaims && cluster.chance(0.4);
        if !undoes {
            finish(operator, &line, &originals).await;
        }
        world.is_scaled_up.set(true);
        world.region.end_outages();
        world.cut_off(false);
        if undoes {
            undo_all(operator, &originals).await;
        }
        // A command that could not delete what it had made has advised this.
        resume(operator, |record| record["has_leftovers"] == true).await;
        check_what_is_left(operator).await;
    };
    operator.beside_stewards(2, story).await;
}

#[test]
fn every_restore_can_be_finished_or_undone_and_none_mixes_two_moments() {
    for_each_seed(30, run);
}
