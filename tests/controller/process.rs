//! The binary: its socket, its end, its log and what it says of itself.

use std::{fs, os::unix::net::UnixListener};

use pb::{controller_client::ControllerClient, identity_client::IdentityClient, node_client::NodeClient};

use crate::rig::*;

fn plugin_name(client: &Client) -> String {
    let info =
        client.call_on(IdentityClient::new, IdentityClient::get_plugin_info, pb::GetPluginInfoRequest {});
    info.unwrap().name
}

#[test]
fn the_three_spellings_of_a_socket_path_mean_the_same() {
    let cloud = Cloud::new();
    for scheme in ["unix:", "unix:/", "unix://"] {
        let socket = cloud.new_path("sock");
        let endpoint = format!("--endpoint={scheme}{}", socket.display());
        assert_eq!(plugin_name(&cloud.start_on(&mut cloud.command(&[&endpoint]), &socket)), "zonal.ebs.csi");
    }
}

#[test]
fn what_is_no_endpoint_is_refused() {
    let cloud = Cloud::new();
    for endpoint in ["--endpoint=unix:csi.sock", "--endpoint=http://127.0.0.1:1", "--endpoint=csi.sock"] {
        assert_has(&refusal_to_start(&mut cloud.command(&[endpoint])), &["unix:///"]);
    }
}

#[test]
fn the_endpoint_comes_from_the_environment_unless_the_flag_is_given() {
    let cloud = Cloud::new();
    let socket = cloud.path("nomad/csi.sock");
    let endpoint = format!("unix://{}", socket.display());
    let flagged = cloud.start(cloud.command(&[]).env("CSI_ENDPOINT", &endpoint));
    assert!(!socket.exists());
    let unflagged = cloud.start_on(cloud.command(&[]).env("CSI_ENDPOINT", &endpoint), &socket);
    assert_eq!(plugin_name(&flagged), plugin_name(&unflagged));
}

#[test]
fn a_stale_socket_is_replaced_and_a_live_one_is_not() {
    let cloud = Cloud::new();
    let socket = cloud.path("csi.sock");
    let endpoint = format!("--endpoint=unix://{}", socket.display());
    drop(UnixListener::bind(&socket).unwrap());
    // A child that another test is just starting may hold the listener for a moment.
    eventually("the socket is stale", || std::os::unix::net::UnixStream::connect(&socket).is_err());
    let _first = cloud.start_on(&mut cloud.command(&[&endpoint, "--driver-name=first"]), &socket);

    assert_has(&refusal_to_start(&mut cloud.command(&[&endpoint])), &["csi.sock", "another process"]);
    assert_eq!(plugin_name(&Client::connect(cloud.runtime.handle(), &socket)), "first");
}

#[test]
fn a_file_in_place_of_the_socket_is_left_alone() {
    let cloud = Cloud::new();
    let path = cloud.path("notes");
    fs::write(&path, "keep").unwrap();
    let endpoint = format!("--endpoint=unix://{}", path.display());
    assert_has(&refusal_to_start(&mut cloud.command(&[&endpoint])), &["not a socket"]);
    assert_eq!(fs::read_to_string(path).unwrap(), "keep");
}

#[test]
fn sigterm_finishes_the_calls_in_flight() {
    let cloud = Cloud::new();
    let (node, socket) = (cloud.node(A), cloud.path("csi.sock"));
    let (id, endpoint) = (cloud.old_volume_on(&node), format!("--endpoint=unix://{}", socket.display()));
    let mut driver = cloud.start_on(&mut cloud.command(&[&endpoint]), &socket);
    cloud.inject(Fault::stuck_detaching());
    let reply = during(
        || driver.unpublish(&id, &node),
        || {
            eventually("the detach is sent", || cloud.count("DetachVolume") > 0);
            driver.terminate();
            eventually("the socket is gone", || !socket.exists());
            cloud.clear_faults();
        },
    );
    reply.unwrap();
    assert!(cloud.holders(&id).is_empty());
    driver.assert_exits();
}

#[test]
fn each_call_logs_one_line_with_its_method_volume_outcome_and_duration() {
    let cloud = Cloud::new();
    let (driver, node) = (cloud.controller(), cloud.node(A));
    let id = driver.made(volume("ledger"));
    driver.publish(&id, &node).unwrap();
    driver.delete(&id).unwrap_err();
    driver.delete("vol-1\nforged line").unwrap();

    let log = driver.log();
    let lines: Vec<_> = log.lines().skip_while(|line| !line.contains("listening")).skip(1).collect();
    assert_eq!(lines.len(), 4, "{log}");
    assert_has(lines[0], &["CreateVolume", "ledger", "outcome=Ok", "duration_ms="]);
    assert_has(lines[1], &["ControllerPublishVolume", &id, "outcome=Ok", "duration_ms="]);
    assert_eq!(lines[1].matches(&id).count(), 1, "{log}");
    assert_has(lines[2], &["DeleteVolume", &id, "outcome=FailedPrecondition", "VolumeInUse", "duration_ms="]);
}

