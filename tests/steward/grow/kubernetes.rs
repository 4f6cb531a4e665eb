//! On Kubernetes a step raises the claim's request.

use serde_json::{Value, json};
use zonal_csi::sandbox::{Fault, ModificationState, NewVolume};

use super::{Plugin, cluster::Scene, has_series, page_with_history, volume_of};
use crate::world::{A, DRIVER};

const CEILING: &str = "zonal.ebs.csi/grow-up-to";

#[tokio::test]
async fn only_a_claim_that_has_opted_in_grows_and_no_further_than_its_limits() {
    let scene = Scene::new().await;
    let id = scene.full_claim("own", json!({ CEILING: " 2 TiB" }));
    scene.full_claim("silent", json!({}));
    scene.full_claim("low", json!({ CEILING: "110Gi" }));
    let ratio = NewVolume { volume_type: "io2".into(), iops: Some(1000), ..volume_of(100) };
    scene.full_claim_on("fast", ratio.tag("ebs.csi.aws.com/IOPSPerGb", "10"), json!({ CEILING: "1Ti" }));
    let magnetic = NewVolume { volume_type: "standard".into(), ..volume_of(1024) };
    scene.full_claim_on("largest", magnetic, json!({ CEILING: "2Ti" }));
    let steward = scene.steward("--max-grow-up-to=1500Gi");
    scene.until_requested("own", "150Gi").await;
    scene.until_requested("low", "110Gi").await;
    let event = scene.event("own", "Growing").await;
    assert!(
        event.contains(&format!("{id} from 100 to 150 GiB, because 100% of its space is used")),
        "{event}"
    );
    assert!(event.ends_with("IOPS stay at 3000"), "{event}");
    assert!(scene.event("fast", "Growing").await.contains("IOPS rise from 1000 to 1500"));
    assert!(
        scene
            .event("largest", "GrowthLimited")
            .await
            .contains("EBS's limit for standard keeps it from growing beyond 1024")
    );

    // Requests do not pile up while the resizer has yet to act.
    scene.plugin.scanned().await;
    assert_eq!(
        [scene.request("own"), scene.request("silent"), scene.request("largest")],
        ["150Gi", "100Gi", "1024Gi"]
    );
    assert_eq!(
        (scene.events("own").len(), scene.events("silent").len(), scene.events("largest").len()),
        (1, 0, 1)
    );
    let failure =
        json!({ "type": "ControllerResizeError", "status": "True", "message": "UnauthorizedOperation" });
    scene.edit_claim("own", json!({ "status": { "conditions": [failure] } }));
    let event = scene.event("own", "GrowthFailed").await;
    assert!(event.contains("UnauthorizedOperation") && event.contains("Events have the latest"), "{event}");
    let series = steward.until(|it| has_series(it, &["growth_limited", "largest", "volume-type"])).await;
    assert!(has_series(&series, &["full_in_seconds", "silent", "grows=\"false\"} 0"]), "{series:#?}");
}

#[tokio::test]
async fn a_class_opts_its_claims_in_and_the_operator_caps_them() {
    let scene = Scene::new().await;
    scene.world.edit("storageclasses", "gp3", json!({ "metadata": { "annotations": { CEILING: "120Gi" } } }));
    scene.full_claim("plain", json!({}));
    scene.full_claim("greedy", json!({ CEILING: "64Ti" }));
    scene.full_claim("out", json!({ CEILING: "off" }));
    scene.full_claim("raw", json!({}));
    scene.edit_claim("raw", json!({ "spec": { "volumeMode": "Block" } }));
    let _steward = scene.steward("--max-grow-up-to=130Gi");
    scene.until_requested("plain", "120Gi").await;
    scene.until_requested("greedy", "130Gi").await;
    scene.plugin.scanned().await;
    assert_eq!([scene.request("out"), scene.request("raw")], ["100Gi"; 2]);
    assert_eq!([scene.events("out"), scene.events("raw")], [[""; 0]; 2]);
}

