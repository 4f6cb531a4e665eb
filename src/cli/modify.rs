//! `zonal-csi modify`.

use std::{process::ExitCode, time::Duration};

use anyhow::{bail, ensure};
use clap::{ArgGroup, Args};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    aws::AwsArgs,
    own_node::zone_of_own_node,
    progress::tell,
    report::OutputArgs,
    target::{NomadVolume, namespace},
};
use crate::{
    controller::{Config, Controller, Modify},
    ec2::VolumeChange,
    model::{
        CapacityRange, Iops, Kind, ModificationState, Result, Shape, VolumeId, VolumeType, capacity,
        parameters::Attributes, size,
    },
    operations::Operations,
    orchestrator::{
        inspection::Inspector,
        nomad::{Lookup, Nomad},
    },
};

/// How long to wait until the change is usable, which usually takes seconds.
const PATIENCE: Duration = Duration::from_mins(10);

#[derive(Args, Debug)]
#[command(group(ArgGroup::new("change").required(true).multiple(true)))]
#[command(
    after_help = "Give all the changes in one command, because EBS allows four modifications in 24 hours, each after \
                  the last has finished optimizing. On Kubernetes, change the claim's request or its \
                  VolumeAttributesClass instead."
)]
pub struct ModifyArgs {
    /// A volume registered with Nomad
    #[arg(long, value_name = "[NS/]ID")]
    nomad_volume: NomadVolume,

    /// The volume's namespace [default: the one that nomad would use]
    #[arg(long, short, value_name = "NS", value_parser = namespace)]
    namespace: Option<String>,

    /// The new size, such as 200GiB; it can never be reduced again
    #[arg(long, group = "change", value_parser = size::gib, value_name = "SIZE")]
    size: Option<u32>,

    /// The new volume type, such as gp3 or io2
    #[arg(long = "type", group = "change", value_name = "TYPE")]
    volume_type: Option<VolumeType>,

    /// The new provisioned IOPS
    #[arg(long, group = "change", value_parser = clap::value_parser!(u32).range(1..), value_name = "COUNT")]
    iops: Option<u32>,

    /// The new throughput, in MiB/s
    #[arg(long, group = "change", value_parser = clap::value_parser!(u32).range(1..), value_name = "MIB_S")]
    throughput: Option<u32>,

    /// Check the change and print it, without making it
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    aws: AwsArgs,
}

pub async fn run(args: ModifyArgs) -> anyhow::Result<ExitCode> {
    let (nomad, NomadVolume { namespace, id }) = (Nomad::from_env()?, &args.nomad_volume);
    if let Some((own, other)) = namespace.as_ref().zip(args.namespace.as_ref()) {
        ensure!(own == other, "the volume is given two namespaces, {own} and {other}; leave out --namespace");
    }
    let namespace = namespace.clone().or(args.namespace.clone()).unwrap_or_else(|| nomad.namespace());
    let name = format!("{namespace}/{id}");
    let volume = nomad.volume_at_rest(&namespace, id).await?;
    let zone = async {
        let own = zone_of_own_node(None).await;
        if own.is_some() { own } else { Lookup::from_env().ok()?.survey().any_zone().await }
    };
    let ec2 = args.aws.connect_near(zone).await?;
    let config = Config { modify_window: Duration::ZERO, ..Config::default() };
    // A controller that has just started would wait for its predecessor's late writes. This has none.
    let controller =
        Controller::with_max_write_delay(ec2.clone(), config, Operations::default(), Duration::ZERO);
    tell(format_args!("Reading {name} ({volume}), for as long as EC2 may lag."));
    let planned = args.plan(&controller, volume.clone()).await;
    let (request, from, change) = planned.map_err(|error| error.context(format!("cannot modify {name}")))?;
    let to = match &change {
        None => from.clone(),
        Some(change) if args.dry_run => {
            ec2.check_modification(&volume, change).await?;
            from.after(change.size_gib, change.volume_type.as_ref(), change.iops, change.throughput)
        }
        Some(_) => {
            tell(format_args!(
                "Modifying {name} ({volume}). EC2 goes on with that even if this is interrupted."
            ));
            apply(&controller, request).await?
        }
    };
    let result = json!({
        "claim": name, "volume": volume, "dry_run": args.dry_run, "changed": change.is_some(),
        "from": as_json(&from), "to": as_json(&to),
    });
    let text = match (&change, args.dry_run) {
        (None, _) => format!("{name} ({volume}) is {from} already."),
        (_, true) => format!("{name} ({volume}) would change from {from} to {to}."),
        (_, false) if to.size_gib == from.size_gib => {
            format!("{name} ({volume}) has changed from {from} to {to}.")
        }
        (_, false) => format!(
            "{name} ({volume}) has changed from {from} to {to}. Its filesystem grows within seconds if the node plugin \
             has --grow-filesystems, and otherwise when it is next mounted. Nomad goes on showing its earlier capacity."
        ),
    };
    args.output.finish(&result, |page| page.paragraph(String::new(), "", &text), false)
}

