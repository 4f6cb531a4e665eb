//! `zonal-csi modify`, and `explain`'s advice to use it.

use serde_json::json;
use zonal_csi::sandbox::{Delay, Fault};

use super::{nomad::Scene, volume_of};

const MODIFY: &str = "modify --max-read-lag=0s --nomad-volume shop/db";

#[tokio::test]
async fn all_the_changes_share_one_modification_and_a_repeat_makes_none() {
    let scene = Scene::new().await;
    let id = scene.full_volume("db", volume_of(100));
    let (registered, line) =
        (scene.nomad.lock().volumes.clone(), format!("{MODIFY} --size 200GiB --iops 6000 --throughput 500"));
    let wanted = json!({ "size_gib": 200, "type": "gp3", "iops": 6000, "throughput": 500 });
    let (code, planned) = scene.terminal.json(&format!("{line} --dry-run")).await;
    assert_eq!((code, &planned["to"], scene.size(&id)), (0, &wanted, 100));
    for is_changed in [true, false] {
        let (code, result) = scene.terminal.json(&line).await;
        assert_eq!((code, &result["to"], &result["changed"]), (0, &wanted, &json!(is_changed)));
    }
    let volume = scene.world.region.volume(&id).unwrap();
    assert_eq!(
        (volume.settings.size_gib, volume.settings.iops, volume.settings.throughput),
        (200, Some(6000), Some(500))
    );
    assert_eq!((volume.modifications.len(), &scene.nomad.lock().volumes), (1, &registered));
}

#[tokio::test]
async fn a_change_that_cannot_be_made_as_asked_is_refused_in_a_dry_run_too() {
    let scene = Scene::new().await;
    let id = scene.full_volume("db", volume_of(100));
    let assert_refused = async |flags: &str, words: &str| {
        for mode in ["", "--dry-run"] {
            let outcome = scene.terminal.run(&format!("{MODIFY} {flags} {mode}")).await;
            assert!(
                outcome.code != 0 && outcome.stderr.contains(words),
                "{flags} {mode}: {}",
                outcome.stderr
            );
        }
    };
    for (flags, words) in [
        ("", "--size"),
        ("--size 200", "with a unit"),
        ("--size 1TiB -n other", "two namespaces"),
        ("--size 100G", "cannot shrink"),
        ("--size 100TiB", "1 to 65536 GiB"),
        ("--iops 70000", "the nearest is 50000"),
        ("--throughput 900", "125 to 750 MiB/s"),
        ("--type io2", "say with --iops"),
        ("--type gp2 --iops 3000", "leave out --iops"),
        ("--type st1", "125 to 16384 GiB"),
    ] {
        assert_refused(flags, words).await;
    }
    scene.world.region.inject(Fault::error("ModifyVolume", "UnauthorizedOperation"));
    assert_refused("--size 1TiB", "ec2:ModifyVolume").await;
    scene.world.region.clear_faults();
    let record = scene.begin_move("db");
    assert_refused("--size 1TiB", "is being moved").await;
    assert!(scene.world.region.volume(&id).unwrap().modifications.is_empty());

    scene.nomad.lock().variables.remove(&record);
    scene
        .world
        .region
        .configure(|model| model.timing.optimize = Delay::Fixed(std::time::Duration::from_hours(1)));
    assert_eq!(scene.terminal.run(&format!("{MODIFY} --size 101GiB")).await.code, 0);
    assert_refused("--size 1TiB", "still optimizing").await;
    let refusal = scene.terminal.run(&format!("{MODIFY} --size 1TiB")).await.stderr;
    let advised = scene.terminal.run(refusal.rsplit_once("run: zonal-csi ").unwrap().1.trim()).await.stdout;
    assert!(advised.contains("aws ec2 describe-volumes-modifications"), "{advised}");
    assert_eq!(scene.size(&id), 101);
}

#[tokio::test]
async fn explain_finds_a_full_disk_on_nomad_and_its_command_grows_it() {
    let scene = Scene::new().await;
    let id = scene.full_volume("db[0]", volume_of(100));
    let _steward = scene.steward();
    scene.plugin.scanned().await;
    let (code, report) = scene.terminal.json("explain --nomad-volume shop/db[0]").await;
    assert_eq!((code, &report["findings"][0]["code"]), (3, &json!("full")), "{report}");

    let printed = report["findings"][0]["fixes"][0]["command"].as_str().unwrap();
    let binary = std::path::Path::new(env!("CARGO_BIN_EXE_zonal-csi"));
    let mut shell = tokio::process::Command::new("/bin/sh");
    shell
        .args(["-c", printed])
        .env_clear()
        .envs(&scene.terminal.variables)
        .env("PATH", binary.parent().unwrap());
    assert!(shell.output().await.unwrap().status.success(), "{printed}");
    assert_eq!(scene.size(&id), 150);

    // Another modification would be no help to a filesystem that has yet to follow.
    scene.plugin.edit(&id, |it| it["sample"]["device_bytes"] = json!(150_u64 << 30));
    scene.plugin.scanned().await;
    let said = scene.terminal.run("explain --nomad-volume shop/db[0]").await.stdout;
    assert!(said.contains("is full") && !said.contains("zonal-csi modify"), "{said}");

    // Nomad still knows of 100 GiB, which is no problem.
    scene.plugin.reports(&id, 100, 150);
    scene.plugin.scanned().await;
    assert_eq!(scene.terminal.run("explain --nomad-volume shop/db[0]").await.code, 0);
}
