//! `doctor` finds what would keep the driver from working, and changes nothing.

use serde_json::json;
use zonal_csi::sandbox::{Fault, Policy};

use crate::{
    terminal::Terminal,
    world::{A, DRIVER, World, csi_volume},
};

/// On an instance that holds a volume, which has a snapshot.
async fn on_an_instance(world: &World) -> Terminal {
    let instance = world.node("n1", A);
    let volume = world.region.add_volume(csi_volume().attached_to(&instance, "/dev/xvdaa")).unwrap();
    world.region.add_snapshot(&volume, &[("ebs.csi.aws.com/cluster", "true")]).unwrap();
    let mut terminal = Terminal::new(world).await;
    terminal.variables.extend(terminal.server.env_for(&instance).await.unwrap());
    terminal
}

/// The exit code, and a line for each finding that is not `ok`.
async fn complaints(terminal: &Terminal, line: &str) -> (i32, Vec<String>) {
    let (code, report) = terminal.json(line).await;
    let findings =
        report["findings"].as_array().unwrap().iter().filter(|finding| finding["severity"] != "ok");
    (
        code,
        findings
            .map(|it| format!("{} {}: {}", it["severity"], it["code"], it["summary"]).replace('"', ""))
            .collect(),
    )
}

#[tokio::test]
async fn the_managed_policy_passes_every_dry_run_and_no_write_is_carried_out() {
    let world = World::new();
    world.region.configure(|model| model.policy = Some(Policy::managed_v2().unwrap()));
    let terminal = on_an_instance(&world).await;
    assert_eq!(complaints(&terminal, "doctor controller").await, (0, vec![]));
    let writes: Vec<_> =
        world.region.call_log().into_iter().filter(|it| !it.action.starts_with("Describe")).collect();
    assert!(writes.iter().any(|call| call.action == "DeleteVolume"));
    assert!(writes.iter().all(|call| call.outcome == "DryRunOperation" && !call.executed), "{writes:?}");
}

#[tokio::test]
async fn a_denied_call_is_a_problem_unless_only_a_feature_needs_it() {
    let world = World::new();
    let terminal = on_an_instance(&world).await;
    world.region.inject(Fault::error("CopyVolumes", "UnauthorizedOperation"));
    let clones = "warning permissions: Denied, and needed for clones: ec2:CopyVolumes.".to_owned();
    assert_eq!(complaints(&terminal, "doctor controller").await, (0, vec![clones.clone()]));

    world.region.inject(Fault::error("DetachVolume", "UnauthorizedOperation"));
    let detach = "problem permissions: Denied: ec2:DetachVolume.".to_owned();
    assert_eq!(complaints(&terminal, "doctor controller").await, (3, vec![detach, clones]));
}

#[tokio::test]
async fn a_policy_scoped_to_a_cluster_is_tried_with_that_clusters_tags() {
    let world = World::new();
    world.region.configure(|model| model.policy = Some(Policy::cluster_scoped("prod").unwrap()));
    let terminal = Terminal::new(&world).await;
    assert_eq!(terminal.run("doctor controller").await.code, 3);
    assert_eq!(terminal.run("doctor controller --cluster-id=prod").await.code, 0);
}

#[tokio::test]
async fn what_could_not_be_tried_is_not_called_allowed() {
    let world = World::new();
    let (code, complaints) = complaints(&Terminal::new(&world).await, "doctor controller").await;
    assert_eq!(code, 0);
    assert!(complaints[0].starts_with("warning metadata: Cannot read instance metadata"), "{complaints:?}");
    assert!(
        complaints.iter().any(|it| it.contains("there is no volume to try on: DeleteVolume")),
        "{complaints:?}"
    );
}

#[tokio::test]
async fn metadata_that_is_turned_off_is_a_warning_that_names_the_variable() {
    let world = World::new();
    let mut terminal = Terminal::new(&world).await;
    terminal.variables.insert("AWS_EC2_METADATA_DISABLED".into(), "true".into());
    let expected = "warning metadata: Cannot read instance metadata: AWS_EC2_METADATA_DISABLED turns it off.";
    assert_eq!(complaints(&terminal, "doctor controller").await.1[0], expected);
}

#[tokio::test]
async fn no_write_is_sent_until_a_dry_run_has_been_seen_to_work() {
    let world = World::new();
    let terminal = on_an_instance(&world).await;
    world.region.inject(Fault::error("DescribeVolumes", "UnknownParameter"));
    let (_, complaints) = complaints(&terminal, "doctor controller").await;
    assert!(complaints.iter().any(|it| it.contains("No write was tried")), "{complaints:?}");
    assert_eq!(world.region.calls().count("*"), world.region.calls().count("Describe*"));
}

#[tokio::test]
async fn bad_or_absent_credentials_and_a_missing_region_are_problems_for_a_controller_only() {
    let world = World::new();
    let mut terminal = Terminal::new(&world).await;
    world.region.inject(Fault::error("*", "AuthFailure"));
    for (unset, words) in [
        ("", "AuthFailure"),
        ("AWS_ACCESS_KEY_ID", "cannot get AWS credentials"),
        ("AWS_REGION", "set AWS_REGION"),
    ] {
        terminal.variables.remove(unset);
        let (code, complaints) = complaints(&terminal, "doctor controller").await;
        assert_eq!(code, 3);
        assert!(
            complaints[1].starts_with("problem credentials") && complaints[1].contains(words),
            "{complaints:?}"
        );
    }
    let (_, report) = terminal.json("doctor node").await;
    let findings = report["findings"].as_array().unwrap();
    assert!(findings.iter().all(|finding| finding["code"] == "metadata" || finding["code"] == "tools"));
    assert!(report.to_string().contains("mke2fs"));
}

#[tokio::test]
async fn a_machine_outside_the_configured_region_is_a_problem() {
    let world = World::new();
    let terminal = on_an_instance(&world).await;
    world.region.configure(|model| model.zones.retain(|zone| zone.name != A));
    let (code, complaints) = complaints(&terminal, "doctor controller").await;
    assert_eq!(code, 3);
    assert!(complaints[0].starts_with("problem zones: This machine is in us-east-1a"), "{complaints:?}");
}

#[tokio::test]
async fn a_class_with_a_key_of_its_own_and_a_default_that_displaces_another_are_pointed_out() {
    let world = World::new();
    let mut terminal = on_an_instance(&world).await;
    let cluster = Terminal::with_kubernetes(&world).await;
    terminal.variables.insert("KUBECONFIG".into(), cluster.variables["KUBECONFIG"].clone());
    let class = |name, provisioner, year: u32, parameters| {
        let metadata = json!({
            "creationTimestamp": format!("{year}-01-01T00:00:00Z"),
            "annotations": {"storageclass.kubernetes.io/is-default-class": "true"},
        });
        world.edit(
            "storageclasses",
            name,
            json!({"metadata": metadata, "provisioner": provisioner, "parameters": parameters}),
        );
    };
    class("zonal-gp3", DRIVER, 2026, json!({}));
    class("kept", "other", 2027, json!({"kmsKeyId": "alias/other"}));
    assert_eq!(complaints(&terminal, "doctor controller").await, (0, vec![]));

    class("zonal-gp3", DRIVER, 2028, json!({"kmsKeyId": "alias/databases"}));
    let (code, said) = complaints(&terminal, "doctor controller").await;
    assert!(
        code == 0 && said[0].contains("alias/databases") && said[1].contains("in place of kept"),
        "{said:?}"
    );
}
