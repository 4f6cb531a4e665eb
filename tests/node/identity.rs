//! NodeGetInfo: who the node is, where, and how many volumes it takes.

use std::fs;

use tonic::Code;

use crate::rig::{
    Machine, Plugin, assert_fails,
    imds::Imds,
    kubernetes::{Kubernetes, NODE_NAME},
};

fn limit(plugin: &Plugin) -> i64 {
    plugin.info().unwrap().max_volumes_per_node
}

fn topology(plugin: &Plugin) -> Vec<String> {
    let segments = plugin.info().unwrap().accessible_topology.unwrap().segments;
    segments.iter().map(|(key, value)| format!("{key}={value}")).collect()
}

#[test]
fn the_node_reports_its_id_and_the_incumbents_topology_keys() {
    let machine = Machine::new();
    let imds = Imds::start(&machine, "m5.large");
    let plugin = machine.plugin_with(&[], &[imds.variable(), ("HTTP_PROXY", "http://127.0.0.1:1")]);
    assert_eq!(plugin.info().unwrap().node_id, "i-0fromimds");
    assert_eq!(
        topology(&plugin),
        [
            "kubernetes.io/os=linux",
            "topology.ebs.csi.aws.com/zone=us-east-1c",
            "topology.kubernetes.io/zone=us-east-1c"
        ]
    );
}

#[test]
fn topology_keys_choose_the_keys_and_an_outpost_adds_its_own() {
    let machine = Machine::new();
    let imds = Imds::start(&machine, "m5.large");
    let plugin = machine.plugin_with(&["--topology-keys=topology.ebs.csi.aws.com/zone"], &[imds.variable()]);
    assert_eq!(topology(&plugin), ["topology.ebs.csi.aws.com/zone=us-east-1c"]);

    imds.instance.lock().outpost = Some("arn:aws:outposts:us-east-1:111122223333:outpost/op-0abc");
    let expected = [
        "account-id=111122223333",
        "outpost-id=op-0abc",
        "partition=aws",
        "region=us-east-1",
        "zone=us-east-1c",
    ];
    assert_eq!(topology(&plugin), expected.map(|segment| format!("topology.ebs.csi.aws.com/{segment}")));
}

#[test]
fn the_limit_follows_network_interfaces_and_survives_a_reboot_with_volumes_attached() {
    let machine = Machine::new();
    let imds = Imds::start(&machine, "m5.large");
    imds.instance.lock().network_interfaces = 2;
    imds.instance.lock().volumes = vec!["xvdb".into()];
    let plugin = machine.plugin_with(&[], &[imds.variable()]);
    assert_eq!(limit(&plugin), 24);
    imds.instance.lock().network_interfaces = 3;
    assert_eq!(limit(&plugin), 23);
    imds.instance.lock().network_interfaces = 2;
    assert_eq!(limit(&plugin), 24);

    drop(plugin);
    imds.instance.lock().volumes.extend(('a'..='j').map(|letter| format!("/dev/xvda{letter}")));
    assert_eq!(limit(&machine.plugin_with(&[], &[imds.variable()])), 24);
}

#[test]
fn flags_come_before_metadata() {
    let machine = Machine::new();
    let imds = Imds::start(&machine, "m5.large");
    imds.instance.lock().network_interfaces = 3;
    for (flag, expected) in [
        ("--volume-attach-limit=7", 7),
        ("--volume-attach-limit=0", 0),
        ("--volume-attach-limit=-1", 24),
        ("--reserved-volume-attachments=5", 20),
        ("--reserved-volume-attachments=500", 1),
        ("--instance-type=M7i.48xlarge", 127),
    ] {
        let info = machine.plugin_with(&[flag, "--node-id=i-0flag"], &[imds.variable()]).info().unwrap();
        assert_eq!((info.node_id.as_str(), info.max_volumes_per_node), ("i-0flag", expected), "{flag}");
    }
}

#[test]
fn an_unknown_type_gets_a_safe_limit_and_a_warning() {
    let machine = Machine::new();
    let imds = Imds::start(&machine, "z99.huge");
    let plugin = machine.plugin_with(&[], &[imds.variable()]);
    assert_eq!(limit(&plugin), 22);
    assert!(plugin.log().lines().any(|line| line.contains("WARN") && line.contains("z99.huge")));
}

#[test]
fn a_silent_metadata_service_falls_back_to_the_node_object_until_it_recovers() {
    let machine = Machine::new();
    let (imds, kubernetes) = (Imds::start(&machine, "m5d.large"), Kubernetes::start(&machine));
    imds.instance.lock().is_silent = true;
    for address in ["0000:00:05.0", "0000:00:06.0", "module"] {
        fs::create_dir_all(machine.path("root/sys/bus/pci/drivers/ena").join(address)).unwrap();
    }
    let plugin = machine.plugin_with(&[&kubernetes.flag], &[imds.variable(), NODE_NAME]);
    let info = plugin.info().unwrap();
    assert_eq!((info.node_id.as_str(), info.max_volumes_per_node), ("i-0fromnode", 24));
    assert!(plugin.log().contains("hop limit") && plugin.log().contains("source=\"kubernetes\""));

    imds.instance.lock().is_silent = false;
    imds.instance.lock().network_interfaces = 4;
    assert_eq!(limit(&plugin), 22);
    imds.instance.lock().is_silent = true;
    assert_eq!(limit(&plugin), 22);
}

