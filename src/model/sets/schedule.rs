//! A schedule, such as `every=1h, hourly=24, daily=7`.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use sha2::{Digest, Sha256};

use crate::model::{Error, Result, listed, quoted, typed};

const SHORTEST: Duration = Duration::from_mins(1);
const LONGEST: Duration = Duration::from_hours(31 * 24);
const EXAMPLE: &str = "every=1h, hourly=24, daily=7, weekly=4";
const RULES: [&str; 5] = ["last", "hourly", "daily", "weekly", "monthly"];
const OTHER_KEYS: [&str; 3] = ["every", "copy-to", "dry-run"];

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Schedule {
    pub every: Duration,
    pub keep: Keep,
    /// The region that each set is copied to, and what is kept there.
    pub copy: Option<(String, Keep)>,
    pub is_dry_run: bool,
}

/// How many of the last sets are kept, and for how many hours, days, weeks and months the newest set is.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Keep(pub [u32; RULES.len()]);

impl Keep {
    pub fn most_sets(self) -> u32 {
        self.0.into_iter().fold(0, u32::saturating_add)
    }

    fn or(self, other: Self) -> Self {
        Self(std::array::from_fn(|rule| self.0[rule].max(other.0[rule])))
    }
}

impl Schedule {
    /// Returns `None` for a schedule that is turned off.
    pub fn parse(text: &str) -> Result<Option<Self>> {
        let text = text.trim().trim_matches(['"', '\'']).to_lowercase();
        if matches!(text.as_str(), "" | "off" | "false" | "no" | "none") {
            return Ok(None);
        }
        let (mut every, mut copy_to, mut is_dry_run) = (None, None, false);
        let (mut keep, mut copy_keep, mut seen) = (Keep::default(), None::<Keep>, BTreeSet::new());
        for term in text.split([',', ';', '\n']).map(str::trim).filter(|term| !term.is_empty()) {
            let (key, value) = split(term)?;
            let rule = |name| RULES.iter().position(|rule| Some(*rule) == name);
            match (key.as_str(), rule(Some(&key)), rule(key.strip_prefix("copy-"))) {
                ("every", ..) => every = Some(interval(value)?),
                ("copy-to", ..) => copy_to = Some(region(value)?),
                ("dry-run", ..) => is_dry_run = typed::boolean(&key, value)?,
                (_, Some(rule), _) => keep.0[rule] = count(&key, value)?,
                (.., Some(rule)) => copy_keep.get_or_insert_default().0[rule] = count(&key, value)?,
                _ => return Err(unknown(&key)),
            }
            if !seen.insert(key.clone()) {
                return Err(Error::invalid(format!("it has {key} twice; remove one")));
            }
        }
        let every =
            every.ok_or_else(|| Error::invalid(format!("it does not say how often, as in {EXAMPLE}")))?;
        if keep.most_sets() == 0 || copy_keep.is_some_and(|keep| keep.most_sets() == 0) {
            return Err(Error::invalid(format!("it does not say what to keep, as in {EXAMPLE}")));
        }
        if copy_keep.is_some() && copy_to.is_none() {
            return Err(Error::invalid("it says which copies to keep, but not where; add copy-to=REGION"));
        }
        let copy = copy_to.map(|region| (region, copy_keep.unwrap_or(keep)));
        Ok(Some(Self { every, keep, copy, is_dry_run }))
    }

    /// Returns the schedule that does all that both ask for. A dry run asks for nothing.
    pub fn and(self, other: Self) -> Result<Self> {
        if self.is_dry_run != other.is_dry_run {
            return Ok(if self.is_dry_run { other } else { self });
        }
        let copy = match (self.copy, other.copy) {
            (Some((one, _)), Some((another, _))) if one != another => {
                return Err(Error::invalid(format!(
                    "its workload's schedules copy to both {one} and {another}; choose one"
                )));
            }
            (Some((region, keep)), Some((_, more))) => Some((region, keep.or(more))),
            (one, another) => one.or(another),
        };
        Ok(Self { every: self.every.min(other.every), keep: self.keep.or(other.keep), copy, ..self })
    }

    pub fn most_sets(&self) -> u32 {
        self.keep.most_sets().max(self.copy.as_ref().map_or(0, |(_, keep)| keep.most_sets()))
    }

    /// Returns when the slot that `now` is in began. Slots are offset by a hash of `name`, to spread the calls.
    pub fn slot(&self, name: &str, now: Timestamp) -> Timestamp {
        let hash = Sha256::digest(name).iter().take(6).fold(0, |hash, byte| hash << 8 | i64::from(*byte));
        let elapsed = (now.as_second() - hash).rem_euclid(self.every.as_secs().cast_signed());
        Timestamp::from_second(now.as_second() - elapsed).unwrap_or(now)
    }
}

