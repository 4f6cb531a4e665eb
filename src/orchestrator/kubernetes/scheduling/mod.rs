//! Predicts whether the scheduler would place a pod on a node if the pod's volumes were in that node's zone.
//! Nothing here does I/O.
//!
//! This mirrors the scheduler's default filters. When in doubt it says that the pod does not fit, because the
//! opposite mistake would move data for nothing.
//!
//! A view is made for some waiting pods, and keeps of the others only what bears on those. So it holds no
//! record for each pod of a large cluster, and one pod's check reads each node and each group of pods once.

mod nodes;
mod peers;
mod pods;

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{Node, NodeSpec, Pod, PodSpec, TopologySpreadConstraint};
use kube::{ResourceExt, api::ObjectMeta};

pub use self::{
    nodes::{admits, selects},
    pods::PodSummary,
};
use self::{
    nodes::{is_schedulable, matches_node_affinity, tolerates_taints},
    peers::{Identity, Term, Vocabulary},
    pods::{Amounts, affinity, amounts, anti_affinity},
};
use super::objects;

/// A cluster's nodes, and its pods that have not ended.
#[derive(Default)]
pub struct SchedulerView {
    hosts: Vec<Host>,
    host_by_name: BTreeMap<String, usize>,
    vocabulary: Vocabulary,
    /// The hosts of the pods that look alike to the waiting pods' selectors, with one entry for each pod.
    alike: BTreeMap<Identity, Vec<usize>>,
    /// The other pods' anti-affinity terms and those pods' hosts, by the namespace and the term as JSON.
    repelling: BTreeMap<(String, String), (Term, Vec<usize>)>,
    /// The uids and names of the pods that use a waiting pod's claim, by namespace and claim.
    users: BTreeMap<(String, String), BTreeMap<String, String>>,
}

struct Host {
    /// It has only its name, labels and taints.
    node: Node,
    is_schedulable: bool,
    free: Amounts,
    ports: BTreeSet<i32>,
}

/// Values of a topology key, such as zones.
type Domains<'a> = BTreeSet<&'a String>;

