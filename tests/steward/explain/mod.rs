//! `explain` names what keeps a workload from its volume, and the command that frees it.

mod aws_cli;
mod jobs;
mod pods;

use axum::{Json, Router, extract::RawQuery, routing::get};
use serde_json::{Value, json};
use zonal_csi::sandbox::{AttachmentState, Fault, InstanceState, Modification, ModificationState};

use crate::{
    terminal::Terminal,
    world::{A, World, csi_volume},
};

const B: &str = "us-east-1b";
const CLAIM: &str = "explain --pvc shop/data";

/// The exit code, the findings' codes, and the commands suggested, without the region that ends those for AWS.
async fn verdict(terminal: &Terminal, line: &str) -> (i32, String, Vec<String>) {
    let (code, report) = terminal.json(line).await;
    let findings = findings(&report);
    let codes: Vec<_> = findings.iter().map(|finding| finding["code"].as_str().unwrap()).collect();
    let commands = commands(&report).map(|command| match command.starts_with("aws ") {
        true => command.strip_suffix(" --region us-east-1").unwrap().to_owned(),
        false => command.to_owned(),
    });
    (code, codes.join(" "), commands.collect())
}

/// Those of a report about a volume, or about workloads and their volumes.
fn findings(report: &Value) -> Vec<&Value> {
    let list = |key| report[key].as_array().into_iter().flatten();
    list("findings").chain(list("workloads").chain(list("volumes")).flat_map(findings)).collect()
}

/// The commands of a report's fixes, as they are printed.
fn commands(report: &Value) -> impl Iterator<Item = &str> {
    let fixes = findings(report).into_iter().flat_map(|finding| finding["fixes"].as_array().unwrap());
    fixes.filter_map(|fix| fix["command"].as_str())
}

async fn assert_says(terminal: &Terminal, line: &str, words: &str) {
    let outcome = terminal.run(line).await;
    assert!(outcome.code == 3 && outcome.stdout.contains(words), "{}{}", outcome.stdout, outcome.stderr);
}

fn blocked(codes: &str, commands: &[&str]) -> (i32, String, Vec<String>) {
    (3, codes.to_owned(), commands.iter().map(|command| (*command).to_owned()).collect())
}

/// The pod `db` runs on `n1` with the claim `shop/data`. Answers with the instance and the volume.
fn running(world: &World) -> (String, String) {
    let instance = world.node("n1", A);
    world.node("n2", A);
    let volume = world.claim("data", csi_volume().attached_to(&instance, "/dev/xvdaa"));
    world.pod("db", "data", Some("n1"), "Running");
    world.attachment("data", "n1");
    (instance, volume)
}

fn begin_optimizing(world: &World, volume: &str) {
    let settings = world.region.volume(volume).unwrap().settings;
    let (state, started_at) = (ModificationState::Optimizing, world.region.now());
    let change =
        Modification { state, original: settings.clone(), target: settings, started_at, ended_at: None };
    world.region.edit_volume(volume, |it| it.modifications.push(change)).unwrap();
}

#[tokio::test]
async fn a_volume_that_its_workload_has_needs_nothing_by_whichever_name() {
    let world = World::new();
    let (instance, volume) = running(&world);
    let terminal = Terminal::with_kubernetes(&world).await;
    for line in [CLAIM, &format!("explain {volume}")] {
        let outcome = terminal.run(line).await;
        let expected = format!(
            "shop/data, {volume}, 1 GiB gp3, {A}\nok       It is attached to n1 ({instance}, running) for pod db.\n"
        );
        assert_eq!((outcome.code, outcome.stdout), (0, expected));
    }
}

#[tokio::test]
async fn a_detach_by_hand_is_not_the_first_advice_for_a_holder_whose_node_is_deleted() {
    let world = World::new();
    let (instance, volume) = running(&world);
    ["nodes", "csinodes"].iter().for_each(|plural| world.api.remove(plural, "n1"));
    let terminal = Terminal::with_kubernetes(&world).await;
    let detach = format!("aws ec2 detach-volume --volume-id {volume} --instance-id {instance}");
    let stop = format!("aws ec2 stop-instances --instance-ids {instance}");
    assert_eq!(verdict(&terminal, CLAIM).await, blocked("held", &[&stop, &detach]));
    world.set_state(&instance, InstanceState::Stopped);
    let events = "kubectl get events -n default --field-selector reason=NotFenced";
    assert_eq!(verdict(&terminal, CLAIM).await, blocked("held", &[events, &detach]));
}

