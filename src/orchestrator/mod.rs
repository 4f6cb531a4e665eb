//! The only code that knows the orchestrators' APIs.

mod binding;
pub(crate) mod claims;
pub mod kubernetes;
pub(crate) mod leadership;
pub mod nomad;

pub use binding::{Binding, Step, Unbound};
pub mod usage;
