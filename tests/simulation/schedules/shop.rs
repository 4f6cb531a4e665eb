//! One cluster's namespace `shop`, with its claims and pods, and their volumes in EC2.

use std::{ops::Deref, time::Duration};

use serde_json::{Value, json};
use tokio::task::{JoinHandle, spawn_local};
use zonal_csi::{
    cli::in_process,
    orchestrator::kubernetes::stranded::Stranded,
    sandbox::{NewInstance, NewVolume, Region},
};

use crate::{
    process::Process,
    support::{
        api_server::ApiServer,
        cluster::{CLAIMS, DRIVER, VOLUMES, ZONE},
    },
};

pub const SCHEDULE: &str = "zonal.ebs.csi/snapshots";
pub const MAX_READ_LAG: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Shop {
    api: ApiServer,
    region: Region,
    pub origin: &'static str,
}

impl Deref for Shop {
    type Target = ApiServer;

    fn deref(&self) -> &ApiServer {
        &self.api
    }
}

/// It dies when it is dropped.
pub struct Steward {
    pub process: Process,
    task: JoinHandle<()>,
}

impl Drop for Steward {
    fn drop(&mut self) {
        self.process.kill();
        assert!(std::thread::panicking() || !self.task.is_finished(), "the steward has panicked");
        self.task.abort();
    }
}

impl Shop {
    pub fn new(region: &Region, origin: &'static str) -> Self {
        let api = ApiServer::default();
        api.apply("namespaces", json!({"metadata": {"name": "kube-system", "uid": origin}}));
        Self { api, region: region.clone(), origin }
    }

    pub fn start(&self, process: Process, flags: &str, seed: u64) -> Steward {
        let ec2 = process.connect(&self.region, MAX_READ_LAG, seed);
        let cluster = Stranded { client: self.api.client(), driver: DRIVER.to_owned() };
        let (line, life) = (format!("steward {flags}"), process.clone());
        let task = spawn_local(async move {
            let line = Vec::from_iter(line.split_whitespace());
            if let Some(ended) = life.run(Box::pin(in_process::run(&line, &ec2, cluster))).await {
                panic!("the steward has ended with {ended:?}");
            }
            std::future::pending().await
        });
        Steward { process, task }
    }

    pub fn edit(&self, plural: &str, name: &str, mut change: Value) -> Value {
        change["metadata"]["name"] = name.into();
        change["metadata"]["namespace"] = json!([CLAIMS, "pods"].contains(&plural).then_some("shop"));
        self.api.apply(plural, change)
    }

    /// Binds a claim of the class `gp3` to a new volume, which replaces any that it had, and returns that.
    pub fn claim(&self, name: &str, zone: &str) -> String {
        let new = NewVolume::in_zone(zone).tag("ebs.csi.aws.com/cluster", "true");
        let new = new.tag("ebs.csi.aws.com/cluster-name", self.origin).tag("CSIVolumeName", name);
        let (volume, pv) = (self.region.add_volume(new).unwrap(), format!("pv-{name}"));
        let claim = self.edit(CLAIMS, name, json!({"spec": {"storageClassName": "gp3", "volumeName": pv}}));
        let terms = json!([{"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}]);
        let spec = json!({
            "csi": {"driver": DRIVER, "volumeHandle": volume, "fsType": "xfs"},
            "claimRef": {"namespace": "shop", "name": name, "uid": claim["metadata"]["uid"]},
            "nodeAffinity": {"required": {"nodeSelectorTerms": terms}},
        });
        self.edit(VOLUMES, &pv, json!({"spec": spec}));
        volume
    }

    pub fn volume(&self, claim: &str) -> String {
        let volume = self.api.get(VOLUMES, &format!("pv-{claim}")).unwrap();
        volume["spec"]["csi"]["volumeHandle"].as_str().unwrap().to_owned()
    }

    pub fn schedule<'a>(&self, claim: &str, text: impl Into<Option<&'a str>>) {
        self.edit(CLAIMS, claim, json!({"metadata": {"annotations": {SCHEDULE: text.into()}}}));
    }

    /// Runs a pod on a new instance, to which its volumes move, and returns that instance.
    pub fn pod(&self, name: &str, claims: &[impl AsRef<str>]) -> String {
        let claims = Vec::from_iter(claims.iter().map(AsRef::as_ref));
        let zone = self.region.volume(&self.volume(claims[0])).unwrap().zone;
        let instance = self.region.add_instance(NewInstance::in_zone(&zone));
        for (claim, letter) in claims.iter().zip('f'..) {
            self.detach(claim);
            self.region.attach(&self.volume(claim), &instance, &format!("/dev/sd{letter}")).unwrap();
        }
        let volume = |claim| json!({"name": claim, "persistentVolumeClaim": {"claimName": claim}});
        let spec = json!({"containers": [], "volumes": Vec::from_iter(claims.iter().map(volume))});
        self.edit("pods", name, json!({"spec": spec, "status": {"phase": "Running"}}));
        instance
    }

    /// Adds new claims and a pod that is named after the first. Only that claim has the schedule.
    pub fn workload(&self, claims: &[&str], zone: &str, schedule: &str) -> String {
        claims.iter().for_each(|claim| drop(self.claim(claim, zone)));
        self.schedule(claims[0], schedule);
        self.pod(claims[0], claims)
    }

    pub fn detach(&self, claim: &str) {
        let volume = self.region.volume(&self.volume(claim)).unwrap();
        for attachment in &volume.attachments {
            self.region.detach(&volume.id, &attachment.instance_id).unwrap();
        }
    }

    /// Returns a line for each Event, with its claim, its reason and its message.
    pub fn events(&self) -> Vec<String> {
        let line = |event: &Value| {
            let parts = [&event["involvedObject"]["name"], &event["reason"], &event["message"]];
            parts.map(|part| part.as_str().unwrap()).join(" ")
        };
        self.api.all("events").iter().map(line).collect()
    }

    #[track_caller]
    pub fn assert_event(&self, start: &str, words: &str) {
        let events = self.events();
        assert!(events.iter().any(|it| it.starts_with(start) && it.contains(words)), "{words}: {events:#?}");
    }
}
