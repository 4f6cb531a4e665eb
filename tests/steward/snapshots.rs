//! Schedules in the steward's process, on both orchestrators, and the commands for sets.

use std::path::Path;

use serde_json::{Value, json};
use tokio::{
    process::Command,
    time::{Duration, Instant, sleep},
};
use zonal_csi::sandbox::{Fault, Region};

use crate::{
    monitoring::{PATIENCE, Steward},
    nomad::Nomad,
    support::cluster::CLAIMS,
    terminal::Terminal,
    world::{A, World, csi_volume},
};

const STEWARD: &str = "steward --schedule-interval=1s --max-read-lag=0s --max-write-delay=0s";
const TAKE: &str = "snapshots take --max-read-lag=0s";

/// The pod `db` has the claims `data` and `wal`, and the claim `cache` has no pod.
async fn on_kubernetes() -> (World, Terminal) {
    let world = World::new();
    world.edit("namespaces", "kube-system", json!({"metadata": {"uid": "blue"}}));
    let instance = world.node("n1", A);
    let attached = |device| csi_volume().attached_to(&instance, device);
    for (name, volume) in
        [("data", attached("/dev/sdf")), ("wal", attached("/dev/sdg")), ("cache", csi_volume())]
    {
        world.claim(name, volume);
        world.edit_in_shop(CLAIMS, name, json!({"metadata": {"uid": format!("uid-{name}")}}));
    }
    world.pod("db", "data", Some("n1"), "Running");
    let volumes =
        ["data", "wal"].map(|name| json!({"name": name, "persistentVolumeClaim": {"claimName": name}}));
    world.edit_in_shop("pods", "db", json!({"spec": {"volumes": volumes}}));
    let terminal = Terminal::with_kubernetes(&world).await;
    (world, terminal)
}

fn schedule(world: &World, claim: &str, text: Option<&str>) {
    world.edit_in_shop(
        CLAIMS,
        claim,
        json!({"metadata": {"annotations": {"zonal.ebs.csi/snapshots": text}}}),
    );
}

async fn until_it_has(region: &Region, snapshots: usize) {
    let deadline = Instant::now() + PATIENCE;
    while region.snapshots().len() != snapshots {
        assert!(Instant::now() < deadline, "{:#?}", region.snapshots());
        sleep(Duration::from_millis(50)).await;
    }
}

fn value(series: &[String], name: &str) -> Option<i64> {
    series.iter().find_map(|line| line.strip_prefix(name)?.trim().parse().ok())
}

fn claims_of(set: &Value) -> Vec<&str> {
    set["volumes"].as_array().unwrap().iter().map(|it| it["claim"].as_str().unwrap()).collect()
}

/// Runs a printed line in a shell that has the binary on its path.
async fn paste(terminal: &Terminal, line: &str) {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", line]).env_clear().envs(&terminal.variables);
    let output =
        shell.env("PATH", Path::new(env!("CARGO_BIN_EXE_zonal-csi")).parent().unwrap()).output().await;
    assert!(output.as_ref().unwrap().status.success(), "{line}: {output:?}");
}

