//! Lists the region's CSI volumes with their holders and claims, and finds the orphans.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use crate::{
    ec2::Ec2,
    model::{
        AttachmentState, InstanceId, InstanceState, MoveState, Result, Volume, VolumeId, VolumeState, Zone,
        tags,
    },
    orchestrator::usage::Registration,
};

/// A volume exists a little before its orchestrator records it, and longer if a call must be retried.
const YOUNG: SignedDuration = SignedDuration::from_mins(10);

#[derive(Clone, Debug, Serialize)]
pub struct Inventory {
    /// False if no orchestrator was asked. Claims are then those in the volumes' tags.
    pub orphans_checked: bool,
    /// By zone, and then by claim.
    pub volumes: Vec<Entry>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Entry {
    pub id: VolumeId,
    pub zone: Zone,
    pub size_gib: u32,
    #[serde(rename = "type")]
    pub volume_type: String,
    pub state: VolumeState,
    pub holders: Vec<Holder>,
    pub claim: Option<String>,
    pub mark: Option<Mark>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Holder {
    pub instance: InstanceId,
    pub instance_state: InstanceState,
    pub attachment_state: AttachmentState,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Mark {
    /// This cluster's, attached to nothing, and with no claim.
    Orphan,
    Moved {
        to: String,
    },
    Moving {
        to: String,
    },
    /// Its tags do not say that it is this cluster's, so it is no orphan although the orchestrator does not
    /// know it.
    OtherCluster {
        cluster: Option<String>,
    },
}

impl Inventory {
    pub fn orphans(&self) -> impl Iterator<Item = &Entry> {
        self.volumes.iter().filter(|entry| entry.mark == Some(Mark::Orphan))
    }
}

/// Without `cluster_id`, the cluster is the one that the orchestrator's own volumes are tagged for.
pub async fn take(
    ec2: &Ec2,
    registrations: Option<&[Registration]>,
    cluster_id: Option<&str>,
) -> Result<Inventory> {
    let mut known = BTreeMap::new();
    for registration in registrations.unwrap_or_default() {
        // A volume that was bound again also has its old, released PersistentVolume.
        if !registration.is_released || !known.contains_key(&registration.volume) {
            known.insert(&registration.volume, registration);
        }
    }
    let mut volumes = ec2.list_volumes(None).await?.value;
    let is_csi =
        |volume: &Volume| [tags::VOLUME_NAME, tags::MANAGED].iter().any(|key| volume.tags.contains_key(*key));
    volumes.retain(|volume| !volume.is_deleted() && (is_csi(volume) || known.contains_key(&volume.id)));

    let holders: BTreeSet<_> = volumes.iter().flat_map(|it| &it.attachments).map(|it| &it.instance).collect();
    let holders = try_join_all(holders.into_iter().map(|id| ec2.instance(id))).await?;
    let registered = volumes.iter().filter(|volume| known.contains_key(&volume.id));
    let helpers = ec2.list_snapshots(Some(("tag-key", tags::MOVE_HELPER)));
    let is_loose_copy = |it: &Volume| MoveState::of(it).moved_from.is_some() && !known.contains_key(&it.id);
    let helpers = if registrations.is_some() && volumes.iter().any(is_loose_copy) {
        helpers.await?.value
    } else {
        Vec::new()
    };
    let context = Context {
        unfinished: helpers.into_iter().filter_map(|snapshot| snapshot.volume).collect(),
        clusters: match cluster_id {
            Some(id) => BTreeSet::from([id]),
            None => registered.flat_map(|volume| tags::clusters(&volume.tags)).collect(),
        },
        states: holders.into_iter().filter_map(|it| it.value).map(|it| (it.id, it.state)).collect(),
        known: registrations.map(|_| known),
        now: ec2.now(),
    };
    let mut entries: Vec<_> = volumes.iter().map(|volume| context.entry(volume)).collect();
    entries.sort_by_cached_key(|entry| (entry.zone.clone(), entry.claim.is_none(), entry.claim.clone()));
    Ok(Inventory { orphans_checked: registrations.is_some(), volumes: entries })
}

struct Context<'a> {
    known: Option<BTreeMap<&'a VolumeId, &'a Registration>>,
    clusters: BTreeSet<&'a str>,
    states: BTreeMap<InstanceId, InstanceState>,
    /// The sources of moves whose snapshots still exist. A move removes those after it has repointed the claim.
    unfinished: BTreeSet<VolumeId>,
    now: Timestamp,
}

impl Context<'_> {
    fn entry(&self, volume: &Volume) -> Entry {
        let holders = volume.attachments.iter().map(|held| Holder {
            instance: held.instance.clone(),
            instance_state: self.states.get(&held.instance).copied().unwrap_or(InstanceState::Unknown),
            attachment_state: held.state,
        });
        Entry {
            id: volume.id.clone(),
            zone: volume.location.zone.clone(),
            size_gib: volume.shape.size_gib,
            volume_type: volume.shape.volume_type.as_str().to_owned(),
            state: volume.state,
            holders: holders.collect(),
            claim: self.claim(volume),
            mark: self.mark(volume),
        }
    }

    fn claim(&self, volume: &Volume) -> Option<String> {
        let tag = |key: &str| volume.tags.get(key);
        match (&self.known, tag(tags::PVC_NAMESPACE).zip(tag(tags::PVC_NAME))) {
            (Some(known), _) => Some(known.get(&volume.id)?.claim.as_ref()?.to_string()),
            (None, _) if MoveState::of(volume).moved_to.is_some() => None,
            (None, Some((namespace, name))) => Some(format!("{namespace}/{name}")),
            (None, None) => tag(tags::VOLUME_NAME).cloned(),
        }
    }

    fn mark(&self, volume: &Volume) -> Option<Mark> {
        let MoveState { moved_to, moving_to, moved_from, .. } = MoveState::of(volume);
        if let Some(copy) = moved_to {
            return Some(Mark::Moved { to: copy.to_owned() });
        }
        if let Some(zone) = moving_to {
            return Some(Mark::Moving { to: zone.to_owned() });
        }
        match self.known.as_ref()?.get(&volume.id) {
            Some(registration) if !registration.is_released => return None,
            None if self.unfinished.iter().any(|source| moved_from == Some(source.as_str())) => {
                return Some(Mark::Moving { to: volume.location.zone.to_string() });
            }
            None if !self.is_ours(volume) => {
                return Some(Mark::OtherCluster {
                    cluster: tags::clusters(&volume.tags).next().map(str::to_owned),
                });
            }
            None if self.now.duration_since(volume.created) < YOUNG => return None,
            _ => {}
        }
        (volume.state == VolumeState::Available).then_some(Mark::Orphan)
    }

    fn is_ours(&self, volume: &Volume) -> bool {
        let theirs: BTreeSet<_> = tags::clusters(&volume.tags).collect();
        !theirs.is_disjoint(&self.clusters) || (theirs.is_empty() && self.clusters.is_empty())
    }
}
