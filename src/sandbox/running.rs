//! A running sandbox: a region kept in a directory, with its servers, its devices and the driver's processes.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use tokio::task::JoinSet;

use super::directory::{CONTROL_SOCKET, Directory, write_whole};
use super::disks::{Disks, Files, Memory, loop_devices_available};
use super::model::Model;
use super::net::{Server, serve_commands};
use super::processes::Driver;
use super::region::Region;
use super::resources::Instance;
use super::second_region;
use super::setup::NewInstance;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Storage {
    /// Sparse files, and loop devices where the process may make them
    Devices,
    /// Sparse files only
    Files,
    /// No content and nothing saved, for thousands of volumes
    Memory,
}

#[derive(Clone, Debug)]
pub struct Options {
    pub dir: PathBuf,
    /// The nodes to have. If the directory already has n instances, they replace the first n of these.
    pub nodes: Vec<NewInstance>,
    pub model: Model,
    pub seed: u64,
    pub storage: Storage,
    /// EC2's port. Node n's instance metadata is on `port + n`. 0 means any free ports.
    pub port: u16,
    /// The binary to run on each node: as `all` on the first of each region, as `node` on the others.
    pub driver: Option<PathBuf>,
    /// Further flags for the processes that run as `all`.
    pub driver_args: Vec<String>,
}

