//! Access modes and Multi-Attach.

use pb::controller_client::ControllerClient;

use crate::rig::*;

const IO2: Pairs = &[("type", "io2"), ("iops", "100")];
const MULTI_NODE: [Mode; 3] =
    [Mode::MultiNodeMultiWriter, Mode::MultiNodeSingleWriter, Mode::MultiNodeReaderOnly];

fn shared() -> pb::VolumeCapability {
    block(Mode::MultiNodeMultiWriter)
}

fn is_confirmed(driver: &Client, id: &str, capability: pb::VolumeCapability) -> Reply<bool> {
    let request = pb::ValidateVolumeCapabilitiesRequest {
        volume_id: id.into(),
        volume_capabilities: vec![capability],
        ..Default::default()
    };
    driver
        .call(ControllerClient::validate_volume_capabilities, request)
        .map(|reply| reply.confirmed.is_some())
}

#[test]
fn an_io2_block_volume_is_held_by_several_nodes_which_let_go_one_by_one() {
    let cloud = Cloud::new();
    let (driver, nodes) = (cloud.controller(), sorted([A; 3].map(|zone| cloud.node(zone))));
    let id = driver.made(volume("v").with(IO2).used_as(shared()));
    assert!(is_confirmed(&driver, &id, shared()).unwrap());
    in_parallel(&nodes, |node| {
        assert_eq!(driver.publish_as(&id, node, shared()).unwrap(), cloud.device(&id, node))
    });
    assert_eq!(sorted(driver.get_volume(&id).unwrap().status.unwrap().published_node_ids), nodes);

    driver.unpublish(&id, &nodes[0]).unwrap();
    assert_eq!(cloud.holders(&id), nodes[1..]);
    driver.unpublish(&id, "").unwrap();
    assert!(cloud.holders(&id).is_empty());
}

#[test]
fn a_single_node_mode_keeps_a_second_node_off_a_multi_attach_volume_even_on_a_stale_read() {
    let cloud = Cloud::new();
    let (driver, first, second) = (cloud.controller(), cloud.node(A), cloud.node(A));
    let new = NewVolume { volume_type: "io2".into(), size_gib: 4, iops: Some(100), ..NewVolume::in_zone(A) };
    let id = cloud.add_volume(NewVolume { multi_attach: true, ..new }).unwrap();
    driver.publish(&id, &first).unwrap();
    assert_fails(driver.publish(&id, &second), Code::FailedPrecondition, &[&first]);
    cloud.inject(Fault::stale("DescribeVolumes", LONG_AGO).times(1));
    assert_fails(driver.publish(&id, &second), Code::FailedPrecondition, &[&first]);
    assert_eq!(cloud.holders(&id), [first]);
}

#[test]
fn every_single_node_mode_works_and_so_does_nomads_readonly_flag() {
    let cloud = Cloud::new();
    let (driver, node) = (cloud.controller(), cloud.node(A));
    for mode in [
        Mode::SingleNodeWriter,
        Mode::SingleNodeReaderOnly,
        Mode::SingleNodeSingleWriter,
        Mode::SingleNodeMultiWriter,
    ] {
        let id = driver.made(
            volume(mode.as_str_name()).edit(|it| it.volume_capabilities = vec![block(mode), mount(mode)]),
        );
        assert!(is_confirmed(&driver, &id, mount(mode)).unwrap());
        let request =
            pb::ControllerPublishVolumeRequest { readonly: true, ..publication(&id, &node, mount(mode)) };
        driver.call(ControllerClient::controller_publish_volume, request).unwrap();
        cloud.device(&id, &node);
        assert!(!cloud.volume(&id).unwrap().settings.multi_attach);
    }
}

#[test]
fn a_filesystem_on_several_nodes_is_refused_with_the_reason() {
    let cloud = Cloud::new();
    let (driver, node) = (cloud.controller(), cloud.node(A));
    let id = driver.made(volume("shared").with(IO2).used_as(shared()));
    for capability in MULTI_NODE.map(mount) {
        let replies = [
            driver.create(volume("v").with(IO2).used_as(capability.clone())).map(drop),
            driver.publish_as(&id, &node, capability.clone()).map(drop),
            is_confirmed(&driver, &id, capability).map(drop),
        ];
        for reply in replies {
            assert_fails(reply, Code::InvalidArgument, &["filesystem", "several nodes"]);
        }
    }
    assert!(cloud.only_volume().attachments.is_empty());
}

#[test]
fn a_volume_without_multi_attach_is_not_shared() {
    let cloud = Cloud::new();
    let (driver, id, node) = (cloud.controller(), cloud.old_volume(A), cloud.node(A));
    assert_fails(driver.create(volume("v").used_as(shared())), Code::InvalidArgument, &["io2"]);
    assert_fails(driver.publish_as(&id, &node, shared()), Code::InvalidArgument, &["Multi-Attach"]);
    // Nomad takes a reply that confirms nothing for a pass.
    assert_fails(is_confirmed(&driver, &id, shared()), Code::InvalidArgument, &["Multi-Attach"]);
    assert_fails(is_confirmed(&driver, NO_VOLUME, shared()), Code::NotFound, &[NO_VOLUME]);
    assert!(cloud.only_volume().attachments.is_empty());
}
