//! One name, one volume.

use std::time::Duration;

use sha2::{Digest, Sha256};
use zonal_csi::sandbox::OtherZoneToken;

use crate::rig::*;

const CLUSTER_TAG: &str = "ebs.csi.aws.com/cluster-name";
const TOKEN_RULES: [OtherZoneToken; 3] =
    [OtherZoneToken::Replay, OtherZoneToken::Mismatch, OtherZoneToken::SecondVolume];

fn token(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}

fn ever_made(cloud: &Cloud) -> usize {
    cloud.volumes_where(|_| true).len()
}

#[test]
fn twenty_creates_with_lost_replies_lagging_reads_and_a_restart_make_one_volume() {
    let cloud = Cloud::with(|model| {
        model.read_lag = Duration::from_millis(140);
        model.timing.create = lasting(200);
    });
    cloud.inject(Fault::lost_reply("CreateVolume"));
    let killed = cloud.controller();
    let caller = Client::clone(&killed);
    let kill = || {
        eventually("the volume is made", || ever_made(&cloud) > 0);
        drop(killed);
    };
    assert!(during(|| in_parallel(0..20, |_| caller.create(volume("v"))), kill).iter().all(Result::is_err));

    cloud.clear_faults();
    let drivers = [cloud.controller(), cloud.controller()];
    let ids =
        in_parallel(0..20, |caller| retrying(|| drivers[caller % 2].create(volume("v"))).unwrap().volume_id);
    let made = cloud.only_volume();
    assert!(ids.iter().all(|id| *id == made.id));
    assert_eq!((made.tag(NAME_TAG), ever_made(&cloud), cloud.count("CreateTags")), (Some("v"), 1, 0));
}

#[test]
fn a_retry_with_other_topology_makes_no_twin_whatever_ec2_does_with_the_token() {
    in_parallel(TOKEN_RULES, |rule| {
        let cloud = Cloud::with(|model| model.rules.other_zone_token = rule);
        let first = cloud.controller();
        let id = first.made(volume("v").zones(&[B]));
        for driver in [&first, &cloud.controller()] {
            let again = driver.create(volume("v").zones(&[A, B]).preferring(&[A])).unwrap();
            assert_eq!((&again.volume_id, zones_of(&again)), (&id, vec![B]));
            assert_fails(driver.create(volume("v").zones(&[C])), Code::AlreadyExists, &[&id, B]);
        }
        assert_eq!(ever_made(&cloud), 1);
    });
}

#[test]
fn a_retry_with_other_topology_leaves_no_twin_when_the_search_misses_the_first() {
    in_parallel(TOKEN_RULES, |rule| {
        let cloud = Cloud::with(|model| model.rules.other_zone_token = rule);
        let id = cloud.controller().made(volume("v").zones(&[B]));
        cloud.inject(Fault::stale("DescribeVolumes", LONG_AGO).times(1));
        let driver = cloud.controller();
        assert_eq!(driver.made(volume("v").zones(&[A, B]).preferring(&[A])), id);
        assert_eq!(cloud.only_volume().id, id);
    });
}

#[test]
fn a_live_volume_that_does_not_fit_is_already_exists_every_time() {
    let cloud = Cloud::new();
    let first = cloud.controller();
    let request = || volume("v").gib(10);
    let id = first.made(request());
    let snapshot = cloud.add_snapshot(&id, &[]).unwrap();
    let misfits = [
        request().gib(20),
        request().bytes(GIB, 5 * GIB),
        request().with(&[("type", "gp2")]),
        request().with(&[("iops", "4000")]),
        request().with(&[("throughput", "250")]),
        request().with(&[("encrypted", "true")]),
        request().restoring(&snapshot),
    ];
    for driver in [&first, &cloud.controller()] {
        for misfit in &misfits {
            assert_fails(driver.create(misfit.clone()), Code::AlreadyExists, &[&id]);
        }
        assert_eq!(driver.made(request().bytes(5 * GIB, 20 * GIB)), id);
    }
    assert_eq!(ever_made(&cloud), 1);
}

