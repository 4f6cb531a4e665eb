//! The gRPC services. Requests are converted to `model` types here, and errors to status codes.

mod annotation_modifier;
mod authority;
mod controller;
mod controller_request;
mod group_controller;
mod identity;
mod node;
mod observe;
pub mod pb;
mod preferred_filesystem;
pub mod registration;
mod reply;
pub mod request;
pub mod socket;
mod status;

pub use annotation_modifier::AnnotationModifier;
pub use controller::ControllerService;
pub use identity::IdentityService;
pub use node::NodeService;

/// The largest request that a service accepts.
pub const MAX_REQUEST_BYTES: usize = 1 << 20;
