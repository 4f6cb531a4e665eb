//! The default rules of five other autoscalers, as their documentation gives them.

use crate::{
    ebs::{self, Limit, Score, View},
    traces::Trace,
};

pub type Rule = fn(&View) -> Option<f64>;

pub const PEERS: [(&str, Rule); 5] = [
    ("RDS", rds),
    ("pvc-autoresizer", pvc_autoresizer),
    ("DevOps-Nirvana", devops_nirvana),
    ("Gardener", gardener),
    ("Autopilot", autopilot),
];

pub fn scores(trace: &Trace, limit: Limit) -> [Score; 5] {
    PEERS.map(|(_, rule)| ebs::run(trace, limit, rule))
}

/// Returns the least mean unused space of the peers that were never full.
pub fn leanest(scores: &[Score]) -> Option<f64> {
    scores.iter().filter(|score| score.full_minutes == 0).map(|score| score.mean_unused_gib).reduce(f64::min)
}

/// Returns the size, if more than `share` of it has been used in each of the last `minutes` samples.
fn size_if_above(view: &View, share: f64, minutes: usize) -> Option<f64> {
    let recent = view.samples.get(view.samples.len().checked_sub(minutes)?..)?;
    recent.iter().all(|(used, size)| *used > share * size).then_some(recent.last()?.1)
}

fn has_waited(view: &View, minutes: usize) -> bool {
    view.last_request.is_none_or(|last| view.minute - last >= minutes)
}

fn rds(view: &View) -> Option<f64> {
    let size = size_if_above(view, 0.9, 5).filter(|_| has_waited(view, 360) && !view.is_optimizing)?;
    let last_hour = view.samples.last()?.0 - view.samples[view.samples.len().saturating_sub(61)].0;
    Some(size + (7.0 * last_hour).max(size / 10.0).max(10.0))
}

fn pvc_autoresizer(view: &View) -> Option<f64> {
    size_if_above(view, 0.9, 1).filter(|_| !view.is_resizing).map(|size| size + size / 10.0)
}

fn devops_nirvana(view: &View) -> Option<f64> {
    size_if_above(view, 0.8, 5).filter(|_| has_waited(view, 370)).map(|size| size + (size / 5.0).max(1.0))
}

fn gardener(view: &View) -> Option<f64> {
    let is_polling = view.minute.is_multiple_of(5) && !view.is_resizing;
    size_if_above(view, 0.8, 1).filter(|_| is_polling).map(|size| size + (size / 10.0).max(1.0))
}

fn autopilot(view: &View) -> Option<f64> {
    size_if_above(view, 0.8, 1).filter(|_| has_waited(view, 5)).map(|size| size + size / 2.0)
}
