//! Group snapshots: one crash-consistent CreateSnapshots of exactly the volumes asked for.
//!
//! EC2 has no groups, so the group's id is derived from its name, and is a tag on each member.

use std::{collections::BTreeSet, sync::Arc};

use sha2::{Digest, Sha256};
use tokio::time::Instant;

use super::{Controller, lookup::absent, snapshot::several};
use crate::{
    ec2::{Ec2, Evidence, Reading, Selection},
    model::{
        Error, Map, Result, Snapshot, SnapshotId, VolumeId, listed, parameters::SnapshotParameters, quoted,
        tags,
    },
};

const ID_PREFIX: &str = "group-";

#[derive(Clone, Debug, PartialEq)]
pub struct CreateGroup {
    pub name: String,
    pub volumes: BTreeSet<VolumeId>,
    pub parameters: SnapshotParameters,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    pub id: String,
    pub members: Vec<Snapshot>,
}

#[derive(PartialEq)]
struct Existing {
    id: String,
    /// The members that the caller knows of, if it says.
    expected: Vec<String>,
    delete: bool,
}

impl Controller {
    pub async fn create_group(&self, request: CreateGroup, deadline: Instant) -> Result<Group> {
        let cluster = self.config.tagging.cluster_id.as_deref().unwrap_or_default();
        let id = format!("{ID_PREFIX}{}", digest(&format!("{cluster}/{}", request.name)));
        let workflow = |this: Self, request: Arc<CreateGroup>| {
            let (id, context) =
                (id.clone(), format!("cannot create group snapshot {}", quoted(&request.name)));
            async move { this.group(id, &request).await.map_err(|error| error.context(context)) }
        };
        self.run(&id, request, deadline, workflow).await
    }

    pub async fn get_group(&self, id: &str, expected: Vec<String>, deadline: Instant) -> Result<Group> {
        let members =
            self.existing_group(Existing { id: id.to_owned(), expected, delete: false }, deadline).await?;
        if members.is_empty() {
            return Err(absent("group snapshot", &quoted(id)));
        }
        Ok(Group { id: id.to_owned(), members })
    }

    pub async fn delete_group(&self, id: &str, expected: Vec<String>, deadline: Instant) -> Result<()> {
        self.existing_group(Existing { id: id.to_owned(), expected, delete: true }, deadline).await.map(drop)
    }

    async fn group(&self, id: String, request: &CreateGroup) -> Result<Group> {
        let CreateGroup { name, volumes, parameters } = request;
        let sources = digest(&listed(volumes));
        let own_tags = Map::from([
            (tags::GROUP.to_owned(), id.clone()),
            (tags::GROUP_SOURCES.to_owned(), sources.clone()),
        ]);
        let tags = self.config.tagging.for_snapshot(name, own_tags, &parameters.user_tags)?;
        self.check_fast_restore_zones(parameters).await?;
        let make = || async {
            let selection = self.select(volumes).await?;
            Ok(self.ec2.create_snapshots_of(selection, parameters.outpost.as_ref(), &tags).await)
        };
        let group = &id;
        let read = |ec2: Ec2| async move { ec2.snapshots_in_group(group).await };
        let found = self.snapshots_once(&id, read, make).await?;
        if found.iter().any(|member| member.tags.get(tags::GROUP_SOURCES) != Some(&sources)) {
            return Err(Error::already_exists(format!(
                "{id} has that name, but is of other volumes; use another name"
            )));
        }
        // The selection came from reads that may be stale, so EC2 may have included a volume too many or too
        // few. No caller has been given a snapshot of such a set.
        let is_wanted =
            |snapshot: &Snapshot| snapshot.volume.as_ref().is_some_and(|volume| volumes.contains(volume));
        let (members, extras): (Vec<_>, Vec<_>) = found.into_iter().partition(is_wanted);
        let made = self.memory.snapshots.get(&id).map(|attempt| attempt.made).unwrap_or_default();
        for extra in &extras {
            // Anything else with the group's tags is somebody's copy of a member.
            if made.contains(&extra.id) || members.iter().any(|member| member.started == extra.started) {
                self.remove_snapshot(&extra.id).await?;
            } else {
                tracing::warn!(snapshot = %extra.id, group = id, "it has the group's tags, but is no member");
            }
        }
        let taken: BTreeSet<_> = members.iter().filter_map(|member| member.volume.clone()).collect();
        if members.len() > taken.len() {
            return Err(several(&members));
        }
        if taken != *volumes {
            return Err(self.incomplete(&id, &members, &extras, volumes.difference(&taken)).await);
        }
        for member in &members {
            self.finish_snapshot(&id, member, parameters).await?;
        }
        Ok(Group { id, members })
    }

