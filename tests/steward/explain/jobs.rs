//! `explain --job` and `--all`, on Nomad.

use serde_json::{Value, json};
use zonal_csi::sandbox::{InstanceState, Modification, ModificationState};

use super::{B, assert_says, blocked, verdict};
use crate::{
    nomad::Nomad,
    terminal::Terminal,
    world::{A, World, csi_volume},
};

const JOB: &str = "explain --job db";
const VOLUME: &str = "explain --nomad-volume data[0]";

/// The job `db` runs on the client `a0`, with the volume `data[0]`.
struct Scene {
    world: World,
    nomad: Nomad,
    terminal: Terminal,
    instance: String,
    volume: String,
}

impl Scene {
    async fn new() -> Self {
        let world = World::new();
        let nomad = Nomad::new(&world, "aab");
        let instance = nomad.lock().clients[0]["CSINodePlugins"]["zonal-csi"]["NodeInfo"]["ID"]
            .as_str()
            .unwrap()
            .to_owned();
        let volume = world.region.add_volume(csi_volume().attached_to(&instance, "/dev/xvdaa")).unwrap();
        nomad.lock().add_job("default", 1);
        nomad.lock().register("default", "data[0]", &volume, Some(A))["Capacity"] = json!(1 << 30);
        let scene = Self {
            terminal: Terminal::with_nomad(&world, nomad.router()).await,
            world,
            nomad,
            instance,
            volume,
        };
        scene.allocate("running", json!({ "State": "running" }));
        scene
    }

    /// Adds an allocation, which has the volume's only claim unless it has failed.
    fn allocate(&self, status: &str, task: Value) {
        let mut servers = self.nomad.lock();
        let number = servers.allocations.len();
        let allocation = json!({
            "ID": format!("id{number}"), "Name": "db.main[0]", "TaskGroup": "main", "NodeID": "a0", "NodeName": "a0",
            "DesiredStatus": "run", "ClientStatus": status, "CreateIndex": number, "TaskStates": { "server": task },
        });
        servers.volumes[0]["Allocations"] = json!((status != "failed").then_some([&allocation]));
        servers
            .allocations
            .iter_mut()
            .filter(|it| it["ClientStatus"] == "running")
            .for_each(|it| it["ClientStatus"] = json!("complete"));
        servers.allocations.push(allocation);
    }

    fn fail(&self, kind: &str, message: &str) {
        let events = json!([{ "Type": kind, "DisplayMessage": message }, { "Type": "Not Restarting" }]);
        self.allocate("failed", json!({ "State": "dead", "Failed": true, "Events": events }));
        self.world.region.detach(&self.volume, &self.instance).unwrap();
    }

    fn block(&self, failure: Value) {
        let failed = json!({ "Status": "complete", "FailedTGAllocs": { "main": failure } });
        self.nomad.lock().evaluations = vec![failed, json!({ "Status": "blocked" })];
    }
}

#[tokio::test]
async fn a_job_is_ok_only_while_it_runs_and_otherwise_nomad_is_quoted() {
    let scene = Scene::new().await;
    assert_eq!(verdict(&scene.terminal, JOB).await, (0, "running attached".into(), vec![]));
    assert_eq!(scene.terminal.json("explain --all").await, (0, json!({ "workloads": [] })));

    scene.fail("Driver Failure", "no such image");
    for line in [JOB, VOLUME, "explain --all"] {
        assert_eq!(
            verdict(&scene.terminal, line).await,
            blocked("not-running", &["NOMAD_NAMESPACE=default nomad alloc status id1"])
        );
        assert_says(
            &scene.terminal,
            line,
            "task server: Driver Failure: no such image. Its EBS volumes are not the cause",
        )
        .await;
    }
    scene.block(json!({ "DimensionExhausted": { "memory": 2 } }));
    assert_says(&scene.terminal, JOB, "memory is exhausted (2 clients). Its EBS volumes are not the cause.")
        .await;

    scene.nomad.lock().jobs[0]["Stop"] = json!(true);
    assert_eq!(verdict(&scene.terminal, JOB).await.1, "ended");
    assert_eq!(scene.terminal.run("explain --all").await.code, 0);
    assert!(scene.terminal.run("explain --all -n shpo").await.stderr.contains("no namespace shpo"));
    assert!(
        scene
            .terminal
            .run("explain --job db -n shop")
            .await
            .stderr
            .contains("no job \"db\" in namespace \"shop\"")
    );
}

