//! The decisions of an unpublish: what DetachVolume's answer and a read prove together. Nothing here does I/O.

use tokio::time::Instant;

use crate::{
    ec2::{Class, Failure, Reading, Refusal, Resource, timing::TO_BEGIN_DETACH},
    model::{Attachment, Error, Kind, Result},
};

/// How many times DetachVolume is sent, while its outcome stays unknown, before the caller gets the error.
const UNKNOWN_ASKS: u32 = 3;

/// What DetachVolume said.
pub(super) enum Answer {
    /// If the attachment `is_old`, no read can date from before it was made. A read without it then
    /// proves the detach.
    Accepted {
        is_old: bool,
    },
    NotAttached(Failure),
    /// EC2 does not know the volume or the instance. It `may_be_too_new`.
    UnknownId {
        failure: Failure,
        may_be_too_new: bool,
    },
    Refused(Failure),
    Unknown(Failure),
}

impl Answer {
    /// A call that never reached EC2, or was throttled, says nothing about the attachment, and is an error.
    pub fn from_failure(failure: Failure, may_be_too_new: bool) -> Result<Self> {
        match failure.class {
            Class::NotSent | Class::Throttled => Err(failure.into()),
            Class::Unknown => Ok(Self::Unknown(failure)),
            Class::Refused if failure.says_unknown_id() => Ok(Self::UnknownId { failure, may_be_too_new }),
            Class::Refused if says_not_attached(&failure) => Ok(Self::NotAttached(failure)),
            // A policy that tests tags denies calls on what no longer exists, so a denial needs a read too.
            Class::Refused | Class::Denied => Ok(Self::Refused(failure)),
        }
    }

    pub fn failure(&self) -> Option<&Failure> {
        match self {
            Self::Accepted { .. } => None,
            Self::NotAttached(failure)
            | Self::UnknownId { failure, .. }
            | Self::Refused(failure)
            | Self::Unknown(failure) => Some(failure),
        }
    }
}

/// What a read shows of the attachment.
pub(super) type Seen = Reading<Option<Attachment>>;

#[derive(Debug, PartialEq)]
pub(super) enum Verdict<'a> {
    Detached,
    Unsure(Next),
    /// EC2 has begun the detach, and has not finished it.
    Stalled(&'a Attachment),
}

#[derive(Debug, PartialEq)]
pub(super) enum Next {
    Read,
    /// Send DetachVolume again.
    Ask {
        force: bool,
    },
}

/// The DetachVolume calls that one unpublish has made.
pub(super) struct Detach {
    /// The latest answer.
    pub answer: Answer,
    /// When the first answer came, or the first after "not attached".
    pub began: Instant,
    /// When the latest answer came.
    pub asked: Instant,
    pub asks: u32,
    pub is_forced: bool,
    /// Whether to fail if EC2 says "not attached" and a fresh read disagrees. That is so once a call has
    /// followed a fresh read of the attachment.
    pub is_refusal_final: bool,
}

impl Detach {
    /// Records the answer to a repeat of the call.
    pub fn record(&mut self, answer: Answer, force: bool) {
        (self.asked, self.asks) = (Instant::now(), self.asks + 1);
        // The volume may have been attached since EC2 said that it was not, and an earlier read would hide that.
        if matches!(self.answer, Answer::NotAttached(_)) {
            self.began = self.asked;
        }
        self.is_forced |= force && matches!(answer, Answer::Accepted { .. });
        self.answer = answer;
    }

    pub fn judge<'a>(&self, reading: &'a Seen) -> Result<Verdict<'a>> {
        let (read, ask) = (Verdict::Unsure(Next::Read), Verdict::Unsure(Next::Ask { force: false }));
        match (&reading.value, &self.answer) {
            (None, Answer::Accepted { is_old: true } | Answer::NotAttached(_)) => Ok(Verdict::Detached),
            (None, _) if reading.is_newer_than(self.began) => Ok(Verdict::Detached),
            // This read may date from before the attach. If EC2 refuses a second detach, that settles it.
            (None, Answer::Accepted { .. }) => Ok(ask),
            (None, Answer::UnknownId { may_be_too_new: false, .. }) => Ok(Verdict::Detached),
            (None, Answer::Refused(_) | Answer::UnknownId { .. }) => Ok(read),
            (Some(_), Answer::UnknownId { may_be_too_new: true, .. }) => Ok(ask),
            (_, Answer::Unknown(_)) if self.asks < UNKNOWN_ASKS => Ok(ask),
            (_, Answer::Unknown(failure)) => Err(failure.clone().into()),
            (Some(_), Answer::NotAttached(_) | Answer::UnknownId { .. })
                if !reading.is_newer_than(self.asked) =>
            {
                Ok(read)
            }
            // A late AttachVolume may have landed between the refusal and the read.
            (Some(_), Answer::NotAttached(_)) if !self.is_refusal_final => Ok(ask),
            (Some(held), Answer::NotAttached(failure) | Answer::UnknownId { failure, .. }) => {
                Err(refused(failure, held))
            }
            (Some(held), Answer::Refused(failure)) if !held.is_leaving() => Err(refused(failure, held)),
            (Some(held), Answer::Accepted { .. } | Answer::Refused(_)) => Ok(Verdict::Stalled(held)),
        }
    }

    /// Decides the next step for a stalled detach.
    pub fn judge_stall(&self, held: &Attachment, reading: &Seen, may_force: bool) -> Next {
        if may_force && !self.is_forced && reading.is_newer_than(self.began) {
            Next::Ask { force: true }
        } else if !held.is_leaving() && reading.is_newer_than(self.asked + TO_BEGIN_DETACH) {
            // It was attached again, or EC2 dropped the request.
            Next::Ask { force: false }
        } else {
            Next::Read
        }
    }
}

