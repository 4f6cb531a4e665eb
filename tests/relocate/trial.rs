//! The trial restore that a move makes while the workload still runs.

use std::time::Duration;

use tokio::time::sleep;
use zonal_csi::{
    model::tags,
    orchestrator::Unbound,
    sandbox::{Fault, NewVolume},
};

use crate::{process::Process, rig::*};

const KEY: &str = "alias/databases";

/// An encrypted volume that is attached, and holds the records `first` and `second`.
fn in_use(rig: &Rig) -> String {
    let source = rig.written(NewVolume { kms_key: Some(KEY.into()), ..csi_volume("db") });
    rig.write_by_hand(&source, "second");
    rig.region.forget_past();
    source
}

/// Moves the volume, and stops its workload as soon as the move asks for that.
async fn move_and_stop(rig: &Rig, source: &str) -> zonal_csi::model::Result<String> {
    let workload = async {
        until(|| rig.tag(source, tags::MOVING).is_some()).await;
        assert_eq!(rig.copies_of(source).len(), 0, "the trial is gone before the workload stops");
        rig.region.detach(source, &rig.node_a).unwrap();
        std::future::pending().await
    };
    tokio::select! {
        outcome = rig.relocate(source, B) => outcome,
        outcome = workload => outcome,
    }
}

#[tokio::test(start_paused = true)]
async fn a_copy_that_cannot_be_made_fails_the_move_before_the_workload_stops_and_leaves_nothing() {
    for (fault, words) in [
        (None, "kms:DescribeKey, kms:GenerateDataKeyWithoutPlaintext, kms:ReEncrypt*"),
        (Some(Fault::no_capacity(B)), "InsufficientVolumeCapacity"),
        (Some(Fault::ends_in_failure("CreateVolume")), "state error"),
    ] {
        let rig = Rig::new();
        let source = in_use(&rig);
        match fault {
            Some(fault) => rig.region.inject(fault),
            None => rig.region.hazards(|it| it.keys_without_re_encrypt.extend([KEY.to_owned()])),
        }
        let error = move_and_stop(&rig, &source).await.unwrap_err();
        assert!(rig.region.write(&rig.node_a, &source, "third"), "the workload was stopped: {error}");
        assert!(error.message.contains(words) && !error.message.contains("--abort"), "{error}");
        rig.assert_unmoved(&source);

        rig.region.clear_faults();
        rig.region.hazards(|it| it.keys_without_re_encrypt.clear());
        move_and_stop(&rig, &source).await.unwrap();
        rig.assert_moved(&source, &["first", "second", "third"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_trial_that_a_killed_run_left_is_never_published_and_goes_with_a_resume_or_an_abort() {
    // The third write creates the trial, and the fourth deletes it.
    for (writes, delay, is_abort) in [(3, 0, false), (3, 0, true), (3, 14, true), (4, 0, false), (4, 0, true)]
    {
        let (rig, process) = (Rig::new(), Process::default());
        let source = in_use(&rig);
        rig.region.inject(Fault::delay("CreateVolume", Duration::from_secs(delay)).times(1));
        process.kill_at_write(writes);
        let killed =
            process.run(relocate(&rig.connect(&process), &source.parse().unwrap(), &Unbound, B)).await;
        assert!(killed.is_none() && rig.tag(&source, tags::MOVING).is_none());
        sleep(LAG * 2).await;
        assert_eq!(rig.copies_of(&source).len(), usize::from((writes, delay) == (3, 0)));
        for trial in rig.copies_of(&source) {
            rig.publish(&trial.id, &rig.node_b).await.unwrap_err();
        }

        if is_abort {
            rig.abort(&source).await.unwrap();
            rig.assert_unmoved(&source);
            assert_eq!(rig.region.calls().count_outcome("CreateVolume", "ok"), 1);
        } else {
            move_and_stop(&rig, &source).await.unwrap();
            rig.assert_moved(&source, &["first", "second"]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn lost_replies_and_ids_that_writes_do_not_know_yet_leave_no_trial_behind() {
    for lost in ["CreateVolume", "DeleteVolume"] {
        let rig = Rig::with(zonal_csi::sandbox::Model::instant());
        let source = in_use(&rig);
        rig.region.hazards(|it| it.new_ids_unknown_for = LAG);
        rig.region.inject(Fault::lost_reply(lost).times(5));
        move_and_stop(&rig, &source).await.unwrap();
        rig.assert_moved(&source, &["first", "second"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_trial_that_cannot_be_deleted_leaves_a_sign_on_its_source() {
    let rig = Rig::new();
    let source = in_use(&rig);
    rig.region.inject(Fault::error("DeleteVolume", "UnauthorizedOperation"));
    assert!(move_and_stop(&rig, &source).await.unwrap_err().message.contains("--abort"));
    assert_eq!(rig.copies_of(&source).len(), 1);
    assert!(rig.volume(&source).tags.keys().any(|key| key.starts_with(tags::MOVER)));

    rig.region.clear_faults();
    rig.abort(&source).await.unwrap();
    rig.assert_unmoved(&source);
}
