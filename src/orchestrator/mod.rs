//! The only code that knows the orchestrators' APIs.

mod binding;
pub(crate) mod claims;
pub(crate) mod inspection;
pub mod kubernetes;
pub(crate) mod leadership;
pub mod nomad;

pub use binding::{Binding, Step, Unbound};
pub mod usage;
