//! `zonal-csi volumes`.

use std::process::ExitCode;

use clap::{
    Args,
    builder::styling::{AnsiColor, Style},
};

use super::{
    aws::AwsArgs,
    orchestrator::OrchestratorArgs,
    progress::tell,
    report::{OutputArgs, Page},
};
use crate::{
    diagnosis::{
        inventory::{self, Entry, Holder, Inventory, Mark},
        troubles::{Filling, Listing, Row},
    },
    model::{AttachmentState, InstanceState, VolumeState, listed, size},
};

const HEADINGS: [&str; 8] = ["VOLUME", "SIZE", "TYPE", "HOLDER", "CLAIM", "USED", "FULL IN", "NOTE"];

#[derive(Args, Debug)]
#[command(
    after_help = "An orphan is a volume that is not attached, and whose PersistentVolume is Released, or which \
                  is this cluster's, over ten minutes old and unknown to the orchestrator. Exits with 3 if a \
                  volume is an orphan, is impaired or has two claims, and with 1 if it cannot tell. It deletes nothing."
)]
pub struct VolumesArgs {
    /// Report as orphans only volumes tagged with this cluster id [default: the id on the orchestrator's
    /// volumes]
    #[arg(long, alias = "k8s-tag-cluster-id", value_name = "ID")]
    cluster_id: Option<String>,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    cluster: OrchestratorArgs,

    #[command(flatten)]
    aws: AwsArgs,
}

pub async fn run(args: VolumesArgs) -> anyhow::Result<ExitCode> {
    let ec2 = args.aws.connect().await?;
    let registrations = args.cluster.registrations().await?;
    let inventory = inventory::take(&ec2, registrations.as_deref(), args.cluster_id.as_deref()).await?;
    // The list is worth printing even if these may not be read.
    let records = args.cluster.usage_records().await.unwrap_or_default();
    let listing = Listing::of(&ec2, &inventory, &registrations.unwrap_or_default(), &records).await;
    let is_in_use = |entry: &Entry| !entry.holders.is_empty() && entry.claim.is_some();
    if inventory.orphans_checked && !has_usage(&listing) && inventory.volumes.iter().any(is_in_use) {
        tell(
            "note: usage is not shown, because the steward has measured none, or you may not read its records",
        );
    }
    let needs_attention =
        inventory.orphans().next().is_some() || listing.volumes.iter().any(Row::has_problem);
    args.output.finish(&listing, |page| print(page, &inventory, &listing), needs_attention)
}

fn print(page: &mut Page, inventory: &Inventory, listing: &Listing) {
    if inventory.volumes.is_empty() {
        return page.line("There are no CSI volumes in this region.");
    }
    let shows_usage = has_usage(listing);
    let mut widths = HEADINGS.map(str::len);
    for cells in listing.volumes.iter().map(cells) {
        widths.iter_mut().zip(cells).for_each(|(width, cell)| *width = cell.chars().count().max(*width));
    }
    let row = |[id, size, kind, holder, claim, used, full, note]: [String; 8]| {
        let [a, b, c, d, e, f, g, _] = widths;
        let usage = if shows_usage { format!("{used:>f$}  {full:g$}  ") } else { String::new() };
        format!("  {id:a$}  {size:>b$}  {kind:c$}  {holder:d$}  {claim:e$}  {usage}{note}")
            .trim_end()
            .to_owned()
    };
    page.line(&page.paint(Style::new().dimmed(), &row(HEADINGS.map(str::to_owned))));
    for rows in listing.volumes.chunk_by(|a, b| a.entry.zone == b.entry.zone) {
        let heading = format!("{}: {}", rows[0].entry.zone, total(rows.iter().map(|it| it.entry)));
        page.line(&page.paint(Style::new().bold(), &heading));
        for volume in rows {
            let style = match volume.entry.mark {
                _ if volume.has_problem() || volume.usage.as_ref().is_some_and(|it| it.is_full) => {
                    AnsiColor::Red.on_default()
                }
                Some(Mark::Orphan) => AnsiColor::Yellow.on_default(),
                Some(Mark::Moved { .. } | Mark::OtherCluster { .. }) => Style::new().dimmed(),
                Some(Mark::Moving { .. }) | None => Style::new(),
            };
            page.line(&page.paint(style, &row(cells(volume))));
        }
    }
    for footnote in footnotes(inventory, listing) {
        page.line("");
        page.paragraph(String::new(), "", &footnote);
    }
}