    /// Handles a group that lacks a member. If this process made it so, the group is deleted. Any other group
    /// is kept, because it may have lost the member after a caller was given it.
    async fn incomplete(
        &self,
        id: &str,
        members: &[Snapshot],
        extras: &[Snapshot],
        missing: impl Iterator<Item = &VolumeId>,
    ) -> Error {
        let missing = listed(missing);
        let made = self.memory.snapshots.get(id).map(|attempt| attempt.made).unwrap_or_default();
        let is_accounted_for =
            |made: &SnapshotId| extras.iter().chain(members).any(|snapshot| snapshot.id == *made);
        let was_short = !made.is_empty() && made.iter().all(is_accounted_for);
        if !was_short {
            let members = listed(members.iter().map(|member| &member.id));
            return Error::precondition(format!(
                "{id} has no snapshot of {missing}; delete [{members}], and retry"
            ));
        }
        for member in members {
            if let Err(error) = self.remove_snapshot(&member.id).await {
                return error;
            }
        }
        Error::unavailable(format!("{missing} was detached while the snapshots were being taken; retry"))
    }

    /// Finds the one instance that holds all of `volumes`, and lists its other volumes for EC2 to leave out.
    async fn select(&self, volumes: &BTreeSet<VolumeId>) -> Result<Selection> {
        let found = futures::future::try_join_all(volumes.iter().map(|id| self.existing_volume(id))).await?;
        let holder = Selection::holder(&found, "run them on one node, or snapshot them one by one")?;
        Selection::of(self.existing_instance(holder).await?, &found)
    }

    async fn existing_group(&self, request: Existing, deadline: Instant) -> Result<Vec<Snapshot>> {
        if !is_group_id(&request.id) {
            return Ok(Vec::new());
        }
        let workflow = |this: Self, request: Arc<Existing>| async move {
            let members = this.members(&request).await?;
            for member in members.iter().filter(|_| request.delete) {
                this.remove_snapshot(&member.id).await?;
            }
            Ok(members)
        };
        self.run(&request.id.clone(), request, deadline, workflow).await
    }

    async fn members(&self, request: &Existing) -> Result<Vec<Snapshot>> {
        let began = Instant::now();
        let judge = |reading: Reading<Vec<Snapshot>>| {
            let is_fresh = reading.is_newer_than(began);
            judge(request, reading.value, is_fresh, |id| self.has_deleted(id))
        };
        self.ec2.wait_for(|| self.ec2.snapshots_in_group(&request.id), judge).await
    }
}

