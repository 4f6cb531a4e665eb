//! The node plugin's memory, threads and staging time, on loop devices. Needs root.
//!
//! `cargo bench --bench node -- [--binary PATH] [--cycles N] [--rounds N]`

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[allow(dead_code, unused_imports)]
#[path = "../tests/node/rig/mod.rs"]
mod rig;

use std::{
    fs,
    path::PathBuf,
    time::{Duration, Instant},
};

use clap::Parser;
use rig::{
    FILESYSTEMS, MIB, Machine, Plugin,
    imds::Imds,
    kubernetes::{Kubernetes, NODE_NAME},
    run,
};

#[derive(Parser)]
struct Args {
    /// The zonal-csi to measure
    #[arg(long, default_value = env!("CARGO_BIN_EXE_zonal-csi"))]
    binary: PathBuf,
    /// Cycles of stage, publish, stats, unpublish and unstage
    #[arg(long, default_value_t = 1000)]
    cycles: u32,
    /// Volumes to format for each median
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() {
    let args = Args::parse();
    // `cargo test --all-targets` runs benchmarks too, without this flag.
    if !args.bench {
        return;
    }
    let machine = Machine::new();
    // As in the DaemonSet: metadata, a watch on the Node, registration and the health endpoint.
    let (imds, kubernetes) = (Imds::start(&machine, "m5.large"), Kubernetes::start(&machine));
    let mut command = machine.command(&args.binary);
    command.args([
        "node",
        &kubernetes.flag,
        "--health-endpoint=127.0.0.1:0",
        "--kubelet-registration-path=/csi.sock",
    ]);
    command.arg("--registration-dir").arg(machine.path("registry")).envs([imds.variable(), NODE_NAME]);
    let plugin = machine.start(command);
    plugin.info().unwrap();

    println!("| After | Resident, MiB | Of that anonymous, MiB | Threads |\n|---|---|---|---|");
    std::thread::sleep(Duration::from_secs(2));
    print_footprint("start, idle", &plugin);
    let volume = machine.volume("ext4");
    for cycle in 1..=args.cycles {
        plugin.set_up(&volume);
        plugin.stats(&volume).unwrap();
        plugin.tear_down(&volume);
        if [10, 100, args.cycles / 2, args.cycles].contains(&cycle) {
            print_footprint(&format!("{cycle} cycles"), &plugin);
        }
    }

    println!("\n| 10 GiB of | mkfs and mount, ms | NodeStageVolume, ms | Added, ms |\n|---|---|---|---|");
    for fs_type in FILESYSTEMS {
        let rounds =
            (0..args.rounds).map(|_| (by_hand(&machine, fs_type), staged(&machine, &plugin, fs_type)));
        let (by_hand, staged): (Vec<_>, Vec<_>) = rounds.unzip();
        let (by_hand, staged) = (median_ms(by_hand), median_ms(staged));
        println!("| {fs_type} | {by_hand:.0} | {staged:.0} | {:.0} |", staged - by_hand);
    }
}

fn print_footprint(when: &str, plugin: &Plugin) {
    let status = fs::read_to_string(format!("/proc/{}/status", plugin.pid())).unwrap();
    let field = |name: &str| -> f64 {
        let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
        line.split_whitespace().next().unwrap().parse().unwrap()
    };
    let (resident, anonymous) = (field("VmRSS:") / 1024.0, field("RssAnon:") / 1024.0);
    println!("| {when} | {resident:.1} | {anonymous:.1} | {} |", field("Threads:"));
}

/// Without discard, as the plugin runs them.
fn by_hand(machine: &Machine, fs_type: &'static str) -> Duration {
    let volume = machine.sized_volume(fs_type, 10 * 1024 * MIB);
    let no_discard = if fs_type.starts_with("ext") { "-Enodiscard" } else { "-K" };
    let point = volume.staging.to_str().unwrap();
    let started = Instant::now();
    run(&format!("mkfs.{fs_type}"), ["-q", no_discard, &volume.device]);
    run("mount", ["--mkdir", "-t", fs_type, &volume.device, point]);
    let elapsed = started.elapsed();
    run("umount", [point]);
    fs::remove_file(&volume.image).unwrap();
    elapsed
}

fn staged(machine: &Machine, plugin: &Plugin, fs_type: &'static str) -> Duration {
    let volume = machine.sized_volume(fs_type, 10 * 1024 * MIB);
    let started = Instant::now();
    plugin.stage(&volume).unwrap();
    let elapsed = started.elapsed();
    plugin.unstage(&volume).unwrap();
    fs::remove_file(&volume.image).unwrap();
    elapsed
}

fn median_ms(mut times: Vec<Duration>) -> f64 {
    times.sort();
    times[times.len() / 2].as_secs_f64() * 1000.0
}
