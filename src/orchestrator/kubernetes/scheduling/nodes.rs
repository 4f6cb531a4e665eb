//! The scheduler's filters that need only the pod and the node.

use k8s_openapi::api::core::v1::{
    Node, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, PodSpec, Taint, Toleration,
};
use kube::ResourceExt;

use crate::orchestrator::kubernetes::objects;

pub fn selects(selector: &NodeSelector, node: &Node) -> bool {
    let holds = |term: &NodeSelectorTerm| {
        let (labels, fields) = (term.match_expressions.iter().flatten(), term.match_fields.iter().flatten());
        let mut verdicts = labels
            .map(|requirement| meets(requirement, node.labels().get(&requirement.key)))
            .chain(fields.map(|requirement| meets(requirement, node.metadata.name.as_ref())))
            .peekable();
        verdicts.peek().is_some() && verdicts.all(|is_met| is_met)
    };
    selector.node_selector_terms.iter().any(holds)
}

fn meets(requirement: &NodeSelectorRequirement, value: Option<&String>) -> bool {
    let values = requirement.values.as_deref().unwrap_or_default();
    let number = |text: Option<&String>| text?.parse::<i64>().ok();
    let numbers = number(value).zip(number(values.first()));
    match requirement.operator.as_str() {
        "In" => value.is_some_and(|value| values.contains(value)),
        "NotIn" => value.is_none_or(|value| !values.contains(value)),
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers.is_some_and(|(value, bound)| value > bound),
        "Lt" => numbers.is_some_and(|(value, bound)| value < bound),
        _ => false,
    }
}

/// Whether a node would take the pod, if it had the room and the volumes.
pub fn admits(node: &Node, spec: &PodSpec) -> bool {
    is_schedulable(node) && matches_node_affinity(spec, node) && tolerates_taints(spec, node)
}

pub(super) fn is_schedulable(node: &Node) -> bool {
    objects::is_ready(node)
        && node.spec.as_ref().and_then(|spec| spec.unschedulable) != Some(true)
        && node.metadata.deletion_timestamp.is_none()
}

pub(super) fn matches_node_affinity(spec: &PodSpec, node: &Node) -> bool {
    let affinity = spec.affinity.as_ref().and_then(|affinity| affinity.node_affinity.as_ref());
    let required = affinity.and_then(|it| it.required_during_scheduling_ignored_during_execution.as_ref());
    spec.node_selector.iter().flatten().all(|(key, value)| node.labels().get(key) == Some(value))
        && required.is_none_or(|selector| selects(selector, node))
}

pub(super) fn tolerates_taints(spec: &PodSpec, node: &Node) -> bool {
    let tolerations = spec.tolerations.as_deref().unwrap_or_default();
    let mut taints = objects::taints(node).iter().filter(|taint| taint.effect != "PreferNoSchedule");
    taints.all(|taint| tolerations.iter().any(|toleration| tolerates(toleration, taint)))
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let is_any_or =
        |given: &Option<String>, word: &str| given.as_deref().is_none_or(|it| it.is_empty() || it == word);
    is_any_or(&toleration.effect, &taint.effect)
        && is_any_or(&toleration.key, &taint.key)
        && match toleration.operator.as_deref().unwrap_or("Equal") {
            "Exists" => true,
            "Equal" => {
                toleration.value.as_deref().unwrap_or_default() == taint.value.as_deref().unwrap_or_default()
            }
            _ => false,
        }
}
