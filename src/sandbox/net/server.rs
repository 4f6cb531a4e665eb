//! Serves a region over HTTP on loopback.

use std::io;
use std::net::Ipv4Addr;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::response::Response;
use axum::serve::ListenerExt;
use http::HeaderMap;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::{ACCESS_KEY, SECRET_KEY, metadata};
use crate::sandbox::Region;
use crate::sandbox::api::Request;

/// Serves until it is dropped.
pub struct Server {
    region: Region,
    port: u16,
    ec2_url: String,
    stop: CancellationToken,
}

impl Server {
    pub async fn start(region: &Region) -> io::Result<Self> {
        Self::start_on(region, 0).await
    }

    /// Serves EC2 on `port`. Node n's instance metadata will be on `port + n`. If `port` is 0,
    /// each gets a free port.
    pub async fn start_on(region: &Region, port: u16) -> io::Result<Self> {
        let stop = CancellationToken::new();
        let ec2_url = listen(port, Router::new().fallback(ec2).with_state(region.clone()), &stop).await?;
        Ok(Self { region: region.clone(), port, ec2_url, stop })
    }

    pub fn ec2_url(&self) -> &str {
        &self.ec2_url
    }

    /// Starts an instance's metadata service, and returns its URL.
    pub async fn serve_metadata(&self, instance_id: &str) -> io::Result<String> {
        let region = self.region.home_of(instance_id);
        let instance = region.instance(instance_id).ok_or(io::ErrorKind::NotFound)?;
        let port = if self.port == 0 { 0 } else { usize::from(self.port) + instance.node };
        let port = port.try_into().map_err(|_| io::Error::other(format!("there is no port {port}")))?;
        listen(port, metadata::router(region, instance.id), &self.stop).await
    }

    /// Returns the environment for a process that is not on an instance. Its metadata requests fail at once.
    pub fn env(&self) -> Vec<(String, String)> {
        self.variables(&self.region, &self.ec2_url)
    }

    /// Starts an instance's metadata service, and returns the environment for a process on that instance.
    pub async fn env_for(&self, instance_id: &str) -> io::Result<Vec<(String, String)>> {
        Ok(self.variables(&self.region.home_of(instance_id), &self.serve_metadata(instance_id).await?))
    }

    fn variables(&self, region: &Region, metadata_url: &str) -> Vec<(String, String)> {
        let variables = [
            ("AWS_REGION", region.name()),
            ("AWS_ACCESS_KEY_ID", ACCESS_KEY),
            ("AWS_SECRET_ACCESS_KEY", SECRET_KEY),
            ("AWS_ENDPOINT_URL_EC2", &self.ec2_url),
            // The sandbox serves no STS action. This only keeps calls to STS from leaving the machine.
            ("AWS_ENDPOINT_URL_STS", &self.ec2_url),
            ("AWS_EC2_METADATA_SERVICE_ENDPOINT", metadata_url),
        ];
        variables.map(|(name, value)| (name.into(), value.into())).into()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

async fn listen(port: u16, router: Router, stop: &CancellationToken) -> io::Result<String> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener = listener.map_err(|error| io::Error::new(error.kind(), format!("port {port}: {error}")))?;
    let url = format!("http://{}", listener.local_addr()?);
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    tokio::spawn(
        axum::serve(listener, router).with_graceful_shutdown(stop.clone().cancelled_owned()).into_future(),
    );
    Ok(url)
}

async fn ec2(State(region): State<Region>, headers: HeaderMap, body: Bytes) -> Response {
    let authorization = headers.get(http::header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    let request = Request::parse(&body, authorization);
    if request.action().is_empty() {
        return axum::response::IntoResponse::into_response(http::StatusCode::FORBIDDEN);
    }
    // A body that fails makes the server break the connection.
    let broken =
        || Body::from_stream(futures::stream::iter([Err::<Bytes, _>(io::Error::other("reply lost"))]));
    let reply = region.call(request).await.and_then(|reply| reply.into_http().ok());
    reply.unwrap_or_else(|| Response::new(broken()))
}
