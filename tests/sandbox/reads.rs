//! Filters, pages, stale reads, throttling, and replay from a seed.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use aws_sdk_ec2::types::Filter;
use zonal_csi::sandbox::{Chaos, Fault, Model, NewVolume, RateLimits, Region};

use crate::rig::{A, Rig, code, filter, wait};

#[tokio::test(start_paused = true)]
async fn filter_values_have_wildcards_and_escapes() {
    let rig = Rig::new(Model::instant());
    for name in ["a*", "ab", "abab", r"a\", "b"] {
        rig.region.add_volume(NewVolume::in_zone(A).tag("name", name)).unwrap();
    }
    for (pattern, expected) in
        [("a*", 4), (r"a\*", 1), ("a?", 3), (r"a\\", 1), ("*ab", 2), ("*", 5), ("a", 0)]
    {
        let found = rig.ec2.describe_volumes().filters(filter("tag:name", pattern)).send().await.unwrap();
        assert_eq!(found.volumes().len(), expected, "{pattern}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_unknown_id_spoils_a_list_of_ids_but_not_a_filter_of_up_to_200() {
    let rig = Rig::new(Model::instant());
    let mut ids: Vec<_> = (0..199).map(|number| format!("vol-{number:017x}")).collect();
    ids.push(rig.volume().await);
    let by_filter = |ids: &[String]| {
        rig.ec2
            .describe_volumes()
            .filters(Filter::builder().name("volume-id").set_values(Some(ids.into())).build())
    };
    assert_eq!(by_filter(&ids).send().await.unwrap().volumes().len(), 1);
    assert_eq!(
        code(by_filter(&ids).filters(filter("status", "available")).send().await),
        "FilterLimitExceeded"
    );
    assert_eq!(
        code(rig.ec2.describe_volumes().set_volume_ids(Some(ids)).send().await),
        "InvalidVolume.NotFound"
    );
    assert_eq!(
        code(rig.ec2.describe_volumes().filters(filter("colour", "red")).send().await),
        "InvalidParameterValue"
    );
}

#[tokio::test(start_paused = true)]
async fn short_and_empty_pages_still_lead_to_every_volume_once() {
    let rig = Rig::new(Model { chaos: Chaos { short_page: 0.5, ..Chaos::default() }, ..Model::instant() });
    let mut all: Vec<_> = (0..40).map(|_| rig.region.add_volume(NewVolume::in_zone(A)).unwrap()).collect();
    rig.region.inject(Fault::empty_page("DescribeVolumes").times(1));
    let (mut seen, mut sizes, mut token) = (Vec::new(), BTreeSet::new(), None);
    while sizes.is_empty() || token.is_some() {
        let page = rig.ec2.describe_volumes().max_results(5).set_next_token(token).send().await.unwrap();
        sizes.insert(page.volumes().len());
        seen.extend(page.volumes().iter().map(|volume| volume.volume_id.clone().unwrap()));
        token = page.next_token;
    }
    all.sort();
    assert_eq!(seen, all);
    assert_eq!((sizes.first(), sizes.last()), (Some(&0), Some(&5)));
    assert_eq!(code(rig.ec2.describe_volumes().max_results(4).send().await), "InvalidParameterValue");
    assert_eq!(code(rig.ec2.describe_volumes().next_token("x").send().await), "InvalidPaginationToken");
}

#[tokio::test(start_paused = true)]
async fn reads_go_backwards_within_the_lag_and_never_beyond_it() {
    let rig = Rig::new(Model { read_lag: Duration::from_secs(10), ..Model::instant() });
    let (instance, volume) = (rig.instance(A), rig.region.add_volume(NewVolume::in_zone(A)).unwrap());
    rig.attach(&volume, &instance, "/dev/sdf").await;
    let mut seen = Vec::new();
    for _ in 0..30 {
        seen.push(rig.states(&volume).await);
    }
    assert!(seen.windows(2).any(|pair| pair == ["in-use attached", "available"]), "{seen:?}");
    wait(10).await;
    for _ in 0..30 {
        assert_eq!(rig.states(&volume).await, "in-use attached");
    }
    rig.region.inject(Fault::stale("DescribeVolumes", Duration::from_secs(11)).times(1));
    assert_eq!(rig.states(&volume).await, "available");
    assert_eq!(rig.states(&volume).await, "in-use attached");
}

#[tokio::test(start_paused = true)]
async fn buckets_empty_and_refill_per_action_or_per_category() {
    for (shared, next_action) in [(false, "IncorrectState"), (true, "RequestLimitExceeded")] {
        let rig =
            Rig::new(Model { rate_limits: Some(RateLimits { shared, scale: 0.2 }), ..Model::instant() });
        let (instance, volume) = (rig.instance(A), rig.volume().await);
        for burst in [12, 3] {
            for _ in 0..burst {
                rig.attach(&volume, &instance, "bad name").await;
            }
            assert_eq!(rig.detach(&volume, &instance).await, next_action);
            wait(1).await;
        }
        assert_eq!(rig.region.calls().count_outcome("AttachVolume", "RequestLimitExceeded"), 4);
    }
}

#[tokio::test(start_paused = true)]
async fn zones_instance_types_and_volume_status_are_described() {
    let rig = Rig::new(Model::instant());
    let zones = rig.ec2.describe_availability_zones().zone_ids("use1-az3").send().await.unwrap();
    assert_eq!(
        zones.availability_zones().iter().map(|it| it.zone_name()).collect::<Vec<_>>(),
        [Some("us-east-1c")]
    );
    let types = rig.ec2.describe_instance_types().instance_types("m7i.large".into()).send().await.unwrap();
    let ebs = types.instance_types()[0].ebs_info().unwrap();
    assert_eq!(
        (ebs.maximum_ebs_attachments(), ebs.attachment_limit_type()),
        (Some(32), Some(&"dedicated".into()))
    );
    let volume = rig.volume().await;
    rig.region.edit_volume(&volume, |volume| volume.impaired = true).unwrap();
    let status = rig.ec2.describe_volume_status().volume_ids(volume).send().await.unwrap();
    assert_eq!(status.volume_statuses()[0].volume_status().unwrap().status(), Some(&"impaired".into()));
}

#[tokio::test(start_paused = true)]
async fn a_seed_replays_exactly() {
    let history = async |seed| {
        let chaos =
            Chaos { throttle: 0.1, error_before: 0.1, error_after: 0.1, lost_reply: 0.1, short_page: 0.0 };
        let epoch = Some(SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000));
        let rig = Rig::in_process(Region::new(Model { chaos, epoch, ..Model::aws() }, seed));
        futures::future::join_all((0..40).map(|n| rig.create().client_token(n.to_string()).send())).await;
        wait(1).await;
        format!("{:?} {:?}", rig.region.truth(), rig.region.call_log())
    };
    assert_eq!(history(7).await, history(7).await);
    assert_ne!(history(7).await, history(8).await);
}
