//! What the plugin tells the steward, and filesystems that grow by themselves.

use std::{fs, net::TcpListener};

use nix::sys::statvfs::statvfs;
use serde_json::Value;

use crate::rig::{MIB, Machine, Plugin, Volume, eventually};

const GIB: u64 = 1024 * MIB;
const KUBELETS: &str = "plugins/kubernetes.io/csi/zonal.ebs.csi/0123abcd/globalmount";
const NOMADS: &str = "csi/staging/default/db/rw-file-system-single-node-writer";
const ANOTHER_DRIVERS: &str = "plugins/kubernetes.io/csi/ebs.csi.aws.com/0123abcd/globalmount";

/// Starts a plugin, and returns it with the address of its usage.
fn start(machine: &Machine, flags: &[&str]) -> (Plugin, String) {
    // An address of this process's own, so that no other test can take the port meanwhile.
    let host = std::net::Ipv4Addr::from(127 << 24 | std::process::id());
    let address = TcpListener::bind((host, 0)).unwrap().local_addr().unwrap();
    let endpoint = format!("--health-endpoint={address}");
    let own = [&endpoint, "--node-id=i-0abc", "--zone=us-east-1b", "--instance-type=m5.large"];
    (machine.plugin_with(&[&own, flags].concat(), &[]), format!("http://{address}/usage"))
}

fn usage(machine: &Machine, url: &str) -> Value {
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let read = async { client.get(url).send().await?.json::<Value>().await };
    machine.runtime.block_on(read).unwrap()["volumes"].take()
}

fn staged_at(machine: &Machine, plugin: &Plugin, fs_type: &'static str, path: &str) -> Volume {
    let mut volume = machine.sized_volume(fs_type, GIB);
    volume.staging = machine.path(path);
    fs::create_dir_all(&volume.staging).unwrap();
    plugin.stage(&volume).unwrap();
    volume
}

fn filesystem_size(volume: &Volume) -> u64 {
    let counts = statvfs(&volume.staging).unwrap();
    counts.blocks() * counts.fragment_size()
}

#[test]
fn a_restarted_plugin_reports_its_own_filesystems_and_no_others() {
    let machine = Machine::new();
    let earlier = machine.plugin();
    let [ext4, xfs, _other] = [("ext4", KUBELETS), ("xfs", NOMADS), ("ext4", ANOTHER_DRIVERS)]
        .map(|(fs_type, path)| staged_at(&machine, &earlier, fs_type, path));
    drop(earlier);
    let (plugin, url) = start(&machine, &[]);
    let allocate = |volume: &Volume, mib: i64| {
        nix::fcntl::posix_fallocate(fs::File::create(volume.staging.join("table")).unwrap(), 0, mib << 20)
            .unwrap();
    };
    allocate(&ext4, 300);
    allocate(&xfs, 900);
    let report = usage(&machine, &url);
    assert_eq!(report.as_object().unwrap().len(), 2, "{report}");
    let number = |volume: &Volume, field: &str| report[&volume.id]["sample"][field].as_u64().unwrap();
    assert_eq!((number(&ext4, "device_bytes"), number(&ext4, "used_bytes") / MIB), (GIB, 300));
    assert_eq!((number(&ext4, "total_inodes"), number(&ext4, "used_inodes")), (65_536, 12));
    // xfs has few inodes left only because it has little space left.
    assert!(number(&xfs, "free_bytes") < 64 * MIB && number(&xfs, "total_inodes") == 0, "{report}");

    plugin.unstage(&ext4).unwrap();
    assert!(usage(&machine, &url)[&ext4.id].is_null());
}

#[test]
fn its_own_filesystems_grow_with_their_devices_and_a_failure_is_reported() {
    let machine = Machine::new();
    let (plugin, url) = start(&machine, &["--grow-filesystems"]);
    let [xfs, btrfs, other] = [("xfs", NOMADS), ("btrfs", KUBELETS), ("xfs", ANOTHER_DRIVERS)]
        .map(|(fs_type, path)| staged_at(&machine, &plugin, fs_type, path));
    machine.wrap_tool("btrfs", "echo no can do >&2; exit 1");
    [&other, &btrfs, &xfs].iter().for_each(|volume| volume.resize(2 * GIB));
    eventually("xfs has grown", || filesystem_size(&xfs) > GIB * 3 / 2);
    let trouble = || usage(&machine, &url)[&btrfs.id]["trouble"].as_str().map(str::to_owned);
    eventually("the failure is reported", || trouble().is_some_and(|text| text.contains("no can do")));

    machine.unwrap_tool("btrfs");
    btrfs.resize(3 * GIB);
    eventually("btrfs has grown", || filesystem_size(&btrfs) > GIB * 5 / 2 && trouble().is_none());
    assert!(filesystem_size(&other) <= GIB);
}
