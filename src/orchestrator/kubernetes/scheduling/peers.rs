//! Which pods an affinity term or a spread constraint concerns.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::{
    api::core::v1::{PodAffinityTerm, PodSpec},
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::core::{Selector, SelectorExt};

use super::pods::{affinity, anti_affinity};
use crate::model::Map;

/// No label can have this value.
const ANOTHER_VALUE: &str = "*";

/// A pod, as far as a selector can see it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Identity {
    pub namespace: String,
    pub labels: Map,
}

/// The label keys and values that some pods' selectors name.
#[derive(Default)]
pub(super) struct Vocabulary(BTreeMap<String, BTreeSet<String>>);

/// An affinity or anti-affinity term, or a spread constraint, ready to be matched against many pods.
pub(super) struct Term {
    pub topology_key: String,
    selector: Option<Selector>,
    /// `None` stands for every namespace.
    namespaces: Option<Vec<String>>,
}

impl Vocabulary {
    pub fn add(&mut self, spec: &PodSpec) {
        let terms = affinity(spec).iter().chain(anti_affinity(spec)).map(|term| &term.label_selector);
        let spreads = spec.topology_spread_constraints.iter().flatten().map(|it| &it.label_selector);
        for selector in terms.chain(spreads).flatten() {
            for (key, value) in selector.match_labels.iter().flatten() {
                self.0.entry(key.clone()).or_default().insert(value.clone());
            }
            for expression in selector.match_expressions.iter().flatten() {
                let values = expression.values.iter().flatten().cloned();
                self.0.entry(expression.key.clone()).or_default().extend(values);
            }
        }
    }

    /// Drops from `labels` all that those selectors cannot tell apart, so that most pods come out alike.
    pub fn reduce(&self, mut labels: Map) -> Map {
        labels.retain(|key, value| {
            let Some(named) = self.0.get(key) else { return false };
            if !named.contains(value) {
                ANOTHER_VALUE.clone_into(value);
            }
            true
        });
        labels
    }
}

impl Term {
    /// `namespace` is that of the pod that has the term. Namespaces' labels are not read, so `if_unsure` says
    /// whether a selector on those labels is assumed to match.
    pub fn of_affinity(term: &PodAffinityTerm, namespace: &str, if_unsure: bool) -> Self {
        let named = term.namespaces.clone().unwrap_or_default();
        let namespaces = match &term.namespace_selector {
            Some(selector) if if_unsure || *selector == LabelSelector::default() => None,
            None if named.is_empty() => Some(vec![namespace.to_owned()]),
            _ => Some(named),
        };
        Self { namespaces, ..Self::within(namespace, &term.topology_key, term.label_selector.as_ref()) }
    }

    pub fn within(namespace: &str, topology_key: &str, selector: Option<&LabelSelector>) -> Self {
        Self {
            topology_key: topology_key.to_owned(),
            selector: selector.and_then(|it| Selector::try_from(it.clone()).ok()),
            namespaces: Some(vec![namespace.to_owned()]),
        }
    }

    pub fn matches(&self, pod: &Identity) -> bool {
        self.namespaces.as_ref().is_none_or(|namespaces| namespaces.contains(&pod.namespace))
            && self.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
    }
}
