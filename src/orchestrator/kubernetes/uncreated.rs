//! Finds the pods that a StatefulSet cannot create, because their claims are refused, as by a quota.

use k8s_openapi::api::apps::v1::StatefulSet;
use kube::{Api, ResourceExt, api::ListParams};

use super::{api::list, pod_facts, survey::Survey};
use crate::{
    model::Result,
    orchestrator::{
        inspection::{Obstacle, Owner, Phase, WorkloadFacts},
        usage::ClaimName,
    },
};

impl Survey {
    pub(super) async fn uncreated_pods(&self, namespace: Option<&str>) -> Result<Vec<WorkloadFacts>> {
        let api = namespace.map_or_else(|| Api::all(self.client.clone()), |namespace| self.api(namespace));
        let lacking = |set: StatefulSet| {
            let wanted = set.spec.as_ref()?.replicas.unwrap_or(1);
            (set.status.as_ref().map_or(0, |status| status.replicas) < wanted).then_some(set)
        };
        let mut found = Vec::new();
        for set in list("list StatefulSets", api, ListParams::default(), lacking).await? {
            found.extend(self.first_uncreated(&set).await?);
        }
        Ok(found)
    }

    async fn first_uncreated(&self, set: &StatefulSet) -> Result<Option<WorkloadFacts>> {
        let (namespace, events) = (set.namespace().unwrap_or_default(), self.events(set).await?);
        let Some((spec, said)) = set.spec.as_ref().zip(pod_facts::last_warning(&events)) else {
            return Ok(None);
        };
        let first = spec.ordinals.as_ref().and_then(|ordinals| ordinals.start).unwrap_or(0);
        for name in (first..first.saturating_add(spec.replicas.unwrap_or(1)))
            .map(|n| format!("{}-{n}", set.name_any()))
        {
            for template in spec.volume_claim_templates.iter().flatten() {
                let claim = format!("{}-{name}", template.name_any());
                if said.contains(&claim) && self.get_claim(&namespace, &claim).await?.is_none() {
                    return Ok(Some(WorkloadFacts {
                        claims: vec![ClaimName::Kubernetes { namespace: namespace.clone(), name: claim }],
                        name: format!("pod {name}"),
                        owner: Owner::Pod { namespace, name },
                        node: None,
                        phase: Phase::Unplaced(Obstacle::Volume),
                        said: Some(said),
                        volume_errors: Vec::new(),
                        has_logged_no_space: false,
                        zones: None,
                        unread: Vec::new(),
                    }));
                }
            }
        }
        Ok(None)
    }
}
