//! The Nomad API: volumes, the allocations that claim them, and the clients that could run those.

mod allocation_facts;
pub(crate) mod catalog;
mod constraints;
mod growth;
mod hcl;
mod http;
pub(crate) mod incumbent;
mod inspector;
pub(crate) mod jobs;
mod lock;
mod lookup;
mod lost_clients;
mod objects;
pub(crate) mod provisioning;
mod registration;
mod room;
pub(crate) mod seen;
mod settings;
mod spec;
pub(crate) mod template;
mod tls;
mod variables;
pub(crate) mod workloads;

pub use http::Nomad;
pub(crate) use lock::VariableLock;
pub(crate) use lookup::Listed;
pub use lookup::Lookup;
#[doc(hidden)]
pub use lost_clients::LostClient;
pub(crate) use lost_clients::NomadCluster;
pub use objects::{Allocation, Node, Volume};
pub use registration::Registration;
pub use spec::Spec;

/// Where the shipped job runs the steward.
pub(crate) const STEWARD_NAMESPACE: &str = "zonal-csi";
pub(crate) const STEWARD_JOB: &str = "zonal-csi-steward";
