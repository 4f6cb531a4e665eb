//! Decides which of a job's missing volumes may be created, and creates them.

use std::collections::{BTreeMap, BTreeSet};

use super::{OnDemand, zone::Choice};
use crate::{
    model::{Error, Result, Zone, listed, quoted},
    orchestrator::{
        kubernetes::events::Notice,
        nomad::{
            Listed, STEWARD_NAMESPACE,
            jobs::{Group, Job},
            provisioning::{Clients, Wanted},
            seen::{self, Record, Records},
            template::Template,
        },
    },
    telemetry::{LoopHealth, steward_metrics},
};

/// One scan's work on all the jobs.
pub(super) struct Pass<'a> {
    steward: &'a OnDemand,
    records: &'a mut Records,
    health: &'a LoopHealth,
    /// By namespace and id. It includes what this pass has created, or in a dry run would have.
    volumes: BTreeMap<(String, String), Place>,
    templates: BTreeMap<String, Result<Template>>,
    clients: Option<Clients>,
    /// How many volumes each template's dry run would have created.
    rehearsed: BTreeMap<String, usize>,
    pub has_created: bool,
}

struct Place {
    zone: Option<Zone>,
    external_id: Option<String>,
}

#[derive(Default)]
pub(super) struct Outcome {
    pub notices: Vec<Notice>,
    /// How many of the job's allocations still lack a volume.
    pub refused: i64,
}

impl<'a> Pass<'a> {
    pub fn new(
        steward: &'a OnDemand,
        volumes: &[Listed],
        records: &'a mut Records,
        health: &'a LoopHealth,
    ) -> Self {
        let entry = |volume: &Listed| {
            let place = Place { zone: volume.zones().next(), external_id: Some(volume.external_id.clone()) };
            ((volume.namespace.clone(), volume.id.clone()), place)
        };
        Self {
            steward,
            records,
            health,
            volumes: volumes.iter().map(entry).collect(),
            templates: BTreeMap::new(),
            clients: None,
            rehearsed: BTreeMap::new(),
            has_created: false,
        }
    }

    pub async fn provide_for(&mut self, job: &Job) -> Outcome {
        let mut outcome = Outcome::default();
        for group in &job.groups {
            // What fails for one allocation would fail for the rest, so it is tried once in a scan.
            let mut has_failed = false;
            for index in 0..group.count {
                let error = match self.wanted(job, group, index).await {
                    Ok(wanted) if wanted.is_empty() => continue,
                    Ok(_) if has_failed => None,
                    Ok(wanted) => {
                        match self.provide(job, group, index, &wanted, &mut outcome.notices).await {
                            Ok(()) => continue,
                            Err(error) => {
                                has_failed = true;
                                Some(error)
                            }
                        }
                    }
                    Err(error) => Some(error),
                };
                outcome.refused += 1;
                let message = error
                    .map(|error| format!("A volume of group {} is missing: {error}", quoted(&group.name)));
                outcome.notices.extend(message.map(|message| Notice::warning("VolumeNotCreated", message)));
            }
        }
        outcome
    }

    /// Returns the volumes that one allocation lacks. They must share a zone, so it fails unless all may be created.
    async fn wanted<'j>(&mut self, job: &'j Job, group: &'j Group, index: u32) -> Result<Vec<Wanted<'j>>> {
        let namespace = job.namespace.as_str();
        let missing: Vec<_> =
            group.csi_volumes().filter(|block| self.place(job, block.id(index)).is_none()).collect();
        let mut wanted = Vec::new();
        if missing.iter().all(|block| job.template_of(block).is_none()) {
            return Ok(wanted);
        }
        for block in missing {
            let id = block.id(index);
            let name = job.template_of(block).ok_or_else(|| {
                Error::precondition(format!(
                    "{} has no template, and decides the zone of the others; create it",
                    quoted(&id)
                ))
            })?;
            refuse_if_seen(self.records.get(&seen::path(namespace, &id)), namespace, &id)?;
            if !self.templates.contains_key(name) {
                self.templates.insert(name.to_owned(), self.steward.nomad.template(name).await);
            }
            if let Some(template) = self.templates.get(name).cloned().transpose()? {
                wanted.push(Wanted { namespace, id, block, template });
            }
        }
        Ok(wanted)
    }

