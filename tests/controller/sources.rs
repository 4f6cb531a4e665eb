//! Volumes restored from snapshots, and clones.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
};

use pb::controller_client::ControllerClient;
use zonal_csi::sandbox::{Model, Options, Sandbox, Storage};

use crate::rig::*;

#[test]
fn real_bytes_survive_snapshot_restore_clone_and_expand() {
    let cloud = Cloud::new();
    let directory = cloud.path("box");
    let options =
        Options { storage: Storage::Files, model: Model::instant(), ..Options::new(&directory, &[A]) };
    let sandbox = cloud.runtime.block_on(Sandbox::start(options)).unwrap();
    let driver = cloud.start(cloud.command(&[]).envs(sandbox.nodes[0].env.clone()));
    let disk = |id: &str| {
        let mut paths = fs::read_dir(directory.join("disks")).unwrap().map(|entry| entry.unwrap().path());
        let path = paths.find(|path| path.to_str().unwrap().contains(id)).unwrap();
        File::options().read(true).write(true).open(path).unwrap()
    };
    let last_word = GIB.cast_unsigned() - 6;
    let size_and_word = |id: &str| {
        let mut word = [0; 6];
        disk(id).read_exact_at(&mut word, last_word).unwrap();
        (disk(id).metadata().unwrap().len() >> 30, word)
    };

    let source = driver.made(volume("source"));
    disk(&source).write_all_at(b"before", last_word).unwrap();
    let snapshot = driver.snapshot("s", &source, &[]).unwrap().snapshot_id;
    disk(&source).write_all_at(b"after!", last_word).unwrap();
    let restored = driver.made(volume("restored").gib(2).zones(&[C]).restoring(&snapshot));
    let cloned = driver.made(volume("cloned").gib(3).cloning(&source));
    driver.expand(&source, 4).unwrap();
    driver.delete_snapshot(&snapshot).unwrap();

    assert_eq!(size_and_word(&restored), (2, *b"before"));
    assert_eq!(size_and_word(&cloned), (3, *b"after!"));
    assert_eq!(size_and_word(&source), (4, *b"after!"));
    cloud.runtime.block_on(sandbox.stop()).unwrap();
}

#[test]
fn a_restore_goes_to_any_zone_is_at_least_the_snapshots_size_and_reports_its_source() {
    let cloud = Cloud::new();
    let driver = cloud.controller();
    let snapshot = cloud.add_snapshot(&driver.made(volume("source").gib(5)), &[]).unwrap();
    for (request, gib) in
        [(volume("unsized").bytes(0, 0), 5), (volume("small"), 5), (volume("large").gib(8), 8)]
    {
        let request = request.zones(&[B]).restoring(&snapshot).with(&[("volumeInitializationRate", "200")]);
        let reply = driver.create(request.clone()).unwrap();
        assert_eq!(
            (reply.capacity_bytes, &reply.content_source),
            (gib * GIB, &request.volume_content_source)
        );
        let made = cloud.volume(&reply.volume_id).unwrap();
        assert_eq!((made.zone.as_str(), made.snapshot_id.as_ref()), (B, Some(&snapshot)));
        assert_eq!(made.initialization_rate, Some(200));
        assert_eq!(driver.create(request).unwrap(), reply);
    }
    assert_fails(
        driver.create(volume("capped").bytes(GIB, 2 * GIB).restoring(&snapshot)),
        Code::OutOfRange,
        &[],
    );
    driver.create(volume("no source").with(&[("volumeInitializationRate", "200")])).unwrap();
}

#[test]
fn a_source_that_is_missing_or_pending_makes_no_volume() {
    let cloud = Cloud::with(|model| model.timing.snapshot = lasting(3_600_000));
    let (driver, source) = (cloud.controller(), cloud.old_volume(A));
    for missing in ["snap-0123456789abcdef0", "nonsense"] {
        assert_fails(driver.create(volume("v").restoring(missing)), Code::NotFound, &[missing]);
    }
    assert_fails(driver.create(volume("v").cloning(NO_VOLUME)), Code::NotFound, &[NO_VOLUME]);
    let pending = driver.snapshot("s", &source, &[]).unwrap().snapshot_id;
    driver.assert_stalls(|driver| driver.create(volume("v").restoring(&pending)), &[&pending, "pending"]);
    cloud.only_volume();
}

#[test]
fn a_retry_finds_its_volume_after_the_source_is_gone() {
    let cloud = Cloud::new();
    let (driver, source) = (cloud.controller(), cloud.old_volume(A));
    let snapshot = cloud.add_snapshot(&source, &[]).unwrap();
    let requests = [volume("restored").restoring(&snapshot), volume("cloned").cloning(&source)];
    let ids = requests.clone().map(|request| driver.made(request));
    driver.delete_snapshot(&snapshot).unwrap();
    driver.delete(&source).unwrap();
    let restarted = cloud.controller();
    assert_eq!(requests.map(|request| restarted.made(request)), ids);
}

#[test]
fn a_clone_is_one_copy_in_its_sources_zone_with_the_classs_settings() {
    let cloud = Cloud::new();
    let (driver, source) = (cloud.controller(), cloud.old_volume(B));
    let request = volume("clone").gib(10).cloning(&source).with(&[("iops", "4000"), ("kmsKeyId", "other")]);
    assert_fails(driver.create(request.clone().zones(&[A, C])), Code::ResourceExhausted, &[&source, B]);

    cloud.inject(Fault::lost_reply("CopyVolumes").times(1));
    let reply = driver.create(request.clone().zones(&[A, B]).preferring(&[A])).unwrap();
    assert_eq!((zones_of(&reply), &reply.content_source), (vec![B], &request.volume_content_source));
    let clone = cloud.volume(&reply.volume_id).unwrap();
    assert_eq!((clone.source_volume_id.as_ref(), clone.tag(NAME_TAG)), (Some(&source), Some("clone")));
    assert_eq!((clone.settings.volume_type.as_str(), clone.settings.iops), ("gp3", Some(4000)));
    assert!(clone.kms_key.unwrap().ends_with("key/other"));
    assert_eq!(cloud.volumes().len(), 2);

    let plain = volume("plain").zones(&[B]).cloning(&clone.id).with(&[("encrypted", "false")]);
    assert_fails(driver.create(plain), Code::InvalidArgument, &["encrypted"]);
}

#[test]
fn while_a_clone_initializes_a_second_is_refused_and_a_publish_waits_only_if_the_class_says() {
    let cloud = Cloud::with(|model| model.timing.initialize = lasting(3_600_000));
    let (driver, source, node) = (cloud.controller(), cloud.old_volume(A), cloud.node(A));
    let clone =
        driver.create(volume("clone").cloning(&source).with(&[("blockAttachUntilInitialized", "true")]));
    let pb::Volume { volume_id: id, volume_context, .. } = clone.unwrap();
    let second = driver.create(volume("second").cloning(&source));
    assert_fails(second, Code::ResourceExhausted, &["CopyVolumesLimitExceeded"]);

    driver.publish(&id, &node).unwrap();
    driver.unpublish(&id, &node).unwrap();
    let request = publication(&id, &node, mount(Mode::SingleNodeWriter));
    let request = pb::ControllerPublishVolumeRequest { volume_context, ..request };
    let publish = |driver: &Client| driver.call(ControllerClient::controller_publish_volume, request.clone());
    driver.assert_stalls(publish, &[&id, "initializing"]);
    assert!(cloud.holders(&id).is_empty());
    cloud.edit_volume(&id, |volume| volume.initializing = false).unwrap();
    publish(&driver).unwrap();
    cloud.device(&id, &node);
}
