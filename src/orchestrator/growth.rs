//! What the steward asks of either orchestrator in order to grow volumes.

use std::{collections::BTreeMap, net::SocketAddr};

use super::{
    claims::{Claim, Claims},
    usage::Resize,
};
use crate::model::{Result, VolumeId, growth::Policy, shell_word};

/// A claim that is bound to one of this driver's volumes.
pub(crate) struct Candidate {
    pub claim: Claim,
    pub volume: VolumeId,
    /// The nodes that the orchestrator has attached it to. No other may speak for it. The text says why they are unknown.
    pub nodes: Result<Vec<String>, String>,
    pub wish: Wish,
    pub is_moving: bool,
    pub resize: Option<Resize>,
    /// The size that the orchestrator believes it has, if that decides whether it grows.
    pub recorded_gib: Option<u32>,
    pub quota: Option<Quota>,
    /// What a change of the claim is conditional on.
    pub version: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Wish {
    None,
    Grow(Policy),
    /// It has opted in, and this other autoscaler manages it.
    ManagedBy(&'static str),
    /// It has tried to opt in. The text says what is wrong.
    Mistaken(String),
}

/// The largest size that the orchestrator would let a claim ask for.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Quota {
    pub size_gib: u32,
    /// Such as `the ResourceQuota storage`.
    pub name: String,
}

/// Who calls ModifyVolume for a step.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Resizer {
    Orchestrator,
    Steward,
}

pub(crate) trait Growing: Claims {
    /// The most that one page of records may hold.
    const PAGE_BYTES: usize;

    fn candidates(&self) -> impl Future<Output = Result<Vec<Candidate>>> + Send;

    /// Returns where each node's plugin serves its usage. It looks for the plugins in `namespaces`.
    fn node_plugins(
        &self,
        namespaces: &[String],
    ) -> impl Future<Output = Result<BTreeMap<String, SocketAddr>>> + Send;

    /// Does the orchestrator's part of a step. Fails as `Aborted` if the claim has changed, or on Nomad has begun to move.
    fn request(
        &self,
        candidate: &Candidate,
        size_gib: u32,
        is_dry_run: bool,
    ) -> impl Future<Output = Result<Resizer>> + Send;

    /// Returns the stored pages of records, by number.
    fn load_pages(&self) -> impl Future<Output = Result<BTreeMap<usize, String>>> + Send;

    fn store_page(&self, number: usize, text: String) -> impl Future<Output = Result<()>> + Send;
}

impl Candidate {
    pub fn known_nodes(&self) -> &[String] {
        self.nodes.as_deref().unwrap_or_default()
    }
}

/// Returns the command that lets a StorageClass expand volumes.
pub(crate) fn allow_expansion(class: &str) -> String {
    format!(r#"kubectl patch storageclass {} -p '{{"allowVolumeExpansion":true}}'"#, shell_word(class))
}

impl From<Result<Option<Policy>>> for Wish {
    fn from(parsed: Result<Option<Policy>>) -> Self {
        parsed.map_or_else(
            |error| Self::Mistaken(error.message),
            |policy| policy.map_or(Self::None, Self::Grow),
        )
    }
}
