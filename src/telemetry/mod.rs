//! Logs, traces and metrics.

pub mod http;
mod logs;
mod metrics;

pub use self::http::listen_address;
pub use logs::{LogFormat, Logging, continue_trace};
pub use metrics::{Metrics, metrics};
