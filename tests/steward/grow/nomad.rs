//! On Nomad a step changes the volume in EC2, and never its registration.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use zonal_csi::sandbox::{Fault, NewVolume};

use super::{Plugin, STEWARD, has_series, until, volume_of};
use crate::{
    monitoring::Steward,
    nomad::Nomad,
    terminal::Terminal,
    world::{A, World},
};

const OWN: &str = "zonal-csi";

pub(super) struct Scene {
    pub world: World,
    pub nomad: Nomad,
    pub terminal: Terminal,
    /// That of the client `a0`.
    pub plugin: Plugin,
}

impl Scene {
    pub async fn new() -> Self {
        let (world, plugin) = (World::new(), Plugin::start().await);
        let nomad = Nomad::new(&world, "a");
        nomad
            .lock()
            .services
            .push(json!({ "AllocID": "plugin-a0", "Address": "127.0.0.1", "Port": plugin.port }));
        let mut terminal = Terminal::with_nomad(&world, nomad.router()).await;
        terminal.variables.insert("NOMAD_NAMESPACE".into(), OWN.into());
        Self { world, nomad, terminal, plugin }
    }

    /// Registers a full volume in the namespace `shop`, which `a0` claims, and returns its EBS id.
    pub fn full_volume(&self, name: &str, volume: NewVolume) -> String {
        let (size, mut servers) = (volume.size_gib.into(), self.nomad.lock());
        let instance =
            servers.clients[0]["CSINodePlugins"]["zonal-csi"]["NodeInfo"]["ID"].as_str().unwrap().to_owned();
        let device = format!("/dev/xvda{}", char::from(b'a' + (servers.volumes.len() % 26) as u8));
        let volume = if servers.volumes.len() < 26 { volume.attached_to(&instance, &device) } else { volume };
        let id = self.world.region.add_volume(volume).unwrap();
        let registered = servers.register("shop", name, &id, Some(A));
        registered["CurrentWriters"] = json!(1);
        registered["Capacity"] = json!(size << 30);
        registered["Allocations"] =
            json!([{ "ID": "alloc-1", "NodeID": "a0", "NodeName": "a0", "ClientStatus": "running" }]);
        self.plugin.reports(&id, size, size);
        id
    }

    fn set(&self, path: &str, items: Value) {
        self.nomad.lock().put_variable(OWN, &format!("zonal-csi/volumes/{path}"), items);
    }

    pub fn begin_move(&self, name: &str) -> (String, String) {
        let path = format!("zonal-csi/moves/{}", hex::encode(&Sha256::digest(name)[..16]));
        let mut servers = self.nomad.lock();
        let registration = servers.volumes.iter().find(|it| it["ID"] == name).unwrap().to_string();
        servers.put_variable(
            "shop",
            &path,
            json!({ "volume": name, "registration": registration, "stage": "copying" }),
        );
        ("shop".to_owned(), path)
    }

    pub fn steward(&self) -> Steward {
        Steward::start(&self.terminal, &format!("{STEWARD} --orchestrator=nomad"))
    }

    pub fn size(&self, id: &str) -> u32 {
        self.world.region.volume(id).unwrap().settings.size_gib
    }

    async fn until_grown(&self, id: &str, size: u32) {
        until(&format!("{id} has grown"), || self.size(id) != 100).await;
        assert_eq!(self.size(id), size);
    }

    fn pages(&self) -> Vec<String> {
        let servers = self.nomad.lock();
        let pages = servers.variables.iter().filter(|((_, path), _)| path.starts_with("zonal-csi/usage/"));
        pages.map(|(_, it)| it["Items"]["records"].as_str().unwrap().to_owned()).collect()
    }
}