#[test]
fn a_metadata_service_that_keeps_failing_is_reported_once_and_then_left_alone_for_a_while() {
    let machine = Machine::new();
    let (imds, kubernetes) = (Imds::start(&machine, "m5d.large"), Kubernetes::start(&machine));
    imds.instance.lock().refuses_tokens = true;
    let plugin = machine.plugin_with(&[&kubernetes.flag], &[imds.variable(), NODE_NAME]);
    let (before, log) = (limit(&plugin), plugin.log());
    assert_eq!([(); 3].map(|()| limit(&plugin)), [before; 3]);
    imds.instance.lock().refuses_tokens = false;
    imds.instance.lock().network_interfaces = 4;
    assert_eq!(limit(&plugin), before);
    assert!(log.contains("403") && !plugin.log()[log.len()..].contains("NodeGetInfo"), "{}", plugin.log());
}

#[test]
fn without_a_token_version_1_is_used_unless_the_environment_forbids_it() {
    let machine = Machine::new();
    let imds = Imds::start(&machine, "m5.large");
    imds.instance.lock().has_version_1 = true;
    imds.instance.lock().refuses_tokens = true;
    let strict = machine.plugin_with(&[], &[imds.variable(), ("AWS_EC2_METADATA_V1_DISABLED", "true")]);
    assert_fails(strict.info(), Code::Unavailable, &["403", "AWS_EC2_METADATA_V1_DISABLED"]);
    drop(strict);

    let plugin = machine.plugin_with(&[], &[imds.variable()]);
    assert_eq!((plugin.info().unwrap().node_id.as_str(), limit(&plugin)), ("i-0fromimds", 26));
    imds.instance.lock().is_silent = true;
    imds.instance.lock().network_interfaces = 2;
    assert_eq!(limit(&plugin), 25);

    // An instance that comes to require tokens needs no restart of the plugin.
    let mut instance = imds.instance.lock();
    (instance.is_silent, instance.refuses_tokens, instance.has_version_1) = (false, false, false);
    instance.network_interfaces = 3;
    drop(instance);
    assert_eq!(limit(&plugin), 24);
}

#[test]
fn the_environment_and_the_order_of_sources_decide_who_is_asked() {
    let machine = Machine::new();
    let (imds, kubernetes) = (Imds::start(&machine, "m5.large"), Kubernetes::start(&machine));
    for (sources, disabled, expected) in [
        ("imds,kubernetes", "false", "i-0fromimds"),
        ("kubernetes,imds", "false", "i-0fromnode"),
        ("imds,kubernetes", "TRUE", "i-0fromnode"),
    ] {
        let environment = [imds.variable(), NODE_NAME, ("AWS_EC2_METADATA_DISABLED", disabled)];
        let plugin = machine.plugin_with(&[&kubernetes.flag, "--metadata-sources", sources], &environment);
        assert_eq!(plugin.info().unwrap().node_id, expected);
    }
}

#[test]
fn with_no_source_the_plugin_says_what_to_do_and_still_mounts() {
    let machine = Machine::new();
    let plugin = machine.plugin_with(&[], &[]);
    assert_fails(plugin.info(), Code::Unavailable, &["instance metadata", "--node-id", "CSI_NODE_NAME"]);
    plugin.set_up(&machine.volume("ext4"));
}

#[test]
fn what_is_not_supported_is_refused_by_name() {
    let machine = Machine::new();
    for (arguments, words) in [
        ("node --windows-host-process", "Windows is not supported"),
        ("node --node-id=hyperpod-abc-i-0abc", "HyperPod"),
        ("node --metadata-sources=imds,metadata-labeler", "metadata labeler"),
        ("metadataLabeler --v=2", "metadata labeler"),
        ("node --volume-attach-limit=5 --reserved-volume-attachments=2", "not both"),
    ] {
        let mut command = machine.command(env!("CARGO_BIN_EXE_zonal-csi").as_ref());
        command.env("CSI_ENDPOINT", format!("unix://{}", machine.path("csi.sock").display()));
        let output = command.args(arguments.split(' ')).output().unwrap();
        assert!(
            !output.status.success() && String::from_utf8_lossy(&output.stderr).contains(words),
            "{output:?}"
        );
    }
    let kubernetes = Kubernetes::start(&machine);
    kubernetes
        .change(|cluster| cluster.provider_id = "aws:///use1-az1/sagemaker/cluster/hyperpod-abc-i-0abc");
    assert_fails(
        machine.plugin_with(&[&kubernetes.flag], &[NODE_NAME]).info(),
        Code::Unavailable,
        &["HyperPod"],
    );
}
