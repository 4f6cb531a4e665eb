//! `/metrics` and `/healthz`.

use std::{io, net::SocketAddr, path::Path, sync::Arc, time::Duration};

use anyhow::Context;
use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::get,
    serve::Listener,
};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        crypto::aws_lc_rs,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
    server::TlsStream,
};

use super::{loops, metrics};

/// Expands an address with no host, such as `:9808`, to mean every interface, as it does in Go.
pub fn listen_address(address: &str) -> String {
    if !address.starts_with(':') {
        return address.to_owned();
    }
    let has_ipv6 = Path::new("/proc/net/if_inet6").exists();
    format!("{}{address}", if has_ipv6 { "[::]" } else { "0.0.0.0" })
}

/// Starts to serve `/healthz`. It runs on the same runtime as the CSI calls, so it fails if that is stuck.
/// It also fails while one of the steward's loops has stalled.
pub async fn serve_health(address: &str) -> anyhow::Result<()> {
    serve_health_and(address, Router::new()).await
}

pub(crate) async fn serve_health_and(address: &str, others: Router) -> anyhow::Result<()> {
    tokio::spawn(axum::serve(bind(address).await?, health().merge(others)).into_future());
    Ok(())
}

/// Starts to serve `/metrics` and `/healthz`, over TLS if given a certificate file and a key file.
pub async fn serve_metrics(address: &str, tls: Option<(&Path, &Path)>) -> anyhow::Result<()> {
    let routes = health().route("/metrics", get(scrape));
    let tcp = bind(address).await?;
    match tls {
        Some((certificate, key)) => {
            let acceptor = acceptor(certificate, key).context("loading the metrics certificate and key")?;
            let listener = TlsListener { tcp, acceptor, handshakes: Default::default() };
            tokio::spawn(axum::serve(listener, routes).into_future())
        }
        None => tokio::spawn(axum::serve(tcp, routes).into_future()),
    };
    Ok(())
}

fn health() -> Router {
    Router::new().route("/healthz", get(check_health))
}

async fn check_health() -> (StatusCode, String) {
    match &loops::stalled()[..] {
        [] => (StatusCode::OK, "ok\n".to_owned()),
        names => (StatusCode::SERVICE_UNAVAILABLE, format!("stalled: {}\n", names.join(", "))),
    }
}

async fn bind(address: &str) -> anyhow::Result<TcpListener> {
    TcpListener::bind(listen_address(address)).await.with_context(|| format!("listening on {address}"))
}

async fn scrape() -> Response {
    // Collectors may block while they read devices.
    match tokio::task::spawn_blocking(|| metrics().render()).await {
        Ok(Ok(text)) => {
            ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
                .into_response()
        }
        _ => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

fn acceptor(certificate: &Path, key: &Path) -> anyhow::Result<TlsAcceptor> {
    let chain = CertificateDer::pem_file_iter(certificate)?.collect::<Result<_, _>>()?;
    let config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, PrivateKeyDer::from_pem_file(key)?)?;
    Ok(Arc::new(config).into())
}

struct TlsListener {
    tcp: TcpListener,
    acceptor: TlsAcceptor,
    /// Handshakes run concurrently, so that a client that sends nothing does not block the others.
    handshakes: tokio::task::JoinSet<Option<(TlsStream<TcpStream>, SocketAddr)>>,
}

impl Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (stream, peer) = Listener::accept(&mut self.tcp), if self.handshakes.len() < 64 => {
                    let handshake = tokio::time::timeout(Duration::from_secs(5), self.acceptor.accept(stream));
                    self.handshakes.spawn(async move { Some((handshake.await.ok()?.ok()?, peer)) });
                }
                Some(finished) = self.handshakes.join_next() => {
                    if let Ok(Some(connection)) = finished {
                        return connection;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.tcp.local_addr()
    }
}

#[cfg(test)]
mod tests {
    use axum::{body::Body, http::Request};
    use tokio::time::sleep;
    use tower::ServiceExt;

    use super::*;
    use crate::telemetry::LoopHealth;

    #[tokio::test(start_paused = true)]
    async fn health_fails_while_a_loop_is_stalled_and_not_while_it_only_fails() {
        let status = async || {
            let request = Request::get("/healthz").body(Body::empty()).unwrap();
            health().oneshot(request).await.unwrap().status()
        };
        let mut running = LoopHealth::start("fence");
        for _ in 0..30 {
            sleep(Duration::from_secs(60)).await;
            running.end_pass(false);
        }
        assert_eq!(status().await, StatusCode::OK);
        sleep(Duration::from_secs(601)).await;
        assert_eq!(status().await, StatusCode::SERVICE_UNAVAILABLE);
        drop(running);
        assert_eq!(status().await, StatusCode::OK);
    }
}
