//! Gathers what `explain` needs to know about pods and their claims.

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Namespace, PersistentVolume, PersistentVolumeClaim, Pod},
    storage::v1::StorageClass,
};
use kube::{Api, ResourceExt};

use super::{api::call, objects, pod_facts, replacement::Record, space, survey::Survey};
use crate::{
    model::{Error, Result, Zone},
    orchestrator::{
        inspection::{Absence, ClaimFacts, IdleController, Inspector, Owner, Phase, Space, WorkloadFacts},
        usage::{ClaimName, Registration, Usage},
    },
};

/// How many seconds old the kubelet's figures may be.
const KUBELETS_DELAY: f64 = 120.0;

impl Inspector for Survey {
    async fn registrations(&self) -> Result<Vec<Registration>> {
        self.ebs_volumes().await.cloned()
    }

    async fn any_zone(&self) -> Option<Zone> {
        self.nodes().await.ok()?.values().find_map(objects::zone)
    }

    async fn claim(&self, name: &ClaimName) -> Result<ClaimFacts> {
        let (namespace, name) = name.parts();
        let (mut facts, claim) = self.usage(namespace, name).await?;
        let moving = self.moving_volume((namespace, name)).await;
        facts.source_of_move = moving.and_then(objects::ebs_volume);
        facts.is_being_restored = moving.is_some_and(is_being_restored);
        facts.has_move_record = facts.source_of_move.is_some();
        let controller = self.idle_controller(facts.driver.as_deref()).await;
        facts.idle_controller = facts.unless_unread(controller);
        facts.usage.lacks_controller = facts.idle_controller.is_some();
        if facts.usage.volume.is_none() {
            let events = facts.unless_unread(self.events(&claim).await);
            facts.warning = pod_facts::last_warning(&events);
            return Ok(facts);
        }
        let others = self.ebs_volumes().await.map(|all| facts.other_claims(all));
        facts.others = facts.unless_unread(others);
        facts.add_record(self.usage_records().await);
        if facts.record.as_ref().is_none_or(|record| record.age(Timestamp::now()) > KUBELETS_DELAY) {
            match self.space(&facts.usage).await {
                Ok(space) => facts.space = space.or(facts.space),
                Err(error) => facts.unread.extend(facts.space.is_none().then_some(error)),
            }
        }
        // Only advice depends on this, and the API server explains its own refusal to expand.
        facts.fixed_class = self.fixed_class(&claim).await.ok().flatten();
        Ok(facts)
    }

    async fn absence(&self, claim: &ClaimName) -> Absence {
        let moving = self.moving_volume(claim.parts()).await;
        moving.and_then(objects::driver_of).map_or(Absence::Unknown, |driver| Absence::Moving {
            driver: driver.to_owned(),
            is_restore: moving.is_some_and(is_being_restored),
        })
    }

    async fn users(&self, claim: &ClaimName) -> Result<Vec<WorkloadFacts>> {
        let (namespace, name) = claim.parts();
        let pods = self.pods(namespace).await?;
        self.describe_all(pods.iter().filter(|pod| objects::claims(pod).iter().any(|it| it == name))).await
    }

    async fn workloads(&self, namespace: Option<&str>, name: &str) -> Result<Vec<WorkloadFacts>> {
        let namespace = namespace.unwrap_or(self.client.default_namespace());
        if let Some(pod) = call("get the pod", self.api::<Pod>(namespace).get_opt(name)).await? {
            return Ok(vec![self.describe(&pod).await?]);
        }
        let mut uncreated = self.uncreated_pods(Some(namespace)).await.unwrap_or_default();
        uncreated.retain(|it| matches!(&it.owner, Owner::Pod { name: own, .. } if own == name));
        if uncreated.is_empty() {
            return Err(Error::not_found(format!(
                "there is no pod {namespace}/{name}; see kubectl get pods --all-namespaces"
            )));
        }
        Ok(uncreated)
    }