#[test]
fn a_name_works_again_at_once_after_each_delete_and_restart() {
    let cloud = Cloud::with(|model| model.rules.deleted_stay_listed = Duration::from_millis(300));
    for round in 1..=10 {
        let driver = cloud.controller_with(&[LONG_LAG]);
        let id = driver.made(volume("v"));
        assert_eq!((&cloud.only_volume().id, ever_made(&cloud)), (&id, round));
        driver.delete(&id).unwrap();
    }
    let used = cloud.sent("CreateVolume").into_iter().filter(|call| call.outcome == "ok");
    let tokens: Vec<_> = used.map(|call| call.params["ClientToken"].clone()).take(3).collect();
    assert_eq!(tokens, ["v", "v-2", "v-3"].map(token));
}

#[test]
fn a_name_is_reused_in_other_terms_and_never_answered_with_its_deleted_volume() {
    let cloud = Cloud::with(|model| {
        model.read_lag = Duration::from_millis(140);
        model.timing.delete = lasting(100);
    });
    let driver = cloud.controller();
    for gib in [1, 1, 2, 2] {
        let id = driver.made(volume("v").gib(gib));
        assert_eq!(cloud.only_volume().id, id);
        driver.delete(&id).unwrap();
    }
}

#[test]
fn names_that_hash_to_each_others_tokens_get_a_volume_each() {
    let cloud = Cloud::new();
    let driver = cloud.controller();
    let neighbour = driver.made(volume("data-2"));
    driver.delete(&driver.made(volume("data"))).unwrap();
    let id = driver.made(volume("data"));
    assert_eq!(sorted(cloud.volumes().into_iter().map(|volume| volume.id)), sorted([neighbour, id]));
}

#[test]
fn a_volume_whose_token_has_expired_is_adopted() {
    let cloud = Cloud::new();
    let first = cloud.controller();
    let id = first.made(volume("v"));
    cloud.expire_tokens();
    assert_eq!(cloud.controller().made(volume("v")), id);
    assert_eq!(ever_made(&cloud), 1);
    assert_eq!(first.made(volume("v")), id);
    assert_eq!(cloud.only_volume().id, id);
}

#[test]
fn a_name_is_text_and_not_a_pattern() {
    let cloud = Cloud::new();
    let longest = "*".repeat(256);
    let names = ["db-1", "db-*", "db-?", r"db-\*", "DB-1", "<a&b=\"c\">", "данные 数据", &longest];
    let first = cloud.controller();
    let ids = names.map(|name| first.made(volume(name)));
    cloud.expire_tokens();
    let second = cloud.controller();
    assert_eq!(in_parallel(names, |name| second.made(volume(name))), ids);
    for (name, id) in names.iter().zip(ids) {
        assert_eq!(cloud.volume(&id).unwrap().tag(NAME_TAG), Some(*name));
    }
    assert_eq!(ever_made(&cloud), names.len());
}

#[test]
fn two_clusters_each_have_their_own_volume_of_a_name() {
    let cloud = Cloud::new();
    let flags = ["--k8s-tag-cluster-id=blue", "--cluster-id=green"];
    let ids = flags.map(|flag| cloud.controller_with(&[flag]).made(volume("v")));
    assert_eq!(flags.map(|flag| cloud.controller_with(&[flag]).made(volume("v"))), ids);
    for (id, cluster) in ids.iter().zip(["blue", "green"]) {
        assert_eq!(cloud.volume(id).unwrap().tag(CLUSTER_TAG), Some(cluster));
    }
    assert_eq!(ever_made(&cloud), 2);
}

#[test]
fn a_token_that_replays_another_clusters_volume_is_passed_over() {
    let cloud = Cloud::new();
    let blue = cloud.controller_with(&["--cluster-id=blue"]);
    let given_away = blue.made(volume("v"));
    cloud.edit_volume(&given_away, |it| it.tags = map(&[(NAME_TAG, "v"), (CLUSTER_TAG, "green")])).unwrap();
    let own = cloud.controller_with(&["--cluster-id=blue"]).made(volume("v"));
    assert_ne!(own, given_away);
    assert_eq!(blue.made(volume("v")), own);
    assert_eq!(cloud.volumes().len(), 2);
}

#[test]
fn a_cluster_id_on_one_side_only_is_already_exists_with_the_remedy() {
    let cloud = Cloud::new();
    let (blue, nameless) = (cloud.controller_with(&["--cluster-id=blue"]), cloud.controller());
    let (blues, nobodys) = (blue.made(volume("blue's")), nameless.made(volume("nobody's")));
    assert_fails(nameless.create(volume("blue's")), Code::AlreadyExists, &[&blues, "--cluster-id"]);
    assert_fails(blue.create(volume("nobody's")), Code::AlreadyExists, &[&nobodys, CLUSTER_TAG]);

    cloud.edit_volume(&nobodys, |it| it.tags.extend(map(&[(CLUSTER_TAG, "blue")]))).unwrap();
    assert_eq!(blue.made(volume("nobody's")), nobodys);
    assert_eq!(ever_made(&cloud), 2);
}

