//! Starts a steward against mocks, and reads what it has used.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use axum::Router;
use serde_json::json;
use tokio::{net::TcpListener, process::Command};
use zonal_csi::sandbox::Server;

/// The unit of the times in `/proc/PID/stat`, on every architecture that the driver runs on.
const TICKS_PER_SECOND: f64 = 100.0;

/// Returns the command for a steward whose orchestrator is `api`, whichever that is. Its log is `directory/log`.
pub async fn steward(binary: &Path, api: Router, ec2: &Server, directory: &Path) -> Result<Command> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, api).into_future());
    let config = json!({
        "clusters": [{ "name": "mock", "cluster": { "server": url } }],
        "contexts": [{ "name": "mock", "context": { "cluster": "mock" } }],
        "current-context": "mock",
    });
    let kubeconfig = directory.join("kubeconfig");
    fs::write(&kubeconfig, config.to_string())?;
    let mut command = Command::new(binary);
    // Nothing of the user's real accounts, clusters or proxies reaches it.
    command
        .arg("steward")
        .arg("--kubeconfig")
        .arg(&kubeconfig)
        .env_clear()
        .envs(ec2.env())
        .env("NOMAD_ADDR", url);
    command.stderr(fs::File::create(directory.join("log"))?).kill_on_drop(true);
    Ok(command)
}

pub fn last_logged(directory: &Path) -> String {
    fs::read_to_string(directory.join("log"))
        .unwrap_or_default()
        .lines()
        .last()
        .unwrap_or_default()
        .to_owned()
}

pub fn processor_seconds(pid: u32) -> Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    // The 14th and 15th fields are the times in user and in kernel mode.
    let ticks: Result<f64, _> = stat.split(' ').skip(13).take(2).map(str::parse::<f64>).sum();
    Ok(ticks? / TICKS_PER_SECOND)
}

pub fn peak_mib(pid: u32) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("the steward has ended")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}
