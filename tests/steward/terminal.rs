//! Runs the real binary, as an operator would, with a [`World`] on loopback.

use std::{collections::BTreeMap, process::Stdio};

use axum::Router;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{net::TcpListener, process::Command};
use zonal_csi::sandbox::Server;

use crate::world::World;

pub struct Terminal {
    pub variables: BTreeMap<String, String>,
    pub server: Server,
    home: TempDir,
}

pub struct Outcome {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Terminal {
    /// Set up for EC2, and for no orchestrator.
    pub async fn new(world: &World) -> Self {
        let server = Server::start(&world.region).await.unwrap();
        Self { variables: server.env().into_iter().collect(), server, home: TempDir::new().unwrap() }
    }

    pub async fn with_kubernetes(world: &World) -> Self {
        Self::with_api(world, world.api.router()).await
    }

    pub async fn with_api(world: &World, api: Router) -> Self {
        let mut terminal = Self::new(world).await;
        let config = json!({
            "clusters": [{ "name": "test", "cluster": { "server": serve(api).await } }],
            "contexts": [{ "name": "test", "context": { "cluster": "test" } }],
            "current-context": "test",
        });
        let path = terminal.home.path().join("kubeconfig");
        std::fs::write(&path, config.to_string()).unwrap();
        terminal.variables.insert("KUBECONFIG".into(), path.display().to_string());
        terminal
    }

    pub async fn with_nomad(world: &World, nomad: Router) -> Self {
        let mut terminal = Self::new(world).await;
        terminal.variables.insert("NOMAD_ADDR".into(), serve(nomad).await);
        terminal
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_zonal-csi"));
        command.args(line.split_whitespace()).env_clear().envs(&self.variables).env("HOME", self.home.path());
        command.stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    pub async fn run(&self, line: &str) -> Outcome {
        let output = self.command(line).output().await.unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Outcome {
            code: output.status.code().unwrap(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    /// The exit code, and what was printed as JSON.
    pub async fn json(&self, line: &str) -> (i32, Value) {
        let Outcome { code, stdout, stderr } = self.run(&format!("{line} --output json")).await;
        (code, serde_json::from_str(&stdout).unwrap_or_else(|_| panic!("{stdout}{stderr}")))
    }
}

pub async fn serve(router: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());
    url
}