#[tokio::test]
async fn the_metrics_give_the_age_of_the_newest_good_set_and_each_trouble() {
    const DATA: &str = "claim_namespace=\"shop\",claim=\"data\"";
    let (world, terminal) = on_kubernetes().await;
    world.region.add_second_region().inject(Fault::error("CopySnapshot", "UnauthorizedOperation"));
    assert_eq!(terminal.run(&format!("{TAKE} --pod shop/db")).await.code, 0);
    for snapshot in world.region.snapshots() {
        world.region.edit_snapshot(&snapshot.id, |it| it.started_at -= 86_400_000).unwrap();
    }
    world.region.inject(Fault::ends_in_failure("CreateSnapshots"));
    schedule(&world, "data", Some("every=1h, last=2, copy-to=us-west-2"));
    schedule(&world, "cache", Some("every=1h, lats=2"));
    let steward = Steward::start(&terminal, &format!("{STEWARD} --copy-region=us-west-2"));
    let trouble = |it: &[String], cause| value(it, &format!("snapshot_trouble{{{DATA},cause=\"{cause}\"}}"));
    let age =
        |it: &[String], region| value(it, &format!("snapshot_set_age_seconds{{{DATA},region=\"{region}\"}}"));
    let series = steward.until(|it| trouble(it, "take") == Some(1)).await;
    assert!(age(&series, "us-east-1") >= Some(86_399) && age(&series, "us-west-2").is_some(), "{series:#?}");
    assert_eq!(value(&series, &format!("snapshot_interval_seconds{{{DATA}}}")), Some(3600));
    let mistake = "snapshot_trouble{claim_namespace=\"shop\",claim=\"cache\",cause=\"settings\"}";
    assert_eq!(value(&series, mistake), Some(1));

    world.region.clear_faults();
    let series = steward.until(|it| trouble(it, "copy") == Some(1)).await;
    assert!(age(&series, "us-east-1") < Some(3600) && trouble(&series, "take").is_none(), "{series:#?}");

    ["data", "cache"].iter().for_each(|claim| schedule(&world, claim, None));
    steward.until(|series| !series.iter().any(|it| it.contains("snapshot_"))).await;
}

#[tokio::test]
async fn the_expected_snapshots_are_what_the_schedules_may_keep_and_all_the_others() {
    let (world, terminal) = on_kubernetes().await;
    schedule(&world, "data", Some("every=31d, daily=9"));
    let first = Steward::start(&terminal, STEWARD);
    until_it_has(&world.region, 2).await;
    drop(first);
    world.api.remove("leases", "zonal-ebs-csi-steward");
    assert_eq!(terminal.run(&format!("{TAKE} --pod shop/db")).await.code, 0);
    world.region.add_snapshot(&world.region.volumes()[0].id, &[]).unwrap();

    let steward = Steward::start(&terminal, &format!("{STEWARD} --snapshot-quota=30"));
    let count =
        |it: &[String], kind| value(it, &format!("region_snapshots{{region=\"us-east-1\",kind=\"{kind}\"}}"));
    let quota = |it: &[String]| value(it, "region_snapshot_quota{region=\"us-east-1\"}");
    let series = steward.until(|it| quota(it) == Some(30) && count(it, "expected").is_some()).await;
    assert_eq!([count(&series, "present"), count(&series, "expected")], [Some(5), Some(3 + 2 * 10)]);
    schedule(&world, "cache", Some("every=31d, daily=4"));
    steward.until(|it| count(it, "expected") == Some(3 + 2 * 10 + 5)).await;
}

#[tokio::test]
async fn a_set_is_taken_listed_and_deleted_by_hand() {
    let (world, terminal) = on_kubernetes().await;
    let rehearsal = terminal.run(&format!("{TAKE} --pod shop/db --dry-run")).await;
    assert!(rehearsal.stderr.contains("a set of data, wal would be taken"), "{}", rehearsal.stderr);
    assert!(world.region.snapshots().is_empty());
    let set = terminal.json(&format!("{TAKE} --pod shop/db")).await.1["sets"][0].clone();
    assert_eq!(
        (claims_of(&set), &set["state"], &set["is_scheduled"]),
        (vec!["data", "wal"], &json!("complete"), &json!(false))
    );
    assert_eq!(terminal.run(&format!("{TAKE} --pvc cache -n shop --no-wait")).await.code, 0);

    let (id, without_cluster) = (set["id"].as_str().unwrap(), Terminal::new(&world).await);
    for (terminal, line, count) in [
        (&terminal, "--pod shop/db", 1),
        (&terminal, "list --pvc shop/wal", 1),
        (&terminal, "--pvc shop/gone", 0),
        (&without_cluster, "", 2),
        (&without_cluster, "--namespace shop", 2),
        (&without_cluster, "--namespace other", 0),
    ] {
        let listing = terminal.json(&format!("snapshots {line}")).await.1;
        assert_eq!(listing["sets"].as_array().unwrap().len(), count, "{line}");
    }
    let table = terminal.run("snapshots --pod shop/db").await.stdout;
    let row = Vec::from_iter(table.lines().nth(1).unwrap().split_whitespace());
    assert_eq!((row[0], &row[row.len() - 4..]), (id, &["complete", "hand", "shop/data,", "shop/wal"][..]));

    let refused = without_cluster.run(&format!("snapshots delete {id} set-*")).await;
    assert!(refused.code != 0 && refused.stderr.contains("nothing was deleted"), "{}", refused.stderr);
    assert_eq!(without_cluster.run(&format!("snapshots delete {id} --dry-run")).await.code, 0);
    assert_eq!(world.region.snapshots().len(), 3);
    assert_eq!(without_cluster.run(&format!("snapshots delete {id}")).await.code, 0);
    assert_eq!(claims_of(&terminal.json("snapshots").await.1["sets"][0]), ["cache"]);
    assert_eq!(world.region.snapshots().len(), 1);
}

