//! The `move` command itself, over loopback, with a stand-in for Nomad.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;
use tokio::process::Command;
use zonal_csi::{
    model::tags,
    sandbox::{Fault, Model, Policy, Server},
};

use crate::{
    rig::*,
    support::{
        cluster::{DRIVER, ZONE},
        nomad::{self, Nomad, TOKEN},
    },
};

const SPEC: &str = r#"
    id = "db[0]"
    mount_options { mount_flags = ["noatime"] }
    secrets { key = "hunter2" }
"#;

struct Shell {
    rig: Rig,
    server: Server,
    nomad: Arc<Mutex<Nomad>>,
    nomad_address: String,
    source: String,
    spec: tempfile::NamedTempFile,
}

impl Shell {
    async fn new() -> Self {
        let rig = Rig::with(Model::instant());
        let source = rig.written(csi_volume("db[0]"));
        let in_a = json!([{"Segments": {ZONE: A}}]);
        let volume = json!({
            "ID": "db[0]", "Namespace": "shop", "ExternalID": source, "PluginID": "ebs", "Provider": DRIVER,
            "Topologies": in_a, "RequestedTopologies": {"Required": in_a}, "Context": {"blocksize": "4096"},
            "MountOptions": {"FSType": "xfs", "MountFlags": ["noatime"]}, "Secrets": {"key": "hunter2"},
        });
        let nomad = Arc::new(Mutex::new(Nomad { volume: Some(volume), ..Default::default() }));
        let nomad_address = nomad::serve(&nomad).await;
        let spec = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&spec, SPEC).unwrap();
        Self { server: Server::start(&rig.region).await.unwrap(), rig, nomad, nomad_address, source, spec }
    }

    /// Returns all that the command printed, as an error if the command failed.
    async fn run(&self, args: &[&str]) -> Result<String, String> {
        self.run_in("shop", args).await
    }

    /// Its standard input is the specification.
    async fn run_in(&self, namespace: &str, args: &[&str]) -> Result<String, String> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_zonal-csi"));
        command
            .args(["move", "--max-read-lag=0s", "--describe-rate=1000"])
            .args(args)
            .kill_on_drop(true)
            .env_clear()
            .envs(self.server.env());
        command.envs([
            ("NOMAD_ADDR", &*self.nomad_address),
            ("NOMAD_TOKEN", TOKEN),
            ("NOMAD_NAMESPACE", namespace),
        ]);
        command.stdin(std::fs::File::open(&self.spec).unwrap());
        let output = command.output().await.unwrap();
        let text = String::from_utf8([output.stderr, output.stdout].concat()).unwrap();
        assert!(!text.contains("hunter2") && !text.contains(TOKEN), "{text}");
        if output.status.success() { Ok(text) } else { Err(text) }
    }

    #[track_caller]
    fn assert_no_write_was_carried_out(&self) {
        for call in self.rig.region.call_log().iter().filter(|call| !call.action.starts_with("Describe")) {
            assert!(call.params.get("DryRun").is_some_and(|it| it == "true") && !call.executed, "{call:?}");
        }
    }

    /// Names the volume by its id, and leaves Nomad out of it.
    async fn run_by_id(&self, id: &str, args: &[&str]) -> Result<String, String> {
        self.run(&[&[id, "--orchestrator=none"], args].concat()).await
    }

    async fn run_for_nomad(&self, args: &[&str]) -> Result<String, String> {
        self.run(&[&["--nomad-volume", "db[0]", "--spec", self.spec.path().to_str().unwrap()], args].concat())
            .await
    }
}

#[tokio::test]
async fn a_dry_run_changes_nothing_and_the_move_names_its_copy() {
    let shell = Shell::new().await;
    let before = shell.nomad.lock().clone();
    assert!(
        shell
            .run_by_id(&shell.source, &["--to", B, "--dry-run"])
            .await
            .unwrap()
            .contains("1 GiB gp3 copy in us-east-1b")
    );
    shell.run_for_nomad(&["--to", B, "--dry-run"]).await.unwrap();
    shell.run_for_nomad(&["--abort", "--dry-run"]).await.unwrap();
    assert!(shell.run_by_id(&shell.source, &["--abort", "--dry-run"]).await.unwrap().contains("with --pvc"));
    shell.assert_no_write_was_carried_out();
    assert_eq!(*shell.nomad.lock(), before);

    let said = shell.run_by_id(&shell.source, &["--to", B]).await.unwrap();
    let copy = shell.rig.assert_moved(&shell.source, &["first"]);
    assert!(said.contains(&format!("as {copy}")), "{said}");
    assert!(shell.run_by_id(&copy, &["--to", B]).await.unwrap().contains("Nothing to do"));
}

