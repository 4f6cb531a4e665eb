//! An HTTP client for the AWS SDK that calls a region directly, with no socket.

use std::time::Duration;

use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;

use crate::sandbox::Region;
use crate::sandbox::api::Request;

impl Region {
    /// Returns a value for the SDK's `http_client` setting. It sends every request to the sandbox,
    /// whatever the endpoint. See [`Region::add_second_region`] for which region answers.
    pub fn http_client(&self) -> SharedHttpClient {
        let region = self.clone();
        http_client_fn(move |settings, _| {
            SharedHttpConnector::new(Connector {
                region: region.clone(),
                read_timeout: settings.read_timeout(),
            })
        })
    }
}

#[derive(Debug)]
struct Connector {
    region: Region,
    read_timeout: Option<Duration>,
}

impl HttpConnector for Connector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let (region, limit) = (self.region.clone(), self.read_timeout.unwrap_or(Duration::MAX));
        let body = request.body().bytes().unwrap_or_default();
        let request = Request::parse(body, request.headers().get("authorization"));
        HttpConnectorFuture::new(async move {
            let reply = tokio::time::timeout(limit, region.call(request))
                .await
                .map_err(|elapsed| ConnectorError::timeout(elapsed.into()))?
                .ok_or_else(|| ConnectorError::io("connection reset by peer".into()))?;
            let response = reply.into_http().map_err(|error| ConnectorError::other(error.into(), None))?;
            HttpResponse::try_from(response).map_err(|error| ConnectorError::other(error.into(), None))
        })
    }
}