    async fn provide(
        &mut self,
        job: &Job,
        group: &Group,
        index: u32,
        wanted: &[Wanted<'_>],
        notices: &mut Vec<Notice>,
    ) -> Result<()> {
        for volume in wanted {
            self.check_cap(volume, wanted)?;
        }
        let zone = self.choose_zone(job, group, index, wanted).await?;
        let is_dry_run = wanted.iter().any(|volume| volume.template.is_dry_run);
        for volume in wanted {
            let (id, template) = (quoted(&volume.id), &volume.template.name);
            if is_dry_run {
                self.check_still_missing(volume).await?;
                self.steward.nomad.rehearse_creation(volume).await?;
                *self.rehearsed.entry(template.clone()).or_default() += 1;
                notices.push(Notice::normal(
                    "VolumeWouldBeCreated",
                    format!("{id} would be created in {zone}, from template {template}"),
                ));
            } else {
                self.reserve(job, volume).await?;
                self.check_still_missing(volume).await?;
                self.steward.nomad.create_volume(volume, &zone).await?;
                self.has_created = true;
                steward_metrics().created_volumes().inc();
                notices.push(Notice::normal(
                    "VolumeCreated",
                    format!("{id} was created in {zone}, from template {template}"),
                ));
            }
            let place = Place { zone: Some(zone.clone()), external_id: None };
            self.volumes.insert((job.namespace.clone(), volume.id.clone()), place);
            self.health.advance();
        }
        Ok(())
    }

    async fn choose_zone(
        &mut self,
        job: &Job,
        group: &Group,
        index: u32,
        wanted: &[Wanted<'_>],
    ) -> Result<Zone> {
        let OnDemand { nomad, ec2, driver, .. } = self.steward;
        if self.clients.is_none() {
            self.clients = Some(nomad.all_clients().await?);
        }
        let (mut pinned, mut earlier) = (Vec::new(), None);
        for place in group.csi_volumes().filter_map(|block| self.place(job, block.id(index))) {
            match (&place.zone, place.external_id.as_ref().and_then(|id| id.parse().ok())) {
                (Some(zone), _) => pinned.push(zone.clone()),
                (None, Some(id)) => pinned.extend(ec2.volume(&id).await?.value.map(|it| it.location.zone)),
                (None, None) => {}
            }
        }
        // Another cluster may have a volume of the same name, so this is asked only after a first attempt.
        for volume in wanted.iter().filter(|it| self.records.contains_key(&seen::path(it.namespace, &it.id)))
        {
            let named = ec2.volumes_named(&volume.name()).await?.value;
            earlier = earlier.or(named.into_iter().find(|it| !it.is_deleted()).map(|it| it.location.zone));
        }
        let zone_of = |index| {
            let own = group.csi_volumes().filter(|block| block.per_alloc);
            own.filter_map(|block| self.place(job, block.id(index))).find_map(|place| place.zone.clone())
        };
        let choice = Choice {
            clients: self
                .clients
                .as_ref()
                .map(|all| all.by_zone(job, group, wanted, driver))
                .unwrap_or_default(),
            taken: (0..group.count).filter(|other| *other != index).filter_map(zone_of).collect(),
            pinned,
            earlier,
            needs_distinct_hosts: job.needs_distinct_hosts(group),
            plugins: listed(BTreeSet::from_iter(wanted.iter().map(|it| quoted(&it.template.plugin_id)))),
        };
        choice.make()
    }

    /// Fails unless the cap has room for all of an allocation's volumes that share this one's template.
    fn check_cap(&self, volume: &Wanted, all: &[Wanted]) -> Result<()> {
        let name = &volume.template.name;
        let is_new = |it: &&Wanted| {
            it.template.name == *name
                && self
                    .records
                    .get(&seen::path(it.namespace, &it.id))
                    .is_none_or(|own| own.template.as_ref() != Some(name))
        };
        let new = all.iter().filter(is_new).count();
        let used = self.records_of(name).count() + self.rehearsed.get(name).copied().unwrap_or_default();
        if new > 0 && used + new > volume.template.max_volumes {
            Err(at_cap(&volume.template))
        } else {
            Ok(())
        }
    }

    /// Two stewards may reserve the last place at once, so a reservation counts only by its order in Nomad.
    async fn reserve(&mut self, job: &Job, volume: &Wanted<'_>) -> Result<()> {
        let (nomad, template) = (&self.steward.nomad, &volume.template);
        let path = seen::path(volume.namespace, &volume.id);
        refuse_if_seen(self.records.get(&path), volume.namespace, &volume.id)?;
        let known = self.records.get(&path).cloned().unwrap_or_default();
        let reservation = Record {
            namespace: volume.namespace.to_owned(),
            id: volume.id.clone(),
            template: Some(template.name.clone()),
            waiting_job: Some(job.id.clone()),
            ..known.clone()
        };
        if reservation != known {
            nomad.store_record(&reservation).await?;
        }
        nomad.refresh_records(self.records).await?;
        refuse_if_seen(self.records.get(&path), volume.namespace, &volume.id)?;
        let own = self.records.get(&path).filter(|record| record.template.as_ref() == Some(&template.name));
        let own = own.ok_or_else(|| {
            Error::unavailable(format!("the variable {path} has changed, or cannot be listed"))
        })?;
        let ahead = self.records_of(&template.name).filter(|other| other.create_index < own.create_index);
        if ahead.count() < template.max_volumes { Ok(()) } else { Err(at_cap(template)) }
    }

    /// A move saves its variable before it deregisters a volume, and removes it after it has registered the copy. So
    /// these reads, in this order, cannot both miss a move that was under way when the scan began.
    async fn check_still_missing(&self, volume: &Wanted<'_>) -> Result<()> {
        let (OnDemand { nomad, cluster, .. }, id) = (self.steward, quoted(&volume.id));
        let lost = cluster.lost_clients().await?;
        let exposed = listed(lost.iter().filter(|client| client.is_exposed).map(|client| &client.name));
        if !exposed.is_empty() {
            return Err(Error::precondition(format!(
                "a new volume would make Nomad take the volumes of these silent clients, which may still be writing: {exposed}"
            )));
        }
        if nomad.is_being_moved(volume.namespace, &volume.id).await? {
            return Err(Error::precondition(format!("a move has deregistered {id}; finish or abort it")));
        }
        if nomad.is_registered(volume.namespace, &volume.id).await? {
            return Err(Error::unavailable(format!(
                "{id} was registered meanwhile, so the next scan goes on from there"
            )));
        }
        refuse_if_seen(
            nomad.record(volume.namespace, &volume.id).await?.as_ref(),
            volume.namespace,
            &volume.id,
        )
    }

    fn place(&self, job: &Job, id: String) -> Option<&Place> {
        self.volumes.get(&(job.namespace.clone(), id))
    }

    fn records_of<'r>(&'r self, template: &'r str) -> impl Iterator<Item = &'r Record> {
        self.records.values().filter(move |record| record.template.as_deref() == Some(template))
    }
}

fn refuse_if_seen(record: Option<&Record>, namespace: &str, id: &str) -> Result<()> {
    let Some(volume) = record.and_then(|record| record.volume.as_ref()) else { return Ok(()) };
    Err(Error::precondition(format!(
        "{} was registered before, as {}. Register it again and run nomad job eval, or to allow an empty volume in its place, run: \
         nomad var purge -namespace {STEWARD_NAMESPACE} {}",
        quoted(id),
        quoted(volume),
        seen::path(namespace, id)
    )))
}

fn at_cap(template: &Template) -> Error {
    let Template { name, max_volumes, .. } = template;
    Error::exhausted(format!("template {name} has reached its max_volumes, {max_volumes}; raise that"))
}
