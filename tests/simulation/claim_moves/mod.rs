//! Moves of a pod's claims, while other people delete, resize, scale and re-apply them at any step.

mod actors;
mod controllers;
mod kubelet;
mod shop;

use std::time::Duration;

use tokio::time::sleep;
use zonal_csi::{
    controller::relocate::{Aftermath, Failed, GroupMove, Mover, Options, Status, Subject},
    model::{VolumeId, tags},
    orchestrator::{Unbound, kubernetes::claim::Claim},
    sandbox::Volume,
};

use self::shop::{MOVE, Shop, text};
use crate::{
    cluster::{Cluster, ZONES},
    faults::{Faults, Named},
    process::Process,
    seeds::for_each_seed,
    support::cluster::{CLAIMS, DRIVER, VOLUMES},
    weather::storm_then_calm,
};

const PATIENCE: Duration = Duration::from_secs(200);
const MOVE_GROUP: &str = "zonal.ebs.csi/move-group";

/// One run of the command, for all the claims that it can find.
async fn command(shop: &Shop<'_>, process: &Process, writes: i64, is_abort: bool) -> Result<(), Failed> {
    let (cluster, client) = (shop.cluster, shop.cluster.connect(&shop.api, process, writes));
    let mut claims = Vec::new();
    for name in &shop.claims {
        match Claim::find(&client, "shop", name, DRIVER).await {
            Ok(claim) => claims.push(claim),
            Err(cause) if cause.kind == zonal_csi::model::Kind::Unavailable => {
                return Err(Failed { cause, aftermath: Aftermath::Untouched });
            }
            Err(_) => {}
        }
    }
    // A person names by its id a volume that a move has locked, and whose claim is gone.
    let is_marked = |key: &String| key.starts_with(tags::MOVER) || key == MOVE_GROUP;
    let marked = cluster.region.volumes_where(|it| it.is_live() && it.tags.keys().any(is_marked));
    let mut ids: Vec<VolumeId> = marked.iter().map(|volume| volume.id.parse().unwrap()).collect();
    ids.retain(|id| claims.iter().all(|claim| claim.volume != *id));
    let mut subjects: Vec<_> =
        claims.iter().map(|claim| Subject { volume: &claim.volume, binding: claim }).collect();
    subjects.extend(ids.iter().map(|volume| Subject { volume, binding: &Unbound }));
    let ec2 = process.connect(&cluster.region, cluster.max_read_lag, cluster.draw_seed());
    let mover = Mover { ec2: &ec2, patience: PATIENCE, report: &drop::<Status> };
    if is_abort {
        return mover
            .abort(&subjects)
            .await
            .map(drop)
            .map_err(|cause| Failed { cause, aftermath: Aftermath::Unfinished });
    }
    let (to, options) =
        (ZONES[1].parse().unwrap(), Options { restart: shop.restarts, initialization_rate: None });
    GroupMove { mover: &mover, subjects: &subjects, to: &to, options, gate: None }.run().await.map(drop)
}

/// A few runs, most of which die: after a write to Kubernetes or to EC2, or at any other moment.
async fn operator(shop: &Shop<'_>) {
    let (cluster, count) = (shop.cluster, i64::try_from(shop.claims.len()).unwrap());
    for _ in 0..cluster.pick(&[1, 2, 3]) {
        cluster.pause_up_to(Duration::from_secs(cluster.pick(&[0, 10, 60]))).await;
        let (process, writes) = (cluster.new_process(), cluster.rng.borrow_mut().i64(1..=14 * count));
        if cluster.chance(0.3) {
            process.kill_at_write(cluster.rng.borrow_mut().i64(1..=14 * count));
        }
        tokio::select! {
            biased;
            _ = process.run(command(shop, &process, writes, cluster.chance(0.15))) => {}
            () = cluster.pause_up_to(Duration::from_secs(600)) => process.kill(),
        }
    }
}

