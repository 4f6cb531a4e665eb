//! When a volume should grow, and to what size. `docs/growth.md` explains the rule.
//!
//! Times are Unix seconds, and spans of time are seconds.

mod forecast;
mod history;
mod pace;
mod policy;
mod record;
pub(crate) mod replay;
mod report;
mod rule;
mod sample;
mod warning;

pub(crate) use forecast::Outlook;
pub(crate) use history::History;
pub(crate) use pace::Modifications;
pub(crate) use policy::Policy;
pub(crate) use record::{Record, Records, read_pages, write_page};
pub(crate) use report::{Measurement, Report, USAGE_PATH};
pub(crate) use rule::{Step, next_step};
pub(crate) use sample::{Resource, Sample};
pub(crate) use warning::{Cause, Warning};

pub(crate) const MINUTE: f64 = 60.0;
pub(crate) const HOUR: f64 = 60.0 * MINUTE;
pub(crate) const DAY: f64 = 24.0 * HOUR;