#[tokio::test]
async fn under_each_managed_policy_a_dry_run_says_what_the_real_run_does() {
    let (usual, scoped) = ((tags::MANAGED, "true"), (tags::CLUSTER_NAME, "prod"));
    let cases: [(_, &[_], _); 6] = [
        (Policy::managed_v1(), &[usual], Some("AmazonEBSCSIDriverPolicyV2")),
        (Policy::managed_v2(), &[usual], None),
        (Policy::managed_v2(), &[(tags::PVC_NAME, "data")], Some("with ebs.csi.aws.com/cluster=true")),
        (Policy::cluster_scoped("prod"), &[usual, scoped], None),
        (Policy::cluster_scoped("prod"), &[usual], Some("with ebs.csi.aws.com/cluster-name=")),
        (Policy::cluster_scoped("test"), &[usual, scoped], Some("cluster \"prod\"")),
    ];
    for (policy, own_tags, refusal) in cases {
        let shell = Shell::new().await;
        let (region, source) = (&shell.rig.region, shell.source.as_str());
        let retag = |volume: &mut zonal_csi::sandbox::Volume| {
            volume.tags.remove(tags::MANAGED);
            volume.tags.extend(own_tags.iter().map(|&(key, value)| (key.into(), value.into())));
        };
        region.edit_volume(source, retag).unwrap();
        region.configure(|model| model.policy = Some(policy.unwrap()));
        let runs: [&[_]; 4] =
            [&["--to", B, "--dry-run"], &["--abort", "--dry-run"], &["--abort"], &["--to", B]];
        for flags in runs {
            match (shell.run_by_id(source, flags).await, refusal) {
                (Ok(_), None) => {}
                (Err(said), Some(words)) => assert!(said.contains(words), "{flags:?}: {said}"),
                (said, _) => panic!("{flags:?} {own_tags:?}: {said:?}"),
            }
        }
        if refusal.is_some() {
            shell.assert_no_write_was_carried_out();
        } else {
            shell.rig.assert_moved(source, &["first"]);
        }
    }
}

#[tokio::test]
async fn a_call_that_would_be_denied_later_in_the_move_stops_it_before_it_begins() {
    for action in ["CreateSnapshot", "CreateVolume", "DeleteTags"] {
        let shell = Shell::new().await;
        shell.rig.region.inject(Fault::error(action, "UnauthorizedOperation"));
        for flags in [&["--to", B, "--dry-run"][..], &["--to", B]] {
            let said = shell.run_for_nomad(flags).await.unwrap_err();
            assert!(said.contains(&format!("allow ec2:{action}")), "{said}");
        }
        shell.assert_no_write_was_carried_out();
    }
}

#[tokio::test]
async fn no_write_is_sent_as_a_dry_run_to_an_endpoint_that_may_not_honour_it() {
    let shell = Shell::new().await;
    shell.rig.region.inject(Fault::error("DescribeVolumes", "UnknownParameter").on("true"));
    shell.run_by_id(&shell.source, &["--to", B, "--dry-run"]).await.unwrap();
    let calls = shell.rig.region.calls();
    assert_eq!(
        (calls.count("*"), calls.count_outcome("*", "UnknownParameter")),
        (calls.count("Describe*"), 1)
    );
}

