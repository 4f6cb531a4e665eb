//! Events: what `kubectl describe` shows under an object.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{
    Api, Client,
    api::{ObjectMeta, PostParams},
};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::api::call;

/// A warning that still applies is published again this often, because Kubernetes deletes an Event after an
/// hour.
const REPEAT: Duration = Duration::from_secs(10 * 60);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Notice {
    pub is_warning: bool,
    /// One word in CamelCase, by which Events are selected.
    pub reason: &'static str,
    pub message: String,
}

impl Notice {
    pub fn normal(reason: &'static str, message: impl Into<String>) -> Self {
        Self { is_warning: false, reason, message: message.into() }
    }

    pub fn warning(reason: &'static str, message: impl Into<String>) -> Self {
        Self { is_warning: true, reason, message: message.into() }
    }

    pub(crate) fn log(&self, object: &str) {
        if self.is_warning {
            tracing::warn!(object, reason = self.reason, "{}", self.message);
        } else {
            tracing::info!(object, reason = self.reason, "{}", self.message);
        }
    }
}

#[derive(Clone)]
pub struct Events {
    client: Client,
    component: &'static str,
    /// The latest warning on each object, by the object's uid, and when it was published.
    warned: Arc<Mutex<BTreeMap<String, (Notice, Instant)>>>,
}

impl Events {
    pub fn new(client: Client) -> Self {
        Self::of_component(client, "zonal-csi-steward")
    }

    pub(super) fn of_component(client: Client, component: &'static str) -> Self {
        Self { client, component, warned: Arc::default() }
    }

    /// Logs `notice` and records it on `object`, unless it only repeats the object's latest warning.
    /// No work waits on an Event, so a failure to record one is only logged.
    pub async fn publish(&self, object: &ObjectReference, notice: Notice) {
        let uid = object.uid.clone().unwrap_or_default();
        if !self.should_publish(&uid, &notice) {
            return;
        }
        let name = object.name.as_deref().unwrap_or_default();
        notice.log(
            &object
                .namespace
                .as_ref()
                .map_or_else(|| name.to_owned(), |namespace| format!("{namespace}/{name}")),
        );
        let now = Some(Time(Timestamp::now()));
        let event = Event {
            metadata: ObjectMeta {
                generate_name: Some(format!("{}-", self.component)),
                ..Default::default()
            },
            involved_object: object.clone(),
            type_: Some(if notice.is_warning { "Warning" } else { "Normal" }.to_owned()),
            reason: Some(notice.reason.to_owned()),
            message: Some(notice.message),
            source: Some(EventSource { component: Some(self.component.to_owned()), host: None }),
            count: Some(1),
            first_timestamp: now.clone(),
            last_timestamp: now,
            ..Default::default()
        };
        let api = Api::namespaced(self.client.clone(), object.namespace.as_deref().unwrap_or("default"));
        if let Err(error) = call("record an Event", api.create(&PostParams::default(), &event)).await {
            tracing::warn!(object = name, %error);
            self.warned.lock().remove(&uid);
        }
    }

    fn should_publish(&self, uid: &str, notice: &Notice) -> bool {
        let mut warned = self.warned.lock();
        warned.retain(|_, (_, given)| given.elapsed() < REPEAT);
        if warned.get(uid).is_some_and(|(latest, _)| latest == notice) {
            return false;
        }
        if notice.is_warning {
            warned.insert(uid.to_owned(), (notice.clone(), Instant::now()));
        } else {
            warned.remove(uid);
        }
        true
    }
}
