//! Pods that cannot be scheduled in their volumes' zone, and where those volumes could go instead.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::{
    core::v1::{Node, NodeSelector, NodeSelectorTerm, PersistentVolume, PersistentVolumeClaim, Pod},
    storage::v1::{CSINode, StorageClass, VolumeAttachment},
};
use kube::{Api, Client, Resource, ResourceExt, api::ListParams};

use super::{
    api::{call, list},
    claim::{bound_to, records},
    objects,
    replacement::{MOVED_AT, Party, rezoned},
    room::{Room, Tenant, selects},
};
use crate::model::{Result, VolumeId, Zone, topology::ZONE_KEY};

/// `"true"` on a claim or on its class opts in. A claim's own word wins.
pub const FOLLOW: &str = "zonal.ebs.csi/follow";

/// How the scheduler says that only a volume's zone kept a pod off a node, before and since 1.33.
const ZONE_CONFLICTS: [&str; 3] = [
    "volume node affinity conflict",
    "didn't match PersistentVolume's node affinity",
    "no available volume zone",
];

#[derive(Clone)]
pub struct Stranded {
    pub client: Client,
    pub driver: String,
}

pub enum Verdict {
    /// None of the pod's claims has opted in.
    NotAsked,
    /// Why nothing is moved, in words that follow "because".
    Stay(String),
    Move(Box<Relief>),
}

/// A move that would let a pod run.
pub struct Relief {
    pub party: Party,
    pub to: Zone,
    pub volumes: Vec<VolumeId>,
    /// The pod, on the node that has room for it.
    pub tenant: Tenant,
}

/// One of a pod's bound claims.
struct Need {
    claim: String,
    volume: PersistentVolume,
    class: Option<StorageClass>,
    /// The EBS volume, if it is this driver's and the claim has opted in.
    movable: Option<VolumeId>,
}

impl Stranded {
    /// Moves that a steward began and did not finish.
    pub async fn unfinished(&self) -> Result<Vec<(Party, Zone)>> {
        let ours = records(&self.client).await?.into_iter().filter(|(volume, _)| self.is_ours(volume));
        let records = ours.filter_map(|(_, record)| record.ok());
        Ok(records.filter_map(|record| Some((record.follows?, record.to))).collect())
    }

    /// Pods that have been unschedulable for `at_least`, with a volume's zone among the reasons.
    pub async fn pods(&self, at_least: Duration, now: Timestamp) -> Result<Vec<Pod>> {
        let is_stranded = |pod: &Pod| {
            let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
            pod.metadata.deletion_timestamp.is_none()
                && conditions.any(|it| {
                    let message = it.message.as_deref().unwrap_or_default();
                    (it.type_.as_str(), it.status.as_str()) == ("PodScheduled", "False")
                        && ZONE_CONFLICTS.iter().any(|words| message.contains(words))
                        && it
                            .last_transition_time
                            .as_ref()
                            .is_some_and(|since| has_passed(at_least, since.0, now))
                })
        };
        let unplaced = ListParams::default().fields("spec.nodeName=,status.phase=Pending");
        list("list the pending pods", self.all(), unplaced, |pod| Some(pod).filter(is_stranded)).await
    }

    /// `expected` are pods whose volumes are on their way, which will take up room too.
    pub async fn assess(
        &self,
        pod: &Pod,
        expected: &[Tenant],
        cooldown: Duration,
        now: Timestamp,
    ) -> Result<Verdict> {
        let needs = self.needs(pod).await?;
        if needs.iter().all(|need| need.movable.is_none()) {
            return Ok(Verdict::NotAsked);
        }
        if let Some(why) = needs.iter().find_map(|need| need.reason_to_rest(pod, cooldown, now)) {
            return Ok(Verdict::Stay(why));
        }
        let (room, slots) = futures::try_join!(self.room(expected), self.free_slots())?;
        let has_slots =
            |node: &&Node| slots.get(&node.name_any()).is_some_and(|free| *free >= self.count_ours(&needs));
        let nodes: Vec<_> = room.nodes.iter().filter(has_slots).filter(|node| room.fits(pod, node)).collect();
        Ok(choose(pod, &needs, &nodes, &room))
    }

