//! `zonal-csi move`.

mod selection;
mod warnings;

use std::io::{self, Write};

use anyhow::{Context, anyhow};
use clap::Args;

use self::selection::{Selection, Targets};
use super::{
    moving::{MovingArgs, zone},
    progress::{Progress, tell},
    signals::termination,
};
use crate::{
    model::{Kind, MoveState, Volume, Zone, listed},
    orchestrator::workloads::Movable,
    replace::{Aftermath, GroupMove, Mover, Plan, Stage, Status, Subject},
};

#[derive(Args, Debug)]
pub struct MoveArgs {
    #[command(flatten)]
    targets: Targets,

    /// The name or the id of the zone to move to. Leave it out to resume an unfinished move
    #[arg(long, value_parser = zone, value_name = "ZONE")]
    to: Option<Zone>,

    /// Stop the workload at the last moment, by eviction or by stopping its allocation, and wait until it is ready
    /// again
    #[arg(long)]
    restart: bool,

    /// Undo an unfinished move; this is refused after the swap
    #[arg(long)]
    abort: bool,

    #[command(flatten)]
    moving: MovingArgs,
}

pub async fn run(args: MoveArgs) -> anyhow::Result<()> {
    let (interrupted, progress) = (termination()?, Progress::default());
    let outcome = tokio::select! {
        outcome = args.carry_out(&progress) => outcome,
        () = interrupted => Err(anyhow!(match (args.moving.dry_run, args.abort) {
            (true, _) => "interrupted",
            (false, true) => "interrupted; run the same command again to undo the rest",
            (false, false) => {
                "interrupted, and the volumes may be blocked; run the same command to resume, or add --abort to it \
                 to undo the move, unless that is past its swap"
            }
        })),
    };
    drop(progress);
    Ok(writeln!(io::stdout(), "{}", outcome?)?)
}

impl MoveArgs {
    /// Returns the message to print for the operator.
    async fn carry_out(&self, progress: &Progress) -> anyhow::Result<String> {
        let mut selection = self.targets.select(&self.moving).await?;
        let (ec2, report) = (self.moving.aws.connect().await?, |status| progress.show(&status));
        let mover = Mover { ec2: &ec2, patience: self.moving.wait, report: &report };
        selection.complete(&mover).await?;
        selection.warnings.iter().for_each(|warning| tell(format_args!("warning: {warning}")));
        progress.introduce(&selection.volumes);
        if self.abort {
            return self.undo(&mover, &selection.volumes).await;
        }
        let to = match &self.to {
            Some(zone) => mover.zone(zone.as_str()).await?,
            None => destination(&mover, &selection.volumes).await?.with_context(|| {
                format!(
                    "no move of {} is unfinished; to begin one, pass --to ZONE",
                    listed(&selection.volumes)
                )
            })?,
        };
        self.relocate(&mover, &selection, &to).await
    }

    async fn relocate(&self, mover: &Mover<'_>, selection: &Selection, to: &Zone) -> anyhow::Result<String> {
        let (volumes, options) = (&selection.volumes, self.moving.options(self.restart));
        if let Some(unbound) = volumes.iter().find(|volume| self.restart && volume.claim().is_none()) {
            anyhow::bail!("no claim or Nomad volume names {unbound}, so --restart has no workload to stop");
        }
        refuse_to_turn_after_the_swap(mover, volumes, to).await?;
        let subjects: Vec<_> = volumes.iter().map(Subject::from).collect();
        let (plans, is_iam_checked) = mover.plan_all(&subjects, to).await?;
        if plans.iter().all(Plan::is_there_already) {
            let verb = if volumes.len() == 1 { "is" } else { "are" };
            return Ok(format!("Nothing to do: {} {verb} in {to}.", listed(volumes.iter().map(known_as))));
        }
        let unchecked = warnings::print(mover, selection, &plans, options.restart).await?;
        let group = GroupMove { mover, subjects: &subjects, to, options, gate: None };
        let leaving = || volumes.iter().zip(&plans).filter(|(_, plan)| !plan.is_there_already());
        if self.moving.dry_run {
            group.check(&plans).await?;
            let mut text = String::new();
            for (volume, plan) in leaving() {
                let mut steps = plan.steps_with(options);
                steps.extend(volume.claim().map(|_| {
                    format!(
                        "keep new workloads from using {volume} during the move, and point it at the copy"
                    )
                }));
                let from = &plan.source.location.zone;
                text += &format!(
                    "Would move {} from {from} to {to}:\n  - {}\n",
                    known_as(volume),
                    steps.join("\n  - ")
                );
            }
            let unchecked = [unchecked, warnings::beyond_a_dry_run(&plans, is_iam_checked)].concat();
            return Ok(format!("{text}Not checked:\n  - {}", unchecked.join("\n  - ")));
        }
        unchecked.iter().for_each(|what| tell(format_args!("note: not checked: {what}")));
        let copies = match group.run().await {
            Ok(copies) => copies,
            Err(failed) if failed.aftermath == Aftermath::Swapped => {
                anyhow::bail!("{failed}{}", self.moving.by_hand(mover, volumes).await)
            }
            Err(failed) => anyhow::bail!("{failed}"),
        };
        let moved = volumes.iter().zip(&plans).zip(&copies).filter(|((_, plan), _)| !plan.is_there_already());
        Ok(Vec::from_iter(moved.map(|((volume, plan), copy)| summary(volume, &plan.source, copy))).join("\n"))
    }

