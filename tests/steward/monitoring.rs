//! What the steward's process reports through its metrics, and about the health of volumes.

use std::{net::TcpListener, process::Stdio, time::Duration};

use serde_json::json;
use tokio::{
    process::Child,
    time::{Instant, sleep},
};
use zonal_csi::sandbox::{InstanceState, NewVolume};

use crate::{
    terminal::Terminal,
    world::{A, World, csi_volume},
};

/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

pub struct Steward {
    address: String,
    _process: Child,
}

impl Steward {
    pub fn start(terminal: &Terminal, line: &str) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let process = terminal
            .command(&format!("{line} --http-endpoint={address}"))
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        Self { address, _process: process }
    }

    /// Returns the steward's own series, without their common prefix.
    async fn series(&self) -> Vec<String> {
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let scrape =
            async { client.get(format!("http://{}/metrics", self.address)).send().await?.text().await };
        let text = scrape.await.unwrap_or_default();
        text.lines().filter_map(|line| line.strip_prefix("zonal_csi_steward_")).map(str::to_owned).collect()
    }

    pub async fn until(&self, holds: impl Fn(&[String]) -> bool) -> Vec<String> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let series = self.series().await;
            if holds(&series) {
                return series;
            }
            assert!(Instant::now() < deadline, "{series:#?}");
            sleep(Duration::from_millis(100)).await;
        }
    }

    async fn until_it_shows(&self, line: &str) -> Vec<String> {
        self.until(|series| series.iter().any(|it| it == line)).await
    }
}

pub fn loops_that_have_succeeded(series: &[String]) -> Vec<&str> {
    let loops = series.iter().filter_map(|it| it.strip_prefix("loop_last_success_timestamp_seconds{loop=\""));
    let mut names: Vec<_> =
        loops.filter_map(|it| it.split_once("\"} ")).filter(|it| it.1 != "0").map(|it| it.0).collect();
    names.sort_unstable();
    names
}

#[tokio::test]
async fn only_the_leader_reports_its_loops_and_one_that_fails_shows_no_success() {
    let world = World::new();
    world.api.refuse("GET pods", true);
    let terminal = Terminal::with_kubernetes(&world).await;
    let leader = Steward::start(&terminal, "steward");
    let series = leader
        .until(|it| {
            loops_that_have_succeeded(it)
                == [
                    "deleted-nodes",
                    "fence",
                    "grow",
                    "moves",
                    "registrations",
                    "restores",
                    "snapshots",
                    "volume-health",
                ]
        })
        .await;
    for line in ["leader 1", "loop_last_success_timestamp_seconds{loop=\"follow\"} 0"] {
        assert!(series.iter().any(|it| it == line), "{series:#?}");
    }

    let standby = Steward::start(&terminal, "steward");
    let series = standby.until_it_shows("leader 0").await;
    assert!(series.iter().all(|it| it.ends_with(" 0") && !it.starts_with("loop")), "{series:#?}");
}

#[tokio::test]
async fn a_refusal_to_fence_shows_until_the_node_is_fenced() {
    let world = World::new();
    let instance = world.node("n1", A);
    world.claim("data", csi_volume());
    world.pod("db", "data", Some("n1"), "Running");
    let lease = json!({ "renewTime": "2020-01-01T00:00:00.000000Z", "leaseDurationSeconds": 40 });
    world.edit("leases", "n1", json!({ "metadata": { "namespace": "kube-node-lease" }, "spec": lease }));
    let terminal = Terminal::with_kubernetes(&world).await;
    let steward = Steward::start(&terminal, "steward");
    steward.until_it_shows("node_not_fenced{node_name=\"n1\"} 1").await;

    world.set_state(&instance, InstanceState::Terminated);
    steward.until_it_shows("fences_total{instance_state=\"terminated\"} 1").await;
    steward.until(|series| !series.iter().any(|it| it.starts_with("node_not_fenced"))).await;
    assert!(world.api.all("pods").is_empty());
}

