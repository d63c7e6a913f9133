//! `/metrics`, in the OpenMetrics text that Prometheus reads. No label holds a name that a user chose.

use std::time::Duration;

use axum::{Extension, extract::State, http::header, response::IntoResponse};
use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::ConstGauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use tieline_core::{RefusalCode, Scope};
use tieline_store::hub::Credential;

use crate::{Hub, auth, http::Failure};

type Labels<const N: usize> = [(&'static str, String); N];

pub(crate) struct Metrics {
    requests: Family<Labels<2>, Counter>,
    durations: Family<Labels<1>, Histogram, fn() -> Histogram>,
    operations: Family<Labels<2>, Counter>,
    deliveries: Family<Labels<1>, Counter>,
    pub events: Counter,
}

impl Default for Metrics {
    fn default() -> Self {
        let (requests, operations, deliveries, events) = Default::default();
        let durations =
            Family::new_with_constructor((|| Histogram::new(exponential_buckets(0.001, 4.0, 9))) as fn() -> _);
        Self { requests, durations, operations, deliveries, events }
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
}

pub(crate) async fn scrape(
    State(hub): State<Hub>,
    Extension(caller): Extension<Credential>,
) -> Result<impl IntoResponse, Failure> {
    auth::require(&caller, Scope::Metrics).and(auth::require_operator(&caller))?;
    let (mut registry, Metrics { requests, durations, operations, deliveries, events }) =
        (Registry::with_prefix("tieline"), &hub.metrics);
    registry.register("http_requests", "Requests that were answered", requests.clone());
    registry.register(
        "http_request_duration_seconds",
        "Time to the answer's headers, waits included",
        durations.clone(),
    );
    registry.register("operations", "Tools, commands and forms that were run", operations.clone());
    registry.register("deliveries", "Attempts to deliver an event to a subscriber", deliveries.clone());
    registry.register("machine_events", "Events that machines sent", events.clone());
    for (name, help, value) in [
        ("links", "Machines that are linked to this replica", hub.links.count()),
        ("replicas", "Replicas that this one knows to be alive", hub.replicas.count()),
        (
            "database_connections_in_use",
            "Connections of this replica's pool that are in use",
            hub.store.connections_in_use(),
        ),
    ] {
        registry.register(name, help, ConstGauge::new(value as i64));
    }
    let mut text = String::new();
    encode(&mut text, &registry).expect("a string takes any text");
    Ok(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}
