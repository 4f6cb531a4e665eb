//! The orchestrator that the demo plays for a recovery. It has one claim, which no workload uses, and keeps all in memory.

use std::{collections::BTreeMap, future::ready, sync::Arc};

use futures::future::BoxFuture;
use parking_lot::Mutex;

use crate::{
    model::{
        DEFAULT_DRIVER_NAME, Error, Result, Volume, VolumeId, Zone,
        restore::{Place, Record, Replacement},
        sets::Platform,
    },
    orchestrator::{
        Binding, Step,
        catalog::{Answer, Catalog, Held, Names, Nodes, Purpose, Scheduled, Stored, User},
        kubernetes::events::Notice,
        usage::ClaimName,
        workloads::{Fit, Holding, Movable, Replicas, Room, Scope, Workload, Workloads},
    },
};

pub const NAMESPACE: &str = "demo";
pub const CLAIM: &str = "ledger";

#[derive(Clone)]
pub struct Orchestrator {
    /// The volume that the claim stands for.
    place: Arc<Mutex<Place>>,
    record: Arc<Mutex<Option<Stored>>>,
    /// The zone of the only node that still reports.
    survivor: Zone,
}

fn answer<'a, T: Send + 'a>(value: T) -> Answer<'a, T> {
    Box::pin(ready(Ok(value)))
}

fn unsupported<'a, T: Send + 'a>() -> Answer<'a, T> {
    Box::pin(ready(Err(Error::internal("the demo's orchestrator does only what a recovery needs"))))
}

impl Orchestrator {
    pub fn new(place: Place, survivor: Zone) -> Self {
        Self { place: Arc::new(place.into()), record: Arc::default(), survivor }
    }

    pub fn place(&self) -> Place {
        self.place.lock().clone()
    }

    fn holding(&self) -> Holding {
        let claim = ClaimName::Kubernetes { namespace: NAMESPACE.to_owned(), name: CLAIM.to_owned() };
        Holding { claim, volume: self.place().volume, is_ours: true }
    }
}

impl Catalog for Orchestrator {
    fn platform(&self) -> Platform {
        Platform::Kubernetes
    }

    fn driver(&self) -> &str {
        DEFAULT_DRIVER_NAME
    }

    fn origin<'a>(&'a self, namespace: &'a str) -> Answer<'a, Option<String>> {
        answer(Some(namespace.to_owned()))
    }

    fn settled_origin<'a>(&'a self, namespace: &'a str) -> Answer<'a, String> {
        answer(namespace.to_owned())
    }

    fn scheduled(&self) -> Answer<'_, Vec<Scheduled>> {
        answer(Vec::new())
    }

    fn holder<'a>(&'a self, _: &'a str, _: &'a str) -> Answer<'a, Option<Held>> {
        let Place { volume, zone, gib } = self.place();
        answer(Some(Held { volume, zones: vec![zone], gib, description: serde_json::json!({}) }))
    }

    fn report<'a>(&'a self, _: &'a str, _: &'a str, _: Notice) -> BoxFuture<'a, ()> {
        Box::pin(ready(()))
    }

    fn restores<'a>(&'a self, _: Option<&'a str>) -> Answer<'a, Vec<Stored>> {
        answer(Vec::from_iter(self.record.lock().clone()))
    }

    fn restore<'a>(&'a self, _: &'a Record) -> Answer<'a, Option<Stored>> {
        answer(self.record.lock().clone())
    }

    fn store<'a>(&'a self, record: &'a Record, version: Option<&'a str>) -> Answer<'a, Option<String>> {
        let mut stored = self.record.lock();
        if stored.as_ref().map(|stored| stored.version.as_str()) != version {
            return answer(None);
        }
        let version = record.writes.to_string();
        *stored = Some(Stored { record: record.clone(), version: version.clone() });
        answer(Some(version))
    }
}

impl Names for Orchestrator {
    fn workloads(&self) -> &dyn Workloads {
        self
    }

    fn claims_of<'a>(&'a self, _: &'a str, _: &'a str) -> Answer<'a, Option<User>> {
        answer(None)
    }

    fn residents(&self) -> Answer<'_, Vec<(Holding, Vec<Zone>)>> {
        answer(vec![(self.holding(), vec![self.place().zone])])
    }

    fn nodes(&self) -> Answer<'_, Nodes> {
        answer(Nodes {
            reporting: [("1".to_owned(), Some(self.survivor.clone()))].into(),
            ..Nodes::default()
        })
    }

    fn binding<'a>(&'a self, _: &'a str, _: &'a str, _: Purpose) -> Answer<'a, Option<Movable>> {
        answer(Some(Movable::Other(self.place().volume, Box::new(self.clone()))))
    }

    fn check<'a>(&'a self, _: &'a Record, _: &'a Replacement, _: bool) -> Answer<'a, ()> {
        answer(())
    }

    fn ensure_namespace<'a>(&'a self, _: &'a str) -> Answer<'a, ()> {
        unsupported()
    }

    fn create<'a>(&'a self, _: &'a str, _: &'a Replacement, _: &'a Place) -> Answer<'a, Step> {
        unsupported()
    }

    fn clear_way<'a>(&'a self, _: &'a VolumeId) -> Answer<'a, Step> {
        unsupported()
    }
}

impl Workloads for Orchestrator {
    fn holdings(&self) -> Answer<'_, Vec<Holding>> {
        answer(vec![self.holding()])
    }

    fn movable<'a>(&'a self, _: &'a ClaimName) -> Answer<'a, Movable> {
        unsupported()
    }

    fn lacks_namespace<'a>(&'a self, name: &'a str) -> BoxFuture<'a, bool> {
        Box::pin(ready(name != NAMESPACE))
    }

    fn workloads<'a>(&'a self, _: &'a Scope, _: &'a [Holding]) -> Answer<'a, Vec<Workload>> {
        answer(Vec::new())
    }

    fn room(&self) -> Answer<'_, Box<dyn Room>> {
        answer(Box::new(self.clone()) as Box<dyn Room>)
    }

    fn replicas<'a>(&'a self, _: &'a Workload) -> Answer<'a, Replicas> {
        unsupported()
    }
}

impl Room for Orchestrator {
    fn zones_for(&self, _: &Workload) -> Option<BTreeMap<Zone, Fit>> {
        None
    }

    fn expect(&mut self, _: &Workload, _: &Zone) {}
}

impl Binding for Orchestrator {
    fn hold<'a>(&'a self, _: &'a Zone) -> BoxFuture<'a, Result<Step>> {
        answer(Step::Done)
    }

    fn repoint<'a>(&'a self, new: &'a Volume) -> BoxFuture<'a, Result<Step>> {
        *self.place.lock() =
            Place { volume: new.id.clone(), zone: new.location.zone.clone(), gib: new.shape.size_gib };
        answer(Step::Done)
    }

    fn forget<'a>(&'a self, _: &'a Volume) -> BoxFuture<'a, Result<()>> {
        answer(())
    }

    fn restore(&self) -> BoxFuture<'_, Result<Option<String>>> {
        answer(None)
    }
}
