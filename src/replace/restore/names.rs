//! Gives the names of a restore's claims to other volumes. Every name is held before any changes hands, so a workload
//! never finds volumes of two moments.

use futures::future::join_all;

use super::stages::Run;
use crate::{
    model::{
        Error, Kind, Result, Shape, Volume, VolumeState, Zone,
        restore::{Place, Record, Replacement, Stage},
    },
    orchestrator::{Step, catalog::Purpose, workloads::Movable},
};

impl Run<'_> {
    /// Fails unless every name stands for the volume that the record expects.
    pub async fn bind(&mut self, record: &Record) -> Result<()> {
        let mut bindings = Vec::new();
        for claim in record.claims.iter().filter(|claim| !record.is_undoing || claim.old.is_some()) {
            let expected = if record.is_undoing {
                claim.new.as_ref()
            } else {
                claim.old.as_ref().map(|old| &old.volume)
            };
            let found = self.binding(record, claim).await?;
            if found.as_ref().map(Movable::volume) != expected {
                return Err(Error::precondition(format!(
                    "{} has been deleted, or given another volume, meanwhile",
                    claim.name
                )));
            }
            bindings.extend(found);
        }
        self.bindings = bindings;
        Ok(())
    }

    /// An interrupted move or restore may have given a name to the volume that is now lost, and left its record.
    pub async fn forget_earlier_swaps(&self, record: &Record) -> Result<()> {
        for (claim, old) in record.replaced() {
            let found = self.binding(record, claim).await?;
            let Some(earlier) = found.filter(|it| *it.volume() != old.volume) else { continue };
            let held = self.retrying(|| self.restorer.names.holder(&record.namespace, &claim.name)).await?;
            if held.is_some_and(|held| held.volume == old.volume) {
                let volume = self.stand_in(claim, old)?;
                self.retrying(|| earlier.binding().forget(&volume)).await?;
            }
        }
        Ok(())
    }

    /// Keeps moves and growth away from the claims, but not workloads.
    pub async fn announce(&self, record: &Record) -> Result<()> {
        for (binding, to) in self.bindings.iter().zip(zones(record)) {
            self.retrying(|| binding.binding().announce(to)).await?;
        }
        Ok(())
    }

    pub async fn stop_and_swap(&mut self, record: &Record, stops: bool) -> Result<()> {
        let _turn = self.restorer.swaps.acquire().await;
        if stops {
            self.bind(record).await?;
            self.until(|| self.hold_all(record)).await?;
            self.journal.write(|record| record.stage = Stage::Swapping).await?;
        }
        let swaps = Vec::from_iter(record.claims.iter().map(|claim| self.swap(record, claim)));
        let (mut notes, mut strays) = (Vec::new(), Vec::new());
        for swapped in join_all(swaps).await {
            match swapped? {
                Ok(note) => notes.extend(note),
                Err(stray) => strays.push(stray),
            }
        }
        self.notes.extend(notes);
        self.failure = (!strays.is_empty()).then(|| Error::precondition(strays.join("; ")));
        Ok(())
    }

    async fn hold_all(&self, record: &Record) -> Result<Step> {
        let mut step = Step::Done;
        for (binding, to) in self.bindings.iter().zip(zones(record)) {
            if let waiting @ Step::Waiting(_) = binding.binding().hold(to).await? {
                step = waiting;
            }
        }
        for binding in &self.bindings {
            if let waiting @ Step::Waiting(_) = binding.binding().stop_users().await? {
                step = waiting;
            }
        }
        Ok(step)
    }

    /// Returns what the operator has to change in files of their own, or else what became of the name.
    async fn swap(&self, record: &Record, claim: &Replacement) -> Result<Result<Option<String>, String>> {
        let (names, namespace) = (self.restorer.names, &record.namespace);
        let Some((from, to)) = claim.exchange(record.is_undoing) else { return Ok(Ok(None)) };
        let mut note = None;
        if let Some(from) = from {
            let is_on_it = |binding: &&Movable| *binding.volume() == from.volume;
            let found = if self.bindings.is_empty() { self.binding(record, claim).await? } else { None };
            if let Some(bound) = self.bindings.iter().chain(&found).find(is_on_it) {
                let (binding, volume) = (bound.binding(), self.stand_in(claim, &to)?);
                let repoint = || async {
                    binding.stop_users().await?;
                    binding.repoint(&volume).await
                };
                self.until(repoint).await?;
                self.retrying(|| binding.forget(&volume)).await?;
                note = bound.afterwards(&volume);
            }
        } else {
            self.until(|| names.create(namespace, claim, &to)).await?;
        }
        // A binding may need a specification, which a name that is new does not have.
        let now = match claim.old {
            Some(_) => self.binding(record, claim).await?.map(|now| now.volume().clone()),
            None => self.retrying(|| names.holder(namespace, &claim.name)).await?.map(|held| held.volume),
        };
        Ok(match now.filter(|now| *now == to.volume) {
            Some(_) => Ok(note),
            None => Err(format!(
                "somebody has deleted {} or given it another volume, so it is left alone; {} is kept",
                claim.name, to.volume
            )),
        })
    }

    /// Lets workloads use the volumes that still have the names.
    pub async fn release(&mut self, record: &Record) -> Result<()> {
        for claim in record.claims.iter().filter(|claim| claim.old.is_some()) {
            let found = match self.binding(record, claim).await {
                // A move has the claim.
                Err(error) if error.kind == Kind::FailedPrecondition && claim.new.is_none() => None,
                found => found?,
            };
            if let Some(bound) = found {
                let note = self.retrying(|| bound.binding().restore()).await?;
                self.notes.extend(note);
            }
        }
        Ok(())
    }

    pub async fn binding(&self, record: &Record, claim: &Replacement) -> Result<Option<Movable>> {
        let is_recovery = record.lost_zone.is_some() && !record.is_undoing;
        let purpose = if is_recovery { Purpose::Recovery } else { Purpose::Restore };
        self.retrying(|| self.restorer.names.binding(&record.namespace, &claim.name, purpose)).await
    }

    /// A swap needs no answer from EC2, so this has what a binding reads of a volume, from the record.
    fn stand_in(&self, claim: &Replacement, place: &Place) -> Result<Volume> {
        Ok(Volume {
            id: place.volume.clone(),
            state: VolumeState::Available,
            location: place.zone.clone().into(),
            standby_zone: None,
            shape: Shape { size_gib: place.gib, ..claim.wanted.shape()? },
            encrypted: claim.wanted.encrypted,
            kms_key_id: None,
            multi_attach: claim.wanted.multi_attach,
            source: None,
            created: self.restorer.ec2.now(),
            attachments: Vec::new(),
            tags: claim.wanted.tags.clone(),
        })
    }
}

/// The zone that each claim which has an old volume is going to.
fn zones(record: &Record) -> impl Iterator<Item = &Zone> {
    record.replaced().map(|(claim, old)| if record.is_undoing { &old.zone } else { &claim.wanted.zone })
}