#[tokio::test]
async fn a_mistake_or_another_autoscaler_is_named_and_nothing_grows() {
    let scene = Scene::new().await;
    scene.world.edit(
        "storageclasses",
        "gp3",
        json!({ "metadata": { "annotations": { "resize.topolvm.io/enabled": "true" } } }),
    );
    scene.world.edit("storageclasses", "fixed", json!({ "provisioner": DRIVER }));
    let cases = [
        ("unitless", json!({ CEILING: "2000" }), "\"2000\" is not a size with a unit"),
        ("misspelt", json!({ "zonal.ebs.csi/grow-upto": "2Ti" }), "is unknown; use zonal.ebs.csi/grow-up-to"),
        ("misfiled", json!({ "zonal.csi.ebs/grow-up-to": "2Ti" }), "is unknown"),
        ("unsure", json!({ CEILING: "2Ti", "zonal.ebs.csi/grow-dry-run": "yes" }), "must be true or false"),
        (
            "topolvm",
            json!({ CEILING: "2Ti", "resize.topolvm.io/storage_limit": "1Ti" }),
            "pvc-autoresizer manages",
        ),
        (
            "gardener",
            json!({ CEILING: "2Ti", "pvc.autoscaling.gardener.cloud/is-enabled": "true" }),
            "pvc-autoscaler",
        ),
        (
            "nirvana",
            json!({ CEILING: "2Ti", "volume.autoscaler.kubernetes.io/last-resized-at": "1" }),
            "Volume-Autoscaler",
        ),
        ("fixed", json!({ CEILING: "2Ti" }), "does not allow expansion"),
        ("labelled", json!({}), "is a label; make it an annotation"),
    ];
    cases.iter().for_each(|(name, annotations, _)| drop(scene.full_claim(name, annotations.clone())));
    scene.edit_claim("fixed", json!({ "spec": { "storageClassName": "fixed" } }));
    scene.edit_claim("labelled", json!({ "metadata": { "labels": { CEILING: "2Ti" } } }));
    scene.full_claim("ignored", json!({ CEILING: "2Ti", "volume.autoscaler.kubernetes.io/ignore": "true" }));
    let _steward = scene.steward("");
    scene.until_requested("ignored", "150Gi").await;
    scene.plugin.scanned().await;
    for (name, _, words) in cases {
        let events = scene.events(name);
        assert!(
            matches!(&events[..], [one] if one.starts_with("NotGrowing") && one.contains(words)),
            "{events:?}"
        );
        assert_eq!(scene.request(name), "100Gi", "{name}");
    }
    assert!(
        scene.terminal.run("explain --pvc shop/topolvm").await.stdout.contains("pvc-autoresizer manages")
    );
}

#[tokio::test]
async fn a_node_speaks_only_for_its_own_volumes_and_silence_is_no_sample() {
    let (scene, liar, impostor) = (Scene::new().await, Plugin::start().await, Plugin::start().await);
    let [roomy, silent, zero] =
        ["roomy", "silent", "zero"].map(|name| scene.full_claim(name, json!({ CEILING: "2Ti" })));
    scene.plugin.reports(&roomy, 10, 100);
    scene.plugin.edit(&silent, |it| *it = json!({ "trouble": "the volume does not answer" }));
    scene.plugin.edit(&zero, |it| {
        it["sample"]["used_bytes"] = json!(0);
        it["sample"]["free_bytes"] = json!(0);
    });
    let own = scene.full_claim("liars", json!({ CEILING: "2Ti" }));
    scene.world.attachment("liars", "n2");
    for id in [&roomy, &silent, &own] {
        liar.reports(id, 100, 100);
        impostor.reports(id, 100, 100);
    }
    scene.run_plugin("default", "n2", &liar);
    scene.run_plugin("shop", "n1", &impostor);
    // The last leader saw it full, which is no reason to act now.
    scene.store(&page_with_history(&silent, 100, 2, &[]));
    let _steward = scene.steward("");
    scene.until_requested("liars", "150Gi").await;
    assert!(scene.event("silent", "NotGrowing").await.contains("the volume does not answer"));
    assert!(scene.event("zero", "NotGrowing").await.contains("cannot be true"));
    assert_eq!(["roomy", "silent", "zero"].map(|name| scene.request(name)), ["100Gi"; 3]);
    assert_eq!(*impostor.requests.lock(), 0);
}