impl ModifyArgs {
    /// Refuses what the controller would quietly correct in a class, since a person can correct it here.
    async fn plan(
        &self,
        controller: &Controller,
        id: VolumeId,
    ) -> anyhow::Result<(Modify, Shape, Option<VolumeChange>)> {
        let (volume, latest) = controller.state_to_modify(&id).await?;
        let from = volume.shape;
        let (kind, size_gib) =
            (self.volume_type.as_ref().unwrap_or(&from.volume_type), self.size.unwrap_or(from.size_gib));
        ensure!(size_gib >= from.size_gib, "it has {} GiB, and a volume cannot shrink", from.size_gib);
        ensure!(
            !self.dry_run || kind.is_known(),
            "a dry run cannot tell whether EC2 has the type {kind}; those that it knows are gp2, gp3, gp3a, io1, io2, io2a, sc1, st1 and standard"
        );
        let (least, most) = kind.sizes_gib().into_inner();
        ensure!(
            (least..=most).contains(&size_gib),
            "{kind} volumes have {least} to {most} GiB; change --size or --type"
        );
        ensure!(
            self.iops.is_none() || kind.takes_iops(),
            "{kind} volumes have no provisioned IOPS; leave out --iops"
        );
        ensure!(
            self.throughput.is_none() || kind.takes_throughput(),
            "{kind} volumes have no provisioned throughput; leave out --throughput"
        );
        // EC2 would give it 3,000, which may be far fewer than it has.
        let is_new_type = *kind != from.volume_type;
        let has_many_iops = from.iops.is_some_and(|iops| iops > 3000);
        ensure!(
            !(is_new_type
                && self.iops.is_none()
                && (kind.requires_iops() || (kind.takes_iops() && has_many_iops))),
            "it is {from}; say with --iops how many it should have as {kind}"
        );
        if let Some(asked) = self.iops {
            let nearest = kind.fit_iops(Iops::Exactly(asked), size_gib, true)?.unwrap_or(asked);
            ensure!(
                nearest == asked,
                "a {kind} volume of {size_gib} GiB cannot have {asked} IOPS; the nearest is {nearest}"
            );
        }
        let request = Modify {
            volume: id,
            range: CapacityRange { required: self.size.map(capacity::bytes), limit: None },
            attributes: Attributes {
                volume_type: self.volume_type.clone(),
                iops: self.iops.map(Iops::Exactly),
                throughput: self.throughput,
                ..Attributes::default()
            },
        };
        let change = request.change(&from, &volume.tags)?;
        if let Some(change) = &change {
            from.after(change.size_gib, change.volume_type.as_ref(), change.iops, change.throughput)
                .check_throughput()?;
            if let Some(state @ (ModificationState::Modifying | ModificationState::Optimizing)) = latest {
                bail!(
                    "its last change is still {state}, and EBS allows the next only after that; to follow it, run: \
                     zonal-csi explain {}",
                    volume.id
                );
            }
        }
        Ok((request, from, change))
    }
}

/// Returns what EC2 has made of the volume.
async fn apply(controller: &Controller, request: Modify) -> Result<Shape> {
    let (id, deadline, mut made) = (request.volume.clone(), Instant::now() + PATIENCE, None);
    loop {
        let outcome = controller.modify_volume(request.clone(), deadline).await;
        made = controller.modification_made(&id).or(made);
        match outcome {
            // One call waits only so long. Any other failure is for the operator to see at once.
            Err(error) if error.kind == Kind::Unavailable && made.is_some() && Instant::now() < deadline => {
                tell(&error);
                sleep(Duration::from_secs(2)).await;
            }
            outcome => break outcome.map(drop)?,
        }
    }
    match made.and_then(|made| made.target) {
        Some(shape) => Ok(shape),
        None => Ok(controller.state_to_modify(&id).await?.0.shape),
    }
}

fn as_json(Shape { size_gib, volume_type, iops, throughput }: &Shape) -> Value {
    json!({ "size_gib": size_gib, "type": volume_type.as_str(), "iops": iops, "throughput": throughput })
}