    async fn needs(&self, pod: &Pod) -> Result<Vec<Need>> {
        let claims = Api::<PersistentVolumeClaim>::namespaced(
            self.client.clone(),
            &pod.namespace().unwrap_or_default(),
        );
        let mut needs = Vec::<Need>::new();
        for name in objects::claims(pod) {
            let claim = call("read a pending pod's claim", claims.get(&name)).await?;
            // One that is not bound yet will be provisioned wherever the pod goes.
            let Some(bound) = bound_to(&claim).filter(|_| needs.iter().all(|need| need.claim != name)) else {
                continue;
            };
            let volume: PersistentVolume = call("read a claim's volume", self.all().get(bound)).await?;
            let class: Option<StorageClass> =
                match claim.spec.as_ref().and_then(|spec| spec.storage_class_name.as_deref()) {
                    None | Some("") => None,
                    Some(class) => call("read a claim's class", self.all().get_opt(class)).await?,
                };
            let word = claim.annotations().get(FOLLOW).or_else(|| class.as_ref()?.annotations().get(FOLLOW));
            let follows =
                self.is_ours(&volume) && word.is_some_and(|word| word.trim().eq_ignore_ascii_case("true"));
            let csi = volume.spec.as_ref().and_then(|spec| spec.csi.as_ref()).filter(|_| follows);
            let movable = csi.and_then(|csi| csi.volume_handle.parse().ok());
            needs.push(Need { claim: name, volume, class, movable });
        }
        Ok(needs)
    }

    async fn room(&self, expected: &[Tenant]) -> Result<Room> {
        let slim = |mut node: Node| {
            node.metadata.managed_fields = None;
            node.status.get_or_insert_default().images = None;
            Some(node)
        };
        let nodes = list("list the nodes", self.all(), ListParams::default(), slim).await?;
        let live = ListParams::default().fields("status.phase!=Succeeded,status.phase!=Failed");
        let mut tenants = list("list the pods", self.all(), live, |pod| Some(Tenant::of(&pod))).await?;
        tenants.retain(|tenant| expected.iter().all(|other| other.uid != tenant.uid));
        tenants.extend_from_slice(expected);
        Ok(Room { nodes, tenants })
    }

    /// How many more volumes each node that runs the driver can attach.
    async fn free_slots(&self) -> Result<BTreeMap<String, i64>> {
        let limit = |node: CSINode| {
            let count =
                objects::registration(&node, &self.driver)?.allocatable.as_ref().and_then(|it| it.count);
            Some((node.name_any(), count.map_or(i64::MAX, i64::from)))
        };
        let mut slots =
            BTreeMap::from_iter(list("list the CSINodes", self.all(), ListParams::default(), limit).await?);
        let holder = |it: VolumeAttachment| (it.spec.attacher == self.driver).then_some(it.spec.node_name);
        for node in list("list the attachments", self.all(), ListParams::default(), holder).await? {
            slots.entry(node).and_modify(|free| *free -= 1);
        }
        Ok(slots)
    }

    fn count_ours(&self, needs: &[Need]) -> i64 {
        needs.iter().map(|need| i64::from(self.is_ours(&need.volume))).sum()
    }

    fn is_ours(&self, volume: &PersistentVolume) -> bool {
        objects::driver_of(volume) == Some(&self.driver)
    }

    fn all<K: Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }
}