#[tokio::test]
async fn taking_the_volume_is_advised_only_when_its_holder_is_off() {
    let world = World::new();
    let (instance, _) = running(&world);
    world.edit(
        "nodes",
        "n1",
        json!({ "status": { "conditions": [{ "type": "Ready", "status": "Unknown" }] } }),
    );
    let terminal = Terminal::with_kubernetes(&world).await;
    for (state, command) in [
        (InstanceState::Running, format!("aws ec2 stop-instances --instance-ids {instance}")),
        (InstanceState::Hibernated, format!("aws ec2 start-instances --instance-ids {instance}")),
        (
            InstanceState::Stopping,
            format!("aws ec2 describe-instance-status --include-all-instances --instance-ids {instance}"),
        ),
        (
            InstanceState::Stopped,
            "kubectl taint node n1 node.kubernetes.io/out-of-service=nodeshutdown:NoExecute".into(),
        ),
    ] {
        world.set_state(&instance, state);
        assert_eq!(verdict(&terminal, CLAIM).await, blocked("held", &[&command]));
    }
}

#[tokio::test]
async fn a_second_pod_on_another_node_is_told_who_has_the_volume() {
    let world = World::new();
    running(&world);
    world.pod("rival", "data", Some("n2"), "Pending");
    let outcome = Terminal::with_kubernetes(&world).await.run(CLAIM).await;
    assert_eq!(outcome.code, 3);
    assert!(
        outcome.stdout.contains("running) for pod db, and is wanted by pod rival."),
        "{}",
        outcome.stdout
    );
}

#[tokio::test]
async fn a_zone_without_nodes_is_answered_with_a_move_to_one_that_has_room() {
    let world = World::new();
    world.node("far", B);
    let volume = world.claim("data", csi_volume());
    world.pod("db", "data", None, "Pending");
    let terminal = Terminal::with_kubernetes(&world).await;
    let to_b = "zonal-csi move --pvc shop/data --to us-east-1b";
    assert_eq!(verdict(&terminal, CLAIM).await, blocked("zone-without-nodes", &[to_b]));
    let by_ec2_alone = format!("explain {volume} --orchestrator=none");
    assert_eq!(verdict(&terminal, &by_ec2_alone).await.1, "zone-without-nodes");

    world.node("near", A);
    assert_eq!(verdict(&terminal, CLAIM).await, blocked("not-running", &["kubectl describe pod -n shop db"]));
    assert_eq!(verdict(&terminal, &by_ec2_alone).await.1, "free");

    world.edit("nodes", "near", json!({ "spec": { "unschedulable": true } }));
    assert_eq!(
        verdict(&terminal, CLAIM).await,
        blocked("zone-without-nodes", &["kubectl uncordon near", to_b])
    );
}

#[tokio::test]
async fn full_nodes_are_named_whether_or_not_the_pod_was_placed() {
    let world = World::new();
    world.node("n1", A);
    world.claim("data", csi_volume());
    world.pod("db", "data", None, "Pending");
    world.attachment("first", "n1");
    let terminal = Terminal::with_kubernetes(&world).await;
    assert_eq!(verdict(&terminal, CLAIM).await.1, "not-running");

    world.attachment("second", "n1");
    assert_eq!(
        verdict(&terminal, CLAIM).await,
        blocked("node-full", &["zonal-csi move --pvc shop/data --to ZONE"])
    );
    world.pod("db", "data", Some("n1"), "Pending");
    assert_eq!(verdict(&terminal, CLAIM).await, blocked("node-full", &["kubectl cordon n1"]));
}

#[tokio::test]
async fn a_stuck_detach_is_forced_only_from_a_machine_that_is_off() {
    let world = World::new();
    let (instance, volume) = running(&world);
    let status = json!({ "detachError": { "message": "rpc error: code = Unavailable desc = still busy" } });
    let asked = json!({ "deletionTimestamp": "2020-01-01T00:00:00Z" });
    world.edit("volumeattachments", "va-data", json!({ "metadata": asked, "status": status }));
    world.region.inject(Fault::busy());
    world.region.detach(&volume, &instance).unwrap();
    let terminal = Terminal::with_kubernetes(&world).await;
    let stop = format!("aws ec2 stop-instances --instance-ids {instance}");
    assert_eq!(verdict(&terminal, CLAIM).await, blocked("detach-stuck detach-failing", &[&stop]));

    world.set_state(&instance, InstanceState::Stopped);
    let force = format!("aws ec2 detach-volume --volume-id {volume} --instance-id {instance} --force");
    assert_eq!(verdict(&terminal, CLAIM).await.2, [force]);
}

#[tokio::test]
async fn an_attach_that_has_taken_an_hour_is_stuck() {
    let world = World::new();
    let (_, volume) = running(&world);
    world.region.edit_volume(&volume, |it| it.attachments[0].state = AttachmentState::Attaching).unwrap();
    assert_eq!(verdict(&Terminal::new(&world).await, &format!("explain {volume}")).await.1, "attach-stuck");
}