#[test]
fn no_secret_reaches_the_log_or_an_error_at_any_verbosity() {
    let cloud = Cloud::new();
    let mut command = cloud.command(&["--v=10", "--aws-sdk-debug-log"]);
    command.envs([
        ("AWS_SECRET_ACCESS_KEY", "hunter2"),
        ("AWS_SESSION_TOKEN", "hunter2"),
        ("RUST_LOG", "trace"),
    ]);
    let (driver, node) = (cloud.start(&mut command), cloud.node(A));
    let secrets = map(&[("password", "hunter2")]);
    let request = volume("v").edit(|it| it.secrets = secrets.clone());
    let id = driver.made(request.clone());
    let flags =
        pb::volume_capability::MountVolume { mount_flags: vec!["key=hunter2".into()], ..Default::default() };
    let capability = capability(pb::volume_capability::AccessType::Mount(flags), Mode::SingleNodeWriter);
    let publish = pb::ControllerPublishVolumeRequest { secrets, ..publication(&id, &node, capability) };
    driver.call(ControllerClient::controller_publish_volume, publish.clone()).unwrap();

    cloud.inject(Fault::error("*", "AuthFailure"));
    let errors = [
        driver.create(request.clone().with(&[("tpye", "gp3")])).unwrap_err(),
        driver.create(request).unwrap_err(),
        driver.call(ControllerClient::controller_publish_volume, publish).unwrap_err(),
    ];
    let said = format!("{errors:?} {}", driver.log());
    assert!(said.contains("AttachVolume") && !said.contains("hunter2"), "{said}");
}

#[test]
fn identity_answers_while_ec2_does_not() {
    use pb::plugin_capability::{Service, Type, service};
    let cloud = Cloud::new();
    cloud.inject(Fault::hang("*"));
    let driver = cloud.controller_with(&["--driver-name=ebs.csi.aws.com"]);
    assert_eq!(plugin_name(&driver), "ebs.csi.aws.com");
    let probe = driver.call_on(IdentityClient::new, IdentityClient::probe, pb::ProbeRequest {});
    assert_eq!(probe.unwrap().ready, Some(true));

    let request = pb::GetPluginCapabilitiesRequest {};
    let reply =
        driver.call_on(IdentityClient::new, IdentityClient::get_plugin_capabilities, request).unwrap();
    for wanted in [
        service::Type::ControllerService,
        service::Type::VolumeAccessibilityConstraints,
        service::Type::GroupControllerService,
    ] {
        let wanted = Some(Type::Service(Service { r#type: wanted.into() }));
        assert!(reply.capabilities.iter().any(|capability| capability.r#type == wanted), "{wanted:?}");
    }
}

#[test]
fn the_controller_advertises_what_it_serves() {
    use pb::controller_service_capability::Type;
    let cloud = Cloud::new();
    let request = pb::ControllerGetCapabilitiesRequest {};
    let reply = cloud.controller().call(ControllerClient::controller_get_capabilities, request).unwrap();
    let names =
        reply.capabilities.iter().filter_map(|it| it.r#type).map(|Type::Rpc(rpc)| rpc.r#type().as_str_name());
    assert_eq!(
        sorted(names).join(" "),
        "CLONE_VOLUME CREATE_DELETE_SNAPSHOT CREATE_DELETE_VOLUME EXPAND_VOLUME GET_SNAPSHOT GET_VOLUME \
         LIST_SNAPSHOTS LIST_VOLUMES LIST_VOLUMES_PUBLISHED_NODES MODIFY_VOLUME PUBLISH_UNPUBLISH_VOLUME \
         SINGLE_NODE_MULTI_WRITER VOLUME_CONDITION"
    );
}

#[test]
fn the_default_mode_serves_the_node_too_and_controller_mode_does_not() {
    let cloud = Cloud::new();
    let node = cloud.node(B);
    let mut command = cloud.binary();
    command.envs(cloud.runtime.block_on(cloud.server.env_for(&node)).unwrap());
    let all = cloud.start(command.arg("--device-root").arg(cloud.path("")));
    let info = |client: &Client| {
        client.call_on(NodeClient::new, NodeClient::node_get_info, pb::NodeGetInfoRequest {})
    };
    assert_eq!(info(&all).unwrap().node_id, node);
    all.create(volume("v")).unwrap();
    assert_fails(info(&cloud.controller()), Code::Unimplemented, &[]);
}

#[test]
fn the_annotation_modifier_is_refused_by_name() {
    let cloud = Cloud::new();
    let ask = async |grpc: &mut tonic::client::Grpc<tonic::transport::Channel>, request| {
        grpc.ready().await.unwrap();
        let path = "/modify.v1.Modify/GetCSIDriverModificationCapability".parse().unwrap();
        grpc.unary::<(), (), _>(request, path, tonic_prost::ProstCodec::default()).await
    };
    let reply = cloud.controller().call_on(tonic::client::Grpc::new, ask, ());
    assert_fails(reply, Code::Unimplemented, &["annotation modifier", "VolumeAttributesClass"]);
}
