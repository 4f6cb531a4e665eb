//! What the Describe actions have in common: read lag, ids, filters and pagination.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{ApiError, Request};
use crate::sandbox::faults::Effect;
use crate::sandbox::history::Table;
use crate::sandbox::resources::{Millis, Tags};
use crate::sandbox::world::{World, millis};

const MOST_FILTERS: usize = 50;
const MOST_VALUES: usize = 200;
const LONGEST_VALUE: usize = 255;
const TOKEN_PREFIX: &str = "after:";

/// A filter's name, and a function that returns the values of a resource that the filter is compared with.
pub type Field<T> = (&'static str, fn(&T) -> Vec<&str>);

pub trait Described: Clone + 'static {
    const ID_PREFIX: &str;
    const ID_PARAMETER: &str;
    /// The filters that the action accepts. The first must be the filter by id.
    const FIELDS: &[Field<Self>];
    const LARGEST_PAGE: u32;
    fn id(&self) -> &str;
    fn tags(&self) -> &Tags;
    fn is_listed(&self, at: Millis) -> bool;

    /// The error for a call that asks by id for these resources, of which there is at least one.
    fn unknown(ids: &[&str]) -> ApiError {
        ApiError::not_found(Self::ID_PREFIX, ids.first().unwrap_or(&""))
    }
}

/// Whether `text` matches, where `*` and `?` are wildcards and a backslash escapes.
pub fn matches_pattern(pattern: &str, text: &str) -> bool {
    let (mut pattern, mut text) = (pattern.chars(), text.chars());
    let mut after_star = None;
    loop {
        let matched = match pattern.next() {
            Some('*') => {
                after_star = Some((pattern.clone(), text.clone()));
                continue;
            }
            Some('?') => text.next().is_some(),
            Some('\\') => text.next() == pattern.next().or(Some('\\')),
            Some(literal) => text.next() == Some(literal),
            None if text.next().is_none() => return true,
            None => false,
        };
        if !matched {
            // Backtrack, and let the last `*` match one more character.
            let Some((rest, swallowed)) = &mut after_star else { return false };
            if swallowed.next().is_none() {
                return false;
            }
            (pattern, text) = (rest.clone(), swallowed.clone());
        }
    }
}

pub struct Filter<'a> {
    pub name: &'a str,
    literals: BTreeSet<&'a str>,
    patterns: Vec<&'a str>,
}

impl<'a> Filter<'a> {
    pub fn parse_all(request: &'a Request, is_known: impl Fn(&str) -> bool) -> Result<Vec<Self>, ApiError> {
        let (mut filters, mut total) = (Vec::new(), 0);
        for (prefix, name) in request.structures("Filter", "Name") {
            let values = request.list(&format!("{prefix}.Value"));
            if !is_known(name) || values.is_empty() {
                return Err(ApiError::invalid(format!("The filter '{name}' is invalid")));
            }
            total += values.len();
            let too_long = values.iter().any(|value| value.chars().count() > LONGEST_VALUE);
            if too_long || total > MOST_VALUES || filters.len() == MOST_FILTERS {
                let message = format!(
                    "A call takes {MOST_FILTERS} filters with {MOST_VALUES} values of {LONGEST_VALUE} characters."
                );
                return Err(ApiError::new("FilterLimitExceeded", message));
            }
            let (patterns, literals): (Vec<_>, _) =
                values.into_iter().partition(|it| it.contains(['*', '?', '\\']));
            filters.push(Self { name, literals: literals.into_iter().collect(), patterns });
        }
        Ok(filters)
    }

    pub fn accepts(&self, value: &str) -> bool {
        self.literals.contains(value) || self.patterns.iter().any(|pattern| matches_pattern(pattern, value))
    }

    fn selects<T: Described>(&self, row: &T) -> bool {
        if let Some(key) = self.name.strip_prefix("tag:") {
            return row.tags().get(key).is_some_and(|value| self.accepts(value));
        }
        match T::FIELDS.iter().find(|(name, _)| *name == self.name) {
            Some((_, values)) => values(row).into_iter().any(|value| self.accepts(value)),
            None => row.tags().keys().any(|key| self.accepts(key)),
        }
    }
}

pub struct Page<'a, T> {
    pub rows: Vec<&'a T>,
    pub next_token: Option<String>,
}

/// How stale one read is, and whether its page is cut short. Both are chosen at random or by a fault.
pub struct View {
    now: Millis,
    age: Age,
    /// The rows whose age a fault has fixed.
    stale_rows: BTreeMap<String, Duration>,
    /// The page is cut short at this many rows.
    cut: Option<usize>,
}

enum Age {
    OfReply(Millis),
    /// Each row's age is drawn from the seed and the row's id.
    OfEachRow {
        bound: Millis,
        seed: u64,
    },
}

/// No lag and the maximum lag find the most bugs, so each gets a quarter of the draws.
fn draw_age(rng: &mut fastrand::Rng, bound: Millis) -> Millis {
    match rng.u8(..4) {
        0 => 0,
        1 => bound,
        _ => rng.u64(..=bound),
    }
}

