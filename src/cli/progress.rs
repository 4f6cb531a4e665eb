//! Shows how moves are going: a bar for each volume on a terminal, and otherwise a line for each new step.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    io::{self, Write},
    time::Duration,
};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use parking_lot::Mutex;

use crate::{
    model::VolumeId,
    orchestrator::workloads::Movable,
    replace::{Stage, Status},
};

/// Prints a line on standard error. A move must go on even if whatever reads that has gone.
pub(super) fn tell(line: impl Display) {
    drop(writeln!(io::stderr(), "{line}"));
}

/// Prints each new step of several pieces of work, once.
pub(super) struct Lines {
    pub print: fn(&str),
    shown: Mutex<BTreeSet<String>>,
}

impl Default for Lines {
    fn default() -> Self {
        Self::printing(|line| tell(line))
    }
}

impl Lines {
    pub fn printing(print: fn(&str)) -> Self {
        Self { print, shown: Mutex::default() }
    }

    pub fn show(&self, name: &str, doing: &str) {
        let line = format!("{name}: {doing}").replace(char::is_control, " ");
        if self.shown.lock().insert(line.clone()) {
            (self.print)(&line);
        }
    }
}

#[derive(Default)]
pub(super) struct Progress {
    bars: MultiProgress,
    volumes: Mutex<BTreeMap<VolumeId, Shown>>,
}

#[derive(Default)]
struct Shown {
    name: String,
    bar: Option<ProgressBar>,
    stage: Option<Stage>,
    /// The lines of this stage so far.
    printed: BTreeSet<String>,
}

impl Progress {
    /// From now on, these volumes are shown under the names of their claims.
    pub fn introduce(&self, volumes: &[Movable]) {
        for volume in volumes {
            let name = volume.claim().map_or_else(|| volume.to_string(), |claim| claim.to_string());
            self.volumes.lock().entry(volume.volume().clone()).or_default().name = name;
        }
    }

    pub fn show(&self, status: &Status) {
        let mut volumes = self.volumes.lock();
        let shown = volumes.entry(status.volume.clone()).or_default();
        if shown.stage.replace(status.stage) != Some(status.stage) {
            shown.printed.clear();
        }
        if self.bars.is_hidden() {
            if shown.printed.insert(status.doing.clone()) {
                tell(format_args!("{}: {}", shown.name, status.doing));
            }
            return;
        }
        let (start, length) = match status.stage {
            Stage::Start => (0, 0),
            Stage::FirstSnapshot => (5, 35),
            Stage::Detach => (40, 0),
            Stage::LastSnapshot => (45, 35),
            Stage::Copy => (80, 0),
            Stage::Swap => (90, 0),
            Stage::CleanUp => (95, 0),
        };
        let bar = shown.bar.get_or_insert_with(|| self.new_bar());
        bar.set_position(start + length * u64::from(status.percent.unwrap_or(0).min(100)) / 100);
        bar.set_message(format!("{}: {}", shown.name, status.doing));
    }

    fn new_bar(&self) -> ProgressBar {
        let style = ProgressStyle::with_template("{spinner} {elapsed:>3} {bar:20.cyan/blue} {msg}");
        let bar = self
            .bars
            .add(ProgressBar::new(100).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar())));
        bar.enable_steady_tick(Duration::from_millis(120));
        bar
    }

    /// Prints a line that stays, on standard error.
    pub fn say(&self, line: &str) {
        self.bars.suspend(|| tell(line));
    }

    pub fn remove(&self, volumes: &[Movable]) {
        let mut shown = self.volumes.lock();
        volumes.iter().filter_map(|it| shown.remove(it.volume())?.bar).for_each(|bar| bar.finish_and_clear());
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.volumes
            .get_mut()
            .values()
            .filter_map(|shown| shown.bar.as_ref())
            .for_each(ProgressBar::finish_and_clear);
    }
}
