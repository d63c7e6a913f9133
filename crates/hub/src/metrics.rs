//! Counts what the hub does, for Prometheus. No label holds a name that a user chose.

use std::time::Duration;

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::ConstGauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use tieline_core::RefusalCode;

type Labels<const N: usize> = [(&'static str, String); N];

pub(crate) struct Metrics {
    requests: Family<Labels<2>, Counter>,
    durations: Family<Labels<1>, Histogram, fn() -> Histogram>,
    operations: Family<Labels<2>, Counter>,
    deliveries: Family<Labels<1>, Counter>,
    pub events: Counter,
}

/// The figures that are read at the moment of a scrape.
pub(crate) struct Gauges {
    pub links: usize,
    pub replicas: usize,
    pub connections_in_use: usize,
}

impl Default for Metrics {
    fn default() -> Self {
        let durations =
            Family::new_with_constructor((|| Histogram::new(exponential_buckets(0.001, 4.0, 9))) as fn() -> _);
        Self {
            requests: Family::default(),
            durations,
            operations: Family::default(),
            deliveries: Family::default(),
            events: Counter::default(),
        }
    }
}

impl Metrics {
    pub fn count_request(&self, route: &str, status: u16, took: Duration) {
        self.requests.get_or_create(&[("route", route.into()), ("status", status.to_string())]).inc();
        self.durations.get_or_create(&[("route", route.into())]).observe(took.as_secs_f64());
    }

    pub fn count_operation(&self, name: &str, refused: Option<RefusalCode>) {
        let outcome = serde_json::json!(refused).as_str().unwrap_or("ok").into();
        self.operations.get_or_create(&[("operation", name.into()), ("outcome", outcome)]).inc();
    }

    pub fn count_delivery(&self, is_delivered: bool) {
        self.deliveries.get_or_create(&[("outcome", if is_delivered { "delivered" } else { "failed" }.into())]).inc();
    }

    /// Returns every metric in the OpenMetrics text format.
    pub fn encode(&self, gauges: Gauges) -> String {
        let mut registry = Registry::with_prefix("tieline");
        registry.register("http_requests", "Requests that were answered", self.requests.clone());
        registry.register(
            "http_request_duration_seconds",
            "Time to the answer's headers, waits included",
            self.durations.clone(),
        );
        registry.register("operations", "Tools, commands and forms that were run", self.operations.clone());
        registry.register("deliveries", "Attempts to deliver an event to a subscriber", self.deliveries.clone());
        registry.register("machine_events", "Events that machines sent", self.events.clone());
        for (name, help, value) in [
            ("links", "Machines that are linked to this replica", gauges.links),
            ("replicas", "Replicas that this one knows to be alive", gauges.replicas),
            (
                "database_connections_in_use",
                "Connections of this replica's pool that are in use",
                gauges.connections_in_use,
            ),
        ] {
            registry.register(name, help, ConstGauge::new(value as i64));
        }
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry).expect("a string takes any text");
        text
    }
}