impl View {
    pub fn draw(world: &mut World, request: &Request) -> Self {
        let (action, subjects) = (request.action(), request.values());
        let bound = millis(world.model.read_lag);
        let age = match world.faults.take(action, &subjects, |effect| matches!(effect, Effect::Stale(_))) {
            Some(Effect::Stale(age)) => Age::OfReply(millis(age)),
            _ if world.hazards.row_lag => Age::OfEachRow { bound, seed: world.rng.u64(..) },
            _ => Age::OfReply(draw_age(&mut world.rng, bound)),
        };
        let cut = if world.faults.triggers(&Effect::EmptyPage, action, &subjects) {
            Some(0)
        } else {
            world.chance(world.model.chaos.short_page).then(|| world.rng.usize(..3))
        };
        Self { now: world.now, age, stale_rows: world.lateness.rows.clone(), cut }
    }

    /// The read sees the row that has this id as it was at this time.
    pub fn time_of(&self, id: &str) -> Millis {
        let age = match (self.stale_rows.get(id), &self.age) {
            (Some(age), _) => millis(*age),
            (None, Age::OfReply(age)) => *age,
            (None, Age::OfEachRow { bound, seed }) => {
                let seed = id.bytes().fold(*seed, |seed, byte| seed.wrapping_mul(31) ^ u64::from(byte));
                draw_age(&mut fastrand::Rng::with_seed(seed), *bound)
            }
        };
        self.now.saturating_sub(age)
    }

    pub fn select<'a, T: Described>(
        &self,
        table: &'a Table<T>,
        request: &Request,
        wanted: impl Fn(&T) -> bool,
    ) -> Result<Page<'a, T>, ApiError> {
        let filters = Filter::parse_all(request, |name| {
            name.starts_with("tag:") || name == "tag-key" || T::FIELDS.iter().any(|(known, _)| *known == name)
        })?;
        self.select_by(table, request, &filters, wanted)
    }

    /// Like [`Self::select`], with these filters in place of the request's.
    pub fn select_by<'a, T: Described>(
        &self,
        table: &'a Table<T>,
        request: &Request,
        filters: &[Filter],
        wanted: impl Fn(&T) -> bool,
    ) -> Result<Page<'a, T>, ApiError> {
        let selected = |row: &&T| wanted(row) && filters.iter().all(|filter| filter.selects(*row));
        let is_listed = |row: &&T| row.is_listed(self.time_of(row.id()));
        let find = |id: &str| table.get_at(id, self.time_of(id)).filter(is_listed);
        let ids: BTreeSet<_> = request.list(T::ID_PARAMETER).into_iter().collect();
        if !ids.is_empty() {
            if request.get("MaxResults").is_some() {
                return Err(ApiError::combination(
                    "A list of ids cannot be used with the parameter maxResults",
                ));
            }
            let unknown: Vec<_> = ids.iter().copied().filter(|id| find(id).is_none()).collect();
            if !unknown.is_empty() {
                return Err(T::unknown(&unknown));
            }
            let rows = ids.into_iter().filter_map(find).filter(selected).collect();
            return Ok(Page { rows, next_token: None });
        }
        let size = match request.number("MaxResults")? {
            Some(0..5) => return Err(ApiError::invalid("The parameter maxResults must be at least 5.")),
            size => size.map_or(usize::MAX, |size| size.min(T::LARGEST_PAGE) as usize),
        };
        let after = request.get("NextToken").map(read_token).transpose()?.unwrap_or_default();
        let is_by_id = |filter: &&Filter| T::FIELDS.first().is_some_and(|(name, _)| *name == filter.name);
        let mut candidates: Box<dyn Iterator<Item = &T>> =
            match filters.iter().find(is_by_id).filter(|filter| filter.patterns.is_empty()) {
                Some(by_id) => {
                    Box::new(by_id.literals.iter().filter(|&&id| *id > *after).filter_map(|id| find(id)))
                }
                None => Box::new(table.after_at(&after, |id| self.time_of(id)).filter(is_listed)),
            };
        let rows: Vec<_> =
            candidates.by_ref().filter(selected).take(size.min(self.cut.unwrap_or(size))).collect();
        let more = self.cut.is_some() || candidates.any(|row| selected(&row));
        let last = rows.last().map_or(after.as_str(), |row| row.id());
        Ok(Page { next_token: more.then(|| hex::encode(format!("{TOKEN_PREFIX}{last}"))), rows })
    }
}

/// Returns the id after which the page begins.
fn read_token(token: &str) -> Result<String, ApiError> {
    let text = hex::decode(token).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    text.and_then(|text| text.strip_prefix(TOKEN_PREFIX).map(Into::into))
        .ok_or_else(|| ApiError::new("InvalidPaginationToken", format!("The token '{token}' is invalid.")))
}