#[tokio::test]
async fn a_denied_attach_is_told_while_the_next_allocation_tries_again() {
    let scene = Scene::new().await;
    scene.fail(
        "Setup Failure",
        "pre-run hook \"csi_hook\" failed: claiming volumes: rpc error: desc = not authorized",
    );
    let expected =
        blocked("attach-failing", &["NOMAD_NAMESPACE=default nomad job eval -force-reschedule db"]);
    assert_eq!(verdict(&scene.terminal, JOB).await, expected);
    scene.allocate("pending", json!({ "State": "pending", "Events": [{ "Type": "Received" }] }));
    assert_eq!(verdict(&scene.terminal, VOLUME).await, expected);
    assert_says(&scene.terminal, JOB, "failed: not authorized").await;
}

#[tokio::test]
async fn a_claim_on_a_terminated_instance_is_stale() {
    let scene = Scene::new().await;
    scene.allocate("lost", json!({}));
    scene.nomad.lock().clients[0]["Status"] = json!("down");
    scene.world.set_state(&scene.instance, InstanceState::Terminated);
    let steward = |verb| format!("nomad job {verb} -namespace zonal-csi zonal-csi-steward");
    assert_eq!(verdict(&scene.terminal, JOB).await, blocked("stale-claim", &[&steward("status")]));
    scene
        .nomad
        .lock()
        .jobs
        .push(json!({ "ID": "zonal-csi-steward", "Namespace": "zonal-csi", "Stop": true }));
    assert_eq!(verdict(&scene.terminal, JOB).await.2, [steward("start")]);
}

#[tokio::test]
async fn a_wrong_or_missing_topology_is_a_warning_until_it_keeps_the_job_from_running() {
    let scene = Scene::new().await;
    scene.nomad.lock().volumes[0]["Topologies"] = json!([null]);
    let deregister = "NOMAD_NAMESPACE=default nomad volume deregister 'data[0]'";
    assert_eq!(
        verdict(&scene.terminal, VOLUME).await,
        (0, "wrong-topology attached".into(), vec![deregister.into()])
    );
    scene.fail("Setup Failure", "csi_hook: claiming volumes: ZoneMismatch");
    assert_says(&scene.terminal, JOB, "is registered with no topology").await;
    scene.nomad.lock().volumes[0]["Topologies"] =
        json!([{ "Segments": { "topology.kubernetes.io/zone": B } }]);
    assert_eq!(verdict(&scene.terminal, JOB).await, blocked("wrong-topology", &[deregister]));
}

#[tokio::test]
async fn a_constraint_that_rules_out_the_volumes_zone_is_named() {
    let scene = Scene::new().await;
    scene.fail("Terminated", "Exit Code: 1");
    scene.nomad.lock().jobs[0]["Constraints"] =
        json!([{ "LTarget": "${meta.zone}", "Operand": "=", "RTarget": B }]);
    scene.block(json!({ "ConstraintFiltered": { "did not meet topology requirement": 1 } }));
    let to_b = "NOMAD_NAMESPACE=default zonal-csi move --nomad-volume 'data[0]' --to us-east-1b";
    assert_eq!(verdict(&scene.terminal, JOB).await, blocked("zone-not-allowed not-running", &[to_b]));
}

