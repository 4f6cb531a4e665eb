//! The commands `move`, `evacuate`, `prune` and `explain` on a stand-in for Kubernetes.

use std::{process::Stdio, time::Duration};

use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use zonal_csi::{
    model::tags,
    sandbox::{Delay, Fault, Model, NewVolume, Volume, VolumeState},
};

use crate::{
    rig::*,
    support::cluster::*,
    terminal::{Outcome, Terminal},
    world::World,
};

const QUICKLY: &str = "--max-read-lag=0s --describe-rate=1000";

struct Shop {
    rig: Rig,
    cluster: Cluster,
    terminal: Terminal,
}

impl Shop {
    async fn new() -> Self {
        let (rig, cluster) = (Rig::with(Model::instant()), Cluster::default());
        let world = World { region: rig.region.clone(), api: (*cluster).clone() };
        for (node, zone) in [("node-a", A), ("node-b", B), ("node-c", C)] {
            cluster.node(node, zone);
        }
        Self { terminal: Terminal::with_kubernetes(&world).await, rig, cluster }
    }

    /// Adds a claim, and returns its volume.
    fn claim(&self, name: &str) -> String {
        let id = self.rig.written(csi_volume(name));
        self.cluster.bind(name, &id);
        id
    }

    async fn run(&self, line: &str) -> Outcome {
        self.terminal.run(&format!("{line} {QUICKLY}")).await
    }

    /// Returns all that the command printed.
    async fn expect(&self, code: i32, line: &str) -> String {
        let outcome = self.run(line).await;
        let said = outcome.stderr + &outcome.stdout;
        assert_eq!(outcome.code, code, "{line}: {said}");
        said
    }

    async fn json(&self, line: &str) -> (i32, Value) {
        self.terminal.json(&format!("{line} {QUICKLY}")).await
    }

    /// Runs the one command that `explain` gives for finishing a move.
    async fn finish_as_explained(&self, line: &str) {
        let said = self.run(line).await.stdout;
        let command = said
            .lines()
            .find_map(|line| line.trim().strip_prefix("zonal-csi ").filter(|it| it.starts_with("move")));
        self.expect(0, command.unwrap_or_else(|| panic!("{said}"))).await;
    }
}

#[tokio::test]
async fn every_way_to_name_several_volumes_moves_them_all() {
    for names in [
        "--pvc shop/data --pvc shop/log",
        "-n shop --pvc data --pvc log --pvc shop/data",
        "--pod shop/db-0",
        "IDS",
    ] {
        let shop = Shop::new().await;
        let sources = ["data", "log"].map(|name| shop.claim(name));
        shop.cluster.pod("db-0", &["data", "log"], json!({}));
        shop.expect(0, &format!("move {} --to USE1-AZ2", names.replace("IDS", &sources.join(" ")))).await;
        for (name, source) in ["data", "log"].iter().zip(&sources) {
            assert_eq!(
                shop.cluster.volume_of(name)["spec"]["csi"]["volumeHandle"],
                shop.rig.assert_moved(source, &["first"])
            );
        }
    }
}

#[tokio::test]
async fn no_value_of_a_repeated_flag_is_dropped_in_silence() {
    let shop = Shop::new().await;
    let source = shop.claim("data");
    for line in [
        "move --pvc shop/data --to us-east-1b --to us-east-1c",
        "explain --pvc shop/data --pvc shop/log",
        "evacuate --zone us-east-1a --zone us-east-1b",
        "prune --older-than 7d --older-than 1s --delete",
    ] {
        assert!(shop.expect(2, line).await.contains("more than one"));
    }
    shop.rig.assert_unmoved(&source);
    let said = shop
        .expect(0, "move --pvc shop/data --to us-east-1b --to us-east-1b --wait 1m --wait 2m --dry-run")
        .await;
    assert!(said.contains("--wait was given more than once") && !said.contains("--to was"), "{said}");
}

