//! The Nomad API: volumes, the allocations that claim them, and the clients that could run those.

mod http;
mod lock;
mod lookup;
mod lost_clients;
mod objects;
mod registration;
mod spec;
mod tls;

pub use http::Nomad;
pub(crate) use lock::VariableLock;
pub use lookup::Lookup;
#[doc(hidden)]
pub use lost_clients::LostClient;
pub(crate) use lost_clients::NomadCluster;
pub use objects::{Allocation, Node, Volume};
pub use registration::Registration;
pub use spec::Spec;
