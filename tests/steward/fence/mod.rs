//! When a silent node is fenced, when it is left alone, and when it is given back.

mod deleted;

use std::time::Duration;

use aws_config::{BehaviorVersion, SdkConfig};
use aws_credential_types::{Credentials, provider::SharedCredentialsProvider};
use serde_json::{Value, json};
use tokio::{task::JoinHandle, time::sleep};
use zonal_csi::{
    ec2::{Ec2, Options},
    orchestrator::kubernetes::{events::Events, fencing::Fencing},
    sandbox::{Fault, InstanceState},
    steward::Fence,
};

use crate::{
    support::api_server::ApiServer,
    world::{A, DRIVER, World, csi_volume},
};

const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

/// The pod `db` runs on the node `n1`, with a volume of ours, and a steward watches.
struct Scene {
    world: World,
    ec2: Ec2,
    instance: String,
    kubelet: Option<JoinHandle<()>>,
}

impl Scene {
    async fn new() -> Self {
        // Like the garbage collector, this finishes the deletion of a Node.
        let api = ApiServer::with_controllers(|objects| {
            if objects
                .get("nodes", "n1")
                .is_some_and(|node| node["metadata"]["deletionTimestamp"].is_string())
            {
                objects.remove("nodes", "n1");
            }
        });
        let world = World { api, ..World::new() };
        let instance = world.node("n1", A);
        let volume = world.claim("data", csi_volume().attached_to(&instance, "/dev/xvdaa"));
        world.pod("db", "data", Some("n1"), "Running");
        world.attachment("data", "n1");
        let annotations = json!({ "csi.alpha.kubernetes.io/node-id": instance });
        world.edit("volumeattachments", "va-data", json!({ "metadata": { "annotations": annotations } }));
        let attached = json!([{ "name": format!("kubernetes.io/csi/{DRIVER}^{volume}"), "devicePath": "" }]);
        world.edit("nodes", "n1", json!({ "status": { "volumesAttached": attached } }));

        let config = SdkConfig::builder()
            .behavior_version(BehaviorVersion::latest())
            .region(aws_config::Region::new("us-east-1"))
            .credentials_provider(SharedCredentialsProvider::new(Credentials::new(
                "id", "key", None, None, "test",
            )))
            .endpoint_url("http://127.0.0.1:1")
            .http_client(world.region.http_client());
        let ec2 =
            Ec2::new(&config.build(), Options { epoch: Some(jiff::Timestamp::now()), ..Options::default() });
        let client = world.api.client();
        let fence = Fence {
            cluster: Fencing::new(client.clone(), Events::new(client), DRIVER.into()),
            ec2: ec2.clone(),
        };
        tokio::spawn(async move { fence.run().await });
        let mut scene = Self { world, ec2, instance, kubelet: None };
        scene.boot();
        pass(15).await;
        scene
    }

    fn boot(&mut self) {
        self.world.set_state(&self.instance, InstanceState::Running);
        let (world, ec2) = (self.world.clone(), self.ec2.clone());
        self.kubelet = Some(tokio::spawn(async move {
            loop {
                renew(&world, &ec2);
                pass(10).await;
            }
        }));
    }

    fn fall_silent(&mut self, state: InstanceState) {
        self.kubelet.take().unwrap().abort();
        self.world.set_state(&self.instance, state);
    }

    fn taints(&self) -> Vec<String> {
        let node = self.world.api.get("nodes", "n1").unwrap();
        let taints = node["spec"]["taints"].as_array().cloned().unwrap_or_default();
        taints
            .iter()
            .map(|it| format!("{}={}:{}", it["key"], it["value"], it["effect"]).replace('"', ""))
            .collect()
    }

    fn pods(&self) -> Vec<Value> {
        self.world.api.all("pods").iter().map(|pod| pod["metadata"]["name"].clone()).collect()
    }

    fn reasons(&self) -> Vec<Value> {
        self.world.api.all("events").iter().map(|event| event["reason"].clone()).collect()
    }