#[tokio::test]
async fn a_resize_says_what_it_waits_for() {
    let world = World::new();
    let (_, volume) = running(&world);
    let larger = json!({ "spec": { "resources": { "requests": { "storage": "5Gi" } } } });
    world.edit_in_shop("persistentvolumeclaims", "data", larger);
    let terminal = Terminal::with_kubernetes(&world).await;
    let assert_says = async |words| assert_says(&terminal, CLAIM, words).await;
    assert_says("It is to grow to 5 GiB, and EC2 has not begun.").await;

    begin_optimizing(&world, &volume);
    assert_says("waits for an earlier change, which is still optimizing.").await;

    world.region.edit_volume(&volume, |it| it.modifications[0].state = ModificationState::Failed).unwrap();
    assert_says("EC2's last change to it failed").await;
    assert_eq!(verdict(&terminal, CLAIM).await.2, ["kubectl describe pvc -n shop data"]);

    world.region.edit_volume(&volume, |it| it.settings.size_gib = 5).unwrap();
    assert_says("It has grown to 5 GiB, but its filesystem has not.").await;
}

#[tokio::test]
async fn an_impaired_volume_is_a_problem_and_health_that_cannot_be_read_is_not_called_good() {
    let world = World::new();
    let (_, volume) = running(&world);
    world.region.edit_volume(&volume, |it| it.impaired = true).unwrap();
    let terminal = Terminal::with_kubernetes(&world).await;
    let enable = format!("aws ec2 enable-volume-io --volume-id {volume}");
    assert_eq!(verdict(&terminal, CLAIM).await, blocked("impaired attached", &[&enable]));

    world.region.inject(Fault::error("DescribeVolumeStatus", "UnauthorizedOperation"));
    assert_eq!(verdict(&terminal, CLAIM).await.1, "not-checked attached");
}

#[tokio::test]
async fn a_move_is_pointed_to_and_what_its_tags_hold_never_becomes_a_command() {
    let world = World::new();
    let terminal = Terminal::new(&world).await;
    let tagged = async |key: &str, value: &str| {
        let volume = world.region.add_volume(csi_volume().tag(key, value)).unwrap();
        (verdict(&terminal, &format!("explain {volume}")).await, volume)
    };
    assert_eq!(
        tagged("zonal.ebs.csi/moved-to", "vol-0abc").await.0,
        blocked("moved", &["zonal-csi explain vol-0abc"])
    );
    assert_eq!(tagged("zonal.ebs.csi/moved-to", "x; reboot").await.0, blocked("moved", &[]));
    let (verdict, volume) = tagged("zonal.ebs.csi/moving", B).await;
    let commands = [format!("zonal-csi move {volume} --to {B}"), format!("zonal-csi move {volume} --abort")];
    assert_eq!(verdict, (3, "moving".into(), commands.into()));
}

#[tokio::test]
async fn what_is_absent_is_a_finding_and_what_cannot_be_asked_is_an_error() {
    let world = World::new();
    world.edit_in_shop("persistentvolumeclaims", "data", json!({ "spec": {} }));
    world.pod("db", "data", None, "Pending");
    world.bind("files", "efs.csi.aws.com", "fs-1");
    let terminal = Terminal::with_kubernetes(&world).await;
    assert_eq!(verdict(&terminal, CLAIM).await, blocked("unbound", &["kubectl describe pvc -n shop data"]));
    assert_eq!(verdict(&terminal, "explain vol-0abc --max-read-lag=0s").await.1, "missing");

    world.region.inject(Fault::error("DescribeVolumes", "UnauthorizedOperation"));
    for (line, code, words) in [
        ("explain vol-0abc", 1, "UnauthorizedOperation"),
        ("explain --pvc shop/typo", 1, "there is no claim shop/typo"),
        ("explain --pvc shop/files", 1, "is not on EBS"),
        ("explain --pvc data", 2, "with its namespace"),
        ("explain --pvc shop/../secrets", 2, "with its namespace"),
        ("explain vol-*", 2, "not an EBS volume id"),
        ("explain vol-0abc --pvc shop/data", 2, "cannot be used with"),
        ("explain --pod shop/typo", 1, "there is no pod shop/typo"),
        ("explain --pod shop/../secrets", 2, "like default/db-0"),
        ("explain --all -n ../secrets", 2, "a namespace has"),
        ("explain --all --orchestrator=none", 1, "set KUBECONFIG or NOMAD_ADDR"),
        ("explain", 2, "required"),
    ] {
        let outcome = terminal.run(line).await;
        assert_eq!((outcome.code, outcome.stdout.as_str()), (code, ""), "{line}");
        assert!(outcome.stderr.contains(words), "{line}: {}", outcome.stderr);
    }
}

