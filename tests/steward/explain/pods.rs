//! `explain --pod` and `--all`, on Kubernetes.

use axum::{Json, routing::get};
use serde_json::{Value, json};
use zonal_csi::sandbox::{Fault, InstanceState, NewVolume};

use super::{B, CLAIM, assert_says, blocked, running, verdict};
use crate::{
    terminal::Terminal,
    world::{A, DRIVER, World, csi_volume},
};

const POD: &str = "explain --pod shop/db";
const ZONE_CONFLICT: &str = "0/2 nodes are available: 1 node(s) had volume node affinity conflict.";

fn edit_pod(world: &World, change: Value) {
    world.edit_in_shop("pods", "db", change);
}

/// Gives the pod `db`, which has no node, a claim in zone a, and the cluster a node in each of two zones.
fn unscheduled(world: &World, message: &str) {
    world.node("near", A);
    world.node("far", B);
    world.claim("data", csi_volume());
    world.pod("db", "data", None, "Pending");
    edit_pod(
        world,
        json!({ "status": { "conditions": [{ "type": "PodScheduled", "status": "False", "message": message }] } }),
    );
}

fn warn(world: &World, name: &str, reason: &str, message: &str) {
    let uid = &world.api.get("pods", "db").unwrap()["metadata"]["uid"];
    let event =
        json!({ "involvedObject": { "uid": uid }, "type": "Warning", "reason": reason, "message": message });
    world.edit_in_shop("events", name, event);
}

#[tokio::test]
async fn a_pod_is_ok_only_while_it_runs_and_otherwise_kubernetes_is_quoted() {
    let world = World::new();
    running(&world);
    let terminal = Terminal::with_kubernetes(&world).await;
    for line in [POD, "explain -n shop --pod db"] {
        assert_eq!(verdict(&terminal, line).await, (0, "running attached".into(), vec![]));
    }
    assert_eq!(terminal.json("explain --all").await, (0, json!({ "workloads": [] })));

    let waiting = json!({ "waiting": { "reason": "CrashLoopBackOff" } });
    let container = json!({ "name": "db", "image": "", "imageID": "", "ready": false, "restartCount": 3, "state": waiting });
    edit_pod(&world, json!({ "status": { "containerStatuses": [container] } }));
    for line in [POD, CLAIM, "explain --all"] {
        assert_eq!(
            verdict(&terminal, line).await,
            blocked("not-running", &["kubectl describe pod -n shop db"])
        );
        assert_says(
            &terminal,
            line,
            "container db is waiting (CrashLoopBackOff). Its EBS volumes are not the cause, unless",
        )
        .await;
    }
    assert!(terminal.run("explain --all -n other").await.stderr.contains("there is no namespace other"));
    world.edit("namespaces", "other", json!({}));
    assert_eq!(terminal.run("explain --all -n other").await.code, 0);

    world.region.inject(Fault::error("DescribeVolumes", "UnauthorizedOperation"));
    assert_says(&terminal, POD, "(CrashLoopBackOff). Its volumes were not all checked.").await;
    world.region.clear_faults();
    edit_pod(&world, json!({ "status": { "phase": "Failed", "message": "evicted" } }));
    assert_eq!(verdict(&terminal, POD).await.1, "ended");
}

#[tokio::test]
async fn of_two_volumes_in_two_zones_the_smaller_is_to_move() {
    let world = World::new();
    unscheduled(&world, ZONE_CONFLICT);
    world.claim("logs", NewVolume { size_gib: 50, ..NewVolume::in_zone(B) });
    let volume = |name| json!({ "name": name, "persistentVolumeClaim": { "claimName": name } });
    edit_pod(&world, json!({ "spec": { "volumes": [volume("data"), volume("logs")] } }));
    let terminal = Terminal::with_kubernetes(&world).await;
    let expected = blocked("zones-differ not-running", &["zonal-csi move --pvc shop/data --to us-east-1b"]);
    for line in [POD, CLAIM, "explain --pvc shop/logs"] {
        assert_eq!(verdict(&terminal, line).await, expected);
    }
    edit_pod(&world, json!({ "spec": { "nodeSelector": { "topology.kubernetes.io/zone": A } } }));
    assert_eq!(verdict(&terminal, POD).await.2, ["zonal-csi move --pvc shop/logs --to us-east-1a"]);
}

