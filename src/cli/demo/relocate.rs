//! The demo's chapter in which the volume moves to another zone.

use anyhow::{Context, bail, ensure};
use tokio::process::Command;

use super::{CONTROLLER_ZONE, READER, stage::Stage};
use crate::{csi::pb::Volume, model::tags};

/// Runs the real command, and answers with the copy.
pub async fn to_the_first_zone(stage: &mut Stage<'_>, source: &Volume) -> anyhow::Result<Volume> {
    let id = &source.volume_id;
    stage.chapter(&format!("Move it: zonal-csi move {id} --to {CONTROLLER_ZONE}"));
    let env = &stage.sandbox.nodes.first().context("the sandbox has no node")?.env;
    let mut command = Command::new(std::env::current_exe()?);
    // This region's reads do not lag.
    command.args(["move", id, "--to", CONTROLLER_ZONE, "--max-read-lag=100ms"]);
    let output = command.env_clear().envs(env.clone()).kill_on_drop(true).output().await?;
    ensure!(output.status.success(), "the move failed: {}", String::from_utf8_lossy(&output.stderr));

    let copy = stage.truth(source)?.tags.remove(tags::MOVED_TO).context("the source does not name a copy")?;
    let copy = Volume { volume_id: copy, ..source.clone() };
    let (zone, snapshots) = (stage.truth(&copy)?.zone, stage.sandbox.region.snapshots().len());
    ensure!(
        zone == CONTROLLER_ZONE && snapshots == 0,
        "the copy is in {zone}, and {snapshots} snapshots are left"
    );
    stage.confirm(&format!("its copy, {}, is in {zone}, and no snapshot is left", copy.volume_id));

    let Err(refusal) = stage.attach_and_mount(source, READER).await else {
        bail!("the driver published the source of a move");
    };
    let status = refusal.downcast::<tonic::Status>()?;
    ensure!(
        status.message().contains(&copy.volume_id),
        "the error does not name the copy: {}",
        status.message()
    );
    stage.confirm(&format!("the source is kept, and a publish of it answers {:?}:", status.code()));
    stage.quote(status.message());
    Ok(copy)
}
