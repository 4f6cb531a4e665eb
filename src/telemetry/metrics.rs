//! The process's Prometheus metrics. Those named `aws_ebs_csi_*` match aws-ebs-csi-driver's.

use std::{sync::LazyLock, time::Duration};

use parking_lot::Mutex;
use prometheus_client::{
    collector::Collector,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::{ConstGauge, Gauge},
        histogram::Histogram,
    },
    registry::Registry,
};

type Labels<const N: usize> = [(&'static str, String); N];
type Latencies<const N: usize> = Family<Labels<N>, Histogram, fn() -> Histogram>;

pub struct Metrics {
    pub operations_pending: Gauge,
    rpc_duration: Latencies<2>,
    api_duration: Latencies<1>,
    api_errors: Family<Labels<2>, Counter>,
    api_throttles: Family<Labels<1>, Counter>,
    pub(super) registry: Mutex<Registry>,
}

pub fn metrics() -> &'static Metrics {
    static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);
    &METRICS
}

impl Metrics {
    fn new() -> Self {
        let metrics = Self {
            operations_pending: Gauge::default(),
            rpc_duration: Family::new_with_constructor(|| {
                Histogram::new([0.01, 0.05, 0.25, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 360.0])
            }),
            api_duration: Family::new_with_constructor(|| {
                Histogram::new([0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0])
            }),
            api_errors: Family::default(),
            api_throttles: Family::default(),
            registry: Mutex::default(),
        };
        {
            let mut registry = metrics.registry.lock();
            let ours = registry.sub_registry_with_prefix("zonal_csi");
            ours.register("operations_pending", "Operations under way", metrics.operations_pending.clone());
            ours.register("rpc_duration_seconds", "Time to answer a CSI call", metrics.rpc_duration.clone());
        }
        metrics.name_api_metrics("aws_ebs_csi", ["api_request_errors", "api_request_throttles"]);
        metrics
    }

    /// Serves the EC2 metrics under their old `cloudprovider_aws_*` names as well.
    pub fn add_deprecated_names(&self) {
        self.name_api_metrics("cloudprovider_aws", ["api_request_errors", "api_throttled_requests"]);
    }

    fn name_api_metrics(&self, prefix: &str, [errors, throttles]: [&str; 2]) {
        let mut registry = self.registry.lock();
        let registry = registry.sub_registry_with_prefix(prefix);
        registry.register("api_request_duration_seconds", "Time of an EC2 call", self.api_duration.clone());
        registry.register(errors, "EC2 calls that failed", self.api_errors.clone());
        registry.register(throttles, "EC2 calls that were throttled", self.api_throttles.clone());
    }

    /// Adds a series that only a controller has, so that an alert can tell when there is none.
    pub(crate) fn announce_controller(&self) {
        self.registry.lock().register(
            "zonal_csi_controller_up",
            "A controller is running",
            ConstGauge::new(1),
        );
    }

    /// Adds metrics that are computed at each scrape.
    pub fn add_collector(&self, collector: impl Collector) {
        self.registry.lock().register_collector(Box::new(collector));
    }

    pub fn rpc_finished(&self, method: &str, code: tonic::Code, elapsed: Duration) {
        let labels = [("method", method.to_owned()), ("code", format!("{code:?}"))];
        self.rpc_duration.get_or_create(&labels).observe(elapsed.as_secs_f64());
    }

    pub fn api_succeeded(&self, action: &str, elapsed: Duration) {
        self.api_duration.get_or_create(&[("request", action.to_owned())]).observe(elapsed.as_secs_f64());
    }

    pub fn api_failed(&self, action: &str, code: &str) {
        self.api_errors.get_or_create(&[("request", action.to_owned()), ("code", code.to_owned())]).inc();
    }

    pub fn api_throttled(&self, action: &str) {
        self.api_throttles.get_or_create(&[("operation_name", action.to_owned())]).inc();
    }

    /// Returns all the metrics in the OpenMetrics text format.
    pub fn render(&self) -> Result<String, std::fmt::Error> {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry.lock())?;
        // The steward's text can have megabytes, and is not worth copying.
        if !text.contains("cloudprovider_aws_") {
            return Ok(text);
        }
        // The deprecated name of this counter has no `_total` suffix, but the encoder always adds one.
        Ok(text
            .replace("cloudprovider_aws_api_request_errors_total", "cloudprovider_aws_api_request_errors")
            .replace(
                "cloudprovider_aws_api_request_errors counter",
                "cloudprovider_aws_api_request_errors unknown",
            ))
    }
}