#[tokio::test]
async fn it_waits_for_a_move_or_a_modification_and_remembers_no_refusal() {
    let scene = Scene::new().await;
    let names = ["recorded", "tagged", "optimizing", "ungrown", "read-only"];
    let [_, tagged, optimizing, ungrown, read_only] =
        names.map(|name| scene.full_claim(name, json!({ CEILING: "2Ti" })));
    let label = |value: Value| {
        scene.world.edit(
            "persistentvolumes",
            "pv-recorded",
            json!({ "metadata": { "labels": { "zonal.ebs.csi/move": value } } }),
        );
    };
    let tag = "zonal.ebs.csi/moving";
    label(json!("us-east-1b"));
    scene
        .world
        .region
        .edit_volume(&tagged, |it| drop(it.tags.insert(tag.into(), "us-east-1b".into())))
        .unwrap();
    scene.modified(&optimizing, 0, ModificationState::Optimizing);
    scene.world.region.edit_volume(&ungrown, |it| it.settings.size_gib = 120).unwrap();
    scene.plugin.edit(&read_only, |it| it["is_read_only"] = json!(true));
    let _steward = scene.steward("");
    assert!(scene.event("recorded", "GrowthLimited").await.contains("until its move"));
    assert!(scene.event("optimizing", "GrowthLimited").await.contains("still optimizing"));
    assert!(scene.event("ungrown", "GrowthLimited").await.contains("has not reached its filesystem"));
    assert_eq!(names.map(|name| scene.request(name)), ["100Gi"; 5]);

    scene.world.region.inject(Fault::error("DescribeVolumesModifications", "UnauthorizedOperation"));
    assert!(scene.event("tagged", "GrowthFailed").await.contains("UnauthorizedOperation"));
    label(Value::Null);
    scene.world.region.edit_volume(&tagged, |it| drop(it.tags.remove(tag))).unwrap();
    scene.modified(&optimizing, 0, ModificationState::Completed);
    scene.world.api.refuse_saying("PATCH persistentvolumeclaims", "a webhook says no");
    scene.world.region.clear_faults();
    scene.plugin.scanned().await;
    let said = scene.terminal.run("explain --pvc shop/tagged").await.stdout;
    assert!(said.contains("a webhook says no") && !said.contains("kubectl patch"), "{said}");
    scene.world.api.allow_everything();
    for (name, size) in [("recorded", "150Gi"), ("tagged", "150Gi"), ("optimizing", "200Gi")] {
        scene.until_requested(name, size).await;
    }
}

#[tokio::test]
async fn a_new_leader_counts_the_changes_that_others_made_before_it() {
    let scene = Scene::new().await;
    let id = scene.full_claim("data", json!({ CEILING: "2Ti" }));
    scene.plugin.reports(&id, 10, 100);
    let first = scene.steward("");
    for minute in 0..4 {
        scene.modified(&id, minute * 60, ModificationState::Completed);
        scene.plugin.scanned().await;
    }
    drop(first);
    scene.plugin.reports(&id, 100, 100);
    let _second = scene.steward("");
    let event = scene.event("data", "GrowthLimited").await;
    assert!(event.contains("no change for about 23 hours, because it has had four in 24 hours"), "{event}");
    assert_eq!(scene.request("data"), "100Gi");
}

#[tokio::test]
async fn the_last_step_of_a_day_is_sized_from_the_stored_history_to_last_until_the_next() {
    let mut sizes = Vec::new();
    for hours_ago in [&[][..], &[9, 8, 7]] {
        let scene = Scene::new().await;
        let id = scene.full_claim("data", json!({ CEILING: "2Ti" }));
        scene.plugin.reports(&id, 95, 100);
        scene.store(&page_with_history(&id, 95, 3, hours_ago));
        let _steward = scene.steward("");
        assert!(scene.event("data", "Growing").await.contains("rising by 3.0 GiB an hour"));
        sizes.push(scene.request("data").trim_end_matches("Gi").parse::<u32>().unwrap());
    }
    assert!((95 + 3 * 6..95 + 3 * 10).contains(&sizes[0]) && sizes[1] > 95 + 3 * 15, "{sizes:?}");
}

