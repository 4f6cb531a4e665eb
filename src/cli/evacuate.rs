//! `zonal-csi evacuate`.

use std::{cell::RefCell, process::ExitCode};

use anyhow::bail;
use clap::{Args, builder::styling::Style};
use serde::Serialize;

use super::{
    consent,
    moving::{MovingArgs, zone},
    orchestrator::Choice,
    progress::{Progress, tell},
    report::{OutputArgs, Page},
    signals::termination,
    target::namespace,
};
use crate::{
    model::{VolumeId, Zone},
    orchestrator::workloads::{Scope, Workloads},
    replace::{
        Aftermath, Mover,
        evacuate::{Departure, Evacuation, Outcome, Schedule},
    },
};

#[derive(Args, Debug)]
#[command(
    after_help = "Exits with 0 if nothing that was selected is left in the zone, 3 if something cannot move, and 1 \
                  if a move fails. Run it again to resume."
)]
pub struct EvacuateArgs {
    /// The name or the id of the zone to leave
    #[arg(long, value_parser = zone, value_name = "ZONE")]
    zone: Zone,

    /// A zone that workloads may go to; repeat it for more [default: every other zone]
    #[arg(long, value_parser = zone, value_delimiter = ',', value_name = "ZONE")]
    to: Vec<Zone>,

    /// Only this namespace; repeat it for more [default: every namespace]
    #[arg(long, short, value_parser = namespace, value_delimiter = ',', value_name = "NAMESPACE")]
    namespace: Vec<String>,

    /// Only pods with these labels, or Nomad jobs with this meta, as in app=db,tier!=test
    #[arg(long, short = 'l', value_name = "SELECTOR")]
    selector: Vec<String>,

    /// How many workloads may be moving at once. Of one set's replicas, it is never more than one
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..=50), value_name = "COUNT")]
    max_moves: u8,

    /// On a terminal, do not ask before carrying out the plan
    #[arg(long, short)]
    yes: bool,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    moving: MovingArgs,
}

#[derive(Serialize)]
struct Report {
    zone: Zone,
    workloads: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    workload: String,
    state: State,
    to: Option<Zone>,
    gib: u64,
    /// Why it stays, or why its move has failed.
    reason: Option<String>,
    volumes: Vec<VolumeRow>,
    /// What the operator has to change in manifests or specifications.
    afterwards: Vec<String>,
}

