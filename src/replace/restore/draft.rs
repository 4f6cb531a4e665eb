//! Writes the record of a restore that has not begun, and checks all that can be checked. It changes nothing.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::timeout;

use super::{Action, Request, Restorer, Target, Task, volumes};
use crate::{
    model::{
        Error, Kind, MoveState, Result, SnapshotId, SnapshotState, Volume, VolumeId, Zone, listed,
        restore::{FORMAT, Place, Record, Replacement, Stage},
        sets::{Member, Set, inherited_by_volumes},
        tags::{self, Tagging},
    },
    orchestrator::catalog::{Held, Stored},
};

/// A restore does without what it could have read from an old volume that does not answer in this time.
pub(super) const TO_READ_OLD: Duration = Duration::from_secs(5);

/// The snapshots that some claims go back to.
pub(super) struct Source {
    id: String,
    taken: Timestamp,
    /// In the order of the claims.
    pub members: Vec<(SnapshotId, Member)>,
    pub notes: Vec<String>,
}

/// All that a new restore is made from.
pub(super) struct Draft<'a> {
    /// It has the names to restore under.
    pub target: Target,
    pub source: Source,
    /// The volume that each name stands for now.
    pub holders: Vec<Option<Held>>,
    pub zone: Zone,
    pub lost_zone: Option<Zone>,
    pub request: &'a Request,
    pub earlier: &'a [Stored],
}

impl Source {
    pub fn of(set: &Set, claims: &[String]) -> Result<Self> {
        let member = |claim: &String| {
            let (member, piece) = set.member(claim).and_then(|member| Some((member, set.piece(member)?)))?;
            let mut tags = inherited_by_volumes(&set.tags);
            tags.extend(member.tags.clone());
            let (gib, encrypted) = (member.gib.max(piece.gib), member.encrypted || set.copied_from.is_some());
            Some((piece.id.clone(), Member { tags, gib, encrypted, ..member.clone() }))
        };
        let members = claims.iter().map(member).collect::<Option<_>>();
        let members = members.ok_or_else(|| Error::not_found(format!("{} lacks a snapshot", set.id)))?;
        let others = listed(set.claims().filter(|other| claims.iter().all(|claim| claim != other)));
        let notes = (!others.is_empty())
            .then(|| format!("it was taken together with {others}, which is not restored"));
        Ok(Self { id: set.id.clone(), taken: set.taken, members, notes: Vec::from_iter(notes) })
    }
}

