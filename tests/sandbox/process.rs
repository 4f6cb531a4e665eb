//! `zonal-csi sandbox` as a user runs it.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};

use aws_sdk_ec2::Client;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::devices::{find_device, format, leftovers, mount, run};
use crate::rig::{A, client_in, client_over_http, code, eventually};

fn command(dir: &Path, args: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_zonal-csi"));
    command.arg("sandbox").args(args.split(' ')).arg("--dir").arg(dir);
    command
}

fn refusal(output: &Output) -> String {
    assert!(!output.status.success());
    String::from_utf8_lossy(&output.stderr).into()
}

struct Running(Child);

impl Running {
    fn start(dir: &Path) -> Self {
        Self::in_zones(dir, "a,c")
    }

    fn in_zones(dir: &Path, zones: &str) -> Self {
        let mut command = command(dir, &format!("--no-driver --speed=instant --node-zones={zones}"));
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut first_line = String::new();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut first_line).unwrap();
        assert_eq!(first_line, "export AWS_REGION=us-east-1\n");
        Self(child)
    }

    /// Whether it exited cleanly.
    fn end(&mut self, signal: Signal) -> bool {
        if self.0.try_wait().unwrap().is_none() {
            kill(Pid::from_raw(self.0.id().cast_signed()), signal).unwrap();
        }
        self.0.wait().unwrap().success()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.end(Signal::SIGTERM);
    }
}

fn node_env(dir: &Path, node: u32) -> BTreeMap<String, String> {
    let text = fs::read_to_string(dir.join(format!("nodes/{node}/env"))).unwrap();
    let pairs = text.lines().filter_map(|line| line.strip_prefix("export ")?.split_once('='));
    pairs.map(|(name, value)| (name.into(), value.into())).collect()
}

async fn metadata(env: &BTreeMap<String, String>, path: &str) -> Option<String> {
    let imds =
        aws_config::imds::Client::builder().endpoint(&env["AWS_EC2_METADATA_SERVICE_ENDPOINT"]).unwrap();
    let minute = std::time::Duration::from_secs(60);
    let imds = imds.connect_timeout(minute).read_timeout(minute).operation_attempt_timeout(minute).build();
    imds.get(format!("/latest/{path}")).await.ok().map(String::from)
}

#[tokio::test]
async fn an_interrupt_leaves_nothing_and_a_restart_finds_the_data_even_after_a_kill() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, root, target) = (dir.path(), dir.path().join("nodes/1"), dir.path().join("mount"));
    let mut sandbox = Running::start(dir);
    let env = node_env(dir, 1);
    let ec2 = client_over_http(&env["AWS_ENDPOINT_URL_EC2"]);
    let volume = ec2.create_volume().availability_zone(A).size(1).send().await.unwrap().volume_id.unwrap();
    let attach = ec2.attach_volume().volume_id(&volume).instance_id(&env["SANDBOX_INSTANCE_ID"]);
    attach.device("/dev/sdf").send().await.unwrap();
    eventually("the device appears, which needs root", || find_device(&root, &volume).is_some()).await;
    format(&find_device(&root, &volume).unwrap());
    mount(&find_device(&root, &volume).unwrap(), &target);
    fs::write(target.join("file"), "kept").unwrap();

    for signal in [Signal::SIGKILL, Signal::SIGINT] {
        assert_eq!(sandbox.end(signal), signal == Signal::SIGINT);
        sandbox = Running::start(dir);
        assert_eq!(node_env(dir, 1)["SANDBOX_INSTANCE_ID"], env["SANDBOX_INSTANCE_ID"]);
        mount(&find_device(&root, &volume).unwrap(), &target);
        assert_eq!(fs::read_to_string(target.join("file")).unwrap(), "kept");
    }
    assert!(sandbox.end(Signal::SIGINT));
    eventually("nothing is left", || leftovers(dir).is_empty()).await;
}

#[test]
fn a_directory_that_is_in_use_foreign_or_newer_is_refused_untouched() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, state) = (dir.path(), dir.path().join("state.json"));
    let start = || refusal(&command(dir, "--no-driver").output().unwrap());
    fs::write(dir.join("env"), "mine").unwrap();
    assert!(start().contains("not a sandbox's directory"));
    assert_eq!(fs::read_to_string(dir.join("env")).unwrap(), "mine");
    fs::remove_file(dir.join("env")).unwrap();

    let running = Running::start(dir);
    assert!(start().contains("another sandbox is running"));
    assert!(dir.join("env").exists());
    drop(running);
    for (content, complaint) in [(r#"{"format": 2, "region": []}"#, "has format 2"), ("{", "is damaged")] {
        fs::write(&state, content).unwrap();
        assert!(start().contains(complaint));
        assert_eq!(fs::read_to_string(&state).unwrap(), content);
    }
    assert!(refusal(&command(dir, "state").output().unwrap()).contains("no sandbox answers"));
}