#[tokio::test]
async fn a_nomad_volume_keeps_its_id_and_registration_wherever_the_move_was_stopped() {
    // These paths spare the rehearsal, so that each refusal comes in the middle of the move.
    for forbidden in
        ["PUT var/zonal-csi/moves/f8", "DELETE volume", "PUT volume/csi/db", "DELETE var/zonal-csi/moves/f8"]
    {
        let shell = Shell::new().await;
        let before = shell.nomad.lock().volume.clone().unwrap();
        shell.nomad.lock().forbidden = Some(forbidden);
        assert!(shell.run_for_nomad(&["--to", B]).await.unwrap_err().contains("NOMAD_TOKEN"));
        assert!(!format!("{:?}", shell.nomad.lock().variable).contains("hunter2"));

        shell.nomad.lock().forbidden = None;
        shell.run_for_nomad(&["--to", B]).await.unwrap();
        let Nomad { volume: Some(after), variable: None, .. } = shell.nomad.lock().clone() else {
            panic!("{forbidden}")
        };
        assert_eq!(after["ExternalID"], shell.rig.assert_moved(&shell.source, &["first"]));
        assert_eq!(
            [&after["Topologies"], &after["RequestedTopologies"]["Required"]],
            [&json!([{"Segments": {ZONE: B}}]); 2]
        );
        for field in ["ID", "Namespace", "PluginID", "Context", "MountOptions", "Secrets"] {
            assert_eq!(after[field], before[field], "{field}");
        }
    }
}

#[tokio::test]
async fn abort_registers_the_source_again_and_nothing_is_done_without_the_specification() {
    let shell = Shell::new().await;
    let before = shell.nomad.lock().volume.clone().unwrap();
    assert!(shell.run(&["--nomad-volume", "db[0]", "--to", B]).await.unwrap_err().contains("--spec FILE"));
    shell.rig.assert_unmoved(&shell.source);

    shell.rig.region.inject(Fault::no_capacity(B));
    shell.nomad.lock().forbidden = Some("PUT volume/csi/db");
    assert!(shell.run_for_nomad(&["--to", B]).await.unwrap_err().contains("undoing the move failed too"));
    shell.nomad.lock().forbidden = None;
    assert_eq!(shell.nomad.lock().volume, None);
    assert!(shell.run(&["--nomad-volume", "db[0]", "--abort"]).await.unwrap_err().contains("--spec FILE"));

    shell.run_for_nomad(&["--abort"]).await.unwrap();
    shell.rig.assert_unmoved(&shell.source);
    let Nomad { volume: Some(after), variable: None, .. } = shell.nomad.lock().clone() else {
        panic!("not restored")
    };
    before.as_object().unwrap().iter().for_each(|(field, value)| assert_eq!(after[field], *value, "{field}"));
}

#[tokio::test]
async fn a_name_that_would_reach_another_endpoint_is_refused() {
    let shell = Shell::new().await;
    for (flag, name) in [
        ("--nomad-volume", "db[0]/delete"),
        ("--nomad-volume", ".."),
        ("--pvc", "shop/../pods"),
        ("--pvc", ".."),
    ] {
        let said = shell.run(&[flag, name, "--to", B]).await.unwrap_err();
        assert!(said.contains("not the id of a Nomad volume") || said.contains("write it like"), "{said}");
    }
}

#[tokio::test]
async fn what_nomad_would_refuse_at_the_end_is_refused_at_the_start() {
    let cases = [
        (Some("PUT volume"), "", "plugin policy read"),
        (Some("PUT var"), "", "write the variable"),
        (Some("DELETE var"), "", "delete a variable"),
        (None, "plugin_id = \"esb\"", "no CSI plugin named"),
        (None, "parameters { colour = \"red\" }", "unknown parameter colour"),
    ];
    for (forbidden, line, words) in cases {
        let shell = Shell::new().await;
        shell.nomad.lock().forbidden = forbidden;
        std::fs::write(&shell.spec, format!("{SPEC}{line}")).unwrap();
        let before = shell.nomad.lock().clone();
        for flags in [&["--to", B, "--dry-run"][..], &["--to", B]] {
            let said = shell.run_for_nomad(flags).await.unwrap_err();
            assert!(said.contains(words), "{said}");
        }
        shell.assert_no_write_was_carried_out();
        assert_eq!(*shell.nomad.lock(), before);
    }
}

