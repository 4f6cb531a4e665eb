use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::{Credentials, provider::SharedCredentialsProvider};
use aws_smithy_async::rt::sleep::TokioSleep;

use super::Cloud;

impl Cloud {
    /// Serves a mock until the cloud is dropped, and returns its URL.
    pub fn serve(&self, routes: axum::Router) -> String {
        let listener = self.runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        self.runtime.spawn(axum::serve(listener, routes).into_future());
        url
    }
}

/// Where a child can listen. Its loopback address is its own, so no other test takes the port meanwhile.
pub fn spare_address() -> SocketAddr {
    let host = Ipv4Addr::new(127, fastrand::u8(1..255), fastrand::u8(..), fastrand::u8(1..255));
    SocketAddr::new(host.into(), TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port())
}

pub fn sdk_config(url: &str) -> SdkConfig {
    SdkConfig::builder()
        .behavior_version(BehaviorVersion::latest())
        .region(Region::new(zonal_csi::sandbox::REGION))
        .credentials_provider(SharedCredentialsProvider::new(Credentials::new(
            "AKIATEST", "test", None, None, "test",
        )))
        .sleep_impl(TokioSleep::new())
        .endpoint_url(url)
        .build()
}

/// For a test that calls an EC2 itself.
pub fn sdk_client(url: &str) -> aws_sdk_ec2::Client {
    aws_sdk_ec2::Client::new(&sdk_config(url))
}