#[tokio::test]
async fn commands_switch_faults_and_instances_and_show_the_truth() {
    let dir = tempfile::tempdir().unwrap();
    let _sandbox = Running::start(dir.path());
    let env = node_env(dir.path(), 2);
    let ec2 = client_over_http(&env["AWS_ENDPOINT_URL_EC2"]);
    let order = |args: &str| command(dir.path(), args).output().unwrap();
    for (args, expected) in [
        ("fault lost-reply DescribeVolumes --times=1", "no reply"),
        ("fault error Describe* UnauthorizedOperation", "UnauthorizedOperation"),
        ("clear", "ok"),
        (&format!("instance stop {}", env["SANDBOX_INSTANCE_ID"]), "ok"),
    ] {
        assert!(order(args).status.success(), "{args}");
        assert_eq!(code(ec2.describe_volumes().send().await), expected);
    }
    assert!(refusal(&order("fault hang DescribeVolume")).contains("not an action"));
    assert!(refusal(&order("instance stop i-0123")).contains("InvalidInstanceID.NotFound"));
    let truth: Value = serde_json::from_slice(&order("state").stdout).unwrap();
    assert_eq!(truth["instances"][1]["state"], "stopped");
    assert_eq!(truth["calls"]["DescribeVolumes"]["ok"], 2);
}

#[tokio::test]
async fn commands_switch_hazards_on_until_they_are_cleared() {
    let dir = tempfile::tempdir().unwrap();
    let _sandbox = Running::start(dir.path());
    let env = node_env(dir.path(), 2);
    let (ec2, instance) = (client_over_http(&env["AWS_ENDPOINT_URL_EC2"]), &env["SANDBOX_INSTANCE_ID"]);
    let order = |args: &str| command(dir.path(), args).output().unwrap();
    let state = || serde_json::from_slice::<Value>(&order("state").stdout).unwrap();
    let all_off = state()["hazards"].take();
    for args in [
        "new-ids 3s",
        "slow-searches 16s",
        "zone-outage us-east-1b",
        "no-re-encrypt alias/db",
        "pending-lock",
        "zone-lost us-west-2a",
        "late-write CreateVolume 10ms",
        &format!("spot-hibernation {instance}"),
        &format!("stale-row {instance} 1h"),
    ] {
        assert!(order(&format!("hazard {args}")).status.success(), "{args}");
    }
    let expected = json!({
        "row_lag": false,
        "new_ids_unknown_for": { "secs": 3, "nanos": 0 },
        "search_time": { "secs": 16, "nanos": 0 },
        "zones_down": ["us-east-1b"],
        "keys_without_re_encrypt": ["alias/db"],
        "refuse_locks_while_pending": true,
        "zones_lost": {},
        "region_lost": null,
    });
    assert_eq!(state()["hazards"], expected);
    assert_eq!(code(ec2.create_volume().availability_zone(A).size(1).send().await), "no reply");
    eventually("the write lands", || state()["volumes"][0].is_object()).await;
    let seen = async || {
        let reply = ec2.describe_instances().instance_ids(instance).send().await.unwrap();
        reply.reservations()[0].instances()[0].state().unwrap().name().unwrap().to_string()
    };
    assert_eq!(seen().await, "running");
    assert!(order("clear").status.success());
    assert_eq!((seen().await.as_str(), &state()["hazards"]), ("stopped", &all_off));
    for (args, complaint) in [
        ("row-lag", "start it with --read-lag"),
        ("zone-outage b", "use us-east-1a"),
        ("late-write DescribeVolumes 1s", "not a write"),
        ("stale-row vol-1 1s", "has no volume"),
    ] {
        assert!(refusal(&order(&format!("hazard {args}"))).contains(complaint), "{args}");
    }
}

