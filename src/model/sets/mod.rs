//! Sets of snapshots: when they are taken, what their tags say, and which of them are kept.

mod manifest;
mod retention;
mod schedule;
mod set;

pub(crate) use manifest::{Manifest, Member, Platform, claim_key, inherited_by_volumes};
pub(crate) use retention::outdated;
pub(crate) use schedule::{Keep, Schedule, region};
pub(crate) use set::{Set, State};
use sha2::{Digest, Sha256};

/// Returns the first 32 hexadecimal digits of a text's SHA-256.
pub(crate) fn digest(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..16])
}
