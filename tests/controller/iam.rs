//! The life cycle under AWS's policies, and under ours.

use std::{collections::BTreeSet, fs, time::Duration};

use zonal_csi::{
    controller::relocate::{Mover, Subject},
    ec2::{Ec2, Options},
    orchestrator::Unbound,
    sandbox::Policy,
};

use crate::rig::*;

const OUR_POLICY: &str = include_str!("../../deploy/iam-policy.json");

/// A region under `policy`, its controller, and a node in the first zone.
fn under(policy: Policy) -> (Cloud, Driver, String) {
    let cloud = Cloud::with(|model| model.policy = Some(policy));
    let node = NewInstance { tags: map(&[("eks:cluster-name", "prod")]), ..NewInstance::in_zone(A) };
    let (driver, node) = (cloud.controller_with(&["--k8s-tag-cluster-id=prod"]), cloud.add_instance(node));
    (cloud, driver, node)
}

fn live_a_life(cloud: &Cloud, driver: &Client, node: &str) {
    let id =
        driver.made(volume("v").gib(10).with(&[("csi.storage.k8s.io/pvc/name", "data"), ("iopsPerGB", "3")]));
    driver.publish(&id, node).unwrap();
    driver.expand(&id, 20).unwrap();
    driver.modify(&id, &[("throughput", "200")]).unwrap();
    let snapshot =
        driver.snapshot("s", &id, &[("fastSnapshotRestoreAvailabilityZones", B)]).unwrap().snapshot_id;
    let restored =
        driver.made(volume("restored").segments(&[&[(ZONE_ID_KEY, "use1-az2")]]).restoring(&snapshot));
    let cloned = driver.made(volume("cloned").cloning(&id));
    assert_eq!(driver.list_volumes(0, "").unwrap().entries.len(), 3);
    driver.get_volume(&id).unwrap();
    for _ in 0..2 {
        driver.unpublish(&id, node).unwrap();
        driver.delete_snapshot(&snapshot).unwrap();
        for id in [&id, &restored, &cloned] {
            driver.delete(id).unwrap();
        }
    }
    assert!(cloud.volumes().is_empty() && cloud.snapshots().is_empty());
    assert_eq!(cloud.calls().count_outcome("*", "UnauthorizedOperation"), 0);
}

#[test]
fn the_life_cycle_passes_under_each_of_aws_policies_which_allow_no_group_snapshot() {
    in_parallel([Policy::managed_v2(), Policy::cluster_scoped("prod"), Policy::older_example()], |policy| {
        let (cloud, driver, node) = under(policy.unwrap());
        live_a_life(&cloud, &driver, &node);
        let reply = driver.group("g", &[&cloud.old_volume_on(&node)]);
        assert_fails(reply, Code::PermissionDenied, &["ec2:CreateSnapshots"]);
    });
}

#[test]
fn our_policy_names_exactly_the_calls_that_the_code_makes() {
    let policy: serde_json::Value = serde_json::from_str(OUR_POLICY).unwrap();
    let allowed: BTreeSet<_> = (policy["Statement"].as_array().unwrap().iter())
        .flat_map(|statement| statement["Action"].as_array().unwrap())
        .map(|action| action.as_str().unwrap().to_lowercase())
        .collect();
    let mut called = BTreeSet::new();
    let mut paths = vec![std::path::PathBuf::from(concat!(env!("CARGO_MANIFEST_DIR"), "/src/ec2"))];
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
            continue;
        }
        let text = fs::read_to_string(path).unwrap();
        let code: String = text
            .lines()
            .filter(|line| !line.trim().starts_with("//"))
            .flat_map(str::split_whitespace)
            .collect();
        for rest in code.replace("sdk()", "sdk").split("sdk.").skip(1) {
            called.insert(format!("ec2:{}", rest.split('(').next().unwrap().replace('_', "")));
        }
    }
    assert_eq!(allowed, called);
}

#[test]
fn every_action_of_our_policy_works_under_it() {
    let (cloud, driver, node) = under(Policy::from_json(OUR_POLICY).unwrap());
    live_a_life(&cloud, &driver, &node);

    let id = driver
        .made(volume("two zones").zones(&[B, A]).with(&[("multiAZ", "true"), ("tagSpecification_1", "a=1")]));
    driver.publish(&id, &node).unwrap();
    driver.modify(&id, &[("tagSpecification_1", "b=2"), ("tagDeletion_1", "a")]).unwrap();
    driver.snapshot("locked", &id, &[("lockMode", "governance"), ("lockDuration", "1")]).unwrap();
    driver.delete_group(&driver.group("g", &[&id]).unwrap()).unwrap();

    let calls = cloud.calls();
    assert_eq!(calls.count_outcome("*", "UnauthorizedOperation"), 0);
    for action in OUR_POLICY.split('"').filter_map(|word| word.strip_prefix("ec2:")) {
        // Only the steward copies snapshots, and the simulation of schedules does that under this policy.
        assert!(
            ["CreateAction", "CopySnapshot"].contains(&action) || calls.count_outcome(action, "ok") > 0,
            "{action}"
        );
    }
}