    fn assert_untouched(&self) {
        assert_eq!((self.taints(), self.pods()), (vec![], vec![json!("db")]));
    }

    fn assert_told_once(&self, words: &str) {
        let events = self.world.api.all("events");
        let [event] = &events[..] else { panic!("not one Event: {events:#?}") };
        assert_eq!(
            [&event["type"], &event["reason"], &event["involvedObject"]["name"]],
            ["Warning", "NotFenced", "n1"]
        );
        assert!(event["message"].as_str().unwrap().contains(words), "{event}");
    }
}

fn renew(world: &World, ec2: &Ec2) {
    let spec = json!({ "renewTime": format!("{:.6}", ec2.now()), "leaseDurationSeconds": 40 });
    world.edit("leases", "n1", json!({ "metadata": { "namespace": "kube-node-lease" }, "spec": spec }));
}

fn our_taint() -> String {
    format!("{OUT_OF_SERVICE}={DRIVER}:NoExecute")
}

async fn pass(seconds: u64) {
    sleep(Duration::from_secs(seconds)).await;
}

#[tokio::test(start_paused = true)]
async fn a_node_whose_instance_is_off_is_tainted_and_loses_only_the_pods_that_use_our_volumes() {
    for state in [InstanceState::Stopped, InstanceState::Terminated] {
        let mut scene = Scene::new().await;
        let world = scene.world.clone();
        world.bind("files", "efs.csi.aws.com", "fs-1");
        world.pod("other-driver", "files", Some("n1"), "Running");
        world.pod("other-node", "data", Some("n2"), "Pending");
        world.pod("finished", "data", Some("n1"), "Succeeded");
        world.pod("held", "data", Some("n1"), "Running");
        world.edit_in_shop("pods", "held", json!({ "metadata": { "deletionGracePeriodSeconds": 0 } }));
        world.pod("daemon", "data", Some("n1"), "Running");
        let owner = json!({ "apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "uid": "1" });
        world.edit_in_shop("pods", "daemon", json!({ "metadata": { "ownerReferences": [owner] } }));
        world.claim("job-scratch", csi_volume());
        let spec = json!({ "nodeName": "n1", "containers": [], "volumes": [{ "name": "scratch", "ephemeral": {} }] });
        world.edit_in_shop("pods", "job", json!({ "spec": spec }));

        scene.fall_silent(state);
        pass(120).await;
        assert_eq!(scene.taints(), [our_taint()]);
        assert_eq!(scene.pods(), ["daemon", "finished", "held", "other-driver", "other-node"]);
        assert_eq!(scene.reasons(), ["Fenced", "PodsDeleted"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_may_still_write_is_left_alone_and_one_event_says_why() {
    use InstanceState::*;
    for state in [Running, Pending, Stopping, ShuttingDown, Hibernated] {
        let mut scene = Scene::new().await;
        scene.fall_silent(state);
        pass(300).await;
        scene.assert_untouched();
        scene.assert_told_once(&format!("{} is {}", scene.instance, state.as_str()));
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_done_while_ec2_fails_and_the_node_is_fenced_once_it_answers() {
    let mut scene = Scene::new().await;
    scene.world.region.inject(Fault::error("DescribeInstances", "UnauthorizedOperation"));
    scene.fall_silent(InstanceState::Stopped);
    pass(300).await;
    scene.assert_untouched();
    scene.assert_told_once("allow ec2:DescribeInstances");

    scene.world.region.clear_faults();
    pass(60).await;
    assert_eq!((scene.taints(), scene.pods()), (vec![our_taint()], vec![]));
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_ec2_does_not_list_is_not_taken_for_dead() {
    let mut scene = Scene::new().await;
    scene.world.edit("nodes", "n1", json!({ "spec": { "providerID": "aws:///eu-west-1a/i-0abc" } }));
    scene.world.register("n1", "i-0abc");
    scene.fall_silent(InstanceState::Running);
    pass(120).await;
    scene.assert_untouched();
    scene.assert_told_once("EC2 does not list i-0abc");
}

#[tokio::test(start_paused = true)]
async fn a_machine_that_inherited_a_dead_ones_node_is_not_fenced_for_it() {
    let mut scene = Scene::new().await;
    let heir = scene.world.node("elsewhere", A);
    scene.world.register("n1", &heir);
    scene.fall_silent(InstanceState::Terminated);
    pass(120).await;
    scene.assert_untouched();
    scene.assert_told_once(&format!("the driver there runs on {heir}"));
}

#[tokio::test(start_paused = true)]
async fn without_the_csi_node_only_the_node_plugins_annotation_confirms_the_provider_id() {
    for (noted_uuid, refusal) in [
        (Some("uuid-1"), None),
        (Some("uuid-0"), Some("another machine has taken over the Node")),
        (None, Some("the driver has not registered there")),
    ] {
        let mut scene = Scene::new().await;
        scene.world.api.remove("csinodes", "n1");
        let annotations =
            json!({ "zonal.ebs.csi/machine": noted_uuid.map(|it| format!("{}/{it}", scene.instance)) });
        let status = json!({ "nodeInfo": { "systemUUID": "uuid-1" } });
        scene.world.edit(
            "nodes",
            "n1",
            json!({ "metadata": { "annotations": annotations }, "status": status }),
        );
        scene.fall_silent(InstanceState::Terminated);
        pass(120).await;
        match refusal {
            None => assert_eq!((scene.taints(), scene.pods()), (vec![our_taint()], vec![])),
            Some(words) => {
                scene.assert_untouched();
                scene.assert_told_once(words);
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_terminated_instance_is_fenced_before_its_lease_is_overdue_and_on_a_stale_read() {
    let mut scene = Scene::new().await;
    scene.world.region.inject(Fault::stale("DescribeInstances", Duration::from_secs(5)));
    scene.fall_silent(InstanceState::Terminated);
    // The Lease was last renewed five seconds before the silence.
    pass(14).await;
    assert_eq!((scene.taints(), scene.pods()), (vec![our_taint()], vec![]));
}

#[tokio::test(start_paused = true)]
async fn one_missed_renewal_raises_no_event_and_a_healthy_node_costs_no_call_to_ec2() {
    let mut scene = Scene::new().await;
    pass(300).await;
    assert_eq!(scene.world.region.calls().count("*"), 0);
    scene.fall_silent(InstanceState::Running);
    pass(13).await;
    scene.boot();
    pass(60).await;
    assert!(scene.world.region.calls().count("DescribeInstances") > 0);
    assert!(scene.reasons().is_empty());
}

#[tokio::test(start_paused = true)]
async fn stale_reads_of_an_instance_that_has_started_again_fence_nothing() {
    let mut scene = Scene::new().await;
    scene.world.region.inject(Fault::stale("DescribeInstances", Duration::from_secs(10)));
    scene.fall_silent(InstanceState::Stopped);
    pass(8).await;
    scene.world.set_state(&scene.instance, InstanceState::Running);
    pass(120).await;
    scene.assert_untouched();
}

#[tokio::test(start_paused = true)]
async fn a_kubelet_that_speaks_is_believed_over_ec2() {
    let mut scene = Scene::new().await;
    scene.fall_silent(InstanceState::Stopped);
    for _ in 0..10 {
        renew(&scene.world, &scene.ec2);
        // Long enough for EC2 to be asked, and too short for it to be believed.
        pass(20).await;
    }
    assert!(scene.world.region.calls().count("DescribeInstances") > 0);
    scene.assert_untouched();
}

#[tokio::test(start_paused = true)]
async fn a_node_that_returns_while_the_taint_is_on_its_way_is_not_tainted() {
    let mut scene = Scene::new().await;
    let (world, instance) = (scene.world.clone(), scene.instance.clone());
    scene.world.api.before("PATCH nodes", move |_| {
        world.set_state(&instance, InstanceState::Running);
        world.edit("nodes", "n1", json!({ "status": { "nodeInfo": { "bootID": "second" } } }));
    });
    scene.fall_silent(InstanceState::Stopped);
    pass(120).await;
    scene.assert_untouched();
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_starts_again_while_its_deletion_is_on_its_way_is_not_deleted() {
    let mut scene = Scene::new().await;
    let (world, instance) = (scene.world.clone(), scene.instance.clone());
    scene.world.api.before("DELETE pods", move |_| {
        world.set_state(&instance, InstanceState::Running);
        world.pod("db", "data", Some("n1"), "Running");
    });
    scene.fall_silent(InstanceState::Stopped);
    pass(120).await;
    assert_eq!((scene.taints(), scene.pods()), (vec![our_taint()], vec![json!("db")]));
}

#[tokio::test(start_paused = true)]
async fn a_dead_node_with_none_of_our_volumes_is_not_ours_to_fence() {
    let mut scene = Scene::new().await;
    scene.world.bind("data", "efs.csi.aws.com", "fs-1");
    scene.world.edit("nodes", "n1", json!({ "status": { "volumesAttached": null } }));
    scene.fall_silent(InstanceState::Stopped);
    pass(120).await;
    scene.assert_untouched();
    assert!(scene.reasons().is_empty());
}

#[tokio::test(start_paused = true)]
async fn our_taint_alone_is_lifted_once_the_node_is_back_and_its_volumes_have_left() {
    let mut scene = Scene::new().await;
    let dedicated = json!({ "key": "team", "value": "db", "effect": "NoSchedule" });
    scene.world.edit("nodes", "n1", json!({ "spec": { "taints": [dedicated] } }));
    scene.fall_silent(InstanceState::Stopped);
    pass(120).await;
    scene.boot();
    pass(120).await;
    assert_eq!(scene.taints(), ["team=db:NoSchedule".to_owned(), our_taint()]);

    scene.world.api.remove("volumeattachments", "va-data");
    pass(30).await;
    assert_eq!(scene.taints(), ["team=db:NoSchedule"]);
    assert_eq!(scene.reasons(), ["Fenced", "PodsDeleted", "StillFenced", "Unfenced"]);
    assert!(!scene.world.api.get("nodes", "n1").unwrap().to_string().contains("fenced"));
}

#[tokio::test(start_paused = true)]
async fn the_taint_stays_while_the_instance_is_off_although_its_volumes_have_left() {
    let mut scene = Scene::new().await;
    scene.fall_silent(InstanceState::Stopped);
    pass(60).await;
    scene.world.api.remove("volumeattachments", "va-data");
    renew(&scene.world, &scene.ec2);
    pass(120).await;
    assert_eq!(scene.taints(), [our_taint()]);
}

#[tokio::test(start_paused = true)]
async fn an_operators_taint_is_neither_doubled_nor_lifted() {
    for operator_comes_after in [0, 60] {
        let mut scene = Scene::new().await;
        scene.fall_silent(InstanceState::Stopped);
        pass(operator_comes_after).await;
        let theirs = json!({ "key": OUT_OF_SERVICE, "value": "nodeshutdown", "effect": "NoExecute" });
        scene.world.edit("nodes", "n1", json!({ "spec": { "taints": [theirs] } }));
        pass(60).await;
        assert!(scene.pods().is_empty());

        scene.world.api.remove("volumeattachments", "va-data");
        scene.boot();
        pass(60).await;
        assert_eq!(scene.taints(), [format!("{OUT_OF_SERVICE}=nodeshutdown:NoExecute")]);
    }
}

#[tokio::test(start_paused = true)]
async fn no_pod_is_deleted_unless_the_node_could_be_tainted() {
    let mut scene = Scene::new().await;
    scene.world.api.refuse("PATCH nodes", true);
    scene.fall_silent(InstanceState::Stopped);
    pass(120).await;
    scene.assert_untouched();
    scene.assert_told_once("cannot patch the Node: Forbidden");
}
