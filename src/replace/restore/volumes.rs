//! What a restore does in EC2: it makes the new volumes, and tags those that lose their names.

use std::time::Duration;

use futures::future::{join_all, try_join_all};
use sha2::{Digest, Sha256};
use tokio::time::{Instant, timeout};

use super::{draft::TO_READ_OLD, journal::Journal};
use crate::{
    ec2::{Ec2, Evidence, Failure, KEY_PERMISSIONS, NewVolume, Reading, Refusal, Resource},
    model::{
        Error, Map, MoveState, Result, Source, Volume, VolumeId, VolumeState,
        restore::{Record, Replacement, Stage},
        tags,
    },
    orchestrator::catalog::Catalog,
    replace::lock::{RETRY_PAUSE, WriteError, retry_while_unavailable},
};

const LONGEST_CREATION: Duration = Duration::from_mins(10);
/// The zone of the new volumes may have been lost meanwhile, which must not keep the claims from another restore.
const TO_DISCARD: Duration = Duration::from_mins(2);

pub(super) struct Volumes<'a> {
    pub ec2: &'a Ec2,
    pub journal: &'a Journal<'a>,
}

/// It names the old volume too, so that the steward need not take a record's word for which one to tag.
fn mark(record: &Record, claim: &Replacement) -> String {
    claim.old.as_ref().map_or_else(|| record.id.clone(), |old| format!("{}/{}", record.id, old.volume))
}

pub(super) fn new_volume(record: &Record, claim: &Replacement) -> Result<NewVolume> {
    let mut tags = claim.wanted.tags.clone();
    tags.insert(tags::RESTORE.to_owned(), mark(record, claim));
    Ok(NewVolume {
        token: hex::encode(Sha256::digest(format!("{} of {}", record.id, claim.name))),
        location: claim.wanted.zone.clone().into(),
        standby_zone: None,
        shape: claim.wanted.shape()?,
        encrypted: claim.wanted.encrypted,
        // A volume gets its snapshot's key.
        kms_key_id: None,
        multi_attach: claim.wanted.multi_attach,
        source: Some(Source::Snapshot(claim.snapshot.clone())),
        initialization_rate: record.initialization_rate,
        tags,
    })
}