#[derive(Serialize)]
struct VolumeRow {
    claim: Option<String>,
    source: VolumeId,
    copy: Option<VolumeId>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum State {
    Planned,
    Unfinished,
    Stays,
    Moved,
    Failed,
    Skipped,
}

pub async fn run(args: EvacuateArgs) -> anyhow::Result<ExitCode> {
    let (interrupted, progress) = (termination()?, Progress::default());
    let report = tokio::select! {
        report = args.carry_out(&progress) => report?,
        () = interrupted => bail!("interrupted; if moves had begun, their workloads may be down until you run the same command again"),
    };
    drop(progress);
    let has = |state| report.workloads.iter().any(|row| row.state == state);
    let code = args.output.finish(&report, |page| print(page, &report), has(State::Stays))?;
    Ok(if has(State::Failed) { ExitCode::FAILURE } else { code })
}

impl EvacuateArgs {
    async fn carry_out(&self, progress: &Progress) -> anyhow::Result<Report> {
        let cluster: Box<dyn Workloads> = match self.moving.cluster.choice() {
            Choice::Kubernetes => Box::new(self.moving.pods().await?),
            Choice::Nomad => Box::new(self.moving.allocations()?),
            Choice::None => bail!("evacuate needs an orchestrator; set KUBECONFIG or NOMAD_ADDR"),
        };
        let (ec2, show) = (self.moving.aws.connect().await?, |status| progress.show(&status));
        let mover = Mover { ec2: &ec2, patience: self.moving.wait, report: &show };
        let (zone, mut targets) = (mover.zone(self.zone.as_str()).await?, Vec::new());
        for target in &self.to {
            targets.push(mover.zone(target.as_str()).await?);
        }
        anyhow::ensure!(!targets.contains(&zone), "--to names {zone}, which is the zone to leave");
        let selector = Some(self.selector.join(",")).filter(|_| !self.selector.is_empty());
        anyhow::ensure!(selector.as_ref().is_none_or(|it| !it.trim().is_empty()), "--selector is empty");
        let namespaces = Vec::from_iter(std::collections::BTreeSet::from_iter(self.namespace.clone()));
        let (scope, options) = (Scope { namespaces, selector }, self.moving.options(true));
        let evacuation =
            Evacuation { mover: &mover, cluster: cluster.as_ref(), zone, targets, scope, options };
        let schedule = evacuation.plan().await?;
        let report = Report { zone: evacuation.zone.clone(), workloads: rows(&schedule) };
        schedule.notes.iter().for_each(|note| tell(format_args!("note: {note}")));
        if schedule.leaving.iter().any(|departure| !departure.is_iam_checked) {
            tell("note: IAM is not checked, because EC2 did not answer a dry run");
        }
        if self.moving.dry_run || schedule.leaving.is_empty() {
            return Ok(report);
        }
        eprint!("{}", Page::plain(|page| print(page, &report)));
        if !self.yes && consent::can_ask() {
            consent::ask("Each of these workloads will be restarted once. Go on?").await?;
        }

        schedule.leaving.iter().for_each(|departure| progress.introduce(&departure.volumes));
        let report = RefCell::new(report);
        let ended = async |departure: &Departure, outcome: Outcome| {
            progress.remove(&departure.volumes);
            let by_hand = match &outcome {
                Outcome::Failed(failed) if failed.aftermath == Aftermath::Swapped => {
                    self.moving.by_hand(&mover, &departure.volumes).await
                }
                _ => String::new(),
            };
            let rows = &mut report.borrow_mut().workloads;
            let done = 1 + rows
                .iter()
                .filter(|row| matches!(row.state, State::Moved | State::Failed | State::Skipped))
                .count();
            for row in rows.iter_mut().filter(|row| row.workload == departure.name) {
                row.record(departure, &outcome);
                progress.say(&format!("[{done}/{}] {}{by_hand}", schedule.leaving.len(), row.line()));
            }
        };
        evacuation.carry_out(&schedule.leaving, self.max_moves.into(), ended).await;
        Ok(report.into_inner())
    }
}

fn rows(schedule: &Schedule) -> Vec<Row> {
    let row = |workload: &str, state, gib| Row {
        workload: workload.to_owned(),
        state,
        gib,
        to: None,
        reason: None,
        volumes: Vec::new(),
        afterwards: Vec::new(),
    };
    let leaving = schedule.leaving.iter().map(|it| {
        let volumes = it.volumes.iter().map(|volume| VolumeRow {
            claim: volume.claim().map(|claim| claim.to_string()),
            source: volume.volume().clone(),
            copy: None,
        });
        let state = if it.is_resumed { State::Unfinished } else { State::Planned };
        Row { to: Some(it.to.clone()), volumes: volumes.collect(), ..row(&it.name, state, it.gib) }
    });
    let staying = schedule
        .staying
        .iter()
        .map(|it| Row { reason: Some(it.reason.clone()), ..row(&it.name, State::Stays, it.gib) });
    leaving.chain(staying).collect()
}

impl Row {
    fn record(&mut self, departure: &Departure, outcome: &Outcome) {
        (self.state, self.reason) = match outcome {
            Outcome::Moved(copies) => {
                for ((row, volume), copy) in self.volumes.iter_mut().zip(&departure.volumes).zip(copies) {
                    row.copy = Some(copy.id.clone()).filter(|copy| *copy != row.source);
                    self.afterwards.extend(row.copy.as_ref().and_then(|_| volume.afterwards(copy)));
                }
                (State::Moved, None)
            }
            Outcome::Failed(failed) => (State::Failed, Some(failed.to_string())),
            Outcome::Skipped => (State::Skipped, Some("the move of another replica has failed".to_owned())),
        };
    }

    fn line(&self) -> String {
        let Self { workload, gib, .. } = self;
        let (to, reason) =
            (self.to.as_ref().map_or("", Zone::as_str), self.reason.as_deref().unwrap_or_default());
        match self.state {
            State::Planned => format!("{workload} goes to {to} ({gib} GiB)"),
            State::Unfinished => {
                format!("{workload} goes to {to} ({gib} GiB), in a move that has begun already")
            }
            State::Moved => format!("{workload} has moved to {to} ({gib} GiB)"),
            State::Stays => format!("{workload} cannot move ({gib} GiB): {reason}"),
            State::Failed => format!("{workload} has failed: {reason}"),
            State::Skipped => format!("{workload} was left as it is, because {reason}"),
        }
    }
}

fn print(page: &mut Page, Report { zone, workloads }: &Report) {
    if workloads.is_empty() {
        return page.line(&format!("Nothing that was selected has a volume of this driver in {zone}."));
    }
    for row in workloads {
        page.line(&page.paint(Style::new(), &row.line()));
        row.afterwards
            .iter()
            .flat_map(|text| text.lines())
            .for_each(|line| page.line(&page.paint(Style::new(), &format!("  {line}"))));
    }
    let gib = |states: &[State]| {
        workloads.iter().filter(|row| states.contains(&row.state)).map(|row| row.gib).sum::<u64>()
    };
    let (to_copy, moved) = (gib(&[State::Planned, State::Unfinished]), gib(&[State::Moved]));
    if to_copy > 0 {
        let untested = "KMS keys, quotas and capacity are not checked yet. Each move tries them before it stops its workload.";
        page.paragraph(
            String::new(),
            "",
            &format!("There are {to_copy} GiB to copy out of {zone}. {untested}"),
        );
    }
    if moved > 0 {
        let kept = format!(
            "The sources, {moved} GiB, are kept in {zone}, and billed, until you delete them. zonal-csi prune does that."
        );
        page.paragraph(String::new(), "", &kept);
    }
}
