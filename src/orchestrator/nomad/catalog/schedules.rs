//! Reads schedules from variables. Volumes belong together if one allocation claims them, which the steward can
//! tell without the right to read jobs.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;

use super::{READS_AT_ONCE, VolumeCatalog};
use crate::{
    model::Result,
    orchestrator::{
        catalog::{Catalog, Scheduled, Wishes, group},
        nomad::{
            Allocation, Listed,
            settings::{PREFIX, Settings},
        },
    },
};

/// What need not be read again while its modify index stays.
#[derive(Default)]
pub(super) struct Known {
    settings: Settings,
    /// The id and the name of each allocation that claims a volume, by its namespace, id and modify index.
    claimants: BTreeMap<(String, String, u64), Vec<(String, String)>>,
}

impl VolumeCatalog {
    pub(super) async fn find_schedules(&self) -> Result<Vec<Scheduled>> {
        let Known { settings, claimants } = &mut *self.known.lock().await;
        settings.refresh(&self.nomad(&self.home)).await?;
        if !settings.mention_schedules() {
            self.check_may_read(&self.home, PREFIX).await?;
            return Ok(Vec::new());
        }
        let mut volumes = self.allocations.nomad.all_volumes().await?;
        volumes.retain(|volume| volume.provider == self.driver());
        let wishes: Wishes =
            volumes.iter().map(|it| ((it.namespace.clone(), it.id.clone()), settings.schedule(it))).collect();
        let asking =
            wishes.iter().filter(|(_, wish)| **wish != Ok(None)).map(|((namespace, _), _)| namespace);
        let asking = BTreeSet::from_iter(asking);
        volumes.retain(|it| asking.contains(&it.namespace) && it.current_readers + it.current_writers > 0);

        let key = |volume: &Listed| (volume.namespace.clone(), volume.id.clone(), volume.modify_index);
        let current = BTreeSet::from_iter(volumes.iter().map(key));
        claimants.retain(|key, _| current.contains(key));
        let unread = Vec::from_iter(current.into_iter().filter(|key| !claimants.contains_key(key)));
        for some in unread.chunks(READS_AT_ONCE) {
            let reads = Vec::from_iter(some.iter().map(|(namespace, id, _)| self.claimants(namespace, id)));
            claimants.extend(some.iter().cloned().zip(try_join_all(reads).await?));
        }
        let mut users = BTreeMap::new();
        for ((namespace, volume, _), allocations) in claimants.iter() {
            for (id, name) in allocations {
                users
                    .entry(id)
                    .or_insert_with(|| (namespace.clone(), name.clone(), Vec::new()))
                    .2
                    .push(volume.clone());
            }
        }
        Ok(group(&wishes, users.into_values().collect()))
    }

    async fn claimants(&self, namespace: &str, id: &str) -> Result<Vec<(String, String)>> {
        let allocations = self.nomad(namespace).volume(id).await?.into_iter().flat_map(|it| it.allocations);
        Ok(allocations.map(|Allocation { id, name, .. }| (id, name)).collect())
    }
}
