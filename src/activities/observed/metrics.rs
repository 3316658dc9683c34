//! The observer that counts and times calls for Prometheus.

use std::time::Duration;

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use super::{ApiCall, Observer};
use crate::activities::Outcome;

const FIRST_BUCKET_SECONDS: f64 = 0.005;
const BUCKET_FACTOR: f64 = 2.0;
const BUCKET_COUNT: u16 = 15;

type Labels<const N: usize> = [(&'static str, &'static str); N];

pub struct ApiMetrics {
    calls: Family<Labels<2>, Counter>,
    durations: Family<Labels<1>, Histogram, fn() -> Histogram>,
}

impl ApiMetrics {
    pub fn new(registry: &mut Registry) -> Self {
        let metrics = Self {
            calls: Family::default(),
            durations: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(
                    FIRST_BUCKET_SECONDS,
                    BUCKET_FACTOR,
                    BUCKET_COUNT,
                ))
            }),
        };
        registry.register(
            "api_calls",
            "Calls to the cloud, to nodes and to clusters",
            metrics.calls.clone(),
        );
        registry.register(
            "api_duration_seconds",
            "How long those calls took",
            metrics.durations.clone(),
        );
        // A series that appears with its first error has no rate to alert on.
        for call in <ApiCall as strum::VariantArray>::VARIANTS {
            for succeeded in [true, false] {
                let labels: Labels<2> =
                    [("op", call.into()), ("outcome", outcome_label(succeeded))];
                drop(metrics.calls.get_or_create(&labels));
            }
        }
        metrics
    }

    pub fn count(&self, call: ApiCall, elapsed: Duration, succeeded: bool) {
        let call_label = ("op", call.into());
        self.calls
            .get_or_create(&[call_label, ("outcome", outcome_label(succeeded))])
            .inc();
        self.durations
            .get_or_create(&[call_label])
            .observe(elapsed.as_secs_f64());
    }
}

impl Observer for ApiMetrics {
    fn after(&self, call: Option<ApiCall>, elapsed: Duration, succeeded: bool) -> Outcome {
        if let Some(call) = call {
            self.count(call, elapsed, succeeded);
        }
        Ok(())
    }
}

pub fn outcome_label(succeeded: bool) -> &'static str {
    if succeeded { "success" } else { "error" }
}