#[tokio::test]
async fn a_dry_run_names_the_consequences_and_what_it_cannot_check_and_changes_nothing() {
    let shop = Shop::new().await;
    let sources = ["data", "log"].map(|name| shop.claim(name));
    shop.cluster.running_pod("db-0", &["data", "log"], "node-a");
    shop.cluster.apply("nodes", "node-c", json!({"spec": {"unschedulable": true}}));
    let objects = || [VOLUMES, CLAIMS, "pods", "events"].map(|kind| shop.cluster.all(kind));
    let before = objects();

    let said = shop.expect(0, "move --pvc shop/data --to us-east-1c --restart --dry-run").await;
    for words in [
        "also uses shop/log in us-east-1a, so it cannot start",
        "no node in us-east-1c can take pod shop/db-0",
        "the KMS key",
    ] {
        assert!(said.contains(words), "{said}");
    }
    assert!(
        !shop.expect(0, "move --pod shop/db-0 --to us-east-1b --restart --dry-run").await.contains("warning")
    );
    shop.cluster.refuse("GET nodes", true);
    assert!(
        shop.expect(0, "move --pod shop/db-0 --to us-east-1b --dry-run")
            .await
            .contains("whether the workloads can run")
    );
    assert_eq!(objects(), before);
    sources.iter().for_each(|source| shop.rig.assert_unmoved(source));
}

#[tokio::test]
async fn explain_leads_out_of_a_move_that_has_failed_after_its_swap() {
    // The first leaves the old claim, and the second none.
    for refused in ["POST persistentvolumes", "POST persistentvolumeclaims"] {
        let shop = Shop::new().await;
        let sources = ["data", "log"].map(|name| shop.claim(name));
        shop.cluster.refuse_for_real(refused);
        let said = shop.expect(1, "move --pvc shop/data --pvc shop/log --to us-east-1b").await;
        assert!(
            said.contains("past its swap") && said.matches("kubectl delete").count() == 2,
            "{refused}: {said}"
        );
        assert!(shop.expect(1, "move --pvc shop/log --abort").await.contains("too late"));
        for zone in [A, C] {
            assert!(
                shop.expect(1, &format!("move --pvc shop/log --to {zone}")).await.contains("finish it first")
            );
        }
        assert!(!shop.expect(0, "move --pvc shop/log --dry-run").await.contains("undoes itself"));

        shop.cluster.allow_everything();
        shop.finish_as_explained("explain --pvc shop/data").await;
        sources.iter().for_each(|source| drop(shop.rig.assert_moved(source, &["first"])));
        let said = shop.expect(0, "move --pvc shop/data --abort").await;
        assert!(said.contains("nothing to undo") && !said.contains("undoing"), "{said}");
        assert!(shop.expect(1, "move --pvc shop/data").await.contains("pass --to"));
    }
}

#[tokio::test]
async fn a_move_past_its_swap_is_given_up_without_touching_a_successor() {
    let shop = Shop::new().await;
    let source = shop.claim("data");
    shop.cluster.refuse_for_real("DELETE persistentvolumeclaims");
    shop.expect(1, "move --pvc shop/data --to us-east-1b").await;
    shop.cluster.allow_everything();
    shop.cluster.succeed("data", &shop.rig.written(csi_volume("successor")));
    let successor = shop.cluster.get(CLAIMS, "data");

    let explained = shop.run("explain --pvc shop/data").await;
    let said = explained.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(explained.code != 0 && said.contains(&format!("lacks the data of {source}")), "{said}");
    assert!(said.contains("zonal-csi move --pvc shop/data --abort"), "{said}");
    assert!(shop.expect(0, "move --pvc shop/data --abort").await.contains("are both kept"));
    shop.rig.assert_moved(&source, &["first"]);
    assert_eq!(shop.cluster.get(CLAIMS, "data"), successor);
    assert!(shop.cluster.all(VOLUMES).iter().all(|volume| volume["spec"]["claimRef"]["uid"].is_string()));
}

fn plan(report: &Value) -> Vec<String> {
    let rows = report["workloads"].as_array().unwrap().iter();
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    rows.map(|row| {
        format!(
            "{} {} {}{}",
            text(&row["workload"]),
            text(&row["state"]),
            text(&row["to"]),
            text(&row["reason"])
        )
    })
    .collect()
}

