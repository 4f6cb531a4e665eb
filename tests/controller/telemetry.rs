//! Metrics, JSON logs and traces.

use std::{fs, process::Command, sync::Arc};

use opentelemetry_proto::tonic::{
    collector::trace::v1::{
        ExportTraceServiceRequest, ExportTraceServiceResponse,
        trace_service_server::{TraceService, TraceServiceServer},
    },
    trace::v1::Span,
};
use parking_lot::Mutex;
use pb::controller_client::ControllerClient;
use tonic::{Request, Response, service::Routes};

use crate::rig::*;

fn fetch(cloud: &Cloud, client: reqwest::ClientBuilder, url: &str) -> reqwest::Result<String> {
    cloud.runtime.block_on(async {
        client.no_proxy().build()?.get(url).send().await?.error_for_status()?.text().await
    })
}

/// A controller, and a way to scrape it.
fn scraped<'a>(cloud: &'a Cloud, flags: &[&str]) -> (Driver, impl Fn() -> String + use<'a>) {
    let address = spare_address();
    let driver = cloud.start(cloud.command(flags).arg(format!("--http-endpoint={address}")));
    (driver, move || fetch(cloud, reqwest::Client::builder(), &format!("http://{address}/metrics")).unwrap())
}

fn sample(metrics: &str, series: &str) -> Option<f64> {
    metrics.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

#[test]
fn calls_are_counted_under_the_incumbents_names_and_ours() {
    let cloud = Cloud::new();
    let (driver, scrape) = scraped(&cloud, &["--deprecated-metrics"]);
    cloud.inject(Fault::error("CreateVolume", "RequestLimitExceeded").times(1));
    cloud.inject(Fault::error("DeleteVolume", "UnauthorizedOperation"));
    driver.delete(&driver.made(volume("v"))).unwrap_err();

    let metrics = scrape();
    for series in [
        r#"aws_ebs_csi_api_request_duration_seconds_count{request="CreateVolume"}"#,
        r#"aws_ebs_csi_api_request_errors_total{request="DeleteVolume",code="UnauthorizedOperation"}"#,
        r#"aws_ebs_csi_api_request_throttles_total{operation_name="CreateVolume"}"#,
        "aws_ebs_csi_ec2_collector_scrapes_total",
        "aws_ebs_csi_ec2_collector_duration_seconds_count",
        r#"cloudprovider_aws_api_request_duration_seconds_count{request="CreateVolume"}"#,
        r#"cloudprovider_aws_api_request_errors{request="DeleteVolume",code="UnauthorizedOperation"}"#,
        r#"cloudprovider_aws_api_throttled_requests_total{operation_name="CreateVolume"}"#,
        r#"zonal_csi_rpc_duration_seconds_count{method="CreateVolume",code="Ok"}"#,
        r#"zonal_csi_rpc_duration_seconds_count{method="DeleteVolume",code="PermissionDenied"}"#,
    ] {
        assert_eq!(sample(&metrics, series), Some(1.0), "{series} in {metrics}");
    }
    let (plain, scrape) = scraped(&cloud, &[]);
    plain.made(volume("w"));
    assert!(!scrape().contains("cloudprovider_aws"));
}

#[test]
fn a_stuck_detach_shows_as_pending_and_as_an_age_that_rises_and_then_clears() {
    let cloud = Cloud::new();
    let ((driver, scrape), node) = (scraped(&cloud, &[]), cloud.node(A));
    let id = cloud.old_volume_on(&node);
    let labels = format!(r#"{{volume_id="{id}",instance_id="{node}",attachment_state="busy"}}"#);
    let age = || sample(&scrape(), &format!("zonal_csi_stuck_attachment_age_seconds{labels}"));
    let pending = || sample(&scrape(), "zonal_csi_operations_pending");
    cloud.inject(Fault::busy());
    let watch = || {
        eventually("the age shows", || age().is_some());
        let first = age();
        eventually("the age rises", || age() > first);
        assert_eq!(pending(), Some(1.0));
        cloud.clear_faults();
    };
    during(|| driver.unpublish(&id, &node), watch).unwrap();
    assert_eq!(age(), None);
    eventually("nothing is pending", || pending() == Some(0.0));
}

#[test]
fn metrics_are_served_over_tls_and_health_without() {
    let cloud = Cloud::new();
    let (metrics, health) = (spare_address(), spare_address());
    let (certificate, key) = (cloud.path("tls.crt"), cloud.path("tls.key"));
    let made = Command::new("openssl")
        .args("req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=metrics".split(' '))
        .args([
            "-addext",
            "basicConstraints=CA:FALSE",
            "-addext",
            &format!("subjectAltName=IP:{}", metrics.ip()),
        ])
        .args(["-out".as_ref(), certificate.as_os_str(), "-keyout".as_ref(), key.as_os_str()])
        .output();
    assert!(made.expect("this test needs openssl: run tests/tools/get openssl").status.success());
    let mut command =
        cloud.command(&[&format!("--http-endpoint={metrics}"), &format!("--health-endpoint={health}")]);
    let _driver =
        cloud.start(command.arg("--metrics-cert-file").arg(&certificate).arg("--metrics-key-file").arg(key));

    let root = reqwest::Certificate::from_pem(&fs::read(certificate).unwrap()).unwrap();
    let get = |url: String| fetch(&cloud, reqwest::Client::builder().tls_certs_only([root.clone()]), &url);
    assert_has(&get(format!("https://{metrics}/metrics")).unwrap(), &["zonal_csi_operations_pending"]);
    get(format!("http://{metrics}/metrics")).unwrap_err();
    get(format!("http://{health}/healthz")).unwrap();
}

#[test]
fn json_logs_have_an_object_on_each_line_with_the_calls_fields() {
    let cloud = Cloud::new();
    let (driver, id) = (cloud.controller_with(&["--logging-format=JSON", "--v=4"]), cloud.old_volume(A));
    driver.publish(&id, &cloud.node(B)).unwrap_err();
    let lines: Vec<serde_json::Value> =
        driver.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let call = lines.iter().find(|line| line["outcome"] == "FailedPrecondition").unwrap();
    assert_eq!([&call["span"]["method"], &call["span"]["volume"]], ["ControllerPublishVolume", &id]);
    assert!(
        call["duration_ms"].is_u64() && call["error"].as_str().unwrap().starts_with("cannot attach"),
        "{call}"
    );
    assert!(lines.iter().any(|line| line["action"] == "DescribeVolumes"));
}

#[derive(Clone, Default)]
struct Receiver(Arc<Mutex<Vec<Span>>>);

#[tonic::async_trait]
impl TraceService for Receiver {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Reply<Response<ExportTraceServiceResponse>> {
        let scopes =
            request.into_inner().resource_spans.into_iter().flat_map(|resource| resource.scope_spans);
        self.0.lock().extend(scopes.flat_map(|scope| scope.spans));
        Ok(Response::new(Default::default()))
    }
}

#[test]
fn a_trace_leads_from_the_caller_through_the_rpc_to_each_ec2_call() {
    const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
    const CALLER: &str = "b7ad6b7169203331";
    let (cloud, receiver) = (Cloud::new(), Receiver::default());
    let url = cloud.serve(Routes::new(TraceServiceServer::new(receiver.clone())).into_axum_router());
    let mut command = cloud.command(&["--enable-otel-tracing"]);
    let mut driver =
        cloud.start(command.env("OTEL_EXPORTER_OTLP_ENDPOINT", url).env("OTEL_BSP_SCHEDULE_DELAY", "50"));
    let mut request = Request::new(volume("v"));
    request.metadata_mut().insert("traceparent", format!("00-{TRACE}-{CALLER}-01").parse().unwrap());
    driver.call_on(ControllerClient::new, ControllerClient::create_volume, request).unwrap();

    let children = |parent: &[u8]| {
        let is_child = |span: &&Span| hex::encode(&span.trace_id) == TRACE && span.parent_span_id == parent;
        receiver.0.lock().iter().filter(is_child).cloned().collect::<Vec<_>>()
    };
    let caller = hex::decode(CALLER).unwrap();
    eventually("the call's span arrives", || !children(&caller).is_empty());
    driver.terminate();
    driver.assert_exits();
    let [rpc] = children(&caller).try_into().unwrap();
    let mut calls = sorted(children(&rpc.span_id).into_iter().map(|span| span.name));
    calls.dedup();
    assert_eq!(rpc.name, "CreateVolume");
    assert_eq!(calls, ["CreateVolume", "DescribeVolumes"]);
}
