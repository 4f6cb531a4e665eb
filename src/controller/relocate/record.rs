//! What the tags of a move say, and what its snapshots and its copy are given. Nothing here does I/O.

use sha2::{Digest, Sha256};

use crate::{
    ec2::NewVolume,
    model::{Error, Map, Result, Shape, SnapshotId, Source, Volume, VolumeId, Zone, quoted, tags},
};

/// EC2's 50, less the most that a move adds to a volume.
const MOST_TAGS: usize = 46;

pub fn existing(id: &VolumeId, volume: Option<Volume>) -> Result<Volume> {
    volume.filter(|volume| !volume.is_deleted()).ok_or_else(|| {
        Error::not_found(format!("{id} does not exist in this region; check the id and AWS_REGION"))
    })
}

pub fn moved_to(source: &Volume) -> Result<Option<VolumeId>> {
    let copy = source.tags.get(tags::MOVED_TO).map(|copy| copy.parse::<VolumeId>()).transpose();
    copy.map_err(|error| error.context(format!("correct the tag {} of {}", tags::MOVED_TO, source.id)))
}

pub fn check_move(source: &Volume, to: &Zone) -> Result<()> {
    check_is_no_draft(source)?;
    let (id, is_there) = (&source.id, source.location.zone == *to);
    let refusal = match (moved_to(source)?, source.tags.get(tags::MOVING)) {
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
        _ if inherited(source).len() > MOST_TAGS => {
            format!("{id} has no room for the tags of a move; remove some, to leave at most {MOST_TAGS}")
        }
        _ => return Ok(()),
    };
    Err(Error::precondition(refusal))
}

pub fn check_abort(source: &Volume) -> Result<()> {
    check_is_no_draft(source)?;
    moved_to(source)?.map_or(Ok(()), |copy| {
        Err(Error::precondition(format!(
            "{} has been swapped for {copy}, so it is too late to abort; run the move again to finish it, and \
             then move {copy} back",
            source.id
        )))
    })
}

fn check_is_no_draft(volume: &Volume) -> Result<()> {
    volume.tags.get(tags::UNFINISHED_COPY).map_or(Ok(()), |source| {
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

/// A snapshot has its volume's tags because IAM policies, AWS's among them, test those at creation.
pub fn snapshot_tags(source: &Volume) -> Map {
    let mut tags = inherited(source);
    tags.insert(tags::MOVE_HELPER.to_owned(), source.id.to_string());
    tags
}

/// The copy is born nameless and tagged as moving, so nothing finds or publishes it before the swap.
pub fn copy_of(source: &Volume, snapshot: &SnapshotId, to: &Zone) -> NewVolume {
    let mut tags = inherited(source);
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

/// All but the CSI name, the record of moves, and the tags that only AWS may set.
fn inherited(source: &Volume) -> Map {
    let own = [tags::VOLUME_NAME, tags::MOVING, tags::MOVED_TO, tags::MOVED_FROM, tags::MADE_EMPTY];
    let mut tags = source.tags.clone();
    tags.retain(|key, _| {
        !own.contains(&key.as_str()) && !key.starts_with(tags::MOVER) && !key.starts_with("aws:")
    });
    tags
}
