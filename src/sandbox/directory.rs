//! The directory of a sandbox: its layout, its lock and its saved state.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};

use super::world::{State, World};
use super::{REGION, SECOND_REGION};

const FORMAT: u32 = 1;
const STATE: &str = "state.json";
const LOCK: &str = "sandbox.lock";
pub const CONTROL_SOCKET: &str = "control.sock";

#[derive(Serialize, Deserialize)]
struct Saved<S> {
    format: u32,
    region: S,
    second_region: Option<S>,
}

pub struct Directory {
    pub path: PathBuf,
    lock: File,
}

impl Directory {
    pub fn claim(path: &Path) -> anyhow::Result<Self> {
        let shown = path.display();
        fs::create_dir_all(path).with_context(|| format!("creating {shown}"))?;
        // A sandbox overwrites or clears these when it starts, so refuse a directory where
        // they are not its own.
        let foreign = [STATE, "env", "disks", "nodes"].into_iter().find(|name| path.join(name).exists());
        if let Some(name) = foreign.filter(|_| !path.join(LOCK).exists()) {
            bail!("{shown} is not a sandbox's directory and already holds '{name}'; choose another --dir");
        }
        let lock = File::create(path.join(LOCK)).with_context(|| format!("writing in {shown}"))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                bail!("another sandbox is running in {shown}; stop it, or choose another --dir")
            }
            locked => locked.with_context(|| format!("locking {shown}"))?,
        }
        let directory = Self { path: path.canonicalize()?, lock };
        fs::create_dir_all(directory.disks())?;
        fs::create_dir_all(directory.nodes())?;
        Ok(directory)
    }

    /// Lets another sandbox start in this directory, even if handles to this one's region still exist.
    pub fn release(&self) -> std::io::Result<()> {
        self.lock.unlock()
    }

    pub fn disks(&self) -> PathBuf {
        self.path.join("disks")
    }

    pub fn nodes(&self) -> PathBuf {
        self.path.join("nodes")
    }

    /// Returns the saved state of the first region and of the second.
    pub fn load(&self) -> anyhow::Result<Option<(State, State)>> {
        let path = self.path.join(STATE);
        let text = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            text => text.with_context(|| format!("reading {}", path.display()))?,
        };
        let damaged = || format!("{} is damaged; repair it, or choose another --dir", path.display());
        let Saved { format, region, second_region } =
            serde_json::from_slice::<Saved<serde_json::Value>>(&text).with_context(damaged)?;
        ensure!(
            format == FORMAT,
            "{} has format {format} and this version reads format {FORMAT}; choose another --dir",
            path.display()
        );
        let second = second_region.map(serde_json::from_value).transpose().with_context(damaged)?;
        Ok(Some((serde_json::from_value(region).with_context(damaged)?, second.unwrap_or_default())))
    }

    pub fn save(&self, world: &World) -> anyhow::Result<()> {
        let state = |name| world.region(name).map(|world| &world.state);
        let region = state(REGION).context("the first region is missing")?;
        let saved = Saved { format: FORMAT, region, second_region: state(SECOND_REGION) };
        write_whole(&self.path.join(STATE), &serde_json::to_vec(&saved)?)
    }
}

/// Replaces a file atomically: a reader sees the old content or the new, even if this process is killed.
pub fn write_whole(path: &Path, content: &[u8]) -> anyhow::Result<()> {
    let draft = path.with_extension("draft");
    let written = fs::write(&draft, content).and_then(|()| fs::rename(&draft, path));
    written.with_context(|| format!("writing {}", path.display()))
}
