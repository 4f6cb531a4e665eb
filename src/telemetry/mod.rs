//! Logs, traces and metrics.

pub mod http;
mod logs;
mod loops;
mod metrics;
mod steward;
mod table;
mod usage;

pub use self::http::listen_address;
pub use logs::{LogFormat, Logging, continue_trace};
pub use metrics::{Metrics, metrics};
pub(crate) use {
    loops::LoopHealth,
    steward::steward_metrics,
    table::{Labels, Table},
    usage::VolumeUsage,
};
