//! The one mapping from errors to gRPC status codes.

use tonic::{Code, Status};

use crate::model::{Error, Kind};

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let code = match error.kind {
            Kind::InvalidArgument => Code::InvalidArgument,
            Kind::NotFound => Code::NotFound,
            Kind::AlreadyExists => Code::AlreadyExists,
            Kind::FailedPrecondition => Code::FailedPrecondition,
            Kind::OutOfRange => Code::OutOfRange,
            Kind::ResourceExhausted => Code::ResourceExhausted,
            Kind::PermissionDenied => Code::PermissionDenied,
            Kind::Aborted => Code::Aborted,
            Kind::Unavailable => Code::Unavailable,
            Kind::Internal => Code::Internal,
        };
        // The message travels in a header, and clients drop a reply whose headers are too large.
        let mut message = error.message;
        message.truncate(message.floor_char_boundary(2048));
        Self::new(code, message)
    }
}
