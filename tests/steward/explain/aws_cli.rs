//! The `aws` commands that `explain` prints do their work when they are pasted into a shell.

use std::{env, path::PathBuf, sync::Arc};

use axum::{Router, routing::post};
use parking_lot::Mutex;
use serde_json::json;
use tokio::process::Command;
use zonal_csi::sandbox::{AttachmentState, Fault, InstanceState, VolumeState};

use super::{CLAIM, begin_optimizing, commands, running};
use crate::{
    terminal::{Terminal, serve},
    world::{World, csi_volume},
};

const ENDPOINT: &str = "AWS_ENDPOINT_URL_EC2";

/// Returns the one `aws` command among the fixes.
async fn advised(terminal: &Terminal, line: &str) -> String {
    let (_, report) = terminal.json(line).await;
    match commands(&report).filter(|command| command.starts_with("aws ")).collect::<Vec<_>>()[..] {
        [command] => command.to_owned(),
        _ => panic!("there should be one aws command in {report}"),
    }
}

/// Runs the command in a shell that has no region, and returns what it prints.
async fn paste(terminal: &Terminal, command: &str, endpoint: &str) -> String {
    let cache =
        env::var_os("XDG_CACHE_HOME").map_or_else(|| env::home_dir().unwrap().join(".cache"), PathBuf::from);
    let path = format!("{}:{}", env::var("PATH").unwrap(), cache.join("zonal-csi/bin").display());
    let mut shell = Command::new("sh");
    shell.args(["-c", command]).env_clear().envs(&terminal.variables).env_remove("AWS_REGION");
    shell.env("PATH", path).env(ENDPOINT, endpoint);
    shell.env("AWS_CONFIG_FILE", "/dev/null").env("AWS_SHARED_CREDENTIALS_FILE", "/dev/null");
    // An AWS CLI that is too old for the endpoint's variable must not reach AWS.
    let output = shell.env("HTTPS_PROXY", "http://127.0.0.1:1").output().await.unwrap();
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command}: {complaint} (tests/tools/get aws installs the AWS CLI)");
    String::from_utf8(output.stdout).unwrap()
}

async fn follow_advice(terminal: &Terminal, line: &str) -> String {
    paste(terminal, &advised(terminal, line).await, &terminal.variables[ENDPOINT]).await
}

/// For the actions that the sandbox does not serve. Returns the parameters of the request.
async fn request_of(terminal: &Terminal, command: &str) -> Vec<String> {
    let request = Arc::new(Mutex::new(String::new()));
    let record = {
        let request = request.clone();
        async move |body: String| {
            *request.lock() = body;
            "<Response/>"
        }
    };
    paste(terminal, command, &serve(Router::new().route("/", post(record))).await).await;
    let request = request.lock();
    request.split('&').filter(|it| !it.starts_with("Version=")).map(String::from).collect()
}

#[tokio::test]
async fn an_instance_is_stopped_started_or_looked_at() {
    let world = World::new();
    let (instance, _) = running(&world);
    let unreachable = json!({ "status": { "conditions": [{ "type": "Ready", "status": "Unknown" }] } });
    world.edit("nodes", "n1", unreachable);
    let terminal = Terminal::with_kubernetes(&world).await;
    let id = format!("InstanceId.1={instance}");
    for (state, expected) in [
        (InstanceState::Running, &["Action=StopInstances", &id][..]),
        (InstanceState::Hibernated, &["Action=StartInstances", &id]),
        (InstanceState::Stopping, &["Action=DescribeInstanceStatus", "IncludeAllInstances=true", &id]),
    ] {
        world.set_state(&instance, state);
        let mut request = request_of(&terminal, &advised(&terminal, CLAIM).await).await;
        request.sort();
        assert_eq!(request, expected);
    }
}

#[tokio::test]
async fn a_stuck_attach_is_undone() {
    let world = World::new();
    let (_, volume) = running(&world);
    world.region.edit_volume(&volume, |it| it.attachments[0].state = AttachmentState::Attaching).unwrap();
    follow_advice(&Terminal::new(&world).await, &format!("explain {volume}")).await;
    assert!(world.region.volume(&volume).unwrap().attachments.is_empty());
}

#[tokio::test]
async fn a_stuck_detach_is_forced() {
    let world = World::new();
    let (instance, volume) = running(&world);
    world.region.inject(Fault::busy());
    world.region.detach(&volume, &instance).unwrap();
    world.set_state(&instance, InstanceState::Stopped);
    follow_advice(&Terminal::new(&world).await, &format!("explain {volume}")).await;
    assert!(world.region.volume(&volume).unwrap().attachments.is_empty());
}

#[tokio::test]
async fn the_snapshots_of_a_lost_volume_are_listed() {
    let world = World::new();
    let [lost, other] = [(); 2].map(|()| world.region.add_volume(csi_volume()).unwrap());
    let [wanted, unwanted] = [&lost, &other].map(|id| world.region.add_snapshot(id, &[]).unwrap());
    let terminal = Terminal::new(&world).await;
    for state in [VolumeState::Error, VolumeState::Deleted] {
        world.region.edit_volume(&lost, |it| it.state = state).unwrap();
        let listed = follow_advice(&terminal, &format!("explain {lost} --max-read-lag=0s")).await;
        assert!(listed.contains(&wanted) && !listed.contains(&unwanted), "{listed}");
    }
}

#[tokio::test]
async fn a_modification_is_followed() {
    let world = World::new();
    let (_, volume) = running(&world);
    begin_optimizing(&world, &volume);
    let shown = follow_advice(&Terminal::new(&world).await, &format!("explain {volume}")).await;
    assert!(shown.contains(&volume) && shown.contains("optimizing"), "{shown}");
}

#[tokio::test]
async fn the_io_of_an_impaired_volume_is_enabled() {
    let world = World::new();
    let (_, volume) = running(&world);
    world.region.edit_volume(&volume, |it| it.impaired = true).unwrap();
    let terminal = Terminal::with_kubernetes(&world).await;
    let request = request_of(&terminal, &advised(&terminal, CLAIM).await).await;
    assert_eq!(request, ["Action=EnableVolumeIO", &format!("VolumeId={volume}")]);
}