#[tokio::test]
async fn an_evacuation_spreads_replicas_and_says_what_cannot_move_and_why() {
    let shop = Shop::new().await;
    for pod in ["bare", "db-0", "db-1", "pinned", "shared-1", "unused"] {
        shop.claim(pod);
    }
    for pod in ["bare", "db-0", "db-1", "pinned", "shared-1"] {
        shop.cluster.running_pod(pod, &[pod], "node-a");
    }
    shop.cluster.running_pod("shared-2", &["shared-1"], "node-a");
    shop.cluster.apply("pods", "bare", json!({"metadata": {"ownerReferences": null}}));
    shop.cluster.apply("pods", "pinned", json!({"spec": {"nodeSelector": {ZONE: A}}}));

    let (code, report) = shop.json("evacuate --zone us-east-1a --dry-run").await;
    let expected = [
        "pod shop/db-0 planned us-east-1b",
        "pod shop/db-1 planned us-east-1c",
        "pod shop/bare stays it has no controller",
        "pod shop/pinned stays no node in another zone",
        "pod shop/shared-1 stays it shares a volume with pod shop/shared-2",
        "pod shop/shared-2 stays it shares a volume with pod shop/shared-1",
        "volume shop/unused stays no workload uses it",
    ];
    let rows = plan(&report);
    assert!(
        rows.len() == expected.len() && rows.iter().zip(expected).all(|(row, start)| row.starts_with(start)),
        "{rows:#?}"
    );
    assert_eq!(code, 3);

    let (code, report) = shop.json("evacuate --zone use1-az1 -l app=db --to us-east-1c --dry-run").await;
    assert_eq!(
        (code, plan(&report)),
        (0, vec!["pod shop/db-0 planned us-east-1c".into(), "pod shop/db-1 planned us-east-1c".into()])
    );
    shop.cluster.apply("namespaces", "other", json!({}));
    assert_eq!(plan(&shop.json("evacuate --zone us-east-1a -n other --dry-run").await.1), [""; 0]);
    shop.rig.region.inject(Fault::error("CreateTags", "UnauthorizedOperation"));
    assert!(
        plan(&shop.json("evacuate --zone us-east-1a -l app=db").await.1)
            .iter()
            .all(|row| row.contains("ec2:CreateTags"))
    );
    assert_eq!(shop.rig.region.snapshots().len(), 0);
}

#[tokio::test]
async fn an_evacuation_stops_no_replica_while_another_is_down() {
    let shop = Shop::new().await;
    let sources = ["db-0", "db-1"].map(|pod| shop.claim(pod));
    ["db-0", "db-1", "db-2"].iter().for_each(|pod| shop.cluster.running_pod(pod, &[pod], "node-a"));
    shop.cluster.apply("pods", "db-2", json!({"status": {"conditions": []}}));
    let (code, report) = shop.json("evacuate --zone us-east-1a --wait 0s").await;
    let rows = plan(&report);
    assert!(
        code == 1
            && rows[0].contains("for pod shop/db-2 to be ready; the move is undone")
            && rows[1].contains("skipped"),
        "{rows:?}"
    );
    assert!(shop.cluster.all("pods").iter().all(|pod| pod["metadata"]["deletionTimestamp"].is_null()));
    sources.iter().for_each(|source| shop.rig.assert_unmoved(source));
}

#[tokio::test]
async fn prune_deletes_only_old_sources_whose_copy_is_alive_and_in_use() {
    let shop = Shop::new().await;
    let names = ["plain", "twice", "attached", "lost", "bound", "restored", "foreign"];
    let [plain, twice, attached, lost, bound, restored, foreign] = names.map(|name| shop.claim(name));
    shop.expect(0, &format!("move -n shop --to us-east-1b --pvc {}", names.join(" --pvc "))).await;
    shop.expect(0, "move --pvc shop/twice --to us-east-1c").await;
    let (region, copy) = (&shop.rig.region, |source: &str| shop.rig.tag(source, tags::MOVED_TO).unwrap());
    let middle = copy(&twice);
    shop.rig.write_by_hand(&attached, "second");
    region.edit_volume(&copy(&lost), |volume| volume.state = VolumeState::Error).unwrap();
    shop.cluster.bind("again", &bound);
    region.edit_volume(&copy(&restored), |volume| drop(volume.tags.remove(tags::MOVED_FROM))).unwrap();
    shop.cluster.remove(VOLUMES, &format!("pv-foreign-{}", copy(&foreign)));
    let other = region.add_volume(NewVolume::in_zone(A)).unwrap();
    let alive = || region.volumes_where(|volume| volume.is_live()).len();
    let before = alive();

    assert!(shop.expect(0, "prune").await.contains("8 GiB are billed. Of those, 3 GiB can be deleted"));
    shop.expect(1, "prune --delete").await;
    shop.expect(1, &format!("prune {other} --delete")).await;
    shop.expect(1, "prune --older-than 0s --delete --max-deletions 2").await;
    shop.expect(0, "prune --older-than 0s --delete --dry-run").await;
    shop.expect(0, "prune --older-than 1d --delete").await;
    shop.expect(3, &format!("prune {attached} {lost} {bound} {middle} --delete")).await;
    assert_eq!(alive(), before);

    let (code, report) = shop.json("prune --older-than 0s --delete").await;
    let rows = report["sources"].as_array().unwrap().iter().filter(|row| row["is_deleted"] == true);
    let mut deleted: Vec<_> = rows.map(|row| row["id"].as_str().unwrap()).collect();
    let mut expected = [&plain, &twice, &middle];
    deleted.sort_unstable();
    expected.sort();
    assert_eq!((code, alive()), (0, before - 3));
    assert_eq!(deleted, expected);
    assert!(shop.cluster.get(VOLUMES, "pv-plain")["metadata"]["deletionTimestamp"].is_string());
    shop.expect(0, &format!("prune {restored} {foreign} --delete")).await;
    assert_eq!(alive(), before - 5);
}

