//! A move as EC2 sees it.

use std::time::Duration;

use tokio::time::sleep;
use zonal_csi::{
    controller::relocate::{Mover, Status, Subject},
    model::{Kind, VolumeId, tags},
    orchestrator::Unbound,
    sandbox::{Delay, Effect, Fault, Instance, NewVolume, Policy},
};

use crate::{process::Process, rig::*};

#[tokio::test(start_paused = true)]
async fn the_copy_has_the_sources_data_shape_key_and_tags() {
    for (volume_type, iops, multi_attach) in
        [("gp3", Some(4_000), false), ("gp2", None, false), ("io2", Some(900), true)]
    {
        let rig = Rig::new();
        let new = csi_volume("db").tag("team", "a*b <&>");
        let kms_key = Some("alias/databases".to_owned());
        let source = rig.written(NewVolume {
            size_gib: 20,
            volume_type: volume_type.into(),
            iops,
            multi_attach,
            kms_key,
            ..new
        });
        let tags = rig.volume(&source).tags;

        let copy = rig.relocate(&source, B).await.unwrap();
        assert_eq!(rig.assert_moved(&source, &["first"]), copy);
        let (old, mut new) = (rig.volume(&source), rig.volume(&copy));
        assert_eq!(
            format!("{:?}", (new.settings, new.kms_key)),
            format!("{:?}", (old.settings, old.kms_key))
        );
        new.tags.retain(|key, _| !key.starts_with("zonal.ebs.csi/"));
        assert_eq!(new.tags, tags);
    }
}

#[tokio::test(start_paused = true)]
async fn a_publish_of_the_source_names_the_copy_which_is_published_as_the_source_was() {
    let rig = Rig::new();
    let source = rig.written(NewVolume { kms_key: Some("alias/databases".into()), ..csi_volume("db") });
    let copy = rig.relocate(&source, B).await.unwrap();

    let refusal = rig.publish(&source, &rig.node_a).await.unwrap_err();
    assert!(refusal.kind == Kind::FailedPrecondition && refusal.message.contains(&copy), "{refusal}");
    // An encrypted volume that was moved before its first mount must still be formatted.
    assert!(rig.publish(&copy, &rig.node_b).await.unwrap().noise_is_blank());
}

