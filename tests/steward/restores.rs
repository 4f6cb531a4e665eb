//! Restores and recoveries on Nomad, by commands that are killed at each of their writes.

use std::{cell::RefCell, collections::BTreeSet, process::Stdio, time::Duration};

use futures::future::join_all;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::time::timeout;
use zonal_csi::sandbox::{Outage, Volume};

use crate::{
    nomad::{Nomad, Servers},
    terminal::Terminal,
    world::{A, World, csi_volume},
};

const B: &str = "us-east-1b";
const NAMES: [&str; 2] = ["data", "wal"];
const RESTORE: &str = "restore --nomad-volume shop/data --nomad-volume shop/wal --max-read-lag=0s";
const RECOVER: &str = "recover --zone us-east-1a --yes --max-read-lag=0s";
/// A restore's checks make this many writes that have no effect.
const REHEARSALS: u32 = 10;
/// It makes fewer than this in all.
const WRITES: u32 = 32;

struct Shop {
    world: World,
    nomad: Nomad,
    terminal: Terminal,
}

impl Shop {
    /// Its two volumes are in zone a, and have one set.
    async fn new() -> Self {
        let world = World::new();
        let nomad = Nomad::new(&world, "ab");
        let instance = world.region.instances().into_iter().find(|it| it.zone == A).unwrap().id;
        for (name, device) in NAMES.into_iter().zip(["/dev/sdf", "/dev/sdg"]) {
            let id = world.region.add_volume(csi_volume().attached_to(&instance, device)).unwrap();
            assert!(world.region.write(&instance, &id, name));
            nomad.lock().register("shop", name, &id, Some(A));
        }
        let shop = Self { terminal: Terminal::with_nomad(&world, nomad.router()).await, world, nomad };
        shop.succeeds(&RESTORE.replace("restore", "snapshots take")).await;
        shop
    }

    async fn succeeds(&self, line: &str) -> Value {
        let (code, report) = self.terminal.json(line).await;
        assert_eq!(code, 0, "{line}: {report}");
        report
    }

    /// Returns false if the command ends with fewer writes.
    async fn kill_after(&self, writes: u32, line: &str) -> bool {
        self.nomad.lock().writes_until_silence = Some(writes);
        let mut command =
            self.terminal.command(line).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let is_silent = || self.nomad.lock().writes_until_silence == Some(0);
        while !is_silent() && timeout(Duration::from_millis(20), command.wait()).await.is_err() {}
        let was_cut_short = is_silent();
        drop(command.kill().await);
        self.nomad.lock().writes_until_silence = None;
        was_cut_short
    }

    fn lose_zone_a(&self) {
        self.world.region.lose_zone(A, Outage::Fails);
        let mut servers = self.nomad.lock();
        (servers.lost_zone, servers.clients[0]["Status"]) = (Some(A), json!("down"));
    }

    fn registered(&self, name: &str) -> Value {
        let found = self.nomad.lock().volumes.iter().find(|it| it["ID"] == name).cloned();
        found.unwrap_or_else(|| panic!("{name} is not registered"))
    }

    fn volume(&self, id: &Value) -> Volume {
        self.world.region.volume(id.as_str().unwrap()).unwrap()
    }

    /// Both names have their data in zone b, from one restore, and nothing holds them any more.
    fn assert_restored(&self, case: &str) {
        let volumes = NAMES.map(|name| self.volume(&self.registered(name)["ExternalID"]));
        for (name, volume) in NAMES.iter().zip(&volumes) {
            assert_eq!(
                (&*volume.zone, self.world.region.content(&volume.id).unwrap()),
                (B, vec![name.to_string()]),
                "{case}"
            );
        }
        assert!(
            restore_of(&volumes[0]).is_some() && restore_of(&volumes[0]) == restore_of(&volumes[1]),
            "{case}"
        );
        assert!(!self.nomad.lock().variables.keys().any(|(_, path)| path.contains("/moves/")), "{case}");
    }
}

fn restore_of(volume: &Volume) -> Option<String> {
    Some(volume.tags.get("zonal.ebs.csi/restore")?.split('/').next()?.to_owned())
}

