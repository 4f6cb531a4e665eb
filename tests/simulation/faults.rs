//! The faults that can be selected by name. `docs/testing.md` describes each.

use std::{collections::BTreeSet, env};

use clap::ValueEnum;
use fastrand::Rng;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Named {
    RowLag,
    NewIds,
    LateWrites,
    LateHandover,
    ZoneOutage,
    SlowSearches,
    WrongClock,
    Spot,
    HolderRestarts,
    ReEncrypt,
    PendingLock,
    ByHand,
    ShortDeadlines,
    QuickReuse,
}

/// `docs/promises.md` lists this among the limits of the promises, so it is selected only on request.
const OUTSIDE_THE_PROMISES: Named = Named::LateHandover;

/// The named faults of one run.
#[derive(Clone, Debug, Default)]
pub struct Faults(BTreeSet<Named>);

impl Faults {
    /// A seed has about a third of the selected faults, so that they meet in every combination. If `FAULTS`
    /// names only one or two, every seed has them.
    pub fn of(seed: u64) -> Self {
        let asked = env::var("FAULTS").unwrap_or_default();
        let selected = select(&asked);
        let is_certain = !asked.is_empty() && selected.len() <= 2;
        let mut rng = Rng::with_seed(!seed);
        let is_drawn = |fault: &Named| (rng.u8(..3) == 0 || is_certain) && selected.contains(fault);
        Self(Named::value_variants().iter().copied().filter(is_drawn).collect())
    }

    pub fn only(mut self, kept: Named) -> Self {
        self.0.retain(|fault| *fault == kept);
        self
    }

    pub fn among(mut self, kept: &[Named]) -> Self {
        self.0.retain(|fault| kept.contains(fault));
        self
    }

    pub fn has(&self, fault: Named) -> bool {
        self.0.contains(&fault)
    }

    pub fn has_late_writes(&self) -> bool {
        self.has(Named::LateWrites) || self.has(Named::LateHandover)
    }

    /// Whether one of them goes on after the storm, so that any request may need several attempts.
    pub fn outlast_the_storm(&self) -> bool {
        let lasting = [Named::NewIds, Named::SlowSearches, Named::PendingLock, Named::ShortDeadlines];
        lasting.into_iter().any(|fault| self.has(fault))
    }

    pub fn names(&self) -> String {
        names(&self.0)
    }
}

fn names<'a>(faults: impl IntoIterator<Item = &'a Named>) -> String {
    let name = |fault: &Named| fault.to_possible_value().unwrap().get_name().to_owned();
    faults.into_iter().map(name).collect::<Vec<_>>().join(",")
}

fn select(asked: &str) -> BTreeSet<Named> {
    let parse = |name| {
        Named::from_str(name, false).unwrap_or_else(|_| {
            panic!("FAULTS has '{name}'; use all, none, or some of {}", names(Named::value_variants()))
        })
    };
    match asked {
        "" => Named::value_variants().iter().copied().filter(|it| *it != OUTSIDE_THE_PROMISES).collect(),
        "all" => Named::value_variants().iter().copied().collect(),
        "none" => BTreeSet::new(),
        list => list.split(',').map(parse).collect(),
    }
}
