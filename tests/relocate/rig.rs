//! A region whose reads lag, with a node in each of two zones.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use zonal_csi::{
    controller::{
        Controller, Publish,
        relocate::{Mover, Status, Subject},
    },
    ec2::Ec2,
    model::{PublishContext, Result, VolumeId, tags},
    orchestrator::{Binding, Unbound},
    sandbox::{Model, NewInstance, NewVolume, Region, Volume},
};

use crate::process::Process;

pub const A: &str = "us-east-1a";
pub const B: &str = "us-east-1b";
pub const C: &str = "us-east-1c";
pub const LAG: Duration = Duration::from_secs(2);
pub const PATIENCE: Duration = Duration::from_secs(120);

pub struct Rig {
    pub region: Region,
    pub node_a: String,
    pub node_b: String,
}

/// What the driver would have made in zone a.
pub fn csi_volume(name: &str) -> NewVolume {
    NewVolume::in_zone(A).tag(tags::VOLUME_NAME, name).tag(tags::MANAGED, "true")
}

pub async fn until(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(3_600);
    while !condition() {
        assert!(Instant::now() < deadline, "it never happened");
        sleep(Duration::from_millis(50)).await;
    }
}

pub async fn relocate(ec2: &Ec2, volume: &VolumeId, binding: &dyn Binding, to: &str) -> Result<String> {
    let mover = Mover { ec2, patience: PATIENCE, report: &drop::<Status> };
    let copies = mover.relocate(&[Subject { volume, binding }], &to.parse()?).await?;
    Ok(copies[0].id.to_string())
}

pub async fn abort(ec2: &Ec2, volume: &VolumeId, binding: &dyn Binding) -> Result<Vec<String>> {
    Mover { ec2, patience: PATIENCE, report: &drop::<Status> }.abort(&[Subject { volume, binding }]).await
}

impl Rig {
    pub fn new() -> Self {
        let timing = Model::quick().timing;
        Self::with(Model { read_lag: LAG, timing, ..Model::aws() })
    }

    pub fn with(model: Model) -> Self {
        let region = Region::new(model, 1);
        let [node_a, node_b] = [A, B].map(|zone| region.add_instance(NewInstance::in_zone(zone)));
        Self { region, node_a, node_b }
    }

    /// A new process's connection.
    pub fn ec2(&self) -> Ec2 {
        self.connect(&Process::default())
    }

    pub fn connect(&self, process: &Process) -> Ec2 {
        process.connect(&self.region, LAG, self.region.now())
    }

    /// A detached volume that holds the record `first`.
    pub fn written(&self, new: NewVolume) -> String {
        let id = self.region.add_volume(new).unwrap();
        self.write_by_hand(&id, "first");
        self.region.detach(&id, &self.node_a).unwrap();
        self.region.forget_past();
        id
    }

    /// Attaches without the driver, writes, and stays attached.
    pub fn write_by_hand(&self, id: &str, record: &str) {
        self.region.attach(id, &self.node_a, "/dev/xvdz").unwrap();
        assert!(self.region.write(&self.node_a, id, record));
    }

    pub async fn relocate(&self, id: &str, to: &str) -> Result<String> {
        relocate(&self.ec2(), &id.parse()?, &Unbound, to).await
    }

    pub async fn abort(&self, id: &str) -> Result<Vec<String>> {
        abort(&self.ec2(), &id.parse()?, &Unbound).await
    }

    pub async fn publish(&self, id: &str, node: &str) -> Result<PublishContext> {
        let (volume, instance) = (id.parse()?, node.parse()?);
        let request = Publish { volume, instance, is_shared: false, wait_until_initialized: false };
        let controller = Controller::new(self.ec2(), Default::default(), Default::default());
        controller.publish(request, Instant::now() + PATIENCE).await
    }

    pub fn volume(&self, id: &str) -> Volume {
        self.region.volume(id).unwrap()
    }

    pub fn tag(&self, id: &str, key: &str) -> Option<String> {
        self.volume(id).tags.get(key).cloned()
    }

    pub fn copies_of(&self, id: &str) -> Vec<Volume> {
        self.region
            .volumes_where(|it| it.is_live() && it.tags.get(tags::MOVED_FROM).is_some_and(|of| of == id))
    }

    /// The source has one copy, in zone b and with its name, and nothing else of the move is left.
    #[track_caller]
    pub fn assert_moved(&self, source: &str, records: &[&str]) -> String {
        let [copy] = &self.copies_of(source)[..] else { panic!("copies: {:?}", self.copies_of(source)) };
        let own = |volume: &Volume| -> Vec<String> {
            volume
                .tags
                .keys()
                .filter_map(|key| Some(key.strip_prefix("zonal.ebs.csi/")?.to_owned()))
                .collect()
        };
        assert_eq!((copy.zone.as_str(), own(copy)), (B, vec!["made-empty".into(), "moved-from".into()]));
        assert_eq!(self.region.content(&copy.id).unwrap(), records);
        assert!(copy.tags.contains_key(tags::VOLUME_NAME));
        let source = self.volume(source);
        assert!(source.is_live() && !source.tags.contains_key(tags::VOLUME_NAME));
        assert_eq!((own(&source), &source.tags[tags::MOVED_TO]), (vec!["moved-to".into()], &copy.id));
        assert_eq!(self.region.snapshots().len(), 0);
        copy.id.clone()
    }

    #[track_caller]
    pub fn assert_unmoved(&self, source: &str) {
        let tags = self.volume(source).tags;
        assert!(tags.contains_key(tags::VOLUME_NAME), "{tags:?}");
        assert!(!tags.keys().any(|key| key.starts_with("zonal.ebs.csi/")), "{tags:?}");
        assert_eq!((self.copies_of(source).len(), self.region.snapshots().len()), (0, 0));
    }
}