#[tokio::test]
async fn a_ceiling_is_announced_before_it_is_reached_and_the_commands_show_the_forecast() {
    let scene = Scene::new().await;
    let attached = volume_of(100).attached_to(&scene.world.node("n1", A), "/dev/xvdaa");
    let id = scene.full_claim_on("data", attached, json!({ CEILING: "110Gi" }));
    scene.plugin.reports(&id, 70, 100);
    scene.store(&page_with_history(&id, 70, 2, &[]));
    let _steward = scene.steward("");
    let event = scene.event("data", "GrowthLimited").await;
    assert!(
        event.contains("its ceiling will stop it at 110 GiB, which is expected to be full in 20 hours"),
        "{event}"
    );
    scene.plugin.scanned().await;
    assert_eq!(scene.request("data"), "100Gi");
    let listing = scene.terminal.run("volumes").await.stdout;
    assert!(listing.contains("70.0 GiB  70%  15 hours  growth hindered (ceiling)"), "{listing}");
    let usage = scene.terminal.json("volumes").await.1["volumes"][0]["usage"].clone();
    assert_eq!((&usage["used_bytes"], &usage["grows_up_to_gib"]), (&json!(70_u64 << 30), &json!(110)));

    scene.edit_claim("data", json!({ "metadata": { "annotations": { CEILING: null } } }));
    scene.plugin.scanned().await;
    let said = scene.terminal.run("explain --pvc shop/data").await.stdout;
    assert!(said.contains("will be full in 15 hours") && said.contains("It has no ceiling"), "{said}");
}

