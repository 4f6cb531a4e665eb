//! The refusals that workflows tell apart. Workflows match on these, and never on EC2's codes or messages.

use super::{Class, Failure};
use crate::model::VolumeId;

/// Why EC2 did not carry out a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    NotFound(Resource),
    /// The id is not in EC2's format, so no such resource exists.
    MalformedId(Resource),
    /// The volume is attached.
    VolumeInUse,
    /// The state of the volume or snapshot forbids the call.
    IncorrectState {
        /// EC2's message names a state in which a volume has no attachment.
        is_unattached: bool,
    },
    /// The state of something else forbids the call, such as an instance or a modification.
    IncorrectOtherState,
    /// The instance has as many volumes as it can take.
    InstanceFull,
    DeviceNameTaken,
    /// The volume is not in the instance's zone.
    OtherZone,
    /// The KMS key cannot be used.
    Key,
    /// The client token made a volume that has since been deleted.
    TokenSpent,
    /// The client token was first used with other parameters.
    TokenMismatch,
    ZoneNotFound,
    /// The zone has no capacity for the volume, or does not offer its type.
    ZoneCannotTakeVolume,
    /// EC2 allows another snapshot once the volume's earlier ones are older, or complete.
    SnapshotTooSoon,
    /// The region is receiving as many copies of snapshots as it can.
    TooManyCopies,
    /// Another call is changing the same resource's tags.
    TagsBusy,
    /// The call was a dry run, and would have been allowed.
    DryRunPassed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Resource {
    Volume,
    Snapshot,
    Instance,
    Attachment,
}

impl Failure {
    /// Returns `None` if EC2 did not refuse the call, or refused it for a reason that no workflow handles.
    pub(crate) fn refusal(&self) -> Option<Refusal> {
        use Refusal::*;
        // A key's error may come with the status of a denial or of throttling.
        let is_about_key = self.code.contains("Key") || self.code.contains("KMS");
        match self.class {
            Class::NotSent | Class::Unknown => return None,
            Class::Throttled | Class::Denied => return is_about_key.then_some(Key),
            Class::Refused => {}
        }
        Some(match self.code.as_str() {
            "InvalidVolume.NotFound" => NotFound(Resource::Volume),
            "InvalidSnapshot.NotFound" => NotFound(Resource::Snapshot),
            "InvalidInstanceID.NotFound" => NotFound(Resource::Instance),
            "InvalidAttachment.NotFound" => NotFound(Resource::Attachment),
            "InvalidVolumeID.Malformed" => MalformedId(Resource::Volume),
            "InvalidSnapshotID.Malformed" => MalformedId(Resource::Snapshot),
            "InvalidInstanceID.Malformed" => MalformedId(Resource::Instance),
            "VolumeInUse" => VolumeInUse,
            "IncorrectState" => IncorrectState {
                is_unattached: ["available", "creating", "deleting", "deleted"].iter().any(|s| self.says(s)),
            },
            "AttachmentLimitExceeded" => InstanceFull,
            "InvalidVolume.ZoneMismatch" => OtherZone,
            "InvalidDevice.InUse" => DeviceNameTaken,
            "InvalidParameterValue" if self.says("already in use") => DeviceNameTaken,
            "IdempotentParameterMismatch" if self.says("deleted") => TokenSpent,
            "IdempotentParameterMismatch" => TokenMismatch,
            "InvalidZone.NotFound" => ZoneNotFound,
            "InsufficientVolumeCapacity" | "VolumeTypeNotAvailableInZone" => ZoneCannotTakeVolume,
            "SnapshotCreationPerVolumeRateExceeded" | "ConcurrentSnapshotLimitExceeded" => SnapshotTooSoon,
            "ResourceLimitExceeded" => TooManyCopies,
            "ConcurrentTagAccess" => TagsBusy,
            "DryRunOperation" => DryRunPassed,
            _ if is_about_key => Key,
            code if code.starts_with("Incorrect") => IncorrectOtherState,
            _ => return None,
        })
    }

    /// Whether EC2 refused the call because the resource does not exist, or its id cannot.
    pub(crate) fn says_missing(&self, resource: Resource) -> bool {
        matches!(self.refusal(), Some(Refusal::NotFound(it) | Refusal::MalformedId(it)) if it == resource)
    }

    /// Whether EC2 refused the call because it does not know an id. It may do that for a new resource too.
    pub(crate) fn says_unknown_id(&self) -> bool {
        matches!(self.refusal(), Some(Refusal::NotFound(it)) if it != Resource::Attachment)
    }

    /// Whether EC2 refused the call and named this volume in its message.
    pub(crate) fn blames(&self, volume: &VolumeId) -> bool {
        self.class == Class::Refused && self.says(volume.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::{Refusal::*, *};

    #[test]
    fn a_refusal_depends_on_the_class_the_code_and_the_message() {
        let unattached = |is_unattached| Some(IncorrectState { is_unattached });
        for (class, code, message, expected) in [
            (Class::Refused, "InvalidVolume.NotFound", "", Some(NotFound(Resource::Volume))),
            (Class::Unknown, "InvalidVolume.NotFound", "", None),
            (Class::Denied, "InvalidVolume.NotFound", "", None),
            (
                Class::Refused,
                "IncorrectState",
                "Volume 'vol-1' is in the 'available' state",
                unattached(true),
            ),
            (Class::Refused, "IncorrectState", "Unable to detach root volume 'vol-1'", unattached(false)),
            (Class::Refused, "IncorrectInstanceState", "", Some(IncorrectOtherState)),
            (Class::Refused, "InvalidParameterValue", "/dev/xvdaa is Already In Use", Some(DeviceNameTaken)),
            (Class::Refused, "InvalidParameterValue", "/dev/x is not a valid name", None),
            (Class::Refused, "IdempotentParameterMismatch", "its volume is deleted", Some(TokenSpent)),
            (Class::Refused, "IdempotentParameterMismatch", "the parameters differ", Some(TokenMismatch)),
            (Class::Refused, "CustomerKeyHasBeenRevoked", "", Some(Key)),
            (Class::Denied, "KMS.AccessDenied", "", Some(Key)),
        ] {
            let failure = Failure::new("AttachVolume", class, code, message);
            assert_eq!(failure.refusal(), expected, "{class:?} {code} {message}");
        }
    }
}
