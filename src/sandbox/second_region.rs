//! The second region. Both regions are behind one lock and have one clock and one store of disks, so a copy
//! between them sees both as they are at one moment.

use super::disks::Memory;
use super::model::{Model, Zone};
use super::region::Region;
use super::world::{State, World};
use super::{REGION, SECOND_REGION};

/// Gives the second region random choices of its own, without using up any of the first's.
const SEED_MASK: u64 = 0x7573_2d77_6573_7432;

pub(super) fn zones() -> Vec<Zone> {
    let zone = |(letter, number)| Zone {
        name: format!("{SECOND_REGION}{letter}"),
        id: format!("usw2-az{number}"),
        local: false,
    };
    [('a', 1), ('b', 2), ('c', 3)].map(zone).into()
}

impl World {
    /// Makes `self` the region with this name, if there is one, and the one that it was `self.other`.
    pub fn turn_to(&mut self, name: &str) {
        if let Some(mut other) = self.other.take_if(|other| other.name == name) {
            std::mem::swap(self, &mut other);
            std::mem::swap(&mut self.disks, &mut other.disks);
            self.now = other.now;
            self.other = Some(other);
        }
    }

    /// This region and the other, if there is one.
    pub fn both(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(self.other.as_deref())
    }

    pub fn region(&self, name: &str) -> Option<&Self> {
        self.both().find(|world| world.name == name)
    }
}

impl Region {
    /// Adds `us-west-2`, unless it exists, and returns it. It starts with this region's model, and from then
    /// on has its own model, faults, hazards, calls and rate limits.
    ///
    /// Either region's endpoint and HTTP client serve both: a request that is signed for `us-west-2` goes
    /// there, and any other to the first region.
    pub fn add_second_region(&self) -> Self {
        self.open_second_region(State::default())
    }

    pub(super) fn open_second_region(&self, state: State) -> Self {
        // No event is applied first, because that would save the first region without the second.
        self.without_events(|world| {
            if world.other.is_none() {
                let model = Model { zones: zones(), ..world.model.clone() };
                let unused = Box::new(Memory::default());
                let second = World::new(model, world.seed ^ SEED_MASK, state, unused, world.now);
                world.other = Some(Box::new(World { name: SECOND_REGION, ..second }));
            }
        });
        self.handle(SECOND_REGION)
    }

    /// The first region, and then the second if there is one.
    pub(super) fn both(&self) -> Vec<Self> {
        let count = self.with(|world| world.both().count());
        [REGION, SECOND_REGION].into_iter().take(count).map(|name| self.handle(name)).collect()
    }

    /// Returns the region that has this volume, snapshot, instance or zone, or else this one.
    pub(super) fn home_of(&self, id: &str) -> Self {
        let has = |world: &&World| {
            let State { volumes, snapshots, instances, .. } = &world.state;
            volumes.get(id).is_some()
                || snapshots.get(id).is_some()
                || instances.get(id).is_some()
                || world.model.zone(id).is_some()
        };
        self.handle(self.with(|world| world.both().find(has).map_or(world.name, |home| home.name)))
    }
}
