//! The limits on requests, and that no operation holds up another.

use futures::{StreamExt, stream::FuturesUnordered};
use pb::controller_client::ControllerClient;
use zonal_csi::{csi::socket, operations::MAX_PENDING};

use crate::rig::*;

/// One call of each mutating action may leave at once, and the next in 20 seconds.
const TRICKLE: &str = "--write-rate-scale=0.01";

#[test]
fn a_request_past_a_limit_is_refused_without_a_call_to_ec2() {
    let cloud = Cloud::new();
    let driver = cloud.controller();
    assert_fails(driver.create(volume(&"n".repeat(257))), Code::InvalidArgument, &["256"]);
    assert_fails(driver.snapshot(&"n".repeat(257), NO_VOLUME, &[]), Code::InvalidArgument, &["256"]);
    assert_fails(driver.create(volume("v").zones(&[A; 1001])), Code::InvalidArgument, &["1000"]);
    assert_fails(
        driver.create(volume("v").with(&[("type", &"x".repeat(2 << 20))])),
        Code::OutOfRange,
        &["1048576"],
    );
    // The error repeats only a little of what was sent.
    assert_fails(
        driver.create(volume("v").with(&[(&"k".repeat(500_000), "v")])),
        Code::InvalidArgument,
        &["nearest"],
    );
    assert_eq!(cloud.count("*"), 0);
    driver.create(volume(&"n".repeat(256)).zones(&[A; 1000])).unwrap();
}

#[test]
fn past_the_limit_on_pending_operations_a_call_is_refused_until_they_end() {
    let cloud = Cloud::new();
    let socket = cloud.path("csi.sock");
    let endpoint = format!("--endpoint=unix://{}", socket.display());
    let driver = cloud.start_on(&mut cloud.command(&[&endpoint, TRICKLE]), &socket);
    let refusal = cloud.runtime.block_on(async {
        let client = ControllerClient::new(socket::connect(&socket).await.unwrap());
        let delete = |number| {
            let request =
                pb::DeleteVolumeRequest { volume_id: format!("vol-{number:017x}"), ..Default::default() };
            let mut client = client.clone();
            async move { client.delete_volume(request).await }
        };
        let mut calls: FuturesUnordered<_> = (0..MAX_PENDING + 100).map(delete).collect();
        loop {
            if let Err(status) = calls.next().await.unwrap() {
                break Err::<(), _>(status);
            }
        }
    });
    assert_fails(refusal, Code::Unavailable, &["pending", &MAX_PENDING.to_string()]);
    retrying(|| driver.create(volume("v"))).unwrap();
}

#[test]
fn a_detach_does_not_queue_behind_creates() {
    let cloud = Cloud::new();
    let (driver, node) = (cloud.controller_with(&[TRICKLE]), cloud.node(A));
    let (id, caller) = (cloud.old_volume_on(&node), Client::clone(&driver));
    let creates = || in_parallel(0..20, |number| caller.create(volume(&format!("v{number}"))));
    let replies = during(creates, || {
        eventually("a create is sent", || cloud.count("CreateVolume") > 0);
        driver.unpublish(&id, &node).unwrap();
        drop(driver);
    });
    assert!(cloud.holders(&id).is_empty() && replies.iter().any(Result::is_err));
}

#[test]
fn one_missing_id_among_a_hundred_fails_alone() {
    let cloud = Cloud::new();
    let driver = cloud.controller_with(&["--describe-rate=10"]);
    let good = (0..99).map(|_| {
        let id = cloud.old_volume(A);
        (cloud.add_snapshot(&id, &[]).unwrap(), id, cloud.node(A), Code::Ok)
    });
    let missing = "snap-0123456789abcdef0".to_owned();
    let bad = [
        (missing.clone(), NO_VOLUME.to_owned(), cloud.node(A), Code::NotFound),
        (missing, cloud.old_volume(A), NO_INSTANCE.to_owned(), Code::NotFound),
    ];
    in_parallel(bad.into_iter().chain(good), |(snapshot_id, id, node, expected)| {
        let snapshot = driver.call(
            ControllerClient::get_snapshot,
            pb::GetSnapshotRequest { snapshot_id, ..Default::default() },
        );
        for reply in [snapshot.map(drop), driver.publish(&id, &node).map(drop)] {
            assert_eq!(reply.as_ref().map_or_else(tonic::Status::code, |()| Code::Ok), expected, "{reply:?}");
        }
    });
}

#[test]
fn a_volume_that_hangs_or_whose_reads_are_refused_holds_up_no_other_on_its_node() {
    let cloud = Cloud::new();
    let (driver, node) = (cloud.controller(), cloud.node(A));
    let [hung, refused, sound] = [A; 3].map(|zone| cloud.old_volume(zone));
    cloud.inject(Fault::hang("AttachVolume").on(&hung));
    cloud.inject(Fault::error("DescribeVolumes", "InvalidParameterValue").on(&refused));
    let others = || {
        eventually("the attach hangs", || cloud.count("AttachVolume") > 0);
        let replies = in_parallel([&refused, &sound], |id| driver.publish(id, &node));
        assert!(replies[0].is_err() && replies[1].is_ok(), "{replies:?}");
        driver.unpublish(&sound, &node).unwrap();
        assert!(cloud.holders(&hung).is_empty());
        cloud.clear_faults();
    };
    during(|| retrying(|| driver.publish(&hung, &node)), others).unwrap();
}

#[test]
fn with_no_caller_waiting_no_attach_is_sent() {
    let cloud = Cloud::new();
    let (driver, id, node) = (cloud.controller(), cloud.old_volume(A), cloud.node(A));
    cloud.inject(Fault::hang("DescribeInstances"));
    driver.assert_stalls(|driver| driver.publish(&id, &node), &["DescribeInstances"]);
    cloud.clear_faults();
    // This needs the volume's lock, so it runs after whatever the publish still had to do.
    driver.delete(&id).unwrap();
    assert_eq!(cloud.count("AttachVolume"), 0);
}