/// Runs a command until `is_far_enough`, and kills it.
async fn kill_when(shop: &Shop, line: &str, is_far_enough: impl Fn() -> bool) {
    let mut command =
        shop.terminal.command(&format!("{line} {QUICKLY}")).stderr(Stdio::null()).spawn().unwrap();
    until(is_far_enough).await;
    command.kill().await.unwrap();
    // This spares the next command its wait for the killed one's last calls.
    for volume in shop.rig.region.volumes() {
        let unlock = |volume: &mut Volume| volume.tags.retain(|key, _| !key.starts_with(tags::MOVER));
        shop.rig.region.edit_volume(&volume.id, unlock).unwrap();
    }
}

#[tokio::test]
async fn a_group_that_was_killed_during_its_first_snapshots_is_resumed_whole_by_one_name() {
    let shop = Shop::new().await;
    let sources = ["data", "log"].map(|name| shop.claim(name));
    shop.rig.write_by_hand(&sources[0], "second");
    shop.rig.region.configure(|model| model.timing.snapshot = Delay::Fixed(Duration::from_secs(3_600)));
    kill_when(&shop, "move --pvc shop/data --pvc shop/log --to us-east-1b", || {
        shop.rig.region.snapshots().len() == 2
    })
    .await;
    shop.rig.region.configure(|model| model.timing.snapshot = Delay::None);
    shop.rig.region.detach(&sources[0], &shop.rig.node_a).unwrap();

    shop.finish_as_explained("explain --pvc shop/log").await;
    shop.rig.assert_moved(&sources[0], &["first", "second"]);
    shop.rig.assert_moved(&sources[1], &["first"]);
}

#[tokio::test]
async fn a_resumed_evacuation_stops_neither_a_job_nor_a_replica_whose_peer_is_down() {
    let shop = Shop::new().await;
    for pod in ["db-0", "import-x"] {
        let source = shop.claim(pod);
        shop.cluster.running_pod(pod, &[pod], "node-a");
        kill_when(&shop, &format!("move --pod shop/{pod} --to us-east-1b"), || {
            shop.rig.tag(&source, tags::MOVING).is_some()
        })
        .await;
    }
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "import", "uid": "import", "controller": true});
    shop.cluster.apply("pods", "import-x", json!({"metadata": {"ownerReferences": [job]}}));
    shop.cluster.running_pod("db-1", &[], "node-b");
    shop.cluster.apply("pods", "db-1", json!({"status": {"conditions": []}}));

    let rows = plan(&shop.json("evacuate --zone us-east-1a --wait 0s").await.1);
    assert!(
        rows[0].contains("for pod shop/db-1 to be ready") && rows[1].contains("stays it belongs to a Job"),
        "{rows:?}"
    );
    assert!(shop.cluster.all("pods").iter().all(|pod| pod["metadata"]["deletionTimestamp"].is_null()));
}

#[tokio::test]
async fn two_replicas_are_not_restarted_together_and_a_volume_that_is_being_deleted_is_not_moved() {
    let shop = Shop::new().await;
    let sources = ["db-0", "db-1"].map(|pod| shop.claim(pod));
    ["db-0", "db-1"].iter().for_each(|pod| shop.cluster.running_pod(pod, &[pod], "node-a"));
    let said =
        shop.expect(1, "move --pod shop/db-0 --pod shop/db-1 --to us-east-1b --restart --wait 0s").await;
    assert!(said.contains("down at the same time"), "{said}");
    shop.cluster.apply(
        VOLUMES,
        "pv-db-0",
        json!({"metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"}}),
    );
    assert!(
        shop.expect(1, "move --pod shop/db-0 --to us-east-1b --dry-run").await.contains("is being deleted")
    );
    sources.iter().for_each(|source| shop.rig.assert_unmoved(source));
}