#[tokio::test]
async fn each_node_has_metadata_that_needs_a_token() {
    let dir = tempfile::tempdir().unwrap();
    let _sandbox = Running::start(dir.path());
    let env = node_env(dir.path(), 2);
    let url = &env["AWS_EC2_METADATA_SERVICE_ENDPOINT"];
    let read = async |path: &str| metadata(&env, path).await;
    let identity: Value =
        serde_json::from_str(&read("dynamic/instance-identity/document").await.unwrap()).unwrap();
    assert_eq!(identity["instanceId"], env["SANDBOX_INSTANCE_ID"]);
    assert_eq!(identity["availabilityZone"], "us-east-1c");
    assert_eq!(read("meta-data/block-device-mapping/").await.unwrap(), "ami\nroot");
    assert_eq!(read("meta-data/outpost-arn").await, None);
    let bare = reqwest::Client::builder().no_proxy().build().unwrap();
    assert_eq!(bare.get(format!("{url}/latest/meta-data/instance-id")).send().await.unwrap().status(), 401);
}

#[tokio::test]
async fn a_node_in_the_second_region_restores_a_copy_after_a_restart_while_the_first_is_lost() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, target) = (dir.path(), dir.path().join("mount"));
    let order = |args: &str| command(dir, args).output().unwrap();
    let state = |region| serde_json::from_slice::<Value>(&order(&format!("state --region {region}")).stdout);
    let clients = || {
        let url = &node_env(dir, 1)["AWS_ENDPOINT_URL_EC2"];
        (client_over_http(url), client_in(&node_env(dir, 2)["AWS_REGION"], url))
    };
    let plug = async |ec2: &Client, node, snapshot: Option<String>| {
        let (env, root) = (node_env(dir, node), dir.join(format!("nodes/{node}")));
        let create = ec2.create_volume().availability_zone(&env["SANDBOX_ZONE"]).size(1);
        let volume = create.set_snapshot_id(snapshot).send().await.unwrap().volume_id.unwrap();
        let attach = ec2.attach_volume().volume_id(&volume).instance_id(&env["SANDBOX_INSTANCE_ID"]);
        attach.device("/dev/sdf").send().await.unwrap();
        eventually("the device appears, which needs root", || find_device(&root, &volume).is_some()).await;
        (find_device(&root, &volume).unwrap(), volume)
    };
    let mut sandbox = Running::in_zones(dir, "a,us-west-2b");
    let (east, west) = clients();
    let (device, volume) = plug(&east, 1, None).await;
    format(&device);
    mount(&device, &target);
    fs::write(target.join("file"), "kept").unwrap();
    run(Command::new("umount").arg(&target));
    let source = east.create_snapshot().volume_id(volume).send().await.unwrap().snapshot_id.unwrap();
    let copy = west.copy_snapshot().source_region("us-east-1").source_snapshot_id(source).send().await;

    assert!(sandbox.end(Signal::SIGINT));
    sandbox = Running::in_zones(dir, "a,us-west-2b");
    let ((east, west), env) = (clients(), node_env(dir, 2));
    assert!(order("hazard region-lost").status.success());
    assert_eq!(code(east.describe_snapshots().send().await), "Unavailable");
    mount(&plug(&west, 2, copy.unwrap().snapshot_id).await.0, &target);
    assert_eq!(fs::read_to_string(target.join("file")).unwrap(), "kept");
    assert_eq!(metadata(&env, "meta-data/placement/region").await.unwrap(), "us-west-2");

    let stop = format!("instance stop {}", env["SANDBOX_INSTANCE_ID"]);
    for args in [&stop, "hazard zone-lost us-west-2b --hang", "fault hang CreateTags --region us-west-2"] {
        assert!(order(args).status.success(), "{args}");
    }
    let (first, second) = (state("us-east-1").unwrap(), state("us-west-2").unwrap());
    assert_eq!(second["instances"].as_array().unwrap().len(), 1);
    assert_eq!(second["instances"][0]["state"], "stopped");
    assert_eq!(second["snapshot_copies"][0]["incremental"], false);
    assert_eq!(second["hazards"]["zones_lost"], json!({ "us-west-2b": "hangs" }));
    assert_eq!((&first["faults"], &second["faults"][0]["action"]), (&json!([]), &json!("CreateTags")));
    assert!(order("clear").status.success());
    for ec2 in [east, west] {
        assert_eq!(code(ec2.describe_volumes().send().await), "ok");
    }
    assert!(refusal(&order("state --region eu-west-1")).contains("use us-east-1, us-west-2"));
    assert!(sandbox.end(Signal::SIGINT));
    eventually("nothing is left", || leftovers(dir).is_empty()).await;
}