#[tokio::test]
async fn a_filesystem_has_not_grown_until_a_newer_allocation_has_mounted_it() {
    let scene = Scene::new().await;
    let region = &scene.world.region;
    let (settings, started_at) = (region.volume(&scene.volume).unwrap().settings, region.now());
    let (state, ended_at) = (ModificationState::Completed, Some(started_at));
    let change = Modification { state, original: settings.clone(), target: settings, started_at, ended_at };
    region
        .edit_volume(&scene.volume, |it| (it.modifications, it.settings.size_gib) = (vec![change], 2))
        .unwrap();
    assert_eq!(
        verdict(&scene.terminal, JOB).await,
        blocked("not-grown attached", &["NOMAD_NAMESPACE=default nomad alloc stop id0"])
    );
    scene.nomad.lock().volumes[0]["Allocations"][0]["CreateTime"] = json!(i64::MAX);
    assert_eq!(scene.terminal.run(JOB).await.code, 0);
}

#[tokio::test]
async fn two_registrations_of_one_volume_are_a_problem_to_explain_and_to_volumes() {
    let scene = Scene::new().await;
    scene.nomad.lock().register("shop", "data", &scene.volume, Some(A));
    let other = "NOMAD_NAMESPACE=shop nomad volume status data";
    assert_eq!(verdict(&scene.terminal, JOB).await, blocked("registered-twice attached", &[other]));
    assert_says(&scene.terminal, "volumes", "shop/data  also claimed by default/data[0]").await;
}

#[tokio::test]
async fn each_allocation_that_lacks_its_volume_is_listed_first() {
    let scene = Scene::new().await;
    scene.nomad.lock().jobs[0]["TaskGroups"][0]["Count"] = json!(2);
    assert_eq!(
        verdict(&scene.terminal, JOB).await,
        blocked("no-claim running attached", &["NOMAD_NAMESPACE=default nomad job eval db"])
    );
    assert_says(&scene.terminal, "explain --all", "db.main[1] asks for the volume default/data[1]").await;
}

#[tokio::test]
async fn a_task_that_runs_after_the_others_does_not_make_its_job_stuck() {
    let scene = Scene::new().await;
    scene.nomad.lock().allocations[0]["TaskStates"]["tidy"] = json!({ "State": "pending" });
    assert_says(&scene.terminal, JOB, "task tidy is pending").await;
    scene.nomad.lock().jobs[0]["TaskGroups"][0]["Tasks"] =
        json!([{ "Name": "tidy", "Lifecycle": { "Hook": "poststop" } }]);
    assert_eq!(scene.terminal.run(JOB).await.code, 0);
}

#[tokio::test]
async fn no_move_is_advised_on_a_failure_that_is_out_of_date_or_may_be_another_allocations() {
    let scene = Scene::new().await;
    scene.fail("Terminated", "Exit Code: 1");
    scene.block(json!({ "ConstraintFiltered": { "did not meet topology requirement": 1 } }));
    // The volume's zone has room, so that failure dates from before the volume was there.
    assert_eq!(
        verdict(&scene.terminal, JOB).await,
        blocked("not-running", &["NOMAD_NAMESPACE=default nomad job eval db"])
    );
    let topology = json!({ "did not meet topology requirement": 1 });
    scene.block(json!({ "ConstraintFiltered": topology, "DimensionExhausted": { "memory": 2 } }));
    assert_eq!(verdict(&scene.terminal, JOB).await.1, "zone-without-room not-running");
    scene.nomad.lock().jobs[0]["TaskGroups"][0]["Count"] = json!(2);
    assert_eq!(verdict(&scene.terminal, JOB).await.1, "not-running no-claim not-running");
}

#[tokio::test]
async fn a_free_volume_is_not_ok_if_the_jobs_that_may_want_it_cannot_be_listed() {
    let scene = Scene::new().await;
    scene.fail("Setup Failure", "csi_hook: claiming volumes: not authorized");
    scene.nomad.lock().forbidden = Some("GET jobs");
    assert_eq!(verdict(&scene.terminal, VOLUME).await.1, "not-checked");
}
