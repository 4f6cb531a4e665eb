//! Decodes the tags that a move leaves on volumes and snapshots. No workflow reads them directly.

use super::{Map, Result, Snapshot, Volume, VolumeId, tags};

/// A volume's part in a move. Anybody can edit tags, so the values are unchecked text.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MoveState<'a> {
    /// The target zone of an unfinished move, on its source and on its copy. It blocks every publish.
    pub moving_to: Option<&'a str>,
    /// On a source, from the swap onwards: the id of its copy.
    pub moved_to: Option<&'a str>,
    /// On a copy: the id of its source.
    pub moved_from: Option<&'a str>,
    /// On a copy, until it has taken its source's place: the id of the source.
    pub unfinished_copy_of: Option<&'a str>,
    /// On a source that moves together with others, until its move ends: a value that they all share.
    pub group: Option<&'a str>,
    volume: &'a Volume,
}

impl<'a> MoveState<'a> {
    pub fn of(volume: &'a Volume) -> Self {
        let tag = |key| volume.tags.get(key).map(String::as_str);
        Self {
            moving_to: tag(tags::MOVING),
            moved_to: tag(tags::MOVED_TO),
            moved_from: tag(tags::MOVED_FROM),
            unfinished_copy_of: tag(tags::UNFINISHED_COPY),
            group: tag(tags::MOVE_GROUP),
            volume,
        }
    }

    pub fn is_moving(self) -> bool {
        self.moving_to.is_some()
    }

    /// The driver refuses to attach it, because it is being moved or has been.
    pub(crate) fn is_blocked(self) -> bool {
        self.is_moving() || self.moved_to.is_some()
    }

    /// Whether `moved_to` names a restored volume, which has other data, and not a copy.
    pub fn is_replaced(self) -> bool {
        self.moved_to.is_some() && self.volume.tags.contains_key(tags::REPLACED)
    }

    pub fn is_unfinished_copy_of(self, source: &VolumeId) -> bool {
        self.unfinished_copy_of == Some(source.as_str())
    }

    /// The copy that this source was swapped for. It is an error if the tag does not hold a volume id.
    pub fn swapped_for(self) -> Result<Option<VolumeId>> {
        let copy = self.moved_to.map(str::parse::<VolumeId>).transpose();
        copy.map_err(|error| {
            error.context(format!("correct the tag {} of {}", tags::MOVED_TO, self.volume.id))
        })
    }

    /// The key of each tag by which a run locks this source, and when that run began, in Unix milliseconds.
    pub fn locks(self) -> impl Iterator<Item = (&'a String, i64)> {
        let began = |key: &str| key.strip_prefix(tags::MOVER)?.split_once('-')?.0.parse().ok();
        self.volume.tags.keys().filter_map(move |key| Some((key, began(key)?)))
    }

    /// The tags that a move passes on to its snapshots and its copy: all but the CSI name, the tags of
    /// moves, and those that only AWS may set.
    pub fn inherited_tags(self) -> Map {
        let own = [tags::VOLUME_NAME, tags::MOVED_FROM, tags::MADE_EMPTY, tags::RESTORE, tags::REPLACED];
        let mut tags = self.volume.tags.clone();
        tags.retain(|key, _| is_lasting(key) && !own.contains(&key.as_str()));
        tags
    }

    /// How many of the tags that count towards EC2's limit the volume had before this move.
    pub fn lasting_tags(self) -> usize {
        self.volume.tags.keys().filter(|key| is_lasting(key)).count()
    }
}

fn is_lasting(key: &str) -> bool {
    ![tags::MOVING, tags::MOVED_TO, tags::MOVE_GROUP].contains(&key)
        && !key.starts_with(tags::MOVER)
        && !key.starts_with("aws:")
}

impl Volume {
    /// Whether the volume began empty, and not as a restore or a clone. A move does not change that.
    pub fn was_made_empty(&self) -> bool {
        self.source.is_none() || self.tags.contains_key(tags::MADE_EMPTY)
    }
}

impl Snapshot {
    /// Whether a move of `source` took this snapshot, and so may delete it.
    pub(crate) fn was_taken_to_move(&self, source: &VolumeId) -> bool {
        self.volume.as_ref() == Some(source) && self.tags.contains_key(tags::MOVE_HELPER)
    }
}
