//! The steward and the operator's commands, against the sandbox and a stand-in for the API server.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod api_server;
mod doctor;
mod election;
mod explain;
mod fence;
mod terminal;
mod volumes;
mod world;
