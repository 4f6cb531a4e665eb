//! The steward creates the missing volumes of the Nomad jobs that name a template, and no others.

use std::{process::Stdio, time::Duration};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Child,
    time::{Instant, sleep, timeout},
};
use zonal_csi::sandbox::NewVolume;

use crate::{
    monitoring::{PATIENCE, Steward, loops_that_have_succeeded},
    nomad::{Nomad, Servers},
    terminal::Terminal,
    world::{A, World},
};

const STEWARD: &str = "steward --orchestrator=nomad";
const OWN: &str = "zonal-csi";

struct Scene {
    world: World,
    nomad: Nomad,
    terminal: Terminal,
}

impl Scene {
    /// The job `shop/db` has `count` allocations, and names the template `fast`.
    async fn new(zone_letters: &str, count: u32) -> Self {
        let world = World::new();
        let nomad = Nomad::new(&world, zone_letters);
        let mut terminal = Terminal::with_nomad(&world, nomad.router()).await;
        terminal.variables.insert("NOMAD_NAMESPACE".into(), OWN.into());
        nomad.lock().add_job("shop", count)["Meta"] = json!({ "zonal_csi_template": "fast" });
        let scene = Self { world, nomad, terminal };
        scene.template(json!({}));
        scene
    }

    fn template(&self, changes: Value) {
        let mut items = json!({ "capacity_min": "10GiB", "max_volumes": "9" });
        items.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        self.nomad.lock().put_variable(OWN, "zonal-csi/templates/fast", items);
    }

    fn edit_job(&self, change: impl FnOnce(&mut Value)) {
        change(&mut self.nomad.lock().jobs[0]);
    }

    /// Has a new steward make one scan, and returns its metrics.
    async fn scan(&self) -> Vec<String> {
        Steward::start(&self.terminal, STEWARD)
            .until(|it| loops_that_have_succeeded(it).contains(&"on-demand"))
            .await
    }

    /// Runs a steward until it logs a line with these words, and returns that line.
    async fn until_logged(&self, words: &str) -> String {
        let mut steward: Child = self.terminal.command(STEWARD).stderr(Stdio::piped()).spawn().unwrap();
        let (mut lines, mut earlier) = (BufReader::new(steward.stderr.take().unwrap()).lines(), Vec::new());
        while let Ok(Ok(Some(line))) = timeout(PATIENCE, lines.next_line()).await {
            if line.contains(words) {
                return line;
            }
            earlier.push(line);
        }
        panic!("no line has {words:?}: {earlier:#?}")
    }

    /// The name and the zone's letter of each EBS volume.
    fn created(&self) -> Vec<String> {
        let volumes = self.world.region.volumes_where(|volume| volume.tags.contains_key("CSIVolumeName"));
        let mut names: Vec<_> =
            volumes.iter().map(|it| format!("{} {}", it.tags["CSIVolumeName"], &it.zone[9..])).collect();
        names.sort();
        names
    }
}

/// Registers a volume that the steward has not created.
fn register(world: &World, servers: &mut Servers, id: &str, zone: &str) {
    servers.register("shop", id, &world.region.add_volume(NewVolume::in_zone(zone)).unwrap(), Some(zone));
}

#[tokio::test]
async fn a_job_gets_its_volumes_from_the_template_spread_over_zones_and_is_then_evaluated() {
    let scene = Scene::new("abca", 4).await;
    scene.template(json!({ "fs_type": "xfs", "mount_flags": "noatime", "type": "gp2" }));
    register(&scene.world, &mut scene.nomad.lock(), "data[1]", A);
    scene.nomad.lock().add_job("not-opted-in", 1);
    scene.nomad.lock().add_job("test", 1)["Meta"] = json!({ "zonal_csi_template_data": " fast" });
    let series = scene.scan().await;
    assert_eq!(scene.created(), ["shop/data[0] b", "shop/data[2] c", "shop/data[3] a", "test/data[0] a"]);
    assert!(series.contains(&"created_volumes_total 4".to_owned()), "{series:#?}");
    let servers = scene.nomad.lock();
    assert_eq!(servers.evaluated_with, Some(5));
    let spec = &servers.volumes[1]["Spec"];
    assert_eq!(
        (&spec["RequestedCapacityMin"], &spec["Parameters"]),
        (&json!(10_u64 << 30), &json!({ "type": "gp2" }))
    );
    assert_eq!(spec["MountOptions"], json!({ "FSType": "xfs", "MountFlags": ["noatime"] }));
}

