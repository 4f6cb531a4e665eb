//! Listing and looking up volumes and snapshots.

use std::collections::BTreeMap;

use pb::controller_client::ControllerClient;

use crate::rig::*;

const CLUSTER_TAG: &str = "ebs.csi.aws.com/cluster-name";

/// Follows the tokens of a listing whose pages are `size` long, but for the last.
fn all_pages(size: usize, page: impl Fn(&str) -> (Vec<String>, String)) -> Vec<String> {
    let (mut all, mut token) = (Vec::new(), String::new());
    loop {
        let (ids, next) = page(&token);
        assert!(ids.len() == size || (ids.len() < size && next.is_empty()), "{ids:?}");
        all.extend(ids);
        if next.is_empty() {
            return sorted(all);
        }
        token = next;
    }
}

fn volume_page(driver: &Client, size: i32, token: &str) -> (Vec<String>, String) {
    let page = driver.list_volumes(size, token).unwrap();
    (page.entries.into_iter().map(|entry| entry.volume.unwrap().volume_id).collect(), page.next_token)
}

fn snapshot_page(driver: &Client, request: pb::ListSnapshotsRequest) -> (Vec<String>, String) {
    let page = driver.call(ControllerClient::list_snapshots, request).unwrap();
    (page.entries.into_iter().map(|entry| entry.snapshot.unwrap().snapshot_id).collect(), page.next_token)
}

#[test]
fn every_volume_but_another_clusters_is_listed_with_its_nodes() {
    let cloud = Cloud::new();
    let (driver, node) = (cloud.controller_with(&["--cluster-id=blue"]), cloud.node(B));
    let (own, by_hand) = (driver.made(volume("v")), cloud.old_volume_on(&node));
    let foreign = cloud.add_volume(NewVolume::in_zone(B).tag(CLUSTER_TAG, "green")).unwrap();
    cloud.add_volume(NewVolume::in_zone(B).tag("kubernetes.io/cluster/green", "owned")).unwrap();

    let entry = |entry: pb::list_volumes_response::Entry| {
        let volume = entry.volume.unwrap();
        assert_eq!(zones_of(&volume), [cloud.volume(&volume.volume_id).unwrap().zone]);
        (volume.volume_id, entry.status.unwrap().published_node_ids)
    };
    let listed: BTreeMap<_, _> = driver.list_volumes(0, "").unwrap().entries.into_iter().map(entry).collect();
    assert_eq!(listed, BTreeMap::from([(own, vec![]), (by_hand, vec![node.clone()])]));

    // Look-ups by id ignore tags.
    driver.publish(&foreign, &node).unwrap();
    assert_eq!(driver.get_volume(&foreign).unwrap().status.unwrap().published_node_ids, [node]);
}

#[test]
fn paging_survives_short_and_empty_pages_and_sizes_below_ec2s_least() {
    let cloud = Cloud::with(|model| model.chaos.short_page = 0.6);
    let driver = cloud.controller();
    let volumes = sorted((0..7).map(|_| cloud.old_volume(A)));
    let snapshots = sorted(volumes.iter().map(|id| cloud.add_snapshot(id, &[]).unwrap()));
    for (size, max_entries) in [(1, 1), (3, 3), (7, 7), (8, 1000)] {
        cloud.inject(Fault::empty_page("DescribeVolumes").times(2));
        assert_eq!(all_pages(size, |token| volume_page(&driver, max_entries, token)), volumes);
        cloud.inject(Fault::empty_page("DescribeSnapshots").times(2));
        let request = |token: &str| pb::ListSnapshotsRequest {
            max_entries,
            starting_token: token.into(),
            ..Default::default()
        };
        assert_eq!(all_pages(size, |token| snapshot_page(&driver, request(token))), snapshots);
    }
}

#[test]
fn a_listing_spans_ec2s_pages_and_misses_nothing_when_volumes_go_meanwhile() {
    let cloud = Cloud::new();
    let driver = cloud.controller();
    let volumes = sorted((0..520).map(|_| cloud.old_volume(A)));
    let (first, token) = volume_page(&driver, 2, "");
    for id in &first {
        driver.delete(id).unwrap();
    }
    let (rest, end) =
        cloud.controller().list_volumes(0, &token).map(|page| (page.entries, page.next_token)).unwrap();
    let rest = rest.into_iter().map(|entry| entry.volume.unwrap().volume_id);
    assert_eq!((sorted(first.into_iter().chain(rest)), end), (volumes, String::new()));
}

#[test]
fn a_listing_that_cannot_be_whole_is_an_error() {
    let cloud = Cloud::new();
    let driver = cloud.controller();
    cloud.old_volume(A);
    assert_fails(driver.list_volumes(0, "nonsense"), Code::Aborted, &["nonsense"]);
    assert_fails(driver.list_volumes(-1, ""), Code::InvalidArgument, &["max_entries"]);
    cloud.inject(Fault::error("DescribeVolumeStatus", "UnauthorizedOperation"));
    assert_eq!(volume_page(&driver, 0, "").0.len(), 1);
    cloud.inject(Fault::error("DescribeVolumes", "UnauthorizedOperation"));
    assert_fails(driver.list_volumes(0, ""), Code::PermissionDenied, &["DescribeVolumes"]);
}

#[test]
fn an_impaired_volume_has_an_abnormal_condition_until_it_is_repaired() {
    let cloud = Cloud::new();
    let (driver, id) = (cloud.controller(), cloud.old_volume(A));
    for impaired in [false, true, false] {
        cloud.edit_volume(&id, |volume| volume.impaired = impaired).unwrap();
        let got = driver.get_volume(&id).unwrap().status.unwrap().volume_condition.unwrap();
        assert_eq!((got.abnormal, got.message.contains("impaired")), (impaired, impaired), "{got:?}");
        let listed = driver.list_volumes(0, "").unwrap().entries.remove(0).status.unwrap();
        assert_eq!(listed.volume_condition, Some(got));
    }
    assert_fails(driver.get_volume(NO_VOLUME), Code::NotFound, &[NO_VOLUME]);
}

#[test]
fn snapshots_are_listed_by_id_whoever_owns_them_by_source_or_all_that_are_ours() {
    let cloud = Cloud::new();
    let (driver, one, other) =
        (cloud.controller_with(&["--cluster-id=blue"]), cloud.old_volume(A), cloud.old_volume(A));
    let [first, second, public] = [&one, &other, &other].map(|id| cloud.add_snapshot(id, &[]).unwrap());
    cloud.edit_snapshot(&public, |snapshot| snapshot.owner = "999999999999".into()).unwrap();
    let foreign = cloud.add_snapshot(&other, &[(CLUSTER_TAG, "green")]).unwrap();
    let list = |snapshot: &str, source: &str| {
        let (snapshot_id, source_volume_id) = (snapshot.into(), source.into());
        sorted(
            snapshot_page(
                &driver,
                pb::ListSnapshotsRequest { snapshot_id, source_volume_id, ..Default::default() },
            )
            .0,
        )
    };
    assert_eq!(list("", ""), sorted([first.as_str(), &second]));
    assert_eq!(list("", &one), [first.as_str()]);
    for id in [&first, &public, &foreign] {
        assert_eq!(list(id, ""), [id.as_str()]);
    }
    for (snapshot, source) in
        [("snap-0123456789abcdef0", ""), ("", NO_VOLUME), ("*", ""), ("", "*"), (&first, &other)]
    {
        assert!(list(snapshot, source).is_empty(), "{snapshot} {source}");
    }
}
