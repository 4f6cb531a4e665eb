//! A StorageClass's parameters, as the incumbent takes them and as people type them.

use pb::{
    controller_client::ControllerClient,
    volume_capability::{AccessType, MountVolume},
};

use crate::rig::*;

/// Type, IOPS and throughput.
type Performance<'a> = (&'a str, Option<u32>, Option<u32>);

fn filesystem(name: &str) -> pb::VolumeCapability {
    let mount = MountVolume { fs_type: name.into(), ..Default::default() };
    capability(AccessType::Mount(mount), Mode::SingleNodeWriter)
}

#[test]
fn type_iops_and_throughput_reach_ec2_fitted_to_the_types_range() {
    let cloud = Cloud::new();
    let driver = cloud.controller();
    let raise = ("allowAutoIOPSPerGBIncrease", "true");
    let cases: [(i64, Pairs, Performance); 14] = [
        (10, &[], ("gp3", Some(3000), Some(125))),
        (
            10,
            &[("fsType", "xfs"), ("blockExpress", "true"), ("throughput", "0")],
            ("gp3", Some(3000), Some(125)),
        ),
        (10, &[("iops", "4000"), ("throughput", "500")], ("gp3", Some(4000), Some(500))),
        (
            10,
            &[(" Type ", " GP3\n"), ("IOPS", "\t4000 "), ("Throughput", "\u{a0}500")],
            ("gp3", Some(4000), Some(500)),
        ),
        (10, &[("type", ""), ("iops", " ")], ("gp3", Some(3000), Some(125))),
        (100, &[("type", "gp2"), ("iopsPerGB", "50")], ("gp2", Some(300), None)),
        (10, &[("type", "io2"), ("iopspergb", "50")], ("io2", Some(500), None)),
        (10, &[("iopsPerGB", "3")], ("gp3", Some(3000), Some(125))),
        (10, &[("type", "io1"), ("iopsPerGB", "500")], ("io1", Some(500), None)),
        (2000, &[("type", "io1"), ("iopsPerGB", "50")], ("io1", Some(64_000), None)),
        (1000, &[("type", "io2"), ("iopsPerGB", "2147483647")], ("io2", Some(256_000), None)),
        (10, &[("type", "io1"), ("iopsPerGB", "2"), raise], ("io1", Some(100), None)),
        (10, &[("iops", "1500")], ("gp3", Some(3000), Some(125))),
        (10, &[("iops", "100"), raise], ("gp3", Some(3000), Some(125))),
    ];
    in_parallel(cases.into_iter().enumerate(), |(number, (gib, class, expected))| {
        let id = driver.made(volume(&format!("v{number}")).gib(gib).with(class));
        let made = cloud.volume(&id).unwrap().settings;
        assert_eq!((made.volume_type.as_str(), made.iops, made.throughput), expected, "{class:?}");
    });
}

#[test]
fn explicit_iops_beyond_the_limit_are_clamped_with_a_warning() {
    let cloud = Cloud::new();
    let driver = cloud.controller();
    let request = volume("v").gib(10).with(&[("iops", "16000")]);
    let id = driver.made(request.clone());
    assert_eq!(cloud.only_volume().settings.iops, Some(5000));
    let log = driver.log();
    assert_has(log.lines().find(|line| line.contains("WARN")).unwrap(), &["clamped", "16000", "5000"]);
    assert_eq!(cloud.controller().made(request), id);
}

#[test]
fn encryption_follows_any_spelling_of_true_and_any_key() {
    let cloud = Cloud::new();
    let driver = cloud.controller();
    let arn = "arn:aws:kms:us-east-1:123456789012:key/AbC";
    let key_of =
        |name: &str, class: Pairs| cloud.volume(&driver.made(volume(name).with(class))).unwrap().kms_key;
    for (number, value) in ["true", "True", "TRUE", " true ", "true\r\n"].into_iter().enumerate() {
        assert!(key_of(&format!("yes{number}"), &[("Encrypted", value)]).is_some(), "{value:?}");
    }
    for value in ["False", "no", "0", "Off"] {
        assert_eq!(key_of(value, &[("encrypted", value)]), None);
    }
    assert_eq!(key_of("keyed", &[("kmskeyid", &format!(" {arn} "))]).as_deref(), Some(arn));
    assert_eq!(key_of("both", &[("kmsKeyId", arn), ("encrypted", "false")]).as_deref(), Some(arn));
}

#[test]
fn what_is_mistyped_or_ambiguous_is_refused_with_the_fix() {
    let cloud = Cloud::new();
    let driver = cloud.controller();
    let classes: [(Pairs, &[&str]); 20] = [
        (&[("encrypted", "ture")], &["encrypted", "ture"]),
        (&[("encrypted", "yes")], &["encrypted", "\"true\""]),
        (&[("encrypted", "ture"), ("kmsKeyId", "key")], &["ture"]),
        (&[("encrypted", "true"), ("Encrypted", "false")], &["encrypted", "twice"]),
        (&[("encypted", "true")], &["encypted", "encrypted"]),
        (&[("zone", A)], &["topology_request", "allowedTopologies"]),
        (&[("availability_zones", A)], &["topology_request"]),
        (&[("kms_key_id", "key")], &["kmsKeyId"]),
        (&[("iops-per-gb", "5")], &["iopsPerGB"]),
        (&[("tagSpec_1", "a=b")], &["tagSpecification"]),
        (&[("iops", "3,000")], &["iops", "3,000"]),
        (&[("iops", "3.000")], &["iops", "3.000"]),
        (&[("iops", "-3000")], &["iops"]),
        (&[("iops", "2147483648")], &["iops"]),
        (&[("throughput", "250MiB")], &["throughput", "250MiB"]),
        (&[("iops", "3000"), ("iopsPerGB", "50")], &["iops", "iopsPerGB"]),
        (&[("type", "io2")], &["iops"]),
        (&[("type", "io2"), ("iopsPerGB", "1")], &["allowAutoIOPSPerGBIncrease"]),
        (&[("type", "gp4")], &["gp4"]),
        (&[("blockSize", "4096 -F")], &["blockSize"]),
    ];
    for (class, words) in classes {
        assert_fails(driver.create(volume("v").gib(10).with(class)), Code::InvalidArgument, words);
    }
    assert!(cloud.volumes().is_empty());
}

