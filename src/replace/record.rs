//! Decides whether a volume can be moved, and which tags its snapshots and its copy get. Nothing here does
//! I/O.

use sha2::{Digest, Sha256};

use crate::{
    ec2::NewVolume,
    model::{Error, Map, MoveState, Result, Shape, SnapshotId, Source, Volume, VolumeId, Zone, quoted, tags},
};

const MOST_TAGS: usize = 50;

pub fn existing(id: &VolumeId, volume: Option<Volume>) -> Result<Volume> {
    volume.filter(|volume| !volume.is_deleted()).ok_or_else(|| {
        Error::not_found(format!("{id} does not exist in this region; check the id and AWS_REGION"))
    })
}

pub fn check_move(source: &Volume, to: &Zone) -> Result<()> {
    refuse_unfinished_copy(source)?;
    let (id, state, is_there) = (&source.id, MoveState::of(source), source.location.zone == *to);
    let refusal = match (state.swapped_for()?, state.moving_to) {
        (Some(other), _) if state.is_replaced() => {
            format!("a restore has replaced {id} with {other}; move that volume instead")
        }
        (Some(copy), _) if is_there => format!("{id} has been moved to {copy}; move that volume instead"),
        (Some(_), _) => return Ok(()),
        (None, Some(other)) if other != to.as_str() => {
            format!("{id} is being moved to {}; finish that move, or use --abort", quoted(other))
        }
        _ if is_there => return Ok(()),
        _ if source.standby_zone.is_some() => {
            format!("{id} is a Multi-AZ volume, which is not moved; publish it in its standby zone instead")
        }
        _ if source.location.outpost.is_some() => {
            format!("{id} is on an Outpost, from which nothing is moved; restore a snapshot of it instead")
        }
        _ if !source.is_ready() => format!("{id} is in the state {}, and cannot be copied yet", source.state),
        _ => return Ok(()),
    };
    Err(Error::precondition(refusal))
}

/// At its fullest the source has `moving`, `moved-to`, the locks of two runs and perhaps `move-group`. The copy has
/// four tags of the move, and then the CSI name.
pub fn check_room_for_tags(source: &Volume, is_in_group: bool) -> Result<()> {
    let state = MoveState::of(source);
    let most =
        usize::max(state.lasting_tags() + 4 + usize::from(is_in_group), state.inherited_tags().len() + 5);
    match most.saturating_sub(MOST_TAGS) {
        0 => Ok(()),
        excess => Err(Error::precondition(format!(
            "{} has no room for the tags of a move; remove {excess} of its tags",
            source.id
        ))),
    }
}

pub fn check_abort(source: &Volume) -> Result<()> {
    refuse_unfinished_copy(source)?;
    MoveState::of(source).swapped_for()?.map_or(Ok(()), |copy| {
        Err(Error::precondition(format!(
            "{} has been swapped for {copy}, so it is too late to abort; run the move again to finish it, and \
             then move {copy} back",
            source.id
        )))
    })
}

fn refuse_unfinished_copy(volume: &Volume) -> Result<()> {
    MoveState::of(volume).unfinished_copy_of.map_or(Ok(()), |source| {
        Err(Error::precondition(format!(
            "{} is the unfinished copy of {}; finish or abort the move of that volume",
            volume.id,
            quoted(source)
        )))
    })
}

pub fn is_detached(volume: &Volume) -> bool {
    volume.attachments.is_empty() && volume.state == crate::model::VolumeState::Available
}

pub fn tag(key: &str, value: impl ToString) -> Map {
    Map::from([(key.to_owned(), value.to_string())])
}

/// The keys of the tags that a move sets or removes once a volume exists. A policy can test them.
pub fn keys_of_a_move(source: &Volume) -> Vec<&'static str> {
    let name = source.tags.contains_key(tags::VOLUME_NAME).then_some(tags::VOLUME_NAME);
    [tags::MOVER, tags::MOVING, tags::MOVE_GROUP, tags::MOVED_TO, tags::UNFINISHED_COPY]
        .into_iter()
        .chain(name)
        .collect()
}

/// A snapshot has its volume's tags because IAM policies, AWS's among them, test those at creation.
pub fn snapshot_tags(source: &Volume) -> Map {
    let mut tags = MoveState::of(source).inherited_tags();
    tags.insert(tags::MOVE_HELPER.to_owned(), source.id.to_string());
    tags
}

/// The copy starts without the CSI name and with the `moving` tag, so nothing finds or publishes it before
/// the swap.
pub fn copy_of(source: &Volume, snapshot: &SnapshotId, to: &Zone) -> NewVolume {
    let mut tags = MoveState::of(source).inherited_tags();
    tags.insert(tags::MOVING.to_owned(), to.to_string());
    tags.insert(tags::UNFINISHED_COPY.to_owned(), source.id.to_string());
    tags.insert(tags::MOVED_FROM.to_owned(), source.id.to_string());
    if source.was_made_empty() {
        tags.insert(tags::MADE_EMPTY.to_owned(), "true".to_owned());
    }
    let Shape { volume_type, iops, throughput, .. } = &source.shape;
    NewVolume {
        token: hex::encode(Sha256::digest(format!("move of {} by {snapshot}", source.id))),
        location: to.clone().into(),
        standby_zone: None,
        shape: Shape {
            iops: iops.filter(|_| volume_type.takes_iops()),
            throughput: throughput.filter(|_| volume_type.takes_throughput()),
            ..source.shape.clone()
        },
        encrypted: source.encrypted,
        kms_key_id: source.kms_key_id.clone(),
        multi_attach: source.multi_attach,
        source: Some(Source::Snapshot(snapshot.clone())),
        initialization_rate: None,
        tags,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{VolumeState, examples::volume};

    #[test]
    fn the_tags_decide_whether_a_move_can_go_on_or_be_aborted() {
        let (here, there) = ("us-east-1a", "us-east-1b");
        // Each row has the volume's tag, the target zone, and whether a move and an abort are allowed.
        let rows = [
            (Map::new(), there, true, true),
            (Map::new(), here, true, true),
            (tag(tags::MOVING, there), there, true, true),
            (tag(tags::MOVING, there), here, false, true),
            (tag(tags::MOVED_TO, "vol-2"), there, true, false),
            (tag(tags::MOVED_TO, "vol-2"), here, false, false),
            (tag(tags::MOVED_TO, "no id"), there, false, false),
            (tag(tags::UNFINISHED_COPY, "vol-0"), there, false, false),
        ];
        for (row, (tags, to, can_move, can_abort)) in rows.into_iter().enumerate() {
            let source = Volume { tags, ..volume("vol-1", VolumeState::Available) };
            let outcome = (check_move(&source, &to.parse().unwrap()).is_ok(), check_abort(&source).is_ok());
            assert_eq!(outcome, (can_move, can_abort), "row {row}");
        }
    }
}
