//! The only code that knows the orchestrators' APIs.

mod binding;
pub mod kubernetes;
pub mod nomad;

pub use binding::{Binding, Step, Unbound};
pub mod usage;