#[tokio::test]
async fn a_move_is_advised_only_to_a_zone_where_the_pod_may_run_and_names_the_driver() {
    let world = World::new();
    unscheduled(&world, ZONE_CONFLICT);
    let terminal = Terminal::with_kubernetes(&world).await;
    let to_b = "zonal-csi move --pvc shop/data --to us-east-1b";
    assert_eq!(verdict(&terminal, POD).await, blocked("zone-without-room not-running", &[to_b]));
    edit_pod(&world, json!({ "spec": { "nodeSelector": { "topology.kubernetes.io/zone": B } } }));
    assert_eq!(verdict(&terminal, POD).await, blocked("zone-not-allowed not-running", &[to_b]));

    edit_pod(&world, json!({ "spec": { "nodeSelector": { "topology.kubernetes.io/zone": A } } }));
    world.api.remove("nodes", "near");
    assert_eq!(verdict(&terminal, POD).await, blocked("not-running zone-without-nodes", &[]));

    edit_pod(&world, json!({ "spec": { "nodeSelector": null } }));
    world.edit("persistentvolumes", "pv-data", json!({ "spec": { "csi": { "driver": "ebs.csi.aws.com" } } }));
    world.edit(
        "csinodes",
        "far",
        json!({ "spec": { "drivers": [{ "name": "ebs.csi.aws.com", "nodeID": "i-0a" }] } }),
    );
    let named = "zonal-csi move --pvc shop/data --driver-name ebs.csi.aws.com --to us-east-1b";
    assert_eq!(verdict(&terminal, POD).await.2, [named]);
}

#[tokio::test]
async fn a_deleted_nodes_attachment_is_to_be_deleted_only_once_its_instance_is_terminated() {
    let world = World::new();
    let (instance, _) = running(&world);
    let annotations = json!({ "csi.alpha.kubernetes.io/node-id": instance });
    world.edit("volumeattachments", "va-data", json!({ "metadata": { "annotations": annotations } }));
    ["nodes", "csinodes"].iter().for_each(|plural| world.api.remove(plural, "n1"));
    let terminal = Terminal::with_kubernetes(&world).await;
    world.set_state(&instance, InstanceState::Stopped);
    assert!(!verdict(&terminal, POD).await.2.iter().any(|command| command.contains("delete")));

    world.set_state(&instance, InstanceState::Terminated);
    let commands = [
        "kubectl get events -n default --field-selector reason=NotFenced",
        "kubectl delete pods -n shop --field-selector 'spec.nodeName=n1,metadata.name=db' --force",
        "kubectl delete volumeattachment va-data",
    ];
    assert_eq!(verdict(&terminal, POD).await, blocked("stale-claim", &commands));
}

#[tokio::test]
async fn a_volume_that_was_detached_under_its_pod_is_a_problem() {
    let world = World::new();
    let (instance, volume) = running(&world);
    world.region.detach(&volume, &instance).unwrap();
    let terminal = Terminal::with_kubernetes(&world).await;
    assert_eq!(verdict(&terminal, &format!("{POD} --max-read-lag=0s")).await, blocked("detached", &[]));
}

#[tokio::test]
async fn a_failed_mount_is_told_in_the_drivers_words_unless_it_is_of_another_volume() {
    let world = World::new();
    running(&world);
    edit_pod(&world, json!({ "status": { "phase": "Pending" } }));
    let terminal = Terminal::with_kubernetes(&world).await;
    assert_says(&terminal, POD, "no error is reported yet").await;
    warn(
        &world,
        "a",
        "FailedMount",
        r#"MountVolume.SetUp failed for volume "conf" : configmap "conf" not found"#,
    );
    assert_says(&terminal, POD, "configmap \"conf\" not found. No error names one of its EBS volumes.").await;

    world.api.remove("events", "a");
    warn(
        &world,
        "b",
        "FailedMount",
        r#"MountDevice failed for volume "pv-data" : rpc error: desc = it is damaged"#,
    );
    assert_eq!(verdict(&terminal, CLAIM).await, blocked("mount-failing", &[]));
    assert_says(&terminal, POD, "The last mount for the pod db failed: it is damaged").await;

    let rebooted = json!([{ "type": "PodReadyToStartContainers", "status": "False" }]);
    edit_pod(&world, json!({ "status": { "phase": "Running", "conditions": rebooted } }));
    assert_eq!(verdict(&terminal, POD).await.1, "mount-failing");
}