#[tokio::test]
async fn volumes_go_only_where_the_job_can_run_and_beside_their_allocations_others() {
    let scene = Scene::new("abcd", 3).await;
    scene.edit_job(|job| {
        job["Constraints"] = json!([{ "LTarget": "${meta.zone}", "Operand": "!=", "RTarget": A }, { "Operand": "distinct_hosts" }]);
        job["TaskGroups"][0]["Volumes"]["wal"] = json!({ "Name": "wal", "Type": "csi", "Source": "wal", "PerAlloc": true });
    });
    scene.nomad.lock().clients[1]["Status"] = json!("down");
    register(&scene.world, &mut scene.nomad.lock(), "wal[0]", "us-east-1d");
    scene.until_logged("no zone has a suitable client to spare").await;
    assert_eq!(scene.created(), ["shop/data[0] d", "shop/data[1] c", "shop/wal[1] c"]);
}

#[tokio::test]
async fn an_id_that_was_registered_gets_no_volume_until_the_printed_command_clears_it() {
    let scene = Scene::new("a", 0).await;
    register(&scene.world, &mut scene.nomad.lock(), "data[0]", A);
    scene.scan().await;
    scene.nomad.lock().volumes.clear();
    scene.edit_job(|job| job["TaskGroups"][0]["Count"] = json!(2));
    let line = scene.until_logged("nomad var purge -namespace zonal-csi ").await;
    assert_eq!(scene.created(), ["shop/data[1] a"]);
    let gauge = r#"allocations_without_volumes{nomad_namespace="shop",nomad_job="db"} 1"#;
    assert!(scene.scan().await.contains(&gauge.to_owned()));

    let path = line.split([' ', '"']).find(|word| word.starts_with("zonal-csi/seen/")).unwrap();
    assert!(scene.terminal.run("explain --job db -n shop").await.stdout.contains(path));
    scene.nomad.lock().variables.remove(&(OWN.to_owned(), path.to_owned())).unwrap();
    scene.scan().await;
    assert_eq!(scene.created(), ["shop/data[0] a", "shop/data[1] a"]);
}

#[tokio::test]
async fn a_volume_that_a_move_has_deregistered_is_not_created_even_if_it_was_never_seen() {
    let scene = Scene::new("a", 1).await;
    let path = format!("zonal-csi/moves/{}", hex::encode(&Sha256::digest("data[0]")[..16]));
    scene.nomad.lock().put_variable("shop", &path, json!({ "volume": "data[0]" }));
    scene.until_logged("a move has deregistered").await;
    scene.nomad.lock().forbidden = Some("GET var/zonal-csi/moves/");
    scene.until_logged("could not read the variable zonal-csi/moves/").await;

    // The move ends between the steward's list of volumes and its read of the variable.
    let world = scene.world.clone();
    let finish = move |servers: &mut Servers| {
        register(&world, servers, "data[0]", A);
        servers.variables.remove(&("shop".to_owned(), path));
    };
    scene.nomad.lock().forbidden = None;
    scene.nomad.lock().interruption = Some(("GET var/zonal-csi/moves/", Box::new(finish)));
    scene.scan().await;
    assert_eq!(scene.created(), [""; 0]);
}

#[tokio::test]
async fn the_cap_holds_when_another_steward_takes_the_last_place_at_the_same_moment() {
    let scene = Scene::new("a", 3).await;
    scene.template(json!({ "max_volumes": "1" }));
    let reserve = |servers: &mut Servers| {
        servers.put_variable(OWN, "zonal-csi/seen/other", json!({ "template": "fast" }))
    };
    scene.nomad.lock().interruption = Some(("PUT var/zonal-csi/seen/", Box::new(reserve)));
    scene.until_logged("has reached its max_volumes, 1").await;
    assert_eq!(scene.created(), [""; 0]);
    scene.template(json!({ "max_volumes": "3" }));
    scene.scan().await;
    assert_eq!(scene.created(), ["shop/data[0] a", "shop/data[1] a"]);
}

