//! Reads `--at` and `--snapshot`.

use std::time::Duration;

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};

use crate::replace::restore::Point;

#[derive(Clone, Debug)]
pub(super) enum Time {
    At(Timestamp),
    Ago(Duration),
}

/// A time without an offset is in UTC, as every time that the commands print is.
pub(super) fn time(text: &str) -> Result<Time, &'static str> {
    let text = text.trim();
    let civil =
        || TimeZone::UTC.to_timestamp(text.trim_end_matches("UTC").trim().parse::<DateTime>().ok()?).ok();
    let ago = || humantime::parse_duration(text.trim_end_matches("ago").trim()).ok().map(Time::Ago);
    let as_date_prints = || Timestamp::strptime("%F %T %z", text).ok();
    let at = text.parse().ok().or_else(as_date_prints).or_else(civil).map(Time::At);
    at.or_else(ago)
        .ok_or("write it like \"2027-01-02 04:00\" in UTC, 2027-01-02T05:00+01:00, or 90m for that long ago")
}

pub(super) fn named(text: &str) -> Result<Point, &'static str> {
    match text.trim() {
        id if id.starts_with("set-") => Ok(Point::Set(id.to_owned())),
        id => id
            .parse()
            .map(Point::Snapshot)
            .or(Err("that is neither set-... nor snap-...; see zonal-csi snapshots")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_means_the_same_however_it_is_written() {
        let four: Timestamp = "2027-01-02T04:00:00Z".parse().unwrap();
        for text in [
            "2027-01-02 04:00",
            " 2027-01-02 04:00:00 UTC",
            "2027-01-02T04:00Z",
            "2027-01-01 23:00:00 -0500",
            "2027-01-02T05:00:00+01:00",
        ] {
            assert!(matches!(time(text), Ok(Time::At(at)) if at == four), "{text}");
        }
        assert!(matches!(time("1h 30m ago"), Ok(Time::Ago(ago)) if ago == Duration::from_mins(90)));
        for text in ["", "04:00", "yesterday", "2027-01-02 04:00 CET", "01/02/2027"] {
            assert!(time(text).is_err(), "{text}");
        }
    }
}
