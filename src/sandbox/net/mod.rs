//! The ways to reach a region: as the SDK's HTTP client, over loopback, and through the control socket.

mod client;
mod control;
mod metadata;
mod server;

pub use control::{Addressed, Command, HazardCommand, Order, serve_commands};
pub use server::Server;

use super::api::Reply;

const ACCESS_KEY: &str = "AKIASANDBOX";
const SECRET_KEY: &str = "sandbox";

impl Reply {
    fn into_http<B: From<String>>(self) -> http::Result<http::Response<B>> {
        let at = jiff::Timestamp::from_millisecond(self.at.cast_signed()).unwrap_or_default();
        http::Response::builder()
            .status(self.status)
            .header(http::header::CONTENT_TYPE, "text/xml;charset=UTF-8")
            .header(http::header::DATE, at.strftime("%a, %d %b %Y %H:%M:%S GMT").to_string())
            .body(self.body.into())
    }
}
