//! Reads a history of usage from CSV, as Prometheus, Grafana and spreadsheets write it.

use std::ops::Range;

use anyhow::{Context, anyhow, bail, ensure};
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};

use crate::model::{growth::replay::Demand, listed, quoted, size};

const TIME: &str = "time";
const USED: &str = "used_bytes";
/// As seconds this would be the year 5138, so a larger number is Grafana's milliseconds.
const LEAST_MILLISECONDS: f64 = 1e11;
/// The years from 2000 to 2100, as spreadsheets number their days.
const SERIAL_DAYS: Range<i64> = 36_526..73_051;
/// What exports write where they have no sample.
const MISSING: [&str; 6] = ["", "nan", "null", "undefined", "n/a", "#n/a"];

/// Returns at least two rows, in the order of their times.
pub(super) fn parse(text: &str) -> anyhow::Result<Vec<Demand>> {
    // A title may stand above the header, and so does `sep=,` in Grafana's export for Excel.
    let is_header = |line: &&str| line.split([',', ';', '\t']).any(|name| is_named(name, TIME));
    let has_header = text.lines().any(|line| is_header(&line));
    let preamble: Vec<_> =
        text.split_inclusive('\n').take_while(|line| has_header && !is_header(line)).collect();
    let table = text.strip_prefix(&preamble.concat()).unwrap_or(text);
    let header = table.lines().next().context("it is empty")?;
    let delimiter = [b';', b'\t'].into_iter().find(|it| header.as_bytes().contains(it)).unwrap_or(b',');
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .trim(csv::Trim::All)
        .flexible(true)
        .from_reader(table.as_bytes());
    let names = reader.headers()?.clone();
    let (time_at, used_at) = (column(&names, TIME)?, column(&names, USED)?);
    let mut rows = Vec::new();
    for record in reader.records() {
        let record = record?;
        let line = record.position().map_or(0, csv::Position::line) + preamble.len() as u64;
        let has_extra_fields = record.iter().skip(names.len()).any(|field| !field.is_empty());
        ensure!(
            !has_extra_fields,
            "line {line} has more fields than the header; quote a number that has commas in it"
        );
        let [time, used] = [time_at, used_at].map(|at| record.get(at).unwrap_or_default());
        if MISSING.contains(&used.to_ascii_lowercase().as_str()) {
            continue;
        }
        let row = seconds(time).and_then(|time| Ok(Demand { time, bytes: bytes(used)? }));
        rows.push(row.with_context(|| format!("line {line}"))?);
    }
    in_order(rows)
}

fn is_named(name: &str, wanted: &str) -> bool {
    name.trim().trim_matches(['"', '\u{feff}']).replace(' ', "_").eq_ignore_ascii_case(wanted)
}

fn column(names: &csv::StringRecord, wanted: &str) -> anyhow::Result<usize> {
    match Vec::from_iter(names.iter().enumerate().filter(|(_, name)| is_named(name, wanted)))[..] {
        [(at, _)] => Ok(at),
        [] => bail!(
            "its header must name the columns {TIME} and {USED}, but has no {wanted} among {}",
            listed(names.iter().take(8).map(quoted))
        ),
        _ => bail!("it has more than one column {wanted}; export one volume's series"),
    }
}

fn in_order(mut rows: Vec<Demand>) -> anyhow::Result<Vec<Demand>> {
    rows.sort_by_key(|row| row.time);
    rows.dedup();
    let counts_days = rows.len() > 1
        && rows
            .windows(2)
            .all(|pair| SERIAL_DAYS.contains(&pair[0].time) && pair[1].time - pair[0].time <= 1);
    ensure!(
        !counts_days,
        "its times look like a spreadsheet's day numbers; format them as in 2027-01-31 09:30:00"
    );
    if let Some(pair) = rows.windows(2).find(|pair| pair[0].time == pair[1].time) {
        bail!(
            "it has different values of {USED} for {}; export one volume's series, with times that are not rounded \
             and are in UTC",
            super::moment(pair[0].time)
        );
    }
    ensure!(rows.len() > 1, "it needs at least two rows that have a value of {USED}");
    Ok(rows)
}

/// A time without an offset is taken as UTC.
fn seconds(text: &str) -> anyhow::Result<i64> {
    let seconds = match number(text) {
        Some(milliseconds) if milliseconds >= LEAST_MILLISECONDS => Some((milliseconds / 1000.0) as i64),
        Some(seconds) => Some(seconds as i64),
        None => {
            let plain = text.trim_end_matches(" UTC");
            let in_utc = plain
                .parse()
                .or_else(|_| DateTime::strptime("%F %T", plain))
                .or_else(|_| DateTime::strptime("%F %R", plain));
            let time = text.parse().or_else(|_| TimeZone::UTC.to_timestamp(in_utc?));
            time.ok().map(Timestamp::as_second)
        }
    };
    seconds.filter(|seconds| u32::try_from(*seconds).is_ok()).ok_or_else(|| {
        anyhow!(
            "the {TIME} {} is neither Unix seconds nor RFC 3339, as in 2027-01-31T09:30:00Z",
            quoted(text)
        )
    })
}

fn bytes(text: &str) -> anyhow::Result<u64> {
    let (amount, unit) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    let unit = if unit.is_empty() { Some(1) } else { size::bytes(&format!("1{unit}")).ok() };
    let bytes = number(amount.trim()).zip(unit).map(|(amount, unit)| (amount * unit as f64).round() as u64);
    bytes.ok_or_else(|| anyhow!("the {USED} {} is not a number of bytes", quoted(text)))
}

/// Spreadsheets may group the digits by thousands, or write a decimal comma.
fn number(text: &str) -> Option<f64> {
    let spaced: Vec<_> = text.split([' ', '\u{a0}', '\u{202f}', '\'']).collect();
    let is_thousand = |group: &&str| group.split([',', '.']).next().is_some_and(|digits| digits.len() == 3);
    let text = spaced.iter().skip(1).all(is_thousand).then(|| spaced.concat())?;
    let groups: Vec<_> = text.split([',', '.']).collect();
    let has_one_mark = text.contains(',') != text.contains('.');
    let is_grouped = has_one_mark && groups.len() > 2 && groups[1..].iter().all(|group| group.len() == 3);
    let plain = match groups[..] {
        _ if is_grouped => groups.concat(),
        // 1,024 may be a thousand times more than 1.024.
        [whole, rest] if whole.len() <= 3 && rest.len() == 3 && text.contains(',') => return None,
        _ if text.rfind('.') > text.rfind(',') => text.replace(',', ""),
        _ => text.replace('.', "").replace(',', "."),
    };
    plain.parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0)
}
