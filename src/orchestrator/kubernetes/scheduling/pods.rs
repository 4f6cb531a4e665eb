//! What a pod takes from its node, and asks of the pods around it.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{Container, Pod, PodAffinityTerm, PodSpec},
    apimachinery::pkg::api::resource::Quantity,
};
use kube::ResourceExt;

use crate::{
    model::Map,
    orchestrator::kubernetes::{objects, quantity},
};

pub(super) type Amounts = BTreeMap<String, i128>;

/// The parts of a pod that affect where other pods can be scheduled.
#[derive(Clone)]
pub struct PodSummary {
    pub uid: String,
    pub name: String,
    pub namespace: String,
    pub node: Option<String>,
    pub claims: Vec<String>,
    pub(super) labels: Map,
    pub(super) requests: Amounts,
    pub(super) host_ports: Vec<i32>,
    pub(super) anti_affinity: Vec<PodAffinityTerm>,
}

impl PodSummary {
    pub fn of(pod: &Pod) -> Self {
        let empty = PodSpec::default();
        let spec = pod.spec.as_ref().unwrap_or(&empty);
        let ports = spec.containers.iter().flat_map(|container| container.ports.iter().flatten());
        Self {
            uid: pod.uid().unwrap_or_default(),
            name: pod.name_any(),
            namespace: pod.namespace().unwrap_or_default(),
            claims: objects::claims(pod),
            labels: pod.labels().clone(),
            requests: requests(spec),
            host_ports: ports.filter_map(|port| port.host_port).collect(),
            anti_affinity: anti_affinity(spec).to_vec(),
            node: spec.node_name.clone(),
        }
    }
}

pub(super) fn affinity(spec: &PodSpec) -> &[PodAffinityTerm] {
    let rules = spec.affinity.as_ref().and_then(|affinity| affinity.pod_affinity.as_ref());
    rules.and_then(|it| it.required_during_scheduling_ignored_during_execution.as_deref()).unwrap_or_default()
}

pub(super) fn anti_affinity(spec: &PodSpec) -> &[PodAffinityTerm] {
    let rules = spec.affinity.as_ref().and_then(|affinity| affinity.pod_anti_affinity.as_ref());
    rules.and_then(|it| it.required_during_scheduling_ignored_during_execution.as_deref()).unwrap_or_default()
}

/// A pod's effective requests: its sidecars, plus either all its containers or its largest init container,
/// whichever is more.
fn requests(spec: &PodSpec) -> Amounts {
    let of =
        |container: &Container| amounts(container.resources.as_ref().and_then(|it| it.requests.as_ref()));
    let (sidecars, inits): (Vec<_>, Vec<_>) =
        spec.init_containers.iter().flatten().partition(|it| it.restart_policy.as_deref() == Some("Always"));
    let containers = spec
        .containers
        .iter()
        .map(of)
        .fold(Amounts::new(), |sum, more| merged(sum, more, i128::saturating_add));
    let most = inits.into_iter().map(of).fold(containers, |most, other| merged(most, other, i128::max));
    let mut total =
        sidecars.into_iter().map(of).fold(most, |sum, more| merged(sum, more, i128::saturating_add));
    total.extend(amounts(spec.resources.as_ref().and_then(|it| it.requests.as_ref())));
    total.insert("pods".to_owned(), 1000);
    merged(total, amounts(spec.overhead.as_ref()), i128::saturating_add)
}

fn merged(mut amounts: Amounts, others: Amounts, combine: fn(i128, i128) -> i128) -> Amounts {
    for (resource, other) in others {
        let amount = amounts.entry(resource).or_default();
        *amount = combine(*amount, other);
    }
    amounts
}

pub(super) fn amounts(quantities: Option<&BTreeMap<String, Quantity>>) -> Amounts {
    let amount = |(resource, text): (&String, _)| Some((resource.clone(), quantity::value(text)?));
    quantities.into_iter().flatten().filter_map(amount).collect()
}