#[tokio::test]
async fn a_parameter_that_the_driver_does_not_know_can_be_corrected_in_the_specification() {
    let shell = Shell::new().await;
    shell.nomad.lock().volume.as_mut().unwrap()["Parameters"] = json!({"colour": "red", "type": "gp3"});
    assert!(
        shell
            .run_for_nomad(&["--to", B])
            .await
            .unwrap_err()
            .contains("its parameters, pass them with --spec")
    );
    std::fs::write(&shell.spec, format!("{SPEC}parameters {{ type = \"gp3\" }}")).unwrap();
    shell.run_for_nomad(&["--to", B]).await.unwrap();
    assert_eq!(shell.nomad.lock().volume.as_ref().unwrap()["Parameters"], json!({"type": "gp3"}));
}

#[tokio::test]
async fn the_registration_is_found_however_the_volume_and_its_namespace_are_named() {
    let cases: [(&[_], _); 4] = [
        (&["--nomad-volume", "shop/db[0]"], ""),
        (&["--nomad-volume", "db[0]", "--namespace", "shop"], ""),
        (&["--nomad-volume", "db[0]"], "namespace = \"shop\""),
        (&["SOURCE"], ""),
    ];
    for (names, line) in cases {
        let shell = Shell::new().await;
        std::fs::write(&shell.spec, format!("{SPEC}{line}")).unwrap();
        let names: Vec<_> =
            names.iter().map(|name| if *name == "SOURCE" { &shell.source } else { *name }).collect();
        let said =
            shell.run_in("default", &[&names[..], &["--spec", "-", "--to", B]].concat()).await.unwrap();
        assert!(said.contains("Moved Nomad volume \"shop/db[0]\""), "{said}");
        let volume = shell.nomad.lock().volume.clone().unwrap();
        assert_eq!(volume["ExternalID"], shell.rig.assert_moved(&shell.source, &["first"]));
    }
}

#[tokio::test]
async fn a_specification_for_another_namespace_or_an_orchestrator_that_cannot_be_asked_moves_nothing() {
    let shell = Shell::new().await;
    std::fs::write(&shell.spec, format!("{SPEC}namespace = \"prod\"")).unwrap();
    let said = shell.run(&["--nomad-volume", "shop/db[0]", "--spec", "-", "--to", B]).await.unwrap_err();
    assert!(said.contains("is for \"prod/db[0]\""), "{said}");
    shell.nomad.lock().forbidden = Some("GET volumes");
    assert!(shell.run(&[&shell.source, "--to", B]).await.unwrap_err().contains("--orchestrator=none"));
    shell.rig.assert_unmoved(&shell.source);
}

#[tokio::test]
async fn a_volume_that_somebody_deregisters_or_registers_anew_during_a_move_is_left_so() {
    for successor in [None, Some("vol-0123456789abcdef0")] {
        let shell = Shell::new().await;
        shell.rig.write_by_hand(&shell.source, "second");
        shell.nomad.lock().volume.as_mut().unwrap()["Allocations"] = json!([{"Name": "db.db[0]"}]);
        let somebody = async {
            until(|| shell.rig.tag(&shell.source, tags::MOVING).is_some()).await;
            let mut nomad = shell.nomad.lock();
            nomad.volume = nomad.volume.take().zip(successor).map(|(mut volume, id)| {
                volume["ExternalID"] = id.into();
                volume
            });
            nomad.volume.clone()
        };
        let (said, volume) = futures::join!(shell.run_for_nomad(&["--to", B]), somebody);
        assert!(said.unwrap_err().contains("the move is undone"));
        assert_eq!(*shell.nomad.lock(), Nomad { volume, ..Nomad::default() });
        shell.rig.assert_unmoved(&shell.source);
    }
}

#[tokio::test]
async fn a_move_that_began_with_secrets_is_not_resumed_without_them() {
    let shell = Shell::new().await;
    shell.nomad.lock().volume.as_mut().unwrap()["MountOptions"] = json!({});
    shell.rig.write_by_hand(&shell.source, "second");
    shell.nomad.lock().volume.as_mut().unwrap()["Allocations"] = json!([{"Name": "db.db[0]"}]);
    let without = async {
        until(|| shell.rig.tag(&shell.source, tags::MOVING).is_some()).await;
        shell.run(&["--nomad-volume", "db[0]", "--to", B, "--dry-run"]).await
    };
    tokio::select! {
        said = without => assert!(said.unwrap_err().contains("pass it again with --spec")),
        said = shell.run_for_nomad(&["--to", B]) => panic!("{said:?}"),
    }
}
