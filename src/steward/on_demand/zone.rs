//! Chooses the zone of an allocation's new volumes. Nothing here does I/O.

use std::{cmp::Reverse, collections::BTreeMap};

use crate::model::{Error, Result, Zone, listed};

pub(super) struct Choice {
    /// How many clients in each zone could run the group.
    pub clients: BTreeMap<Zone, usize>,
    /// A zone for each of the group's other allocations that has volumes.
    pub taken: Vec<Zone>,
    /// The zones of the volumes that this allocation already has.
    pub pinned: Vec<Zone>,
    /// Where EC2 has a volume from an earlier attempt.
    pub earlier: Option<Zone>,
    pub needs_distinct_hosts: bool,
    /// The templates' plugin ids, for an error.
    pub plugins: String,
}

impl Choice {
    pub fn make(&self) -> Result<Zone> {
        let load = |zone: &Zone| self.taken.iter().filter(|taken| *taken == zone).count();
        let open = self.clients.iter().filter(|(zone, clients)| {
            self.pinned.iter().all(|pinned| pinned == *zone)
                && (!self.needs_distinct_hosts || load(zone) < **clients)
        });
        let best = open.min_by_key(|(zone, clients)| {
            (self.earlier.as_ref() != Some(zone), load(zone), Reverse(**clients))
        });
        best.map(|(zone, _)| zone.clone()).ok_or_else(|| {
            Error::precondition(if self.clients.is_empty() {
                format!(
                    "no eligible client meets the group's constraints and runs the plugin {}",
                    self.plugins
                )
            } else if self.pinned.is_empty() {
                "the group needs distinct hosts, and no zone has a suitable client to spare".to_owned()
            } else {
                format!(
                    "an allocation's other volumes are in {}, where no client can run it",
                    listed(&self.pinned)
                )
            })
        })
    }
}