#[tokio::test(start_paused = true)]
async fn awss_managed_policies_allow_a_move_an_abort_and_the_use_of_the_copy() {
    for policy in [Policy::managed_v2(), Policy::cluster_scoped("prod")] {
        let rig = Rig::new();
        let source =
            rig.written(csi_volume("db").tag(tags::CLUSTER_NAME, "prod").tag(tags::PVC_NAME, "data"));
        let in_cluster =
            |node: &mut Instance| drop(node.tags.insert(tags::CLUSTER_NAME.into(), "prod".into()));
        rig.region.edit_instance(&rig.node_b, in_cluster).unwrap();
        rig.region.configure(|model| model.policy = Some(policy.unwrap()));
        rig.region.inject(Fault::ends_in_failure("CreateVolume").times(1));
        assert!(rig.relocate(&source, B).await.unwrap_err().message.contains("state error"));
        rig.abort(&source).await.unwrap();
        rig.assert_unmoved(&source);

        let copy = rig.relocate(&source, B).await.unwrap();
        rig.assert_moved(&source, &["first"]);
        rig.publish(&copy, &rig.node_b).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_running_workload_keeps_its_volume_and_every_write_until_it_stops() {
    let rig = Rig::new();
    let source = rig.written(csi_volume("db"));
    rig.publish(&source, &rig.node_a).await.unwrap();
    sleep(LAG).await;
    let workload = async {
        until(|| rig.tag(&source, tags::MOVING).is_some()).await;
        assert_eq!(rig.region.snapshots().len(), 1, "a first snapshot comes before any downtime");
        sleep(Duration::from_secs(60)).await;
        assert!(rig.region.write(&rig.node_a, &source, "last"));
        // The move cannot know that its reads have caught up, so it must wait all the same.
        rig.region.configure(|model| model.read_lag = Duration::ZERO);
        rig.region.detach(&source, &rig.node_a).unwrap();
        let detached = rig.region.now();
        assert_eq!(rig.publish(&source, &rig.node_a).await.unwrap_err().kind, Kind::FailedPrecondition);
        until(|| rig.region.snapshots().len() == 2).await;
        let last = rig.region.snapshots().iter().map(|snapshot| snapshot.started_at).max().unwrap();
        assert!(Duration::from_millis(last - detached) >= LAG, "a stale read was taken for a detach");
    };
    futures::join!(rig.relocate(&source, B), workload).0.unwrap();
    rig.assert_moved(&source, &["first", "last"]);
}

#[tokio::test(start_paused = true)]
async fn a_workload_that_never_stops_is_named_and_never_detached() {
    let rig = Rig::new();
    let source = rig.written(csi_volume("db"));
    rig.write_by_hand(&source, "second");
    let error = rig.relocate(&source, B).await.unwrap_err();
    assert!(error.message.contains(&rig.node_a) && error.message.contains("--abort"), "{error}");

    rig.abort(&source).await.unwrap();
    rig.assert_unmoved(&source);
    assert!(rig.region.write(&rig.node_a, &source, "third"));
}

#[tokio::test(start_paused = true)]
async fn a_copy_is_discarded_if_the_source_was_attached_while_it_was_made() {
    let rig = Rig::new();
    let source = rig.written(csi_volume("db"));
    let intruder = async {
        until(|| !rig.copies_of(&source).is_empty()).await;
        let stale = rig.copies_of(&source).remove(0).id;
        rig.write_by_hand(&source, "second");
        assert_eq!(rig.publish(&stale, &rig.node_b).await.unwrap_err().kind, Kind::FailedPrecondition);
        sleep(LAG * 3).await;
        rig.region.detach(&source, &rig.node_a).unwrap();
    };
    futures::join!(rig.relocate(&source, B), intruder).0.unwrap();
    rig.assert_moved(&source, &["first", "second"]);
}

#[tokio::test(start_paused = true)]
async fn a_source_that_could_not_be_watched_is_copied_again() {
    let rig = Rig::new();
    rig.region.configure(|model| model.timing.snapshot = Delay::Fixed(Duration::from_secs(20)));
    let source = rig.written(csi_volume("db"));
    let intruder = async {
        until(|| !rig.region.snapshots().is_empty()).await;
        rig.region.inject(Fault::error("DescribeVolumes", "InternalError"));
        rig.write_by_hand(&source, "unseen");
        rig.region.detach(&source, &rig.node_a).unwrap();
        sleep(Duration::from_secs(45)).await;
        rig.region.clear_faults();
    };
    futures::join!(rig.relocate(&source, B), intruder).0.unwrap();
    rig.assert_moved(&source, &["first", "unseen"]);
}

/// A move of a new volume that dies with its `writes`th write on the way. `None` if it has fewer.
async fn killed_at(writes: i64) -> Option<(Rig, String)> {
    let (rig, process) = (Rig::new(), Process::default());
    let source = rig.written(csi_volume("db"));
    process.kill_at_write(writes);
    let outcome = process.run(relocate(&rig.connect(&process), &source.parse().unwrap(), &Unbound, B)).await;
    assert!(writes > 7 || outcome.is_none(), "a move has more steps than that: {outcome:?}");
    sleep(Duration::from_secs(1)).await;
    outcome.is_none().then_some((rig, source))
}

#[tokio::test(start_paused = true)]
async fn killed_after_any_step_it_resumes_with_what_was_written_meanwhile() {
    for writes in 1.. {
        let Some((rig, source)) = killed_at(writes).await else { break };
        let mut records = vec!["first"];
        if rig.tag(&source, tags::MOVED_TO).is_none() {
            rig.write_by_hand(&source, "meanwhile");
            rig.region.detach(&source, &rig.node_a).unwrap();
            records.push("meanwhile");
        }
        rig.relocate(&source, B).await.unwrap();
        rig.assert_moved(&source, &records);
    }
}

#[tokio::test(start_paused = true)]
async fn abort_restores_everything_up_to_the_swap_and_is_refused_after_it() {
    for writes in 1.. {
        let Some((rig, source)) = killed_at(writes).await else { break };
        if let Some(copy) = rig.tag(&source, tags::MOVED_TO) {
            assert!(rig.abort(&source).await.unwrap_err().message.contains(&copy));
            assert!(rig.volume(&copy).is_live());
        } else {
            rig.abort(&source).await.unwrap();
            rig.assert_unmoved(&source);
            rig.publish(&source, &rig.node_a).await.unwrap();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_source_attached_by_hand_after_the_swap_stops_the_move_and_can_be_taken_back() {
    let (rig, source) = killed_at(5).await.unwrap();
    assert!(rig.tag(&source, tags::MOVED_TO).is_some());
    rig.write_by_hand(&source, "second");
    let error = rig.relocate(&source, B).await.unwrap_err();
    assert!(error.message.contains("has been attached since"), "{error}");

    rig.region.detach(&source, &rig.node_a).unwrap();
    rig.region.edit_volume(&source, |volume| drop(volume.tags.remove(tags::MOVED_TO))).unwrap();
    rig.relocate(&source, B).await.unwrap();
    rig.assert_moved(&source, &["first", "second"]);
}

#[tokio::test(start_paused = true)]
async fn a_copy_that_a_killed_run_asked_for_is_discarded_even_if_it_appears_late() {
    let (rig, process) = (Rig::new(), Process::default());
    let source = rig.written(csi_volume("db"));
    rig.region.inject(Fault::delay("CreateVolume", Duration::from_secs(14)).times(1));
    process.kill_at_write(4);
    assert!(
        process.run(relocate(&rig.connect(&process), &source.parse().unwrap(), &Unbound, B)).await.is_none()
    );
    rig.relocate(&source, B).await.unwrap();
    rig.assert_moved(&source, &["first"]);
    assert_eq!(rig.region.volumes_where(|_| true).len(), 3, "the late copy was made, and deleted");
}

#[tokio::test(start_paused = true)]
async fn two_at_once_never_make_a_second_copy() {
    for head_start in (0..14_000).step_by(700).map(Duration::from_millis) {
        let rig = Rig::new();
        let source = rig.written(csi_volume("db"));
        let second = async {
            sleep(head_start).await;
            rig.relocate(&source, B).await
        };
        let (first, second) = tokio::select! {
            outcomes = futures::future::join(rig.relocate(&source, B), second) => outcomes,
            () = until(|| rig.copies_of(&source).len() > 1) => panic!("two copies, {head_start:?} apart"),
        };
        let copy = rig.assert_moved(&source, &["first"]);
        assert!(first.is_ok() || second.is_ok());
        for outcome in [first, second] {
            assert!(
                outcome.as_ref().map_or_else(|error| error.kind == Kind::Aborted, |id| *id == copy),
                "{outcome:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_says_why_swaps_nothing_and_is_not_remembered() {
    let faults = [
        (Fault::new("CreateVolume", Effect::BrokenKey), "kms:CreateGrant"),
        (Fault::no_capacity(B), "InsufficientVolumeCapacity"),
        (Fault::ends_in_failure("CreateSnapshot"), "failed with"),
        (Fault::ends_in_failure("CreateVolume"), "state error"),
        (Fault::error("CreateSnapshot", "UnauthorizedOperation"), "ec2:CreateSnapshot"),
    ];
    for (fault, words) in faults {
        let rig = Rig::new();
        let source = rig.written(NewVolume { kms_key: Some("alias/databases".into()), ..csi_volume("db") });
        rig.region.inject(fault);
        let error = rig.relocate(&source, B).await.unwrap_err();
        assert!(error.message.contains(words) && error.message.contains(&source), "{error}");
        assert_eq!(rig.tag(&source, tags::MOVED_TO), None);

        rig.region.clear_faults();
        rig.relocate(&source, B).await.unwrap();
        rig.assert_moved(&source, &["first"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_reply_to_any_write_leaks_nothing() {
    for action in ["CreateTags", "CreateSnapshot", "CreateVolume", "DeleteTags", "DeleteSnapshot"] {
        let rig = Rig::new();
        let source = rig.written(csi_volume("db"));
        rig.region.inject(Fault::lost_reply(action).times(5));
        rig.relocate(&source, B).await.unwrap();
        rig.assert_moved(&source, &["first"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_move_that_cannot_be_made_changes_nothing() {
    let rig = Rig::new();
    let add = |new| rig.region.add_volume(new).unwrap();
    let multi_az = add(csi_volume("two"));
    rig.region.edit_volume(&multi_az, |volume| volume.standby_zone = Some(C.into())).unwrap();
    let cases = [
        (add(csi_volume("db")), "us-east-1z", "us-east-1a, us-east-1b"),
        ("vol-0123456789abcdef0".to_owned(), B, "does not exist"),
        (add(csi_volume("other").tag(tags::MOVING, C)), B, "is being moved to \"us-east-1c\""),
        (add(csi_volume("draft").tag(tags::UNFINISHED_COPY, "vol-1")), B, "unfinished copy"),
        (add((0..46).fold(csi_volume("full"), |new, n| new.tag(&format!("k{n}"), ""))), B, "no room"),
        (multi_az, B, "Multi-AZ"),
    ];
    for (id, to, words) in cases {
        let error = rig.relocate(&id, to).await.unwrap_err();
        assert!(error.message.contains(words), "{error}");
    }
    assert_eq!(rig.region.calls().count("*"), rig.region.calls().count("Describe*"));
}

#[tokio::test(start_paused = true)]
async fn a_copy_moves_on_and_its_first_source_cannot_disturb_it() {
    let rig = Rig::new();
    let source = rig.written(csi_volume("db"));
    let middle = rig.relocate(&source, B).await.unwrap();
    let last = rig.relocate(&middle, C).await.unwrap();
    assert!(rig.relocate(&source, B).await.unwrap_err().message.contains("moved on"));

    let named = rig.region.volumes_where(|volume| volume.tags.contains_key(tags::VOLUME_NAME));
    assert_eq!((named.len(), &named[0].id, rig.region.volumes().len()), (1, &last, 3));
    assert_eq!(rig.region.content(&last).unwrap(), ["first"]);
}

#[tokio::test(start_paused = true)]
async fn of_volumes_that_move_together_none_is_swapped_until_all_have_a_copy() {
    let rig = Rig::new();
    let ids: [VolumeId; 2] = ["db", "log"].map(|name| rig.written(csi_volume(name)).parse().unwrap());
    rig.region.inject(Fault::delay("CreateSnapshot", Duration::from_secs(12)).on(ids[1].as_str()));
    rig.region.inject(Fault::ends_in_failure("CreateSnapshot").on(ids[1].as_str()));
    let (ec2, subjects) = (rig.ec2(), ids.each_ref().map(|volume| Subject { volume, binding: &Unbound }));
    let mover = Mover { ec2: &ec2, patience: PATIENCE, report: &drop::<Status> };
    mover.relocate(&subjects, &B.parse().unwrap()).await.unwrap_err();
    assert_eq!(rig.copies_of(ids[0].as_str()).len(), 1);

    mover.abort(&subjects).await.unwrap();
    ids.iter().for_each(|id| rig.assert_unmoved(id.as_str()));
}
