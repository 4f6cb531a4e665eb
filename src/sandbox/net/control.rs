//! Commands to a running sandbox: one JSON request and one JSON answer on its control socket.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};

use crate::sandbox::api::is_action;
use crate::sandbox::directory::CONTROL_SOCKET;
use crate::sandbox::{Fault, Hazards, InstanceState, Outage, Region};

const LONGEST_COMMAND: u64 = 1 << 16;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    /// Returns the region's current state, as a [`Truth`](crate::sandbox::Truth) with its `hazards` and
    /// `snapshot_copies`.
    State,
    Inject(Fault),
    /// Clears the faults, and switches the hazards off, in both regions.
    Clear,
    SetInstanceState {
        id: String,
        state: InstanceState,
    },
    SetImpaired {
        id: String,
        impaired: bool,
    },
    ExpireTokens,
}

impl Command {
    /// Sends the command to the sandbox that runs in `dir`, and returns its result.
    pub async fn send(&self, dir: &Path) -> anyhow::Result<Value> {
        send(self, dir).await
    }

    fn apply(self, region: &Region) -> anyhow::Result<Value> {
        match self {
            Self::State => {
                let mut state = serde_json::to_value(region.truth())?;
                state["hazards"] = region.with(|world| serde_json::to_value(&world.hazards))?;
                state["snapshot_copies"] = serde_json::to_value(region.snapshot_copies())?;
                return Ok(state);
            }
            Self::Inject(fault) => {
                let action = &fault.action;
                ensure!(is_action(action), "'{action}' is not an action that the sandbox serves");
                region.inject(fault);
            }
            Self::Clear => {
                for region in region.both() {
                    region.clear_faults();
                    region.hazards(|hazards| *hazards = Hazards::default());
                }
            }
            Self::SetInstanceState { id, state } => region.home_of(&id).set_instance_state(&id, state)?,
            Self::SetImpaired { id, impaired } => {
                region.home_of(&id).edit_volume(&id, |volume| volume.impaired = impaired)?
            }
            Self::ExpireTokens => region.expire_tokens(),
        }
        Ok(Value::Null)
    }
}

/// The commands that switch a hazard on.
#[derive(Debug, Serialize, Deserialize)]
pub enum HazardCommand {
    RowLag,
    NewIdsUnknownFor(Duration),
    SearchTime(Duration),
    ZoneDown(String),
    ZoneLost(String, Outage),
    RegionLost(Outage),
    KeyWithoutReEncrypt(String),
    RefuseLocksWhilePending,
    DelayWrite { action: String, by: Duration },
    StaleRow { id: String, age: Duration },
    HibernateSpot(String),
}

impl HazardCommand {
    fn apply(self, region: &Region) -> anyhow::Result<()> {
        match self {
            Self::RowLag => {
                let has_lag = region.with(|world| !world.model.read_lag.is_zero());
                ensure!(has_lag, "this sandbox's reads do not lag; start it with --read-lag");
                region.hazards(|it| it.row_lag = true);
            }
            Self::NewIdsUnknownFor(time) => region.hazards(|it| it.new_ids_unknown_for = time),
            Self::SearchTime(time) => region.hazards(|it| it.search_time = time),
            Self::ZoneDown(zone) => home_of_zone(region, &zone)?.hazards(|it| it.zones_down.extend([zone])),
            Self::ZoneLost(zone, outage) => home_of_zone(region, &zone)?.lose_zone(&zone, outage),
            Self::RegionLost(outage) => region.lose_region(outage),
            Self::KeyWithoutReEncrypt(key) => region.hazards(|it| it.keys_without_re_encrypt.extend([key])),
            Self::RefuseLocksWhilePending => region.hazards(|it| it.refuse_locks_while_pending = true),
            Self::DelayWrite { action, by } => {
                let is_write = is_action(&action) && !action.starts_with("Describe");
                ensure!(is_write, "'{action}' is not a write that the sandbox serves");
                region.delay_write(&action, by);
            }
            Self::StaleRow { id, age } => {
                let region = region.home_of(&id);
                let is_known = region.volume(&id).is_some()
                    || region.snapshot(&id).is_some()
                    || region.instance(&id).is_some();
                ensure!(is_known, "the sandbox has no volume, snapshot or instance '{id}'");
                region.stale_row(&id, age);
            }
            Self::HibernateSpot(id) => region.home_of(&id).hibernate_spot(&id)?,
        }
        Ok(())
    }
}

fn home_of_zone(region: &Region, zone: &str) -> anyhow::Result<Region> {
    let home = region.home_of(zone);
    let zones: Vec<_> = home.with(|world| world.model.zones.iter().map(|it| it.name.clone()).collect());
    ensure!(zones.iter().any(|it| it == zone), "there is no zone '{zone}'; use {}", zones.join(", "));
    Ok(home)
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    Hazard(HazardCommand),
    Other(Command),
}

/// An order for one of the regions. One that names an id or a zone goes to the region that has it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Addressed {
    pub region: String,
    pub order: Order,
}

impl Addressed {
    pub async fn send(&self, dir: &Path) -> anyhow::Result<Value> {
        send(self, dir).await
    }

    fn apply(self, region: &Region) -> anyhow::Result<Value> {
        let regions = region.both();
        let Some(region) = regions.iter().find(|region| region.name() == self.region) else {
            let names: Vec<_> = regions.iter().map(Region::name).collect();
            bail!("there is no region '{}'; use {}", self.region, names.join(", "));
        };
        match self.order {
            Order::Hazard(command) => command.apply(region).map(|()| Value::Null),
            Order::Other(command) => command.apply(region),
        }
    }
}

async fn send(command: &impl Serialize, dir: &Path) -> anyhow::Result<Value> {
    let mut stream = UnixStream::connect(dir.join(CONTROL_SOCKET)).await.with_context(|| {
        format!("no sandbox answers in {0}; start one with `zonal-csi sandbox --dir {0}`", dir.display())
    })?;
    stream.write_all(&serde_json::to_vec(command)?).await?;
    stream.shutdown().await?;
    let mut answer = Vec::new();
    stream.read_to_end(&mut answer).await?;
    serde_json::from_slice::<Result<Value, String>>(&answer)?.map_err(|refusal| anyhow!(refusal))
}

/// Binds the socket, and returns the future that serves it. The caller must hold the directory's lock.
pub fn serve_commands(socket: &Path, region: Region) -> anyhow::Result<impl Future<Output = ()> + use<>> {
    let _ = std::fs::remove_file(socket);
    let mut listener =
        UnixListener::bind(socket).with_context(|| format!("listening on {}", socket.display()))?;
    Ok(async move {
        loop {
            // This pauses and tries again if a connection cannot be accepted.
            let (stream, _) = axum::serve::Listener::accept(&mut listener).await;
            tokio::spawn(answer(stream, region.clone()));
        }
    })
}

fn carry_out(request: &[u8], region: &Region) -> anyhow::Result<Value> {
    match serde_json::from_slice::<Addressed>(request) {
        Ok(addressed) => addressed.apply(region),
        Err(_) => serde_json::from_slice::<Command>(request)?.apply(region),
    }
}

async fn answer(mut stream: UnixStream, region: Region) -> std::io::Result<()> {
    let mut request = Vec::new();
    (&mut stream).take(LONGEST_COMMAND).read_to_end(&mut request).await?;
    let answer = carry_out(&request, &region).map_err(|error| format!("{error:#}"));
    stream.write_all(&serde_json::to_vec(&answer)?).await
}