#[tokio::test]
async fn a_set_that_cannot_be_taken_by_hand_fails_with_the_cause() {
    let (world, terminal) = on_kubernetes().await;
    for (fault, line, words) in [
        (None, "", "name what to take"),
        (None, "--pod shop/gone", "shop/gone"),
        (None, "--pvc shop/gone", "does not exist"),
        (None, "--pvc shop/data --pvc shop/cache", "attached to one instance"),
        (Some(Fault::ends_in_failure("CreateSnapshot")), "--pvc shop/cache", "has failed"),
        (
            Some(Fault::error("CreateSnapshots", "UnauthorizedOperation")),
            "--pod shop/db",
            "ec2:CreateSnapshots",
        ),
        (None, "--pod shop/db --dry-run", "ec2:CreateSnapshots"),
    ] {
        fault.into_iter().for_each(|fault| world.region.inject(fault));
        let outcome = terminal.run(&format!("{TAKE} {line}")).await;
        assert!(outcome.code != 0 && outcome.stderr.contains(words), "{line}: {}", outcome.stderr);
    }
    assert_eq!(world.region.snapshots().len(), 1);
}

#[tokio::test]
async fn prune_lists_the_sets_that_no_schedule_keeps_with_commands_that_delete_just_those() {
    let (world, mut terminal) = on_kubernetes().await;
    let far = world.region.add_second_region();
    schedule(&world, "data", Some("every=31d, last=2, copy-to=us-west-2"));
    schedule(&world, "cache", Some("every=31d, last=2"));
    let steward = Steward::start(&terminal, &format!("{STEWARD} --copy-region=us-west-2"));
    until_it_has(&far, 2).await;
    until_it_has(&world.region, 3).await;
    drop(steward);
    assert_eq!(terminal.json("prune").await.1["sets"], json!([]));
    schedule(&world, "data", Some("every=31d, lats=2"));
    let printed = terminal.run("prune").await.stdout;
    assert!(printed.contains("has a mistake") && !printed.contains("snapshots delete"), "{printed}");

    let said = terminal.run("snapshots --pvc shop/wal").await.stderr;
    assert!(said.contains("the schedule of shop/data has a mistake") && said.contains("lats"), "{said}");
    assert_eq!(terminal.run("snapshots --pvc shop/cache").await.stderr, "");

    schedule(&world, "data", None);
    assert_eq!(terminal.run(&format!("{TAKE} --pvc shop/cache")).await.code, 0);
    assert_eq!(terminal.run("prune --delete --older-than 0s --max-read-lag=0s").await.code, 0);
    assert_eq!(world.region.snapshots().len(), 4);
    let mut printed = terminal.run("prune").await.stdout;
    assert!(printed.contains("taken by hand") && printed.contains("no schedule covers"), "{printed}");
    terminal.variables.insert("AWS_REGION".into(), "us-west-2".into());
    printed += &terminal.run("prune").await.stdout;
    for line in printed.lines().filter(|line| line.starts_with("  ")) {
        paste(&terminal, line).await;
    }
    terminal.variables.insert("AWS_REGION".into(), "us-east-1".into());
    let left = terminal.json("snapshots").await.1["sets"][0].clone();
    assert_eq!((claims_of(&left), &left["is_scheduled"]), (vec!["cache"], &json!(true)));
    assert_eq!([world.region.snapshots().len(), far.snapshots().len()], [1, 0]);
}

