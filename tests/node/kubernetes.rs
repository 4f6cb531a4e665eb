//! The plugin's life on a Kubernetes node: registration, the start-up taint and drains.

use std::{
    fs,
    io::{Read, Write},
    os::unix::net::UnixStream,
    process::Stdio,
};

use serde_json::json;
use zonal_csi::csi::{
    registration::pb::{InfoRequest, RegistrationStatus, registration_client::RegistrationClient},
    socket,
};

use crate::rig::{
    Machine, Plugin, Volume, eventually,
    kubernetes::{Kubernetes, NODE_NAME},
};

const TAINT: &str = "zonal.ebs.csi/agent-not-ready";

fn plugin(machine: &Machine, kubernetes: &Kubernetes) -> Plugin {
    machine.plugin_with(&[&kubernetes.flag], &[NODE_NAME])
}

/// A volume at the paths that the kubelet would choose.
fn kubelet_volume(machine: &Machine, fs_type: &'static str) -> Volume {
    let mut volume = machine.volume(fs_type);
    let csi = machine.path("plugins/kubernetes.io/csi");
    match fs_type {
        "block" => volume.target = csi.join("volumeDevices/publish/pv/pod"),
        _ => volume.staging = csi.join("zonal.ebs.csi/hash/globalmount"),
    }
    volume
}