#[tokio::test]
async fn a_volume_that_a_stale_read_lacks_is_not_called_missing() {
    let world = World::new();
    world.node("n1", A);
    let volume = world.region.add_volume(csi_volume()).unwrap();
    let terminal = Terminal::new(&world).await;
    world.region.stale_row(&volume, std::time::Duration::from_secs(2));
    assert_eq!(verdict(&terminal, &format!("explain {volume}")).await.1, "free");
}

#[tokio::test]
async fn a_zone_that_is_down_leaves_its_instances_unchecked_and_gets_no_advice_to_detach() {
    let world = World::new();
    let (instance, _) = running(&world);
    world.region.hazards(|hazards| hazards.zones_down.extend([A.to_owned()]));
    let look = format!("aws ec2 describe-instance-status --include-all-instances --instance-ids {instance}");
    let terminal = Terminal::with_kubernetes(&world).await;
    assert_eq!(verdict(&terminal, CLAIM).await, blocked("held not-checked", &[&look]));
}

#[tokio::test]
async fn a_volume_that_another_claim_is_using_is_not_to_be_detached() {
    let world = World::new();
    let (_, volume) = running(&world);
    world.bind("twin", crate::world::DRIVER, &volume);
    world.pod("rival", "twin", Some("n2"), "Pending");
    let terminal = Terminal::with_kubernetes(&world).await;
    let other = "kubectl describe pvc -n shop data";
    assert_eq!(
        verdict(&terminal, "explain --pvc shop/twin").await,
        blocked("held registered-twice", &[other, other])
    );
    assert_says(&terminal, CLAIM, "also behind shop/twin").await;
}

#[tokio::test]
async fn a_nomad_volume_is_explained_in_nomads_commands() {
    let world = World::new();
    let instance = world.node("unused", A);
    let volume = world.region.add_volume(csi_volume().attached_to(&instance, "/dev/xvdaa")).unwrap();
    world.set_state(&instance, InstanceState::Stopped);
    let registered = json!({
        "ID": "db[0]", "Namespace": "shop", "ExternalID": volume, "PluginID": "ebs", "ControllersHealthy": 1,
        "Allocations": [{ "Name": "db.main[0]", "NodeName": "client-1", "ClientStatus": "lost" }],
    });
    let info =
        json!({ "ID": instance, "AccessibleTopology": { "Segments": { "topology.kubernetes.io/zone": A } } });
    let client = json!({ "ID": "4f1c", "Name": "client-1", "Status": "down", "CSINodePlugins": { "ebs": { "NodeInfo": info } } });
    let reply = |value: Value| get(async move || Json(value.clone()));
    let listed = json!([registered]);
    let in_shop = async move |RawQuery(query): RawQuery| {
        assert_eq!(query.as_deref(), Some("namespace=shop"));
        Json(registered.clone())
    };
    let nomad = Router::new()
        .route("/v1/volumes", reply(listed))
        .route("/v1/jobs", reply(json!([])))
        .route("/v1/volume/csi/{id}", get(in_shop))
        .route("/v1/nodes", reply(json!([client])))
        .route("/v1/node/4f1c", reply(client));
    let mut terminal = Terminal::with_nomad(&world, nomad).await;
    let commands = [
        "nomad job status -namespace zonal-csi zonal-csi-steward",
        "NOMAD_NAMESPACE=shop zonal-csi move --nomad-volume 'db[0]' --to ZONE",
    ];
    let expected = blocked("held zone-without-nodes", &commands);
    assert_eq!(verdict(&terminal, &format!("explain {volume}")).await, expected);
    terminal.variables.insert("NOMAD_NAMESPACE".into(), "shop".into());
    assert_eq!(verdict(&terminal, "explain --nomad-volume db[0]").await, expected);
}

#[tokio::test]
async fn nomad_is_reached_through_a_proxy_that_wants_a_password() {
    let volumes = async |headers: axum::http::HeaderMap| {
        // This is "me:pa:ss" in Base64.
        let is_known = headers.get("authorization").is_some_and(|value| value == "Basic bWU6cGE6c3M=");
        is_known.then(|| Json(json!([]))).ok_or(axum::http::StatusCode::UNAUTHORIZED)
    };
    let mut terminal =
        Terminal::with_nomad(&World::new(), Router::new().route("/v1/volumes", get(volumes))).await;
    assert_eq!(terminal.run("volumes").await.code, 1);
    terminal.variables.insert("NOMAD_HTTP_AUTH".into(), "me:pa:ss".into());
    assert_eq!(terminal.run("volumes").await.code, 0);
}
