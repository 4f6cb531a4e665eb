//! `zonal-csi prune`.

use std::{process::ExitCode, time::Duration};

use clap::{Args, builder::styling::Style};
use serde::Serialize;

use super::{
    aws::AwsArgs,
    claims::Cluster,
    driver_name::{DEFAULT_DRIVER_NAME, driver_name},
    duration::duration,
    orchestrator::{Choice, OrchestratorArgs},
    progress::tell,
    report::{OutputArgs, Page},
};
use crate::{
    ec2::Ec2,
    model::{Error, VolumeId, listed, shell_word},
    orchestrator::{catalog::Catalog, kubernetes},
    replace::prune::{Pruning, Source},
    sets::{self, Leftover},
};

#[derive(Args, Debug)]
#[command(after_help = "Exits with 3 if a source that was named or is old enough could not be deleted.")]
pub struct PruneArgs {
    /// Only these sources
    #[arg(value_name = "VOLUME_ID")]
    volume: Vec<VolumeId>,

    /// Only sources that were moved longer ago than this, such as 7d
    #[arg(long, value_parser = duration, value_name = "DURATION")]
    older_than: Option<Duration>,

    /// Delete them, which cannot be undone. It needs --older-than, or their ids
    #[arg(long)]
    delete: bool,

    /// Say what --delete would delete, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// Delete nothing if more sources than this are due
    #[arg(long, default_value_t = 100, value_name = "COUNT")]
    max_deletions: usize,

    /// The plugin whose schedules count when sets of snapshots are listed
    #[arg(long, default_value = DEFAULT_DRIVER_NAME, value_parser = driver_name, value_name = "NAME")]
    driver_name: String,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    cluster: OrchestratorArgs,

    #[command(flatten)]
    aws: AwsArgs,
}

#[derive(Serialize)]
struct Report {
    sources: Vec<Row>,
    /// The sets of snapshots that no schedule will delete.
    sets: Vec<Leftover>,
}

#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    source: Source,
    is_deleted: bool,
    /// Why it, or its PersistentVolume, cannot be deleted although it is due.
    error: Option<String>,
}

pub async fn run(args: PruneArgs) -> anyhow::Result<ExitCode> {
    let is_chosen = args.older_than.is_some() || !args.volume.is_empty();
    anyhow::ensure!(
        is_chosen || !args.delete,
        "say which sources to delete, with --older-than 7d or by their ids"
    );
    anyhow::ensure!(
        !args.delete || !matches!(args.cluster.choice(), Choice::None) || args.cluster.is_explicit(),
        "no orchestrator is set up, so it is not known which volumes are bound; set KUBECONFIG or NOMAD_ADDR, or to \
         go by EC2 alone, pass --orchestrator=none"
    );
    let ec2 = args.aws.connect().await?;
    let pruning = Pruning { ec2: &ec2, named: &args.volume, older_than: args.older_than.unwrap_or_default() };
    let deletes = args.delete && !args.dry_run;
    if deletes {
        // A read must not miss that a copy was deleted, or a source taken back, just before this command.
        tokio::time::sleep(ec2.max_read_lag()).await;
    }
    let sources = pruning.sources(args.cluster.registrations().await?.as_deref()).await?;
    let due = sources.iter().filter(|source| source.kept_because.is_none()).count();
    anyhow::ensure!(
        !args.delete || due <= args.max_deletions,
        "{due} sources are due, which is more than --max-deletions; raise that, or choose fewer"
    );
    let mut report = Report { sources: Vec::new(), sets: Vec::new() };
    for source in sources {
        let mut row = Row { source, is_deleted: false, error: None };
        if is_chosen && row.source.kept_because.is_none() {
            row.error = args.delete(&ec2, &mut row, deletes).await.err().map(|error| error.message);
        }
        report.sources.push(row);
    }
    if args.volume.is_empty() {
        match args.leftovers(&ec2).await {
            Ok(sets) => report.sets = sets,
            Err(error) => tell(format_args!("note: the sets of snapshots are not listed: {error}")),
        }
    }
    let is_refused =
        |row: &Row| row.error.is_some() || (!args.volume.is_empty() && row.source.kept_because.is_some());
    let print = |page: &mut Page| {
        print_sources(page, &report.sources, is_chosen);
        print_sets(page, &report.sets, ec2.region());
    };
    args.output.finish(&report, print, report.sources.iter().any(is_refused))
}

