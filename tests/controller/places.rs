//! Local Zones, Outposts, and the topology keys that are reported.

use std::collections::BTreeMap;

use pb::node_client::NodeClient;
use zonal_csi::sandbox::Zone;

use crate::rig::*;

const OUTPOST: &str = "arn:aws:outposts:us-east-1:123456789012:outpost/op-0123456789abcdef0";

/// The driver in `all` mode on an instance, and the segments that it reports for the node.
fn driver_on(cloud: &Cloud, node: &str, flags: &[&str]) -> (Driver, BTreeMap<String, String>) {
    let mut command = cloud.binary();
    command.envs(cloud.runtime.block_on(cloud.server.env_for(node)).unwrap());
    let driver = cloud.start(
        command.args(["all", "--max-read-lag=150ms"]).args(flags).arg("--device-root").arg(cloud.path("")),
    );
    let info = driver.call_on(NodeClient::new, NodeClient::node_get_info, pb::NodeGetInfoRequest {}).unwrap();
    (driver, info.accessible_topology.unwrap().segments)
}

fn on(name: &str, segments: &BTreeMap<String, String>) -> pb::CreateVolumeRequest {
    let segments: Vec<_> = segments.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();
    volume(name).segments(&[&segments])
}

#[test]
fn by_default_a_volume_carries_the_standard_key_and_a_node_the_legacy_one_too() {
    let cloud = Cloud::new();
    let (driver, node) = driver_on(&cloud, &cloud.node(B), &[]);
    assert_eq!(node, map(&[(ZONE_KEY, B), (LEGACY_ZONE_KEY, B), ("kubernetes.io/os", "linux")]));
    let reply = driver.create(on("v", &node)).unwrap();
    assert_eq!(reply.accessible_topology, [pb::Topology { segments: map(&[(ZONE_KEY, B)]) }]);
}

#[test]
fn with_topology_keys_a_node_and_its_volume_report_the_same_segments() {
    let cloud = Cloud::new();
    let instance = cloud.node(C);
    for keys in [&[LEGACY_ZONE_KEY][..], &["kubernetes.io/os", LEGACY_ZONE_KEY, ZONE_KEY]] {
        let (driver, segments) =
            driver_on(&cloud, &instance, &[&format!("--topology-keys={}", keys.join(", "))]);
        assert_eq!(sorted(segments.keys()), keys);
        assert_eq!(
            driver.create(on(keys[0], &segments)).unwrap().accessible_topology,
            [pb::Topology { segments }]
        );
    }
    assert_has(&refusal_to_start(&mut cloud.command(&["--topology-keys=zone"])), &[ZONE_KEY]);
}

#[test]
fn a_local_zone_works_by_name_or_id_for_the_types_that_it_offers() {
    const LOCAL: &str = "us-east-1-bos-1a";
    let cloud = Cloud::with(|model| {
        model.zones.push(Zone { name: LOCAL.into(), id: "use1-bos1-az1".into(), local: true })
    });
    let node = cloud.node(LOCAL);
    let (driver, segments) = driver_on(&cloud, &node, &[]);
    let by_id = volume("by id").segments(&[&[(ZONE_ID_KEY, "use1-bos1-az1")]]);
    for request in [on("by name", &segments), by_id, volume("own zone").zones(&[])] {
        let reply = driver.create(request).unwrap();
        assert_eq!(zones_of(&reply), [LOCAL]);
        driver.publish(&reply.volume_id, &node).unwrap();
    }
    let io2 = volume("io2").with(&[("type", "io2"), ("iops", "100")]);
    assert_fails(driver.create(io2.clone().zones(&[LOCAL])), Code::ResourceExhausted, &[LOCAL, "io2"]);
    assert_eq!(zones_of(&driver.create(io2.zones(&[LOCAL, B])).unwrap()), [B]);
}

#[test]
fn an_outposts_volume_is_made_there_says_so_and_attaches_only_there() {
    let cloud = Cloud::new();
    let rack =
        cloud.add_instance(NewInstance { outpost_arn: Some(OUTPOST.into()), ..NewInstance::in_zone(A) });
    let (driver, segments) = driver_on(&cloud, &rack, &[]);
    let reply = driver.create(on("v", &segments)).unwrap();
    let (id, reported) = (&reply.volume_id, &reply.accessible_topology[0].segments);
    assert_eq!(cloud.only_volume().outpost_arn.as_deref(), Some(OUTPOST));
    assert_eq!(reported["topology.ebs.csi.aws.com/outpost-id"], "op-0123456789abcdef0");
    assert!(reported.len() == 5 && reported.iter().all(|(key, value)| segments[key] == *value));

    assert_fails(driver.create(volume("v")), Code::AlreadyExists, &[OUTPOST]);
    assert_fails(driver.publish(id, &cloud.node(A)), Code::FailedPrecondition, &[OUTPOST]);
    assert_fails(driver.publish(&cloud.old_volume(A), &rack), Code::FailedPrecondition, &[OUTPOST]);
    driver.publish(id, &rack).unwrap();
    let snapshot = driver.snapshot("s", id, &[("outpostArn", OUTPOST)]).unwrap().snapshot_id;
    assert_eq!(cloud.snapshot(&snapshot).unwrap().outpost_arn.as_deref(), Some(OUTPOST));
}