#[tokio::test]
async fn after_a_kill_at_any_write_two_leaders_finish_with_one_volume_for_each_id() {
    // Each volume takes a reservation, a creation and two more writes of its record. The job takes one evaluation.
    for writes in 1..=9 {
        let scene = Scene::new("ab", 2).await;
        scene.nomad.lock().writes_until_silence = Some(writes);
        let (mut doomed, deadline) = (
            scene.terminal.command(STEWARD).stderr(Stdio::null()).spawn().unwrap(),
            Instant::now() + PATIENCE,
        );
        while scene.nomad.lock().writes_until_silence != Some(0) {
            assert!(Instant::now() < deadline, "there were fewer than {writes} writes");
            sleep(Duration::from_millis(20)).await;
        }
        doomed.kill().await.unwrap();
        scene.nomad.lock().writes_until_silence = None;
        tokio::join!(scene.scan(), scene.scan());
        scene.scan().await;
        assert_eq!(scene.created(), ["shop/data[0] a", "shop/data[1] b"], "{writes}");
        assert_eq!(scene.nomad.lock().evaluated_with, Some(2), "{writes}");

        scene.nomad.lock().volumes.clear();
        scene.scan().await;
        assert!(scene.nomad.lock().volumes.is_empty(), "{writes}");
    }
}

#[tokio::test]
async fn a_volume_that_ec2_has_from_an_earlier_attempt_decides_the_zone() {
    let scene = Scene::new("ab", 1).await;
    scene
        .world
        .region
        .add_volume(NewVolume::in_zone("us-east-1b").tag("CSIVolumeName", "shop/data[0]"))
        .unwrap();
    scene.until_logged("it exists in another zone").await;
    scene.scan().await;
    assert_eq!((scene.created(), scene.nomad.lock().volumes.len()), (vec!["shop/data[0] b".to_owned()], 1));
}

#[tokio::test]
async fn nothing_is_created_while_that_would_make_nomad_take_a_silent_clients_volume() {
    let scene = Scene::new("ab", 1).await;
    register(&scene.world, &mut scene.nomad.lock(), "other", A);
    {
        let mut servers = scene.nomad.lock();
        servers.clients[0]["Status"] = json!("down");
        servers.volumes[0]["CurrentWriters"] = json!(1);
        servers.volumes[0]["Allocations"] = json!([{ "NodeID": "a0", "ClientStatus": "lost" }]);
    }
    scene.until_logged("silent clients, which may still be writing: a0").await;
    assert_eq!(scene.created(), [""; 0]);
}

#[tokio::test]
async fn a_dry_run_changes_nothing_and_fails_where_the_real_run_would() {
    let scene = Scene::new("ab", 3).await;
    scene.template(json!({ "dry_run": "true", "max_volumes": "2" }));
    scene.until_logged("would be created in us-east-1b").await;
    scene.until_logged("has reached its max_volumes, 2").await;
    for request in
        ["PUT volume/", "POST job/", "PUT var/zonal-csi/seen/", "GET var/zonal-csi/moves/", "GET plugin/"]
    {
        scene.nomad.lock().forbidden = Some(request);
        assert!(scene.until_logged("Permission denied").await.contains("VolumeNotCreated"), "{request}");
    }
    let servers = scene.nomad.lock();
    assert_eq!((scene.created().len(), servers.variables.len(), servers.evaluated_with), (0, 1, None));
}

#[tokio::test]
async fn a_mistake_in_the_template_or_its_name_is_logged_and_creates_nothing() {
    let scene = Scene::new("a", 1).await;
    scene.template(json!({ "tpye": "gp3" }));
    assert!(scene.until_logged("correct the variable zonal-csi/templates/fast").await.contains("tpye"));
    for (name, words) in
        [("slow", "no variable zonal-csi/templates/slow"), ("../steward/x", "not a template's name")]
    {
        scene.edit_job(|job| job["Meta"]["zonal_csi_template"] = json!(name));
        scene.until_logged(words).await;
    }
    assert_eq!((scene.created().len(), scene.nomad.lock().variables.len()), (0, 1));
}

#[tokio::test]
async fn a_reservation_under_one_template_is_no_way_past_the_cap_of_another() {
    let scene = Scene::new("a", 1).await;
    scene.nomad.lock().forbidden = Some("PUT volume/");
    scene.until_logged("Permission denied").await;
    {
        let mut servers = scene.nomad.lock();
        servers.forbidden = None;
        servers.put_variable(
            OWN,
            "zonal-csi/templates/full",
            json!({ "capacity_min": "1GiB", "max_volumes": "1" }),
        );
        servers.put_variable(OWN, "zonal-csi/seen/other", json!({ "template": "full", "volume": "vol-0a" }));
        servers.jobs[0]["Meta"]["zonal_csi_template"] = json!("full");
    }
    scene.scan().await;
    assert_eq!(scene.created(), [""; 0]);
}
