//! Works out what a move would do, from reads and dry runs alone.

use std::collections::BTreeMap;

use tokio::time::Instant;

use super::{
    lock::retry_while_unavailable,
    mover::{Mover, Options, Subject},
    record,
};
use crate::{
    ec2::{Evidence, Reading},
    model::{Error, Kind, MoveState, Result, Volume, VolumeId, Zone, ZoneId, listed, tags},
};

#[derive(Clone, Debug)]
pub struct Plan {
    pub source: Volume,
    pub to: Zone,
    /// The copy, if an earlier run got past the swap.
    pub swapped_for: Option<VolumeId>,
}

impl Plan {
    pub fn is_there_already(&self) -> bool {
        self.source.location.zone == self.to
    }

    /// Describes the steps, for a dry run.
    pub fn steps(&self) -> Vec<String> {
        self.steps_with(Options::default())
    }

    pub(crate) fn steps_with(&self, options: Options) -> Vec<String> {
        let (Volume { id, shape, attachments, .. }, to) = (&self.source, &self.to);
        if let Some(copy) = &self.swapped_for {
            return vec![format!("finish the move of {id} to {copy}, which is past its swap")];
        }
        let holders = listed(attachments.iter().map(|attachment| &attachment.instance));
        let is_resumed = MoveState::of(&self.source).is_moving();
        let key = self.source.kms_key_id.as_ref().map(|key| format!(", encrypted with {key}"));
        let rate = options.initialization_rate.map(|rate| format!(", initialized at {rate} MiB/s"));
        let stop = if options.restart { "stop" } else { "wait for you to stop" };
        [
            is_resumed.then(|| "resume an unfinished move, and discard any copy that it made".to_owned()),
            (!holders.is_empty() && !is_resumed).then(|| {
                format!(
                    "take a first snapshot while {holders} still has {id}, and try a restore of it in {to}"
                )
            }),
            Some(format!("tag {id} as moving, so that the driver refuses to attach it")),
            (!holders.is_empty()).then(|| format!("{stop} its workload on {holders}")),
            Some("take the last snapshot once it has stayed detached".to_owned()),
            Some(format!(
                "make a {} GiB {} copy in {to}{}{}",
                shape.size_gib,
                shape.volume_type,
                key.unwrap_or_default(),
                rate.unwrap_or_default()
            )),
            Some(format!(
                "swap the copy in, after which --abort is refused; keep {id}, and delete the snapshots"
            )),
        ]
        .into_iter()
        .flatten()
        .collect()
    }
}

impl Mover<'_> {
    /// Refuses a move that cannot be made, or that IAM would deny. It changes nothing.
    pub async fn plan(&self, id: &VolumeId, to: &Zone) -> Result<Plan> {
        Ok(self.plan_and_ask_iam(id, to).await?.0)
    }

    /// Like [`Self::plan`], for a group. Also returns whether EC2 answers dry runs.
    pub(crate) async fn plan_all(&self, subjects: &[Subject<'_>], to: &Zone) -> Result<(Vec<Plan>, bool)> {
        let (mut plans, mut is_iam_checked) = (Vec::new(), true);
        for subject in subjects {
            let (plan, is_checked) = self.plan_and_ask_iam(subject.volume, to).await?;
            is_iam_checked &= is_checked;
            plans.push(plan);
        }
        Ok((plans, is_iam_checked))
    }

    async fn plan_and_ask_iam(&self, id: &VolumeId, to: &Zone) -> Result<(Plan, bool)> {
        let plan = self.read_plan(id, to).await?;
        if plan.is_there_already() {
            return Ok((plan, true));
        }
        // There is no snapshot yet, and the dry run does not name this one.
        let copy = record::copy_of(&plan.source, &"snap-00000000".parse()?, to);
        let snapshot_tags = record::snapshot_tags(&plan.source);
        let copying = plan.swapped_for.is_none().then_some((&snapshot_tags, &copy));
        let allowed =
            self.ec2.check_move_permissions(id, &record::keys_of_a_move(&plan.source), copying).await;
        let is_checked =
            allowed.map_err(|failure| Error::from(failure).context(format!("cannot move {id}")))?;
        Ok((plan, is_checked))
    }

    pub(super) async fn read_plan(&self, id: &VolumeId, to: &Zone) -> Result<Plan> {
        self.zone(to.as_str()).await?;
        let source = self.checked_volume(id, |source| record::check_move(source, to)).await?;
        Ok(Plan { swapped_for: MoveState::of(&source).swapped_for()?, source, to: to.clone() })
    }

    /// Returns the zone of this region that has this name or this id.
    pub(crate) async fn zone(&self, text: &str) -> Result<Zone> {
        let find = |zones: &BTreeMap<ZoneId, Zone>| {
            zones
                .iter()
                .find(|(id, name)| [id.as_str(), name.as_str()].contains(&text))
                .map(|it| it.1.clone())
        };
        let zones = self.ec2.zones(|known| find(known).is_some()).await?;
        find(&zones).ok_or_else(|| {
            Error::invalid(format!(
                "this region has no zone {text}; choose one of {}",
                listed(zones.values())
            ))
        })
    }

    /// Returns the zone that an unfinished move is taking this volume to.
    pub(crate) async fn destination(&self, subject: Subject<'_>, source: &Volume) -> Result<Option<Zone>> {
        let state = MoveState::of(source);
        if let Some(copy) = state.swapped_for()? {
            match self.existing_volume(&copy).await {
                Err(error) if error.kind == Kind::NotFound => {}
                copy => return Ok(Some(copy?.location.zone)),
            }
        }
        match state.moving_to {
            Some(zone) => zone.parse().map(Some),
            None => subject.binding.recorded_zone().await,
        }
    }

    /// Returns the other sources of the unfinished move that `source` is part of.
    pub(crate) async fn companions(&self, source: &Volume) -> Result<Vec<VolumeId>> {
        let Some(group) = MoveState::of(source).group else { return Ok(Vec::new()) };
        let filter = format!("tag:{}", tags::MOVE_GROUP);
        let members =
            retry_while_unavailable(self.ec2, || self.ec2.list_volumes(Some((&filter, group)))).await?;
        Ok(members
            .value
            .into_iter()
            .filter(|it| !it.is_deleted() && it.id != source.id)
            .map(|it| it.id)
            .collect())
    }

    /// Refuses an abort that comes too late, or that IAM would deny. It changes nothing.
    pub async fn plan_abort(&self, id: &VolumeId) -> Result<Volume> {
        let source = self.checked_volume(id, record::check_abort).await?;
        let allowed = self.ec2.check_move_permissions(id, &[tags::MOVING], None).await;
        allowed.map_err(|failure| Error::from(failure).context(format!("cannot abort a move of {id}")))?;
        Ok(source)
    }

    pub(crate) async fn existing_volume(&self, id: &VolumeId) -> Result<Volume> {
        self.checked_volume(id, |_| Ok(())).await
    }

    /// Returns the volume once it passes `check`. A failed check counts only in a fresh read.
    pub(crate) async fn checked_volume(
        &self,
        id: &VolumeId,
        check: impl Fn(&Volume) -> Result<()>,
    ) -> Result<Volume> {
        let asked = Instant::now();
        let judge = |reading: Reading<Option<Volume>>| {
            let is_fresh = reading.is_newer_than(asked);
            match record::existing(id, reading.value).and_then(|volume| check(&volume).map(|()| volume)) {
                Err(_) if !is_fresh => Ok(Evidence::NotYet(None)),
                checked => checked.map(Evidence::Enough),
            }
        };
        self.ec2.wait_for(|| self.ec2.volume(id), judge).await
    }
}
