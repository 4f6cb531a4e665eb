//! The layer that gives each call a span, one log line and a latency sample.

use std::task::{Context, Poll};

use futures::future::BoxFuture;
use tokio::time::Instant;
use tonic::{Code, Status};
use tracing::{Instrument, Level, Span, field::Empty};

use crate::telemetry::{self, metrics};

#[derive(Clone)]
pub struct ObserveLayer;

impl<S> tower::Layer<S> for ObserveLayer {
    type Service = Observe<S>;

    fn layer(&self, inner: S) -> Observe<S> {
        Observe(inner)
    }
}

#[derive(Clone)]
pub struct Observe<S>(S);

impl<S, In, Out> tower::Service<http::Request<In>> for Observe<S>
where
    S: tower::Service<http::Request<In>, Response = http::Response<Out>>,
    S::Future: Send + 'static,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<S::Response, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: http::Request<In>) -> Self::Future {
        let method = request.uri().path().rsplit('/').next().unwrap_or_default();
        let method: String = method.chars().filter(char::is_ascii_alphanumeric).take(64).collect();
        let span = tracing::info_span!("rpc", method = %method, volume = Empty);
        telemetry::continue_trace(&span, &method, request.headers());
        let call = Call { method, span: span.clone(), started: Instant::now(), status: None };
        let reply = self.0.call(request);
        Box::pin(
            async move {
                let reply = reply.await?;
                // A unary call that fails has its status in the headers.
                call.end(Status::from_header_map(reply.headers()).unwrap_or_else(|| Status::ok("")));
                Ok(reply)
            }
            .instrument(span),
        )
    }
}

/// Logs and measures the call when dropped, so that a call whose caller disconnected is reported too.
struct Call {
    method: String,
    span: Span,
    started: Instant,
    status: Option<Status>,
}

impl Call {
    fn end(mut self, status: Status) {
        self.status = Some(status);
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let status = self.status.take().unwrap_or_else(|| Status::cancelled("the caller hung up"));
        let (outcome, elapsed) = (status.code(), self.started.elapsed());
        // A caller can send any method name, so unknown ones share a label to keep the number
        // of series bounded.
        let method = if outcome == Code::Unimplemented { "unknown" } else { &self.method };
        metrics().rpc_finished(method, outcome, elapsed);
        let duration_ms = u64::try_from(elapsed.as_millis()).unwrap_or(u64::MAX);
        self.span.in_scope(|| match outcome {
            // A kubelet may ask this every 10 s.
            Code::Ok if method == "NodeGetInfo" => tracing::event!(Level::DEBUG, ?outcome, duration_ms),
            Code::Ok => tracing::event!(Level::INFO, ?outcome, duration_ms),
            _ => tracing::event!(Level::WARN, ?outcome, duration_ms, error = status.message()),
        });
    }
}
