//! Taking over what aws-ebs-csi-driver left.

use pb::controller_client::ControllerClient;
use sha2::{Digest, Sha256};

use crate::rig::*;

const FLAGS: &[&str] = &["--driver-name=ebs.csi.aws.com", "--k8s-tag-cluster-id=prod"];
const OWNED: [(&str, &str); 3] = [
    ("ebs.csi.aws.com/cluster", "true"),
    ("ebs.csi.aws.com/cluster-name", "prod"),
    ("kubernetes.io/cluster/prod", "owned"),
];

fn left_volume(name: &str) -> NewVolume {
    NewVolume { tags: map(&OWNED), ..NewVolume::in_zone(A) }
        .tag(NAME_TAG, name)
        .tag("KubernetesCluster", "prod")
}

#[test]
fn its_volume_and_live_attachment_keep_working_to_the_end() {
    let cloud = Cloud::new();
    let (node, next) = (cloud.node(A), cloud.node(A));
    let left = NewVolume { volume_type: "io2".into(), size_gib: 10, iops: Some(500), ..left_volume("pvc-1") }
        .tag("ebs.csi.aws.com/IOPSPerGb", "50")
        .tag("ebs.csi.aws.com/AllowAutoIOPSIncreaseOnModify", "true");
    let id = cloud.add_volume(left.attached_to(&node, "/dev/xvdab")).unwrap();
    let (driver, attached_at) =
        (cloud.controller_with(FLAGS), cloud.only_volume().attachments[0].attached_at);
    assert_eq!(driver.made(volume("pvc-1").gib(10).with(&[("type", "io2"), ("iopsPerGB", "50")])), id);

    let volume_context = map(&[
        ("storage.kubernetes.io/csiProvisionerIdentity", "1700000000000-1-ebs.csi.aws.com"),
        ("blocksize", "4096"),
        ("partition", "0"),
    ]);
    let request = pb::ControllerPublishVolumeRequest {
        volume_context,
        ..publication(&id, &node, mount(Mode::SingleNodeWriter))
    };
    let reply = driver.call(ControllerClient::controller_publish_volume, request).unwrap();
    assert_eq!(reply.publish_context["devicePath"], "/dev/xvdab");
    assert_eq!(cloud.only_volume().attachments[0].attached_at, attached_at);

    driver.expand(&id, 20).unwrap();
    assert_eq!(cloud.only_volume().settings.iops, Some(1000));
    driver.unpublish(&id, &node).unwrap();
    assert_eq!(driver.publish(&id, &next).unwrap(), "/dev/xvdaa");
    driver.unpublish(&id, &next).unwrap();
    driver.delete(&id).unwrap();
    assert!(cloud.volumes().is_empty());
}

#[test]
fn its_snapshot_is_found_by_name_restored_and_deleted() {
    let cloud = Cloud::new();
    let source = cloud.add_volume(left_volume("pvc-1")).unwrap();
    let id = cloud
        .add_snapshot(&source, &[&OWNED[..], &[("CSIVolumeSnapshotName", "snapshot-1")]].concat())
        .unwrap();
    let driver = cloud.controller_with(FLAGS);
    assert_eq!(driver.snapshot("snapshot-1", &source, &[]).unwrap().snapshot_id, id);
    let restored = driver.made(volume("pvc-2").restoring(&id));
    assert_eq!(cloud.volume(&restored).unwrap().snapshot_id.as_ref(), Some(&id));
    driver.delete_snapshot(&id).unwrap();
    assert!(cloud.snapshots().is_empty());
}

#[test]
fn a_create_that_it_began_a_moment_ago_is_finished_by_its_token() {
    use aws_sdk_ec2::types::{ResourceType, Tag, TagSpecification, VolumeType};
    let cloud = Cloud::new();
    let tags = left_volume("pvc-1")
        .tags
        .into_iter()
        .map(|(key, value)| Tag::builder().key(key).value(value).build());
    let tags = TagSpecification::builder().resource_type(ResourceType::Volume).set_tags(Some(tags.collect()));
    let create = sdk_client(cloud.server.ec2_url())
        .create_volume()
        .client_token(hex::encode(Sha256::digest("pvc-1")))
        .availability_zone(A)
        .size(1)
        .volume_type(VolumeType::Gp3)
        .encrypted(false)
        .tag_specifications(tags.build());
    let begun = cloud.runtime.block_on(create.send()).unwrap().volume_id.unwrap();

    cloud.inject(Fault::stale("DescribeVolumes", LONG_AGO).times(1));
    assert_eq!(cloud.controller_with(FLAGS).made(volume("pvc-1")), begun);
    assert_eq!(cloud.volumes_where(|_| true).len(), 1);
}
