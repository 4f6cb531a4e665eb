//! Puts another volume behind a name: a PersistentVolumeClaim, or the id of a Nomad volume.
//!
//! A move (`relocate.rs`) does that for a group of volumes, with copies in another zone. `group.rs` has the
//! order of its steps, and each step has a file: `block`, `snapshot`, `copy`, `swap` and `clean_up`. They
//! are methods of [`run::Run`]. `restore/` does it with volumes from earlier snapshots. `docs/stored-formats.md` describes
//! the record that they leave.
//!
//! One write decides the outcome: the swap, which tags a source with the id of its copy. Before the swap,
//! a copy is trusted only by the run that has watched the source ever since its snapshot, and any other run
//! deletes it. After the first swap in a group, every run goes forward.

mod abort;
mod block;
mod clean_up;
mod copy;
pub(crate) mod evacuate;
mod group;
mod halt;
mod lock;
mod mover;
mod plan;
pub(crate) mod prune;
mod record;
mod relocate;
pub(crate) mod restore;
mod run;
mod snapshot;
mod swap;

pub use mover::{Gate, Mover, Options, Stage, Status, Subject};
pub use plan::Plan;
pub use relocate::{Aftermath, Failed, GroupMove};