impl Restorer<'_> {
    /// Describes a snapshot that belongs to no set by the claim and the volume as they are now.
    pub(super) async fn lone_snapshot(&self, id: &SnapshotId, target: &Target) -> Result<Source> {
        let snapshot = self.ec2.snapshot(id).await?.value;
        let snapshot =
            snapshot.ok_or_else(|| Error::not_found(format!("there is no {id} in {}", self.ec2.region())))?;
        let [claim] = &target.claims[..] else {
            return Err(Error::invalid(format!(
                "{id} belongs to no set of these claims; name just one of them"
            )));
        };
        if snapshot.state != SnapshotState::Completed {
            return Err(Error::precondition(format!("{id} is in the state {}", snapshot.state)));
        }
        let lacking = || {
            Error::precondition(format!(
                "{id} does not describe the claim, so that and its volume must exist"
            ))
        };
        let held = self.names.holder(&target.namespace, claim).await?.ok_or_else(lacking)?;
        let volume = self.present(&held.volume).await?.ok_or_else(lacking)?;
        let mut member = Member::of(claim, &volume, held.description);
        member.gib = member.gib.max(snapshot.size_gib);
        let is_foreign = snapshot.volume.as_ref() != Some(&volume.id);
        let notes = is_foreign.then(|| format!("{id} was not taken of its present volume, {}", volume.id));
        let members = vec![(id.clone(), member)];
        Ok(Source { id: id.to_string(), taken: snapshot.started, members, notes: Vec::from_iter(notes) })
    }

    /// Returns `None` if the volume is gone. Fails as unavailable if EC2 does not say in time.
    pub(super) async fn present(&self, id: &VolumeId) -> Result<Option<Volume>> {
        let unanswered = |_| Error::unavailable(format!("EC2 does not answer about {id}"));
        let reading = timeout(TO_READ_OLD, self.ec2.volume(id)).await.map_err(unanswered)??;
        Ok(reading.value.filter(|volume| !volume.is_deleted()))
    }

    /// A volume's zone may be down, which must not keep its claim from being restored in another.
    async fn present_if_reachable(&self, id: &VolumeId, notes: &mut Vec<String>) -> Result<Option<Volume>> {
        match self.present(id).await {
            Err(error) if error.kind == Kind::Unavailable => {
                notes.push(format!(
                    "the volume that replaces {id} gets the type, performance and tags that the set has, because {error}"
                ));
                Ok(None)
            }
            outcome => outcome,
        }
    }

    pub(super) async fn holders(&self, target: &Target) -> Result<Vec<Option<Held>>> {
        let mut holders = Vec::new();
        for claim in &target.claims {
            holders.push(self.names.holder(&target.namespace, claim).await?);
        }
        Ok(holders)
    }

    pub(super) async fn task_of(&self, draft: Draft<'_>) -> Task {
        let (target, mut notes) = (draft.target.clone(), draft.source.notes.clone());
        match draft.done_already() {
            Some(record) => Task::new(target, Action::Nothing(record.clone())),
            None => {
                let action =
                    self.write_and_check(draft, &mut notes).await.map_or_else(Action::Refuse, Action::Begin);
                Task { notes, ..Task::new(target, action) }
            }
        }
    }

    async fn write_and_check(&self, draft: Draft<'_>, notes: &mut Vec<String>) -> Result<Record> {
        let (mut claims, mut presents) = (Vec::new(), Vec::new());
        for (index, name) in draft.target.claims.iter().enumerate() {
            let held = draft.holders.get(index).and_then(Option::as_ref);
            let present = match held.filter(|_| draft.lost_zone.is_none()) {
                Some(held) => self.present_if_reachable(&held.volume, notes).await?,
                None => None,
            };
            claims.push(draft.replacement(index, name, held, present.as_ref())?);
            presents.push(present);
            if let Some((held, (_, member))) = held.zip(draft.source.members.get(index)) {
                notes.extend(self.changes_since(member, name, held));
            }
        }
        let record = Record {
            format: FORMAT,
            id: format!("restore-{}{}", self.ec2.random_digits(), self.ec2.random_digits()),
            serial: draft.latest().map_or(1, |record| record.serial.saturating_add(1)),
            namespace: draft.target.namespace,
            workload: draft.target.workload,
            request: draft.request.text.clone(),
            set: draft.source.id,
            taken: draft.source.taken,
            began: self.ec2.now(),
            lost_zone: draft.lost_zone,
            initialization_rate: draft.request.initialization_rate,
            claims,
            supersedes: Vec::new(),
            stage: Stage::Proposed,
            is_undoing: false,
            is_set_aside: false,
            has_leftovers: false,
            failure: None,
            runner: None,
            writes: 0,
            unsettled_until: None,
        };
        for (claim, present) in record.claims.iter().zip(&presents) {
            self.names.check(&record, claim, present.is_some()).await?;
            // A real run finds this out by making the volumes, which comes before anything else.
            if draft.request.is_dry_run {
                notes.extend(self.ask_iam(&record, claim, present.as_ref()).await?);
            }
        }
        Ok(record)
    }

    /// Returns notes about how a claim differs from what its set has.
    fn changes_since(&self, then: &Member, name: &str, now: &Held) -> Vec<String> {
        let mut notes = Vec::from_iter((then.volume != now.volume).then(|| {
            format!(
                "the set is of {}, and {name} is now on {}, so it may lose more than the set's age says",
                then.volume, now.volume
            )
        }));
        // The claim of an interrupted move may be missing.
        if !now.description.is_null() {
            let lost = self.names.lost_settings(&then.description, &now.description);
            notes.extend(
                lost.iter()
                    .map(|setting| format!("{name} no longer has {setting}, and does not get it back")),
            );
        }
        notes
    }

    /// Returns a note about what is denied and can be done without.
    async fn ask_iam(
        &self,
        record: &Record,
        claim: &Replacement,
        old: Option<&Volume>,
    ) -> Result<Option<String>> {
        let new = volumes::new_volume(record, claim)?;
        let Ok(allowed) = timeout(TO_READ_OLD, self.ec2.check_restore(&claim.snapshot, &new)).await else {
            return Ok(Some("IAM is not checked, because EC2 did not answer a dry run".to_owned()));
        };
        allowed?;
        let Some(Volume { id, .. }) = old else { return Ok(None) };
        let keys = [tags::MOVED_TO, tags::REPLACED, tags::VOLUME_NAME];
        let denial = self.ec2.check_move_permissions(id, &keys, None).await.err();
        Ok(denial.map(|denial| format!("{id} would not get the tag that keeps workloads from it: {denial}")))
    }
}

