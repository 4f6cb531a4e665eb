//! What is done for the volumes of a Node that has been deleted.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use zonal_csi::sandbox::InstanceState::{self, *};

use super::{Scene, pass};
use crate::world::{A, DRIVER};

impl Scene {
    /// The CSINode and the Lease belong to the Node, and go with it.
    fn lose_node(&mut self, state: InstanceState) {
        self.fall_silent(state);
        for plural in ["nodes", "csinodes", "leases"] {
            self.world.api.remove(plural, "n1");
        }
    }

    fn is_detaching(&self) -> bool {
        self.world.api.get("volumeattachments", "va-data").unwrap()["metadata"]["deletionTimestamp"]
            .is_string()
    }

    /// Like Kubernetes, this removes the VolumeAttachment once it sees a placeholder, which it returns.
    fn obey_placeholder(&self) -> Arc<Mutex<Option<Value>>> {
        let seen = Arc::new(Mutex::new(None));
        let placeholder = seen.clone();
        self.world.api.before("DELETE nodes", move |api| {
            *placeholder.lock() = api.get("nodes", "n1");
            api.remove("volumeattachments", "va-data");
        });
        seen
    }

    fn add_placeholder(&self, labels: Value) {
        let ours = json!({ "zonal.ebs.csi/placeholder": DRIVER, "zonal.ebs.csi/fenced": DRIVER });
        self.world.edit("nodes", "n1", json!({ "metadata": { "labels": ours } }));
        self.world.edit("nodes", "n1", json!({ "metadata": { "labels": labels } }));
    }
}

#[tokio::test(start_paused = true)]
async fn the_pods_are_deleted_and_a_placeholder_that_reports_no_volume_comes_and_goes() {
    for (state, within) in [(Terminated, 5), (Stopped, 18)] {
        let mut scene = Scene::new().await;
        let seen = scene.obey_placeholder();
        scene.lose_node(state);
        pass(within).await;
        let placeholder = seen.lock().take().unwrap();
        assert_eq!(placeholder["spec"]["taints"][0]["key"], super::OUT_OF_SERVICE);
        assert!(placeholder["status"].is_null() && scene.pods().is_empty());
        pass(600).await;
        assert_eq!(scene.world.api.all("nodes"), [Value::Null; 0]);
        assert_eq!(scene.reasons(), ["PodsDeleted", "Fenced"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_machine_that_may_still_write_keeps_its_pod_and_its_volume_until_it_is_terminated() {
    for state in [Running, ShuttingDown, Hibernated] {
        let mut scene = Scene::new().await;
        let seen = scene.obey_placeholder();
        scene.lose_node(state);
        pass(300).await;
        assert_eq!(
            (scene.pods(), scene.is_detaching(), seen.lock().take()),
            (vec![json!("db")], false, None)
        );
        scene.assert_told_once(&format!("{} is {}", scene.instance, state.as_str()));

        scene.world.set_state(&scene.instance, Terminated);
        pass(5).await;
        assert!(scene.pods().is_empty() && seen.lock().is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_done_while_one_attachment_there_names_a_running_instance() {
    let mut scene = Scene::new().await;
    let heir = scene.world.node("elsewhere", A);
    scene.world.attachment("logs", "n1");
    let annotations = json!({ "csi.alpha.kubernetes.io/node-id": heir });
    scene.world.edit("volumeattachments", "va-logs", json!({ "metadata": { "annotations": annotations } }));
    scene.lose_node(Terminated);
    pass(120).await;
    assert_eq!((scene.pods(), scene.is_detaching()), (vec![json!("db")], false));
    scene.assert_told_once(&format!("{heir} is running"));
}

#[tokio::test(start_paused = true)]
async fn only_a_terminated_instances_attachments_are_deleted_if_the_placeholder_is_refused_or_ignored() {
    for (state, is_refused) in [(Terminated, true), (Terminated, false), (Stopped, true), (Stopped, false)] {
        let mut scene = Scene::new().await;
        scene.world.api.refuse("POST nodes", is_refused);
        scene.lose_node(state);
        pass(300).await;
        assert!(scene.pods().is_empty());
        assert_eq!(scene.is_detaching(), state == Terminated, "{state:?}, refused: {is_refused}");
        assert_eq!(scene.reasons().contains(&json!("NotFenced")), state == Stopped);
        assert_eq!(scene.reasons().iter().filter(|it| *it == "Fenced").count(), usize::from(!is_refused));
    }
}

#[tokio::test(start_paused = true)]
async fn a_machine_that_takes_the_name_keeps_its_node_and_its_attachment() {
    let mut scene = Scene::new().await;
    let world = scene.world.clone();
    scene.world.api.before("POST nodes", move |_| drop(world.node("n1", A)));
    scene.lose_node(Terminated);
    pass(600).await;
    assert!(scene.taints().is_empty() && !scene.is_detaching());
}

#[tokio::test(start_paused = true)]
async fn a_placeholder_that_a_steward_left_is_removed_unless_a_kubelet_has_adopted_it() {
    for (labels, stays) in [(json!({}), false), (json!({ "kubernetes.io/hostname": "n1" }), true)] {
        let mut scene = Scene::new().await;
        scene.lose_node(Terminated);
        scene.world.api.remove("volumeattachments", "va-data");
        scene.add_placeholder(labels);
        pass(60).await;
        assert_eq!(scene.world.api.get("nodes", "n1").is_some(), stays);
    }
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_has_outlived_its_node_causes_one_listing() {
    let mut scene = Scene::new().await;
    scene.fall_silent(Terminated);
    scene.world.api.remove("nodes", "n1");
    scene.world.api.remove("volumeattachments", "va-data");
    pass(60).await;
    let is_listed = Arc::new(Mutex::new(false));
    let seen = is_listed.clone();
    scene.world.api.before("GET volumeattachments", move |_| *seen.lock() = true);
    pass(120).await;
    assert!(!*is_listed.lock());
}

#[tokio::test(start_paused = true)]
async fn the_attachment_of_an_instance_that_ec2_does_not_list_is_named_and_left() {
    let mut scene = Scene::new().await;
    let annotations = json!({ "csi.alpha.kubernetes.io/node-id": "i-0123456789abcdef0" });
    scene.world.edit("volumeattachments", "va-data", json!({ "metadata": { "annotations": annotations } }));
    scene.lose_node(Running);
    pass(120).await;
    assert_eq!((scene.pods(), scene.is_detaching()), (vec![json!("db")], false));
    scene.assert_told_once("if it is gone for good, delete VolumeAttachment va-data");
}
