//! Tells from a pod's status and Events whether it runs, and what Kubernetes says is wrong. Nothing here does
//! I/O.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{ContainerStatus, Event, Node, Pod, PodCondition};
use kube::ResourceExt;

use super::{objects, scheduling};
use crate::orchestrator::{
    inspection::{Obstacle, Owner, Phase, VolumeError, WorkloadFacts},
    usage::ClaimName,
};

/// How long past its grace period a pod may take to go.
const TERMINATION_ALLOWANCE: SignedDuration = SignedDuration::from_secs(60);
const ZONE_REASONS: [&str; 3] =
    ["volume node affinity conflict", "persistentvolume's node affinity", "no available volume zone"];
const VOLUME_EVENTS: [&str; 4] =
    ["SuccessfulAttachVolume", "FailedAttachVolume", "FailedMount", "FailedMapVolume"];

pub(super) fn of(pod: &Pod, nodes: &BTreeMap<String, Node>) -> WorkloadFacts {
    let (namespace, name) = (pod.namespace().unwrap_or_default(), pod.name_any());
    let node = pod.spec.as_ref().and_then(|spec| spec.node_name.clone());
    let (phase, said) = phase(pod, node.as_deref(), nodes);
    let zones = pod.spec.as_ref().filter(|_| node.is_none()).map(|spec| {
        nodes.values().filter(|node| scheduling::admits(node, spec)).filter_map(objects::zone).collect()
    });
    let claim = |name| ClaimName::Kubernetes { namespace: namespace.clone(), name };
    WorkloadFacts {
        claims: objects::claims(pod).into_iter().map(claim).collect(),
        name: format!("pod {name}"),
        owner: Owner::Pod { namespace, name },
        node,
        phase,
        said,
        volume_errors: Vec::new(),
        has_logged_no_space: false,
        zones,
        unread: Vec::new(),
    }
}

/// `volumes` are the names of the PersistentVolumes of the pod's claims.
pub(super) fn add_events(facts: &mut WorkloadFacts, events: &[Event], volumes: &[String]) {
    let is_about = |event: &Event, volume: &str| {
        event.reason.as_deref().is_some_and(|reason| VOLUME_EVENTS.contains(&reason))
            && event.message.as_ref().is_some_and(|message| message.contains(&format!("\"{volume}\"")))
    };
    for volume in volumes {
        let last = events.iter().rfind(|event| is_about(event, volume)).filter(|event| is_warning(event));
        facts.volume_errors.extend(last.map(|event| VolumeError {
            is_mount: event.reason.as_deref() != Some("FailedAttachVolume"),
            message: event.message.clone().unwrap_or_default(),
        }));
    }
    let others = events.iter().filter(|event| {
        event.reason.as_deref() != Some("FailedScheduling") && !volumes.iter().any(|it| is_about(event, it))
    });
    facts.said = facts.said.take().or_else(|| last_warning(others));
}

pub(super) fn last_warning<'a>(events: impl IntoIterator<Item = &'a Event>) -> Option<String> {
    events.into_iter().filter(|event| is_warning(event)).last()?.message.clone()
}

fn is_warning(event: &Event) -> bool {
    event.type_.as_deref() == Some("Warning")
}

fn phase(pod: &Pod, node: Option<&str>, nodes: &BTreeMap<String, Node>) -> (Phase, Option<String>) {
    let status = pod.status.as_ref();
    let reported = status.and_then(|status| status.phase.as_deref()).unwrap_or("Pending");
    if objects::has_ended(pod) {
        let why = status.and_then(|status| status.message.clone()).or_else(|| container_trouble(pod));
        let why = why.map(|why| format!(": {why}")).unwrap_or_default();
        return (Phase::Ended, Some(format!("its phase is {reported}{why}")));
    }
    let Some(node) = node else {
        let said = unmet(pod, "PodScheduled").and_then(|condition| condition.message.clone());
        return (Phase::Unplaced(obstacle(said.as_deref().unwrap_or_default())), said);
    };
    match nodes.get(node).map(objects::is_ready) {
        None => return (Phase::Lost, Some(format!("its Node, {node}, is deleted"))),
        Some(false) => return (Phase::Lost, Some(format!("its Node, {node}, is not ready"))),
        Some(true) => {}
    }
    if let Some(due) = &pod.metadata.deletion_timestamp {
        let is_late = Timestamp::now().duration_since(due.0) > TERMINATION_ALLOWANCE;
        let phase = if is_late { Phase::Terminating } else { Phase::Ended };
        return (phase, Some(format!("it is being deleted, and is due to be gone at {}", due.0)));
    }
    if !objects::has_mounted_its_volumes(pod) {
        return (Phase::Mounting, None);
    }
    let said = container_trouble(pod)
        .or_else(|| unmet(pod, "Ready").map(|it| it.message.clone().unwrap_or("it is not ready".to_owned())))
        .or_else(|| (reported != "Running").then(|| format!("its phase is {reported}")));
    (if said.is_some() { Phase::Failing } else { Phase::Running }, said)
}

fn unmet<'a>(pod: &'a Pod, condition: &str) -> Option<&'a PodCondition> {
    pod.status.as_ref()?.conditions.as_ref()?.iter().find(|it| it.type_ == condition && it.status != "True")
}

fn obstacle(said: &str) -> Obstacle {
    let said = said.to_ascii_lowercase();
    if ZONE_REASONS.iter().any(|reason| said.contains(reason)) {
        Obstacle::Zone
    } else if said.contains("volume") {
        Obstacle::Volume
    } else {
        Obstacle::Other
    }
}

fn container_trouble(pod: &Pod) -> Option<String> {
    let trouble = |container: &ContainerStatus| {
        let state = container.state.as_ref()?;
        let (what, more) = match (&state.waiting, &state.terminated) {
            (Some(waiting), _) => (
                format!("is waiting ({})", waiting.reason.as_deref().unwrap_or("no reason")),
                &waiting.message,
            ),
            (_, Some(ended)) if ended.exit_code != 0 => {
                let reason = ended.reason.as_deref().unwrap_or("no reason");
                (format!("has exited with {} ({reason})", ended.exit_code), &ended.message)
            }
            _ => return None,
        };
        let more = more.as_ref().map(|more| format!(": {more}")).unwrap_or_default();
        Some(format!("container {} {what}{more}", container.name))
    };
    let status = pod.status.as_ref()?;
    [&status.init_container_statuses, &status.container_statuses]
        .into_iter()
        .flatten()
        .flatten()
        .find_map(trouble)
}