impl PruneArgs {
    async fn leftovers(&self, ec2: &Ec2) -> anyhow::Result<Vec<Leftover>> {
        let found = sets::of_namespace(ec2, None).await?;
        let cluster = Cluster::connect(&self.cluster, None, &self.driver_name, Vec::new()).await?;
        Ok(sets::leftovers(&found, ec2.region(), cluster.as_ref().map(|it| &*it.names as &dyn Catalog))
            .await?)
    }

    /// Deletes a source and its released PersistentVolume, or else only asks IAM whether it could.
    async fn delete(&self, ec2: &Ec2, row: &mut Row, is_real: bool) -> Result<(), Error> {
        let id = &row.source.id;
        if !is_real {
            return Ok(ec2.check_deletion(id).await?);
        }
        ec2.delete_volume(id).await?;
        row.is_deleted = true;
        if matches!(self.cluster.choice(), Choice::Kubernetes) {
            let client = kubernetes::client(self.cluster.kubeconfig.as_deref()).await?;
            kubernetes::delete_released_volumes(&client, id).await?;
        }
        Ok(())
    }
}

fn print_sets(page: &mut Page, sets: &[Leftover], region: &str) {
    if sets.is_empty() {
        return;
    }
    page.line("");
    page.line("These sets of snapshots are billed, and no schedule of this cluster deletes them. Each command deletes that data for good.");
    for Leftover { namespace, claims, left_because, sets, newest, is_needed } in sets {
        let claims = listed(claims.iter().map(|claim| format!("{namespace}/{claim}")));
        let line = format!("{claims}: {} up to {}; {left_because}", sets.len(), newest.strftime("%F %R UTC"));
        page.line(&page.paint(Style::new(), &line));
        if *is_needed {
            continue;
        }
        let ids = Vec::from_iter(sets.iter().map(|id| shell_word(id))).join(" ");
        page.line(&page.paint(
            Style::new(),
            &format!("  AWS_REGION={} zonal-csi snapshots delete {ids}", shell_word(region)),
        ));
    }
}

fn print_sources(page: &mut Page, sources: &[Row], is_chosen: bool) {
    if sources.is_empty() {
        return page.line("No move has left a source in this region.");
    }
    for Row { source, is_deleted, error } in sources {
        let Source { id, zone, size_gib, volume_type, .. } = source;
        let of = source.claim.as_ref().map(|claim| format!(", of {claim}")).unwrap_or_default();
        let when = source
            .moved_at
            .map(|time| format!(", moved on {}", time.strftime("%F %R UTC")))
            .unwrap_or_default();
        let state = match (is_deleted, error.as_ref().or(source.kept_because.as_ref())) {
            (true, None) => "deleted".to_owned(),
            (true, Some(error)) => format!("deleted, but {error}"),
            (false, Some(reason)) => format!("kept, because {reason}"),
            (false, None) => "can be deleted".to_owned(),
        };
        page.line(&page.paint(
            Style::new(),
            &format!("{id}, {size_gib} GiB {volume_type} in {zone}{of}{when}: {state}"),
        ));
    }
    let gib = |is_counted: fn(&Row) -> bool| {
        sources.iter().filter(|row| is_counted(row)).map(|row| u64::from(row.source.size_gib)).sum::<u64>()
    };
    let (deleted, left) = (gib(|row| row.is_deleted), gib(|row| !row.is_deleted));
    let due = gib(|row| !row.is_deleted && row.error.is_none() && row.source.kept_because.is_none());
    let mut total = format!("{left} GiB are billed.");
    if deleted > 0 {
        total = format!("{deleted} GiB were deleted, and {total}");
    } else if due > 0 {
        let flags = if is_chosen { "--delete" } else { "--delete and an age such as --older-than 7d" };
        total += &format!(" Of those, {due} GiB can be deleted for good, with {flags}.");
    }
    page.paragraph(String::new(), "", &total);
}