/// Plays a story for each write at which a command can be killed. Each returns whether its command was.
async fn at_each_write(story: impl AsyncFn(u32) -> bool) {
    let killed = join_all((REHEARSALS..=WRITES).map(|writes| story(writes))).await;
    assert_eq!((killed.first(), killed.last()), (Some(&true), Some(&false)), "{killed:?}");
}

#[tokio::test]
async fn the_same_command_finishes_a_restore_that_was_killed_at_any_write() {
    at_each_write(async |writes| {
        let (shop, line) = (Shop::new().await, format!("{RESTORE} --to {B}"));
        let was_killed = shop.kill_after(writes, &line).await;
        shop.succeeds(&line).await;
        shop.assert_restored(&format!("after {writes} writes"));
        assert_eq!(shop.world.region.volumes().len(), 4, "after {writes} writes");
        was_killed
    })
    .await;
}

/// Returns the reasons for which an undo was refused.
async fn recovers_from_a_restore_into(zone: &str) -> Vec<String> {
    let refusals = RefCell::new(Vec::new());
    at_each_write(async |writes| {
        let (shop, case) = (Shop::new().await, format!("after {writes} writes"));
        // No set is of the volumes that it has from now on.
        shop.succeeds(RESTORE).await;
        let was_killed = shop.kill_after(writes, &format!("{RESTORE} --again --to {zone}")).await;
        shop.lose_zone_a();
        let (code, mut report) = shop.terminal.json(RECOVER).await;
        if code != 0 {
            assert!(zone == B && report.to_string().contains("then run this again"), "{case}: {report}");
            report = shop.succeeds(RECOVER).await;
        }
        // A restore whose names have all left the zone is no business of a recovery's.
        if zone == B && report["workloads"] == json!([]) {
            shop.succeeds(&format!("{RESTORE} --resume")).await;
        }
        shop.assert_restored(&case);

        shop.world.region.end_outages();
        let undo = shop.terminal.json(&format!("{RESTORE} --undo --dry-run")).await.1["workloads"][0].take();
        let old = undo["volumes"].as_array().unwrap().iter().map(|it| restore_of(&shop.volume(&it["old"])));
        assert!(BTreeSet::from_iter(old).len() <= 1, "{case}: {undo}");
        refusals.borrow_mut().extend(undo["reason"].as_str().map(str::to_owned));
        was_killed
    })
    .await;
    refusals.into_inner()
}

#[tokio::test]
async fn a_recovery_takes_over_from_a_restore_into_the_lost_zone_and_no_undo_mixes_two_moments() {
    let refusals = recovers_from_a_restore_into(A).await;
    assert!(!refusals.is_empty() && refusals.iter().all(|it| it.contains("of two moments")), "{refusals:?}");
}

#[tokio::test]
async fn a_recovery_takes_over_from_a_restore_out_of_the_lost_zone_or_finishes_it() {
    assert_eq!(recovers_from_a_restore_into(B).await, [""; 0]);
}

#[tokio::test]
async fn a_recovery_takes_over_from_an_undo_that_needs_the_lost_zone() {
    let shop = Shop::new().await;
    for volume in shop.world.region.volumes() {
        shop.world.region.edit_volume(&volume.id, |it| it.attachments.clear()).unwrap();
    }
    shop.succeeds(RESTORE).await;
    let plan = shop.terminal.run(&format!("{RESTORE} --undo --dry-run")).await.stdout;
    assert!(
        plan.contains(&format!("stays on {}", shop.volume(&shop.registered("wal")["ExternalID"]).id)),
        "{plan}"
    );
    let fall_silent = |servers: &mut Servers| servers.writes_until_silence = Some(1);
    shop.nomad.lock().interruption = Some(("DELETE volume/csi/wal", Box::new(fall_silent)));
    assert!(shop.kill_after(u32::MAX, &format!("{RESTORE} --undo")).await);
    shop.lose_zone_a();
    shop.succeeds(RECOVER).await;
    shop.assert_restored("");
}