fn says_not_attached(failure: &Failure) -> bool {
    let resources = [Resource::Attachment, Resource::Volume, Resource::Instance];
    // IncorrectState has other causes too, such as that it is the root volume.
    failure.refusal() == Some(Refusal::IncorrectState { is_unattached: true })
        || resources.into_iter().any(|resource| failure.says_missing(resource))
}

fn refused(failure: &Failure, held: &Attachment) -> Error {
    let kind = if failure.class == Class::Denied { Kind::PermissionDenied } else { Kind::Internal };
    Error::new(kind, format!("EC2 shows it {}, but {failure}", held.state))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::{Verdict::*, *};
    use crate::model::{AttachmentState, examples::attachment};

    #[test]
    fn a_detach_needs_a_fresh_read_or_an_answer_that_agrees() {
        let failed =
            |class, code| Answer::from_failure(Failure::new("DetachVolume", class, code, ""), true).unwrap();
        let too_new = || failed(Class::Refused, "InvalidVolume.NotFound");
        let not_attached = || failed(Class::Refused, "InvalidAttachment.NotFound");
        let denied = || failed(Class::Denied, "UnauthorizedOperation");
        let unknown = || failed(Class::Unknown, "Timeout");
        let accepted = |is_old| Answer::Accepted { is_old };
        let [attached, leaving] =
            [AttachmentState::Attached, AttachmentState::Detaching].map(|it| attachment("i-1", it));
        let (read, ask) = (|| Ok(Unsure(Next::Read)), || Ok(Unsure(Next::Ask { force: false })));
        // Each row has the answer, the number of calls, the read, and whether it is fresh.
        let rows = [
            (accepted(true), 1, None, false, Ok(Detached)),
            (accepted(false), 1, None, false, ask()),
            (accepted(false), 1, None, true, Ok(Detached)),
            (accepted(true), 1, Some(&leaving), true, Ok(Stalled(&leaving))),
            (not_attached(), 1, None, false, Ok(Detached)),
            (not_attached(), 1, Some(&attached), false, read()),
            (not_attached(), 1, Some(&attached), true, ask()),
            (not_attached(), 2, Some(&attached), true, Err(Kind::Internal)),
            (too_new(), 1, None, false, read()),
            (too_new(), 1, None, true, Ok(Detached)),
            (too_new(), 1, Some(&attached), false, ask()),
            (denied(), 1, None, false, read()),
            (denied(), 1, None, true, Ok(Detached)),
            (denied(), 1, Some(&attached), false, Err(Kind::PermissionDenied)),
            (denied(), 1, Some(&leaving), false, Ok(Stalled(&leaving))),
            (unknown(), 1, None, false, ask()),
            (unknown(), UNKNOWN_ASKS, None, false, Err(Kind::Unavailable)),
        ];
        let now = Instant::now();
        for (row, (answer, asks, shown, is_fresh, expected)) in rows.into_iter().enumerate() {
            let detach =
                Detach { answer, began: now, asked: now, asks, is_forced: false, is_refusal_final: asks > 1 };
            let reading = Reading::example(shown.cloned(), now, is_fresh);
            assert_eq!(detach.judge(&reading).map_err(|error| error.kind), expected, "row {row}");
        }
    }

    #[test]
    fn a_stalled_detach_is_forced_once_and_only_on_a_fresh_read() {
        let [attached, leaving] =
            [AttachmentState::Attached, AttachmentState::Detaching].map(|it| attachment("i-1", it));
        let (began, zero) = (Instant::now(), Duration::ZERO);
        // Each row has the attachment, the time from the first answer to the read, whether the read is
        // fresh, whether force is allowed by now, and whether it has been used.
        let rows = [
            (&leaving, zero, true, false, false, Next::Read),
            (&leaving, zero, true, true, false, Next::Ask { force: true }),
            (&leaving, zero, false, true, false, Next::Read),
            (&leaving, zero, true, true, true, Next::Read),
            (&attached, zero, true, false, false, Next::Read),
            (&attached, TO_BEGIN_DETACH, true, false, false, Next::Ask { force: false }),
            (&leaving, TO_BEGIN_DETACH, true, false, false, Next::Read),
        ];
        for (row, (held, after, is_fresh, may_force, is_forced, expected)) in rows.into_iter().enumerate() {
            let detach = Detach {
                answer: Answer::Accepted { is_old: true },
                began,
                asked: began,
                asks: 1,
                is_forced,
                is_refusal_final: false,
            };
            let reading = Reading::example(Some(held.clone()), began + after, is_fresh);
            assert_eq!(detach.judge_stall(held, &reading, may_force), expected, "row {row}");
        }
    }
}