#[tokio::test]
async fn the_most_specific_variable_sets_the_ceiling_and_no_registration_changes() {
    let scene = Scene::new().await;
    let [first, second, dotted, other, out, mistyped] =
        ["data[0]", "data[1]", "a.b", "other", "out", "mistyped"]
            .map(|name| scene.full_volume(name, volume_of(100)));
    let ratio = NewVolume { volume_type: "io2".into(), iops: Some(1000), ..volume_of(100) };
    let fast = scene.full_volume("fast", ratio.tag("ebs.csi.aws.com/IOPSPerGb", "10"));
    scene.set("shop", json!({ "grow_up_to": "110GiB" }));
    scene.set("shop/data", json!({ "grow_up_to": "120gib\n" }));
    scene.set("shop/second", json!({ "id": "data[1]", "grow_up_to": "130Gi" }));
    scene.set("shop/a-b", json!({ "id": "a.b", "grow_up_to": "1TiB" }));
    scene.set("shop/out", json!({ "grow_up_to": "off" }));
    scene.set("shop/mistyped", json!({ "grow-up-to": "1TiB" }));
    let registered = scene.nomad.lock().volumes.clone();
    let steward = scene.steward();
    for (id, size) in [(&first, 120), (&second, 130), (&dotted, 150), (&other, 110), (&fast, 110)] {
        scene.until_grown(id, size).await;
    }
    steward.until(|it| has_series(it, &["growth_limited", "mistyped", "settings"])).await;
    assert_eq!([scene.size(&out), scene.size(&mistyped)], [100; 2]);
    assert_eq!(scene.world.region.volume(&fast).unwrap().settings.iops, Some(1100));
    assert_eq!(scene.nomad.lock().volumes, registered);
}

#[tokio::test]
async fn the_variable_that_explain_names_opts_in_that_volume_and_no_other() {
    let scene = Scene::new().await;
    let [plain, dotted, other] =
        ["db", "db.wal", "other"].map(|name| scene.full_volume(name, volume_of(100)));
    let _steward = scene.steward();
    scene.plugin.scanned().await;
    for (name, id) in [("db", plain), ("db.wal", dotted)] {
        let report = scene.terminal.json(&format!("explain --nomad-volume shop/{name}")).await.1;
        let advice = report["findings"][0]["fixes"][1]["advice"].as_str().unwrap();
        let path = advice.split(' ').find_map(|word| word.strip_prefix("zonal-csi/volumes/")).unwrap();
        assert!(!path.contains(['.', ',']), "{advice}");
        let mut items = json!({ "grow_up_to": "2TiB" });
        if let Some(given) = advice.split('"').nth(1) {
            items["id"] = json!(given);
        }
        scene.set(path, items);
        scene.until_grown(&id, 150).await;
    }
    assert_eq!(scene.size(&other), 100);
}

#[tokio::test]
async fn a_volume_inherits_each_item_that_its_own_variable_lacks() {
    let scene = Scene::new().await;
    let [rehearsing, growing] = ["rehearsing", "growing"].map(|name| scene.full_volume(name, volume_of(100)));
    scene.set("shop", json!({ "grow_up_to": "110GiB", "grow_dry_run": "true" }));
    scene.set("shop/rehearsing", json!({ "grow_up_to": "2TiB" }));
    scene.set("shop/growing", json!({ "grow_dry_run": "false" }));
    let _steward = scene.steward();
    scene.until_grown(&growing, 110).await;
    scene.plugin.scanned().await;
    assert_eq!(scene.size(&rehearsing), 100);
    let report = scene.terminal.json("explain --nomad-volume shop/rehearsing").await.1.to_string();
    assert!(report.contains("or inherits that"), "{report}");
}

#[tokio::test]
async fn steps_do_not_pile_up_on_a_filesystem_that_has_not_grown() {
    let scene = Scene::new().await;
    let id = scene.full_volume("db", volume_of(100));
    scene.set("shop/db", json!({ "grow_up_to": "2TiB" }));
    let steward = scene.steward();
    scene.until_grown(&id, 150).await;
    scene.plugin.edit(&id, |it| {
        it["sample"]["device_bytes"] = json!(150_u64 << 30);
        it["trouble"] = json!("it needs CAP_SYS_RESOURCE");
    });
    steward.until(|it| has_series(it, &["growth_limited", "cause=\"resize\""])).await;
    scene.plugin.scanned().await;
    assert_eq!(scene.world.region.calls().count("ModifyVolume"), 1);
    let report = scene.terminal.json("explain --nomad-volume shop/db").await.1.to_string();
    assert!(report.contains("CAP_SYS_RESOURCE") && !report.contains("run: zonal-csi explain"), "{report}");

    scene.plugin.reports(&id, 150, 150);
    until("it has taken the next step", || scene.size(&id) == 300).await;
}

