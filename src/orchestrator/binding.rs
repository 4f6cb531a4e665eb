//! An orchestrator's part in moving a volume to another zone.

use futures::future::BoxFuture;

use crate::model::{Result, Volume, Zone};

/// How far a call has got. One that is waiting is simply called again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Done,
    /// For what, in words that follow "waiting for".
    Waiting(String),
}

/// The name by which workloads know a volume: a claim, or a Nomad volume's id.
///
/// Each call looks at the orchestrator afresh and waits for nothing. It may be cut off at any await, or
/// repeated after it is done.
pub trait Binding: Send + Sync {
    /// Refuses a move whose `repoint` is sure to fail. It changes nothing.
    fn check<'a>(&'a self, _to: &'a Zone) -> BoxFuture<'a, Result<()>> {
        Box::pin(async { Ok(()) })
    }

    /// Saves what the other calls need, and keeps new users away. Done once there are no users.
    fn hold<'a>(&'a self, to: &'a Zone) -> BoxFuture<'a, Result<Step>>;

    /// Gives the name to the copy.
    fn repoint<'a>(&'a self, copy: &'a Volume) -> BoxFuture<'a, Result<Step>>;

    /// Drops what was saved, once the name is the copy's.
    fn forget<'a>(&'a self, copy: &'a Volume) -> BoxFuture<'a, Result<()>>;

    /// Undoes `hold`. Answers with what it could not safely put back, if anything.
    fn restore(&self) -> BoxFuture<'_, Result<Option<String>>>;
}

/// For a volume that is known by its EC2 id alone.
pub struct Unbound;

impl Binding for Unbound {
    fn hold<'a>(&'a self, _: &'a Zone) -> BoxFuture<'a, Result<Step>> {
        Box::pin(async { Ok(Step::Done) })
    }

    fn repoint<'a>(&'a self, _: &'a Volume) -> BoxFuture<'a, Result<Step>> {
        Box::pin(async { Ok(Step::Done) })
    }

    fn forget<'a>(&'a self, _: &'a Volume) -> BoxFuture<'a, Result<()>> {
        Box::pin(async { Ok(()) })
    }

    fn restore(&self) -> BoxFuture<'_, Result<Option<String>>> {
        Box::pin(async { Ok(None) })
    }
}