/// Of the `nodes` that would take the pod, picks one in the zone that needs the fewest moves, and then
/// has the most such nodes.
fn choose(pod: &Pod, needs: &[Need], nodes: &[&Node], room: &Room) -> Verdict {
    let zone_of = |node: &Node| node.labels().get(ZONE_KEY)?.parse::<Zone>().ok();
    let options = nodes.iter().filter_map(|node| {
        let (zone, away) =
            (zone_of(node)?, needs.iter().filter(|need| !need.reaches(node)).collect::<Vec<_>>());
        let company =
            nodes.iter().filter(|other| other.labels().get(ZONE_KEY) == node.labels().get(ZONE_KEY)).count();
        let stuck = away.iter().find(|need| !need.could_reach(node, &zone)).copied();
        Some(((stuck.is_some(), away.len(), usize::MAX - company), node, zone, away, stuck))
    });
    let Some((_, node, to, away, stuck)) = options.min_by_key(|option| option.0) else {
        return Verdict::Stay("no node in any zone would take the pod".to_owned());
    };
    let mut tenant = Tenant::of(pod);
    tenant.node.clone_from(&node.metadata.name);
    let sharer = room.tenants.iter().find(|other| {
        other.uid != tenant.uid
            && other.namespace == tenant.namespace
            && away.iter().any(|need| other.claims.contains(&need.claim))
    });
    Verdict::Stay(match (stuck, sharer) {
        (Some(Need { claim, movable: None, .. }), _) => {
            format!(
                "claim {claim} would have to move too, and is not a claim of this driver with {FOLLOW}: \"true\""
            )
        }
        (Some(Need { claim, .. }), _) => {
            format!("the class or the volume of claim {claim} does not allow {to}")
        }
        _ if away.is_empty() => format!("node {} is in their zone and seems to have room", node.name_any()),
        (_, Some(other)) => format!("pod {} uses one of them too", other.name),
        (None, None) => {
            let claims = away.iter().map(|need| need.claim.clone()).collect();
            let volumes = away.iter().filter_map(|need| need.movable.clone()).collect();
            let party = Party { pod: pod.object_ref(&()), claims };
            return Verdict::Move(Relief { party, to, volumes, tenant }.into());
        }
    })
}

impl Need {
    fn terms(&self) -> Option<&NodeSelector> {
        self.volume.spec.as_ref()?.node_affinity.as_ref()?.required.as_ref()
    }

    fn reaches(&self, node: &Node) -> bool {
        self.terms().is_none_or(|terms| selects(terms, node))
    }

    fn could_reach(&self, node: &Node, zone: &Zone) -> bool {
        let terms: &[NodeSelectorTerm] = self.terms().map_or(&[], |it| &it.node_selector_terms);
        let allowed =
            self.class.as_ref().and_then(|class| class.allowed_topologies.as_deref()).unwrap_or_default();
        let is_allowed = allowed.iter().any(|term| {
            let mut demands = term.match_label_expressions.iter().flatten();
            demands.all(|demand| {
                node.labels().get(&demand.key).is_some_and(|value| demand.values.contains(value))
            })
        });
        self.movable.is_some()
            && (allowed.is_empty() || is_allowed)
            && selects(&NodeSelector { node_selector_terms: rezoned(terms, zone) }, node)
    }

    /// A volume moves once for a pod, and then not for any pod until it has rested.
    fn reason_to_rest(&self, pod: &Pod, cooldown: Duration, now: Timestamp) -> Option<String> {
        let claim = &self.claim;
        if self.volume.labels().contains_key(super::replacement::MOVE) {
            return Some(format!("claim {claim} is being moved already"));
        }
        let moved: Timestamp = self.volume.annotations().get(MOVED_AT)?.parse().ok()?;
        if pod.creation_timestamp().is_some_and(|created| created.0 < moved) {
            return Some(format!("claim {claim} has been moved for this pod once already"));
        }
        let cooldown_text = humantime::format_duration(cooldown);
        (!has_passed(cooldown, moved, now))
            .then(|| format!("claim {claim} was moved less than {cooldown_text} ago"))
    }
}

fn has_passed(wait: Duration, since: Timestamp, now: Timestamp) -> bool {
    Duration::try_from(now.duration_since(since)).is_ok_and(|passed| passed >= wait)
}
