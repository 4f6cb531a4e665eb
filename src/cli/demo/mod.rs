//! `zonal-csi demo`: runs the driver against a sandbox, and checks and prints each step.

mod nodes;
mod orchestrator;
mod recover;
mod relocate;
mod runner;

use std::{fs, time::Instant};

use anyhow::{Context, bail, ensure};

use self::{
    nodes::{CONTROLLER_ZONE, FIRST, NODE_ZONES, READER, VOLUME_ZONE, WRITER},
    runner::{Runner, ZONE_KEY},
};
use super::signals::termination;
use crate::{
    csi::pb::Volume,
    sandbox::{Fault, Options, Sandbox},
};

const FILE: &str = "ledger.txt";
const DENIAL: &str = "UnauthorizedOperation";

pub async fn run() -> anyhow::Result<()> {
    let (started, interrupted) = (Instant::now(), termination()?);
    let dir = tempfile::Builder::new().prefix("zonal-csi-demo-").tempdir()?;
    let options = Options { driver: Some(std::env::current_exe()?), ..Options::new(dir.path(), &NODE_ZONES) };
    let sandbox = Sandbox::start(options).await?;
    let outcome = tokio::select! {
        outcome = run_steps(&sandbox) => outcome,
        () = interrupted => Err(anyhow::anyhow!("interrupted")),
    };
    let stopped = sandbox.stop().await;
    outcome.and(stopped)?;
    println!("\nAll of it was checked, in {:.1} s.", started.elapsed().as_secs_f64());
    println!("To try your own faults: zonal-csi sandbox --dir DIR");
    Ok(())
}

/// Runs the demo's steps in order.
async fn run_steps(sandbox: &Sandbox) -> anyhow::Result<()> {
    println!(
        "The real driver runs on {} nodes of a simulated region. Nothing reaches AWS.",
        NODE_ZONES.len()
    );
    if !sandbox.has_devices {
        println!("Mounts need root and loop devices, so this run does everything but the mounts.");
    }
    let mut runner = Runner::connect(sandbox).await?;
    let text = format!("entry {:08x}", fastrand::u32(..));
    let volume = create_in_the_third_zone(&mut runner).await?;
    write_on_one_node(&mut runner, &volume, &text).await?;
    detach_while_ec2_fails(&mut runner, &volume).await?;
    read_on_another_node(&mut runner, &volume, &text, READER).await?;
    runner.unmount(&volume, READER).await?;
    runner.detach(&volume, READER).await?;
    let copy = relocate::to_the_first_zone(&mut runner, &volume).await?;
    read_on_another_node(&mut runner, &copy, &text, FIRST).await?;
    runner.unmount(&copy, FIRST).await?;
    recover::from_a_lost_zone(&mut runner, &text).await?;
    Ok(runner.detach(&copy, FIRST).await?)
}

async fn create_in_the_third_zone(runner: &mut Runner<'_>) -> anyhow::Result<Volume> {
    runner.step(&format!("Ask the controller in {CONTROLLER_ZONE} for a volume in {VOLUME_ZONE}"));
    let volume = runner.create("demo", VOLUME_ZONE).await?;
    let zones = volume.accessible_topology.iter().filter_map(|topology| topology.segments.get(ZONE_KEY));
    let (reported, actual) = (zones.collect::<Vec<_>>(), runner.in_ec2(&volume)?.zone);
    ensure!(
        reported == [VOLUME_ZONE] && actual == VOLUME_ZONE,
        "the driver reports the volume in {reported:?}, and EC2 has it in {actual}"
    );
    runner.confirm(&format!("{} is in {actual}, say both the driver and EC2", volume.volume_id));
    Ok(volume)
}

async fn write_on_one_node(runner: &mut Runner<'_>, volume: &Volume, text: &str) -> anyhow::Result<()> {
    runner.step(&format!("Use it on node {WRITER}"));
    if let Some(path) = runner.attach_and_mount(volume, WRITER).await? {
        fs::write(path.join(FILE), text).context("writing to the volume")?;
        runner.confirm(&format!("formatted and mounted, and \"{text}\" written to {FILE}"));
    }
    Ok(())
}

async fn detach_while_ec2_fails(runner: &mut Runner<'_>, volume: &Volume) -> anyhow::Result<()> {
    runner.step("Detach it while DescribeVolumes fails");
    runner.unmount(volume, WRITER).await?;
    runner.sandbox.region.inject(Fault::error("DescribeVolumes", DENIAL));
    let Err(status) = runner.detach(volume, WRITER).await else {
        bail!("the driver reported a detach that it could not have seen");
    };
    ensure!(status.message().contains(DENIAL), "the error does not name {DENIAL}: {}", status.message());
    runner.confirm(&format!("the driver does not claim success; it answers {:?}:", status.code()));
    runner.quote(status.message());

    runner.step("Clear the fault and retry, with no restart");
    runner.sandbox.region.clear_faults();
    runner.detach(volume, WRITER).await.context("the retry failed")?;
    ensure!(
        runner.in_ec2(volume)?.attachments.is_empty(),
        "the driver said OK, and the volume is still attached"
    );
    runner.confirm("detached, say both the driver and EC2");
    Ok(())
}

async fn read_on_another_node(
    runner: &mut Runner<'_>,
    volume: &Volume,
    text: &str,
    node: usize,
) -> anyhow::Result<()> {
    runner.step(&format!("Use it on node {node}"));
    if let Some(path) = runner.attach_and_mount(volume, node).await? {
        let read = fs::read_to_string(path.join(FILE)).context("reading from the volume")?;
        ensure!(read == text, "node {WRITER} wrote {text:?}, and node {node} reads {read:?}");
        runner.confirm(&format!("mounted, and {FILE} holds the same bytes: \"{read}\""));
    }
    Ok(())
}