#[test]
fn filesystem_options_reach_the_node_under_the_incumbents_context_keys() {
    let cloud = Cloud::new();
    let driver = cloud.controller();
    let class = [
        ("blockSize", "4096"),
        ("inodeSize", "512"),
        ("bytesPerInode", "8192"),
        ("numberOfInodes", "1000"),
        ("ext4BigAlloc", "true"),
        ("ext4ClusterSize", "16384"),
        ("ext4EncryptionSupport", "true"),
        ("blockAttachUntilInitialized", "true"),
    ];
    let expected = class.iter().map(|(key, value)| (key.to_lowercase(), value.to_string())).collect();
    assert_eq!(driver.create(volume("v").with(&class)).unwrap().volume_context, expected);
    assert!(driver.create(volume("plain")).unwrap().volume_context.is_empty());
}

#[test]
fn filesystem_options_that_cannot_apply_are_refused_before_anything_is_made() {
    let cloud = Cloud::new();
    let driver = cloud.controller();
    for (capability, key, value, named) in [
        (block(Mode::SingleNodeWriter), "blockSize", "4096", "block"),
        (filesystem("xfs"), "bytesPerInode", "8192", "xfs"),
        (filesystem("ext3"), "ext4BigAlloc", "true", "ext3"),
        (filesystem("ext4"), "ext4ClusterSize", "16384", "ext4BigAlloc"),
    ] {
        let reply = driver.create(volume("v").used_as(capability).with(&[(key, value)]));
        assert_fails(reply, Code::InvalidArgument, &[key, named]);
    }
    assert_fails(driver.create(volume("v").used_as(filesystem("ntfs"))), Code::InvalidArgument, &["Windows"]);
    assert_eq!(cloud.count("CreateVolume"), 0);
}

#[test]
fn mutable_parameters_override_the_storage_class_at_creation() {
    let cloud = Cloud::new();
    let driver = cloud.controller();
    let class = [("type", "io1"), ("iopsPerGB", "20"), ("tagSpecification_1", "tier=slow")];
    let request =
        |mutable: Pairs| volume("v").gib(20).with(&class).edit(|it| it.mutable_parameters = map(mutable));
    for refused in ["tagDeletion_1", "encrypted"] {
        assert_fails(driver.create(request(&[(refused, "true")])), Code::InvalidArgument, &[]);
    }
    let id = driver.made(request(&[
        ("type", "gp3"),
        ("iops", "6000"),
        ("throughput", "300"),
        ("tagSpecification_9", "tier=fast"),
    ]));
    driver.expand(&id, 1000).unwrap();
    let made = cloud.only_volume();
    let settings = &made.settings;
    assert_eq!(
        (settings.volume_type.as_str(), settings.iops, settings.throughput),
        ("gp3", Some(6000), Some(300))
    );
    assert_eq!(made.tag("tier"), Some("fast"));
}

#[test]
fn the_filesystem_parameter_reaches_the_node_only_if_the_capability_names_none() {
    let cloud = Cloud::new();
    let driver = cloud.controller();
    let request = |own: &str| volume(&format!("v{own}")).used_as(filesystem(own));
    let context = |own| driver.create(request(own).with(&[("fsType", "XFS")])).unwrap().volume_context;
    assert_eq!((context(""), context("ext4")), (map(&[("fstype", "xfs")]), map(&[])));
    let for_ext = request("").with(&[("fsType", "xfs"), ("bytesPerInode", "8192")]);
    assert_fails(driver.create(for_ext), Code::InvalidArgument, &["xfs"]);
}

#[test]
fn an_attributes_class_with_too_few_iops_gives_gp3_its_free_minimum() {
    let cloud = Cloud::new();
    let driver = cloud.controller();
    let id = driver.made(volume("v").gib(10).with(&[("iops", "4000")]));
    driver.modify(&id, &[("iops", "1500")]).unwrap();
    assert_eq!(cloud.only_volume().settings.iops, Some(3000));
}

#[test]
fn a_volume_is_registered_whatever_its_parameters_are() {
    let cloud = Cloud::new();
    let request = pb::ValidateVolumeCapabilitiesRequest {
        volume_id: cloud.old_volume(A),
        volume_capabilities: vec![mount(Mode::SingleNodeReaderOnly), block(Mode::SingleNodeWriter)],
        parameters: map(&[("skuname", "Premium_LRS")]),
        ..Default::default()
    };
    let reply = cloud.controller().call(ControllerClient::validate_volume_capabilities, request).unwrap();
    assert_eq!(reply.confirmed.unwrap().parameters, map(&[]));
}