impl SchedulerView {
    /// Add all the nodes next, and then the pods.
    pub fn new<'a>(waiting: impl Iterator<Item = &'a Pod>) -> Self {
        let mut view = Self::default();
        for pod in waiting {
            pod.spec.iter().for_each(|spec| view.vocabulary.add(spec));
            let namespace = pod.namespace().unwrap_or_default();
            let claims = objects::claims(pod).into_iter();
            view.users.extend(claims.map(|claim| ((namespace.clone(), claim), BTreeMap::new())));
        }
        view
    }

    pub fn add_node(&mut self, node: Node) {
        let is_schedulable = is_schedulable(&node);
        let free = amounts(node.status.as_ref().and_then(|status| status.allocatable.as_ref()));
        self.host_by_name.insert(node.name_any(), self.hosts.len());
        let node = Node {
            metadata: ObjectMeta {
                name: node.metadata.name,
                labels: node.metadata.labels,
                ..Default::default()
            },
            spec: node.spec.map(|spec| NodeSpec { taints: spec.taints, ..Default::default() }),
            status: None,
        };
        self.hosts.push(Host { node, is_schedulable, free, ports: BTreeSet::new() });
    }

    pub fn add_pod(&mut self, pod: PodSummary) {
        for claim in pod.claims {
            if let Some(users) = self.users.get_mut(&(pod.namespace.clone(), claim)) {
                users.insert(pod.uid.clone(), pod.name.clone());
            }
        }
        let Some(&index) = pod.node.and_then(|name| self.host_by_name.get(&name)) else { return };
        let host = &mut self.hosts[index];
        for (resource, taken) in pod.requests {
            host.free.entry(resource).and_modify(|free| *free = free.saturating_sub(taken));
        }
        host.ports.extend(pod.host_ports);
        for term in &pod.anti_affinity {
            let key = (pod.namespace.clone(), serde_json::json!(term).to_string());
            let new = || (Term::of_affinity(term, &pod.namespace, true), Vec::new());
            self.repelling.entry(key).or_insert_with(new).1.push(index);
        }
        let identity = Identity { namespace: pod.namespace, labels: self.vocabulary.reduce(pod.labels) };
        self.alike.entry(identity).or_default().push(index);
    }

    /// The name of another pod that uses one of a waiting pod's claims.
    pub fn other_user(&self, pod: &PodSummary, claim: &str) -> Option<&String> {
        let users = self.users.get(&(pod.namespace.clone(), claim.to_owned()))?;
        users.iter().find(|(uid, _)| **uid != pod.uid).map(|(_, name)| name)
    }

    /// The nodes that could run one of the waiting pods.
    pub fn nodes_for(&self, pod: &Pod) -> Vec<&Node> {
        let spec = pod.spec.as_ref().filter(|spec| spec.resource_claims.as_ref().is_none_or(Vec::is_empty));
        let (Some(spec), summary) = (spec, PodSummary::of(pod)) else { return Vec::new() };
        let identity = Identity { namespace: summary.namespace.clone(), labels: summary.labels.clone() };
        let has_room = |host: &&Host| {
            let mut wanted = summary.requests.iter().filter(|(_, wanted)| **wanted > 0);
            host.is_schedulable
                && wanted.all(|(resource, wanted)| host.free.get(resource).is_some_and(|free| wanted <= free))
                && !summary.host_ports.iter().any(|port| host.ports.contains(port))
        };
        let mut nodes: Vec<_> = self.hosts.iter().filter(has_room).map(|host| &host.node).collect();
        nodes.retain(|node| tolerates_taints(spec, node) && matches_node_affinity(spec, node));

        let own_terms = |terms: &[_], if_unsure| -> Vec<_> {
            terms.iter().map(|term| Term::of_affinity(term, &identity.namespace, if_unsure)).collect()
        };
        for term in own_terms(affinity(spec), false) {
            let domains = self.domains(&term, self.hosts_matching(&term));
            nodes.retain(|node| is_in(node, &term.topology_key, &domains));
        }
        let own = own_terms(anti_affinity(spec), true);
        let mut forbidden = BTreeMap::<&str, Domains>::new();
        for term in &own {
            forbidden
                .entry(&term.topology_key)
                .or_default()
                .extend(self.domains(term, self.hosts_matching(term)));
        }
        for (term, hosts) in self.repelling.values().filter(|(term, _)| term.matches(&identity)) {
            forbidden.entry(&term.topology_key).or_default().extend(self.domains(term, hosts.iter()));
        }
        nodes.retain(|node| !forbidden.iter().any(|(key, domains)| is_in(node, key, domains)));

        let spreads = spec.topology_spread_constraints.iter().flatten();
        for spread in spreads.filter(|it| it.when_unsatisfiable == "DoNotSchedule") {
            let domains = self.domains_within_skew(spread, spec, &identity);
            nodes.retain(|node| is_in(node, &spread.topology_key, &domains));
        }
        nodes
    }

    fn hosts_matching<'a>(&'a self, term: &Term) -> impl Iterator<Item = &'a usize> {
        self.alike.iter().filter(|(identity, _)| term.matches(identity)).flat_map(|(_, hosts)| hosts)
    }

    fn domains<'a>(&'a self, term: &Term, hosts: impl Iterator<Item = &'a usize>) -> Domains<'a> {
        hosts.filter_map(|index| self.hosts[*index].node.labels().get(&term.topology_key)).collect()
    }

    fn domains_within_skew(
        &self,
        spread: &TopologySpreadConstraint,
        spec: &PodSpec,
        pod: &Identity,
    ) -> Domains<'_> {
        let term = Term::within(&pod.namespace, &spread.topology_key, spread.label_selector.as_ref());
        let is_counted = |node: &Node| {
            spread.node_affinity_policy.as_deref() == Some("Ignore") || matches_node_affinity(spec, node)
        };
        let nodes = self.hosts.iter().map(|host| &host.node);
        let domain_of: Vec<_> =
            nodes.map(|node| node.labels().get(&spread.topology_key).filter(|_| is_counted(node))).collect();
        let mut peers: BTreeMap<_, i32> = domain_of.iter().flatten().map(|domain| (*domain, 0)).collect();
        for domain in self.hosts_matching(&term).filter_map(|index| domain_of[*index]) {
            *peers.entry(domain).or_default() += 1;
        }
        let has_enough_domains =
            usize::try_from(spread.min_domains.unwrap_or(1)).is_ok_and(|least| peers.len() >= least);
        let fewest = peers.values().min().filter(|_| has_enough_domains).copied().unwrap_or(0);
        let added = i32::from(term.matches(pod));
        peers.retain(|_, here| *here + added - fewest <= spread.max_skew);
        peers.into_keys().collect()
    }
}

fn is_in(node: &Node, topology_key: &str, domains: &Domains) -> bool {
    node.labels().get(topology_key).is_some_and(|domain| domains.contains(domain))
}
