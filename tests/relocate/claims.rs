//! Moving a Kubernetes claim.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;
use zonal_csi::{
    model::{Result, tags},
    orchestrator::kubernetes::claim::Claim,
    sandbox::Fault,
};

use crate::{rig::*, support::cluster::*};

struct Shop {
    rig: Rig,
    cluster: Cluster,
    source: String,
}

impl Shop {
    /// Makes the claim `data`, with a pod that waits for a node.
    fn new() -> Self {
        let (rig, cluster) = (Rig::new(), Cluster::default());
        let source = rig.written(csi_volume("pv-data"));
        cluster.bind("data", &source);
        let metadata = json!({
            "labels": {"app": "db"},
            "annotations": {
                "example.com/backup": "nightly",
                "pv.kubernetes.io/bind-completed": "yes",
                "volume.kubernetes.io/selected-node": "node-a",
            },
            "ownerReferences": [{"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "db"}],
        });
        cluster.apply(CLAIMS, "data", json!({"metadata": metadata}));
        cluster.pod("db-0", &["data"], json!({}));
        Self { rig, cluster, source }
    }

    async fn relocate(&self, to: &str) -> Result<String> {
        let claim = Claim::find(&self.cluster.client(), "shop", "data", DRIVER).await?;
        relocate(&self.rig.ec2(), &claim.volume, &claim, to).await
    }

    async fn abort(&self) -> Result<Vec<String>> {
        let claim = Claim::find(&self.cluster.client(), "shop", "data", DRIVER).await?;
        abort(&self.rig.ec2(), &claim.volume, &claim).await
    }

    #[track_caller]
    fn assert_moved(&self) {
        let copy = self.rig.assert_moved(&self.source, &["first"]);
        let (claim, new) = (self.cluster.get(CLAIMS, "data"), self.cluster.volume_of("data"));
        assert_eq!(claim["metadata"]["labels"]["app"], "db");
        assert_eq!(claim["metadata"]["annotations"], json!({"example.com/backup": "nightly"}));
        assert_eq!(claim["metadata"]["ownerReferences"][0]["uid"], "db");
        assert_eq!(claim["spec"]["resources"]["requests"]["storage"], "2Gi");
        assert_eq!(new["spec"]["csi"], json!({"driver": DRIVER, "volumeHandle": copy, "fsType": "xfs"}));
        let terms = &new["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"];
        assert_eq!(*terms, json!([{"matchExpressions": [{"key": ZONE, "operator": "In", "values": [B]}]}]));
        assert_eq!(new["spec"]["persistentVolumeReclaimPolicy"], "Delete");
        assert_eq!(new["metadata"]["labels"], json!({}));
        assert_eq!(new["metadata"]["annotations"]["pv.kubernetes.io/provisioned-by"], DRIVER);

        let old = self.cluster.get(VOLUMES, "pv-data");
        assert_eq!(old["spec"]["persistentVolumeReclaimPolicy"], "Retain");
        assert_eq!((&old["status"]["phase"], &old["metadata"]["labels"]), (&json!("Released"), &json!({})));
        assert_eq!(self.cluster.all(VOLUMES).len(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn killed_after_any_write_it_resumes_and_no_blank_volume_fills_the_gap() {
    for has_stateful_set in [false, true] {
        for writes in 1.. {
            let shop = Shop::new();
            if has_stateful_set {
                shop.cluster.recreate_from_template("data");
            }
            shop.cluster.fall_silent_after(Some(writes));
            tokio::select! {
                biased;
                outcome = shop.relocate(B) => {
                    assert!(outcome.is_ok() && writes > 7, "after {writes} writes: {outcome:?}");
                    shop.assert_moved();
                    break;
                }
                () = until(|| shop.cluster.is_silent()) => shop.cluster.fall_silent_after(None),
            }
            shop.relocate(B).await.unwrap();
            shop.assert_moved();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_pod_with_a_node_is_waited_for_while_new_ones_are_kept_off() {
    let shop = Shop::new();
    shop.cluster.pod("db-0", &["data"], json!({"spec": {"nodeName": "node-a"}}));
    let operator = async {
        sleep(Duration::from_secs(60)).await;
        assert_eq!(shop.cluster.volume_of("data")["metadata"]["labels"][ZONE], "moving");
        assert_eq!(shop.rig.region.snapshots().len(), 0);
        shop.cluster.remove("pods", "db-0");
    };
    futures::join!(shop.relocate(B), operator).0.unwrap();
    shop.assert_moved();
}

#[tokio::test(start_paused = true)]
async fn abort_leaves_the_claim_and_its_volume_as_they_were() {
    let shop = Shop::new();
    shop.cluster.apply(VOLUMES, "pv-data", json!({"metadata": {"labels": {ZONE: A}}}));
    let state = || {
        let mut volumes = shop.cluster.all(VOLUMES);
        volumes[0]["metadata"]["resourceVersion"].take();
        (volumes, shop.cluster.all(CLAIMS))
    };
    let before = state();
    let running = async {
        until(|| !shop.rig.region.snapshots().is_empty()).await;
        assert_ne!(state(), before);
        shop.abort().await
    };
    let (moved, aborted) = futures::join!(shop.relocate(B), running);
    assert!(moved.unwrap_err().message.contains("taken over"));
    aborted.unwrap();
    assert_eq!(state(), before);
    shop.rig.assert_unmoved(&shop.source);
}

#[tokio::test(start_paused = true)]
async fn a_claim_whose_volume_was_moved_by_id_catches_up() {
    let shop = Shop::new();
    let copy = shop.rig.relocate(&shop.source, B).await.unwrap();
    assert_eq!(shop.relocate(B).await.unwrap(), copy);
    shop.assert_moved();
}

#[tokio::test(start_paused = true)]
async fn a_second_move_does_not_lengthen_the_volumes_name() {
    let shop = Shop::new();
    shop.relocate(B).await.unwrap();
    let back = shop.relocate(A).await.unwrap();
    assert_eq!(shop.cluster.volume_of("data")["metadata"]["name"], format!("pv-data-{back}"));
    assert_eq!(shop.rig.region.content(&back).unwrap(), ["first"]);
}

#[tokio::test(start_paused = true)]
async fn a_claim_of_another_driver_or_one_being_deleted_is_left_alone() {
    let shop = Shop::new();
    let error = Claim::find(&shop.cluster.client(), "shop", "data", "ebs.csi.aws.com").await.err().unwrap();
    assert!(error.message.contains("--driver-name"), "{error}");

    shop.cluster.pod("db-0", &["data"], json!({"spec": {"nodeName": "node-a"}}));
    shop.cluster.apply(CLAIMS, "data", json!({"metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"}}));
    assert!(shop.relocate(B).await.unwrap_err().message.contains("has been deleted"));
    assert_eq!(shop.rig.tag(&shop.source, tags::MOVING), None);
}

#[tokio::test(start_paused = true)]
async fn abort_keeps_the_volume_retained_if_its_claim_has_been_deleted_meanwhile() {
    for user in [None, Some("node-a")] {
        let shop = Shop::new();
        shop.rig.region.inject(Fault::no_capacity(B));
        shop.relocate(B).await.unwrap_err();
        // A pod with a node delays the deletion of the claim.
        shop.cluster.pod("db-0", &["data"], json!({"spec": {"nodeName": user}}));
        shop.cluster.apply(
            CLAIMS,
            "data",
            json!({"metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"}}),
        );

        assert!(shop.abort().await.unwrap()[0].contains("pv-data is left as Retain"));
        assert_eq!(shop.cluster.get(VOLUMES, "pv-data")["spec"]["persistentVolumeReclaimPolicy"], "Retain");
        shop.rig.assert_unmoved(&shop.source);
    }
}

#[tokio::test(start_paused = true)]
async fn a_claim_is_not_deleted_unless_it_and_its_volume_could_be_created() {
    for kind in [CLAIMS, VOLUMES] {
        let shop = Shop::new();
        let before = shop.cluster.all(CLAIMS);
        shop.cluster.forbid_creating(Some((kind, "the policy says no")));
        assert!(shop.relocate(B).await.unwrap_err().message.contains("the policy says no"));
        shop.rig.assert_unmoved(&shop.source);

        shop.cluster.forbid_creating(None);
        let policy = async {
            until(|| shop.rig.tag(&shop.source, tags::MOVING).is_some()).await;
            shop.cluster.forbid_creating(Some((kind, "the policy says no")));
        };
        futures::join!(shop.relocate(B), policy).0.unwrap_err();
        assert_eq!(shop.cluster.all(CLAIMS), before);
    }
}

#[tokio::test(start_paused = true)]
async fn a_quota_that_still_counts_the_old_claim_is_waited_for() {
    let shop = Shop::new();
    shop.cluster.forbid_creating(Some((CLAIMS, "exceeded quota: storage")));
    let quota = async {
        until(|| shop.cluster.all(CLAIMS).is_empty()).await;
        sleep(Duration::from_secs(20)).await;
        shop.cluster.forbid_creating(None);
    };
    futures::join!(shop.relocate(B), quota).0.unwrap();
    shop.assert_moved();
}

#[tokio::test(start_paused = true)]
async fn a_template_that_would_not_bind_to_the_copy_is_refused_until_its_set_is_scaled_down() {
    let misfits = [
        (json!({"resources": {"requests": {"storage": "3Gi"}}}), "a larger size"),
        (json!({"volumeAttributesClassName": "fast"}), "another VolumeAttributesClass"),
    ];
    for (spec, words) in misfits {
        let (rig, cluster) = (Rig::new(), Cluster::default());
        let source = rig.written(csi_volume("db"));
        cluster.bind("data-db-0", &source);
        let templates = json!([{"metadata": {"name": "data"}, "spec": spec}]);
        cluster.apply(
            "statefulsets",
            "db",
            json!({"spec": {"selector": {}, "template": {}, "volumeClaimTemplates": templates}}),
        );
        let claim = Claim::find(&cluster.client(), "shop", "data-db-0", DRIVER).await.unwrap();
        let error = relocate(&rig.ec2(), &claim.volume, &claim, B).await.unwrap_err();
        assert!(error.message.contains(words) && !error.message.contains("scale"), "{error}");
        rig.assert_unmoved(&source);

        cluster.apply("statefulsets", "db", json!({"spec": {"replicas": 0}}));
        relocate(&rig.ec2(), &claim.volume, &claim, B).await.unwrap();
        rig.assert_moved(&source, &["first"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_claim_that_is_deleted_during_the_last_snapshot_stays_deleted_and_both_volumes_are_kept() {
    for has_successor in [false, true] {
        let shop = Shop::new();
        let somebody = async {
            until(|| !shop.rig.region.snapshots().is_empty()).await;
            shop.cluster.apply(
                CLAIMS,
                "data",
                json!({"metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"}}),
            );
            if has_successor {
                shop.cluster.succeed("data", &shop.rig.written(csi_volume("successor")));
            }
            shop.cluster.all(CLAIMS)
        };
        let (outcome, claims) = futures::join!(shop.relocate(B), somebody);
        let (error, copy) = (outcome.unwrap_err(), shop.rig.assert_moved(&shop.source, &["first"]));
        assert!(error.message.contains("has been deleted") && error.message.contains(&copy), "{error}");
        assert_eq!(shop.cluster.all(CLAIMS), claims);
        for name in ["pv-data".to_owned(), format!("pv-data-{copy}")] {
            let spec = &shop.cluster.get(VOLUMES, &name)["spec"];
            assert!(
                spec["persistentVolumeReclaimPolicy"] == "Retain" && spec["claimRef"]["uid"].is_string(),
                "{spec}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_attributes_class_that_the_template_lacks_is_kept_whoever_makes_the_claim() {
    for has_stateful_set_won in [false, true] {
        let (rig, cluster) = (Rig::new(), Cluster::default());
        let source = rig.written(csi_volume("db"));
        cluster.bind("data-db-0", &source);
        let fast = json!({"spec": {"volumeAttributesClassName": "fast"}});
        cluster.apply(CLAIMS, "data-db-0", fast.clone());
        cluster.apply(VOLUMES, "pv-data-db-0", fast);
        let templates = json!([{"metadata": {"name": "data"}, "spec": {}}]);
        cluster.apply(
            "statefulsets",
            "db",
            json!({"spec": {"selector": {}, "template": {}, "volumeClaimTemplates": templates}}),
        );
        if has_stateful_set_won {
            cluster.recreate_from_template("data-db-0");
        }
        let claim = Claim::find(&cluster.client(), "shop", "data-db-0", DRIVER).await.unwrap();
        relocate(&rig.ec2(), &claim.volume, &claim, B).await.unwrap();
        let (claim, volume) = (cluster.get(CLAIMS, "data-db-0"), cluster.volume_of("data-db-0"));
        assert_eq!(volume["spec"]["csi"]["volumeHandle"], rig.assert_moved(&source, &["first"]));
        assert_eq!([claim, volume].map(|it| it["spec"]["volumeAttributesClassName"].clone()), ["fast"; 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_in_tree_volume_moves_and_stays_one() {
    let shop = Shop::new();
    let in_tree = json!({"volumeID": format!("aws://{A}/{}", shop.source), "fsType": "ext4"});
    let labels = json!({"failure-domain.beta.kubernetes.io/zone": A});
    shop.cluster.apply(
        VOLUMES,
        "pv-data",
        json!({"metadata": {"labels": labels}, "spec": {"csi": null, "awsElasticBlockStore": in_tree}}),
    );
    let claim = Claim::find(&shop.cluster.client(), "shop", "data", "ebs.csi.aws.com").await.unwrap();
    let copy = relocate(&shop.rig.ec2(), &claim.volume, &claim, B).await.unwrap();
    let new = shop.cluster.volume_of("data");
    assert_eq!(
        new["spec"]["awsElasticBlockStore"],
        json!({"volumeID": format!("aws://{B}/{copy}"), "fsType": "ext4"})
    );
    assert_eq!(
        (&new["spec"]["csi"], &new["metadata"]["labels"]),
        (&Value::Null, &json!({"failure-domain.beta.kubernetes.io/zone": B}))
    );
}

#[tokio::test(start_paused = true)]
async fn neither_persistent_volume_keeps_a_mark_by_which_a_prune_would_select_it() {
    let shop = Shop::new();
    let labels = json!({"app.kubernetes.io/instance": "shop", "kustomize.toolkit.fluxcd.io/name": "shop", "team": "db"});
    let annotations = json!({"argocd.argoproj.io/tracking-id": "shop", "kubectl.kubernetes.io/last-applied-configuration": "{}"});
    shop.cluster.apply(
        VOLUMES,
        "pv-data",
        json!({"metadata": {"labels": labels, "annotations": annotations}}),
    );
    shop.relocate(B).await.unwrap();
    for volume in shop.cluster.all(VOLUMES) {
        let annotations = volume["metadata"]["annotations"].to_string();
        assert_eq!(volume["metadata"]["labels"], json!({"team": "db"}));
        assert!(!annotations.contains("argocd") && !annotations.contains("last-applied"), "{annotations}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_resize_that_reached_only_the_source_is_not_claimed_for_the_copy() {
    let shop = Shop::new();
    let resizer = async {
        until(|| shop.rig.tag(&shop.source, tags::MOVED_TO).is_some()).await;
        shop.cluster.apply(CLAIMS, "data", json!({"spec": {"resources": {"requests": {"storage": "5Gi"}}}}));
        shop.cluster.apply(VOLUMES, "pv-data", json!({"spec": {"capacity": {"storage": "5Gi"}}}));
    };
    futures::join!(shop.relocate(B), resizer).0.unwrap();
    assert_eq!(shop.cluster.get(CLAIMS, "data")["spec"]["resources"]["requests"]["storage"], "5Gi");
    assert_eq!(shop.cluster.volume_of("data")["spec"]["capacity"]["storage"], "2Gi");
}

#[tokio::test(start_paused = true)]
async fn a_stateful_set_that_is_scaled_up_during_the_swap_binds_to_the_copy() {
    let (rig, cluster) = (Rig::new(), Cluster::default());
    let source = rig.written(csi_volume("db"));
    cluster.bind("data-db-0", &source);
    let fast = json!({"spec": {"volumeAttributesClassName": "fast"}});
    cluster.apply(CLAIMS, "data-db-0", fast.clone());
    cluster.apply(VOLUMES, "pv-data-db-0", fast);
    let templates = json!([{"metadata": {"name": "data"}, "spec": {}}]);
    let spec = json!({"replicas": 0, "selector": {}, "template": {}, "volumeClaimTemplates": templates});
    cluster.apply("statefulsets", "db", json!({"spec": spec}));
    let somebody = async {
        until(|| cluster.all(VOLUMES).len() == 2).await;
        cluster.apply("statefulsets", "db", json!({"spec": {"replicas": 1}}));
        cluster.recreate_from_template("data-db-0");
    };
    let claim = Claim::find(&cluster.client(), "shop", "data-db-0", DRIVER).await.unwrap();
    let ec2 = rig.ec2();
    futures::join!(relocate(&ec2, &claim.volume, &claim, B), somebody).0.unwrap();
    assert_eq!(
        cluster.volume_of("data-db-0")["spec"]["csi"]["volumeHandle"],
        rig.assert_moved(&source, &["first"])
    );
}
