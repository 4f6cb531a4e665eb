//! `zonal-csi demo`: the driver's story, told against a sandbox and checked as it is told.

mod relocate;
mod stage;

use std::{fs, time::Instant};

use anyhow::{Context, bail, ensure};

use self::stage::{Stage, ZONE_KEY};
use super::serve::termination;
use crate::{
    csi::pb::Volume,
    sandbox::{Fault, Options, Sandbox},
};

const CONTROLLER_ZONE: &str = "us-east-1a";
const VOLUME_ZONE: &str = "us-east-1c";
/// The zone of each node. The first also runs the controller.
const NODE_ZONES: [&str; 3] = [CONTROLLER_ZONE, VOLUME_ZONE, VOLUME_ZONE];
const FIRST: usize = 1;
const WRITER: usize = 2;
const READER: usize = 3;

const FILE: &str = "ledger.txt";
const DENIAL: &str = "UnauthorizedOperation";

pub async fn run() -> anyhow::Result<()> {
    let (started, interrupted) = (Instant::now(), termination()?);
    let dir = tempfile::Builder::new().prefix("zonal-csi-demo-").tempdir()?;
    let options = Options { driver: Some(std::env::current_exe()?), ..Options::new(dir.path(), &NODE_ZONES) };
    let sandbox = Sandbox::start(options).await?;
    let told = tokio::select! {
        told = tell(&sandbox) => told,
        () = interrupted => Err(anyhow::anyhow!("interrupted")),
    };
    let stopped = sandbox.stop().await;
    told.and(stopped)?;
    println!("\nAll of it was checked, in {:.1} s.", started.elapsed().as_secs_f64());
    println!("To try your own faults: zonal-csi sandbox --dir DIR");
    Ok(())
}

/// The chapters, in order.
async fn tell(sandbox: &Sandbox) -> anyhow::Result<()> {
    println!(
        "The real driver runs on {} nodes of a simulated region. Nothing reaches AWS.",
        NODE_ZONES.len()
    );
    if !sandbox.has_devices {
        println!("Mounts need root and loop devices, so this run does everything but the mounts.");
    }
    let mut stage = Stage::connect(sandbox).await?;
    let text = format!("entry {:08x}", fastrand::u32(..));
    let volume = create_in_the_third_zone(&mut stage).await?;
    write_on_one_node(&mut stage, &volume, &text).await?;
    detach_while_ec2_fails(&mut stage, &volume).await?;
    read_on_another_node(&mut stage, &volume, &text, READER).await?;
    stage.unmount(&volume, READER).await?;
    stage.detach(&volume, READER).await?;
    let copy = relocate::to_the_first_zone(&mut stage, &volume).await?;
    read_on_another_node(&mut stage, &copy, &text, FIRST).await?;
    stage.unmount(&copy, FIRST).await?;
    stage.detach(&copy, FIRST).await?;
    Ok(())
}

async fn create_in_the_third_zone(stage: &mut Stage<'_>) -> anyhow::Result<Volume> {
    stage.chapter(&format!("Ask the controller in {CONTROLLER_ZONE} for a volume in {VOLUME_ZONE}"));
    let volume = stage.create("demo", VOLUME_ZONE).await?;
    let zones = volume.accessible_topology.iter().filter_map(|topology| topology.segments.get(ZONE_KEY));
    let (reported, actual) = (zones.collect::<Vec<_>>(), stage.truth(&volume)?.zone);
    ensure!(
        reported == [VOLUME_ZONE] && actual == VOLUME_ZONE,
        "the driver reports the volume in {reported:?}, and EC2 has it in {actual}"
    );
    stage.confirm(&format!("{} is in {actual}, say both the driver and EC2", volume.volume_id));
    Ok(volume)
}

async fn write_on_one_node(stage: &mut Stage<'_>, volume: &Volume, text: &str) -> anyhow::Result<()> {
    stage.chapter(&format!("Use it on node {WRITER}"));
    if let Some(path) = stage.attach_and_mount(volume, WRITER).await? {
        fs::write(path.join(FILE), text).context("writing to the volume")?;
        stage.confirm(&format!("formatted and mounted, and \"{text}\" written to {FILE}"));
    }
    Ok(())
}

async fn detach_while_ec2_fails(stage: &mut Stage<'_>, volume: &Volume) -> anyhow::Result<()> {
    stage.chapter("Detach it while DescribeVolumes fails");
    stage.unmount(volume, WRITER).await?;
    stage.sandbox.region.inject(Fault::error("DescribeVolumes", DENIAL));
    let Err(status) = stage.detach(volume, WRITER).await else {
        bail!("the driver reported a detach that it could not have seen");
    };
    ensure!(status.message().contains(DENIAL), "the error does not name {DENIAL}: {}", status.message());
    stage.confirm(&format!("the driver does not claim success; it answers {:?}:", status.code()));
    stage.quote(status.message());

    stage.chapter("Clear the fault and retry, with no restart");
    stage.sandbox.region.clear_faults();
    stage.detach(volume, WRITER).await.context("the retry failed")?;
    ensure!(
        stage.truth(volume)?.attachments.is_empty(),
        "the driver said OK, and the volume is still attached"
    );
    stage.confirm("detached, say both the driver and EC2");
    Ok(())
}

async fn read_on_another_node(
    stage: &mut Stage<'_>,
    volume: &Volume,
    text: &str,
    node: usize,
) -> anyhow::Result<()> {
    stage.chapter(&format!("Use it on node {node}"));
    if let Some(path) = stage.attach_and_mount(volume, node).await? {
        let read = fs::read_to_string(path.join(FILE)).context("reading from the volume")?;
        ensure!(read == text, "node {WRITER} wrote {text:?}, and node {node} reads {read:?}");
        stage.confirm(&format!("mounted, and {FILE} holds the same bytes: \"{read}\""));
    }
    Ok(())
}