#[tokio::test]
async fn a_move_or_a_refusal_delays_a_step_only_while_it_lasts() {
    let scene = Scene::new().await;
    let id = scene.full_volume("db", volume_of(100));
    scene.set("shop/db", json!({ "grow_up_to": "2TiB" }));
    let record = scene.begin_move("db");
    let steward = scene.steward();
    scene.plugin.scanned().await;
    assert_eq!(scene.world.region.calls().count("ModifyVolume"), 0);

    scene.world.region.inject(Fault::error("ModifyVolume", "VolumeModificationRateExceeded"));
    scene.nomad.lock().variables.remove(&record);
    steward.until(|it| has_series(it, &["growth_limited", "cause=\"refused\""])).await;
    scene.world.region.clear_faults();
    scene.until_grown(&id, 150).await;
    steward.until(|it| !has_series(it, &["growth_limited"])).await;
}

#[tokio::test]
async fn a_modification_that_fails_is_reported_and_so_is_a_full_volume_whose_workload_has_ended() {
    let scene = Scene::new().await;
    let [failing, _] = ["failing", "crashed"].map(|name| scene.full_volume(name, volume_of(100)));
    scene.set("shop/failing", json!({ "grow_up_to": "2TiB" }));
    scene.world.region.inject(Fault::ends_in_failure("ModifyVolume"));
    let steward = scene.steward();
    steward.until(|it| has_series(it, &["growth_limited", "failing", "refused"])).await;
    scene.world.region.clear_faults();
    until("it has grown", || scene.size(&failing) == 150).await;

    scene.nomad.lock().volumes[1]["CurrentWriters"] = json!(0);
    scene.nomad.lock().volumes[1]["ModifyIndex"] = json!(99);
    scene.set("shop/crashed", json!({ "grow_up_to": "2TiB" }));
    let series = steward.until(|it| has_series(it, &["growth_limited", "crashed", "no-usage"])).await;
    assert!(has_series(&series, &["full_in_seconds", "crashed", "} 0"]), "{series:#?}");

    scene.nomad.lock().forbidden = Some("GET volumes");
    steward.until(|it| !has_series(it, &["volume_full_in"])).await;
}

#[tokio::test]
async fn a_service_that_another_job_has_registered_is_not_asked() {
    let (scene, impostor) = (Scene::new().await, Plugin::start().await);
    let id = scene.full_volume("db", volume_of(100));
    scene.plugin.reports(&id, 10, 100);
    impostor.reports(&id, 100, 100);
    scene
        .nomad
        .lock()
        .services
        .push(json!({ "AllocID": "other", "NodeID": "a0", "Address": "127.0.0.1", "Port": impostor.port }));
    scene.set("shop/db", json!({ "grow_up_to": "2TiB" }));
    let _steward = scene.steward();
    scene.plugin.scanned().await;
    assert_eq!((scene.size(&id), *impostor.requests.lock()), (100, 0));
}

#[tokio::test]
async fn the_records_are_split_to_fit_and_are_not_replaced_while_they_cannot_be_read() {
    let scene = Scene::new().await;
    let ids: Vec<_> =
        (0..400).map(|number| scene.full_volume(&format!("db-{number}"), volume_of(100))).collect();
    let first = scene.steward();
    scene.plugin.scanned().await;
    drop(first);
    let pages = scene.pages();
    assert!(pages.len() > 1 && pages.iter().all(|page| page.len() < 64 << 10));
    assert!(ids.iter().all(|id| pages.iter().filter(|page| page.contains(id)).count() == 1));

    scene.nomad.lock().forbidden = Some("GET var/zonal-csi/usage/");
    scene.set("shop/db-0", json!({ "grow_up_to": "2TiB" }));
    let _second = scene.steward();
    scene.until_grown(&ids[0], 150).await;
    scene.plugin.scanned().await;
    assert!(scene.pages() == pages);
}