    async fn undo(&self, mover: &Mover<'_>, volumes: &[Movable]) -> anyhow::Result<String> {
        let subjects: Vec<_> = volumes.iter().map(Subject::from).collect();
        if let Some((to, why)) = deserted_after_the_swap(mover, volumes).await? {
            if self.moving.dry_run {
                return Ok(format!(
                    "Would end the move, and keep both the source and its copy, because {why}."
                ));
            }
            let options = self.moving.options(false);
            return match (GroupMove { mover, subjects: &subjects, to: &to, options, gate: None }).run().await
            {
                Err(failed) if failed.aftermath != Aftermath::Ended => Err(anyhow!("{failed}")),
                ended => {
                    Ok(format!("The move has ended: {}.", ended.map_or_else(|it| it.to_string(), |_| why)))
                }
            };
        }
        let (mut places, mut has_begun) = (Vec::new(), false);
        for (volume, subject) in volumes.iter().zip(&subjects) {
            has_begun |= mover.has_left_a_trace(*subject).await?;
            match mover.plan_abort(volume.volume()).await {
                Ok(source) => {
                    let state = MoveState::of(&source);
                    has_begun |= state.is_moving() || state.locks().next().is_some();
                    let is_deserted = has_begun && volume.binding().desertion(None).await?.is_some();
                    let name = if is_deserted { source.id.to_string() } else { known_as(volume) };
                    places.push(format!("{name} is in {}", source.location.zone));
                }
                Err(error) if error.kind == Kind::NotFound && has_begun => {
                    places.push(format!("{} is gone", known_as(volume)))
                }
                Err(error) => return Err(error.into()),
            }
        }
        if !self.moving.dry_run {
            // The reads so far may be stale, so even an idle abort goes through its steps.
            let report = |status: Status| {
                if has_begun || status.stage == Stage::Start {
                    (mover.report)(status);
                }
            };
            let mover = Mover { report: &report, ..*mover };
            mover.abort(&subjects).await?.iter().for_each(|remark| tell(format_args!("note: {remark}")));
        }
        let state = match (has_begun, self.moving.dry_run) {
            (false, _) => "No move is unfinished, so there is nothing to undo",
            (true, true) => "Would remove all that the move has made",
            (true, false) => "The move is undone",
        };
        Ok(format!("{state}: {}.", listed(places)))
    }
}

/// Returns the zone that an unfinished move is taking these volumes to.
async fn destination(mover: &Mover<'_>, volumes: &[Movable]) -> anyhow::Result<Option<Zone>> {
    for volume in volumes {
        let source = mover.existing_volume(volume.volume()).await?;
        if let Some(zone) = mover.destination(volume.into(), &source).await? {
            return Ok(Some(zone));
        }
    }
    Ok(None)
}

async fn refuse_to_turn_after_the_swap(
    mover: &Mover<'_>,
    volumes: &[Movable],
    to: &Zone,
) -> anyhow::Result<()> {
    for volume in volumes.iter().filter(|volume| volume.claim().is_some()) {
        let source = mover.existing_volume(volume.volume()).await?;
        if MoveState::of(&source).moved_to.is_some()
            && let Some(zone) = mover.destination(volume.into(), &source).await?.filter(|zone| zone != to)
        {
            anyhow::bail!(
                "the move of {volume} to {zone} is past its swap; finish it first, with the same command without \
                 --to, and then move it to {to}"
            );
        }
    }
    Ok(())
}

/// A move that is past its swap can still be given up if none of its names is left. Returns its zone, and why.
async fn deserted_after_the_swap(
    mover: &Mover<'_>,
    volumes: &[Movable],
) -> anyhow::Result<Option<(Zone, String)>> {
    let (mut is_swapped, mut reasons) = (false, Vec::new());
    for volume in volumes {
        let source = mover.ec2.volume(volume.volume()).await?.value;
        let copy = source.and_then(|source| MoveState::of(&source).swapped_for().ok()?);
        is_swapped |= copy.is_some();
        let Some(why) = volume.binding().desertion(copy.as_ref()).await? else { return Ok(None) };
        reasons.push(why);
    }
    Ok(if is_swapped { destination(mover, volumes).await?.map(|zone| (zone, listed(reasons))) } else { None })
}

fn known_as(volume: &Movable) -> String {
    volume.claim().map_or_else(|| volume.to_string(), |_| format!("{volume} ({})", volume.volume()))
}

fn summary(volume: &Movable, source: &Volume, copy: &Volume) -> String {
    let afterwards = volume.afterwards(copy).map(|advice| format!("\n{advice}")).unwrap_or_default();
    format!(
        "Moved {volume} to {}, as {}.\nThe source, {}, is kept in {}, and billed, until you delete it. \
         zonal-csi prune does that.{afterwards}",
        copy.location.zone, copy.id, source.id, source.location.zone
    )
}
