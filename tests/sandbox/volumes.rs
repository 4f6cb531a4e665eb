//! Creating, changing and deleting volumes.

use std::time::Duration;

use aws_sdk_ec2::types::{
    MultiAvailabilityZoneVolumeConfigurationRequest, ResourceType, StandbyVolumeAvailabilityZoneRequest, Tag,
    VolumeType,
};
use zonal_csi::sandbox::{Delay, Fault, Model, ModifyRule, OtherZoneToken};

use crate::rig::{A, B, Rig, code, id, tag, tags, wait};

#[tokio::test(start_paused = true)]
async fn a_volume_passes_through_its_states_in_the_time_that_the_model_gives() {
    let rig = Rig::new(Model::aws());
    let volume = id(rig.create().set_availability_zone(None).availability_zone_id("use1-az2")).await;
    assert_eq!(rig.states(&volume).await, "creating");
    assert_eq!(code(rig.ec2.delete_volume().volume_id(&volume).send().await), "IncorrectState");
    wait(20).await;
    let seen = rig.describe(&volume).await;
    assert_eq!((seen.availability_zone(), seen.iops(), seen.throughput()), (Some(B), Some(3000), Some(125)));
    rig.ec2.delete_volume().volume_id(&volume).send().await.unwrap();
    assert_eq!(rig.states(&volume).await, "deleting");
    wait(5).await;
    assert_eq!(code(rig.ec2.describe_volumes().volume_ids(&volume).send().await), "InvalidVolume.NotFound");
    assert_eq!(rig.region.truth().deleted_volumes[0].id, volume);
}

#[tokio::test(start_paused = true)]
async fn a_client_token_replays_until_it_expires_and_is_spent_with_its_volume() {
    let rig = Rig::new(Model::instant());
    let request =
        |pairs| rig.create().client_token("t").tag_specifications(tags(ResourceType::Volume, pairs));
    let pairs = [("a", "1"), ("b", "2")];
    let first = id(request(&pairs)).await;
    assert_eq!(id(request(&[("b", "2"), ("a", "1")])).await, first);
    assert_eq!(code(request(&pairs).size(2).send().await), "IdempotentParameterMismatch");
    wait(13 * 3600).await;
    let second = id(request(&pairs)).await;
    assert_ne!(second, first);
    rig.ec2.delete_volume().volume_id(second).send().await.unwrap();
    let spent = request(&pairs).send().await.unwrap_err().into_service_error();
    assert!(spent.meta().message().unwrap().contains("already deleted"), "{spent:?}");
}