/// Decides whether a read shows the whole group, and whether that is the group that the caller expects.
fn judge(
    request: &Existing,
    mut members: Vec<Snapshot>,
    is_fresh: bool,
    has_deleted: impl Fn(&SnapshotId) -> bool,
) -> Result<Evidence<Vec<Snapshot>>> {
    let Existing { id, expected, delete } = request;
    members.retain(|member| !has_deleted(&member.id));
    let is_expected = |member: &Snapshot| expected.iter().any(|id| id == member.id.as_str());
    // EC2 lists a snapshot that was deleted while pending until it is complete, which can take hours. So one that
    // was taken of another volume by mistake may still have the group's tags.
    let sources =
        BTreeSet::from_iter(members.iter().filter(|it| is_expected(it)).filter_map(|it| it.volume.clone()));
    let fingerprint = digest(&listed(&sources));
    members.retain(|member| {
        let is_of_a_source = member.volume.as_ref().is_some_and(|volume| sources.contains(volume));
        is_of_a_source || member.tags.get(tags::GROUP_SOURCES) != Some(&fingerprint)
    });
    let is_accounted_for = |id: &String| {
        members.iter().any(|member| member.id.as_str() == id) || id.parse().is_ok_and(|id| has_deleted(&id))
    };
    // The rows of one read can differ in age, so some members do not vouch for the others.
    let is_whole = !expected.is_empty() && expected.iter().all(is_accounted_for);
    if !is_whole && !is_fresh {
        return Ok(Evidence::not_yet(format!("EC2 does not list all of {id} yet; retry")));
    }
    // Another controller may have deleted a snapshot a moment ago.
    let has_others = !expected.is_empty() && !members.iter().all(is_expected);
    if has_others && !is_fresh {
        return Ok(Evidence::not_yet(format!("EC2 lists more snapshots in {id} than were named; retry")));
    }
    // A delete that was interrupted has left fewer members than its caller expects.
    let is_short = !delete && !members.is_empty() && members.len() < expected.len();
    if is_short || has_others {
        let members = listed(members.iter().map(|member| &member.id));
        return Err(Error::invalid(format!("snapshot_ids does not match {id}, which has {members}")));
    }
    Ok(Evidence::Enough(members))
}

pub(crate) fn is_group_id(text: &str) -> bool {
    let is_digit = |byte: u8| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
    text.strip_prefix(ID_PREFIX).is_some_and(|hash| hash.len() == 32 && hash.bytes().all(is_digit))
}

fn digest(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..16])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Kind, examples::snapshot};

    #[test]
    fn a_group_lacks_a_member_only_on_a_fresh_read() {
        // Each row has the expected and the listed members, whether it is a delete, and whether the read is
        // fresh. This process has deleted snap-9. The outcome is a count of members, or "read again".
        let rows = [
            ("", "", false, false, Ok(None)),
            ("", "", false, true, Ok(Some(0))),
            ("", "1", true, false, Ok(None)),
            ("1 2", "1 2", false, false, Ok(Some(2))),
            ("1 2", "1", false, false, Ok(None)),
            ("1 2", "1", false, true, Err(Kind::InvalidArgument)),
            ("1 2", "1", true, true, Ok(Some(1))),
            ("1 9", "1 9", true, false, Ok(Some(1))),
            ("1", "1 2", true, false, Ok(None)),
            ("1", "1 2", true, true, Err(Kind::InvalidArgument)),
        ];
        let ids = |numbers: &'static str| numbers.split_whitespace().map(|number| format!("snap-{number}"));
        for (row, (expected, listed, delete, is_fresh, outcome)) in rows.into_iter().enumerate() {
            let request = Existing { id: "group-1".to_owned(), expected: ids(expected).collect(), delete };
            let members = ids(listed).map(|id| snapshot(&id, 1)).collect();
            let judged = judge(&request, members, is_fresh, |id| id.as_str() == "snap-9");
            let count = judged.map(|evidence| evidence.enough().map(|members| members.len()));
            assert_eq!(count.map_err(|error| error.kind), outcome, "row {row}");
        }
    }

    #[test]
    fn a_snapshot_of_a_volume_that_is_not_a_source_is_no_member() {
        let tags = Map::from([(tags::GROUP_SOURCES.to_owned(), digest("vol-1"))]);
        let of = |id, volume: &str| Snapshot {
            volume: volume.parse().ok(),
            tags: tags.clone(),
            ..snapshot(id, 1)
        };
        let judged = |expected: &str, other_volume| {
            let request =
                Existing { id: "group-1".to_owned(), expected: vec![expected.to_owned()], delete: true };
            let judged =
                judge(&request, vec![of("snap-1", "vol-1"), of("snap-2", other_volume)], true, |_| false);
            judged.map(|evidence| evidence.enough().map(|members| members.len())).map_err(|error| error.kind)
        };
        assert_eq!(judged("snap-1", "vol-2"), Ok(Some(1)));
        assert_eq!(judged("snap-1", "vol-1"), Err(Kind::InvalidArgument));
        assert_eq!(judged("snap-2", "vol-2"), Err(Kind::InvalidArgument));
    }
}
