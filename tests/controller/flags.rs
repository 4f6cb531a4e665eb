//! The incumbent's job lines and environment, and what is refused by name.

use std::sync::Arc;

use axum::{Router, http::HeaderMap};
use parking_lot::Mutex;

use crate::rig::*;

#[test]
fn the_incumbents_job_lines_run_unchanged() {
    let cloud = Cloud::new();
    let lines = [
        "--logtostderr --v=5 --extra-tags=NomadCluster=ops",
        "--batching=true --logging-format=text --user-agent-extra=helm -v 2 --extra-tags NomadCluster=ops \
         --k8s-tag-cluster-id= --http-endpoint= --modify-volume-request-handler-timeout=2s --metadata-sources=imds,kubernetes",
        "--batching --logtostderr=false --vmodule=cloud=4 --log-flush-frequency=5s --log-text-split-stream \
         --log-json-split-stream=false --log-text-info-buffer-size=0 --log-json-info-buffer-size=1Ki -v=4 \
         --aws-sdk-debug-log=True --extra-volume-tags=Unused=1 --warn-on-invalid-tag=true --deprecated-metrics=false \
         --enable-node-local-volumes=false --enable-otel-tracing=false --kubeconfig=/nonexistent --extra-tags=NomadCluster=ops",
        " --batching true --kubeconfig=  --metrics-cert-file= --metrics-key-file= --default-zone  --cluster-id  \
         --enable-node-local-volumes False --extra-tags=NomadCluster=ops ",
    ];
    for (number, line) in lines.into_iter().enumerate() {
        let (name, driver) =
            (format!("v{number}"), cloud.start(cloud.binary().arg("controller").args(line.split(' '))));
        let expected =
            map(&[(NAME_TAG, &name), ("NomadCluster", "ops"), ("ebs.csi.aws.com/cluster", "true")]);
        assert_eq!(cloud.volume(&driver.made(volume(&name))).unwrap().tags, expected);
    }
}

#[test]
fn a_flag_that_is_wrong_or_not_supported_is_refused_by_name() {
    let cloud = Cloud::new();
    let endpoint = format!("--endpoint=unix://{}", cloud.path("csi.sock").display());
    for (flag, named) in [
        ("--volume-attach-limit=5", "--volume-attach-limit"),
        ("--alsologtostderr", "--alsologtostderr"),
        ("--enable-node-local-volumes", "node-local"),
        ("--metadata-sources=metadata-labeler", "labeler"),
        ("--batching=ture", "ture"),
        ("--max-read-lag=10", "10s"),
        ("--describe-rate=0", "--describe-rate"),
        ("--logging-format=yaml", "json"),
        ("--metrics-cert-file=tls.crt", "--metrics-key-file"),
        ("--driver-name=not/a/name", "--driver-name"),
    ] {
        assert_has(&refusal_to_start(&mut cloud.command(&[&endpoint, flag])), &[named]);
    }
    assert_has(
        &refusal_to_start(cloud.binary().args(["metadataLabeler", "--v=2"])),
        &["labeler", "not supported"],
    );
}

#[test]
fn hyperpod_nodes_and_node_local_volumes_are_refused_by_name() {
    let cloud = Cloud::new();
    let (driver, id, node) = (cloud.controller(), cloud.old_volume(A), cloud.node(A));
    let (hyperpod, local) = (format!("hyperpod-abc-{node}"), "local-ebs://dev/xvdf");
    assert_fails(driver.publish(&id, &hyperpod), Code::InvalidArgument, &["HyperPod"]);
    assert_fails(driver.unpublish(&id, &hyperpod), Code::InvalidArgument, &["HyperPod"]);
    assert_fails(driver.publish(local, &node), Code::InvalidArgument, &["node-local"]);
    assert_fails(driver.expand(local, 2), Code::InvalidArgument, &["node-local"]);
    assert_eq!(cloud.count("*"), 0);
}

#[test]
fn the_version_is_json() {
    let output = Cloud::new().binary().args(["controller", "--version"]).output().unwrap();
    let version: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(version["driverVersion"], env!("CARGO_PKG_VERSION"));
}

#[test]
fn the_region_comes_from_metadata_if_not_from_the_environment() {
    let cloud = Cloud::new();
    let driver = cloud.start(cloud.command_on(&cloud.node(B), &[]).env_remove("AWS_REGION"));
    assert_eq!(driver.made(volume("v")), cloud.only_volume().id);

    let mut nowhere = cloud.command(&[]);
    nowhere.env_remove("AWS_REGION").arg(format!("--endpoint=unix://{}", cloud.path("csi.sock").display()));
    assert_has(&refusal_to_start(&mut nowhere), &["AWS_REGION"]);
}

#[test]
fn metadata_can_be_turned_off_by_variable_or_by_flag() {
    let cloud = Cloud::new();
    let node = cloud.node(B);
    for command in [
        cloud.command_on(&node, &[]).env("AWS_EC2_METADATA_DISABLED", "true"),
        &mut cloud.command_on(&node, &["--metadata-sources=kubernetes"]),
    ] {
        assert_fails(
            cloud.start(command).create(volume("v").zones(&[])),
            Code::InvalidArgument,
            &["--default-zone"],
        );
    }
}

#[test]
fn calls_go_to_the_incumbents_endpoint_variable_with_the_extra_user_agent() {
    let cloud = Cloud::new();
    let seen = Arc::new(Mutex::new(String::new()));
    let record = seen.clone();
    let url = cloud.serve(Router::new().fallback(async move |headers: HeaderMap| {
        *record.lock() = headers["user-agent"].to_str().unwrap().to_owned();
        http::StatusCode::BAD_GATEWAY
    }));
    let driver = cloud.start(cloud.command(&["--user-agent-extra=helm"]).env("AWS_EC2_ENDPOINT", url));
    assert_fails(driver.list_volumes(0, ""), Code::Unavailable, &["502"]);
    assert_has(&seen.lock(), &["zonal-csi", "helm"]);
    assert_eq!(cloud.count("*"), 0);
}
