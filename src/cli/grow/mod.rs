//! `zonal-csi grow --replay`.

mod chart;
mod trace;

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, ensure};
use clap::{Args, builder::styling::Style};
use jiff::Timestamp;
use serde_json::json;

use super::{
    input::read_text,
    report::{OutputArgs, Page},
};
use crate::model::{
    capacity,
    growth::{
        HOUR,
        replay::{Demand, Replay, Request, Settings, replay},
    },
    size::{self, roughly},
};

#[derive(Args, Debug)]
#[command(
    after_help = "The rule gets each row two minutes late, and a new size is usable two minutes after it is asked for. \
                  EBS allows four modifications in 24 hours, each after the last has finished optimizing, which takes \
                  six hours for each TiB in use and at least ten minutes."
)]
pub struct GrowArgs {
    /// A CSV file with the columns time (Unix seconds or RFC 3339) and used_bytes, or - for standard input
    #[arg(long, value_name = "FILE")]
    replay: PathBuf,

    /// The volume's size at the first row, such as 100Gi
    #[arg(long, value_parser = size::gib, value_name = "SIZE")]
    size: u32,

    /// The ceiling, such as 16Ti
    #[arg(long, value_parser = size::limit_gib, value_name = "SIZE")]
    limit: u32,

    /// Also keep modifications six hours apart, as EBS used to
    #[arg(long)]
    six_hour_rule: bool,

    #[command(flatten)]
    output: OutputArgs,
}

/// No volume type can be larger.
const LARGEST_GIB: u32 = 64 * 1024;
/// A history that stays below this is probably in another unit.
const LEAST_USED: u64 = 1 << 20;

pub fn run(args: &GrowArgs) -> anyhow::Result<ExitCode> {
    let GrowArgs { size, limit, .. } = *args;
    ensure!(size <= LARGEST_GIB, "--size is {size} GiB, and no EBS volume has more than {LARGEST_GIB}");
    ensure!(size <= limit, "--limit is {limit} GiB, which is less than --size; a volume cannot shrink");
    let rows = read_text(&args.replay).and_then(|text| trace::parse(&text));
    let rows = rows.with_context(|| format!("cannot read {} as CSV", args.replay.display()))?;
    let settings =
        Settings { size_gib: size, limit_gib: limit.min(LARGEST_GIB), has_six_hour_rule: args.six_hour_rule };
    let outcome = replay(&rows, &settings);
    let steps: Vec<_> =
        outcome.requests.iter().map(|it| json!({ "time": it.time, "size_gib": it.size_gib })).collect();
    args.output.finish(&json!({ "steps": steps }), |page| print(page, &rows, &outcome, &settings), false)
}

fn print(page: &mut Page, rows: &[Demand], outcome: &Replay, settings: &Settings) {
    chart::draw(page, rows, &outcome.sizes_gib);
    page.line("");
    if !outcome.requests.is_empty() {
        let headings = format!("{:20}  {:>10}  {:>10}  WHY", "TIME (UTC)", "USED", "GROW TO");
        page.line(&page.paint(Style::new().dimmed(), &headings));
        outcome.requests.iter().for_each(|request| page.line(&row(request)));
        page.line("");
    }
    page.paragraph(String::new(), "", &summary(rows, outcome, settings));
    if rows.iter().all(|row| row.bytes < LEAST_USED) {
        page.line("No row has even 1 MiB in use. A number without a unit counts as bytes.");
    }
}

fn row(Request { time, size_gib, step, sample }: &Request) -> String {
    let why = match step.is_urgent {
        _ if sample.is_all_but_full() => "it had no room left",
        true => "it was about to be full",
        false => "little was free",
    };
    let rate =
        (step.rate > 0.0).then(|| format!(", rising by {} an hour", size::shown((step.rate * HOUR) as u64)));
    let (used, rate) = (size::shown(sample.used_bytes), rate.unwrap_or_default());
    format!("{:20}  {used:>10}  {size_gib:>6} GiB  {why}{rate}", moment(*time))
}

/// Each row counts for the time until the next.
fn summary(rows: &[Demand], outcome: &Replay, settings: &Settings) -> String {
    let (mut total, mut full, mut unused) = (0.0, 0.0, 0.0);
    for (pair, size_gib) in rows.windows(2).zip(&outcome.sizes_gib) {
        let (span, size) = ((pair[1].time - pair[0].time) as f64, capacity::bytes(*size_gib));
        total += span;
        full += if pair[0].bytes > size { span } else { 0.0 };
        unused += span * size.saturating_sub(pair[0].bytes) as f64;
    }
    let last = outcome.requests.last().map_or(settings.size_gib, |request| request.size_gib);
    let growth = match outcome.requests.len() {
        0 => format!("stayed at {last} GiB"),
        1 => format!("grown from {} to {last} GiB in one step", settings.size_gib),
        steps => format!("grown from {} to {last} GiB in {steps} steps", settings.size_gib),
    };
    let limit = if last == settings.limit_gib { ", which is the limit" } else { "" };
    let fullness = if full > 0.0 {
        format!("have been full for {}", roughly(full))
    } else if rows
        .last()
        .zip(outcome.sizes_gib.last())
        .is_some_and(|(row, gib)| row.bytes > capacity::bytes(*gib))
    {
        "have been full at the last row".to_owned()
    } else {
        "never have been full".to_owned()
    };
    let unused = size::shown((unused / total) as u64);
    format!(
        "In {} the volume would have {growth}{limit}. It would {fullness}, and had {unused} unused on average.",
        roughly(total)
    )
}

fn moment(time: i64) -> String {
    Timestamp::from_second(time).map(|time| time.strftime("%F %T").to_string()).unwrap_or_default()
}