#[test]
fn the_plugin_stays_registered_through_restarts_removals_and_refusals() {
    let machine = Machine::new();
    let path = machine.path("registry/zonal.ebs.csi-reg.sock");
    let directory = format!("--registration-dir={}", machine.path("registry").display());
    let mut plugin = machine.plugin_with(&[&directory, "--kubelet-registration-path=/host/csi.sock"], &[]);
    let register = |error: &str| {
        eventually("the socket is there", || UnixStream::connect(&path).is_ok());
        machine.runtime.block_on(async {
            let mut kubelet = RegistrationClient::new(socket::connect(&path).await.unwrap());
            let info = kubelet.get_info(InfoRequest {}).await.unwrap().into_inner();
            let fields = [info.r#type, info.name, info.endpoint, info.supported_versions.concat()];
            assert_eq!(fields, ["CSIPlugin", "zonal.ebs.csi", "/host/csi.sock", "1.0.0"]);
            let status = RegistrationStatus { plugin_registered: error.is_empty(), error: error.into() };
            kubelet.notify_registration_status(status).await.unwrap();
        });
    };
    register("");
    register("");
    fs::remove_dir_all(machine.path("registry")).unwrap();

    // The kubelet tries again when it sees a new socket.
    let created = || fs::metadata(&path).and_then(|metadata| metadata.modified()).ok();
    register("");
    let first = created();
    register("NodeGetInfo failed");
    eventually("the socket is made anew", || created() > first);
    register("");

    plugin.terminate();
    plugin.assert_exits();
    assert!(!path.exists());
}

#[test]
fn a_kubelet_that_sends_the_socket_path_as_its_authority_is_answered() {
    const DATA: u8 = 0;
    const HEADERS: u8 = 1;
    const RESET: u8 = 3;
    const SETTINGS: u8 = 4;
    let machine = Machine::new();
    let path = machine.path("registry/zonal.ebs.csi-reg.sock");
    let directory = format!("--registration-dir={}", machine.path("registry").display());
    let _plugin = machine.plugin_with(&[&directory, "--kubelet-registration-path=/host/csi.sock"], &[]);
    eventually("the socket is there", || UnixStream::connect(&path).is_ok());

    // No Rust client will send such an authority, so the frames are written by hand.
    let frame = |kind, flags, stream, payload: &[u8]| {
        [&[0, 0, payload.len() as u8, kind, flags, 0, 0, 0, stream], payload].concat()
    };
    let literal = |name: u8, value: &str| [&[0x40 | name, value.len() as u8], value.as_bytes()].concat();
    let first = [
        b"\x83\x86".to_vec(),
        literal(4, "/pluginregistration.Registration/GetInfo"),
        literal(1, "%2Fvar%2Flib%2Fkubelet%2Fplugins_registry%2Fzonal.ebs.csi-reg.sock"),
        literal(31, "application/grpc"),
    ];
    // The second call refers to the table entries that the first made.
    let calls = [(1, first.concat()), (3, b"\x83\x86\xc0\xbf\xbe".to_vec())];

    let mut kubelet = UnixStream::connect(&path).unwrap();
    kubelet.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").unwrap();
    kubelet.write_all(&frame(SETTINGS, 0, 0, b"")).unwrap();
    for (stream, headers) in calls {
        kubelet.write_all(&frame(HEADERS, 4, stream, &headers)).unwrap();
        kubelet.write_all(&frame(DATA, 1, stream, &[0; 5])).unwrap();
        let reply = loop {
            let mut head = [0; 9];
            kubelet.read_exact(&mut head).unwrap();
            let mut payload = vec![0; usize::from(u16::from_be_bytes([head[1], head[2]]))];
            kubelet.read_exact(&mut payload).unwrap();
            if head[8] == stream && [DATA, RESET].contains(&head[3]) {
                break payload;
            }
        };
        assert!(String::from_utf8_lossy(&reply).contains("/host/csi.sock"), "{reply:?}");
    }
}

#[test]
fn the_startup_taint_goes_only_once_the_limit_shows_and_also_when_it_comes_late() {
    let machine = Machine::new();
    let kubernetes = Kubernetes::start(&machine);
    let entry = |name, allocatable| json!({ "name": name, "nodeID": "i-0abc", "allocatable": allocatable });
    kubernetes.change(|cluster| {
        cluster.taints = vec!["dedicated".into(), TAINT.into()];
        cluster.drivers =
            vec![entry("another.csi", json!({ "count": 9 })), entry("zonal.ebs.csi", json!({}))];
    });
    let _plugin = plugin(&machine, &kubernetes);
    eventually("the plugin has looked twice", || kubernetes.now().csi_node_reads >= 2);
    assert_eq!(kubernetes.now().taints, ["dedicated", TAINT]);

    kubernetes.change(|cluster| cluster.drivers[1] = entry("zonal.ebs.csi", json!({ "count": 25 })));
    eventually("the taint goes", || kubernetes.now().taints == ["dedicated"]);
    kubernetes.change(|cluster| cluster.taints.push(TAINT.into()));
    eventually("the late taint goes", || kubernetes.now().taints == ["dedicated"]);
}

#[test]
fn the_plugin_notes_its_instance_on_the_node_in_place_of_an_earlier_machines() {
    let machine = Machine::new();
    let kubernetes = Kubernetes::start(&machine);
    let note = |value: &str| json!({ "zonal.ebs.csi/machine": value });
    kubernetes.change(|cluster| cluster.annotations = note("i-0dead/uuid-0"));
    let _plugin = machine.plugin_with(&[&kubernetes.flag, "--node-id=i-0abc"], &[NODE_NAME]);
    eventually("the Node is annotated", || kubernetes.now().annotations == note("i-0abc/uuid-1"));
}

#[test]
fn the_taint_watcher_can_be_turned_off() {
    let machine = Machine::new();
    let kubernetes = Kubernetes::start(&machine);
    kubernetes.change(|cluster| cluster.taints = vec![TAINT.into()]);
    let plugin = machine.plugin_with(&[&kubernetes.flag], &[NODE_NAME, ("DISABLE_TAINT_WATCHER", "1")]);
    plugin.info().unwrap();
    plugin.set_up(&machine.volume("ext4"));
    assert_eq!(kubernetes.now().csi_node_reads, 0);
}

#[test]
fn an_upgrade_ends_the_plugin_and_leaves_the_mounts() {
    let machine = Machine::new();
    let (kubernetes, volume) = (Kubernetes::start(&machine), kubelet_volume(&machine, "ext4"));
    let mut plugin = plugin(&machine, &kubernetes);
    plugin.set_up(&volume);
    plugin.terminate();
    plugin.assert_exits();
    fs::write(volume.target.join("ledger"), "42 accounts").unwrap();
    assert!(machine.is_mounted(&volume.target) && volume.has_data(&volume.staging));
}

#[test]
fn during_a_drain_the_plugin_serves_until_the_last_volume_is_unstaged() {
    let machine = Machine::new();
    let kubernetes = Kubernetes::start(&machine);
    kubernetes.change(|cluster| cluster.taints = vec!["karpenter.sh/disrupted".into()]);
    for fs_type in ["ext4", "block"] {
        let volume = kubelet_volume(&machine, fs_type);
        // Staged by an earlier process, so that only the mount table knows of it.
        plugin(&machine, &kubernetes).set_up(&volume);
        let mut plugin = plugin(&machine, &kubernetes);
        plugin.terminate();
        eventually("the plugin sees the drain", || plugin.log().contains("draining"));

        plugin.unpublish(&volume).unwrap();
        // Longer than the plugin takes to look again.
        std::thread::sleep(std::time::Duration::from_millis(1200));
        plugin.unstage(&volume).unwrap();
        plugin.assert_exits();
    }
}

#[test]
fn the_pre_stop_hook_waits_only_on_a_draining_node_and_only_for_its_own_attachments() {
    let machine = Machine::new();
    let kubernetes = Kubernetes::start(&machine);
    let attachments =
        vec![("efs.csi.aws.com", "worker-1"), ("zonal.ebs.csi", "worker-2"), ("ebs.csi.aws.com", "worker-1")];
    kubernetes.change(|cluster| cluster.attachments = attachments);
    let mut hook = machine.command(env!("CARGO_BIN_EXE_zonal-csi").as_ref());
    hook.args(["pre-stop-hook", &kubernetes.flag]).envs([NODE_NAME]).stdout(Stdio::null());
    assert!(hook.status().unwrap().success());

    kubernetes.change(|cluster| cluster.is_deleted = true);
    let mut waiting = hook.spawn().unwrap();
    eventually("the hook has looked twice", || kubernetes.now().attachment_reads >= 2);
    kubernetes.change(|cluster| cluster.attachments.truncate(2));
    assert!(waiting.wait().unwrap().success());
}