#[tokio::test(start_paused = true)]
async fn a_token_replayed_in_another_zone_follows_the_chosen_rule() {
    for (rule, outcome, volumes) in [
        (OtherZoneToken::Replay, "ok", 1),
        (OtherZoneToken::Mismatch, "IdempotentParameterMismatch", 1),
        (OtherZoneToken::SecondVolume, "ok", 2),
    ] {
        let rig = Rig::new(Model::instant());
        rig.region.configure(|model| model.rules.other_zone_token = rule);
        id(rig.create().client_token("t")).await;
        assert_eq!(code(rig.create().client_token("t").availability_zone(B).send().await), outcome);
        assert_eq!(rig.region.volumes().len(), volumes, "{rule:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_ec2_would_refuse_makes_nothing() {
    let rig = Rig::new(Model::instant());
    rig.region.configure(|model| model.quotas.storage_gib = Some(100));
    rig.region.inject(Fault::no_capacity(B));
    rig.region.inject(Fault::type_not_offered(A, "gp2"));
    let outpost = "arn:aws:outposts:us-east-1:123456789012:outpost/op-1";
    for (request, expected) in [
        (rig.create().availability_zone("us-east-1z"), "InvalidZone.NotFound"),
        (rig.create().availability_zone_id("use1-az1"), "InvalidParameterCombination"),
        (rig.create().size(0), "InvalidParameterValue"),
        (rig.create().iops(3001), "InvalidParameterValue"),
        (rig.create().throughput(751), "InvalidParameterValue"),
        (rig.create().size(4).volume_type(VolumeType::Io2), "InvalidParameterCombination"),
        (rig.create().size(99).iops(16_001).outpost_arn(outpost), "InvalidParameterValue"),
        (rig.create().multi_attach_enabled(true), "InvalidParameterCombination"),
        (rig.create().kms_key_id("key"), "InvalidParameterDependency"),
        (rig.create().volume_initialization_rate(100), "InvalidParameterCombination"),
        (
            rig.create().tag_specifications(tags(ResourceType::Volume, &[("aws:x", "")])),
            "InvalidParameterValue",
        ),
        (rig.create().size(101), "VolumeLimitExceeded"),
        (rig.create().availability_zone(B), "InsufficientVolumeCapacity"),
        (rig.create().set_volume_type(None), "VolumeTypeNotAvailableInZone"),
        (rig.create().dry_run(true), "DryRunOperation"),
        (rig.create().dry_run(true).iops(i32::MAX), "InvalidParameterValue"),
    ] {
        let shown = format!("{:?}", request.as_input());
        assert_eq!(code(request.send().await), expected, "{shown}");
    }
    assert!(rig.region.volumes().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_volume_with_a_broken_key_is_accepted_and_vanishes() {
    let rig = Rig::new(Model::instant());
    rig.region.inject(Fault::broken_key("alias/db"));
    let request = |token| rig.create().encrypted(true).kms_key_id("alias/db").client_token(token);
    let vanished = id(request("1")).await;
    assert_eq!(code(rig.ec2.describe_volumes().volume_ids(vanished).send().await), "InvalidVolume.NotFound");
    rig.region.clear_faults();
    assert_eq!(code(request("1").send().await), "IdempotentParameterMismatch");
    let volume = rig.describe(&id(request("2")).await).await;
    assert!(volume.kms_key_id().unwrap().starts_with("arn:aws:kms:us-east-1:123456789012:key/"));
}

#[tokio::test(start_paused = true)]
async fn a_fault_strikes_before_or_after_the_effect_as_often_as_asked() {
    let rig = Rig::new(Model::instant());
    rig.region.inject(Fault::error("Create*", "Unavailable").times(1));
    rig.region.inject(Fault::error_after("CreateVolume", "InternalError").times(1));
    rig.region.inject(Fault::lost_reply("CreateVolume").times(1));
    rig.region.inject(Fault::error("CreateVolume", "Unavailable").on(B));
    for (expected, volumes) in [("Unavailable", 0), ("InternalError", 1), ("no reply", 2), ("ok", 3)] {
        assert_eq!(code(rig.create().send().await), expected);
        assert_eq!(rig.region.volumes().len(), volumes);
    }
    assert_eq!(rig.region.calls().count_outcome("CreateVolume", "lost"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_call_takes_effect_after_its_caller_has_given_up_unless_it_hangs() {
    let rig = Rig::new(Model::instant());
    rig.region.inject(Fault::hang("CreateVolume").times(1));
    rig.region.inject(Fault::delay("CreateVolume", Duration::from_secs(5)));
    for _ in 0..2 {
        assert!(tokio::time::timeout(Duration::from_secs(1), rig.create().send()).await.is_err());
    }
    assert!(rig.region.volumes().is_empty());
    wait(3600).await;
    assert_eq!(rig.region.volumes().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_modification_shows_new_values_early_and_blocks_the_next_until_it_completes() {
    let rig = Rig::new(Model::instant());
    let ten = Delay::Fixed(Duration::from_secs(10));
    rig.region.configure(|model| (model.timing.modify, model.timing.optimize) = (ten, ten));
    let volume = rig.volume().await;
    let latest = || rig.ec2.describe_volumes_modifications().volume_ids(&volume).send();
    let grow = |size| rig.ec2.modify_volume().volume_id(&volume).size(size).send();
    assert_eq!(code(latest().await), "InvalidVolumeModification.NotFound");
    assert_eq!(grow(2).await.unwrap().volume_modification.unwrap().original_size, Some(1));
    assert_eq!(rig.describe(&volume).await.size(), Some(2));
    for expected in ["modifying", "optimizing"] {
        let seen = latest().await.unwrap();
        assert_eq!(seen.volumes_modifications()[0].modification_state().unwrap().as_str(), expected);
        assert_eq!(code(grow(3).await), "IncorrectModificationState");
        wait(11).await;
    }
    assert_eq!(code(grow(1).await), "InvalidParameterValue");
    rig.region.inject(Fault::ends_in_failure("ModifyVolume"));
    grow(3).await.unwrap();
    wait(11).await;
    assert_eq!(rig.describe(&volume).await.size(), Some(2));
}

#[tokio::test(start_paused = true)]
async fn modifications_obey_either_rate_rule() {
    for (rule, allowed, hours) in [(ModifyRule::FourPerDay, 4, 24), (ModifyRule::SixHourCooldown, 1, 6)] {
        let rig = Rig::new(Model::instant());
        rig.region.configure(|model| model.rules.modify = rule);
        let volume = rig.volume().await;
        let modify = || rig.ec2.modify_volume().volume_id(&volume).size(2).send();
        for _ in 0..allowed {
            modify().await.unwrap();
        }
        wait(hours * 3600 - 1).await;
        assert_eq!(code(modify().await), "VolumeModificationRateExceeded");
        wait(1).await;
        assert_eq!(code(modify().await), "ok");
    }
}

#[tokio::test(start_paused = true)]
async fn tags_are_overwritten_and_deleted_only_where_the_value_matches() {
    let rig = Rig::new(Model::instant());
    let volume =
        id(rig.create().tag_specifications(tags(ResourceType::Volume, &[("a", "1"), ("b", "2")]))).await;
    let text = "<x> & \"y\"";
    rig.ec2.create_tags().resources(&volume).tags(tag("a", text)).send().await.unwrap();
    let delete = rig.ec2.delete_tags().resources(&volume);
    delete.tags(tag("a", "1")).tags(Tag::builder().key("b").build()).send().await.unwrap();
    assert_eq!(rig.describe(&volume).await.tags(), [tag("a", text)]);
}

#[tokio::test(start_paused = true)]
async fn a_failover_swaps_the_zones_of_a_multi_az_volume() {
    let rig = Rig::new(Model::instant());
    let configuration = MultiAvailabilityZoneVolumeConfigurationRequest::builder()
        .configuration_type("multi-az-1".into())
        .standby_availability_zones(
            StandbyVolumeAvailabilityZoneRequest::builder().availability_zone(B).build(),
        );
    let volume = id(rig.create().multi_availability_zone_configuration(configuration.build())).await;
    let fail_over =
        || rig.ec2.failover_volumes().volume_id(&volume).source_active_availability_zone(A).send();
    fail_over().await.unwrap();
    assert_eq!(code(fail_over().await), "InvalidParameterValue");
    let seen = rig.describe(&volume).await;
    let standby = &seen.multi_availability_zone_configuration().unwrap().standby_availability_zones()[0];
    assert_eq!((seen.availability_zone(), standby.availability_zone()), (Some(B), Some(A)));
}
