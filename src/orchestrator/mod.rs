//! The only code that knows the orchestrators' APIs.

mod binding;
pub(crate) mod catalog;
pub(crate) mod claims;
pub(crate) mod growth;
pub(crate) mod inspection;
pub mod kubernetes;
pub(crate) mod leadership;
pub mod nomad;
pub mod usage;
pub(crate) mod workloads;

pub use binding::{Binding, Step, Unbound};