#[test]
fn several_live_volumes_of_a_name_are_named_and_none_is_deleted() {
    let cloud = Cloud::new();
    let [one, other] =
        [A, B].map(|zone| cloud.add_volume(NewVolume::in_zone(zone).tag(NAME_TAG, "v")).unwrap());
    assert_fails(cloud.controller().create(volume("v")), Code::FailedPrecondition, &[&one, &other]);
    assert_eq!((cloud.volumes().len(), ever_made(&cloud)), (2, 2));
}

#[test]
fn a_new_volume_that_does_not_show_for_a_while_is_neither_deleted_nor_made_again() {
    let cloud = Cloud::new();
    let driver = cloud.controller_with(&[LONG_LAG]);
    let request = || volume("v").with(&[("encrypted", "true")]);
    cloud.inject(Fault::stale("DescribeVolumes", LONG_AGO));
    for _ in 0..2 {
        driver.assert_stalls(|driver| driver.create(request()), &["vol-"]);
    }
    cloud.clear_faults();
    assert_eq!(driver.made(request()), cloud.only_volume().id);
    assert_eq!((ever_made(&cloud), cloud.count("DeleteVolume")), (1, 0));
}

#[test]
fn a_search_that_fails_is_not_taken_for_no_volume() {
    let cloud = Cloud::new();
    cloud.add_volume(NewVolume::in_zone(A).tag(NAME_TAG, "v")).unwrap();
    cloud.inject(Fault::error("DescribeVolumes", "UnauthorizedOperation"));
    assert_fails(cloud.controller().create(volume("v")), Code::PermissionDenied, &["ec2:DescribeVolumes"]);
    assert_eq!(ever_made(&cloud), 1);
}

#[test]
fn a_volume_that_vanishes_names_the_key_and_the_first_retry_after_the_repair_succeeds() {
    let cloud = Cloud::new();
    let driver = cloud.controller();
    let request = || volume("v").with(&[("kmsKeyId", "alias/payroll")]);
    cloud.inject(Fault::broken_key("alias/payroll"));
    assert_fails(driver.create(request()), Code::FailedPrecondition, &["alias/payroll", "kms:CreateGrant"]);
    cloud.clear_faults();
    assert_eq!(driver.made(request()), cloud.only_volume().id);

    // EC2's own record shows that the retry was held back.
    let made = sorted(cloud.volumes_where(|_| true).into_iter().map(|volume| volume.created_at));
    assert!(made.len() == 2 && made[1] - made[0] >= 1_000, "{made:?}");
}

#[test]
fn a_volume_that_ends_in_error_is_replaced_and_not_leaked() {
    let cloud = Cloud::new();
    let driver = cloud.controller();
    cloud.inject(Fault::ends_in_failure("CreateVolume").times(1));
    assert_fails(driver.create(volume("v")), Code::Unavailable, &["vol-"]);
    assert_eq!(cloud.controller().made(volume("v")), cloud.only_volume().id);
}

#[test]
fn a_quota_is_resource_exhausted_but_does_not_hide_the_volume_that_filled_it() {
    let cloud = Cloud::with(|model| {
        (model.quotas.storage_gib, model.quotas.provisioned_iops) = (Some(10), Some(500));
        model.rules.quota_before_replay = true;
    });
    let driver = cloud.controller();
    let fast = volume("fast").gib(4).with(&[("type", "io2"), ("iops", "1000")]);
    assert_fails(driver.create(fast), Code::ResourceExhausted, &["MaxIOPSLimitExceeded"]);
    cloud.inject(Fault::lost_reply("CreateVolume").times(1));
    let id = retrying(|| driver.create(volume("v").gib(10))).unwrap().volume_id;
    assert_eq!(driver.made(volume("v").gib(10)), id);
    assert_fails(driver.create(volume("w")), Code::ResourceExhausted, &["VolumeLimitExceeded"]);

    driver.delete(&id).unwrap();
    assert_eq!(driver.made(volume("w")), cloud.only_volume().id);
}