impl Draft<'_> {
    fn latest(&self) -> Option<&Record> {
        let records = self.earlier.iter().map(|stored| &stored.record);
        records
            .filter(|it| it.has_any(&self.target.namespace, &self.target.claims))
            .max_by_key(|it| it.serial)
    }

    /// A command that is run again must not throw away what has been written since it first ran.
    fn done_already(&self) -> Option<&Record> {
        // What is in a lost zone has not been recovered, whichever set it came from.
        let is_wanted = self.request.is_repeat || self.lost_zone.is_some();
        let record = self.latest().filter(|it| !is_wanted && !it.goes_back() && it.set == self.source.id)?;
        let is_restored = |(name, held): (&String, &Option<Held>)| {
            let volume = held.as_ref().map(|held| &held.volume);
            let is_it = |it: &Replacement| it.name == *name && it.new.as_ref() == volume;
            let is_placed =
                |it: &Replacement| self.request.to.is_empty() || self.request.to.contains(&it.wanted.zone);
            record.claims.iter().any(|it| is_it(it) && is_placed(it))
        };
        self.target.claims.iter().zip(&self.holders).all(is_restored).then_some(record)
    }

    /// The new volume is like the present one if that could be read, and otherwise like the one in the set.
    fn replacement(
        &self,
        index: usize,
        name: &str,
        held: Option<&Held>,
        present: Option<&Volume>,
    ) -> Result<Replacement> {
        let (snapshot, member) =
            self.source.members.get(index).ok_or_else(|| Error::internal("a claim has no snapshot"))?;
        if let Some(held) = held.filter(|_| self.request.as_name.is_some()) {
            return Err(Error::already_exists(format!(
                "{name} exists already, on {}; give --as another name",
                held.volume
            )));
        }
        if let Some(volume) = present.filter(|volume| volume.location.outpost.is_some()) {
            return Err(Error::precondition(format!(
                "{} is on an Outpost, to which nothing is restored",
                volume.id
            )));
        }
        if let Some(volume) = present.filter(|volume| MoveState::of(volume).is_moving()) {
            return Err(Error::precondition(format!(
                "{} is being moved; finish or abort that first",
                volume.id
            )));
        }
        let mut wanted = match present {
            Some(volume) => Member {
                volume: member.volume.clone(),
                ..Member::of(name, volume, member.description.clone())
            },
            None => member.clone(),
        };
        let old = held.map(|held| Place {
            volume: held.volume.clone(),
            zone: present.map(|it| &it.location.zone).or(held.zones.first()).unwrap_or(&member.zone).clone(),
            gib: present.map_or(held.gib.max(member.gib), |volume| volume.shape.size_gib),
        });
        wanted.gib = wanted.gib.max(member.gib).max(held.map_or(0, |held| held.gib));
        (wanted.zone, wanted.encrypted) = (self.zone.clone(), wanted.encrypted || member.encrypted);
        if name != wanted.claim {
            wanted.tags.retain(|key, _| ![tags::VOLUME_NAME, tags::PV_NAME, "Name"].contains(&key.as_str()));
            wanted.tags.entry(tags::PVC_NAME.to_owned()).and_modify(|own| name.clone_into(own));
        }
        wanted.tags.insert(tags::MANAGED.to_owned(), "true".to_owned());
        Tagging { cluster_id: self.request.cluster_id.clone(), ..Tagging::default() }.adopt(&mut wanted.tags);
        let spec_of = |id| self.request.spec_file(&self.target.namespace, id);
        let spec = spec_of(name).or_else(|| spec_of(&member.claim)).cloned();
        Ok(Replacement { name: name.to_owned(), snapshot: snapshot.clone(), wanted, old, new: None, spec })
    }
}