/// What `zonal-csi iam-policy` prints.
fn printed_policy(args: &[&str]) -> Result<String, String> {
    let output = Cloud::new().binary().arg("iam-policy").args(args).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    if output.status.success() { Ok(text) } else { Err(text) }
}

#[test]
fn each_feature_works_under_its_own_least_policy_and_not_under_that_for_no_feature() {
    type Use<'a> = &'a (dyn Fn(&Client, &str, &str) -> Reply<()> + Sync);
    let restore = |driver: &Client, id: &str, parameters: Pairs| {
        let snapshot = driver.snapshot("s", id, parameters)?.snapshot_id;
        retrying(|| driver.create(volume("restored").restoring(&snapshot)))?;
        driver.delete_snapshot(&snapshot)
    };
    let features: [(&str, Use); 8] = [
        ("resizing", &|driver, id, _| driver.expand(id, 20).and(driver.modify(id, &[("throughput", "200")]))),
        ("snapshots", &|driver, id, _| restore(driver, id, &[])),
        ("fast-restore", &|driver, id, _| {
            restore(driver, id, &[("fastSnapshotRestoreAvailabilityZones", B)])
        }),
        ("snapshot-locks", &|driver, id, _| {
            driver.snapshot("s", id, &[("lockMode", "governance"), ("lockDuration", "1")]).map(drop)
        }),
        ("group-snapshots", &|driver, id, _| driver.delete_group(&driver.group("g", &[id])?)),
        ("clones", &|driver, id, _| driver.create(volume("cloned").cloning(id)).map(drop)),
        ("tags", &|driver, id, _| {
            driver.modify(id, &[("tagSpecification_1", "b=2"), ("tagDeletion_1", "a")])
        }),
        ("multi-az", &|driver, _, node| {
            driver
                .publish(&driver.made(volume("two").zones(&[B, A]).with(&[("multiAZ", "true")])), node)
                .map(drop)
        }),
    ];
    in_parallel(features, |(feature, use_it)| {
        for named in [&[][..], &[feature]] {
            let (_cloud, driver, node) = under(Policy::from_json(&printed_policy(named).unwrap()).unwrap());
            let id = driver.made(volume("v").gib(10).with(&[("tagSpecification_1", "a=1")]));
            driver.publish(&id, &node).unwrap();
            let outcome =
                use_it(&driver, &id, &node).map_err(|it| it.message().contains("UnauthorizedOperation"));
            assert_eq!(outcome, if named.is_empty() { Err(true) } else { Ok(()) }, "{feature}");
            driver.unpublish(&id, &node).unwrap();
            driver.delete(&id).unwrap();
        }
    });
}

#[test]
fn the_policy_for_all_features_is_the_shipped_one_and_a_key_is_named_by_its_own_arn() {
    let json = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
    assert_eq!(json(&printed_policy(&["all"]).unwrap()), json(OUR_POLICY));
    assert_eq!(printed_policy(&["Moves,tags"]), printed_policy(&["tags", "moves"]));
    assert_has(&printed_policy(&["snapshot"]).unwrap_err(), &["snapshots"]);
    let key = "arn:aws:kms:us-east-1:111122223333:key/abc";
    assert_has(&printed_policy(&["--kms-key", key]).unwrap(), &[key, "kms:ReEncrypt*", "kms:CreateGrant"]);
    assert_has(
        &printed_policy(&["--kms-key", &key.replace("key/", "alias/")]).unwrap_err(),
        &["not an alias"],
    );
}

#[test]
fn a_volume_can_be_moved_under_the_least_policy_for_moves() {
    let (cloud, driver, _) = under(Policy::from_json(&printed_policy(&["moves"]).unwrap()).unwrap());
    let source = driver.made(volume("v")).parse().unwrap();
    let copies = cloud.runtime.block_on(async {
        let options =
            Options { max_read_lag: Duration::from_millis(50), describe_rate: 40.0, ..Options::default() };
        let ec2 = Ec2::new(&sdk_config(cloud.server.ec2_url()), options);
        let mover = Mover { ec2: &ec2, patience: Duration::from_secs(60), report: &drop };
        mover.relocate(&[Subject { volume: &source, binding: &Unbound }], &B.parse().unwrap()).await
    });
    let copy = copies.unwrap().remove(0).id;
    assert_fails(driver.publish(source.as_str(), &cloud.node(A)), Code::FailedPrecondition, &[copy.as_str()]);
    driver.publish(copy.as_str(), &cloud.node(B)).unwrap();
    assert_eq!(driver.made(volume("v").zones(&[])), copy.as_str());
    assert!(cloud.snapshots().is_empty());
}

