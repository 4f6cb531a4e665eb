//! A lost zone and a lost region.

use std::time::Duration;

use aws_sdk_ec2::error::ProvideErrorMetadata;
use aws_sdk_ec2::types::{InstanceSpecification, ResourceType};
use zonal_csi::sandbox::{Delay, Model, NewVolume, Outage};

use crate::rig::{A, B, Rig, code, filter, tag, tags, wait};

const OUTAGES: [(Outage, &str); 2] = [(Outage::Fails, "Unavailable"), (Outage::Hangs, "hung")];

async fn outcome<T>(call: impl Future<Output = Result<T, impl ProvideErrorMetadata>>) -> String {
    tokio::time::timeout(Duration::from_secs(60), Box::pin(call)).await.map_or("hung".into(), code)
}

/// Makes every kind of call about one zone.
async fn calls_about(rig: &Rig, zone: &str, instance: &str, volume: &str) -> Vec<String> {
    let (ec2, whole) = (&rig.ec2, InstanceSpecification::builder().instance_id(instance).build());
    vec![
        outcome(ec2.describe_volumes().volume_ids(volume).send()).await,
        outcome(ec2.describe_volumes().filters(filter("volume-id", volume)).send()).await,
        outcome(ec2.describe_volumes().filters(filter("tag:zone", zone)).send()).await,
        outcome(ec2.describe_volumes().filters(filter("attachment.instance-id", instance)).send()).await,
        outcome(ec2.describe_volumes_modifications().filters(filter("volume-id", volume)).send()).await,
        outcome(ec2.describe_volume_status().volume_ids(volume).send()).await,
        outcome(ec2.describe_instances().instance_ids(instance).send()).await,
        outcome(ec2.describe_instances().filters(filter("availability-zone", zone)).send()).await,
        outcome(rig.create().availability_zone(zone).send()).await,
        outcome(ec2.create_tags().resources(volume).tags(tag("a", "b")).send()).await,
        outcome(ec2.create_snapshot().volume_id(volume).send()).await,
        outcome(ec2.create_snapshots().instance_specification(whole).send()).await,
        outcome(ec2.detach_volume().volume_id(volume).force(true).send()).await,
    ]
}

#[tokio::test(start_paused = true)]
async fn a_lost_zone_takes_every_call_about_it_and_no_other() {
    for (outage, expected) in OUTAGES {
        let rig = Rig::new(Model::instant());
        let [lost, healthy] = [A, B].map(|zone| {
            let instance = rig.instance(zone);
            let new = NewVolume::in_zone(zone).tag("zone", zone).tag("name", &zone[9..]);
            (rig.region.add_volume(new.attached_to(&instance, "/dev/sdf")).unwrap(), instance)
        });
        let snapshot = rig.region.add_snapshot(&lost.0, &[]).unwrap();
        rig.region.lose_zone(A, outage);
        assert_eq!(calls_about(&rig, A, &lost.1, &lost.0).await, [expected; 13]);
        assert_eq!(calls_about(&rig, B, &healthy.1, &healthy.0).await, ["ok"; 13]);

        let ec2 = &rig.ec2;
        assert_eq!(outcome(ec2.describe_volumes().filters(filter("tag:name", "a")).send()).await, expected);
        assert_eq!(outcome(ec2.describe_volume_status().send()).await, expected);
        assert_eq!(outcome(ec2.describe_instances().send()).await, expected);
        assert_eq!(
            outcome(ec2.describe_snapshots().filters(filter("volume-id", &lost.0)).send()).await,
            "ok"
        );
        let zones = ec2.describe_availability_zones().zone_names(A).send().await.unwrap();
        assert_eq!(zones.availability_zones()[0].state().unwrap().as_str(), "available");
        let restore = rig.create().availability_zone(B).snapshot_id(snapshot);
        let restore = restore.tag_specifications(tags(ResourceType::Volume, &[("replaces", &lost.0)]));
        assert_eq!(outcome(restore.send()).await, "ok");

        rig.region.end_outages();
        assert_eq!(rig.states(&lost.0).await, "in-use attached");
        assert_eq!(calls_about(&rig, A, &lost.1, &lost.0).await, ["ok"; 13]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pending_snapshot_waits_for_its_zone() {
    let mut model = Model::instant();
    model.timing.snapshot = Delay::Fixed(Duration::from_secs(10));
    let rig = Rig::new(model);
    let mut ids = Vec::new();
    for zone in [A, B] {
        let volume = rig.region.add_volume(NewVolume::in_zone(zone)).unwrap();
        ids.push(rig.ec2.create_snapshot().volume_id(volume).send().await.unwrap().snapshot_id.unwrap());
    }
    let states = || ids.iter().map(|id| rig.region.snapshot(id).unwrap().state.as_str()).collect::<Vec<_>>();
    rig.region.lose_zone(A, Outage::Fails);
    wait(86_400).await;
    assert_eq!(states(), ["pending", "completed"]);
    rig.region.end_outages();
    assert_eq!(states(), ["completed"; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_lost_region_takes_every_call_to_it_and_lets_go_when_it_returns() {
    for (outage, expected) in OUTAGES {
        let east = Rig::new(Model::instant());
        let west = Rig::in_process(east.region.add_second_region());
        east.region.lose_region(outage);
        assert_eq!(outcome(east.ec2.describe_availability_zones().send()).await, expected);
        assert_eq!(outcome(west.ec2.describe_snapshots().send()).await, "ok");
        let comes_back = async {
            wait(5).await;
            east.region.end_outages();
        };
        let (ended, ()) = tokio::join!(outcome(east.create().send()), comes_back);
        assert_eq!(ended, if outage == Outage::Hangs { "no reply" } else { expected });
        assert!(east.region.volumes().is_empty());
        assert_eq!(outcome(east.create().send()).await, "ok");
    }
}