#[tokio::test]
async fn a_controller_that_is_scaled_to_zero_is_found_by_its_drivers_name() {
    let world = World::new();
    running(&world);
    let deploy = |name, driver, replicas| {
        let container = json!({ "name": "driver", "args": [format!("--driver-name={driver}")] });
        let deployment = json!({
            "metadata": { "namespace": "csi", "labels": { "app.kubernetes.io/component": "controller" } },
            "spec": { "replicas": replicas, "selector": {}, "template": { "spec": { "containers": [container] } } },
            "status": { "availableReplicas": replicas },
        });
        world.edit("deployments", name, deployment);
    };
    deploy("theirs", "other.csi", 0);
    deploy("ours", DRIVER, 2);
    let terminal = Terminal::with_kubernetes(&world).await;
    assert_eq!(terminal.run(POD).await.code, 0);
    deploy("ours", DRIVER, 0);
    assert_eq!(
        verdict(&terminal, POD).await,
        blocked("no-controller attached", &["kubectl scale deployment -n csi ours --replicas=2"])
    );
}

#[tokio::test]
async fn a_full_disk_is_a_problem_although_its_pod_runs() {
    let world = World::new();
    running(&world);
    world.edit_in_shop("persistentvolumeclaims", "data", json!({ "spec": { "storageClassName": "fixed" } }));
    world.edit("storageclasses", "fixed", json!({ "provisioner": DRIVER }));
    let stats = json!({ "pvcRef": { "namespace": "shop", "name": "data" }, "capacityBytes": 1 << 30, "usedBytes": 1 << 30 });
    let summary = get(async move || Json(json!({ "pods": [{ "volume": [stats] }] })));
    let api = world.api.router().route("/api/v1/nodes/n1/proxy/stats/summary", summary);
    let commands = [
        r#"kubectl patch storageclass fixed -p '{"allowVolumeExpansion":true}'"#,
        r#"kubectl patch pvc -n shop data -p '{"spec":{"resources":{"requests":{"storage":"2Gi"}}}}'"#,
    ];
    assert_eq!(
        verdict(&Terminal::with_api(&world, api).await, POD).await,
        blocked("full attached", &commands)
    );
}

#[tokio::test]
async fn all_passes_over_pods_whose_claims_are_not_on_ebs_but_not_over_a_claim_that_is_missing() {
    let world = World::new();
    world.bind("files", "efs.csi.aws.com", "fs-1");
    world.pod("web", "files", None, "Pending");
    world.pod("db", "typo", None, "Pending");
    let terminal = Terminal::with_kubernetes(&world).await;
    assert_eq!(verdict(&terminal, "explain --all").await, blocked("no-claim", &[]));
    assert_eq!(verdict(&terminal, "explain --pod shop/web").await.1, "not-running");
}

#[tokio::test]
async fn as_a_kubectl_plugin_it_takes_the_region_from_the_nodes_and_its_commands_say_so() {
    let world = World::new();
    unscheduled(&world, ZONE_CONFLICT);
    let mut terminal = Terminal::with_kubernetes(&world).await;
    terminal.variables.retain(|name, _| !name.ends_with("REGION"));
    terminal.variables.insert("AWS_EC2_METADATA_DISABLED".into(), "true".into());
    terminal.variables.insert("NOMAD_ADDR".into(), "http://127.0.0.1:1".into());
    let run = async |args: &[&str]| {
        terminal.command("").arg0("/bin/kubectl-zonal").args(args).output().await.unwrap()
    };
    let printed = String::from_utf8(run(&["explain", "--all"]).await.stdout).unwrap();
    assert!(
        printed.contains("AWS_REGION=us-east-1 kubectl zonal move --pvc shop/data --to us-east-1b"),
        "{printed}"
    );
    let help = String::from_utf8(run(&[]).await.stderr).unwrap();
    assert!(help.contains("Usage: kubectl zonal <COMMAND>") && !help.contains("steward"), "{help}");
}