impl Volumes<'_> {
    /// Makes every new volume, and waits until all are available.
    pub async fn make(&self, record: &Record) -> Result<Vec<VolumeId>> {
        let made =
            join_all(Vec::from_iter(record.claims.iter().map(|claim| self.make_one(record, claim)))).await;
        made.into_iter().collect()
    }

    async fn make_one(&self, record: &Record, claim: &Replacement) -> Result<VolumeId> {
        let (ec2, mut new) = (self.ec2, new_volume(record, claim)?);
        let what = format!("the volume from {} in {}", claim.snapshot, claim.wanted.zone);
        let vanished = || {
            Error::precondition(format!(
                "{what} has failed or vanished; if it is encrypted, check that its key is enabled and that you may use it \
                 ({KEY_PERMISSIONS})"
            ))
        };
        let mut reply = self.write(|| ec2.create_volume(&new)).await?;
        // The rates of a region have a quota, and a volume that is slow at first is better than none.
        if reply.is_err() && new.initialization_rate.take().is_some() {
            reply = self.write(|| ec2.create_volume(&new)).await?;
        }
        let id = match reply {
            Ok(volume) => volume.id,
            Err(failure)
                if matches!(failure.refusal(), Some(Refusal::TokenSpent | Refusal::TokenMismatch)) =>
            {
                return Err(vanished());
            }
            Err(failure) => return Err(Error::from(failure).context(format!("cannot make {what}"))),
        };
        let made = Instant::now();
        let judge = |reading: Reading<Option<Volume>>| match &reading.value {
            Some(volume) if volume.is_ready() => Ok(Evidence::Enough(id.clone())),
            Some(volume) if volume.is_deleted() || volume.state == VolumeState::Error => Err(vanished()),
            None if reading.is_newer_than(made) => Err(vanished()),
            _ if made.elapsed() > LONGEST_CREATION => {
                Err(Error::precondition(format!("{what} is not available after 10m")))
            }
            _ => Ok(Evidence::NotYet(None)),
        };
        ec2.wait_for(|| retry_while_unavailable(ec2, || ec2.volume(&id)), judge).await
    }

    /// Deletes the new volumes of a restore that never gave them a name.
    pub async fn discard(&self, record: &Record) -> Result<()> {
        self.journal.settle().await;
        let all = try_join_all(Vec::from_iter(
            record.claims.iter().map(|claim| self.discard_one(mark(record, claim))),
        ));
        timeout(TO_DISCARD, all)
            .await
            .map_err(|_| Error::unavailable("EC2 does not allow it in time"))?
            .map(drop)
    }

    async fn discard_one(&self, mark: String) -> Result<()> {
        let (ec2, filter) = (self.ec2, format!("tag:{}", tags::RESTORE));
        let found = retry_while_unavailable(ec2, || ec2.list_volumes(Some((&filter, &mark)))).await?.value;
        for volume in found.iter().filter(|it| !it.is_deleted() && it.tags.get(tags::RESTORE) == Some(&mark))
        {
            while let Err(failure) = self.write(|| ec2.delete_volume(&volume.id)).await? {
                match failure.refusal() {
                    Some(Refusal::NotFound(Resource::Volume)) => break,
                    Some(Refusal::IncorrectState { .. }) => ec2.sleep(RETRY_PAUSE).await?,
                    _ => return Err(failure.into()),
                }
            }
        }
        Ok(())
    }

    /// Tags the volumes that have lost their names as a move tags its source, so that the driver refuses to attach
    /// them. It tries once and briefly, because their zone may be down.
    pub async fn set_aside(&self, catalog: &dyn Catalog) -> Result<()> {
        let record = self.journal.record();
        let all = try_join_all(Vec::from_iter(
            record.claims.iter().map(|it| self.set_one_aside(catalog, &record, it)),
        ));
        timeout(TO_READ_OLD, all)
            .await
            .map_err(|_| Error::unavailable("EC2 does not answer about them"))??;
        self.journal.write(|record| record.is_set_aside = true).await
    }

    async fn set_one_aside(&self, catalog: &dyn Catalog, record: &Record, claim: &Replacement) -> Result<()> {
        let Some((Some(from), to)) = claim.exchange(record.is_undoing) else { return Ok(()) };
        // Somebody may have given it the name again by hand.
        if catalog
            .holder(&record.namespace, &claim.name)
            .await?
            .is_some_and(|held| held.volume == from.volume)
        {
            return Ok(());
        }
        let (ec2, id) = (self.ec2, from.volume.as_str());
        let marks = Map::from([
            (tags::MOVED_TO.to_owned(), to.volume.to_string()),
            (tags::REPLACED.to_owned(), record.id.clone()),
        ]);
        let unmarked = [tags::VOLUME_NAME, tags::MOVING].map(str::to_owned);
        let tag = async {
            self.journal.send(ec2.create_tags(id, &marks)).await?;
            self.journal.send(ec2.delete_tags(id, &unmarked)).await
        };
        match tag.await {
            Err(failure) if !failure.says_missing(Resource::Volume) => Err(failure.into()),
            _ => Ok(()),
        }
    }

    /// Takes those tags off the old volumes again, and waits until the driver's reads show that.
    pub async fn reinstate(&self, record: &Record) -> Result<()> {
        self.journal.settle().await;
        for (claim, old) in record.replaced() {
            let (ec2, id) = (self.ec2, old.volume.as_str());
            let volume = retry_while_unavailable(ec2, || ec2.volume(&old.volume))
                .await?
                .value
                .filter(|it| !it.is_deleted());
            let volume =
                volume.ok_or_else(|| Error::precondition(format!("the old volume {id} has been deleted")))?;
            if let Some(name) = claim
                .wanted
                .tags
                .get(tags::VOLUME_NAME)
                .filter(|_| !volume.tags.contains_key(tags::VOLUME_NAME))
            {
                let name = Map::from([(tags::VOLUME_NAME.to_owned(), name.clone())]);
                self.write(|| ec2.create_tags(id, &name)).await??;
            }
            if MoveState::of(&volume).is_blocked() {
                let marks = [tags::MOVED_TO, tags::REPLACED, tags::MOVING].map(str::to_owned);
                self.write(|| ec2.delete_tags(id, &marks)).await??;
            }
        }
        self.journal.settle().await;
        Ok(())
    }

    /// Repeats a write through an outage, and returns EC2's answer.
    async fn write<T, F>(&self, call: impl Fn() -> F) -> Result<Result<T, Failure>>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let attempt = || async {
            match self.journal.send(call()).await {
                Err(failure) if failure.is_transient() => Err(Error::unavailable(failure.to_string())),
                answer => Ok(answer),
            }
        };
        retry_while_unavailable(self.ec2, attempt).await
    }
}

/// Tags the replaced volumes of a finished restore that could not, as when their zone was down.
pub(crate) async fn set_aside_later(ec2: &Ec2, catalog: &dyn Catalog, record: &Record) -> Result<()> {
    let unanswered = |_| Error::unavailable("EC2 does not answer about them");
    for claim in &record.claims {
        let Some((old, new)) = claim.old.as_ref().zip(claim.new.as_ref()) else { continue };
        let read = async { futures::try_join!(ec2.volume(&old.volume), ec2.volume(new)) };
        let (_, new) = timeout(TO_READ_OLD, read).await.map_err(unanswered)??;
        if new.value.is_none_or(|new| new.tags.get(tags::RESTORE) != Some(&mark(record, claim))) {
            return Err(Error::precondition(format!("no volume says that it has replaced {}", old.volume)));
        }
    }
    let is_the_same =
        |now: &Record| Ok(now.stage == Stage::Done && !now.is_set_aside && now.claims == record.claims);
    let Ok(journal) = Journal::open(ec2, catalog, record, is_the_same, || ()).await? else { return Ok(()) };
    let tag = async {
        journal.settle().await;
        Volumes { ec2, journal: &journal }.set_aside(catalog).await
    };
    journal.run(tag).await
}