impl Options {
    /// A quick region with a node in each of these zones, and no driver.
    pub fn new(dir: &Path, zones: &[&str]) -> Self {
        Self {
            dir: dir.into(),
            nodes: zones.iter().map(|zone| NewInstance::in_zone(zone)).collect(),
            model: Model::quick(),
            seed: fastrand::u64(..),
            storage: Storage::Devices,
            port: 0,
            driver: None,
            driver_args: Vec::new(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Node {
    pub instance_id: String,
    pub zone: String,
    pub device_root: PathBuf,
    /// Where its driver listens, if the sandbox runs one.
    pub socket: PathBuf,
    /// The environment variables that make a process behave as if it ran on this node.
    pub env: Vec<(String, String)>,
}

/// Dropping a sandbox removes its processes, mounts and devices as [`Sandbox::stop`] does,
/// but ignores errors.
pub struct Sandbox {
    /// The first region. [`Region::add_second_region`] returns the second, which a sandbox always has.
    pub region: Region,
    pub nodes: Vec<Node>,
    /// Whether attached volumes get loop devices.
    pub has_devices: bool,
    server: Server,
    directory: Arc<Directory>,
    drivers: Vec<Driver>,
    tasks: JoinSet<()>,
    closed: bool,
}

impl Sandbox {
    /// Returns once every server and driver is listening and `DIR/env` is written.
    pub async fn start(options: Options) -> anyhow::Result<Self> {
        let zones = options.model.zones.iter().cloned().chain(second_region::zones());
        let zones: Vec<_> = zones.map(|zone| zone.name).collect();
        for NewInstance { zone, .. } in &options.nodes {
            ensure!(zones.contains(zone), "there is no zone '{zone}'; use {}", zones.join(", "));
        }
        let directory = Arc::new(Directory::claim(&options.dir)?);
        let _ = fs::remove_file(directory.path.join("env"));
        let has_devices = options.storage == Storage::Devices && loop_devices_available();
        let region = open_region(&options, &directory, has_devices)?;
        let server = Server::start_on(&region, options.port).await.context("listening for EC2 calls")?;
        let (nodes, drivers, tasks) = (Vec::new(), Vec::new(), JoinSet::new());
        let mut sandbox =
            Self { region, nodes, has_devices, server, directory, drivers, tasks, closed: false };
        sandbox.power_on(&options).await?;
        Ok(sandbox)
    }

    async fn power_on(&mut self, options: &Options) -> anyhow::Result<()> {
        let regions = self.region.both();
        let instances = || regions.iter().flat_map(Region::instances).collect::<Vec<_>>();
        for new in options.nodes.iter().skip(instances().len()) {
            self.region.home_of(&new.zone).add_instance(new.clone());
        }
        let mut instances = instances();
        instances.sort_by_key(|instance| instance.node);
        for instance in instances {
            let node = self.set_up_node(&instance).await?;
            self.nodes.push(node);
        }
        // A crash leaves devices and mounts behind. Remove them first, so that every start is like a reboot.
        self.region.with(|world| world.disks.unplug_all())?;
        for region in &regions {
            region.with(|world| {
                world.release_stuck_attachments();
                world.release_held_events();
                world
                    .attachments(|it| it.plugged)
                    .iter()
                    .try_for_each(|(id, attachment)| world.plug(id, attachment))
            })?;
        }
        self.tasks.spawn(self.region.clone().run_events());
        self.tasks.spawn(serve_commands(&self.directory.path.join(CONTROL_SOCKET), self.region.clone())?);
        if let Some(program) = &options.driver {
            let mut with_controller = BTreeSet::new();
            for node in &self.nodes {
                let is_first = with_controller.insert(self.region.home_of(&node.instance_id).name());
                let (mode, args) =
                    if is_first { ("all", &options.driver_args[..]) } else { ("node", &[][..]) };
                self.drivers.push(Driver::spawn(program, mode, node, args)?);
            }
            for driver in &mut self.drivers {
                driver.ready().await?;
            }
        }
        write_whole(&self.directory.path.join("env"), self.exports().as_bytes())
    }

    async fn set_up_node(&self, instance: &Instance) -> anyhow::Result<Node> {
        let device_root = self.directory.nodes().join(instance.node.to_string());
        let mut env = self.server.env_for(&instance.id).await.context("listening for metadata requests")?;
        env.push(("SANDBOX_INSTANCE_ID".into(), instance.id.clone()));
        env.push(("SANDBOX_ZONE".into(), instance.zone.clone()));
        env.push(("SANDBOX_DEVICE_ROOT".into(), device_root.display().to_string()));
        fs::create_dir_all(&device_root)?;
        write_whole(&device_root.join("env"), exports(&env).as_bytes())?;
        let socket =
            if instance.node == 1 { "csi.sock".into() } else { format!("csi-{}.sock", instance.node) };
        let socket = self.directory.path.join(socket);
        Ok(Node { instance_id: instance.id.clone(), zone: instance.zone.clone(), device_root, socket, env })
    }

    pub fn dir(&self) -> &Path {
        &self.directory.path
    }

    pub fn ec2_url(&self) -> &str {
        self.server.ec2_url()
    }

    /// Returns the `export` lines that make a process use this region, as if it ran on the first node.
    pub fn exports(&self) -> String {
        let mut env = self.nodes.first().map_or_else(|| self.server.env(), |node| node.env.clone());
        env.retain(|(name, _)| name.starts_with("AWS_"));
        exports(&env)
    }

    /// Stops the drivers and removes every mount and loop device. The volumes stay for the next start.
    pub async fn stop(mut self) -> anyhow::Result<()> {
        futures::future::join_all(self.drivers.drain(..).map(Driver::stop)).await;
        self.tasks.shutdown().await;
        self.close().context("removing the sandbox's mounts and loop devices")
    }

    fn close(&mut self) -> std::io::Result<()> {
        if std::mem::replace(&mut self.closed, true) {
            return Ok(());
        }
        self.drivers.clear();
        for name in ["env", CONTROL_SOCKET] {
            let _ = fs::remove_file(self.directory.path.join(name));
        }
        self.region.leave_directory().and(self.directory.release())
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        let _ = self.close();
    }
}

fn open_region(options: &Options, directory: &Arc<Directory>, devices: bool) -> anyhow::Result<Region> {
    let saved = directory.load()?;
    let (disks, home): (Box<dyn Disks>, _) = if options.storage == Storage::Memory {
        let shown = options.dir.display();
        ensure!(
            saved.is_none(),
            "{shown} holds a saved sandbox, which --storage=memory cannot use; choose another --dir"
        );
        (Box::new(Memory::default()), None)
    } else {
        (Box::new(Files::new(directory.disks(), directory.nodes(), devices)), Some(directory.clone()))
    };
    let (first, second) = saved.unwrap_or_default();
    let region = Region::assemble(options.model.clone(), options.seed, first, disks, home);
    region.open_second_region(second);
    Ok(region)
}

fn exports(env: &[(String, String)]) -> String {
    let line = |(name, value): &(String, String)| {
        if value.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:".contains(c)) {
            format!("export {name}={value}\n")
        } else {
            format!("export {name}='{}'\n", value.replace('\'', r"'\''"))
        }
    };
    env.iter().map(line).collect()
}
