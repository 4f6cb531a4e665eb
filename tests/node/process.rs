//! The plugin's process: how it stops, and how it copes without descriptors.

use std::{
    collections::BTreeMap,
    fs,
    io::Write,
    net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream},
    os::{fd::OwnedFd, unix::net::UnixStream},
    process::Command,
    time::Instant,
};

use zonal_csi::csi::{
    pb::{ProbeRequest, identity_client::IdentityClient},
    registration::pb::{InfoRequest, registration_client::RegistrationClient},
    socket,
};

use crate::rig::{Machine, eventually, run};

/// Ends by itself when the machine is gone.
const WAITS_FOR_GO: &str =
    r#"touch $here/runs; until [ -e $here/go ] || [ ! -e $here/runs ]; do sleep 0.05; done; exec $real "$@""#;

#[test]
fn sigterm_lets_a_running_tool_finish() {
    let machine = Machine::new();
    let (mut plugin, volume) = (machine.plugin(), machine.volume("ext4"));
    machine.wrap_tool("mke2fs", WAITS_FOR_GO);
    std::thread::scope(|threads| {
        let stage = threads.spawn(|| plugin.stage(&volume));
        eventually("mkfs starts", || machine.path("runs").exists());
        plugin.terminate();
        eventually("the socket goes", || !machine.path("csi.sock").exists());
        fs::write(machine.path("go"), "").unwrap();
        stage.join().unwrap().unwrap();
    });
    plugin.assert_exits();
    assert!(machine.is_mounted(&volume.staging) && !plugin.log().contains("still under way"));
}

#[test]
fn sigterm_ends_the_plugin_although_a_tool_hangs_and_the_next_one_finishes_the_work() {
    let machine = Machine::new();
    let (mut plugin, volume) =
        (machine.plugin_with(&["--shutdown-timeout=200ms"], &[]), machine.volume("ext4"));
    volume.format_with_data();
    machine.wrap_tool("e2fsck", WAITS_FOR_GO);
    plugin.timeout = std::time::Duration::from_millis(300);
    eventually("e2fsck starts", || plugin.stage(&volume).is_err() && machine.path("runs").exists());
    plugin.terminate();
    plugin.assert_exits();
    assert!(plugin.log().contains("still under way"));

    fs::write(machine.path("go"), "").unwrap();
    let plugin = machine.plugin();
    eventually("the retry succeeds", || plugin.stage(&volume).is_ok());
    assert!(volume.has_data(&volume.staging));
}

#[test]
fn sigterm_ends_the_plugin_although_a_client_has_stalled() {
    let machine = Machine::new();
    let mut plugin = machine.plugin_with(&["--shutdown-timeout=200ms"], &[]);
    let mut client = UnixStream::connect(machine.path("csi.sock")).unwrap();
    client.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").unwrap();
    assert!(plugin.is_ready());
    plugin.terminate();
    plugin.assert_exits();
}

/// On an address of this process's own, so that no other test can take the port meanwhile.
fn free_addresses<const N: usize>() -> [SocketAddr; N] {
    let host = Ipv4Addr::from(127 << 24 | std::process::id());
    [(); N].map(|()| TcpListener::bind((host, 0)).unwrap()).map(|listener| listener.local_addr().unwrap())
}

struct KilledOnDrop(std::process::Child);

