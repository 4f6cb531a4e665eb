//! The only code that knows the orchestrators' APIs.

pub mod kubernetes;
pub mod nomad;
