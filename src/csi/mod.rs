//! The gRPC edge: requests become `model` types here, and errors become status codes.

mod identity;
mod node;
mod observe;
pub mod pb;
pub mod registration;
pub mod request;
pub mod socket;
mod status;

pub use identity::IdentityService;
pub use node::NodeService;

/// The largest request that a service accepts.
pub const MAX_REQUEST_BYTES: usize = 1 << 20;
