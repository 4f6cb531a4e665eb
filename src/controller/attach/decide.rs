//! The decisions of a publish. Nothing here does I/O.

use crate::model::{
    Attachment, AttachmentState, Error, Instance, InstanceId, InstanceState, MoveState, Result, Volume,
    VolumeId, quoted,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Publish {
    pub volume: VolumeId,
    pub instance: InstanceId,
    /// Other instances may hold the volume at the same time.
    pub is_shared: bool,
    pub wait_until_initialized: bool,
}

impl Publish {
    /// Returns another instance's attachment, if it rules out the one that this request asks for.
    pub(super) fn rival<'a>(&self, volume: &'a Volume) -> Option<&'a Attachment> {
        volume.attachments.iter().find(|held| held.instance != self.instance && !self.is_shared)
    }
}

/// Refuses a publish that cannot succeed however long it waits.
pub(super) fn admit(request: &Publish, volume: &Volume, instance: &Instance) -> Result<()> {
    let MoveState { moved_to, moving_to, .. } = MoveState::of(volume);
    if let Some(other) = moved_to.filter(|_| MoveState::of(volume).is_replaced()) {
        return Err(Error::precondition(format!(
            "a restore has replaced it with {}; use that, or undo the restore",
            quoted(other)
        )));
    }
    if let Some(copy) = moved_to {
        return Err(Error::precondition(format!(
            "it has moved, and its data is now on {}; use that",
            quoted(copy)
        )));
    }
    if let Some(zone) = moving_to {
        return Err(Error::precondition(format!(
            "it is being moved to {}; let `zonal-csi move` finish, or undo it with --abort",
            quoted(zone)
        )));
    }
    if instance.state == InstanceState::Terminated {
        return Err(Error::not_found("the instance is terminated; run the workload on another node"));
    }
    let is_standby = volume.standby_zone.as_ref() == Some(&instance.location.zone);
    if !volume.location.is_same_place(&instance.location) && !is_standby {
        return Err(Error::precondition(format!(
            "the volume is in {} and the instance in {}; run the workload in {}, or use `zonal-csi move {} --to {}`",
            volume.location, instance.location, volume.location.zone, volume.id, instance.location.zone
        )));
    }
    if request.is_shared && !volume.multi_attach {
        return Err(Error::invalid("a multi-node access mode needs an io2 volume with Multi-Attach enabled"));
    }
    Ok(())
}

/// What one read of the volume proves about the attachment that a publish asks for.
#[derive(Debug, PartialEq)]
pub(super) enum Verdict<'a> {
    Deleted,
    /// The read may date from before the volume was created, or before the attach.
    Stale,
    Attached(&'a Volume, &'a Attachment),
    /// The read shows the volume attached, but that may be an earlier attachment.
    MayBeAttached,
    /// The attachment is attaching or leaving.
    Changing {
        ours: &'a Attachment,
        may_be_stuck: bool,
    },
    NotAttached {
        volume: &'a Volume,
        rival: Option<&'a Attachment>,
    },
}

/// `made` is EC2's reply to this call's AttachVolume, which even a stale read can confirm.
pub(super) fn judge<'a>(
    request: &Publish,
    shown: Option<&'a Volume>,
    is_fresh: bool,
    made: Option<&Attachment>,
) -> Verdict<'a> {
    let Some(volume) = shown else { return if is_fresh { Verdict::Deleted } else { Verdict::Stale } };
    match volume.attachment_to(&request.instance) {
        Some(ours) if ours.state != AttachmentState::Attached => {
            Verdict::Changing { ours, may_be_stuck: is_fresh && ours.state == AttachmentState::Attaching }
        }
        Some(ours) if is_fresh || made.is_some_and(|made| made.is_same_as(ours)) => {
            Verdict::Attached(volume, ours)
        }
        Some(_) => Verdict::MayBeAttached,
        None if made.is_some() && !is_fresh => Verdict::Stale,
        None => Verdict::NotAttached { volume, rival: request.rival(volume) },
    }
}

#[cfg(test)]
mod tests {
    use super::{Verdict::*, *};
    use crate::model::{
        VolumeState,
        examples::{attachment, time, volume, volume_with},
    };

    #[test]
    fn only_a_fresh_read_or_this_very_attachment_proves_an_attach() {
        let [ours, attaching, leaving, theirs] = [
            attachment("i-1", AttachmentState::Attached),
            attachment("i-1", AttachmentState::Attaching),
            attachment("i-1", AttachmentState::Detaching),
            attachment("i-2", AttachmentState::Attached),
        ];
        let later = Attachment { since: Some(time(300)), ..attaching.clone() };
        let [with_ours, with_attaching, with_leaving, with_theirs] =
            [&ours, &attaching, &leaving, &theirs].map(volume_with);
        let free = volume("vol-1", VolumeState::Available);
        let request = Publish {
            volume: free.id.clone(),
            instance: ours.instance.clone(),
            is_shared: false,
            wait_until_initialized: false,
        };
        // The read, whether it is fresh, and what AttachVolume answered.
        let rows = [
            (None, false, None, Stale),
            (None, true, None, Deleted),
            (Some(&with_ours), true, None, Attached(&with_ours, &ours)),
            (Some(&with_ours), false, Some(&attaching), Attached(&with_ours, &ours)),
            (Some(&with_ours), false, Some(&later), MayBeAttached),
            (Some(&with_ours), false, None, MayBeAttached),
            (Some(&with_attaching), true, None, Changing { ours: &attaching, may_be_stuck: true }),
            (Some(&with_attaching), false, None, Changing { ours: &attaching, may_be_stuck: false }),
            (Some(&with_leaving), true, None, Changing { ours: &leaving, may_be_stuck: false }),
            (Some(&free), false, Some(&attaching), Stale),
            (Some(&free), true, Some(&attaching), NotAttached { volume: &free, rival: None }),
            (Some(&with_theirs), false, None, NotAttached { volume: &with_theirs, rival: Some(&theirs) }),
        ];
        for (row, (shown, is_fresh, made, expected)) in rows.into_iter().enumerate() {
            assert_eq!(judge(&request, shown, is_fresh, made), expected, "row {row}");
        }
        let shared = Publish { is_shared: true, ..request };
        assert_eq!(
            judge(&shared, Some(&with_theirs), true, None),
            NotAttached { volume: &with_theirs, rival: None }
        );
    }
}