#[tokio::test]
async fn only_a_volume_that_no_restore_has_replaced_may_have_been_made_again() {
    let shop = Shop::new().await;
    let line = "restore --nomad-volume shop/data --max-read-lag=0s";
    let is_doubted = async || {
        shop.succeeds(&line.replace("restore", "snapshots take")).await;
        shop.terminal.run(&format!("{line} --dry-run")).await.stdout.contains("deleted and made again")
    };
    shop.succeeds(line).await;
    assert!(!is_doubted().await);
    shop.nomad.lock().volumes.retain(|it| it["ID"] != "data");
    shop.nomad.lock().register("shop", "data", &shop.world.region.add_volume(csi_volume()).unwrap(), Some(A));
    assert!(is_doubted().await);
}

#[tokio::test]
async fn giving_up_a_restore_does_not_claim_to_bring_volumes_back() {
    let shop = Shop::new().await;
    assert!(shop.kill_after(REHEARSALS + 1, RESTORE).await);
    let said = shop.terminal.run(&format!("{RESTORE} --undo")).await;
    assert!(said.code == 0 && said.stdout.trim().ends_with("is given up"), "{}", said.stdout);
    assert_eq!(shop.world.region.volumes().len(), 2);
}

#[tokio::test]
async fn a_recovery_is_not_kept_from_the_copy_of_a_move_that_has_left_its_record() {
    let shop = Shop::new().await;
    let mut source = shop.registered("data");
    source["ExternalID"] = json!("vol-00000000000000001");
    let items = json!({"volume": "data", "registration": source.to_string(), "to": A, "stage": "registered"});
    let path = format!("zonal-csi/moves/{}", hex::encode(&Sha256::digest("data")[..16]));
    shop.nomad.lock().put_variable("shop", &path, items);
    shop.lose_zone_a();
    shop.succeeds(RECOVER).await;
    shop.assert_restored("");
}

#[tokio::test]
async fn a_restore_goes_on_only_with_the_specification_that_it_began_with() {
    let (shop, folder) = (Shop::new().await, tempfile::tempdir().unwrap());
    let spec = folder.path().join("data.hcl");
    std::fs::write(&spec, "id = \"data\"\nsecrets {\n  key = \"hunter2\"\n}\n").unwrap();
    assert!(shop.kill_after(REHEARSALS + 2, &format!("{RESTORE} --to {B} --spec {}", spec.display())).await);
    let before = shop.nomad.lock().variables.clone();
    let refused = shop.terminal.run(&format!("{RESTORE} --resume")).await;
    assert_eq!((refused.code, &shop.nomad.lock().variables), (1, &before));
    let flag = refused.stdout.split_once("pass that again: ").unwrap().1;
    shop.succeeds(&format!("{RESTORE} --resume {flag}")).await;
    shop.assert_restored("");
    assert_eq!(shop.registered("data")["Secrets"], json!({"key": "hunter2"}));
}

#[tokio::test]
async fn a_fresh_cluster_gets_a_namespace_back_once_from_commands_that_die_or_run_at_once() {
    let mut shop = Shop::new().await;
    shop.nomad = Nomad::new(&shop.world, "b");
    shop.terminal = Terminal::with_nomad(&shop.world, shop.nomad.router()).await;
    let line = "restore --namespace shop --all --yes --max-read-lag=0s";
    let fall_silent = |servers: &mut Servers| servers.writes_until_silence = Some(1);
    shop.nomad.lock().interruption = Some(("PUT volume/csi/data", Box::new(fall_silent)));
    assert!(shop.kill_after(u32::MAX, line).await);
    assert!(!shop.nomad.lock().volumes.is_empty());
    futures::join!(shop.succeeds(line), shop.succeeds(line));
    shop.assert_restored("");
    assert_eq!(shop.world.region.volumes().len(), 4);
}

#[tokio::test]
async fn prune_offers_no_set_to_a_token_that_cannot_see_schedules_or_restores() {
    let shop = Shop::new().await;
    for folder in ["GET var/zonal-csi/volumes/", "GET var/zonal-csi/restores/"] {
        shop.nomad.lock().forbidden = Some(folder);
        let outcome = shop.terminal.run("prune").await;
        assert!(
            outcome.stderr.contains("are not listed") && !outcome.stdout.contains("delete"),
            "{}",
            outcome.stdout
        );
    }
    shop.nomad.lock().forbidden = None;
    assert!(shop.terminal.run("prune").await.stdout.contains("snapshots delete"));
}