impl Drop for KilledOnDrop {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

/// Has `connect` make more connections than the process has descriptors, and checks that each of its
/// `listeners` then tries to accept about once a second. The connections are closed at the end.
fn assert_pauses(machine: &Machine, pid: &str, listeners: usize, connect: impl Fn() -> Vec<OwnedFd>) {
    let open = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count();
    run("prlimit", ["--pid", pid, &format!("--nofile={}:", open + 8)]);
    let _connections: Vec<_> = (0..24).map(|_| connect()).collect();

    let (trace, began) = (machine.path("accepts"), Instant::now());
    let mut strace = Command::new("strace");
    strace.args(["-fqq", "--failed-only", "-e", "trace=accept4", "-p", pid, "-o"]).arg(&trace);
    let _strace = KilledOnDrop(strace.spawn().unwrap());
    eventually("every listener has failed twice", || {
        let mut failures = BTreeMap::<String, u64>::new();
        for line in fs::read_to_string(&trace).unwrap_or_default().lines().filter(|it| it.contains("EMFILE"))
        {
            *failures.entry(line.split(['(', ',']).nth(1).unwrap_or_default().to_owned()).or_default() += 1;
        }
        let allowed = began.elapsed().as_secs() + 2;
        assert!(failures.values().all(|count| *count <= allowed), "failures by descriptor: {failures:?}");
        failures.values().filter(|count| **count >= 2).count() == listeners
    });
}

#[test]
fn the_unix_and_http_listeners_pause_when_descriptors_run_out_and_then_recover() {
    let machine = Machine::new();
    let ([health, metrics], key) = (free_addresses(), machine.path("key.pem").display().to_string());
    let certificate = machine.path("certificate.pem").display().to_string();
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost";
    run("openssl", request.split(' ').chain(["-keyout", &key, "-out", &certificate]));
    let flags = [
        format!("--health-endpoint={health}"),
        format!("--http-endpoint={metrics}"),
        format!("--metrics-cert-file={certificate}"),
        format!("--metrics-key-file={key}"),
        format!("--registration-dir={}", machine.path("").display()),
        "--kubelet-registration-path=/host/csi.sock".to_owned(),
    ];
    let plugin = machine.plugin_with(&flags.each_ref().map(String::as_str), &[]);
    let sockets = ["csi.sock", "zonal.ebs.csi-reg.sock"].map(|name| machine.path(name));
    eventually("the plugin registers", || UnixStream::connect(&sockets[1]).is_ok());

    assert_pauses(&machine, &plugin.pid().to_string(), 4, || {
        let unix = sockets.iter().map(|path| UnixStream::connect(path).unwrap().into());
        unix.chain([health, metrics].map(|address| TcpStream::connect(address).unwrap().into())).collect()
    });
    assert!(plugin.log().contains("Too many open files"));

    // Frees the descriptors at once, where the queued connections would otherwise take turns with them.
    run("prlimit", ["--pid", &plugin.pid().to_string(), "--nofile=256:"]);
    machine.runtime.block_on(async {
        IdentityClient::new(socket::connect(&sockets[0]).await.unwrap())
            .probe(ProbeRequest {})
            .await
            .unwrap();
        let mut kubelet = RegistrationClient::new(socket::connect(&sockets[1]).await.unwrap());
        kubelet.get_info(InfoRequest {}).await.unwrap();
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        client.get(format!("http://{health}/healthz")).send().await.unwrap().error_for_status().unwrap();
    });
}

#[test]
fn a_tcp_endpoint_pauses_when_descriptors_run_out() {
    let machine = Machine::new();
    let [address] = free_addresses();
    let mut command = machine.command(env!("CARGO_BIN_EXE_zonal-csi").as_ref());
    command.args(["node", &format!("--endpoint=tcp://{address}")]).stderr(std::process::Stdio::null());
    let plugin = KilledOnDrop(command.spawn().unwrap());
    eventually("the plugin listens", || TcpStream::connect(address).is_ok());
    assert_pauses(&machine, &plugin.0.id().to_string(), 1, || {
        vec![TcpStream::connect(address).unwrap().into()]
    });
}

#[test]
fn a_machine_with_many_cores_gets_no_more_threads() {
    let machine = Machine::new();
    // Tokio takes this in place of the number of cores.
    let plugin = machine.plugin_with(&[], &[("TOKIO_WORKER_THREADS", "192")]);
    plugin.set_up(&machine.volume("ext4"));
    assert!(fs::read_dir(format!("/proc/{}/task", plugin.pid())).unwrap().count() < 12);
}
