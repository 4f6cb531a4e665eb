//! What `restore` and `recover` share: their flags, the question before they go on, and how they end.

use std::{
    path::{self, Path},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, bail};
use clap::Args;
use futures::{StreamExt, stream::FuturesUnordered};

use super::{
    point::{self, Time},
    report::Report,
};
use crate::{
    cli::{
        claims::Cluster,
        consent,
        moving::{MovingArgs, zone},
        progress::Lines,
        report::{OutputArgs, Page},
        signals::termination,
    },
    ec2::Ec2,
    model::{Zone, listed, sets::Platform},
    replace::{
        Mover,
        restore::{Point, Request, Restorer, Task},
    },
};

/// How far the caller's clock may be ahead of EC2's.
const MOST_AHEAD: Duration = Duration::from_mins(1);

#[derive(Args, Debug)]
pub(super) struct CommonArgs {
    /// Go back to the last set that was taken by this time: "2027-01-02 04:00" in UTC, a time with an offset, or 90m for
    /// that long ago
    #[arg(long, value_parser = point::time, value_name = "TIME")]
    at: Option<Time>,

    /// A zone for the new volumes; repeat it to give a choice
    #[arg(long, value_parser = zone, value_delimiter = ',', value_name = "ZONE")]
    to: Vec<Zone>,

    /// Use the sets that another cluster took. zonal-csi snapshots shows each set's origin
    #[arg(long, value_name = "ID")]
    origin: Option<String>,

    /// Do not ask before going on
    #[arg(long, short)]
    yes: bool,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    pub moving: MovingArgs,
}

/// Each but the first has the question to ask.
pub(super) enum Consent {
    /// Nothing is lost, or the command only finishes what somebody has consented to.
    Given,
    /// The command names what it changes, so a script needs no `--yes`.
    IfAsked(&'static str),
    Needed(&'static str),
}

impl CommonArgs {
    pub async fn connect(&self, platform: Option<Platform>) -> anyhow::Result<(Ec2, Cluster)> {
        let MovingArgs { cluster, driver_name, aws, .. } = &self.moving;
        let cluster = Cluster::connect(cluster, platform, driver_name, self.moving.specs()?).await?;
        Ok((
            aws.connect().await?,
            cluster.context("this needs an orchestrator; set KUBECONFIG or NOMAD_ADDR")?,
        ))
    }

    pub async fn request(&self, ec2: &Ec2, cluster: &Cluster) -> anyhow::Result<Request> {
        // This also tells the time by EC2's clock.
        ec2.zones(|known| !known.is_empty()).await?;
        let mut to = Vec::new();
        for zone in &self.to {
            to.push(zone_named(ec2, zone).await?);
        }
        let point = match self.at {
            Some(Time::At(time)) if time > ec2.now() + MOST_AHEAD => {
                bail!(
                    "--at is in the future; it is now {}, and a time without an offset is in UTC",
                    ec2.now().strftime("%F %T UTC")
                )
            }
            Some(Time::At(time)) => Point::At(time),
            Some(Time::Ago(ago)) => Point::At(ec2.now().checked_sub(ago).context("--at is too long ago")?),
            None => Point::Latest,
        };
        // The commands that are printed may be run in another directory.
        let file =
            |given: &Path| if given == Path::new("-") { Ok(given.into()) } else { path::absolute(given) };
        let mut specs = Vec::new();
        for (spec, given) in cluster.specs.iter().zip(&self.moving.spec) {
            specs.push((spec.clone(), file(given)?.display().to_string()));
        }
        Ok(Request {
            specs,
            text: listed(to.iter().map(Zone::to_string).chain(self.at.iter().map(|at| format!("{at:?}")))),
            origin: self.origin.as_deref().map(|origin| origin.trim().to_owned()),
            initialization_rate: self.moving.initialization_rate,
            is_dry_run: self.moving.dry_run,
            point,
            to,
            ..Request::default()
        })
    }

    pub async fn carry_out(
        &self,
        restorer: &Restorer<'_>,
        mut report: Report,
        tasks: &[Task],
        consent: Consent,
        lines: &Lines,
    ) -> anyhow::Result<Report> {
        if self.moving.dry_run || !tasks.iter().any(Task::has_work) || report.is_refused() {
            return Ok(report);
        }
        (lines.print)(Page::plain(|page| report.print(page)).trim_end());
        match consent {
            _ if self.yes || !tasks.iter().any(Task::loses_writes) => {}
            Consent::IfAsked(question) | Consent::Needed(question) if consent::can_ask() => {
                consent::ask(question).await?
            }
            Consent::Needed(_) => {
                bail!("nothing was changed; to go on with this plan, run it on a terminal or add --yes")
            }
            Consent::IfAsked(_) | Consent::Given => {}
        }
        let work = tasks.iter().enumerate().filter(|(_, task)| task.has_work());
        let mut running: FuturesUnordered<_> =
            work.map(|(row, task)| async move { (row, restorer.carry_out(task).await) }).collect();
        let count = running.len();
        while let Some((row, outcome)) = running.next().await {
            let line = report.record(row, outcome, restorer);
            if count > 1 {
                (lines.print)(&format!("[{}/{count}] {line}", count - running.len()));
            }
        }
        Ok(report)
    }

    pub async fn finish(
        &self,
        work: impl Future<Output = anyhow::Result<Report>>,
    ) -> anyhow::Result<ExitCode> {
        let interrupted = termination()?;
        let report = tokio::select! {
            report = work => report?,
            () = interrupted => match self.moving.dry_run {
                true => bail!("interrupted; nothing was changed"),
                false => bail!("interrupted; if it had begun, workloads may be down until you run the same command again"),
            },
        };
        let code = self.output.finish(&report, |page| report.print(page), report.leaves_some())?;
        Ok(if report.has_failed() { ExitCode::FAILURE } else { code })
    }
}

pub(super) async fn zone_named(ec2: &Ec2, zone: &Zone) -> anyhow::Result<Zone> {
    Ok(Mover { ec2, patience: Default::default(), report: &drop }.zone(zone.as_str()).await?)
}