#[tokio::test]
async fn explain_advises_a_step_that_lasts_until_ebs_allows_the_next() {
    let scene = Scene::new().await;
    let attached = volume_of(100).attached_to(&scene.world.node("n1", A), "/dev/xvdaa");
    let id = scene.full_claim_on("data", attached, json!({}));
    scene.plugin.reports(&id, 98, 100);
    scene.store(&page_with_history(&id, 98, 4, &[9, 8, 7]));
    let said = scene.terminal.run("explain --pvc shop/data").await.stdout;
    let advised = said.split_once(r#""storage":""#).and_then(|(_, rest)| rest.split_once("Gi"));
    assert!(advised.is_some_and(|(gib, _)| gib.parse::<u32>().unwrap() > 98 + 4 * 15), "{said}");
}

#[tokio::test]
async fn a_volume_that_is_larger_than_its_ceiling_is_not_listed_as_growing() {
    let scene = Scene::new().await;
    let id = scene.full_claim("data", json!({ CEILING: "50Gi" }));
    scene.plugin.reports(&id, 10, 100);
    let _steward = scene.steward("");
    scene.plugin.scanned().await;
    let listing = scene.terminal.run("volumes").await.stdout;
    assert!(listing.contains("has reached its ceiling of 50 GiB"), "{listing}");
}

#[tokio::test]
async fn quotas_cut_a_step_short_and_inodes_count_as_space_does() {
    let scene = Scene::new().await;
    let id = scene.full_claim("data", json!({ CEILING: "2Ti" }));
    scene.plugin.reports(&id, 10, 100);
    scene.plugin.edit(&id, |it| it["sample"]["used_inodes"] = json!(1000));
    let (own, other) = (
        "gp3.storageclass.storage.k8s.io/requests.storage",
        "io2.storageclass.storage.k8s.io/requests.storage",
    );
    let status = json!({ "hard": { own: "500Gi", other: "0" }, "used": { own: "470Gi", other: "0" } });
    scene.world.edit_in_shop("resourcequotas", "storage", json!({ "status": status }));
    let limits = json!([{ "type": "PersistentVolumeClaim", "max": { "storage": "140Gi" } }]);
    scene.world.edit_in_shop("limitranges", "sizes", json!({ "spec": { "limits": limits } }));
    let _steward = scene.steward("");
    scene.until_requested("data", "130Gi").await;
    let event = scene.event("data", "Growing").await;
    assert!(
        event.contains("100% of its inodes are used") && event.contains("the ResourceQuota storage"),
        "{event}"
    );

    scene.world.api.remove("resourcequotas", "storage");
    scene.set_size("data", 100);
    scene.until_requested("data", "140Gi").await;
}

#[tokio::test]
async fn a_dry_run_changes_nothing_and_finds_a_missing_right() {
    let scene = Scene::new().await;
    scene.full_claim("data", json!({ CEILING: "2Ti", "zonal.ebs.csi/grow-dry-run": "True" }));
    scene.world.region.inject(Fault::error("ModifyVolume", "UnauthorizedOperation"));
    let _steward = scene.steward("");
    assert!(scene.event("data", "GrowthFailed").await.contains("ec2:ModifyVolume"));
    scene.world.region.clear_faults();
    assert!(scene.event("data", "WouldGrow").await.contains("from 100 to 150 GiB"));
    let calls = scene.world.region.calls().count("ModifyVolume");
    scene.plugin.scanned().await;
    assert_eq!((scene.request("data").as_str(), scene.events("data").len()), ("100Gi", 2));
    assert_eq!(scene.world.region.calls().count("ModifyVolume"), calls);
}

#[tokio::test]
async fn no_step_is_bought_that_would_not_reach_the_workload() {
    let scene = Scene::new().await;
    let [small, partition, overstated] =
        ["small", "partition", "overstated"].map(|name| scene.full_claim(name, json!({ CEILING: "2Ti" })));
    scene.plugin.reports(&small, 10, 10);
    scene.plugin.edit(&small, |it| it["sample"]["device_bytes"] = json!(100_u64 << 30));
    scene.plugin.reports(&partition, 99, 99);
    scene.plugin.edit(&partition, |it| it["sample"]["device_bytes"] = json!((100_u64 << 30) - (1 << 20)));
    scene.edit_claim("overstated", json!({ "status": { "capacity": { "storage": "500Gi" } } }));
    scene.modified(&overstated, 0, ModificationState::Completed);
    let _steward = scene.steward("");
    assert!(scene.event("small", "GrowthLimited").await.contains("has not reached its filesystem"));
    assert!(scene.event("partition", "NotGrowing").await.contains("on a partition"));
    assert!(scene.event("overstated", "NotGrowing").await.contains("has it down as 500 GiB"));
    assert_eq!(["small", "partition", "overstated"].map(|name| scene.request(name)), ["100Gi"; 3]);
}

#[tokio::test]
async fn one_large_file_gives_no_forecast_but_a_volume_that_is_all_but_full_grows_at_once() {
    let scene = Scene::new().await;
    let id = scene.full_claim("data", json!({ CEILING: "200Gi" }));
    let steward = scene.steward("");
    for used_gib in [1, 60] {
        scene.plugin.reports(&id, used_gib, 100);
        scene.plugin.scanned().await;
    }
    scene.plugin.scanned().await;
    let series = steward.until(|it| has_series(it, &["volume_used_bytes"])).await;
    assert!(!has_series(&series, &["volume_full_in"]) && scene.events("data").is_empty(), "{series:#?}");

    scene.plugin.reports(&id, 99, 100);
    scene.until_requested("data", "150Gi").await;
}

#[tokio::test]
async fn the_commands_believe_no_record_from_another_namespace_than_the_stewards() {
    let scene = Scene::new().await;
    let id = scene.full_claim("data", json!({}));
    scene.store(&page_with_history(&id, 70, 2, &[]));
    let mut forged: Value = serde_json::from_str(&page_with_history(&id, 10, 0, &[])).unwrap();
    forged["volumes"][&id]["time"] = json!(u32::MAX);
    let key = "zonal.ebs.csi/usage";
    let metadata = json!({ "labels": { key: DRIVER }, "annotations": { key: forged.to_string() } });
    scene.world.edit_in_shop("leases", "zonal-ebs-csi-usage-1", json!({ "metadata": metadata }));
    assert_eq!(scene.terminal.json("volumes").await.1["volumes"][0]["usage"]["used_bytes"], 70_u64 << 30);
}