#[tokio::test]
async fn a_move_whose_new_claim_and_copy_have_been_deleted_is_ended_without_bringing_the_claim_back() {
    let shop = Shop::new().await;
    let source = shop.claim("data");
    shop.rig.region.inject(Fault::error("DeleteSnapshot", "UnauthorizedOperation"));
    shop.expect(1, "move --pvc shop/data --to us-east-1b").await;
    shop.rig.region.clear_faults();
    let copy = shop.rig.tag(&source, tags::MOVED_TO).unwrap();
    shop.rig.region.edit_volume(&copy, |volume| volume.state = VolumeState::Deleting).unwrap();
    shop.cluster.remove(CLAIMS, "data");
    shop.cluster.remove(VOLUMES, &format!("pv-data-{copy}"));

    assert!(shop.expect(0, "move --pvc shop/data --abort").await.contains("is gone"));
    assert_eq!((shop.cluster.all(CLAIMS).len(), shop.rig.region.snapshots().len()), (0, 0));
    assert!(
        shop.rig.volume(&source).is_live()
            && shop.cluster.get(VOLUMES, "pv-data")["metadata"]["labels"] == json!({})
    );
}

#[tokio::test]
async fn a_move_goes_on_when_nothing_reads_what_it_prints() {
    let shop = Shop::new().await;
    let source = shop.claim("data");
    let mut command = shop.terminal.command(&format!("move --pvc shop/data --to us-east-1b {QUICKLY}"));
    let closed = std::io::pipe().unwrap().1;
    assert!(command.stdout(Stdio::null()).stderr(closed).status().await.unwrap().success());
    assert_eq!(
        shop.cluster.volume_of("data")["spec"]["csi"]["volumeHandle"].as_str(),
        shop.rig.tag(&source, tags::MOVED_TO).as_deref()
    );
}

#[tokio::test]
async fn an_evacuation_asks_first_even_if_its_output_is_logged() {
    let shop = Shop::new().await;
    let source = shop.claim("db-0");
    shop.cluster.running_pod("db-0", &["db-0"], "node-a");
    let keyboard = std::fs::File::open("/dev/ptmx").unwrap();
    let mut command = shop.terminal.command(&format!("evacuate --zone us-east-1a --wait 0s {QUICKLY}"));
    let mut child = command.stdin(keyboard).stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let (mut log, mut said) = (child.stderr.take().unwrap(), Vec::new());
    while !said.ends_with(b"Go on? [y/N] ") {
        assert_ne!(log.read_buf(&mut said).await.unwrap(), 0, "{}", String::from_utf8_lossy(&said));
    }
    shop.rig.assert_unmoved(&source);
}

#[tokio::test]
async fn an_evacuation_does_not_take_a_mistyped_name_for_an_empty_zone_and_warns_of_a_budget() {
    let shop = Shop::new().await;
    shop.claim("db-0");
    shop.cluster.running_pod("db-0", &["db-0"], "node-a");
    assert!(shop.expect(1, "evacuate --zone us-east-1a -n shpo").await.contains("no namespace shpo"));
    assert!(
        shop.expect(1, "evacuate --zone us-east-1a --driver-name zonal.ebs").await.contains("--driver-name")
    );
    shop.cluster.refuse("GET namespaces", true);
    shop.expect(0, "evacuate --zone us-east-1a -n shpo").await;

    shop.cluster.refuse_saying("POST eviction", "it would violate the pod's disruption budget");
    let said = shop.expect(0, "evacuate --zone us-east-1a --dry-run").await;
    assert!(said.contains("would have to wait for its disruption budget"), "{said}");
}

#[tokio::test]
async fn a_claim_without_a_namespace_is_in_the_kubeconfigs() {
    let shop = Shop::new().await;
    let source = shop.claim("data");
    let path = &shop.terminal.variables["KUBECONFIG"];
    let mut config: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    config["contexts"][0]["context"]["namespace"] = json!("shop");
    std::fs::write(path, config.to_string()).unwrap();
    shop.expect(0, "move --pvc data --to us-east-1b").await;
    shop.rig.assert_moved(&source, &["first"]);
}