fn split(term: &str) -> Result<(String, &str)> {
    match term.split_once('=') {
        Some((_, value)) if value.contains('=') => {
            Err(Error::invalid(format!("{} lacks a comma between its settings", quoted(term))))
        }
        Some((key, value)) => Ok((key.trim().replace('_', "-"), value.trim())),
        None => Err(Error::invalid(format!("{} is not KEY=VALUE, as in {EXAMPLE}", quoted(term)))),
    }
}

fn unknown(key: &str) -> Error {
    let of_copies = RULES.map(|rule| format!("copy-{rule}"));
    let known = || OTHER_KEYS.into_iter().chain(RULES).chain(of_copies.iter().map(String::as_str));
    Error::invalid(format!(
        "{} is no setting; the nearest is {}, and what to keep is set with {}",
        quoted(key),
        typed::nearest(key, known()).unwrap_or_default(),
        listed(RULES)
    ))
}

fn interval(text: &str) -> Result<Duration> {
    let every = humantime::parse_duration(text).ok().filter(|every| (SHORTEST..=LONGEST).contains(every));
    every.map(|every| Duration::from_secs(every.as_secs())).ok_or_else(|| {
        Error::invalid(format!("every must be from 1m to 31d, such as 15m or 6h, not {}", quoted(text)))
    })
}

fn count(key: &str, text: &str) -> Result<u32> {
    let mistake = || format!("{key} must be a number of sets, such as 7, not {}", quoted(text));
    text.parse().map_err(|_| Error::invalid(mistake()))
}

/// Reads a region's name, which unlike a zone's ends in a digit.
pub(crate) fn region(text: &str) -> Result<String> {
    let name = text.trim().to_ascii_lowercase();
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    if is_plain && name.len() < 64 && name.contains('-') && name.ends_with(|c: char| c.is_ascii_digit()) {
        return Ok(name);
    }
    Err(Error::invalid(format!("{} is not the name of a region, such as us-west-2", quoted(text))))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str) -> Schedule {
        Schedule::parse(text).unwrap().unwrap()
    }

    #[test]
    fn case_spaces_and_separators_do_not_matter() {
        let clean = parsed("every=1h,hourly=24,copy-to=us-west-2");
        assert_eq!(clean.copy, Some(("us-west-2".into(), Keep([0, 24, 0, 0, 0]))));
        for text in [
            " Every = 60m ; HOURLY=24, copy_to=US-WEST-2,\r\n",
            "\"every=1 hour\nhourly=24\ncopy-to=us-west-2\"",
        ] {
            assert_eq!(parsed(text), clean, "{text}");
        }
        assert_eq!(Schedule::parse(" Off "), Ok(None));
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, words) in [
            ("every=1h, dayly=7", "the nearest is daily"),
            ("every=1h daily=7", "lacks a comma"),
            ("every=1h, daily=7d", "number of sets"),
            ("every=1h, daily=-1", "number of sets"),
            ("every=1, daily=7", "from 1m to 31d"),
            ("every=10s, daily=7", "from 1m to 31d"),
            ("daily=7", "how often"),
            ("every=1h, daily=0", "what to keep"),
            ("true", "KEY=VALUE"),
            ("every=1h, daily=7, daily=8", "twice"),
            ("every=1h, daily=7, copy-daily=2", "not where"),
            ("every=1h, daily=7, copy-to=us-west-2a", "name of a region"),
        ] {
            let error = Schedule::parse(text).unwrap_err();
            assert!(error.message.contains(words), "{text}: {error}");
        }
    }

    #[test]
    fn two_schedules_of_one_workload_add_up() {
        let both = parsed("every=1h, daily=7").and(parsed("every=6h, daily=2, weekly=4"));
        assert_eq!(both, Ok(parsed("every=1h, daily=7, weekly=4")));
        let real = parsed("every=1h, daily=7");
        assert_eq!(parsed("every=1m, last=1, dry-run=true").and(real.clone()), Ok(real));
    }

    #[test]
    fn slots_are_an_interval_apart_and_spread_by_name() {
        let (schedule, now) = (parsed("every=1h, last=1"), "2027-01-02T04:30:00Z".parse().unwrap());
        let slot = schedule.slot("shop/db", now);
        assert!(slot <= now && now < slot + schedule.every);
        assert_eq!(schedule.slot("shop/db", slot + schedule.every), slot + schedule.every);
        let minutes = (0..1000).map(|n| schedule.slot(&format!("shop/db-{n}"), now).as_second() / 60 % 60);
        assert_eq!(minutes.collect::<BTreeSet<_>>().len(), 60);
    }
}
