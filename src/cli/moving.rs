//! What the commands that replace volumes share: their flags, and their connection to the orchestrator.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Context;
use clap::Args;

use super::{
    aws::AwsArgs,
    driver_name::{DEFAULT_DRIVER_NAME, driver_name},
    duration::duration,
    input::read_text,
    orchestrator::OrchestratorArgs,
    pasting::Pasting,
};
use crate::{
    model::{MoveState, Zone},
    orchestrator::{
        kubernetes::{self, stranded::Stranded, workloads::Pods},
        nomad::{Nomad, Spec, workloads::Allocations},
        workloads::Movable,
    },
    replace::{Mover, Options},
};

#[derive(Args, Debug)]
pub(super) struct MovingArgs {
    /// Check all that can be checked, say what would be done, and change nothing
    #[arg(long)]
    pub dry_run: bool,

    /// How long to wait for each thing that is needed of the orchestrator: for the workload to stop, for a
    /// disruption budget, or for the workload to be ready. It does not limit how long a snapshot takes
    #[arg(long, default_value = "30m", value_parser = duration, value_name = "DURATION")]
    pub wait: Duration,

    /// Have EC2 fill each new volume at this many MiB/s, from 100 to 300, so that it is soon at full speed. AWS charges
    /// for this
    #[arg(long, value_parser = clap::value_parser!(u32).range(100..=300), value_name = "MIB_PER_S")]
    pub initialization_rate: Option<u32>,

    /// A Nomad volume's specification, for its secrets and mount flags, or - for standard input. Repeat it for
    /// each volume that has any
    #[arg(long, value_name = "FILE")]
    pub spec: Vec<PathBuf>,

    /// The plugin that the claims or the Nomad volumes belong to
    #[arg(long, default_value = DEFAULT_DRIVER_NAME, value_parser = driver_name, value_name = "NAME")]
    pub driver_name: String,

    #[command(flatten)]
    pub cluster: OrchestratorArgs,

    #[command(flatten)]
    pub aws: AwsArgs,
}

impl MovingArgs {
    pub fn options(&self, restart: bool) -> Options {
        Options { restart, initialization_rate: self.initialization_rate }
    }

    pub async fn pods(&self) -> anyhow::Result<Pods> {
        anyhow::ensure!(self.spec.is_empty(), "--spec is for Nomad volumes, and this is Kubernetes");
        let client = kubernetes::client_for_evictions(self.cluster.kubeconfig.as_deref()).await?;
        Ok(Pods(Stranded { client, driver: self.driver_name.clone() }))
    }

    pub fn allocations(&self) -> anyhow::Result<Allocations> {
        Ok(Allocations { specs: self.specs()?, nomad: Nomad::from_env()?, driver: self.driver_name.clone() })
    }

    pub fn specs(&self) -> anyhow::Result<Vec<Spec>> {
        let read =
            |path: &PathBuf| read_spec(path).with_context(|| format!("cannot use --spec {}", path.display()));
        let specs: Vec<Spec> = self.spec.iter().map(read).collect::<Result<_, _>>()?;
        for (index, spec) in specs.iter().enumerate() {
            let is_repeat =
                specs[..index].iter().any(|it| (&it.namespace, &it.id) == (&spec.namespace, &spec.id));
            anyhow::ensure!(!is_repeat, "more than one --spec is for the volume {:?}; pass one", spec.id);
        }
        Ok(specs)
    }

    /// Returns what to apply by hand for each volume that is swapped, and whose name does not refer to its copy.
    pub async fn by_hand(&self, mover: &Mover<'_>, volumes: &[Movable]) -> String {
        let mut text = String::new();
        let commands = async |volume: &Movable| {
            let source = mover.existing_volume(volume.volume()).await?;
            let Some(copy) = MoveState::of(&source).swapped_for()? else { return Ok(None) };
            let copy = mover.existing_volume(&copy).await?;
            // The driver would refuse to attach a copy that is not ready for its name.
            if MoveState::of(&copy).is_moving() { Ok(None) } else { volume.by_hand(&copy).await }
        };
        for volume in volumes {
            if let Ok(Some(commands)) = commands(volume).await {
                let commands = Pasting::with_kubeconfig(&commands, self.cluster.kubeconfig.as_deref());
                text += &format!(
                    "\n\nOr point {volume} at its copy by hand, and then run the move again to clean up:\n\n{commands}"
                );
            }
        }
        text
    }
}

fn read_spec(path: &Path) -> anyhow::Result<Spec> {
    let spec: Spec = read_text(path)?.parse()?;
    anyhow::ensure!(!spec.id.is_empty(), "it has no id");
    Ok(spec)
}

/// Reads a zone's name or id.
pub(super) fn zone(text: &str) -> crate::model::Result<Zone> {
    text.trim().to_ascii_lowercase().parse()
}