#[tokio::test]
async fn a_damaged_record_of_a_move_holds_up_no_other_volume_and_hides_no_other_move() {
    let scene = Scene::new().await;
    let [id, moving] = ["db", "moving"].map(|name| scene.full_volume(name, volume_of(100)));
    scene.set("shop", json!({ "grow_up_to": "2TiB" }));
    scene.begin_move("moving");
    scene.nomad.lock().put_variable("other", "zonal-csi/moves/damaged", json!({ "stage": "copying" }));
    let _steward = scene.steward();
    scene.until_grown(&id, 150).await;
    scene.plugin.scanned().await;
    assert_eq!(scene.size(&moving), 100);
}

#[tokio::test]
async fn a_step_is_dropped_if_a_move_blocks_the_volume_after_the_step_was_planned() {
    let scene = Scene::new().await;
    let id = scene.full_volume("db", volume_of(100));
    scene.set("shop/db", json!({ "grow_up_to": "2TiB" }));
    let region = scene.world.region.clone();
    let block = move |_: &mut _| {
        let tag = ("zonal.ebs.csi/moving".to_owned(), "us-east-1b".to_owned());
        region.edit_volume(&id, |it| it.tags.extend([tag])).unwrap();
    };
    scene.nomad.lock().interruption = Some(("GET var/zonal-csi/moves/", Box::new(block)));
    scene.steward().until(|it| has_series(it, &["growth_limited", "cause=\"move\""])).await;
    assert_eq!(scene.world.region.calls().count("ModifyVolume"), 0);
}

#[tokio::test]
async fn a_volume_that_has_a_ceiling_and_cannot_be_measured_gets_a_warning() {
    let scene = Scene::new().await;
    let [unread, ..] = ["unread", "raw", "inheriting"].map(|name| scene.full_volume(name, volume_of(100)));
    scene.nomad.lock().volumes[1..].iter_mut().for_each(|it| it["AttachmentMode"] = json!("block-device"));
    scene.nomad.lock().forbidden = Some("GET volume/csi/unread");
    scene.set("shop", json!({ "grow_up_to": "2TiB" }));
    scene.set("shop/raw", json!({ "grow_up_to": "2TiB" }));
    let steward = scene.steward();
    let series = steward.until(|it| has_series(it, &["growth_limited", "unread", "no-usage"])).await;
    assert!(has_series(&series, &["growth_limited", "\"raw\"", "settings"]), "{series:#?}");
    assert!(!has_series(&series, &["growth_limited", "inheriting"]), "{series:#?}");
    scene.nomad.lock().forbidden = None;
    scene.until_grown(&unread, 150).await;
}

#[tokio::test]
async fn a_volume_that_no_write_has_failed_on_is_not_reported_as_full() {
    let scene = Scene::new().await;
    let [dataset, tight, _] =
        ["dataset", "tight", "full"].map(|name| scene.full_volume(name, volume_of(100)));
    scene.plugin.edit(&dataset, |it| it["is_read_only"] = json!(true));
    scene.plugin.reports(&tight, 99, 100);
    let steward = scene.steward();
    for is_mounted in [true, false] {
        let series = steward.until(|it| has_series(it, &["volume_used_bytes"]) == is_mounted).await;
        let full: Vec<_> = series.iter().filter(|it| it.starts_with("volume_full_in")).collect();
        assert!(matches!(full[..], [one] if one.contains("claim=\"full\"")), "{full:#?}");
        until("the records are stored", || scene.pages().concat().contains("is_read_only")).await;
        assert_eq!(scene.terminal.run("explain --nomad-volume shop/dataset").await.code, 0);
        let listing = scene.terminal.json("volumes").await.1;
        let full = listing["volumes"].as_array().unwrap().iter().filter(|it| it["usage"]["is_full"] == true);
        assert_eq!(Vec::from_iter(full.map(|it| &it["claim"])), ["shop/full"]);
        scene.nomad.lock().volumes.iter_mut().for_each(|it| {
            (it["CurrentWriters"], it["ModifyIndex"]) = (json!(0), json!(99));
        });
    }
}

#[tokio::test]
async fn a_dry_run_checks_the_step_and_takes_none() {
    let scene = Scene::new().await;
    let id = scene.full_volume("db", volume_of(100));
    scene.set("shop/db", json!({ "grow_up_to": "2TiB", "grow_dry_run": "true" }));
    let _steward = scene.steward();
    scene.plugin.scanned().await;
    assert_eq!((scene.world.region.calls().count("ModifyVolume"), scene.size(&id)), (1, 100));
}