    async fn stuck(&self, namespace: Option<&str>) -> Result<Vec<WorkloadFacts>> {
        if let Some(name) = namespace {
            // Somebody who may not read the namespace can still list its pods.
            let found =
                call("get the namespace", Api::<Namespace>::all(self.client.clone()).get_opt(name)).await;
            if matches!(found, Ok(None)) {
                return Err(Error::not_found(format!(
                    "there is no namespace {name}; see kubectl get namespaces"
                )));
            }
        }
        let nodes = self.nodes().await?;
        let pods = self.pods_with_claims(namespace, |pod| pod_facts::of(pod, nodes).is_stuck()).await?;
        Ok([self.describe_all(pods.iter()).await?, self.uncreated_pods(namespace).await?].concat())
    }
}

fn is_being_restored(volume: &PersistentVolume) -> bool {
    matches!(Record::on(volume), Ok(Some(record)) if record.restore)
}

impl Survey {
    /// If a move of this claim is unfinished, returns its old PersistentVolume.
    async fn moving_volume(&self, claim: (&str, &str)) -> Option<&PersistentVolume> {
        self.moving_volumes().await.ok()?.iter().find(|volume| objects::claim_of(volume) == Some(claim))
    }

    async fn describe_all(&self, pods: impl Iterator<Item = &Pod>) -> Result<Vec<WorkloadFacts>> {
        stream::iter(pods).map(|pod| self.describe(pod)).buffered(8).try_collect().await
    }

    async fn describe(&self, pod: &Pod) -> Result<WorkloadFacts> {
        let mut facts = pod_facts::of(pod, self.nodes().await?);
        if facts.phase == Phase::Failing {
            facts.has_logged_no_space =
                space::is_lacked_in_log(self.api(&pod.namespace().unwrap_or_default()), pod).await;
        }
        if facts.phase == Phase::Mounting {
            let mut volumes = Vec::new();
            for (namespace, name) in facts.claims.iter().map(ClaimName::parts) {
                let claim = self.get_claim(namespace, name).await?;
                volumes.extend(claim.as_ref().and_then(objects::bound_volume).map(str::to_owned));
            }
            match self.events(pod).await {
                Ok(events) => pod_facts::add_events(&mut facts, &events, &volumes),
                Err(error) => facts.unread.push(error),
            }
        }
        Ok(facts)
    }

    /// Returns `None` too if the driver was not installed from the chart or its manifests.
    async fn idle_controller(&self, driver: Option<&str>) -> Result<Option<IdleController>> {
        let Some(flag) = driver.map(|driver| format!("--driver-name={driver}")) else { return Ok(None) };
        let is_ours = |deployment: &&Deployment| {
            let pod = deployment.spec.as_ref().and_then(|spec| spec.template.spec.as_ref());
            let mut containers = pod.into_iter().flat_map(|pod| &pod.containers);
            containers.any(|container| container.args.as_ref().is_some_and(|args| args.contains(&flag)))
        };
        let ours: Vec<_> = self.controllers().await?.iter().filter(is_ours).collect();
        let is_idle = |it: &&Deployment| {
            it.status.as_ref().and_then(|status| status.available_replicas).unwrap_or(0) == 0
        };
        Ok(ours.first().filter(|_| ours.iter().all(is_idle)).map(|deployment| IdleController {
            namespace: deployment.namespace().unwrap_or_default(),
            name: deployment.name_any(),
            is_scaled_to_zero: deployment.spec.as_ref().is_some_and(|spec| spec.replicas == Some(0)),
        }))
    }

    async fn space(&self, usage: &Usage) -> Result<Option<Space>> {
        let is_ready = |name: &&String| usage.nodes.iter().any(|node| node.name == **name && node.is_ready);
        let mounted = usage.workloads.iter().filter(|workload| workload.has_started);
        match mounted.filter_map(|workload| workload.node.as_ref()).find(is_ready) {
            Some(node) => space::on_node(&self.client, node, &usage.claim).await,
            None => Ok(None),
        }
    }

    async fn fixed_class(&self, claim: &PersistentVolumeClaim) -> Result<Option<String>> {
        let name = claim.spec.as_ref().and_then(|spec| spec.storage_class_name.as_ref());
        let Some(name) = name.filter(|name| !name.is_empty()) else { return Ok(None) };
        let class =
            call("get the StorageClass", Api::<StorageClass>::all(self.client.clone()).get(name)).await?;
        Ok((class.allow_volume_expansion != Some(true)).then(|| name.clone()))
    }
}