#[tokio::test]
async fn prune_offers_no_set_for_deletion_that_it_cannot_tell_is_left_over() {
    let (world, terminal) = on_kubernetes().await;
    schedule(&world, "cache", Some("every=31d, last=2"));
    let steward = Steward::start(&terminal, STEWARD);
    until_it_has(&world.region, 1).await;
    drop(steward);
    for (request, words) in [("GET namespaces", "you may not read"), ("GET leases", "are not listed")] {
        world.api.refuse(request, true);
        let outcome = terminal.run("prune").await;
        let printed = outcome.stdout + &outcome.stderr;
        assert!(printed.contains(words) && !printed.contains("snapshots delete"), "{request}: {printed}");
        world.api.allow_everything();
    }
}

#[tokio::test]
async fn an_undo_that_is_refused_says_so_and_fails() {
    let (_world, terminal) = on_kubernetes().await;
    let outcome = terminal.run("restore --pvc shop/data --undo").await;
    assert_eq!(
        (outcome.code, outcome.stdout.trim()),
        (1, "shop/data cannot get earlier volumes back: there is no restore of it to undo")
    );
}

#[tokio::test]
async fn on_nomad_one_variable_schedules_the_volumes_of_an_allocation() {
    let world = World::new();
    let nomad = Nomad::new(&world, "a");
    let instance = world.region.instances()[0].id.clone();
    let volumes =
        [("data[0]", "one"), ("wal[0]", "one"), ("data[1]", "two"), ("slip", "three"), ("other", "four")];
    for ((name, allocation), letter) in volumes.into_iter().zip('f'..) {
        let id = world
            .region
            .add_volume(csi_volume().attached_to(&instance, &format!("/dev/sd{letter}")))
            .unwrap();
        let mut servers = nomad.lock();
        let volume = servers.register("shop", name, &id, Some(A));
        (volume["CurrentWriters"], volume["Secrets"]) = (json!(1), json!({"key": "hunter2"}));
        volume["Allocations"] = json!([{"ID": allocation, "Name": "db.main[0]", "NodeID": "a0", "NodeName": "a0", "ClientStatus": "running"}]);
    }
    let set = |id: &str, items| {
        nomad.lock().put_variable("zonal-csi", &format!("zonal-csi/volumes/shop/{id}"), items)
    };
    set("data", json!({"snapshots": "every=31d, last=2"}));
    set("slip", json!({"every": "1h,", "daily": "7"}));
    let mut terminal = Terminal::with_nomad(&world, nomad.router()).await;
    terminal.variables.insert("NOMAD_NAMESPACE".into(), "zonal-csi".into());
    let steward = Steward::start(&terminal, &format!("{STEWARD} --orchestrator=nomad"));
    let mistake = "snapshot_trouble{claim_namespace=\"shop\",claim=\"slip\",cause=\"settings\"}";
    steward.until(|it| value(it, mistake) == Some(1)).await;
    until_it_has(&world.region, 3).await;

    let origin = nomad.lock().variables[&("shop".into(), "zonal-csi/origin".into())]["Items"]["id"].clone();
    for (name, claims) in [("wal[0]", &["data[0]", "wal[0]"][..]), ("data[1]", &["data[1]"])] {
        let set = &terminal.json(&format!("snapshots --nomad-volume shop/{name}")).await.1["sets"][0];
        assert_eq!((&claims_of(set)[..], &set["origin"]), (claims, &origin));
    }
    assert!(!format!("{:?}", world.region.snapshots()).contains("hunter2"));
    let said = terminal.run("snapshots --nomad-volume shop/slip").await.stderr;
    assert!(said.contains("the schedule of shop/slip has a mistake"), "{said}");
    assert_eq!(terminal.json("prune").await.1["sets"], json!([]));
    let taken = terminal.json(&format!("{TAKE} --nomad-volume shop/other")).await.1;
    assert_eq!((claims_of(&taken["sets"][0]), &taken["sets"][0]["origin"]), (vec!["other"], &origin));
}
