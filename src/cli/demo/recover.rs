//! The demo's steps that lose a zone, and recover a volume from its snapshot with the code of `zonal-csi recover`.

use std::{fs, io::Write, path::Path, time::Duration};

use anyhow::{Context, bail, ensure};
use aws_config::{BehaviorVersion, SdkConfig};
use aws_credential_types::{Credentials, provider::SharedCredentialsProvider};

use super::{
    FILE,
    nodes::{CONTROLLER_ZONE, FIRST, READER, VOLUME_ZONE, WRITER},
    orchestrator::{CLAIM, NAMESPACE, Orchestrator},
    runner::Runner,
};
use crate::{
    csi::pb::Volume,
    ec2::{self, Ec2},
    model::restore::Place,
    orchestrator::workloads::Scope,
    replace::restore::{Action, LostZone, Request, Restorer},
    sandbox::{Outage, REGION, Region},
    sets::{Batches, Order, await_set},
};

const LATER_FILE: &str = "later.txt";
const PATIENCE: Duration = Duration::from_secs(60);

pub async fn from_a_lost_zone(runner: &mut Runner<'_>, text: &str) -> anyhow::Result<()> {
    let (region, ec2) = (&runner.sandbox.region, connect(&runner.sandbox.region));
    runner.step(&format!("Use a new volume on node {WRITER}, and take a snapshot while it is in use"));
    let old = runner.create(CLAIM, VOLUME_ZONE).await?;
    let place = Place { volume: old.volume_id.parse()?, zone: VOLUME_ZONE.parse()?, gib: 1 };
    let orchestrator = Orchestrator::new(place, CONTROLLER_ZONE.parse()?);
    let path = runner.attach_and_mount(&old, WRITER).await?;
    write_durably(path.as_deref(), FILE, text)?;
    let set = take_a_set(&ec2, &orchestrator).await?;
    write_durably(path.as_deref(), LATER_FILE, text)?;
    runner.confirm(&format!("{set} is complete"));

    runner.step(&format!("Lose {VOLUME_ZONE}, and do what zonal-csi recover --zone {VOLUME_ZONE} does"));
    region.lose_zone(VOLUME_ZONE, Outage::Fails);
    recover(&ec2, &orchestrator).await?;
    let new = Volume { volume_id: orchestrator.place().volume.to_string(), ..old.clone() };
    let zone = runner.in_ec2(&new)?.zone;
    ensure!(zone == CONTROLLER_ZONE, "the claim's volume is in {zone}");
    runner.confirm(&format!(
        "every call about that zone fails, and the claim now has {} in {zone}",
        new.volume_id
    ));
    if let Some(path) = runner.attach_and_mount(&new, FIRST).await? {
        let read = fs::read_to_string(path.join(FILE)).context("reading from the recovered volume")?;
        ensure!(read == text && !path.join(LATER_FILE).exists(), "the volume is not as it was at {set}");
        runner.confirm(&format!(
            "mounted; it has \"{read}\" from before the snapshot, and lacks what was written later"
        ));
    }

    runner.step(&format!("Bring {VOLUME_ZONE} back"));
    region.end_outages();
    // In a cluster, the steward does this part by itself.
    recover(&ec2, &orchestrator).await?;
    runner.unmount(&old, WRITER).await?;
    runner.detach(&old, WRITER).await?;
    let Err(refusal) = runner.attach_and_mount(&old, READER).await else {
        bail!("the driver published a volume that was replaced");
    };
    let status = refusal.downcast::<tonic::Status>()?;
    ensure!(
        status.message().contains(&new.volume_id),
        "the error does not name the new volume: {}",
        status.message()
    );
    runner.confirm(&format!("the old volume is kept, and a publish of it answers {:?}:", status.code()));
    runner.quote(status.message());
    runner.unmount(&new, FIRST).await?;
    Ok(runner.detach(&new, FIRST).await?)
}

fn connect(region: &Region) -> Ec2 {
    let config = SdkConfig::builder()
        .behavior_version(BehaviorVersion::latest())
        .region(aws_config::Region::new(REGION))
        .endpoint_url("http://127.0.0.1:1")
        .credentials_provider(SharedCredentialsProvider::new(Credentials::new(
            "demo", "demo", None, None, "demo",
        )))
        .http_client(region.http_client())
        .build();
    // This region's reads do not lag.
    Ec2::new(&config, ec2::Options { max_read_lag: Duration::from_millis(100), ..Default::default() })
}

/// Without a mount there is nothing to write to.
fn write_durably(mount: Option<&Path>, name: &str, text: &str) -> anyhow::Result<()> {
    let Some(mount) = mount else { return Ok(()) };
    let mut file = fs::File::create(mount.join(name)).context("writing to the volume")?;
    file.write_all(text.as_bytes())?;
    Ok(file.sync_all()?)
}

async fn take_a_set(ec2: &Ec2, catalog: &Orchestrator) -> anyhow::Result<String> {
    let claims = &[CLAIM.to_owned()];
    let order = Order {
        ec2,
        batches: &Batches::default(),
        catalog,
        namespace: NAMESPACE,
        claims,
        workload: None,
        is_scheduled: false,
        is_dry_run: false,
    };
    let id = order.take_once(&|_| ()).await?;
    Ok(await_set(ec2, &id, true, &|_| ()).await?.id)
}

async fn recover(ec2: &Ec2, orchestrator: &Orchestrator) -> anyhow::Result<()> {
    let restorer = Restorer::new(ec2, orchestrator, PATIENCE, &|_, _| ());
    let lost = LostZone { zone: VOLUME_ZONE.parse()?, scope: Scope::default(), includes_reporting: false };
    for task in restorer.plan_recovery(&lost, &Request::default()).await? {
        if let Action::Refuse(error) = task.action {
            return Err(error.into());
        }
        restorer.carry_out(&task).await?;
    }
    Ok(())
}
