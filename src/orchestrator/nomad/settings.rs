//! The variables that take the place of annotations, which a Nomad volume cannot have.
//!
//! `zonal-csi/volumes/NAMESPACE/ID` is for one volume, or for all that a `per_alloc` source names.
//! `zonal-csi/volumes/NAMESPACE` is for the rest of a namespace.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    model::{Error, Result, growth::Policy, quoted, sets::Schedule},
    orchestrator::{
        growth::Wish,
        nomad::{http::Nomad, lookup::Listed, variables::Variable},
    },
};

pub(super) const PREFIX: &str = "zonal-csi/volumes/";
const CEILING: &str = "grow_up_to";
const DRY_RUN: &str = "grow_dry_run";
const SCHEDULE: &str = "snapshots";
/// Gives an id that a path cannot hold.
const ID: &str = "id";

/// A namespace, and an id in it, or none for all.
type Target = (String, Option<String>);

#[derive(Default)]
pub(super) struct Settings {
    by_path: BTreeMap<String, Variable>,
    paths: BTreeMap<Target, String>,
    /// The variables that are known to apply to no volume.
    unused: BTreeSet<String>,
}

impl Settings {
    pub async fn refresh(&mut self, nomad: &Nomad) -> Result<()> {
        let listed: BTreeMap<_, _> =
            nomad.variables(PREFIX).await?.into_iter().map(|it| (it.path, it.modify_index)).collect();
        self.by_path.retain(|path, variable| listed.get(path) == Some(&variable.modify_index));
        for path in listed.into_keys() {
            if !self.by_path.contains_key(&path) {
                self.by_path.extend(nomad.variable(&path).await?.map(|variable| (path, variable)));
            }
        }
        self.paths = self.by_path.iter().map(|(path, variable)| (target(variable), path.clone())).collect();
        Ok(())
    }

    /// Logs once each variable that does nothing, which is probably a slip in its path.
    pub fn report_unused(&mut self, volumes: &[Listed]) {
        let used: BTreeSet<_> =
            volumes.iter().flat_map(|volume| self.of(volume)).map(|it| &it.path).collect();
        let unused: BTreeSet<_> = self.by_path.keys().filter(|path| !used.contains(path)).cloned().collect();
        for variable in unused.difference(&self.unused) {
            tracing::warn!(
                variable,
                "this applies to none of the driver's volumes, or another has the same id; its path should be {PREFIX}NAMESPACE/ID"
            );
        }
        self.unused = unused;
    }

    pub fn wish(&self, volume: &Listed) -> Wish {
        let variables = self.of(volume);
        for Variable { path, items, .. } in &variables {
            if let Some(key) = items
                .keys()
                .find(|key| ![CEILING, DRY_RUN, ID].contains(&key.as_str()) && !is_about_schedules(key))
            {
                let key = quoted(key);
                return Wish::Mistaken(format!(
                    "{path} has the unknown item {key}; use {CEILING}, {DRY_RUN}, {SCHEDULE} or {ID}"
                ));
            }
        }
        let setting = |key| (key, variables.iter().find_map(|it| it.items.get(key)).map(String::as_str));
        let wish = Wish::from(Policy::parse(setting(CEILING), setting(DRY_RUN)));
        if volume.attachment_mode != "block-device" || wish == Wish::None {
            return wish;
        }
        // A namespace's ceiling is meant for its filesystems.
        let own = variables.iter().find(|it| it.items.contains_key(CEILING) && target(it).1.is_some());
        own.map_or(Wish::None, |Variable { path, .. }| {
            Wish::Mistaken(format!(
                "a raw block volume has no usage to measure; remove {CEILING} from {path}"
            ))
        })
    }

    pub fn mention_schedules(&self) -> bool {
        self.by_path.values().any(|variable| variable.items.keys().any(|key| is_about_schedules(key)))
    }

    pub fn schedule(&self, volume: &Listed) -> Result<Option<Schedule>> {
        for Variable { path, items, .. } in self.of(volume) {
            if let Some(text) = items.get(SCHEDULE) {
                return Schedule::parse(text)
                    .map_err(|error| error.context(format!("correct {SCHEDULE} in {path}")));
            }
            if let Some(key) = items.keys().find(|key| is_about_schedules(key)) {
                return Err(Error::invalid(format!(
                    "{path} has the unknown item {}; write the whole schedule in one, as in {SCHEDULE}='every=1h, daily=7'",
                    quoted(key)
                )));
            }
        }
        Ok(None)
    }

    /// Returns the variables that apply to a volume, with the most specific first.
    fn of(&self, volume: &Listed) -> Vec<&Variable> {
        let source = volume.id.strip_suffix(']').and_then(|id| id.rsplit_once('[')).map(|(source, _)| source);
        let ids = [Some(volume.id.as_str()), source].into_iter().flatten().map(Some).chain([None]);
        let path = |id: Option<&str>| self.paths.get(&(volume.namespace.clone(), id.map(str::to_owned)));
        ids.filter_map(|id| self.by_path.get(path(id)?)).collect()
    }
}

/// This includes the slips that are likely, such as a schedule that the shell has split into items.
fn is_about_schedules(key: &str) -> bool {
    ["snap", "sched", "backup", "every"].iter().any(|start| key.to_ascii_lowercase().starts_with(start))
}

fn target(variable: &Variable) -> Target {
    let rest = variable.path.strip_prefix(PREFIX).unwrap_or_default();
    let (namespace, id) = rest.split_once('/').map_or((rest, None), |(namespace, id)| (namespace, Some(id)));
    (namespace.to_owned(), variable.items.get(ID).map(|id| id.trim()).or(id).map(str::to_owned))
}