#[tokio::test]
async fn a_pod_that_has_crashed_on_a_full_disk_is_known_by_its_log_which_is_not_printed() {
    let world = World::new();
    let (_, volume) = running(&world);
    let state = json!({ "terminated": { "exitCode": 1 } });
    let container = json!({ "name": "db", "image": "", "imageID": "", "ready": false, "restartCount": 3, "state": state });
    edit_pod(&world, json!({ "status": { "containerStatuses": [container] } }));
    let log = get(async || "password=hunter2\nPANIC: could not write to file: No space left on device\n");
    let terminal =
        Terminal::with_api(&world, world.api.router().route("/api/v1/namespaces/shop/pods/db/log", log))
            .await;
    let grow = r#"kubectl patch pvc -n shop data -p '{"spec":{"resources":{"requests":{"storage":"2Gi"}}}}'"#;
    let full = blocked("full not-running", &["kubectl logs -n shop db --all-containers --tail=20", grow]);
    assert_eq!(verdict(&terminal, POD).await, full);
    assert!(!terminal.run(POD).await.stdout.contains("hunter2"));

    // The steward last saw it half empty, as it does when a database deletes what it could not finish.
    let sample = json!({
        "device_bytes": 1 << 30, "total_bytes": 1 << 30, "used_bytes": 1 << 29, "free_bytes": 1 << 29,
        "total_inodes": 1000, "used_inodes": 10,
    });
    let record = json!({ "time": jiff::Timestamp::now().as_second(), "sample": sample, "filesystem_gib": 1 });
    let (key, page) = ("zonal.ebs.csi/usage", json!({ "format": 1, "volumes": { volume: record } }));
    let metadata = json!({ "namespace": "default", "labels": { key: DRIVER }, "annotations": { key: page.to_string() } });
    world.install_driver();
    world.edit("leases", "zonal-ebs-csi-usage-0", json!({ "metadata": metadata }));
    assert!(terminal.run("volumes").await.stdout.contains("50%"));
    assert_eq!(verdict(&terminal, POD).await, full);
}

#[tokio::test]
async fn a_pod_that_cannot_be_created_because_its_claim_is_refused_is_stuck() {
    let world = World::new();
    let spec = json!({ "selector": {}, "template": {}, "volumeClaimTemplates": [{ "metadata": { "name": "data" } }] });
    world.edit_in_shop("statefulsets", "db", json!({ "spec": spec }));
    let terminal = Terminal::with_kubernetes(&world).await;
    assert_eq!(terminal.run("explain --all").await.code, 0);
    let uid = &world.api.get("statefulsets", "db").unwrap()["metadata"]["uid"];
    let message = "create Claim data-db-0 for Pod db-0 in StatefulSet db failed error: exceeded quota";
    world.edit_in_shop(
        "events",
        "a",
        json!({ "involvedObject": { "uid": uid }, "type": "Warning", "message": message }),
    );
    for line in ["explain --all", "explain --pod shop/db-0"] {
        assert_says(&terminal, line, "exceeded quota").await;
    }
}

#[tokio::test]
async fn a_claim_that_waits_for_its_pod_to_be_scheduled_is_not_blamed() {
    let world = World::new();
    unscheduled(&world, "0/2 nodes are available: 2 Insufficient cpu.");
    world.edit_in_shop("persistentvolumeclaims", "data", json!({ "spec": { "volumeName": null } }));
    assert_says(&Terminal::with_kubernetes(&world).await, POD, "cpu. Its EBS volumes are not the cause.")
        .await;
}

#[tokio::test]
async fn no_detach_by_hand_is_advised_while_kubernetes_has_a_record_of_the_attachment() {
    let world = World::new();
    let (instance, volume) = running(&world);
    world.pod("db", "data", Some("n2"), "Pending");
    let terminal = Terminal::with_kubernetes(&world).await;
    assert_eq!(verdict(&terminal, POD).await, blocked("held", &[]));
    world.api.remove("volumeattachments", "va-data");
    let detach = format!("aws ec2 detach-volume --volume-id {volume} --instance-id {instance}");
    assert_eq!(verdict(&terminal, POD).await, blocked("held", &[&detach]));
}