/// Every state has a way out: the same command again, or else an abort.
async fn get_out(shop: &Shop<'_>) {
    let cluster = shop.cluster;
    // An abort that was killed may have left its lock on a copy. `explain` then advises another.
    let is_locked = |volume: &Volume| volume.tags.keys().any(|key| key.starts_with(tags::MOVER));
    let has_stray_lock = !cluster.region.volumes_where(|it| it.zone == ZONES[1] && is_locked(it)).is_empty();
    let is_swapped = !cluster.region.volumes_where(|it| it.tags.contains_key(tags::MOVED_TO)).is_empty();
    let is_abort = !is_swapped && cluster.chance(0.2);
    match command(shop, &cluster.new_process(), 0, is_abort).await {
        Ok(()) => {}
        Err(failed) => {
            assert!(shop.has_lost_a_claim(), "promise 5: with no fault left, {failed}");
            if !matches!(failed.aftermath, Aftermath::Ended | Aftermath::Undone(_)) {
                let aborted = command(shop, &cluster.new_process(), 0, true).await;
                aborted.unwrap_or_else(|second| panic!("no way out: {failed}; and then {second}"));
            }
        }
    }
    if has_stray_lock {
        command(shop, &cluster.new_process(), 0, true)
            .await
            .unwrap_or_else(|failed| panic!("no way out: {failed}"));
    }
    if !shop.has_lost_a_claim() {
        let zone = ZONES[usize::from(!is_abort)];
        assert!(
            shop.claims.iter().all(|name| shop.ebs_volume(name).unwrap().zone == zone),
            "not all are in {zone}"
        );
        shop.wait_until_all_is_well().await;
    }
}

fn check_nothing_is_left(shop: &Shop) {
    for object in [shop.api.all(VOLUMES), shop.api.all(CLAIMS)].concat() {
        let metadata = &object["metadata"];
        let marks = [&metadata["labels"][MOVE], &metadata["annotations"][MOVE]];
        assert!(
            marks.iter().all(|mark| mark.is_null()) && !metadata["finalizers"].to_string().contains(MOVE),
            "{object}"
        );
    }
    for volume in shop.api.all(VOLUMES) {
        assert!(!text(&volume["spec"]["claimRef"]["uid"]).is_empty(), "it is still reserved: {volume}");
    }
    // The move of a source that somebody has deleted keeps what it has made, and says so.
    let region = &shop.cluster.region;
    let is_live = |id: &str| region.volume(id).is_some_and(|volume| volume.is_live());
    for volume in region.volumes_where(|volume| volume.is_live()) {
        let is_kept = volume.tags.get(tags::UNFINISHED_COPY).is_some_and(|source| !is_live(source));
        let is_left =
            |key: &String| [tags::MOVING, tags::MOVER, MOVE_GROUP].iter().any(|it| key.starts_with(it));
        assert!(is_kept || !volume.tags.keys().any(is_left), "{volume:?}");
    }
    assert!(!region.snapshots().iter().any(|snapshot| is_live(&snapshot.volume_id)), "a snapshot is left");
}

async fn run(seed: u64) {
    // The other faults concern calls that this scenario shares with `moves.rs`.
    let cluster = &Cluster::new(seed, Faults::of(seed).only(Named::RowLag));
    let shop = &Shop::new(cluster);
    let story = async {
        while shop.claims.iter().any(|name| shop.volume(name).is_none()) {
            sleep(Duration::from_millis(100)).await;
        }
        tokio::select! {
            biased;
            _ = async { futures::join!(operator(shop), storm_then_calm(cluster)) } => {}
            never = actors::meddle(shop) => match never {},
        }
        shop.scale(1);
        sleep(Duration::from_secs(45)).await;
        get_out(shop).await;
        sleep(Duration::from_secs(2)).await;
        check_nothing_is_left(shop);
    };
    tokio::select! {
        biased;
        () = story => {}
        never = controllers::run(shop) => match never {},
        never = controllers::resize(shop) => match never {},
        never = kubelet::run(shop) => match never {},
    }
}

#[test]
fn whatever_others_do_to_a_claim_no_data_is_deleted_and_no_stale_copy_binds() {
    for_each_seed(50, run);
}