#[test]
fn our_policy_allows_nothing_on_what_is_not_ours_and_the_advice_names_the_tag_that_mends_it() {
    let (cloud, driver, node) = under(Policy::from_json(OUR_POLICY).unwrap());
    let [held, member] = [(); 2].map(|()| cloud.old_volume_on(&node));
    let [loose, spare] = [(); 2].map(|()| cloud.old_volume(A));
    let snapshot = cloud.add_snapshot(&loose, &[]).unwrap();
    type Call<'a> = &'a dyn Fn() -> Reply<()>;
    let calls: [(&str, &str, Call); 11] = [
        ("AttachVolume", &loose, &|| driver.publish(&loose, &node).map(drop)),
        ("DetachVolume", &held, &|| driver.unpublish(&held, &node)),
        ("DeleteVolume", &spare, &|| driver.delete(&spare)),
        ("ModifyVolume", &loose, &|| driver.expand(&loose, 2).map(drop)),
        ("CreateTags", &loose, &|| driver.modify(&loose, &[("tagSpecification_1", "a=b")])),
        ("DeleteTags", &loose, &|| driver.modify(&loose, &[("tagDeletion_1", "a")])),
        ("CopyVolumes", &held, &|| driver.create(volume("cloned").cloning(&held)).map(drop)),
        ("CreateVolume", &snapshot, &|| driver.create(volume("restored").restoring(&snapshot)).map(drop)),
        ("CreateSnapshot", &loose, &|| driver.snapshot("s", &loose, &[]).map(drop)),
        ("CreateSnapshots", &member, &|| driver.group("g", &[&member]).map(drop)),
        ("DeleteSnapshot", &snapshot, &|| driver.delete_snapshot(&snapshot)),
    ];
    let mut advised = Vec::new();
    for (action, id, call) in calls {
        let said = call().unwrap_err();
        assert_fails::<()>(Err(said.clone()), Code::PermissionDenied, &[action]);
        assert!(!said.message().contains("allow ec2:"), "{said}");
        let (_, advice) =
            said.message().split_once(&format!("tag {id} with ")).unwrap_or_else(|| panic!("{said}"));
        let (key, value) = advice.split([' ', ',']).next().unwrap().split_once('=').unwrap();
        advised.push((id, key.to_owned(), value.to_owned()));
    }
    assert!(cloud.call_log().iter().all(|call| call.action.starts_with("Describe") || !call.executed));

    cloud.configure(|model| model.policy = None);
    for (id, key, value) in advised {
        let tag = aws_sdk_ec2::types::Tag::builder().key(key).value(value).build();
        let tagging = sdk_client(cloud.server.ec2_url()).create_tags().resources(id).tags(tag).send();
        cloud.runtime.block_on(tagging).unwrap();
    }
    cloud.configure(|model| model.policy = Some(Policy::from_json(OUR_POLICY).unwrap()));
    for (action, _, call) in calls {
        retrying(call).expect(action);
    }
}

#[test]
fn a_denial_that_the_usual_tag_does_not_explain_names_the_action_or_the_clusters_tag() {
    let (cloud, driver, node) = under(Policy::cluster_scoped("prod").unwrap());
    let (ours, denied) = (driver.made(volume("v")), Code::PermissionDenied);
    let stranger = cloud.node(A);
    let advice = format!("tag {stranger} with ebs.csi.aws.com/cluster-name");
    assert_fails(driver.publish(&ours, &stranger), denied, &["allow ec2:AttachVolume", &advice]);

    let unnamed = cloud.add_volume(NewVolume::in_zone(A).tag("ebs.csi.aws.com/cluster", "true")).unwrap();
    let advice = format!("tag {unnamed} with ebs.csi.aws.com/cluster-name");
    assert_fails(driver.publish(&unnamed, &node), denied, &["allow ec2:AttachVolume", &advice]);
    assert_fails(cloud.controller().create(volume("w")), denied, &["allow ec2:CreateVolume", "--cluster-id"]);

    // This denial names no resource, as EC2's older messages do not.
    cloud.inject(Fault::error("AttachVolume", "UnauthorizedOperation"));
    let untagged = cloud.old_volume(A);
    let advice = format!("tag {untagged} with ebs.csi.aws.com/cluster=true");
    assert_fails(driver.publish(&untagged, &node), denied, &[&advice]);
    let said = driver.publish(&ours, &node).unwrap_err();
    assert!(said.message().contains("allow ec2:AttachVolume") && !said.message().contains("tag "), "{said}");
}