fn has_usage(listing: &Listing) -> bool {
    listing.volumes.iter().any(|volume| volume.usage.is_some())
}

fn footnotes(inventory: &Inventory, listing: &Listing) -> impl Iterator<Item = String> {
    let orphans =
        format!("Orphans have no claim and no holder, but may hold data: {}.", total(inventory.orphans()));
    let notes = [
        (
            !listing.orphans_checked,
            "No orchestrator was asked, so claims come from the volumes' tags and orphans are not marked.",
        ),
        (inventory.orphans().next().is_some(), &orphans),
        (
            listing.volumes.iter().any(|volume| !volume.other_claims.is_empty()),
            "Where claims share a volume, deleting one destroys the data of all. Give its id to explain.",
        ),
        (
            !listing.health_checked,
            "EC2's status checks could not be read, so impaired volumes are not marked.",
        ),
    ];
    notes.map(|(applies, note)| applies.then(|| note.to_owned())).into_iter().flatten()
}

fn cells(Row { entry, other_claims, health, usage }: &Row) -> [String; 8] {
    let note = match &entry.mark {
        Some(Mark::Orphan) => "orphan".to_owned(),
        Some(Mark::Moved { to }) => format!("moved to {to}"),
        Some(Mark::Moving { to }) => format!("moving to {to}"),
        Some(Mark::OtherCluster { cluster: Some(id) }) => format!("cluster {id}"),
        Some(Mark::OtherCluster { cluster: None }) => "no cluster id".to_owned(),
        None if matches!(entry.state, VolumeState::Available | VolumeState::InUse) => String::new(),
        None => entry.state.to_string(),
    };
    let shared = (!other_claims.is_empty()).then(|| format!("also claimed by {}", listed(other_claims)));
    let health = health
        .as_ref()
        .map(|status| if status == "impaired" { status.clone() } else { format!("status {status}") });
    let growth = usage.as_ref().and_then(|usage| growth(usage, entry.size_gib));
    let note =
        listed([Some(note).filter(|note| !note.is_empty()), health, shared, growth].into_iter().flatten());
    let holders =
        if entry.holders.is_empty() { "-".to_owned() } else { listed(entry.holders.iter().map(holder)) };
    let claim = entry.claim.clone().unwrap_or_else(|| "-".to_owned());
    let [used, full] = usage.as_ref().map_or_else(|| ["-", "-"].map(str::to_owned), filling);
    [
        entry.id.to_string(),
        format!("{} GiB", entry.size_gib),
        entry.volume_type.clone(),
        holders,
        claim,
        used,
        full,
        note,
    ]
}

fn filling(usage: &Filling) -> [String; 2] {
    let full = match usage.full_in_seconds {
        _ if usage.is_out_of_inodes => "no inodes".to_owned(),
        _ if usage.is_full => "full".to_owned(),
        Some(seconds) => size::roughly(seconds as f64),
        None => "-".to_owned(),
    };
    [format!("{} {:>3}%", size::shown(usage.used_bytes), usage.used_percent), full]
}

fn growth(usage: &Filling, size_gib: u32) -> Option<String> {
    let age = (!usage.is_current).then(|| format!("last measured {}", usage.measured_at.strftime("%F %RZ")));
    let growth = match &usage.growth_warning {
        Some(warning) => Some(format!("growth hindered ({})", warning.cause.word())),
        None => usage.grows_up_to_gib.map(|gib| match size_gib < gib {
            true => format!("grows up to {gib} GiB"),
            false => format!("has reached its ceiling of {gib} GiB"),
        }),
    };
    Some(listed(growth.into_iter().chain(age))).filter(|note| !note.is_empty())
}

/// Formats a holder, leaving out the usual states `running` and `attached`.
fn holder(Holder { instance, instance_state, attachment_state }: &Holder) -> String {
    match (instance_state, attachment_state) {
        (InstanceState::Running, AttachmentState::Attached) => instance.to_string(),
        (InstanceState::Running, _) => format!("{instance} ({attachment_state})"),
        (_, AttachmentState::Attached) => format!("{instance} ({instance_state})"),
        _ => format!("{instance} ({instance_state}, {attachment_state})"),
    }
}

fn total<'a>(entries: impl Iterator<Item = &'a Entry>) -> String {
    let (count, gib) =
        entries.fold((0, 0), |(count, gib), entry| (count + 1, gib + u64::from(entry.size_gib)));
    format!("{count} volume{}, {gib} GiB", if count == 1 { "" } else { "s" })
}