#[tokio::test]
async fn an_impaired_volume_of_ours_gets_an_event_on_its_claim_and_a_gauge() {
    let world = World::new();
    let (impaired, others) =
        (world.claim("data", csi_volume()), world.claim("theirs", NewVolume::in_zone(A)));
    world.bind("theirs", "ebs.csi.aws.com", &others);
    world.claim("healthy", csi_volume());
    for id in [&impaired, &others] {
        world.region.edit_volume(id, |volume| volume.impaired = true).unwrap();
    }
    let terminal = Terminal::with_kubernetes(&world).await;
    let steward = Steward::start(&terminal, "steward");
    let series = steward.until(|it| loops_that_have_succeeded(it).contains(&"volume-health")).await;
    let gauges: Vec<_> = series.iter().filter(|it| it.starts_with("volume_impaired")).collect();
    let labels =
        format!("claim_namespace=\"shop\",claim=\"data\",volume_id=\"{impaired}\",status=\"impaired\"");
    assert_eq!(gauges, [&format!("volume_impaired{{{labels}}} 1")]);

    let events = world.api.all("events");
    let [event] = &events[..] else { panic!("not one Event: {events:#?}") };
    let object = &event["involvedObject"];
    assert_eq!(
        [&event["reason"], &object["kind"], &object["name"]],
        ["VolumeImpaired", "PersistentVolumeClaim", "data"]
    );
    let (_, advice) = event["message"].as_str().unwrap().split_once("run: zonal-csi ").unwrap();
    assert!(terminal.run(advice).await.stdout.contains("enable-volume-io"));
}

#[tokio::test]
async fn claims_that_share_a_volume_each_get_an_event_and_a_gauge() {
    let world = World::new();
    let volume = world.claim("data", csi_volume());
    world.bind("twin", crate::world::DRIVER, &volume);
    world.claim("alone", csi_volume());
    let terminal = Terminal::with_kubernetes(&world).await;
    let steward = Steward::start(&terminal, "steward");
    let series = steward.until(|it| loops_that_have_succeeded(it).contains(&"registrations")).await;
    assert_eq!(
        series.iter().filter(|it| it.starts_with("volume_registered_twice") && it.contains(&volume)).count(),
        2
    );

    let events = world.api.all("events");
    let claims: Vec<_> = events.iter().map(|event| &event["involvedObject"]["name"]).collect();
    assert_eq!(claims, ["data", "twin"]);
    let (_, advice) = events[0]["message"].as_str().unwrap().split_once("run: zonal-csi ").unwrap();
    assert!(terminal.run(advice).await.stdout.contains("also behind shop/twin"));
}

#[tokio::test]
async fn an_unfinished_move_has_a_gauge_with_its_stage() {
    let world = World::new();
    let tags = [
        ("copying", "team", "db"),
        ("blocked", "zonal.ebs.csi/moving", A),
        ("swapped", "zonal.ebs.csi/moved-to", "vol-0a"),
    ];
    let ids = tags.map(|(name, key, value)| {
        let metadata =
            json!({"labels": {"zonal.ebs.csi/move": A}, "annotations": {"zonal.ebs.csi/move": "{}"}});
        let id = world.claim(name, csi_volume().tag(key, value));
        world.edit("persistentvolumes", &format!("pv-{name}"), json!({"metadata": metadata}));
        id
    });
    world.claim("unmoved", csi_volume());
    let terminal = Terminal::with_kubernetes(&world).await;
    let steward = Steward::start(&terminal, "steward");
    let mut series = steward.until(|it| loops_that_have_succeeded(it).contains(&"moves")).await;
    series.retain(|it| it.starts_with("move_unfinished"));
    for ((name, ..), id) in tags.iter().zip(ids) {
        let gauge = format!(
            "move_unfinished{{claim_namespace=\"shop\",claim=\"{name}\",volume_id=\"{id}\",stage=\"{name}\"}} 1"
        );
        assert!(series.contains(&gauge) && series.len() == 3, "{series:#?}");
    }
}
